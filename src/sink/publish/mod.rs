//! Publishers: how committed files become a table that readers see.
//!
//! To add one, implement [`Destination`] and [`Publisher`], and choose it in [`destination`].

mod contract;
#[cfg(feature = "delta")]
mod delta;
mod files;
mod hive;
mod output_log;
mod overwrite;
mod single_file;

use std::sync::Arc;

pub(crate) use self::contract::TableFile;
#[cfg(feature = "datafusion")]
pub(super) use self::contract::View;
pub(super) use self::contract::{Destination, Publisher, Purpose, Replacement, Scope};
pub(super) use self::files::{data_directories, lost};
use self::hive::HiveDestination;
pub(super) use self::overwrite::old_rejects;
use self::single_file::FileDestination;
use super::{FileSink, TableFormat};
use crate::Result;

const DELTA_LOG: &str = "_delta_log";

/// The format that the options name, or else the one that the output has.
pub(super) async fn table_format(sink: &FileSink) -> Result<TableFormat> {
    if let Some(format) = sink.options.table_format {
        return Ok(format);
    }
    let is_delta = !sink.is_single_file() && sink.store().has_files(DELTA_LOG).await?;
    Ok(if is_delta { TableFormat::Delta } else { TableFormat::Hive })
}

/// What a sink writes to.
pub(super) async fn destination(sink: &FileSink) -> Result<Arc<dyn Destination>> {
    let (format, sink, place) = (table_format(sink).await?, sink.clone(), sink.place()?);
    Ok(match (place.file.clone(), format) {
        (Some(name), _) => Arc::new(FileDestination { sink, place, name }),
        (None, TableFormat::Hive) => Arc::new(HiveDestination { sink, place }),
        #[cfg(feature = "delta")]
        (None, TableFormat::Delta) => Arc::new(delta::DeltaDestination { sink, place }),
        #[cfg(not(feature = "delta"))]
        (None, TableFormat::Delta) => {
            let problem =
                format!("{place} is a Delta Lake table, and this partwise was built without Delta");
            return Err(
                crate::Error::bad_config(problem).with_help("turn the crate's feature delta on")
            );
        }
    })
}
