//! The one operator that partwise adds to Ballista's plans.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::internal_err;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, Partitioning, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use partwise::options::Setting;
use serde::{Deserialize, Serialize};

use crate::read::Read;
use crate::stage::Stage;

/// What an operator does to each partition of its input. It travels in plans, so it has no secret.
#[derive(Debug, Serialize, Deserialize)]
pub enum Work {
    /// From the names of files to their rows.
    Read(Read),
    /// From rows to committables.
    Stage(Stage),
}

#[derive(Debug)]
pub struct PartwiseExec {
    pub work: Arc<Work>,
    input: Arc<dyn ExecutionPlan>,
    properties: Arc<PlanProperties>,
    /// Those of the process that runs it.
    store_options: Vec<Setting>,
}

impl PartwiseExec {
    pub fn plan(
        work: impl Into<Arc<Work>>,
        input: Arc<dyn ExecutionPlan>,
        schema: SchemaRef,
        store_options: Vec<Setting>,
    ) -> Arc<dyn ExecutionPlan> {
        let properties = Arc::new(PlanProperties::new(
            EquivalenceProperties::new(schema),
            Partitioning::UnknownPartitioning(input.properties().partitioning.partition_count()),
            EmissionType::Incremental,
            Boundedness::Bounded,
        ));
        Arc::new(Self { work: work.into(), input, properties, store_options })
    }
}

impl DisplayAs for PartwiseExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        match &*self.work {
            Work::Read(_) => write!(f, "PartwiseExec: read files"),
            Work::Stage(stage) => write!(f, "PartwiseExec: stage parts in {}", stage.output),
        }
    }
}

impl ExecutionPlan for PartwiseExec {
    fn name(&self) -> &str {
        "PartwiseExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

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
        let [input] = &children[..] else { return internal_err!("PartwiseExec has one input") };
        Ok(Self::plan(self.work.clone(), input.clone(), self.schema(), self.store_options.clone()))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let (input, settings) = (self.input.execute(partition, context)?, &self.store_options);
        Ok(match &*self.work {
            Work::Read(read) => read.clone().start(input, self.schema(), settings.clone()),
            Work::Stage(stage) => stage.clone().start(input, settings.clone()),
        })
    }
}
