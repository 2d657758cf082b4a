//! Directory names, and many partitions in little memory.

use std::sync::Arc;

use partwise::arrow::array::*;
use partwise::arrow::datatypes::{Int32Type, Int64Type};
use partwise::partition::{Partitioner, TIME_COLUMN};
use partwise::{ErrorKind, Result};

use super::{assert_says, batch, keyed, sink, write};
use crate::support::{Scratch, parts, read_parquet, rows};

fn with_ids(name: &str, keys: impl Array + 'static) -> RecordBatch {
    let ids = Int64Array::from_iter_values(0..keys.len() as i64);
    batch(vec![("id", Arc::new(ids)), (name, Arc::new(keys))])
}

/// Each row's directory value, in the order of the rows.
async fn values(keys: impl Array + 'static) -> Vec<String> {
    let scratch = Scratch::new();
    write(&sink(&scratch.path("out"), &[("partition-by", "k")]), with_ids("k", keys))
        .await
        .unwrap();
    let mut rows = rows(&scratch.path("out"));
    rows.sort_by_key(|row| row.rsplit_once('/').unwrap().1.to_owned());
    rows.iter().map(|row| row.rsplit_once('/').unwrap().0["k=".len()..].to_owned()).collect()
}

#[tokio::test]
async fn text_is_escaped_the_hive_way() {
    let keys = StringArray::from(vec!["a/b", "x=y", "5%", "a%2Fb", "Köln", "a b", "..", "t\t#1"]);
    assert_eq!(
        values(keys).await,
        ["a%2Fb", "x%3Dy", "5%25", "a%252Fb", "Köln", "a b", "..", "t%09%231"]
    );
    let default = "__HIVE_DEFAULT_PARTITION__";
    let keys: DictionaryArray<Int32Type> = [None, Some(""), Some("NULL")].into_iter().collect();
    assert_eq!(values(keys).await, [default, default, "NULL"]);
}

#[tokio::test]
async fn other_types_are_spelt_as_spark_spells_them() {
    assert_eq!(
        values(Int8Array::from(vec![Some(-1), None, Some(0)])).await,
        ["-1", "__HIVE_DEFAULT_PARTITION__", "0"]
    );
    assert_eq!(values(BooleanArray::from(vec![true, false])).await, ["true", "false"]);
    assert_eq!(values(Date32Array::from(vec![-1])).await, ["1969-12-31"]);
    let decimals = Decimal128Array::from(vec![150, -5]).with_precision_and_scale(6, 2).unwrap();
    assert_eq!(values(decimals).await, ["1.50", "-0.05"]);
    let times = TimestampMillisecondArray::from(vec![10_000, 11_120]);
    assert_eq!(values(times).await, ["1970-01-01 00%3A00%3A10", "1970-01-01 00%3A00%3A11.12"]);
    let floats = Float64Array::from(vec![1.0, 1e7, 1.5e-4, f64::NAN, f64::NEG_INFINITY]);
    assert_eq!(values(floats).await, ["1.0", "1.0E7", "1.5E-4", "NaN", "-Infinity"]);
}

#[tokio::test]
async fn a_value_that_cannot_be_a_directory_is_bad_input_before_anything_commits() {
    for value in ["/".repeat(90), "__HIVE_DEFAULT_PARTITION__".into()] {
        let scratch = Scratch::new();
        let rows = with_ids("k", StringArray::from(vec!["fine", &value]));
        let error =
            write(&sink(&scratch.path("out"), &[("partition-by", "k")]), rows).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::BadInput);
        assert!(error.message().contains("column \"k\""), "{error}");
        assert_eq!(parts(&scratch.path("out")), [""; 0]);
    }
}

#[tokio::test]
async fn rows_that_alternate_between_two_hours_make_two_files() {
    let scratch = Scratch::new();
    let times =
        TimestampSecondArray::from_iter_values((0..1000).map(|row| 9 * 3600 - 60 * (row % 2)));
    let sink =
        sink(&scratch.path("out"), &[("partition-by-time", "hour"), ("time-zone", "asia/tokyo")]);
    assert_eq!(write(&sink, with_ids(TIME_COLUMN, times)).await.unwrap().rows, 1000);
    let directories: Vec<_> =
        parts(&scratch.path("out")).iter().map(|part| part[..21].to_owned()).collect();
    assert_eq!(directories, ["dt=1970-01-01/hour=17", "dt=1970-01-01/hour=18"]);
}

