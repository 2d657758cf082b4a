//! The row-wise parts of a plan, run on one batch at a time on the caller's thread.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, UInt32Array};
use arrow::compute::{FilterBuilder, concat_batches, take};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::DFSchema;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::execution::{SessionState, TaskContext};
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{LogicalPlan, Unnest};
use datafusion::physical_expr::{PhysicalExprRef, create_physical_expr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::unnest::{ListUnnest, UnnestExec};
use datafusion::prelude::Expr;
use futures::TryStreamExt;

use crate::Result;
use crate::fit::{self, cast, nullable};

/// Rows on their way through a query, with what is known of each beside its columns.
#[derive(Clone)]
pub(crate) struct Rows {
    pub batch: RecordBatch,
    /// The first row's place in its chunk, while no row has been dropped or repeated.
    first: usize,
    /// Each row's place after that.
    places: Option<UInt32Array>,
    /// The event time, where the job has a use for it.
    pub time: Option<Int64Array>,
    /// The start and end of the row's window.
    pub window: Option<[Int64Array; 2]>,
}

impl Rows {
    pub fn new(batch: RecordBatch) -> Self {
        Self { batch, first: 0, places: None, time: None, window: None }
    }

    pub fn len(&self) -> usize {
        self.batch.num_rows()
    }

    /// Which row of the chunk this one came from.
    pub fn place(&self, row: usize) -> usize {
        self.places.as_ref().map_or(self.first + row, |places| places.value(row) as usize)
    }

    pub fn slice(&self, from: usize, len: usize) -> Self {
        Self {
            batch: self.batch.slice(from, len),
            first: self.first + from,
            places: self.places.as_ref().map(|places| places.slice(from, len)),
            time: self.time.as_ref().map(|time| time.slice(from, len)),
            window: self.window.as_ref().map(|w| w.each_ref().map(|edge| edge.slice(from, len))),
        }
    }

    /// The rows of `batch`, each of which came from the row of this one that `rows` names.
    pub(super) fn derive(&self, batch: RecordBatch, rows: &UInt32Array) -> Result<Self> {
        let pick = |values: &Int64Array| -> Result<Int64Array> {
            Ok(take(values, rows, None)?.as_primitive().clone())
        };
        Ok(Self {
            batch,
            first: 0,
            places: Some(rows.unary(|row| self.place(row as usize) as u32)),
            time: self.time.as_ref().map(pick).transpose()?,
            window: match &self.window {
                Some([start, end]) => Some([pick(start)?, pick(end)?]),
                None => None,
            },
        })
    }

    pub(super) fn filter(self, keep: &BooleanArray) -> Result<Self> {
        if keep.true_count() == self.len() {
            return Ok(self);
        }
        let keep = FilterBuilder::new(keep).optimize().build();
        let rows = keep.filter(&UInt32Array::from_iter_values(0..self.len() as u32))?;
        self.derive(keep.filter_record_batch(&self.batch)?, rows.as_primitive())
    }
}

enum Step {
    Filter(PhysicalExprRef),
    Project(Vec<PhysicalExprRef>, SchemaRef),
    Unnest(Unnest, Arc<TaskContext>),
}

/// Filters, projections and `unnest`s, in order.
#[derive(Default)]
pub(super) struct Steps(Vec<Step>);

impl Steps {
    /// Compiles nodes that are listed from the bottom up.
    pub fn new(nodes: &[&LogicalPlan], state: &SessionState) -> Result<Self> {
        let mut steps = Vec::new();
        for node in nodes {
            steps.push(match node {
                LogicalPlan::Filter(filter) => {
                    Step::Filter(compile(&filter.predicate, filter.input.schema(), state)?)
                }
                LogicalPlan::Projection(node) => {
                    let columns = node.expr.iter().map(|e| compile(e, node.input.schema(), state));
                    Step::Project(columns.collect::<Result<_>>()?, nullable(node.schema.as_arrow()))
                }
                LogicalPlan::Unnest(unnest) => Step::Unnest(unnest.clone(), state.task_ctx()),
                _ => continue,
            });
        }
        Ok(Self(steps))
    }

    pub fn run(&self, mut rows: Rows) -> Result<Rows> {
        for step in &self.0 {
            match step {
                Step::Filter(predicate) => {
                    let keep = cast(&evaluate(predicate, &rows.batch)?, &DataType::Boolean)?;
                    rows = rows.filter(keep.as_boolean())?;
                }
                Step::Project(columns, schema) => {
                    rows.batch =
                        fit::unnamed(schema, evaluate_all(columns, &rows.batch)?, rows.len())?;
                }
                Step::Unnest(node, context) => rows = unnest(node, &rows, context)?,
            }
        }
        Ok(rows)
    }
}

/// Runs DataFusion's operator, with one more column that numbers the rows.
fn unnest(node: &Unnest, rows: &Rows, context: &Arc<TaskContext>) -> Result<Rows> {
    let number = Field::new("row number", DataType::UInt32, true);
    let numbers = Arc::new(UInt32Array::from_iter_values(0..rows.len() as u32));
    let batch = with_column(&rows.batch, number.clone(), numbers)?;
    let input = MemorySourceConfig::try_new_exec(&[vec![batch.clone()]], batch.schema(), None)?;
    let lists = node.list_type_columns.iter();
    let lists =
        lists.map(|(index, list)| ListUnnest { index_in_input_schema: *index, depth: list.depth });
    let schema = with_field(&nullable(node.schema.as_arrow()), number);
    let structs = node.struct_type_columns.clone();
    let plan =
        UnnestExec::new(input, lists.collect(), structs, schema.clone(), node.options.clone())?;
    let batches: Vec<_> =
        futures::executor::block_on(plan.execute(0, context.clone())?.try_collect())?;
    let mut batch = concat_batches(&schema, &batches)?;
    let numbers = batch.remove_column(batch.num_columns() - 1);
    rows.derive(batch, numbers.as_primitive())
}

/// Compiles an expression of a plan that has been optimised.
pub(super) fn compile(
    expr: &Expr,
    input: &DFSchema,
    state: &SessionState,
) -> Result<PhysicalExprRef> {
    let context = PhysicalPlanningContext::default();
    Ok(create_physical_expr(expr, input, state.execution_props(), &context)?)
}

pub(super) fn evaluate(expr: &PhysicalExprRef, batch: &RecordBatch) -> Result<ArrayRef> {
    Ok(expr.evaluate(batch)?.into_array(batch.num_rows())?)
}

pub(super) fn evaluate_all(
    exprs: &[PhysicalExprRef],
    batch: &RecordBatch,
) -> Result<Vec<ArrayRef>> {
    exprs.iter().map(|expr| evaluate(expr, batch)).collect()
}

pub(super) fn with_field(schema: &Schema, field: Field) -> SchemaRef {
    let fields = schema.fields().iter().cloned().chain([Arc::new(field)]);
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

pub(super) fn with_column(
    batch: &RecordBatch,
    field: Field,
    column: ArrayRef,
) -> Result<RecordBatch> {
    let columns = batch.columns().iter().cloned().chain([column]).collect();
    Ok(RecordBatch::try_new(with_field(batch.schema_ref(), field), columns)?)
}
