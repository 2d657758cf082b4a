//! From batches to closed staged files, on the callers' threads.
//!
//! A batch is routed, sorted by partition into a run, and its slices wait in their partitions'
//! queues. A queue that is long enough is encoded and appended to its file. Each step runs in
//! parallel and hands its results on in order, so rows keep the order of their tickets.

mod buffer;
mod gather;
mod in_order;
mod part;
mod plan;
mod queues;
mod run;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow::array::RecordBatch;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::{OwnedRwLockReadGuard, Semaphore};

use self::buffer::{Delivery, WriteBuffer};
pub(super) use self::part::{OpenPart, Staging};
pub(super) use self::plan::Plan;
use super::Committable;
use super::staged::StagedFile;
use crate::clock::Micros;
use crate::partition::Routes;
use crate::{Error, Result};

/// [`Writer::write`] cuts larger batches, so that each stays in one core's cache.
const TASK_ROWS: usize = 16 << 10;

/// About what an Arrow array costs before its first value.
const ARRAY_BYTES: usize = 256;

/// Takes batches from any number of threads, and gives one file for each partition at each
/// checkpoint. Its clones share the rows.
#[derive(Debug, Clone)]
pub struct Writer(Arc<WriterState>);

#[derive(Debug)]
struct WriterState {
    staging: Arc<Staging>,
    open: Mutex<OpenBuffers>,
    tasks: Arc<Semaphore>,
}

/// The rows since the last barrier.
#[derive(Debug)]
struct OpenBuffers {
    /// Rows from before a change of schema.
    earlier: Vec<Arc<WriteBuffer>>,
    current: Arc<WriteBuffer>,
    barriers: u64,
}

/// A batch whose values have been checked and whose partitions are known.
#[derive(Debug)]
pub struct Routed {
    batch: RecordBatch,
    routes: Routes,
    plan: Arc<Plan>,
    at: Micros,
    bytes: usize,
}

/// A place in the order of the output. Dropping it writes nothing.
///
/// A checkpoint waits for all tickets that were taken before its barrier.
#[derive(Debug)]
pub struct WriteTicket {
    buffer: Arc<WriteBuffer>,
    number: u64,
    delivery: Option<Delivery>,
    _open: Option<OwnedRwLockReadGuard<()>>,
}

/// The rows of all tickets between two barriers.
#[derive(Debug)]
#[must_use = "its rows are lost unless it is given to a checkpoint"]
pub struct Barrier {
    buffers: Vec<Arc<WriteBuffer>>,
    pub(super) number: u64,
}

/// Fails the writer if it is dropped while only a part of a batch is in this buffer.
struct Unfinished<'a>(Option<(&'a Writer, Arc<WriteBuffer>)>);

impl Drop for Unfinished<'_> {
    fn drop(&mut self) {
        if let Some((writer, buffer)) = &self.0 {
            let error = Error::unavailable("a write was cancelled in the middle of its batch")
                .with_help("open the sink again to go on from the last commit");
            buffer.fail(error.clone());
            writer.current().fail(error);
        }
    }
}

impl Writer {
    pub(super) fn new(staging: Arc<Staging>, plan: Option<Arc<Plan>>) -> Self {
        let open = OpenBuffers {
            earlier: Vec::new(),
            current: WriteBuffer::new(&staging, plan),
            barriers: 0,
        };
        // The spare task keeps a core busy while the caller is being woken.
        let tasks = Arc::new(Semaphore::new(staging.threads + usize::from(staging.threads > 1)));
        Self(Arc::new(WriterState { staging, open: Mutex::new(open), tasks }))
    }

    pub(super) fn set_plan(&self, plan: Arc<Plan>) {
        let mut open = self.0.open.lock();
        let earlier =
            std::mem::replace(&mut open.current, WriteBuffer::new(&self.0.staging, Some(plan)));
        open.earlier.push(earlier);
    }

    fn current(&self) -> Arc<WriteBuffer> {
        self.0.open.lock().current.clone()
    }

    /// Checks and converts the values, and finds each row's partition, on this thread.
    ///
    /// It changes nothing, so it can be tried on slices to find a row that cannot be stored: that
    /// gives an [`ErrorKind::BadInput`](crate::ErrorKind::BadInput).
    pub fn route(&self, batch: &RecordBatch) -> Result<Routed> {
        self.route_at(batch, self.0.staging.clock.now())
    }

    fn route_at(&self, batch: &RecordBatch, at: Micros) -> Result<Routed> {
        let plan = self.current().plan.clone();
        let plan = plan.ok_or_else(|| Error::bad_config("the sink has no columns yet"))?;
        let (batch, routes) = plan.route(batch, at)?;
        // A slice of a caller's large array must not count as all of it.
        let sizes = batch.columns().iter().map(|column| gather::used_bytes(column) + ARRAY_BYTES);
        let bytes = sizes.sum::<usize>() + 4 * routes.rows.len() + 64 * routes.directories.len();
        Ok(Routed { batch, routes, plan, at, bytes })
    }

