//! An exactly-once file sink: Arrow streams in, finished Hive-partitioned Parquet out.
//!
//! | to | start at |
//! |---|---|
//! | write a stream of batches as one commit | [`sink::FileSink::write_all`] |
//! | commit batches with your position, and resume from it | [`sink::FileSink::open`] |
//! | commit from an engine that has checkpoints of its own | [`sink::FileSink::committer`] |
//! | run files, stdin, Kafka or your own [`source::Source`] through SQL and windows | `job::Job` |
//! | `INSERT INTO` from DataFusion | `table` |
//! | choose directories, formats or rolling yourself | [`partition`], [`mod@format`], [`sink::RollingPolicy`] |
//! | know what to do about an error | [`ErrorKind`] |
//!
//! `job` and `table` need the `datafusion` feature, which is on by default.
//!
//! ```
//! use partwise::arrow::array::record_batch;
//! use partwise::sink::FileSink;
//!
//! # #[tokio::main]
//! # async fn main() -> partwise::Result<()> {
//! # let folder = tempfile::tempdir()?;
//! # let output = folder.path();
//! let batch = record_batch!(("city", Utf8, ["Köln", "Lyon"]), ("visits", Int64, [3, 4]))?;
//! let sink = FileSink::builder(output).partition_by(["city"]).build()?;
//!
//! let mut session = sink.open(batch.schema()).await?;
//! assert_eq!(session.position(), None); // after a restart, where your input goes on
//! session.write(batch).await?;
//! let files = session.commit("line 2").await?;
//! assert_eq!(files.len(), 2);
//! # Ok(())
//! # }
//! ```

pub mod catalog;
pub mod checkpoint;
pub mod clock;
mod decode;
mod dictionary;
mod error;
mod fit;
pub mod format;
#[cfg(any(fuzzing, test))]
pub mod fuzz;
#[cfg(feature = "datafusion")]
pub mod job;
mod memory;
pub mod metrics;
pub mod options;
pub mod partition;
#[cfg(feature = "datafusion")]
mod print;
#[cfg(feature = "datafusion")]
mod query;
pub mod sink;
pub mod source;
pub mod sql_type;
pub mod store;
#[cfg(feature = "datafusion")]
pub mod table;
mod vector;

#[cfg(feature = "datafusion")]
pub use datafusion;
pub use error::{Error, ErrorKind, Result};
pub use {arrow, async_trait::async_trait, chrono, chrono_tz, object_store, parquet};

/// Runs the Rust snippets of the manual.
#[cfg(all(doctest, feature = "datafusion"))]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/rust.md")]
#[doc = include_str!("../docs/datafusion.md")]
#[doc = include_str!("../docs/streams.md")]
#[doc = include_str!("../docs/input.md")]
#[cfg_attr(feature = "delta", doc = include_str!("../docs/tables.md"))]
struct Manual;
