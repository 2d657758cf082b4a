//! Appending to a table. The entry in the job's log is the commit point, and this follows it.

use futures::{StreamExt, TryStreamExt, stream};

use super::fit::{REDEFINE, columns_of, extend};
use super::{Commit, RowChange, TablePublisher, marker_of};
use crate::sink::Mode;
use crate::sink::log::job_log::JobLog;
use crate::sink::log::siblings::is_once;
use crate::sink::publish::files::{self, Rename};
use crate::sink::staged::StagedFile;
use crate::store::{CONCURRENCY, for_each};
use crate::{ErrorKind, Result};

impl TablePublisher {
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
        let marker = (marker_of(&job.place, &job.entry.log_id), job.entry.publications);
        // With the entry that took the log, an attempt finishes what an earlier one began.
        let (mut placed, is_recovery) = (None, job.log.next_number() == job.entry.epoch + 1);
        loop {
            self.log.catch_up().await?;
            if self.log.marker(&marker.0).await? >= marker.1 {
                return self.log.sync().await;
            }
            if is_once(&job.place.job) {
                // Its marker goes once another job has published for it, and removed its log.
                job.log.ensure_newest().await?;
            }
            let parts = match &placed {
                Some(parts) => parts,
                None => placed.insert(put_in_place(job, parts).await?),
            };
            match self.try_append(job, parts, &marker).await {
                Ok(false) => {}
                Ok(true) if is_recovery => return self.log.forget_attempts(&marker).await,
                Ok(true) => return Ok(()),
                Err(error) if error.kind() != ErrorKind::Conflict => return Err(error),
                // The run is about to replace all rows anyway. A vacuum deletes the files.
                Err(_) if job.overwrite == Some(Mode::Overwrite) => return Ok(()),
                Err(error) => {
                    return Err(error.with_help(format!(
                        "the table was changed after this job had committed these parts, and they are kept; \
                         undo that change and run again; {REDEFINE}"
                    )));
                }
            }
        }
    }

    async fn try_append(
        &mut self,
        job: &JobLog,
        parts: &[StagedFile],
        marker: &(String, u64),
    ) -> Result<bool> {
        self.check(RowChange::Add)?;
        let (table, parts) = (self.existing()?.clone(), Vec::from_iter(parts));
        let (adds, mut merged) = (self.footers.load(job, &parts).await?, None);
        // A file whose columns have ids fits every later schema and partitioning of its table.
        if self.log.numbering(false).is_none() {
            let required = self.log.required_columns();
            adds.iter().try_for_each(|file| file.check(&table, &required))?;
            merged = Some(extend(&table, columns_of(&adds)?, &job.place)?)
                .filter(|merged| *merged != table);
        }
        self.log
            .try_commit(Commit {
                table: merged,
                markers: vec![marker.clone()],
                adds,
                ..Commit::default()
            })
            .await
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
