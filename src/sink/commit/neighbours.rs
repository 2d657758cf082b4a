//! The other jobs of an output, and clearing up after those that run only once.

use std::sync::Arc;

use arrow::datatypes::Schema;

use super::entry::{Entry, Loaded, Phase};
use super::{Ledger, Opening, identity};
use crate::catalog::TableLayout;
use crate::checkpoint::{Log, SIDE_FILES};
use crate::clock::Micros;
use crate::sink::FileSink;
use crate::sink::place::Place;
use crate::store::join;
use crate::{Error, ErrorKind, Result};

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

pub(super) fn is_once(job: &str) -> bool {
    job.starts_with(ONCE)
}

/// Another job's state.
#[derive(Debug)]
pub(super) struct Neighbour {
    place: Place,
    /// None if its log is elsewhere, or has not begun.
    entry: Option<Entry>,
    layout: Option<TableLayout>,
    /// Also true if that cannot be ruled out, because its log cannot be read.
    is_running: bool,
    has_staged: bool,
}

impl Neighbour {
    async fn read(place: Place, location: &str) -> Result<Self> {
        // Asked twice, because the job may begin or end while its log is read.
        let was_running = place.is_locked().await?;
        let (entry, layout) = match Loaded::read_columns(&place.state).await {
            Ok(Loaded { entry, committed, .. }) => {
                let binding = entry.as_ref().and_then(|entry| entry.committed.as_ref());
                let layout =
                    binding.map(|found| identity::layout(found, &committed.values, location));
                (entry, layout.transpose()?.flatten())
            }
            // Another job's damage, or its later format, is no reason to stop this one.
            Err(error) if error.kind() == ErrorKind::Corrupt => {
                return Ok(Self {
                    place,
                    entry: None,
                    layout: None,
                    is_running: true,
                    has_staged: true,
                });
            }
            Err(error) => return Err(error),
        };
        Ok(Self {
            layout,
            entry,
            is_running: was_running || place.is_locked().await?,
            has_staged: !place.staged_names().await?.is_empty(),
            place,
        })
    }

    /// Whether the job is known to have committed nothing, so that it accounts for no file.
    pub fn is_blank(&self) -> bool {
        self.entry.as_ref().is_some_and(|entry| entry.committed.is_none())
    }

    fn is_settled(&self) -> bool {
        self.entry.as_ref().is_some_and(Entry::is_settled)
    }

    fn committed_at(&self) -> Option<Micros> {
        self.entry.as_ref()?.committed_at
    }

    /// Whether this job ran once and its process is gone.
    fn is_dead(&self, now: Micros) -> bool {
        let began =
            self.place.job.strip_prefix(ONCE).and_then(|rest| rest.split('.').next()?.parse().ok());
        let Some(seen) = began.map(|began: Micros| self.committed_at().unwrap_or(began)) else {
            return false;
        };
        match self.place.output.local_path() {
            _ if self.is_running => false,
            Some(_) => self.entry.is_some() || now - seen > LOCAL_PATIENCE,
            None => self.is_settled() || now - seen > REMOTE_PATIENCE,
        }
    }
}

async fn read_all(sink: &FileSink, own: &Place, with_own: bool) -> Result<Vec<Neighbour>> {
    let mut jobs = Vec::new();
    for name in own.job_names().await? {
        let place = if name == own.job { own.clone() } else { own.of_job(&name)? };
        if with_own || name != own.job {
            jobs.push(Neighbour::read(place, sink.store().url()).await?);
        }
    }
    jobs.sort_by_key(Neighbour::committed_at);
    Ok(jobs)
}

