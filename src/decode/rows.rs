//! Rows that were read, and rows that could not be.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;

use crate::Error;

/// The rows of a chunk of input.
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

impl BadRow {
    /// The reason, behind the place and the column.
    pub fn into_error(self) -> Error {
        match self.column {
            Some(column) => self.reason.context(format_args!("{}, column {column:?}", self.place)),
            None => self.reason.context(self.place),
        }
    }
}
