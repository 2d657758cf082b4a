//! The commit protocol: one owner's log, from recovery to publication.
//!
//! An entry is the commit point. All that it names is durable before it is created, and all that
//! it orders can be done again after a crash.

mod complete;
mod earlier_parts;
mod entry;
mod identity;
mod merge;
mod neighbours;
mod operation;
mod output_log;
mod overwrite;
mod publish;
mod receipt;
mod recover;
mod rewrite;
mod roll;
mod shares;
mod single;
mod table;
mod table_formats;
mod view;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use futures::future::BoxFuture;

use self::complete::Registrar;
#[cfg(any(fuzzing, test))]
pub(crate) use self::entry::read_entry;
use self::entry::{Binding, Draft, Overwrite, Shape};
pub(super) use self::entry::{Entry, Loaded};
pub use self::entry::{Phase, Summary};
pub(super) use self::neighbours::{once_name, remove_job};
use self::operation::Change;
use self::output_log::OutputLog;
pub(crate) use self::overwrite::FileSnapshot;
#[cfg(feature = "datafusion")]
pub(crate) use self::overwrite::lost_race;
pub(super) use self::overwrite::{check_replaceable, would_delete};
use self::shares::Reporter;
pub(super) use self::table::COLUMNS_KEY;
pub(crate) use self::table::Table;
use super::piece::Piece;
use super::place::Place;
use super::write::{Plan, Staging};
use super::{FileSink, Mode, RollingPolicy};
use crate::checkpoint::{Log, SavedState, Share, State};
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
    /// Which part of the input this job reads, if others read the rest. A partition is then complete
    /// only once all of them have passed it.
    pub share: Option<Share>,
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
    /// Whether a stream has been behind its input ever since the last checkpoint. An overwrite keeps
    /// the earlier parts, and holds the new ones, until it has caught up.
    pub has_backlog: bool,
}

impl Checkpoint {
    /// A checkpoint with no watermark and no backlog.
    pub fn new(kind: CheckpointKind, state: State) -> Self {
        Self { state, kind, watermark: None, has_backlog: false }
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
    /// What the next binding says of the columns, and the table that new columns must extend.
    shape: Option<(Shape, Bytes)>,
    table: Option<Table>,
    log: Log,
    output: OutputLog,
    /// The last entry that is known to exist, and one that was sent after it with no answer.
    pub entry: Entry,
    in_doubt: Option<Entry>,
    /// The state of the draft if there is one, else the committed one.
    saved: SavedState,
    committed: SavedState,
    /// The overwrite that this run's first commit begins, and what that replaces.
    overwrite: Option<Mode>,
    planned: Option<Overwrite>,
    /// The output's count of this job's publications when the run began, and the files that hold it.
    published: u64,
    receipts: Vec<String>,
    reporter: Reporter,
    /// When the last checkpoint, or else the run, began.
    last_checkpoint: Micros,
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
        let result = async {
            let kind = checkpoint.kind;
            if kind != CheckpointKind::Draft {
                // This takes as long as the output is large, so it is not timed.
                self.change_types().await?;
            }
            let work = async { self.commit(closing.await?, checkpoint, id).await };
            if kind != CheckpointKind::Stream {
                return work.await;
            }
            tokio::time::timeout(limit, work).await.unwrap_or_else(|_| Err(timed_out(limit)))
        }
        .await;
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
        let since = std::mem::replace(&mut self.last_checkpoint, self.sink.clock.now());
        let has_data = self.entry.draft_pieces().iter().chain(&new).any(Piece::has_data);
        // No later run could finish an overwrite of an input like stdin, so until that has rows and
        // has caught up, nothing is bound. With no rows at all, it replaces nothing.
        if self.opening.cannot_replay && self.overwrite.is_some() {
            if checkpoint.kind == CheckpointKind::Stream && (checkpoint.has_backlog || !has_data) {
                checkpoint.kind = CheckpointKind::Draft;
            } else if checkpoint.finishes_parts() && !has_data {
                (self.overwrite, self.planned) = (None, None);
            }
        }
        let is_draft = checkpoint.kind == CheckpointKind::Draft;
        if has_data && !is_draft && !self.replaces_table() {
            self.join_table().await?;
        }
        let (binding, saved) = self.bind(std::mem::take(&mut checkpoint.state), is_draft).await?;
        let mut next = self.entry.clone();
        let mut pieces = next.draft.take().map(|draft| draft.pieces).unwrap_or_default();
        pieces.extend(new.iter().cloned());
        if is_draft {
            next.draft = Some(Draft { binding, overwrite: self.overwrite, pieces });
            self.advance(next, &new, None).await?;
            self.saved = saved;
            return self.publish(false).await;
        }

        (next.committed, next.checkpoint_id) = (Some(binding), id.or(next.checkpoint_id));
        next.phase = match checkpoint.kind {
            CheckpointKind::End => Phase::Finished,
            CheckpointKind::Stop => Phase::Stopped,
            _ => Phase::Running,
        };
        if let Some(overwrite) = self.planned.take() {
            (next.overwrite, next.is_overwriting) = (Some(overwrite), false);
            next.publications = next.publications.max(self.published);
            next.open_partitions.clear();
        }
        self.open_partitions(&mut next, &pieces);
        next.held.extend(pieces);
        let mut change = None;
        if !checkpoint.has_backlog || !Self::would_replace(&next) {
            self.find_complete(&mut next, &checkpoint);
            self.roll(&mut next, checkpoint.finishes_parts()).await?;
            change = self.replace(&mut next, checkpoint.kind).await?;
        } else if checkpoint.finishes_parts() {
            tracing::warn!(
                "the overwrite has not caught up with its input, so {} keeps its earlier parts; \
                 the same command goes on with it",
                self.place
            );
        }
        self.advance(next, &new, change).await?;
        (self.overwrite, self.committed, self.saved) = (None, saved.clone(), saved);
        self.publish(checkpoint.finishes_parts()).await?;
        self.meet_shares(&checkpoint, since).await?;
        if checkpoint.finishes_parts() {
            // An old owner that was paused may have staged files since recovery.
            self.sweep(self.entry.epoch).await?;
            self.sink.owner.lock().take();
        }
        Ok(())
    }

