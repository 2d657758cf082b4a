//! SQL that means on a cluster what it means on one machine.

// partwise's own source, compiled here against Ballista's version of DataFusion.
#[path = "../../src/query/overflow.rs"]
mod overflow;

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Schema};
use ballista_core::config::BALLISTA_SCHEDULER_MAX_PARTITIONS_PER_TASK;
use ballista_core::utils::{default_config_producer, default_session_builder};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{not_impl_err, plan_err};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{LogicalPlan, Operator, ScalarUDF};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::placeholder_row::PlaceholderRowExec;
use datafusion::prelude::{Expr, SQLOptions, SessionContext, lit};

use self::overflow::{Check, CheckOverflow, Checked};

/// A session that plans as Ballista's scheduler would, and whose integers never wrap around.
pub fn context(partitions: usize) -> Result<SessionContext> {
    let config = default_config_producer().with_target_partitions(partitions);
    // An executor takes one core for a task, however many partitions that has.
    let config = config.set_usize(BALLISTA_SCHEDULER_MAX_PARTITIONS_PER_TASK, 1);
    let state = default_session_builder(config.with_information_schema(false))?;
    let context = SessionContext::new_with_state(state);
    context.add_analyzer_rule(Arc::new(CheckOverflow));
    Ok(context)
}

/// Plans the operators, and refuses what a cluster would get wrong without a word.
pub async fn operators(state: &SessionState, plan: &LogicalPlan) -> Result<Arc<dyn ExecutionPlan>> {
    let only_queries = SQLOptions::new().with_allow_ddl(false).with_allow_dml(false);
    only_queries.with_allow_statements(false).verify_plan(plan)?;
    plan.apply_with_subqueries(|node| node.apply_expressions(|e| e.apply(refuse_arrival_order)))?;
    let operators = state.create_physical_plan(plan).await?;
    operators.apply(refuse_unsafe_leaf)?;
    Ok(operators.transform_up(constant_as_table)?.data)
}

/// Ballista swaps a constant leaf for a table in the tasks of a `UNION` that do not read it. Their
/// metrics then differ, so its scheduler drops their results and waits for ever.
fn constant_as_table(node: Arc<dyn ExecutionPlan>) -> Result<Transformed<Arc<dyn ExecutionPlan>>> {
    let (schema, batches) = if node.is::<PlaceholderRowExec>() {
        let (schema, one_row) = (Arc::new(Schema::empty()), RecordBatchOptions::new());
        let one_row = one_row.with_row_count(Some(1));
        (schema.clone(), vec![RecordBatch::try_new_with_options(schema, Vec::new(), &one_row)?])
    } else if node.is::<EmptyExec>() {
        (node.schema(), Vec::new())
    } else {
        return Ok(Transformed::no(node));
    };
    let partitions = vec![batches; node.properties().partitioning.partition_count()];
    let table: Arc<dyn ExecutionPlan> =
        MemorySourceConfig::try_new_exec(&partitions, schema, None)?;
    Ok(Transformed::yes(table))
}

fn refuse_arrival_order(expr: &Expr) -> Result<TreeNodeRecursion> {
    if let Expr::WindowFunction(call) = expr
        && let frame = &call.params.window_frame
        && call.params.order_by.is_empty()
        && !(frame.start_bound.is_unbounded() && frame.end_bound.is_unbounded())
    {
        return plan_err!(
            "rows reach a cluster in no order, so a running {} needs an ORDER BY in its OVER, \
             such as ORDER BY _file, _line",
            call.fun.name()
        );
    }
    Ok(TreeNodeRecursion::Continue)
}

fn refuse_unsafe_leaf(node: &Arc<dyn ExecutionPlan>) -> Result<TreeNodeRecursion> {
    let files = node.downcast_ref::<DataSourceExec>().map(DataSourceExec::data_source);
    let files = files.and_then(|source| source.downcast_ref::<FileScanConfig>());
    match files.map(|files| files.file_source().file_type()) {
        Some(format @ ("csv" | "json")) => not_impl_err!(
            "DataFusion's {format} scan can change values without a word; \
             read these files with Cluster::run"
        ),
        _ => Ok(TreeNodeRecursion::Continue),
    }
}

/// The checked `+`, `-` and `*`. Servers must know them by name, because Ballista does not ask our
/// codec about a shuffle's keys.
pub fn checked_operators() -> [Arc<ScalarUDF>; 3] {
    [Operator::Plus, Operator::Minus, Operator::Multiply].map(|op| checked(Check::Operator(op), 2))
}

/// The function that gives the sum of this name its proper type.
pub fn checked_sum(name: String, narrow: DataType) -> Arc<ScalarUDF> {
    checked(Check::Narrow(name, narrow), 1)
}

/// What [`checked_sum`] made this function from.
pub fn as_checked_sum(function: &ScalarUDF) -> Option<(&str, &DataType)> {
    match &function.inner().downcast_ref::<Checked>()?.check {
        Check::Narrow(name, narrow) => Some((name, narrow)),
        Check::Operator(_) => None,
    }
}

fn checked(check: Check, arguments: usize) -> Arc<ScalarUDF> {
    match Checked::call(check, vec![lit(0); arguments]) {
        Expr::ScalarFunction(call) => call.func,
        _ => unreachable!("a call of a function is a function's call"),
    }
}
