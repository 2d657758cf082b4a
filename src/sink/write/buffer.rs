//! The rows between two barriers.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use futures::future::try_join_all;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use parking_lot::{Condvar, Mutex};
use tokio::sync::{OwnedRwLockReadGuard, RwLock, mpsc};
use tokio::task::{JoinHandle, spawn_blocking};

use super::Routed;
use super::in_order::InOrder;
use super::part::{OpenPart, Staging};
use super::plan::Plan;
use super::queues::Queues;
use super::run::sort;
use crate::memory::Spill;
use crate::sink::staged::StagedFile;
use crate::store::CONCURRENCY;
use crate::{Error, Result};

/// Batches are sorted together until they have this many rows, and this many for each partition.
const MIN_RUN_ROWS: usize = 2048;
const MIN_SLICE_ROWS: usize = 64;

/// What one ticket brings.
#[derive(Debug, Default)]
pub(super) struct Delivery {
    pub rows: Vec<Routed>,
    pub rejects: Vec<u8>,
    pub rejected: u64,
}

#[derive(Debug, Default)]
struct Intake {
    order: InOrder<(Delivery, usize)>,
    early_bytes: usize,
    group: QueueGroup,
    /// Groups that are ready to be sorted, each with its number.
    ready: VecDeque<(u64, Vec<Routed>)>,
    groups: u64,
    rejects: Option<OpenPart>,
}

#[derive(Debug, Default)]
struct QueueGroup {
    batches: Vec<Routed>,
    rows: usize,
    bytes: usize,
    partitions: usize,
}

impl Intake {
    fn end_group(&mut self) {
        let QueueGroup { batches, .. } = std::mem::take(&mut self.group);
        if !batches.is_empty() {
            self.ready.push_back((self.groups, batches));
            self.groups += 1;
        }
    }
}

#[derive(Debug)]
pub(super) struct WriteBuffer {
    staging: Arc<Staging>,
    pub plan: Option<Arc<Plan>>,
    spill: Arc<Spill>,
    tickets: AtomicU64,
    /// Each open ticket holds this for reading.
    open_tickets: Arc<RwLock<()>>,
    intake: Mutex<Intake>,
    caught_up: Condvar,
    queues: Option<Mutex<Queues>>,
    failure: Mutex<Option<Error>>,
    pub is_full: AtomicBool,
}

impl WriteBuffer {
    pub fn new(staging: &Arc<Staging>, plan: Option<Arc<Plan>>) -> Arc<Self> {
        let spill = staging.spill();
        let queues = plan.clone().map(|plan| Queues::new(staging.clone(), plan, spill.clone()));
        Arc::new(Self {
            staging: staging.clone(),
            plan,
            spill,
            tickets: AtomicU64::new(0),
            open_tickets: Arc::default(),
            intake: Mutex::default(),
            caught_up: Condvar::new(),
            queues: queues.map(Mutex::new),
            failure: Mutex::default(),
            is_full: AtomicBool::new(false),
        })
    }

    pub fn next_ticket(&self) -> (u64, Option<OwnedRwLockReadGuard<()>>) {
        (
            self.tickets.fetch_add(1, Ordering::Relaxed),
            self.open_tickets.clone().try_read_owned().ok(),
        )
    }

    /// Keeps the first error. Rows are missing after one, so the buffer can never be committed.
    pub fn fail(&self, error: Error) {
        self.failure.lock().get_or_insert(error);
    }

    pub fn check(&self) -> Result<()> {
        self.failure.lock().clone().map_or(Ok(()), Err)
    }

    /// Takes a ticket's rows, and lets in all that waited for it.
    pub fn pass(&self, ticket: u64, delivery: Delivery) {
        let bytes =
            delivery.rows.iter().map(|rows| rows.bytes).sum::<usize>() + delivery.rejects.len();
        let mut intake = self.intake.lock();
        intake.early_bytes += bytes;
        intake.order.push(ticket, (delivery, bytes));
        while let Some((delivery, bytes)) = intake.order.pop() {
            intake.early_bytes -= bytes;
            if let Err(error) = self.admit(&mut intake, delivery) {
                self.fail(error);
            }
        }
        self.caught_up.notify_all();
    }

