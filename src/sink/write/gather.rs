//! Copying rows between columns: into the order of their partitions, and out of many runs.
//!
//! Arrow's `concat` wants an array for each slice, and its `take` makes a call for each string.
//! With slices of a few dozen rows and strings of a few bytes, those cost more than the copying.
//! So flat columns are handled here, and Arrow takes the other types.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, BinaryArray, BooleanBufferBuilder, UInt32Array, make_array,
};
use arrow::buffer::{BooleanBuffer, Buffer, MutableBuffer, NullBuffer, OffsetBuffer};
use arrow::compute::{concat, take};
use arrow::datatypes::ArrowNativeType;

use crate::Result;
use crate::vector::widest;

/// A column, with its buffers at hand.
#[derive(Debug)]
pub(super) struct Column {
    pub array: ArrayRef,
    nulls: Option<NullBuffer>,
    values: Values,
}

#[derive(Debug)]
enum Values {
    Fixed { bytes: Buffer, width: usize },
    Bytes(BinaryArray),
    Other,
}

impl Column {
    pub fn new(array: ArrayRef) -> Self {
        let values = match (array.as_binary_opt(), array.data_type().primitive_width()) {
            (Some(bytes), _) => Values::Bytes(bytes.clone()),
            (_, Some(width)) => {
                let data = array.to_data();
                Values::Fixed {
                    bytes: data.buffers()[0]
                        .slice_with_length(data.offset() * width, data.len() * width),
                    width,
                }
            }
            _ => Values::Other,
        };
        Self { nulls: array.nulls().filter(|nulls| nulls.null_count() > 0).cloned(), values, array }
    }

    /// What tells the size of a range of rows: exactly for flat columns, and else by the mean.
    pub fn sizer(&self) -> (usize, Option<&[i32]>) {
        match &self.values {
            Values::Fixed { width, .. } => (*width, None),
            Values::Bytes(bytes) => (4, Some(bytes.value_offsets())),
            Values::Other => (used_bytes(&self.array).div_ceil(self.array.len()), None),
        }
    }
}

/// The size of an array's own rows, whatever else its buffers hold.
pub(super) fn used_bytes(array: &dyn Array) -> usize {
    array.to_data().get_slice_memory_size().unwrap_or_else(|_| array.get_array_memory_size())
}

/// The values at `rows`, which name each row of `column` once.
pub(super) fn permute(column: &Column, rows: &UInt32Array) -> Result<ArrayRef> {
    let order = rows.values();
    let nulls = || column.nulls.as_ref().map(|nulls| permute_bits(nulls.inner(), order).into());
    let values = match &column.values {
        Values::Fixed { bytes, width: 4 } => permute_fixed::<u32>(bytes, order),
        Values::Fixed { bytes, width: 8 } => permute_fixed::<u64>(bytes, order),
        Values::Bytes(strings) => {
            let offsets = strings.value_offsets();
            let total = (offsets[strings.len()] - offsets[0]) as usize;
            let (ends, data) = match total / strings.len().max(1) {
                ..=10 => permute_bytes::<16>(strings, order, total),
                11..=20 => permute_bytes::<32>(strings, order, total),
                _ => permute_bytes::<64>(strings, order, total),
            };
            let ends = OffsetBuffer::new(ends.into());
            return Ok(Arc::new(BinaryArray::try_new(ends, data.into(), nulls())?));
        }
        _ => return Ok(take(&column.array, rows, None)?),
    };
    fixed_array(column, values, order.len(), nulls())
}

