//! How far event time has come.
//!
//! The watermark moves row by row, in the order of the input. So whether a row is late depends on
//! the rows before it, and not on where chunks or checkpoints happen to fall.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::steps::Rows;
use super::time::TIMES;
use crate::clock::Micros;

/// The time before which no more rows are expected. It never retreats.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Watermark {
    pub value: Option<Micros>,
    /// The greatest event time of the whole input.
    greatest: Option<Micros>,
    /// The same for each split.
    splits: BTreeMap<u64, Micros>,
}

/// Where the watermark stood as each row of a chunk came.
pub(crate) struct RowWatermarks {
    /// Whether windows close before the input ends.
    pub may_close: bool,
    /// For rows past the end of `rows`.
    otherwise: Option<Micros>,
    rows: Vec<Micros>,
}

impl RowWatermarks {
    pub fn all(value: Option<Micros>) -> Self {
        Self { may_close: value.is_some(), otherwise: value, rows: Vec::new() }
    }

    pub(super) fn at(&self, place: usize) -> Micros {
        self.rows.get(place).copied().or(self.otherwise).unwrap_or(Micros::MIN)
    }
}

impl Watermark {
    /// Takes in a chunk of `split`. Times after `latest` are not believed.
    pub fn observe(
        &mut self,
        slices: &[Rows],
        split: u64,
        backlog: &[u64],
        delay: i64,
        latest: Micros,
    ) -> RowWatermarks {
        let greatest_of = |split| self.splits.get(split).copied().unwrap_or(Micros::MIN);
        let others = backlog.iter().filter(|&&other| other != split);
        let slowest = others.map(greatest_of).min().unwrap_or(Micros::MAX);
        let mut own = greatest_of(&split);
        let mut value = self.value.unwrap_or(Micros::MIN);
        let mut marks = Vec::new();
        for rows in slices {
            for (row, time) in rows.time.iter().flatten().enumerate() {
                marks.resize(rows.place(row) + 1, value);
                if let Some(time) = time.filter(|time| (TIMES.start..=latest).contains(time)) {
                    own = own.max(time);
                    value = value.max(own.min(slowest).saturating_sub(delay));
                }
            }
        }
        if own > Micros::MIN {
            self.splits.insert(split, own);
            self.greatest = self.greatest.max(Some(own));
        }
        if value >= TIMES.start {
            self.advance(value);
        }
        RowWatermarks { may_close: true, otherwise: self.value, rows: marks }
    }

    /// Nothing is unread, so no split holds the others back.
    pub fn catch_up(&mut self, delay: i64) {
        let reached = self.greatest.map(|greatest| greatest.saturating_sub(delay));
        self.value = self.value.max(reached.filter(|time| TIMES.contains(time)));
    }

    pub fn advance(&mut self, to: Micros) {
        self.value = self.value.max(Some(to));
    }

    /// Forgets the splits that have been read to their end.
    pub fn retain(&mut self, backlog: &[u64]) {
        let kept = backlog.iter().filter_map(|split| Some((*split, *self.splits.get(split)?)));
        self.splits = kept.collect();
    }
}
