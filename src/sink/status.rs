//! Reading an output's state without taking anything.

use std::collections::BTreeMap;

use arrow::datatypes::SchemaRef;
use serde::Serialize;

use super::log::entry::{Entry, Loaded};
use super::log::job_log::callers_state;
use super::log::table::TableDefinition;
use super::place::JobPaths;
use super::publish::{destination, old_rejects};
use super::staged::StagedFile;
use super::write::Plan;
use super::{FileSink, Mode, Phase, Summary};
use crate::Result;
use crate::catalog::TableLayout;
use crate::checkpoint::State;
use crate::clock::Micros;

/// What a job's log holds for its next run.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Saved {
    /// The last checkpoint that was committed.
    pub committed: Option<Snapshot>,
    /// The unpublished work of a bounded run that was interrupted.
    pub draft: Option<Snapshot>,
    /// Whether the job has committed rows.
    pub has_rows: bool,
}

/// A caller's state, and the identity under which it was saved.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Snapshot {
    /// The [`Opening::identity`](super::Opening::identity).
    pub identity: BTreeMap<String, String>,
    /// The [`Checkpoint::state`](super::Checkpoint::state).
    pub state: State,
}

/// One job of an output.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct JobStatus {
    /// Its name.
    pub job: String,
    /// How far it has come.
    pub phase: Phase,
    /// Whether a process owns it now. A remote store cannot tell, nor always a network disk.
    pub is_running: Option<bool>,
    /// The number of the log's newest entry.
    pub checkpoint: u64,
    /// When it last committed.
    pub committed_at: Option<Micros>,
    /// Its query, format and partitions.
    pub identity: BTreeMap<String, String>,
    /// What it has published.
    pub finished: Summary,
    /// Files that are closed and in the log, but not visible yet.
    pub pending_parts: u64,
    /// Their rows.
    pub pending_rows: u64,
    /// Staged files that the log does not name.
    pub in_progress_parts: u64,
    /// Whether a bounded run's unpublished work is among the pending files.
    pub has_draft: bool,
    /// Partitions that wait to be marked complete.
    pub open_partitions: Vec<String>,
    /// Partitions that the metastore has not been told of.
    pub unregistered_partitions: Vec<String>,
    /// The caller's latest state, a draft's included.
    #[serde(skip)]
    pub state: State,
    /// What it stores.
    #[serde(skip)]
    pub layout: Option<TableLayout>,
}

impl FileSink {
    /// What this job has saved. A running owner may commit more at any moment.
    pub async fn saved(&self) -> Result<Saved> {
        self.check()?;
        let Loaded { entry, committed, draft, .. } =
            Loaded::read(&self.place()?, 0, &*destination(self).await?).await?;
        let entry = entry.unwrap_or_default();
        let snapshot = |identity, saved| Snapshot { identity, state: callers_state(&saved) };
        Ok(Saved {
            has_rows: entry.has_rows(),
            committed: entry.committed.map(|last| snapshot(last.identity, committed)),
            draft: entry.draft.map(|kept| snapshot(kept.committed_state.identity, draft)),
        })
    }

    /// The files that the mode may delete. `overwrite-partitions` deletes only those of them whose
    /// partitions get rows. It fails where the overwrite would be refused.
    pub async fn would_delete(&self) -> Result<Vec<String>> {
        match self.options.mode {
            None | Some(Mode::Append) => Ok(Vec::new()),
            Some(mode) => {
                let (place, destination) = (self.place()?, destination(self).await?);
                let entry =
                    Loaded::read_columns(&place, &*destination).await?.entry.unwrap_or_default();
                destination.check_replaceable(&entry).await?;
                Ok([destination.replaceable_files().await?, old_rejects(&place, mode).await?]
                    .concat())
            }
        }
    }

    /// What the output stores, with the columns that any of its jobs have added.
    pub async fn layout(&self) -> Result<Option<TableLayout>> {
        Ok(self.table().await?.map(|table| table.layout(self.store().url())))
    }

    /// The format that the options name, or else the one that the output has.
    pub async fn table_format(&self) -> Result<super::TableFormat> {
        super::publish::table_format(self).await
    }

    /// The files that a query reads, if the table's log names them.
    #[cfg(any(feature = "datafusion", feature = "tables"))]
    pub(crate) async fn logged_files(&self) -> Result<Option<Vec<super::TableFile>>> {
        destination(self).await?.logged_files().await
    }

    pub(crate) async fn table(&self) -> Result<Option<TableDefinition>> {
        Ok(destination(self).await?.view().await?.table)
    }

    /// What this sink stores for batches of `schema`, or why it cannot.
    pub fn describe(&self, schema: &SchemaRef) -> Result<TableLayout> {
        self.check()?;
        Ok(Plan::new(self, schema)?.layout)
    }

    /// All jobs of the output whose logs can be found.
    pub async fn status(&self) -> Result<Vec<JobStatus>> {
        let (own, mut jobs) = (self.place()?, Vec::new());
        for name in own.job_names().await? {
            let place = if name == own.job { own.clone() } else { own.of_job(&name)? };
            jobs.extend(self.job_status(&place).await?);
        }
        Ok(jobs)
    }

    async fn job_status(&self, place: &JobPaths) -> Result<Option<JobStatus>> {
        let Loaded { log, entry, committed, draft } =
            Loaded::read(place, 0, &*destination(self).await?).await?;
        let Some(entry) = entry else { return Ok(None) };
        let (committed_state, saved) = match &entry.draft {
            Some(kept) => (Some(&kept.committed_state), draft),
            None => (entry.committed.as_ref(), committed),
        };
        let shape = committed_state.and_then(|last| last.shape.as_ref());
        let identity =
            committed_state.map(|b| &b.identity).into_iter().chain(shape.map(|s| &s.identity));
        let table = committed_state.map(|last| TableDefinition::of_state(last, &saved.values));
        let pending: BTreeMap<&String, &StagedFile> =
            entry.files().map(|p| (&p.staged, p)).collect();
        let staged = place.staged_names().await?;
        let Entry { phase, committed_at, totals, .. } = entry;
        Ok(Some(JobStatus {
            job: place.job.clone(),
            phase,
            is_running: place.is_running()?,
            checkpoint: log.next_number() - 1,
            committed_at,
            identity: identity.flat_map(BTreeMap::clone).collect(),
            finished: totals,
            pending_parts: pending.len() as u64,
            pending_rows: pending.values().map(|file| file.rows).sum(),
            in_progress_parts: staged.iter().filter(|name| !pending.contains_key(name)).count()
                as u64,
            has_draft: entry.draft.is_some(),
            open_partitions: entry
                .open_partitions
                .keys()
                .chain(entry.awaiting.keys())
                .cloned()
                .collect(),
            unregistered_partitions: entry.unregistered.iter().cloned().collect(),
            layout: table.transpose()?.flatten().map(|table| table.layout(self.store().url())),
            state: callers_state(&saved),
        }))
    }
}
