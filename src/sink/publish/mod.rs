//! Publishers: how committed files become a table that readers see.
//!
//! To add one, implement [`Destination`] and [`Publisher`], and choose it in [`destination`].

mod contract;
mod files;
mod hive;
mod output_log;
mod overwrite;
mod single_file;

use std::sync::Arc;

#[cfg(feature = "datafusion")]
pub(super) use self::contract::View;
pub(super) use self::contract::{Destination, Publisher, Replacement, Scope};
pub(super) use self::files::{data_directories, lost};
use self::hive::HiveDestination;
pub(super) use self::overwrite::old_rejects;
use self::single_file::FileDestination;
use super::FileSink;
use crate::Result;

/// What a sink writes to.
pub(super) fn destination(sink: &FileSink) -> Result<Arc<dyn Destination>> {
    let (sink, place) = (sink.clone(), sink.place()?);
    Ok(match place.file.clone() {
        Some(name) => Arc::new(FileDestination { sink, place, name }),
        None => Arc::new(HiveDestination { sink, place }),
    })
}
