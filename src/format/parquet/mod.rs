//! Parquet that Spark, Hive and Trino read.
//!
//! `SerializedFileWriter` writes every file and footer. Column chunks come from the stock
//! `ArrowColumnWriter`, or for the common types from the encoder in this folder.

mod bits;
mod chunk;
mod levels;
mod numbers;
mod reader;
mod schema;
#[cfg(target_arch = "x86_64")]
mod snappy;
mod snappy_words;
mod strings;
#[cfg(test)]
mod tests;
mod types;

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::concat_batches;
use arrow::datatypes::{Schema, SchemaRef};
use bytes::Bytes;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder};
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::column::writer::ColumnCloseResult;
use parquet::file::properties::WriterPropertiesPtr;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::SchemaDescriptor;

use self::chunk::{ChunkWriter, Validity};
use self::levels::{for_each_leaf, present};
pub(crate) use self::reader::ParquetPart;
use self::schema::ParquetDialect;
use self::types::Types;
use super::{Compat, Compression, EncodedBlock, FormatOptions, LazyColumns};
use crate::Result;

/// A merge copies row groups of this many rows or bytes, and encodes smaller ones again together.
const GOOD_GROUP_ROWS: usize = 32 << 10;
const GOOD_GROUP_BYTES: usize = 8 << 20;

/// The Parquet format for one schema.
#[derive(Debug)]
pub(crate) struct Parquet {
    types: Types,
    stored: SchemaRef,
    /// As `stored`, but with bytes for text, which then need not be validated at each copy, and
    /// for legacy Hive's timestamps.
    physical: SchemaRef,
    descriptor: SchemaDescriptor,
    properties: WriterPropertiesPtr,
    compression: Compression,
    /// For each column that the encoder here does not take, the stock one.
    stock: Vec<Option<ArrowRowGroupWriterFactory>>,
    /// Whether the user gave writer properties, which may ask for indexes and Bloom filters.
    is_all_stock: bool,
    /// Whether to keep to plain and dictionary pages. Hive 2 and Iceberg before 1.11 read no others.
    has_old_encodings: bool,
}

/// A row group's encoded column chunks.
pub(crate) struct RowGroup {
    pub rows: usize,
    chunks: Vec<ColumnChunk>,
}

enum ColumnChunk {
    Bytes(Bytes, ColumnCloseResult),
    Stock(ArrowColumnChunk),
}

/// These columns in the types that Parquet parts store them as by default.
pub(crate) fn stored_fields(fields: &arrow::datatypes::Fields) -> Result<arrow::datatypes::Fields> {
    let types = Types { unit: None };
    Ok(types.schema(&Schema::new(fields.clone()), false)?.fields().clone())
}

impl Parquet {
    pub fn new(input: &Schema, options: &FormatOptions) -> Result<Self> {
        let legacy = options.compat == Some(Compat::LegacyHive);
        let types = Types { unit: options.timestamp_unit.map(Into::into) };
        let (stored, physical) = (types.schema(input, false)?, types.schema(input, legacy)?);
        let compression = options.compression.unwrap_or(Compression::Snappy);
        let (dialect, described) = match &options.numbering {
            Some(numbering) => {
                (ParquetDialect::Iceberg, Schema::new(numbering.number(physical.fields())?))
            }
            None => (ParquetDialect::Hive, Schema::clone(&physical)),
        };
        let (descriptor, properties) = schema::describe(
            &described,
            dialect,
            compression,
            options.writer_properties.as_deref(),
        )?;
        let is_all_stock = options.writer_properties.is_some();
        let physical = Types::text_as_bytes(&physical);
        let stock = physical.fields().iter().map(|field| {
            let is_ours = !is_all_stock
                && chunk::takes(field.data_type())
                && !dialect.has_integer_decimals(field);
            (!is_ours).then(|| schema::stock_writers(field, dialect, &properties)).transpose()
        });
        let stock = stock.collect::<Result<_>>()?;
        Ok(Self {
            types,
            stored,
            physical,
            descriptor,
            properties,
            compression,
            stock,
            is_all_stock,
            has_old_encodings: legacy || dialect == ParquetDialect::Iceberg,
        })
    }

    pub fn stored_schema(&self) -> &SchemaRef {
        &self.stored
    }

    pub fn leaves(&self) -> usize {
        self.descriptor.num_columns()
    }

    pub fn conform(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let columns = batch.columns().iter().zip(self.physical.fields()).map(|(column, field)| {
            let converted = self.types.convert(column, field.data_type());
            converted.map_err(|error| error.context(format_args!("column {:?}", field.name())))
        });
        Ok(RecordBatch::try_new(self.physical.clone(), columns.collect::<Result<_>>()?)?)
    }

    pub fn encode(&self, columns: &dyn LazyColumns) -> Result<RowGroup> {
        let mut group = RowGroup { rows: 0, chunks: Vec::new() };
        for (index, (field, stock)) in self.physical.fields().iter().zip(&self.stock).enumerate() {
            let column = columns.column(index)?;
            group.rows = column.len();
            let Some(stock) = stock else {
                let mut leaf = |values: &ArrayRef, shape| {
                    let leaf = self.descriptor.column(group.chunks.len());
                    let writer = ChunkWriter::new(leaf, self.compression, self.has_old_encodings);
                    let (bytes, close) = writer.encode(values, shape, group.rows)?;
                    group.chunks.push(ColumnChunk::Bytes(bytes, close));
                    Ok(())
                };
                if field.data_type().is_nested() {
                    for_each_leaf(&column, &mut |values, at| leaf(values, Validity::Nested(at)))?;
                } else {
                    leaf(&present(&column)?, Validity::Flat(column.nulls().cloned()))?;
                }
                continue;
            };
            let writers = stock.create_column_writers(0)?;
            for (mut writer, values) in writers.into_iter().zip(compute_leaves(field, &column)?) {
                writer.write(&values)?;
                let mut chunk = writer.close()?;
                schema::relabel(chunk.close_mut(), self.descriptor.column(group.chunks.len()))?;
                group.chunks.push(ColumnChunk::Stock(chunk));
            }
        }
        Ok(group)
    }

