//! Which rows of a stream come too late for their session.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, SortField};
use bytes::Bytes;

use super::groups::edge;
use crate::Result;
use crate::clock::Micros;
use crate::fit;
use crate::query::saved;

/// Each key's open sessions and its last closed one, as start and end, in order.
pub(super) struct Sessions {
    gap: i64,
    converter: RowConverter,
    /// Start, end and keys.
    types: Vec<DataType>,
    by_key: BTreeMap<Box<[u8]>, Vec<(Micros, Micros)>>,
}

impl Sessions {
    pub fn new(gap: i64, key_types: &[DataType]) -> Result<Self> {
        let converter = RowConverter::new(key_types.iter().cloned().map(SortField::new).collect())?;
        let types = [&[DataType::Int64, DataType::Int64], key_types].concat();
        Ok(Self { gap, converter, types, by_key: BTreeMap::new() })
    }

    /// Says for each row, given as start, end and keys, whether its session is still open.
    pub fn admit(
        &mut self,
        rows: &[ArrayRef],
        mark: impl Fn(usize) -> Micros,
    ) -> Result<Vec<bool>> {
        let keys = self.converter.convert_columns(&rows[2..])?;
        let mut admitted = Vec::with_capacity(keys.num_rows());
        for (row, (key, &time)) in keys.iter().zip(edge(rows, 0).values()).enumerate() {
            let sessions = match self.by_key.get_mut(key.data()) {
                Some(sessions) => sessions,
                None => self.by_key.entry(key.data().into()).or_default(),
            };
            admitted.push(admit(sessions, time, self.gap, mark(row)));
        }
        Ok(admitted)
    }

    /// Forgets the keys whose sessions no row can reach any more.
    pub fn forget(&mut self, watermark: Micros) {
        self.by_key
            .retain(|_, sessions| sessions.last().is_some_and(|s| s.1 + self.gap > watermark));
    }

    pub fn open_starts(&self, watermark: Micros) -> impl Iterator<Item = Micros> {
        self.by_key.values().flatten().filter(move |session| session.1 > watermark).map(|s| s.0)
    }

    pub fn save(&self) -> Result<Option<Bytes>> {
        let all = || self.by_key.iter().flat_map(|(key, all)| all.iter().map(move |s| (key, s)));
        if all().next().is_none() {
            return Ok(None);
        }
        let mut columns: Vec<ArrayRef> = vec![
            Arc::new(Int64Array::from_iter_values(all().map(|(_, session)| session.0))),
            Arc::new(Int64Array::from_iter_values(all().map(|(_, session)| session.1))),
        ];
        let parser = self.converter.parser();
        columns.extend(self.converter.convert_rows(all().map(|(key, _)| parser.parse(key)))?);
        saved::encode(&fit::arrays(columns, &self.types)?).map(Some)
    }

    pub fn restore(&mut self, bytes: &[u8]) -> Result<()> {
        let columns = saved::decode(bytes, &self.types)?;
        for (row, key) in self.converter.convert_columns(&columns[2..])?.iter().enumerate() {
            let session = (edge(&columns, 0).value(row), edge(&columns, 1).value(row));
            self.by_key.entry(key.data().into()).or_default().push(session);
        }
        Ok(())
    }
}

/// A row is in time if it falls in an open session, or if it can start one that is open and does not
/// reach into a closed one.
fn admit(sessions: &mut Vec<(Micros, Micros)>, time: Micros, gap: i64, watermark: Micros) -> bool {
    let closed = sessions.partition_point(|session| session.1 <= watermark);
    sessions.drain(..closed.saturating_sub(1));
    let from = sessions.partition_point(|session| session.1 <= time);
    let to = sessions.partition_point(|session| session.0 < time + gap);
    let touched = &sessions[from..to];
    let is_inside = touched.first().is_some_and(|session| session.0 <= time);
    let reaches_closed = closed > 0 && from == 0;
    if reaches_closed || (!is_inside && time + gap <= watermark) {
        return false;
    }
    let start = touched.first().map_or(time, |session| session.0.min(time));
    let end = touched.last().map_or(time + gap, |session| session.1.max(time + gap));
    sessions.splice(from..to, [(start, end)]);
    true
}
