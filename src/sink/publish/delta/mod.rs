//! Delta Lake: finished files are put in place, and then a commit in the table's log shows them.
//!
//! Each commit holds a `txn` action with the id of the job's log and its count of publications. Whoever
//! repeats a publication finds that marker, and does not commit again.

mod actions;
mod append;
mod definition;
mod kernel;
mod log;
mod replace;
mod vacuum;

use std::time::Duration;

use async_trait::async_trait;

use self::append::Footers;
use self::definition::DeltaDefinition;
use self::log::{Commit, DeltaLog};
use super::contract::{Destination, Publisher, Replacement, TableFile, View};
use super::overwrite::{self, Granularity};
use super::{DELTA_LOG as LOG, files};
use crate::sink::log::entry::{Acceptor, Entry, Overwrite};
use crate::sink::log::job_log::JobLog;
use crate::sink::log::table::TableDefinition;
use crate::sink::place::JobPaths;
use crate::sink::snapshot::FileSnapshot;
use crate::sink::staged::{Content, StagedFile};
use crate::sink::write::Plan;
use crate::sink::{CheckpointKind, FileSink};
use crate::{Error, Result};

/// The marker that holds the version of the last overwrite by any job.
const OVERWRITES: &str = "partwise-overwrites";

fn marker_of(log_id: &str) -> String {
    format!("partwise-{log_id}")
}

fn now_millis(sink: &FileSink) -> i64 {
    sink.clock.now() / 1000
}

#[derive(Debug, Clone)]
pub(super) struct DeltaDestination {
    pub sink: FileSink,
    pub place: JobPaths,
}

impl DeltaDestination {
    async fn read_log(&self) -> Result<DeltaLog> {
        DeltaLog::read(&self.place.output).await
    }
}

#[async_trait]
impl Acceptor for DeltaDestination {
    async fn is_accepted(&self, proposal: &str) -> Result<bool> {
        replace::is_accepted(&mut self.read_log().await?, proposal).await
    }
}

#[async_trait]
impl Destination for DeltaDestination {
    async fn check(&self) -> Result<()> {
        let output = &self.place.output;
        if let Some(table) = self.read_log().await?.definition() {
            return table.check_protocol().map_err(|error| error.context(output));
        }
        let (files, directories) = output.list("").await?;
        let is_own = |name: &&String| crate::partition::is_hidden(name);
        let has_parts = !self.place.shared()?.list("entries").await?.0.is_empty();
        let other = files.iter().chain(&directories).find(|name| !is_own(name));
        // Another job may have made the table just now.
        if (other.is_some() || has_parts) && !output.has_files(LOG).await? {
            return Err(Error::conflict(format!(
                "{output} is in use and is no Delta table: a vacuum of the table would delete what is there"
            ))
            .with_help("choose an empty output; to convert this one, give it as the input"));
        }
        files::refuse_table_above(output).await
    }

    async fn view(&self) -> Result<View> {
        let mut log = self.read_log().await?;
        let generation = log.marker(OVERWRITES).await?;
        let table = log.definition().map(|definition| definition.table.clone());
        Ok(View { table, generation, hidden: Default::default() })
    }

    async fn logged_files(&self) -> Result<Option<Vec<TableFile>>> {
        let files = self.read_log().await?.files().await?.into_iter();
        files.map(|live| live.check_plain().map(|()| live.file)).collect::<Result<_>>().map(Some)
    }

    async fn live_files(&self) -> Result<Vec<String>> {
        Ok(self.read_log().await?.files().await?.into_iter().map(|live| live.file.path).collect())
    }

    async fn replaceable_files(&self) -> Result<Vec<String>> {
        self.live_files().await
    }

    async fn check_replaceable(&self, _entry: &Entry) -> Result<()> {
        let log = self.read_log().await?;
        log.definition().map_or(Ok(()), |table| replace::check_removable(table, &self.place))
    }

    async fn vacuum(&self, older_than: Option<Duration>, is_dry: bool) -> Result<Vec<TableFile>> {
        self.delete_unused(older_than, is_dry).await
    }

    async fn publisher(&self, _skips_lost_files: bool) -> Result<Box<dyn Publisher>> {
        let log = self.read_log().await?;
        Ok(Box::new(DeltaPublisher { log, footers: Footers::default(), accepted: None }))
    }
}

#[derive(Debug)]
struct DeltaPublisher {
    log: DeltaLog,
    footers: Footers,
    /// An earlier owner's proposal, which turned out to be accepted.
    accepted: Option<String>,
}

