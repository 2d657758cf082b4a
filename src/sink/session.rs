//! The managed API: write batches, and commit them together with a position.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use chrono::{DateTime, Utc};

use super::commit::CommitLog;
use super::log::siblings::{once_name, remove_job};
use super::{
    Barrier, Checkpoint, CheckpointKind, DataFile, FileSink, Mode, Opening, Summary, Writer,
};
use crate::checkpoint::State;
use crate::clock::Micros;
use crate::{Error, Result};

/// Where [`Session::commit`] keeps its position in the state.
const POSITION_KEY: &str = "position";

fn at_position(kind: CheckpointKind, position: Bytes) -> Checkpoint {
    Checkpoint::new(kind, [(POSITION_KEY.into(), position)].into())
}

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
            let _ = remove_job(&sink.place()?).await;
        }
        opened
    }
}

/// One attempt at a job. It owns the job's log until it is dropped or another takes over.
///
/// After any error, drop it or [`abort`](Self::abort) it, open the sink again, and go on from the
/// [`position`](Self::position) that the new session gives. Dropping it commits nothing.
#[derive(Debug)]
pub struct Session {
    commit_log: CommitLog,
    writer: Writer,
    state: State,
    barriers: u64,
}

impl Session {
    async fn open(sink: &FileSink, schema: &SchemaRef, opening: Opening) -> Result<Self> {
        let commit_log = CommitLog::open(sink, schema, opening).await?;
        commit_log.job.sweep(commit_log.job.entry.epoch).await?;
        let writer = Writer::new(commit_log.job.staging.clone(), commit_log.job.plan.clone());
        Ok(Self { state: commit_log.job.state(), writer, commit_log, barriers: 0 })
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
        self.commit_log.job.committed_state()
    }

    /// A handle by which other threads can write.
    pub fn writer(&self) -> Writer {
        self.writer.clone()
    }

    /// Lets later batches have more columns. No batch may be on its way to the writer meanwhile.
    pub fn set_schema(&mut self, schema: SchemaRef) -> Result<()> {
        self.commit_log.set_schema(&schema).map(|plan| self.writer.set_plan(plan))
    }

    /// Adds rows, which stay hidden until they are committed. See [`Writer::write`].
    pub async fn write(&self, batch: RecordBatch) -> Result<()> {
        self.writer.write(batch).await
    }

    /// Commits the rows so far, which may be none, with your position just after them.
    ///
    /// When it returns, both are durable, and Parquet parts are visible. It returns the files that have
    /// become visible; the first commit's include any that recovery published.
    pub async fn commit(&mut self, position: impl Into<Bytes>) -> Result<Vec<DataFile>> {
        self.checkpoint_now(at_position(CheckpointKind::Stream, position.into())).await
    }

    /// As [`commit`](Self::commit), and says that no more rows are expected with an event time before
    /// `watermark`. The time partitions that end by then are complete.
    pub async fn commit_with_watermark(
        &mut self,
        position: impl Into<Bytes>,
        watermark: DateTime<Utc>,
    ) -> Result<Vec<DataFile>> {
        let mut checkpoint = at_position(CheckpointKind::Stream, position.into());
        checkpoint.watermark = Some(watermark.timestamp_micros());
        self.checkpoint_now(checkpoint).await
    }

    /// Commits for the last time, and finishes every part.
    pub async fn finish(mut self, position: impl Into<Bytes>) -> Result<Summary> {
        self.checkpoint_now(at_position(CheckpointKind::End, position.into())).await?;
        Ok(self.summary())
    }

    pub(super) async fn checkpoint_now(&mut self, checkpoint: Checkpoint) -> Result<Vec<DataFile>> {
        self.checkpoint(self.writer.cut(), checkpoint).await
    }

    /// Closes the barrier's files, commits them, and publishes what is due. Writers go on meanwhile.
    ///
    /// Parts roll and partitions complete only here, so a stream should call it at each interval.
    /// With nothing new it touches no file. Every barrier must come here, in order.
    pub async fn checkpoint(
        &mut self,
        barrier: Barrier,
        checkpoint: Checkpoint,
    ) -> Result<Vec<DataFile>> {
        self.barriers += 1;
        let (state, is_next) = (checkpoint.state.clone(), barrier.number == self.barriers);
        let closing = async move {
            if !is_next {
                return Err(Error::bad_config(
                    "an earlier barrier was never committed, so its rows are missing",
                ));
            }
            barrier.close().await
        };
        let files = self.commit_log.checkpoint(Box::pin(closing), checkpoint, None).await?;
        self.state = state;
        Ok(files)
    }

    /// When the next held part rolls, if no more rows come.
    pub fn next_publication(&self) -> Option<Micros> {
        self.commit_log.next_publication()
    }

    /// Rows that are committed but not visible yet.
    pub fn held_rows(&self) -> u64 {
        self.commit_log.job.entry.held.iter().map(|file| file.rows).sum()
    }

    /// What this session has published.
    pub fn summary(&self) -> Summary {
        self.commit_log.summary
    }

    /// Deletes the files that were never committed. A draft stays, for the next run to resume.
    pub async fn abort(self) -> Result<()> {
        self.writer.cut().abandon().await;
        self.commit_log.abandon(true).await
    }

    /// As [`abort`](Self::abort), and drops the draft too.
    pub async fn discard(self) -> Result<()> {
        self.writer.cut().abandon().await;
        self.commit_log.abandon(false).await
    }
}
