//! Clearing up after jobs that ran only once, and died.

use super::CommitLog;
use crate::Result;
use crate::sink::log::entry::Phase;
use crate::sink::log::siblings::{SiblingJob, remove_job};
use crate::sink::{FileSink, Opening};

/// Publishes what the dead jobs that ran once have committed, and removes their folders. The one
/// that committed last stays, so that some job always accounts for the output's rows.
pub(super) async fn tidy(sink: &FileSink, others: Vec<SiblingJob>) -> Vec<SiblingJob> {
    let (mut kept, now) = (Vec::new(), sink.clock.now());
    let last = others.iter().rposition(|job| job.committed_at().is_some() && !job.is_blank());
    for (index, mut job) in others.into_iter().enumerate() {
        if job.is_dead(now) {
            let is_removed = Some(index) != last;
            // Another process may be clearing it up too, and the next one will try again.
            match clear_up(sink, &mut job, is_removed).await {
                Ok(()) if is_removed => continue,
                Ok(()) => {}
                Err(error) => tracing::debug!("cannot clear up {}: {error}", job.place.job),
            }
        }
        kept.push(job);
    }
    kept
}

async fn clear_up(sink: &FileSink, job: &mut SiblingJob, is_removed: bool) -> Result<()> {
    if job.entry.is_some() && !job.is_settled() {
        let sink = sink.as_job(job.place.job.clone(), Some(crate::sink::Mode::Append));
        let (mut commit_log, _) = CommitLog::read(&sink, Opening::default()).await?;
        commit_log.take().await?;
        commit_log.settle(Phase::Stopped).await?;
        commit_log.job.sweep(commit_log.job.entry.epoch).await?;
        (job.entry, job.has_staged, job.pending) = (Some(commit_log.job.entry), false, Vec::new());
    }
    if is_removed { remove_job(&job.place).await } else { Ok(()) }
}

#[cfg(feature = "datafusion")]
impl FileSink {
    /// Lists what an overwrite by a job that runs once replaces, for a caller that reads it too.
    pub(crate) async fn take_snapshot(
        &mut self,
    ) -> Result<std::sync::Arc<crate::sink::FileSnapshot>> {
        use crate::sink::log::siblings::{once_name, read_others};

        let once = self.as_job(once_name(self.clock.now()), self.options.mode);
        let destination = crate::sink::publish::destination(&once).await?;
        let mut publisher = destination.publisher(false).await?;
        publisher.recover().await?;
        tidy(self, read_others(&once.place()?, &*destination).await?).await;
        Ok(self.snapshot.insert(publisher.snapshot().await?.into()).clone())
    }
}
