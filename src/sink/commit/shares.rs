//! Marking a partition complete only when every share of an input has passed it.
//!
//! Each share keeps a report in the output. Whichever share finds that all reports agree marks the
//! partition, also one that only another share has rows in.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::CommitLog;
use crate::Result;
use crate::checkpoint::{Share, envelope};
use crate::clock::Micros;
use crate::sink::log::entry::{Due, Entry};
use crate::sink::publish::data_directories;
use crate::sink::{Checkpoint, CheckpointKind};
use crate::store::{Store, retry, split};

impl Share {
    fn report_name(&self, number: u16) -> String {
        let input = twox_hash::XxHash3_64::oneshot(self.input.as_bytes());
        format!("shares/{input:016x}.{number}-of-{}", self.of)
    }

    async fn read_report(&self, store: &Store, number: u16) -> Result<ShareReport> {
        let name = self.report_name(number);
        let report = store.get(&name).await?.map(|bytes| envelope::open(&bytes)).transpose();
        Ok(report
            .map_err(|error| error.context(format_args!("{store}/{name}")))?
            .unwrap_or_default())
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct ShareReport {
    watermark: Option<Micros>,
    /// When it last had nothing left to read.
    caught_up_at: Option<Micros>,
    /// Partitions in which it has rows that do not show yet, or that have no time and still get rows.
    unfinished: BTreeSet<String>,
    awaiting: BTreeMap<String, Due>,
}

impl ShareReport {
    /// As within one job, a share that has caught up and stays quiet holds nothing back.
    fn has_passed(&self, directory: &str, due: Due) -> bool {
        let is_past = self.awaiting.contains_key(directory)
            || (due.watermark.is_some() && self.watermark >= due.watermark)
            || self.caught_up_at >= Some(due.found_at);
        is_past && !self.unfinished.contains(directory)
    }
}

/// What a share remembers between checkpoints.
#[derive(Debug, Default)]
pub(super) struct Reporter {
    written: Option<ShareReport>,
    /// What has been marked for other shares, and is still in their reports.
    marked: BTreeMap<String, Due>,
}

impl CommitLog {
    /// Reports how far this share has published, and marks the partitions that all shares have passed.
    /// `since` is when the checkpoint before this one began.
    pub(super) async fn meet_shares(
        &mut self,
        checkpoint: &Checkpoint,
        since: Micros,
    ) -> Result<()> {
        let Some(share) = self.job.opening.share.clone() else { return Ok(()) };
        let store = self.job.place.shared()?;
        let others = (1..=share.of).filter(|number| *number != share.number);
        let others = others.map(|number| share.read_report(&store, number));
        let mut reports = futures::future::try_join_all(others).await?;

        let Entry { held, open_partitions, awaiting, .. } = &self.job.entry;
        let timeless = open_partitions.iter().filter(|(_, partition)| partition.bucket.is_none());
        let unfinished =
            data_directories(held).into_iter().chain(timeless.map(|(name, _)| &**name));
        let mut caught_up_at = self.reporter.written.as_ref().and_then(|last| last.caught_up_at);
        // An idle share writes nothing unless another waits for it.
        let mut waiting = reports.iter().flat_map(|report| report.awaiting.values());
        if !checkpoint.has_backlog && waiting.any(|due| Some(due.found_at) > caught_up_at) {
            caught_up_at = Some(since);
        }
        let has_ended = checkpoint.kind == CheckpointKind::End;
        let own = ShareReport {
            watermark: if has_ended { Some(Micros::MAX) } else { checkpoint.watermark },
            caught_up_at,
            unfinished: unfinished.map(String::from).collect(),
            awaiting: awaiting.clone(),
        };
        if self.reporter.written.as_ref() != Some(&own) {
            let (name, bytes) = (share.report_name(share.number), envelope::seal(&own));
            if self.reporter.written.is_none() {
                let (directory, file) = split(&name);
                store.delete_cut_writes(directory, file).await?;
            }
            retry(self.job.staging.tries, || store.replace(&name, bytes.clone().into())).await?;
            self.reporter.written = Some(own.clone());
        }

        reports.push(own);
        let mut passed: BTreeMap<_, _> = reports.iter().flat_map(|r| r.awaiting.clone()).collect();
        passed.retain(|directory, due| reports.iter().all(|r| r.has_passed(directory, *due)));
        let is_new =
            |(directory, due): &(&String, &Due)| self.reporter.marked.get(*directory) != Some(due);
        let new: Vec<String> = passed.iter().filter(is_new).map(|(name, _)| name.clone()).collect();
        self.mark_complete(&new).await?;
        let mut next = self.job.entry.clone();
        next.awaiting.retain(|directory, _| !passed.contains_key(directory));
        self.reporter.marked = passed;
        if next != self.job.entry {
            self.job.append(next).await?;
        }
        Ok(())
    }
}
