//! The owner of a job's log, and what it knows of the job.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;

use super::entry::{CommittedState, Entry, Overwrite, SinkIdentity};
use super::receipt::Receipts;
use super::siblings::{ONCE_WRITERS, is_once};
use super::table::{COLUMNS_KEY, TableDefinition};
use crate::Result;
use crate::checkpoint::{Log, SIDE_FILES, SavedState, State, epoch_of};
use crate::sink::place::JobPaths;
use crate::sink::staged::StagedFile;
use crate::sink::write::{Plan, Staging};
use crate::sink::{FileSink, Mode, Opening};
use crate::store::{Lock, join};

/// One attempt's hold on a job's log.
#[derive(Debug)]
pub(in crate::sink) struct JobLog {
    pub sink: FileSink,
    pub place: JobPaths,
    pub opening: Opening,
    pub staging: Arc<Staging>,
    pub plan: Option<Arc<Plan>>,
    /// What the next entry says of the job's format and columns.
    pub shape: Option<(SinkIdentity, Bytes)>,
    /// The table that this job's parts alone would make.
    pub table: Option<TableDefinition>,
    pub log: Log,
    /// The last entry that is known to exist, and one that was sent after it with no answer.
    pub entry: Entry,
    pub in_doubt: Option<Entry>,
    /// The state of the draft if there is one, else the committed one.
    pub saved: SavedState,
    pub committed: SavedState,
    /// The overwrite that this run's first commit begins, and what that replaces.
    pub overwrite: Option<Mode>,
    pub planned: Option<Overwrite>,
    pub receipts: Receipts,
    /// Whether to go on when a committed file has been lost.
    pub skips_lost_files: bool,
    pub _locks: Vec<Lock>,
}

impl JobLog {
    /// Makes the caller's state durable, and returns what an entry says of it.
    ///
    /// A run on an input like stdin leaves the positions of the job's other input as they are, or
    /// the next run on that would read everything again.
    pub async fn bind(&self, state: State, is_draft: bool) -> Result<(CommittedState, SavedState)> {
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
        let committed_state = CommittedState {
            identity: kept.map_or(identity, |old| &old.identity).clone(),
            shape,
            state: saved.stored.clone(),
            cannot_replay: *cannot_replay && kept.is_none(),
        };
        Ok((committed_state, saved))
    }

    /// Makes `next` the newest entry, and deletes what only the old one or `new` needed.
    pub async fn succeed(&mut self, next: Entry, new: &[StagedFile]) -> Result<()> {
        let old = self.append(next).await?;
        let new = new.iter().map(|file| file.staged.as_str());
        self.delete_staged(old.staged_files().into_iter().chain(new)).await?;
        self.place.state.delete(&old.side_files() - &self.entry.side_files()).await
    }

    /// Deletes those of these staged files that the newest entry does not name.
    pub fn delete_staged<'a>(
        &self,
        names: impl Iterator<Item = &'a str>,
    ) -> impl Future<Output = Result<()>> {
        let kept = self.entry.staged_files();
        let unused = names.filter(|name| !kept.contains(name)).map(|name| self.place.staging(name));
        self.place.output.delete(unused.collect::<Vec<_>>())
    }

    /// Creates an entry, and returns the one before it.
    pub async fn append(&mut self, mut next: Entry) -> Result<Entry> {
        next.is_marked = true;
        // From here on its files are never deleted on an error: the entry may exist.
        self.in_doubt = Some(next.clone());
        self.log.append(&next).await?;
        self.in_doubt = None;
        Ok(std::mem::replace(&mut self.entry, next))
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

    /// Whether this run begins an overwrite, or goes on with one.
    pub fn has_overwrite(&self) -> bool {
        self.overwrite.is_some() || self.entry.overwrite.is_some()
    }

    /// Whether all that the output holds now is to be replaced by this job's parts.
    pub fn replaces_all(&self) -> bool {
        self.overwrite.or(self.entry.overwrite.as_ref().map(|begun| begun.mode))
            == Some(Mode::Overwrite)
    }

    /// Deletes the staged files and side files of epochs below `end` that no entry of ours names.
    ///
    /// Files of a later epoch belong to a newer owner, even if this one has not heard of it.
    pub async fn sweep(&self, end: u64) -> Result<()> {
        let entries = || std::iter::once(&self.entry).chain(&self.in_doubt);
        let is_old = |name: &String| epoch_of(name).is_some_and(|epoch| epoch < end);

        let kept: BTreeSet<&str> = entries().flat_map(Entry::staged_files).collect();
        let mut staged = self.place.staged_names().await?;
        staged.retain(|name| is_old(name) && !kept.contains(name.as_str()));
        let staged: Vec<String> = staged.iter().map(|name| self.place.staging(name)).collect();
        self.place.output.delete(staged).await?;

        let kept: BTreeSet<String> = entries().flat_map(Entry::side_files).collect();
        let (names, _) = self.place.state.list(SIDE_FILES).await?;
        let side_files =
            names.iter().filter(|name| is_old(name)).map(|name| join(SIDE_FILES, name));
        let side_files: Vec<String> = side_files.filter(|name| !kept.contains(name)).collect();
        self.place.state.delete(side_files).await
    }

    /// The path for a Parquet part that no other attempt or proposal uses.
    pub fn fresh_target(&self, directory: &str) -> String {
        let options = &self.sink.options;
        let suffix = options.suffix.as_deref().unwrap_or(".parquet");
        join(directory, &format!("{}-{}{suffix}", options.prefix, self.staging.fresh_id()))
    }

    pub fn writer_id(&self) -> String {
        if is_once(&self.place.job) { ONCE_WRITERS.into() } else { self.entry.log_id.clone() }
    }

    /// Notes the newest entry's count of publications in the output.
    pub async fn write_receipt(&mut self) -> Result<()> {
        if is_once(&self.place.job) {
            return Ok(());
        }
        self.receipts.write(&self.place, &self.entry, self.staging.tries).await
    }
}

pub(in crate::sink) fn fresh_id() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}

pub(in crate::sink) fn callers_state(saved: &SavedState) -> State {
    let mut state = saved.values.clone();
    state.remove(COLUMNS_KEY);
    state
}
