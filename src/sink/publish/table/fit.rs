//! Making sure that new files fit a table. Their footers decide, because any process may have written them.

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::Arc;

use arrow::array::Array;
use arrow::datatypes::{Schema, SchemaRef};
use futures::{StreamExt, TryStreamExt, stream};

use super::{Commit, NewFile, RowChange, TablePublisher};
use crate::format::{FieldNumbering, field_ids, stored_fields};
use crate::partition::{directory_values, levels};
use crate::sink::adopt::with_table_names;
use crate::sink::data_file::Footer;
use crate::sink::log::job_log::JobLog;
use crate::sink::log::table::TableDefinition;
use crate::sink::recode::Recoder;
use crate::sink::staged::StagedFile;
use crate::store::{CONCURRENCY, retry, split};
use crate::{Error, Result, sql_type};

pub(super) const REDEFINE: &str =
    "or replace the table's rows, columns and partitioning with --mode overwrite --accept-change";

/// The footers of the files that are being committed, by their staged names.
#[derive(Debug, Default)]
pub(super) struct Footers(HashMap<String, Footer>);

impl Footers {
    /// Reads those that are not known yet, and forgets all others.
    pub async fn load<'a>(
        &'a mut self,
        job: &JobLog,
        files: &[&'a StagedFile],
    ) -> Result<Vec<NewFile<'a>>> {
        let (mut known, mut reads) = (std::mem::take(&mut self.0), Vec::new());
        for &file in files {
            match known.remove_entry(&file.staged) {
                Some((name, footer)) => _ = self.0.insert(name, footer),
                None => reads.push(Self::read(job, file)),
            }
        }
        let read: Vec<_> = stream::iter(reads).buffered(CONCURRENCY).try_collect().await?;
        self.0.extend(read);
        Ok(files.iter().map(|file| NewFile { file, footer: &self.0[&file.staged] }).collect())
    }

    async fn read(job: &JobLog, file: &StagedFile) -> Result<(String, Footer)> {
        // Recovery has put pending parts in place by now.
        let is_pending = job.entry.pending.parts.iter().any(|part| part.staged == file.staged);
        let name = if is_pending { file.target.clone() } else { job.place.staging(&file.staged) };
        let read = || Footer::read(&job.place.output, &name, file.bytes);
        Ok((file.staged.clone(), retry(job.staging.tries, read).await?))
    }
}

impl NewFile<'_> {
    pub(super) fn columns(&self) -> Result<SchemaRef> {
        Ok(Schema::new(stored_fields(self.footer.schema().fields())?).into())
    }

    /// Whether its columns have the ids that they have in the table.
    pub(super) fn is_numbered_by(&self, numbering: &dyn FieldNumbering) -> Result<bool> {
        let wanted = numbering.number(self.columns()?.fields())?;
        Ok(field_ids(&wanted) == field_ids(self.footer.schema().fields()))
    }

    /// Fails unless it is in a partition of the table, and has a value in each row of the `required` columns.
    pub(super) fn check(&self, table: &TableDefinition, required: &[&str]) -> Result<()> {
        let (directory, keys) = (split(&self.file.target).0, &table.partition_columns);
        let names = keys.fields().iter().map(|key| key.name().clone());
        if !levels(directory).map(|(name, _)| name).eq(names.clone()) {
            let problem = format!(
                "{} is not partitioned by {:?}, as the table is",
                self.file.target,
                Vec::from_iter(names)
            );
            return Err(
                Error::conflict(problem).with_help("give every writer the table's --partition-by")
            );
        }
        let values = directory_values(directory, keys, chrono_tz::UTC)?;
        for name in required {
            let has_no_null = match values.column_by_name(name) {
                Some(value) => value.null_count() == 0,
                None => self.footer.column(name).is_ok_and(|column| column.null_count == Some(0)),
            };
            if !has_no_null {
                let problem = format!(
                    "column {name:?} is NOT NULL in the table, but some of these rows have no value there"
                );
                return Err(Error::conflict(problem).with_help(
                    "give it a value with COALESCE in --sql, or leave those rows out with WHERE",
                ));
            }
        }
        Ok(())
    }
}

