//! Tables with a log of their own: finished files are put in place, and a commit in that log shows them.
//!
//! Each such commit holds a marker, with the id of the job's log and its count of publications. Whoever
//! repeats a publication finds the marker, and does not commit again. A format only has to implement
//! [`TableLog`].

mod append;
mod fit;
mod log;
mod replace;
mod vacuum;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use self::fit::Footers;
#[cfg(feature = "delta")]
pub(super) use self::log::OTHER_TOOLS;
pub(super) use self::log::{
    Commit, LiveFile, NewFile, Retention, RowChange, TableLog, unsupported,
};
use super::contract::{Destination, Publisher, Replacement, TableFile, View};
use super::files;
use super::overwrite::{self, Granularity};
use crate::format::FieldNumbering;
use crate::sink::log::entry::{Acceptor, Entry, Overwrite};
use crate::sink::log::job_log::JobLog;
use crate::sink::log::siblings::is_once;
use crate::sink::log::table::TableDefinition;
use crate::sink::place::JobPaths;
use crate::sink::snapshot::FileSnapshot;
use crate::sink::staged::{Content, StagedFile};
use crate::sink::write::Plan;
use crate::sink::{CheckpointKind, FileSink};
use crate::{Error, Result};

/// How the name of each marker starts.
pub(super) const MARKER: &str = "partwise-";
/// The marker that holds the version of the last overwrite by any job.
const OVERWRITES: &str = "partwise-overwrites";

/// A job that runs once has a name that is never used again, and shows when its marker is not needed.
fn marker_of(place: &JobPaths, log_id: &str) -> String {
    format!("{MARKER}{}", if is_once(&place.job) { &place.job } else { log_id })
}

/// Whether the job gives the table its own columns and partitioning, in place of those that it has.
fn redefines(job: &JobLog) -> bool {
    job.replaces_all() && job.sink.options.accept_change
}

#[derive(Debug, Clone)]
pub(super) struct TableDestination {
    pub sink: FileSink,
    pub place: JobPaths,
    /// Makes the log of the table's format, and reads nothing yet.
    pub new_log: fn(&FileSink, &JobPaths) -> Result<Box<dyn TableLog>>,
}

impl TableDestination {
    async fn read_log(&self) -> Result<Box<dyn TableLog>> {
        let mut log = (self.new_log)(&self.sink, &self.place)?;
        log.catch_up().await.map(|()| log)
    }
}

#[async_trait]
impl Acceptor for TableDestination {
    async fn is_accepted(&self, proposal: &str) -> Result<bool> {
        replace::is_accepted(&mut *self.read_log().await?, proposal).await
    }
}

#[async_trait]
impl Destination for TableDestination {
    async fn check(&self) -> Result<()> {
        let (output, mut log) = (&self.place.output, self.read_log().await?);
        if log.table().is_none() {
            files::refuse_table_above(output).await?;
            let (files, directories) = output.list("").await?;
            let is_other =
                |name: &String| name != "metadata" && name != "_partwise" && !name.starts_with('.');
            let is_used = files
                .iter()
                .chain(&directories)
                .any(|name| is_other(name) && name != super::DELTA_LOG)
                || self.place.shared()?.has_files("entries").await?
                || crate::store::table_formats::around(output).await?.is_some();
            // Another job may have made the table just now.
            log.catch_up().await?;
            if is_used && log.table().is_none() {
                return Err(Error::conflict(format!(
                    "{output} is in use and is not this table: a vacuum of the table would delete what is there"
                ))
                .with_help("choose an empty output; to convert this one, give it as the input"));
            }
        }
        log.check(RowChange::None).map_err(|error| error.context(output))
    }

    async fn view(&self) -> Result<View> {
        let mut log = self.read_log().await?;
        let generation = log.marker(OVERWRITES).await?;
        Ok(View { table: log.table().cloned(), generation, hidden: Default::default() })
    }

    async fn numbering(&self, redefines: bool) -> Result<Option<Arc<dyn FieldNumbering>>> {
        Ok(self.read_log().await?.numbering(redefines))
    }

    async fn logged_files(&self) -> Result<Option<Vec<TableFile>>> {
        let mut files = Vec::new();
        for live in self.read_log().await?.files().await? {
            if let Some(error) = live.unreadable {
                return Err(error.context(&self.place));
            }
            files.push(live.file);
        }
        Ok(Some(files))
    }

