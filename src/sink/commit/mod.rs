//! The commit protocol, from recovery to publication. It is the same for every publisher.

mod cleanup;
mod complete;
mod merge;
mod overwrite;
mod publish;
mod recover;
mod roll;
mod shares;
mod swap;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures::future::BoxFuture;
use tracing::Instrument;

use self::shares::Reporter;
use super::log::entry::{Draft, Entry, Phase, Summary};
use super::log::job_log::JobLog;
use super::log::siblings::{self, remove_job};
use super::publish::{Destination, Publisher, Replacement};
use super::staged::StagedFile;
use super::{Checkpoint, CheckpointKind, DataFile, RollingPolicy};
use crate::clock::Micros;
use crate::{Error, ErrorKind, Result};

/// Commits a job's files to its log, and has a publisher make them visible.
///
/// Its entry points return boxed futures, or each crate that awaits one would compile it again.
#[derive(Debug)]
pub(super) struct CommitLog {
    pub job: JobLog,
    destination: Arc<dyn Destination>,
    publisher: Box<dyn Publisher>,
    rolling: Arc<dyn RollingPolicy>,
    reporter: Reporter,
    /// When the last checkpoint, or else the run, began.
    last_checkpoint: Micros,
    /// Why nothing more may be committed.
    failure: Option<Error>,
    pub summary: Summary,
    /// What has been published, and not yet returned by a checkpoint.
    unreported: Vec<DataFile>,
}

