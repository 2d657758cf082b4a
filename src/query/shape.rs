//! Finding the part of a plan that can run chunk by chunk.
//!
//! This is an allow-list: a `LIMIT` or a `GROUP BY` that ran once for each chunk would be silently
//! wrong.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result as DfResult;
use datafusion::logical_expr::{Aggregate, LogicalPlan, Projection, TableScan, Window};
use datafusion::prelude::Expr;

use super::running::as_running;
use super::{INPUT, WINDOW_COLUMNS};
use crate::{Error, Result};

/// Looks at the optimised plans of one query.
#[derive(Clone, Copy)]
pub(super) struct PlanInspector {
    pub has_windows: bool,
}

impl PlanInspector {
    /// The nodes from the scan of `input` up to `plan`, if they are all row-wise but for at most one
    /// running aggregate or windowed `GROUP BY`.
    pub fn chain(self, plan: &LogicalPlan) -> Option<Vec<&LogicalPlan>> {
        use LogicalPlan::*;
        let is_allowed = match plan {
            TableScan(scan) => return is_input(scan).then(|| vec![plan]),
            Projection(_) | Filter(_) | SubqueryAlias(_) | Unnest(_) => true,
            Window(node) => is_running(node),
            Aggregate(node) => self.group_edges(node).iter().any(Option::is_some),
            _ => false,
        };
        if !is_allowed || has_subquery(plan) {
            return None;
        }
        let mut chain = self.chain(plan.inputs()[0])?;
        chain.push(plan);
        (chain.iter().filter(|node| is_stateful(node)).count() <= 1).then_some(chain)
    }

    /// Which `GROUP BY` expressions are the window's start (0) or end (1).
    pub fn group_edges(self, node: &Aggregate) -> Vec<Option<usize>> {
        node.group_expr.iter().map(|expr| self.edge(expr, &node.input)).collect()
    }

    /// Whether an expression over `input` is just the window's start (0) or end (1).
    fn edge(self, expr: &Expr, input: &LogicalPlan) -> Option<usize> {
        match expr {
            Expr::Alias(alias) => self.edge(&alias.expr, input),
            Expr::Column(column) => {
                self.column_edge(input, input.schema().maybe_index_of_column(column)?)
            }
            _ => None,
        }
    }

    fn column_edge(self, plan: &LogicalPlan, index: usize) -> Option<usize> {
        match plan {
            LogicalPlan::TableScan(scan) if self.has_windows && is_input(scan) => {
                WINDOW_COLUMNS.iter().position(|name| name == plan.schema().field(index).name())
            }
            LogicalPlan::Projection(node) => self.edge(&node.expr[index], &node.input),
            LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_) => {
                self.column_edge(plan.inputs()[0], index)
            }
            LogicalPlan::Unnest(node) => {
                self.column_edge(&node.input, node.dependency_indices[index])
            }
            _ => None,
        }
    }

    /// A session's edges are known only once its rows have been grouped.
    pub fn check_sessions(self, chain: &[&LogicalPlan]) -> Result<()> {
        let computes_with_edge = |node: &&LogicalPlan| {
            node.expressions().iter().any(|expr| {
                let input = node.inputs()[0];
                let is_edge = |column: &&datafusion::common::Column| {
                    self.edge(&Expr::Column((*column).clone()), input).is_some()
                };
                self.edge(expr, input).is_none() && expr.column_refs().iter().any(is_edge)
            })
        };
        match chain.iter().position(|node| matches!(node, LogicalPlan::Aggregate(_))) {
            Some(at) if !chain[1..=at].iter().any(computes_with_edge) => Ok(()),
            _ => Err(Error::bad_config(
                "with --session-gap, the query must read input once and GROUP BY window_start",
            )
            .with_help(
                "use window_start and window_end as they are in GROUP BY, and freely after it",
            )),
        }
    }

    /// Rewrites a plan so that more of it is in the chain.
    pub fn lengthen(self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let lengthen = |plan: LogicalPlan| {
            let longer = match &plan {
                LogicalPlan::Window(node) if is_running(node) => join_running(node)?,
                LogicalPlan::Aggregate(node)
                    if self.chain(&plan).is_none() && self.chain(&node.input).is_some() =>
                {
                    compute_arguments_first(node)?
                }
                _ => None,
            };
            Ok(longer.map_or(Transformed::no(plan), Transformed::yes))
        };
        Ok(plan.transform_up(lengthen)?.data)
    }

    /// Says why a plan that is no chain cannot run on a stream, and what to write.
    pub fn refusal(self, plan: &LogicalPlan) -> Error {
        let mut culprit = plan;
        while let [input] = culprit.inputs()[..]
            && self.chain(input).is_none()
        {
            culprit = input;
        }
        let (what, help) = match culprit {
            LogicalPlan::Aggregate(_) | LogicalPlan::Distinct(_) => (
                "GROUP BY, DISTINCT or an aggregate",
                "give --window 1m and GROUP BY window_start, or write a running total: \
                 sum(x) OVER (PARTITION BY k ROWS UNBOUNDED PRECEDING). A stream can have one of the two, once",
            ),
            LogicalPlan::Window(_) => (
                "OVER",
                "a stream has running totals in the order of arrival, without ORDER BY: \
                 sum(x) OVER (PARTITION BY k ROWS UNBOUNDED PRECEDING)",
            ),
            LogicalPlan::Sort(_) => ("ORDER BY", "leave it out, and sort when you read the output"),
            LogicalPlan::Limit(_) => ("LIMIT", "leave it out, or choose rows with WHERE"),
            _ => (
                "join, union, subquery or constant result",
                "read input once, row by row; for a small lookup use CASE or IN (...)",
            ),
        };
        Error::bad_config(format!(
            "the query's {what} needs the whole input, and a stream has no end"
        ))
        .with_help(help)
    }
}

