//! What a job needs of its input.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;

use crate::checkpoint::State;
use crate::{Error, Result};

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
    /// next [`open`](Self::open) will give wider types that hold it.
    fn widen(&mut self, _row: &BadRow) -> Result<bool> {
        Ok(false)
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

/// The rows of a [`Chunk`].
#[derive(Debug)]
pub struct Decoded {
    /// The rows that could be read.
    pub batch: RecordBatch,
    /// The others, in order.
    pub bad_rows: Vec<BadRow>,
}

/// Where a row came from.
#[derive(Debug, Clone, Default)]
pub struct Place {
    /// A file's name, or a topic and partition.
    pub origin: Arc<str>,
    /// The line on which the row starts, from 1, or its offset.
    pub line: u64,
    /// Whether `line` is an offset.
    pub is_offset: bool,
    /// The row as it was written, without its line end.
    pub raw: Vec<u8>,
    /// What is needed to read `raw` again, such as a header and a dialect.
    pub layout: Option<Arc<serde_json::Value>>,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let unit = if self.is_offset { "offset" } else { "line" };
        write!(f, "{} {unit} {}", self.origin, self.line)
    }
}

/// A row that cannot be kept.
#[derive(Debug, Clone)]
pub struct BadRow {
    /// Where it came from.
    pub place: Place,
    /// The column at fault, if it is one.
    pub column: Option<String>,
    /// Why, and what to try. It does not repeat the place or the column.
    pub reason: Error,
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
