//! The file that holds the columns of all of a table's Parquet parts.

use crate::Result;
use crate::catalog::Storage;
use crate::format::{Compat, FileFormat, Format};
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
    file.start(format_of(job, table)?.create()?)?;
    file.seal()?;
    let file = file.finish(job.staging.tries).await?;
    job.staging.sync(std::slice::from_ref(&file)).await.map(|()| file)
}

/// Parquet with all of a table's columns, also those that only other jobs write.
pub(super) fn format_of(job: &JobLog, table: &TableDefinition) -> Result<Format> {
    let mut options = job.sink.format_options();
    options.format = Some(FileFormat::Parquet);
    options.compat = table.is_legacy_hive.then_some(Compat::LegacyHive);
    Format::new(table.columns.clone(), &options, None)
}
