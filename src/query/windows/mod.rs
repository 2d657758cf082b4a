//! A `GROUP BY` over windows: each chunk is aggregated by itself, and closing a window merges them.

mod groups;
mod runs;
mod sessions;

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray};
use arrow::compute::{filter, not};
use bytes::Bytes;
use datafusion::execution::SessionState;
use datafusion::logical_expr::Aggregate;
use parking_lot::Mutex;

use self::groups::{Aggregator, edge};
pub(crate) use self::runs::StateRun;
use self::sessions::Sessions;
use super::function::Arguments;
use super::saved::{self, Header};
use super::steps::Rows;
use super::time::Windowing;
use super::watermark::RowWatermarks;
use crate::Result;
use crate::checkpoint::State;
use crate::clock::Micros;

/// The open windows of a query.
pub(crate) struct Windows {
    aggregator: Aggregator,
    /// How many bytes of partial states may wait in memory.
    memory: usize,
    open: Mutex<OpenWindows>,
    sessions: Option<Mutex<Sessions>>,
}

#[derive(Default)]
struct OpenWindows {
    /// Oldest first, because some aggregates depend on the order of their rows.
    runs: Vec<StateRun>,
    /// The first runs, as checkpoints hold them.
    saved: Vec<Bytes>,
    /// The last runs, which have been neither saved nor spilled, and their size.
    fresh: usize,
    fresh_bytes: usize,
    /// The ends of the fixed windows, while there are few enough to be worth counting.
    ends: BTreeSet<Micros>,
}

/// Rows with their windows, keys and arguments worked out.
pub(crate) struct WindowInput {
    rows: Rows,
    /// Start, end and keys.
    columns: Vec<ArrayRef>,
    arguments: Vec<Arguments>,
}

/// The windows that end by some time, in pieces that can be finished in parallel.
pub(crate) struct Closing {
    runs: Vec<StateRun>,
    ranges: Vec<RangeInclusive<i64>>,
    until: Micros,
}

impl Closing {
    pub fn pieces(&self) -> usize {
        self.ranges.len()
    }
}

impl Windows {
    pub(super) fn new(
        node: &Aggregate,
        edges: &[Option<usize>],
        windowing: Windowing,
        memory: usize,
        state: &SessionState,
    ) -> Result<Self> {
        let aggregator = Aggregator::new(node, edges, windowing, state)?;
        let sessions = match windowing {
            Windowing::Session { gap } => Some(Sessions::new(gap, &aggregator.keys.types)?.into()),
            Windowing::Fixed { .. } => None,
        };
        Ok(Self { aggregator, memory, open: Mutex::default(), sessions })
    }

    pub fn prepare(&self, rows: Rows) -> Result<WindowInput> {
        let edges = rows.window.iter().flatten().map(|edge| Arc::new(edge.clone()) as ArrayRef);
        let columns = edges.chain(self.aggregator.keys.evaluate(&rows.batch)?).collect();
        Ok(WindowInput { columns, arguments: self.aggregator.arguments(&rows.batch)?, rows })
    }

    /// Whether [`drop_late`](Self::drop_late) must see the chunks in their order.
    pub fn has_sessions(&self) -> bool {
        self.sessions.is_some()
    }

    /// Takes rows out of the windows that had closed when they came. Returns the places of the rows
    /// that are then in no window.
    pub fn drop_late(
        &self,
        prepared: &mut WindowInput,
        marks: &RowWatermarks,
    ) -> Result<Vec<usize>> {
        let WindowInput { rows, columns, arguments } = prepared;
        let mark = |row: usize| marks.at(rows.place(row));
        let keep: Vec<bool> = match &self.sessions {
            Some(sessions) => sessions.lock().admit(columns, mark)?,
            None => {
                let ends = edge(columns, 1).values().iter().enumerate();
                ends.map(|(row, &end)| end > mark(row)).collect()
            }
        };
        if !keep.contains(&false) {
            return Ok(Vec::new());
        }
        let places = |kept: bool| -> BTreeSet<usize> {
            (0..keep.len()).filter(|&row| keep[row] == kept).map(|row| rows.place(row)).collect()
        };
        let late = places(false).difference(&places(true)).copied().collect();
        let keep = BooleanArray::from(keep);
        *columns = select(columns, &keep)?;
        for Arguments { values, filter: own } in arguments {
            *values = select(values, &keep)?;
            if let Some(own) = own {
                *own = filter(own, &keep)?.as_boolean().clone();
            }
        }
        Ok(late)
    }

    pub fn aggregate(&self, prepared: &WindowInput) -> Result<Option<StateRun>> {
        if prepared.columns[0].is_empty() {
            return Ok(None);
        }
        let groups = self.aggregator.aggregate(&prepared.columns, &prepared.arguments)?;
        StateRun::new(&self.aggregator.partial(groups)?, &self.aggregator).map(Some)
    }

