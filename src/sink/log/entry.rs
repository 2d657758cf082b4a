//! What a log entry holds: the whole state of a job. Fields with a default came with format 2.

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::table::{COLUMNS_KEY, TableDefinition};
use crate::Result;
use crate::catalog::Storage;
use crate::checkpoint::{Log, SavedState, StoredState};
use crate::clock::Micros;
use crate::sink::Mode;
use crate::sink::place::JobPaths;
use crate::sink::staged::{Bucket, StagedFile};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(in crate::sink) struct Entry {
    /// Ties the log to its output, which holds an empty file of this name.
    pub log_id: String,
    /// Whether that file is known to have been written.
    pub is_marked: bool,
    /// Which sink made this entry. It also keeps two attempts' entries from being equal.
    pub owner: String,
    /// The number of the entry with which this attempt took the log.
    pub epoch: u64,
    pub phase: Phase,
    pub committed: Option<CommittedState>,
    pub committed_at: Option<Micros>,
    /// The engine's own number for the last checkpoint, in the two-phase API.
    pub checkpoint_id: Option<u64>,
    pub draft: Option<Draft>,
    /// Committed staged files that may yet be merged.
    pub held: Vec<StagedFile>,
    /// What must happen before the next entry.
    pub pending: Publication,
    pub overwrite: Option<Overwrite>,
    /// When this job last replaced the whole output.
    pub overwritten_at: Option<Micros>,
    /// Partitions with rows that have not been found complete yet.
    pub open_partitions: BTreeMap<String, OpenPartition>,
    /// The table in a catalog that knows all partitions but the `unregistered` ones.
    #[serde(rename = "table")]
    pub catalog_table: Option<String>,
    pub unregistered: BTreeSet<String>,
    pub totals: Summary,
    /// How many entries have changed what readers see. The output keeps the same count.
    #[serde(default)]
    pub publications: u64,
    /// Whether the run's first commit is an overwrite, which the publisher will order.
    #[serde(default)]
    pub is_overwriting: bool,
    #[serde(default)]
    pub proposal: Option<Box<Proposal>>,
    #[serde(default)]
    pub rewrite: Option<Rewrite>,
    /// Partitions that are complete in this share of the input, and wait for the other shares.
    #[serde(default)]
    pub awaiting: BTreeMap<String, Due>,
}

/// A commit that counts only once the publisher has accepted it under this id.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(in crate::sink) struct Proposal {
    pub id: String,
    /// The job's entry from then on.
    pub next: Entry,
    /// Staged files that it puts in place, beside the pending parts of `next`.
    pub files: Vec<StagedFile>,
}

/// Earlier parts that have been written again with the types of `table`, and are still staged.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(in crate::sink) struct Rewrite {
    pub table: TableDefinition,
    pub parts: Vec<StagedFile>,
}

/// How far a job has come.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Phase {
    /// It is running, or was interrupted.
    #[default]
    Running,
    /// It stopped cleanly, and can go on.
    Stopped,
    /// It reached the end of its input.
    Finished,
}

/// The caller's state, and what the job was when it committed that.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(in crate::sink) struct CommittedState {
    pub identity: BTreeMap<String, String>,
    pub shape: Option<SinkIdentity>,
    pub state: StoredState,
    /// Whether the state is that of an input like stdin, from which no run goes on.
    #[serde(default)]
    pub cannot_replay: bool,
}

/// The sink's share of the identity. The columns are a value in the state, as they may be many.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(in crate::sink) struct SinkIdentity {
    pub identity: BTreeMap<String, String>,
    pub storage: Storage,
    pub partition_columns: usize,
    /// The zone of the times in directory names, if there are any.
    #[serde(default)]
    pub zone: Option<String>,
    /// See [`TableDefinition::terms`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub terms: Option<Vec<String>>,
}

/// The files that an unfinished bounded run has staged. A rerun with the same input reuses them, and
/// any other run discards them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(in crate::sink) struct Draft {
    #[serde(rename = "binding")]
    pub committed_state: CommittedState,
    pub overwrite: Option<Mode>,
    #[serde(rename = "pieces")]
    pub files: Vec<StagedFile>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(in crate::sink) struct Publication {
    pub parts: Vec<StagedFile>,
    /// Files that those parts replace.
    pub delete: Vec<String>,
    /// Partitions that are complete once they are in place.
    pub complete: Vec<String>,
    /// Whether the renames and deletions were a proposal, so that the publisher's own log orders them.
    #[serde(default)]
    pub is_operation: bool,
}

impl Publication {
    pub fn changes_output(&self) -> bool {
        !self.parts.is_empty() || !self.delete.is_empty()
    }
}

/// The files from before an overwrite that have not been replaced yet.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(in crate::sink) struct Overwrite {
    pub mode: Mode,
    pub files: Vec<String>,
    /// The output's generation when they were listed.
    #[serde(default)]
    pub generation: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(in crate::sink) struct OpenPartition {
    pub bucket: Option<Bucket>,
    pub last_row_at: Micros,
}

/// What has been published.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Summary {
    /// Rows in finished parts.
    pub rows: u64,
    /// Finished parts. A file that is appended to counts once.
    pub parts: u64,
    /// Their size.
    pub bytes: u64,
    /// Rows in the folder of rejects.
    pub rejected: u64,
    /// Files that an overwrite deleted.
    pub deleted: u64,
}