    async fn live_files(&self) -> Result<Vec<String>> {
        Ok(self.read_log().await?.files().await?.into_iter().map(|live| live.file.path).collect())
    }

    async fn replaceable_files(&self) -> Result<Vec<String>> {
        self.live_files().await
    }

    async fn check_replaceable(&self, _entry: &Entry) -> Result<()> {
        self.read_log().await?.check(RowChange::Remove).map_err(|error| error.context(&self.place))
    }

    async fn vacuum(&self, older_than: Option<Duration>, is_dry: bool) -> Result<Vec<TableFile>> {
        self.delete_unused(older_than, is_dry).await
    }

    async fn publisher(&self, _skips_lost_files: bool) -> Result<Box<dyn Publisher>> {
        let (log, place) = (self.read_log().await?, self.place.clone());
        Ok(Box::new(TablePublisher { log, place, footers: Footers::default(), accepted: None }))
    }
}

#[derive(Debug)]
struct TablePublisher {
    log: Box<dyn TableLog>,
    place: JobPaths,
    footers: Footers,
    /// An earlier owner's proposal, which turned out to be accepted.
    accepted: Option<String>,
}

impl TablePublisher {
    /// Reads the table, and makes an empty one for the job's columns if there is none.
    async fn ensure_table(&mut self, job: &JobLog) -> Result<()> {
        self.log.catch_up().await?;
        if let (None, Some(own)) = (self.log.table(), &job.table) {
            self.log.create(own).await?;
            self.log.catch_up().await?;
        }
        Ok(())
    }

    fn existing(&self) -> Result<&TableDefinition> {
        let gone = || {
            Error::conflict(format!("the table {} is gone", self.place))
                .with_help("choose another output")
        };
        self.log.table().ok_or_else(gone)
    }

    fn check(&self, change: RowChange) -> Result<()> {
        self.log.check(change).map_err(|error| error.context(&self.place))
    }
}

#[async_trait]
impl Publisher for TablePublisher {
    async fn recover(&mut self) -> Result<()> {
        self.log.sync().await
    }

    fn has_accepted(&self, proposal: &str) -> bool {
        self.accepted.as_deref() == Some(proposal)
    }

    async fn publications(&mut self, log_id: &str) -> Result<u64> {
        self.log.marker(&marker_of(&self.place, log_id)).await
    }

    fn table(&self, _job: &JobLog) -> Option<&TableDefinition> {
        self.log.table()
    }

    fn numbering(&self, job: &JobLog) -> Option<Arc<dyn FieldNumbering>> {
        self.log.numbering(redefines(job))
    }

    async fn withdraw_proposal(&mut self, job: &mut JobLog) -> Result<()> {
        self.withdraw(job).await
    }

    async fn is_overtaken(&mut self, overwrite: &Overwrite, job: &JobLog) -> Result<bool> {
        let live = self.snapshot().await?.files;
        Ok(overwrite.files.iter().any(|name| !live.contains(name) && !job.place.is_private(name)))
    }

    fn adopt(&mut self, job: &JobLog, plan: &Plan) -> Result<Option<Error>> {
        self.check(RowChange::Add)?;
        if let Some(table) = self.log.table().filter(|_| !redefines(job)) {
            fit::check_partitioning(table, &TableDefinition::of_plan(plan), &job.place)?;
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
        self.ensure_table(job).await?;
        if let Some(own) = job.table.as_ref().filter(|_| !redefines(job)) {
            fit::check_partitioning(self.existing()?, own, &job.place)?;
            fit::extend(self.existing()?, [own.columns.clone()], &job.place)?;
        }
        Ok(())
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
        let has_data = next.pending.parts.iter().any(StagedFile::has_data);
        if self.log.table().is_none() && (has_data || overwrite::may_be_empty(job, kind)) {
            self.ensure_table(job).await?;
        }
        let replacement = overwrite::replace(job, next, kind, Granularity::ByMode);
        if has_data {
            // After the commit point, a file that the table refuses could never be published.
            let redefined = job.table.as_ref().filter(|_| replacement.is_some() && redefines(job));
            self.make_fit(job, &mut next.pending.parts, redefined).await?;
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
