//! Keeping one type for each column, by writing earlier parts again.
//!
//! All parts are staged first, so a value that the new type cannot hold stops the change before
//! anything shows. One operation then renames each over the part that it was made from.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use tokio::task::spawn_blocking;

use super::HivePublisher;
use super::operation::OutputChange;
use super::summary::{has_parquet_parts, stage_summary};
use crate::format::ParquetPart;
use crate::sink::log::entry::{Entry, Overwrite, Rewrite};
use crate::sink::log::job_log::JobLog;
use crate::sink::log::siblings;
use crate::sink::log::table::TableDefinition;
use crate::sink::place::JobPaths;
use crate::sink::publish::Destination;
use crate::sink::recode::Recoder;
use crate::sink::staged::{StagedFile, is_part_name};
use crate::store::split;
use crate::{Error, Result};

/// How often the parts that are done are noted in the job's log, for the next run after a crash.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);
/// How often to start again because other jobs have changed the output meanwhile.
const ROUNDS: usize = 5;

impl HivePublisher {
    /// The table as it is and as it must become, if `--accept-change` has parts to rewrite.
    pub fn type_change(&self, job: &JobLog) -> Option<(TableDefinition, TableDefinition)> {
        let (table, own) = (self.output.table_for(job)?, job.table.as_ref()?);
        let may_rewrite =
            job.sink.options.accept_change && has_parquet_parts(table) && !job.replaces_all();
        let fit = table.fit(own);
        let is_needed = !fit.type_changes.is_empty() || self.output.entry.may_mix_types;
        (may_rewrite && is_needed && fit.conflicts.is_empty()).then(|| (table.clone(), fit.merged))
    }

    /// Gives all earlier parts this job's types, if it has other ones and may change them.
    pub async fn rewrite_types(&mut self, job: &mut JobLog) -> Result<()> {
        for _ in 0..ROUNDS {
            let Some((from, to)) = self.type_change(job) else { return Ok(()) };
            siblings::check_idle(&job.place, &self.output).await?;
            let parts = self.parquet_parts().await?;
            let mut files = self.rewrite_parts(job, &parts, &from, &to).await?;
            files.push(stage_summary(job, &to).await?);
            let mut next = Entry { rewrite: None, ..job.entry.clone() };
            if self.registrar.is_some() {
                next.unregistered.extend(parts.iter().map(|part| split(part).0.to_owned()));
            }
            let change = OutputChange::Columns { from, to, rewritten: Some(parts) };
            // This conflicts with any overwrite that is under way, except the job's own.
            let before = self.output.entry.generation;
            let keep_up = |overwrite: &mut Overwrite| {
                overwrite.generation += u64::from(overwrite.generation == before)
            };
            if let Some(begun) = &mut next.overwrite {
                keep_up(begun);
            }
            if self.propose_change(job, next, files, &change).await? {
                if let Some(planned) = &mut job.planned {
                    keep_up(planned);
                }
                return Ok(());
            }
        }
        Err(Error::conflict(format!("other jobs keep changing {}", job.place))
            .with_help("stop them, and run the same command again"))
    }

    /// The files that a reader takes for the table's.
    pub async fn parquet_parts(&self) -> Result<BTreeSet<String>> {
        let is_part = |path: &String| is_part_name(split(path).1) || path.ends_with(".parquet");
        Ok(self.destination.live_files().await?.into_iter().filter(is_part).collect())
    }

    /// Stages those of the parts that have another type than `to`, unless an earlier run has.
    async fn rewrite_parts(
        &mut self,
        job: &mut JobLog,
        parts: &BTreeSet<String>,
        from: &TableDefinition,
        to: &TableDefinition,
    ) -> Result<Vec<StagedFile>> {
        let staged = job.place.staged_names().await?;
        let earlier = job.entry.rewrite.clone().filter(|rewrite| rewrite.table == *to);
        let mut done = earlier.map(|rewrite| rewrite.parts).unwrap_or_default();
        done.retain(|file| staged.contains(&file.staged) && parts.contains(&file.target));
        let targets: BTreeSet<String> = done.iter().map(|file| file.target.clone()).collect();
        let left: Vec<String> = parts.difference(&targets).cloned().collect();
        tracing::info!("checking the types of {} earlier parts, and rewriting them", left.len());

        let rewriter = Arc::new(Rewriter {
            place: job.place.clone(),
            recoder: Recoder::new(job, to, None)?,
            has_new_encoding: from.is_legacy_hive != to.is_legacy_hive,
            table: to.clone(),
        });
        let rewrites = stream::iter(left).map(|part| rewriter.clone().rewrite(part));
        let mut rewrites = rewrites.buffer_unordered(job.staging.threads).boxed();
        let mut noted = Instant::now();
        while let Some(file) = rewrites.next().await {
            done.extend(file?);
            if noted.elapsed() >= PROGRESS_INTERVAL {
                self.note_progress(job, to, &done).await?;
                noted = Instant::now();
            }
        }
        self.note_progress(job, to, &done).await.map(|()| done)
    }

    async fn note_progress(
        &mut self,
        job: &mut JobLog,
        table: &TableDefinition,
        done: &[StagedFile],
    ) -> Result<()> {
        job.staging.sync(done).await?;
        let rewrite = Some(Rewrite { table: table.clone(), parts: done.into() });
        job.succeed(Entry { rewrite, ..job.entry.clone() }, &[]).await
    }
}

struct Rewriter {
    place: JobPaths,
    recoder: Recoder,
    table: TableDefinition,
    /// Whether every part must be written again, whatever its types.
    has_new_encoding: bool,
}

impl Rewriter {
    /// The staged part with the table's types, or `None` if it has them or is gone.
    async fn rewrite(self: Arc<Self>, part: String) -> Result<Option<StagedFile>> {
        let Some(file) = self.place.output.open_file(&part).await? else { return Ok(None) };
        let columns = self.table.columns.clone();
        let reader = spawn_blocking(move || ParquetPart::open(file, &columns)).await?;
        let reader =
            reader.map_err(|error| error.context(format_args!("{}/{part}", self.place)))?;
        if !self.has_new_encoding && !self.table.has_other_types(reader.schema()) {
            return Ok(None);
        }
        if !is_part_name(split(&part).1) {
            let problem = format!(
                "{}/{part} cannot get the new types: partwise did not write it",
                self.place
            );
            return Err(Error::conflict(problem).with_help("move it away"));
        }
        self.recoder.recode(vec![part.clone()], part).await.map(Some)
    }
}
