//! Rows that wait: sorted by partition in memory, or spilled.
//!
//! All partitions share a run, so a partition's few rows of it cost only a range.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::{IpcWriteOptions, StreamWriter};
use hashbrown::HashMap;
use parking_lot::Mutex;

use super::Routed;
use super::gather::{GatherColumn, join, permute};
use crate::clock::Micros;
use crate::format::LazyColumns;
use crate::memory::{Extent, Reservation, Spill};
use crate::partition::Directory;
use crate::{Error, Result};

/// Columns in which each partition's rows lie together.
#[derive(Debug)]
pub(super) struct Sorted {
    pub columns: Vec<GatherColumn>,
    /// The memory that they keep alive.
    pub bytes: usize,
    /// Each partition's rows, and their size.
    pub ranges: Vec<(Directory, Range<usize>, usize)>,
    /// When the first and the last rows arrived.
    pub arrived: (Micros, Micros),
}

/// Sorts batches by partition, keeping the order within each.
pub(super) fn sort(group: &[Routed]) -> Result<Sorted> {
    let (mut directories, mut codes) = (Vec::new(), Vec::new());
    let mut known: HashMap<&str, u32> = HashMap::new();
    for Routed { batch, routes, .. } in group {
        // Two of a batch's directories may be one: null and the empty string share theirs.
        let local = routes.directories.iter().map(|directory| {
            *known.entry(&directory.path).or_insert_with(|| {
                directories.push(directory.clone());
                directories.len() as u32 - 1
            })
        });
        let local: Vec<u32> = local.collect();
        match local[..] {
            [only] => codes.resize(codes.len() + batch.num_rows(), only),
            _ => codes.extend(routes.rows.iter().map(|code| local[*code as usize])),
        }
    }
    let (order, ends) = counting_sort(&codes, directories.len());
    let sorted = (0..group[0].batch.num_columns()).map(|index| {
        let columns: Vec<_> = group
            .iter()
            .map(|routed| GatherColumn::new(routed.batch.column(index).clone()))
            .collect();
        let column =
            share_or_join(&columns.iter().map(|c| (c, 0..c.array.len())).collect::<Vec<_>>())?;
        let column = GatherColumn::new(column);
        match &order {
            Some(order) => permute(&column, order).map(GatherColumn::new),
            None => Ok(column),
        }
    });
    let columns: Vec<GatherColumn> = sorted.collect::<Result<_>>()?;

    let (widths, offsets): (Vec<_>, Vec<_>) = columns.iter().map(GatherColumn::sizer).unzip();
    let (width, offsets) =
        (widths.iter().sum::<usize>(), Vec::from_iter(offsets.into_iter().flatten()));
    let size = |rows: Range<usize>| {
        let texts = offsets.iter().map(|ends| (ends[rows.end] - ends[rows.start]) as usize);
        width * rows.len() + texts.sum::<usize>()
    };
    let starts = std::iter::once(0).chain(ends.iter().copied());
    let ranges = directories.into_iter().zip(starts.zip(&ends)).map(|(directory, (start, end))| {
        let rows = start as usize..*end as usize;
        (directory, rows.clone(), size(rows))
    });
    // Spare capacity counts, but not the rest of a caller's large array.
    let held: usize = columns.iter().map(|column| column.array.get_array_memory_size()).sum();
    let bytes = held.min(2 * size(0..codes.len()) + 4096);
    let arrived = (group[0].at, group[group.len() - 1].at);
    Ok(Sorted { ranges: ranges.collect(), columns, bytes, arrived })
}

/// The rows in the order of their codes, unless they are in it already, and where each code ends.
fn counting_sort(codes: &[u32], distinct: usize) -> (Option<UInt32Array>, Vec<u32>) {
    if codes.is_sorted() {
        let end = |code: usize| codes.partition_point(|other| *other as usize <= code) as u32;
        return (None, (0..distinct).map(end).collect());
    }
    let mut next = vec![0u32; distinct];
    codes.iter().for_each(|code| next[*code as usize] += 1);
    next.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
    let mut order = vec![0; codes.len()];
    for (row, code) in codes.iter().enumerate() {
        let at = &mut next[*code as usize];
        order[*at as usize] = row as u32;
        *at += 1;
    }
    (Some(order.into()), next)
}

fn share_or_join(slices: &[(&GatherColumn, Range<usize>)]) -> Result<ArrayRef> {
    match slices {
        [(only, rows)] => Ok(only.array.slice(rows.start, rows.len())),
        _ => join(slices),
    }
}

/// Columns that are counted against the budget until their last slice is gone.
#[derive(Debug)]
pub(super) struct Run {
    pub columns: Vec<GatherColumn>,
    pub _share: Option<Reservation>,
}

