//! Batches to bytes: Parquet and other bulk formats; CSV, JSON Lines, text and other row formats.

mod options;
mod parquet;
mod row;

use std::collections::HashMap;
use std::fmt::Debug;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray, RecordBatch};
use arrow::datatypes::{Fields, SchemaRef};
use bytes::Bytes;

pub(crate) use self::options::format_setters;
pub use self::options::{Compat, Compression, CsvOutput, FileFormat, FormatOptions, TimestampUnit};
use self::parquet::{Parquet, ParquetWriter, RowGroup};
pub(crate) use self::parquet::{ParquetPart, RowGroupSplitter, stored_fields};
#[cfg(feature = "datafusion")]
pub(crate) use self::row::PlainRows;
use self::row::RowFormat;
pub use self::row::{Lines, RowEncoder};
use crate::{Error, Result};

/// A format of your own whose files, like Parquet's, are readable only once they are finished.
///
/// Its parts roll on each checkpoint and are never merged.
pub trait BulkFormat: Debug + Send + Sync {
    /// The end of a part's name, such as `.arrow`.
    fn suffix(&self) -> &str;

    /// Starts a file.
    fn create(&self, schema: &SchemaRef) -> Result<Box<dyn BulkWriter>>;
}

/// One file of a [`BulkFormat`]. Each call returns the file's next bytes, if it has any.
pub trait BulkWriter: Send {
    /// Adds rows.
    fn write(&mut self, batch: &RecordBatch) -> Result<Vec<u8>>;

    /// Ends the file.
    fn finish(self: Box<Self>) -> Result<Vec<u8>>;
}

/// Gives columns the ids by which Iceberg finds them. Files that have those also keep to the types and the
/// encodings that all of its readers know.
pub(crate) trait FieldNumbering: Debug + Send + Sync {
    /// The same fields, each with its id in its metadata, at every depth.
    fn number(&self, fields: &Fields) -> Result<Fields>;
}

/// The id of each field, at every depth.
#[cfg(feature = "tables")]
pub(crate) fn field_ids(fields: &Fields) -> Vec<Option<String>> {
    let schema = arrow::datatypes::Schema::new(fields.clone());
    let id = |field: &arrow::datatypes::Field| {
        field.metadata().get(::parquet::arrow::PARQUET_FIELD_ID_META_KEY).cloned()
    };
    schema.flattened_fields().into_iter().map(id).collect()
}

/// A format of the user's own.
#[derive(Debug, Clone)]
pub(crate) enum CustomFormat {
    Row(Arc<dyn RowEncoder>),
    Bulk(Arc<dyn BulkFormat>),
}

/// Rows whose columns are put together one at a time, so that each is encoded while in cache.
pub(crate) trait LazyColumns {
    fn column(&self, index: usize) -> Result<ArrayRef>;
}

impl LazyColumns for RecordBatch {
    fn column(&self, index: usize) -> Result<ArrayRef> {
        Ok(RecordBatch::column(self, index).clone())
    }
}

/// A format, bound to the columns that it stores.
///
/// Rows pass three steps. [`conform`](Self::conform) is the only one that can refuse a value.
/// [`encode`](Self::encode) does the work, on any thread. An [`Assembler`] joins the blocks in order.
#[derive(Debug)]
pub(crate) enum Format {
    Parquet(Arc<Parquet>),
    Row(RowFormat),
    Bulk(Arc<dyn BulkFormat>, SchemaRef),
}

/// Encoded rows that are ready to be appended to a file.
pub(crate) enum EncodedBlock {
    RowGroup(RowGroup),
    /// Uncompressed rows, between any two of which a part may end.
    Lines(BinaryArray),
    Compressed {
        bytes: Bytes,
        rows: usize,
    },
    Batch(RecordBatch),
}

impl Format {
    pub fn new(
        schema: SchemaRef,
        options: &FormatOptions,
        custom: Option<CustomFormat>,
    ) -> Result<Self> {
        Ok(match (custom, options.format.unwrap_or(FileFormat::Parquet)) {
            (Some(CustomFormat::Bulk(format)), _) => Self::Bulk(format, schema),
            (Some(CustomFormat::Row(encoder)), _) => {
                Self::Row(RowFormat::new(encoder, schema, options)?)
            }
            (None, FileFormat::Parquet) => Self::Parquet(Arc::new(Parquet::new(&schema, options)?)),
            (None, format) => {
                Self::Row(RowFormat::new(row::built_in(format, options)?, schema, options)?)
            }
        })
    }

    pub fn is_row(&self) -> bool {
        matches!(self, Self::Row(_))
    }

    /// The columns as a reader of the files sees them.
    pub fn stored_schema(&self) -> &SchemaRef {
        match self {
            Self::Parquet(parquet) => parquet.stored_schema(),
            Self::Row(format) => format.schema(),
            Self::Bulk(_, schema) => schema,
        }
    }

