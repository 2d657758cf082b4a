//! Telling the Hive metastore of partitions.

use std::collections::HashSet;
use std::time::Duration;

use tokio::time::Instant;

use super::HivePublisher;
use crate::Result;
use crate::catalog::Metastore;
use crate::sink::log::entry::Entry;
use crate::sink::log::job_log::JobLog;
use crate::sink::publish::Destination;
use crate::sink::publish::files::data_directories;
use crate::store::split;

/// A metastore that is down must not slow every checkpoint.
const METASTORE_PAUSE: Duration = Duration::from_secs(5);
const MAX_REMEMBERED: usize = 100_000;

#[derive(Debug)]
pub(super) struct Registrar {
    metastore: Metastore,
    registered: HashSet<String>,
    failed_at: Option<Instant>,
}

impl Registrar {
    pub fn new(metastore: Metastore) -> Self {
        Self { metastore, registered: HashSet::new(), failed_at: None }
    }

    /// Makes the next parts register again, which also adds any new columns.
    pub fn forget(&mut self) {
        self.registered.clear();
    }
}

impl HivePublisher {
    /// Tells the metastore of the partitions just published, and of any that it has missed.
    ///
    /// `next` is the entry that records the publication. It keeps those that could not be told.
    pub async fn register(&mut self, job: &JobLog, next: &mut Entry, is_last: bool) -> Result<()> {
        let published = data_directories(&job.entry.pending.parts);
        let Some(registrar) = &mut self.registrar else {
            // No table knows all partitions any more.
            if !published.is_empty() {
                next.catalog_table = None;
            }
            return Ok(());
        };
        let unknown =
            published.into_iter().filter(|directory| !registrar.registered.contains(*directory));
        next.unregistered.extend(unknown.map(String::from));
        let is_paused = registrar.failed_at.is_some_and(|at| at.elapsed() < METASTORE_PAUSE);
        let is_time = !next.unregistered.is_empty() && (is_last || !is_paused);
        let table = self.output.entry.table.as_ref().or(job.table.as_ref());
        let Some(table) = table.filter(|_| is_time) else { return Ok(()) };
        let layout = &table.layout(job.sink.store().url());

        let directories: Vec<String> =
            next.unregistered.iter().filter(|d| !d.is_empty()).cloned().collect();
        match registrar.metastore.register(layout, &directories).await {
            Ok(()) => {
                if registrar.registered.len() > MAX_REMEMBERED {
                    registrar.forget();
                }
                registrar.registered.extend(std::mem::take(&mut next.unregistered));
            }
            Err(error) if error.is_transient() && !is_last => {
                tracing::warn!("{}; the partitions will be registered later", error.message());
                registrar.failed_at = Some(Instant::now());
            }
            Err(error) => return Err(error.context("the parts are published, but not registered")),
        }
        Ok(())
    }

    /// Finds the partitions that were written while this table was not being told of them.
    pub async fn catch_up_metastore(&self, job: &mut JobLog) -> Result<()> {
        let table = job.sink.options.table.clone();
        if table.is_none() || table == job.entry.catalog_table {
            return Ok(());
        }
        let mut next = Entry { catalog_table: table, ..job.entry.clone() };
        if job.entry.totals.parts > 0 && job.overwrite != Some(crate::sink::Mode::Overwrite) {
            let files = self.destination.live_files().await?;
            next.unregistered.extend(files.iter().map(|file| split(file).0.to_owned()));
        }
        job.append(next).await.map(drop)
    }
}
