//! Delta tables through the command and the Rust API. `tests/readers` has other engines read and write them.

use std::sync::Arc;
use std::time::Duration;

use partwise::ErrorKind;
use partwise::arrow::array::record_batch;
use partwise::clock::ManualClock;
use partwise::sink::{FileSink, Opening, TableFormat};
use serde_json::{Value, json};

use crate::logs::{commits, orphans, visible};
use crate::support::{Scratch, all_files, parts, read_files, set_modified};

const RUN: [&str; 4] = ["run", "in", "-o", "out"];

fn run_with<'a>(flags: &[&'a str]) -> Vec<&'a str> {
    [&RUN, flags].concat()
}

/// A table with the rows `1,a` and `2,b`, partitioned by `k`.
fn table() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("in/0.csv", "n,k\n1,a\n2,b\n");
    scratch.succeeds(&run_with(&["--table-format", "delta", "--partition-by", "k"]));
    scratch
}

/// The last action of this kind in the log.
fn last(scratch: &Scratch, kind: &str) -> Value {
    let files = read_files(&scratch.path("out"));
    let actions = commits(&files).unwrap().1.concat();
    actions.iter().rev().find_map(|action| action.get(kind)).unwrap().clone()
}

/// Commits as another engine would.
fn commit(scratch: &Scratch, action: Value) {
    let version = commits(&read_files(&scratch.path("out"))).unwrap().1.len();
    scratch.write(&format!("out/_delta_log/{version:020}.json"), format!("{action}\n"));
}

fn set_property(scratch: &Scratch, name: &str, value: &str) {
    let mut metadata = last(scratch, "metaData");
    metadata["configuration"][name] = value.into();
    commit(scratch, json!({"metaData": metadata}));
}

fn edit_schema(scratch: &Scratch, from: &str, to: &str) {
    let mut metadata = last(scratch, "metaData");
    let schema = metadata["schemaString"].as_str().unwrap();
    assert!(schema.contains(from), "{schema}");
    metadata["schemaString"] = schema.replacen(from, to, 1).into();
    commit(scratch, json!({"metaData": metadata}));
}

#[test]
fn a_later_run_takes_the_format_and_the_partitioning_from_the_table_and_may_add_columns() {
    let scratch = table();
    assert_eq!(last(&scratch, "protocol"), json!({"minReaderVersion": 1, "minWriterVersion": 2}));
    scratch.write("in/1.csv", "N,k,at\n3,a,2027-01-02 03:04:05\n");
    scratch.succeeds(&RUN);
    assert_eq!(
        scratch.select("SELECT n, k, at FROM t"),
        ["1,a,", "2,b,", "3,a,2027-01-02 03:04:05"]
    );
    let protocol = last(&scratch, "protocol");
    assert_eq!(protocol["readerFeatures"], json!(["timestampNtz"]));
    assert_eq!(protocol["writerFeatures"], json!(["appendOnly", "invariants", "timestampNtz"]));
    assert!(scratch.succeeds(&RUN).stderr.contains("nothing to do"));

    scratch.fails(&run_with(&["--job", "j", "--partition-by", "n"]), 1, &["partitioned by"]);
    scratch.fails(
        &run_with(&["--table-format", "hive"]),
        1,
        &["Delta Lake", "leave out --table-format"],
    );
    scratch.fails(&run_with(&["--format", "csv"]), 2, &["Delta table cannot have"]);
    scratch.fails(&["ddl", "out"], 2, &["USING DELTA"]);
    scratch.fails(&["run", "in", "-o", "out/k=a"], 1, &["Delta Lake"]);
    scratch.fails(&["run", "out/k=a", "-o", "-"], 1, &["own folder"]);
}

#[test]
fn a_folder_with_other_files_does_not_become_a_table() {
    let scratch = Scratch::new();
    scratch.write("in/0.csv", "n\n1\n");
    scratch.succeeds(&RUN);
    scratch.fails(
        &run_with(&["--table-format", "delta", "--mode", "overwrite"]),
        1,
        &["is not this table"],
    );
    assert!(!scratch.path("out/_delta_log").exists());
}

