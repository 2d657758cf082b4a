//! The four kinds of job, which differ in what they commit and how they recover.

use crate::source::Source;

/// How a job runs. Its source decides.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum JobMode {
    /// Input that ends and can be read again, such as files. It commits once, keeps drafts on the
    /// way, and may start again with wider types.
    Batch,
    /// Input that ends and cannot be read again, such as batches in memory. It commits once.
    SinglePass,
    /// Input that goes on and can be read again, such as Kafka. It commits at each checkpoint, and
    /// keeps open windows for its next run.
    Stream,
    /// Input that goes on and cannot be read again, such as stdin. It commits at each checkpoint, and
    /// closes all windows when it stops.
    Pipe,
}

impl JobMode {
    pub fn of(source: &dyn Source) -> Self {
        match (source.is_bounded(), source.is_replayable()) {
            (true, true) => Self::Batch,
            (true, false) => Self::SinglePass,
            (false, true) => Self::Stream,
            (false, false) => Self::Pipe,
        }
    }

    pub fn is_bounded(self) -> bool {
        matches!(self, Self::Batch | Self::SinglePass)
    }

    pub fn is_replayable(self) -> bool {
        matches!(self, Self::Batch | Self::Stream)
    }
}
