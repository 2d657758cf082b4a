//! What the commit log needs of a publisher.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use crate::format::FieldNumbering;
use crate::sink::log::entry::{Acceptor, Entry, Overwrite};
use crate::sink::log::job_log::JobLog;
use crate::sink::log::table::TableDefinition;
use crate::sink::snapshot::FileSnapshot;
use crate::sink::staged::{Content, StagedFile};
use crate::sink::write::Plan;
use crate::sink::{CheckpointKind, Mode};
use crate::store::split;
use crate::{Error, Result};

/// Says what an output's table is. Nothing here writes, so readers use it too.
#[async_trait]
pub(in crate::sink) trait Destination: Acceptor + Debug {
    /// Refuses a location that cannot take this kind of table.
    async fn check(&self) -> Result<()>;

    /// The table's columns and partitioning, and what a listing of it must leave out.
    async fn view(&self) -> Result<View>;

    /// What gives the columns of new files their ids, if the table has those.
    async fn numbering(&self, _redefines: bool) -> Result<Option<Arc<dyn FieldNumbering>>> {
        Ok(None)
    }

    /// The files that a reader sees, relative to the output.
    async fn live_files(&self) -> Result<Vec<String>>;

    /// The same with their sizes, for maintenance.
    async fn sized_files(&self) -> Result<Vec<TableFile>> {
        Ok(self.logged_files().await?.unwrap_or_default())
    }

    /// The files that a query reads, if the table's log names them. Otherwise it lists directories.
    async fn logged_files(&self) -> Result<Option<Vec<TableFile>>> {
        Ok(None)
    }

    /// Deletes the files that only the table's versions from before `older_than` need, and returns them.
    async fn vacuum(&self, _older_than: Option<Duration>, _is_dry: bool) -> Result<Vec<TableFile>> {
        Ok(Vec::new())
    }

    /// All that an overwrite of the whole table deletes.
    async fn replaceable_files(&self) -> Result<Vec<String>>;

    /// Refuses, before any work is done, an overwrite that other programs' files are in the way of.
    /// `entry` is the job's newest.
    async fn check_replaceable(&self, entry: &Entry) -> Result<()>;

    /// Reads the table's state, for one attempt of a job.
    async fn publisher(&self, skips_lost_files: bool) -> Result<Box<dyn Publisher>>;
}

/// Turns staged files into a plan before the commit point, and carries that plan out after it.
///
/// The methods are in the order in which an attempt first calls them.
#[async_trait]
pub(in crate::sink) trait Publisher: Debug + Send + Sync {
    /// Finishes what any job has committed to the table, and left half done.
    async fn recover(&mut self) -> Result<()>;

    /// Whether the table, as it was last read, has accepted this proposal.
    fn has_accepted(&self, _proposal: &str) -> bool {
        false
    }

    /// How many publications of the job with this log the table knows of.
    async fn publications(&mut self, _log_id: &str) -> Result<u64> {
        Ok(0)
    }

    /// The table that the job's parts must fit, if there is one.
    fn table(&self, job: &JobLog) -> Option<&TableDefinition>;

    /// As [`Destination::numbering`], for the table as it was last read.
    fn numbering(&self, _job: &JobLog) -> Option<Arc<dyn FieldNumbering>> {
        None
    }

    /// Makes sure that a proposal in the job's log is never accepted. Its author may only be paused.
    async fn withdraw_proposal(&mut self, _job: &mut JobLog) -> Result<()> {
        Ok(())
    }

    /// Whether another job has overwritten some of what this overwrite has yet to replace.
    async fn is_overtaken(&mut self, _overwrite: &Overwrite, _job: &JobLog) -> Result<bool> {
        Ok(false)
    }

    /// Takes note of the job's next columns. Returns why no row with them can be added, if so.
    fn adopt(&mut self, job: &JobLog, plan: &Plan) -> Result<Option<Error>>;

    /// Whether earlier parts must get the job's types before it can commit.
    fn must_change_types(&self, _job: &JobLog) -> bool {
        false
    }

    /// Lists the files that an overwrite replaces.
    async fn snapshot(&mut self) -> Result<FileSnapshot>;

