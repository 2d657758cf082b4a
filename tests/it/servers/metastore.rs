//! What Spark sees through a real Hive metastore.

use std::process::Command;
use std::sync::mpsc;

use super::{Run, SERVERS, installed, proxy, script, succeeds, unique};
use crate::support::{self, Scratch};

const ADDRESS: &str = "127.0.0.1:19083";
const METASTORE: &str = "thrift://127.0.0.1:19083";

/// The sorted rows of each statement.
fn spark(scratch: &Scratch, statements: &[String]) -> Vec<Vec<String>> {
    let mut python = Command::new(installed("spark/bin/python"));
    python.arg(script("spark_sql.py")).arg(METASTORE).args(statements);
    let output = python.current_dir(scratch.path("")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let printed = String::from_utf8(output.stdout).unwrap();
    printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// A way to the metastore that swallows each request to add partitions, and says when it has.
fn swallowing_proxy() -> (String, mpsc::Receiver<()>) {
    let (swallowed, heard) = mpsc::channel();
    let address = proxy::tcp(ADDRESS, move |request| {
        !request.contains("add_partitions") || swallowed.send(()).is_err()
    });
    (format!("thrift://{address}"), heard)
}

#[test]
#[ignore = "needs tests/services/run"]
fn spark_sees_new_partitions_and_columns_even_after_a_kill_before_registering() {
    let _servers = SERVERS.read();
    let (scratch, table, declared) = (Scratch::new(), unique("clicks"), unique("declared"));
    let out = "it's; 5%25 out";
    let start = |metastore: &str| {
        let run = ["run", "in", "-o", out, "--partition-by", "City,day"];
        Run::start(&scratch, &[&run[..], &["--metastore", metastore, "--table", &table]].concat())
    };
    let row = |id, city: &str, more: &str| {
        let nested = r#""tags":[{"Name":"x"}],"seen at":"2027-01-02T03:04:05Z""#;
        format!(r#"{{"id":{id},"City":{city},"day":"2027-01-02",{nested}{more}}}"#) + "\n"
    };
    scratch.write("in/1.jsonl", row(1, r#""a/b=5%""#, "") + &row(2, "null", ""));
    start(METASTORE).exits(0, &[]);
    let new = r#","new":true"#;
    scratch.write("in/2.jsonl", row(3, r#""Köln 1""#, new) + &row(4, "null", new));
    start(METASTORE).exits(0, &[]);

    scratch.write("in/3.jsonl", row(5, r#""late""#, ""));
    let (proxy, swallowed) = swallowing_proxy();
    let is_published = || support::parts(&scratch.path(out)).iter().any(|p| p.contains("late"));
    start(&proxy).until("it is registering", || swallowed.try_recv().is_ok() && is_published());
    start(METASTORE).exits(0, &[]);

    let select =
        |table| format!("SELECT id, city, day, tags[0].name, string(`seen at`), new FROM {table}");
    let ddl = succeeds(&scratch, &["ddl", out, "--table", &declared]).stdout;
    let repair = format!("MSCK REPAIR TABLE {declared}");
    let pruned = format!("SELECT id FROM {table} WHERE city = 'a/b=5%' AND day > DATE'2027-01-01'");
    let drop = format!("DROP TABLE {table}");
    let found = spark(&scratch, &[select(&table), pruned, ddl, repair, select(&declared), drop]);
    let expected = [
        "1|a/b=5%|2027-01-02|x|2027-01-02 03:04:05|NULL",
        "2|NULL|2027-01-02|x|2027-01-02 03:04:05|NULL",
        "3|Köln 1|2027-01-02|x|2027-01-02 03:04:05|True",
        "4|NULL|2027-01-02|x|2027-01-02 03:04:05|True",
        "5|late|2027-01-02|x|2027-01-02 03:04:05|NULL",
    ];
    assert_eq!(found[0], expected);
    assert_eq!(found[1], ["1"]);
    assert_eq!(found[4], expected);
    assert_eq!(support::rows(&scratch.path(out)).len(), 5, "dropping the table keeps the parts");
}

#[test]
#[ignore = "needs tests/services/run"]
fn another_outputs_table_or_a_missing_database_is_refused() {
    let _servers = SERVERS.read();
    let (scratch, table) = (Scratch::new(), unique("clicks"));
    let keys: String = (0..120).map(|key| format!("1,{key}\n")).collect();
    scratch.write("in.csv", format!("id,k\n{keys}"));
    let start = |out: &str, table: &str| {
        let run = ["run", "in.csv", "-o", out, "--partition-by", "k"];
        Run::start(&scratch, &[&run[..], &["--metastore", METASTORE, "--table", table]].concat())
    };
    start("first", &table).exits(0, &[]);
    start("second", &table).exits(1, &["it lies at", "first", "--table"]);
    start("third", "absent.clicks").exits(1, &["CREATE DATABASE absent"]);
}

#[test]
#[ignore = "needs tests/services/run"]
fn a_wider_type_reaches_the_metastore() {
    let _servers = SERVERS.read();
    let (scratch, table) = (Scratch::new(), unique("prices"));
    let run = [
        "run",
        "in",
        "-o",
        "out",
        "--partition-by",
        "k",
        "--metastore",
        METASTORE,
        "--table",
        &table,
    ];
    scratch.write("in/1.csv", "k,p\na,10\n");
    succeeds(&scratch, &run);
    scratch.write("in/2.csv", "k,p\nb,2.5\n");
    succeeds(&scratch, &[&run[..], &["--schema", "p DOUBLE", "--accept-change"]].concat());
    assert_eq!(spark(&scratch, &[format!("SELECT k, p FROM {table}")]), [["a|10.0", "b|2.5"]]);
}
