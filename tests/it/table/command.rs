//! `partwise sql`.

use std::process::Stdio;

use crate::support::{Scratch, rows};

const OUT: &str = "CREATE EXTERNAL TABLE t STORED AS PARTWISE LOCATION 'out'";

#[test]
fn sql_reads_an_untidy_csv_and_writes_a_table() {
    let scratch = Scratch::new();
    scratch.write("in/a.csv", "\u{feff}Zip;Note\r\n0042;\"two\nlines\"\r\n");
    scratch.write("in/b.csv", "note;zip\nx;1300\n");
    scratch.write(
        "load.sql",
        "\u{feff}-- A comment; with a semicolon.\r
        CREATE EXTERNAL TABLE input STORED AS partwise_input LOCATION 'in';\r
        CREATE EXTERNAL TABLE t (note STRING) STORED AS partwise PARTITIONED BY (zip STRING) LOCATION 'out';
        INSERT INTO t SELECT note, ZIP FROM input;
        SELECT zip FROM t ORDER BY zip;",
    );
    assert_eq!(scratch.succeeds(&["sql", "-f", "load.sql"]).stdout, "count\n2\nzip\n0042\n1300\n");
    assert_eq!(rows(&scratch.path("out")), ["zip=0042/two\nlines", "zip=1300/x"]);
}

#[test]
fn the_output_of_a_job_is_a_table_with_no_column_list() {
    let scratch = Scratch::new();
    scratch.write("a.csv", "Id,Store Name\n1,a/b\n2,\n");
    scratch.succeeds(&["run", "a.csv", "-o", "out", "--partition-by", "store name"]);
    let statements = format!("{OUT}; INSERT INTO t VALUES (3, 'c'); SELECT * FROM t ORDER BY id");
    let printed = scratch.succeeds(&["sql", &statements]).stdout;
    assert_eq!(printed, "count\n1\nId,Store Name\n1,a/b\n2,\n3,c\n");
}

#[test]
fn a_failure_names_its_statement_and_ends_the_script() {
    let scratch = Scratch::new();
    let create = "CREATE EXTERNAL TABLE t (n BIGINT) STORED AS PARTWISE LOCATION 'out'";
    let overflow = "INSERT INTO t SELECT value * 9223372036854775807 FROM range(3)";
    let statements = format!("{create}; {overflow}; INSERT INTO t VALUES (1)");
    assert_eq!(scratch.fails(&["sql", &statements], 1, &["statement 2 of 3"]).stdout, "");
    scratch.fails(&["sql", &format!("{create}; INSERT INTO t VALUES (1); SELEC 1")], 2, &["SELEC"]);
    scratch.fails(&["sql", OUT], 2, &["list the columns"]);
    assert_eq!(rows(&scratch.path("out")), [""; 0]);
}

#[test]
fn a_join_that_outgrows_memory_says_how_to_make_it_spill() {
    let join = "SET datafusion.runtime.memory_limit = '1M';
        SELECT count(*) FROM range(1000000) a JOIN range(1000000) b ON a.value = b.value";
    Scratch::new().fails(&["sql", join], 1, &["SET datafusion.optimizer.prefer_hash_join = false"]);
}

#[test]
fn a_closed_pipe_ends_a_result_and_the_script_goes_on() {
    let scratch = Scratch::new();
    let statements = "SELECT * FROM range(1000000000000);
        CREATE EXTERNAL TABLE t (n BIGINT) STORED AS PARTWISE LOCATION 'out';
        INSERT INTO t VALUES (1)";
    let mut command = scratch.command(&["sql", statements]);
    let mut process = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    drop(process.stdout.take());
    let output = process.wait_with_output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), vec![]));
    assert_eq!(rows(&scratch.path("out")), ["1"]);
}

#[test]
fn the_next_insert_clears_up_after_a_killed_one() {
    let scratch = Scratch::new();
    let create = "CREATE EXTERNAL TABLE t (n BIGINT) STORED AS PARTWISE LOCATION 'out'
        OPTIONS (format 'csv', output_header false, roll_size '64KiB')";
    let endless = format!("{create}; INSERT INTO t SELECT * FROM range(1000000000000)");
    let mut process = scratch.command(&["sql", &endless]).spawn().unwrap();
    while crate::support::staged(&scratch.path("out")).is_empty() {
        assert_eq!(process.try_wait().unwrap(), None);
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    process.kill().unwrap();
    process.wait().unwrap();
    scratch.succeeds(&["sql", &format!("{create}; INSERT INTO t VALUES (1)")]);
    assert_eq!(rows(&scratch.path("out")), ["1"]);
    assert_eq!(crate::support::staged(&scratch.path("out")), [""; 0]);
}

#[test]
fn a_stores_settings_are_never_printed() {
    let scratch = Scratch::new();
    let create = "CREATE EXTERNAL TABLE t (n BIGINT) STORED AS PARTWISE LOCATION 'out'
        OPTIONS (store.aws_secret_access_key 'hunter2'";
    for rest in ["); EXPLAIN VERBOSE INSERT INTO t SELECT * FROM t", ", roll_size 'big')"] {
        let outcome = scratch.run(&["sql", &format!("{create}{rest}")]);
        let printed = outcome.stdout + &outcome.stderr;
        assert!(!printed.is_empty() && !printed.contains("hunter2"), "{printed}");
    }
}

#[test]
fn a_table_that_is_partitioned_in_two_ways_is_refused_and_not_read_as_nulls() {
    let scratch = Scratch::new();
    scratch.write("a.csv", "a,b,c\n1,2,3\n");
    scratch.succeeds(&["run", "a.csv", "-o", "out", "--partition-by", "b"]);
    scratch.succeeds(&["run", "a.csv", "-o", "other", "--partition-by", "a"]);
    std::fs::rename(scratch.path("other/a=1"), scratch.path("out/a=1")).unwrap();
    let select = "CREATE EXTERNAL TABLE t STORED AS PARTWISE LOCATION 'out'; SELECT * FROM t";
    scratch.fails(&["sql", select], 1, &["a=1/", "column \"b\"", "more than one way"]);
}
