//! Iceberg tables with no catalog. `tests/readers` has other engines read and write them, and a REST catalog.

use std::collections::BTreeSet;
use std::sync::Arc;

use partwise::arrow::array::record_batch;
use partwise::arrow::datatypes::SchemaRef;
use partwise::parquet::file::metadata::ParquetMetaDataReader;
use partwise::sink::{FileSink, Session, TableFormat};
use serde_json::{Value, json};

use crate::logs::{iceberg_metadata, orphans, visible};
use crate::support::{Scratch, all_files, read_files};

const RUN: [&str; 6] = ["run", "in", "-o", "out", "--table-format", "iceberg"];

fn run_with<'a>(flags: &[&'a str]) -> Vec<&'a str> {
    [&RUN, flags].concat()
}

fn metadata(scratch: &Scratch) -> Value {
    iceberg_metadata(&read_files(&scratch.path("out"))).unwrap().1
}

/// The id of each column in each of the table's files.
fn column_ids(scratch: &Scratch) -> BTreeSet<(String, i32)> {
    let mut ids = BTreeSet::new();
    for file in visible(&read_files(&scratch.path("out"))).values() {
        let footer = ParquetMetaDataReader::new().parse_and_finish(file).unwrap();
        let leaves = footer.file_metadata().schema_descr().columns().iter();
        ids.extend(
            leaves.map(|leaf| (leaf.path().string(), leaf.self_type().get_basic_info().id())),
        );
    }
    ids
}

async fn open(scratch: &Scratch, job: &str, schema: SchemaRef) -> Session {
    let sink = FileSink::builder(scratch.path("out")).table_format(TableFormat::Iceberg).job(job);
    sink.build().unwrap().open(Arc::clone(&schema)).await.unwrap()
}

#[test]
fn transforms_give_the_partitions_that_the_specification_says() {
    let scratch = Scratch::new();
    scratch.write(
        "in/0.csv",
        "id,name,at,n\n34,iceberg,2017-11-16 22:31:08,1\n-1,\"\",1969-12-31 23:59:59,2\n,,,3\n",
    );
    for (wrong, word) in [
        ("day(id)", "cannot partition"),
        ("bucket(0,id)", "no transform"),
        ("day(at),hour(at)", "twice"),
        ("bucket(4", "no column"),
    ] {
        scratch.fails(&run_with(&["--partition-by", wrong]), 2, &[word]);
    }
    scratch.fails(&run_with(&["--partition-by-time", "day"]), 2, &["hour(ts)"]);
    scratch.succeeds(&run_with(&[
        "--partition-by",
        "bucket(16,id),truncate(10, id),truncate(3,name),hour(at)",
    ]));

    let files = visible(&read_files(&scratch.path("out")));
    let null = partwise::partition::NULL_VALUE;
    assert_eq!(
        Vec::from_iter(
            files.keys().map(|name| name.rsplit_once('/').unwrap().0.replace(null, "NULL"))
        ),
        [
            // The specification gives 2017239379 as the hash of 34.
            "data/id_bucket_16=3/id_trunc_10=30/name_trunc_3=ice/at_hour=2017-11-16-22",
            "data/id_bucket_16=8/id_trunc_10=-10/name_trunc_3=/at_hour=1969-12-31-23",
            "data/id_bucket_16=NULL/id_trunc_10=NULL/name_trunc_3=NULL/at_hour=NULL",
        ]
    );
    scratch
        .write("new.csv", "id,name,at\n34,icy,2017-11-16 22:00:00\n34,ices,2017-11-16 22:00:00\n");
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
    scratch.succeeds(&["drop", "out", "--where", "at_hour < '2000'"]);
    assert_eq!(scratch.select("SELECT name FROM t WHERE id IS NOT NULL"), ["ices", "icy"]);
}

#[tokio::test]
async fn two_jobs_that_add_columns_at_once_give_each_its_own_id() {
    let scratch = Scratch::new();
    let batches = [
        record_batch!(("n", Int64, [1]), ("a", Utf8, ["a"])).unwrap(),
        record_batch!(("n", Int64, [2]), ("b", Utf8, ["b"])).unwrap(),
    ];
    let sessions = [
        open(&scratch, "one", batches[0].schema()).await,
        open(&scratch, "two", batches[1].schema()).await,
    ];
    for (session, batch) in sessions.into_iter().zip(batches) {
        session.write(batch).await.unwrap();
        session.finish("").await.unwrap();
    }
    assert_eq!(
        column_ids(&scratch),
        [("n", 1), ("a", 2), ("b", 3)].map(|(name, id)| (name.into(), id)).into()
    );
    assert_eq!(scratch.select("SELECT * FROM t"), ["1,a,", "2,,b"]);
    assert_eq!(crate::support::staged(&scratch.path("out")), [""; 0]);
}