/// Fails unless a job's directories are the table's partitions.
pub(super) fn check_partitioning(
    table: &TableDefinition,
    own: &TableDefinition,
    place: &dyn Display,
) -> Result<()> {
    let (keys, own_keys) =
        (table.partition_columns.fields(), stored_fields(own.partition_columns.fields())?);
    if *keys == own_keys {
        return Ok(());
    }
    let [keys, own_keys] = [keys, &own_keys].map(sql_type::columns);
    Err(Error::conflict(format!(
        "the table {place} is partitioned by ({keys}), and this run by ({own_keys})"
    ))
    .with_help(format!(
        "leave out --partition-by and --partition-by-time to take the table's; {REDEFINE}"
    )))
}

/// The table with the new columns of some files, unless they have a column in another type.
pub(super) fn extend(
    table: &TableDefinition,
    files: impl IntoIterator<Item = SchemaRef>,
    place: &dyn Display,
) -> Result<TableDefinition> {
    let (mut merged, mut files) = (table.clone(), Vec::from_iter(files));
    files.dedup();
    for columns in files {
        let mut fit = merged.fit(&TableDefinition { columns: columns.clone(), ..merged.clone() });
        // Not every reader finds a column in a file that has its name in another case.
        if with_table_names(columns.fields(), merged.columns.fields()) != *columns.fields() {
            fit.type_changes.push("a column's name has another letter case".into());
        }
        if !fit.is_compatible() {
            let problem =
                format!("these parts do not fit the table {place}:\n    {}", fit.differences());
            return Err(Error::conflict(problem)
                .with_help(format!("run again, which converts to the table's types; {REDEFINE}")));
        }
        merged.columns = Arc::clone(&fit.merged.columns);
    }
    Ok(merged)
}

/// The columns of each of these files.
pub(super) fn columns_of(files: &[NewFile]) -> Result<Vec<SchemaRef>> {
    let differs = |index: &usize| {
        *index == 0 || files[*index].footer.schema() != files[index - 1].footer.schema()
    };
    (0..files.len()).filter(differs).map(|index| files[index].columns()).collect()
}

impl TablePublisher {
    /// Checks parts before their commit point. Where columns have ids, it also adds the new ones to the
    /// table, and writes any part again that has guessed an id wrongly.
    pub(super) async fn make_fit(
        &mut self,
        job: &JobLog,
        parts: &mut [StagedFile],
        redefined: Option<&TableDefinition>,
    ) -> Result<()> {
        self.check(RowChange::Add)?;
        let (before, data) =
            (self.existing()?.clone(), Vec::from_iter(parts.iter().filter(|part| part.has_data())));
        let files = self.footers.load(job, &data).await?;
        let (mut table, mut columns) = (redefined.cloned().unwrap_or(before), columns_of(&files)?);
        let required = if redefined.is_some() { Vec::new() } else { self.log.required_columns() };
        files.iter().try_for_each(|file| {
            file.check(&table, &required).map_err(|e| e.context(&job.place))
        })?;
        // In this order, the new columns get the ids that the job's later files have too.
        columns.splice(
            ..0,
            job.table
                .iter()
                .map(|own| own.columns.clone())
                .filter(|own| !table.has_other_types(own)),
        );
        let mut merged = extend(&table, columns.clone(), &job.place)?;
        while redefined.is_none()
            && merged.columns != table.columns
            && self.log.numbering(false).is_some()
        {
            self.log.try_commit(Commit { table: Some(merged), ..Commit::default() }).await?;
            self.log.catch_up().await?;
            table = self.log.table().cloned().unwrap_or(table);
            merged = extend(&table, columns.clone(), &job.place)?;
        }

        let Some(numbering) = self.log.numbering(redefined.is_some()) else { return Ok(()) };
        let mut wrong = Vec::new();
        for file in &files {
            if !file.is_numbered_by(&*numbering)? {
                wrong.push(file.file.staged.clone());
            }
        }
        for part in parts.iter_mut().filter(|part| wrong.contains(&part.staged)) {
            let recoder = Recoder::new(job, &merged, Some(numbering.clone()))?;
            let new =
                recoder.recode(vec![job.place.staging(&part.staged)], part.target.clone()).await?;
            (part.staged, part.bytes) = (new.staged, new.bytes);
            job.staging.sync(std::slice::from_ref(part)).await?;
        }
        Ok(())
    }
}
