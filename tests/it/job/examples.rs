//! The four examples, as Rust programs and as commands, with their exact output.

#[allow(dead_code, reason = "its main is not called")]
#[path = "../../../examples/own_source.rs"]
mod own_source;
#[allow(dead_code, reason = "its main is not called")]
#[path = "../../../examples/select_folders.rs"]
mod select_folders;
#[allow(dead_code, reason = "its main is not called")]
#[path = "../../../examples/window_sum.rs"]
mod window_sum;
#[allow(dead_code, reason = "its main is not called")]
#[path = "../../../examples/word_count.rs"]
mod word_count;

use std::fs::{self, read_to_string};
use std::io::Write;
use std::process::Stdio;
use std::time::Duration;

use super::{Running, clock, eventually};
use crate::support::{Scratch, parts, rows, staged};

fn data(name: &str) -> String {
    format!("{}/examples/data/{name}", env!("CARGO_MANIFEST_DIR"))
}

#[tokio::test]
async fn a_batch_summed_in_a_window_leaves_one_finished_part_in_the_root() {
    let scratch = Scratch::new();
    window_sum::window_sum(scratch.path("rust").to_str().unwrap()).await.unwrap();
    let sql = "SELECT category, sum(amount) AS total FROM input GROUP BY window_start, category";
    let schema = "category STRING, amount BIGINT";
    let input = ["run", &data("categories.csv"), "--no-header", "--schema", schema];
    let outcome = scratch.succeeds(
        &[&input[..], &["-o", "command", "--format", "csv", "--window", "1s", "--sql", sql]]
            .concat(),
    );
    assert!(outcome.stderr.contains("no --event-time"), "{}", outcome.stderr);
    for output in ["rust", "command"].map(|name| scratch.path(name)) {
        let [part] = &parts(&output)[..] else { panic!("{:?}", parts(&output)) };
        assert!(part.starts_with("part-") && part.ends_with(".csv") && staged(&output).is_empty());
        assert_eq!(
            read_to_string(output.join(part)).unwrap(),
            "category,total\nbooks,120\ngarden,31\ntoys,5\n"
        );
    }
}

#[tokio::test]
async fn one_days_folders_are_read_with_all_that_is_nested_in_them() {
    let scratch = Scratch::new();
    select_folders::select_folders(scratch.path("sum.csv").to_str().unwrap()).await.unwrap();
    assert_eq!(read_to_string(scratch.path("sum.csv")).unwrap(), "total\n433\n");
    let sql = "SELECT sum(column_1) AS total FROM input";
    let outcome = scratch.succeeds(&[
        "run",
        &data("folders/*2021_01_01*/"),
        "--no-header",
        "-o",
        "-",
        "--sql",
        sql,
    ]);
    assert_eq!(outcome.stdout, "total\n433\n");
}

#[test]
fn word_counts_roll_into_hourly_folders_and_go_on_after_a_crash() {
    let (scratch, clock) = (Scratch::new(), clock());
    let (input, out) =
        (scratch.write("words.txt", fs::read(data("words.txt")).unwrap()), scratch.path("out"));
    let start = || {
        let sink = word_count::sink(out.to_str().unwrap()).unwrap().with_clock(clock.clone());
        Running::start(word_count::word_count(input.to_str().unwrap(), sink).unwrap())
    };
    let job = start();
    job.read(3);
    for seconds in [0, 5, 5] {
        assert_eq!(parts(&out), [""; 0]);
        clock.advance(Duration::from_secs(seconds));
        job.checkpoint();
    }
    let [part] = &parts(&out)[..] else { panic!("{:?}", parts(&out)) };
    assert!(part.starts_with("2027-01-02--13/part-") && part.ends_with(".txt"), "{part}");
    let counts = "(李雷,1)\n(韩梅梅,1)\n(lucy,1)\n(lucy,2)\n(lily,1)\n(李雷,2)\n(lucy,3)\n";
    assert_eq!(read_to_string(out.join(part)).unwrap(), counts);

    job.crash();
    clock.advance(Duration::from_secs(3600));
    writeln!(fs::File::options().append(true).open(&input).unwrap(), "lucy,韩梅梅").unwrap();
    let job = start();
    job.read(1);
    job.stop();
    assert_eq!(rows(&out)[7..], ["2027-01-02--14/(lucy,4)", "2027-01-02--14/(韩梅梅,2)"]);
}

#[test]
fn each_row_of_an_own_source_is_in_the_one_file_within_two_seconds() {
    let (scratch, clock) = (Scratch::new(), clock());
    let file = scratch.path("ticks.csv");
    let line = |tick: u64| format!("{tick},row {tick}\n");
    for _run in 0..2 {
        let job = Running::start(own_source::ticks(
            own_source::sink(file.to_str().unwrap()).unwrap().with_clock(clock.clone()),
        ));
        for tick in 1..5 {
            // The row was made at most a second ago, and the clock moves on by only one more.
            job.read(tick);
            let expected = format!("tick,message\n{}", (1..=tick).map(line).collect::<String>());
            if tick == 1 {
                eventually("the first row", || {
                    read_to_string(&file).is_ok_and(|text| text == expected)
                });
            }
            clock.advance(Duration::from_secs(1));
            eventually("the row", || {
                read_to_string(&file).is_ok_and(|text| text.starts_with(&expected))
            });
        }
        job.join().unwrap();
        assert_eq!(
            read_to_string(&file).unwrap(),
            format!("tick,message\n{}", (1..=5).map(line).collect::<String>())
        );
    }
}

#[test]
fn lines_from_a_slow_pipe_reach_the_one_file_while_it_is_open() {
    let scratch = Scratch::new();
    let args =
        ["run", "-", "-o", "ticks.csv", "--mode", "overwrite", "--checkpoint-interval", "50ms"];
    let mut child =
        scratch.command(&args).stdin(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut expected = String::new();
    for lines in ["tick,message\n1,row 1\n", "2,row 2\n"] {
        child.stdin.as_mut().unwrap().write_all(lines.as_bytes()).unwrap();
        expected += lines;
        eventually("the row", || {
            read_to_string(scratch.path("ticks.csv")).is_ok_and(|text| text == expected)
        });
    }
    assert!(child.wait().unwrap().success());
}
