//! Parquet as Spark, Hive and Impala write it.

use std::sync::Arc;

use parquet::data_type::{ByteArrayType, DataType, Int32Type, Int96, Int96Type};
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;

use super::{fails, output, reads, run, with_file};

/// A file of one column that has no nulls, and lies under `depth` optional levels.
fn file<T: DataType>(
    column: &str,
    depth: i16,
    values: &[T::T],
    footer: &[(&str, &str)],
) -> Vec<u8> {
    let schema =
        parquet::schema::parser::parse_message_type(&format!("message m {{ {column} }}")).unwrap();
    let pairs = footer.iter().map(|(key, value)| KeyValue::new(key.to_string(), value.to_string()));
    let properties =
        WriterProperties::builder().set_key_value_metadata(Some(pairs.collect())).build();
    let mut writer =
        SerializedFileWriter::new(Vec::new(), Arc::new(schema), properties.into()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    column.typed::<T>().write_batch(values, Some(&vec![depth; values.len()]), None).unwrap();
    column.close().unwrap();
    group.close().unwrap();
    writer.into_inner().unwrap()
}

fn int96(day: i32, nanos: u64) -> Int96 {
    Int96::from(vec![nanos as u32, (nanos >> 32) as u32, (day + 2_440_588) as u32])
}

#[test]
fn int96_keeps_its_zone_its_nanoseconds_and_its_year() {
    let (far, fine) = (int96(2_932_896, 0), int96(0, 1));
    let nested = file::<Int96Type>("optional group o { optional int96 t; }", 2, &[far], &[]);
    let scratch = with_file("a.parquet", nested);
    run(&scratch, &[]);
    assert_eq!(output(&scratch), ["{t: 9999-12-31T00:00:00Z}"]);
    let flat = |values: &[Int96]| file::<Int96Type>("optional int96 t;", 1, values, &[]);
    reads(
        "a.parquet",
        flat(&[fine]),
        &["--timestamp-unit", "ns"],
        "t Timestamp(ns, \"UTC\")",
        &["1970-01-01T00:00:00.000000001Z"],
    );
    let scratch = with_file("a.parquet", flat(&[far, fine]));
    fails(&scratch, &[], &["nanoseconds", "--schema 't TIMESTAMPTZ'"]);
    run(&scratch, &["--schema", "t TIMESTAMPTZ"]);
}

#[test]
fn dates_in_sparks_old_calendar_are_rebased() {
    let days = [-719_164, -141_428, -141_427];
    let footer = [("org.apache.spark.version", "3.5.1"), ("org.apache.spark.legacyDateTime", "")];
    let dates = |footer| file::<Int32Type>("optional int32 d (DATE);", 1, &days, footer);
    reads(
        "a.parquet",
        dates(&footer),
        &[],
        "d Date32",
        &["0001-01-01", "1582-10-04", "1582-10-15"],
    );
    reads(
        "a.parquet",
        dates(&footer[..1]),
        &[],
        "d Date32",
        &["0000-12-30", "1582-10-14", "1582-10-15"],
    );
}

#[test]
fn an_enum_is_text() {
    let content = file::<ByteArrayType>("optional binary e (ENUM);", 1, &["RED".into()], &[]);
    reads("a.parquet", content, &[], "e Utf8", &["RED"]);
}
