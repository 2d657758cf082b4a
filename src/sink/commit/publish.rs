//! Putting committed parts in place. Commits, recovery and the two-phase API all come here.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering;

use serde::{Deserialize, Serialize};

use super::entry::{Entry, Publication};
use super::{Ledger, neighbours};
use crate::sink::piece::Piece;
use crate::store::{Store, for_each, retry, split};
use crate::{Error, ErrorKind, Result};

/// A staged file and its place. Both names are relative to the output.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Rename {
    pub staged: String,
    pub target: String,
    rows: u64,
    bytes: u64,
}

impl Rename {
    /// Returns whether the file is in place. Doing it twice is harmless.
    pub async fn carry_out(&self, output: &Store, tries: u32) -> Result<bool> {
        let Self { staged, target, bytes, .. } = self;
        // With no staged file, an earlier try has renamed it. A single file may have grown since.
        Ok(retry(tries, || output.rename(staged, target, *bytes)).await?
            || output.size(target).await? >= Some(*bytes))
    }

    /// Fails for a committed file that is gone, unless the user has said to go on without it.
    pub fn lost(&self, output: &Store, how: &str, is_skipped: bool) -> Result<()> {
        let Self { staged, target, rows, .. } = self;
        let problem = format!("{output}/{target} was committed with {rows} rows, but {how}");
        if is_skipped {
            tracing::warn!("{problem}; going on without it");
            return Ok(());
        }
        Err(Error::corrupt(problem).with_help(format!(
            "put it back there or as {staged}; or go on without it with --accept-change; \
             or write everything again with --mode overwrite"
        )))
    }
}

/// Deletes files that others have replaced, and the directories that this empties.
pub(super) async fn delete(output: &Store, files: &[String]) -> Result<()> {
    output.delete(files.to_vec()).await?;
    output.remove_empty_directories(files.into()).await?;
    output.sync_names(files.iter().map(String::as_str)).await
}

impl Ledger {
    pub(super) fn rename_of(&self, piece: &Piece) -> Rename {
        let Piece { staged, target, rows, bytes, .. } = piece;
        Rename {
            staged: self.place.staging(staged),
            target: target.clone(),
            rows: *rows,
            bytes: *bytes,
        }
    }

    /// Checks, before the commit point, all that could keep an entry from being published.
    pub(super) async fn validate(&self, next: &Entry) -> Result<()> {
        let parts = &next.pending.parts;
        if parts.is_empty() {
            return Ok(());
        }
        let staged = self.place.staged_names().await?;
        if let Some(gone) = parts.iter().find(|part| !staged.contains(&part.staged)) {
            let name = self.place.staging(&gone.staged);
            return Err(self.place.output.failed(
                "find",
                &name,
                Error::unavailable("it was deleted"),
            ));
        }
        let directories: BTreeSet<&str> = parts.iter().map(|part| split(&part.target).0).collect();
        self.place.output.check_writable(directories.into_iter().map(String::from).collect()).await
    }

    /// Does what the newest entry orders, and records that. Doing it twice is harmless.
    ///
    /// A metastore that is down fails the call only if it `is_last`.
    pub(super) async fn publish(&mut self, is_last: bool) -> Result<()> {
        if self.entry.pending.changes_output() {
            self.write_receipt().await?;
        }
        let (this, pending) = (&*self, &self.entry.pending);
        if pending.is_operation {
            self.output.catch_up().await?;
        } else {
            // The pieces of a single file must land in order.
            if self.place.file.is_some() {
                for part in &pending.parts {
                    this.put_in_place(part).await?;
                }
            } else {
                for_each(&pending.parts, |part| this.put_in_place(part)).await?;
            }
            let output = &self.place.output;
            output.sync_names(pending.parts.iter().map(|part| part.target.as_str())).await?;
            delete(output, &pending.delete).await?;
        }
        let mut complete = self.entry.pending.complete.clone();
        complete.retain(|directory| !self.entry.awaiting.contains_key(directory));
        self.mark_complete(&complete).await?;

        let mut next = Entry { pending: Publication::default(), ..self.entry.clone() };
        next.totals.add(&self.entry.pending);
        let registered = self.register(&mut next, is_last).await;
        if next != self.entry {
            let published = self.record_publication(next).await?.pending;
            self.count(&published);
            let appended = published.parts.iter().filter(|part| part.offset.is_some());
            let appended: Vec<String> =
                appended.map(|part| self.place.staging(&part.staged)).collect();
            self.place.output.delete(appended).await?;
            if published.changes_output() && !self.place.has_log_in_output() {
                self.write_receipt().await?;
            }
        }
        registered
    }

