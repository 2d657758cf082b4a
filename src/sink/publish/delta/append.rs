//! Appending to a Delta table. The entry in the job's log is the commit point, and this follows it.

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use futures::{StreamExt, TryStreamExt, stream};

use super::actions::NewFile;
use super::definition::DeltaDefinition;
use super::log::Commit;
use super::{DeltaPublisher, marker_of, now_millis};
use crate::format::stored_fields;
use crate::sink::Mode;
use crate::sink::adopt::with_table_names;
use crate::sink::log::job_log::JobLog;
use crate::sink::log::table::TableDefinition;
use crate::sink::publish::files::{self, Rename};
use crate::sink::staged::StagedFile;
use crate::store::{CONCURRENCY, for_each, retry};
use crate::{Error, ErrorKind, Result, sql_type};

const REDEFINE: &str =
    "or replace the table's rows, columns and partitioning with --mode overwrite --accept-change";

/// The footers of the files that are being committed, by their staged names.
#[derive(Debug, Default)]
pub(super) struct Footers(HashMap<String, NewFile>);

impl Footers {
    /// Reads those that are not known yet, and forgets all others.
    pub async fn load(&mut self, job: &JobLog, files: &[&StagedFile]) -> Result<()> {
        let (mut known, mut reads) = (std::mem::take(&mut self.0), Vec::new());
        for &file in files {
            match known.remove_entry(&file.staged) {
                Some((name, footer)) => _ = self.0.insert(name, footer),
                None => reads.push(Self::read(job, file)),
            }
        }
        let read: Vec<_> = stream::iter(reads).buffered(CONCURRENCY).try_collect().await?;
        self.0.extend(read);
        Ok(())
    }

    async fn read(job: &JobLog, file: &StagedFile) -> Result<(String, NewFile)> {
        // Recovery has put pending parts in place by now.
        let is_pending = job.entry.pending.parts.iter().any(|part| part.staged == file.staged);
        let name = if is_pending { file.target.clone() } else { job.place.staging(&file.staged) };
        let read = || NewFile::read(&job.place.output, &name, file.bytes);
        Ok((file.staged.clone(), retry(job.staging.tries, read).await?))
    }

    /// A commit that adds these files, which have been loaded, and their new columns to `table`.
    pub fn commit(
        &self,
        job: &JobLog,
        files: &[&StagedFile],
        table: &DeltaDefinition,
        changes_rows: bool,
    ) -> Result<Commit> {
        let in_table = |error: Error| error.context(&job.place);
        table.check_protocol().map_err(in_table)?;
        if changes_rows && !files.is_empty() {
            table.check_rules().map_err(in_table)?;
        }
        let (mut columns, mut adds) = (Vec::new(), Vec::new());
        for file in files {
            let footer = &self.0[&file.staged];
            if changes_rows {
                footer.check_required(file, table).map_err(in_table)?;
            }
            adds.push(footer.add(
                file,
                &table.table.partition_columns,
                changes_rows,
                now_millis(&job.sink),
            )?);
            columns.push(&footer.columns);
        }
        columns.dedup();
        let definition = Some(extend(table, columns, &job.place)?);
        Ok(Commit { operation: "WRITE", definition, adds, ..Commit::default() })
    }
}

/// Fails unless a job's directories are the table's partitions.
pub(super) fn check_partitioning(
    table: &DeltaDefinition,
    own: &TableDefinition,
    place: &dyn Display,
) -> Result<()> {
    let (keys, own_keys) =
        (table.table.partition_columns.fields(), stored_fields(own.partition_columns.fields())?);
    if *keys == own_keys {
        return Ok(());
    }
    let [keys, own_keys] = [keys, &own_keys].map(sql_type::columns);
    Err(Error::conflict(format!(
        "the Delta table {place} is partitioned by ({keys}), and this run by ({own_keys})"
    ))
    .with_help(format!(
        "leave out --partition-by and --partition-by-time to take the table's; {REDEFINE}"
    )))
}

