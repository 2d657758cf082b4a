//! No statement loses a row or changes a value without an error.

use std::sync::Arc;

use partwise::arrow::array::{RecordBatch, record_batch};
use partwise::job::{Job, JobOptions};
use partwise::sink::{FileSink, SinkOptions};
use partwise::source::{BatchSource, Source};
use partwise::table::SourceTable;

use super::Sql;
use crate::support::{Scratch, rows};

fn sink(scratch: &Scratch) -> FileSink {
    FileSink::new(scratch.path("out").to_str().unwrap(), SinkOptions::default()).unwrap()
}

fn number(n: i64) -> RecordBatch {
    record_batch!(("n", Int64, [n])).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn an_overwrite_of_a_table_with_itself_keeps_what_is_published_meanwhile() {
    let sql = Sql::with_table("(n BIGINT)", "").await;
    sql.run("INSERT INTO t VALUES (1)").await;
    sql.create("same", "", "").await.unwrap();
    let overwrite = sql.context.sql("INSERT OVERWRITE t SELECT n * 10 FROM same").await.unwrap();
    let plan = overwrite.create_physical_plan().await.unwrap();
    sql.run("INSERT INTO t VALUES (2)").await;
    partwise::datafusion::physical_plan::collect(plan, sql.context.task_ctx()).await.unwrap();
    assert_eq!(rows(&sql.out()), ["10", "2"]);
}

#[tokio::test]
async fn nor_does_it_drop_a_column_that_is_newer_than_its_declaration() {
    let sql = Sql::with_table("(n BIGINT)", "").await;
    sql.create("wider", "(n BIGINT, extra STRING)", "").await.unwrap();
    sql.run("INSERT INTO wider VALUES (1, 'kept')").await;
    sql.fails("INSERT OVERWRITE t SELECT * FROM t", "\"extra\"").await;
    sql.create("dropping", "(n BIGINT)", "OPTIONS (accept_change 'true')").await.unwrap();
    sql.run("INSERT OVERWRITE dropping SELECT * FROM t").await;
    assert_eq!(rows(&sql.out()), ["1"]);
}

#[tokio::test]
async fn a_declared_type_that_cannot_hold_a_stored_value_fails_the_query() {
    let sql = Sql::with_table("(p DOUBLE)", "").await;
    sql.create("narrow", "(p BIGINT)", "").await.unwrap();
    sql.run("INSERT INTO t VALUES (2)").await;
    assert_eq!(sql.run("SELECT p FROM narrow WHERE p = 2").await, ["2"]);
    sql.run("INSERT INTO t VALUES (2.5)").await;
    sql.fails("SELECT p FROM narrow", "cannot be kept as Int64").await;
}

#[test]
fn an_instant_in_a_directory_name_reads_back_or_is_refused() {
    let scratch = Scratch::new();
    // The clocks go back in Berlin at 01:00 UTC on that day.
    scratch.write("in/a.csv", "ts,n\n2026-01-01T00:00:00Z,1\n2026-10-25T00:30:00Z,2\n");
    let run = |zone| ["run", "in", "-o", "out", "--partition-by", "ts", "--time-zone", zone];
    scratch.succeeds(&run("Europe/Berlin"));
    for columns in ["", "(n BIGINT, ts TIMESTAMP)"] {
        let select = format!(
            "CREATE EXTERNAL TABLE t {columns} STORED AS PARTWISE LOCATION 'out';
             SELECT n, to_unixtime(ts) AS s FROM t ORDER BY n"
        );
        assert_eq!(scratch.succeeds(&["sql", &select]).stdout, "n,s\n1,1767225600\n2,1792888200\n");
    }
    scratch.write("in/b.csv", "ts,n\n2026-10-25T01:30:00Z,3\n");
    scratch.fails(&run("Europe/Berlin"), 1, &["b.csv line 2", "clocks go back"]);
    scratch.fails(&run("UTC"), 1, &["--time-zone Europe/Berlin"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_input_table_gives_each_value_or_an_error() {
    let sql = Sql::new();
    let declare = |name: &str| {
        let folder = sql.scratch.path(name);
        format!(
            "CREATE EXTERNAL TABLE {name} STORED AS PARTWISE_INPUT LOCATION '{}'",
            folder.display()
        )
    };
    sql.scratch.write("grows/a.csv", "n\n1\n");
    sql.run(&declare("grows")).await;
    for value in ["1.5", "abc"] {
        sql.scratch.write("grows/b.csv", format!("n\n{value}\n"));
        sql.fails("SELECT n FROM grows", "b.csv line 2").await;
    }
    let integers: String = (0..1_000_000).map(|n| format!("{n}\n")).collect();
    sql.scratch.write("long/a.csv", format!("n\n{integers}0.12345678901234567891\n"));
    sql.run(&declare("long")).await;
    assert_eq!(
        sql.run("SELECT n FROM long WHERE n > 0 AND n < 1").await,
        ["0.12345678901234567891"]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_source_that_panics_fails_an_overwrite() {
    let sql = Sql::with_table("(n BIGINT)", "").await;
    sql.run("INSERT INTO t VALUES (-1)").await;
    let source = || {
        let batches =
            (0..5).map(|n| if n == 3 { panic!("the producer has a bug") } else { number(n) });
        Ok(Box::new(BatchSource::new(number(0).schema(), batches)) as Box<dyn Source>)
    };
    sql.context.register_table("input", Arc::new(SourceTable::new(source).await.unwrap())).unwrap();
    sql.fails("INSERT OVERWRITE t SELECT * FROM input", "panicked").await;
    assert_eq!(rows(&sql.out()), ["-1"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_producer_that_panics_fails_the_job() {
    let scratch = Scratch::new();
    let (sender, source) = BatchSource::channel(number(0).schema());
    let producer = std::thread::spawn(move || {
        sender.send(number(1)).unwrap();
        panic!("the producer has a bug");
    });
    assert!(producer.join().is_err());
    let error = Job::new(source, sink(&scratch), JobOptions::default()).run().await.unwrap_err();
    assert!(error.message().contains("panicked"), "{error}");
    assert_eq!(rows(&scratch.path("out")), [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_batch_source_matches_columns_by_name() {
    let scratch = Scratch::new();
    let first = record_batch!(("a", Int64, [1]), ("b", Int64, [2])).unwrap();
    let second = record_batch!(("b", Int64, [4]), ("a", Int64, [3])).unwrap();
    let source = BatchSource::new(first.schema(), [first, second]);
    Job::new(source, sink(&scratch), JobOptions::default()).run().await.unwrap();
    assert_eq!(rows(&scratch.path("out")), ["1|2", "3|4"]);
}
