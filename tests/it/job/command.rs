//! The command's streams, signals and exit codes.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Stdio;

use super::eventually;
use crate::support::{Scratch, all_files, rows, staged};

fn with_rows() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("in.csv", "k,n\na,1\nb,2\n");
    scratch
}

#[test]
fn wrong_usage_exits_with_2_and_a_failure_with_1() {
    let scratch = with_rows();
    let run = |more: &[&'static str]| [&["run", "in.csv", "-o", "out"], more].concat();
    scratch.fails(&["run", "in.csv"], 2, &["--output"]);
    scratch.fails(&run(&["--sql", "SELEC 1"]), 2, &["--sql"]);
    scratch.fails(&run(&["--sql", "SELECT nope FROM input"]), 2, &["nope"]);
    scratch.fails(&run(&["--sql", "SELECT * FROM orders"]), 2, &["named input"]);
    scratch.fails(&run(&["--slide", "1s"]), 2, &["--window"]);
    scratch.fails(&run(&["--window", "0s"]), 2, &["--window"]);
    scratch.fails(&run(&["--session-gap", "1s"]), 2, &["GROUP BY window_start"]);
    scratch.fails(&["run", "missing.csv", "-o", "out"], 1, &["missing.csv"]);
    scratch.fails(&["status", "out"], 1, &["out"]);
    assert_eq!(all_files(&scratch.path("")), ["in.csv"]);
}

#[test]
fn results_go_to_stdout_and_the_summary_to_stderr() {
    let scratch = with_rows();
    let printed = scratch.succeeds(&["run", "in.csv", "-o", "-"]);
    assert_eq!((&*printed.stdout, &*printed.stderr), ("k,n\na,1\nb,2\n", ""));
    let json = scratch.succeeds(&["run", "in.csv", "-o", "-", "--format", "json"]).stdout;
    assert_eq!(json, "{\"k\":\"a\",\"n\":1}\n{\"k\":\"b\",\"n\":2}\n");
    assert_eq!(all_files(&scratch.path("")), ["in.csv"]);

    let echoed =
        scratch.succeeds(&["run", "in.csv", "-o", "out", "--partition-by", "k", "--print"]);
    assert_eq!(echoed.stdout, printed.stdout);
    assert!(echoed.stderr.starts_with("wrote 2 rows in 2 parts"), "{}", echoed.stderr);
    assert_eq!(rows(&scratch.path("out")), ["k=a/1", "k=b/2"]);
}

#[test]
fn a_reader_that_has_had_enough_ends_the_printing_quietly() {
    let scratch = Scratch::new();
    scratch.write("in.csv", format!("n\n{}", "123456789\n".repeat(300_000)));
    let mut child = scratch
        .command(&["run", "in.csv", "-o", "-"])
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    assert_eq!(BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap(), "n");
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), vec![]));
}

#[test]
fn the_commands_that_look_say_what_is_there() {
    let scratch = with_rows();
    let schema = scratch.succeeds(&["schema", "in.csv"]).stdout;
    assert!(
        ["k  STRING", "n  BIGINT", "| a | 1 |"].iter().all(|text| schema.contains(text)),
        "{schema}"
    );
    scratch.succeeds(&["run", "in.csv", "-o", "my-out", "--partition-by", "k"]);
    let status = scratch.succeeds(&["status", "my-out"]).stdout;
    assert!(
        ["job default: finished", "2 rows in 2 parts", "in.csv"]
            .iter()
            .all(|text| status.contains(text)),
        "{status}"
    );
    let json: serde_json::Value =
        serde_json::from_str(&scratch.succeeds(&["status", "my-out", "--json"]).stdout).unwrap();
    assert_eq!(json["jobs"][0]["finished"]["rows"], 2);
    assert!(scratch.succeeds(&["ddl", "my-out"]).stdout.contains("my_out"));
    assert!(scratch.succeeds(&["completions", "bash"]).stdout.contains("--partition-by"));
    scratch.write("one.sql", "\u{feff}SELECT 1 AS one;\r\n");
    assert_eq!(scratch.succeeds(&["sql", "-f", "one.sql"]).stdout, "one\n1\n");
    let help = scratch.succeeds(&["run", "--help"]).stdout;
    let place = |flag: &str| help.find(&format!("  {flag} ")).unwrap();
    assert!(
        place("--partition-by").max(place("--sql"))
            < place("--delimiter").min(place("--restart-delay"))
    );
}

#[cfg(unix)]
#[test]
fn a_stream_serves_metrics_keeps_others_out_and_stops_cleanly_on_a_signal() {
    for signal in ["-INT", "-TERM"] {
        let scratch = with_rows();
        let args =
            ["run", "in.csv", "-o", "out", "--follow", "--format", "json", "--mode", "overwrite"];
        let mut child = scratch
            .command(&[&args[..], &["--metrics", "127.0.0.1:0"]].concat())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
        let notice = lines.next().unwrap();
        let address = notice.split('/').nth(2).unwrap();
        eventually("the metrics", || {
            let (mut server, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
            server.write_all(b"GET /metrics HTTP/1.1\r\n\r\n").unwrap();
            server.read_to_string(&mut answer).unwrap();
            answer.contains("partwise_rows_held{name=\"default\"} 2\n")
        });
        assert!(lines.any(|line| line.contains("2 rows, visible in")));
        scratch.fails(&args, 3, &["default"]);
        assert!(scratch.succeeds(&["status", "out"]).stdout.contains("job default: running"));

        std::process::Command::new("kill")
            .args([signal, &child.id().to_string()])
            .status()
            .unwrap();
        assert_eq!(child.wait().unwrap().code(), Some(0));
        assert_eq!((rows(&scratch.path("out")).len(), staged(&scratch.path("out")).len()), (2, 0));
    }
}

#[test]
fn a_new_column_on_a_stream_reaches_later_parts_and_totals_go_on() {
    let scratch = Scratch::new();
    let sql = "SELECT *, sum(n) OVER (ROWS UNBOUNDED PRECEDING) AS total FROM input";
    let args = ["run", "-", "-o", "out", "--input-format", "json", "--sql", sql];
    let mut child =
        scratch.command(&args).stdin(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    writeln!(child.stdin.as_mut().unwrap(), r#"{{"n":1}}"#).unwrap();
    eventually("the first row", || rows(&scratch.path("out")).len() == 1);
    writeln!(child.stdin.as_mut().unwrap(), r#"{{"n":2,"note":"new"}}"#).unwrap();
    assert!(child.wait().unwrap().success());
    assert_eq!(rows(&scratch.path("out")), ["1|1", "2|new|3"]);
}

#[test]
fn what_would_mean_something_else_is_refused() {
    let scratch = Scratch::new();
    scratch.write("a.csv", "n\n1\n");
    let refused = |flags: &[&str], words| {
        scratch.fails(&[&["run", "a.csv", "-o", "-"], flags].concat(), 2, &[words])
    };
    for length in ["1month", "1M", "2 years"] {
        refused(&["--window", length], "no fixed length");
    }
    refused(&["--format", "parquet"], "cannot be printed");
    assert_eq!(refused(&["--sql", "selec 1"], "selec").stderr.matches("selec").count(), 1);
}
