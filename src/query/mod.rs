//! A job's SQL, cut into the parts that run in different ways.
//!
//! ```text
//! decoded rows -> event time -> windows -> lower -> operator -> upper -> rest
//! ```
//!
//! `lower` and `upper` are row-wise and run on any thread, one chunk at a time. The operator is a
//! windowed `GROUP BY` or running aggregates, with state that checkpoints hold. The rest is whatever
//! needs the whole input. DataFusion plans all of it and computes every expression and aggregate.

mod event_time;
mod function;
mod names;
mod overflow;
mod plan;
mod pool;
mod rest;
mod running;
mod saved;
mod session;
mod shape;
mod steps;
mod table;
mod time;
mod timestamps;
mod watermark;
mod windows;

use std::sync::Arc;

use arrow::array::{AsArray, Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Field, FieldRef, SchemaRef, TimeUnit, TimestampMicrosecondType};
use datafusion::physical_expr::PhysicalExprRef;

pub use self::event_time::event_time;
pub(crate) use self::event_time::expression;
pub(crate) use self::names::plan_statement;
pub(crate) use self::plan::{Request, Setup};
pub(crate) use self::rest::Rest;
pub(crate) use self::running::Running;
use self::saved::Header;
pub(crate) use self::session::session_context;
pub(crate) use self::steps::Rows;
use self::steps::{Steps, evaluate, with_column};
pub use self::table::SourceTable;
pub(crate) use self::time::Windowing;
pub(crate) use self::watermark::{RowWatermarks, Watermark};
pub(crate) use self::windows::Windows;
use crate::checkpoint::State;
use crate::clock::Micros;
use crate::fit::{self, cast};
use crate::partition::TIME_COLUMN;
use crate::{Error, Result};

const INPUT: &str = "input";
const WINDOW_COLUMNS: [&str; 2] = ["window_start", "window_end"];

/// A planned query, with the state of its operator.
pub(crate) struct Query {
    /// The source's columns that must be decoded.
    pub projection: Vec<usize>,
    event_time: Option<EventTime>,
    windowing: Option<Windowing>,
    /// Picks the columns of `input` from the decoded ones and the window's edges.
    scan: Option<(Vec<usize>, SchemaRef)>,
    lower: Steps,
    pub operator: Operator,
    upper: Steps,
    /// Whether rows leave `upper` with their time as a last column.
    adds_time: bool,
    pub rest: Option<Rest>,
    /// The result's columns, without that one.
    pub schema: SchemaRef,
}

enum EventTime {
    Arrival,
    Value(PhysicalExprRef),
}

/// The part of a query that remembers earlier rows.
pub(crate) enum Operator {
    None,
    Running(Running),
    Windows(Box<Windows>),
}

fn time_field() -> Field {
    Field::new(TIME_COLUMN, DataType::Timestamp(TimeUnit::Microsecond, None), true)
}

impl Query {
    /// Ends the input of the part of the query that DataFusion runs, if there is such a part.
    pub fn close_feed(&self, ending: Result<()>) {
        if let Some(rest) = &self.rest {
            rest.feed.close(ending);
        }
    }

    fn new(projection: Vec<usize>, schema: SchemaRef) -> Self {
        Self {
            projection,
            event_time: None,
            windowing: None,
            scan: None,
            lower: Steps::default(),
            operator: Operator::None,
            upper: Steps::default(),
            adds_time: false,
            rest: None,
            schema,
        }
    }

    pub fn is_row_wise(&self) -> bool {
        matches!(self.operator, Operator::None) && self.rest.is_none()
    }

    /// Whether the result for more input is not just more rows.
    pub fn summarises(&self) -> bool {
        self.windows().is_some() || self.rest.is_some()
    }

    pub fn windows(&self) -> Option<&Windows> {
        match &self.operator {
            Operator::Windows(windows) => Some(windows),
            _ => None,
        }
    }

    pub fn uses_arrival_time(&self) -> bool {
        matches!(self.event_time, Some(EventTime::Arrival))
    }

    pub fn uses_event_time(&self) -> bool {
        matches!(self.event_time, Some(EventTime::Value(_)))
    }

    /// How many rows [`lower`](Self::lower) should get at once, since sliding windows repeat them.
    pub fn slice_rows(&self) -> usize {
        match self.windowing.map_or(1, Windowing::overlap) {
            1 => usize::MAX,
            overlap => 128 * 1024 / overlap,
        }
    }

