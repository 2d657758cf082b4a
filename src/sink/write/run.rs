//! Rows that wait: sorted by partition in memory, or spilled.
//!
//! All partitions share a run, so a partition's few rows of it cost only a range.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::concat;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::{IpcWriteOptions, StreamWriter};
use hashbrown::HashMap;
use parking_lot::Mutex;

use super::Routed;
use super::gather::permute;
use crate::Result;
use crate::clock::Micros;
use crate::format::Columns;
use crate::memory::{Extent, Share, Spill};
use crate::partition::Directory;

/// A batch in which each partition's rows lie together.
#[derive(Debug)]
pub(super) struct Sorted {
    pub batch: RecordBatch,
    /// The memory that the batch keeps alive.
    pub bytes: usize,
    /// Each partition's rows, and their size.
    pub ranges: Vec<(Directory, Range<u32>, usize)>,
    /// When its first and its last rows arrived.
    pub arrived: (Micros, Micros),
}

/// Sorts batches by partition, keeping the order within each.
pub(super) fn sort(group: &[Routed]) -> Result<Sorted> {
    let (mut directories, mut codes) = (Vec::new(), Vec::new());
    let mut known: HashMap<String, u32> = HashMap::new();
    for Routed { batch, routes, .. } in group {
        // Two of a batch's directories may be one: null and the empty string share theirs.
        let code = |directory: &Directory| {
            *known.entry_ref(&directory.path).or_insert_with(|| {
                directories.push(directory.clone());
                directories.len() as u32 - 1
            })
        };
        let local: Vec<u32> = routes.directories.iter().map(code).collect();
        match local[..] {
            [only] => codes.resize(codes.len() + batch.num_rows(), only),
            _ => codes.extend(routes.rows.iter().map(|code| local[*code as usize])),
        }
    }
    let (order, ends) = counting_sort(&codes, directories.len());
    let schema = group[0].batch.schema();
    let columns = (0..schema.fields().len()).map(|index| {
        let column = join(group.iter().map(|routed| routed.batch.column(index).clone()).collect())?;
        order.as_ref().map_or_else(|| Ok(column.clone()), |order| permute(&column, order))
    });
    let batch = RecordBatch::try_new(schema.clone(), columns.collect::<Result<_>>()?)?;

    let sizes = Sizes::of(&batch);
    let starts = std::iter::once(0).chain(ends.iter().copied());
    let ranges = starts.zip(&ends).map(|(start, end)| start..*end);
    let ranges = directories.into_iter().zip(ranges);
    let ranges =
        ranges.map(|(directory, rows)| (directory, rows.clone(), sizes.of_rows(rows))).collect();
    // A slice of a caller's large array must not count as all of it.
    let bytes = batch.get_array_memory_size().min(2 * sizes.of_rows(0..codes.len() as u32) + 4096);
    Ok(Sorted { batch, bytes, ranges, arrived: (group[0].at, group[group.len() - 1].at) })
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

fn join(arrays: Vec<ArrayRef>) -> Result<ArrayRef> {
    match &arrays[..] {
        [only] => Ok(only.clone()),
        _ => Ok(concat(&arrays.iter().map(AsRef::as_ref).collect::<Vec<_>>())?),
    }
}

/// Tells the size of a batch's rows: exactly for text, and by the mean for the rest.
struct Sizes<'a> {
    texts: Vec<&'a OffsetBuffer<i32>>,
    other_bytes_per_row: usize,
}

impl<'a> Sizes<'a> {
    fn of(batch: &'a RecordBatch) -> Self {
        let mut sizes = Self { texts: Vec::new(), other_bytes_per_row: 0 };
        for column in batch.columns() {
            let text = column.as_string_opt().map(|text| text.offsets());
            let text = text.or_else(|| Some(column.as_binary_opt()?.offsets()));
            sizes.texts.extend(text);
            let width = text.map(|_| 4).or(column.data_type().primitive_width());
            sizes.other_bytes_per_row += width.unwrap_or_else(|| {
                column.to_data().get_slice_memory_size().unwrap_or(0).div_ceil(column.len())
            });
        }
        sizes
    }

    fn of_rows(&self, rows: Range<u32>) -> usize {
        let text = |ends: &&OffsetBuffer<i32>| {
            (ends[rows.end as usize] - ends[rows.start as usize]) as usize
        };
        self.other_bytes_per_row * rows.len() + self.texts.iter().map(text).sum::<usize>()
    }
}

/// A batch that is counted against the budget until its last slice is gone.
#[derive(Debug)]
pub(super) struct Run {
    pub batch: RecordBatch,
    pub _share: Option<Share>,
}

/// Some rows of one partition.
#[derive(Debug)]
pub(super) enum Waiting {
    Slice(Arc<Run>, Range<u32>),
    Spilled(Extent),
    /// Rows that keep their place in the queue while a task moves them out of their runs.
    Moving(Arc<Mutex<Vec<Waiting>>>),
}

impl Waiting {
    pub fn whole(batch: RecordBatch, share: Option<Share>) -> Self {
        let rows = 0..batch.num_rows() as u32;
        Self::Slice(Arc::new(Run { batch, _share: share }), rows)
    }

    pub fn spill(batch: &RecordBatch, spill: &Spill) -> Result<Self> {
        let options = IpcWriteOptions::try_new(8, false, arrow::ipc::MetadataVersion::V5)?;
        let bytes = Vec::with_capacity(batch.get_array_memory_size());
        let mut writer = StreamWriter::try_new_with_options(bytes, batch.schema_ref(), options)?;
        writer.write(batch)?;
        Ok(Self::Spilled(spill.write(&writer.into_inner()?)?))
    }
}

/// Rows of one partition, all in memory.
#[derive(Debug, Default)]
pub(super) struct Rows(Vec<(Arc<Run>, Range<u32>)>);

impl Rows {
    pub fn collect(waiting: Vec<Waiting>, spill: &Spill) -> Result<Self> {
        let mut rows = Self::default();
        rows.extend(waiting, spill).map(|()| rows)
    }

    fn extend(&mut self, waiting: Vec<Waiting>, spill: &Spill) -> Result<()> {
        waiting.into_iter().try_for_each(|waiting| match waiting {
            Waiting::Slice(run, rows) => {
                self.0.push((run, rows));
                Ok(())
            }
            Waiting::Moving(cell) => self.extend(std::mem::take(&mut cell.lock()), spill),
            Waiting::Spilled(extent) => StreamReader::try_new(&spill.read(extent)?[..], None)?
                .try_for_each(|batch| self.extend(vec![Waiting::whole(batch?, None)], spill)),
        })
    }

    /// The rows as one batch that keeps no run alive, if there are any.
    pub fn copy(&self) -> Result<Option<RecordBatch>> {
        let Some((run, _)) = self.0.first() else { return Ok(None) };
        let columns = (0..run.batch.num_columns()).map(|index| {
            // The empty slice makes `concat` copy even a single one.
            let mut slices = self.slices(index);
            slices.push(slices[0].slice(0, 0));
            join(slices)
        });
        Ok(Some(RecordBatch::try_new(run.batch.schema(), columns.collect::<Result<_>>()?)?))
    }

    fn slices(&self, index: usize) -> Vec<ArrayRef> {
        let slice = |(run, rows): &(Arc<Run>, Range<u32>)| {
            run.batch.column(index).slice(rows.start as usize, rows.len())
        };
        self.0.iter().map(slice).collect()
    }
}

impl Columns for Rows {
    fn column(&self, index: usize) -> Result<ArrayRef> {
        join(self.slices(index))
    }
}
