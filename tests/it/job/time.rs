//! Event time, watermarks and when checkpoints come, on a clock that the test moves.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use partwise::arrow::array::RecordBatch;
use partwise::arrow::datatypes::SchemaRef;
use partwise::checkpoint::State;
use partwise::job::{Job, Outcome};
use partwise::source::{Backlog, Chunk, Decoded, FileSource, InputOptions, Next, Place, Source};
use partwise::{Error, ErrorKind, Result};

use super::{
    Event, Pairs, Running, Topic, at, batch, clock, eventually, job_options, rejects, sink,
};
use crate::support::{Scratch, parts, rows};

const COUNTS: Pairs = &[
    ("sql", "SELECT window_start, count(*) AS n FROM input GROUP BY window_start"),
    ("window", "1m"),
    ("event-time", "ts"),
];

fn on_the_day(times: &[&str]) -> Vec<Event> {
    times.iter().map(|time| (at(&format!("2026-03-01 {time}")), "a".into(), 1)).collect()
}

fn counts(more: Pairs) -> partwise::job::JobOptions {
    job_options(&[COUNTS, more].concat())
}

#[test]
fn a_day_on_which_the_clocks_go_back_is_one_window_of_25_hours() {
    let scratch = Scratch::new();
    let hour = |n: i64| {
        chrono::DateTime::from_timestamp_micros(at("2026-10-24 21:00:00") + n * 3_600_000_000)
            .unwrap()
    };
    scratch.write(
        "in.csv",
        (0..27).fold("ts\n".to_owned(), |text, n| text + &hour(n).to_rfc3339() + "\n"),
    );
    let run = |window: &str, sql: &str| {
        let zone = [
            "--event-time",
            "ts",
            "--time-zone",
            "Europe/Berlin",
            "--window",
            window,
            "--sql",
            sql,
        ];
        scratch.succeeds(&[&["run", "in.csv", "-o", "-"], &zone[..]].concat()).stdout
    };
    let days = run(
        "1d",
        "SELECT to_char(window_start, '%F %H%z') AS day, count(*) AS n FROM input GROUP BY window_start",
    );
    assert_eq!(days, "day,n\n2026-10-24 00+0200,1\n2026-10-25 00+0200,25\n2026-10-26 00+0100,1\n");
    let hours = run("1h", "SELECT count(*) AS n FROM input GROUP BY window_start");
    assert_eq!(hours, format!("n\n{}", "1\n".repeat(27)));
}

#[test]
fn three_rows_and_then_silence_show_after_the_roll_and_the_next_checkpoint() {
    let (scratch, topic, clock) = (Scratch::new(), Topic::default(), clock());
    let out = scratch.path("out");
    topic.push(&on_the_day(&["10:00:00", "10:00:01", "10:00:02"]));
    let sink = sink(&out, &clock, &[("format", "json"), ("roll-idle", "25s")]);
    let job = Running::start(Job::new(
        topic.reader(0),
        sink,
        job_options(&[("checkpoint-interval", "10s")]),
    ));
    eventually("the first rows to be committed", || job.handle.report().checkpoints == 2);
    eventually("the report", || {
        job.handle.report().to_string().contains("3 rows, visible in 30 s")
    });
    for checkpoints in 3..=5 {
        assert_eq!(parts(&out), [""; 0]);
        clock.advance(Duration::from_secs(10));
        eventually("the next checkpoint", || job.handle.report().checkpoints == checkpoints);
    }
    assert_eq!(rows(&out).len(), 3);
    assert_eq!(job.stop().outcome, Outcome::Stopped);
}

#[test]
fn a_minimum_pause_holds_the_next_checkpoint_back() {
    let (scratch, topic, clock) = (Scratch::new(), Topic::default(), clock());
    let out = scratch.path("out");
    topic.push(&on_the_day(&["10:00:00"]));
    let options = job_options(&[("checkpoint-interval", "1s"), ("checkpoint-min-pause", "1m")]);
    let job = Running::start(Job::new(topic.reader(0), sink(&out, &clock, &[]), options));
    eventually("the first row", || job.handle.report().checkpoints == 2);
    clock.advance(Duration::from_secs(59));
    topic.push(&on_the_day(&["10:00:01"]));
    job.read(2);
    assert_eq!((job.handle.report().checkpoints, rows(&out).len()), (2, 1));
    clock.advance(Duration::from_secs(1));
    eventually("the second row", || rows(&out).len() == 2);
    job.stop();
}

