//! The plan node of an `INSERT`. It tells the optimizer what the writers need.

use std::fmt;
use std::sync::Arc;

use arrow::array::{RecordBatch, UInt64Array};
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{Distribution, EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{EvaluationType, SchedulingType};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties,
    InputDistributionRequirements, Partitioning, PlanProperties,
};

use super::write::Insert;

/// Writes all partitions of its input at once, under one commit, and yields the row count.
///
/// DataFusion's own `DataSinkExec` would first funnel them into one.
#[derive(Debug)]
pub(super) struct InsertExec {
    input: Arc<dyn ExecutionPlan>,
    insert: Arc<Insert>,
    /// The statement has an `ORDER BY`, so its rows must arrive as one stream.
    is_sorted: bool,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl InsertExec {
    pub(super) fn new(input: Arc<dyn ExecutionPlan>, insert: Insert) -> Self {
        let is_sorted = ends_in_sort(&input);
        Self::assemble(input, Arc::new(insert), is_sorted)
    }

    fn assemble(input: Arc<dyn ExecutionPlan>, insert: Arc<Insert>, is_sorted: bool) -> Self {
        let count = Schema::new(vec![Field::new("count", DataType::UInt64, false)]);
        let properties = PlanProperties::new(
            EquivalenceProperties::new(Arc::new(count)),
            Partitioning::UnknownPartitioning(1),
            input.pipeline_behavior(),
            input.boundedness(),
        )
        .with_scheduling_type(SchedulingType::Cooperative)
        .with_evaluation_type(EvaluationType::Eager);
        let metrics = ExecutionPlanMetricsSet::new();
        Self { input, insert, is_sorted, properties: Arc::new(properties), metrics }
    }
}

/// Looks for the sort itself, because a plan states no ordering by a column that it has dropped.
fn ends_in_sort(plan: &Arc<dyn ExecutionPlan>) -> bool {
    plan.is::<SortExec>()
        || matches!(plan.children()[..], [only] if plan.maintains_input_order()[0] && ends_in_sort(only))
}

impl DisplayAs for InsertExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let inputs = self.input.output_partitioning().partition_count();
        write!(f, "{}: output={}, inputs={inputs}", self.name(), self.insert.sink.store().url())
    }
}

impl ExecutionPlan for InsertExec {
    fn name(&self) -> &str {
        "PartwiseInsertExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        InputDistributionRequirements::new(vec![match self.is_sorted {
            true => Distribution::SinglePartition,
            false => Distribution::UnspecifiedDistribution,
        }])
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![self.is_sorted]
    }

    /// The writer spreads even one stream over all cores.
    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self::assemble(children[0].clone(), self.insert.clone(), self.is_sorted)))
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (insert, input) = (self.insert.clone(), self.input.clone());
        let (schema, metrics) = (self.schema(), self.metrics.clone());
        let count = async move {
            let rows = insert.run(input, context, metrics).await?;
            Ok(RecordBatch::try_new(schema, vec![Arc::new(UInt64Array::from(vec![rows]))])?)
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), futures::stream::once(count))))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}
