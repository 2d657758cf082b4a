//! Commits that remove files from a table, and so may lose a race with another writer.
//!
//! The job first writes the commit into its own log as a proposal. The commit in the table's log is
//! then the commit point. Until then the job's files stay staged, and the table gets copies under names
//! that only this proposal uses. So a proposal that fails is undone by deleting those copies.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, TryStreamExt, stream};

use super::fit::{columns_of, extend};
use super::{
    Commit, OVERWRITES, RowChange, TableLog, TablePublisher, marker_of, redefines, unsupported,
};
use crate::sink::log::entry::{Entry, Proposal};
use crate::sink::log::job_log::JobLog;
use crate::sink::log::table::TableDefinition;
use crate::sink::publish::{Publisher, Replacement, ReplacementKind, Scope, files};
use crate::sink::recode::Recoder;
use crate::sink::snapshot::lost_race;
use crate::sink::staged::StagedFile;
use crate::store::{for_each, retry, split};
use crate::{Error, ErrorKind, Result};

/// A proposal's id is its marker and the number that the marker gets.
pub(super) async fn is_accepted(log: &mut dyn TableLog, proposal: &str) -> Result<bool> {
    let Some((marker, count)) = proposal.split_once('@') else { return Ok(false) };
    Ok(log.marker(marker).await?.to_string() == count)
}

/// The files that a proposal adds to the table.
fn added(proposal: &Proposal) -> Vec<&StagedFile> {
    let parts = proposal.next.pending.parts.iter().filter(|_| proposal.next.pending.is_operation);
    parts.chain(&proposal.files).filter(|file| file.has_data()).collect()
}

/// Undoes a proposal that is known never to be accepted. Its count is not used again.
async fn give_up(job: &mut JobLog, proposal: &Proposal) -> Result<()> {
    delete_copies(job, proposal).await?;
    let publications = proposal.next.publications;
    job.append(Entry { proposal: None, publications, ..job.entry.clone() }).await.map(drop)
}

async fn delete_copies(job: &JobLog, proposal: &Proposal) -> Result<()> {
    let copies: Vec<_> = added(proposal).iter().map(|file| file.target.clone()).collect();
    files::delete(&job.place.output, &copies).await
}

impl TablePublisher {
    /// Commits `next`, whose pending parts take the place of some files.
    pub async fn replace(
        &mut self,
        job: &mut JobLog,
        mut next: Entry,
        mut replacement: Replacement,
    ) -> Result<()> {
        replacement.files.retain(|name| !job.place.is_private(name));
        if replacement.files.is_empty() && !next.pending.parts.iter().any(StagedFile::has_data) {
            return job.succeed(next, &[]).await;
        }
        next.pending.is_operation = true;
        for part in next.pending.parts.iter_mut().filter(|part| part.has_data()) {
            part.target = job.fresh_target(split(&part.target).0);
        }
        let redefined =
            job.table.clone().filter(|_| replacement.scope == Scope::All && redefines(job));
        self.propose_swap(job, next, Vec::new(), &replacement, redefined).await
    }

    /// `redefined` is the table from then on, if the files that it has now would not fit that.
    async fn propose_swap(
        &mut self,
        job: &mut JobLog,
        next: Entry,
        files: Vec<StagedFile>,
        replacement: &Replacement,
        redefined: Option<TableDefinition>,
    ) -> Result<()> {
        let id = format!("{}@{}", marker_of(&job.place, &next.log_id), next.publications);
        let proposal = Proposal { id, next, files };
        job.append(Entry { proposal: Some(proposal.clone().into()), ..job.entry.clone() }).await?;
        let mut was_sent = false;
        match self.submit(job, &proposal, replacement, redefined.as_ref(), &mut was_sent).await {
            Ok(()) => job.succeed(proposal.next, &[]).await,
            Err(error)
                if error.kind() == ErrorKind::Conflict && job.log.ensure_newest().await.is_ok() =>
            {
                // Only a later owner could have moved the marker on, so it was not accepted.
                give_up(job, &proposal).await.and(Err(error))
            }
            Err(error) if !was_sent => delete_copies(job, &proposal).await.and(Err(error)),
            // It may have been accepted all the same. The next attempt finds that out.
            Err(error) => Err(error),
        }
    }

