//! The rows that wait for each partition, under one budget, and the work that they give rise to.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::sync::Arc;

use hashbrown::HashMap;
use parking_lot::Mutex;

use super::ARRAY_BYTES;
use super::in_order::InOrder;
use super::part::{PartitionFiles, Staging};
use super::plan::Plan;
use super::run::{PartitionRows, QueuedRows, Run, Sorted};
use crate::clock::Micros;
use crate::memory::{Gauge, Reservation, Spill};
use crate::{Error, Result};

/// When a partition's rows are encoded. For Parquet, that makes a row group.
#[derive(Debug, Clone, Copy)]
struct Thresholds {
    /// The memory for all runs.
    budget: usize,
    /// Enough by themselves.
    full_bytes: usize,
    /// Rows and bytes that are enough together.
    good: (usize, usize),
    /// Rows or bytes that are better encoded than spilled when memory runs out.
    fair: (usize, usize),
    /// With more partitions none is fair, as so many open files would need much memory themselves.
    most_open: usize,
}

impl Thresholds {
    fn is_fair(&self, queue: &Queue, partitions: usize) -> bool {
        partitions <= self.most_open && (queue.rows >= self.fair.0 || queue.bytes >= self.fair.1)
    }

    fn new(staging: &Staging, plan: &Plan) -> Self {
        // While one buffer is being closed the next one fills, so each gets under half.
        let budget = staging.memory / 16 * 5;
        if plan.format.is_row() {
            return Self {
                budget,
                full_bytes: 1 << 20,
                good: (0, 1 << 20),
                fair: (1 << 10, 64 << 10),
                most_open: usize::MAX,
            };
        }
        // More memory buys larger row groups: 65,536 rows by default.
        let good =
            ((staging.memory >> 13).clamp(32 << 10, 1 << 20), (staging.memory >> 7).min(32 << 20));
        let full_bytes = (staging.memory / 24).min(256 << 20).min(staging.roll_size as usize / 2);
        // A few columns of long text make good chunks long before they have that many rows.
        let full_bytes = full_bytes.min(good.1 / 2 * plan.layout.columns.fields().len().max(2));
        // With thousands of columns, small row groups would take more memory for their footers.
        let full_bytes = full_bytes.max((4 * plan.format.footer_bytes(1)).min(budget / 2));
        let most_open = staging.memory / 16 / plan.format.footer_bytes(1).max(1);
        Self { budget, full_bytes, good, fair: (good.0 / 6, good.1), most_open }
    }
}

#[derive(Debug)]
struct Queue {
    waiting: Vec<QueuedRows>,
    /// The size of the rows that are not spilled.
    memory_bytes: usize,
    rows: usize,
    bytes: usize,
    blocks: u64,
    last_row_at: Micros,
    partition: Arc<PartitionFiles>,
}

impl Queue {
    fn encode(&mut self) -> Task {
        (self.memory_bytes, self.rows, self.bytes) = (0, 0, 0);
        self.blocks += 1;
        Task::Encode {
            partition: self.partition.clone(),
            number: self.blocks - 1,
            rows: std::mem::take(&mut self.waiting),
            last_row_at: self.last_row_at,
        }
    }

    /// Moves the rows out of their runs: into a batch of their own, or else to the spill file.
    fn relocate(&mut self, share: Option<Reservation>) -> Task {
        let cell = Arc::new(Mutex::new(std::mem::take(&mut self.waiting)));
        self.waiting.push(QueuedRows::Moving(cell.clone()));
        if share.is_none() {
            self.memory_bytes = 0;
        }
        Task::Relocate { cell, share }
    }
}

/// Work that any thread can do, with no lock on the queues.
#[derive(Debug)]
pub(super) enum Task {
    Encode {
        partition: Arc<PartitionFiles>,
        number: u64,
        rows: Vec<QueuedRows>,
        last_row_at: Micros,
    },
    Relocate {
        cell: Arc<Mutex<Vec<QueuedRows>>>,
        share: Option<Reservation>,
    },
}

impl Task {
    /// Returns whether a checkpoint is due.
    pub fn run(self, spill: &Spill) -> Result<bool> {
        match self {
            Self::Encode { partition, number, rows, last_row_at } => {
                partition.write(number, PartitionRows::collect(rows, spill)?, last_row_at)
            }
            Self::Relocate { cell, share } => {
                let mut cell = cell.lock();
                *cell = QueuedRows::relocate(std::mem::take(&mut cell), share, spill)?;
                Ok(false)
            }
        }
    }
}

#[derive(Debug)]
pub(super) struct Queues {
    staging: Arc<Staging>,
    plan: Arc<Plan>,
    spill: Arc<Spill>,
    thresholds: Thresholds,
    order: InOrder<Sorted>,
    queues: HashMap<String, Queue>,
    /// The memory of runs that no task is about to free.
    runs: Gauge,
    /// The part of that which rows in the queues need.
    needed_bytes: usize,
    pub tasks: VecDeque<Task>,
}

impl Queues {
    pub fn new(staging: Arc<Staging>, plan: Arc<Plan>, spill: Arc<Spill>) -> Self {
        Self {
            thresholds: Thresholds::new(&staging, &plan),
            staging,
            plan,
            spill,
            order: InOrder::default(),
            queues: HashMap::new(),
            runs: Gauge::default(),
            needed_bytes: 0,
            tasks: VecDeque::new(),
        }
    }

