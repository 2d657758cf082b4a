//! The other jobs of an output.

use std::collections::BTreeSet;

use super::entry::{Acceptor, Entry, Loaded};
use super::receipt::Receipt;
use super::table::TableDefinition;
use crate::checkpoint::{Log, SIDE_FILES};
use crate::clock::Micros;
use crate::sink::place::JobPaths;
use crate::sink::staged::StagedFile;
use crate::store::join;
use crate::{Error, ErrorKind, Result};

/// Stands among the ids of a table's writers for all jobs that run only once.
pub(in crate::sink) const ONCE_WRITERS: &str = "once";
/// A user's job name cannot hold a dot.
const ONCE: &str = "once.";
/// With no lock to ask, a job that runs once is taken for dead after this long without a commit.
const REMOTE_PATIENCE: Micros = 24 * 3600 * 1_000_000;
/// A new job has its folder a moment before it has its lock.
const LOCAL_PATIENCE: Micros = 60 * 1_000_000;

/// A name for a job that nobody will resume.
pub(in crate::sink) fn once_name(now: Micros) -> String {
    format!("{ONCE}{now:017}.{:08x}", uuid::Uuid::new_v4().as_u128() as u32)
}

pub fn is_once(job: &str) -> bool {
    job.starts_with(ONCE)
}

/// Another job's state.
#[derive(Debug)]
pub(in crate::sink) struct SiblingJob {
    pub place: JobPaths,
    /// None if its log is elsewhere, has not begun or cannot be read.
    pub entry: Option<Entry>,
    table: Option<TableDefinition>,
    /// `None` if that cannot be told.
    is_running: Option<bool>,
    pub has_staged: bool,
    /// How often it has published.
    publications: u64,
    /// The parts that it has committed, and may yet rename into place.
    pub pending: Vec<String>,
}

impl SiblingJob {
    async fn read(
        place: JobPaths,
        receipt: Option<&Receipt>,
        acceptor: &dyn Acceptor,
    ) -> Result<Self> {
        // Asked twice, because the job may begin or end while its log is read.
        let was_running = place.is_running()?;
        let (entry, table, is_readable) = match Loaded::read_columns(&place, acceptor).await {
            Ok(Loaded { entry, committed, .. }) => {
                let committed_state = entry.as_ref().and_then(|entry| entry.committed.as_ref());
                let table = committed_state.map(|committed_state| {
                    TableDefinition::of_state(committed_state, &committed.values)
                });
                (entry, table.transpose()?.flatten(), true)
            }
            // Another job's damage, or its later format, is no reason to stop this one.
            Err(error) if error.kind() == ErrorKind::Corrupt => (None, None, false),
            Err(error) => return Err(error),
        };
        let (publications, pending) = match (&entry, receipt) {
            (Some(Entry { publications, pending, .. }), _) => {
                let parts = pending.parts.iter().filter(|_| !pending.is_operation);
                (*publications, parts.map(|part| part.target.clone()).collect())
            }
            (None, Some(receipt)) => (receipt.count, receipt.pending(&place).await?),
            (None, None) => (0, Vec::new()),
        };
        let is_running = match (was_running, place.is_running()?) {
            (Some(true), _) | (_, Some(true)) => Some(true),
            (Some(false), Some(false)) if is_readable => Some(false),
            _ => None,
        };
        let has_staged = !place.staged_names().await?.is_empty();
        Ok(Self { place, entry, table, is_running, has_staged, publications, pending })
    }

    /// Whether the job is known to have committed nothing, so that it accounts for no file.
    pub fn is_blank(&self) -> bool {
        self.entry.as_ref().is_some_and(|entry| entry.committed.is_none())
    }

    pub fn is_settled(&self) -> bool {
        self.entry.as_ref().is_some_and(Entry::is_settled)
    }

    pub fn committed_at(&self) -> Option<Micros> {
        self.entry.as_ref()?.committed_at
    }

    /// Whether it has committed rows that do not show yet. With no log to read, any staged file may.
    fn holds_rows(&self) -> bool {
        self.entry
            .as_ref()
            .map_or(self.has_staged, |entry| entry.held.iter().any(StagedFile::has_data))
    }

    /// Whether this job ran once and its process is gone.
    pub fn is_dead(&self, now: Micros) -> bool {
        let began =
            self.place.job.strip_prefix(ONCE).and_then(|rest| rest.split('.').next()?.parse().ok());
        let Some(seen) = began.map(|began: Micros| self.committed_at().unwrap_or(began)) else {
            return false;
        };
        match self.is_running {
            Some(true) => false,
            Some(false) => self.entry.is_some() || now - seen > LOCAL_PATIENCE,
            None => self.is_settled() || now - seen > REMOTE_PATIENCE,
        }
    }

