//! The Parquet schema and the stock writer's settings.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use parquet::arrow::ArrowSchemaConverter;
use parquet::arrow::arrow_reader::ArrowReaderOptions;
use parquet::arrow::arrow_writer::ArrowRowGroupWriterFactory;
use parquet::basic::{ConvertedType, Type as Physical};
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesPtr};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::{ColumnDescPtr, SchemaDescriptor, Type, TypePtr};

use super::chunk::codec;
use crate::Result;
use crate::format::Compression;

/// Whose rules a file's schema follows.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum ParquetDialect {
    /// Every decimal has a fixed length.
    Hive,
    /// Columns have ids, and a decimal of up to 18 digits is an integer.
    Iceberg,
}

impl ParquetDialect {
    pub fn has_integer_decimals(self, field: &FieldRef) -> bool {
        let is_short = |field: &&Field| matches!(field.data_type(), DataType::Decimal128(..=18, _));
        self == Self::Iceberg
            && Schema::new(vec![field.clone()]).flattened_fields().iter().any(is_short)
    }
}

/// The file's schema, and the settings that go with it.
pub(super) fn describe(
    physical: &Schema,
    dialect: ParquetDialect,
    compression: Compression,
    given: Option<&WriterProperties>,
) -> Result<(SchemaDescriptor, WriterPropertiesPtr)> {
    let descriptor = SchemaDescriptor::new(root(physical, dialect, true)?);
    let usual = WriterProperties::builder()
        .set_compression(codec(compression))
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true);
    let mut properties = given.map_or(usual, |given| given.clone().into_builder());
    for leaf in descriptor.columns() {
        // INT96 has no agreed order, and its bytes pass for fixed-length ones only when plain.
        let is_int96 = leaf.physical_type() == Physical::INT96;
        // By the stock bounds and dictionaries of floats, Spark would skip NaN and -0.0.
        if is_int96 || matches!(leaf.physical_type(), Physical::FLOAT | Physical::DOUBLE) {
            properties = properties
                .set_column_dictionary_enabled(leaf.path().clone(), false)
                .set_column_statistics_enabled(leaf.path().clone(), EnabledStatistics::None);
        }
    }
    Ok((descriptor, Arc::new(properties.build())))
}

fn root(physical: &Schema, dialect: ParquetDialect, int96: bool) -> Result<TypePtr> {
    let root = ArrowSchemaConverter::new().convert(physical)?.root_schema_ptr();
    if dialect == ParquetDialect::Iceberg { Ok(root) } else { rewrite(&root, int96) }
}

/// Makes decimals fixed-length, which Hive needs, and labels 12-byte timestamps as INT96.
fn rewrite(node: &TypePtr, int96: bool) -> Result<TypePtr> {
    let info = node.get_basic_info();
    let rewritten = if node.is_group() {
        let fields = node.get_fields().iter().map(|field| rewrite(field, int96));
        let group = Type::group_type_builder(info.name())
            .with_logical_type(info.logical_type_ref().cloned())
            .with_fields(fields.collect::<Result<_>>()?);
        if info.has_repetition() { group.with_repetition(info.repetition()) } else { group }
            .build()?
    } else if info.converted_type() == ConvertedType::DECIMAL {
        let limit = 10u128.pow(node.get_precision() as u32) - 1;
        Type::primitive_type_builder(info.name(), Physical::FIXED_LEN_BYTE_ARRAY)
            .with_repetition(info.repetition())
            .with_logical_type(info.logical_type_ref().cloned())
            .with_precision(node.get_precision())
            .with_scale(node.get_scale())
            .with_length((limit.ilog2() + 2).div_ceil(8) as i32)
            .build()?
    } else if int96 && node.get_physical_type() == Physical::FIXED_LEN_BYTE_ARRAY {
        Type::primitive_type_builder(info.name(), Physical::INT96)
            .with_repetition(info.repetition())
            .build()?
    } else {
        return Ok(node.clone());
    };
    Ok(Arc::new(rewritten))
}

/// What makes the stock writers for the leaves of one column.
pub(super) fn stock_writers(
    field: &FieldRef,
    dialect: ParquetDialect,
    properties: &WriterPropertiesPtr,
) -> Result<ArrowRowGroupWriterFactory> {
    let schema = Arc::new(Schema::new(vec![field.clone()]));
    let file = SerializedFileWriter::new(
        std::io::sink(),
        root(&schema, dialect, false)?,
        properties.clone(),
    )?;
    Ok(ArrowRowGroupWriterFactory::try_new(&file, schema)?)
}

/// Gives a chunk the descriptor of the leaf that it is spliced in as.
pub(super) fn relabel(close: &mut ColumnCloseResult, leaf: ColumnDescPtr) -> Result<()> {
    let old = &close.metadata;
    let mut new = ColumnChunkMetaData::builder(leaf)
        .set_compression_codec(old.compression_codec())
        .set_encodings_mask(*old.encodings_mask())
        .set_total_compressed_size(old.compressed_size())
        .set_total_uncompressed_size(old.uncompressed_size())
        .set_num_values(old.num_values())
        .set_data_page_offset(old.data_page_offset())
        .set_dictionary_page_offset(old.dictionary_page_offset());
    if let Some(statistics) = old.statistics() {
        new = new.set_statistics(statistics.clone());
    }
    close.metadata = new.build()?;
    Ok(())
}

/// Reads a part back in its stored types. INT96 would otherwise come as nanoseconds, and overflow.
pub(super) fn reader_options(stored: &SchemaRef) -> ArrowReaderOptions {
    ArrowReaderOptions::new().with_schema(stored.clone())
}
