//! A job reads a [`Source`], runs a query over it and writes a [`FileSink`], exactly once.
//!
//! ```
//! use partwise::job::Job;
//! use partwise::sink::FileSink;
//! use partwise::source::FileSource;
//!
//! # #[tokio::main] async fn main() -> partwise::Result<()> {
//! # let folder = tempfile::tempdir()?;
//! # let out = folder.path();
//! let source = FileSource::builder(["examples/data/orders.csv"]).build()?;
//! let sink = FileSink::builder(out).partition_by(["country"]).build()?;
//! let job = Job::builder(source, sink).sql("SELECT * FROM input WHERE amount > 20").build()?;
//! let summary = job.run().await?;
//! assert!(summary.published.rows > 0);
//! # Ok(()) }
//! ```
//!
//! A job is a loop. Its threads read, compute and write until a checkpoint is due. They
//! then finish their chunks, and the source's position, the query's state and the rows so far are
//! committed together while reading goes on.

mod attempt;
mod bad_rows;
mod builder;
mod checkpoints;
mod handle;
mod mode;
mod options;
mod order;
mod output;
mod results;
mod state;
mod work;

use std::io::IsTerminal;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use arrow::datatypes::SchemaRef;
use datafusion::prelude::SessionContext;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

pub use self::builder::JobBuilder;
use self::checkpoints::Ending;
pub use self::handle::JobHandle;
use self::handle::JobState;
use self::mode::JobMode;
pub use self::options::{JobOptions, OnBadRow};
pub use self::state::SavedProgress;
use self::work::SharedSource;
use crate::clock::{Micros, SystemClock};
use crate::metrics::{self, Report};
use crate::query::Setup;
use crate::sink::{FileSink, SinkOptions, Summary};
use crate::source::Source;
use crate::{Error, ErrorKind, Result};

/// Each time the types widen, at least one column moves up a short ladder.
const MAX_FRESH_STARTS: u32 = 1000;

/// A source, a query and an output. Making one touches nothing.
pub struct Job {
    source: SharedSource,
    mode: JobMode,
    /// `None` if the rows are only printed.
    sink: Option<FileSink>,
    sink_options: SinkOptions,
    options: JobOptions,
    as_table: bool,
    setup: Vec<Setup>,
    shared: Arc<JobState>,
    started: Micros,
    published: Summary,
    has_opened: bool,
    has_warned: AtomicBool,
}

/// What a run of a [`Job`] did.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct JobSummary {
    /// How it ended.
    pub outcome: Outcome,
    /// What it published, what it recovered from an earlier run included.
    pub published: Summary,
    /// Its last figures.
    pub report: Report,
    /// How long it took.
    pub elapsed: Duration,
}

/// How a run ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// It reached the end of its input.
    Finished,
    /// A stream stopped cleanly, and can go on.
    Stopped,
    /// There was nothing that had not been read.
    NothingNew,
}

/// What a run would do.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct DryRun {
    /// The inputs that have something new.
    pub inputs: Vec<String>,
    /// How much, if that is known.
    pub bytes: Option<u64>,
    /// The files that its mode may delete.
    pub deletes: Vec<String>,
    /// The columns of its result.
    pub schema: SchemaRef,
}

impl<S: Source + 'static> From<S> for Box<dyn Source> {
    fn from(source: S) -> Self {
        Box::new(source)
    }
}

impl Job {
    /// A job into `sink`, whose options also give the job's name, mode, zone, memory and threads.
    pub fn new(
        source: impl Into<Box<dyn Source>>,
        mut sink: FileSink,
        mut options: JobOptions,
    ) -> Self {
        // The query gives each row its time, also where it leaves that column out.
        options.event_time = options.event_time.or(sink.event_time.take());
        Self::with_output(source.into(), sink.options().clone(), Some(sink), options)
    }

    /// A job that prints its rows and keeps no state: a table on a terminal, else CSV, unless
    /// `output` names a format.
    pub fn printing(
        source: impl Into<Box<dyn Source>>,
        output: SinkOptions,
        options: JobOptions,
    ) -> Self {
        Self::with_output(source.into(), output, None, options)
    }

    fn with_output(
        mut source: Box<dyn Source>,
        sink_options: SinkOptions,
        sink: Option<FileSink>,
        options: JobOptions,
    ) -> Self {
        if sink.is_none() || options.print {
            // What has been printed cannot be taken back to start again with wider types.
            source.settle_types();
        }
        let clock =
            sink.as_ref().map_or_else(|| Arc::new(SystemClock) as _, |sink| sink.clock().clone());
        let shared = JobState::new(clock, sink.as_ref().map(|sink| sink.stats().clone()));
        Self {
            mode: JobMode::of(&*source),
            source: Arc::new(Mutex::new(source)),
            as_table: std::io::stdout().is_terminal()
                && (sink.is_some() || sink_options.format.format.is_none()),
            sink,
            sink_options,
            options,
            setup: Vec::new(),
            started: shared.clock.now(),
            shared,
            published: Summary::default(),
            has_opened: false,
            has_warned: AtomicBool::new(false),
        }
    }

