//! Opening a job: checking that it is the same one, taking its log, and finishing what was begun.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::SchemaRef;
use futures::future::BoxFuture;

use super::complete::Registrar;
use super::entry::{Entry, Loaded, Publication, Shape};
use super::neighbours::Neighbour;
use super::output_log::OutputLog;
use super::table::Table;
use super::{
    COLUMNS_KEY, Ledger, Opening, fresh_id, identity, neighbours, overwrite, table_formats,
};
use crate::checkpoint::{Log, SIDE_FILES, SavedState, epoch_of};
use crate::sink::place::Place;
use crate::sink::write::{Plan, Staging};
use crate::sink::{FileSink, Mode};
use crate::store::{Lock, join};
use crate::{Error, Result};

/// A process that was just killed can hold its lock a moment longer.
const LOCK_PATIENCE: Duration = Duration::from_millis(300);
const MARKER_PREFIX: &str = "log-";

impl Ledger {
    /// Takes over the job. Files of earlier attempts stay until [`sweep`](Self::sweep).
    pub fn open<'a>(
        sink: &'a FileSink,
        schema: &'a SchemaRef,
        opening: Opening,
    ) -> BoxFuture<'a, Result<Self>> {
        Box::pin(async move {
            let plan =
                (!schema.fields().is_empty()).then(|| Plan::new(sink, schema)).transpose()?;
            table_formats::refuse(&sink.place()?.output).await?;
            let plan = plan.map(Arc::new);
            loop {
                let (mut ledger, draft) = Self::read(sink, opening.clone()).await?;
                let recovered = ledger.recover(plan.clone(), draft).await;
                // An owner that was only paused has had its proposal accepted since the log was read.
                let proposal = ledger.entry.proposal.as_ref();
                if !proposal.is_some_and(|proposal| ledger.output.has_accepted(&proposal.id)) {
                    return ledger.log.explain(recovered).await.map(|()| ledger);
                }
            }
        })
    }

    async fn recover(&mut self, plan: Option<Arc<Plan>>, draft: SavedState) -> Result<()> {
        let others = meet_neighbours(&self.sink, &self.place, &mut self.output).await?;
        self.check_receipts().await?;
        self.check_run(plan.as_deref(), &others).await?;
        self.choose_draft(plan.as_deref(), draft).await?;
        let Opening { is_stream, cannot_replay, .. } = self.opening;
        self.entry.is_overwriting = self.overwrite.is_some() && (!is_stream || cannot_replay);
        if !self.sink.options.accept_change {
            self.entry.rewrite = None;
        }
        self.take().await?;
        self.renew_overwrite().await?;

        if (self.overwrite.is_some() || cannot_replay) && self.entry.draft.is_none() {
            self.settle(self.entry.phase).await?;
            self.saved = SavedState::default();
        }
        if let Some(plan) = plan {
            let earlier = self.table.clone();
            self.adopt(plan)?;
            // Held pieces have the old types too, and only parts that are in place are rewritten.
            if self.type_change().is_some() && !self.entry.held.is_empty() {
                let own = std::mem::replace(&mut self.table, earlier);
                self.settle(self.entry.phase).await?;
                self.table = own;
            }
        }
        if let Some(mode) = self.overwrite {
            self.planned = Some(self.plan_overwrite(mode).await?);
        }
        self.catch_up_metastore().await
    }

    /// Refuses a state that is older than the output, unless the run replaces all of that.
    async fn check_receipts(&mut self) -> Result<()> {
        self.read_receipts().await?;
        if self.published <= self.entry.publications {
            return Ok(());
        }
        if self.overwrite != Some(Mode::Overwrite) {
            return Err(self.output_is_ahead());
        }
        // All that it has left to do was done long ago.
        let entry = &mut self.entry;
        (entry.held, entry.pending, entry.overwrite) = (Vec::new(), Publication::default(), None);
        Ok(())
    }

    /// Locks the job where that is possible, and reads its log. Also returns the draft's state.
    pub(super) async fn read(sink: &FileSink, opening: Opening) -> Result<(Self, SavedState)> {
        let (place, options) = (sink.place()?, &sink.options);
        let locks = lock(&place).await?;
        let loaded = Loaded::read(&place, options.tolerable_checkpoint_failures).await?;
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
        let mut output = OutputLog::read(&place, options.tolerable_checkpoint_failures).await?;
        output.skips_lost_files = options.accept_change || overwrite == Some(Mode::Overwrite);
        let binding = entry.committed.as_ref();
        let table = binding.map(|binding| Table::of_binding(binding, &committed.values));
        let shape = binding.and_then(|binding| binding.shape.clone());
        let ledger = Self {
            sink: sink.clone(),
            rolling: sink.rolling_policy(),
            staging: Staging::new(sink, place.clone(), entry.epoch),
            plan: None,
            shape: shape.zip(committed.values.get(COLUMNS_KEY).cloned()),
            table: table.transpose().map_err(|error| error.context(&place))?.flatten(),
            log,
            output,
            in_doubt: None,
            saved: committed.clone(),
            committed,
            overwrite,
            planned: None,
            published: 0,
            receipts: Vec::new(),
            reporter: Default::default(),
            last_checkpoint: sink.clock.now(),
            registrar: sink.metastore()?.map(Registrar::new),
            failure: None,
            summary: Default::default(),
            _locks: locks,
            place,
            opening,
            entry,
        };
        Ok((ledger, draft))
    }

    /// Refuses a run that could write rows twice, mix two tables, or delete what is not ours.
    async fn check_run(&self, plan: Option<&Plan>, others: &[Neighbour]) -> Result<()> {
        let (options, place, entry) = (&self.sink.options, &self.place, &self.entry);
        if self.overwrite.is_some() {
            if self.opening.share.is_some() {
                let problem =
                    "one share of an input cannot overwrite: it would delete the others' rows";
                return Err(Error::bad_config(problem)
                    .with_help("give the shares a new output, or --mode append"));
            }
            neighbours::check_published(others)?;
            overwrite::check_replaceable(place, options, entry).await?;
        }
        let is_unknown = entry.committed.is_none() && others.iter().all(Neighbour::is_blank);
        if options.mode.is_none() && (is_unknown || self.opening.cannot_replay) {
            let files = overwrite::data_files(place).await?;
            if !files.is_empty() || (self.opening.cannot_replay && entry.pieces().next().is_some())
            {
                let why = match self.opening.cannot_replay {
                    true => "and this input cannot be replayed to tell which of its rows are new",
                    false => "but no job's state says where they came from",
                };
                return Err(Error::conflict(format!("{place} already has rows, {why}"))
                    .with_help("choose --mode append or --mode overwrite, or another output"));
            }
        }
        if self.overwrite == Some(Mode::Overwrite) {
            return Ok(());
        }
        let table = self.binding_table().filter(|_| !self.replaces_all());
        let fit = table.zip(plan).map(|(table, plan)| table.fit(&Table::of_plan(plan)));
        // What no option can settle is said first.
        let only_types_differ = fit.as_ref().is_none_or(|fit| fit.conflicts.is_empty());
        if only_types_differ && options.accept_change {
            return Ok(());
        }
        if only_types_differ {
            let binding = entry.committed.as_ref();
            let binding =
                binding.filter(|_| self.overwrite.is_none() && !self.opening.cannot_replay);
            let mut changes = Vec::new();
            if let Some(old) = binding {
                changes.extend(identity::differences(&old.identity, &self.opening.identity));
            }
            changes.extend(plan.iter().flat_map(|plan| self.changes(plan)));
            identity::refuse(&self.not_the_same(), &changes)?;
        }
        fit.map_or(Ok(()), |fit| fit.require_compatible(place).map(drop))
    }

    fn not_the_same(&self) -> String {
        format!("job {:?} at {} is not the one that ran before", self.place.job, self.place)
    }

    /// How the plan differs from what this job's rows were written with.
    fn changes(&self, plan: &Plan) -> Vec<String> {
        let has_rows = self.entry.has_rows() || self.plan.is_some();
        let Some(((shape, _), old)) =
            self.shape.as_ref().zip(self.table.as_ref()).filter(|_| has_rows)
        else {
            return Vec::new();
        };
        let mut changes = identity::differences(&shape.identity, &plan.identity);
        if changes.is_empty() {
            let new = &plan.layout;
            for (old, new) in
                [(&old.columns, &new.columns), (&old.partition_columns, &new.partition_columns)]
            {
                changes.extend(identity::column_differences(old.fields(), new.fields()));
            }
        }
        changes
    }

    /// Keeps an interrupted run's draft only if this run would have made the same.
    async fn choose_draft(&mut self, plan: Option<&Plan>, saved: SavedState) -> Result<()> {
        let Some((draft, plan)) = self.entry.draft.take().zip(plan) else { return Ok(()) };
        let columns = Table::of_plan(plan).saved_columns()?;
        let is_same = self.opening.resume_draft
            && draft.overwrite == self.overwrite
            && draft.binding.identity == self.opening.identity
            && draft.binding.shape == Some(Shape::of(plan))
            && saved.values.get(COLUMNS_KEY) == Some(&columns);
        // An overwrite publishes held pieces first, in an entry that has no place for a draft.
        if is_same && (self.overwrite.is_none() || self.entry.held.is_empty()) {
            let staged = self.place.staged_names().await?;
            if draft.pieces.iter().all(|piece| staged.contains(&piece.staged)) {
                (self.entry.draft, self.saved) = (Some(draft), saved);
            }
        }
        Ok(())
    }

    /// Fences the previous owner, and publishes what it had committed.
    pub(super) async fn take(&mut self) -> Result<()> {
        self.log.take(&self.entry).await?;
        *self.sink.owner.lock() = Some(self.entry.owner.clone());
        if !self.entry.is_marked {
            let marker = self.place.own(&format!("{MARKER_PREFIX}{}", self.entry.log_id));
            self.place.output.put(&marker, Default::default()).await?;
            self.place.output.sync(&self.place.own("")).await?;
        }
        self.withdraw_proposal().await?;
        self.sweep_receipts().await?;
        if !self.place.has_log_in_output() && self.published <= self.entry.publications {
            // It may still list parts as pending.
            self.write_receipt().await?;
        }
        self.publish(false).await?;
        self.check_held().await
    }

    /// Changes the columns. Those that the job has must stay.
    pub fn set_schema(&mut self, schema: &SchemaRef) -> Result<Arc<Plan>> {
        let plan = Plan::new(&self.sink, schema)?;
        let is_free = self.sink.options.accept_change || self.overwrite == Some(Mode::Overwrite);
        if self.plan.is_some() || !is_free {
            identity::refuse(&self.not_the_same(), &self.changes(&plan))?;
        }
        self.adopt(plan.into())
    }

    fn adopt(&mut self, plan: Arc<Plan>) -> Result<Arc<Plan>> {
        // A run that is refused must not leave the new columns behind as the file's own.
        match self.single_file_refusal(&plan)? {
            Some(refusal) => _ = plan.refusal.set(refusal),
            None => {
                let table = Table::of_plan(&plan);
                self.shape = Some((Shape::of(&plan), table.saved_columns()?));
                self.table = Some(table);
            }
        }
        self.registrar.iter_mut().for_each(Registrar::forget);
        Ok(self.plan.insert(plan).clone())
    }

    /// Deletes the staged files and side files of epochs below `end` that no entry of ours names.
    ///
    /// Files of a later epoch belong to a newer owner, even if this one has not heard of it.
    pub async fn sweep(&self, end: u64) -> Result<()> {
        let entries = || std::iter::once(&self.entry).chain(&self.in_doubt);
        let is_old = |name: &String| epoch_of(name).is_some_and(|epoch| epoch < end);

        let kept: BTreeSet<&str> = entries().flat_map(Entry::staged_files).collect();
        let mut staged = self.place.staged_names().await?;
        staged.retain(|name| is_old(name) && !kept.contains(name.as_str()));
        let staged: Vec<String> = staged.iter().map(|name| self.place.staging(name)).collect();
        self.place.output.delete(staged).await?;

        let kept: BTreeSet<String> = entries().flat_map(Entry::side_files).collect();
        let (names, _) = self.place.state.list(SIDE_FILES).await?;
        let side_files =
            names.iter().filter(|name| is_old(name)).map(|name| join(SIDE_FILES, name));
        let side_files: Vec<String> = side_files.filter(|name| !kept.contains(name)).collect();
        self.place.state.delete(side_files).await
    }
}

