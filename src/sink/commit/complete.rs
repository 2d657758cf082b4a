//! Deciding when partitions are complete.

use super::CommitLog;
use crate::Result;
use crate::clock::micros;
use crate::sink::log::entry::{Due, Entry, OpenPartition};
use crate::sink::staged::StagedFile;
use crate::sink::{Checkpoint, CheckpointKind, PartitionInfo};
use crate::store::split;

impl CommitLog {
    fn marks_partitions(&self) -> bool {
        self.job.sink.options.success_file || self.job.sink.commit_policy.is_some()
    }

    /// Notes the partitions of new staged files, so that they are marked once they are complete.
    pub(super) fn open_partitions(&self, next: &mut Entry, new: &[StagedFile]) {
        for file in new.iter().filter(|file| file.has_data() && self.marks_partitions()) {
            let partition = OpenPartition { bucket: file.bucket, last_row_at: file.last_row_at };
            let directory = split(&file.target).0;
            next.open_partitions.insert(directory.into(), partition);
            next.awaiting.remove(directory);
        }
    }

    /// Orders the partitions that are complete to be marked, or to wait for the other shares.
    pub(super) fn find_complete(&self, next: &mut Entry, checkpoint: &Checkpoint) {
        let (options, policy) = (&self.job.sink.options, &self.job.sink.commit_policy);
        if !self.marks_partitions() {
            return;
        }
        let (now, watermark) = (self.job.sink.clock.now(), checkpoint.watermark);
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
            if self.job.opening.share.is_some() {
                let watermark = bucket.map(|bucket| bucket.end.saturating_add(delay.unwrap_or(0)));
                next.awaiting.insert(directory.clone(), Due { watermark, found_at: now });
            }
            next.pending.complete.push(directory);
        }
    }

    pub(super) async fn mark_complete(&self, directories: &[String]) -> Result<()> {
        self.publisher.mark_complete(&self.job, directories).await?;
        if let Some(policy) = &self.job.sink.commit_policy {
            for directory in directories {
                policy.commit(directory).await?;
            }
        }
        Ok(())
    }
}
