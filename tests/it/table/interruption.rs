//! Inserts that fail, are cancelled, overlap or never end.

use std::sync::Arc;
use std::time::Duration;

use futures::channel::mpsc::{Sender, channel};
use futures::{SinkExt, StreamExt};
use parking_lot::Mutex;
use partwise::arrow::array::{Int64Array, RecordBatch};
use partwise::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use partwise::datafusion::catalog::streaming::StreamingTable;
use partwise::datafusion::error::{DataFusionError, Result};
use partwise::datafusion::execution::{SendableRecordBatchStream, TaskContext};
use partwise::datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use partwise::datafusion::physical_plan::streaming::PartitionStream;
use tokio::task::JoinHandle;

use super::Sql;
use crate::support::{all_files, parts, rows, staged};

/// Parts so small that a bounded insert soon has some staged.
const SMALL_PARTS: &str = "OPTIONS (format 'csv', output_header false, roll_size '512KiB')";

#[derive(Debug)]
struct Pipe(SchemaRef, Mutex<Option<futures::channel::mpsc::Receiver<Result<RecordBatch>>>>);

impl PartitionStream for Pipe {
    fn schema(&self) -> &SchemaRef {
        &self.0
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let batches = self.1.lock().take().unwrap().boxed();
        Box::pin(RecordBatchStreamAdapter::new(self.0.clone(), batches))
    }
}

/// A running statement whose input, a table with one column `n`, the test feeds.
struct Running {
    schema: SchemaRef,
    input: Sender<Result<RecordBatch>>,
    outcome: JoinHandle<Result<Vec<RecordBatch>>>,
}

impl Running {
    async fn start(sql: &Sql, statement: &str, input: &str, is_unbounded: bool) -> Self {
        let schema = Arc::new(Schema::new(vec![Field::new("n", DataType::Int64, true)]));
        let (sender, receiver) = channel(0);
        let pipe = Arc::new(Pipe(schema.clone(), Mutex::new(Some(receiver))));
        let table = StreamingTable::try_new(schema.clone(), vec![pipe]).unwrap();
        sql.context
            .register_table(input, Arc::new(table.with_infinite_table(is_unbounded)))
            .unwrap();
        let plan = sql.context.sql(&format!("{statement} SELECT * FROM {input}")).await.unwrap();
        Self { schema, input: sender, outcome: tokio::spawn(plan.collect()) }
    }

    /// Returns once the statement has taken the rows.
    async fn send(&mut self, numbers: impl IntoIterator<Item = i64>) {
        let numbers = Arc::new(Int64Array::from_iter_values(numbers));
        let batch = RecordBatch::try_new(self.schema.clone(), vec![numbers]).unwrap();
        self.input.send(Ok(batch)).await.unwrap();
    }

    async fn stage_something(&mut self, sql: &Sql) {
        for _ in 0..1000 {
            self.send(0..5000).await;
            if !staged(&sql.out()).is_empty() {
                return;
            }
        }
        panic!("nothing was staged");
    }

    async fn end(self) -> Result<Vec<RecordBatch>> {
        drop(self.input);
        self.outcome.await.unwrap()
    }

    async fn fail(mut self) {
        self.input.send(Err(DataFusionError::Execution("the input broke".into()))).await.unwrap();
        assert!(self.end().await.unwrap_err().to_string().contains("the input broke"));
    }
}