    /// Creates the entry that says that the pending parts are in place, and returns the one before it.
    async fn record_publication(&mut self, next: Entry) -> Result<Entry> {
        let is_last = neighbours::is_once(&self.place.job) && next.is_settled();
        match self.append(next.clone()).await {
            // Another job may remove the log as soon as it sees that entry. The statement has
            // succeeded, and an error would make its caller write the rows again.
            Err(error) if is_last && error.kind() == ErrorKind::Fenced => {
                self.in_doubt = None;
                Ok(std::mem::replace(&mut self.entry, next))
            }
            appended => appended,
        }
    }

    async fn put_in_place(&self, part: &Piece) -> Result<()> {
        let (output, rename) = (&self.place.output, self.rename_of(part));
        let is_in_place = match part.offset {
            Some(offset) => {
                let header = part.content.header_bytes();
                output.write_at(&rename.staged, header, &part.target, offset).await?
            }
            None => rename.carry_out(output, self.staging.tries).await?,
        };
        if is_in_place {
            return Ok(());
        }
        // A newer owner may have published it, and a user moved it away.
        self.log.ensure_newest().await?;
        self.missing(part, "is neither staged nor in place")
    }

    /// The pieces that the log does not name, each once: those that are staged, and the others.
    pub async fn unnamed(&self, mut pieces: Vec<Piece>) -> Result<(Vec<Piece>, Vec<Piece>)> {
        let mut seen: BTreeSet<String> = self.entry.pieces().map(|p| p.staged.clone()).collect();
        pieces.retain(|piece| seen.insert(piece.staged.clone()));
        if pieces.is_empty() {
            return Ok(Default::default());
        }
        let staged = self.place.staged_names().await?;
        Ok(pieces.into_iter().partition(|piece| staged.contains(&piece.staged)))
    }

    /// Fails unless a piece that is no longer staged has become a part.
    pub async fn check_published(&self, piece: &Piece) -> Result<()> {
        let output = &self.place.output;
        if self.place.file.is_none() && output.size(&piece.target).await?.is_some() {
            return Ok(());
        }
        let name = self.place.staging(&piece.staged);
        let problem =
            format!("{output}/{name} is gone: it was committed and merged before, or deleted");
        Err(Error::conflict(problem)
            .with_help("nothing was committed; give each committable under one checkpoint id only"))
    }

    /// Makes sure that the held pieces are still there.
    pub(super) async fn check_held(&mut self) -> Result<()> {
        if self.entry.held.is_empty() {
            return Ok(());
        }
        let staged = self.place.staged_names().await?;
        let (held, gone): (Vec<_>, Vec<_>) =
            self.entry.held.iter().cloned().partition(|piece| staged.contains(&piece.staged));
        gone.iter().try_for_each(|piece| self.missing(piece, "is no longer staged"))?;
        if !gone.is_empty() {
            self.append(Entry { held, ..self.entry.clone() }).await?;
        }
        Ok(())
    }

    fn missing(&self, piece: &Piece, how: &str) -> Result<()> {
        self.rename_of(piece).lost(&self.place.output, how, self.output.skips_lost_files)
    }

    fn count(&mut self, published: &Publication) {
        let before = self.summary;
        self.summary.add(published);
        let (stats, after) = (&self.sink.stats, self.summary);
        stats.rows_published.fetch_add(after.rows - before.rows, Ordering::Relaxed);
        stats.bytes_published.fetch_add(after.bytes - before.bytes, Ordering::Relaxed);
        stats
            .parts_published
            .fetch_add(after.parts.saturating_sub(before.parts), Ordering::Relaxed);
    }
}

/// The directories of the parts that hold data.
pub(super) fn data_directories(parts: &[Piece]) -> BTreeSet<&str> {
    let data = parts.iter().filter(|part| part.has_data());
    data.map(|part| split(&part.target).0).collect()
}
