//! Putting committed parts in place. Commits, recovery and the two-phase API all come here.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering;

use super::Ledger;
use super::entry::{Entry, Publication};
use crate::sink::Mode;
use crate::sink::piece::Piece;
use crate::store::{for_each, split};
use crate::{Error, Result};

impl Ledger {
    /// Checks, before the commit point, all that could keep an entry from being published.
    pub(super) async fn validate(&self, next: &Entry) -> Result<()> {
        let parts = &next.pending.parts;
        if parts.is_empty() {
            return Ok(());
        }
        let staged: BTreeSet<String> = self.place.staged_names().await?.into_iter().collect();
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
        let (pending, output) = (&self.entry.pending, &self.place.output);
        let this = &*self;
        // The pieces of a single file must land in order.
        if self.place.file.is_some() {
            for part in &pending.parts {
                this.put_in_place(part).await?;
            }
        } else {
            for_each(&pending.parts, |part| this.put_in_place(part)).await?;
        }
        output.sync_names(pending.parts.iter().map(|part| part.target.as_str())).await?;
        output.delete(pending.delete.clone()).await?;
        output.remove_empty_directories(pending.delete.clone()).await?;
        output.sync_names(pending.delete.iter().map(String::as_str)).await?;
        self.mark_complete(&pending.complete).await?;

        let mut next = Entry { pending: Publication::default(), ..self.entry.clone() };
        next.totals.add(&self.entry.pending);
        let registered = self.register(&mut next, is_last).await;
        if next != self.entry {
            let published = self.append(next).await?.pending;
            self.count(&published);
            let appended = published.parts.iter().filter(|part| part.offset.is_some());
            let appended: Vec<String> =
                appended.map(|part| self.place.staging(&part.staged)).collect();
            self.place.output.delete(appended).await?;
        }
        registered
    }

    async fn put_in_place(&self, part: &Piece) -> Result<()> {
        let (output, staged) = (&self.place.output, self.place.staging(&part.staged));
        let is_in_place = match part.offset {
            Some(offset) => {
                output.write_at(&staged, part.content.header_bytes(), &part.target, offset).await?
            }
            // With no staged file, an earlier try has renamed it. A single file may have grown since.
            None => {
                output.rename(&staged, &part.target).await?
                    || output.size(&part.target).await? >= Some(part.bytes)
            }
        };
        if is_in_place {
            return Ok(());
        }
        // A newer owner may have published it, and a user moved it away.
        self.log.ensure_newest().await?;
        self.missing(part, "is neither staged nor in place")
    }

    /// Makes sure that the held pieces are still there.
    pub(super) async fn check_held(&mut self) -> Result<()> {
        if self.entry.held.is_empty() {
            return Ok(());
        }
        let staged: BTreeSet<String> = self.place.staged_names().await?.into_iter().collect();
        let (held, gone): (Vec<_>, Vec<_>) =
            self.entry.held.iter().cloned().partition(|piece| staged.contains(&piece.staged));
        gone.iter().try_for_each(|piece| self.missing(piece, "is no longer staged"))?;
        if !gone.is_empty() {
            self.append(Entry { held, ..self.entry.clone() }).await?;
        }
        Ok(())
    }

    /// Fails for a committed file that is gone, unless the user has said to go on without it.
    fn missing(&self, piece: &Piece, how: &str) -> Result<()> {
        let Piece { target, rows, .. } = piece;
        let problem =
            format!("{}/{target} was committed with {rows} rows, but {how}", self.place.output);
        if self.sink.options.accept_change || self.overwrite == Some(Mode::Overwrite) {
            tracing::warn!("{problem}; going on without it");
            return Ok(());
        }
        Err(Error::corrupt(problem).with_help(format!(
            "put it back there or as {}; or go on without it with --accept-change; \
             or write everything again with --mode overwrite",
            self.place.staging(&piece.staged)
        )))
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