    /// Whether this job's parts will be a new table, and do not join the one that is there.
    fn replaces_table(&self) -> bool {
        let fits = |(table, own): (&Table, &Table)| table.fit(own).is_compatible();
        self.replaces_all()
            && self.place.file.is_none()
            && !self.binding_table().zip(self.table.as_ref()).is_some_and(fits)
    }

    /// Makes the caller's state durable, and returns what an entry says of it.
    ///
    /// A run on an input like stdin leaves the positions of the job's other input as they are, or
    /// the next run on that would read everything again.
    async fn bind(&self, state: State, is_draft: bool) -> Result<(Binding, SavedState)> {
        let Opening { identity, cannot_replay, .. } = &self.opening;
        let is_aside = *cannot_replay && !is_draft && self.overwrite != Some(Mode::Overwrite);
        let kept = self.entry.committed.as_ref().filter(|old| is_aside && !old.cannot_replay);
        let (mut state, before) = match kept {
            Some(_) => (self.committed.values.clone(), &self.committed),
            None => (state, &self.saved),
        };
        let shape = match kept.filter(|_| !self.staging.has_rows()) {
            // Without rows, its columns are only a guess.
            Some(old) => old.shape.clone(),
            None => self.shape.as_ref().map(|(shape, columns)| {
                state.insert(COLUMNS_KEY.into(), columns.clone());
                shape.clone()
            }),
        };
        let tries = self.place.state.tries(self.sink.options.tolerable_checkpoint_failures);
        let saved = before.save(&self.place.state, state, self.entry.epoch, tries).await?;
        let binding = Binding {
            identity: kept.map_or(identity, |old| &old.identity).clone(),
            shape,
            state: saved.stored.clone(),
            cannot_replay: *cannot_replay && kept.is_none(),
        };
        Ok((binding, saved))
    }

    /// Commits `next`, if it says anything new. `new` are pieces that no entry has named yet.
    async fn advance(
        &mut self,
        mut next: Entry,
        new: &[Piece],
        change: Option<Change>,
    ) -> Result<()> {
        if next == self.entry && change.is_none() {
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
        next.publications += u64::from(next.pending.changes_output());
        match change {
            None => self.succeed(next, new).await?,
            Some(change) => {
                next.pending.is_operation = true;
                let summary = self.summary_for(&change).await?;
                self.propose(next, Vec::from_iter(summary), &change).await?;
                self.delete_staged(new.iter().map(|piece| piece.staged.as_str())).await?;
            }
        }
        self.sink.stats.checkpoints.fetch_add(1, Ordering::Relaxed);
        Ok(())
    }

    /// Makes `next` the newest entry, and deletes what only the old one or `new` needed.
    async fn succeed(&mut self, next: Entry, new: &[Piece]) -> Result<()> {
        let old = self.append(next).await?;
        let new = new.iter().map(|piece| piece.staged.as_str());
        self.delete_staged(old.staged_files().into_iter().chain(new)).await?;
        self.place.state.delete(&old.side_files() - &self.entry.side_files()).await
    }

    /// Deletes those of these staged files that the newest entry does not name.
    fn delete_staged<'a>(
        &self,
        names: impl Iterator<Item = &'a str>,
    ) -> impl Future<Output = Result<()>> {
        let kept = self.entry.staged_files();
        let unused = names.filter(|name| !kept.contains(name)).map(|name| self.place.staging(name));
        self.place.output.delete(unused.collect::<Vec<_>>())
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
        let change = self.replace(&mut next, CheckpointKind::Stop).await?;
        self.advance(Entry { overwrite: None, ..next }, &[], change).await?;
        self.publish(false).await
    }

    /// Ends an attempt that has failed or was given up, deleting what it never committed.
    pub fn abandon(self, keep_draft: bool) -> BoxFuture<'static, Result<()>> {
        Box::pin(self.clear_up(keep_draft))
    }

    async fn clear_up(mut self, keep_draft: bool) -> Result<()> {
        let is_once = neighbours::is_once(&self.place.job);
        let is_decided = self.in_doubt.is_none() && self.entry.proposal.is_none();
        if is_decided && self.entry.pending == Default::default() {
            if is_once && self.entry.committed.is_none() {
                return remove_job(&self.place).await;
            } else if is_once {
                self.settle(Phase::Stopped).await?;
            } else if !keep_draft && (self.entry.draft.is_some() || self.entry.rewrite.is_some()) {
                self.append(Entry { draft: None, rewrite: None, ..self.entry.clone() }).await?;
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
        callers_state(&self.saved)
    }

    /// The caller's state at the last commit, also where the run starts afresh.
    #[cfg(feature = "datafusion")]
    pub fn committed_state(&self) -> State {
        callers_state(&self.committed)
    }
}

fn fresh_id() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}

pub(super) fn callers_state(saved: &SavedState) -> State {
    let mut state = saved.values.clone();
    state.remove(COLUMNS_KEY);
    state
}

fn timed_out(limit: std::time::Duration) -> Error {
    let limit = humantime::format_duration(limit);
    Error::new(ErrorKind::OutcomeUnknown, format!("a checkpoint took longer than {limit}"))
        .with_help("check the store, or raise --checkpoint-timeout; running again is safe")
}
