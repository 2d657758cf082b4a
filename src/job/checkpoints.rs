//! The checkpoint loop: read until a checkpoint is due, seal, and commit while reading goes on.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use arrow::datatypes::SchemaRef;
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, spawn_blocking};

use super::JobOptions;
use super::state::{DraftNote, Note};
use super::work::{Halt, Work};
use crate::checkpoint::State;
use crate::clock::{Micros, micros};
use crate::query::{Query, Request};
use crate::sink::{Barrier, Checkpoint, CheckpointKind, Session};
use crate::{Error, ErrorKind, Result};

/// How often the clock is read while nothing else happens.
const TICK: Duration = Duration::from_millis(100);

/// How an attempt ended, if it did not fail.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Ending {
    Finished,
    Stopped,
    NothingNew,
    /// It must start again, with other types.
    Again,
}

/// An attempt that has its source, its query and its sink open.
pub(super) struct CheckpointLoop<'a> {
    pub options: &'a JobOptions,
    pub request: Request,
    pub work: Arc<Work>,
    pub query: Arc<Query>,
    pub session: Option<&'a mut Session>,
    pub interval: Option<Duration>,
    pub is_replayable: bool,
    /// What a draft must note for another run to take it up.
    pub draft: Option<DraftNote>,
    pub has_partial_totals: bool,
    pub pace: Pace,
}

/// What decides when the next checkpoint is due.
#[derive(Default)]
pub(super) struct Pace {
    last_start: Micros,
    last_end: Option<Micros>,
    has_sealed_input: bool,
    has_sealed_output: bool,
}

/// A checkpoint that only waits to be committed.
struct Sealed {
    barrier: Option<Barrier>,
    checkpoint: Checkpoint,
    position: State,
    rows_written: u64,
    began: Instant,
    waiters: Vec<oneshot::Sender<()>>,
}

/// Stops the threads when the attempt ends in any way, also by being dropped.
struct StopThreads(Arc<Work>, Arc<Query>);

impl Drop for StopThreads {
    fn drop(&mut self) {
        self.0.is_given_up.store(true, Ordering::SeqCst);
        self.1.close_feed(Err(interrupted()));
    }
}

/// The cause of the error with which a bounded job ends when it is asked to stop.
#[derive(Debug, thiserror::Error)]
#[error("the job was stopped before its input ended")]
pub(super) struct Interrupted;

pub(super) fn interrupted() -> Error {
    Error::wrap(ErrorKind::Unavailable, Interrupted)
        .with_help("run the same command again to finish it")
}