#[tokio::test]
async fn columns_that_readers_would_confuse_are_refused() {
    let scratch = Scratch::new();
    let one = || Int64Array::from(vec![1]);
    let refused = async |pairs: &[(&str, &str)], name| {
        write(&sink(&scratch.path("out"), pairs), with_ids(name, one())).await
    };
    assert_says(refused(&[("partition-by-time", "hour")], "Hour").await, &["\"Hour\"", "`sql`"]);
    assert_says(refused(&[], "ID").await, &["\"id\" and \"ID\"", "`sql`"]);
    assert_says(refused(&[("partition-by", "id,k")], "k").await, &["no column is left"]);
    assert_says(refused(&[("partition-by", "_k")], "_k").await, &["would skip"]);
    assert_says(refused(&[("partition-by", "j")], "k").await, &["no column \"j\"", "\"k\""]);
    assert_says(refused(&[("roll-idle", "1s")], "k").await, &["`checkpoint_interval`"]);
    assert_says(refused(&[("prefix", "_x")], "k").await, &["`prefix`"]);
}

#[derive(Debug)]
struct Under(&'static str);

impl Partitioner for Under {
    fn directories(&self, batch: &RecordBatch) -> Result<StringArray> {
        let ids = batch.column(0).as_primitive::<Int64Type>().values().iter();
        Ok(StringArray::from_iter_values(ids.map(|id| format!("{}/{}", self.0, id / 2))))
    }
}

#[tokio::test]
async fn a_users_partitioner_chooses_directories_within_the_output() {
    let scratch = Scratch::new();
    let out = scratch.path("out");
    let under = |name| {
        sink(&out, &[("partition-by", "k"), ("prefix", "p"), ("suffix", ".pq.parquet")])
            .with_partitioner(Arc::new(Under(name)))
    };
    assert_says(write(&under(".."), keyed(0..3)).await, &["cannot be a partition directory"]);
    write(&under("pair"), keyed(0..3)).await.unwrap();
    assert_eq!(rows(&out), ["k=a/pair/0/0", "k=a/pair/1/2", "k=b/pair/0/1"]);
    assert!(parts(&out).iter().all(|part| part.contains("/p-") && part.ends_with(".pq.parquet")));
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_keep_their_order_in_one_file_a_partition_however_little_memory_there_is() {
    for (keys, memory, format) in [
        (300, "1MiB", "parquet"),
        (7, "1MiB", "parquet"),
        (1, "64MiB", "parquet"),
        (90, "1MiB", "text"),
    ] {
        let (scratch, mut rng) = (Scratch::new(), fastrand::Rng::with_seed(keys));
        let out = scratch.path("out");
        // Skewed, so that some partitions are encoded, some carried and some spilled.
        let key_of: Vec<i64> =
            (0..120_000).map(|_| rng.u64(..keys).min(rng.u64(..keys)) as i64).collect();
        let all = with_ids("k", Int64Array::from(key_of.clone()));
        let batches = (0..120).map(|n| Ok::<_, partwise::Error>(all.slice(n * 1000, 1000)));
        let sink = sink(
            &out,
            &[("partition-by", "k"), ("memory", memory), ("threads", "4"), ("format", format)],
        );
        sink.write_all(futures::stream::iter(batches)).await.unwrap();

        let mut expected = std::collections::BTreeMap::<String, Vec<i64>>::new();
        key_of
            .iter()
            .zip(0..)
            .for_each(|(key, id)| expected.entry(format!("k={key}")).or_default().push(id));
        assert_eq!(parts(&out).len(), expected.len());
        for part in parts(&out) {
            let ids: Vec<i64> = match format {
                "text" => std::fs::read_to_string(out.join(&part))
                    .unwrap()
                    .lines()
                    .map(|id| id.parse().unwrap())
                    .collect(),
                _ => read_parquet(&out.join(&part))
                    .iter()
                    .flat_map(|b| b.column(0).as_primitive::<Int64Type>().values().to_vec())
                    .collect(),
            };
            assert_eq!(ids, expected[part.split_once('/').unwrap().0], "{part}");
        }
    }
}

#[test]
fn one_blocking_thread_is_enough_for_many_partitions() {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.max_blocking_threads(1).enable_all().build().unwrap();
    let (scratch, rows) = (Scratch::new(), with_ids("k", Int64Array::from_iter_values(0..200)));
    let sink = sink(&scratch.path("out"), &[("partition-by", "k")]);
    let written = runtime.block_on(async {
        tokio::time::timeout(std::time::Duration::from_secs(120), write(&sink, rows)).await
    });
    runtime.shutdown_background();
    assert_eq!(written.unwrap().unwrap().parts, 200);
}
