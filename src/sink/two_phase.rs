//! The two-phase API, for an engine that has checkpoints of its own.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use bytes::Bytes;

use super::commit::CommitLog;
use super::staged::StagedFile;
use super::write::{Plan, Staging};
use super::{Checkpoint, CheckpointKind, DataFile, FileSink, Opening, Summary, Writer};
use crate::checkpoint::{State, envelope};
use crate::{Error, Result};

/// A closed, durable, hidden file from [`Writer::prepare`]. Keep it in your checkpoint.
#[derive(Debug, Clone, PartialEq)]
#[must_use = "its rows never show unless it is committed"]
pub struct Committable(pub(super) StagedFile);

impl Committable {
    /// Its rows.
    pub fn rows(&self) -> u64 {
        self.0.rows
    }

    /// A versioned form that every later release reads.
    pub fn to_bytes(&self) -> Bytes {
        envelope::seal_as(1, &self.0)
    }

    /// Reads what [`to_bytes`](Self::to_bytes) gave.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        envelope::open(bytes).map(Self).map_err(|error| error.context("a committable"))
    }
}

impl FileSink {
    /// Takes over the job, for an engine that commits with ids of its own.
    pub async fn committer(&self, schema: SchemaRef, opening: Opening) -> Result<Committer> {
        self.check()?;
        let commit_log = CommitLog::open(self, &schema, opening).await?;
        Ok(Committer { commit_log, is_recovered: false })
    }

    /// A writer, in any process, for the committer that has this [`epoch`](Committer::epoch).
    /// Its files have names of their own, so a task that runs twice does no harm.
    pub fn writer(&self, schema: SchemaRef, epoch: u64) -> Result<Writer> {
        self.check()?;
        let plan = Arc::new(Plan::new(self, &schema)?);
        Ok(Writer::new(Staging::new(self, self.place()?, epoch), Some(plan)))
    }
}

/// The second phase: it commits what writers have prepared, once for each checkpoint id.
///
/// Call [`recover`](Self::recover) first. After any error, make a new committer.
#[derive(Debug)]
pub struct Committer {
    commit_log: CommitLog,
    is_recovered: bool,
}

impl Committer {
    /// The number of this attempt, which its writers need.
    pub fn epoch(&self) -> u64 {
        self.commit_log.job.entry.epoch
    }

    /// The greatest id that is committed. An overwrite starts with none.
    pub fn last_checkpoint_id(&self) -> Option<u64> {
        self.commit_log.job.checkpoint_id()
    }

    /// Commits those of your restored checkpoints that the log lacks, oldest first. Only then are
    /// the other files of earlier attempts deleted.
    pub async fn recover(&mut self, restored: Vec<(u64, Vec<Committable>)>) -> Result<()> {
        for (id, committables) in restored {
            self.commit_if_new(id, committables).await?;
        }
        self.is_recovered = true;
        self.commit_log.job.sweep(self.epoch()).await
    }

    /// Commits and publishes, or returns false because this id or a later one is committed.
    pub async fn commit(&mut self, id: u64, committables: Vec<Committable>) -> Result<bool> {
        Ok(self.commit_files(id, committables).await?.is_some())
    }

    /// As [`commit`](Self::commit), and returns the files that have become visible, or `None` because
    /// this id or a later one is committed.
    pub async fn commit_files(
        &mut self,
        id: u64,
        committables: Vec<Committable>,
    ) -> Result<Option<Vec<DataFile>>> {
        self.check_recovered()?;
        self.commit_if_new(id, committables).await
    }

    /// Commits for the last time, finishes every part, and deletes what no committable named.
    ///
    /// If this id or a later one is committed, so must the committables be.
    pub async fn finish(mut self, id: u64, committables: Vec<Committable>) -> Result<Summary> {
        self.check_recovered()?;
        let files = if self.last_checkpoint_id() < Some(id) {
            self.uncommitted(committables).await?
        } else {
            self.refuse_new(id, committables).await.map(|()| Vec::new())?
        };
        self.checkpoint(CheckpointKind::End, id, files).await?;
        self.commit_log.job.sweep(self.epoch() + 1).await?;
        Ok(self.commit_log.summary)
    }

    /// Deletes every file that is not committed. No checkpoint of yours may still need one.
    pub async fn abort(self) -> Result<()> {
        self.commit_log.abandon(false).await
    }

    fn check_recovered(&self) -> Result<()> {
        let refusal = || Error::bad_config("a committer must recover before it commits");
        if self.is_recovered { Ok(()) } else { Err(refusal()) }
    }

    async fn commit_if_new(
        &mut self,
        id: u64,
        committables: Vec<Committable>,
    ) -> Result<Option<Vec<DataFile>>> {
        if self.last_checkpoint_id() >= Some(id) {
            return Ok(None);
        }
        let files = self.uncommitted(committables).await?;
        self.checkpoint(CheckpointKind::Stream, id, files).await.map(Some)
    }

    /// An engine may hand a committable in twice, in one checkpoint or in two.
    async fn uncommitted(&self, committables: Vec<Committable>) -> Result<Vec<StagedFile>> {
        let files = committables.into_iter().map(|committable| committable.0).collect();
        let (new, gone) = self.commit_log.unnamed(files).await?;
        for file in gone {
            self.commit_log.check_published(&file).await?;
        }
        Ok(new)
    }

    async fn refuse_new(&self, id: u64, committables: Vec<Committable>) -> Result<()> {
        let files = committables.into_iter().map(|committable| committable.0).collect();
        let (new, _) = self.commit_log.unnamed(files).await?;
        if new.is_empty() {
            return Ok(());
        }
        let rows: u64 = new.iter().map(|file| file.rows).sum();
        let problem =
            format!("checkpoint {id} is committed already, without {rows} of the rows given now");
        Err(Error::conflict(problem).with_help(
            "their files are kept; to add them, give them to a new committer's recover with a higher id",
        ))
    }

    async fn checkpoint(
        &mut self,
        kind: CheckpointKind,
        id: u64,
        files: Vec<StagedFile>,
    ) -> Result<Vec<DataFile>> {
        let id = self.last_checkpoint_id().max(Some(id));
        let checkpoint = Checkpoint::new(kind, State::new());
        self.commit_log.checkpoint(Box::pin(std::future::ready(Ok(files))), checkpoint, id).await
    }
}