    /// Adds partial states, which must come in the order of the input.
    pub fn add(&self, run: StateRun) -> Result<()> {
        let open = &mut *self.open.lock();
        open.fresh += 1;
        open.fresh_bytes += run.memory_bytes();
        self.push(open, run);
        if open.fresh_bytes > self.memory {
            let fresh = open.runs.split_off(open.runs.len() - open.fresh);
            (open.fresh, open.fresh_bytes) = (0, 0);
            open.runs.extend(runs::spill(&fresh, &self.aggregator)?);
        }
        Ok(())
    }

    fn push(&self, open: &mut OpenWindows, run: StateRun) {
        if let Some(partial) =
            run.in_memory().filter(|_| !self.has_sessions() && open.ends.len() < 1_000_000)
        {
            open.ends.extend(edge(partial, 1).values().chunk_by(|a, b| a == b).map(|same| same[0]));
        }
        open.runs.push(run);
    }

    /// The earliest and the latest end of a window that has not been written.
    pub fn ends(&self) -> Option<(Micros, Micros)> {
        let runs = &self.open.lock().runs;
        runs.iter().map(|run| run.first_end).min().zip(runs.iter().map(|run| run.last_end).max())
    }

    pub fn count_open(&self, watermark: Option<Micros>) -> usize {
        match &self.sessions {
            Some(sessions) => sessions.lock().open_starts(watermark.unwrap_or(Micros::MIN)).count(),
            None => self.open.lock().ends.len(),
        }
    }

    /// No window that is still to be written starts before this.
    pub fn settled(&self, watermark: Micros) -> Micros {
        let session = self.sessions.as_ref().and_then(|s| s.lock().open_starts(watermark).min());
        session.unwrap_or(watermark).min(self.aggregator.windowing.reach_back(watermark))
    }

    /// Starts to close the windows that end by `until`. No rows may be added meanwhile.
    pub fn close(&self, until: Micros) -> Option<Closing> {
        if let Some(sessions) = &self.sessions {
            sessions.lock().forget(until);
        }
        self.ends().filter(|(first, _)| *first <= until)?;
        let runs = std::mem::take(&mut *self.open.lock()).runs;
        Some(Closing { ranges: runs::ranges(&runs), runs, until })
    }

    /// Gives the rows of one piece's closed windows, and puts its other windows back.
    pub fn finish(&self, closing: &Closing, piece: usize) -> Result<Option<Rows>> {
        let aggregator = &self.aggregator;
        let Some(partial) = runs::gather(&closing.runs, &closing.ranges[piece], aggregator)? else {
            return Ok(None);
        };
        let mut groups = aggregator.merge(&partial)?;
        let closed = BooleanArray::from_unary(edge(&groups.columns, 1), |end| end <= closing.until);
        if closed.false_count() > 0 {
            let partial = aggregator.partial(groups)?;
            self.add(StateRun::new(&select(&partial, &not(&closed)?)?, aggregator)?)?;
            if closed.true_count() == 0 {
                return Ok(None);
            }
            groups = aggregator.merge(&select(&partial, &closed)?)?;
        }
        aggregator.results(groups).map(Some)
    }

    pub(super) fn header(&self) -> Header {
        self.aggregator.header()
    }

    /// Returns whether there was anything to save.
    pub(super) fn save(&self, state: &mut State) -> Result<bool> {
        let (open, aggregator) = (&mut *self.open.lock(), &self.aggregator);
        let sizes: Vec<_> = open.runs.iter().map(|run| run.rows).collect();
        let (old, new) = sizes.split_at(open.saved.len());
        let kept = saved::unchanged(old, new.iter().sum());
        if let Some(partial) = runs::gather(&open.runs[kept..], &(i64::MIN..=i64::MAX), aggregator)?
        {
            let merged = aggregator.partial(aggregator.merge(&partial)?)?;
            open.saved.truncate(kept);
            open.saved.push(saved::encode(&merged)?);
            open.runs.truncate(kept);
            open.runs.push(StateRun::new(&merged, aggregator)?);
            (open.fresh, open.fresh_bytes) = (0, 0);
        }
        saved::save_series(state, "windows", open.saved.iter());
        let sessions =
            self.sessions.as_ref().map(|sessions| sessions.lock().save()).transpose()?.flatten();
        saved::save_series(state, "sessions", sessions.iter());
        Ok(!open.saved.is_empty() || sessions.is_some())
    }

    pub(super) fn restore(&self, state: &State) -> Result<()> {
        let open = &mut *self.open.lock();
        for bytes in saved::series(state, "windows") {
            let partial = saved::decode(&bytes[..], &self.aggregator.types)?;
            self.push(open, StateRun::new(&partial, &self.aggregator)?);
            open.saved.push(bytes.clone());
        }
        for (sessions, bytes) in self.sessions.iter().zip(saved::series(state, "sessions")) {
            sessions.lock().restore(bytes)?;
        }
        Ok(())
    }
}

fn select(columns: &[ArrayRef], keep: &BooleanArray) -> Result<Vec<ArrayRef>> {
    columns.iter().map(|column| Ok(filter(column, keep)?)).collect()
}
