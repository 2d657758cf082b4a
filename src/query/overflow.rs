//! Arithmetic that fails where DataFusion's would wrap around.

use std::sync::Arc;

use arrow::compute::kernels::numeric;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, ScalarValue, exec_datafusion_err};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    Aggregate, BinaryExpr, ColumnarValue, ExprSchemable, LogicalPlan, Operator, Projection,
    ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, Window,
};
use datafusion::optimizer::AnalyzerRule;
use datafusion::physical_expr_common::datum;
use datafusion::prelude::{Expr, cast, lit};

/// Checks integer `+`, `-` and `*`, and `sum`. It runs after the types have been coerced.
#[derive(Debug)]
pub(super) struct CheckOverflow;

impl AnalyzerRule for CheckOverflow {
    fn name(&self) -> &str {
        "check_overflow"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let check = |plan| check_operators(plan)?.transform_data(check_sums);
        Ok(plan.transform_up_with_subqueries(check)?.data)
    }
}

fn check_operators(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let schema = merge_schema(&plan.inputs());
    let is_integer = |expr: &Expr| expr.get_type(&schema).is_ok_and(|t| t.is_integer());
    let check = |expr| {
        let (left, op, right) = match expr {
            Expr::BinaryExpr(BinaryExpr { left, op, right })
                if matches!(op, Operator::Plus | Operator::Minus | Operator::Multiply)
                    && is_integer(&left)
                    && is_integer(&right) =>
            {
                (*left, op, *right)
            }
            Expr::Negative(value) if is_integer(&value) => {
                (lit(ScalarValue::new_zero(&value.get_type(&schema)?)?), Operator::Minus, *value)
            }
            other => return Ok(Transformed::no(other)),
        };
        Ok(Transformed::yes(Checked::call(Check::Operator(op), vec![left, right])))
    };
    let names = NamePreserver::new(&plan);
    plan.map_expressions(|expr| {
        let name = names.save(&expr);
        Ok(expr.transform_up(check)?.update_data(|expr| name.restore(expr)))
    })
}

/// Sums in a type that cannot overflow and narrows the result, so that neither the order of the
/// rows nor the number of threads decides whether a sum fails.
fn check_sums(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let (calls, input) = match &plan {
        LogicalPlan::Aggregate(node) => (&node.aggr_expr, node.input.clone()),
        LogicalPlan::Window(node) => (&node.window_expr, node.input.clone()),
        _ => return Ok(Transformed::no(plan)),
    };
    let mut columns: Vec<_> = plan.schema().columns().into_iter().map(Expr::Column).collect();
    let first_call = columns.len() - calls.len();
    let mut wide_calls = calls.clone();
    for (index, call) in wide_calls.iter_mut().enumerate() {
        let Some(wide) = widened(call, input.schema()) else { continue };
        let (relation, field) = plan.schema().qualified_field(first_call + index);
        let name = format!("{} in full", field.name());
        *call = wide.alias(&name);
        let check = Check::Narrow(field.name().clone(), field.data_type().clone());
        columns[first_call + index] = Checked::call(check, vec![Column::from_name(name).into()])
            .alias_qualified(relation.cloned(), field.name());
    }
    if wide_calls == *calls {
        return Ok(Transformed::no(plan));
    }
    let wide = match plan {
        LogicalPlan::Aggregate(node) => {
            LogicalPlan::Aggregate(Aggregate::try_new(input, node.group_expr, wide_calls)?)
        }
        _ => LogicalPlan::Window(Window::try_new(wide_calls, input)?),
    };
    Ok(Transformed::yes(LogicalPlan::Projection(Projection::try_new(columns, Arc::new(wide))?)))
}

/// The same call on a wider type, if it is a sum that could overflow.
fn widened(call: &Expr, schema: &DFSchema) -> Option<Expr> {
    let mut call = call.clone().unalias_nested().data;
    let args = match &mut call {
        Expr::AggregateFunction(f) if f.func.name() == "sum" => &mut f.params.args,
        // DataFusion has a distinct sum over a frame for BIGINT only.
        Expr::WindowFunction(f) if f.fun.name() == "sum" && !f.params.distinct => {
            &mut f.params.args
        }
        _ => return None,
    };
    let [arg] = args.as_mut_slice() else { return None };
    let wide = match arg.get_type(schema).ok()? {
        integer if integer.is_integer() => DataType::Decimal128(20, 0),
        DataType::Decimal128(precision @ 29.., scale) => DataType::Decimal256(precision, scale),
        _ => return None,
    };
    *arg = cast(std::mem::take(arg), wide);
    Some(call)
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) enum Check {
    Operator(Operator),
    /// Gives the sum of this name its proper type.
    Narrow(String, DataType),
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Checked {
    pub(super) check: Check,
    signature: Signature,
}

impl Checked {
    pub(super) fn call(check: Check, args: Vec<Expr>) -> Expr {
        let signature = Signature::any(args.len(), Volatility::Immutable);
        ScalarUDF::from(Self { check, signature }).call(args)
    }
}

impl ScalarUDFImpl for Checked {
    fn name(&self) -> &str {
        match self.check {
            Check::Operator(Operator::Plus) => "checked_add",
            Check::Operator(Operator::Minus) => "checked_subtract",
            Check::Operator(_) => "checked_multiply",
            Check::Narrow(..) => "checked_sum",
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(match &self.check {
            Check::Operator(_) => types[0].clone(),
            Check::Narrow(_, narrow) => narrow.clone(),
        })
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        let data_type = self.return_type(&[args.arg_fields[0].data_type().clone()])?;
        let is_nullable = args.arg_fields.iter().any(|field| field.is_nullable());
        Ok(Arc::new(Field::new(self.name(), data_type, is_nullable)))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let args = &call.args;
        match &self.check {
            Check::Operator(Operator::Plus) => datum::apply(&args[0], &args[1], numeric::add),
            Check::Operator(Operator::Minus) => datum::apply(&args[0], &args[1], numeric::sub),
            Check::Operator(_) => datum::apply(&args[0], &args[1], numeric::mul),
            #[expect(clippy::disallowed_methods, reason = "only the range of a sum narrows")]
            Check::Narrow(name, narrow) => {
                let strict = CastOptions { safe: false, ..CastOptions::default() };
                cast_with_options(&args[0].to_array(call.number_rows)?, narrow, &strict)
                    .map(ColumnarValue::Array)
                    .map_err(|_| {
                        exec_datafusion_err!(
                            "overflow: {name} does not fit {narrow}; \
                             sum a CAST to a wider DECIMAL or to DOUBLE"
                        )
                    })
            }
        }
    }
}
