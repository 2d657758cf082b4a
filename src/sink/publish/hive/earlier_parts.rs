//! Appending to Parquet files that no log accounts for, such as another program's.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};

use super::HivePublisher;
use super::summary::has_parquet_parts;
use crate::format::{Format, ParquetPart};
use crate::partition::levels;
use crate::sink::log::job_log::JobLog;
use crate::sink::log::table::TableDefinition;
use crate::sink::publish::Destination;
use crate::store::split;
use crate::{Error, Result};

impl HivePublisher {
    /// Refuses to start a table among files with other types or partitions. Like a reader, this
    /// judges them all by one.
    pub async fn check_earlier_parts(&self, job: &JobLog, own: &TableDefinition) -> Result<()> {
        // Without a mode, a run that finds such files has been refused already.
        if job.sink.options.mode.is_none() || !has_parquet_parts(own) || job.replaces_all() {
            return Ok(());
        }
        let files = self.destination.live_files().await?;
        let Some(part) = files.iter().filter(|path| path.ends_with(".parquet")).min() else {
            return Ok(());
        };
        let Some(file) = job.place.output.open_file(part).await? else { return Ok(()) };
        let mut found = own.clone();
        // Its columns are compared as this job would store them. Some it could not store at all.
        let format = ParquetPart::open(file, &own.columns).and_then(|reader| {
            Format::new(reader.schema().clone(), &job.sink.format_options(), None)
        });
        if let Ok(format) = format {
            found.columns = format.stored_schema().clone();
        }
        // A pattern or a partitioner of the user's may make any directories, and has no columns.
        if !own.partition_columns.fields().is_empty() {
            let keys = levels(split(part).0).map(|(key, _)| Field::new(key, DataType::Utf8, true));
            found.partition_columns = Arc::new(Schema::new(keys.collect::<Vec<_>>()));
        }
        let fit = found.fit(own);
        if fit.is_compatible() {
            return Ok(());
        }
        let (place, differences) = (&job.place, fit.differences());
        Err(Error::conflict(format!(
            "these parts would not fit beside {place}/{part}:\n    {differences}"
        ))
        .with_help(
            "give this run the same partitions and types, with --partition-by and --schema or \
             CAST; or choose another output",
        ))
    }
}
