//! What the threads of a job do.
//!
//! Each takes a chunk from the source and carries it all the way to the sink, so that its rows stay
//! in one core's cache. Tickets, taken together with the chunk, keep the order of the input where it
//! matters: at the watermark, at the query's state and at the output.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use arrow::datatypes::SchemaRef;
use parking_lot::Mutex;

use super::OnBadRow;
use super::bad_rows::Faults;
use super::handle::JobState;
use super::order::{Ticket, TicketQueue};
use super::output::{Output, Slot};
use crate::clock::Micros;
use crate::query::{Operator, Query, RowWatermarks, Rows, Watermark, Windows};
use crate::source::{Chunk, Decoded, Next, Source};
use crate::{Error, Result};

/// A stream's event time may be this far ahead of the clock, which allows for any mistake of zone.
const MAX_AHEAD: i64 = 24 * 3_600_000_000;
/// How many bytes of partial states a thread gathers before it waits for its turn to add them.
const GATHERED_BYTES: usize = 8 << 20;

pub(super) type SharedSource = Arc<Mutex<Box<dyn Source>>>;

/// Why the threads stopped reading.
pub(super) enum Halt {
    Paused,
    Schema(SchemaRef),
    /// The source has wider types, and the job must start again.
    Widened,
    Stop,
    End,
}

/// How an attempt reads.
pub(super) struct ReadConfig {
    pub threads: usize,
    pub on_bad_row: OnBadRow,
    pub is_stream: bool,
    pub may_widen: bool,
    /// How long a poll may wait, and so how long a barrier may have to.
    pub wait: Duration,
    pub delay: i64,
    /// When a bounded input's rows arrive.
    pub started: Micros,
    /// For a bounded input, where an earlier stream of the same job left the watermark.
    pub closed_until: Option<Micros>,
}

/// One attempt's source, state and output.
pub(super) struct Work {
    pub source: SharedSource,
    pub output: Output,
    pub shared: Arc<JobState>,
    pub config: ReadConfig,
    pub watermark: Mutex<Watermark>,
    /// When the last chunk came.
    pub last_arrival: Mutex<Micros>,
    pub is_paused: AtomicBool,
    /// Whether the source has had nothing more to give, at some time since the last barrier.
    pub has_caught_up: AtomicBool,
    /// Set when the attempt has failed or is no longer wanted.
    pub is_given_up: AtomicBool,
    reading: Mutex<Reading>,
    time_order: TicketQueue,
    pub state_order: TicketQueue,
}

struct Reading {
    peeked: Option<Next>,
    halt: Option<Halt>,
    chunks: u64,
    reported: Option<Instant>,
}

/// A chunk, with its places in the queues.
struct ChunkTask {
    chunk: Box<dyn Chunk>,
    arrival: Micros,
    /// With the splits that have unread data, if the chunk moves the watermark.
    time_ticket: Option<(Ticket, Vec<u64>)>,
    state_ticket: Ticket,
    /// If its rows go straight to the output.
    slot: Option<Slot>,
}

/// An error, and the number of the piece of work that met it.
pub(super) type Failure = (u64, Error);

impl Work {
    pub fn new(
        source: SharedSource,
        output: Output,
        shared: Arc<JobState>,
        config: ReadConfig,
        watermark: Watermark,
        peeked: Option<Next>,
    ) -> Self {
        Self {
            source,
            output,
            last_arrival: Mutex::new(shared.clock.now()),
            shared,
            config,
            watermark: Mutex::new(watermark),
            is_paused: AtomicBool::new(false),
            has_caught_up: AtomicBool::new(false),
            is_given_up: AtomicBool::new(false),
            reading: Mutex::new(Reading { peeked, halt: None, chunks: 0, reported: None }),
            time_order: TicketQueue::default(),
            state_order: TicketQueue::default(),
        }
    }

    /// Starts the threads, each of which calls `step` until it returns false. Of several failures the
    /// earliest counts, so that the error is the same with any number of threads.
    pub fn in_parallel<F>(
        self: &Arc<Self>,
        threads: usize,
        step: F,
    ) -> impl Future<Output = Result<()>> + use<F>
    where
        F: Fn(&Self) -> Result<bool, Failure> + Send + Sync + 'static,
    {
        let step = Arc::new(step);
        let start = |_| {
            let (work, step) = (self.clone(), step.clone());
            tokio::task::spawn_blocking(move || {
                let steps = || {
                    while !work.is_given_up.load(Ordering::SeqCst) {
                        if !step(&work)? {
                            break;
                        }
                    }
                    Ok(())
                };

                let result = catch_unwind(AssertUnwindSafe(steps)).unwrap_or_else(|panic| {
                    Err((0, Error::panicked("a thread of the job", &*panic)))
                });
                work.is_given_up.fetch_or(result.is_err(), Ordering::SeqCst);
                result
            })
        };
        let threads = futures::future::join_all((0..threads).map(start).collect::<Vec<_>>());
        async move {
            let results = threads.await.into_iter().collect::<Result<Vec<_>, _>>()?;
            let first = results.into_iter().filter_map(Result::err).min_by_key(|failure| failure.0);
            first.map_or(Ok(()), |failure| Err(failure.1))
        }
    }

