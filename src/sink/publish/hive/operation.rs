//! Commits that the output's log must accept: overwrites, and changes of the table's columns.
//!
//! The job first writes the commit into its own log as a proposal, which keeps its files alive and
//! tells a later attempt what to look for. The entry in the output's log is then the commit point.

use std::collections::BTreeSet;

use super::HivePublisher;
use super::summary::{SUMMARY_FILE, has_parquet_parts, stage_summary};
use crate::sink::log::entry::{Entry, Proposal};
use crate::sink::log::job_log::{JobLog, fresh_id};
use crate::sink::log::siblings;
use crate::sink::log::table::TableDefinition;
use crate::sink::publish::files::Rename;
use crate::sink::publish::output_log::{Accepted, Operation, OutputEntry};
use crate::sink::publish::{Destination, Replacement, Scope};
use crate::sink::snapshot::lost_race;
use crate::sink::staged::StagedFile;
use crate::{Error, ErrorKind, Result};

/// What a proposal does to the output.
#[derive(Debug)]
pub(super) enum OutputChange {
    Overwrite(Replacement),
    /// Gives the table other columns. With `rewritten`, that takes the output to hold just those parts.
    Columns {
        from: TableDefinition,
        to: TableDefinition,
        rewritten: Option<BTreeSet<String>>,
    },
}

/// What to do after a look at the output.
enum NextStep {
    Commit(Box<OutputEntry>),
    /// The output's log has moved on meanwhile.
    LookAgain,
    /// The proposal was made for another table than this.
    Outdated,
}

impl HivePublisher {
    /// Adds the job's columns to the table, or fails.
    pub async fn join_table(&mut self, job: &mut JobLog, own: &TableDefinition) -> Result<()> {
        loop {
            self.output.catch_up().await?;
            let merged = match self.output.table_for(job) {
                None => {
                    self.check_earlier_parts(job, own).await?;
                    own.clone()
                }
                Some(table) => {
                    let merged = table.fit(own).require_compatible(&job.place)?;
                    let lacks_columns = own.fit(&merged).merged.columns != own.columns;
                    let is_outdated = merged.columns != table.columns
                        || (lacks_columns && !self.output.entry.has_summary);
                    if is_outdated && has_parquet_parts(table) {
                        let (from, summary) = (table.clone(), stage_summary(job, &merged).await?);
                        let change = OutputChange::Columns { from, to: merged, rewritten: None };
                        self.propose_change(job, job.entry.clone(), vec![summary], &change).await?;
                        continue;
                    }
                    merged
                }
            };
            if self.output.claim(job, merged).await? {
                return Ok(());
            }
        }
    }

    /// The summary file that an overwrite puts in place of the present one, if it replaces the table.
    ///
    /// A deletion could be carried out late by a paused job, and would then take a newer summary.
    pub async fn summary_for(
        &self,
        job: &JobLog,
        change: &OutputChange,
    ) -> Result<Option<StagedFile>> {
        let replaces_all =
            matches!(change, OutputChange::Overwrite(Replacement { scope: Scope::All, .. }));
        match &job.table {
            Some(own)
                if replaces_all && self.output.entry.has_summary && has_parquet_parts(own) =>
            {
                stage_summary(job, own).await.map(Some)
            }
            _ => Ok(None),
        }
    }

    /// Commits `next`, with its pending parts and `files` in place, if the output's log accepts the
    /// change. Returns false if that is outdated. Then, or after a conflict, nothing has changed.
    pub async fn propose_change(
        &mut self,
        job: &mut JobLog,
        next: Entry,
        files: Vec<StagedFile>,
        change: &OutputChange,
    ) -> Result<bool> {
        let proposal = Proposal { id: fresh_id(), next, files };
        let before = job.entry.clone();
        job.append(Entry { proposal: Some(proposal.clone().into()), ..before.clone() }).await?;
        let outcome = self.submit(job, &proposal, change).await;
        match &outcome {
            Ok(true) => job.succeed(proposal.next, &[]).await?,
            Ok(false) => job.succeed(before, &[]).await?,
            Err(error) if error.kind() == ErrorKind::Conflict => _ = job.append(before).await?,
            // It may have been accepted all the same. The next attempt finds that out.
            Err(_) => {}
        }
        outcome
    }

