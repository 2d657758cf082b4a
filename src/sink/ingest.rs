//! Writing batches that have no position: `write_all`, and DataFusion's `INSERT`.

use std::pin::pin;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use futures::{Stream, StreamExt};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use super::{Checkpoint, CheckpointKind, FileSink, Session, Summary, Writer};
use crate::checkpoint::State;
use crate::clock::{Micros, micros};
use crate::{Error, Result};

/// How an input with no end is committed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cadence {
    pub interval: Duration,
    /// How far out of order its event times may be.
    pub max_delay: Duration,
}

impl Default for Cadence {
    fn default() -> Self {
        Self { interval: Duration::from_secs(60), max_delay: Duration::from_secs(60) }
    }
}

/// Takes batches from any number of tasks, and takes a checkpoint whenever one is due.
pub(crate) struct Ingest {
    sink: FileSink,
    writer: Writer,
    /// `None` for a bounded input, which publishes only at its end.
    cadence: Option<Cadence>,
    /// The greatest event time so far.
    latest: AtomicI64,
    /// Says that a part has reached its size.
    filled: Notify,
}

impl Ingest {
    pub fn new(sink: &FileSink, session: &Session, cadence: Option<Cadence>) -> Self {
        let (latest, filled) = (AtomicI64::new(Micros::MIN), Notify::new());
        Self { sink: sink.clone(), writer: session.writer(), cadence, latest, filled }
    }

    /// Writes a batch whose greatest event time is `latest`.
    pub async fn write(&self, batch: RecordBatch, latest: Option<Micros>) -> Result<()> {
        self.writer.write(batch).await?;
        self.latest.fetch_max(latest.unwrap_or(Micros::MIN), Ordering::Release);
        if self.writer.is_full() {
            self.filled.notify_one();
        }
        // An input that is always ready must not keep this thread from the checkpoints.
        tokio::task::coop::consume_budget().await;
        Ok(())
    }

    /// Takes checkpoints until `feeding` ends, and returns its outcome. It fails if a checkpoint does.
    pub async fn checkpoint_during<T>(
        &self,
        session: &mut Session,
        feeding: impl Future<Output = T>,
    ) -> Result<T> {
        let kind =
            if self.cadence.is_some() { CheckpointKind::Stream } else { CheckpointKind::Draft };
        let interval = self.cadence.unwrap_or_default().interval;
        let (mut feeding, mut last) = (pin!(feeding), Instant::now());
        loop {
            let pause = interval.saturating_sub(last.elapsed()).max(Duration::from_millis(1));
            tokio::select! {
                biased;
                () = self.filled.notified() => if !self.writer.is_full() { continue },
                outcome = &mut feeding => return Ok(outcome),
                () = async { sleep(pause).await }, if self.cadence.is_some() => {}
            }
            last = Instant::now();
            self.checkpoint(session, kind).await?;
        }
    }

    pub async fn checkpoint(&self, session: &mut Session, kind: CheckpointKind) -> Result<()> {
        let mut checkpoint = Checkpoint::new(kind, State::new());
        // It is read before the barrier, so every row that raised it is in the checkpoint.
        checkpoint.watermark = self.watermark();
        session.checkpoint_now(checkpoint).await.map(drop)
    }

    fn watermark(&self) -> Option<Micros> {
        let delay = micros(self.cadence?.max_delay);
        // One row from the far future must not complete every partition.
        let latest = self.latest.load(Ordering::Acquire).min(self.sink.clock.now());
        (latest > Micros::MIN).then(|| latest.saturating_sub(delay))
    }
}

impl FileSink {
    /// Writes all batches as a job of its own, and publishes them together at the end.
    /// If the stream or the sink fails, nothing is published.
    pub async fn write_all<E: Into<Error>>(
        &self,
        batches: impl Stream<Item = Result<RecordBatch, E>>,
    ) -> Result<Summary> {
        let mut batches = pin!(batches.map(|batch| batch.map_err(Into::into)));
        let first = batches.next().await.transpose()?;
        let schema = first.as_ref().map_or_else(|| Schema::empty().into(), RecordBatch::schema);
        let mut session = self.open_once(schema).await?;
        let ingest = Ingest::new(self, &session, None);
        let feeding = async {
            let mut batches = futures::stream::iter(first.map(Ok)).chain(batches);
            while let Some(batch) = batches.next().await {
                ingest.write(batch?, None).await?;
                if ingest.writer.is_full() {
                    tokio::task::yield_now().await;
                }
            }
            Ok::<_, Error>(())
        };
        let written = async {
            ingest.checkpoint_during(&mut session, feeding).await??;
            ingest.checkpoint(&mut session, CheckpointKind::End).await
        };
        if let Err(error) = written.await {
            // A later job clears up whatever this cannot.
            let _ = session.discard().await;
            return Err(error);
        }
        Ok(session.summary())
    }
}
