//! Jobs on the simulated store: whatever befalls them, each row id ends up in the output once.
//!
//! `PARTWISE_SEEDS=10000` runs more random histories, and `PARTWISE_SEED=17` replays one.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, stream};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use partwise::arrow::array::{AsArray, RecordBatch};
use partwise::arrow::datatypes::Int64Type;
use partwise::checkpoint::State;
use partwise::clock::ManualClock;
use partwise::sink::{Checkpoint, CheckpointKind, Committable, FileSink, Opening, SinkOptions};
use partwise::{ErrorKind, Result};

use super::sim::{Fault, Kind, Process, Sim};
use super::{keyed, options};

const STEPS: i64 = 5;
const ROWS_PER_STEP: i64 = 3;
/// Where the ids of the rows that an overwrite replaces start.
const OLD: i64 = 1000;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Job {
    Stream,
    /// Compaction, markers, and state in side files.
    Compacting,
    RowParts,
    Bounded,
    Overwrite,
    OverwritePartitions,
    TwoPhase,
}

const JOBS: [Job; 7] = [
    Job::Stream,
    Job::Compacting,
    Job::RowParts,
    Job::Bounded,
    Job::Overwrite,
    Job::OverwritePartitions,
    Job::TwoPhase,
];

/// One output, and what the world outside it knows.
struct World {
    job: Job,
    sim: Sim,
    options: SinkOptions,
    clock: Arc<ManualClock>,
    /// The last step that a commit was acknowledged for.
    acknowledged: AtomicI64,
    /// The two-phase engine's own last checkpoint.
    engine: std::sync::Mutex<(i64, Vec<Bytes>)>,
    label: String,
}

fn step_rows(step: i64) -> RecordBatch {
    keyed(step * ROWS_PER_STEP..(step + 1) * ROWS_PER_STEP)
}

impl World {
    async fn new(job: Job, kind: Kind, label: String) -> Self {
        let extra: &[_] = match job {
            Job::Compacting => {
                &[("compact-for", "15s"), ("success-file", "true"), ("partition-delay", "25s")]
            }
            Job::RowParts => &[("format", "csv"), ("roll-interval", "15s")],
            Job::Overwrite => &[("mode", "overwrite"), ("success-file", "true")],
            Job::OverwritePartitions => &[("mode", "overwrite-partitions")],
            _ => &[],
        };
        let base = [("partition-by", "k"), ("threads", "1")];
        let (sim, clock) = (Sim::new(kind), Arc::new(ManualClock::new(0)));
        if matches!(job, Job::Overwrite | Job::OverwritePartitions) {
            let sink =
                FileSink::with_store(sim.process(Fault::None).store(), options(&base)).unwrap();
            let session = sink.open(keyed(0..0).schema()).await.unwrap();
            session.write(keyed(OLD..OLD + 2)).await.unwrap();
            session.finish("old").await.unwrap();
        }
        let (options, label) =
            (options(&[&base, extra].concat()), format!("{job:?} on {kind:?}, {label}"));
        Self { job, sim, options, clock, acknowledged: 0.into(), engine: Default::default(), label }
    }

    /// Runs the job as a process does: again after a passing fault, and never after a fence.
    async fn run(&self, process: &Process) -> Result<()> {
        let sink = FileSink::with_store(process.store(), self.options.clone())?
            .with_clock(self.clock.clone());
        let attempt = async || match self.job {
            Job::TwoPhase => self.two_phase(&sink).await,
            _ => self.managed(&sink).await,
        };
        match attempt().await {
            Err(error) if error.is_passing() => attempt().await,
            done => done,
        }
    }

    fn state(&self, step: i64) -> State {
        let large = (self.job == Job::Compacting).then(|| vec![(step / 2) as u8; 20_000].into());
        let values = [("step", Some(step.to_string().into())), ("large", large)];
        values.into_iter().filter_map(|(key, value)| Some((key.into(), value?))).collect()
    }

