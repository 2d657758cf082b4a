//! What a job needs of its input.

use std::time::Duration;

use arrow::datatypes::SchemaRef;

use crate::Result;
use crate::checkpoint::{Share, State};
use crate::decode::{BadRow, Decoded, Place};

/// An input that hands out [`Chunk`]s in order and can say where it stands.
///
/// A job calls these methods one at a time, on threads that may block and that have a Tokio
/// [`Handle`](tokio::runtime::Handle). Chunks are decoded in parallel, so [`poll`](Self::poll)
/// should do as little as it can.
pub trait Source: Send {
    /// Goes to a position that [`position`](Self::position) returned, or to the start if `saved` is
    /// empty, and returns the columns. A job calls this again each time it restarts.
    ///
    /// A stream that cannot know its columns before its first rows returns none, and later
    /// [`Next::Schema`].
    fn open(&mut self, saved: &State) -> Result<SchemaRef>;

    /// Returns what is next, waiting about `wait` at most.
    fn poll(&mut self, wait: Duration) -> Result<Next>;

    /// The position just after the last chunk that was handed out.
    fn position(&mut self) -> Result<State>;

    /// The position from which a bounded source reads all of its present input again, for an
    /// overwrite of partitions. What `saved` says of other input stays, since those rows do.
    fn rewind(&mut self, _saved: &State) -> Result<State> {
        Ok(State::new())
    }

    /// Which part of the input this source reads, if other jobs read the rest.
    fn share(&self) -> Option<Share> {
        None
    }

    /// Whether the input is all there from the start. Its rows then publish together, at the end.
    fn is_bounded(&self) -> bool {
        false
    }

    /// Whether [`open`](Self::open) can go back to a position. If not, each run is new.
    fn is_replayable(&self) -> bool {
        true
    }

    /// Names of the last columns of the schema that say where a row came from. `*` leaves them out.
    fn metadata_columns(&self) -> Vec<String> {
        Vec::new()
    }

    /// The column that holds the event time when the job names none.
    fn event_time_column(&self) -> Option<String> {
        None
    }

    /// The splits that still have unread data, and so hold the watermark back.
    fn backlog(&self) -> Backlog {
        Backlog::default()
    }

    /// Whether anything new is left to read, and how much.
    fn progress(&self) -> Progress {
        Progress::default()
    }

    /// Offers a bad row of a bounded job that has published nothing in this run. Returns true if the
    /// next [`open`](Self::open) may give wider types or more columns, which hold it. That call
    /// must be given the committed position, because the types in a position are fixed.
    fn widen(&mut self, _row: &BadRow) -> Result<bool> {
        Ok(false)
    }

    /// Makes [`open`](Self::open) read a bounded input through to find its types, for a caller that
    /// cannot start again when [`widen`](Self::widen) asks for it.
    fn settle_types(&mut self) {}

    /// How the input is read, once it is open, as lines for a person: format, separator, header.
    fn describe(&self) -> Vec<String> {
        Vec::new()
    }

    /// Says that a position is now committed, for a source that tells others.
    fn committed(&mut self, _position: &State) {}
}

/// What [`Source::poll`] found.
#[non_exhaustive]
pub enum Next {
    /// Rows.
    Chunk(Box<dyn Chunk>),
    /// Later chunks have these columns: the earlier ones, and new ones.
    Schema(SchemaRef),
    /// There is unread data, but it has not arrived yet.
    Pending,
    /// Everything so far has been read. More may come.
    CaughtUp,
    /// A stream has reached the point where it was told to stop. Open windows stay open.
    Stop,
    /// There will never be more. All windows close.
    End,
}

/// Some whole records, not yet decoded.
pub trait Chunk: Send + Sync {
    /// Decodes the columns at `projection`, in that order. The row count is right even with none.
    fn decode(&self, projection: &[usize]) -> Result<Decoded>;

    /// Where these rows of the decoded batch came from, and how they were written there.
    fn locate(&self, rows: &[usize]) -> Vec<Place>;

    /// The file or partition of these rows, as [`Backlog::splits`] names it.
    fn split(&self) -> u64 {
        0
    }
}

/// The parts of an input that have not caught up.
#[derive(Debug, Clone, Default)]
pub struct Backlog {
    /// Splits with unread data. One that has given no rows yet holds the watermark where it is.
    pub splits: Vec<u64>,
}

/// How far a source has come since it was opened.
#[derive(Debug, Clone, Default)]
pub struct Progress {
    /// Bytes of input handed out.
    pub bytes_read: u64,
    /// Bytes that there were to read, if known. `Some(0)` means that nothing is new.
    pub bytes_total: Option<u64>,
    /// What is known to be unread: bytes of files, or records of a topic.
    pub lag: Option<u64>,
    /// Records that hold no row, such as tombstones.
    pub skipped: u64,
    /// The inputs that this run reads, for a dry run.
    pub inputs: Vec<String>,
}