impl Summary {
    pub(in crate::sink) fn add(&mut self, publication: &Publication) {
        self.deleted += publication.delete.len() as u64;
        for part in &publication.parts {
            if !part.has_data() {
                self.rejected += part.rows;
                continue;
            }
            self.rows += part.rows;
            self.bytes += part.added_bytes();
            self.parts = if part.offset.is_some() { 1 } else { self.parts + 1 };
        }
    }
}

impl Entry {
    pub fn draft_files(&self) -> &[StagedFile] {
        self.draft.as_ref().map_or(&[], |draft| &draft.files)
    }

    /// The staged files that are committed or in the draft.
    pub fn files(&self) -> impl Iterator<Item = &StagedFile> {
        self.held.iter().chain(&self.pending.parts).chain(self.draft_files())
    }

    /// The names of all staged files that this entry keeps alive.
    pub fn staged_files(&self) -> BTreeSet<&str> {
        let rewritten = self.rewrite.iter().flat_map(|rewrite| &rewrite.parts);
        let proposed = self.proposal.iter().flat_map(|p| p.next.files().chain(&p.files));
        self.files().chain(rewritten).chain(proposed).map(|file| file.staged.as_str()).collect()
    }

    /// Every side file that this entry keeps alive.
    pub fn side_files(&self) -> BTreeSet<String> {
        let drafted = self.draft.iter().map(|draft| &draft.committed_state);
        let proposed = self.proposal.iter().flat_map(|proposal| &proposal.next.committed);
        let committed_states = self.committed.iter().chain(drafted).chain(proposed);
        committed_states
            .flat_map(|last| last.state.values())
            .filter_map(|value| value.file())
            .collect()
    }

    pub fn has_rows(&self) -> bool {
        self.totals.rows > 0
            || self.held.iter().chain(&self.pending.parts).any(StagedFile::has_data)
    }

    /// Whether the job ended cleanly, with nothing left to do.
    pub fn is_settled(&self) -> bool {
        self.phase != Phase::Running
            && self.draft.is_none()
            && self.proposal.is_none()
            && self.pending == Publication::default()
    }
}

/// Whoever decides on a job's proposals.
#[async_trait]
pub(in crate::sink) trait Acceptor: Send + Sync {
    /// Whether this proposal has been accepted by now.
    async fn is_accepted(&self, proposal: &str) -> Result<bool>;
}

/// The newest entry of a log, with its side files.
#[derive(Debug)]
pub(in crate::sink) struct Loaded {
    pub log: Log,
    pub entry: Option<Entry>,
    pub committed: SavedState,
    pub draft: SavedState,
}

impl Loaded {
    pub async fn read(
        place: &JobPaths,
        tolerable_failures: u32,
        acceptor: &dyn Acceptor,
    ) -> Result<Self> {
        Self::read_values(place, tolerable_failures, acceptor, |_| true).await
    }

    /// Leaves the caller's state, which may be large, unread.
    pub async fn read_columns(place: &JobPaths, acceptor: &dyn Acceptor) -> Result<Self> {
        Self::read_values(place, 0, acceptor, |key| key == COLUMNS_KEY).await
    }

    async fn read_values(
        place: &JobPaths,
        tolerable_failures: u32,
        acceptor: &dyn Acceptor,
        wanted: fn(&str) -> bool,
    ) -> Result<Self> {
        let store = &place.state;
        loop {
            let (log, mut entry) =
                Log::read::<Entry>(store, Log::DIRECTORY, tolerable_failures).await?;
            if let Some(Entry { proposal: Some(proposal), owner, epoch, .. }) = &entry
                && acceptor.is_accepted(&proposal.id).await?
            {
                entry =
                    Some(Entry { owner: owner.clone(), epoch: *epoch, ..proposal.next.clone() });
            }
            let load = |committed_state: Option<&CommittedState>| {
                let mut state = committed_state.map(|last| last.state.clone()).unwrap_or_default();
                state.retain(|key, _| wanted(key));
                SavedState::load(store, state)
            };
            let committed = load(entry.as_ref().and_then(|entry| entry.committed.as_ref()));
            let draft =
                load(entry.as_ref().and_then(|entry| Some(&entry.draft.as_ref()?.committed_state)));
            match futures::future::try_join(committed, draft).await {
                Ok((committed, draft)) => return Ok(Self { log, entry, committed, draft }),
                // A running owner may have replaced a side file just now.
                Err(_) if log.is_superseded().await => {}
                Err(error) => return Err(error),
            }
        }
    }
}

/// Decodes an entry and its saved columns, and returns the committed state that is not in side files.
#[cfg(any(fuzzing, test))]
pub(crate) fn read_entry(bytes: &[u8]) -> Option<crate::checkpoint::State> {
    let committed_state = crate::checkpoint::envelope::open::<Entry>(bytes).ok()?.committed?;
    let inline = committed_state
        .state
        .iter()
        .filter_map(|(key, value)| Some((key.clone(), value.inline()?)));
    let state = inline.collect();
    let _ = TableDefinition::of_state(&committed_state, &state);
    Some(state)
}

/// When one share found a partition complete.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(in crate::sink) struct Due {
    /// The watermark that it takes, if it is a time partition.
    pub watermark: Option<Micros>,
    pub found_at: Micros,
}
