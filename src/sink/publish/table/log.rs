//! What the publisher needs of a table format.

use std::collections::{BTreeSet, HashMap};
use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use crate::format::FieldNumbering;
use crate::sink::data_file::Footer;
use crate::sink::log::table::TableDefinition;
use crate::sink::publish::{ReplacementKind, TableFile};
use crate::sink::staged::StagedFile;
use crate::{Error, Result};

/// A table's own log, as one process last saw it.
#[async_trait]
pub(in crate::sink::publish) trait TableLog: Debug + Send + Sync {
    /// Reads what other writers have committed. This writes nothing.
    async fn catch_up(&mut self) -> Result<()>;

    /// The columns and the partitioning, once there is a table.
    fn table(&self) -> Option<&TableDefinition>;

    /// The columns that cannot be null.
    fn required_columns(&self) -> Vec<&str>;

    /// Refuses a table that asks more of a writer than partwise does.
    fn check(&self, change: RowChange) -> Result<()>;

    /// What gives the columns of new files their ids, in a format that has those. If the writer
    /// `redefines` the table, its columns take the place of the table's.
    fn numbering(&self, _redefines: bool) -> Option<Arc<dyn FieldNumbering>> {
        None
    }

    /// Whether the files that are there can be read with the types of `table`.
    fn promotes_to(&self, _table: &TableDefinition) -> bool {
        false
    }

    /// The number that the last commit with this marker gave it, or 0.
    async fn marker(&mut self, name: &str) -> Result<u64>;

    /// A number that no earlier commit had.
    fn next_version(&self) -> u64;

    /// In the order of their names.
    async fn files(&mut self) -> Result<Vec<LiveFile>>;

    /// Makes an empty table, unless another writer is first.
    async fn create(&mut self, table: &TableDefinition) -> Result<()>;

    /// Commits on the condition that the table is still as it was last read.
    ///
    /// After false or an error it may have committed all the same, if an answer was lost. So callers
    /// catch up and look for their marker, and never just send it again.
    async fn try_commit(&mut self, commit: Commit<'_>) -> Result<bool>;

    /// Finishes a commit that was only read. Its author may have been killed before it was durable.
    async fn sync(&mut self) -> Result<()>;

    /// Deletes what killed attempts at the commit with this marker have left. None can succeed any more.
    async fn forget_attempts(&mut self, _marker: &(String, u64)) -> Result<()> {
        Ok(())
    }

    /// Expires the versions from before `older_than`, and says which files the others need.
    async fn expire(&mut self, older_than: Option<Duration>, is_dry: bool) -> Result<Retention>;
}

/// What a writer does to a table's rows.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(in crate::sink::publish) enum RowChange {
    None,
    Add,
    Remove,
}

/// A file of the table as it is now.
#[derive(Debug, Clone)]
pub(in crate::sink::publish) struct LiveFile {
    pub file: TableFile,
    /// Why its columns, read by name, may not be the table's rows.
    pub unreadable: Option<Error>,
    /// Whether it belongs to a partition of the table's present partitioning.
    pub is_in_partition: bool,
}

/// A file that a commit adds.
#[derive(Clone, Copy)]
pub(in crate::sink::publish) struct NewFile<'a> {
    pub file: &'a StagedFile,
    pub footer: &'a Footer,
}

/// One atomic change of a table. With nothing in it, it makes the commits of other writers that are
/// under way fail.
#[derive(Default)]
pub(in crate::sink::publish) struct Commit<'a> {
    /// Absent for an append.
    pub purpose: Option<ReplacementKind>,
    /// The table from this commit on, if that changes.
    pub table: Option<TableDefinition>,
    /// Whether nothing of the table's earlier columns and partitioning stays.
    pub redefines: bool,
    /// The first is the job's own.
    pub markers: Vec<(String, u64)>,
    pub adds: Vec<NewFile<'a>>,
    /// The names of live files.
    pub removes: BTreeSet<String>,
}

/// Which files a vacuum must keep. Paths are relative to the table.
#[derive(Debug, Default)]
pub(in crate::sink::publish) struct Retention {
    pub needed: BTreeSet<String>,
    /// When files were removed from the table, in milliseconds, as far as that is known.
    pub removed: HashMap<String, i64>,
    /// How long any other file is kept.
    pub age: Duration,
}

pub(in crate::sink::publish) const OTHER_TOOLS: &str = "use an engine that has this feature, or drop the feature from the table, or choose another output";

pub(in crate::sink::publish) fn unsupported(what: impl std::fmt::Display) -> Error {
    Error::conflict(format!("the table uses {what}, which partwise does not support"))
        .with_help(OTHER_TOOLS)
}
