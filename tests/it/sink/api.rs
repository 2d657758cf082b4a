//! The typed API: builders, what a commit returns, and what an error holds.

use std::error::Error as _;
use std::sync::Arc;
use std::time::Duration;

use partwise::arrow::array::{
    Array, AsArray, Date32Array, Float64Array, Int64Array, StringArray, TimestampMicrosecondArray,
};
use partwise::arrow::datatypes::{DataType, Int64Type};
use partwise::chrono::DateTime;
use partwise::format::{Compression, FileFormat};
use partwise::parquet::basic::{Compression as Codec, Encoding};
use partwise::parquet::file::metadata::ParquetMetaDataReader;
use partwise::parquet::file::properties::WriterProperties;
use partwise::partition::TimeBuckets;
use partwise::sink::{FileSink, Mode};
use partwise::{Error, ErrorKind};

use super::{assert_says, batch, keyed, options, write};
use crate::support::{Scratch, all_files, parts, render, rows};

const HOUR: i64 = 3_600_000_000;

#[test]
fn a_builder_and_string_pairs_give_the_same_options() {
    let built = FileSink::builder("out")
        .partition_by(["k"])
        .mode(Mode::Append)
        .compression(Compression::Zstd)
        .roll_size(1 << 20)
        .compact_for(Duration::from_secs(90))
        .job("nightly");
    let parsed = options(&[
        ("partition-by", "k"),
        ("mode", "append"),
        ("compression", "zstd"),
        ("roll-size", "1MiB"),
        ("compact-for", "90s"),
        ("job", "nightly"),
    ]);
    assert_eq!(format!("{:?}", built.build().unwrap().options()), format!("{parsed:?}"));
}

#[tokio::test]
async fn a_commit_returns_its_files_with_typed_partition_values_and_statistics() {
    let scratch = Scratch::new();
    let sink = FileSink::builder(scratch.path("out")).partition_by(["day", "k"]).build().unwrap();
    let rows = batch(vec![
        ("day", Arc::new(Date32Array::from(vec![Some(1), Some(1), Some(1), None]))),
        ("k", Arc::new(StringArray::from(vec!["a/b=c", "a/b=c", "a/b=c", "z"]))),
        ("n", Arc::new(Int64Array::from(vec![Some(7), None, Some(-2), None]))),
        ("x", Arc::new(Float64Array::from(vec![1.0, f64::NAN, 2.0, 3.0]))),
    ]);
    let mut session = sink.open(rows.schema()).await.unwrap();
    session.write(rows).await.unwrap();
    let mut files = session.commit("1").await.unwrap();
    files.sort_by(|a, b| a.path.cmp(&b.path));

    assert_eq!(Vec::from_iter(files.iter().map(|f| f.path.clone())), parts(&scratch.path("out")));
    assert_eq!(Vec::from_iter(files.iter().map(|file| file.rows)), [3, 1]);
    for file in &files {
        assert_eq!(file.bytes, scratch.path("out").join(&file.path).metadata().unwrap().len());
    }
    let values = files[0].partition_values().unwrap();
    assert_eq!(values.column(0).data_type(), &DataType::Date32);
    assert_eq!(render(&[values]), ["1970-01-02|a/b=c"]);
    assert!(files[1].partition_values().unwrap().column(0).is_null(0));

    let [n, x] = &files[0].statistics().await.unwrap()[..] else { panic!("two columns") };
    let bounds = [&n.min, &n.max].map(|bound| bound.as_primitive::<Int64Type>().value(0));
    assert_eq!((n.name.as_str(), bounds, n.null_count), ("n", [-2, 7], Some(1)));
    assert!(x.max.is_null(0), "a bound would leave out NaN");
    assert!(files[1].statistics().await.unwrap()[0].min.is_null(0));
    assert!(session.commit("2").await.unwrap().is_empty());
}

