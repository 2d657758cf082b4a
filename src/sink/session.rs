//! The managed API: write batches, and commit them together with a position.

use std::pin::pin;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use futures::{Stream, StreamExt};

use super::commit::{Ledger, once_name};
use super::{Checkpoint, CheckpointKind, Cut, FileSink, Mode, Opening, Summary, Writer};
use crate::checkpoint::State;
use crate::clock::Micros;
use crate::{Error, Result};

/// Where [`Session::commit`] keeps its position in the state.
const POSITION_KEY: &str = "position";

impl FileSink {
    /// Takes over the job, recovers it, and returns a session for batches of `schema`.
    pub async fn open(&self, schema: SchemaRef) -> Result<Session> {
        self.open_with(schema, Opening::default()).await
    }

    /// As [`open`](Self::open), for a caller that knows more about its job.
    ///
    /// A schema with no columns stands for one that [`Session::set_schema`] will give.
    pub async fn open_with(&self, schema: SchemaRef, opening: Opening) -> Result<Session> {
        self.check()?;
        Session::open(self, &schema, opening).await
    }

    /// Opens a job of its own that nobody will resume, so that many can write at once.
    ///
    /// Its mode is `append` unless another is set. If it dies, a later job clears up after it.
    pub async fn open_once(&self, schema: SchemaRef) -> Result<Session> {
        self.check()?;
        let sink =
            self.as_job(once_name(self.clock.now()), self.options.mode.or(Some(Mode::Append)));
        let opened = Session::open(&sink, &schema, Opening::default()).await;
        if opened.is_err() {
            // The first error is the one to report, and a later job would clear this up too.
            let _ = super::commit::remove_job(&sink.place()?).await;
        }
        opened
    }

    /// Writes all batches as a job of its own, and publishes them together at the end.
    /// If the stream or the sink fails, nothing is published.
    pub async fn write_all<E: Into<Error>>(
        &self,
        batches: impl Stream<Item = Result<RecordBatch, E>>,
    ) -> Result<Summary> {
        let mut batches = pin!(batches.map(|batch| batch.map_err(Into::into)));
        let first = batches.next().await.transpose()?;
        let no_columns = || arrow::datatypes::Schema::empty().into();
        let mut session =
            self.open_once(first.as_ref().map_or_else(no_columns, RecordBatch::schema)).await?;
        let written = async {
            let mut batches = futures::stream::iter(first.map(Ok)).chain(batches);
            while let Some(batch) = batches.next().await {
                session.write(batch?).await?;
                if session.writer.is_full() {
                    session.checkpoint_now(CheckpointKind::Draft, State::new()).await?;
                }
            }
            session.checkpoint_now(CheckpointKind::End, State::new()).await
        };
        match written.await {
            Ok(()) => Ok(session.summary()),
            Err(error) => {
                // A later job clears up whatever this cannot.
                let _ = session.discard().await;
                Err(error)
            }
        }
    }
}

/// One attempt at a job. It owns the job's log until it is dropped or another takes over.
///
/// After any error, drop it or [`abort`](Self::abort) it, open the sink again, and go on from the
/// [`position`](Self::position) that the new session gives. Dropping it commits nothing.
#[derive(Debug)]
pub struct Session {
    ledger: Ledger,
    writer: Writer,
    state: State,
    cuts: u64,
}

impl Session {
    async fn open(sink: &FileSink, schema: &SchemaRef, opening: Opening) -> Result<Self> {
        let ledger = Ledger::open(sink, schema, opening).await?;
        ledger.sweep(ledger.entry.epoch).await?;
        let writer = Writer::new(ledger.staging.clone(), ledger.plan.clone());
        Ok(Self { state: ledger.state(), writer, ledger, cuts: 0 })
    }

    /// The position of the last [`commit`](Self::commit), by this session or an earlier one.
    pub fn position(&self) -> Option<&Bytes> {
        self.state.get(POSITION_KEY)
    }

    /// The state of the last checkpoint. It is empty for a new job, and for an overwrite.
    pub fn state(&self) -> &State {
        &self.state
    }

    /// The state of the last commit, also where this run starts afresh.
    #[cfg(feature = "datafusion")]
    pub(crate) fn committed_state(&self) -> State {
        self.ledger.committed_state()
    }

    /// A handle by which other threads can write.
    pub fn writer(&self) -> Writer {
        self.writer.clone()
    }

    /// Lets later batches have more columns. No batch may be on its way to the writer meanwhile.
    pub fn set_schema(&mut self, schema: SchemaRef) -> Result<()> {
        self.ledger.set_schema(&schema).map(|plan| self.writer.set_plan(plan))
    }

    /// Adds rows, which stay hidden until they are committed. See [`Writer::write`].
    pub async fn write(&self, batch: RecordBatch) -> Result<()> {
        self.writer.write(batch).await
    }

    /// Commits the rows so far, which may be none, with your position just after them.
    ///
    /// When it returns, both are durable, and Parquet parts are visible.
    pub async fn commit(&mut self, position: impl Into<Bytes>) -> Result<()> {
        self.checkpoint_now(CheckpointKind::Stream, [(POSITION_KEY.into(), position.into())].into())
            .await
    }

    /// Commits for the last time, and finishes every part.
    pub async fn finish(mut self, position: impl Into<Bytes>) -> Result<Summary> {
        self.checkpoint_now(CheckpointKind::End, [(POSITION_KEY.into(), position.into())].into())
            .await?;
        Ok(self.summary())
    }

    async fn checkpoint_now(&mut self, kind: CheckpointKind, state: State) -> Result<()> {
        self.checkpoint(self.writer.cut(), Checkpoint::new(kind, state)).await
    }

    /// Closes the cut's files, commits them, and publishes what is due. Writers go on meanwhile.
    ///
    /// Parts roll and partitions complete only here, so a stream should call it at each interval.
    /// With nothing new it touches no file. Every cut must come here, in order.
    pub async fn checkpoint(&mut self, cut: Cut, checkpoint: Checkpoint) -> Result<()> {
        self.cuts += 1;
        let (state, is_next) = (checkpoint.state.clone(), cut.number == self.cuts);
        let closing = async move {
            if !is_next {
                return Err(Error::bad_config(
                    "an earlier cut was never committed, so its rows are missing",
                ));
            }
            cut.close().await
        };
        self.ledger.checkpoint(Box::pin(closing), checkpoint, None).await?;
        self.state = state;
        Ok(())
    }

    /// When the next held part rolls, if no more rows come.
    pub fn next_publication(&self) -> Option<Micros> {
        self.ledger.next_publication()
    }

    /// Rows that are committed but not visible yet.
    pub fn held_rows(&self) -> u64 {
        self.ledger.entry.held.iter().map(|piece| piece.rows).sum()
    }

    /// What this session has published.
    pub fn summary(&self) -> Summary {
        self.ledger.summary
    }

    /// Deletes the files that were never committed. A draft stays, for the next run to resume.
    pub async fn abort(self) -> Result<()> {
        self.writer.cut().abandon().await;
        self.ledger.abandon(true).await
    }

    /// As [`abort`](Self::abort), and drops the draft too.
    pub async fn discard(self) -> Result<()> {
        self.writer.cut().abandon().await;
        self.ledger.abandon(false).await
    }
}
