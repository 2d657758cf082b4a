//! Running again over files that have changed.

use std::fs;

use super::{append, fails, gzip, output, rename, run, with_file, with_old_file};
use crate::support::{read_files, set_modified, write_files};

#[test]
fn only_new_files_and_appended_lines_are_read() {
    let scratch = with_old_file("a.csv", "n\n1");
    run(&scratch, &[]);
    append(&scratch, "in/a.csv", "\n2\n");
    scratch.write("in/b.csv", "n\n3\n");
    for _ in 0..2 {
        run(&scratch, &[]);
        assert_eq!(output(&scratch), ["1", "2", "3"]);
    }
}

#[test]
fn a_touched_renamed_compressed_or_respelt_file_is_not_read_again() {
    let scratch = with_file("a.csv", "n\n1\n");
    run(&scratch, &[]);
    scratch.write("in/a.csv", "n\n1\n");
    run(&scratch, &[]);
    rename(&scratch, "in/a.csv", "in/b.csv");
    scratch.succeeds(&["run", "./in/../in/b.csv", "-o", "out"]);
    let written = fs::metadata(scratch.path("in/b.csv")).unwrap().modified().unwrap();
    fs::remove_file(scratch.path("in/b.csv")).unwrap();
    set_modified(&scratch.write("in/old/c.csv.gz", gzip("n\n1\n")), written);
    run(&scratch, &[]);
    assert_eq!(output(&scratch), ["1"]);
}

#[test]
fn files_that_start_alike_or_are_equal_are_all_read() {
    let scratch = with_file("a.csv", "n\n1\n");
    run(&scratch, &[]);
    scratch.write("in/b.csv", "n\n1\n");
    run(&scratch, &[]);
    fs::remove_file(scratch.path("in/a.csv")).unwrap();
    scratch.write("in/c.csv", "n\n1\n2\n");
    run(&scratch, &[]);
    assert_eq!(output(&scratch), ["1", "1", "1", "2"]);
}

#[test]
fn a_rotation_loses_and_repeats_nothing() {
    for (input, by_copy) in [("in", false), ("in", true), ("in/a.csv", false), ("in/a.csv", true)] {
        let scratch = with_file("a.csv", "n\n1\n");
        scratch.succeeds(&["run", input, "-o", "out"]);
        append(&scratch, "in/a.csv", "2\n");
        if by_copy {
            fs::copy(scratch.path("in/a.csv"), scratch.path("in/a.csv.1")).unwrap();
        } else {
            rename(&scratch, "in/a.csv", "in/a.csv.1");
        }
        scratch.write("in/a.csv", "n\n3\n");
        for _ in 0..2 {
            scratch.succeeds(&["run", input, "-o", "out"]);
            assert_eq!(output(&scratch), ["1", "2", "3"], "{input}, by copy: {by_copy}");
        }
    }
}

#[test]
fn a_rewritten_file_is_an_error_unless_it_is_skipped() {
    for by_rename in [false, true] {
        let scratch = with_file("a.csv", "n\n1\n2\n3\n");
        run(&scratch, &[]);
        scratch.write(if by_rename { "new" } else { "in/a.csv" }, "n\n1\n7\n3\n");
        if by_rename {
            rename(&scratch, "new", "in/a.csv");
        }
        fails(&scratch, &[], &["a.csv", "rewritten", "--on-changed-file", "--mode overwrite"]);
        run(&scratch, &["--on-changed-file", "skip"]);
        append(&scratch, "in/a.csv", "4\n");
        run(&scratch, &[]);
        assert_eq!(output(&scratch), ["1", "2", "3", "4"]);
    }
}

#[test]
fn a_job_never_reads_its_own_output() {
    let scratch = with_file("a.csv", "n\n1\n");
    for _ in 0..2 {
        scratch.succeeds(&["run", "in", "-o", "in/out", "--format", "csv"]);
    }
    assert_eq!(crate::support::rows(&scratch.path("in/out")), ["1", "n"]);
}

#[test]
fn an_equal_delivery_after_the_first_was_archived_is_a_new_file() {
    let scratch = with_old_file("stock_01.csv", "n\n1\n");
    run(&scratch, &[]);
    rename(&scratch, "in/stock_01.csv", "archived.csv");
    scratch.write("in/stock_02.csv", "n\n1\n");
    run(&scratch, &[]);
    assert_eq!(output(&scratch), ["1", "1"]);
}

#[test]
fn a_name_that_is_used_again_may_bring_an_earlier_deliverys_rows() {
    let scratch = with_old_file("stock.csv", "n\n1\n");
    for (archive, next) in [("1.csv", "n\n2\n"), ("2.csv", "n\n1\n")] {
        run(&scratch, &[]);
        rename(&scratch, "in/stock.csv", archive);
        scratch.write("in/stock.csv", next);
    }
    run(&scratch, &[]);
    assert_eq!(output(&scratch), ["1", "1", "2"]);
}