#[test]
fn a_row_whose_window_has_gone_is_kept_and_counted_and_a_stop_keeps_open_windows() {
    let (scratch, topic, clock) = (Scratch::new(), Topic::default(), clock());
    let out = scratch.path("out");
    let start = || {
        Running::start(Job::new(
            topic.reader(0),
            sink(&out, &clock, &[]),
            counts(&[("max-delay", "5s")]),
        ))
    };
    let job = start();
    topic.push(&on_the_day(&["10:00:10", "10:01:04", "10:00:20", "10:01:05"]));
    job.read(4);
    job.checkpoint();
    assert_eq!(rows(&out), ["2026-03-01T10:00:00|2"]);
    let report = job.stop().report.to_string();
    assert!(report.contains("1 window open, watermark 2026-03-01 10:01:00 UTC"), "{report}");
    let status = scratch.succeeds(&["status", "out"]).stdout;
    assert!(
        status.contains("stopped")
            && status.contains("1 window open, watermark 2026-03-01 10:01:00"),
        "{status}"
    );

    topic.push(&on_the_day(&["10:00:59", "10:01:01"]));
    topic.end();
    assert_eq!(start().join().unwrap().report.rows_late, 1);
    assert_eq!(rows(&out), ["2026-03-01T10:00:00|2", "2026-03-01T10:01:00|3"]);
    let [late] = &rejects(&out)[..] else { panic!("{:?}", rejects(&out)) };
    assert!(
        late["raw"].to_string().contains("10:00:59") && late["reason"].to_string().contains("late")
    );
}

#[test]
fn a_time_far_in_the_future_is_a_bad_row_and_does_not_move_the_watermark() {
    let (scratch, topic, clock) = (Scratch::new(), Topic::default(), clock());
    let out = scratch.path("out");
    let mut events = on_the_day(&["10:00:00", "10:01:00"]);
    events.insert(1, (at("2099-01-01 00:00:00"), "a".into(), 1));
    topic.push(&events);
    topic.end();
    let run = |policy| {
        Running::start(Job::new(
            topic.reader(0),
            sink(&out, &clock, &[]),
            counts(&[("on-bad-row", policy)]),
        ))
        .join()
    };
    let error = run("fail").unwrap_err();
    assert!(error.message().contains("2099-01-01 00:00:00 UTC is far in the future"), "{error}");
    run("reject").unwrap();
    assert_eq!(rows(&out), ["2026-03-01T10:00:00|1", "2026-03-01T10:01:00|1"]);
    assert_eq!(rejects(&out).len(), 1);
}

#[test]
fn the_clock_closes_windows_only_when_asked_to() {
    for (idle, expected) in [(&[][..], 0), (&[("close-when-idle", "5m")], 1)] {
        let (scratch, topic, clock) = (Scratch::new(), Topic::default(), clock());
        let out = scratch.path("out");
        let job = Running::start(Job::new(topic.reader(0), sink(&out, &clock, &[]), counts(idle)));
        topic.push(&on_the_day(&["10:00:10"]));
        job.read(1);
        for (seconds, expected) in [(299, 0), (1, expected)] {
            clock.advance(Duration::from_secs(seconds));
            job.checkpoint();
            assert_eq!(rows(&out).len(), expected);
        }
        topic.push(&on_the_day(&["10:01:00"]));
        topic.end();
        assert_eq!(job.join().unwrap().report.rows_late, 0);
    }
}