    /// Reads until [`is_paused`](Self::is_paused) is set or the source halts. Every chunk that was
    /// handed out has then reached the output or the query's state, so the position is exact.
    pub fn read(
        self: &Arc<Self>,
        query: &Arc<Query>,
    ) -> impl Future<Output = Result<Halt>> + use<> {
        self.is_paused.store(false, Ordering::SeqCst);
        let (work, query) = (self.clone(), query.clone());
        let threads = self.in_parallel(self.config.threads, move |work| work.read_chunk(&query));
        async move {
            let result = threads.await;
            match work.reading.lock().halt.take() {
                // Other rows may have failed only for want of the wider type.
                Some(Halt::Widened) => Ok(Halt::Widened),
                halt => result.map(|()| halt.unwrap_or(Halt::Paused)),
            }
        }
    }

    fn read_chunk(&self, query: &Query) -> Result<bool, Failure> {
        let mut reading = self.reading.lock();
        let is_over =
            self.is_paused.load(Ordering::SeqCst) || self.is_given_up.load(Ordering::SeqCst);
        if is_over || reading.halt.is_some() {
            return Ok(false);
        }
        let number = reading.chunks;
        let task = self.poll(&mut reading, query).map_err(|error| {
            self.is_given_up.store(true, Ordering::SeqCst);
            (number, error)
        })?;
        drop(reading);
        if let Some(task) = task {
            self.process(task, query).map_err(|error| (number, error))?;
        }
        Ok(true)
    }

    fn poll(&self, reading: &mut Reading, query: &Query) -> Result<Option<ChunkTask>> {
        let (mut source, began) = (self.source.lock(), Instant::now());
        let next = reading.peeked.take().map_or_else(|| source.poll(self.config.wait), Ok)?;
        let is_stale = reading.reported.is_none_or(|at| at.elapsed() > Duration::from_millis(100));
        if is_stale || matches!(next, Next::Stop | Next::End) {
            let progress = source.progress();
            reading.reported = Some(began);
            self.shared.update(|report| {
                (report.bytes_read, report.bytes_total) =
                    (progress.bytes_read, progress.bytes_total);
                (report.lag, report.records_skipped) = (progress.lag, progress.skipped);
            });
        }
        let moves_watermark = self.config.is_stream && query.uses_event_time();
        if matches!(next, Next::CaughtUp | Next::Stop) {
            self.has_caught_up.store(true, Ordering::SeqCst);
        }
        match next {
            Next::Chunk(chunk) => {
                reading.chunks += 1;
                self.shared.update(|report| report.is_caught_up = false);
                let now = self.shared.clock.now();
                *self.last_arrival.lock() = now;
                // The clock may be set back, but no row arrives in a window that has closed.
                let arrival = match self.config.is_stream {
                    true if query.uses_arrival_time() => {
                        self.watermark.lock().value.map_or(now, |w| w.max(now))
                    }
                    true => now,
                    false => self.config.started,
                };
                return Ok(Some(ChunkTask {
                    chunk,
                    arrival,
                    time_ticket: moves_watermark
                        .then(|| (self.time_order.ticket(), source.backlog().splits)),
                    state_ticket: self.state_order.ticket(),
                    slot: (!query.summarises()).then(|| self.output.slot()),
                }));
            }
            Next::Schema(schema) => reading.halt = Some(Halt::Schema(schema)),
            Next::End => reading.halt = Some(Halt::End),
            Next::Stop => {
                if moves_watermark && source.backlog().splits.is_empty() {
                    self.catch_up()?;
                }
                reading.halt = Some(Halt::Stop);
            }
            // A split can have rows that cannot be read yet, such as those of an open transaction.
            Next::CaughtUp
                if !self.shared.update(|report| report.is_caught_up)
                    && (!moves_watermark || source.backlog().splits.is_empty()) =>
            {
                if moves_watermark {
                    self.catch_up()?;
                }
                self.shared.update(|report| report.is_caught_up = true);
                self.shared.wake.notify_one();
            }
            // A source that does not wait must not keep a core busy.
            _ => {
                drop(source);
                let most =
                    Duration::from_millis(if matches!(next, Next::Pending) { 1 } else { 10 });
                std::thread::sleep(self.config.wait.min(most).saturating_sub(began.elapsed()));
            }
        }
        Ok(None)
    }

    fn catch_up(&self) -> Result<()> {
        let ticket = self.time_order.ticket();
        ticket.wait()?;
        self.watermark.lock().catch_up(self.config.delay);
        ticket.pass();
        Ok(())
    }