#[test]
fn a_wider_integer_changes_only_the_metadata_and_another_type_gets_a_new_id() {
    let scratch = Scratch::new();
    scratch.write("in/0.csv", "n\n1\n");
    scratch.succeeds(&run_with(&["--schema", "n SMALLINT"]));
    let first = visible(&read_files(&scratch.path("out")));
    scratch.write("in/1.csv", "n\n3000000000\n");
    scratch.succeeds(&run_with(&["--schema", "n BIGINT", "--accept-change"]));
    assert!(first.keys().all(|name| visible(&read_files(&scratch.path("out"))).contains_key(name)));
    assert_eq!(scratch.select("SELECT n FROM t"), ["1", "3000000000"]);

    scratch.write("in/2.csv", "n\n0.5\n");
    scratch.succeeds(&run_with(&["--schema", "n DOUBLE", "--accept-change"]));
    assert_eq!(column_ids(&scratch), [("n".into(), 2)].into());
    assert_eq!(scratch.select("SELECT n FROM t"), ["0.5", "1.0", "3000000000.0"]);
}

#[tokio::test]
async fn the_metadata_stays_small_however_many_commits_there_are() {
    let (scratch, batch) = (Scratch::new(), record_batch!(("n", Int64, [1])).unwrap());
    let mut session = open(&scratch, "default", batch.schema()).await;
    for position in 0..130 {
        session.write(batch.clone()).await.unwrap();
        session.commit(position.to_string()).await.unwrap();
    }
    drop(session);
    let out = scratch.path("out");
    let count = |ending: &str| {
        all_files(&out.join("metadata")).iter().filter(|name| name.ends_with(ending)).count()
    };
    let snapshots = metadata(&scratch)["snapshots"].as_array().unwrap().len();
    assert!((100..=111).contains(&snapshots), "{snapshots}");
    assert_eq!((count("-list.avro"), count(".metadata.json")), (snapshots, 101));
    assert_eq!(orphans(&read_files(&out)), [""; 0]);

    // Each statement has a marker, which goes once its job has.
    for _ in 0..4 {
        scratch.select("INSERT INTO t VALUES (2)");
    }
    let properties = metadata(&scratch)["properties"].clone();
    assert!(
        properties.as_object().unwrap().keys().filter(|key| key.contains("once.")).count() <= 2,
        "{properties}"
    );
    scratch.succeeds(&["vacuum", "out", "--older-than", "0s"]);
    assert_eq!(count("-list.avro"), 1);
    assert!(count(".avro") < 16, "the manifests have not been merged");
    assert_eq!(scratch.select("SELECT sum(n) FROM t"), ["138"]);
}

#[test]
fn a_column_that_was_renamed_is_never_read_by_its_old_name() {
    let scratch = Scratch::new();
    scratch.write("in/0.csv", "a,b\n1,2\n");
    scratch.succeeds(&RUN);
    let mut table = metadata(&scratch);
    let mut swapped = table["schemas"][0].clone();
    (swapped["schema-id"], swapped["fields"][0]["name"], swapped["fields"][1]["name"]) =
        (json!(1), json!("b"), json!("a"));
    table["schemas"].as_array_mut().unwrap().push(swapped);
    table["current-schema-id"] = json!(1);
    scratch.write("out/metadata/v3.metadata.json", table.to_string());

    scratch.write("in/1.csv", "a,b\n3,4\n");
    scratch.succeeds(&RUN);
    assert!(column_ids(&scratch).contains(&("a".into(), 2)));
    for command in [&["run", "out", "-o", "-"][..], &["compact", "out"]] {
        scratch.fails(command, 1, &["renamed"]);
    }
    table["format-version"] = json!(1);
    table["schema"] = table["schemas"][0].clone();
    scratch.write("out/metadata/v5.metadata.json", table.to_string());
    scratch.fails(&RUN, 1, &["format version 1"]);
}
