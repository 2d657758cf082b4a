//! Jobs on a real scheduler and two executor processes.
//!
//! - `PARTWISE_MINIO=http://127.0.0.1:19000` keeps input and output in that server's bucket `test`.
//! - `PARTWISE_COMMAND=/path/to/partwise` also compares results with that command's.

mod support;

use std::collections::BTreeMap;
use std::fmt::Write;

use datafusion::prelude::{CsvReadOptions, SessionContext};
use partwise::ErrorKind;
use partwise_ballista::{Cluster, Output};

use self::support::{SECRET, TestCluster, assert_rows};

const COUNTRIES: [&str; 5] = ["de", "fr", "jp", "us", "br"];

/// Parts so small that a task stages several before it ends.
const SMALL_PARTS: [&str; 6] =
    ["--partition-by", "country", "--roll-size", "64KiB", "--memory", "2MiB"];

/// A row with values that DataFusion's own CSV scan would change.
struct Order {
    id: u64,
    country: &'static str,
    zip: String,
    note: String,
    amount: i64,
}

/// Writes four files, of which one has its columns in another order.
fn orders(cluster: &TestCluster, rows_in_a_file: u64) -> Vec<Order> {
    let mut orders = Vec::new();
    for file in 0..4 {
        let mut text = String::from(match file {
            2 => "Amount,note,zip,country,id\n",
            _ => "id,country,zip,note,Amount\n",
        });
        for id in file * rows_in_a_file..(file + 1) * rows_in_a_file {
            let (country, zip) = (COUNTRIES[id as usize % 5], format!("{:03}", id % 11));
            let note = format!("{:x},\nsecond line", id.wrapping_mul(0x9e37_79b9_7f4a_7c15));
            let amount = (id * 7919 % 1000) as i64 - 300;
            match file {
                2 => writeln!(text, "{amount},\"{note}\",{zip},{country},{id}").unwrap(),
                _ => writeln!(text, "{id},{country},{zip},\"{note}\",{amount}").unwrap(),
            }
            orders.push(Order { id, country, zip, note, amount });
        }
        // The last name, taken for a glob, would match the first file.
        cluster.put(&format!("in/{}.csv", ["0", "1", "2", "[0]"][file as usize]), text);
    }
    cluster.put("in/empty.csv", "");
    orders
}

fn by_country(orders: &[Order]) -> Vec<String> {
    let row =
        |o: &Order| format!("country={}|{}|{}|{}|{}", o.country, o.id, o.zip, o.note, o.amount);
    orders.iter().map(row).collect()
}

fn assert_as_on_one_machine(cluster: &TestCluster, flags: &[&str]) {
    if let Ok(partwise) = std::env::var("PARTWISE_COMMAND") {
        cluster.run_with(&partwise, "one-machine", flags).exits(0);
        assert_rows(&cluster.rows("out"), cluster.rows("one-machine"));
        assert_eq!(cluster.columns("out"), cluster.columns("one-machine"));
    }
}

#[test]
fn a_copy_keeps_every_value_and_gives_each_directory_one_file() {
    let cluster = TestCluster::start();
    let (orders, flags) = (orders(&cluster, 2_000), ["--partition-by", "Country"]);
    cluster.run("out", &flags).exits(0);

    assert_rows(&cluster.rows("out"), by_country(&orders));
    assert_eq!(Vec::from_iter(cluster.parts_by_directory("out").into_values()), [1; 5]);
    assert_eq!(cluster.staged("out"), [""; 0]);
    assert_as_on_one_machine(&cluster, &flags);
    for server in cluster.executors.iter().chain(&cluster.scheduler) {
        assert!(!server.log().contains(SECRET));
    }
    for executor in &cluster.executors {
        assert!(executor.log().contains("a task has staged all"), "both executors write");
    }
}

#[test]
fn an_aggregation_equals_the_result_of_one_machine() {
    let cluster = TestCluster::start();
    let mut groups = BTreeMap::<_, (u64, i64)>::new();
    for order in orders(&cluster, 2_000) {
        let (count, total) = groups.entry((order.country, order.zip)).or_default();
        (*count, *total) = (*count + 1, *total + order.amount * 2);
    }
    let sql =
        "SELECT country, zip, count(*) AS n, sum(amount * 2) AS amount FROM input GROUP BY 1, 2";
    let flags = ["--sql", sql, "--partition-by", "country"];
    cluster.run("out", &flags).exits(0);

    let row = |((country, zip), (count, total))| format!("country={country}|{zip}|{count}|{total}");
    assert_rows(&cluster.rows("out"), groups.into_iter().map(row).collect());
    assert_as_on_one_machine(&cluster, &flags);
}