/// Whether the job gives the table its own columns and partitioning, in place of those that it has.
fn redefines(job: &JobLog) -> bool {
    job.replaces_all() && job.sink.options.accept_change
}

impl DeltaPublisher {
    /// Makes an empty table for the job's columns, unless there is a table.
    async fn create_table(&mut self, job: &JobLog) -> Result<()> {
        self.log.catch_up().await?;
        while let (None, Some(own)) = (self.log.definition(), &job.table) {
            let now = now_millis(&job.sink);
            let definition = Some(DeltaDefinition::create(own, now)?);
            self.log
                .try_commit(
                    Commit { operation: "CREATE TABLE", definition, ..Commit::default() },
                    now,
                )
                .await?;
            self.log.catch_up().await?;
        }
        Ok(())
    }
}

#[async_trait]
impl Publisher for DeltaPublisher {
    async fn recover(&mut self) -> Result<()> {
        self.log.sync().await
    }

    fn has_accepted(&self, proposal: &str) -> bool {
        self.accepted.as_deref() == Some(proposal)
    }

    async fn publications(&mut self, log_id: &str) -> Result<u64> {
        self.log.marker(&marker_of(log_id)).await
    }

    fn table(&self, _job: &JobLog) -> Option<&TableDefinition> {
        self.log.definition().map(|definition| &definition.table)
    }

    async fn withdraw_proposal(&mut self, job: &mut JobLog) -> Result<()> {
        self.withdraw(job).await
    }

    async fn is_overtaken(&mut self, overwrite: &Overwrite, job: &JobLog) -> Result<bool> {
        let live = self.snapshot().await?.files;
        Ok(overwrite.files.iter().any(|name| !live.contains(name) && !job.place.is_private(name)))
    }

    fn adopt(&mut self, job: &JobLog, plan: &Plan) -> Result<Option<Error>> {
        let Some(table) = self.log.definition() else { return Ok(None) };
        table.check_rules().map_err(|error| error.context(&job.place))?;
        if !redefines(job) {
            append::check_partitioning(table, &TableDefinition::of_plan(plan), &job.place)?;
        }
        Ok(None)
    }

    fn must_change_types(&self, job: &JobLog) -> bool {
        self.type_change(job).is_some()
    }

    async fn snapshot(&mut self) -> Result<FileSnapshot> {
        let (generation, files) = self.settled_files().await?;
        Ok(FileSnapshot { generation, files: files.into_iter().map(|file| file.name).collect() })
    }

    async fn settled_files(&mut self) -> Result<(u64, Vec<TableFile>)> {
        self.log.catch_up().await?;
        let files = self.log.files().await?.into_iter().map(|live| live.file).collect();
        Ok((self.log.marker(OVERWRITES).await?, files))
    }

    async fn change_types(&mut self, job: &mut JobLog) -> Result<()> {
        self.rewrite_types(job).await
    }

    async fn join(&mut self, job: &mut JobLog) -> Result<()> {
        self.create_table(job).await?;
        match (self.log.definition(), &job.table) {
            (Some(table), Some(own)) if !redefines(job) => {
                append::check_partitioning(table, own, &job.place)?;
                append::extend(table, [&own.columns], &job.place).map(drop)
            }
            _ => Ok(()),
        }
    }

    fn merge_key(&self, job: &JobLog, file: &StagedFile) -> Option<Content> {
        files::merge_key(job, file)
    }

    fn rolls_early(&self) -> bool {
        true
    }

    async fn plan(
        &mut self,
        job: &JobLog,
        next: &mut Entry,
        kind: CheckpointKind,
    ) -> Result<Option<Replacement>> {
        if overwrite::may_be_empty(job, kind) {
            self.create_table(job).await?;
        }
        let replacement = overwrite::replace(job, next, kind, Granularity::ByMode);
        if replacement.is_none() {
            // After the commit point, a file that the table refuses could never be published.
            self.append_commit(job, &next.pending.parts).await?;
        }
        Ok(replacement)
    }

    async fn propose(
        &mut self,
        job: &mut JobLog,
        next: Entry,
        replacement: Replacement,
    ) -> Result<()> {
        self.replace(job, next, replacement).await
    }

    async fn publish(&mut self, job: &JobLog) -> Result<()> {
        self.publish_pending(job).await
    }

    async fn is_published(&self, job: &JobLog, file: &StagedFile) -> Result<bool> {
        Ok(job.place.output.size(&file.target).await?.is_some())
    }
}