#[test]
fn where_nothing_tells_a_move_from_a_delivery_the_user_must() {
    for (choice, expected) in [("skip", &["1"][..]), ("read", &["1", "1"])] {
        let scratch = with_old_file("monday/stock.csv", "n\n1\n");
        run(&scratch, &[]);
        rename(&scratch, "in/monday", "archive");
        scratch.write("in/tuesday/stock.csv", "n\n1\n");
        fails(&scratch, &[], &["tuesday/stock.csv", "monday/stock.csv", "--on-equal-file"]);
        run(&scratch, &["--on-equal-file", choice]);
        run(&scratch, &[]);
        assert_eq!(output(&scratch), expected);
    }
}

#[test]
fn a_file_that_was_corrected_and_then_renamed_or_compressed_is_still_a_rewritten_one() {
    for is_compressed in [false, true] {
        let scratch = with_file("a.csv", "n\n1\n2\n");
        run(&scratch, &[]);
        scratch.write("in/a.csv", "n\n1\n33\n");
        if is_compressed {
            fs::remove_file(scratch.path("in/a.csv")).unwrap();
            scratch.write("in/a.csv.gz", gzip("n\n1\n33\n"));
        } else {
            rename(&scratch, "in/a.csv", "in/b.csv");
        }
        fails(&scratch, &[], &["rewritten"]);
    }
}

#[test]
fn correcting_one_day_leaves_the_positions_of_the_others() {
    let scratch = with_file("mon.csv", "d,n\nmon,1.5\n");
    scratch.write("in/tue.csv", "d,n\ntue,2.5\n");
    let by_day = ["--partition-by", "d"];
    run(&scratch, &by_day);
    // Its values alone would make the column an integer.
    scratch.write("in/tue.csv", "d,n\ntue,3\n");
    fails(&scratch, &by_day, &["tue.csv", "--mode overwrite-partitions"]);
    for _ in 0..2 {
        let correct = ["run", "in/tue.csv", "-o", "out", "--mode", "overwrite-partitions"];
        scratch.succeeds(&[&correct[..], &by_day].concat());
        run(&scratch, &by_day);
        assert_eq!(output(&scratch), ["d=mon/1.5", "d=tue/3.0"]);
    }
}

#[test]
fn running_totals_do_not_go_on_from_a_corrected_day_alone() {
    let scratch = with_file("mon.csv", "d,n\nmon,1\n");
    let sql = "SELECT d, sum(n) OVER (ROWS UNBOUNDED PRECEDING) AS total FROM input";
    let flags = ["--partition-by", "d", "--sql", sql];
    run(&scratch, &flags);
    scratch.write("in/tue.csv", "d,n\ntue,2\n");
    let correct = ["run", "in/tue.csv", "-o", "out", "--mode", "overwrite-partitions"];
    scratch.succeeds(&[&correct[..], &flags].concat());
    run(&scratch, &flags);
    scratch.write("in/wed.csv", "d,n\nwed,4\n");
    fails(&scratch, &flags, &["running totals", "--mode overwrite"]);
}

#[test]
fn a_run_on_stdin_leaves_the_positions_of_the_files() {
    let scratch = with_file("a.csv", "n\n1\n");
    run(&scratch, &[]);
    for (mode, text) in [("append", "n\n2\n"), ("overwrite", "n\n")] {
        let stdin = fs::File::open(scratch.write("piped", text)).unwrap();
        let mut piped = scratch.command(&["run", "-", "-o", "out", "--mode", mode]);
        assert!(piped.stdin(stdin).output().unwrap().status.success());
        run(&scratch, &[]);
        assert_eq!(output(&scratch), ["1", "2"], "after --mode {mode}");
    }
}

#[test]
fn a_state_that_was_restored_from_a_copy_is_refused() {
    for (flags, state) in [(&["--state", "state"][..], "state"), (&[], "out/_partwise/default")] {
        let scratch = with_file("a.csv", "n\n1\n");
        run(&scratch, flags);
        let copy = read_files(&scratch.path(state));
        append(&scratch, "in/a.csv", "2\n");
        run(&scratch, flags);
        fs::remove_dir_all(scratch.path(state)).unwrap();
        write_files(&scratch.path(state), &copy);
        for _ in 0..2 {
            fails(&scratch, flags, &["is ahead of the state", "--mode overwrite"]);
        }
        run(&scratch, &[flags, &["--mode", "overwrite"]].concat());
        run(&scratch, flags);
        assert_eq!(output(&scratch), ["1", "2"]);
    }
}