#[test]
fn a_table_gets_one_commit_for_each_job_and_keeps_its_partitioning() {
    let cluster = TestCluster::start();
    let total = orders(&cluster, 500).len();
    for (format, log) in [("delta", "_delta_log/"), ("iceberg", ".metadata.json")] {
        cluster.run(format, &["--table-format", format, "--partition-by", "country"]).exits(0);
        let sql = "SELECT country, max(id) AS id FROM input GROUP BY 1";
        cluster.run(format, &["--sql", sql, "--job", "more", "--mode", "append"]).exits(0);

        // The first creates the table.
        let files = cluster.files(format);
        assert_eq!(files.iter().filter(|name| name.contains(log)).count(), 3, "{files:?}");
        let rows = cluster.rows(format);
        assert_eq!(rows.len(), total + COUNTRIES.len());
        assert!(rows.iter().all(|row| row.contains("country=")));
        assert_eq!(cluster.staged(format), [""; 0]);
    }
}

#[test]
fn every_row_is_there_once_after_an_executor_is_killed_in_mid_write() {
    let mut cluster = TestCluster::start();
    let orders = orders(&cluster, 40_000);
    let client = cluster.run("out", &SMALL_PARTS);
    let victim = cluster.executor_in_mid_write();
    cluster.executors[victim].kill();
    assert_ne!(cluster.staged("out"), [""; 0]);
    assert_eq!(cluster.parts("out"), [""; 0]);

    client.exits(0);
    assert_rows(&cluster.rows("out"), by_country(&orders));
    assert_eq!(cluster.staged("out"), [""; 0]);
}

#[test]
fn the_same_command_finishes_the_job_of_a_killed_client_once() {
    let cluster = TestCluster::start();
    let orders = orders(&cluster, 40_000);
    let mut client = cluster.run("out", &SMALL_PARTS);
    cluster.executor_in_mid_write();
    client.kill();
    assert_ne!(cluster.staged("out"), [""; 0]);
    assert_eq!(cluster.parts("out"), [""; 0]);

    cluster.run("out", &SMALL_PARTS).exits(0);
    assert_rows(&cluster.rows("out"), by_country(&orders));
    let parts = cluster.parts("out");
    assert!(cluster.run("out", &SMALL_PARTS).exits(0).contains("nothing new"));
    assert_eq!(cluster.parts("out"), parts);
    assert_eq!(cluster.staged("out"), [""; 0]);
}

#[test]
fn a_finished_job_is_not_mistaken_for_one_with_other_files_or_options() {
    let cluster = TestCluster::start();
    cluster.put("in/a.csv", "n,k\n1,a\n2,a\n");
    cluster.run("out", &[]).exits(0);
    assert!(cluster.run("out", &["--partition-by", "k"]).exits(1).contains("has run before"));
    assert!(cluster.run("out", &["--sql", "SELECT n FROM input"]).exits(1).contains("its query"));
    cluster.put("in/b.csv", "n,k\n3,b\n");
    assert!(cluster.run("out", &[]).exits(1).contains("its input"));
    assert!(cluster.run("out", &["--mode", "append"]).exits(1).contains("its input"));
    assert_eq!(cluster.rows("out"), ["|1|a", "|2|a"]);

    cluster.run("out", &["--mode", "overwrite"]).exits(0);
    assert_eq!(cluster.rows("out"), ["|1|a", "|2|a", "|3|b"]);
    cluster.put("in/b.csv", "n,k\n4,b\n");
    assert!(cluster.run("out", &[]).exits(1).contains("its input"));
}

#[test]
fn a_late_value_widens_its_column_and_is_not_changed() {
    let cluster = TestCluster::start();
    let rows: String = (0..100_000).map(|n| format!("{},{:x<60}\n", n % 1000, "")).collect();
    cluster.put("in/a.csv", format!("code,filler\n{rows}007,last\n"));
    let flags =
        ["--sql", "SELECT code, count(*) AS n FROM input WHERE code IN ('7', '007') GROUP BY 1"];
    assert!(cluster.run("out", &flags).exits(0).contains("whether other types hold it"));
    assert_eq!(cluster.rows("out"), ["|007|1", "|7|100"]);
    assert!(cluster.run("out", &flags).exits(0).contains("nothing new"));
}

#[test]
fn a_value_that_cannot_be_kept_fails_the_job_and_nothing_shows() {
    let cluster = TestCluster::start();
    cluster.put("in/a.csv", format!("n,price\n{},1\n", i64::MAX));
    cluster.put("in/b.csv", "n,price\n1,2\n1,free\n");
    let said = cluster.run("out", &["--schema", "price BIGINT"]).exits(1);
    assert!(said.contains("b.csv line 3, column \"price\": \"free\" is not a BIGINT"), "{said}");
    for sql in [
        "SELECT sum(n) AS n FROM input",
        "SELECT n + 1 AS n FROM input",
        "SELECT a.n FROM input a JOIN input b ON a.n * 2 = b.n",
    ] {
        let said = cluster.run("out", &["--sql", sql]).exits(1);
        assert!(said.to_lowercase().contains("overflow"), "{said}");
    }
    assert_eq!(cluster.parts("out"), [""; 0]);
    assert_eq!(cluster.staged("out"), [""; 0]);
}

