//! Opening a job: checking that it is the same one, taking its log, and finishing what was begun.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use futures::future::BoxFuture;
use tracing::Instrument;

use super::CommitLog;
use super::cleanup::tidy;
use crate::checkpoint::SavedState;
use crate::sink::log::entry::{Entry, Loaded, Publication, SinkIdentity};
use crate::sink::log::identity;
use crate::sink::log::job_log::{JobLog, fresh_id};
use crate::sink::log::receipt::{Receipts, output_is_ahead};
use crate::sink::log::siblings::{self, SiblingJob};
use crate::sink::log::table::{COLUMNS_KEY, TableDefinition};
use crate::sink::place::JobPaths;
use crate::sink::publish::destination;
use crate::sink::write::{Plan, Staging};
use crate::sink::{FileSink, Mode, Opening};
use crate::{Error, Result};

const MARKER_PREFIX: &str = "log-";

impl CommitLog {
    /// Takes over the job. Files of earlier attempts stay until [`JobLog::sweep`].
    pub fn open<'a>(
        sink: &'a FileSink,
        schema: &'a SchemaRef,
        opening: Opening,
    ) -> BoxFuture<'a, Result<Self>> {
        Box::pin(async move {
            let sink = &sink.adopt_table().await?;
            let plan =
                (!schema.fields().is_empty()).then(|| Plan::new(sink, schema)).transpose()?;
            destination(sink).await?.check().await?;
            let plan = plan.map(Arc::new);
            loop {
                let (mut commit_log, draft) = Self::read(sink, opening.clone()).await?;
                let span = tracing::info_span!("recover", job = sink.options.job);
                let recovered = commit_log.recover(plan.clone(), draft).instrument(span).await;
                // An owner that was only paused has had its proposal accepted since the log was read.
                let proposal = commit_log.job.entry.proposal.as_ref();
                if !proposal.is_some_and(|proposal| commit_log.publisher.has_accepted(&proposal.id))
                {
                    return commit_log.job.log.explain(recovered).await.map(|()| commit_log);
                }
            }
        })
    }

    async fn recover(&mut self, plan: Option<Arc<Plan>>, draft: SavedState) -> Result<()> {
        self.publisher.recover().await?;
        let others =
            tidy(&self.job.sink, siblings::read_others(&self.job.place, &*self.destination).await?)
                .await;
        self.check_receipts().await?;
        self.check_run(plan.as_deref(), &others).await?;
        self.choose_draft(plan.as_deref(), draft).await?;
        let Opening { is_stream, cannot_replay, .. } = self.job.opening;
        self.job.entry.is_overwriting =
            self.job.overwrite.is_some() && (!is_stream || cannot_replay);
        if !self.job.sink.options.accept_change {
            self.job.entry.rewrite = None;
        }
        self.take().await?;
        self.renew_overwrite().await?;

        if (self.job.overwrite.is_some() || cannot_replay) && self.job.entry.draft.is_none() {
            self.settle(self.job.entry.phase).await?;
            self.job.saved = SavedState::default();
        }
        if let Some(plan) = plan {
            let earlier = self.job.table.clone();
            self.adopt(plan)?;
            // Held staged files have the old types too, and only parts that are in place are rewritten.
            if self.publisher.must_change_types(&self.job) && !self.job.entry.held.is_empty() {
                let own = std::mem::replace(&mut self.job.table, earlier);
                self.settle(self.job.entry.phase).await?;
                self.job.table = own;
            }
        }
        if let Some(mode) = self.job.overwrite {
            self.job.planned = Some(self.plan_overwrite(mode).await?);
        }
        self.publisher.start(&mut self.job).await
    }

    /// Refuses a state that is older than the output, unless the run replaces all of that.
    async fn check_receipts(&mut self) -> Result<()> {
        let log_id = &self.job.entry.log_id;
        let mut receipts = Receipts::read(&self.job.place, log_id).await?;
        receipts.published = receipts.published.max(self.publisher.publications(log_id).await?);
        self.job.receipts = receipts;
        if self.job.receipts.published <= self.job.entry.publications {
            return Ok(());
        }
        if self.job.overwrite != Some(Mode::Overwrite) {
            return Err(output_is_ahead(&self.job.place));
        }
        // All that it has left to do was done long ago.
        let entry = &mut self.job.entry;
        (entry.held, entry.pending, entry.overwrite) = (Vec::new(), Publication::default(), None);
        Ok(())
    }

    /// Locks the job where that is possible, and reads its log. Also returns the draft's state.
    pub(super) async fn read(sink: &FileSink, opening: Opening) -> Result<(Self, SavedState)> {
        let (place, options, destination) =
            (sink.place()?, &sink.options, destination(sink).await?);
        let locks = place.lock().await?;
        let loaded =
            Loaded::read(&place, options.tolerable_checkpoint_failures, &*destination).await?;
        let Loaded { log, entry, committed, draft } = loaded;
        // Had a restart the right to retake the log, two owners would fence each other for ever.
        let owner = sink.owner.lock().clone();
        if owner.as_ref().zip(entry.as_ref()).is_some_and(|(owner, entry)| *owner != entry.owner) {
            return Err(log.fenced());
        }
        log.explain(check_marker(&place, entry.as_ref()).await).await?;
        let mut entry = entry.unwrap_or_else(|| Entry { log_id: fresh_id(), ..Entry::default() });
        (entry.owner, entry.epoch) = (owner.unwrap_or_else(fresh_id), log.next_number());

        let is_restart = opening.is_stream && !opening.cannot_replay && entry.committed.is_some();
        let overwrite = options.mode.filter(|mode| *mode != Mode::Append && !is_restart);
        let skips_lost_files = options.accept_change || overwrite == Some(Mode::Overwrite);
        let publisher = destination.publisher(skips_lost_files).await?;
        let committed_state = entry.committed.as_ref();
        let table = committed_state.map(|last| TableDefinition::of_state(last, &committed.values));
        let shape = committed_state.and_then(|last| last.shape.clone());
        let job = JobLog {
            sink: sink.clone(),
            staging: Staging::new(sink, place.clone(), entry.epoch),
            plan: None,
            shape: shape.zip(committed.values.get(COLUMNS_KEY).cloned()),
            table: table.transpose().map_err(|error| error.context(&place))?.flatten(),
            log,
            in_doubt: None,
            saved: committed.clone(),
            committed,
            overwrite,
            planned: None,
            receipts: Receipts::default(),
            skips_lost_files,
            _locks: locks,
            place,
            opening,
            entry,
        };
        let commit_log = Self {
            job,
            destination,
            publisher,
            rolling: sink.rolling_policy(),
            reporter: Default::default(),
            last_checkpoint: sink.clock.now(),
            failure: None,
            summary: Default::default(),
            unreported: Vec::new(),
        };
        Ok((commit_log, draft))
    }

    /// Refuses a run that could write rows twice, mix two tables, or delete what is not ours.
    async fn check_run(&self, plan: Option<&Plan>, others: &[SiblingJob]) -> Result<()> {
        let (options, place, entry) = (&self.job.sink.options, &self.job.place, &self.job.entry);
        if self.job.overwrite.is_some() {
            if self.job.opening.share.is_some() {
                let problem =
                    "one share of an input cannot overwrite: it would delete the others' rows";
                return Err(Error::bad_config(problem)
                    .with_help("give the shares a new output, or --mode append"));
            }
            siblings::check_published(others)?;
            self.destination.check_replaceable(entry).await?;
        }
        let is_unknown = entry.committed.is_none() && others.iter().all(SiblingJob::is_blank);
        if options.mode.is_none() && (is_unknown || self.job.opening.cannot_replay) {
            let files = self.destination.live_files().await?;
            if !files.is_empty()
                || (self.job.opening.cannot_replay && entry.files().next().is_some())
            {
                let why = match self.job.opening.cannot_replay {
                    true => "and this input cannot be replayed to tell which of its rows are new",
                    false => "but no job's state says where they came from",
                };
                return Err(Error::conflict(format!("{place} already has rows, {why}"))
                    .with_help("choose --mode append or --mode overwrite, or another output"));
            }
        }
        if self.job.overwrite == Some(Mode::Overwrite) {
            return Ok(());
        }
        let table = self.publisher.table(&self.job).filter(|_| !self.job.replaces_all());
        let fit = table.zip(plan).map(|(table, plan)| table.fit(&TableDefinition::of_plan(plan)));
        // What no option can settle is said first.
        let only_types_differ = fit.as_ref().is_none_or(|fit| fit.conflicts.is_empty());
        if only_types_differ && options.accept_change {
            return Ok(());
        }
        if only_types_differ {
            let committed_state = entry.committed.as_ref();
            let committed_state = committed_state
                .filter(|_| self.job.overwrite.is_none() && !self.job.opening.cannot_replay);
            let mut changes = Vec::new();
            if let Some(old) = committed_state {
                changes.extend(identity::differences(&old.identity, &self.job.opening.identity));
            }
            changes.extend(plan.iter().flat_map(|plan| self.changes(plan)));
            identity::refuse(&self.not_the_same(), &changes)?;
        }
        if let Some(fit) = fit {
            fit.require_compatible(place)?;
        }
        Ok(())
    }

    fn not_the_same(&self) -> String {
        format!("job {:?} at {} is not the one that ran before", self.job.place.job, self.job.place)
    }

    /// How the plan differs from what this job's rows were written with.
    fn changes(&self, plan: &Plan) -> Vec<String> {
        let has_rows = self.job.entry.has_rows() || self.job.plan.is_some();
        let Some(((shape, _), old)) =
            self.job.shape.as_ref().zip(self.job.table.as_ref()).filter(|_| has_rows)
        else {
            return Vec::new();
        };
        let mut changes = identity::differences(&shape.identity, &plan.identity);
        if changes.is_empty() {
            let new = &plan.layout;
            for (old, new) in
                [(&old.columns, &new.columns), (&old.partition_columns, &new.partition_columns)]
            {
                // Another job may have widened a column of a table whose types win.
                let old =
                    self.job.sink.in_table_types(old).unwrap_or_else(|_| old.fields().clone());
                changes.extend(identity::column_differences(&old, new.fields()));
            }
        }
        changes
    }

    /// Keeps an interrupted run's draft only if this run would have made the same.
    async fn choose_draft(&mut self, plan: Option<&Plan>, saved: SavedState) -> Result<()> {
        let Some((draft, plan)) = self.job.entry.draft.take().zip(plan) else { return Ok(()) };
        let columns = TableDefinition::of_plan(plan).saved_columns()?;
        let is_same = self.job.opening.resume_draft
            && draft.overwrite == self.job.overwrite
            && draft.committed_state.identity == self.job.opening.identity
            && draft.committed_state.shape == Some(SinkIdentity::of(plan))
            && saved.values.get(COLUMNS_KEY) == Some(&columns);
        // An overwrite publishes held staged files first, in an entry that has no place for a draft.
        if is_same && (self.job.overwrite.is_none() || self.job.entry.held.is_empty()) {
            let staged = self.job.place.staged_names().await?;
            if draft.files.iter().all(|file| staged.contains(&file.staged)) {
                (self.job.entry.draft, self.job.saved) = (Some(draft), saved);
            }
        }
        Ok(())
    }

    /// Fences the previous owner, and publishes what it had committed.
    pub(super) async fn take(&mut self) -> Result<()> {
        self.job.log.take(&self.job.entry).await?;
        *self.job.sink.owner.lock() = Some(self.job.entry.owner.clone());
        if !self.job.entry.is_marked {
            let marker = self.job.place.own(&format!("{MARKER_PREFIX}{}", self.job.entry.log_id));
            self.job.place.output.put(&marker, Default::default()).await?;
            self.job.place.output.sync(&self.job.place.own("")).await?;
        }
        self.publisher.withdraw_proposal(&mut self.job).await?;
        Receipts::sweep(&self.job.place).await?;
        if !self.job.place.has_log_in_output()
            && self.job.receipts.published <= self.job.entry.publications
        {
            // It may still list parts as pending.
            self.job.write_receipt().await?;
        }
        self.publish(false).await?;
        self.check_held().await
    }

    /// Changes the columns. Those that the job has must stay.
    pub fn set_schema(&mut self, schema: &SchemaRef) -> Result<Arc<Plan>> {
        self.job.sink.options.format.numbering = self.publisher.numbering(&self.job);
        let plan = Plan::new(&self.job.sink, schema)?;
        let is_free =
            self.job.sink.options.accept_change || self.job.overwrite == Some(Mode::Overwrite);
        if self.job.plan.is_some() || !is_free {
            identity::refuse(&self.not_the_same(), &self.changes(&plan))?;
        }
        self.adopt(plan.into())
    }

    fn adopt(&mut self, plan: Arc<Plan>) -> Result<Arc<Plan>> {
        // A run that is refused must not leave the new columns behind as the output's own.
        match self.publisher.adopt(&self.job, &plan)? {
            Some(refusal) => _ = plan.refusal.set(refusal),
            None => {
                let table = TableDefinition::of_plan(&plan);
                self.job.shape = Some((SinkIdentity::of(&plan), table.saved_columns()?));
                self.job.table = Some(table);
            }
        }
        Ok(self.job.plan.insert(plan).clone())
    }
}

/// Makes sure that the log and the output belong together.
async fn check_marker(place: &JobPaths, entry: Option<&Entry>) -> Result<()> {
    let (files, _) = place.output.list(&place.own("")).await?;
    let marker = files.iter().find_map(|name| name.strip_prefix(MARKER_PREFIX));
    let (job, state) = (&place.job, &place.state);
    let (problem, help) = match (marker, entry) {
        (Some(marker), Some(entry)) if marker == entry.log_id => return Ok(()),
        (None, entry) if entry.is_none_or(|entry| !entry.is_marked) => return Ok(()),
        (None, _) => (
            format!("the state in {state} belongs to another output than {place}"),
            "give the output that it belongs to; or, if that is gone, delete the state".to_owned(),
        ),
        (Some(_), _) => (
            format!("the state of job {job:?} at {place} is not the one in {state}"),
            format!(
                "give the --state that the job ran with; or, if that is gone, delete {}/{} and choose a --mode",
                place.output,
                place.own("")
            ),
        ),
    };
    Err(Error::conflict(problem).with_help(help))
}
