//! Columns are matched by name, and an output has one type for each.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use partwise::arrow::array::{
    ArrayRef, Float64Array, Int64Array, LargeStringArray, RecordBatch, StructArray,
    TimestampMicrosecondArray,
};

use super::{assert_says, batch, keyed, sink, write};
use crate::support::{Scratch, all_files, parquet_columns, parts, read_files, rows};

const ACCEPT: (&str, &str) = ("accept-change", "true");

fn integers(name: &str, value: i64) -> (&str, ArrayRef) {
    (name, Arc::new(Int64Array::from(vec![value])))
}

fn nested(fields: Vec<(&str, ArrayRef)>) -> (&'static str, ArrayRef) {
    ("at", Arc::new(StructArray::try_from(fields).unwrap()))
}

fn price(value: f64) -> RecordBatch {
    batch(vec![("p", Arc::new(Float64Array::from(vec![value])))])
}

fn columns(out: &Path, file: &str) -> Vec<String> {
    parquet_columns(fs::read(out.join(file)).unwrap().into())
}

#[tokio::test]
async fn an_append_must_fit_the_files_of_another_program() {
    let scratch = Scratch::new();
    let (out, by_k) = (scratch.path("out"), [("partition-by", "k")]);
    let text = |value| Arc::new(LargeStringArray::from(vec![value])) as ArrayRef;
    let theirs = batch(vec![integers("p", 10), ("note", text("old"))]);
    fs::create_dir_all(out.join("k=1")).unwrap();
    let file = fs::File::create(out.join("k=1/data_0.parquet")).unwrap();
    let mut writer = parquet::arrow::ArrowWriter::try_new(file, theirs.schema(), None).unwrap();
    writer.write(&theirs).unwrap();
    writer.close().unwrap();

    let wider = batch(vec![("p", price(2.5).column(0).clone()), integers("k", 1)]);
    assert_says(write(&sink(&out, &by_k), wider).await, &["data_0.parquet", "\"p\" is BIGINT"]);
    let ours = batch(vec![integers("p", 20), ("note", text("new")), integers("k", 1)]);
    let by_note = sink(&out, &[("partition-by", "note")]);
    assert_says(write(&by_note, ours.clone()).await, &["partitioned by [\"k\"]"]);
    assert_eq!(parts(&out).len(), 1);
    assert_eq!(write(&sink(&out, &by_k), ours).await.unwrap().rows, 1);
}

#[tokio::test]
async fn columns_and_fields_in_another_order_keep_their_values() {
    let scratch = Scratch::new();
    let out = scratch.path("out");
    let first =
        batch(vec![integers("id", 1), nested(vec![integers("lat", 2), integers("lon", 3)])]);
    let second =
        batch(vec![nested(vec![integers("lon", 6), integers("lat", 5)]), integers("id", 4)]);
    let other = batch(vec![integers("id", 7), nested(vec![integers("x", 8), integers("y", 9)])]);
    let session = sink(&out, &[]).open(first.schema()).await.unwrap();
    assert_says(session.writer().route(&other), &["\"lat\" is missing"]);
    session.write(first).await.unwrap();
    session.write(second).await.unwrap();
    session.finish("").await.unwrap();
    assert_eq!(rows(&out), ["1|{lat: 2, lon: 3}", "4|{lat: 5, lon: 6}"]);
}

#[tokio::test]
async fn a_new_type_is_given_to_the_earlier_parts_under_their_own_names() {
    for compat in [&[][..], &[("compat", "legacy-hive")]] {
        let scratch = Scratch::new();
        let out = scratch.path("out");
        let far = Arc::new(TimestampMicrosecondArray::from(vec![253_402_300_799_000_000]));
        write(&sink(&out, compat), batch(vec![integers("p", 10), ("t", far)])).await.unwrap();
        // Held parts are published first, so that they are rewritten too.
        let holding = sink(&out, &[compat, &[("compact-for", "1h")]].concat());
        let mut session = holding.open(batch(vec![integers("p", 0)]).schema()).await.unwrap();
        session.write(batch(vec![integers("p", 11)])).await.unwrap();
        session.commit("").await.unwrap();
        drop(session);
        let earlier = parts(&out);

        assert_says(write(&sink(&out, compat), price(2.5)).await, &["BIGINT", "`accept_change`"]);
        // Without `compat` the timestamps change their encoding too.
        let session = sink(&out, &[ACCEPT]).open(price(0.0).schema()).await.unwrap();
        session.write(price(2.5)).await.unwrap();
        session.finish("").await.unwrap();
        assert_eq!(rows(&out), ["10.0|9999-12-31T23:59:59", "11.0|NULL", "2.5"]);
        assert!(parts(&out).contains(&earlier[0]));
        assert_eq!(columns(&out, "_common_metadata"), ["p Float64", "t Timestamp(µs)"]);
    }
}

#[tokio::test]
async fn a_stored_value_that_the_new_type_cannot_hold_changes_nothing() {
    let scratch = Scratch::new();
    let out = scratch.path("out");
    for value in [1, (1 << 53) + 1] {
        write(&sink(&out, &[]), batch(vec![integers("p", value)])).await.unwrap();
    }
    let visible =
        || read_files(&out).into_iter().filter(|(name, _)| !name.starts_with("_partwise/"));
    let before: Vec<_> = visible().collect();
    assert_says(
        write(&sink(&out, &[ACCEPT]), price(2.5)).await,
        &["column \"p\"", "nothing has changed"],
    );
    assert_eq!(visible().collect::<Vec<_>>(), before);
    assert!(!all_files(&out).iter().any(|name| name.contains("staging/")));
}

#[tokio::test]
async fn a_job_that_still_has_the_old_type_is_refused_at_its_next_commit() {
    let scratch = Scratch::new();
    let out = scratch.path("out");
    let narrow = batch(vec![integers("p", 1)]);
    let mut stream = sink(&out, &[]).open(narrow.schema()).await.unwrap();
    stream.write(narrow.clone()).await.unwrap();
    stream.commit("").await.unwrap();
    write(&sink(&out, &[ACCEPT]), price(2.5)).await.unwrap();
    stream.write(narrow).await.unwrap();
    assert_says(stream.commit("").await, &["is DOUBLE in the output, but BIGINT"]);
    assert_eq!(rows(&out), ["1.0", "2.5"]);
}

#[tokio::test]
async fn the_summary_file_has_all_columns_once_parts_have_differed() {
    let scratch = Scratch::new();
    let out = scratch.path("out");
    write(&sink(&out, &[]), keyed(0..1)).await.unwrap();
    assert!(!out.join("_common_metadata").exists());
    write(&sink(&out, &[]), price(2.5)).await.unwrap();
    write(&sink(&out, &[]), keyed(1..2)).await.unwrap();
    assert_eq!(columns(&out, "_common_metadata"), ["id Int64", "k Utf8", "p Float64"]);
    write(&sink(&out, &[("mode", "overwrite")]), batch(vec![integers("p", 1)])).await.unwrap();
    assert_eq!(columns(&out, "_common_metadata"), ["p Int64"]);
    write(&sink(&out, &[("mode", "overwrite"), ("format", "csv")]), keyed(0..1)).await.unwrap();
    assert!(!out.join("_common_metadata").exists());

    let out = scratch.path("fewer");
    write(&sink(&out, &[]), keyed(0..1)).await.unwrap();
    write(&sink(&out, &[]), batch(vec![integers("id", 1)])).await.unwrap();
    assert_eq!(columns(&out, "_common_metadata"), ["id Int64", "k Utf8"]);
}
