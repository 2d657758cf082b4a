//! Partial states in sorted runs, in memory or spilled, and cut into ranges that merge apart.
//!
//! Each group has a rank, and all partial states that must meet have the same. So any range of ranks
//! can be merged by itself: on any thread, within the cache, and with only that range in memory.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use arrow::buffer::ScalarBuffer;
use arrow::compute::{concat, take_arrays};
use arrow::datatypes::DataType;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use parking_lot::Mutex;

use super::groups::{Aggregator, Partial, edge};
use crate::query::saved;
use crate::{Error, Result};

const RANGE_ROWS: usize = 16 * 1024;
/// Small, because a range reads every spilled run that it touches in full.
const SPILLED_ROWS: usize = 2048;
const SAMPLE_EVERY: usize = 256;

/// Partial states in order of rank. It is never empty.
pub(crate) struct StateRun {
    pub(super) rows: usize,
    pub(super) first_end: i64,
    pub(super) last_end: i64,
    ranks: RangeInclusive<i64>,
    place: RunStorage,
}

enum RunStorage {
    Memory { partial: Partial, ranks: ScalarBuffer<i64> },
    Disk { file: Arc<Mutex<File>>, offset: u64, len: usize },
}

impl StateRun {
    pub(super) fn new(partial: &[ArrayRef], aggregator: &Aggregator) -> Result<Self> {
        let mut order: Vec<_> = ranks(partial, aggregator)?.into_iter().zip(0u32..).collect();
        order.sort_unstable_by_key(|entry| entry.0);
        let rows = UInt32Array::from_iter_values(order.iter().map(|entry| entry.1));
        let ranks = order.iter().map(|entry| entry.0).collect();
        Ok(Self::sorted(take_arrays(partial, &rows, None)?, ranks))
    }

    fn sorted(partial: Partial, ranks: ScalarBuffer<i64>) -> Self {
        let ends = edge(&partial, 1).values().iter().copied();
        Self {
            rows: ranks.len(),
            first_end: ends.clone().min().unwrap_or(i64::MAX),
            last_end: ends.max().unwrap_or(i64::MIN),
            ranks: ranks[0]..=ranks[ranks.len() - 1],
            place: RunStorage::Memory { partial, ranks },
        }
    }

    /// The partial states, unless they have been spilled.
    pub(super) fn in_memory(&self) -> Option<&Partial> {
        match &self.place {
            RunStorage::Memory { partial, .. } => Some(partial),
            RunStorage::Disk { .. } => None,
        }
    }

    pub fn memory_bytes(&self) -> usize {
        let columns =
            |partial: &Partial| partial.iter().map(|c| c.get_array_memory_size()).sum::<usize>();
        self.in_memory().map_or(0, |partial| columns(partial) + 8 * self.rows)
    }

    fn within(&self, range: &RangeInclusive<i64>, aggregator: &Aggregator) -> Result<Partial> {
        let (partial, ranks) = match &self.place {
            RunStorage::Memory { partial, ranks } => (partial.clone(), ranks.clone()),
            RunStorage::Disk { file, offset, len } => {
                let mut bytes = vec![0; *len];
                let mut file = file.lock();
                file.seek(SeekFrom::Start(*offset)).and_then(|_| file.read_exact(&mut bytes))?;
                drop(file);
                let partial = saved::decode(&bytes[..], &aggregator.types)?;
                let ranks = ranks(&partial, aggregator)?.into();
                (partial, ranks)
            }
        };
        let from = ranks.partition_point(|rank| rank < range.start());
        let to = ranks.partition_point(|rank| rank <= range.end());
        Ok(partial.iter().map(|column| column.slice(from, to - from)).collect())
    }
}

