use super::Sql;
use crate::support::parts;

const BY_K: &str = "PARTITIONED BY (k)";

#[tokio::test]
async fn select_sees_each_insert_at_once_and_nothing_but_finished_parts() {
    let clauses = "PARTITIONED BY (k) OPTIONS (success_file true)";
    let sql = Sql::with_table("(k STRING, n BIGINT)", clauses).await;
    assert_eq!(sql.run("SELECT count(*) FROM t").await, ["0"]);
    sql.run("INSERT INTO t VALUES ('a', 1)").await;
    assert_eq!(sql.run("SELECT * FROM t").await, ["a|1"]);
    for stray in ["_SUCCESS", "README.md", "k=a/.x.parquet", "k=a/_x.parquet", "_tmp/k=a/x.parquet"]
    {
        sql.scratch.write(&format!("out/{stray}"), "not Parquet");
    }
    sql.run("INSERT INTO t VALUES ('b', 2)").await;
    assert_eq!(sql.run("SELECT n, k FROM t ORDER BY n").await, ["1|a", "2|b"]);
    assert_eq!(sql.run("SELECT count(*) FROM t").await, ["2"]);
}

#[tokio::test]
async fn filters_on_partition_columns_keep_other_directories_unread() {
    let sql = Sql::with_table("(a STRING, b INT, n BIGINT)", "PARTITIONED BY (a, b)").await;
    sql.run("INSERT INTO t VALUES ('x', 1, 1), ('x', 20, 2), ('7', 20, 3), (NULL, 3, 4)").await;
    for part in parts(&sql.out()).iter().filter(|part| part.starts_with("a=x/b=1/")) {
        std::fs::write(sql.out().join(part), "a read of this fails").unwrap();
    }
    for (filter, expected) in [
        ("b > 5", "23"),
        ("a = 'x' AND b <> 1 AND n > 0", "2"),
        ("a IS NULL OR b = 20", "234"),
        ("a <> 'x' AND CAST(a AS INT) = 7", "3"),
        ("a = 'none'", ""),
    ] {
        let found = sql.run(&format!("SELECT n FROM t WHERE {filter} ORDER BY n")).await;
        assert_eq!(found.concat(), expected, "{filter}");
    }
    sql.fails("SELECT n FROM t WHERE a = 'x'", "arquet").await;
}

#[tokio::test]
async fn partition_values_of_every_kind_read_back_and_can_be_filtered_by() {
    for (kind, values) in [
        ("STRING", &["a/b", "x=y", "5%", "a%2Fb", "Köln", "a b", "..", "NULL", "#1", "007"][..]),
        ("BIGINT", &["-9223372036854775808", "0"]),
        ("DOUBLE", &["1e300", "0.5", "NaN", "-inf"]),
        ("DECIMAL(38, 10)", &["-0.0000000001", "0", "12.5"]),
        ("BOOLEAN", &["true", "false"]),
        ("DATE", &["1969-12-31", "9999-12-31"]),
        ("TIMESTAMP", &["2027-01-02 03:04:05", "1969-12-31 23:59:59.12"]),
    ] {
        let sql = Sql::with_table(&format!("(k {kind}, spelt STRING)"), BY_K).await;
        let listed = values.iter().map(|value| format!("'{value}', ")).collect::<String>();
        let rows =
            format!("SELECT CAST(v AS {kind}) AS k, v FROM (SELECT unnest([{listed} NULL]) AS v)");
        sql.run(&format!("INSERT INTO t {rows}")).await;
        let same =
            format!("SELECT count(*) FROM t WHERE k IS NOT DISTINCT FROM CAST(spelt AS {kind})");
        assert_eq!(sql.run(&same).await, [(values.len() + 1).to_string()], "{kind}");
        let first = format!("SELECT spelt FROM t WHERE k = CAST('{}' AS {kind})", values[0]);
        assert_eq!(sql.run(&first).await, [values[0]]);
    }
}