    async fn managed(&self, sink: &FileSink) -> Result<()> {
        let is_stream = matches!(self.job, Job::Stream | Job::Compacting | Job::RowParts);
        let (acknowledged, visible) = (self.acknowledged.load(Ordering::SeqCst), self.ids());
        let opening = Opening { is_stream, resume_draft: true, ..Opening::default() };
        let mut session = sink.open_with(keyed(0..0).schema(), opening).await?;
        let done = session
            .state()
            .get("step")
            .map_or(0, |step| str::from_utf8(step).unwrap().parse().unwrap());
        assert!(
            done == 0 || *session.state() == self.state(done),
            "the state changed: {}",
            self.label
        );
        if self.options.mode.is_none() {
            assert!(done >= acknowledged, "an acknowledged commit was lost: {}", self.label);
            let is_committed =
                |id: &i64| *id < done * ROWS_PER_STEP && (is_stream || done == STEPS);
            assert!(visible.iter().all(is_committed), "uncommitted rows showed: {}", self.label);
        }
        for step in done..=STEPS {
            let (kind, next) = match step {
                STEPS => (CheckpointKind::End, STEPS),
                _ if is_stream => (CheckpointKind::Stream, step + 1),
                _ => (CheckpointKind::Draft, step + 1),
            };
            if step < STEPS {
                session.write(step_rows(step)).await?;
            }
            self.clock.advance(Duration::from_secs(10));
            let cut = session.writer().cut();
            if let Err(error) =
                session.checkpoint(cut, Checkpoint::new(kind, self.state(next))).await
            {
                return session.abort().await.and(Err(error.clone())).or(Err(error));
            }
            self.acknowledged.fetch_max(next, Ordering::SeqCst);
        }
        Ok(())
    }

    async fn two_phase(&self, sink: &FileSink) -> Result<()> {
        let restore = |saved: &[Bytes]| {
            saved.iter().map(|bytes| Committable::from_bytes(bytes).unwrap()).collect()
        };
        let mut committer = sink.committer(keyed(0..0).schema(), Opening::default()).await?;
        let (done, saved) = self.engine.lock().unwrap().clone();
        committer
            .recover(Vec::from_iter((done > 0).then(|| (done as u64, restore(&saved)))))
            .await?;
        for step in done..STEPS {
            let mut saved = Vec::new();
            for rows in [step_rows(step).slice(0, 1), step_rows(step).slice(1, 2)] {
                let writer = sink.writer(rows.schema(), committer.epoch())?;
                writer.write(rows).await?;
                saved.extend(writer.prepare().await?.iter().map(Committable::to_bytes));
            }
            *self.engine.lock().unwrap() = (step + 1, saved.clone());
            committer.commit(step as u64 + 1, restore(&saved)).await?;
        }
        committer.finish(STEPS as u64 + 1, Vec::new()).await.map(drop)
    }

    /// The sorted ids in the visible parts, each of which must be whole.
    fn ids(&self) -> Vec<i64> {
        let mut ids = Vec::new();
        for (name, bytes) in self.sim.parts() {
            if name.ends_with(".csv") {
                let lines =
                    str::from_utf8(&bytes).unwrap().strip_prefix("id\n").expect(&self.label);
                assert!(lines.ends_with('\n'), "a partial part shows: {}", self.label);
                ids.extend(lines.lines().map(|line| line.parse::<i64>().expect(&self.label)));
                continue;
            }
            for batch in
                ParquetRecordBatchReaderBuilder::try_new(bytes).expect(&self.label).build().unwrap()
            {
                ids.extend(batch.unwrap().column(0).as_primitive::<Int64Type>().values());
            }
        }
        ids.sort_unstable();
        ids
    }

    /// What must hold whenever a reader looks.
    fn check_midway(&self) {
        let ids = self.ids();
        let distinct: BTreeSet<i64> = ids.iter().copied().collect();
        if self.options.mode.is_none() {
            assert_eq!(distinct.len(), ids.len(), "a row shows twice: {}", self.label);
        } else {
            let has_all = |mut ids: std::ops::Range<i64>| ids.all(|id| distinct.contains(&id));
            assert!(
                has_all(OLD..OLD + 2) || has_all(0..STEPS * ROWS_PER_STEP),
                "old rows went early: {}",
                self.label
            );
        }
    }

