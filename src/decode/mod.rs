//! Bytes to batches: dialects, types and bad rows.

mod options;
mod rows;

pub use options::{InputFormat, InputOptions, OnChangedFile, OnNewColumn};
pub use rows::{BadRow, Decoded, Place};
