//! Where a job's files lie.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::Result;
use crate::checkpoint::{Log, SIDE_FILES};
use crate::store::{Lock, Store, join};

/// A process that was just killed can hold its lock a moment longer.
const LOCK_PATIENCE: Duration = Duration::from_millis(300);
/// The hidden folder in an output directory.
const HIDDEN: &str = "_partwise";
/// What all jobs share, beside their own folders. No job can have this name.
const SHARED: &str = "output.log";

/// The directories of one job.
#[derive(Debug, Clone)]
pub(super) struct JobPaths {
    /// The output directory, or the one that holds a single output file.
    pub output: Store,
    /// The name of a single output file.
    pub file: Option<String>,
    /// The folder of all jobs, within `output`.
    pub jobs: String,
    pub job: String,
    /// The folder of the log and its side files.
    pub state: Store,
}

impl JobPaths {
    pub fn new(
        output: Store,
        file: Option<String>,
        job: &str,
        state: Option<&Store>,
    ) -> Result<Self> {
        let jobs = file.as_ref().map_or(HIDDEN.into(), |file| format!(".{file}.partwise"));
        let state = match state {
            Some(state) => state.child(job)?,
            None => output.child(&join(&jobs, job))?,
        };
        Ok(Self { output, file, jobs, job: job.into(), state })
    }

    /// Another job of this output, with its log in the usual place.
    pub fn of_job(&self, job: &str) -> Result<Self> {
        Self::new(self.output.clone(), self.file.clone(), job, None)
    }

    /// The names of all jobs that have a folder in this output.
    pub async fn job_names(&self) -> Result<Vec<String>> {
        let mut names = self.output.list(&self.jobs).await?.1;
        names.retain(|name| name != SHARED);
        names.sort();
        Ok(names)
    }

    /// The folder of the output's own log, and of all else that its jobs tell each other.
    pub fn shared(&self) -> Result<Store> {
        self.output.child(&join(&self.jobs, SHARED))
    }

    /// Whether the job's log lies in the output, where other jobs can read it.
    pub fn has_log_in_output(&self) -> bool {
        self.state.url() == join(self.output.url(), &self.own(""))
    }

    /// The job's folder, or a name in it, within `output`.
    pub fn own(&self, name: &str) -> String {
        join(&join(&self.jobs, &self.job), name)
    }

    /// The staging folder, or a name in it, within `output`.
    pub fn staging(&self, name: &str) -> String {
        self.own(&join("staging", name))
    }

    /// The folder of rejected rows, or a name in it, within `output`.
    pub fn rejected(&self, name: &str) -> String {
        self.own(&join("rejected", name))
    }

    /// Whether a name within `output` is in some job's own folder, and so no part of the table.
    #[cfg(feature = "tables")]
    pub fn is_private(&self, name: &str) -> bool {
        name.strip_prefix(&self.jobs).is_some_and(|rest| rest.starts_with('/'))
    }

    pub async fn staged_names(&self) -> Result<BTreeSet<String>> {
        Ok(self.output.list(&self.staging("")).await?.0.into_iter().collect())
    }

    /// Makes the job's directories, and locks those that are local.
    pub async fn lock(&self) -> Result<Vec<Lock>> {
        let own = self.output.child(&self.own(""))?;
        let (staging, state) = (["staging"].as_slice(), [Log::DIRECTORY, SIDE_FILES].as_slice());
        let mut directories = match self.has_log_in_output() {
            true => vec![(own, [staging, state].concat())],
            false => vec![(own, staging.to_vec()), (self.state.clone(), state.to_vec())],
        };
        // Two jobs could not agree on the offsets in one file.
        if self.file.is_some() {
            directories.push((self.output.child(&self.jobs)?, Vec::new()));
        }
        let mut locks = Vec::new();
        for (store, names) in directories {
            store.create_directories(&names).await?;
            locks.push(store.lock(LOCK_PATIENCE).await?);
        }
        Ok(locks)
    }

    /// Whether a process owns the job, or `None` if that cannot be told, as in a remote store.
    pub fn is_running(&self) -> Result<Option<bool>> {
        Ok(self.output.child(&self.own(""))?.is_locked())
    }
}

impl std::fmt::Display for JobPaths {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&join(&self.output.to_string(), self.file.as_deref().unwrap_or_default()))
    }
}
