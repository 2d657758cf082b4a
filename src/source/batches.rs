//! A program's own batches as an input.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::json::LineDelimitedWriter;

use super::{Chunk, Decoded, Next, Place, Source};
use crate::checkpoint::State;
use crate::{Error, Result};

/// Batches that a program makes itself.
///
/// They cannot be replayed, so each run is new. For exactly once across crashes, implement
/// [`Source`] with a position of your own: a [`RecordBatch`] is a [`Chunk`].
pub struct BatchSource {
    schema: SchemaRef,
    batches: Batches,
}

enum Batches {
    Bounded(Box<dyn Iterator<Item = RecordBatch> + Send>),
    Stream(Receiver<RecordBatch>),
}

impl BatchSource {
    /// A bounded input, whose rows publish together at the end.
    pub fn new(
        schema: SchemaRef,
        batches: impl IntoIterator<Item = RecordBatch, IntoIter: Send + 'static>,
    ) -> Self {
        Self { schema, batches: Batches::Bounded(Box::new(batches.into_iter())) }
    }

    /// A stream that ends when all its senders are dropped. Sending blocks while the job is behind.
    pub fn channel(schema: SchemaRef) -> (SyncSender<RecordBatch>, Self) {
        let (sender, receiver) = sync_channel(4);
        (sender, Self { schema, batches: Batches::Stream(receiver) })
    }
}

impl Source for BatchSource {
    fn open(&mut self, _saved: &State) -> Result<SchemaRef> {
        Ok(self.schema.clone())
    }

    fn poll(&mut self, wait: Duration) -> Result<Next> {
        let batch = match &mut self.batches {
            Batches::Bounded(batches) => batches.next(),
            Batches::Stream(receiver) => match receiver.recv_timeout(wait) {
                Err(RecvTimeoutError::Timeout) => return Ok(Next::CaughtUp),
                received => received.ok(),
            },
        };
        let Some(batch) = batch else { return Ok(Next::End) };
        let batch = RecordBatch::try_new(self.schema.clone(), batch.columns().to_vec())
            .map_err(|e| Error::from(e).context("a batch does not fit its source's schema"))?;
        Ok(Next::Chunk(Box::new(batch)))
    }

    fn position(&mut self) -> Result<State> {
        Ok(State::new())
    }

    fn is_bounded(&self) -> bool {
        matches!(self.batches, Batches::Bounded(_))
    }

    fn is_replayable(&self) -> bool {
        false
    }
}

impl Chunk for RecordBatch {
    fn decode(&self, projection: &[usize]) -> Result<Decoded> {
        Ok(Decoded { batch: self.project(projection)?, bad_rows: Vec::new() })
    }

    /// A row's line is its number in the batch, and it is written as JSON.
    fn locate(&self, rows: &[usize]) -> Vec<Place> {
        let origin: Arc<str> = "batch".into();
        let place = |&row: &usize| {
            let mut writer = LineDelimitedWriter::new(Vec::new());
            let mut raw = match writer.write(&self.slice(row, 1)) {
                Ok(()) => writer.into_inner(),
                Err(_) => format!("{:?}", self.slice(row, 1).columns()).into_bytes(),
            };
            raw.pop_if(|last| *last == b'\n');
            Place { origin: origin.clone(), line: row as u64 + 1, raw, ..Place::default() }
        };
        rows.iter().map(place).collect()
    }
}