fn fixed_array(
    like: &Column,
    values: Buffer,
    rows: usize,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef> {
    let data = ArrayData::builder(like.array.data_type().clone()).len(rows);
    Ok(make_array(data.add_buffer(values).nulls(nulls).build()?))
}

fn permute_fixed<T: ArrowNativeType>(bytes: &Buffer, rows: &[u32]) -> Buffer {
    let values: &[T] = bytes.typed_data();
    Vec::from_iter(rows.iter().map(|row| values[*row as usize])).into()
}

fn permute_bits(bits: &BooleanBuffer, rows: &[u32]) -> BooleanBuffer {
    let words: Vec<u64> = bits.bit_chunks().iter_padded().collect();
    let bit = |row: &u32| words[*row as usize / 64] >> (row % 64) & 1;
    let word = |rows: &[u32]| rows.iter().rev().fold(0, |word, row| word << 1 | bit(row));
    let words = widest(
        #[inline(always)]
        || {
            let mut out = Vec::with_capacity(rows.len().div_ceil(64));
            for rows in rows.chunks(64) {
                out.push(word(rows));
            }
            out
        },
    );
    BooleanBuffer::new(words.into(), 0, rows.len())
}

/// Copies `N` bytes for any string that short, which takes no call and no guess at its length.
fn permute_bytes<const N: usize>(
    strings: &BinaryArray,
    rows: &[u32],
    total: usize,
) -> (Vec<i32>, Vec<u8>) {
    let (offsets, data) = (strings.value_offsets(), strings.value_data());
    let (mut ends, mut out) = (vec![0; rows.len() + 1], vec![0; total + N]);
    let mut at = 0;
    for (row, end) in rows.iter().zip(&mut ends[1..]) {
        let pair = &offsets[*row as usize..*row as usize + 2];
        let (start, len) = (pair[0] as usize, (pair[1] - pair[0]) as usize);
        match data.get(start..start + N) {
            Some(block) if len <= N => out[at..at + N].copy_from_slice(block),
            _ => copy_long(&mut out[at..at + len], &data[start..start + len]),
        }
        at += len;
        *end = at as i32;
    }
    out.truncate(total);
    (ends, out)
}

/// Kept apart so that the compiler does not fold the fixed-size copy into this one.
#[inline(never)]
fn copy_long(to: &mut [u8], from: &[u8]) {
    to.copy_from_slice(from);
}

/// A new array of these ranges, end to end. It shares no memory with them.
pub(super) fn join(slices: &[(&Column, Range<usize>)]) -> Result<ArrayRef> {
    let (first, rows) = (slices[0].0, slices.iter().map(|(_, rows)| rows.len()).sum());
    let nulls = || join_nulls(slices, rows);
    match first.values {
        Values::Fixed { width, .. } => {
            let mut out = MutableBuffer::new(rows * width);
            let pieces = slices.iter().filter_map(|(column, rows)| match &column.values {
                Values::Fixed { bytes, .. } => Some(&bytes[rows.start * width..rows.end * width]),
                _ => None,
            });
            warmed(&pieces.collect::<Vec<_>>()).for_each(|piece| out.extend_from_slice(piece));
            fixed_array(first, out.into(), rows, nulls())
        }
        Values::Bytes(_) => join_bytes(slices, rows, nulls()),
        Values::Other => {
            let arrays =
                slices.iter().map(|(column, rows)| column.array.slice(rows.start, rows.len()));
            // The empty slice makes `concat` copy even a single one.
            let arrays: Vec<ArrayRef> = arrays.chain([first.array.slice(0, 0)]).collect();
            Ok(concat(&arrays.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
        }
    }
}

fn join_bytes(
    slices: &[(&Column, Range<usize>)],
    rows: usize,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef> {
    let strings = slices.iter().filter_map(|(column, rows)| match &column.values {
        Values::Bytes(all) => Some((&all.value_offsets()[rows.start..=rows.end], all.value_data())),
        _ => None,
    });
    let (offsets, data): (Vec<_>, Vec<_>) = strings.unzip();
    let (mut ends, mut texts, mut total) = (Vec::with_capacity(rows + 1), Vec::new(), 0);
    ends.push(0);
    for (offsets, data) in warmed(&offsets).zip(data) {
        let text = &data[offsets[0] as usize..offsets[offsets.len() - 1] as usize];
        let shift = (total as i32).wrapping_sub(offsets[0]);
        ends.extend(offsets[1..].iter().map(|end| end.wrapping_add(shift)));
        total += text.len();
        texts.push(text);
    }
    i32::try_from(total).map_err(|_| arrow::error::ArrowError::OffsetOverflowError(total))?;
    let mut text = Vec::with_capacity(total);
    warmed(&texts).for_each(|piece| text.extend_from_slice(piece));
    Ok(Arc::new(BinaryArray::try_new(OffsetBuffer::new(ends.into()), text.into(), nulls)?))
}

fn join_nulls(slices: &[(&Column, Range<usize>)], rows: usize) -> Option<NullBuffer> {
    slices.iter().find(|(column, _)| column.nulls.is_some())?;
    let mut all = BooleanBufferBuilder::new(rows);
    for (column, rows) in slices {
        match &column.nulls {
            Some(nulls) => {
                let bits = nulls.offset() + rows.start..nulls.offset() + rows.end;
                all.append_packed_range(bits, nulls.validity());
            }
            None => all.append_n(rows.len(), true),
        }
    }
    Some(all.finish().into())
}

/// The pieces in turn, fetched from memory several at once.
///
/// They have waited too long to be in the cache, and are too short for the processor to read ahead.
fn warmed<'a, T: Copy>(pieces: &'a [&'a [T]]) -> impl Iterator<Item = &'a [T]> {
    pieces.chunks(16).flat_map(|pieces| {
        for piece in pieces {
            let lines = piece.iter().step_by(64 / size_of::<T>()).take(16);
            lines.for_each(|first| _ = std::hint::black_box(*first));
        }
        pieces.iter().copied()
    })
}

#[cfg(test)]
mod tests {
    use arrow::array::{BooleanArray, Date32Array, Decimal128Array, Float64Array, Int16Array};

    use super::*;

    fn random_column(rng: &mut fastrand::Rng, kind: u64) -> ArrayRef {
        let (rows, longest) = (rng.usize(5..200), [3, 30, 90][rng.usize(..3)]);
        let null_share = [0.0, 0.3][rng.usize(..2)];
        let values = (0..rows).map(|_| (rng.f32() >= null_share).then(|| rng.u16(..)));
        let text = |n: u16| (0..n % longest).map(|at| (n + at % 2) as u8).collect::<Vec<_>>();
        let array: ArrayRef = match kind {
            0 => Arc::new(values.map(|n| n.map(|n| n as i16)).collect::<Int16Array>()),
            1 => Arc::new(values.map(|n| n.map(i128::from)).collect::<Decimal128Array>()),
            2 => Arc::new(values.map(|n| n.map(|n| n % 2 == 0)).collect::<BooleanArray>()),
            3 => Arc::new(values.map(|n| n.map(i32::from)).collect::<Date32Array>()),
            4 => Arc::new(values.map(|n| n.map(f64::from)).collect::<Float64Array>()),
            _ => Arc::new(values.map(|n| n.map(|n| text(n / 2))).collect::<BinaryArray>()),
        };
        array.slice(2, rows - 3)
    }

    #[test]
    fn both_kernels_agree_with_arrows() {
        for seed in 0..300 {
            let rng = &mut fastrand::Rng::with_seed(seed);
            let columns: Vec<_> =
                (0..rng.usize(1..5)).map(|_| Column::new(random_column(rng, seed % 7))).collect();
            let slices: Vec<_> =
                columns.iter().map(|c| (c, rng.usize(..2)..rng.usize(2..=c.array.len()))).collect();
            let arrays: Vec<_> =
                slices.iter().map(|(c, rows)| c.array.slice(rows.start, rows.len())).collect();
            let expected = concat(&arrays.iter().map(AsRef::as_ref).collect::<Vec<_>>()).unwrap();
            assert_eq!(&join(&slices).unwrap(), &expected, "seed {seed}");

            let array = &columns[0].array;
            let mut order: Vec<u32> = (0..array.len() as u32).collect();
            rng.shuffle(&mut order);
            let order = order.into();
            assert_eq!(
                &permute(&columns[0], &order).unwrap(),
                &take(array, &order, None).unwrap(),
                "seed {seed}"
            );
        }
    }
}
