//! Folders that other programs fill: partitioned tables, tables with logs, and inboxes.

use super::{fails, output, run, types, with_file};
use crate::support::{Scratch, make_old};

#[test]
fn keys_of_folders_become_typed_columns() {
    let scratch = with_file("k=a%2Fb/d=2026-01-02/n=7/x.csv", "v\n1\n");
    scratch.write("in/k=__HIVE_DEFAULT_PARTITION__/d=2026-01-03/n=8/x.json", "{\"v\":2}\n");
    scratch.write("in/k=%C3%A9/d=2026-01-04/n=9/x.csv", "v,n\n3,10\n");
    scratch.write("in/x.csv", "v\n4\n");
    run(&scratch, &["--sql", "SELECT v, k, d, n FROM input"]);
    assert_eq!(types(&scratch), "v Int64, k Utf8, d Date32, n Int64");
    let rows =
        ["1|a/b|2026-01-02|7", "2|NULL|2026-01-03|8", "3|é|2026-01-04|10", "4|NULL|NULL|NULL"];
    assert_eq!(output(&scratch), rows);
}

#[test]
fn a_partitioned_output_reads_back_whole() {
    for format in ["parquet", "json"] {
        let scratch = Scratch::new();
        scratch.write("a.csv", "v,k\n1,a=b\n2,\n");
        scratch.succeeds(&["run", "a.csv", "-o", "in", "--partition-by", "k", "--format", format]);
        run(&scratch, &[]);
        assert_eq!(output(&scratch), ["1|a=b", "2|NULL"]);
    }
}

#[test]
fn a_job_keeps_its_choice_of_folder_columns() {
    let scratch = with_file("k=a/x.csv", "v\n1\n");
    run(&scratch, &["--folder-columns", "false"]);
    scratch.write("in/k=b/x.csv", "v\n2\n");
    run(&scratch, &[]);
    assert_eq!(output(&scratch), ["1", "2"]);
}

#[test]
fn a_query_may_compute_a_column_that_a_folder_has() {
    let scratch = with_file("dt=a/x.csv", "v\n1\n");
    run(
        &scratch,
        &["--sql", "SELECT *, upper(regexp_match(_file, 'dt=([^/]+)')[1]) AS dt FROM input"],
    );
    assert_eq!(
        (types(&scratch), output(&scratch)),
        ("v Int64, dt Utf8".into(), vec!["1|A".into()])
    );
}

#[test]
fn a_rejected_row_keeps_its_folders() {
    let scratch = with_file("n=1/x.csv", "v\n1\n");
    run(&scratch, &[]);
    scratch.write("in/n=two/x.csv", "v\n2\n");
    run(&scratch, &["--on-bad-row", "reject"]);
    let again = scratch.succeeds(&["run", "out/_partwise/default/rejected", "-o", "-"]);
    assert_eq!((output(&scratch), again.stdout.as_str()), (vec!["1|1".into()], "v,n\n2,two\n"));
}

#[test]
fn a_tables_files_are_never_read_without_its_log() {
    for (log, name) in [
        ("_delta_log/00000000000000000000.json", "Delta"),
        ("metadata/v1.metadata.json", "Iceberg"),
    ] {
        let scratch = with_file("t/data/k=a/x.csv", "v\n1\n");
        scratch.write(&format!("in/t/{log}"), "{}\n");
        for input in ["in", "in/t", "in/t/data/k=a", "in/t/data/*/*.csv"] {
            scratch.fails(&["run", input, "-o", "out"], 1, &[name]);
        }
        scratch.succeeds(&["run", "in/t/data/k=a/x.csv", "-o", "out"]);
    }
}

#[test]
fn an_empty_inbox_is_no_error_once_the_job_has_run() {
    let scratch = with_file(".hidden", "");
    fails(&scratch, &[], &["no file matches"]);
    let file = scratch.write("in/a.csv", "v\n1\n");
    run(&scratch, &[]);
    std::fs::remove_file(file).unwrap();
    run(&scratch, &[]);
    fails(&scratch, &["--mode", "overwrite"], &["no file matches"]);
    scratch.fails(&["run", "inn", "-o", "out"], 1, &["no file matches"]);
    assert_eq!(output(&scratch), ["1"]);
}

#[test]
fn young_files_are_left_for_a_later_run() {
    let scratch = with_file("b.csv", "v\n2\n");
    run(&scratch, &["--min-age", "1h"]);
    make_old(&scratch.write("in/a.csv", "v\n1\n"));
    run(&scratch, &["--min-age", "1h"]);
    assert_eq!(output(&scratch), ["1"]);
    make_old(&scratch.path("in/b.csv"));
    run(&scratch, &["--min-age", "1h"]);
    assert_eq!(output(&scratch), ["1", "2"]);
}

#[test]
fn zeros_that_copytruncate_leaves_are_passed_over() {
    for (text, later) in
        [("v,s\n1,a\n", "2,b\n"), ("{\"v\":1,\"s\":\"a\"}\n", "{\"v\":2,\"s\":\"b\"}\n")]
    {
        for keeps_copy in [false, true] {
            let scratch = with_file("app.log", text);
            run(&scratch, &[]);
            if keeps_copy {
                scratch.write("in/app.log.1", text);
            }
            scratch.write("in/app.log", "\0".repeat(text.len()) + later);
            run(&scratch, &[]);
            run(&scratch, &[]);
            assert_eq!(output(&scratch), ["1|a", "2|b"]);
        }
    }
}