#[test]
fn windows_on_arrival_time_and_now_follow_the_clock() {
    let (scratch, topic, clock) = (Scratch::new(), Topic::default(), clock());
    let out = scratch.path("out");
    let sql = "SELECT count(*) AS n, max(now()) AS seen FROM input GROUP BY window_start";
    let sink = sink(&out, &clock, &[("partition-by-time", "%H%M")]);
    let job = Running::start(Job::new(
        topic.reader(0),
        sink,
        job_options(&[("window", "1m"), ("sql", sql)]),
    ));
    for (read, seconds) in [(1, 30), (2, 40), (3, 60)] {
        topic.push(&on_the_day(&["10:00:00"]));
        job.read(read);
        clock.advance(Duration::from_secs(seconds));
        job.checkpoint();
    }
    assert_eq!(rows(&out), ["1300/2|2027-01-02T13:00:30", "1301/1|2027-01-02T13:01:10"]);
    job.stop();
}

#[test]
fn no_row_of_a_backlog_of_files_is_late() {
    let (scratch, clock) = (Scratch::new(), clock());
    for (name, hour) in [("a", 12), ("b", 10), ("c", 11), ("d", 10)] {
        scratch.write(
            &format!("in/{name}.csv"),
            format!("ts\n2026-03-01 {hour}:00:00\n2026-03-01 {hour}:30:00\n"),
        );
    }
    let mut follow = InputOptions::default();
    follow.follow = true;
    let source = FileSource::new(vec![scratch.path("in").to_str().unwrap().into()], follow);
    let job =
        Running::start(Job::new(source, sink(&scratch.path("out"), &clock, &[]), counts(&[])));
    job.read(8);
    assert_eq!(job.stop().report.rows_late, 0);
    let expected = ["10:00:00|2", "10:30:00|2", "11:00:00|1", "11:30:00|1", "12:00:00|1"];
    assert_eq!(rows(&scratch.path("out")), expected.map(|row| format!("2026-03-01T{row}")));
}

/// Chunks of several splits, in a given order.
struct Splits(VecDeque<SplitChunk>);
struct SplitChunk(u64, RecordBatch);

impl Chunk for SplitChunk {
    fn decode(&self, projection: &[usize]) -> Result<Decoded> {
        self.1.decode(projection)
    }

    fn locate(&self, rows: &[usize]) -> Vec<Place> {
        self.1.locate(rows)
    }

    fn split(&self) -> u64 {
        self.0
    }
}

impl Source for Splits {
    fn open(&mut self, _saved: &State) -> Result<SchemaRef> {
        Ok(batch(&[]).schema())
    }

    fn poll(&mut self, _wait: Duration) -> Result<Next> {
        Ok(self.0.pop_front().map_or(Next::Stop, |chunk| Next::Chunk(Box::new(chunk))))
    }

    fn position(&mut self) -> Result<State> {
        Ok(State::new())
    }

    fn backlog(&self) -> Backlog {
        Backlog { splits: self.0.iter().map(|chunk| chunk.0).collect() }
    }
}

#[test]
fn a_split_that_is_hours_ahead_makes_no_row_of_another_late() {
    let scratch = Scratch::new();
    let chunks =
        [(0, "15:00:00"), (1, "10:00:00"), (0, "16:00:00"), (1, "10:05:00"), (1, "10:10:00")];
    let source =
        Splits(chunks.map(|(split, time)| SplitChunk(split, batch(&on_the_day(&[time])))).into());
    let summary =
        Running::start(Job::new(source, sink(&scratch.path("out"), &clock(), &[]), counts(&[])))
            .join()
            .unwrap();
    assert_eq!(
        (summary.report.rows_late, summary.published.rows, summary.report.open_windows),
        (0, 4, 1)
    );
}

#[test]
fn saved_windows_do_not_pass_for_those_of_another_query() {
    let (scratch, topic, clock) = (Scratch::new(), Topic::default(), clock());
    let start = |window, sql| {
        let options = job_options(&[("window", window), ("event-time", "ts"), ("sql", sql)]);
        let sink = sink(&scratch.path("out"), &clock, &[("accept-change", "true")]);
        Running::start(Job::new(topic.reader(0), sink, options))
    };
    let job = start("1m", "SELECT sum(v) AS n FROM input GROUP BY window_start");
    topic.push(&on_the_day(&["10:00:10"]));
    job.read(1);
    job.stop();
    topic.end();
    for (window, sql) in [
        ("2m", "SELECT sum(v) AS n FROM input GROUP BY window_start"),
        ("1m", "SELECT max(v) AS n FROM input GROUP BY window_start"),
        ("1m", "SELECT v AS n FROM input"),
    ] {
        let error = start(window, sql).join().unwrap_err();
        assert!(
            error.kind() == ErrorKind::Conflict && error.message().contains("does not fit"),
            "{error}"
        );
    }
    start("1m", "SELECT sum(v) * 10 AS n FROM input WHERE v > 0 GROUP BY window_start")
        .join()
        .unwrap();
    assert_eq!(rows(&scratch.path("out")), ["10"]);
}