#[tokio::test]
async fn a_held_part_is_returned_by_the_commit_that_publishes_it() {
    let scratch = Scratch::new();
    let builder = FileSink::builder(scratch.path("out")).format(FileFormat::Csv).roll_size(30_u64);
    let mut session = builder.build().unwrap().open(keyed(0..0).schema()).await.unwrap();
    let (mut returned, mut empty_commits) = (Vec::new(), 0);
    for id in 0..20 {
        session.write(keyed(id..id + 1)).await.unwrap();
        let files = session.commit(id.to_string()).await.unwrap();
        empty_commits += usize::from(files.is_empty());
        returned.extend(files.into_iter().map(|file| file.path));
        assert_eq!(returned, parts(&scratch.path("out")));
    }
    assert!(empty_commits > 0 && !returned.is_empty());
}

#[tokio::test]
async fn a_named_column_gives_the_time_and_a_watermark_completes_its_partitions() {
    let scratch = Scratch::new();
    let builder = || {
        FileSink::builder(scratch.path("out"))
            .partition_by_time(TimeBuckets::Hour)
            .success_file(true)
    };
    let rows = batch(vec![("at", Arc::new(TimestampMicrosecondArray::from(vec![5, HOUR + 5])))]);
    let missing = builder().event_time("when").build().unwrap();
    assert_says(missing.open(rows.schema()).await, &["\"when\""]);

    let sink = builder().event_time("at").build().unwrap();
    let mut session = sink.open(rows.schema()).await.unwrap();
    session.write(rows).await.unwrap();
    let markers = || {
        let files = all_files(&scratch.path("out")).into_iter();
        Vec::from_iter(files.filter(|name| name.ends_with("_SUCCESS")))
    };
    let files = session.commit("1").await.unwrap();
    assert_eq!((files.len(), markers().len()), (2, 0));
    let watermark = DateTime::from_timestamp_micros(HOUR + HOUR / 2).unwrap();
    session.commit_with_watermark("2", watermark).await.unwrap();
    assert_eq!(markers(), ["dt=1970-01-01/hour=00/_SUCCESS"]);
}

#[tokio::test]
async fn writer_properties_decide_how_columns_are_encoded() {
    let scratch = Scratch::new();
    let properties = WriterProperties::builder()
        .set_compression(Codec::LZ4_RAW)
        .set_dictionary_enabled(false)
        .set_column_encoding("id".into(), Encoding::BYTE_STREAM_SPLIT)
        .set_column_bloom_filter_enabled("k".into(), true);
    let sink = FileSink::builder(scratch.path("out")).writer_properties(properties.build());
    write(&sink.build().unwrap(), keyed(0..2)).await.unwrap();

    assert_eq!(rows(&scratch.path("out")), ["0|a", "1|b"]);
    let part = scratch.path("out").join(&parts(&scratch.path("out"))[0]);
    let footer = ParquetMetaDataReader::new().parse_and_finish(&std::fs::File::open(part).unwrap());
    let footer = footer.unwrap();
    let [id, k] = footer.row_group(0).columns() else { panic!("two columns") };
    assert_eq!(id.compression(), Codec::LZ4_RAW);
    assert!(id.encodings().any(|encoding| encoding == Encoding::BYTE_STREAM_SPLIT));
    assert!(k.bloom_filter_offset().is_some() && id.bloom_filter_offset().is_none());
}

#[test]
fn a_message_names_the_rust_setting_and_an_error_keeps_its_cause() {
    let error = FileSink::builder("out").roll_idle(Duration::from_secs(1)).build().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::BadConfig);
    assert!(
        error.to_string().contains("`roll_idle`") && !error.to_string().contains("--"),
        "{error}"
    );

    let error = Error::from(std::io::Error::from(std::io::ErrorKind::StorageFull));
    let cause = error.source().and_then(|cause| cause.downcast_ref::<std::io::Error>());
    assert_eq!(cause.map(std::io::Error::kind), Some(std::io::ErrorKind::StorageFull));
}
