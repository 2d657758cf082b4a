//! Aggregating by window and key: rows into partial states, and those into fewer or into results.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch, UInt32Array};
use arrow::compute::{SortColumn, lexsort_to_indices, take_arrays};
use arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Aggregate, EmitTo, GroupsAccumulator};
use datafusion::physical_plan::aggregates::group_values::new_group_values;
use datafusion::physical_plan::aggregates::order::GroupClustering;

use crate::Result;
use crate::fit::{self, nullable};
use crate::query::function::{Arguments, Function, Keys};
use crate::query::saved::Header;
use crate::query::steps::Rows;
use crate::query::time::Windowing;

/// Groups with their partial states. The columns are the window's start and end as integers, the
/// keys, and each function's state. A group may occur more than once.
pub(super) type Partial = Vec<ArrayRef>;

/// The start (0) or the end (1) of each group's window.
pub(super) fn edge(partial: &[ArrayRef], which: usize) -> &Int64Array {
    partial[which].as_primitive::<Int64Type>()
}

/// A windowed `GROUP BY`.
pub(super) struct Aggregator {
    pub windowing: Windowing,
    pub keys: Keys,
    functions: Vec<Function>,
    /// For each `GROUP BY` expression, its column in a [`Partial`].
    group_columns: Vec<usize>,
    /// The types of a [`Partial`].
    pub types: Vec<DataType>,
    schema: SchemaRef,
}

/// Groups whose accumulators can give either their states or their results.
pub(super) struct Groups {
    /// Start, end and keys.
    pub columns: Vec<ArrayRef>,
    accumulators: Vec<Box<dyn GroupsAccumulator>>,
}

impl Aggregator {
    /// `edges` says which `GROUP BY` expressions are the window's start (0) or end (1).
    pub fn new(
        node: &Aggregate,
        edges: &[Option<usize>],
        windowing: Windowing,
        state: &SessionState,
    ) -> Result<Self> {
        let input = node.input.schema();
        let (mut keys, mut group_columns) = (Vec::new(), Vec::new());
        for (expr, edge) in node.group_expr.iter().zip(edges) {
            group_columns.push(edge.unwrap_or(2 + keys.len()));
            keys.extend(edge.is_none().then(|| expr.clone()));
        }
        let keys = Keys::new(&keys, input, state)?;
        let functions = node.aggr_expr.iter().map(|call| Function::new(call, input, state));
        let functions: Vec<_> = functions.collect::<Result<_>>()?;
        let mut types = [&[DataType::Int64, DataType::Int64][..], &keys.types].concat();
        types.extend(functions.iter().flat_map(|function| function.state_types.clone()));
        let schema = nullable(node.schema.as_arrow());
        Ok(Self { windowing, keys, functions, group_columns, types, schema })
    }

    pub fn header(&self) -> Header {
        let calls = self.functions.iter().map(|function| &function.text);
        let expressions = self.keys.texts.iter().chain(calls).cloned().collect();
        Header::new(format!("windows ({})", self.windowing.describe()), expressions, &self.types)
    }

