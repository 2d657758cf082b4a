//! The one log of a whole output. It records the table, and orders all that is not a plain append.
//!
//! Nobody owns it. A job reads the newest entry, creates the next one only if that is absent, and
//! starts again if another job was first. An entry with an [`Operation`] is that operation's commit
//! point, and whoever finds one carries it out before it does anything else.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::publish::Rename;
use super::table::Table;
use crate::checkpoint::Log;
use crate::sink::place::Place;
use crate::store::{Store, for_each};
use crate::{ErrorKind, Result};

/// Stands among [`OutputEntry::writers`] for all jobs that run only once.
pub(super) const ONCE_WRITERS: &str = "once";
const ENTRIES: &str = "entries";
/// How many overwritten partitions are remembered by name.
const MAX_REPLACED: usize = 10_000;

/// All that the jobs of an output must agree on.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct OutputEntry {
    /// Keeps two processes' entries from being equal.
    pub author: String,
    pub table: Option<Table>,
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

/// What an overwrite replaces.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Scope {
    All,
    Partitions(BTreeSet<String>),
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
    place: Place,
    store: Store,
    tolerable_failures: u32,
    log: Log,
    pub entry: OutputEntry,
    /// Whether to go on when one of an operation's files has been lost.
    pub skips_lost_files: bool,
}

impl OutputLog {
    /// Reads the newest entry. This writes nothing.
    pub async fn read(place: &Place, tolerable_failures: u32) -> Result<Self> {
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

    pub async fn finish_operation(&mut self) -> Result<()> {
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
        super::publish::delete(output, delete).await
    }

    /// Creates the next entry, or returns false and reads the one that another job has created.
    ///
    /// That job may have built on this very entry, so callers look whether their change is there.
    pub async fn try_append(&mut self, mut next: OutputEntry) -> Result<bool> {
        if self.log.next_number() == 1 {
            self.store.create_directories(&[ENTRIES]).await?;
        }
        next.author = super::fresh_id();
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