    fn admit(&self, intake: &mut Intake, delivery: Delivery) -> Result<()> {
        if delivery.rejected > 0 {
            let rejects = intake.rejects.get_or_insert_with(|| self.staging.rejects(&self.spill));
            rejects.write(delivery.rejects.into(), delivery.rejected)?;
        }
        for routed in delivery.rows {
            if !self.plan.as_ref().is_some_and(|plan| Arc::ptr_eq(plan, &routed.plan)) {
                return Err(Error::bad_config("rows were routed for another schema or writer"));
            }
            let (group, rows) = (&mut intake.group, routed.batch.num_rows());
            self.staging.count(rows);
            group.rows += rows;
            group.bytes += routed.bytes;
            group.partitions = group.partitions.max(routed.routes.directories.len());
            group.batches.push(routed);
            let max_bytes = (self.staging.memory / 32).min(self.staging.roll_size as usize);
            if group.rows >= MIN_RUN_ROWS.max(MIN_SLICE_ROWS * group.partitions)
                || group.bytes >= max_bytes
            {
                intake.end_group();
            }
        }
        Ok(())
    }

    /// Takes a ticket's rows, and then does whatever work there is.
    pub fn deliver(&self, ticket: u64, delivery: Delivery) -> Result<()> {
        self.pass(ticket, delivery);
        let mut intake = self.intake.lock();
        while intake.order.holds(ticket) && intake.early_bytes > self.staging.memory / 16 {
            self.caught_up.wait(&mut intake);
        }
        drop(intake);
        self.work()
    }

    /// Every writing thread stays here until no work is left, which is the back-pressure.
    fn work(&self) -> Result<()> {
        let Some(queues) = &self.queues else { return self.check() };
        loop {
            self.check()?;
            let group = self.intake.lock().ready.pop_front();
            if let Some((number, group)) = group {
                let run = sort(&group)?;
                queues.lock().push(number, run).inspect_err(|error| self.fail(error.clone()))?;
                continue;
            }
            let Some(task) = queues.lock().tasks.pop_front() else { return Ok(()) };
            if task.run(&self.spill)? {
                self.is_full.store(true, Ordering::Relaxed);
            }
        }
    }

    /// Encodes the last rows of each partition and hands on its files, until nobody takes them.
    ///
    /// A task for each partition would wander over the pool's threads, and each keeps its own heap.
    fn seal_all(&self) -> (mpsc::UnboundedReceiver<Result<Vec<OpenPart>>>, Vec<JoinHandle<()>>) {
        let partitions = Vec::from_iter(self.queues.iter().flat_map(|q| q.lock().finish()));
        let threads = self.staging.threads.min(partitions.len());
        // Waiting for room could fill the pool that the receiver needs. The parts' bytes can spill.
        let (sender, sealed) = mpsc::unbounded_channel();
        let partitions = Arc::new(Mutex::new(partitions.into_iter()));
        let sealers = (0..threads).map(|_| {
            let (partitions, spill, sender) =
                (partitions.clone(), self.spill.clone(), sender.clone());
            spawn_blocking(move || {
                for (partition, task) in std::iter::from_fn(|| partitions.lock().next()) {
                    let written = task.map(|task| task.run(&spill)).transpose();
                    if sender.send(written.and_then(|_| partition.close())).is_err() {
                        return;
                    }
                }
            })
        });
        (sealed, sealers.collect())
    }

    /// Waits for the open tickets, then closes every file and makes it durable.
    pub async fn close(self: Arc<Self>) -> Result<Vec<StagedFile>> {
        drop(self.open_tickets.write().await);
        self.check()?;
        if self.tickets.load(Ordering::Relaxed) == 0 {
            return Ok(Vec::new());
        }
        self.intake.lock().end_group();
        let buffer = self.clone();
        spawn_blocking(move || buffer.work()).await??;

        let (mut sealed, sealers) = self.seal_all();
        let rejects = self.intake.lock().rejects.take().map(Ok);
        let tries = self.staging.tries;
        let mut files: Vec<StagedFile> = stream::poll_fn(move |context| sealed.poll_recv(context))
            .map_ok(|parts| stream::iter(parts).map(Ok))
            .try_flatten()
            .chain(stream::iter(rejects))
            .map_ok(move |part: OpenPart| part.finish(tries))
            .try_buffer_unordered(CONCURRENCY)
            .try_collect()
            .boxed()
            .await?;
        // One that panicked has left its partition out.
        try_join_all(sealers).await?;
        files.sort_by(|a, b| (a.staged.len(), &a.staged).cmp(&(b.staged.len(), &b.staged)));
        self.staging.sync(&files).await.map(|()| files)
    }
}
