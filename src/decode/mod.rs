//! Bytes to batches: dialects, types and bad rows.
//!
//! A file's first lines give its `Layout`, which finds where records end. A `Table` learns the
//! columns from a sample. A `Decoder` then splits each `Block` of whole records into cells, and parses
//! them column by column: by a quick parser for the usual spelling, else by a careful one.

mod block;
mod build;
mod cells;
mod column;
mod csv;
mod declared;
mod decoder;
mod fill;
#[cfg(any(fuzzing, test))]
pub(crate) mod fuzz;
mod infer;
mod json;
mod lanes;
mod layout;
mod mark;
#[cfg(feature = "kafka")]
mod messages;
mod misfit;
mod number;
mod objects;
mod options;
mod parquet;
mod rows;
mod scan;
mod sniff;
mod split;
mod table;
#[cfg(test)]
mod tests;
mod time;

pub(crate) use block::{BLOCK_BYTES, Block, Buffer, Span, count_lines};
pub(crate) use decoder::{Decoder, full_schema, metadata_fields};
pub(crate) use layout::Layout;
#[cfg(feature = "kafka")]
pub(crate) use messages::{MessageDecoder, Messages};
pub use options::{InputFormat, InputOptions, OnChangedFile, OnEqualFile, OnNewColumn};
pub use rows::{BadRow, Decoded, Place};
pub(crate) use sniff::{Head, sniff};
pub(crate) use table::{Notices, Table};

pub(crate) use self::parquet::ParquetFile;
use crate::Error;

/// The longest record that is read.
pub(crate) const MAX_RECORD_BYTES: usize = 128 << 20;
const MAX_COLUMNS: usize = 10_000;

fn too_many_columns() -> Error {
    Error::bad_input("there are more columns than the limit of 10,000")
}

fn not_utf8() -> Error {
    Error::bad_input("this is not valid text in UTF-8, or in the encoding that was given")
        .with_help("say how the file was saved, like --encoding latin1 or --encoding gbk")
}

fn open_quote() -> Error {
    Error::bad_input("a quote opens a field, but is not closed at the field's end")
        .with_help("close the quote, and double any quotes inside the field")
}

/// A job starts again after this, from its last checkpoint.
pub(crate) fn changed_while_read() -> crate::Error {
    crate::Error::unavailable("it changed while it was being read")
        .with_help("no mixture of its contents was published; run the same command again")
}