impl CheckpointLoop<'_> {
    pub async fn run(mut self) -> Result<Ending> {
        self.pace.last_start = self.now();
        let threads = StopThreads(self.work.clone(), self.query.clone());
        let write_rest = || tokio::spawn(self.work.clone().write_rest(self.query.clone()));
        let mut rest = self.query.rest.is_some().then(write_rest);
        let ending = self.go(&mut rest).await;
        drop(threads);
        // Its threads hold tickets, for which the sink would wait.
        if let Some(rest) = rest {
            let _ = rest.await;
        }
        ending
    }

    async fn go(&mut self, rest: &mut Option<JoinHandle<Result<()>>>) -> Result<Ending> {
        let is_stream = self.request.is_stream;
        if is_stream && self.is_replayable {
            // Where a new job starts is committed before it reads, or a crash could move it.
            let sealed = self.seal(CheckpointKind::Stream, false).await?;
            self.commit(sealed).await?;
            self.pace.last_end = None;
        }
        let mut sealed = None;
        let kind = loop {
            let mut reading = pin!(self.work.read(&self.query));
            if let Some(sealed) = sealed.take()
                && let Err(error) = self.commit(sealed).await
            {
                self.work.is_given_up.store(true, Ordering::SeqCst);
                let _ = reading.await;
                return Err(error);
            }
            let halt = tokio::select! {
                halt = &mut reading => halt?,
                () = self.until_due() => {
                    self.work.is_paused.store(true, Ordering::SeqCst);
                    reading.await?
                }
            };
            if self.work.is_given_up.load(Ordering::SeqCst)
                && let Some(failed) = rest.take()
            {
                self.query.close_feed(Err(interrupted()));
                let result = failed.await?;
                if !matches!(halt, Halt::Widened) {
                    return Err(result.err().unwrap_or_else(interrupted));
                }
            }
            match halt {
                Halt::Widened => return Ok(Ending::Again),
                _ if self.work.output.is_unwanted() => return Ok(Ending::Stopped),
                Halt::Schema(schema) => self.replan(&schema).await?,
                Halt::Stop if is_stream => break CheckpointKind::Stop,
                Halt::End | Halt::Stop => break CheckpointKind::End,
                Halt::Paused if self.work.shared.is_stopping() && is_stream => {
                    break CheckpointKind::Stop;
                }
                Halt::Paused if self.work.shared.is_stopping() => return Err(interrupted()),
                Halt::Paused if is_stream => {
                    sealed = Some(self.seal(CheckpointKind::Stream, false).await?)
                }
                Halt::Paused => sealed = Some(self.seal(CheckpointKind::Draft, false).await?),
            }
        };
        // Windows cannot wait for a next run that would not know of them.
        let is_over = kind == CheckpointKind::End || !self.is_replayable;
        if is_over {
            self.write_all(rest).await?;
        }
        let sealed = self.seal(kind, is_over).await?;
        self.commit(sealed).await?;
        Ok(if kind == CheckpointKind::End { Ending::Finished } else { Ending::Stopped })
    }

    /// Writes all that waited for the end of the input.
    async fn write_all(&mut self, rest: &mut Option<JoinHandle<Result<()>>>) -> Result<()> {
        let (work, query) = (self.work.clone(), self.query.clone());
        if let Some((_, last)) = query.windows().and_then(|windows| windows.ends()) {
            work.watermark.lock().advance(last);
        }
        let rest = rest.take();
        let mut writing = pin!(async {
            let closed = work.close_windows(&query, Micros::MAX).await;
            query.close_feed(closed.clone());
            match rest {
                Some(rest) => closed.and(rest.await?),
                None => closed,
            }
        });
        if self.request.is_stream {
            return writing.await;
        }
        let error = loop {
            tokio::select! {
                biased;
                written = &mut writing => return written,
                () = self.until_due() => {}
            }
            if work.shared.is_stopping() || work.output.is_unwanted() {
                break interrupted();
            }
            // Parts must roll at their size. No run takes up this draft, so it needs no barrier.
            let sealed = self.sealed(
                Checkpoint::new(CheckpointKind::Draft, State::new()),
                State::new(),
                Instant::now(),
            );
            if let Err(error) = self.commit(sealed).await {
                break error;
            }
        };
        work.is_given_up.store(true, Ordering::SeqCst);
        let _ = writing.await;
        if work.output.is_unwanted() { Ok(()) } else { Err(error) }
    }

    /// Goes on with more columns.
    async fn replan(&mut self, schema: &SchemaRef) -> Result<()> {
        if self.query.rest.is_some() {
            return Err(Error::bad_input(
                "the input's columns changed under a query that needs all of it",
            ));
        }
        let hidden = self.work.source.lock().metadata_columns();
        let query = self.request.plan(schema, &hidden).await?;
        let mut state = State::new();
        self.query.save(&mut state)?;
        query.restore(&state)?;
        if query.schema != self.query.schema {
            if let Some(session) = &mut self.session {
                session.set_schema(query.schema.clone())?;
            }
            if let Some(screen) = &self.work.output.screen {
                screen.set_schema(&query.schema)?;
            }
        }
        self.query = Arc::new(query);
        Ok(())
    }

    fn now(&self) -> Micros {
        self.work.shared.clock.now()
    }

    /// Where a barrier would put the watermark now.
    fn watermark(&self, now: Micros) -> Option<Micros> {
        let value = self.work.watermark.lock().value;
        let ends = self.query.windows().map(|windows| windows.ends());
        if self.query.uses_arrival_time() {
            // Left alone while it closes nothing, so that an idle stream has nothing to commit.
            return value.max(ends.flatten().filter(|(first, _)| *first <= now).map(|_| now));
        }
        let is_quiet = |idle: &i64| {
            self.work.shared.update(|report| report.is_caught_up)
                && now - *self.work.last_arrival.lock() >= *idle
        };
        let idle = self
            .options
            .close_when_idle
            .map(micros)
            .filter(is_quiet)
            .filter(|_| self.query.uses_event_time());
        let by_clock = idle.map(|idle| now - idle.min(self.work.config.delay));
        value.max(match ends {
            // Going past the open windows would make the next rows of an old stream late.
            Some(ends) => by_clock.zip(ends).map(|(time, (_, last))| time.min(last)),
            None => by_clock,
        })
    }

    /// Waits for a reason to take a checkpoint.
    async fn until_due(&self) {
        let (shared, output) = (&self.work.shared, &self.work.output);
        let mut reported = None;
        loop {
            let now = self.now();
            // Counting open sessions takes time, which an idle stream must not spend.
            let news = (self.watermark(now), shared.update(|report| report.rows_read));
            if self.request.is_stream && reported.replace(news) != Some(news) {
                self.report_time(news.0);
            }
            let is_asked =
                shared.waiters.lock().as_ref().is_some_and(|waiters| !waiters.is_empty());
            if is_asked || shared.is_stopping() || output.is_unwanted() {
                return;
            }
            let is_urgent =
                output.is_full() || (self.request.is_stream && self.has_first_rows(news.0));
            let wait = if is_urgent {
                Some(0)
            } else {
                self.interval.map(|i| left(self.pace.last_start, i, now))
            };
            let pause = self
                .pace
                .last_end
                .map_or(0, |end| left(end, self.options.checkpoint_min_pause, now));
            let wait = wait.map_or(TICK, |wait| Duration::from_micros(wait.max(pause) as u64));
            if wait.is_zero() {
                return;
            }
            let _ = tokio::time::timeout(wait.min(TICK), shared.wake.notified()).await;
        }
    }

    /// A stream's first rows need not wait for the interval.
    fn has_first_rows(&self, watermark: Option<Micros>) -> bool {
        let first_end = self.query.windows().and_then(|windows| windows.ends()).map(|ends| ends.0);
        let can_close = first_end.zip(watermark).is_some_and(|(end, watermark)| end <= watermark);
        self.work.shared.update(|report| {
            let has_input = !self.pace.has_sealed_input && report.rows_read > 0;
            let has_output = !self.pace.has_sealed_output && (report.rows_written > 0 || can_close);
            report.is_caught_up && (has_input || has_output)
        })
    }

    fn report_time(&self, watermark: Option<Micros>) -> u64 {
        let open_windows =
            self.query.windows().map_or(0, |windows| windows.count_open(watermark) as u64);
        self.work
            .shared
            .update(|report| (report.watermark, report.open_windows) = (watermark, open_windows));
        open_windows
    }

    /// Closes the windows that are due, and takes the state and the barrier. No chunk may be under way.
    async fn seal(&mut self, kind: CheckpointKind, is_over: bool) -> Result<Sealed> {
        let (began, now, is_stream) = (Instant::now(), self.now(), self.request.is_stream);
        let watermark = self.watermark(now).filter(|_| is_stream && !is_over);
        if let Some(watermark) = watermark {
            self.work.watermark.lock().advance(watermark);
            self.work.close_windows(&self.query, watermark).await?;
        }
        let mut note = Note {
            has_ended: is_over,
            has_partial_totals: self.has_partial_totals,
            ..Note::default()
        };
        if kind == CheckpointKind::Draft {
            note.draft = self.draft.clone();
        } else {
            note.open_windows = self.report_time(watermark);
        }
        let (work, query) = (self.work.clone(), self.query.clone());
        let (state, position) = spawn_blocking(move || {
            let mut source = work.source.lock();
            let position = source.position()?;
            if is_stream && query.uses_event_time() {
                work.watermark.lock().retain(&source.backlog().splits);
            }
            note.watermark = work.watermark.lock().clone();
            let mut state = note.with_position(&position);
            if kind != CheckpointKind::Draft && work.output.writer.is_some() {
                query.save(&mut state)?;
            }
            match (&work.output.screen, kind) {
                (Some(screen), CheckpointKind::Stop | CheckpointKind::End) => screen.finish()?,
                (Some(screen), CheckpointKind::Stream) => screen.flush()?,
                _ => {}
            }
            Ok::<_, Error>((state, position))
        })
        .await??;

        let mut checkpoint = Checkpoint::new(kind, state);
        let has_caught_up = self.work.has_caught_up.swap(false, Ordering::SeqCst)
            || self.work.shared.update(|report| report.is_caught_up);
        checkpoint.has_backlog = is_stream && !is_over && !has_caught_up;
        let time = if self.query.uses_arrival_time() { Some(now) } else { watermark };
        checkpoint.watermark =
            time.map(|time| self.query.windows().map_or(time, |windows| windows.settled(time)));
        Ok(self.sealed(checkpoint, position, began))
    }

    fn sealed(&mut self, checkpoint: Checkpoint, position: State, began: Instant) -> Sealed {
        let shared = &self.work.shared;
        let (rows_read, rows_written) =
            shared.update(|report| (report.rows_read, report.rows_written));
        self.pace.last_start = shared.clock.now();
        self.pace.has_sealed_input |= rows_read > 0;
        self.pace.has_sealed_output |= rows_written > 0;
        let waiters = shared.waiters.lock().as_mut().map(std::mem::take).unwrap_or_default();
        let barrier = self.work.output.writer.as_ref().map(|writer| writer.cut());
        Sealed { barrier, checkpoint, position, rows_written, began, waiters }
    }

    async fn commit(&mut self, sealed: Sealed) -> Result<()> {
        let Sealed { barrier, checkpoint, position, rows_written, began, waiters } = sealed;
        let (mut rows_held, mut rolls_at) = (0, None);
        let is_draft = checkpoint.kind == CheckpointKind::Draft;
        if let Some((session, barrier)) = self.session.as_mut().zip(barrier) {
            session.checkpoint(barrier, checkpoint).await?;
            (rows_held, rolls_at) = (session.held_rows(), session.next_publication());
            if !is_draft {
                let source = self.work.source.clone();
                spawn_blocking(move || source.lock().committed(&position)).await?;
            }
        }
        let (now, shared) = (self.now(), &self.work.shared);
        self.pace.last_end = Some(now);
        shared.update(|report| {
            report.checkpoints += 1;
            report.checkpoint_duration = began.elapsed();
        });
        let timing = &mut *shared.timing.lock();
        timing.last_checkpoint = now;
        if !is_draft {
            (timing.rows_held, timing.rows_at_barrier) = (rows_held, rows_written);
            // Parts are published by the first checkpoint after they roll.
            timing.next_publication = self.interval.map(|interval| {
                let (last, interval) = (self.pace.last_start, micros(interval).max(1));
                let intervals =
                    rolls_at.map_or(1, |at| (at.saturating_sub(last).max(1) - 1) / interval + 1);
                last.saturating_add(interval.saturating_mul(intervals))
            });
        }
        waiters.into_iter().for_each(|waiter| _ = waiter.send(()));
        Ok(())
    }
}

/// What is left of `span` from `since`. Nothing is, if the clock has been set back.
fn left(since: Micros, span: Duration, now: Micros) -> i64 {
    if now < since { 0 } else { micros(span).saturating_sub(now - since).max(0) }
}
