//! A program's own batches as an input.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::time::Duration;

use arrow::array::{RecordBatch, RecordBatchReader};
use arrow::datatypes::SchemaRef;
use arrow::json::LineDelimitedWriter;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt};
use tokio::runtime::Handle;

use super::{Chunk, Decoded, Next, Place, Source};
use crate::checkpoint::State;
use crate::fit::{self, Missing};
use crate::{Error, ErrorKind, Result};

/// Batches that a program makes itself. Their columns are matched to the schema by name.
///
/// They cannot be replayed, so each run is new. For exactly once across crashes, implement
/// [`Source`] with a position of your own: a [`RecordBatch`] is a [`Chunk`].
pub struct BatchSource {
    schema: SchemaRef,
    batches: Batches,
}

enum Batches {
    Bounded(Box<dyn Iterator<Item = Result<RecordBatch>> + Send>),
    Async {
        batches: BoxStream<'static, Result<RecordBatch>>,
        is_bounded: bool,
    },
    /// With whether a producer has panicked.
    Stream(Receiver<RecordBatch>, Arc<AtomicBool>),
}

/// The sending end of [`BatchSource::channel`]. It has the methods of a [`SyncSender`].
///
/// If a panic drops it, the source fails, so that a cut input is not taken for a whole one.
#[derive(Debug, Clone)]
pub struct BatchSender {
    sender: SyncSender<RecordBatch>,
    has_panicked: Arc<AtomicBool>,
}

impl Deref for BatchSender {
    type Target = SyncSender<RecordBatch>;

    fn deref(&self) -> &Self::Target {
        &self.sender
    }
}

impl Drop for BatchSender {
    fn drop(&mut self) {
        self.has_panicked.fetch_or(std::thread::panicking(), Ordering::SeqCst);
    }
}

impl BatchSource {
    /// A bounded input, whose rows publish together at the end.
    pub fn new(
        schema: SchemaRef,
        batches: impl IntoIterator<Item = RecordBatch, IntoIter: Send + 'static>,
    ) -> Self {
        Self { schema, batches: Batches::Bounded(Box::new(batches.into_iter().map(Ok))) }
    }

    /// A bounded input from any of Arrow's readers. An error of the reader fails the job.
    pub fn from_reader(reader: impl RecordBatchReader + Send + 'static) -> Self {
        let schema = reader.schema();
        Self { schema, batches: Batches::Bounded(Box::new(reader.map(|batch| Ok(batch?)))) }
    }

    /// A bounded input from a stream, whose rows publish together at the end. An error of the stream
    /// fails the job.
    pub fn from_stream<E: Into<Error>>(
        schema: SchemaRef,
        batches: impl Stream<Item = Result<RecordBatch, E>> + Send + 'static,
    ) -> Self {
        let batches = batches.map(|batch| batch.map_err(Into::into)).fuse().boxed();
        Self { schema, batches: Batches::Async { batches, is_bounded: true } }
    }

    /// As [`from_stream`](Self::from_stream), for a stream whose rows publish at each checkpoint.
    pub fn from_unbounded_stream<E: Into<Error>>(
        schema: SchemaRef,
        batches: impl Stream<Item = Result<RecordBatch, E>> + Send + 'static,
    ) -> Self {
        let batches = batches.map(|batch| batch.map_err(Into::into)).fuse().boxed();
        Self { schema, batches: Batches::Async { batches, is_bounded: false } }
    }

    /// A stream that ends when all its senders are dropped. Sending blocks while the job is behind.
    pub fn channel(schema: SchemaRef) -> (BatchSender, Self) {
        let ((sender, receiver), has_panicked) = (sync_channel(4), Arc::<AtomicBool>::default());
        let batches = Batches::Stream(receiver, has_panicked.clone());
        (BatchSender { sender, has_panicked }, Self { schema, batches })
    }
}

impl Source for BatchSource {
    fn open(&mut self, _saved: &State) -> Result<SchemaRef> {
        Ok(self.schema.clone())
    }

    fn poll(&mut self, wait: Duration) -> Result<Next> {
        let batch = match &mut self.batches {
            Batches::Bounded(batches) => batches.next().transpose()?,
            Batches::Async { batches, is_bounded } => {
                let runtime = Handle::try_current().map_err(|_| {
                    Error::bad_config("a stream must be read inside a Tokio runtime")
                })?;
                match runtime.block_on(async { tokio::time::timeout(wait, batches.next()).await }) {
                    Ok(batch) => batch.transpose()?,
                    Err(_) if *is_bounded => return Ok(Next::Pending),
                    Err(_) => return Ok(Next::CaughtUp),
                }
            }
            Batches::Stream(receiver, has_panicked) => match receiver.recv_timeout(wait) {
                _ if has_panicked.load(Ordering::SeqCst) => {
                    return Err(Error::new(
                        ErrorKind::Panicked,
                        "a thread that was sending batches panicked",
                    ));
                }
                Err(RecvTimeoutError::Timeout) => return Ok(Next::CaughtUp),
                received => received.ok(),
            },
        };
        let Some(batch) = batch else { return Ok(Next::End) };
        let batch = fit::batch(&batch, &self.schema, Missing::Refuse)
            .map_err(|error| error.context("a batch does not fit its source's schema"))?;
        Ok(Next::Chunk(Box::new(batch)))
    }

    fn position(&mut self) -> Result<State> {
        Ok(State::new())
    }

    fn is_bounded(&self) -> bool {
        matches!(self.batches, Batches::Bounded(_) | Batches::Async { is_bounded: true, .. })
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
