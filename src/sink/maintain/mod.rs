//! Looking after a table: compacting small files, dropping partitions, and deleting unused files.
//!
//! Each runs as a job of its own, so it is ordered with other jobs as an overwrite is, and whoever comes
//! next finishes or undoes one that was killed.

mod compact;
mod select;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::datatypes::Schema;
use futures::future::BoxFuture;

use super::commit::CommitLog;
use super::log::siblings::once_name;
use super::log::table::TableDefinition;
use super::publish::{Replacement, ReplacementKind, Scope, TableFile, destination};
use super::{FileSink, Mode, Opening};
use crate::store::split;
use crate::{Error, Result};

type PartitionFilter = Arc<dyn Fn(&RecordBatch) -> Result<BooleanArray> + Send + Sync>;

/// Compacts, drops from or vacuums the output of a sink, also while jobs write to it.
///
/// ```
/// # #[tokio::main] async fn main() -> partwise::Result<()> {
/// # let folder = tempfile::tempdir()?;
/// let sink = partwise::sink::FileSink::builder(folder.path()).roll_size(256 << 20).build()?;
/// let done = sink.maintenance().compact().await?;
/// println!("merged {} files into {}", done.removed.len(), done.added);
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Maintenance {
    sink: FileSink,
    filter: Option<PartitionFilter>,
    is_dry: bool,
}

/// What maintenance did, or in a dry run would do.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Maintained {
    /// The paths of the files that it took out of the table, or deleted.
    pub removed: Vec<String>,
    /// Their size.
    pub removed_bytes: u64,
    /// How many files it wrote in their place.
    pub added: u64,
}

impl Maintained {
    fn count<'a>(&mut self, removed: impl IntoIterator<Item = &'a TableFile>) {
        for file in removed {
            self.removed.push(file.path.clone());
            self.removed_bytes += file.bytes;
        }
    }
}

impl FileSink {
    /// Starts a compaction, a drop or a vacuum of the output.
    pub fn maintenance(&self) -> Maintenance {
        Maintenance { sink: self.clone(), filter: None, is_dry: false }
    }
}

impl Maintenance {
    /// Chooses the partitions to compact or drop. `filter` gets the partition columns, with a row for
    /// each partition, and answers true for those that it wants.
    pub fn filter(
        self,
        filter: impl Fn(&RecordBatch) -> Result<BooleanArray> + Send + Sync + 'static,
    ) -> Self {
        Self { filter: Some(Arc::new(filter)), ..self }
    }

    /// Only says what would be done.
    pub fn dry_run(self) -> Self {
        Self { is_dry: true, ..self }
    }

    /// Merges each partition's Parquet files that are under half of `roll_size`. The rows stay the same.
    pub async fn compact(&self) -> Result<Maintained> {
        self.run(ReplacementKind::Compaction).await
    }

    /// Removes all rows of the partitions that the [`filter`](Self::filter) chooses.
    pub async fn drop_partitions(&self) -> Result<Maintained> {
        if self.filter.is_none() {
            return Err(Error::bad_config("a drop needs a filter")
                .with_help("say which partitions to drop"));
        }
        self.run(ReplacementKind::Drop).await
    }

    /// Deletes the files that only versions of a table from before `older_than` need, and clears up after
    /// statements that were killed. The default is the table's own retention, or else seven days.
    pub async fn vacuum(&self, older_than: Option<Duration>) -> Result<Maintained> {
        let sink = self.own_sink().await?;
        if let Some(job) = self.open(&sink).await? {
            job.dissolve().await?;
        }
        let mut done = Maintained::default();
        done.count(&destination(&sink).await?.vacuum(older_than, self.is_dry).await?);
        Ok(done)
    }

    async fn own_sink(&self) -> Result<FileSink> {
        self.sink.check()?;
        let store = self.sink.store();
        let is_missing = store.local_path().is_some_and(|path| !path.is_dir());
        if is_missing || self.sink.is_single_file() {
            return Err(Error::bad_config(format!("{store} is no directory"))
                .with_help("give the output as it was given to partwise run"));
        }
        self.sink.as_job(once_name(self.sink.clock.now()), Some(Mode::Append)).adopt_table().await
    }

    /// A dry run has no job, so that it writes nothing.
    async fn open(&self, sink: &FileSink) -> Result<Option<CommitLog>> {
        if self.is_dry {
            return destination(sink).await?.check().await.map(|()| None);
        }
        CommitLog::open(sink, &Schema::empty().into(), Opening::default()).await.map(Some)
    }

    // Behind a box, the future is compiled here once, and not again in each crate that awaits it.
    fn run(&self, purpose: ReplacementKind) -> BoxFuture<'_, Result<Maintained>> {
        Box::pin(async move {
            let sink = self.own_sink().await?;
            let mut run =
                MaintenanceRun { job: self.open(&sink).await?, sink, filter: self.filter.clone() };
            let done = match purpose {
                ReplacementKind::Drop => run.drop_partitions().await,
                _ => run.compact().await,
            };
            match run.job {
                Some(job) => {
                    let cleared = job.dissolve().await;
                    done.and_then(|done| cleared.map(|()| done))
                }
                None => done,
            }
        })
    }
}

struct MaintenanceRun {
    sink: FileSink,
    /// Absent in a dry run.
    job: Option<CommitLog>,
    filter: Option<PartitionFilter>,
}

/// The files in the partitions that were asked for, at one moment.
struct Selection {
    table: Option<TableDefinition>,
    generation: u64,
    files: Vec<TableFile>,
}

impl MaintenanceRun {
    async fn select(&mut self) -> Result<Selection> {
        let destination = destination(&self.sink).await?;
        let (generation, mut files) = match &mut self.job {
            Some(job) => job.settled_files().await?,
            None => (0, destination.sized_files().await?),
        };
        // Read after the files, it has all of their columns.
        let table = destination.view().await?.table;
        if let Some(filter) = &self.filter {
            select::retain(&mut files, table.as_ref(), &**filter)?;
        }
        Ok(Selection { table, generation, files })
    }

    async fn drop_partitions(&mut self) -> Result<Maintained> {
        let Selection { generation, files, .. } = self.select().await?;
        if let Some(job) = self.job.as_mut().filter(|_| !files.is_empty()) {
            job.swap(Vec::new(), replacement(&files, generation, ReplacementKind::Drop)).await?;
        }
        let mut done = Maintained::default();
        done.count(&files);
        Ok(done)
    }
}

fn replacement(files: &[TableFile], generation: u64, purpose: ReplacementKind) -> Replacement {
    let files: BTreeSet<String> = files.iter().map(|file| file.name.clone()).collect();
    let scope = Scope::Partitions(files.iter().map(|name| split(name).0.into()).collect());
    Replacement { scope, generation, files, purpose }
}
