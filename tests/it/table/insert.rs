use std::sync::Arc;

use partwise::arrow::datatypes::{DataType, Field, Schema};
use partwise::datafusion::dataframe::DataFrameWriteOptions;
use partwise::object_store::memory::InMemory;
use partwise::sink::{FileSink, SinkOptions};
use partwise::store::Store;
use partwise::table::SinkTable;

use super::Sql;
use crate::support::{all_files, parts, read_parquet, render, rows, staged};

const COLUMNS: &str = "(k STRING, n BIGINT)";
const BY_K: &str = "PARTITIONED BY (k)";

#[tokio::test]
async fn an_insert_publishes_its_rows_in_the_declared_column_order_and_counts_them() {
    let sql = Sql::with_table(COLUMNS, BY_K).await;
    assert_eq!(sql.run("INSERT INTO t VALUES ('a', 1), ('b', 2), ('a', 3)").await, ["3"]);
    assert_eq!(sql.run("INSERT INTO t (n, k) VALUES (4, 'b')").await, ["1"]);
    assert_eq!(sql.run("INSERT INTO t SELECT 'c', 5 WHERE false").await, ["0"]);
    assert_eq!(rows(&sql.out()), ["k=a/1", "k=a/3", "k=b/2", "k=b/4"]);
    assert_eq!(staged(&sql.out()), [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn parallel_inputs_share_one_commit_and_one_part_in_each_directory() {
    let sql = Sql::with_table("(k BIGINT, n BIGINT)", BY_K).await;
    let insert = "INSERT INTO t SELECT DISTINCT value % 3, value FROM range(30000)";
    let plan = sql.run(&format!("EXPLAIN ANALYZE {insert}")).await.concat();
    for said in ["inputs=4", "rows_written=30", "parts_written=3", "bytes_written="] {
        assert!(plan.contains(said), "{said} is not in: {plan}");
    }
    let mut expected: Vec<_> = (0..30000).map(|n| format!("k={}/{n}", n % 3)).collect();
    expected.sort();
    assert_eq!(rows(&sql.out()), expected);
    assert_eq!(parts(&sql.out()).len(), 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sorted_input_keeps_its_order_even_by_a_column_that_is_not_stored() {
    let sql = Sql::with_table("(n BIGINT)", "").await;
    let numbers = "(SELECT DISTINCT value, -value AS rank FROM range(40000))";
    sql.run(&format!("INSERT INTO t SELECT value FROM {numbers} ORDER BY rank")).await;
    let [part] = &parts(&sql.out())[..] else { panic!("one part was expected") };
    let expected: Vec<_> = (0..40000).rev().map(|n| n.to_string()).collect();
    assert!(render(&read_parquet(&sql.out().join(part))) == expected);
}

#[tokio::test]
async fn a_large_insert_rolls_at_the_target_size() {
    let sql = Sql::with_table("(n STRING)", "OPTIONS (roll_size '64KiB', memory '16MiB')").await;
    sql.run("INSERT INTO t SELECT md5(CAST(value AS STRING)) FROM range(150000)").await;
    assert!(parts(&sql.out()).len() > 1);
    assert_eq!(sql.run("SELECT count(*), count(DISTINCT n) FROM t").await, ["150000|150000"]);
}

#[tokio::test]
async fn overwrite_replaces_everything_or_only_the_partitions_that_got_rows() {
    let sql = Sql::with_table(COLUMNS, BY_K).await;
    sql.create(
        "some",
        "(k STRING, n BIGINT)",
        "PARTITIONED BY (k) OPTIONS (mode 'overwrite-partitions')",
    )
    .await
    .unwrap();
    sql.run("INSERT INTO t VALUES ('a', 1), ('b', 2)").await;
    sql.run("INSERT INTO \"some\" VALUES ('a', 3)").await;
    assert_eq!(rows(&sql.out()), ["k=a/1", "k=a/3", "k=b/2"]);
    sql.run("INSERT OVERWRITE \"some\" VALUES ('a', 4)").await;
    assert_eq!(rows(&sql.out()), ["k=a/4", "k=b/2"]);
    sql.run("INSERT OVERWRITE t SELECT k, n * 10 FROM t WHERE k = 'b'").await;
    assert_eq!(rows(&sql.out()), ["k=b/20"]);
    sql.run("INSERT OVERWRITE t SELECT * FROM t WHERE false").await;
    assert_eq!(rows(&sql.out()), [""; 0]);
}

#[tokio::test]
async fn write_table_matches_columns_by_name_in_any_store() {
    let sql = Sql::new();
    let store = Store::new(Arc::new(InMemory::new()), "sales".into());
    let sink =
        FileSink::with_store(store, SinkOptions::from_pairs([("partition_by", "k")]).unwrap());
    let fields = [("k", DataType::Utf8View), ("n", DataType::Int64)];
    let schema = Schema::new(fields.map(|(name, kind)| Field::new(name, kind, true)).to_vec());
    let table = SinkTable::new(sink.unwrap(), Arc::new(schema)).unwrap();
    sql.context.register_table("t", Arc::new(table)).unwrap();
    let write = async |query: &str| {
        let rows = sql.context.sql(query).await.unwrap();
        rows.write_table("t", DataFrameWriteOptions::new()).await.map_err(|e| e.to_string())
    };
    write("SELECT 1 AS n, 'a/b' AS k").await.unwrap();
    assert!(write("SELECT 1.5 AS n, 'a' AS k").await.unwrap_err().contains("\"n\" is Float64"));
    assert!(write("SELECT 1 AS n").await.unwrap_err().contains("no column \"k\""));
    assert!(write("SELECT 1 n, 'a' k, 2 x").await.unwrap_err().contains("no column \"x\""));
    assert_eq!(sql.run("SELECT * FROM t").await, ["a/b|1"]);
}

#[tokio::test]
async fn options_have_the_names_of_the_commands_flags() {
    let options = "OPTIONS (format 'csv', 'output-delimiter' ';', OUTPUT_HEADER false, prefix 'x',
        partition_by_time 'day', event_time 'to_timestamp_millis(ms)', time_zone 'Asia/Tokyo',
        success_file true)";
    let sql = Sql::with_table("(n BIGINT DEFAULT 7, ms BIGINT)", options).await;
    sql.run("INSERT INTO t (ms) VALUES (82800000)").await;
    assert_eq!(rows(&sql.out()), ["dt=1970-01-02/7;82800000"]);
    assert!(parts(&sql.out())[0].starts_with("dt=1970-01-02/x-"));
    assert!(all_files(&sql.out()).contains(&"dt=1970-01-02/_SUCCESS".into()));
}

#[tokio::test]
async fn a_wrong_declaration_is_refused_at_once() {
    let sql = Sql::new();
    for (columns, clauses, words) in [
        (COLUMNS, "OPTIONS (rol_size '1MB')", "roll-size"),
        (COLUMNS, "OPTIONS (checkpoint_interval 'soon')", "500ms"),
        (COLUMNS, "OPTIONS (roll_idle '1s')", "checkpoint_interval"),
        (COLUMNS, "PARTITIONED BY (x)", "no column \"x\""),
        (COLUMNS, "WITH ORDER (n)", "ORDER BY"),
        ("(at TIME)", "", "column \"at\""),
        ("", "", "list the columns"),
    ] {
        let error = sql.create("t", columns, clauses).await.unwrap_err().to_string();
        assert!(error.contains(words), "{words:?} is not in: {error}");
    }
    assert!(!sql.out().exists());
}

#[tokio::test]
async fn an_insert_never_mixes_parts_that_readers_could_not_take_together() {
    let sql = Sql::with_table(COLUMNS, BY_K).await;
    sql.run("INSERT INTO t VALUES ('a', 1)").await;
    for (name, columns, clauses, words) in [
        ("a", "(k STRING, n DOUBLE)", BY_K, "\"n\" is BIGINT in the output, but DOUBLE"),
        ("b", COLUMNS, "", "is partitioned by"),
        ("c", COLUMNS, "PARTITIONED BY (k) OPTIONS (format 'json')", "Parquet"),
    ] {
        sql.create(name, columns, clauses).await.unwrap();
        sql.fails(&format!("INSERT INTO {name} VALUES ('a', 2)"), words).await;
    }
    assert_eq!(rows(&sql.out()), ["k=a/1"]);
    sql.run("INSERT OVERWRITE c VALUES ('a', 2)").await;
    sql.create("now", "", "").await.unwrap();
    assert_eq!(sql.run("SELECT * FROM now").await, ["2|a"]);
}

#[tokio::test]
async fn not_null_is_enforced() {
    let sql = Sql::with_table("(n BIGINT NOT NULL)", "").await;
    sql.fails("INSERT INTO t SELECT nullif(value, 1) FROM range(3)", "'n'").await;
    assert_eq!(rows(&sql.out()), [""; 0]);
}