    pub fn keys_of<'a>(&self, partial: &'a [ArrayRef]) -> &'a [ArrayRef] {
        &partial[2..2 + self.keys.types.len()]
    }

    pub fn arguments(&self, batch: &RecordBatch) -> Result<Vec<Arguments>> {
        self.functions.iter().map(|function| function.arguments(batch)).collect()
    }

    /// Aggregates rows, given as their start, end and keys, and the functions' arguments.
    pub fn aggregate(&self, columns: &[ArrayRef], arguments: &[Arguments]) -> Result<Groups> {
        let (groups, columns) = self.group(columns)?;
        let accumulate = |(function, arguments): (&Function, _)| {
            function.accumulate(arguments, &groups, columns[0].len())
        };
        let accumulators =
            self.functions.iter().zip(arguments).map(accumulate).collect::<Result<_>>()?;
        Ok(Groups { columns, accumulators })
    }

    /// Merges the states of equal groups, and of sessions that overlap.
    pub fn merge(&self, partial: &[ArrayRef]) -> Result<Groups> {
        let (groups, columns) = self.group(partial)?;
        let mut states = &partial[columns.len()..];
        let mut accumulators = Vec::new();
        for function in &self.functions {
            let (own, others) = states.split_at(function.state_types.len());
            let mut accumulator = function.accumulator()?;
            accumulator.merge_batch(own, &groups, columns[0].len())?;
            accumulators.push(accumulator);
            states = others;
        }
        Ok(Groups { columns, accumulators })
    }

    pub fn partial(&self, Groups { mut columns, accumulators }: Groups) -> Result<Partial> {
        for mut accumulator in accumulators {
            columns.extend(accumulator.state(EmitTo::All)?);
        }
        fit::arrays(columns, &self.types)
    }

    /// The rows that the `GROUP BY` gives.
    pub fn results(&self, Groups { columns, accumulators }: Groups) -> Result<Rows> {
        let mut results = Vec::new();
        for (&column, field) in self.group_columns.iter().zip(self.schema.fields()) {
            results.push(fit::cast(&columns[column], field.data_type())?);
        }
        for mut accumulator in accumulators {
            results.push(accumulator.evaluate(EmitTo::All)?);
        }
        let mut rows = Rows::new(fit::unnamed(&self.schema, results, columns[0].len())?);
        rows.window = Some([edge(&columns, 0).clone(), edge(&columns, 1).clone()]);
        // A result that is small enough for a person to read comes in order of window and key.
        let by = |values: &ArrayRef| SortColumn { values: values.clone(), options: None };
        if rows.len() <= 1000
            && let Ok(order) = lexsort_to_indices(&columns.iter().map(by).collect::<Vec<_>>(), None)
        {
            let sorted = take_arrays(rows.batch.columns(), &order, None)?;
            let sorted = rows.derive(fit::unnamed(&self.schema, sorted, order.len())?, &order)?;
            rows = Rows::new(sorted.batch);
            rows.window = sorted.window;
        }
        Ok(rows)
    }

    /// Returns each row's group, and each group's start, end and keys.
    fn group(&self, columns: &[ArrayRef]) -> Result<(Vec<usize>, Vec<ArrayRef>)> {
        let (starts, ends, keys) = (edge(columns, 0), edge(columns, 1), self.keys_of(columns));
        if !self.windowing.is_session() {
            // The start decides the end.
            let (groups, mut distinct) = intern(&[&columns[..1], keys].concat())?;
            let mut group_ends = vec![0; distinct[0].len()];
            groups.iter().zip(ends.values()).for_each(|(&group, &end)| group_ends[group] = end);
            distinct.insert(1, Arc::new(Int64Array::from(group_ends)));
            return Ok((groups, distinct));
        }
        let (mut groups, distinct) = intern(keys)?;
        let mut order: Vec<_> =
            (0..groups.len()).map(|row| (groups[row], starts.value(row), row)).collect();
        order.sort_unstable();
        let mut sessions: Vec<(usize, i64, i64)> = Vec::new();
        for (key, start, row) in order {
            match sessions.last_mut() {
                Some(last) if last.0 == key && start < last.2 => {
                    last.2 = last.2.max(ends.value(row))
                }
                _ => sessions.push((key, start, ends.value(row))),
            }
            groups[row] = sessions.len() - 1;
        }
        let mut columns: Vec<ArrayRef> = vec![
            Arc::new(Int64Array::from_iter_values(sessions.iter().map(|session| session.1))),
            Arc::new(Int64Array::from_iter_values(sessions.iter().map(|session| session.2))),
        ];
        let keys = UInt32Array::from_iter_values(sessions.iter().map(|session| session.0 as u32));
        columns.extend(take_arrays(&distinct, &keys, None)?);
        Ok((groups, columns))
    }
}

/// Numbers the distinct rows of `columns`. Returns each row's number, and the distinct rows.
fn intern(columns: &[ArrayRef]) -> Result<(Vec<usize>, Vec<ArrayRef>)> {
    let fields = columns.iter().map(|column| Field::new("key", column.data_type().clone(), true));
    let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
    let mut values = new_group_values(schema, &GroupClustering::None)?;
    let mut groups = Vec::with_capacity(columns[0].len());
    values.intern(columns, &mut groups)?;
    Ok((groups, values.emit(EmitTo::All)?))
}
