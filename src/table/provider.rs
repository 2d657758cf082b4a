//! An output as a table that can be written and read.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::DFSchema;
use datafusion::error::DataFusionError;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};

use super::insert::InsertExec;
use super::scan::ScanRequest;
use super::write::Insert;
use super::{layout, own_scans};
use crate::catalog::Storage;
use crate::options::column_index;
use crate::query::event_time;
use crate::sink::{Cadence, FileSink, Mode};
use crate::{Error, Result};

/// A [`FileSink`] as a table, for `SessionContext::register_table`.
///
/// Each `INSERT` is a job of its own. With a bounded input it publishes all its rows or none. With
/// an unbounded one it commits at each [checkpoint interval](Self::with_checkpoint_interval), until
/// its result stream is dropped. Each `SELECT` lists the finished parts afresh.
#[derive(Clone)]
pub struct SinkTable {
    sink: FileSink,
    schema: SchemaRef,
    event_time: Option<String>,
    pub(super) cadence: Cadence,
    pub(super) defaults: HashMap<String, Expr>,
}

impl SinkTable {
    /// A table with these columns, in this order. They include those in `partition_by`.
    pub fn new(sink: FileSink, schema: SchemaRef) -> Result<Self> {
        if sink.is_single_file() {
            return Err(Error::bad_config(format!("{} is one file", sink.store().url()))
                .with_help("a table is a directory: give a location with no file suffix"));
        }
        // What cannot be stored is refused now, not at the first INSERT.
        sink.describe(&schema)?;
        let (event_time, cadence) = (sink.event_time.clone(), Cadence::default());
        Ok(Self { sink, schema, event_time, cadence, defaults: HashMap::new() })
    }

    /// The table that the sink's output already holds: its stored columns, then those that name
    /// its directories. The format and the partitioning are also taken from the output.
    pub async fn open(sink: FileSink) -> Result<Self> {
        let mut sink = sink.adopt_table().await?;
        let Some(stored) = sink.table().await? else {
            let problem = format!("partwise has written nothing to {} yet", sink.store().url());
            return Err(Error::bad_config(problem).with_help(
                "check the location, or list the columns: CREATE EXTERNAL TABLE t (id BIGINT, ...)",
            ));
        };
        let schema = layout::adopt(&stored, sink.options_mut());
        Self::new(sink, schema)
    }

    /// The column or SQL expression that gives each row's time, for time partitions. Without it,
    /// that is the time of arrival.
    #[must_use]
    pub fn with_event_time(mut self, expression: impl Into<String>) -> Self {
        self.event_time = Some(expression.into());
        self
    }

    /// How often an unbounded `INSERT` commits. The default is a minute.
    #[must_use]
    pub fn with_checkpoint_interval(mut self, interval: Duration) -> Self {
        self.cadence.interval = interval;
        self
    }

    /// How far out of order an unbounded input may be, before a time partition counts as
    /// complete. The default is a minute.
    #[must_use]
    pub fn with_max_delay(mut self, delay: Duration) -> Self {
        self.cadence.max_delay = delay;
        self
    }

    /// What the statement may delete. `INSERT INTO` never does, whatever the options say.
    fn mode(&self, operation: InsertOp, is_unbounded: bool) -> Result<Mode> {
        match (operation, self.sink.options().mode) {
            (InsertOp::Append, _) => Ok(Mode::Append),
            (InsertOp::Replace, _) => Err(Error::bad_config("a partwise table has no keys")
                .with_help("in place of REPLACE INTO, use INSERT INTO or INSERT OVERWRITE")),
            _ if is_unbounded => {
                Err(Error::bad_config("INSERT OVERWRITE needs an input that ends")
                    .with_help("use INSERT INTO for an unbounded input"))
            }
            (_, Some(Mode::OverwritePartitions)) => Ok(Mode::OverwritePartitions),
            _ => Ok(Mode::Overwrite),
        }
    }

