//! Telling other engines about an output: Hive DDL, and the Hive metastore.

mod ddl;
mod hive;
mod metastore;
mod thrift;

use arrow::datatypes::SchemaRef;
use serde::{Deserialize, Serialize};

pub use ddl::ddl;
pub use metastore::Metastore;
#[cfg(any(fuzzing, test))]
pub(crate) use thrift::read_reply;

/// What an output stores, where, and how.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TableLayout {
    /// The output's root as a URL, such as `file:///data/a b`. Nothing in it is percent-encoded.
    pub location: String,
    /// The format of the parts.
    pub storage: Storage,
    /// The columns in the parts, with the types that they are stored as.
    pub columns: SchemaRef,
    /// The columns in the directory names, outermost first.
    pub partition_columns: SchemaRef,
}

/// The format of an output's parts, as far as a reader must know it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Storage {
    /// Parquet.
    Parquet,
    /// Delimited text.
    Csv {
        /// What stands between fields.
        delimiter: u8,
        /// What stands around a field that needs it.
        quote: u8,
        /// Whether each part starts with the column names.
        header: bool,
        /// How a null is written.
        null: String,
    },
    /// JSON Lines.
    Json,
    /// One column, a value a line.
    Text,
    /// A user's own format, which no catalog knows.
    Other,
}