async fn eventually(condition: impl Fn() -> bool) {
    let wait = async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), wait).await.expect("it never happened");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failed_overwrite_publishes_nothing_deletes_nothing_and_leaves_nothing() {
    let sql = Sql::with_table("(n BIGINT)", SMALL_PARTS).await;
    sql.run("INSERT INTO t VALUES (-1)").await;
    let before = all_files(&sql.out());
    let mut insert = Running::start(&sql, "INSERT OVERWRITE t", "input", false).await;
    insert.stage_something(&sql).await;
    assert_eq!(sql.run("SELECT * FROM t").await, ["-1"]);
    insert.fail().await;
    assert_eq!(all_files(&sql.out()), before);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cancelled_insert_publishes_nothing_and_leaves_nothing() {
    let sql = Sql::with_table("(n BIGINT)", SMALL_PARTS).await;
    let mut insert = Running::start(&sql, "INSERT INTO t", "input", false).await;
    insert.stage_something(&sql).await;
    insert.outcome.abort();
    eventually(|| all_files(&sql.out()).is_empty()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn two_concurrent_inserts_both_land() {
    let sql = Sql::with_table("(n BIGINT)", SMALL_PARTS).await;
    let mut first = Running::start(&sql, "INSERT INTO t", "a", false).await;
    first.send(0..3000).await;
    let mut second = Running::start(&sql, "INSERT INTO t", "b", false).await;
    second.send(3000..6000).await;
    sql.run("INSERT INTO t VALUES (6000)").await;
    first.send([6001]).await;
    futures::try_join!(first.end(), second.end()).unwrap();
    let expected: Vec<_> = (0..6002).map(|n| n.to_string()).collect();
    assert!(sql.run("SELECT n FROM t ORDER BY n").await == expected);
    assert_eq!(staged(&sql.out()), [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn many_inserts_at_once_all_land() {
    let sql = Sql::with_table("(n BIGINT)", "").await;
    let inserts: Vec<_> = (0..10).map(|n| format!("INSERT INTO t VALUES ({n})")).collect();
    futures::future::join_all(inserts.iter().map(|insert| sql.run(insert))).await;
    assert_eq!(rows(&sql.out()).concat(), "0123456789");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_unbounded_insert_commits_at_each_interval() {
    let sql = Sql::with_table("(n BIGINT)", "OPTIONS (checkpoint_interval '20ms')").await;
    let mut insert = Running::start(&sql, "INSERT INTO t", "input", true).await;
    insert.send([1]).await;
    eventually(|| rows(&sql.out()) == ["1"]).await;
    insert.send([2]).await;
    eventually(|| rows(&sql.out()) == ["1", "2"]).await;
    assert_eq!(crate::support::render(&insert.end().await.unwrap()), ["2"]);
    assert_eq!(parts(&sql.out()).len(), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_unbounded_insert_keeps_what_it_read_when_it_is_dropped_or_its_input_fails() {
    let sql = Sql::with_table("(n BIGINT)", "OPTIONS (checkpoint_interval '1h')").await;
    let mut dropped = Running::start(&sql, "INSERT INTO t", "a", true).await;
    dropped.send([1]).await;
    dropped.outcome.abort();
    eventually(|| rows(&sql.out()) == ["1"]).await;
    let mut failed = Running::start(&sql, "INSERT INTO t", "b", true).await;
    failed.send([2]).await;
    failed.fail().await;
    assert_eq!(rows(&sql.out()), ["1", "2"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_unbounded_insert_marks_a_partition_once_event_time_has_passed_it() {
    let options = "OPTIONS (checkpoint_interval '20ms', partition_by_time 'day', success_file true,
        event_time 'to_timestamp_seconds(n)', max_delay '10s')";
    let sql = Sql::with_table("(n BIGINT)", options).await;
    let markers =
        || Vec::from_iter(all_files(&sql.out()).into_iter().filter(|f| f.ends_with("_SUCCESS")));
    let mut insert = Running::start(&sql, "INSERT INTO t", "input", true).await;
    insert.send([5, 86_405]).await;
    eventually(|| parts(&sql.out()).len() == 2).await;
    assert_eq!(markers(), [""; 0]);
    insert.send([86_415]).await;
    eventually(|| markers() == ["dt=1970-01-01/_SUCCESS"]).await;
    insert.end().await.unwrap();
}

#[tokio::test]
async fn an_unbounded_overwrite_is_refused() {
    let sql = Sql::with_table("(n BIGINT)", "").await;
    let insert = Running::start(&sql, "INSERT OVERWRITE t", "input", true).await;
    assert!(insert.end().await.unwrap_err().to_string().contains("an input that ends"));
}
