//! Watching and stopping a job from outside.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use crate::clock::{Clock, Micros};
use crate::metrics::Report;
use crate::sink::SinkStats;

/// Watches and stops a [`Job`](super::Job). Clones are cheap, and may go to other threads.
#[derive(Debug, Clone)]
pub struct JobHandle(pub(super) Arc<JobState>);

/// What a job, its threads and its handles share.
#[derive(Debug)]
pub(super) struct JobState {
    pub clock: Arc<dyn Clock>,
    stats: Option<Arc<SinkStats>>,
    /// Makes the job look at once whether a checkpoint is due.
    pub wake: Notify,
    is_stopping: AtomicBool,
    /// Who waits for a checkpoint. `None` once the job has ended.
    pub waiters: Mutex<Option<Vec<oneshot::Sender<()>>>>,
    report: Mutex<Report>,
    pub timing: Mutex<Timing>,
}

/// What is needed to say how long rows have waited, and will.
#[derive(Debug, Default)]
pub(super) struct Timing {
    pub last_checkpoint: Micros,
    /// When held rows are next due to be published.
    pub next_publication: Option<Micros>,
    /// The rows that the sink held at the last checkpoint, and those written up to its cut.
    pub rows_held: u64,
    pub rows_at_barrier: u64,
}

impl JobState {
    pub fn new(clock: Arc<dyn Clock>, stats: Option<Arc<SinkStats>>) -> Arc<Self> {
        Arc::new(Self {
            timing: Mutex::new(Timing { last_checkpoint: clock.now(), ..Timing::default() }),
            clock,
            stats,
            wake: Notify::new(),
            is_stopping: AtomicBool::new(false),
            waiters: Mutex::new(Some(Vec::new())),
            report: Mutex::default(),
        })
    }

    pub fn is_stopping(&self) -> bool {
        self.is_stopping.load(Ordering::SeqCst)
    }

    pub fn update<T>(&self, change: impl FnOnce(&mut Report) -> T) -> T {
        change(&mut self.report.lock())
    }

    pub fn report(&self) -> Report {
        let mut report = self.report.lock().clone();
        let (timing, now) = (self.timing.lock(), self.clock.now());
        let span =
            |from: Micros, to: Micros| Duration::from_micros(to.saturating_sub(from).max(0) as u64);
        report.checkpoint_age = span(timing.last_checkpoint, now);
        if let Some(stats) = &self.stats {
            report.rows_published = stats.rows_published.load(Ordering::Relaxed);
            report.bytes_published = stats.bytes_published.load(Ordering::Relaxed);
            report.parts_published = stats.parts_published.load(Ordering::Relaxed);
            report.rows_held =
                timing.rows_held + report.rows_written.saturating_sub(timing.rows_at_barrier);
            report.visible_in =
                timing.next_publication.filter(|_| report.rows_held > 0).map(|at| span(now, at));
        }
        report
    }
}

impl JobHandle {
    /// Asks the job to stop, as SIGINT does the command.
    ///
    /// A stream takes a last checkpoint, finishes its parts and keeps its open windows in its state.
    /// A bounded job fails, and publishes nothing.
    pub fn stop(&self) {
        self.0.is_stopping.store(true, Ordering::SeqCst);
        self.0.wake.notify_one();
    }

    /// Takes a checkpoint of all that has been read. Returns false if the job ended without one.
    pub async fn checkpoint(&self) -> bool {
        let (done, outcome) = oneshot::channel();
        self.0.waiters.lock().iter_mut().zip([done]).for_each(|(waiters, done)| waiters.push(done));
        self.0.wake.notify_one();
        outcome.await.is_ok()
    }

    /// The job's figures now.
    pub fn report(&self) -> Report {
        self.0.report()
    }
}
