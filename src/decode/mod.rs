//! Bytes to batches: dialects, types and bad rows.
//!
//! A file's first lines give its `Layout`, which finds where records end. What only later rows show
//! is settled before they are cut into blocks. A `InputSchema` learns the
//! columns from a sample. A `Decoder` then splits each `Block` of whole records into cells, and parses
//! them column by column: by a quick parser for the usual spelling, else by a careful one.

mod binary;
mod block;
mod csv;
mod decoder;
mod json;
mod layout;
#[cfg(feature = "kafka")]
mod messages;
mod notices;
mod options;
mod parquet;
mod rows;
mod schema;
mod sniff;
#[cfg(test)]
mod tests;
mod text;
mod tile;
mod values;

pub(crate) use binary::refuse_binary;
pub(crate) use block::{BLOCK_BYTES, Block, Buffer, Span, count_lines};
pub(crate) use decoder::{Decoder, full_schema, metadata_fields};
pub(crate) use layout::Layout;
#[cfg(feature = "kafka")]
pub(crate) use messages::{MessageDecoder, Messages, message_decoder};
pub(crate) use notices::Notices;
pub(crate) use options::input_setters;
pub use options::{
    InputFormat, InputOptions, OnChangedFile, OnEqualFile, OnNewColumn, OptionalChar,
};
pub use rows::{BadRow, Decoded, Place};
pub(crate) use schema::folders::Folders;
pub(crate) use schema::size::TableWidth;
pub(crate) use schema::table::InputSchema;
pub(crate) use sniff::{AtLine, Head, sniff};

pub(crate) use self::csv::{Reach, Settled};
pub(crate) use self::parquet::ParquetFile;
use crate::Error;

/// The longest record that is read.
pub(crate) const MAX_RECORD_BYTES: usize = 128 << 20;
/// The most columns, with each field of a nested column counted as one.
const MAX_COLUMNS: usize = 10_000;

fn too_many_columns() -> Error {
    Error::bad_input("there are more columns than the limit of 10,000")
}

fn not_utf8() -> Error {
    Error::bad_input("this is not valid text in UTF-8, or in the encoding that was given")
        .with_help("say how the file was saved, like --encoding latin1 or --encoding gbk")
}

/// A job starts again after this, from its last checkpoint.
pub(crate) fn changed_while_read() -> crate::Error {
    crate::Error::unavailable("it changed while it was being read")
        .with_help("no mixture of its contents was published; run the same command again")
}
