//! The file that holds the columns of all of a table's Parquet parts.

use crate::Result;
use crate::catalog::Storage;
use crate::sink::log::job_log::JobLog;
use crate::sink::log::table::TableDefinition;
use crate::sink::staged::{Content, StagedFile};

/// A Parquet file with no rows. Spark takes a table's columns from it, and else from any one part.
pub(super) const SUMMARY_FILE: &str = "_common_metadata";

pub(super) fn has_parquet_parts(table: &TableDefinition) -> bool {
    table.storage == Storage::Parquet
}

pub(super) async fn stage_summary(job: &JobLog, table: &TableDefinition) -> Result<StagedFile> {
    let mut file = job.staging.create(&job.staging.spill(), Content::Bulk, |_| SUMMARY_FILE.into());
    file.start(table.format(job.sink.format_options())?.create()?)?;
    file.seal()?;
    let file = file.finish(job.staging.tries).await?;
    job.staging.sync(std::slice::from_ref(&file)).await.map(|()| file)
}