    /// Adds the `number`th run.
    pub fn push(&mut self, number: u64, run: Sorted) -> Result<()> {
        self.order.push(number, run);
        while let Some(run) = self.order.pop() {
            self.add(run)?;
            if self.should_free_runs() {
                self.free_runs();
            }
        }
        Ok(())
    }

    fn should_free_runs(&self) -> bool {
        let (held, budget) = (self.runs.get(), self.thresholds.budget);
        // A run lives until its last slice is encoded, so a rare partition can pin many.
        let is_mostly_pinned = || held / 4 > self.needed_bytes;
        // Memory that is used again is faster than fresh memory, so take no more than is needed.
        let is_mostly_fair = || {
            let short = self
                .queues
                .values()
                .filter(|queue| !self.thresholds.is_fair(queue, self.queues.len()));
            short.map(|queue| queue.memory_bytes).sum::<usize>() < held / 8
        };
        held >= budget
            || (held >= budget / 8 && is_mostly_pinned())
            || (held >= budget / 2 && is_mostly_fair())
    }

    fn add(&mut self, Sorted { columns, bytes, ranges, arrived }: Sorted) -> Result<()> {
        let share = self.runs.add(bytes + ranges.len() * 2 * size_of::<QueuedRows>());
        let run = Arc::new(Run { columns, _share: Some(share) });
        let Thresholds { full_bytes, good, .. } = self.thresholds;
        for (directory, rows, bytes) in ranges {
            let most = self.staging.max_partitions;
            if self.queues.len() >= most && !self.queues.contains_key(&directory.path) {
                return Err(Error::bad_config(format!(
                    "the rows of one checkpoint are in more partitions than the limit of {most}, such as {}",
                    directory.path
                ))
                .with_help("partition by something with fewer values, such as a date, or raise --max-partitions"));
            }
            let queue = self.queues.entry_ref(&directory.path).or_insert_with(|| Queue {
                waiting: Vec::new(),
                memory_bytes: 0,
                rows: 0,
                bytes: 0,
                blocks: 0,
                last_row_at: 0,
                partition: PartitionFiles::new(
                    &self.staging,
                    &self.plan,
                    &self.spill,
                    &directory,
                    arrived.0,
                ),
            });
            queue.last_row_at = arrived.1;
            queue.rows += rows.len();
            queue.bytes += bytes;
            queue.memory_bytes += bytes;
            queue.waiting.push(QueuedRows::Slice(run.clone(), rows));
            self.needed_bytes += bytes;
            if queue.bytes >= full_bytes || (queue.rows >= good.0 && queue.bytes >= good.1) {
                self.needed_bytes -= queue.memory_bytes;
                self.tasks.push_back(queue.encode());
            }
        }
        Ok(())
    }

    /// Empties all runs. Long queues are encoded; the shortest stay in memory, and the rest spill.
    fn free_runs(&mut self) {
        let (thresholds, partitions) = (self.thresholds, self.queues.len());
        let (budget, is_fair) =
            (thresholds.budget, |queue: &Queue| thresholds.is_fair(queue, partitions));
        let overhead = ARRAY_BYTES * self.plan.layout.columns.fields().len();
        let mut queues: Vec<_> =
            self.queues.iter_mut().filter(|(_, q)| q.memory_bytes > 0).collect();
        queues.sort_unstable_by_key(|(path, queue)| (Reverse(queue.memory_bytes), *path));
        let short = queues.iter().filter(|(_, queue)| !is_fair(queue));
        let mut short_bytes: usize = short.map(|(_, queue)| queue.memory_bytes + overhead).sum();
        let room = if short_bytes <= budget / 3 { short_bytes } else { budget / 16 };

        (self.runs, self.needed_bytes) = (Gauge::default(), 0);
        let mut spills = Vec::new();
        for (path, queue) in queues {
            let bytes = queue.memory_bytes + overhead;
            if is_fair(queue) {
                self.tasks.push_back(queue.encode());
            } else if short_bytes > room {
                short_bytes -= bytes;
                spills.push((path, queue.relocate(None)));
            } else {
                self.needed_bytes += queue.memory_bytes;
                self.tasks.push_back(queue.relocate(Some(self.runs.add(bytes))));
            }
        }
        // In the order in which they will be read, so that the system can read ahead.
        spills.sort_unstable_by_key(|(path, _)| *path);
        self.tasks.extend(spills.into_iter().map(|(_, task)| task));
    }

    /// Each partition with the task for its last rows. The far larger ones come first, so that
    /// threads end together.
    pub fn finish(&mut self) -> Vec<(Arc<PartitionFiles>, Option<Task>)> {
        let mut queues: Vec<_> = self.queues.drain().collect();
        let size = |queue: &Queue| Reverse(queue.bytes.checked_ilog2());
        queues.sort_unstable_by(|a, b| (size(&a.1), &a.0).cmp(&(size(&b.1), &b.0)));
        let last = |(_, mut queue): (String, Queue)| {
            (queue.partition.clone(), (queue.rows > 0).then(|| queue.encode()))
        };
        queues.into_iter().map(last).collect()
    }
}
