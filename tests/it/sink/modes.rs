//! Writing into an output that is not empty.

use std::fs;
use std::sync::Arc;

use partwise::Result;
use partwise::arrow::array::{Float64Array, Int64Array, RecordBatch};
use partwise::sink::{FileSink, Opening, Summary};

use super::{assert_says, batch, keyed, sink, write};
use crate::support::{Scratch, all_files, parts, rows, staged};

const BY_K: (&str, &str) = ("partition-by", "k");

async fn run(sink: FileSink, rows: RecordBatch) -> Result<Summary> {
    run_as(sink, rows, Opening::default()).await
}

async fn run_as(sink: FileSink, rows: RecordBatch, opening: Opening) -> Result<Summary> {
    let session = sink.open_with(rows.schema(), opening).await?;
    session.write(rows).await?;
    session.finish("").await
}

#[tokio::test]
async fn overwrite_replaces_all_parts_or_those_of_the_partitions_with_rows() {
    let scratch = Scratch::new();
    let out = scratch.path("out");
    run(sink(&out, &[BY_K, ("prefix", "old"), ("success-file", "true")]), keyed(0..2))
        .await
        .unwrap();
    run(sink(&out, &[BY_K, ("mode", "overwrite-partitions")]), keyed(2..3)).await.unwrap();
    assert_eq!(rows(&out), ["k=a/2", "k=b/1"]);
    run(sink(&out, &[("mode", "overwrite")]), keyed(5..6)).await.unwrap();
    assert_eq!(rows(&out), ["5|b"]);
    assert!(!out.join("k=b").exists());
    run(sink(&out, &[("mode", "overwrite")]), keyed(0..0)).await.unwrap();
    assert_eq!(rows(&out), [""; 0]);
}

#[tokio::test]
async fn other_peoples_files_need_a_mode_and_are_never_deleted_unasked() {
    let scratch = Scratch::new();
    let out = scratch.path("out");
    let theirs = scratch.write("out/k=b/part-00000-c000.parquet", "theirs");
    assert_says(run(sink(&out, &[BY_K]), keyed(0..1)).await, &["already has rows", "`mode`"]);
    drop(sink(&out, &[("job", "failed"), ("mode", "append")]).open(keyed(0..0).schema()).await);
    assert_says(run(sink(&out, &[BY_K]), keyed(0..1)).await, &["already has rows"]);
    for mode in ["overwrite", "overwrite-partitions"] {
        let refused = run(sink(&out, &[BY_K, ("mode", mode)]), keyed(0..2)).await;
        assert_says(refused, &["k=b/part-00000-c000.parquet", "`delete_other_files`"]);
        assert_eq!(parts(&out).len(), 1);
    }
    run(sink(&out, &[BY_K, ("mode", "overwrite-partitions")]), keyed(0..1)).await.unwrap();
    assert!(theirs.exists());
    run(sink(&out, &[BY_K, ("mode", "overwrite"), ("delete-other-files", "true")]), keyed(4..5))
        .await
        .unwrap();
    assert_eq!(rows(&out), ["k=a/4"]);
}

#[tokio::test]
async fn a_stream_overwrites_only_when_it_is_new_and_has_rows() {
    let scratch = Scratch::new();
    let out = scratch.path("out");
    write(&sink(&out, &[]), keyed(0..1)).await.unwrap();
    let stream = || super::opening(|o| o.is_stream = true);
    let stdin = || super::opening(|o| (o.is_stream, o.cannot_replay) = (true, true));
    let overwrite = |job| sink(&out, &[("mode", "overwrite"), ("job", job)]);
    run_as(overwrite("stdin"), keyed(0..0), stdin()).await.unwrap();
    assert_says(run_as(sink(&out, &[("job", "stdin")]), keyed(1..2), stdin()).await, &["`mode`"]);
    overwrite("topic")
        .open_with(keyed(0..0).schema(), stream())
        .await
        .unwrap()
        .commit("")
        .await
        .unwrap();
    assert_eq!(rows(&out), ["0|a"]);
    run_as(overwrite("topic"), keyed(1..2), stream()).await.unwrap();
    run_as(overwrite("topic"), keyed(2..3), stream()).await.unwrap();
    assert_eq!(rows(&out), ["1|b", "2|a"]);
}

#[tokio::test]
async fn an_overwrite_and_its_dry_run_refuse_to_empty_an_output_inside_their_own() {
    let scratch = Scratch::new();
    let (outer, inner) = (scratch.path("out"), scratch.path("out/orders"));
    run(sink(&inner, &[]), keyed(0..1)).await.unwrap();
    let overwrite = || sink(&outer, &[("mode", "overwrite")]);
    assert_says(overwrite().would_delete().await, &["out/orders is an output of its own"]);
    assert_says(run(overwrite(), keyed(1..2)).await, &["out/orders is an output of its own"]);
    assert_eq!(rows(&inner), ["0|a"]);
}

#[tokio::test]
async fn an_overwrite_waits_for_another_jobs_unfinished_work() {
    let scratch = Scratch::new();
    let out = scratch.path("out");
    let mut other = sink(&out, &[("job", "other"), ("compact-for", "1h")])
        .open(keyed(0..0).schema())
        .await
        .unwrap();
    other.write(keyed(0..1)).await.unwrap();
    other.commit("").await.unwrap();
    drop(other);
    assert_says(
        run(sink(&out, &[("mode", "overwrite")]), keyed(1..2)).await,
        &["\"other\"", "unfinished"],
    );
}

