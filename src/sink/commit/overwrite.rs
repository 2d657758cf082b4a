//! Beginning an overwrite, and going on with one that an earlier run began.

use super::CommitLog;
use crate::Result;
use crate::sink::Mode;
use crate::sink::log::entry::{Entry, Overwrite};
use crate::sink::publish::{Scope, data_directories, old_rejects};
use crate::sink::snapshot::{FileSnapshot, lost_race};
use crate::store::split;

impl CommitLog {
    /// Lists what an overwrite in this mode replaces, unless the caller has.
    pub(super) async fn plan_overwrite(&mut self, mode: Mode) -> Result<Overwrite> {
        let FileSnapshot { generation, files } = match &self.job.sink.snapshot {
            Some(snapshot) => FileSnapshot::clone(snapshot),
            None => self.publisher.snapshot().await?,
        };
        let files = files.into_iter().chain(old_rejects(&self.job.place, mode).await?).collect();
        Ok(Overwrite { mode, files, generation })
    }

    /// Deals with an overwrite that an earlier run began, and that another job's has overtaken since.
    /// With an overwrite as the mode it starts anew, and with `append` it is given up.
    pub(super) async fn renew_overwrite(&mut self) -> Result<()> {
        let Some(begun) = self.job.entry.overwrite.clone() else { return Ok(()) };
        let scope = begun.scope();
        if !self.publisher.is_overtaken(&begun, &self.job).await? {
            return Ok(());
        }
        let overwrite = match self.job.sink.options.mode {
            None => {
                return Err(lost_race(&self.job.place).with_help(
                    "give its --mode again to replace what is there now, or --mode append to keep that",
                ));
            }
            Some(Mode::Append) => None,
            Some(_) => {
                let mut renewed = self.plan_overwrite(begun.mode).await?;
                if let Scope::Partitions(directories) = scope {
                    renewed.files.retain(|path| directories.contains(split(path).0));
                }
                Some(renewed)
            }
        };
        self.job.append(Entry { overwrite, ..self.job.entry.clone() }).await.map(drop)
    }

    /// Whether publishing the held staged files would delete earlier parts.
    pub(super) fn would_replace(next: &Entry) -> bool {
        let Some(Overwrite { mode, files, .. }) = &next.overwrite else { return false };
        let directories = data_directories(&next.held);
        files.iter().any(|path| *mode == Mode::Overwrite || directories.contains(split(path).0))
    }
}
