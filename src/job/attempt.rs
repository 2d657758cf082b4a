//! Starting an attempt: where it goes on from, and whether it may.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::SchemaRef;
use tokio::task::spawn_blocking;

use super::checkpoints::{CheckpointLoop, Ending, Pace, interrupted};
use super::mode::JobMode;
use super::output::{Output, Screen};
use super::state::{self, DraftNote, Note};
use super::work::{ReadConfig, Work};
use super::{DryRun, Job};
use crate::checkpoint::State;
use crate::clock::micros;
use crate::format::FormatOptions;
use crate::query::{Operator, Query, Request};
use crate::sink::{Checkpoint, CheckpointKind, Mode, Opening, Saved, Session};
use crate::source::{Next, Source};
use crate::{Error, ErrorKind, Result};

/// A source that stands at a state, and the query over its columns.
struct Start {
    state: State,
    request: Request,
    query: Query,
}

impl Job {
    async fn with_source<T: Send + 'static>(
        &self,
        call: impl FnOnce(&mut dyn Source) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let source = self.source.clone();
        spawn_blocking(move || call(&mut **source.lock())).await?
    }

    fn request(&self) -> Result<Request> {
        let sink = &self.sink_options;
        let windowing = self.options.windowing(sink.time_zone)?;
        let needs_time = self.sink.as_ref().is_some_and(|sink| sink.needs_time());
        let of_source =
            || self.source.lock().event_time_column().filter(|_| needs_time || windowing.is_some());
        let is_share = self.source.lock().share().is_some();
        Ok(Request {
            sql: self.options.sql.clone(),
            windowing,
            event_time: self.options.event_time.clone().or_else(of_source),
            zone: sink.time_zone,
            needs_time,
            is_stream: !self.mode.is_bounded(),
            has_partial_keys: !self.options.keys_follow_partitions && is_share,
            clock: self.shared.clock.clone(),
            started: self.started,
            memory: sink.memory,
            input_bytes: None,
            threads: sink.threads(),
            setup: self.setup.clone(),
        })
    }

    /// The job's share of what must not change between runs.
    fn identity(&self, request: &Request) -> Result<BTreeMap<String, String>> {
        let mut identity = BTreeMap::from([("query".into(), request.normal_sql()?)]);
        identity
            .extend(request.windowing.map(|windowing| ("windows".into(), windowing.describe())));
        if request.windowing.is_some() || request.needs_time {
            let words = self
                .options
                .event_time
                .as_ref()
                .map(|text| text.split_whitespace().collect::<String>());
            identity.extend(words.map(|words| ("event time".into(), words)));
        }
        Ok(identity)
    }

    fn overwrites_partitions(&self) -> bool {
        self.mode == JobMode::Batch && self.sink_options.mode == Some(Mode::OverwritePartitions)
    }

    /// The state from which this run starts.
    async fn first_state(&self, saved: &Saved) -> Result<State> {
        let overwrites = self.mode.is_bounded() && self.sink_options.mode == Some(Mode::Overwrite);
        let Some(committed) =
            saved.committed.as_ref().filter(|_| self.mode.is_replayable() && !overwrites)
        else {
            return Ok(State::new());
        };
        if !self.overwrites_partitions() {
            return Ok(committed.state.clone());
        }
        if Note::read(&committed.state)?.open_windows > 0 {
            return Err(Error::conflict(
                "the job has open windows, whose rows an overwrite of partitions would lose",
            )
            .with_help("give this run a --job name of its own"));
        }
        // The rows of the input that is not given stay, and so must its position.
        let position = state::position(&committed.state);
        let position = self.with_source(move |source| source.rewind(&position)).await?;
        Ok(Note::default().with_position(&position))
    }

    async fn open_source(&self, state: &State) -> Result<SchemaRef> {
        let position = state::position(state);
        self.with_source(move |source| source.open(&position)).await
    }

    async fn plan(&self, mut request: Request, state: State, schema: &SchemaRef) -> Result<Start> {
        request.started = Note::read(&state)?.draft.map_or(self.started, |draft| draft.started);
        request.input_bytes = self.source.lock().progress().bytes_total;
        let hidden = self.source.lock().metadata_columns();
        let query = request.plan(schema, &hidden).await?;
        Ok(Start { state, request, query })
    }

    /// Polls until there is something other than waiting to do, or the job is stopped.
    async fn peek(&self) -> Result<Next> {
        while !self.shared.is_stopping() {
            match self.with_source(|source| source.poll(Duration::from_millis(100))).await? {
                Next::Pending | Next::CaughtUp => {
                    tokio::time::sleep(Duration::from_millis(5)).await
                }
                next => return Ok(next),
            }
        }
        if self.mode.is_bounded() { Err(interrupted()) } else { Ok(Next::Stop) }
    }

    /// Names what a bounded run sets out to read, and how. Only the same run may take up its draft.
    async fn run_fingerprint(&self) -> Result<String> {
        let (progress, dialect) =
            self.with_source(|source| Ok((source.progress(), source.describe()))).await?;
        Ok(state::run_fingerprint(&progress, &dialect, self.options.on_bad_row))
    }

    pub(super) async fn look_ahead(&self) -> Result<DryRun> {
        let request = self.request()?;
        let saved = self.saved().await?;
        let state = self.first_state(&saved).await?;
        let schema = self.open_source(&state).await?;
        let start = self.plan(request, state, &schema).await?;
        let progress = self.with_source(|source| Ok(source.progress())).await?;
        let mut deletes = Vec::new();
        if let Some(sink) = &self.sink {
            if !start.query.schema.fields().is_empty() {
                sink.adopt_table().await?.describe(&start.query.schema)?;
            }
            if self.mode != JobMode::Stream || saved.committed.is_none() {
                deletes = sink.would_delete().await?;
            }
        }
        let note = Note::read(&start.state)?;
        if self.mode.is_bounded() && note.has_ended && !progress.inputs.is_empty() {
            self.check_more_input(&start.query)?;
        }
        Ok(DryRun {
            inputs: progress.inputs,
            bytes: progress.bytes_total,
            deletes,
            schema: start.query.schema,
        })
    }

    async fn saved(&self) -> Result<Saved> {
        match &self.sink {
            Some(sink) => sink.saved().await,
            None => Ok(Saved::default()),
        }
    }

    fn check_more_input(&self, query: &Query) -> Result<()> {
        if query.summarises() && self.sink_options.mode.is_none() {
            return Err(Error::conflict("there is new input, and the finished query aggregated or sorted all that there was")
                .with_help("choose --mode overwrite to compute it over all the input, or --mode append to add the result for the new input alone"));
        }
        Ok(())
    }

    /// Runs from the last checkpoint until the job ends or fails.
    pub(super) async fn attempt(&mut self) -> Result<Ending> {
        let request = self.request()?;
        let identity = self.identity(&request)?;
        let saved = self.saved().await?;
        let mut state = self.first_state(&saved).await?;
        let mut schema = self.open_source(&state).await?;
        // Without columns there is nothing to commit, unless a stream's position must be.
        while schema.fields().is_empty() && self.mode != JobMode::Stream {
            match self.peek().await? {
                Next::Schema(known) => schema = known,
                Next::Stop => return Ok(Ending::Stopped),
                _ => return Ok(Ending::NothingNew),
            }
        }

        let committed = saved.committed.map(|committed| committed.state).unwrap_or_default();
        let mut draft = None;
        if self.mode == JobMode::Batch && self.sink.is_some() {
            let fingerprint = self.run_fingerprint().await?;
            if let Some(saved) = saved.draft.filter(|draft| draft.identity == identity)
                && Note::read(&saved.state)?
                    .draft
                    .is_some_and(|draft| draft.fingerprint == fingerprint)
            {
                (schema, state) = match self.open_source(&saved.state).await {
                    Ok(schema) => (schema, saved.state),
                    Err(_) => (self.open_source(&state).await?, state),
                };
            }
            draft = Some(fingerprint);
        }
        let start = self.plan(request, state, &schema).await?;
        let Some(sink) = &self.sink else { return self.read(start, None, None).await };

        let resume_draft = Note::read(&start.state)?.draft.is_some();
        let opening = Opening {
            identity,
            resume_draft,
            is_stream: !self.mode.is_bounded(),
            cannot_replay: !self.mode.is_replayable(),
            share: self.source.lock().share(),
        };
        let mut session = sink.open_with(start.query.schema.clone(), opening).await?;
        self.has_opened = true;
        let ending = self.resume(start, &committed, &mut session, draft).await;
        let summary = session.summary();
        let total = &mut self.published;
        (total.rows, total.parts, total.bytes) =
            (total.rows + summary.rows, total.parts + summary.parts, total.bytes + summary.bytes);
        (total.rejected, total.deleted) =
            (total.rejected + summary.rejected, total.deleted + summary.deleted);
        // What cannot be cleared up now, the next attempt clears up.
        match &ending {
            Ok(Ending::Again) => session.discard().await?,
            Ok(_) => {}
            Err(error) if error.kind() == ErrorKind::Fenced => {}
            Err(error) if error.is_transient() && self.mode.is_replayable() => {
                _ = session.abort().await
            }
            Err(_) => _ = session.discard().await,
        }
        ending
    }

    async fn resume(
        &self,
        mut start: Start,
        committed: &State,
        session: &mut Session,
        fingerprint: Option<String>,
    ) -> Result<Ending> {
        // The old owner may have committed since its log was read, or the draft may be gone.
        if self.overwrites_partitions() {
            let has_lost_draft =
                Note::read(&start.state)?.draft.is_some() && *session.state() != start.state;
            if has_lost_draft || session.committed_state() != *committed {
                return Ok(Ending::Again);
            }
        } else if *session.state() != start.state {
            let (state, opened_with) = (session.state().clone(), start.query.schema);
            let schema = self.open_source(&state).await?;
            start = self.plan(start.request, state, &schema).await?;
            if start.query.schema != opened_with {
                return Ok(Ending::Again);
            }
        }
        if !start.query.schema.fields().is_empty() {
            start.query.restore(&start.state)?;
        }
        let draft = fingerprint.filter(|_| start.query.is_row_wise());
        let draft =
            draft.map(|fingerprint| DraftNote { fingerprint, started: start.request.started });
        self.read(start, Some(session), draft).await
    }

    async fn read(
        &self,
        start: Start,
        mut session: Option<&mut Session>,
        draft: Option<DraftNote>,
    ) -> Result<Ending> {
        let Start { state, request, query } = start;
        let note = Note::read(&state)?;
        let mut peeked = None;
        if let Some(session) = session.as_mut().filter(|_| self.mode.is_bounded() && note.has_ended)
        {
            let next = self.peek().await?;
            if matches!(next, Next::End) {
                // The source may have learnt new names for the files that it knows.
                let position = self.with_source(|source| source.position()).await?;
                let mut state = note.with_position(&position);
                query.save(&mut state)?;
                session
                    .checkpoint(session.writer().cut(), Checkpoint::new(CheckpointKind::End, state))
                    .await?;
                return Ok(Ending::NothingNew);
            }
            self.check_more_input(&query)?;
            peeked = Some(next);
        }
        let has_totals = matches!(query.operator, Operator::Running(_));
        if has_totals && note.has_partial_totals && self.sink_options.mode.is_none() {
            return Err(Error::conflict("the running totals cover only the input of the last overwrite of partitions")
                .with_help("choose --mode overwrite to compute them over all the input, or --mode append to go on from them"));
        }
        if query.uses_arrival_time()
            && self.mode.is_bounded()
            && !self.has_warned.swap(true, std::sync::atomic::Ordering::Relaxed)
        {
            tracing::warn!(
                "there is no --event-time, so all rows have the time at which this run started"
            );
        }

        let screen = self.screen(&query.schema)?;
        let is_one_file = self.sink.as_ref().is_none_or(|sink| sink.is_single_file());
        let usual = Duration::from_secs(if is_one_file { 1 } else { 60 });
        let interval = match self.mode.is_bounded() {
            true => self.options.checkpoint_interval.filter(|_| draft.is_some()),
            false => Some(self.options.checkpoint_interval.unwrap_or(usual)),
        };
        let interval = interval.map(|interval| interval.max(Duration::from_millis(1)));
        let config = ReadConfig {
            threads: request.threads,
            on_bad_row: self.options.on_bad_row,
            is_stream: request.is_stream,
            may_widen: self.mode == JobMode::Batch && screen.is_none(),
            wait: (interval.unwrap_or(usual) / 5)
                .clamp(Duration::from_millis(1), Duration::from_millis(100)),
            delay: micros(self.options.max_delay),
            started: request.started,
            closed_until: note
                .watermark
                .value
                .filter(|_| !note.has_ended && query.uses_event_time()),
        };
        let rows_at_barrier = self.shared.update(|report| {
            report.is_caught_up = false;
            report.rows_written
        });
        self.shared.timing.lock().rows_at_barrier = rows_at_barrier;
        let output = Output::new(
            session.as_ref().map(|session| session.writer()),
            screen,
            self.shared.clone(),
        );
        let work = Work::new(
            self.source.clone(),
            output,
            self.shared.clone(),
            config,
            note.watermark,
            peeked,
        );
        let checkpoints = CheckpointLoop {
            options: &self.options,
            request,
            work: Arc::new(work),
            query: Arc::new(query),
            session,
            interval,
            is_replayable: self.mode.is_replayable() && self.sink.is_some(),
            draft,
            has_partial_totals: has_totals && self.overwrites_partitions(),
            pace: Pace::default(),
        };
        checkpoints.run().await
    }

    fn screen(&self, schema: &SchemaRef) -> Result<Option<Screen>> {
        let format = match self.sink {
            None => self.sink_options.format.clone(),
            Some(_) if self.options.print => FormatOptions::default(),
            Some(_) => return Ok(None),
        };
        let screen = Screen::new(std::io::stdout(), format, self.as_table);
        screen.set_schema(schema)?;
        Ok(Some(screen))
    }
}
