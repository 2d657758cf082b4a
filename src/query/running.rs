//! Running aggregates: one accumulator for each key, fed in the order of the input.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, new_empty_array};
use arrow::datatypes::{DataType, SchemaRef};
use arrow::row::{RowConverter, SortField};
use bytes::Bytes;
use datafusion::common::ScalarValue;
use datafusion::execution::SessionState;
use datafusion::functions_aggregate::count::count;
use datafusion::logical_expr::expr::{AggregateFunction, WindowFunction};
use datafusion::logical_expr::{
    Accumulator, Window, WindowFrameBound, WindowFrameUnits, WindowFunctionDefinition,
};
use datafusion::prelude::{Expr, lit};
use hashbrown::HashMap;
use parking_lot::Mutex;

use super::function::{Arguments, Function, Keys};
use super::saved::{self, Header};
use super::steps::Rows;
use crate::checkpoint::State;
use crate::fit::{self, nullable};
use crate::{Error, Result};

/// The aggregate and its keys, if `expr` runs over all earlier rows of a key, as they arrive.
pub(super) fn as_running(expr: &Expr) -> Option<(Expr, Vec<Expr>)> {
    let Expr::WindowFunction(call) = expr.clone().unalias_nested().data else { return None };
    let WindowFunction { fun, params } = *call;
    let frame = &params.window_frame;
    let is_up_to_here = frame.units == WindowFrameUnits::Rows
        && frame.start_bound.is_unbounded()
        && frame.end_bound == WindowFrameBound::CurrentRow;
    let aggregate = match fun {
        _ if !params.order_by.is_empty() => return None,
        WindowFunctionDefinition::WindowUDF(f) if f.name() == "row_number" => count(lit(1)),
        WindowFunctionDefinition::AggregateUDF(f) if is_up_to_here => {
            let (distinct, nulls) = (params.distinct, params.null_treatment);
            let call =
                AggregateFunction::new_udf(f, params.args, distinct, params.filter, vec![], nulls);
            Expr::AggregateFunction(call)
        }
        _ => return None,
    };
    Some((aggregate, params.partition_by))
}

/// All running aggregates of a query.
pub(crate) struct Running {
    columns: Vec<RunningColumn>,
    schema: SchemaRef,
}

struct RunningColumn {
    keys: Keys,
    converter: RowConverter,
    function: Function,
    totals: Mutex<Totals>,
}

#[derive(Default)]
struct Totals {
    by_key: HashMap<Arc<[u8]>, usize>,
    all: Vec<Total>,
    changed: Vec<usize>,
    /// What checkpoints hold, oldest first: whose totals, and their bytes. The newest counts.
    saved: Vec<(Vec<usize>, Bytes)>,
}

struct Total {
    key: Arc<[u8]>,
    accumulator: Box<dyn Accumulator>,
    is_changed: bool,
}

/// Rows with all that can be worked out before their turn comes.
pub(crate) struct RunningInput {
    rows: Rows,
    inputs: Vec<(arrow::row::Rows, Arguments)>,
}

impl Running {
    pub(super) fn new(node: &Window, state: &SessionState) -> Result<Self> {
        let input = node.input.schema();
        let column = |(aggregate, keys): (Expr, Vec<Expr>)| -> Result<RunningColumn> {
            let keys = Keys::new(&keys, input, state)?;
            let converter =
                RowConverter::new(keys.types.iter().cloned().map(SortField::new).collect())?;
            let function = Function::new(&aggregate, input, state)?;
            Ok(RunningColumn { keys, converter, function, totals: Mutex::default() })
        };
        let columns = node.window_expr.iter().filter_map(as_running).map(column);
        Ok(Self {
            columns: columns.collect::<Result<_>>()?,
            schema: nullable(node.schema.as_arrow()),
        })
    }

    pub fn prepare(&self, rows: Rows) -> Result<RunningInput> {
        let input = |column: &RunningColumn| column.input(&rows.batch);
        let inputs = self.columns.iter().map(input).collect::<Result<_>>()?;
        Ok(RunningInput { rows, inputs })
    }

    /// Counts the rows in, and gives each the totals up to it.
    pub fn advance(&self, RunningInput { mut rows, inputs }: RunningInput) -> Result<Rows> {
        let mut columns = rows.batch.columns().to_vec();
        for (column, (keys, arguments)) in self.columns.iter().zip(inputs) {
            columns.push(column.advance(&keys, &arguments)?);
        }
        rows.batch = fit::unnamed(&self.schema, columns, rows.len())?;
        Ok(rows)
    }

    pub(super) fn header(&self) -> Header {
        let text =
            |c: &RunningColumn| format!("{} by {}", c.function.text, c.keys.texts.join(" and "));
        let types: Vec<_> = self.columns.iter().flat_map(RunningColumn::saved_types).collect();
        Header::new("running totals".into(), self.columns.iter().map(text).collect(), &types)
    }

