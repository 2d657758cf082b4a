//! Where a job's rows go, and which of them should meet in one task.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result as DfResult;
use datafusion::execution::SessionState;
use datafusion::functions::expr_fn::date_trunc;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{ExecutionPlan, Partitioning};
use datafusion::prelude::{Expr, ident, lit};
use partwise::partition::{TIME_COLUMN, TimeBuckets};
use partwise::sink::{FileSink, SinkOptions};
use partwise::store::Store;
use partwise::table::event_time;
use partwise::{Error, Result};

use crate::{Pairs, pairs};

/// Options that may hold secrets, and that executors can do without.
const WITHHELD: [&str; 5] = ["store-option", "metastore", "table", "catalog", "catalog-option"];

/// The starts of the options' names that decide what the directories and files hold.
const SHAPING: [&str; 5] = ["partition-by", "time-zone", "format", "compat", "output-"];

/// A directory that the client and all executors can reach, and how to write it.
#[derive(Debug, Clone)]
pub struct Output {
    pub(crate) sink: FileSink,
    /// The location and the options as executors get them.
    pub(crate) location: String,
    pub(crate) options: Pairs,
    event_time: Option<String>,
}

impl Output {
    /// An output with the command's options, such as `("partition-by", "country")`.
    ///
    /// `store-option` serves the client only. Each executor has its own.
    pub fn new(
        location: &str,
        options: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
    ) -> Result<Self> {
        let mut options = pairs(options);
        let parsed = SinkOptions::from_pairs(options.iter().cloned())?;
        if location == "-" {
            return Err(Error::bad_config("a cluster cannot write to stdout")
                .with_help("give a directory that all executors can reach"));
        }
        if parsed.accept_change {
            return Err(Error::bad_config("a job on a cluster has no positions to go on from")
                .with_help("in place of --accept-change, give --mode overwrite or a new --job"));
        }
        options.retain(|(name, _)| !WITHHELD.contains(&name.as_str()));
        for (_, state) in options.iter_mut().filter(|(name, _)| name == "state") {
            *state = absolute(&Store::open(state, &parsed.store_options)?);
        }
        let sink = FileSink::new(location, parsed)?;
        sink.check()?;
        Ok(Self { location: absolute(sink.store()), sink, options, event_time: None })
    }

    /// Takes each row's time for `partition-by-time` from this SQL expression over the result's
    /// columns. Without one, it is the start of the run.
    #[must_use]
    pub fn with_event_time(self, expression: impl Into<String>) -> Self {
        Self { event_time: Some(expression.into()), ..self }
    }

    /// The options for executors, with the format and the partitioning that the output has now.
    pub(crate) async fn executor_options(&self) -> Result<Pairs> {
        let (adopted, mut options) = (self.sink.adopt_table().await?, self.options.clone());
        options.retain(|(name, _)| name != "table-format" && name != "partition-by");
        options.push(("table-format".into(), adopted.table_format().await?.to_string()));
        options.extend(
            adopted.options().partition_by.iter().map(|term| ("partition-by".into(), term.clone())),
        );
        Ok(options)
    }

    /// What a finished job must have been written with, for a new run to have nothing to do.
    pub(crate) fn identity(&self) -> String {
        let mut shaping = BTreeMap::<&str, Vec<&str>>::new();
        let options = self.options.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        for (name, value) in options {
            if SHAPING.iter().any(|start| name.starts_with(start)) {
                shaping.entry(name).or_default().push(value);
            }
        }
        shaping.extend(self.event_time.as_deref().map(|time| ("event-time", vec![time])));
        let words = shaping.iter().map(|(name, values)| format!("--{name} {}", values.join(",")));
        words.collect::<Vec<_>>().join(" ")
    }

    /// Adds the column from which the sink takes each row's time, if it needs one.
    pub(crate) fn timed(&self, state: &SessionState, plan: LogicalPlan) -> DfResult<LogicalPlan> {
        if !self.sink.needs_time() {
            return Ok(plan);
        }
        let time = match &self.event_time {
            Some(sql) => event_time(sql, plan.schema(), Some(state))?,
            // The executors' own clocks would scatter one run over several directories.
            None => {
                tracing::warn!("there is no --event-time, so all rows get the run's start");
                let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
                let now = i64::try_from(now.as_micros()).ok();
                lit(ScalarValue::TimestampMicrosecond(now, Some("UTC".into())))
            }
        };
        let columns = plan.schema().columns().into_iter().map(Expr::Column);
        LogicalPlanBuilder::from(plan).project(columns.chain([time.alias(TIME_COLUMN)]))?.build()
    }

    /// Sends the rows of a directory to one task, so that it gets few files.
    pub(crate) fn gathered(
        &self,
        state: &SessionState,
        rows: Arc<dyn ExecutionPlan>,
    ) -> DfResult<Arc<dyn ExecutionPlan>> {
        let (options, schema) = (self.sink.options(), rows.schema());
        // The sink refuses a name that fits no column or several, in its own words.
        let is_key = |column: &str| {
            let is_it = |name: &String| name.trim().trim_matches('"').to_lowercase() == column;
            options.partition_by.iter().any(is_it)
        };
        let keys = schema.fields().iter().filter(|field| is_key(&field.name().to_lowercase()));
        let mut keys: Vec<Expr> = keys.map(|field| ident(field.name())).collect();
        if self.sink.needs_time() && self.event_time.is_some() {
            let unit = match &options.partition_by_time {
                Some(TimeBuckets::Hour) => "hour",
                Some(TimeBuckets::Pattern(pattern)) if pattern.contains("%H") => "hour",
                _ => "day",
            };
            keys.push(date_trunc(lit(unit), ident(TIME_COLUMN)));
        }
        // One partition is in one task already, and may be sorted.
        if keys.is_empty() || rows.properties().partitioning.partition_count() == 1 {
            return Ok(rows);
        }
        let schema = DFSchema::try_from(schema)?;
        let keys = keys.into_iter().map(|key| state.create_physical_expr(key, &schema));
        let tasks = state.config().target_partitions();
        let partitioning = Partitioning::Hash(keys.collect::<DfResult<_>>()?, tasks);
        Ok(Arc::new(RepartitionExec::try_new(rows, partitioning)?))
    }
}

/// A location that means the same in any working directory.
fn absolute(store: &Store) -> String {
    store.local_path().map_or_else(|| store.url().into(), |path| path.display().to_string())
}
