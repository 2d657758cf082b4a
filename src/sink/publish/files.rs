//! Renaming staged files into place, and deleting those that they replace.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::partition::is_hidden;
use crate::sink::log::job_log::JobLog;
use crate::sink::place::JobPaths;
use crate::sink::staged::{Content, StagedFile};
use crate::store::{Store, retry, split, table_formats};
use crate::{Error, Result};

/// A staged file and its place. Both names are relative to the output.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Rename {
    pub staged: String,
    pub target: String,
    rows: u64,
    bytes: u64,
}

impl Rename {
    pub fn of(place: &JobPaths, file: &StagedFile) -> Self {
        let StagedFile { staged, target, rows, bytes, .. } = file;
        Self { staged: place.staging(staged), target: target.clone(), rows: *rows, bytes: *bytes }
    }

    /// Returns whether the file is in place. Doing it twice is harmless.
    pub async fn carry_out(&self, output: &Store, tries: u32) -> Result<bool> {
        let Self { staged, target, bytes, .. } = self;
        // With no staged file, an earlier try has renamed it. A single file may have grown since.
        Ok(retry(tries, || output.rename(staged, target, *bytes)).await?
            || output.size(target).await? >= Some(*bytes))
    }

    /// Fails for a committed file that is gone, unless the user has said to go on without it.
    pub fn lost(&self, output: &Store, how: &str, is_skipped: bool) -> Result<()> {
        let Self { staged, target, rows, .. } = self;
        let problem = format!("{output}/{target} was committed with {rows} rows, but {how}");
        if is_skipped {
            tracing::warn!("{problem}; going on without it");
            return Ok(());
        }
        Err(Error::corrupt(problem).with_help(format!(
            "put it back there or as {staged}; or go on without it with --accept-change; \
             or write everything again with --mode overwrite"
        )))
    }
}

/// Deletes files that others have replaced, and the directories that this empties.
pub(super) async fn delete(output: &Store, files: &[String]) -> Result<()> {
    output.delete(files.to_vec()).await?;
    output.remove_empty_directories(files.into()).await?;
    output.sync_names(files.iter().map(String::as_str)).await
}

/// Renames a committed file into place, unless an earlier attempt has.
pub(super) async fn put_in_place(job: &JobLog, file: &StagedFile) -> Result<()> {
    if Rename::of(&job.place, file).carry_out(&job.place.output, job.staging.tries).await? {
        return Ok(());
    }
    neither_staged_nor_in_place(job, file).await
}

pub(super) async fn neither_staged_nor_in_place(job: &JobLog, file: &StagedFile) -> Result<()> {
    // A newer owner may have published it, and a user moved it away.
    job.log.ensure_newest().await?;
    lost(job, file, "is neither staged nor in place")
}

/// Fails for one of the job's committed files that is gone, unless the user has said to go on.
pub(in crate::sink) fn lost(job: &JobLog, file: &StagedFile, how: &str) -> Result<()> {
    Rename::of(&job.place, file).lost(&job.place.output, how, job.skips_lost_files)
}

/// Makes the renames of the job's pending parts durable, and then deletes what they replace.
pub(super) async fn sync_and_delete(job: &JobLog) -> Result<()> {
    let (output, pending) = (&job.place.output, &job.entry.pending);
    output.sync_names(pending.parts.iter().map(|part| part.target.as_str())).await?;
    delete(output, &pending.delete).await
}

/// Spark skips a name that starts with `.` or `_`, unless it is a partition's.
pub(super) fn is_visible(path: &str) -> bool {
    !path.split('/').any(|name| is_hidden(name) && !name.contains('='))
}

/// What staged files must have in common to be merged, where each part is a file of its own.
pub(super) fn merge_key(job: &JobLog, file: &StagedFile) -> Option<Content> {
    let may_merge = match file.content {
        Content::Rows { .. } => true,
        Content::Parquet { .. } => {
            // Unless asked to compact, writing a sizeable file a second time is not worth it.
            let is_wanted = job.sink.compacts() || file.bytes < job.sink.options.roll_size / 16;
            is_wanted && job.plan.as_ref().is_some_and(|plan| plan.content(0) == file.content)
        }
        Content::Bulk | Content::Rejects => false,
    };
    may_merge.then(|| file.content.clone())
}

/// The directories of the parts that hold data.
pub(in crate::sink) fn data_directories(parts: &[StagedFile]) -> BTreeSet<&str> {
    let data = parts.iter().filter(|part| part.has_data());
    data.map(|part| split(&part.target).0).collect()
}

/// Refuses to write into a table that has a log of its own, or into one of its partitions.
pub(super) async fn refuse_logged_table(output: &Store) -> Result<()> {
    let Some((table, format)) = table_formats::around(output).await? else { return Ok(()) };
    Err(Error::conflict(format!(
        "{table} is {}: its readers would not see files that are only put there, and its \
         clean-up would delete them",
        format.name
    ))
    .with_help(if format.is_known() {
        "give the table's own folder as the output, and leave out --table-format"
    } else {
        "choose an output outside that table, and load that with the table's own tools"
    }))
}

/// Refuses to make a table within a partition of another.
#[cfg(feature = "tables")]
pub(super) async fn refuse_table_above(output: &Store) -> Result<()> {
    match table_formats::around(output).await? {
        Some((table, _)) if table.url() != output.url() => refuse_logged_table(output).await,
        _ => Ok(()),
    }
}
