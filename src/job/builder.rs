//! Typed settings for a job.

use std::time::Duration;

use super::options::job_setters;
use super::{Job, JobOptions, OnBadRow};
use crate::Result;
use crate::sink::FileSink;
use crate::source::Source;

impl Job {
    /// Starts the settings of a job from `source` into `sink`.
    pub fn builder(source: impl Into<Box<dyn Source>>, sink: FileSink) -> JobBuilder {
        JobBuilder { source: source.into(), sink, options: JobOptions::default() }
    }
}

/// The settings of a [`Job`]. It has a method for each of the [`JobOptions`].
pub struct JobBuilder {
    source: Box<dyn Source>,
    sink: FileSink,
    options: JobOptions,
}

impl JobBuilder {
    fn options(&mut self) -> &mut JobOptions {
        &mut self.options
    }

    job_setters!(options);

    /// The job, unless its settings do not go together. This touches no file.
    pub fn build(self) -> Result<Job> {
        self.options.windowing(self.sink.options().time_zone)?;
        Ok(Job::new(self.source, self.sink, self.options))
    }
}