/// A fixed window ranks by its start, and a little by its key so that one huge window can be cut
/// too. A session ranks by its key alone, because its start is not settled.
fn ranks(partial: &[ArrayRef], aggregator: &Aggregator) -> Result<Vec<i64>> {
    let starts = edge(partial, 0).values();
    let mut hashes = vec![0; starts.len()];
    create_hashes(aggregator.keys_of(partial), &RandomState::default(), &mut hashes)?;
    let hashes = hashes.into_iter();
    Ok(match aggregator.windowing.is_session() {
        true => hashes.map(|hash| (hash >> 2) as i64).collect(),
        false => hashes.zip(starts).map(|(hash, start)| start + (hash >> 56) as i64).collect(),
    })
}

/// Cuts all ranks into ranges with about the same number of rows.
pub(super) fn ranges(runs: &[StateRun]) -> Vec<RangeInclusive<i64>> {
    let mut samples = Vec::new();
    for run in runs {
        match &run.place {
            RunStorage::Memory { ranks, .. } => {
                samples.extend(
                    ranks.chunks(SAMPLE_EVERY).map(|some| (some[some.len() - 1], some.len())),
                );
            }
            RunStorage::Disk { .. } => samples.push((*run.ranks.end(), run.rows)),
        }
    }
    samples.sort_unstable();
    let (mut ranges, mut from, mut rows) = (Vec::new(), i64::MIN, 0);
    for (rank, weight) in samples {
        rows += weight;
        if rows >= RANGE_ROWS && rank >= from {
            ranges.push(from..=rank);
            (from, rows) = (rank + 1, 0);
        }
    }
    ranges.push(from..=i64::MAX);
    ranges
}

/// All partial states in a range of ranks, older runs first.
pub(super) fn gather(
    runs: &[StateRun],
    range: &RangeInclusive<i64>,
    aggregator: &Aggregator,
) -> Result<Option<Partial>> {
    let mut pieces = Vec::new();
    for run in runs {
        if run.ranks.start() <= range.end() && range.start() <= run.ranks.end() {
            pieces
                .extend(Some(run.within(range, aggregator)?).filter(|piece| !piece[0].is_empty()));
        }
    }
    if pieces.is_empty() {
        return Ok(None);
    }
    let column = |index: usize| {
        let pieces: Vec<_> = pieces.iter().map(|piece| piece[index].as_ref()).collect();
        Ok(concat(&pieces)?)
    };
    (0..aggregator.types.len()).map(column).collect::<Result<_>>().map(Some)
}

/// Merges runs into a temporary file.
pub(super) fn spill(runs: &[StateRun], aggregator: &Aggregator) -> Result<Vec<StateRun>> {
    let failed = |error: std::io::Error| {
        let place = format!("spilling windows to {}", std::env::temp_dir().display());
        Error::from(error).context(place).with_help("make room there, set TMPDIR or raise --memory")
    };
    let file = Arc::new(Mutex::new(tempfile::tempfile().map_err(failed)?));
    let (mut spilled, mut offset) = (Vec::new(), 0);
    for range in ranges(runs) {
        let Some(partial) = gather(runs, &range, aggregator)? else { continue };
        let merged = StateRun::new(&aggregator.partial(aggregator.merge(&partial)?)?, aggregator)?;
        let RunStorage::Memory { partial, ranks } = &merged.place else { continue };
        for from in (0..merged.rows).step_by(SPILLED_ROWS) {
            let rows = SPILLED_ROWS.min(merged.rows - from);
            let piece: Partial =
                partial.iter().map(|column| own(column.slice(from, rows))).collect();
            let bytes = saved::encode(&piece)?;
            file.lock().write_all(&bytes).map_err(failed)?;
            let place = RunStorage::Disk { file: file.clone(), offset, len: bytes.len() };
            spilled.push(StateRun { place, ..StateRun::sorted(piece, ranks.slice(from, rows)) });
            offset += bytes.len() as u64;
        }
    }
    Ok(spilled)
}

/// A slice of string views would take all the text of the whole array along.
fn own(column: ArrayRef) -> ArrayRef {
    match column.data_type() {
        DataType::Utf8View => Arc::new(column.as_string_view().gc()),
        DataType::BinaryView => Arc::new(column.as_binary_view().gc()),
        _ => column,
    }
}
