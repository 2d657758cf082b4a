//! The one log of a whole output. It records the table, and orders all that is not a plain append.
//!
//! Nobody owns it. A job reads the newest entry, creates the next one only if that is absent, and
//! starts again if another job was first. An entry with an [`Operation`] is that operation's commit
//! point, and whoever finds one carries it out before it does anything else.

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::contract::{Scope, View};
use super::files::{self, Rename};
use crate::checkpoint::Log;
use crate::sink::log::entry::Acceptor;
use crate::sink::log::job_log::{JobLog, fresh_id};
use crate::sink::log::siblings;
use crate::sink::log::table::TableDefinition;
use crate::sink::place::JobPaths;
use crate::store::{Store, for_each};
use crate::{ErrorKind, Result};

const ENTRIES: &str = "entries";
/// How many overwritten partitions are remembered by name.
const MAX_REPLACED: usize = 10_000;

/// All that the jobs of an output must agree on.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct OutputEntry {
    /// Keeps two processes' entries from being equal.
    pub author: String,
    pub table: Option<TableDefinition>,
    /// The log ids of the jobs that have added parts to the table.
    pub writers: BTreeSet<String>,
    /// Whether `_common_metadata` has been written.
    pub has_summary: bool,
    /// Whether the table is from format 1, which let parts have other types than it says.
    pub may_mix_types: bool,
    /// Says that some job is checking that it is alone, so as to change the layout or a type. A job
    /// that is about to append clears it, and that makes the other check again.
    pub is_changing: bool,
    /// How many overwrites and rewrites there have been.
    pub generation: u64,
    /// The generation at which each partition was last overwritten, and that of all others.
    pub replaced: BTreeMap<String, u64>,
    pub all_replaced: u64,
    /// Each job's last proposal that was accepted.
    pub accepted: BTreeMap<String, Accepted>,
    pub operation: Option<Operation>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Accepted {
    pub id: String,
    pub log_id: String,
    /// The job's count of publications with this one.
    pub publications: u64,
}

/// Renames and deletions that are committed, and may not have been done yet.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Operation {
    pub job: String,
    pub renames: Vec<Rename>,
    /// These go once all renames are durable.
    pub delete: Vec<String>,
}

impl OutputEntry {
    /// Whether another overwrite has touched the scope since `generation`.
    pub fn was_replaced(&self, scope: &Scope, generation: u64) -> bool {
        let last = match scope {
            Scope::All => self.generation,
            Scope::Partitions(directories) => {
                let known = directories.iter().filter_map(|directory| self.replaced.get(directory));
                known.copied().fold(self.all_replaced, u64::max)
            }
        };
        last > generation
    }

    pub fn record_overwrite(&mut self, scope: &Scope) {
        self.generation += 1;
        if let Scope::Partitions(directories) = scope {
            self.replaced.extend(directories.iter().map(|name| (name.clone(), self.generation)));
        }
        if *scope == Scope::All || self.replaced.len() > MAX_REPLACED {
            // An overwrite that is under way now conflicts with this one, which is always safe.
            (self.replaced, self.all_replaced) = (BTreeMap::new(), self.generation);
        }
    }
}

/// The output's log, as one process last saw it.
#[derive(Debug)]
pub(super) struct OutputLog {
    place: JobPaths,
    store: Store,
    tolerable_failures: u32,
    log: Log,
    pub entry: OutputEntry,
    /// Whether to go on when one of an operation's files has been lost.
    pub skips_lost_files: bool,
}

impl OutputLog {
    /// Reads the newest entry. This writes nothing.
    pub async fn read(place: &JobPaths, tolerable_failures: u32) -> Result<Self> {
        let store = place.shared()?;
        let (log, entry) =
            Log::read(&store, ENTRIES, tolerable_failures).await.map_err(|error| {
                if error.kind() != ErrorKind::Corrupt {
                    return error;
                }
                error.with_help(format!(
                "use the release that wrote it, or a later one; if it is damaged, stop all jobs, \
                 delete {store}, and write all of the input again with --mode overwrite"
            ))
            })?;
        let (place, entry) = (place.clone(), entry.unwrap_or_default());
        Ok(Self { place, store, tolerable_failures, log, entry, skips_lost_files: false })
    }

    pub fn has_accepted(&self, proposal: &str) -> bool {
        self.entry.accepted.values().any(|accepted| accepted.id == proposal)
    }

    /// The table that a job's parts must fit. One that it claimed itself and never added to does not
    /// count.
    pub fn table_for(&self, job: &JobLog) -> Option<&TableDefinition> {
        let OutputEntry { table, writers, has_summary, .. } = &self.entry;
        let is_unused =
            writers.iter().eq([&job.entry.log_id]) && !job.entry.has_rows() && !has_summary;
        table.as_ref().filter(|_| !is_unused)
    }

