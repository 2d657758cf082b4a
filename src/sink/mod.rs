//! The file sink: parts go from in progress, to pending, to finished, exactly once.
//!
//! There are three ways to drive a [`FileSink`]:
//!
//! - [`FileSink::write_all`] takes a whole stream of batches and publishes it at the end.
//! - [`FileSink::open`] gives a [`Session`], which commits rows together with your position in
//!   your input, and tells you that position after a restart.
//! - [`FileSink::committer`] and [`FileSink::writer`] are the two phases, for an engine that has
//!   checkpoints of its own.

mod adopt;
mod builder;
mod checkpoint;
mod commit;
mod data_file;
mod file_sink;
mod ingest;
mod log;
mod maintain;
mod options;
mod place;
mod policy;
mod publish;
mod recode;
mod session;
mod snapshot;
mod staged;
mod status;
mod two_phase;
#[cfg(feature = "datafusion")]
mod view;
mod write;

pub use self::builder::FileSinkBuilder;
pub use self::checkpoint::{Checkpoint, CheckpointKind, Opening};
pub use self::data_file::{ColumnStatistics, DataFile};
pub use self::file_sink::{FileSink, SinkStats};
#[cfg(any(fuzzing, test))]
pub(crate) use self::log::entry::read_entry;
pub use self::log::entry::{Phase, Summary};
pub use self::maintain::{Maintained, Maintenance};
pub use self::options::{Mode, SinkOptions, TableFormat};
pub use self::policy::{PartInfo, PartitionCommitPolicy, PartitionInfo, RollingPolicy};
pub use self::session::Session;
pub use self::status::{JobStatus, Saved, Snapshot};
pub use self::two_phase::{Committable, Committer};
pub use self::write::{Barrier, Routed, WriteTicket, Writer};
#[cfg(feature = "datafusion")]
pub(crate) use self::{
    ingest::{Cadence, Ingest},
    snapshot::{FileSnapshot, lost_race},
    staged::is_part_name,
};
#[cfg(any(feature = "datafusion", feature = "tables"))]
pub(crate) use self::{log::table::TableDefinition, publish::TableFile};