    pub fn create(&self) -> Result<ParquetWriter> {
        let (root, properties) = (self.descriptor.root_schema_ptr(), self.properties.clone());
        Ok(ParquetWriter(SerializedFileWriter::new(Vec::new(), root, properties)?))
    }
}

/// A Parquet file whose bytes are taken away as they are written.
pub(crate) struct ParquetWriter(SerializedFileWriter<Vec<u8>>);

impl ParquetWriter {
    pub fn append(&mut self, group: RowGroup) -> Result<Bytes> {
        let size = |chunk: &ColumnChunk| match chunk {
            ColumnChunk::Bytes(_, close) => close.metadata.compressed_size(),
            ColumnChunk::Stock(chunk) => chunk.close().metadata.compressed_size(),
        };
        self.0.inner_mut().reserve(group.chunks.iter().map(size).sum::<i64>() as usize + 4);
        let mut writer = self.0.next_row_group()?;
        for chunk in group.chunks {
            match chunk {
                ColumnChunk::Bytes(bytes, close) => writer.append_column(&bytes, close)?,
                ColumnChunk::Stock(chunk) => chunk.append_to_row_group(&mut writer)?,
            }
        }
        writer.close()?;
        self.0.flush()?;
        Ok(std::mem::take(self.0.inner_mut()).into())
    }

    pub fn finish(self) -> Result<Bytes> {
        let leaves = self.0.schema_descr().num_columns();
        let mut footer = self.0.into_inner()?;
        order_by_type(&mut footer, leaves);
        Ok(footer.into())
    }
}

/// The stock writer declares newer orders for floats and INT96. Hive then cannot read the file at
/// all, and PyArrow ignores the bounds. Ours also hold in the older order, by type.
///
/// The orders are the footer's last field: for each leaf, the header of a union and two stops.
fn order_by_type(footer: &mut [u8], leaves: usize) {
    const AFTER_ORDERS: usize = 1 + 4 + b"PAR1".len();
    const BY_TYPE: [u8; 3] = [0x1c, 0, 0];
    const NEWER: [[u8; 3]; 2] = [[0x2c, 0, 0], [0x3c, 0, 0]];
    let end = footer.len() - AFTER_ORDERS;
    let (orders, _) = footer[end - BY_TYPE.len() * leaves..end].as_chunks_mut();
    orders.iter_mut().filter(|order| NEWER.contains(order)).for_each(|order| *order = BY_TYPE);
}

/// Turns finished files back into blocks, in order, with small row groups joined.
pub(crate) struct RowGroupSplitter {
    parquet: Arc<Parquet>,
    small: Vec<RecordBatch>,
}

impl RowGroupSplitter {
    pub fn new(parquet: Arc<Parquet>) -> Self {
        Self { parquet, small: Vec::new() }
    }

    pub fn split(&mut self, file: &Bytes) -> Result<Vec<EncodedBlock>> {
        let options = schema::reader_options(&self.parquet.stored);
        let metadata = ArrowReaderMetadata::load(file, options)?;
        let mut blocks = Vec::new();
        for (index, group) in metadata.metadata().row_groups().iter().enumerate() {
            let rows = group.num_rows() as usize;
            let is_large =
                rows >= GOOD_GROUP_ROWS || group.compressed_size() as usize >= GOOD_GROUP_BYTES / 8;
            // A copy would lack the indexes and the Bloom filters.
            if is_large && !self.parquet.is_all_stock {
                blocks.extend(self.flush()?);
                let leaves = self.parquet.descriptor.columns().iter().zip(group.columns());
                let chunks = leaves.map(|(leaf, column)| {
                    let mut close = chunk::closed(column.clone(), rows);
                    schema::relabel(&mut close, Arc::clone(leaf))?;
                    Ok(ColumnChunk::Bytes(file.clone(), close))
                });
                blocks.push(EncodedBlock::RowGroup(RowGroup {
                    rows,
                    chunks: chunks.collect::<Result<_>>()?,
                }));
                continue;
            }
            let reader =
                ParquetRecordBatchReaderBuilder::new_with_metadata(file.clone(), metadata.clone());
            for batch in reader.with_row_groups(vec![index]).with_batch_size(rows.max(1)).build()? {
                self.small.push(self.parquet.conform(&batch?)?);
            }
            let waiting = self.small.iter().map(RecordBatch::get_array_memory_size).sum::<usize>();
            if waiting >= GOOD_GROUP_BYTES {
                blocks.extend(self.flush()?);
            }
        }
        Ok(blocks)
    }

    /// Encodes the small row groups that still wait.
    pub fn flush(&mut self) -> Result<Option<EncodedBlock>> {
        if self.small.is_empty() {
            return Ok(None);
        }
        let rows = concat_batches(&self.parquet.physical, &std::mem::take(&mut self.small))?;
        Ok(Some(EncodedBlock::RowGroup(self.parquet.encode(&rows)?)))
    }
}
