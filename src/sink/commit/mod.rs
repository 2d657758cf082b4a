//! The commit protocol: one owner's log, from recovery to publication.
//!
//! An entry is the commit point. All that it names is durable before it is created, and all that
//! it orders can be done again after a crash.

mod complete;
mod entry;
mod identity;
mod merge;
mod neighbours;
mod overwrite;
mod publish;
mod recover;
mod roll;
mod single;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use futures::future::BoxFuture;

use self::complete::Registrar;
#[cfg(any(fuzzing, test))]
pub(crate) use self::entry::read_entry;
use self::entry::{Binding, Draft, Shape};
pub(super) use self::entry::{Entry, Loaded};
pub use self::entry::{Phase, Summary};
pub(super) use self::identity::{COLUMNS_KEY, layout};
pub(super) use self::neighbours::{merged_layout, once_name, remove_job};
pub(super) use self::overwrite::{check_replaceable, replaceable_files};
use super::piece::Piece;
use super::place::Place;
use super::write::{Plan, Staging};
use super::{FileSink, Mode, RollingPolicy};
use crate::catalog::TableLayout;
use crate::checkpoint::{Log, SavedState, State};
use crate::clock::Micros;
use crate::store::Lock;
use crate::{Error, ErrorKind, Result};

/// What a caller knows about its job when it opens the sink.
#[derive(Debug, Clone, Default)]
pub struct Opening {
    /// What must not change while the saved state is used, such as a query. The sink adds the
    /// schema, the partitions and the format.
    pub identity: BTreeMap<String, String>,
    /// Whether to go on from an interrupted run's draft, if it has the same identity.
    pub resume_draft: bool,
    /// Whether the input has no end. An overwrite then applies only to a new job, and only once
    /// there are rows.
    pub is_stream: bool,
    /// Whether the input, like stdin, cannot go back to a position. Each run is then new.
    pub cannot_replay: bool,
}

/// How much a checkpoint commits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CheckpointKind {
    /// A bounded job is under way. Its work is durable, but nothing is bound or published.
    Draft,
    /// Binds the state, and publishes the parts that have rolled.
    Stream,
    /// Binds the state, and finishes every part.
    Stop,
    /// As `Stop`, and the input is over, so every partition is complete.
    End,
}

/// What commits together with a [`Cut`](super::Cut)'s rows.
#[derive(Debug, Clone)]
pub struct Checkpoint {
    /// What a restart needs in order to go on just after those rows.
    pub state: State,
    /// How much it commits.
    pub kind: CheckpointKind,
    /// The event time before which no more rows are expected.
    pub watermark: Option<Micros>,
}

impl Checkpoint {
    /// A checkpoint with no watermark.
    pub fn new(kind: CheckpointKind, state: State) -> Self {
        Self { state, kind, watermark: None }
    }

    fn finishes_parts(&self) -> bool {
        matches!(self.kind, CheckpointKind::Stop | CheckpointKind::End)
    }
}

/// The owner of a job's log.
///
/// Its entry points return boxed futures, or each crate that awaits one would compile it again.
#[derive(Debug)]
pub(super) struct Ledger {
    sink: FileSink,
    place: Place,
    opening: Opening,
    rolling: Arc<dyn RollingPolicy>,
    pub staging: Arc<Staging>,
    pub plan: Option<Arc<Plan>>,
    /// What the next binding says of the columns, and the layout that new columns must extend.
    shape: Option<(Shape, Bytes)>,
    known_layout: Option<TableLayout>,
    log: Log,
    /// The last entry that is known to exist, and one that was sent after it with no answer.
    pub entry: Entry,
    in_doubt: Option<Entry>,
    /// The state of the draft if there is one, else the committed one.
    saved: SavedState,
    /// The overwrite that this run's first commit begins.
    overwrite: Option<Mode>,
    registrar: Option<Registrar>,
    /// Why nothing more may be committed.
    failure: Option<Error>,
    pub summary: Summary,
    _locks: Vec<Lock>,
}