    /// Takes the next place in the order of the output.
    pub fn ticket(&self) -> WriteTicket {
        // Holding this lock keeps a barrier from coming between the buffer and its number.
        let open = self.0.open.lock();
        let (number, guard) = open.current.next_ticket();
        WriteTicket {
            buffer: open.current.clone(),
            number,
            delivery: Some(Delivery::default()),
            _open: guard,
        }
    }

    /// Hands a batch to background threads, and waits while they are all busy.
    ///
    /// So a fault in this batch may be reported by a later call, or by the checkpoint. After one,
    /// nothing since the last checkpoint can be committed. The same holds if this call is cancelled
    /// after it has handed over a part of the batch; before that, cancelling it writes nothing.
    pub async fn write(&self, batch: RecordBatch) -> Result<()> {
        let at = self.0.staging.clock.now();
        let mut unfinished = Unfinished(None);
        for start in (0..batch.num_rows()).step_by(TASK_ROWS) {
            let rows = batch.slice(start, TASK_ROWS.min(batch.num_rows() - start));
            let task = self.0.tasks.clone().acquire_owned().await;
            let (writer, ticket) = (self.clone(), self.ticket());
            ticket.buffer.check()?;
            unfinished.0 = Some((self, ticket.buffer.clone()));
            tokio::task::spawn_blocking(move || {
                let _task = task;
                match writer.route_at(&rows, at) {
                    // The buffer keeps any error.
                    Ok(routed) => _ = ticket.write(vec![routed]),
                    Err(error) => ticket.buffer.fail(error),
                }
            });
        }
        unfinished.0 = None;
        Ok(())
    }

    /// Whether it is time for a checkpoint, because a bulk part has reached `roll_size`, many row
    /// parts have rolled, or the open parts' footers take a quarter of the memory.
    pub fn is_full(&self) -> bool {
        self.current().is_full.load(Ordering::Relaxed)
    }

    /// Ends the rows of a checkpoint. Tickets taken so far belong to this barrier, and later ones to the next.
    pub fn cut(&self) -> Barrier {
        let mut open = self.0.open.lock();
        let next = WriteBuffer::new(&self.0.staging, open.current.plan.clone());
        let mut buffers = std::mem::take(&mut open.earlier);
        buffers.push(std::mem::replace(&mut open.current, next));
        open.barriers += 1;
        Barrier { buffers, number: open.barriers }
    }

    /// The first phase of a commit: closes all files and makes them durable, still hidden.
    pub async fn prepare(&self) -> Result<Vec<Committable>> {
        Ok(self.cut().close().await?.into_iter().map(Committable).collect())
    }
}

impl Barrier {
    pub(super) fn close(self) -> BoxFuture<'static, Result<Vec<StagedFile>>> {
        Box::pin(async move {
            let mut files = Vec::new();
            for buffer in self.buffers {
                files.extend(buffer.close().await?);
            }
            Ok(files)
        })
    }

    /// Stops the work on these rows, so that no file appears after the caller has cleared up.
    pub(super) async fn abandon(self) {
        self.buffers
            .iter()
            .for_each(|buffer| buffer.fail(Error::bad_config("the session has ended")));
        // The caller itself may hold a ticket, and recovery sweeps whatever comes later.
        let _ = tokio::time::timeout(std::time::Duration::from_secs(5), self.close()).await;
    }
}

impl WriteTicket {
    /// Adds `count` rejected rows, as JSON Lines. They commit together with the data.
    pub fn reject(&mut self, json_lines: Vec<u8>, count: u64) {
        if let Some(delivery) = &mut self.delivery {
            delivery.rejects.extend(json_lines);
            delivery.rejected += count;
        }
    }

    /// Writes the rows, doing a share of the sorting and encoding on this thread.
    ///
    /// It blocks while too many rows wait for an earlier ticket, so one thread must write its tickets
    /// in order.
    pub fn write(mut self, mut rows: Vec<Routed>) -> Result<()> {
        rows.retain(|routed| routed.batch.num_rows() > 0);
        let delivery = Delivery { rows, ..self.delivery.take().unwrap_or_default() };
        self.buffer
            .deliver(self.number, delivery)
            .inspect_err(|error| self.buffer.fail(error.clone()))
    }
}

impl Drop for WriteTicket {
    fn drop(&mut self) {
        // Rows that a panic interrupted must not be taken for written.
        if std::thread::panicking() {
            self.buffer.fail(Error::new(
                crate::ErrorKind::Panicked,
                "a thread panicked while it wrote rows",
            ));
        }
        if let Some(delivery) = self.delivery.take() {
            self.buffer.pass(self.number, delivery);
        }
    }
}