    pub fn suffix(&self) -> String {
        match self {
            Self::Parquet(_) => FileFormat::Parquet.suffix().into(),
            Self::Row(format) => format.suffix(),
            Self::Bulk(format, _) => format.suffix().into(),
        }
    }

    /// Checks the values, and gives them the form in which they wait for [`encode`](Self::encode).
    pub fn conform(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        match self {
            Self::Parquet(parquet) => parquet.conform(batch),
            Self::Row(format) => {
                let lines: ArrayRef = Arc::new(format.lines(batch)?);
                Ok(RecordBatch::try_from_iter([("line", lines)])?)
            }
            Self::Bulk(_, schema) => {
                Ok(RecordBatch::try_new(schema.clone(), batch.columns().into())?)
            }
        }
    }

    /// Encodes conformed rows. A compressed block holds about `max_bytes` of text at most.
    pub fn encode(&self, rows: &dyn LazyColumns, max_bytes: u64) -> Result<Vec<EncodedBlock>> {
        match self {
            Self::Parquet(parquet) => Ok(vec![EncodedBlock::RowGroup(parquet.encode(rows)?)]),
            Self::Row(format) => format.blocks(rows.column(0)?.as_binary(), max_bytes),
            Self::Bulk(_, schema) => {
                let columns = (0..schema.fields().len()).map(|index| rows.column(index));
                let batch = RecordBatch::try_new(schema.clone(), columns.collect::<Result<_>>()?)?;
                Ok(vec![EncodedBlock::Batch(batch)])
            }
        }
    }

    /// Starts a file. The bytes are its header, which a merge keeps only once.
    pub fn create(&self) -> Result<(Assembler, Bytes)> {
        Ok(match self {
            Self::Parquet(parquet) => {
                (Assembler::Parquet(Box::new(parquet.create()?)), Bytes::new())
            }
            Self::Row(format) => (Assembler::Row, format.header()),
            Self::Bulk(format, schema) => (Assembler::Bulk(format.create(schema)?), Bytes::new()),
        })
    }

    /// About how much memory an open file holds for its footer, after this many blocks.
    pub fn footer_bytes(&self, blocks: usize) -> usize {
        match self {
            Self::Parquet(parquet) if blocks > 0 => (10 << 10) + blocks * parquet.leaves() * 768,
            _ => 0,
        }
    }

    /// What takes finished files of this very format apart for a merge, if it has that.
    pub fn splitter(&self) -> Option<RowGroupSplitter> {
        match self {
            Self::Parquet(parquet) => Some(RowGroupSplitter::new(parquet.clone())),
            _ => None,
        }
    }
}

impl EncodedBlock {
    pub fn rows(&self) -> usize {
        match self {
            Self::RowGroup(group) => group.rows,
            Self::Lines(lines) => lines.offsets().len() - 1,
            Self::Compressed { rows, .. } => *rows,
            Self::Batch(batch) => batch.num_rows(),
        }
    }

    /// Splits off the rows that come after the one that fills `room`, where the block allows it.
    pub fn split_off(&mut self, room: u64) -> Option<Self> {
        let Self::Lines(lines) = self else { return None };
        let (head, tail) = row::split(lines, room);
        *lines = head;
        tail.map(Self::Lines)
    }
}

/// One file in the making. Each call returns the file's next bytes.
pub(crate) enum Assembler {
    Parquet(Box<ParquetWriter>),
    Row,
    Bulk(Box<dyn BulkWriter>),
}

impl Assembler {
    pub fn append(&mut self, block: EncodedBlock) -> Result<Bytes> {
        match (self, block) {
            (Self::Parquet(file), EncodedBlock::RowGroup(group)) => file.append(group),
            (Self::Row, EncodedBlock::Lines(lines)) => Ok(row::text(&lines)),
            (Self::Row, EncodedBlock::Compressed { bytes, .. }) => Ok(bytes),
            (Self::Bulk(writer), EncodedBlock::Batch(batch)) => Ok(writer.write(&batch)?.into()),
            _ => unreachable!("a block and its file come from one format"),
        }
    }

    pub fn finish(self) -> Result<Bytes> {
        match self {
            Self::Parquet(file) => file.finish(),
            Self::Row => Ok(Bytes::new()),
            Self::Bulk(writer) => Ok(writer.finish()?.into()),
        }
    }
}

/// Refuses names that Spark and Hive would take for one.
pub(crate) fn check_names(fields: &Fields) -> Result<()> {
    let mut seen = HashMap::new();
    for name in fields.iter().map(|field| field.name()) {
        if let Some(other) = seen.insert(name.to_lowercase(), name) {
            let clash =
                format!("Spark and Hive cannot tell the columns {other:?} and {name:?} apart");
            return Err(Error::bad_config(clash).with_help(format!(
                "rename one with --sql, as in: SELECT \"{name}\" AS {name}_2"
            )));
        }
    }
    Ok(())
}
