//! Copying rows between columns: into the order of their partitions, and out of many runs.
//!
//! Arrow's `concat` wants an array for each slice, and its `take` makes a call for each string.
//! With slices of a few dozen rows and strings of a few bytes, those cost more than the copying.
//! So flat columns are handled here, and Arrow takes the other types.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, BinaryArray, NullBufferBuilder, UInt32Array, make_array,
};
use arrow::buffer::{Buffer, MutableBuffer, NullBuffer, OffsetBuffer};
use arrow::compute::{concat, take};

use crate::Result;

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
                Values::Fixed { bytes: data.buffers()[0].slice(data.offset() * width), width }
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
pub(super) fn permute(column: &dyn Array, rows: &UInt32Array) -> Result<ArrayRef> {
    let Some(strings) = column.as_binary_opt::<i32>() else { return Ok(take(column, rows, None)?) };
    let offsets = strings.value_offsets();
    let total = (offsets[strings.len()] - offsets[0]) as usize;
    let (ends, data) = match total / strings.len().max(1) {
        ..=10 => permute_bytes::<16>(strings, rows.values(), total),
        11..=20 => permute_bytes::<32>(strings, rows.values(), total),
        _ => permute_bytes::<64>(strings, rows.values(), total),
    };
    let nulls = strings.nulls().filter(|nulls| nulls.null_count() > 0).map(|nulls| {
        let is_valid = |at: usize| nulls.is_valid(rows.value(at) as usize);
        NullBuffer::new(arrow::buffer::BooleanBuffer::collect_bool(rows.len(), is_valid))
    });
    Ok(Arc::new(BinaryArray::try_new(OffsetBuffer::new(ends.into()), data.into(), nulls)?))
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
    let nulls = || {
        let mut all = NullBufferBuilder::new(rows);
        for (column, rows) in slices {
            match &column.nulls {
                Some(nulls) => all.append_buffer(&nulls.slice(rows.start, rows.len())),
                None => all.append_n_non_nulls(rows.len()),
            }
        }
        all.finish()
    };
    match first.values {
        Values::Fixed { width, .. } => {
            let mut out = MutableBuffer::new(rows * width);
            for (column, rows) in slices {
                if let Values::Fixed { bytes, .. } = &column.values {
                    out.extend_from_slice(&bytes[rows.start * width..rows.end * width]);
                }
            }
            let data = ArrayData::builder(first.array.data_type().clone()).len(rows);
            Ok(make_array(data.add_buffer(out.into()).nulls(nulls()).build()?))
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
    let (mut ends, mut texts, mut total) = (Vec::with_capacity(rows + 1), Vec::new(), 0);
    ends.push(0);
    for (column, rows) in slices {
        if let Values::Bytes(strings) = &column.values {
            let offsets = &strings.value_offsets()[rows.start..=rows.end];
            let text = &strings.value_data()[offsets[0] as usize..offsets[rows.len()] as usize];
            let shift = (total as i32).wrapping_sub(offsets[0]);
            ends.extend(offsets[1..].iter().map(|end| end.wrapping_add(shift)));
            total += text.len();
            texts.push(text);
        }
    }
    i32::try_from(total).map_err(|_| arrow::error::ArrowError::OffsetOverflowError(total))?;
    Ok(Arc::new(BinaryArray::try_new(
        OffsetBuffer::new(ends.into()),
        texts.concat().into(),
        nulls,
    )?))
}

#[cfg(test)]
mod tests {
    use arrow::array::{BooleanArray, Decimal128Array, Int16Array};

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
            _ => Arc::new(values.map(|n| n.map(|n| text(n / 2))).collect::<BinaryArray>()),
        };
        array.slice(2, rows - 3)
    }

    #[test]
    fn both_kernels_agree_with_arrows() {
        for seed in 0..300 {
            let rng = &mut fastrand::Rng::with_seed(seed);
            let columns: Vec<_> =
                (0..rng.usize(1..5)).map(|_| Column::new(random_column(rng, seed % 5))).collect();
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
                &permute(array, &order).unwrap(),
                &take(array, &order, None).unwrap(),
                "seed {seed}"
            );
        }
    }
}