#[tokio::test]
async fn every_format_reads_back_what_was_inserted() {
    let columns = "(k STRING, n INT, x DOUBLE, d DECIMAL(9, 2), \"a \"\"b\" STRING, b BYTEA,
        at TIMESTAMP(6), day DATE, flag BOOLEAN, list INT[], pair STRUCT<a INT, b STRING>)";
    let values = "VALUES
        ('a', 1, 1e-300, 1.5, '', X'00ff', '2027-01-02 03:04:05.5', '0001-01-01', true, [1, NULL],
            {a: 1, b: 'x,\"y'}),
        ('a', 2, CAST('NaN' AS DOUBLE), -3, 'NA', X'', '1800-01-01', NULL, false, [], NULL),
        ('b', 3, NULL, NULL, ' two\nlines; \"q\" ', NULL, NULL, NULL, NULL, NULL, NULL),
        (NULL, 4, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL)";
    for options in [
        "compression 'zstd'",
        "compat 'legacy-hive'",
        "format 'csv'",
        "format 'csv', output_header false, output_delimiter ';', output_null '\\N', compression 'gzip'",
        "format 'json', compression 'zstd', suffix '.data'",
    ] {
        let sql = Sql::with_table(columns, &format!("{BY_K} OPTIONS ({options})")).await;
        sql.run(&format!("CREATE TABLE expected {columns}")).await;
        sql.run(&format!("INSERT INTO expected {values}")).await;
        sql.run("INSERT INTO t SELECT * FROM expected").await;
        let expected = sql.run("SELECT * FROM expected ORDER BY n").await;
        assert_eq!(sql.run("SELECT * FROM t ORDER BY n").await, expected, "{options}");
        sql.create("found", "", "").await.unwrap();
        let query = "SELECT k, count(*) FROM found WHERE n < 4 GROUP BY k ORDER BY k";
        assert_eq!(sql.run(query).await, ["a|2", "b|1"], "{options}");
        assert_eq!(sql.run("SELECT count(*) FROM found").await, ["4"], "{options}");
    }
}

#[tokio::test]
async fn csv_rows_of_only_nulls_or_spaces_read_back() {
    for header in [true, false] {
        let options = format!("OPTIONS (format 'csv', output_header {header})");
        let sql = Sql::with_table("(n INT, w STRING)", &options).await;
        sql.run("INSERT INTO t VALUES (NULL, NULL), (NULL, ' ')").await;
        sql.run("INSERT INTO t VALUES (1, ' a')").await;
        let query = "SELECT n, length(w) FROM t ORDER BY 1, 2";
        assert_eq!(sql.run(query).await, ["1|2", "NULL|1", "NULL|NULL"], "header {header}");
        let sql = Sql::with_table("(w STRING)", &options).await;
        sql.run("INSERT INTO t VALUES (' ')").await;
        assert_eq!(sql.run("SELECT length(w) FROM t").await, ["1"], "header {header}");
    }
}

#[tokio::test]
async fn text_parts_read_back() {
    let sql = Sql::with_table("(word STRING)", "OPTIONS (format 'text')").await;
    sql.run("INSERT INTO t VALUES ('a,\"b'), ('007')").await;
    assert_eq!(sql.run("SELECT word FROM t").await, ["a,\"b", "007"]);
}

#[tokio::test]
async fn legacy_timestamps_far_from_1970_do_not_wrap() {
    let sql = Sql::with_table("(at TIMESTAMP(6))", "OPTIONS (compat 'legacy-hive')").await;
    sql.run("INSERT INTO t SELECT to_timestamp_micros(253402300799000000)").await;
    assert_eq!(sql.run("SELECT * FROM t").await, ["9999-12-31T23:59:59"]);
}

#[tokio::test]
async fn an_added_column_is_null_in_older_parts() {
    for format in ["parquet", "csv", "json"] {
        let options = format!("OPTIONS (format '{format}')");
        let sql = Sql::with_table("(n BIGINT, \"Word\" STRING)", &options).await;
        sql.run("INSERT INTO t VALUES (1, 'a')").await;
        sql.create("wider", "(extra DOUBLE, word STRING, n BIGINT)", &options).await.unwrap();
        sql.run("INSERT INTO wider VALUES (0.5, 'b', 2)").await;
        assert_eq!(sql.run("SELECT * FROM wider ORDER BY n").await, ["NULL|a|1", "0.5|b|2"]);
        assert_eq!(sql.run("SELECT * FROM t ORDER BY n").await, ["1|a", "2|b"]);
        sql.create("found", "", "").await.unwrap();
        let query = "SELECT n, \"Word\", extra FROM found ORDER BY n";
        assert_eq!(sql.run(query).await, ["1|a|NULL", "2|b|0.5"]);
    }
}

#[tokio::test]
async fn time_directories_are_columns_of_a_table_with_no_column_list() {
    let options = "OPTIONS (partition_by_time 'hour', event_time 'at')";
    let sql = Sql::with_table("(n BIGINT, at TIMESTAMP)", options).await;
    sql.run("INSERT INTO t VALUES (1, '2027-01-02 08:59:00'), (2, '2027-01-02 09:00:00')").await;
    assert_eq!(sql.run("SELECT n FROM t ORDER BY n").await, ["1", "2"]);
    sql.create("found", "", "").await.unwrap();
    assert_eq!(sql.run("SELECT n, dt FROM found WHERE hour = '09'").await, ["2|2027-01-02"]);
}

#[tokio::test]
async fn directories_with_no_column_name_are_read_too() {
    let sql = Sql::with_table("(n BIGINT)", "OPTIONS (partition_by_time '%Y-%m-%d--%H')").await;
    sql.run("INSERT INTO t VALUES (1)").await;
    assert!(parts(&sql.out())[0].contains("--"));
    assert_eq!(sql.run("SELECT * FROM t").await, ["1"]);
}
