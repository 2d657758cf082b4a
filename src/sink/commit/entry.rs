//! What a log entry holds: the whole state of a job. Fields with a default came with format 2.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::COLUMNS_KEY;
use super::output_log::OutputLog;
use super::shares::Due;
use super::table::Table;
use crate::Result;
use crate::catalog::Storage;
use crate::checkpoint::{Log, SavedState, StoredState};
use crate::clock::Micros;
use crate::sink::Mode;
use crate::sink::piece::{Bucket, Piece};
use crate::sink::place::Place;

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
    pub committed: Option<Binding>,
    pub committed_at: Option<Micros>,
    /// The engine's own number for the last checkpoint, in the two-phase API.
    pub checkpoint_id: Option<u64>,
    pub draft: Option<Draft>,
    /// Committed pieces that may yet be merged.
    pub held: Vec<Piece>,
    /// What must happen before the next entry.
    pub pending: Publication,
    pub overwrite: Option<Overwrite>,
    /// When this job last replaced the whole output.
    pub overwritten_at: Option<Micros>,
    /// Partitions with rows that have not been found complete yet.
    pub open_partitions: BTreeMap<String, OpenPartition>,
    /// The metastore table that knows all partitions but the `unregistered` ones.
    pub table: Option<String>,
    pub unregistered: BTreeSet<String>,
    pub totals: Summary,
    /// How many entries have changed what readers see. The output keeps the same count.
    #[serde(default)]
    pub publications: u64,
    /// Whether the run's first commit is an overwrite, which the output's log will order.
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

/// A commit that counts only once the output's log has accepted it under this id.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(in crate::sink) struct Proposal {
    pub id: String,
    /// The job's entry from then on.
    pub next: Entry,
    /// Staged files that it puts in place, beside the pending parts of `next`.
    pub files: Vec<Piece>,
}

/// Earlier parts that have been written again with the types of `table`, and are still staged.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(in crate::sink) struct Rewrite {
    pub table: Table,
    pub parts: Vec<Piece>,
}

/// How far a job has come.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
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
pub(in crate::sink) struct Binding {
    pub identity: BTreeMap<String, String>,
    pub shape: Option<Shape>,
    pub state: StoredState,
    /// Whether the state is that of an input like stdin, from which no run goes on.
    #[serde(default)]
    pub cannot_replay: bool,
}

/// The sink's share of the identity. The columns are a value in the state, as they may be many.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(in crate::sink) struct Shape {
    pub identity: BTreeMap<String, String>,
    pub storage: Storage,
    pub partition_columns: usize,
    /// The zone of the times in directory names, if there are any.
    #[serde(default)]
    pub zone: Option<String>,
}

/// A bounded run's work so far. It binds nothing, and may be dropped.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(in crate::sink) struct Draft {
    pub binding: Binding,
    pub overwrite: Option<Mode>,
    pub pieces: Vec<Piece>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(in crate::sink) struct Publication {
    pub parts: Vec<Piece>,
    /// Files that those parts replace.
    pub delete: Vec<String>,
    /// Partitions that are complete once they are in place.
    pub complete: Vec<String>,
    /// Whether the renames and deletions are an operation in the output's log, and done from there.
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
    /// Finished parts. A single output file counts once.
    pub parts: u64,
    /// Their size.
    pub bytes: u64,
    /// Rows in the folder of rejects.
    pub rejected: u64,
    /// Files that an overwrite deleted.
    pub deleted: u64,
}

impl Summary {
    pub(super) fn add(&mut self, publication: &Publication) {
        self.deleted += publication.delete.len() as u64;
        for part in &publication.parts {
            if !part.has_data() {
                self.rejected += part.rows;
                continue;
            }
            self.rows += part.rows;
            self.bytes += part.bytes - part.offset.map_or(0, |_| part.content.header_bytes());
            self.parts = if part.offset.is_some() { 1 } else { self.parts + 1 };
        }
    }
}

impl Entry {
    pub fn draft_pieces(&self) -> &[Piece] {
        self.draft.as_ref().map_or(&[], |draft| &draft.pieces)
    }

    /// The pieces that are committed or in the draft.
    pub fn pieces(&self) -> impl Iterator<Item = &Piece> {
        self.held.iter().chain(&self.pending.parts).chain(self.draft_pieces())
    }

    /// The names of all staged files that this entry keeps alive.
    pub fn staged_files(&self) -> BTreeSet<&str> {
        let rewritten = self.rewrite.iter().flat_map(|rewrite| &rewrite.parts);
        let proposed = self.proposal.iter().flat_map(|p| p.next.pieces().chain(&p.files));
        self.pieces().chain(rewritten).chain(proposed).map(|piece| piece.staged.as_str()).collect()
    }

    /// Every side file that this entry keeps alive.
    pub fn side_files(&self) -> BTreeSet<String> {
        let drafted = self.draft.iter().map(|draft| &draft.binding);
        let proposed = self.proposal.iter().flat_map(|proposal| &proposal.next.committed);
        let bindings = self.committed.iter().chain(drafted).chain(proposed);
        bindings
            .flat_map(|binding| binding.state.values())
            .filter_map(|value| value.file())
            .collect()
    }

    pub fn has_rows(&self) -> bool {
        self.totals.rows > 0 || self.held.iter().chain(&self.pending.parts).any(Piece::has_data)
    }

    /// Whether the job ended cleanly, with nothing left to do.
    pub fn is_settled(&self) -> bool {
        self.phase != Phase::Running
            && self.draft.is_none()
            && self.proposal.is_none()
            && self.pending == Publication::default()
    }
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
    pub async fn read(place: &Place, tolerable_failures: u32) -> Result<Self> {
        Self::read_values(place, tolerable_failures, |_| true).await
    }

    /// Leaves the caller's state, which may be large, unread.
    pub async fn read_columns(place: &Place) -> Result<Self> {
        Self::read_values(place, 0, |key| key == COLUMNS_KEY).await
    }

    async fn read_values(
        place: &Place,
        tolerable_failures: u32,
        wanted: fn(&str) -> bool,
    ) -> Result<Self> {
        let store = &place.state;
        loop {
            let (log, mut entry) =
                Log::read::<Entry>(store, Log::DIRECTORY, tolerable_failures).await?;
            if let Some(Entry { proposal: Some(proposal), owner, epoch, .. }) = &entry
                && OutputLog::read(place, tolerable_failures).await?.has_accepted(&proposal.id)
            {
                entry =
                    Some(Entry { owner: owner.clone(), epoch: *epoch, ..proposal.next.clone() });
            }
            let load = |binding: Option<&Binding>| {
                let mut state = binding.map(|binding| binding.state.clone()).unwrap_or_default();
                state.retain(|key, _| wanted(key));
                SavedState::load(store, state)
            };
            let committed = load(entry.as_ref().and_then(|entry| entry.committed.as_ref()));
            let draft = load(entry.as_ref().and_then(|entry| Some(&entry.draft.as_ref()?.binding)));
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
    let binding = crate::checkpoint::envelope::open::<Entry>(bytes).ok()?.committed?;
    let inline =
        binding.state.iter().filter_map(|(key, value)| Some((key.clone(), value.inline()?)));
    let state = inline.collect();
    let _ = Table::of_binding(&binding, &state);
    Some(state)
}
