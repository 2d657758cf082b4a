//! When a part is finished, and when a partition is.

use std::fmt::Debug;
use std::time::Duration;

use async_trait::async_trait;

use super::SinkOptions;
use crate::Result;
use crate::clock::{Micros, micros};

const DEFAULT_ROLL_TIME: Duration = Duration::from_secs(60);

/// A part whose rows are committed, but still hidden so that it can grow.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct PartInfo<'a> {
    /// Its directory in the output.
    pub directory: &'a str,
    /// Its rows so far.
    pub rows: u64,
    /// Its size so far.
    pub bytes: u64,
    /// When its first row arrived.
    pub first_row_at: Micros,
    /// When its last row arrived.
    pub last_row_at: Micros,
}

/// Decides, at each checkpoint, which parts to finish.
///
/// Whatever it says, a part is finished at `roll_size`, and when the job stops.
pub trait RollingPolicy: Debug + Send + Sync {
    /// Whether to finish `part` now.
    fn should_roll(&self, part: &PartInfo<'_>, now: Micros) -> bool;

    /// When `part` will roll if it gets no more rows. This only informs the user.
    fn rolls_at(&self, _part: &PartInfo<'_>) -> Option<Micros> {
        None
    }
}

/// The policy that the options describe. Parquet that is not compacted has an age of zero.
#[derive(Debug)]
pub(super) struct ByTime {
    age: Duration,
    idle: Duration,
}

impl ByTime {
    pub fn new(options: &SinkOptions, is_row_format: bool) -> Self {
        if !is_row_format {
            return Self { age: options.compact_for.unwrap_or_default(), idle: Duration::MAX };
        }
        let [age, idle] =
            [options.roll_interval, options.roll_idle].map(|t| t.unwrap_or(DEFAULT_ROLL_TIME));
        Self { age, idle }
    }
}

impl RollingPolicy for ByTime {
    fn should_roll(&self, part: &PartInfo<'_>, now: Micros) -> bool {
        // The first test keeps a clock that was set back from holding Parquet.
        self.age.is_zero() || self.rolls_at(part) <= Some(now)
    }

    fn rolls_at(&self, part: &PartInfo<'_>) -> Option<Micros> {
        let by_age = part.first_row_at.saturating_add(micros(self.age));
        Some(by_age.min(part.last_row_at.saturating_add(micros(self.idle))))
    }
}

/// A partition that has got rows since it was last found complete.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct PartitionInfo<'a> {
    /// Its directory in the output.
    pub directory: &'a str,
    /// When its day or hour ends, if it is a time partition.
    pub ends_at: Option<Micros>,
    /// When its last row arrived.
    pub last_row_at: Micros,
    /// The clock's time.
    pub now: Micros,
    /// The job's watermark, if it has one.
    pub watermark: Option<Micros>,
    /// Whether it is complete by `partition_delay`.
    pub is_due: bool,
}

/// Decides when a partition is complete, and tells others.
#[async_trait]
pub trait PartitionCommitPolicy: Debug + Send + Sync {
    /// Asked at each checkpoint. At the end of the input, all partitions are complete anyway.
    fn is_complete(&self, partition: &PartitionInfo<'_>) -> bool {
        partition.is_due
    }

    /// Called when all rows of a complete partition are visible, and again after any late ones.
    /// After a crash it may be called twice.
    async fn commit(&self, directory: &str) -> Result<()>;
}
