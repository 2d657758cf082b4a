//! The client's share of the commit: take the log, run the tasks, commit once.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use ballista_core::execution_plans::execute_physical_plan;
use ballista_core::extension::SessionConfigExt;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::DataFrame;
use datafusion_proto::protobuf::PhysicalPlanNode;
use futures::TryStreamExt;
use partwise::arrow::datatypes::Schema;
use partwise::sink::{Committable, Mode, Opening, Summary};
use partwise::{Error, Result};

use crate::codec::Codec;
use crate::fault::Fault;
use crate::operator::{PartwiseExec, Work};
use crate::stage::{Stage, newest_entry};
use crate::{Input, Output, names, query};

/// A job commits once, under this id. A log that has it says that the job is done.
const COMMIT: u64 = 1;

const DEFAULT_PORT: u16 = 50050;
const RESTART_DELAY: Duration = Duration::from_secs(3);

type Identity = BTreeMap<String, String>;

/// A Ballista scheduler, and how to use it. Making one connects to nothing.
#[derive(Debug, Clone)]
pub struct Cluster {
    scheduler: String,
    partitions: usize,
    restart_attempts: u32,
}

impl Cluster {
    /// The scheduler at `HOST`, `HOST:PORT` or `df://HOST:PORT`. The default port is 50050.
    pub fn new(scheduler: &str) -> Result<Self> {
        let url = url::Url::parse(&format!("df://{}", scheduler.trim_start_matches("df://")));
        let address = url.ok().filter(|url| url.path().len() <= 1).and_then(|url| {
            Some(format!("{}:{}", url.host_str()?, url.port().unwrap_or(DEFAULT_PORT)))
        });
        let scheduler =
            address.ok_or_else(|| Error::bad_config("give the scheduler as HOST:PORT"))?;
        Ok(Self { scheduler, partitions: 16, restart_attempts: 3 })
    }

    /// Cuts each stage into this many tasks at most. The default is 16.
    #[must_use]
    pub fn with_partitions(self, partitions: NonZeroUsize) -> Self {
        Self { partitions: partitions.get(), ..self }
    }

    /// Starts again this often after a transient error that Ballista gave up on. The default is 3.
    #[must_use]
    pub fn with_restart_attempts(self, restart_attempts: u32) -> Self {
        Self { restart_attempts, ..self }
    }

    /// Writes all rows of `input`, or the result of `sql` over the table `input`, exactly once.
    ///
    /// After any failure, the same call finishes the job. Once it is finished, the same call does
    /// nothing, and one with other files or another query needs a `mode` that overwrites or a new
    /// `job`. The summary tells what this call published.
    pub async fn run(&self, input: &Input, sql: Option<&str>, output: &Output) -> Result<Summary> {
        let mut table = input.open(output, false).await?;
        let (sql, mut is_settled) = (sql.unwrap_or("SELECT * FROM input"), false);
        loop {
            let (columns, files) = (table.columns(), table.identity.clone());
            let context = query::context(self.partitions).map_err(local)?;
            let hidden = table.metadata_columns.clone();
            let rows = context.read_table(Arc::new(table)).map_err(local)?;
            let (plan, text) = names::query(&context, rows, &hidden, sql).await.map_err(local)?;
            let identity = [("input".into(), files), ("query".into(), text)].into();
            let fault = match self.commit(&context.state(), plan, identity, output).await {
                Err(fault) if fault.doubts_columns && !is_settled => fault,
                done => return done.map_err(|fault| fault.error),
            };
            tracing::warn!(
                "{}; reading all the input here, to see whether other types hold it",
                fault.error.message()
            );
            (table, is_settled) = (input.open(output, true).await?, true);
            if table.columns() == columns {
                return Err(fault.error);
            }
        }
    }

    /// Writes the result of `frame` exactly once, as [`run`](Self::run) does.
    ///
    /// `version` stands for the data and the query, such as `orders of 2027-01-02`: a job that has
    /// finished with the same one is not run again. DataFusion's CSV and JSON scans are refused,
    /// because they can change values.
    pub async fn write(&self, frame: DataFrame, version: &str, output: &Output) -> Result<Summary> {
        let state = query::context(self.partitions).map_err(local)?.state();
        let identity = [("input".into(), version.into())].into();
        let written = self.commit(&state, frame.into_unoptimized_plan(), identity, output).await;
        written.map_err(|fault| fault.error)
    }