/// Reads the other jobs. Of the dead ones that ran once, it publishes what they committed and
/// removes their folders, unless that would forget one of the table's columns.
pub(super) async fn tidy(sink: &FileSink, own: &Place) -> Result<Vec<Neighbour>> {
    let (mut kept, now) = (Vec::new(), sink.clock.now());
    for mut job in read_all(sink, own, false).await?.into_iter().rev() {
        if job.is_dead(now) {
            let known = merge_layouts(&kept).map(|layout| layout.columns.fields().clone());
            let columns = job.layout.as_ref().map(|layout| layout.columns.fields());
            let is_known = columns.is_none_or(|columns| {
                known.is_some_and(|known| {
                    identity::column_differences(columns, &known, false).is_empty()
                })
            });
            // Another process may be clearing it up too, and the next one will try again.
            match clear_up(sink, &mut job, is_known).await {
                Ok(()) if is_known => continue,
                Ok(()) => {}
                Err(error) => tracing::debug!("cannot clear up {}: {error}", job.place.job),
            }
        }
        kept.insert(0, job);
    }
    Ok(kept)
}

async fn clear_up(sink: &FileSink, job: &mut Neighbour, is_removed: bool) -> Result<()> {
    if job.entry.is_some() && !job.is_settled() {
        let sink = sink.as_job(job.place.job.clone(), Some(crate::sink::Mode::Append));
        let (mut ledger, _) = Ledger::read(&sink, Opening::default()).await?;
        ledger.take().await?;
        ledger.settle(Phase::Stopped).await?;
        ledger.sweep(ledger.entry.epoch).await?;
        (job.entry, job.has_staged) = (Some(ledger.entry), false);
    }
    if is_removed { remove_job(&job.place).await } else { Ok(()) }
}

/// Deletes a job's folder, but for its rejected rows.
pub(in crate::sink) async fn remove_job(place: &Place) -> Result<()> {
    let own = place.output.child(&place.own(""))?;
    let mut files = own.list_all().await?;
    files.retain(|file| !file.starts_with("rejected/"));
    // Were the newest entry to go first, a crash would leave an older one to be believed.
    let newest =
        files.iter().rposition(|file| Log::is_entry(file)).map(|index| files.remove(index));
    own.delete(files).await?;
    own.delete(newest).await?;
    let folders =
        ["staging", SIDE_FILES, Log::DIRECTORY].map(|folder| join(&place.job, &join(folder, "-")));
    place.output.child(&place.jobs)?.remove_empty_directories(folders.into()).await
}

/// Refuses an overwrite that rows of another job would land in the middle of.
pub(super) fn check_finished(others: &[Neighbour]) -> Result<()> {
    let is_unfinished = |job: &&Neighbour| {
        let has_pieces = job.entry.as_ref().is_some_and(|entry| entry.pieces().next().is_some());
        has_pieces || (!job.is_settled() && (job.is_running || job.has_staged))
    };
    others.iter().find(is_unfinished).map_or(Ok(()), |Neighbour { place, .. }| {
        Err(Error::conflict(format!("job {:?} has unfinished work in {place}", place.job))
            .with_help(format!(
                "let it finish before overwriting; or give its rows up by deleting {}/{}",
                place.output,
                place.own("")
            )))
    })
}

/// The layout of the newest job, with the columns that only others have, since the last overwrite.
pub(super) fn merge_layouts(jobs: &[Neighbour]) -> Option<TableLayout> {
    let overwritten_at = jobs.iter().filter_map(|job| job.entry.as_ref()?.overwritten_at).max();
    let current = jobs.iter().filter(|job| job.committed_at() >= overwritten_at);
    current.filter_map(|job| job.layout.clone()).reduce(|older, newer| {
        let mut fields = older.columns.fields().to_vec();
        for field in newer.columns.fields() {
            match fields.iter_mut().find(|old| old.name().eq_ignore_ascii_case(field.name())) {
                Some(old) => *old = field.clone(),
                None => fields.push(field.clone()),
            }
        }
        TableLayout { columns: Arc::new(Schema::new(fields)), ..newer }
    })
}

/// The layout of an output, over all of its jobs.
pub(in crate::sink) async fn merged_layout(sink: &FileSink) -> Result<Option<TableLayout>> {
    Ok(merge_layouts(&read_all(sink, &sink.place()?, true).await?))
}