/// A topic that fails as often as it is told to.
struct Flaky(Topic, Arc<AtomicU32>, ErrorKind);

impl Source for Flaky {
    fn open(&mut self, saved: &State) -> Result<SchemaRef> {
        self.0.open(saved)
    }

    fn poll(&mut self, wait: Duration) -> Result<Next> {
        let next = self.0.poll(wait)?;
        if matches!(next, Next::End) && self.1.load(Ordering::SeqCst) > 0 {
            self.1.fetch_sub(1, Ordering::SeqCst);
            return Err(Error::new(self.2, "the broker is away"));
        }
        Ok(next)
    }

    fn position(&mut self) -> Result<State> {
        self.0.position()
    }
}

#[test]
fn a_job_starts_again_after_transient_errors_but_not_for_ever_and_not_after_bad_input() {
    for (faults, kind, left) in [
        (2, ErrorKind::Unavailable, 0),
        (9, ErrorKind::Unavailable, 6),
        (9, ErrorKind::BadInput, 8),
    ] {
        let (scratch, topic, faults) =
            (Scratch::new(), Topic::default(), Arc::new(AtomicU32::new(faults)));
        topic.push(&on_the_day(&["10:00:00", "10:00:01"]));
        topic.end();
        let options = job_options(&[("restart-attempts", "2"), ("restart-delay", "0s")]);
        let job = Job::new(
            Flaky(topic, faults.clone(), kind),
            sink(&scratch.path("out"), &clock(), &[]),
            options,
        );
        assert_eq!(Running::start(job).join().is_ok(), left == 0);
        assert_eq!(faults.load(Ordering::SeqCst), left);
        assert_eq!(rows(&scratch.path("out")).len(), if left == 0 { 2 } else { 0 });
    }
}

#[test]
fn a_partition_is_marked_once_no_window_of_it_can_still_be_written() {
    let (scratch, topic, clock) = (Scratch::new(), Topic::default(), clock());
    let out = scratch.path("out");
    let options = job_options(&[COUNTS[0], COUNTS[2], ("window", "45m"), ("max-delay", "0s")]);
    let sink = sink(&out, &clock, &[("partition-by-time", "hour"), ("success-file", "true")]);
    let job = Running::start(Job::new(topic.reader(0), sink, options));
    // The window from 09:45 to 10:30 belongs to hour 9.
    for (read, time, is_marked) in
        [(1, "09:50:00", false), (2, "10:20:00", false), (3, "10:30:00", true)]
    {
        topic.push(&on_the_day(&[time]));
        job.read(read);
        job.checkpoint();
        assert_eq!(out.join("dt=2026-03-01/hour=09/_SUCCESS").exists(), is_marked, "{time}");
    }
    job.stop();
}

#[test]
fn a_partition_of_arrival_time_is_marked_by_the_clock() {
    let (scratch, topic, clock) = (Scratch::new(), Topic::default(), clock());
    let out = scratch.path("out");
    let sink = sink(&out, &clock, &[("partition-by-time", "hour"), ("success-file", "true")]);
    let job = Running::start(Job::new(topic.reader(0), sink, job_options(&[])));
    topic.push(&on_the_day(&["10:00:00"]));
    job.read(1);
    for (seconds, is_marked) in [(3599, false), (1, true)] {
        clock.advance(Duration::from_secs(seconds));
        job.checkpoint();
        assert_eq!(out.join("dt=2027-01-02/hour=13/_SUCCESS").exists(), is_marked);
    }
    job.stop();
}