pub(super) fn is_input(scan: &TableScan) -> bool {
    scan.table_name.table() == INPUT
}

pub(super) fn is_stateful(node: &LogicalPlan) -> bool {
    matches!(node, LogicalPlan::Window(_) | LogicalPlan::Aggregate(_))
}

fn is_running(node: &Window) -> bool {
    node.window_expr.iter().all(|expr| as_running(expr).is_some())
}

fn has_subquery(plan: &LogicalPlan) -> bool {
    plan.apply_subqueries(|_| Ok(TreeNodeRecursion::Stop))
        .is_ok_and(|r| r == TreeNodeRecursion::Stop)
}

/// DataFusion gives running aggregates with different keys a node each. This makes one of two, with
/// the projections that stood between them on top.
fn join_running(upper: &Window) -> DfResult<Option<LogicalPlan>> {
    let mut between = Vec::new();
    let mut below = &*upper.input;
    while let LogicalPlan::Projection(node) = below {
        between.push(node);
        below = &node.input;
    }
    let LogicalPlan::Window(lower) = below else { return Ok(None) };
    let is_passed_on = |column: &&datafusion::common::Column| {
        let plain = Expr::Column((*column).clone());
        lower.input.schema().has_column(column)
            && between.iter().all(|node| node.expr.contains(&plain))
    };
    if !is_running(lower)
        || !upper.window_expr.iter().all(|e| e.column_refs().iter().all(is_passed_on))
    {
        return Ok(None);
    }
    let calls = [&lower.window_expr[..], &upper.window_expr].concat();
    let mut plan = LogicalPlan::Window(Window::try_new(calls, lower.input.clone())?);
    let added = upper.schema.columns().split_off(upper.input.schema().fields().len());
    for node in between.into_iter().rev() {
        let columns = node.expr.iter().cloned().chain(added.iter().cloned().map(Expr::Column));
        plan = LogicalPlan::Projection(Projection::try_new(columns.collect(), Arc::new(plan))?);
    }
    Ok(Some(plan))
}

/// Moves what a `GROUP BY` computes from each row into a projection below it, where a failure can be
/// traced to its row.
fn compute_arguments_first(node: &Aggregate) -> DfResult<Option<LogicalPlan>> {
    let mut columns: Vec<_> = node.input.schema().columns().into_iter().map(Expr::Column).collect();
    let before = columns.len();
    let mut moved = |expr: &mut Expr| {
        let is_plain = matches!(expr, Expr::Column(_) | Expr::GroupingSet(_));
        let has_subquery = expr.exists(|e| {
            Ok(matches!(e, Expr::ScalarSubquery(_) | Expr::InSubquery(_) | Expr::Exists(_)))
        });
        if !is_plain && expr.any_column_refs() && !has_subquery.unwrap_or(true) {
            let name = format!("argument {}", columns.len());
            let column = datafusion::common::Column::from_name(&name).into();
            columns.push(std::mem::replace(expr, column).unalias().alias(name));
        }
    };
    let (mut keys, mut calls) = (node.group_expr.clone(), node.aggr_expr.clone());
    for (index, expr) in keys.iter_mut().chain(&mut calls).enumerate() {
        let (relation, name) = expr.qualified_name();
        let mut changed = expr.clone().unalias_nested().data;
        let unchanged = changed.clone();
        match &mut changed {
            Expr::AggregateFunction(call) if call.params.filter.is_none() => {
                call.params.args.iter_mut().for_each(&mut moved);
            }
            key if index < node.group_expr.len() => moved(key),
            _ => {}
        }
        if changed != unchanged {
            *expr = changed.alias_qualified(relation, name);
        }
    }
    if columns.len() == before {
        return Ok(None);
    }
    let input = LogicalPlan::Projection(Projection::try_new(columns, node.input.clone())?);
    Ok(Some(LogicalPlan::Aggregate(Aggregate::try_new(Arc::new(input), keys, calls)?)))
}
