//! Publishers: how committed files become a table that readers see.
//!
//! To add one, implement [`Destination`] and [`Publisher`], or only `TableLog` for a table with a log of
//! its own, and choose it in [`destination`].

mod contract;
#[cfg(feature = "delta")]
mod delta;
mod files;
mod hive;
#[cfg(feature = "iceberg")]
mod iceberg;
mod output_log;
mod overwrite;
mod single_file;
#[cfg(feature = "tables")]
mod table;

use std::sync::Arc;

pub(crate) use self::contract::TableFile;
#[cfg(feature = "datafusion")]
pub(super) use self::contract::View;
pub(super) use self::contract::{Destination, Publisher, Replacement, ReplacementKind, Scope};
pub(super) use self::files::{data_directories, lost};
use self::hive::HiveDestination;
#[cfg(feature = "iceberg")]
pub(super) use self::iceberg::{RestClient, locate};
pub(super) use self::overwrite::old_rejects;
use self::single_file::FileDestination;
use super::{FileSink, TableFormat};
use crate::Result;
use crate::store::table_formats;

const DELTA_LOG: &str = "_delta_log";

/// The format that the options name, or else the one that the output has.
pub(super) async fn table_format(sink: &FileSink) -> Result<TableFormat> {
    if let Some(format) = sink.options.table_format {
        return Ok(format);
    }
    let store = sink.store();
    Ok(if sink.options.catalog.is_some() {
        TableFormat::Iceberg
    } else if sink.is_single_file() {
        TableFormat::Hive
    } else if store.has_files(DELTA_LOG).await? {
        TableFormat::Delta
    } else if table_formats::has_iceberg_metadata(store).await? {
        TableFormat::Iceberg
    } else {
        TableFormat::Hive
    })
}

/// What a sink writes to.
pub(super) async fn destination(sink: &FileSink) -> Result<Arc<dyn Destination>> {
    let (format, sink, place) = (table_format(sink).await?, sink.clone(), sink.place()?);
    Ok(match (place.file.clone(), format) {
        (Some(name), _) => Arc::new(FileDestination { sink, place, name }),
        (None, TableFormat::Hive) => Arc::new(HiveDestination { sink, place }),
        #[cfg(feature = "delta")]
        (None, TableFormat::Delta) => {
            Arc::new(table::TableDestination { sink, place, new_log: delta::DeltaLog::open })
        }
        #[cfg(feature = "iceberg")]
        (None, TableFormat::Iceberg) => {
            Arc::new(table::TableDestination { sink, place, new_log: iceberg::IcebergLog::open })
        }
        #[cfg(not(all(feature = "delta", feature = "iceberg")))]
        (None, format) => {
            let problem = format!(
                "{place} has the table format {format}, and this partwise was built without that"
            );
            return Err(crate::Error::bad_config(problem)
                .with_help(format!("turn the crate's feature {format} on")));
        }
    })
}