    async fn finish_and_check(&self) {
        self.run(&self.sim.process(Fault::None)).await.expect(&self.label);
        assert_eq!(self.sim.staged(), [""; 0], "{}", self.label);
        let side_files =
            self.sim.files().into_keys().filter(|name| name.contains("/state/")).count();
        assert_eq!(side_files, usize::from(self.job == Job::Compacting), "{}", self.label);
        // What a job has reported as done must not need the power any more.
        self.sim.lose_power(|| false);
        assert_eq!(self.ids(), Vec::from_iter(0..STEPS * ROWS_PER_STEP), "{}", self.label);
        let markers =
            self.sim.files().into_keys().filter(|name| name.ends_with("_SUCCESS")).count();
        assert_eq!(markers, 2 * usize::from(self.options.success_file), "{}", self.label);
    }

    /// Stalls one owner, starts a second, and wakes the first while the second is under way.
    async fn overlap(&self, first_at: u64, second_at: u64) {
        let processes = [first_at, second_at].map(|point| self.sim.process(Fault::Stall(point)));
        let mut stalled = Vec::new();
        for process in &processes {
            let mut work = Box::pin(self.run(process));
            match process.run(&mut work).await {
                Some(done) => done.expect(&self.label),
                None => stalled.push((process, work)),
            }
        }
        for (process, work) in stalled {
            process.wake();
            if let Err(error) = work.await {
                assert_eq!(error.kind(), ErrorKind::Fenced, "{error}: {}", self.label);
            }
            self.check_midway();
        }
    }
}

async fn points(job: Job, kind: Kind) -> u64 {
    let world = World::new(job, kind, "undisturbed".into()).await;
    let process = world.sim.process(Fault::None);
    world.run(&process).await.unwrap();
    world.finish_and_check().await;
    process.points()
}

async fn crash_at_every_point(job: Job, kind: Kind) {
    let points = points(job, kind).await;
    assert!(points > 100, "the job passes only {points} points");
    for point in 0..points {
        let world = World::new(job, kind, format!("crash at {point}")).await;
        let process = world.sim.process(Fault::Stall(point));
        assert!(process.run(world.run(&process)).await.is_none(), "{}", world.label);
        world.sim.lose_power(|| false);
        world.check_midway();
        world.finish_and_check().await;
    }
}

#[tokio::test]
async fn a_compacting_stream_survives_a_power_loss_at_every_point() {
    crash_at_every_point(Job::Compacting, Kind::Disk).await;
}

#[tokio::test]
async fn row_parts_in_a_bucket_survive_a_crash_at_every_point() {
    crash_at_every_point(Job::RowParts, Kind::Bucket).await;
}

#[tokio::test]
async fn a_bounded_overwrite_survives_a_power_loss_at_every_point() {
    crash_at_every_point(Job::Overwrite, Kind::Disk).await;
}

#[tokio::test]
async fn an_owner_that_is_paused_at_any_point_does_no_harm_when_it_wakes() {
    let points = points(Job::RowParts, Kind::Bucket).await;
    for point in 0..points {
        let world = World::new(Job::RowParts, Kind::Bucket, format!("pause at {point}")).await;
        world.overlap(point, points * 2 / 3).await;
        world.finish_and_check().await;
    }
}

async fn random_history(seed: u64) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let (job, kind) = (JOBS[rng.usize(..JOBS.len())], [Kind::Disk, Kind::Bucket][rng.usize(..2)]);
    let world = World::new(job, kind, format!("seed {seed}")).await;
    for _ in 0..rng.usize(1..=4) {
        // Half of the faults fall early, in the recovery from the one before.
        let mut point = || rng.u64(..1 << 16) % [40, 300][rng.usize(..2)];
        let (first, second) = (point(), point());
        match rng.u8(..4) {
            // An engine fences its own checkpoints, which this one does not model.
            0 if job != Job::TwoPhase => world.overlap(first, second).await,
            1 => world.run(&world.sim.process(Fault::Fail(first))).await.expect(&world.label),
            _ => {
                let process = world.sim.process(Fault::Stall(first));
                process.run(world.run(&process)).await.transpose().expect(&world.label);
                if rng.bool() {
                    world.sim.lose_power(|| rng.bool());
                }
            }
        }
        world.check_midway();
    }
    world.finish_and_check().await;
}

#[tokio::test]
async fn random_histories_of_faults_leave_each_row_once() {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let seeds = number("PARTWISE_SEED")
        .map_or(0..number("PARTWISE_SEEDS").unwrap_or(500), |seed| seed..seed + 1);
    // Histories overlap only so that their pauses before a retry do.
    stream::iter(seeds).for_each_concurrent(8, random_history).await;
}