    /// Refuses an input with other columns before anything is written. SQL has already lined them up,
    /// but `DataFrame::write_table` passes its columns as they are.
    fn check_columns(&self, input: &Schema) -> Result<()> {
        for field in self.schema.fields() {
            let (name, wanted) = (field.name(), field.data_type());
            let given = input.field(column_index(input, name)?).data_type();
            let is_same = DFSchema::datatype_is_logically_equal(given, wanted);
            if !(is_same || given.is_null() || (given.is_nested() && wanted.is_nested())) {
                let problem = format!("column {name:?} is {given}, and the table's is {wanted}");
                return Err(
                    Error::bad_config(problem).with_help("cast the column before writing it")
                );
            }
        }
        match input.fields().iter().find(|field| column_index(&self.schema, field.name()).is_err())
        {
            None => Ok(()),
            Some(extra) => {
                Err(Error::bad_config(format!("the table has no column {:?}", extra.name()))
                    .with_help("drop the column, or add it to the table's columns"))
            }
        }
    }

    async fn plan_insert(
        &self,
        state: &dyn Session,
        input: &Arc<dyn ExecutionPlan>,
        operation: InsertOp,
    ) -> Result<Insert> {
        let mode = self.mode(operation, input.boundedness().is_unbounded())?;
        let mut sink = self.sink.clone();
        sink.options_mut().mode = Some(mode);
        let mut sink = sink.adopt_table().await?;
        let (mut declared, mut schema) = (self.schema.clone(), self.schema.clone());
        if let Some(stored) = sink.table().await? {
            if mode != Mode::Overwrite && matches!(stored.storage, Storage::Csv { .. }) {
                declared = layout::in_stored_order(&declared, &stored);
            }
            schema = layout::named_as_stored(&declared, &stored);
            if mode != Mode::Overwrite {
                layout::adopt_encoding(&stored, sink.options_mut());
                sink.check_fits(&schema, &stored)?;
            }
        }
        self.check_columns(&input.schema())?;
        let time = self.event_time.as_deref().filter(|_| sink.needs_time());
        let time = time.map(|text| plan_event_time(state, &declared, text)).transpose();
        Ok(Insert { event_time: time?, cadence: self.cadence, sink, schema })
    }
}

fn plan_event_time(
    state: &dyn Session,
    columns: &SchemaRef,
    text: &str,
) -> Result<Arc<dyn PhysicalExpr>> {
    let schema = DFSchema::try_from(columns.clone())?;
    let time = event_time(text, &schema, state.as_any().downcast_ref())?;
    Ok(state.create_physical_expr(time, &schema)?)
}

impl fmt::Debug for SinkTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SinkTable").field(&self.sink.store().url()).finish()
    }
}

#[async_trait]
impl TableProvider for SinkTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn get_column_default(&self, column: &str) -> Option<&Expr> {
        self.defaults.get(column)
    }

    /// Filters only spare directories. DataFusion still applies them to the rows.
    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>, DataFusionError> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&[usize]>,
        filters: &[Expr],
        _limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>, DataFusionError> {
        let scan = ScanRequest {
            sink: self.sink.clone(),
            schema: self.schema.clone(),
            projection: projection
                .map_or_else(|| (0..self.schema.fields().len()).collect(), Vec::from),
            filters: filters.into(),
        };
        let plan = scan.plan(state, None).await?;
        Ok(own_scans::remember(plan, scan))
    }

    async fn insert_into(
        &self,
        state: &dyn Session,
        input: Arc<dyn ExecutionPlan>,
        operation: InsertOp,
    ) -> Result<Arc<dyn ExecutionPlan>, DataFusionError> {
        let mut insert = self.plan_insert(state, &input, operation).await?;
        let input = match operation {
            InsertOp::Overwrite => own_scans::pin_to_snapshot(state, input, &mut insert).await?,
            _ => input,
        };
        Ok(Arc::new(InsertExec::new(input, insert)))
    }
}
