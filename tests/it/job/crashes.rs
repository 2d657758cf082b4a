//! Jobs with state on the simulated bucket: after any crashes, the output is an undisturbed run's.

use std::time::Duration;

use partwise::Result;
use partwise::job::Job;
use partwise::sink::FileSink;

use super::{Event, Pairs, Topic, clock, events, job_options, sink_options};
use crate::sink::sim::{Fault, Process, Sim};
use crate::support::{is_part, seeds};

const TOTALS: &str =
    "SELECT ts, k, sum(v) OVER (PARTITION BY k ROWS UNBOUNDED PRECEDING) FROM input";
const WINDOWS: &str =
    "SELECT window_start, k, count(*), sum(v) FROM input GROUP BY window_start, k";
const JOBS: [Pairs; 4] = [
    &[],
    &[("sql", TOTALS)],
    &[("sql", WINDOWS), ("event-time", "ts"), ("max-delay", "5s"), ("window", "20s")],
    &[("sql", WINDOWS), ("event-time", "ts"), ("max-delay", "5s"), ("session-gap", "10s")],
];
const EPOCH_ROWS: usize = 10;

/// One output, and a stream that grows by some rows after each checkpoint.
struct World {
    sim: Sim,
    topic: Topic,
    all: Vec<Event>,
    options: Pairs<'static>,
}

impl World {
    fn new(options: Pairs<'static>) -> Self {
        let all = events(&mut fastrand::Rng::with_seed(5), 3 * EPOCH_ROWS, 40);
        Self { sim: Sim::default(), topic: Topic::default(), all, options }
    }

    /// Returns `None` if the process crashed.
    async fn run(&self, process: &Process, seed: u64) -> Option<Result<()>> {
        let clock = clock();
        let rolling =
            sink_options(&[("format", "json"), ("roll-interval", "15s"), ("threads", "2")]);
        let sink =
            FileSink::with_store(process.store(), rolling).unwrap().with_clock(clock.clone());
        let tuning = [("restart-delay", "0s"), ("checkpoint-interval", "1h")];
        let job =
            Job::new(self.topic.reader(seed), sink, job_options(&[self.options, &tuning].concat()));
        let handle = job.handle();
        let feed = async {
            loop {
                let known = self.topic.log.lock().unwrap().0.len();
                let Some(some) = self.all.get(known..known + EPOCH_ROWS) else { break };
                let before = handle.report().rows_read;
                self.topic.push(some);
                while handle.report().rows_read < before + EPOCH_ROWS as u64 {
                    tokio::time::sleep(Duration::from_millis(1)).await;
                }
                clock.advance(Duration::from_secs(10));
                handle.checkpoint().await;
            }
            self.topic.end();
            std::future::pending().await
        };
        process
            .run(async {
                tokio::select! { done = job.run() => done.map(drop), never = feed => never }
            })
            .await
    }

    /// The visible rows, and the rejected ones as they were written.
    fn lines(&self) -> Vec<String> {
        let text = |bytes: &bytes::Bytes| {
            str::from_utf8(bytes).unwrap().lines().map(String::from).collect::<Vec<_>>()
        };
        let files = self.sim.files();
        let parts = files.iter().filter(|(name, _)| is_part(name));
        let mut lines: Vec<_> = parts.flat_map(|(_, bytes)| text(bytes)).collect();
        let rejects = files
            .iter()
            .filter(|(name, _)| name.contains("/rejected/"))
            .flat_map(|(_, bytes)| text(bytes));
        lines.extend(rejects.map(|line| {
            serde_json::from_str::<serde_json::Value>(&line).unwrap()["raw"].to_string()
        }));
        lines.sort();
        lines
    }

    async fn finish(&self, expected: &[String], label: &str) {
        assert!(
            self.lines().iter().all(|line| expected.contains(line)),
            "a wrong row showed: {label}"
        );
        self.run(&self.sim.process(Fault::None), 0).await.unwrap().unwrap();
        assert_eq!(self.lines(), expected, "{label}");
        assert!(!self.sim.files().keys().any(|name| name.contains("/staging/")), "{label}");
    }
}

/// The output of an undisturbed run, and how many crash points it has.
async fn undisturbed(options: Pairs<'static>) -> (Vec<String>, u64) {
    let world = World::new(options);
    let process = world.sim.process(Fault::None);
    world.run(&process, 0).await.unwrap().unwrap();
    assert!(world.lines().len() >= 10);
    (world.lines(), process.points())
}

/// `PARTWISE_SEEDS` sets how many histories each job gets.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn row_parts_totals_and_windows_come_through_crashes_and_lost_answers() {
    let histories = seeds(10).end;
    for (number, options) in JOBS.into_iter().enumerate() {
        let (expected, points) = undisturbed(options).await;
        for seed in 0..histories {
            let mut random = fastrand::Rng::with_seed(seed * 4 + number as u64);
            let world = World::new(options);
            // The first faults are spread evenly over the run, and the later ones also hit recovery.
            for point in [1 + seed * points / histories, random.u64(1..points / 2)] {
                let fault =
                    if random.u8(0..4) == 0 { Fault::Fail(point) } else { Fault::Stall(point) };
                if let Some(Err(error)) = world.run(&world.sim.process(fault), random.u64(..)).await
                {
                    assert!(error.is_transient(), "job {number}, seed {seed}: {error}");
                }
            }
            world.finish(&expected, &format!("job {number}, seed {seed}")).await;
        }
    }
}
