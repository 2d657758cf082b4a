//! Commits that the output's log must accept: overwrites, and changes of the table's columns.
//!
//! The job first writes the commit into its own log as a proposal, which keeps its files alive and
//! tells a later attempt what to look for. The entry in the output's log is then the commit point.

use std::collections::BTreeSet;

use super::entry::{Entry, Proposal};
use super::output_log::{Accepted, ONCE_WRITERS, Operation, OutputEntry, Scope};
use super::rewrite::SUMMARY_FILE;
use super::table::Table;
use super::{Ledger, neighbours, overwrite};
use crate::catalog::Storage;
use crate::sink::piece::Piece;
use crate::{Error, ErrorKind, Result};

/// What a proposal does to the output.
#[derive(Debug)]
pub(super) enum Change {
    /// Replaces files that were listed at `generation`. `known` are all that were there then.
    Overwrite { scope: Scope, generation: u64, known: BTreeSet<String> },
    /// Gives the table other columns. With `rewritten`, that takes the output to hold just those parts.
    Columns { from: Table, to: Table, rewritten: Option<BTreeSet<String>> },
}

/// What to do after a look at the output.
enum Verdict {
    Commit(Box<OutputEntry>),
    /// The output's log has moved on meanwhile.
    LookAgain,
    /// The proposal was made for another table than this.
    Outdated,
}

impl Ledger {
    /// Makes the table take this job's parts, or fails. They must be staged by now: a job that
    /// changes the layout either sees them, or is seen here.
    pub(super) async fn join_table(&mut self) -> Result<()> {
        let Some(own) = self.table.clone() else { return Ok(()) };
        loop {
            self.output.catch_up().await?;
            let mut next = OutputEntry { is_changing: false, ..self.output.entry.clone() };
            next.writers.insert(self.writer_id());
            next.table = Some(match self.binding_table() {
                None => {
                    self.check_earlier_parts(&own).await?;
                    own.clone()
                }
                Some(table) => {
                    let merged = table.fit(&own).require_compatible(&self.place)?;
                    let lacks_columns = own.fit(&merged).merged.columns != own.columns;
                    let is_outdated = merged.columns != table.columns
                        || (lacks_columns && !self.output.entry.has_summary);
                    if is_outdated && self.has_parquet_parts(table) {
                        let (from, summary) = (table.clone(), self.stage_summary(&merged).await?);
                        let change = Change::Columns { from, to: merged, rewritten: None };
                        self.propose(self.entry.clone(), vec![summary], &change).await?;
                        continue;
                    }
                    merged
                }
            });
            if next == self.output.entry || self.output.try_append(next).await? {
                return Ok(());
            }
        }
    }

    /// Whether the table is a directory of Parquet parts, and not row parts or a single file.
    pub(super) fn has_parquet_parts(&self, table: &Table) -> bool {
        table.storage == Storage::Parquet && self.place.file.is_none()
    }

    /// The summary file that an overwrite puts in place of the present one, if it replaces the table.
    ///
    /// A deletion could be carried out late by a paused job, and would then take a newer summary.
    pub(super) async fn summary_for(&self, change: &Change) -> Result<Option<Piece>> {
        let replaces_all = matches!(change, Change::Overwrite { scope: Scope::All, .. });
        match &self.table {
            Some(own)
                if replaces_all && self.output.entry.has_summary && self.has_parquet_parts(own) =>
            {
                self.stage_summary(own).await.map(Some)
            }
            _ => Ok(None),
        }
    }

    fn writer_id(&self) -> String {
        if neighbours::is_once(&self.place.job) {
            ONCE_WRITERS.into()
        } else {
            self.entry.log_id.clone()
        }
    }

    /// The table that this job's parts must fit. One that it claimed itself and never added to does
    /// not count, nor does that of a single file which it replaces.
    pub(super) fn binding_table(&self) -> Option<&Table> {
        let OutputEntry { table, writers, has_summary, .. } = &self.output.entry;
        let is_unused =
            writers.iter().eq([&self.entry.log_id]) && !self.entry.has_rows() && !has_summary;
        let is_replaced = self.has_overwrite();
        table.as_ref().filter(|_| !(is_unused || (self.place.file.is_some() && is_replaced)))
    }

    /// Commits `next`, with its pending parts and `files` in place, if the output's log accepts the
    /// change. Returns false if that is outdated. Then, or after a conflict, nothing has changed.
    pub(super) async fn propose(
        &mut self,
        next: Entry,
        files: Vec<Piece>,
        change: &Change,
    ) -> Result<bool> {
        let proposal = Proposal { id: super::fresh_id(), next, files };
        let before = self.entry.clone();
        self.append(Entry { proposal: Some(proposal.clone().into()), ..before.clone() }).await?;
        let outcome = self.submit(&proposal, change).await;
        match &outcome {
            Ok(true) => self.succeed(proposal.next, &[]).await?,
            Ok(false) => self.succeed(before, &[]).await?,
            Err(error) if error.kind() == ErrorKind::Conflict => _ = self.append(before).await?,
            // It may have been accepted all the same. The next attempt finds that out.
            Err(_) => {}
        }
        outcome
    }