impl CommitLog {
    /// Commits the staged files that `closing` gives, with the caller's state, and publishes what is due.
    /// Returns the files that have become visible since the last call.
    pub fn checkpoint(
        &mut self,
        closing: BoxFuture<'static, Result<Vec<StagedFile>>>,
        checkpoint: Checkpoint,
        id: Option<u64>,
    ) -> BoxFuture<'_, Result<Vec<DataFile>>> {
        let (job, kind) = (&self.job.place.job, checkpoint.kind);
        let span =
            tracing::info_span!("checkpoint", job, ?kind, entry = self.job.log.next_number());
        let work = async move {
            self.commit_or_fail(closing, checkpoint, id).await?;
            Ok(std::mem::take(&mut self.unreported))
        };
        Box::pin(work.instrument(span))
    }

    async fn commit_or_fail(
        &mut self,
        closing: BoxFuture<'static, Result<Vec<StagedFile>>>,
        checkpoint: Checkpoint,
        id: Option<u64>,
    ) -> Result<()> {
        if let Some(earlier) = &self.failure {
            return Err(earlier.clone());
        }
        // This stays if the caller drops the future half way.
        let dropped = Error::new(ErrorKind::OutcomeUnknown, "a checkpoint was cancelled");
        self.failure = Some(dropped.with_help("open the sink again to go on from the last commit"));
        let limit = self.job.sink.options.checkpoint_timeout;
        let result = async {
            let kind = checkpoint.kind;
            if kind != CheckpointKind::Draft {
                // This takes as long as the output is large, so it is not timed.
                self.publisher.change_types(&mut self.job).await?;
            }
            let work = async { self.commit(closing.await?, checkpoint, id).await };
            if kind != CheckpointKind::Stream {
                return work.await;
            }
            tokio::time::timeout(limit, work).await.unwrap_or_else(|_| Err(timed_out(limit)))
        }
        .await;
        let result = self.job.log.explain(result).await;
        self.failure = result.clone().err();
        result
    }

    async fn commit(
        &mut self,
        new: Vec<StagedFile>,
        mut checkpoint: Checkpoint,
        id: Option<u64>,
    ) -> Result<()> {
        let since = std::mem::replace(&mut self.last_checkpoint, self.job.sink.clock.now());
        let has_data = self.job.entry.draft_files().iter().chain(&new).any(StagedFile::has_data);
        // No later run could finish an overwrite of an input like stdin, so until that has rows and
        // has caught up, nothing is bound. With no rows at all, it replaces nothing.
        if self.job.opening.cannot_replay && self.job.overwrite.is_some() {
            if checkpoint.kind == CheckpointKind::Stream && (checkpoint.has_backlog || !has_data) {
                checkpoint.kind = CheckpointKind::Draft;
            } else if checkpoint.finishes_parts() && !has_data {
                (self.job.overwrite, self.job.planned) = (None, None);
            }
        }
        let is_draft = checkpoint.kind == CheckpointKind::Draft;
        if has_data && !is_draft {
            self.publisher.join(&mut self.job).await?;
        }
        let (committed_state, saved) =
            self.job.bind(std::mem::take(&mut checkpoint.state), is_draft).await?;
        let mut next = self.job.entry.clone();
        let mut files = next.draft.take().map(|draft| draft.files).unwrap_or_default();
        files.extend(new.iter().cloned());
        if is_draft {
            next.draft = Some(Draft { committed_state, overwrite: self.job.overwrite, files });
            self.advance(next, &new, None).await?;
            self.job.saved = saved;
            return self.publish(false).await;
        }

        (next.committed, next.checkpoint_id) = (Some(committed_state), id.or(next.checkpoint_id));
        next.phase = match checkpoint.kind {
            CheckpointKind::End => Phase::Finished,
            CheckpointKind::Stop => Phase::Stopped,
            _ => Phase::Running,
        };
        if let Some(overwrite) = self.job.planned.take() {
            (next.overwrite, next.is_overwriting) = (Some(overwrite), false);
            next.publications = next.publications.max(self.job.receipts.published);
            next.open_partitions.clear();
        }
        self.open_partitions(&mut next, &files);
        next.held.extend(files);
        let mut replacement = None;
        if !checkpoint.has_backlog || !Self::would_replace(&next) {
            self.find_complete(&mut next, &checkpoint);
            self.roll(&mut next, checkpoint.finishes_parts()).await?;
            replacement = self.publisher.plan(&self.job, &mut next, checkpoint.kind).await?;
        } else if checkpoint.finishes_parts() {
            tracing::warn!(
                "the overwrite has not caught up with its input, so {} keeps its earlier parts; \
                 the same command goes on with it",
                self.job.place
            );
        }
        self.advance(next, &new, replacement).await?;
        (self.job.overwrite, self.job.committed, self.job.saved) = (None, saved.clone(), saved);
        self.publish(checkpoint.finishes_parts()).await?;
        self.meet_shares(&checkpoint, since).await?;
        if checkpoint.finishes_parts() {
            // An old owner that was paused may have staged files since recovery.
            self.job.sweep(self.job.entry.epoch).await?;
            self.job.sink.owner.lock().take();
        }
        Ok(())
    }

    /// Commits `next`, if it says anything new. `new` are staged files that no entry has named yet.
    async fn advance(
        &mut self,
        mut next: Entry,
        new: &[StagedFile],
        replacement: Option<Replacement>,
    ) -> Result<()> {
        if next == self.job.entry && replacement.is_none() {
            return Ok(());
        }
        self.validate(&next).await?;
        if !new.is_empty() {
            // Until the entry is sent, a fenced owner may still take its files away.
            self.job.log.ensure_newest().await?;
        }
        if next.draft.is_none() {
            next.committed_at = Some(self.job.sink.clock.now());
        }
        next.publications += u64::from(next.pending.changes_output());
        match replacement {
            None => self.job.succeed(next, new).await?,
            Some(replacement) => {
                self.publisher.propose(&mut self.job, next, replacement).await?;
                self.job.delete_staged(new.iter().map(|file| file.staged.as_str())).await?;
            }
        }
        self.job.sink.stats.checkpoints.fetch_add(1, Ordering::Relaxed);
        Ok(())
    }

    /// Publishes the held staged files and drops the draft, leaving the committed state as it is.
    async fn settle(&mut self, phase: Phase) -> Result<()> {
        let mut next = Entry { draft: None, phase, ..self.job.entry.clone() };
        self.roll(&mut next, true).await?;
        let replacement = self.publisher.plan(&self.job, &mut next, CheckpointKind::Stop).await?;
        self.advance(Entry { overwrite: None, ..next }, &[], replacement).await?;
        self.publish(false).await
    }

    /// Ends an attempt that has failed or was given up, deleting what it never committed.
    pub fn abandon(self, keep_draft: bool) -> BoxFuture<'static, Result<()>> {
        Box::pin(self.clear_up(keep_draft))
    }

    async fn clear_up(mut self, keep_draft: bool) -> Result<()> {
        let is_once = siblings::is_once(&self.job.place.job);
        let is_decided = self.job.in_doubt.is_none() && self.job.entry.proposal.is_none();
        if is_decided && self.job.entry.pending == Default::default() {
            if is_once && self.job.entry.committed.is_none() {
                return remove_job(&self.job.place).await;
            } else if is_once {
                self.settle(Phase::Stopped).await?;
            } else if !keep_draft
                && (self.job.entry.draft.is_some() || self.job.entry.rewrite.is_some())
            {
                self.job
                    .append(Entry { draft: None, rewrite: None, ..self.job.entry.clone() })
                    .await?;
            }
        }
        self.job.sweep(self.job.entry.epoch + 1).await
    }
}

fn timed_out(limit: std::time::Duration) -> Error {
    let limit = humantime::format_duration(limit);
    Error::new(ErrorKind::OutcomeUnknown, format!("a checkpoint took longer than {limit}"))
        .with_help("check the store, or raise --checkpoint-timeout; running again is safe")
}
