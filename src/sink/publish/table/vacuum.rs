//! Deleting the files that no recent version of a table needs.

use std::time::Duration;

use super::{Retention, RowChange, TableDestination};
use crate::Result;
use crate::sink::log::siblings;
use crate::sink::publish::{DELTA_LOG, TableFile, files};
use crate::sink::staged::is_part_name;
use crate::store::split;

/// A file that no commit names may be another engine's work in progress for this long.
const UNKNOWN_FILES: Duration = Duration::from_hours(24);

impl TableDestination {
    pub(super) async fn delete_unused(
        &self,
        older_than: Option<Duration>,
        is_dry: bool,
    ) -> Result<Vec<TableFile>> {
        // A job names a file in its own log, then puts it in place, and then names it in the table's.
        // These three are read in the order that misses no such file.
        let (output, now) = (&self.place.output, self.sink.clock.now() / 1000);
        let listed = output.list_details().await?;
        let jobs = siblings::read_others(&self.place, self).await?;
        let mut log = self.read_log().await?;
        if log.table().is_none() {
            return Ok(Vec::new());
        }
        log.check(RowChange::None)?;
        let Retention { mut needed, removed, age } = log.expire(older_than, is_dry).await?;
        for job in &jobs {
            needed.extend(job.pending.iter().cloned());
            if let Some(proposal) = job.entry.as_ref().and_then(|entry| entry.proposal.as_ref()) {
                needed.extend(
                    proposal.next.files().chain(&proposal.files).map(|file| file.target.clone()),
                );
            }
        }
        // A job whose log lies elsewhere may have a proposal.
        let knows_all_jobs = jobs.iter().all(|job| job.entry.is_some() || !job.has_staged);
        let is_older =
            |at: i64, age: Duration| i128::from(now) - i128::from(at) >= age.as_millis() as i128;

        let mut unused = Vec::new();
        for (path, bytes, modified) in listed {
            let (directory, name) = split(&path);
            // In HDFS a file is written under such a name and then renamed, unless a kill comes between.
            let is_unfinished = [DELTA_LOG, "metadata"].contains(&directory)
                && name.starts_with('.')
                && name.contains(".tmp-");
            let is_ours = is_part_name(name) || is_unfinished;
            let is_expired = match removed.get(&path) {
                Some(at) => is_older(*at, age),
                None if is_ours && knows_all_jobs => is_older(modified, age),
                None => is_older(modified, age.max(UNKNOWN_FILES)),
            };
            let is_manifest = directory == "metadata" && path.ends_with(".avro");
            let is_data =
                files::is_visible(&path) && (is_ours || path.ends_with(".parquet") || is_manifest);
            if (is_data || is_unfinished) && is_expired && !needed.contains(&path) {
                unused.push(TableFile { name: path.clone(), path, bytes });
            }
        }
        if !is_dry {
            files::delete(output, &Vec::from_iter(unused.iter().map(|file| file.path.clone())))
                .await?;
        }
        Ok(unused)
    }
}
