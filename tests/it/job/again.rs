//! What a second run does, with and without a mode.

use std::fs;
use std::io::Write;
use std::process::Stdio;

use partwise::Result;
use partwise::arrow::datatypes::SchemaRef;
use partwise::checkpoint::State;
use partwise::job::Job;
use partwise::source::{Next, Source};

use super::{Running, Topic, clock, events, job_options, sink};
use crate::support::{Outcome, Scratch, all_files, parts, rows, staged};

const SUMS: [&str; 2] = ["--sql", "SELECT k, sum(n) AS n FROM input GROUP BY k"];

fn args<'a>(more: &[&'a str]) -> Vec<&'a str> {
    [&["run", "in", "-o", "out", "--partition-by", "k"], more].concat()
}

/// A folder in which a job has finished.
fn finished(more: &[&str]) -> Scratch {
    let scratch = Scratch::new();
    scratch.write("in/1.csv", "k,n\na,1\nb,2\n");
    scratch.succeeds(&args(more));
    scratch
}

fn append(scratch: &Scratch, name: &str, text: &str) {
    fs::File::options()
        .append(true)
        .open(scratch.path(name))
        .unwrap()
        .write_all(text.as_bytes())
        .unwrap();
}

fn out(scratch: &Scratch) -> Vec<String> {
    assert_eq!(staged(&scratch.path("out")), [""; 0]);
    rows(&scratch.path("out"))
}