    fn unfinished(&self) -> Error {
        let place = &self.place;
        Error::conflict(format!("job {:?} has unfinished work in {place}", place.job)).with_help(
            format!(
                "let it finish, or run it again if it has died; or give its rows up by deleting {}/{}",
                place.output,
                place.own("")
            ),
        )
    }
}

/// The other jobs, with the one that committed last at the end.
pub(in crate::sink) async fn read_others(
    own: &JobPaths,
    acceptor: &dyn Acceptor,
) -> Result<Vec<SiblingJob>> {
    let mut names = own.job_names().await?;
    names.retain(|name| *name != own.job);
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let (receipts, mut jobs) = (Receipt::list(own).await?, Vec::new());
    for name in names {
        let receipt = receipts.get(&name).and_then(|receipts| receipts.last());
        jobs.push(SiblingJob::read(own.of_job(&name)?, receipt, acceptor).await?);
    }
    jobs.sort_by_key(SiblingJob::committed_at);
    Ok(jobs)
}

/// Deletes a job's folder, but for its rejected rows.
pub(in crate::sink) async fn remove_job(place: &JobPaths) -> Result<()> {
    let own = place.output.child(&place.own(""))?;
    let mut files = own.list_all().await?;
    // A bucket's listing leaves out the empty file that ties the job to its log.
    files.extend(own.list("").await?.0);
    files.retain(|file| !file.starts_with("rejected/"));
    // Were the newest entry to go first, a crash would leave an older one to be believed.
    let newest =
        files.iter().rposition(|file| Log::is_entry(file)).map(|index| files.remove(index));
    own.delete(files).await?;
    own.sync(Log::DIRECTORY).await?;
    own.delete(newest).await?;
    let folders =
        ["staging", SIDE_FILES, Log::DIRECTORY].map(|folder| join(&place.job, &join(folder, "-")));
    place.output.child(&place.jobs)?.remove_empty_directories(folders.into()).await
}

/// Refuses an overwrite that would miss rows which another job committed before it.
pub(in crate::sink) fn check_published(others: &[SiblingJob]) -> Result<()> {
    let is_stuck = |job: &SiblingJob| !job.pending.is_empty() && job.is_running != Some(true);
    others
        .iter()
        .find(|job| job.holds_rows() || is_stuck(job))
        .map_or(Ok(()), |job| Err(job.unfinished()))
}

/// Whether no job has published between two readings.
pub(in crate::sink) fn is_unchanged(before: &[SiblingJob], after: &[SiblingJob]) -> bool {
    let count =
        |name: &str| before.iter().find(|job| job.place.job == name).map(|job| job.publications);
    after.iter().all(|job| count(&job.place.job).unwrap_or(0) == job.publications)
}

/// Refuses a change of the layout or of a type while another job may publish parts without one more
/// look at the output's log. A job that has died looks when it is run again, and so does an overwrite.
pub(in crate::sink) async fn check_idle(own: &JobPaths, acceptor: &dyn Acceptor) -> Result<()> {
    for job in read_others(own, acceptor).await? {
        let will_look = job.is_running == Some(false)
            || job.entry.as_ref().is_some_and(|entry| entry.is_overwriting);
        if job.holds_rows() || !job.pending.is_empty() || (job.has_staged && !will_look) {
            return Err(job.unfinished());
        }
    }
    Ok(())
}

/// The table as the jobs' own logs have it, with the ids of those that have rows. Format 1 had no
/// other record of it, and neither has an output without rows.
pub(in crate::sink) async fn recorded_table(
    own: &JobPaths,
    acceptor: &dyn Acceptor,
) -> Result<Option<(TableDefinition, BTreeSet<String>)>> {
    let others = read_others(own, acceptor).await?;
    let own = SiblingJob::read(own.clone(), None, acceptor).await?;
    let mut jobs: Vec<&SiblingJob> = others.iter().chain([&own]).collect();
    let overwritten_at = jobs.iter().filter_map(|job| job.entry.as_ref()?.overwritten_at).max();
    jobs.retain(|job| job.table.is_some() && job.committed_at() >= overwritten_at);
    let has_rows = |job: &&SiblingJob| job.entry.as_ref().is_some_and(Entry::has_rows);
    if jobs.iter().any(has_rows) {
        jobs.retain(has_rows);
    }
    jobs.sort_by_key(|job| job.committed_at());
    let writer = |job: &&SiblingJob| match is_once(&job.place.job) {
        true => Some(ONCE_WRITERS.to_owned()),
        false => Some(job.entry.as_ref()?.log_id.clone()),
    };
    let writers = jobs.iter().filter(|job| has_rows(job)).filter_map(writer).collect();
    let table = jobs.iter().filter_map(|job| job.table.clone()).reduce(|older, newer| {
        let fit = older.fit(&newer);
        if fit.conflicts.is_empty() { fit.merged } else { newer }
    });
    Ok(table.map(|table| (table, writers)))
}