#[test]
fn rows_go_to_the_directory_of_their_time_and_a_sorted_result_stays_sorted() {
    let cluster = TestCluster::start();
    cluster.put("in/a.csv", "n,at\n1,2027-01-01T22:30:00Z\n4,2027-01-01T23:30:00Z\n");
    cluster.put("in/b.csv", "n,at\n3,2027-01-01T22:10:00Z\n2,2027-01-01T23:10:00Z\n");
    let flags = ["--partition-by-time=hour", "--event-time=AT", "--time-zone=Europe/Berlin"];
    cluster.run("out", &flags).exits(0);
    let expected = [("dt=2027-01-01/hour=23".into(), 1), ("dt=2027-01-02/hour=00".into(), 1)];
    assert_eq!(cluster.parts_by_directory("out"), BTreeMap::from(expected));
    assert_as_on_one_machine(&cluster, &flags);

    let sql = "SELECT n FROM input ORDER BY n DESC LIMIT 3";
    cluster.run("top", &["--format=csv", "--sql", sql]).exits(0);
    let [part] = &cluster.parts("top")[..] else { panic!("a sorted result is one file") };
    assert_eq!(cluster.get(&format!("top/{part}")), "n\n4\n3\n2\n");
}

#[test]
fn each_branch_of_a_union_is_read_once() {
    let cluster = TestCluster::start();
    cluster.put("in/a.csv", "n\n1\n");
    cluster.put("in/b.csv", "n\n2\n");
    let sql = "SELECT n FROM input UNION ALL SELECT n + 10 FROM input UNION ALL SELECT 99";
    cluster.run("out", &["--sql", sql]).exits(0);
    assert_eq!(cluster.rows("out"), ["|1", "|11", "|12", "|2", "|99"]);
    cluster.run("none", &["--sql", "SELECT n FROM input WHERE false"]).exits(0);
    assert_eq!(cluster.rows("none"), [""; 0]);
}

#[test]
fn a_data_frame_is_written_once_for_each_version() {
    let test = TestCluster::start();
    let cluster = Cluster::new(&test.address).unwrap();
    let options = [test.store_options(), vec![("partition_by", "k")]].concat();
    let output = Output::new(&test.location("out"), options).unwrap();
    assert!(!format!("{output:?}").contains(SECRET));
    let csv = test.scratch.path().join("zips.csv").display().to_string();
    std::fs::write(&csv, "zip,k\n007,a\n").unwrap();
    test.runtime.block_on(async {
        let context = SessionContext::new();
        let stock_csv = context.read_csv(csv, CsvReadOptions::new()).await.unwrap();
        let refusal = cluster.write(stock_csv, "v1", &output).await.unwrap_err();
        assert!(refusal.message().contains("can change values"), "{refusal}");

        let sql = "SELECT * FROM (VALUES (1, 'a'), (2, 'b')) AS t(n, k)";
        let frame = context.sql(sql).await.unwrap();
        assert_eq!(cluster.write(frame.clone(), "v1", &output).await.unwrap().rows, 2);
        assert_eq!(cluster.write(frame.clone(), "v1", &output).await.unwrap().rows, 0);
        let refusal = cluster.write(frame, "v2", &output).await.unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::Conflict);
    });
    assert_eq!(test.rows("out"), ["k=a|1", "k=b|2"]);
}

#[test]
fn what_a_cluster_cannot_do_is_refused_with_a_reason() {
    let cluster = TestCluster::without_servers();
    cluster.put("in/a.csv", "n,k\n1,a\n");
    let running = "SELECT sum(n) OVER (PARTITION BY k ROWS UNBOUNDED PRECEDING) AS s FROM input";
    for (flags, code, reason) in [
        (&["--follow"][..], 2, "bounded"),
        (&["--sql", running], 2, "needs an ORDER BY"),
        (&["--sql", "DROP TABLE input"], 2, "not supported"),
        (&["--partition-by", "nation"], 2, "there is no column \"nation\""),
        (&["--partition-by-time", "day", "--event-time", "n"], 2, "not a time"),
        (&["--restart-attempts", "0"], 1, "check the scheduler"),
    ] {
        let said = cluster.run("out", flags).exits(code);
        assert!(said.contains(reason), "{flags:?}: {said}");
    }
    assert_eq!(cluster.parts("out"), [""; 0]);
}
