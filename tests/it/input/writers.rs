//! Files that another program writes while they are read.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use partwise::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use partwise::checkpoint::State;
use partwise::source::{FileSource, InputOptions, Next, Source};

use super::streams::Follower;
use super::{append, fails, gzip, output, rename, run, with_file, with_old_file};
use crate::support::{Scratch, set_modified};

/// A source of the folder `in` that has handed out its first chunk, and that chunk.
fn begun(scratch: &Scratch) -> (FileSource, Box<dyn partwise::source::Chunk>) {
    let inputs = vec![scratch.path("in").display().to_string()];
    let mut source = FileSource::new(inputs, InputOptions::default());
    source.open(&State::new()).unwrap();
    let Next::Chunk(chunk) = source.poll(Duration::ZERO).unwrap() else { panic!("no rows") };
    (source, chunk)
}

fn read_to_end(source: &mut FileSource) -> partwise::Result<()> {
    while !matches!(source.poll(Duration::ZERO)?, Next::End) {}
    Ok(())
}

#[test]
fn a_file_that_is_rewritten_while_it_is_read_is_an_error_and_one_that_grows_is_none() {
    let text = |value: &str, rows| format!("n\n{}", format!("{value}\n").repeat(rows));
    let old = text("1111111", 500_000);
    // Only an early row differs, so the rows around the reader's place look the same.
    let corrected = format!("{}2222222\n", old.replacen("1111111\n1111111", "1111111\n3333333", 1));
    for new in [text("2222222", 500_000), text("2222222", 600_000), text("1111111", 10), corrected]
    {
        let scratch = with_old_file("a.csv", &old);
        let (mut source, _) = begun(&scratch);
        scratch.write("in/a.csv", new);
        let error = read_to_end(&mut source).unwrap_err();
        assert!(error.is_transient() && error.message().contains("a.csv: it changed"), "{error}");
    }
    let scratch = with_old_file("a.csv", &old);
    let (mut source, _) = begun(&scratch);
    append(&scratch, "in/a.csv", "4\n");
    read_to_end(&mut source).unwrap();
}

#[test]
fn so_is_a_parquet_file_that_is_rewritten_before_its_rows_are_decoded() {
    let parquet = |value| {
        let column: ArrayRef = Arc::new(Int64Array::from(vec![value]));
        let batch = RecordBatch::try_from_iter([("n", column)]).unwrap();
        let mut writer =
            parquet::arrow::ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
        writer.write(&batch).unwrap();
        writer.into_inner().unwrap()
    };
    let scratch = with_old_file("a.parquet", parquet(1));
    let (_, chunk) = begun(&scratch);
    scratch.write("in/a.parquet", parquet(2));
    assert!(chunk.decode(&[0]).err().unwrap().message().contains("it changed"));
}

#[test]
fn half_a_line_of_a_file_that_is_open_is_left_for_the_next_run() {
    for input in ["in", "in/a.csv"] {
        let scratch = with_file("a.csv", "id,n\n0,7\n");
        let mut writer = fs::File::options().append(true).open(scratch.path("in/a.csv")).unwrap();
        writer.write_all(b"1,12").unwrap();
        let outcome = scratch.succeeds(&["run", input, "-o", "out"]);
        assert!(outcome.stderr.contains("left for the next run"), "{}", outcome.stderr);
        assert_eq!(output(&scratch), ["0|7"]);
        writer.write_all(b"345\n").unwrap();
        scratch.succeeds(&["run", input, "-o", "out"]);
        assert_eq!(output(&scratch), ["0|7", "1|12345"]);
    }
}

#[test]
fn a_run_waits_for_a_fresh_file_with_half_a_line_and_sees_it_grow() {
    let scratch = with_file("a.csv", "id,n\n0,7\n1,12");
    let mut job =
        scratch.command(&["run", "in", "-o", "out"]).stderr(Stdio::piped()).spawn().unwrap();
    let mut notices = std::io::BufRead::lines(std::io::BufReader::new(job.stderr.take().unwrap()));
    assert!(notices.any(|line| line.unwrap().contains("waits a few seconds")));
    append(&scratch, "in/a.csv", "345\n");
    assert!(job.wait().unwrap().success());
    run(&scratch, &[]);
    assert_eq!(output(&scratch), ["0|7", "1|12345"]);
}

#[test]
fn a_last_line_that_grows_all_the_same_loses_no_later_row() {
    let scratch = with_old_file("a.csv", "n\n12");
    run(&scratch, &[]);
    append(&scratch, "in/a.csv", "3\n4\n");
    fails(&scratch, &[], &["a.csv line 2", "no line end", "--on-changed-file skip"]);
    run(&scratch, &["--on-changed-file", "skip"]);
    fs::remove_file(scratch.path("in/a.csv")).unwrap();
    scratch.write("in/a.csv.gz", gzip("n\n123\n4\n5\n"));
    run(&scratch, &[]);
    assert_eq!(output(&scratch), ["12", "4", "5"]);
}

#[test]
fn a_followed_file_is_finished_by_a_rename_and_not_by_a_change_of_mode() {
    let scratch = with_file("a.csv", "n\n1\n2");
    let file = scratch.path("in/a.csv");
    set_modified(&file, SystemTime::now() - Duration::from_secs(60));
    let mut follower = Follower::open(&scratch, &State::new());
    follower.gives(&["1"]);
    fs::set_permissions(&file, fs::Permissions::from_mode(0o600)).unwrap();
    let mut follower = Follower::open(&scratch, &follower.source.position().unwrap());
    follower.gives(&[]);
    rename(&scratch, "in/a.csv", "in/b.csv");
    follower.gives(&["2"]);
}
