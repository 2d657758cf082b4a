//! Followed files and stdin.

use std::io::Write;
use std::process::Stdio;
use std::time::{Duration, Instant, SystemTime};

use partwise::checkpoint::State;
use partwise::source::{FileSource, InputOptions, Next, Source};

use super::{append, gzip, output, rename, types, with_file};
use crate::support::{Scratch, render};

pub struct Follower {
    pub source: FileSource,
    columns: usize,
}

impl Follower {
    pub fn open(scratch: &Scratch, saved: &State) -> Self {
        let mut options = InputOptions::default();
        options.follow = true;
        let mut source = FileSource::new(vec![scratch.path("in").display().to_string()], options);
        Self { columns: source.open(saved).unwrap().fields().len(), source }
    }

    /// Polls until as many rows have come, and the source has then caught up.
    #[track_caller]
    pub fn gives(&mut self, expected: &[&str]) {
        let (mut rows, started) = (Vec::new(), Instant::now());
        while started.elapsed() < Duration::from_secs(20) {
            match self.source.poll(Duration::from_millis(50)).unwrap() {
                Next::Schema(schema) => self.columns = schema.fields().len(),
                Next::Chunk(chunk) => {
                    let decoded = chunk.decode(&Vec::from_iter(0..self.columns - 2)).unwrap();
                    assert!(decoded.bad_rows.is_empty(), "{:?}", decoded.bad_rows);
                    rows.extend(render(&[decoded.batch]));
                }
                Next::CaughtUp if rows.len() >= expected.len() => break,
                _ => {}
            }
        }
        assert_eq!(rows, expected);
    }
}

#[test]
fn half_a_line_waits_for_the_rest_even_across_a_restart() {
    let scratch = with_file("a.csv", "n\n12");
    let mut follower = Follower::open(&scratch, &State::new());
    follower.gives(&[]);
    append(&scratch, "in/a.csv", "3\n4\n5");
    follower.gives(&["123", "4"]);
    let mut follower = Follower::open(&scratch, &follower.source.position().unwrap());
    append(&scratch, "in/a.csv", "6\n");
    follower.gives(&["56"]);
}

#[test]
fn files_that_arrive_by_any_way_are_read_once() {
    let scratch = with_file("a.csv._COPYING_", "n\n1\n");
    let mut follower = Follower::open(&scratch, &State::new());
    follower.gives(&[]);
    rename(&scratch, "in/a.csv._COPYING_", "in/a.csv");
    follower.gives(&["1"]);
    let old = std::fs::File::options().write(true).open(scratch.write("old.csv", "n\n2")).unwrap();
    old.set_modified(SystemTime::now() - Duration::from_secs(86_400)).unwrap();
    rename(&scratch, "old.csv", "in/0.csv");
    follower.gives(&["2"]);
    let compressed = gzip("n\n3\n");
    scratch.write("in/new/b.csv.gz", &compressed[..12]);
    follower.gives(&[]);
    scratch.write("in/new/b.csv.gz", compressed);
    follower.gives(&["3"]);
    append(&scratch, "in/a.csv", "4\n");
    rename(&scratch, "in/a.csv", "in/a.csv.1");
    scratch.write("in/a.csv", "n\n5\n");
    follower.gives(&["4", "5"]);
}

#[test]
fn a_stream_takes_new_keys_and_values_in_columns_that_were_null() {
    let scratch = with_file("a.jsonl", "{\"a\":1,\"b\":null}\n");
    let mut follower = Follower::open(&scratch, &State::new());
    follower.gives(&["1|NULL"]);
    append(&scratch, "in/a.jsonl", "{\"a\":2,\"b\":[3],\"c\":true}\n");
    follower.gives(&["2|[3]|true"]);
}

#[test]
fn a_checkpoint_rewrites_little_of_a_long_list_of_files() {
    let scratch = Scratch::new();
    let numbers: Vec<_> = (100..400).map(|n| n.to_string()).collect();
    numbers.iter().for_each(|n| _ = scratch.write(&format!("in/{n}.csv"), format!("n\n{n}\n")));
    let mut follower = Follower::open(&scratch, &State::new());
    assert!(!follower.source.backlog().splits.is_empty());
    follower.gives(&numbers.iter().map(String::as_str).collect::<Vec<_>>());
    let before = follower.source.position().unwrap();
    append(&scratch, "in/100.csv", "1\n");
    follower.gives(&["1"]);
    let after = follower.source.position().unwrap();
    let changed = after.iter().filter(|(key, value)| before.get(*key) != Some(value));
    assert!(changed.map(|(_, value)| value.len()).sum::<usize>() < 1000);
    Follower::open(&scratch, &after).gives(&[]);
}

#[test]
fn stdin_is_read_to_its_last_byte() {
    let scratch = Scratch::new();
    let mut job =
        scratch.command(&["run", "-", "-o", "out"]).stdin(Stdio::piped()).spawn().unwrap();
    job.stdin.take().unwrap().write_all(&gzip("n;s\n1;a\n2,5;b")).unwrap();
    assert!(job.wait().unwrap().success());
    assert_eq!(types(&scratch), "n Float64, s Utf8");
    assert_eq!(output(&scratch), ["1.0|a", "2.5|b"]);
}
