//! What a caller says when it opens the sink, and at each checkpoint.

use std::collections::BTreeMap;

use crate::checkpoint::{Share, State};
use crate::clock::Micros;

/// What a caller knows about its job when it opens the sink. Start from the default, and set its fields.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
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
#[non_exhaustive]
pub enum CheckpointKind {
    /// A bounded job is under way. Its files are durable, but nothing is committed or published.
    Draft,
    /// Commits the state, and publishes the parts that have rolled.
    Stream,
    /// Commits the state, and finishes every part.
    Stop,
    /// As `Stop`, and the input is over, so every partition is complete.
    End,
}

/// What commits together with a [`Barrier`](super::Barrier)'s rows.
#[derive(Debug, Clone)]
#[non_exhaustive]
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

    pub(super) fn finishes_parts(&self) -> bool {
        matches!(self.kind, CheckpointKind::Stop | CheckpointKind::End)
    }
}
