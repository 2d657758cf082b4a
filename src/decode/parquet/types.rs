//! The types in which a file's columns are read, where Arrow's own choice would change values.

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef, Schema, TimeUnit};
use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use parquet::basic::{ConvertedType, Type as PhysicalType};
use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::Int96Type;
use parquet::file::serialized_reader::SerializedPageReader;

use super::calendar::spark_version;
use super::footer_value;
use super::shared::SharedFile;
use crate::decode::schema::column::{Column, is_same_name};
use crate::decode::values::mismatch::declare;
use crate::{Error, Result};

/// The schema with another type for each leaf, in the order of the file's columns.
fn map_leaves(
    schema: &Schema,
    leaf: &mut dyn FnMut(usize, &DataType) -> Result<DataType>,
) -> Result<Schema> {
    fn map(
        field: &FieldRef,
        leaf: &mut dyn FnMut(&DataType) -> Result<DataType>,
    ) -> Result<FieldRef> {
        use DataType::*;
        let data_type = match field.data_type() {
            Struct(fields) => {
                Struct(fields.iter().map(|field| map(field, leaf)).collect::<Result<_>>()?)
            }
            List(item) => List(map(item, leaf)?),
            LargeList(item) => LargeList(map(item, leaf)?),
            ListView(item) => ListView(map(item, leaf)?),
            LargeListView(item) => LargeListView(map(item, leaf)?),
            FixedSizeList(item, length) => FixedSizeList(map(item, leaf)?, *length),
            Map(entries, is_sorted) => Map(map(entries, leaf)?, *is_sorted),
            other => leaf(other)?,
        };
        Ok(Arc::new(field.as_ref().clone().with_data_type(data_type)))
    }
    let mut count = 0;
    let mut next = |data_type: &DataType| {
        count += 1;
        leaf(count - 1, data_type)
    };
    let fields = schema.fields().iter().map(|field| map(field, &mut next));
    Ok(Schema::new(fields.collect::<Result<Vec<_>>>()?))
}

/// The schema with each `ENUM` as text.
pub(super) fn with_enums_as_text(metadata: &ArrowReaderMetadata) -> Result<Schema> {
    map_leaves(metadata.schema(), &mut |index, data_type| {
        let leaf = metadata.parquet_schema().columns().get(index);
        let is_enum = leaf.is_some_and(|leaf| leaf.converted_type() == ConvertedType::ENUM);
        Ok(if is_enum { DataType::Utf8 } else { data_type.clone() })
    })
}

/// The schema with a unit and a zone for each `INT96`, the timestamp of Spark, Hive and Impala. It has
/// nanoseconds and any year, so only its values tell which unit holds it. `pages` has those.
pub(super) fn with_int96_units(
    metadata: &ArrowReaderMetadata,
    pages: Option<&SharedFile>,
    declared: &[Column],
) -> Result<Schema> {
    let footer = metadata.metadata();
    // Spark has no nanoseconds.
    let pages = pages.filter(|_| spark_version(footer).is_none());
    let is_from_arrow = footer_value(footer, "ARROW:schema").is_some();
    map_leaves(metadata.schema(), &mut |index, data_type| {
        let leaf = metadata.parquet_schema().columns().get(index);
        let leaf = leaf.filter(|leaf| leaf.physical_type() == PhysicalType::INT96);
        let (Some(leaf), DataType::Timestamp(_, zone)) = (leaf, data_type) else {
            return Ok(data_type.clone());
        };
        let name = &leaf.path().parts()[0];
        let unit = match pages.map(|pages| survey_int96(metadata, pages, index)).transpose()? {
            Some(Survey { has_nanos: true, has_far_year: false }) => TimeUnit::Nanosecond,
            Some(Survey { has_nanos: true, .. })
                if !declared.iter().any(|c| is_same_name(&c.name, name)) =>
            {
                return Err(Error::bad_input(format!(
                    "column {name:?} has both nanoseconds and years outside 1677 to 2262, and no type holds both"
                ))
                .with_help(format!("declare it, like {}, to cut its times to microseconds", declare(name, "TIMESTAMPTZ"))));
            }
            _ => TimeUnit::Microsecond,
        };
        Ok(DataType::Timestamp(unit, if is_from_arrow { zone.clone() } else { Some("UTC".into()) }))
    })
}

#[derive(Default)]
struct Survey {
    has_nanos: bool,
    has_far_year: bool,
}

fn survey_int96(metadata: &ArrowReaderMetadata, file: &SharedFile, leaf: usize) -> Result<Survey> {
    const JULIAN_DAY_OF_1970: i128 = 2_440_588;
    let mut survey = Survey::default();
    let (mut definitions, mut repetitions, mut values) = (Vec::new(), Vec::new(), Vec::new());
    for group in metadata.metadata().row_groups() {
        let chunk = group.column(leaf);
        let pages = SerializedPageReader::new(
            Arc::new(file.clone()),
            chunk,
            group.num_rows() as usize,
            None,
        )?;
        let mut reader =
            ColumnReaderImpl::<Int96Type>::new(chunk.column_descr_ptr(), Box::new(pages));
        while reader
            .read_records(4096, Some(&mut definitions), Some(&mut repetitions), &mut values)?
            .0
            > 0
        {
            for value in values.drain(..) {
                let words = value.data();
                let of_day = i128::from((u64::from(words[1]) << 32 | u64::from(words[0])) as i64);
                let nanos = (i128::from(words[2] as i32) - JULIAN_DAY_OF_1970) * 86_400_000_000_000
                    + of_day;
                survey.has_nanos |= of_day % 1000 != 0;
                survey.has_far_year |= i64::try_from(nanos).is_err();
            }
            definitions.clear();
            repetitions.clear();
        }
    }
    Ok(survey)
}