#[test]
fn the_tables_types_win_until_a_change_is_accepted() {
    let scratch = table();
    scratch.write("more/0.csv", "n,k\n3.0,a\n");
    scratch.succeeds(&["run", "more", "-o", "out", "--job", "more"]);
    scratch.write("more/1.csv", "n,k\n4.5,b\n");
    scratch.fails(
        &["run", "more", "-o", "out", "--job", "more"],
        1,
        &["1.csv", "\"n\"", "--accept-change"],
    );
    assert_eq!(scratch.select("SELECT n FROM t"), ["1", "2", "3"]);
    scratch.succeeds(&["run", "more", "-o", "out", "--job", "more", "--accept-change"]);

    // The first job goes on, although it reads integers.
    scratch.write("in/1.csv", "n,k\n5,a\n");
    scratch.succeeds(&RUN);
    assert_eq!(scratch.select("SELECT n FROM t"), ["1.0", "2.0", "3.0", "4.5", "5.0"]);
}

#[test]
fn an_overwrite_is_one_commit_and_a_vacuum_deletes_what_it_replaced() {
    let scratch = table();
    scratch.write("new.csv", "n,k\n7,a\n");
    scratch.succeeds(&[
        "run",
        "new.csv",
        "-o",
        "out",
        "--job",
        "j",
        "--mode",
        "overwrite-partitions",
    ]);
    assert_eq!(scratch.select("SELECT n, k FROM t"), ["2,b", "7,a"]);
    scratch.select("INSERT OVERWRITE t SELECT n + 1, k FROM t");
    assert_eq!(scratch.select("SELECT n, k FROM t"), ["3,b", "8,a"]);
    let files = read_files(&scratch.path("out"));
    let count = |kind| {
        commits(&files).unwrap().1.last().unwrap().iter().filter(|a| a.get(kind).is_some()).count()
    };
    assert_eq!((count("add"), count("remove")), (2, 2));

    let (unknown, old) =
        (scratch.write("out/k=a/new.parquet", "x"), scratch.write("out/k=a/old.parquet", "x"));
    set_modified(&old, std::time::SystemTime::now() - Duration::from_hours(48));
    scratch.succeeds(&["vacuum", "out"]);
    scratch.succeeds(&["vacuum", "out", "--older-than", "0s", "--dry-run"]);
    assert_eq!(parts(&scratch.path("out")).len(), 7);
    scratch.succeeds(&["vacuum", "out", "--older-than", "0s"]);
    assert_eq!(
        (parts(&scratch.path("out")).len(), unknown.exists(), old.exists()),
        (3, true, false)
    );
    assert_eq!(scratch.select("SELECT n, k FROM t WHERE k = 'a'"), ["8,a"]);

    let anew = [
        "run",
        "new.csv",
        "-o",
        "out",
        "--job",
        "j",
        "--mode",
        "overwrite",
        "--sql",
        "SELECT k AS word FROM input",
    ];
    scratch.succeeds(&[&anew[..], &["--accept-change"]].concat());
    assert_eq!(scratch.select("SELECT * FROM t"), ["a"]);
}

#[test]
fn what_a_table_demands_of_writers_is_done_or_refused_by_name() {
    type Change = fn(&Scratch);
    let cases: [(Change, &[&str], &str); 5] = [
        (
            |s| set_property(s, "delta.appendOnly", "true"),
            &["--mode", "overwrite"],
            "delta.appendOnly",
        ),
        (|s| set_property(s, "delta.constraints.big", "n > 9"), &[], "checkConstraints"),
        (|s| edit_schema(s, "\"nullable\":true", "\"nullable\":false"), &[], "NOT NULL"),
        (
            |s| {
                edit_schema(
                    s,
                    "\"metadata\":{}",
                    "\"metadata\":{\"delta.generationExpression\":\"1\"}",
                )
            },
            &[],
            "generatedColumns",
        ),
        (
            |s| {
                commit(
                    s,
                    json!({"protocol": {"minReaderVersion": 1, "minWriterVersion": 7, "writerFeatures": ["new"]}}),
                )
            },
            &[],
            "the feature new",
        ),
    ];
    for (change, flags, word) in cases {
        let scratch = table();
        change(&scratch);
        scratch.write("in/1.csv", "n,k\n,a\n");
        let before = parts(&scratch.path("out"));
        scratch.fails(&run_with(flags), 1, &[word]);
        assert_eq!(parts(&scratch.path("out")), before, "{word}");
    }
}

