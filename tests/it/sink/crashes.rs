//! Jobs on the simulated bucket, whose processes crash, stall and lose answers.
//!
//! `PARTWISE_SEEDS=10000` runs more random histories, and `PARTWISE_SEED=17` replays one.

use futures::{StreamExt, stream};
use partwise::ErrorKind;
use partwise::sink::{FileSink, SinkOptions};

use super::sim::{Fault, Process, Sim};
use super::workload::{Case, Job, Output, Workload, cases};
use crate::support::{Files, seeds, stride};

const JOBS: [Job; 8] = [
    Job::Stream,
    Job::Compacting,
    Job::RowParts,
    Job::Bounded,
    Job::Overwrite,
    Job::OverwritePartitions,
    Job::Widening,
    Job::TwoPhase,
];

impl Output for Process {
    fn sink(&self, options: SinkOptions) -> FileSink {
        FileSink::with_store(self.store(), options).unwrap()
    }

    fn files(&self) -> Files {
        self.sim().files()
    }
}

struct World {
    sim: Sim,
    work: Workload,
}

impl World {
    async fn new(job: Case, label: String) -> Self {
        let sim = Sim::default();
        Self { work: Workload::new(job, &sim.process(Fault::None), &label).await, sim }
    }

    async fn finish_and_check(&self) {
        self.work.check_midway(&self.sim.files());
        self.work.finish_and_check(&self.sim.process(Fault::None)).await;
    }

    /// Stalls one owner, starts a second, and wakes the first while the second is under way.
    async fn overlap(&self, first_at: u64, second_at: u64) {
        let processes = [first_at, second_at].map(|point| self.sim.process(Fault::Stall(point)));
        let mut stalled = Vec::new();
        for process in &processes {
            let mut work = Box::pin(self.work.run(process));
            match process.run(&mut work).await {
                Some(done) => done.expect(&self.work.label),
                None => stalled.push((process, work)),
            }
        }
        for (process, work) in stalled {
            process.wake();
            if let Err(error) = work.await {
                assert_eq!(error.kind(), ErrorKind::Fenced, "{error}: {}", self.work.label);
            }
            self.work.check_midway(&self.sim.files());
        }
    }
}

/// In plain directories, the stream of row parts covers this.
fn table_streams() -> Vec<Case> {
    cases(&[Job::Stream]).split_off(1)
}

async fn points(job: Case) -> u64 {
    let world = World::new(job, "undisturbed".into()).await;
    let process = world.sim.process(Fault::None);
    world.work.run(&process).await.unwrap();
    world.finish_and_check().await;
    assert!(process.points() > 100, "the job passes only {} points", process.points());
    process.points()
}

#[tokio::test]
async fn jobs_survive_a_crash_at_every_point() {
    for job in [cases(&[Job::RowParts, Job::Overwrite, Job::Widening]), table_streams()].concat() {
        for point in (0..points(job).await).step_by(stride(job.1)) {
            let world = World::new(job, format!("crash at {point}")).await;
            let process = world.sim.process(Fault::Stall(point));
            assert!(process.run(world.work.run(&process)).await.is_none(), "{}", world.work.label);
            world.finish_and_check().await;
        }
    }
}

#[tokio::test]
async fn an_owner_that_is_paused_at_any_point_does_no_harm_when_it_wakes() {
    for job in [cases(&[Job::RowParts, Job::Overwrite]), table_streams()].concat() {
        let points = points(job).await;
        for point in (0..points).step_by(stride(job.1)) {
            let world = World::new(job, format!("pause at {point}")).await;
            world.overlap(point, points * 2 / 3).await;
            world.finish_and_check().await;
        }
    }
}

async fn random_history(seed: u64) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut jobs = cases(&JOBS);
    jobs.retain(|job| seed.is_multiple_of(stride(job.1) as u64));
    let job = rng.choice(jobs).unwrap();
    let world = World::new(job, format!("seed {seed}")).await;
    let World { sim, work } = &world;
    for _ in 0..rng.usize(1..=4) {
        // Half of the faults fall early, in the recovery from the one before.
        let mut point = || rng.u64(..1 << 16) % [60, 300][rng.usize(..2)];
        let (first, second) = (point(), point());
        match rng.u8(..4) {
            // An engine fences its own checkpoints, which this one does not model.
            0 if job.0 != Job::TwoPhase => world.overlap(first, second).await,
            1 => work.run(&sim.process(Fault::Fail(first))).await.expect(&work.label),
            _ => {
                let process = sim.process(Fault::Stall(first));
                process.run(work.run(&process)).await.transpose().expect(&work.label);
            }
        }
        work.check_midway(&sim.files());
    }
    world.finish_and_check().await;
}

#[tokio::test]
async fn random_histories_of_faults_leave_each_row_once() {
    // Histories overlap only so that their pauses before a retry do.
    stream::iter(seeds(500)).for_each_concurrent(8, random_history).await;
}
