//! Putting committed parts in place. Commits, recovery and the two-phase API all come here.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::CommitLog;
use crate::sink::DataFile;
use crate::sink::log::entry::{Entry, Publication};
use crate::sink::log::siblings;
use crate::sink::publish::lost;
use crate::sink::staged::StagedFile;
use crate::store::split;
use crate::{Error, ErrorKind, Result};

impl CommitLog {
    /// Checks, before the commit point, all that could keep an entry from being published.
    pub(super) async fn validate(&self, next: &Entry) -> Result<()> {
        let parts = &next.pending.parts;
        if parts.is_empty() {
            return Ok(());
        }
        let staged = self.job.place.staged_names().await?;
        if let Some(gone) = parts.iter().find(|part| !staged.contains(&part.staged)) {
            let name = self.job.place.staging(&gone.staged);
            return Err(self.job.place.output.failed(
                "find",
                &name,
                Error::unavailable("it was deleted"),
            ));
        }
        let directories: BTreeSet<&str> = parts.iter().map(|part| split(&part.target).0).collect();
        self.job
            .place
            .output
            .check_writable(directories.into_iter().map(String::from).collect())
            .await
    }

    /// Does what the newest entry orders, and records that. Doing it twice is harmless.
    ///
    /// A catalog that is down fails the call only if it `is_last`.
    #[tracing::instrument(skip_all, fields(parts = self.job.entry.pending.parts.len()))]
    pub(super) async fn publish(&mut self, is_last: bool) -> Result<()> {
        if self.job.entry.pending.changes_output() {
            self.job.write_receipt().await?;
        }
        self.publisher.publish(&self.job).await?;
        let mut complete = self.job.entry.pending.complete.clone();
        complete.retain(|directory| !self.job.entry.awaiting.contains_key(directory));
        self.mark_complete(&complete).await?;

        let mut next = Entry { pending: Publication::default(), ..self.job.entry.clone() };
        next.totals.add(&self.job.entry.pending);
        let registered = self.publisher.announce(&self.job, &mut next, is_last).await;
        if next != self.job.entry {
            let published = self.record_publication(next).await?.pending;
            self.count(&published);
            let appended = published.parts.iter().filter(|part| part.offset.is_some());
            let appended: Vec<String> =
                appended.map(|part| self.job.place.staging(&part.staged)).collect();
            self.job.place.output.delete(appended).await?;
            if published.changes_output() && !self.job.place.has_log_in_output() {
                self.job.write_receipt().await?;
            }
        }
        registered
    }

    /// Creates the entry that says that the pending parts are in place, and returns the one before it.
    async fn record_publication(&mut self, next: Entry) -> Result<Entry> {
        let is_last = siblings::is_once(&self.job.place.job) && next.is_settled();
        match self.job.append(next.clone()).await {
            // Another job may remove the log as soon as it sees that entry. The statement has
            // succeeded, and an error would make its caller write the rows again.
            Err(error) if is_last && error.kind() == ErrorKind::Fenced => {
                self.job.in_doubt = None;
                Ok(std::mem::replace(&mut self.job.entry, next))
            }
            appended => appended,
        }
    }

    /// The staged files that the log does not name, each once: those that are staged, and the others.
    pub async fn unnamed(
        &self,
        mut files: Vec<StagedFile>,
    ) -> Result<(Vec<StagedFile>, Vec<StagedFile>)> {
        let mut seen: BTreeSet<String> = self.job.entry.files().map(|p| p.staged.clone()).collect();
        files.retain(|file| seen.insert(file.staged.clone()));
        if files.is_empty() {
            return Ok(Default::default());
        }
        let staged = self.job.place.staged_names().await?;
        Ok(files.into_iter().partition(|file| staged.contains(&file.staged)))
    }

    /// Fails unless a staged file that is no longer staged has become a part.
    pub async fn check_published(&self, file: &StagedFile) -> Result<()> {
        let output = &self.job.place.output;
        if self.publisher.is_published(&self.job, file).await? {
            return Ok(());
        }
        let name = self.job.place.staging(&file.staged);
        let problem =
            format!("{output}/{name} is gone: it was committed and merged before, or deleted");
        Err(Error::conflict(problem)
            .with_help("nothing was committed; give each committable under one checkpoint id only"))
    }

    /// Makes sure that the held staged files are still there.
    pub(super) async fn check_held(&mut self) -> Result<()> {
        if self.job.entry.held.is_empty() {
            return Ok(());
        }
        let staged = self.job.place.staged_names().await?;
        let (held, gone): (Vec<_>, Vec<_>) =
            self.job.entry.held.iter().cloned().partition(|file| staged.contains(&file.staged));
        gone.iter().try_for_each(|file| lost(&self.job, file, "is no longer staged"))?;
        if !gone.is_empty() {
            self.job.append(Entry { held, ..self.job.entry.clone() }).await?;
        }
        Ok(())
    }

    fn count(&mut self, published: &Publication) {
        let table = self.job.table.clone().map(Arc::new);
        let parts = published.parts.iter().filter(|part| part.has_data());
        self.unreported
            .extend(parts.map(|part| DataFile::new(part, &self.job.place.output, table.clone())));
        let before = self.summary;
        self.summary.add(published);
        let (stats, after) = (&self.job.sink.stats, self.summary);
        stats.rows_published.fetch_add(after.rows - before.rows, Ordering::Relaxed);
        stats.bytes_published.fetch_add(after.bytes - before.bytes, Ordering::Relaxed);
        stats
            .parts_published
            .fetch_add(after.parts.saturating_sub(before.parts), Ordering::Relaxed);
    }
}