    /// Records that a job adds to the table, which is this from now on. Returns false if another job
    /// has made an entry first.
    pub async fn claim(&mut self, job: &JobLog, table: TableDefinition) -> Result<bool> {
        let mut next = OutputEntry { table: Some(table), is_changing: false, ..self.entry.clone() };
        next.writers.insert(job.writer_id());
        Ok(next == self.entry || self.try_append(next).await?)
    }

    /// Finishes any operation, and records the table of an output that format 1 wrote.
    pub async fn recover(&mut self) -> Result<()> {
        self.finish_operation().await?;
        if self.entry.table.is_none()
            && let Some((table, writers)) = siblings::recorded_table(&self.place, self).await?
            && !writers.is_empty()
        {
            while self.entry.table.is_none() {
                let mut next = self.entry.clone();
                (next.table, next.writers, next.may_mix_types) =
                    (Some(table.clone()), writers.clone(), true);
                self.try_append(next).await?;
            }
        }
        Ok(())
    }

    pub async fn view(&self) -> Result<View> {
        let mut hidden = BTreeSet::new();
        if let Some(operation) = self.entry.operation.as_ref().filter(|o| !o.delete.is_empty()) {
            let job = self.place.of_job(&operation.job)?;
            let staged: BTreeSet<String> =
                job.staged_names().await?.iter().map(|name| job.staging(name)).collect();
            if operation.renames.iter().any(|rename| staged.contains(&rename.staged)) {
                hidden.extend(operation.renames.iter().map(|rename| rename.target.clone()));
            } else {
                hidden.extend(operation.delete.iter().cloned());
            }
        }
        let table = match &self.entry.table {
            Some(table) => Some(table.clone()),
            None => siblings::recorded_table(&self.place, self).await?.map(|(table, _)| table),
        };
        Ok(View { table, generation: self.entry.generation, hidden })
    }

    pub async fn is_current(&self) -> Result<bool> {
        self.log.is_current().await
    }

    async fn read_again(&mut self) -> Result<()> {
        let Self { log, entry, .. } = Self::read(&self.place, self.tolerable_failures).await?;
        (self.log, self.entry) = (log, entry);
        Ok(())
    }

    /// Reads what is new, and finishes any operation, whichever job began it.
    pub async fn catch_up(&mut self) -> Result<()> {
        if !self.is_current().await? {
            self.read_again().await?;
        }
        self.finish_operation().await
    }

    async fn finish_operation(&mut self) -> Result<()> {
        while let Some(operation) = &self.entry.operation {
            match self.carry_out(operation).await {
                Ok(()) => {
                    _ = self
                        .try_append(OutputEntry { operation: None, ..self.entry.clone() })
                        .await?
                }
                // Another process has finished it, and its files may have been replaced since.
                Err(_) if self.log.is_superseded().await => self.read_again().await?,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Any number of processes may do this at once, or late: a staged file can be renamed only once,
    /// and no part's name is ever used again.
    async fn carry_out(&self, Operation { renames, delete, .. }: &Operation) -> Result<()> {
        let output = &self.place.output;
        // The entry's author may have been killed before the entry was durable.
        self.store.sync(ENTRIES).await?;
        let tries = output.tries(self.tolerable_failures);
        for_each(renames, |rename| async move {
            if rename.carry_out(output, tries).await? {
                return Ok(());
            }
            rename.lost(output, "is neither staged nor in place", self.skips_lost_files)
        })
        .await?;
        output.sync_names(renames.iter().map(|rename| rename.target.as_str())).await?;
        files::delete(output, delete).await
    }

    /// Creates the next entry, or returns false and reads the one that another job has created.
    ///
    /// That job may have built on this very entry, so callers look whether their change is there.
    pub async fn try_append(&mut self, mut next: OutputEntry) -> Result<bool> {
        if self.log.next_number() == 1 {
            self.store.create_directories(&[ENTRIES]).await?;
        }
        next.author = fresh_id();
        match self.log.append(&next).await {
            Ok(()) => {
                self.entry = next;
                Ok(true)
            }
            Err(error) if error.kind() == ErrorKind::Fenced || self.log.is_superseded().await => {
                self.read_again().await.map(|()| false)
            }
            Err(error) => Err(error),
        }
    }
}

#[async_trait]
impl Acceptor for OutputLog {
    async fn is_accepted(&self, proposal: &str) -> Result<bool> {
        Ok(Self::read(&self.place, self.tolerable_failures).await?.has_accepted(proposal))
    }
}
