//! One aggregate function of a query, and the keys that it is computed by.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::compute::{SortColumn, lexsort_to_indices, take, take_arrays};
use arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::common::float_semantics::normalize_floats;
use datafusion::execution::SessionState;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{ExprSchemable, GroupsAccumulator};
use datafusion::physical_expr::aggregate::{AggregateFunctionExpr, LoweredAggregateBuilder};
use datafusion::physical_expr::{GroupsAccumulatorAdapter, PhysicalExprRef};
use datafusion::prelude::{Expr, lit};

use super::steps::{compile, evaluate, evaluate_all};
use crate::Result;
use crate::fit::{self, cast};

pub(super) struct Function {
    pub call: Arc<AggregateFunctionExpr>,
    /// The arguments, then what `ORDER BY` within the call sorts by.
    arguments: Vec<PhysicalExprRef>,
    filter: Option<PhysicalExprRef>,
    pub state_types: Vec<DataType>,
    /// The call as text, to tell whether saved state is this function's.
    pub text: String,
}

/// What a [`Function`] takes from some rows.
pub(super) struct Arguments {
    pub values: Vec<ArrayRef>,
    pub filter: Option<BooleanArray>,
}

impl Function {
    pub fn new(expr: &Expr, input: &DFSchema, state: &SessionState) -> Result<Self> {
        let (props, context) = (state.execution_props(), PhysicalPlanningContext::default());
        let lowered =
            LoweredAggregateBuilder::new(expr, input, input.as_arrow(), props, &context).build()?;
        let call = lowered.aggregate;
        let mut arguments = call.expressions();
        arguments.extend(call.order_bys().iter().map(|sort| sort.expr.clone()));
        let state_types = call.state_fields()?.iter().map(|f| f.data_type().clone()).collect();
        let text = expr.schema_name().to_string();
        Ok(Self { call, arguments, filter: lowered.filter, state_types, text })
    }

    pub fn arguments(&self, batch: &RecordBatch) -> Result<Arguments> {
        let filter = match &self.filter {
            Some(filter) => {
                Some(cast(&evaluate(filter, batch)?, &DataType::Boolean)?.as_boolean().clone())
            }
            None => None,
        };
        Ok(Arguments { values: evaluate_all(&self.arguments, batch)?, filter })
    }

    pub fn accumulator(&self) -> Result<Box<dyn GroupsAccumulator>> {
        if self.call.groups_accumulator_supported() {
            return Ok(self.call.create_groups_accumulator()?);
        }
        let call = self.call.clone();
        Ok(Box::new(GroupsAccumulatorAdapter::new(move || call.create_accumulator())))
    }

    /// Aggregates rows into the `count` groups that `groups` puts them in.
    pub fn accumulate(
        &self,
        arguments: &Arguments,
        groups: &[usize],
        count: usize,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        let mut accumulator = self.accumulator()?;
        let Arguments { values, filter } = arguments;
        let order = self.call.order_bys();
        if order.is_empty() {
            accumulator.update_batch(values, groups, filter.as_ref(), count)?;
            return Ok(accumulator);
        }
        // Some accumulators rely on the plan to sort their input.
        let sort_keys = values[values.len() - order.len()..].iter().zip(order);
        let sort_keys: Vec<_> = sort_keys
            .map(|(values, sort)| SortColumn {
                values: values.clone(),
                options: Some(sort.options),
            })
            .collect();
        let sorted = lexsort_to_indices(&sort_keys, None)?;
        let groups: Vec<_> = sorted.values().iter().map(|&row| groups[row as usize]).collect();
        let filter = filter.as_ref().map(|filter| take(filter, &sorted, None)).transpose()?;
        let filter = filter.as_ref().map(|filter| filter.as_boolean());
        accumulator.update_batch(&take_arrays(values, &sorted, None)?, &groups, filter, count)?;
        Ok(accumulator)
    }
}

/// What rows are grouped by. There is always a key: without one in the query it is a constant.
pub(super) struct Keys {
    exprs: Vec<PhysicalExprRef>,
    pub types: Vec<DataType>,
    pub texts: Vec<String>,
}

impl Keys {
    pub fn new(exprs: &[Expr], input: &DFSchema, state: &SessionState) -> Result<Self> {
        let constant = [lit(true)];
        let exprs = if exprs.is_empty() { &constant } else { exprs };
        Ok(Self {
            exprs: exprs.iter().map(|e| compile(e, input, state)).collect::<Result<_>>()?,
            types: exprs.iter().map(|e| e.get_type(input)).collect::<Result<_, _>>()?,
            texts: exprs.iter().map(|e| e.schema_name().to_string()).collect(),
        })
    }

    pub fn evaluate(&self, batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
        // Keys are compared by their bytes, and in SQL -0.0 equals 0.0.
        let keys = evaluate_all(&self.exprs, batch)?.iter().map(normalize_floats).collect();
        fit::arrays(keys, &self.types)
    }
}
