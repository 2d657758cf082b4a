//! Telling others of partitions: `_SUCCESS` files, the user's policy, and the metastore.

use std::collections::HashSet;
use std::time::Duration;

use tokio::time::Instant;

use super::entry::{Entry, OpenPartition};
use super::publish::data_directories;
use super::shares::Due;
use super::{Checkpoint, CheckpointKind, Ledger, overwrite};
use crate::Result;
use crate::catalog::Metastore;
use crate::clock::micros;
use crate::sink::PartitionInfo;
use crate::sink::piece::Piece;
use crate::store::{for_each, join, retry, split};

pub(super) const SUCCESS: &str = "_SUCCESS";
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

impl Ledger {
    fn marks_partitions(&self) -> bool {
        self.sink.options.success_file || self.sink.commit_policy.is_some()
    }

    /// Notes the partitions of new pieces, so that they are marked once they are complete.
    pub(super) fn open_partitions(&self, next: &mut Entry, new: &[Piece]) {
        for piece in new.iter().filter(|piece| piece.has_data() && self.marks_partitions()) {
            let partition = OpenPartition { bucket: piece.bucket, last_row_at: piece.last_row_at };
            let directory = split(&piece.target).0;
            next.open_partitions.insert(directory.into(), partition);
            next.awaiting.remove(directory);
        }
    }

    /// Orders the partitions that are complete to be marked, or to wait for the other shares.
    pub(super) fn find_complete(&self, next: &mut Entry, checkpoint: &Checkpoint) {
        let (options, policy) = (&self.sink.options, &self.sink.commit_policy);
        if !self.marks_partitions() {
            return;
        }
        let (now, watermark) = (self.sink.clock.now(), checkpoint.watermark);
        let delay = options.partition_delay.map(micros);
        let complete = next.open_partitions.extract_if(
            ..,
            |directory, OpenPartition { bucket, last_row_at }| {
                let is_due = match bucket {
                    Some(bucket) => {
                        let time = if bucket.is_arrival { Some(now) } else { watermark };
                        time >= Some(bucket.end.saturating_add(delay.unwrap_or(0)))
                    }
                    None => delay.is_some_and(|delay| now >= last_row_at.saturating_add(delay)),
                };
                let (ends_at, last_row_at) = (bucket.map(|bucket| bucket.end), *last_row_at);
                let info =
                    PartitionInfo { directory, ends_at, last_row_at, now, watermark, is_due };
                checkpoint.kind == CheckpointKind::End
                    || policy.as_ref().map_or(is_due, |policy| policy.is_complete(&info))
            },
        );
        for (directory, OpenPartition { bucket, .. }) in complete {
            if self.opening.share.is_some() {
                let watermark = bucket.map(|bucket| bucket.end.saturating_add(delay.unwrap_or(0)));
                next.awaiting.insert(directory.clone(), Due { watermark, found_at: now });
            }
            next.pending.complete.push(directory);
        }
    }

    pub(super) async fn mark_complete(&self, directories: &[String]) -> Result<()> {
        if self.sink.options.success_file {
            let (output, tries) = (&self.place.output, self.staging.tries);
            let markers: Vec<String> =
                directories.iter().map(|directory| join(directory, SUCCESS)).collect();
            for_each(&markers, |marker| {
                retry(tries, move || output.put(marker, Default::default()))
            })
            .await?;
            output.sync_names(markers.iter().map(String::as_str)).await?;
        }
        if let Some(policy) = &self.sink.commit_policy {
            for directory in directories {
                policy.commit(directory).await?;
            }
        }
        Ok(())
    }

    /// Tells the metastore of the partitions just published, and of any that it has missed.
    ///
    /// `next` is the entry that records the publication. It keeps those that could not be told.
    pub(super) async fn register(&mut self, next: &mut Entry, is_last: bool) -> Result<()> {
        let published = data_directories(&self.entry.pending.parts);
        let Some(registrar) = &mut self.registrar else {
            // No table knows all partitions any more.
            next.table.take_if(|_| !published.is_empty());
            return Ok(());
        };
        let unknown =
            published.into_iter().filter(|directory| !registrar.registered.contains(*directory));
        next.unregistered.extend(unknown.map(String::from));
        let is_paused = registrar.failed_at.is_some_and(|at| at.elapsed() < METASTORE_PAUSE);
        let is_time = !next.unregistered.is_empty() && (is_last || !is_paused);
        let table = self.output.entry.table.as_ref().or(self.table.as_ref());
        let Some(table) = table.filter(|_| is_time) else { return Ok(()) };
        let layout = &table.layout(self.sink.store().url());

        let directories: Vec<String> =
            next.unregistered.iter().filter(|d| !d.is_empty()).cloned().collect();
        match registrar.metastore.register(layout, &directories).await {
            Ok(()) => {
                if registrar.registered.len() > MAX_REMEMBERED {
                    registrar.forget();
                }
                registrar.registered.extend(std::mem::take(&mut next.unregistered));
            }
            Err(error) if error.is_passing() && !is_last => {
                tracing::warn!("{}; the partitions will be registered later", error.message());
                registrar.failed_at = Some(Instant::now());
            }
            Err(error) => return Err(error.context("the parts are published, but not registered")),
        }
        Ok(())
    }

    /// Finds the partitions that were written while this table was not being told of them.
    pub(super) async fn catch_up_metastore(&mut self) -> Result<()> {
        let table = self.sink.options.table.clone();
        if table.is_none() || table == self.entry.table {
            return Ok(());
        }
        let mut next = Entry { table, ..self.entry.clone() };
        if self.entry.totals.parts > 0 && self.overwrite != Some(crate::sink::Mode::Overwrite) {
            let files = overwrite::data_files(&self.place).await?;
            next.unregistered.extend(files.iter().map(|file| split(file).0.to_owned()));
        }
        self.append(next).await.map(drop)
    }
}