/// The table with the new columns of some files, unless they have a column in another type.
pub(super) fn extend<'a>(
    table: &DeltaDefinition,
    files: impl IntoIterator<Item = &'a SchemaRef>,
    place: &dyn Display,
) -> Result<DeltaDefinition> {
    let mut merged = table.table.clone();
    for columns in files {
        let mut fit = merged.fit(&TableDefinition { columns: columns.clone(), ..merged.clone() });
        // Not every reader finds a column in a file that has its name in another case.
        if Schema::new(with_table_names(columns.fields(), merged.columns.fields())) != **columns {
            fit.type_changes.push("a column's name has another letter case".into());
        }
        if !fit.is_compatible() {
            let differences = fit.differences();
            return Err(Error::conflict(format!(
                "these parts do not fit the Delta table {place}:\n    {differences}"
            ))
            .with_help(format!("run again, which converts to the table's types; {REDEFINE}")));
        }
        merged.columns = Arc::clone(&fit.merged.columns);
    }
    table.extended_by(&merged)
}

impl DeltaPublisher {
    /// The commit that would add these parts to the table as it was last read. `None` if they have no data.
    pub async fn append_commit(
        &mut self,
        job: &JobLog,
        parts: &[StagedFile],
    ) -> Result<Option<Commit>> {
        let parts: Vec<_> = parts.iter().filter(|part| part.has_data()).collect();
        if parts.is_empty() {
            return Ok(None);
        }
        if self.log.definition().is_none() {
            self.create_table(job).await?;
        }
        let no_table = || Error::corrupt(format!("{} has lost its Delta log", job.place));
        let table = self.log.definition().ok_or_else(no_table)?;
        self.footers.load(job, &parts).await?;
        self.footers.commit(job, &parts, table, true).map(Some)
    }

    /// Carries out the job's newest entry. Doing it twice is harmless.
    pub async fn publish_pending(&mut self, job: &JobLog) -> Result<()> {
        let (pending, output) = (&job.entry.pending, &job.place.output);
        let (parts, rejects): (Vec<_>, Vec<_>) =
            pending.parts.iter().partition(|part| part.has_data());
        if pending.is_operation {
            // The table has copies of them.
            output
                .delete(Vec::from_iter(parts.iter().map(|part| job.place.staging(&part.staged))))
                .await?;
        } else if !parts.is_empty() {
            self.append(job, &parts).await?;
        }
        for_each(&rejects, |file| files::put_in_place(job, file)).await?;
        output.sync_names(Vec::from_iter(rejects.iter().map(|file| file.target.as_str()))).await?;
        // Data files stay for the table's earlier versions, until a vacuum.
        let old_rejects = pending.delete.iter().filter(|name| job.place.is_private(name));
        files::delete(output, &Vec::from_iter(old_rejects.cloned())).await
    }

    async fn append(&mut self, job: &JobLog, parts: &[&StagedFile]) -> Result<()> {
        let (marker, count) = (marker_of(&job.entry.log_id), job.entry.publications);
        let mut placed = None;
        loop {
            self.log.catch_up().await?;
            if self.log.marker(&marker).await? >= count {
                return self.log.sync().await;
            }
            let parts = match &placed {
                Some(parts) => parts,
                None => placed.insert(put_in_place(job, parts).await?),
            };
            let commit = match self.append_commit(job, parts).await {
                Ok(Some(commit)) => Commit { markers: vec![(marker.clone(), count)], ..commit },
                Ok(None) => return Ok(()),
                // The run is about to replace all rows anyway. A vacuum deletes the files.
                Err(error)
                    if error.kind() == ErrorKind::Conflict
                        && job.overwrite == Some(Mode::Overwrite) =>
                {
                    return Ok(());
                }
                Err(error) if error.kind() == ErrorKind::Conflict => {
                    return Err(error.with_help(format!(
                        "the table was changed after this job had committed these parts, and they are kept; \
                         undo that change and run again; {REDEFINE}"
                    )));
                }
                Err(error) => return Err(error),
            };
            if self.log.try_commit(commit, now_millis(&job.sink)).await? {
                return Ok(());
            }
        }
    }
}

/// Renames parts to where the table will name them. Returns them, but for lost ones that are skipped.
async fn put_in_place(job: &JobLog, parts: &[&StagedFile]) -> Result<Vec<StagedFile>> {
    let mut renames = Vec::new();
    for &part in parts {
        renames.push(async move {
            if Rename::of(&job.place, part).carry_out(&job.place.output, job.staging.tries).await? {
                return Ok(Some(part.clone()));
            }
            files::neither_staged_nor_in_place(job, part).await.map(|()| None)
        });
    }
    let placed: Vec<_> = stream::iter(renames).buffered(CONCURRENCY).try_collect().await?;
    job.place
        .output
        .sync_names(Vec::from_iter(parts.iter().map(|part| part.target.as_str())))
        .await?;
    Ok(placed.into_iter().flatten().collect())
}