    /// The table's generation, and the files that maintenance may replace.
    async fn settled_files(&mut self) -> Result<(u64, Vec<TableFile>)> {
        Ok((0, Vec::new()))
    }

    /// Called once the job has recovered.
    async fn start(&mut self, _job: &mut JobLog) -> Result<()> {
        Ok(())
    }

    /// Gives earlier parts the job's types, if it has other ones and may change them.
    async fn change_types(&mut self, _job: &mut JobLog) -> Result<()> {
        Ok(())
    }

    /// Makes the table take the job's columns, or fails. The job's files must be staged by now: a
    /// job that changes the layout either sees them, or is seen here.
    async fn join(&mut self, job: &mut JobLog) -> Result<()>;

    /// What staged files must have in common to be merged into one part. `None` for a file that stays
    /// by itself.
    fn merge_key(&self, job: &JobLog, file: &StagedFile) -> Option<Content>;

    /// Whether a part that could still grow may be finished before the job stops.
    fn rolls_early(&self) -> bool;

    /// Completes `next.pending`, which has the parts to publish. If they replace files, it returns
    /// that, and the commit goes through [`propose`](Self::propose).
    async fn plan(
        &mut self,
        job: &JobLog,
        next: &mut Entry,
        kind: CheckpointKind,
    ) -> Result<Option<Replacement>>;

    /// Commits `next`, unless another job's commit conflicts with it.
    async fn propose(
        &mut self,
        job: &mut JobLog,
        next: Entry,
        _replacement: Replacement,
    ) -> Result<()> {
        job.succeed(next, &[]).await
    }

    /// Carries out the plan in the job's newest entry. Doing it twice is harmless.
    async fn publish(&mut self, job: &JobLog) -> Result<()>;

    /// Shows readers that these partitions are complete.
    async fn mark_complete(&self, _job: &JobLog, _directories: &[String]) -> Result<()> {
        Ok(())
    }

    /// Tells a catalog of what has just been published, and notes in `next` what it has yet to hear
    /// of. A catalog that is down fails the call only if the commit `is_last`.
    async fn announce(&mut self, _job: &JobLog, _next: &mut Entry, _is_last: bool) -> Result<()> {
        Ok(())
    }

    /// Whether a file that is no longer staged has become a part.
    async fn is_published(&self, job: &JobLog, file: &StagedFile) -> Result<bool>;
}

/// A table at one moment. A listing made between two equal views shows no half of an overwrite.
#[derive(Debug, PartialEq)]
pub(crate) struct View {
    pub table: Option<TableDefinition>,
    /// How many overwrites there have been.
    pub generation: u64,
    /// While an overwrite is being carried out: its new parts until all are in place, then the old.
    pub hidden: BTreeSet<String>,
}

/// A data file of a table.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct TableFile {
    /// What the commit log calls it. This starts with the directory that partwise has for its partition,
    /// and so differs from `path` where another engine names directories in another way.
    pub name: String,
    /// Where it is, relative to the output.
    pub path: String,
    pub bytes: u64,
}

/// Why a commit replaces files.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(in crate::sink) enum ReplacementKind {
    Overwrite,
    Compaction,
    Drop,
    #[cfg(feature = "tables")]
    TypeChange,
}

/// What an overwrite replaces.
#[derive(Debug, Clone, PartialEq)]
pub(in crate::sink) enum Scope {
    All,
    Partitions(BTreeSet<String>),
}

/// The files that a commit replaces.
#[derive(Debug)]
pub(in crate::sink) struct Replacement {
    pub scope: Scope,
    /// The table's generation when they were listed.
    pub generation: u64,
    pub files: BTreeSet<String>,
    #[cfg_attr(not(feature = "tables"), expect(dead_code))]
    pub purpose: ReplacementKind,
}

#[cfg(feature = "tables")]
impl Scope {
    pub fn contains(&self, directory: &str) -> bool {
        match self {
            Self::All => true,
            Self::Partitions(directories) => directories.contains(directory),
        }
    }
}

impl Overwrite {
    /// What is left to replace.
    pub fn scope(&self) -> Scope {
        match self.mode {
            Mode::Overwrite => Scope::All,
            _ => Scope::Partitions(self.files.iter().map(|path| split(path).0.into()).collect()),
        }
    }
}
