//! The file sink: parts go from in progress, to pending, to finished, exactly once.
//!
//! There are three ways to drive a [`FileSink`]:
//!
//! - [`FileSink::write_all`] takes a whole stream of batches and publishes it at the end.
//! - [`FileSink::open`] gives a [`Session`], which commits rows together with your position in
//!   your input, and tells you that position after a restart.
//! - [`FileSink::committer`] and [`FileSink::writer`] are the two phases, for an engine that has
//!   checkpoints of its own.

mod commit;
mod file_sink;
mod options;
mod piece;
mod place;
mod policy;
mod session;
mod status;
mod two_phase;
mod write;

#[cfg(any(fuzzing, test))]
pub(crate) use self::commit::read_entry;
pub use self::commit::{Checkpoint, CheckpointKind, Opening, Phase, Summary};
#[cfg(feature = "datafusion")]
pub(crate) use self::commit::{FileSnapshot, Table, lost_race};
pub use self::file_sink::{FileSink, SinkStats};
pub use self::options::{Mode, SinkOptions};
#[cfg(feature = "datafusion")]
pub(crate) use self::piece::is_part_name;
pub use self::policy::{PartInfo, PartitionCommitPolicy, PartitionInfo, RollingPolicy};
pub use self::session::Session;
pub use self::status::{JobStatus, Saved, Snapshot};
pub use self::two_phase::{Committable, Committer};
pub use self::write::{Cut, Routed, Turn, Writer};