fn piped(scratch: &Scratch, text: &str, more: &[&str]) -> Outcome {
    let mut command = scratch.command(&[&["run", "-", "-o", "out"], more].concat());
    let mut child = command.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(text.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    Outcome {
        code: output.status.code(),
        stdout: String::new(),
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
}

#[test]
fn a_finished_run_has_nothing_to_do() {
    for more in
        [&[][..], &SUMS, &["--sql", "SELECT 'a' AS k, count(*) FROM input", "--mode", "append"]]
    {
        let scratch = finished(more);
        let before = parts(&scratch.path("out"));
        assert!(scratch.succeeds(&args(more)).stderr.contains("nothing to do"));
        assert_eq!(parts(&scratch.path("out")), before);
    }
}

#[test]
fn only_new_files_and_appended_lines_are_read() {
    let scratch = finished(&[]);
    append(&scratch, "in/1.csv", "a,3\n");
    scratch.write("in/2.csv", "k,n\nc,4\n");
    assert!(scratch.succeeds(&args(&[])).stderr.contains("wrote 2 rows in 2 parts"));
    assert_eq!(out(&scratch), ["k=a/1", "k=a/3", "k=b/2", "k=c/4"]);
}

#[test]
fn running_totals_go_on_from_run_to_run() {
    let totals =
        ["--sql", "SELECT k, sum(n) OVER (PARTITION BY k ROWS UNBOUNDED PRECEDING) FROM input"];
    let scratch = finished(&totals);
    scratch.succeeds(&args(&totals));
    append(&scratch, "in/1.csv", "a,3\n");
    scratch.succeeds(&args(&totals));
    assert_eq!(out(&scratch), ["k=a/1", "k=a/4", "k=b/2"]);
}

#[test]
fn new_input_for_a_finished_aggregate_or_sort_needs_a_mode() {
    for query in [SUMS, ["--sql", "SELECT * FROM input ORDER BY n"]] {
        let scratch = finished(&query);
        scratch.write("in/2.csv", "k,n\na,4\n");
        scratch.fails(&args(&query), 1, &["--mode overwrite", "--mode append"]);
        assert_eq!(out(&scratch), ["k=a/1", "k=b/2"]);
        scratch.succeeds(&args(&[query[0], query[1], "--mode", "append"]));
        assert_eq!(out(&scratch), ["k=a/1", "k=a/4", "k=b/2"]);
    }
}

#[test]
fn a_file_that_is_touched_moved_spelt_another_way_or_gone_is_not_read_again() {
    let scratch = finished(&[]);
    fs::File::open(scratch.path("in/1.csv"))
        .unwrap()
        .set_modified(std::time::SystemTime::now())
        .unwrap();
    scratch.succeeds(&args(&[]));
    scratch.succeeds(&["run", "./in/../in/*.csv", "-o", "out", "--partition-by", "k"]);
    fs::rename(scratch.path("in/1.csv"), scratch.path("in/old.csv")).unwrap();
    scratch.succeeds(&args(&[]));
    assert_eq!(out(&scratch), ["k=a/1", "k=b/2"]);
    // A rotation: a new file under the old name.
    scratch.write("in/1.csv", "k,n\nc,3\n");
    scratch.succeeds(&args(&[]));
    fs::remove_file(scratch.path("in/old.csv")).unwrap();
    scratch.succeeds(&args(&[]));
    assert_eq!(out(&scratch), ["k=a/1", "k=b/2", "k=c/3"]);
}

#[test]
fn a_rewritten_file_and_a_last_line_that_grew_are_errors() {
    let scratch = finished(&[]);
    scratch.write("in/1.csv", "k,n\na,7\nb,2\n");
    scratch.fails(&args(&[]), 1, &["1.csv", "--on-changed-file", "--mode"]);

    let scratch = finished(&[]);
    crate::support::make_old(&scratch.write("in/2.csv", "k,n\nc,1"));
    scratch.succeeds(&args(&[]));
    append(&scratch, "in/2.csv", "2\n");
    scratch.fails(&args(&[]), 1, &["2.csv"]);
    assert_eq!(out(&scratch), ["k=a/1", "k=b/2", "k=c/1"]);
}

#[test]
fn another_identity_is_shown_and_can_be_accepted() {
    let scratch = finished(&["--sql", "SELECT k, n FROM input"]);
    scratch.succeeds(&args(&[
        "--sql",
        "select k,n\n  from input;",
        "--threads",
        "1",
        "--roll-size",
        "1MB",
    ]));
    let other = ["--sql", "SELECT k, n * 10 AS n FROM input"];
    scratch.fails(&args(&other), 1, &["SELECT k, n FROM input", "n * 10", "--accept-change"]);
    scratch.fails(
        &args(&["--sql", "SELECT k, n FROM input", "--format", "csv"]),
        1,
        &["format", "--mode overwrite"],
    );
    scratch.write("in/2.csv", "k,n\nc,3\n");
    scratch.succeeds(&args(&[other[0], other[1], "--accept-change"]));
    assert_eq!(out(&scratch), ["k=a/1", "k=b/2", "k=c/30"]);
}

#[test]
fn data_files_without_state_need_a_mode() {
    let scratch = finished(&[]);
    fs::remove_dir_all(scratch.path("out/_partwise")).unwrap();
    scratch.fails(&args(&[]), 1, &["--mode"]);
    scratch.succeeds(&args(&["--mode", "append"]));
    assert_eq!(out(&scratch), ["k=a/1", "k=a/1", "k=b/2", "k=b/2"]);
}

#[test]
fn state_and_output_must_belong_together() {
    let scratch = finished(&["--state", "state"]);
    scratch.fails(
        &["run", "in", "-o", "other", "--partition-by", "k", "--state", "state"],
        1,
        &["state"],
    );
    scratch.fails(&args(&["--state", "elsewhere"]), 1, &["state"]);
    assert!(scratch.succeeds(&["status", "out", "--state", "state"]).stdout.contains("finished"));
}

#[test]
fn each_run_from_stdin_is_new_and_an_empty_one_never_overwrites() {
    let scratch = Scratch::new();
    assert_eq!(piped(&scratch, "n\n1\n", &[]).code, Some(0));
    let refused = piped(&scratch, "n\n2\n", &[]);
    assert!(refused.code == Some(1) && refused.stderr.contains("--mode"), "{refused:?}");
    assert_eq!(piped(&scratch, "n\n2\n", &["--mode", "append"]).code, Some(0));
    for nothing in ["", "n\n"] {
        assert_eq!(piped(&scratch, nothing, &["--mode", "overwrite"]).code, Some(0));
        assert_eq!(out(&scratch), ["1", "2"]);
    }
    assert_eq!(piped(&scratch, "n\n3\n", &["--mode", "overwrite"]).code, Some(0));
    assert_eq!(out(&scratch), ["3"]);
}

#[test]
fn each_mode_reads_and_deletes_what_it_says_and_a_dry_run_tells_beforehand() {
    for (mode, reads, expected) in [
        ("append", "1 input", &["k=a/1", "k=a/3", "k=b/2"][..]),
        ("overwrite", "1 input", &["k=a/3"]),
        ("overwrite-partitions", "1 input", &["k=a/3", "k=b/2"]),
    ] {
        let scratch = finished(&[]);
        fs::remove_file(scratch.path("in/1.csv")).unwrap();
        scratch.write("in/2.csv", "k,n\na,3\n");
        let before = all_files(&scratch.path("out"));
        let plan = scratch.succeeds(&args(&["--mode", mode, "--dry-run"])).stdout;
        assert!(plan.contains(reads) && plan.contains("2.csv"), "{plan}");
        assert_eq!(plan.contains(&parts(&scratch.path("out"))[0]), mode != "append", "{plan}");
        assert_eq!(all_files(&scratch.path("out")), before);
        for _ in 0..2 {
            scratch.succeeds(&args(&["--mode", mode]));
            assert_eq!(out(&scratch), expected, "{mode}");
        }
    }
}

#[test]
fn an_overwrite_deletes_other_files_only_when_told_to() {
    let scratch = finished(&[]);
    let theirs = scratch.write("out/k=a/theirs.csv", "9\n");
    scratch.fails(&args(&["--mode", "overwrite"]), 1, &["theirs.csv", "--delete-other-files"]);
    assert!(theirs.exists());
    scratch.succeeds(&args(&["--mode", "overwrite", "--delete-other-files"]));
    assert_eq!(out(&scratch), ["k=a/1", "k=b/2"]);
}

#[test]
fn a_failed_run_leaves_the_output_as_it_was_and_binds_nothing() {
    let scratch = finished(&[]);
    let many: String = (0..200_000).map(|n| format!("a,{n}\n")).collect();
    scratch.write("in/2.csv", format!("k,n\n{many}a,1,extra\n"));
    let (before, small) = (parts(&scratch.path("out")), ["--roll-size", "10kB"]);
    for mode in ["append", "overwrite"] {
        scratch.fails(
            &args(&[small[0], small[1], "--mode", mode]),
            1,
            &["2.csv line 200002", "nothing was published"],
        );
        assert_eq!((parts(&scratch.path("out")), out(&scratch).len()), (before.clone(), 2));
    }
    scratch.write("in/2.csv", "k,n\nc,3\n");
    scratch.succeeds(&args(&[]));
    assert_eq!(out(&scratch), ["k=a/1", "k=b/2", "k=c/3"]);
}

#[test]
fn a_job_never_reads_its_own_output_and_jobs_can_share_one() {
    let scratch = Scratch::new();
    scratch.write("in/1.csv", "n\n1\n");
    scratch.write("2.csv", "n\n2\n");
    for _ in 0..2 {
        scratch.succeeds(&["run", "in", "-o", "in/out", "--format", "csv"]);
        scratch.succeeds(&["run", "2.csv", "-o", "in/out", "--format", "csv", "--job", "second"]);
    }
    assert_eq!(rows(&scratch.path("in/out")), ["1", "2", "n", "n"]);
}

/// A topic as a bounded input, which a test can hold up.
struct Bounded(Topic);

impl Source for Bounded {
    fn open(&mut self, saved: &State) -> Result<SchemaRef> {
        self.0.open(saved)
    }

    fn poll(&mut self, wait: std::time::Duration) -> Result<Next> {
        self.0.poll(wait)
    }

    fn position(&mut self) -> Result<State> {
        self.0.position()
    }

    fn is_bounded(&self) -> bool {
        true
    }
}

#[test]
fn an_interrupted_run_shows_nothing_and_keeps_its_work_only_if_the_query_is_row_wise() {
    for (sql, read_again) in [("SELECT v FROM input", 20), ("SELECT v FROM input ORDER BY ts", 50)]
    {
        let (scratch, topic) = (Scratch::new(), Topic::default());
        let all = events(&mut fastrand::Rng::with_seed(1), 50, 0);
        let start = || {
            let sink = sink(&scratch.path("out"), &clock(), &[]);
            Running::start(Job::new(Bounded(topic.reader(0)), sink, job_options(&[("sql", sql)])))
        };
        topic.push(&all[..30]);
        let job = start();
        job.read(30);
        job.checkpoint();
        job.handle.stop();
        assert!(job.join().unwrap_err().to_string().contains("nothing was published"));
        assert_eq!(parts(&scratch.path("out")), [""; 0]);

        topic.push(&all[30..]);
        topic.end();
        assert_eq!(start().join().unwrap().report.rows_read, read_again);
        let mut expected: Vec<_> = all.iter().map(|event| event.2.to_string()).collect();
        expected.sort();
        assert_eq!(out(&scratch), expected);
    }
}