/// Some rows of one partition. Only the first in a queue is ever more than a slice.
#[derive(Debug)]
pub(super) enum QueuedRows {
    Slice(Arc<Run>, Range<usize>),
    /// The last lot that was spilled. Each begins with the place of the one before, so that a
    /// partition needs no more memory however often it spills.
    Spilled(Extent),
    /// All earlier rows of the queue, while a task moves them out of their runs.
    Moving(Arc<Mutex<Vec<QueuedRows>>>),
}

impl QueuedRows {
    fn whole(arrays: Vec<ArrayRef>, share: Option<Reservation>) -> Self {
        let (rows, columns) =
            (0..arrays[0].len(), arrays.into_iter().map(GatherColumn::new).collect());
        Self::Slice(Arc::new(Run { columns, _share: share }), rows)
    }

    fn spill(arrays: Vec<ArrayRef>, earlier: Option<Extent>, spill: &Spill) -> Result<Self> {
        let batch = RecordBatch::try_from_iter(arrays.into_iter().map(|array| ("", array)))?;
        let options = IpcWriteOptions::try_new(16, false, arrow::ipc::MetadataVersion::V5)?;
        let mut bytes =
            Vec::with_capacity(batch.get_array_memory_size() * 9 / 8 + 256 * batch.num_columns());
        bytes.extend(Extent::to_bytes(earlier));
        let mut writer = StreamWriter::try_new_with_options(bytes, batch.schema_ref(), options)?;
        writer.write(&batch)?;
        Ok(Self::Spilled(spill.write(&writer.into_inner()?)?))
    }

    /// Moves rows out of their runs: into arrays of their own if there is a `share` of memory for
    /// them, or else to the spill file.
    pub fn relocate(
        waiting: Vec<Self>,
        share: Option<Reservation>,
        spill: &Spill,
    ) -> Result<Vec<Self>> {
        let (earlier, rows) = PartitionRows::in_memory(waiting);
        let moved = match rows.copy()? {
            Some(arrays) if share.is_none() => {
                return Ok(vec![Self::spill(arrays, earlier, spill)?]);
            }
            arrays => arrays.map(|arrays| Self::whole(arrays, share)),
        };
        Ok(earlier.map(Self::Spilled).into_iter().chain(moved).collect())
    }
}

/// Rows of one partition, all in memory.
#[derive(Debug, Default)]
pub(super) struct PartitionRows(Vec<(Arc<Run>, Range<usize>)>);

impl PartitionRows {
    pub fn collect(waiting: Vec<QueuedRows>, spill: &Spill) -> Result<Self> {
        let (mut next, rows) = Self::in_memory(waiting);
        let (mut lots, cut_short) = (Vec::new(), || Error::corrupt("spilled rows are cut short"));
        while let Some(extent) = next {
            let bytes = spill.read(extent)?;
            next = Extent::from_bytes(*bytes.first_chunk().ok_or_else(cut_short)?);
            let batch = StreamDecoder::new().decode(&mut bytes.slice(Extent::BYTES..).into())?;
            lots.push(QueuedRows::whole(batch.ok_or_else(cut_short)?.columns().into(), None));
        }
        lots.reverse();
        let (_, mut all) = Self::in_memory(lots);
        all.0.extend(rows.0);
        Ok(all)
    }

    /// The rows that have not been spilled, and the last lot of those that have, which came first.
    fn in_memory(waiting: Vec<QueuedRows>) -> (Option<Extent>, Self) {
        let (mut spilled, mut rows) = (None, Self::default());
        for waiting in waiting {
            match waiting {
                QueuedRows::Slice(run, range) => rows.0.push((run, range)),
                QueuedRows::Spilled(extent) => spilled = Some(extent),
                QueuedRows::Moving(cell) => {
                    (spilled, rows) = Self::in_memory(std::mem::take(&mut cell.lock()))
                }
            }
        }
        (spilled, rows)
    }

    /// The rows in arrays that keep no run alive, if there are any.
    fn copy(&self) -> Result<Option<Vec<ArrayRef>>> {
        let columns = self.0.first().map(|(run, _)| 0..run.columns.len());
        columns.map(|columns| columns.map(|index| join(&self.slices(index))).collect()).transpose()
    }

    fn slices(&self, index: usize) -> Vec<(&GatherColumn, Range<usize>)> {
        self.0.iter().map(|(run, rows)| (&run.columns[index], rows.clone())).collect()
    }
}

impl LazyColumns for PartitionRows {
    fn column(&self, index: usize) -> Result<ArrayRef> {
        share_or_join(&self.slices(index))
    }
}