impl Ledger {
    /// Commits the pieces that `closing` gives, with the caller's state, and publishes what is due.
    pub fn checkpoint(
        &mut self,
        closing: BoxFuture<'static, Result<Vec<Piece>>>,
        checkpoint: Checkpoint,
        id: Option<u64>,
    ) -> BoxFuture<'_, Result<()>> {
        Box::pin(self.commit_or_fail(closing, checkpoint, id))
    }

    async fn commit_or_fail(
        &mut self,
        closing: BoxFuture<'static, Result<Vec<Piece>>>,
        checkpoint: Checkpoint,
        id: Option<u64>,
    ) -> Result<()> {
        if let Some(earlier) = &self.failure {
            return Err(earlier.clone());
        }
        // This stays if the caller drops the future half way.
        let dropped = Error::new(ErrorKind::OutcomeUnknown, "a checkpoint was cancelled");
        self.failure = Some(dropped.with_help("open the sink again to go on from the last commit"));
        let limit = self.sink.options.checkpoint_timeout;
        let is_timed = checkpoint.kind == CheckpointKind::Stream;
        let work = async { self.commit(closing.await?, checkpoint, id).await };
        let result = match is_timed {
            true => {
                tokio::time::timeout(limit, work).await.unwrap_or_else(|_| Err(timed_out(limit)))
            }
            false => work.await,
        };
        let result = self.log.explain(result).await;
        self.failure = result.clone().err();
        result
    }

    async fn commit(
        &mut self,
        new: Vec<Piece>,
        mut checkpoint: Checkpoint,
        id: Option<u64>,
    ) -> Result<()> {
        let mut next = self.entry.clone();
        let mut state = std::mem::take(&mut checkpoint.state);
        state.extend(self.shape.iter().map(|(_, columns)| (COLUMNS_KEY.into(), columns.clone())));
        let tries = self.place.state.tries(self.sink.options.tolerable_checkpoint_failures);
        let saved = self.saved.save(&self.place.state, state, next.epoch, tries).await?;
        let binding = Binding {
            identity: self.opening.identity.clone(),
            shape: self.shape.as_ref().map(|(shape, _)| shape.clone()),
            state: saved.stored.clone(),
        };
        let mut pieces = next.draft.take().map(|draft| draft.pieces).unwrap_or_default();
        pieces.extend(new.iter().cloned());
        if checkpoint.kind == CheckpointKind::Draft {
            next.draft = Some(Draft { binding, overwrite: self.overwrite, pieces });
        } else {
            (next.committed, next.checkpoint_id) = (Some(binding), id.or(next.checkpoint_id));
            next.phase = match checkpoint.kind {
                CheckpointKind::End => Phase::Finished,
                CheckpointKind::Stop => Phase::Stopped,
                _ => Phase::Running,
            };
            self.begin_overwrite(&mut next).await?;
            self.find_complete(&mut next, &pieces, &checkpoint);
            next.held.extend(pieces);
            self.roll(&mut next, checkpoint.finishes_parts()).await?;
            self.replace(&mut next, checkpoint.kind).await?;
        }
        self.advance(next, &new).await?;
        self.saved = saved;
        self.publish(checkpoint.finishes_parts()).await?;
        if checkpoint.finishes_parts() {
            // An old owner that was paused may have staged files since recovery.
            self.sweep(self.entry.epoch).await?;
            self.sink.owner.lock().take();
        }
        Ok(())
    }

    /// Makes `next` the newest entry, if it says anything new, and deletes what only the old one
    /// needed. `new` are pieces that no entry has named yet.
    async fn advance(&mut self, mut next: Entry, new: &[Piece]) -> Result<()> {
        if next == self.entry {
            return Ok(());
        }
        self.validate(&next).await?;
        if !new.is_empty() {
            // Until the entry is sent, a fenced owner may still take its files away.
            self.log.ensure_newest().await?;
        }
        if next.draft.is_none() {
            next.committed_at = Some(self.sink.clock.now());
        }
        let old = self.append(next).await?;
        self.sink.stats.checkpoints.fetch_add(1, Ordering::Relaxed);

        let kept: BTreeSet<&str> = self.entry.pieces().map(|piece| piece.staged.as_str()).collect();
        let merged = old.pieces().chain(new).filter(|piece| !kept.contains(piece.staged.as_str()));
        let merged: Vec<String> = merged.map(|piece| self.place.staging(&piece.staged)).collect();
        self.place.output.delete(merged).await?;
        self.place.state.delete(&old.side_files() - &self.entry.side_files()).await
    }

    /// Creates an entry, and returns the one before it.
    async fn append(&mut self, mut next: Entry) -> Result<Entry> {
        next.is_marked = true;
        // From here on its files are never deleted on an error: the entry may exist.
        self.in_doubt = Some(next.clone());
        self.log.append(&next).await?;
        self.in_doubt = None;
        Ok(std::mem::replace(&mut self.entry, next))
    }

    /// Publishes the held pieces and drops the draft, leaving the committed state as it is.
    async fn settle(&mut self, phase: Phase) -> Result<()> {
        let mut next = Entry { draft: None, phase, ..self.entry.clone() };
        self.roll(&mut next, true).await?;
        self.replace(&mut next, CheckpointKind::Stop).await?;
        self.advance(Entry { overwrite: None, ..next }, &[]).await?;
        self.publish(false).await
    }

    /// Ends an attempt that has failed or was given up, deleting what it never committed.
    pub fn abandon(self, keep_draft: bool) -> BoxFuture<'static, Result<()>> {
        Box::pin(self.clear_up(keep_draft))
    }

    async fn clear_up(mut self, keep_draft: bool) -> Result<()> {
        let is_once = neighbours::is_once(&self.place.job);
        if self.in_doubt.is_none() && self.entry.pending == Default::default() {
            if is_once && self.entry.committed.is_none() {
                return remove_job(&self.place).await;
            } else if is_once {
                self.settle(Phase::Stopped).await?;
            } else if !keep_draft && self.entry.draft.is_some() {
                self.append(Entry { draft: None, ..self.entry.clone() }).await?;
            }
        }
        self.sweep(self.entry.epoch + 1).await
    }

    /// The engine's last id, unless this run starts afresh.
    pub fn checkpoint_id(&self) -> Option<u64> {
        self.entry.checkpoint_id.filter(|_| self.overwrite.is_none())
    }

    /// The caller's state, from which the run goes on.
    pub fn state(&self) -> State {
        let mut state = self.saved.values.clone();
        state.remove(COLUMNS_KEY);
        state
    }
}

fn timed_out(limit: std::time::Duration) -> Error {
    let limit = humantime::format_duration(limit);
    Error::new(ErrorKind::OutcomeUnknown, format!("a checkpoint took longer than {limit}"))
        .with_help("check the store, or raise --checkpoint-timeout; running again is safe")
}