    /// Returns whether there was anything to save.
    pub(super) fn save(&self, state: &mut State) -> Result<bool> {
        let mut has_totals = false;
        for (number, column) in self.columns.iter().enumerate() {
            let mut totals = column.totals.lock();
            column.save_changes(&mut totals)?;
            saved::save_series(
                state,
                &format!("totals/{number}"),
                totals.saved.iter().map(|s| &s.1),
            );
            has_totals |= !totals.all.is_empty();
        }
        Ok(has_totals)
    }

    pub(super) fn restore(&self, state: &State) -> Result<()> {
        for (number, column) in self.columns.iter().enumerate() {
            let name = format!("totals/{number}");
            saved::series(state, &name).try_for_each(|bytes| column.restore(bytes))?;
        }
        Ok(())
    }
}

impl RunningColumn {
    fn input(&self, batch: &RecordBatch) -> Result<(arrow::row::Rows, Arguments)> {
        let keys = self.converter.convert_columns(&self.keys.evaluate(batch)?)?;
        Ok((keys, self.function.arguments(batch)?))
    }

    fn find(&self, totals: &mut Totals, key: &[u8]) -> Result<usize> {
        if let Some(&index) = totals.by_key.get(key) {
            return Ok(index);
        }
        let (key, accumulator) = (Arc::<[u8]>::from(key), self.function.call.create_accumulator()?);
        totals.by_key.insert(key.clone(), totals.all.len());
        totals.all.push(Total { key, accumulator, is_changed: false });
        Ok(totals.all.len() - 1)
    }

    fn advance(&self, keys: &arrow::row::Rows, arguments: &Arguments) -> Result<ArrayRef> {
        let totals = &mut *self.totals.lock();
        let mut results = Vec::with_capacity(keys.num_rows());
        let mut values = Vec::new();
        for (row, key) in keys.iter().enumerate() {
            let index = self.find(totals, key.data())?;
            let total = &mut totals.all[index];
            if !std::mem::replace(&mut total.is_changed, true) {
                totals.changed.push(index);
            }
            if arguments.filter.as_ref().is_none_or(|f| f.is_valid(row) && f.value(row)) {
                values.clear();
                values.extend(arguments.values.iter().map(|column| column.slice(row, 1)));
                total.accumulator.update_batch(&values)?;
            }
            results.push(total.accumulator.evaluate()?);
        }
        match results.is_empty() {
            true => Ok(new_empty_array(self.function.call.field().data_type())),
            false => Ok(ScalarValue::iter_to_array(results)?),
        }
    }

    fn saved_types(&self) -> Vec<DataType> {
        [&self.keys.types[..], &self.function.state_types].concat()
    }

    fn save_changes(&self, totals: &mut Totals) -> Result<()> {
        let mut members = std::mem::take(&mut totals.changed);
        if members.is_empty() {
            return Ok(());
        }
        let sizes: Vec<_> = totals.saved.iter().map(|(members, _)| members.len()).collect();
        let kept = saved::unchanged(&sizes, members.len());
        members.extend(totals.saved.drain(kept..).flat_map(|(members, _)| members));
        members.sort_unstable();
        members.dedup();

        let mut states = vec![Vec::with_capacity(members.len()); self.function.state_types.len()];
        for &index in &members {
            let state = totals.all[index].accumulator.state()?;
            states.iter_mut().zip(state).for_each(|(column, value)| column.push(value));
        }
        let states =
            states.into_iter().map(ScalarValue::iter_to_array).collect::<Result<_, _>>()?;
        let states = fit::arrays(states, &self.function.state_types)?;
        // Taking an accumulator's state uses it up.
        for (row, &index) in members.iter().enumerate() {
            totals.all[index].accumulator = self.revive(&states, row)?;
            totals.all[index].is_changed = false;
        }
        let parser = self.converter.parser();
        let keys = self
            .converter
            .convert_rows(members.iter().map(|&i| parser.parse(&totals.all[i].key)))?;
        let bytes = saved::encode(&[fit::arrays(keys, &self.keys.types)?, states].concat())?;
        totals.saved.push((members, bytes));
        Ok(())
    }

    fn revive(&self, states: &[ArrayRef], row: usize) -> Result<Box<dyn Accumulator>> {
        let mut accumulator = self.function.call.create_accumulator()?;
        accumulator
            .merge_batch(&states.iter().map(|state| state.slice(row, 1)).collect::<Vec<_>>())?;
        Ok(accumulator)
    }

    fn restore(&self, bytes: &Bytes) -> Result<(), Error> {
        let totals = &mut *self.totals.lock();
        let columns = saved::decode(&bytes[..], &self.saved_types())?;
        let (keys, states) = columns.split_at(self.keys.types.len());
        let mut members = Vec::new();
        for (row, key) in self.converter.convert_columns(keys)?.iter().enumerate() {
            let index = self.find(totals, key.data())?;
            totals.all[index].accumulator = self.revive(states, row)?;
            members.push(index);
        }
        totals.saved.push((members, bytes.clone()));
        Ok(())
    }
}