    async fn submit(
        &mut self,
        job: &JobLog,
        proposal: &Proposal,
        replacement: &Replacement,
        redefined: Option<&TableDefinition>,
        was_sent: &mut bool,
    ) -> Result<()> {
        let (output, added) = (&job.place.output, added(proposal));
        for_each(added.clone(), |file| {
            let staged = job.place.staging(&file.staged);
            async move {
                retry(job.staging.tries, || output.copy(&staged, &file.target, file.bytes)).await
            }
        })
        .await?;
        output.sync_names(Vec::from_iter(added.iter().map(|file| file.target.as_str()))).await?;
        loop {
            self.log.catch_up().await?;
            if *was_sent && is_accepted(&mut *self.log, &proposal.id).await? {
                return self.log.sync().await;
            }
            if self.try_swap(job, proposal, replacement, redefined, was_sent).await? {
                return Ok(());
            }
        }
    }

    /// Commits to the table as it was last read, unless another writer has got in the way.
    async fn try_swap(
        &mut self,
        job: &JobLog,
        proposal: &Proposal,
        Replacement { scope, generation, files, purpose }: &Replacement,
        redefined: Option<&TableDefinition>,
        was_sent: &mut bool,
    ) -> Result<bool> {
        let (live, last_overwrite) = (self.log.files().await?, self.log.marker(OVERWRITES).await?);
        let (table, added) = (self.existing()?.clone(), added(proposal));
        let (removed, others): (Vec<_>, Vec<_>) =
            live.iter().partition(|live| files.contains(&live.file.name));
        let (is_overwrite, keeps_rows) = (
            *purpose == ReplacementKind::Overwrite,
            matches!(purpose, ReplacementKind::Compaction | ReplacementKind::TypeChange),
        );
        let has_rival = is_overwrite
            && last_overwrite != *generation
            && others.iter().any(|other| scope.contains(split(&other.file.name).0));
        let after = match redefined {
            Some(columns) if !is_overwrite => table.fit(columns).merged,
            redefined => redefined.unwrap_or(&table).clone(),
        };
        let strands_others = !others.is_empty() && !table.fit(&after).is_compatible();
        if removed.len() < files.len() || has_rival || strands_others {
            return Err(lost_race(&job.place));
        }
        let was_read = keeps_rows || job.sink.snapshot.is_some();
        if let Some(error) =
            removed.iter().find_map(|live| live.unreadable.clone()).filter(|_| was_read)
        {
            return Err(error.context(&job.place));
        }
        // An overwrite of a partition would leave its rows in the files of an earlier partitioning.
        let mut touched = live.iter().filter(|live| !keeps_rows || files.contains(&live.file.name));
        if (keeps_rows || *scope != Scope::All) && touched.any(|live| !live.is_in_partition) {
            return Err(unsupported("files of an earlier partitioning").context(&job.place));
        }
        self.check(if *purpose == ReplacementKind::Compaction || removed.is_empty() {
            RowChange::None
        } else {
            RowChange::Remove
        })?;

        let adds = self.footers.load(job, &added).await?;
        let redefines = redefined.is_some() && is_overwrite;
        let required =
            if keeps_rows || redefines { Vec::new() } else { self.log.required_columns() };
        let numbering = self.log.numbering(redefines);
        for file in &adds {
            file.check(&after, &required)?;
            if let Some(numbering) = &numbering
                && !file.is_numbered_by(&**numbering)?
            {
                return Err(lost_race(&job.place));
            }
        }
        let after = extend(&after, columns_of(&adds)?, &job.place)?;
        let mut markers =
            vec![(marker_of(&job.place, &proposal.next.log_id), proposal.next.publications)];
        markers.extend(is_overwrite.then(|| (OVERWRITES.into(), self.log.next_version())));
        let table = (after != table).then_some(after);
        let commit = Commit {
            purpose: Some(*purpose),
            table,
            redefines,
            markers,
            adds,
            removes: files.clone(),
        };
        // A newer owner that withdraws the proposal takes the job's log first, and then commits to
        // the table. So either this check fails, or one of the two commits does.
        job.log.ensure_newest().await?;
        *was_sent = true;
        self.log.try_commit(commit).await
    }

