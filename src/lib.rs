//! An exactly-once file sink: Arrow streams in, finished Hive-partitioned Parquet out.

pub mod catalog;
pub mod checkpoint;
pub mod clock;
pub mod decode;
mod dictionary;
mod error;
pub mod format;
#[cfg(feature = "datafusion")]
pub mod job;
mod memory;
pub mod metrics;
pub mod options;
pub mod partition;
#[cfg(feature = "datafusion")]
mod query;
pub mod sink;
pub mod source;
pub mod store;
#[cfg(feature = "datafusion")]
pub mod table;

#[cfg(feature = "datafusion")]
pub use datafusion;
pub use error::{Error, ErrorKind, Result};
pub use {arrow, async_trait::async_trait, object_store};