/// Finishes what other jobs have left undone, and returns those that remain.
pub(super) async fn meet_neighbours(
    sink: &FileSink,
    place: &Place,
    output: &mut OutputLog,
) -> Result<Vec<Neighbour>> {
    output.finish_operation().await?;
    let others = neighbours::read_others(place).await?;
    // Rows with no table in the output's log were written in format 1.
    if output.entry.table.is_none()
        && let Some((table, writers)) = neighbours::recorded_table(place, &others).await?
        && !writers.is_empty()
    {
        while output.entry.table.is_none() {
            let mut next = output.entry.clone();
            (next.table, next.writers, next.may_mix_types) =
                (Some(table.clone()), writers.clone(), true);
            output.try_append(next).await?;
        }
    }
    Ok(neighbours::tidy(sink, others).await)
}

/// Makes the job's directories, and locks those that are local.
async fn lock(place: &Place) -> Result<Vec<Lock>> {
    let own = place.output.child(&place.own(""))?;
    let (staging, state) = (["staging"].as_slice(), [Log::DIRECTORY, SIDE_FILES].as_slice());
    let mut directories = match place.has_log_in_output() {
        true => vec![(own, [staging, state].concat())],
        false => vec![(own, staging.to_vec()), (place.state.clone(), state.to_vec())],
    };
    // Two jobs could not agree on the offsets in one file.
    if place.file.is_some() {
        directories.push((place.output.child(&place.jobs)?, Vec::new()));
    }
    let mut locks = Vec::new();
    for (store, names) in directories {
        store.create_directories(&names).await?;
        locks.push(store.lock(LOCK_PATIENCE).await?);
    }
    Ok(locks)
}

/// Makes sure that the log and the output belong together.
async fn check_marker(place: &Place, entry: Option<&Entry>) -> Result<()> {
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