    /// Makes sure that an earlier owner's proposal is never accepted. That owner may only be paused.
    pub async fn withdraw(&mut self, job: &mut JobLog) -> Result<()> {
        let Some(proposal) = job.entry.proposal.clone() else { return Ok(()) };
        loop {
            self.log.catch_up().await?;
            if is_accepted(&mut *self.log, &proposal.id).await? {
                self.accepted = Some(proposal.id);
                let problem = format!("an earlier run committed to {} just now", job.place);
                return Err(Error::new(ErrorKind::OutcomeUnknown, problem)
                    .with_help("run the same command again to go on from there"));
            }
            if self.log.try_commit(Commit::default()).await? {
                // Had a later owner come, the marker could have moved past an accepted proposal.
                job.log.ensure_newest().await?;
                let marker = marker_of(&job.place, &proposal.next.log_id);
                self.log.forget_attempts(&(marker, proposal.next.publications)).await?;
                return give_up(job, &proposal).await;
            }
        }
    }

    /// The table as it must become, if `--accept-change` has files to rewrite.
    pub fn type_change(&self, job: &JobLog) -> Option<TableDefinition> {
        let fit = self.log.table()?.fit(job.table.as_ref()?);
        let may_rewrite = job.sink.options.accept_change && !job.replaces_all();
        (may_rewrite && !fit.type_changes.is_empty() && fit.conflicts.is_empty())
            .then_some(fit.merged)
    }

    /// Gives all files this job's types in one commit, if it has other ones and may change them.
    pub async fn rewrite_types(&mut self, job: &mut JobLog) -> Result<()> {
        if self.type_change(job).is_none() {
            return Ok(());
        }
        let (generation, old) = self.settled_files().await?;
        let Some(table) = self.type_change(job) else { return Ok(()) };
        if self.log.promotes_to(&table) {
            self.log.try_commit(Commit { table: Some(table), ..Commit::default() }).await?;
            self.log.catch_up().await?;
            // Another writer may have been first.
            return Box::pin(self.rewrite_types(job)).await;
        }
        tracing::info!("rewriting {} earlier parts with the new types", old.len());
        let (recoder, mut rewrites) =
            (Recoder::new(job, &table, self.log.numbering(false))?, Vec::new());
        for file in &old {
            rewrites.push(
                recoder.recode(vec![file.path.clone()], job.fresh_target(split(&file.name).0)),
            );
        }
        let new: Vec<_> =
            stream::iter(rewrites).buffered(job.staging.threads).try_collect().await?;
        job.staging.sync(&new).await?;

        // An overwrite of partitions that is under way must now replace the new files.
        let successors: BTreeMap<_, _> =
            old.iter().zip(&new).map(|(old, new)| (old.name.clone(), new.target.clone())).collect();
        let follow = |names: &mut Vec<String>| {
            for name in names {
                if let Some(successor) = successors.get(name) {
                    name.clone_from(successor);
                }
            }
        };
        let mut next = Entry { publications: job.entry.publications + 1, ..job.entry.clone() };
        if let Some(begun) = &mut next.overwrite {
            follow(&mut begun.files);
        }
        let files: BTreeSet<_> = successors.keys().cloned().collect();
        let replacement = Replacement {
            scope: Scope::All,
            generation,
            files,
            purpose: ReplacementKind::TypeChange,
        };
        self.propose_swap(job, next, new, &replacement, Some(table)).await?;
        if let Some(planned) = &mut job.planned {
            follow(&mut planned.files);
        }
        Ok(())
    }
}