    async fn submit(
        &mut self,
        job: &JobLog,
        proposal: &Proposal,
        change: &OutputChange,
    ) -> Result<bool> {
        loop {
            self.output.catch_up().await?;
            if self.output.has_accepted(&proposal.id) {
                return Ok(true);
            }
            let verdict = match change {
                OutputChange::Overwrite(Replacement { scope, generation, files, .. }) => {
                    self.judge_overwrite(job, scope, *generation, files).await?
                }
                OutputChange::Columns { from, to, rewritten } => {
                    self.judge_columns(job, from, to, rewritten.as_ref()).await?
                }
            };
            let mut next = match verdict {
                NextStep::Commit(next) => *next,
                NextStep::LookAgain => continue,
                NextStep::Outdated => return Ok(false),
            };
            let Entry { pending, log_id, publications, .. } = &proposal.next;
            let (name, mut delete) = (job.place.job.clone(), pending.delete.clone());
            let ends_summary = self.output.entry.has_summary && !next.has_summary;
            let files = match change {
                OutputChange::Overwrite(_) if !ends_summary => &[],
                _ => proposal.files.as_slice(),
            };
            next.has_summary |= !files.is_empty();
            if ends_summary && files.is_empty() {
                delete.push(SUMMARY_FILE.into());
            }
            let renames = pending.parts.iter().chain(files);
            let renames = renames.map(|file| Rename::of(&job.place, file)).collect();
            next.operation = Some(Operation { job: name.clone(), renames, delete });
            let jobs = job.place.job_names().await?;
            next.accepted.retain(|job, _| jobs.contains(job));
            let (id, log_id) = (proposal.id.clone(), log_id.clone());
            next.accepted.insert(name, Accepted { id, log_id, publications: *publications });
            next.writers.insert(job.writer_id());
            next.is_changing = false;
            // A newer owner that withdraws the proposal takes the job's log first, and then makes an
            // entry in the output's. So either this check fails, or one of the two entries does.
            job.log.ensure_newest().await?;
            self.output.try_append(next).await?;
        }
    }

    async fn judge_overwrite(
        &mut self,
        job: &JobLog,
        scope: &Scope,
        generation: u64,
        known: &BTreeSet<String>,
    ) -> Result<NextStep> {
        let mut next = self.output.entry.clone();
        if next.was_replaced(scope, generation) {
            return Err(lost_race(&job.place));
        }
        next.record_overwrite(scope);
        let Some(own) = job.table.clone() else { return Ok(NextStep::Commit(next.into())) };
        let Some(table) = self.output.table_for(job).cloned() else {
            return Ok(NextStep::Commit(OutputEntry { table: Some(own), ..next }.into()));
        };
        let fit = table.fit(&own);
        if *scope != Scope::All {
            return fit.require_compatible(&job.place).map(|_| NextStep::Commit(next.into()));
        }
        if table == own && !next.has_summary && !next.may_mix_types {
            return Ok(NextStep::Commit(next.into()));
        }
        if self.announce_change().await? {
            return Ok(NextStep::LookAgain);
        }
        let is_alone = match siblings::check_idle(&job.place, &self.output).await {
            Ok(()) => self.destination.live_files().await?.iter().all(|f| known.contains(f)),
            Err(error) if error.kind() == ErrorKind::Conflict && fit.is_compatible() => false,
            Err(error) => return Err(error),
        };
        if is_alone {
            (next.table, next.has_summary, next.may_mix_types) = (Some(own), false, false);
        } else if !fit.is_compatible() {
            return Err(lost_race(&job.place));
        }
        Ok(NextStep::Commit(next.into()))
    }

    async fn judge_columns(
        &mut self,
        job: &JobLog,
        from: &TableDefinition,
        to: &TableDefinition,
        rewritten: Option<&BTreeSet<String>>,
    ) -> Result<NextStep> {
        let mut next = self.output.entry.clone();
        if next.table.as_ref() != Some(from) {
            return Ok(NextStep::Outdated);
        }
        if let Some(rewritten) = rewritten {
            if self.announce_change().await? {
                return Ok(NextStep::LookAgain);
            }
            siblings::check_idle(&job.place, &self.output).await?;
            if self.parquet_parts().await? != *rewritten {
                return Ok(NextStep::Outdated);
            }
            next.may_mix_types = false;
            next.record_overwrite(&Scope::All);
        }
        Ok(NextStep::Commit(
            OutputEntry { table: Some(to.clone()), has_summary: true, ..next }.into(),
        ))
    }

    /// Sets [`OutputEntry::is_changing`]. Returns false if it is set already.
    async fn announce_change(&mut self) -> Result<bool> {
        if self.output.entry.is_changing {
            return Ok(false);
        }
        self.output
            .try_append(OutputEntry { is_changing: true, ..self.output.entry.clone() })
            .await?;
        Ok(true)
    }

    /// Makes sure that an earlier owner's proposal is never accepted. That owner may only be paused.
    pub async fn withdraw(&mut self, job: &mut JobLog) -> Result<()> {
        let Some(proposal) = &job.entry.proposal else { return Ok(()) };
        loop {
            self.output.catch_up().await?;
            if self.output.has_accepted(&proposal.id) {
                let problem = format!("an earlier run committed to {} just now", job.place);
                return Err(Error::new(ErrorKind::OutcomeUnknown, problem)
                    .with_help("run the same command again to go on from there"));
            }
            if self.output.try_append(self.output.entry.clone()).await? {
                return job.append(Entry { proposal: None, ..job.entry.clone() }).await.map(drop);
            }
        }
    }
}