    /// Gives decoded rows their event time.
    pub fn stamp(&self, mut rows: Rows, arrival: Micros) -> Result<Rows> {
        rows.time = match &self.event_time {
            None => None,
            Some(EventTime::Arrival) => Some(Int64Array::from_value(arrival, rows.len())),
            Some(EventTime::Value(expr)) => {
                let times = evaluate(expr, &rows.batch).map_err(|e| e.context("the event time"))?;
                Some(cast(&times, &DataType::Int64)?.as_primitive().clone())
            }
        };
        Ok(rows)
    }

    /// Runs all that comes before the operator. A row that is left must have a time up to `latest`.
    pub fn lower(&self, mut rows: Rows, latest: Micros) -> Result<Rows> {
        if let (Some(windowing), Some(times)) = (self.windowing, rows.time.clone()) {
            rows = windowing.assign(rows, &times)?;
        }
        if let Some((places, schema)) = &self.scan {
            let decoded = rows.batch.columns();
            let column = |(&at, field): (&usize, &FieldRef)| match &rows.window {
                Some(edges) if at >= decoded.len() => {
                    cast(&edges[at - decoded.len()], field.data_type())
                }
                _ => Ok(decoded[at].clone()),
            };
            let columns = places.iter().zip(schema.fields()).map(column).collect::<Result<_>>()?;
            rows.batch = fit::unnamed(schema, columns, rows.len())?;
        }
        let rows = self.lower.run(rows)?;
        if let Some(times) = rows.time.as_ref().filter(|_| self.uses_event_time()) {
            check_times(times, latest)?;
        }
        Ok(rows)
    }

    /// Runs what comes after the operator, up to the rest.
    pub fn upper(&self, rows: Rows) -> Result<RecordBatch> {
        let Rows { batch, time, window, .. } = self.upper.run(rows)?;
        match window.map(|[start, _]| start).or(time).filter(|_| self.adds_time) {
            Some(times) => {
                let times = times.reinterpret_cast::<TimestampMicrosecondType>();
                with_column(&batch, time_field(), Arc::new(times))
            }
            None => Ok(batch),
        }
    }

    /// Gives a batch of the result exactly the columns of [`schema`](Self::schema), and its time.
    pub fn conform(&self, batch: RecordBatch) -> Result<RecordBatch> {
        let stored = self.schema.fields().len();
        if batch.schema_ref().fields().get(..stored) == Some(&self.schema.fields()[..]) {
            return Ok(batch);
        }
        let conformed =
            fit::unnamed(&self.schema, batch.columns()[..stored].to_vec(), batch.num_rows())?;
        match batch.columns().get(stored) {
            Some(time) => {
                with_column(&conformed, batch.schema_ref().field(stored).clone(), time.clone())
            }
            None => Ok(conformed),
        }
    }

    fn header(&self) -> Option<Header> {
        match &self.operator {
            Operator::None => None,
            Operator::Running(running) => Some(running.header()),
            Operator::Windows(windows) => Some(windows.header()),
        }
    }

    /// Adds the operator's state to `state`.
    pub fn save(&self, state: &mut State) -> Result<()> {
        let has_state = match &self.operator {
            Operator::None => false,
            Operator::Running(running) => running.save(state)?,
            Operator::Windows(windows) => windows.save(state)?,
        };
        self.header().iter().filter(|_| has_state).for_each(|header| header.save(state));
        Ok(())
    }

    /// Takes up saved state, which must be that of the same operator.
    pub fn restore(&self, state: &State) -> Result<()> {
        Header::check(self.header().as_ref(), state)?;
        match &self.operator {
            Operator::None => Ok(()),
            Operator::Running(running) => running.restore(state),
            Operator::Windows(windows) => windows.restore(state),
        }
    }
}

fn check_times(times: &Int64Array, latest: Micros) -> Result<()> {
    use arrow::array::Array;
    if times.null_count() > 0 {
        return Err(Error::bad_input("the event time is null")
            .with_help("leave such rows out with WHERE, or give them a time with coalesce()"));
    }
    let believed = time::TIMES.start..=latest.min(time::TIMES.end - 1);
    match times.values().iter().find(|time| !believed.contains(time)) {
        Some(&time) => {
            let side = if time < 0 { "past" } else { "future" };
            Err(Error::bad_input(format!(
                "the event time {} is far in the {side}",
                time::show(time)
            )))
        }
        None => Ok(()),
    }
}