    async fn commit(
        &self,
        state: &SessionState,
        plan: LogicalPlan,
        mut identity: Identity,
        output: &Output,
    ) -> Result<Summary, Fault> {
        identity.insert("output options".into(), output.identity());
        let rows = query::operators(state, &output.timed(state, plan)?).await?;
        let rows = output.gathered(state, rows)?;
        let mut restarts = 0;
        loop {
            match self.attempt(state, rows.clone(), identity.clone(), output).await {
                Err(fault) if fault.error.is_transient() && restarts < self.restart_attempts => {
                    tracing::warn!("{}; starting again", fault.error.message());
                    restarts += 1;
                    tokio::time::sleep(RESTART_DELAY).await;
                }
                done => return done,
            }
        }
    }

    async fn attempt(
        &self,
        state: &SessionState,
        rows: Arc<dyn ExecutionPlan>,
        identity: Identity,
        output: &Output,
    ) -> Result<Summary, Fault> {
        // A finished job may have widened the types that this run has only sampled.
        let schema = match is_committed(output, &identity).await? {
            true => Arc::new(Schema::empty()),
            false => rows.schema(),
        };
        let mut opening = Opening::default();
        opening.identity = identity;
        let mut committer = output.sink.committer(schema, opening).await?;
        committer.recover(Vec::new()).await?;
        if committer.last_checkpoint_id().is_some() {
            return Ok(committer.finish(COMMIT, Vec::new()).await?);
        }
        match self.stage(state, rows, output, committer.epoch()).await {
            Ok(committables) => Ok(committer.finish(COMMIT, committables).await?),
            Err(fault) => {
                // What this fails to delete stays hidden until the next run does.
                let _ = committer.abort().await;
                Err(fault)
            }
        }
    }

    /// Runs the tasks. Ballista returns the rows of one successful attempt at each.
    async fn stage(
        &self,
        state: &SessionState,
        rows: Arc<dyn ExecutionPlan>,
        output: &Output,
        epoch: u64,
    ) -> Result<Vec<Committable>, Fault> {
        let stage = Stage {
            output: output.location.clone(),
            options: output.executor_options().await?,
            epoch,
            checkpoint: newest_entry(&output.sink).await?.unwrap_or(epoch),
        };
        let plan = PartwiseExec::plan(Work::Stage(stage), rows, Stage::schema(), Vec::new());
        let config = state.config().clone().with_ballista_job_name(&output.sink.options().job);
        let job = async {
            let (url, session) = (format!("http://{}", self.scheduler), state.session_id().into());
            let (ballista, codec) = (config.ballista_config(), Codec::default());
            execute_physical_plan::<PhysicalPlanNode>(url, &ballista, plan, &codec, session, config)
                .await?
                .try_collect::<Vec<_>>()
                .await
        };
        let batches = job.await.map_err(|error| Fault::of_job(&error, &self.scheduler))?;
        Ok(Stage::committables(&batches)?)
    }
}

/// Whether this very job has committed. Another job under its name is an error.
async fn is_committed(output: &Output, identity: &Identity) -> Result<bool> {
    let options = output.sink.options();
    let overwrites = options.mode.is_some_and(|mode| mode != Mode::Append);
    let Some(committed) = output.sink.saved().await?.committed.filter(|_| !overwrites) else {
        return Ok(false);
    };
    let (old, new) = (&committed.identity, identity);
    let Some(key) = new.keys().chain(old.keys()).find(|key| old.get(*key) != new.get(*key)) else {
        return Ok(true);
    };
    let [old, new] = [old, new].map(|identity| identity.get(key).map_or("", String::as_str));
    Err(Error::conflict(format!(
        "job {:?} at {} has run before, when its {key} was `{old}` and not `{new}`",
        options.job, output.location
    ))
    .with_help(
        "--mode overwrite starts afresh; to add rows, give only the new files and a new --job",
    ))
}

fn local(error: datafusion::error::DataFusionError) -> Error {
    Fault::from(error).error
}
