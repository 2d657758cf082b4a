//! Commits that only exchange files, for compaction and for dropping partitions.

use super::CommitLog;
use crate::Result;
use crate::sink::log::entry::{Entry, Phase};
use crate::sink::log::siblings::remove_job;
use crate::sink::publish::{Replacement, TableFile};
use crate::sink::staged::StagedFile;

impl CommitLog {
    /// The table's generation, and those of its files that no job is still publishing.
    pub async fn settled_files(&mut self) -> Result<(u64, Vec<TableFile>)> {
        self.publisher.settled_files().await
    }

    /// Publishes `new` in place of some files, unless another job has changed those.
    pub async fn swap(&mut self, new: Vec<StagedFile>, old: Replacement) -> Result<()> {
        self.job.staging.sync(&new).await?;
        let mut next = Entry { phase: Phase::Running, ..self.job.entry.clone() };
        (next.pending.parts, next.pending.delete) =
            (new.clone(), old.files.iter().cloned().collect());
        self.advance(next, &new, Some(old)).await?;
        self.publish(false).await
    }

    /// Removes a job that has only swapped files, unless a later one must finish a swap.
    pub async fn dissolve(self) -> Result<()> {
        let Entry { proposal, pending, .. } = &self.job.entry;
        if self.job.in_doubt.is_some() || proposal.is_some() || pending.changes_output() {
            return Ok(());
        }
        remove_job(&self.job.place).await
    }
}