    fn process(&self, task: ChunkTask, query: &Query) -> Result<()> {
        let ChunkTask { chunk, arrival, time_ticket, state_ticket, slot } = task;
        let Decoded { batch, bad_rows } = chunk.decode(&query.projection)?;
        if self.config.may_widen && !bad_rows.is_empty() {
            let mut reading = self.reading.lock();
            let mut source = self.source.lock();
            for row in &bad_rows {
                if source.widen(row)? {
                    reading.halt = Some(Halt::Widened);
                    return Ok(());
                }
            }
        }
        let rows_read = (batch.num_rows() + bad_rows.len()) as u64;
        let latest =
            if self.config.is_stream { arrival.saturating_add(MAX_AHEAD) } else { Micros::MAX };
        let mut faults = Faults::new(self.config.on_bad_row);
        let stamped = faults.bisect(Rows::new(batch), |rows| query.stamp(rows, arrival))?;
        let mut marks = RowWatermarks::all(self.config.closed_until);
        if let Some((ticket, backlog)) = time_ticket {
            ticket.wait()?;
            marks = self.watermark.lock().observe(
                &stamped,
                chunk.split(),
                &backlog,
                self.config.delay,
                latest,
            );
            ticket.pass();
        }
        let slices = stamped.iter().flat_map(|rows| {
            let most = query.slice_rows();
            (0..rows.len())
                .step_by(most)
                .map(move |from| rows.slice(from, most.min(rows.len() - from)))
        });

        let mut ready = Vec::new();
        let mut leave = |faults: &mut Faults,
                         rows,
                         before: &dyn Fn(Rows) -> Result<Rows>,
                         ticket: Option<&Ticket>| {
            let result = |rows| query.upper(before(rows)?);
            match &query.rest {
                None => ready
                    .extend(faults.bisect(rows, |rows| {
                        self.output.prepare(&query.conform(result(rows)?)?)
                    })?),
                Some(rest) => {
                    let batches = faults.bisect(rows, result)?;
                    if let Some(ticket) = ticket {
                        ticket.wait()?;
                    }
                    batches.iter().try_for_each(|batch| rest.feed.send(batch))?;
                }
            }
            Ok::<_, Error>(())
        };
        let lower = |rows| query.lower(rows, latest);
        match &query.operator {
            Operator::None => {
                for rows in slices {
                    leave(&mut faults, rows, &lower, Some(&state_ticket))?;
                }
                state_ticket.pass();
            }
            Operator::Running(running) => {
                let mut prepared = Vec::new();
                for rows in slices {
                    prepared.extend(faults.bisect(rows, |rows| running.prepare(lower(rows)?))?);
                }
                state_ticket.wait()?;
                let counted: Vec<_> =
                    prepared.into_iter().map(|p| running.advance(p)).collect::<Result<_>>()?;
                let leave_all =
                    || counted.into_iter().try_for_each(|rows| leave(&mut faults, rows, &Ok, None));
                // Only a feed needs the order any longer.
                if query.rest.is_some() {
                    leave_all()?;
                    state_ticket.pass();
                } else {
                    state_ticket.pass();
                    leave_all()?;
                }
            }
            Operator::Windows(windows) => {
                aggregate(windows, slices, &lower, &marks, &mut faults, &state_ticket)?;
                state_ticket.pass();
            }
        }

        let rejects = faults.settle(&*chunk, bad_rows)?;
        if slot.is_some() || rejects.count > 0 {
            self.output.deliver(slot.unwrap_or_else(|| self.output.slot()), ready, rejects)?;
        }
        self.shared.update(|report| report.rows_read += rows_read);
        Ok(())
    }
}

/// Adds a chunk's rows to their windows.
fn aggregate(
    windows: &Windows,
    slices: impl Iterator<Item = Rows>,
    lower: &dyn Fn(Rows) -> Result<Rows>,
    marks: &RowWatermarks,
    faults: &mut Faults,
    ticket: &Ticket,
) -> Result<()> {
    let (mut runs, mut bytes) = (Vec::new(), 0);
    let add = |runs: &mut Vec<_>| {
        ticket.wait().and_then(|()| runs.drain(..).try_for_each(|run| windows.add(run)))
    };
    for rows in slices {
        for mut prepared in faults.bisect(rows, |rows| windows.prepare(lower(rows)?))? {
            if marks.may_close {
                if windows.has_sessions() {
                    ticket.wait()?;
                }
                faults.late.extend(windows.drop_late(&mut prepared, marks)?);
            }
            let run = windows.aggregate(&prepared)?;
            bytes += run.as_ref().map_or(0, |run| run.memory_bytes());
            runs.extend(run);
            if bytes > GATHERED_BYTES {
                add(&mut runs)?;
                bytes = 0;
            }
        }
    }
    add(&mut runs)
}