    async fn submit(&mut self, proposal: &Proposal, change: &Change) -> Result<bool> {
        loop {
            self.output.catch_up().await?;
            if self.output.has_accepted(&proposal.id) {
                return Ok(true);
            }
            let verdict = match change {
                Change::Overwrite { scope, generation, known } => {
                    self.judge_overwrite(scope, *generation, known).await?
                }
                Change::Columns { from, to, rewritten } => {
                    self.judge_columns(from, to, rewritten.as_ref()).await?
                }
            };
            let mut next = match verdict {
                Verdict::Commit(next) => *next,
                Verdict::LookAgain => continue,
                Verdict::Outdated => return Ok(false),
            };
            let Entry { pending, log_id, publications, .. } = &proposal.next;
            let (job, mut delete) = (self.place.job.clone(), pending.delete.clone());
            let ends_summary = self.output.entry.has_summary && !next.has_summary;
            let files = match change {
                Change::Overwrite { .. } if !ends_summary => &[],
                _ => proposal.files.as_slice(),
            };
            next.has_summary |= !files.is_empty();
            if ends_summary && files.is_empty() {
                delete.push(SUMMARY_FILE.into());
            }
            let renames = pending.parts.iter().chain(files);
            let renames = renames.map(|piece| self.rename_of(piece)).collect();
            next.operation = Some(Operation { job: job.clone(), renames, delete });
            let jobs = self.place.job_names().await?;
            next.accepted.retain(|job, _| jobs.contains(job));
            let (id, log_id) = (proposal.id.clone(), log_id.clone());
            next.accepted.insert(job, Accepted { id, log_id, publications: *publications });
            next.writers.insert(self.writer_id());
            next.is_changing = false;
            // A newer owner that withdraws the proposal takes the job's log first, and then makes an
            // entry in the output's. So either this check fails, or one of the two entries does.
            self.log.ensure_newest().await?;
            self.output.try_append(next).await?;
        }
    }

    async fn judge_overwrite(
        &mut self,
        scope: &Scope,
        generation: u64,
        known: &BTreeSet<String>,
    ) -> Result<Verdict> {
        let mut next = self.output.entry.clone();
        if next.was_replaced(scope, generation) {
            return Err(overwrite::lost_race(&self.place));
        }
        next.record_overwrite(scope);
        let Some(own) = self.table.clone() else { return Ok(Verdict::Commit(next.into())) };
        let Some(table) = self.binding_table().cloned() else {
            return Ok(Verdict::Commit(OutputEntry { table: Some(own), ..next }.into()));
        };
        let fit = table.fit(&own);
        if *scope != Scope::All {
            return fit.require_compatible(&self.place).map(|_| Verdict::Commit(next.into()));
        }
        if table == own && !next.has_summary && !next.may_mix_types {
            return Ok(Verdict::Commit(next.into()));
        }
        if self.announce_change().await? {
            return Ok(Verdict::LookAgain);
        }
        let is_alone = match neighbours::check_idle(&self.place).await {
            Ok(()) => overwrite::data_files(&self.place).await?.iter().all(|f| known.contains(f)),
            Err(error) if error.kind() == ErrorKind::Conflict && fit.is_compatible() => false,
            Err(error) => return Err(error),
        };
        if is_alone {
            (next.table, next.has_summary, next.may_mix_types) = (Some(own), false, false);
        } else if !fit.is_compatible() {
            return Err(overwrite::lost_race(&self.place));
        }
        Ok(Verdict::Commit(next.into()))
    }

    async fn judge_columns(
        &mut self,
        from: &Table,
        to: &Table,
        rewritten: Option<&BTreeSet<String>>,
    ) -> Result<Verdict> {
        let mut next = self.output.entry.clone();
        if next.table.as_ref() != Some(from) {
            return Ok(Verdict::Outdated);
        }
        if let Some(rewritten) = rewritten {
            if self.announce_change().await? {
                return Ok(Verdict::LookAgain);
            }
            neighbours::check_idle(&self.place).await?;
            if self.parquet_parts().await? != *rewritten {
                return Ok(Verdict::Outdated);
            }
            next.may_mix_types = false;
            next.record_overwrite(&Scope::All);
        }
        Ok(Verdict::Commit(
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
    pub(super) async fn withdraw_proposal(&mut self) -> Result<()> {
        let Some(proposal) = &self.entry.proposal else { return Ok(()) };
        loop {
            self.output.catch_up().await?;
            if self.output.has_accepted(&proposal.id) {
                let problem = format!("an earlier run committed to {} just now", self.place);
                return Err(Error::new(ErrorKind::OutcomeUnknown, problem)
                    .with_help("run the same command again to go on from there"));
            }
            if self.output.try_append(self.output.entry.clone()).await? {
                return self.append(Entry { proposal: None, ..self.entry.clone() }).await.map(drop);
            }
        }
    }
}