#[tokio::test]
async fn another_identity_shows_the_difference_but_added_columns_are_none() {
    let scratch = Scratch::new();
    let out = scratch.path("out");
    let ids = || Arc::new(Int64Array::from(vec![1]));
    run(sink(&out, &[]), batch(vec![("id", ids())])).await.unwrap();
    run(sink(&out, &[("compression", "zstd")]), keyed(2..3)).await.unwrap();
    assert_says(
        run(sink(&out, &[]), batch(vec![("id", ids())])).await,
        &["\"k\" is gone", "`accept_change`"],
    );
    assert_says(
        run(sink(&out, &[BY_K]), keyed(0..1)).await,
        &["partitioned by [], not by [\"k\"]"],
    );
    assert_says(run(sink(&out, &[("format", "csv")]), keyed(0..1)).await, &["format is Parquet"]);
    let floats = batch(vec![("id", Arc::new(Float64Array::from(vec![1.5])))]);
    assert_says(write(&sink(&out, &[]), floats).await, &["would not fit", "BIGINT", "DOUBLE"]);
    // Spark would not see the parts that are in no partition.
    let accepted = run(sink(&out, &[BY_K, ("accept-change", "true")]), keyed(4..5)).await;
    assert_says(accepted, &["partitioned by", "`mode` overwrite"]);
    assert_eq!(rows(&out), ["1", "2|a"]);
}

#[tokio::test]
async fn a_state_and_an_output_must_belong_together() {
    let scratch = Scratch::new();
    let (out, state) = (scratch.path("out"), scratch.path("state"));
    let with_state = [("state", state.to_str().unwrap())];
    run(sink(&out, &with_state), keyed(0..1)).await.unwrap();
    assert!(!all_files(&out).iter().any(|name| name.contains("checkpoints")));
    assert_says(run(sink(&out, &[]), keyed(0..1)).await, &["`state`"]);
    assert_says(
        run(sink(&scratch.path("other"), &with_state), keyed(0..1)).await,
        &["another output"],
    );
}

#[tokio::test]
async fn jobs_that_run_once_land_together_and_are_cleared_up_by_later_ones() {
    let scratch = Scratch::new();
    let out = scratch.path("out");
    let sink = sink(&out, &[]);
    let dead = sink.open_once(keyed(0..0).schema()).await.unwrap();
    dead.write(keyed(8..9)).await.unwrap();
    drop((dead.writer().prepare().await.unwrap(), dead));
    let (first, second) = tokio::join!(write(&sink, keyed(0..1)), write(&sink, keyed(1..2)));
    assert_eq!((first.unwrap().rows, second.unwrap().rows), (1, 1));
    write(&sink, keyed(2..3)).await.unwrap();
    assert_eq!(
        (rows(&out), staged(&out)),
        (["0|a", "1|b", "2|a"].map(String::from).into(), vec![])
    );
    assert_eq!(sink.status().await.unwrap().len(), 2);
    assert_eq!(sink.layout().await.unwrap().unwrap().columns.fields().len(), 2);
}

#[tokio::test]
async fn a_single_csv_file_grows_at_each_commit_and_has_one_header() {
    let scratch = Scratch::new();
    let file = scratch.path("all.csv");
    let mut session = sink(&file, &[]).open(keyed(0..0).schema()).await.unwrap();
    for (id, expected) in [(0, "id,k\n0,a\n"), (1, "id,k\n0,a\n1,b\n")] {
        session.write(keyed(id..id + 1)).await.unwrap();
        session.commit("").await.unwrap();
        assert_eq!(fs::read_to_string(&file).unwrap(), expected);
    }
    assert_eq!(session.finish("").await.unwrap().parts, 1);
    run(sink(&file, &[]), keyed(2..3)).await.unwrap();
    assert_eq!(fs::read_to_string(&file).unwrap(), "id,k\n0,a\n1,b\n2,a\n");
    run(sink(&file, &[("mode", "overwrite")]), keyed(0..0)).await.unwrap();
    assert_eq!(fs::read_to_string(&file).unwrap(), "id,k\n");
    assert_eq!(
        (parts(&scratch.path("")), staged(&scratch.path(""))),
        (vec!["all.csv".to_owned()], vec![])
    );
}

#[tokio::test]
async fn rows_are_appended_only_to_a_file_that_they_fit() {
    let scratch = Scratch::new();
    let file = scratch.write("all.csv", "id,k\n9,b");
    assert_says(run(sink(&file, &[("mode", "append")]), keyed(0..1)).await, &["line end"]);
    assert_eq!(fs::read_to_string(&file).unwrap(), "id,k\n9,b");
    scratch.write("all.csv", "k,id\nb,9\n");
    assert_says(run(sink(&file, &[("mode", "append")]), keyed(0..1)).await, &["header"]);
    scratch.write("all.csv", "id,k\n9,b\n");
    run(sink(&file, &[("mode", "append")]), keyed(0..1)).await.unwrap();
    assert_eq!(fs::read_to_string(&file).unwrap(), "id,k\n9,b\n0,a\n");
}

#[tokio::test]
async fn a_single_parquet_file_is_written_once() {
    let scratch = Scratch::new();
    let file = scratch.path("all.parquet");
    assert!(!sink(&scratch.path("all.parquet/"), &[]).is_single_file());
    let mut session = sink(&file, &[]).open(keyed(0..0).schema()).await.unwrap();
    for id in 0..2 {
        session.write(keyed(id..id + 1)).await.unwrap();
        session.commit("").await.unwrap();
        assert!(!file.exists());
    }
    session.finish("").await.unwrap();
    run(sink(&file, &[]), keyed(0..0)).await.unwrap();
    assert_says(run(sink(&file, &[]), keyed(2..3)).await, &["`mode` overwrite"]);
    assert_eq!(rows(&scratch.path("")), ["0|a", "1|b"]);
}
