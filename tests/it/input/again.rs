//! Running again over files that have changed.

use std::fs;

use super::{append, fails, gzip, output, rename, run, with_file};

#[test]
fn only_new_files_and_appended_lines_are_read() {
    let scratch = with_file("a.csv", "n\n1");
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
    fs::remove_file(scratch.path("in/b.csv")).unwrap();
    scratch.write("in/old/c.csv.gz", gzip("n\n1\n"));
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
fn a_last_line_that_has_grown_is_an_error() {
    let scratch = with_file("a.csv", "n\n12");
    run(&scratch, &[]);
    append(&scratch, "in/a.csv", "3\n");
    fails(&scratch, &[], &["a.csv line 2", "no line end"]);
}

#[test]
fn a_job_never_reads_its_own_output() {
    let scratch = with_file("a.csv", "n\n1\n");
    for _ in 0..2 {
        scratch.succeeds(&["run", "in", "-o", "in/out", "--format", "csv"]);
    }
    assert_eq!(crate::support::rows(&scratch.path("in/out")), ["1", "n"]);
}