    /// Calls `setup` on each session in which the query is planned, to register your own functions,
    /// or tables that a bounded query joins.
    #[must_use]
    pub fn with_setup(
        mut self,
        setup: impl Fn(&SessionContext) -> datafusion::error::Result<()> + Send + Sync + 'static,
    ) -> Self {
        self.setup.push(Arc::new(setup));
        self
    }

    /// A handle by which to watch and stop the job while it runs.
    pub fn handle(&self) -> JobHandle {
        JobHandle(self.shared.clone())
    }

    /// Plans the job and says what it would read and delete. It writes nothing.
    pub async fn dry_run(self) -> Result<DryRun> {
        self.boxed_dry_run().await
    }

    // Behind a box, the future is compiled here once, and not again in each crate that awaits it.
    #[inline(never)]
    fn boxed_dry_run(&self) -> BoxFuture<'_, Result<DryRun>> {
        Box::pin(self.look_ahead())
    }

    /// Runs the job from its last checkpoint until its input ends or it is stopped. After a transient
    /// error it starts again by itself.
    ///
    /// Dropping the future is like a crash: nothing more is committed.
    pub async fn run(self) -> Result<JobSummary> {
        self.boxed_run().await
    }

    #[inline(never)]
    fn boxed_run(self) -> BoxFuture<'static, Result<JobSummary>> {
        Box::pin(self.run_to_end())
    }

    async fn run_to_end(mut self) -> Result<JobSummary> {
        let began = Instant::now();
        self.started = self.shared.clock.now();
        let _server = self.serve_metrics().await?;
        let outcome = self.attempts().await.map_err(|error| self.reassure(error))?;
        let (published, report) = (self.published, self.shared.report());
        Ok(JobSummary { outcome, published, report, elapsed: began.elapsed() })
    }

    async fn attempts(&mut self) -> Result<Outcome> {
        let (mut faults, mut fresh_starts) = (0, 0);
        loop {
            let before = self.shared.report();
            let error = match self.attempt().await {
                Ok(Ending::Finished) => return Ok(Outcome::Finished),
                Ok(Ending::Stopped) => return Ok(Outcome::Stopped),
                Ok(Ending::NothingNew) => return Ok(Outcome::NothingNew),
                Ok(Ending::Again) if fresh_starts < MAX_FRESH_STARTS => {
                    fresh_starts += 1;
                    self.shared.update(|report| *report = before);
                    continue;
                }
                Ok(Ending::Again) => Error::bad_input("the input's types keep changing")
                    .with_help("give them with --schema"),
                Err(error) => error,
            };
            // A stream's first checkpoint only confirms where it stands, and a draft that is not
            // taken up is no progress.
            if !self.mode.is_bounded() && self.shared.report().checkpoints > before.checkpoints + 1
            {
                faults = 0;
            }
            // A job that has never been able to start is more likely mistyped than unlucky.
            let may_restart = error.is_transient() && self.has_opened && self.mode.is_replayable();
            if !may_restart || faults >= self.options.restart_attempts || self.shared.is_stopping()
            {
                return Err(error);
            }
            faults += 1;
            self.shared.update(|report| report.restarts += 1);
            let (delay, most) = (self.options.restart_delay, self.options.restart_attempts);
            tracing::warn!(
                "{}; starting again in {} ({faults} of {most})",
                error.message(),
                humantime::format_duration(delay)
            );
            let stopped = async {
                while !self.shared.is_stopping() {
                    self.shared.wake.notified().await;
                }
            };
            if tokio::time::timeout(delay, stopped).await.is_ok() {
                return Err(error);
            }
        }
    }

    /// Says what became of a bounded job's rows, where that is certain.
    fn reassure(&self, error: Error) -> Error {
        let is_certain = error.kind() == ErrorKind::BadInput
            || error.cause::<checkpoints::Interrupted>().is_some();
        if !(is_certain
            && self.mode.is_bounded()
            && self.sink.is_some()
            && self.published.parts == 0)
        {
            return error;
        }
        let help = error.help().map_or(String::new(), |help| format!("; {help}"));
        error.with_help(format!("nothing was published{help}"))
    }

    /// The server runs until the returned set is dropped.
    async fn serve_metrics(&self) -> Result<JoinSet<()>> {
        let mut server = JoinSet::new();
        if let Some(given) = &self.options.metrics {
            let address = match given.trim_start_matches(':').parse::<u16>() {
                Ok(port) => format!("127.0.0.1:{port}"),
                Err(_) => given.clone(),
            };
            let listener = TcpListener::bind(&address).await.map_err(|error| {
                let is_mistyped = error.kind() == std::io::ErrorKind::InvalidInput;
                let kind = if is_mistyped { ErrorKind::BadConfig } else { ErrorKind::Unavailable };
                Error::wrap(kind, error)
                    .context(format!("--metrics {given}"))
                    .with_help("give a free HOST:PORT, such as 127.0.0.1:9464")
            })?;
            tracing::info!("metrics are at http://{}/metrics", listener.local_addr()?);
            let (handle, name) = (self.handle(), self.sink_options.job.clone());
            server.spawn(metrics::serve(listener, move || handle.report().to_prometheus(&name)));
        }
        Ok(server)
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.shared.waiters.lock().take();
    }
}

impl std::fmt::Debug for Job {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Job")
            .field("sink", &self.sink)
            .field("options", &self.options)
            .finish_non_exhaustive()
    }
}