#[test]
fn a_file_with_a_deletion_vector_is_never_read_as_if_it_had_none() {
    let scratch = table();
    let (features, mut add) = (["deletionVectors"], last(&scratch, "add"));
    let protocol = json!({"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": features, "writerFeatures": features});
    commit(&scratch, json!({"protocol": protocol}));
    commit(
        &scratch,
        json!({"remove": {"path": add["path"], "dataChange": true, "deletionTimestamp": 1}}),
    );
    add["deletionVector"] = json!({"storageType": "u", "pathOrInlineDv": "ab^-aqEH.-t@S}K{vb[*k^", "offset": 1, "sizeInBytes": 34, "cardinality": 1});
    commit(&scratch, json!({"add": add}));

    scratch.write("in/1.csv", "n,k\n3,a\n4,b\n");
    scratch.succeeds(&RUN);
    let select = "CREATE EXTERNAL TABLE t STORED AS PARTWISE LOCATION 'out'; SELECT * FROM t";
    for command in [&["sql", select][..], &["compact", "out"], &run_with(&["--mode", "overwrite"])]
    {
        scratch.fails(command, 1, &["deletion vector"]);
    }
    assert_eq!(orphans(&read_files(&scratch.path("out"))), [""; 0]);
}

#[tokio::test]
async fn checkpoints_keep_the_marker_when_old_commits_expire() {
    let scratch = table();
    set_property(&scratch, "delta.checkpointInterval", "3");
    let now = partwise::chrono::Utc::now().timestamp_micros();
    let (clock, batch) = (
        Arc::new(ManualClock::new(now)),
        record_batch!(("n", Int64, [9]), ("k", Utf8, ["c"])).unwrap(),
    );
    let sink = || {
        FileSink::builder(scratch.path("out"))
            .job("rust")
            .build()
            .unwrap()
            .with_clock(clock.clone())
    };
    let mut session = sink().open(batch.schema()).await.unwrap();
    let mut early_state = Default::default();
    for position in 0..8 {
        session.write(batch.clone()).await.unwrap();
        session.commit(position.to_string()).await.unwrap();
        if position == 2 {
            early_state = read_files(&scratch.path("out/_partwise"));
        }
    }
    drop(session);
    clock.advance(Duration::from_hours(31 * 24));
    sink().maintenance().vacuum(None).await.unwrap();
    let log = all_files(&scratch.path("out/_delta_log"));
    assert_eq!(log[0], "00000000000000000009.checkpoint.parquet", "{log:?}");
    assert_eq!(scratch.select("SELECT count(*) FROM t"), ["10"]);

    // With every trace of the later commits gone from its own folder, only the table knows of them.
    std::fs::remove_dir_all(scratch.path("out/_partwise")).unwrap();
    crate::support::write_files(&scratch.path("out/_partwise"), &early_state);
    let error = sink().open(batch.schema()).await.unwrap_err();
    assert!(error.to_string().contains("is ahead of the state"), "{error}");
}

#[tokio::test]
async fn a_writer_that_has_not_adopted_the_table_cannot_commit_other_types() {
    let (scratch, batch) = (table(), record_batch!(("n", Int32, [3]), ("k", Utf8, ["a"])).unwrap());
    let sink = FileSink::builder(scratch.path("out"))
        .job("engine")
        .partition_by(["k"])
        .table_format(TableFormat::Delta);
    let sink = sink.build().unwrap();
    for (writers_sink, is_refused) in
        [(sink.clone(), true), (sink.adopt_table().await.unwrap(), false)]
    {
        let mut committer = sink.committer(batch.schema(), Opening::default()).await.unwrap();
        committer.recover(Vec::new()).await.unwrap();
        let writer = writers_sink.writer(batch.schema(), committer.epoch()).unwrap();
        writer.write(batch.clone()).await.unwrap();
        let done = committer.finish(1, writer.prepare().await.unwrap()).await;
        assert_eq!(done.err().map(|error| error.kind()), is_refused.then_some(ErrorKind::Conflict));
    }
    assert_eq!(visible(&read_files(&scratch.path("out"))).len(), 3);
    assert_eq!(scratch.select("SELECT n FROM t"), ["1", "2", "3"]);
}
