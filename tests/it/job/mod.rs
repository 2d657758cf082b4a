//! Jobs, through the command and through the Rust API.

mod again;
mod api;
mod command;
mod crashes;
mod examples;
#[cfg(unix)]
mod kills;
mod sql;
mod time;
mod windows;

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use partwise::Result;
use partwise::arrow::array::{
    ArrayRef, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray,
};
use partwise::arrow::datatypes::SchemaRef;
use partwise::checkpoint::State;
use partwise::clock::ManualClock;
use partwise::job::{Job, JobHandle, JobOptions, JobSummary};
use partwise::sink::{FileSink, SinkOptions};
use partwise::source::{Next, Source};
use tokio::task::JoinHandle;

use crate::support::all_files;

type Pairs<'a> = &'a [(&'a str, &'a str)];

const SECOND: i64 = 1_000_000;

fn at(time: &str) -> i64 {
    chrono::NaiveDateTime::parse_from_str(time, "%F %T").unwrap().and_utc().timestamp_micros()
}

/// A clock that stands well after the tests' event times.
fn clock() -> Arc<ManualClock> {
    Arc::new(ManualClock::new(at("2027-01-02 13:00:00")))
}

fn sink_options(pairs: Pairs) -> SinkOptions {
    SinkOptions::from_pairs(pairs.iter().copied()).unwrap()
}

fn job_options(pairs: Pairs) -> JobOptions {
    JobOptions::from_pairs(pairs.iter().copied()).unwrap()
}

fn sink(output: &Path, clock: &Arc<ManualClock>, pairs: Pairs) -> FileSink {
    FileSink::new(output.to_str().unwrap(), sink_options(pairs)).unwrap().with_clock(clock.clone())
}

/// The lines of all files of rejects, as JSON.
fn rejects(output: &Path) -> Vec<serde_json::Value> {
    let files = all_files(output).into_iter().filter(|file| file.contains("/rejected/"));
    let text: String =
        files.map(|file| std::fs::read_to_string(output.join(file)).unwrap()).collect();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Waits for another thread or process. The limit only keeps a broken test from hanging.
#[track_caller]
fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < Duration::from_secs(20), "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// A time, a key and a value.
type Event = (i64, String, i64);

fn batch(events: &[Event]) -> RecordBatch {
    let columns: [(&str, ArrayRef); 3] = [
        ("ts", Arc::new(TimestampMicrosecondArray::from_iter_values(events.iter().map(|e| e.0)))),
        ("k", Arc::new(StringArray::from_iter_values(events.iter().map(|e| &e.1)))),
        ("v", Arc::new(Int64Array::from_iter_values(events.iter().map(|e| e.2)))),
    ];
    RecordBatch::try_from_iter(columns).unwrap()
}

/// Events a few seconds apart, each of which may come up to `disorder` seconds late.
fn events(random: &mut fastrand::Rng, count: usize, disorder: i64) -> Vec<Event> {
    let mut time = at("2026-03-01 00:00:00");
    let event = |_| {
        time += random.i64(0..6) * SECOND;
        (
            time - random.i64(0..=disorder) * SECOND,
            format!("k{}", random.u8(0..4)),
            random.i64(-50..50),
        )
    };
    (0..count).map(event).collect()
}

/// A replayable stream that a test appends to. It gives chunks of random sizes.
#[derive(Clone, Default)]
struct Topic {
    /// The events so far, and whether they are all.
    log: Arc<Mutex<(Vec<Event>, bool)>>,
    next: usize,
    random: fastrand::Rng,
}

impl Topic {
    fn reader(&self, seed: u64) -> Self {
        Self { log: self.log.clone(), next: 0, random: fastrand::Rng::with_seed(seed) }
    }

    fn push(&self, events: &[Event]) {
        self.log.lock().unwrap().0.extend_from_slice(events);
    }

    fn end(&self) {
        self.log.lock().unwrap().1 = true;
    }
}

impl Source for Topic {
    fn open(&mut self, saved: &State) -> Result<SchemaRef> {
        self.next =
            saved.get("next").map_or(0, |next| str::from_utf8(next).unwrap().parse().unwrap());
        Ok(batch(&[]).schema())
    }

    fn poll(&mut self, _wait: Duration) -> Result<Next> {
        let (events, has_ended) = &*self.log.lock().unwrap();
        let from = self.next;
        self.next = events.len().min(from + self.random.usize(1..20));
        Ok(match &events[from..self.next] {
            [] if *has_ended => Next::End,
            [] => Next::CaughtUp,
            events => Next::Chunk(Box::new(batch(events))),
        })
    }

    fn position(&mut self) -> Result<State> {
        Ok([("next".into(), self.next.to_string().into())].into())
    }
}

/// A job in the background, which a test steers from its own thread.
struct Running {
    runtime: tokio::runtime::Runtime,
    handle: JobHandle,
    task: JoinHandle<Result<JobSummary>>,
}

impl Running {
    fn start(job: Job) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        Self { handle: job.handle(), task: runtime.spawn(job.run()), runtime }
    }

    /// Waits until this run has read `rows` rows and has caught up.
    #[track_caller]
    fn read(&self, rows: u64) {
        eventually("rows to be read", || {
            let report = self.handle.report();
            self.task.is_finished() || (report.rows_read >= rows && report.is_caught_up)
        });
    }

    #[track_caller]
    fn checkpoint(&self) {
        assert!(self.runtime.block_on(self.handle.checkpoint()), "the job has ended");
    }

    fn join(self) -> Result<JobSummary> {
        self.runtime.block_on(self.task).unwrap()
    }

    fn stop(self) -> JobSummary {
        self.handle.stop();
        self.join().unwrap()
    }

    fn crash(self) {
        self.task.abort();
        let _ = self.runtime.block_on(self.task);
    }
}
