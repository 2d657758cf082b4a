//! Copying rows between columns: into the order of their partitions, and out of many runs.
//!
//! Arrow's `concat` wants an array for each slice, and its `take` makes a call for each string.
//! With slices of a few dozen rows and strings of a few bytes, those cost more than the copying.
//! So flat columns, lists and structs are handled here, and Arrow takes the other types.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, BinaryArray, BooleanBufferBuilder, ListArray, StructArray,
    UInt32Array, make_array,
};
use arrow::buffer::{BooleanBuffer, Buffer, MutableBuffer, NullBuffer, OffsetBuffer};
use arrow::compute::{concat, take};
use arrow::datatypes::{ArrowNativeType, DataType, FieldRef, Fields};
use arrow::error::ArrowError;

use crate::Result;
use crate::fit::used_items;
use crate::vector::widest;

/// A column, with its buffers at hand.
#[derive(Debug)]
pub(super) struct GatherColumn {
    pub array: ArrayRef,
    nulls: Option<NullBuffer>,
    values: GatherValues,
}

#[derive(Debug)]
enum GatherValues {
    Fixed {
        bytes: Buffer,
        width: usize,
    },
    Bytes(BinaryArray),
    /// `items` has only those of these lists, so it starts at the first offset.
    Lists {
        item: FieldRef,
        offsets: OffsetBuffer<i32>,
        items: Box<GatherColumn>,
    },
    Structs(Fields, Vec<GatherColumn>),
    Other,
}

impl GatherColumn {
    pub fn new(array: ArrayRef) -> Self {
        let values = match (array.data_type(), array.data_type().primitive_width()) {
            (DataType::Binary, _) => GatherValues::Bytes(array.as_binary().clone()),
            (DataType::List(item), _) => {
                let lists = array.as_list::<i32>();
                let offsets = lists.offsets().clone();
                let items = used_items(&offsets, lists.values());
                GatherValues::Lists { item: item.clone(), offsets, items: Self::new(items).into() }
            }
            (DataType::Struct(fields), _) => {
                let children = array.as_struct().columns().iter().cloned().map(Self::new);
                GatherValues::Structs(fields.clone(), children.collect())
            }
            (_, Some(width)) => {
                let data = array.to_data();
                GatherValues::Fixed {
                    bytes: data.buffers()[0]
                        .slice_with_length(data.offset() * width, data.len() * width),
                    width,
                }
            }
            _ => GatherValues::Other,
        };
        Self { nulls: array.nulls().filter(|nulls| nulls.null_count() > 0).cloned(), values, array }
    }

    /// What tells the size of a range of rows: exactly for flat columns, and else by the mean.
    pub fn sizer(&self) -> (usize, Option<&[i32]>) {
        match &self.values {
            GatherValues::Fixed { width, .. } => (*width, None),
            GatherValues::Bytes(bytes) => (4, Some(bytes.value_offsets())),
            _ => (used_bytes(&self.array).div_ceil(self.array.len()), None),
        }
    }
}

/// The size of an array's own rows, whatever else its buffers hold.
pub(super) fn used_bytes(array: &dyn Array) -> usize {
    array.to_data().get_slice_memory_size().unwrap_or_else(|_| array.get_array_memory_size())
}

/// The values at `rows`, which name each row of `column` once.
pub(super) fn permute(column: &GatherColumn, rows: &UInt32Array) -> Result<ArrayRef> {
    let order = rows.values();
    let nulls = || column.nulls.as_ref().map(|nulls| permute_bits(nulls.inner(), order).into());
    let values = match &column.values {
        GatherValues::Fixed { bytes, width: 4 } => permute_fixed::<u32>(bytes, order),
        GatherValues::Fixed { bytes, width: 8 } => permute_fixed::<u64>(bytes, order),
        GatherValues::Bytes(strings) => {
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
        GatherValues::Lists { item, offsets, items } => {
            let (mut ends, mut taken) =
                (vec![0; order.len() + 1], Vec::with_capacity(items.array.len()));
            for (row, end) in order.iter().zip(&mut ends[1..]) {
                taken.extend(
                    items_of(offsets, *row as usize..*row as usize + 1).map(|at| at as u32),
                );
                *end = taken.len() as i32;
            }
            let (ends, items) = (OffsetBuffer::new(ends.into()), permute(items, &taken.into())?);
            return Ok(Arc::new(ListArray::try_new(item.clone(), ends, items, nulls())?));
        }
        GatherValues::Structs(fields, children) => {
            return structs(
                fields,
                children.iter().map(|c| permute(c, rows)),
                order.len(),
                nulls(),
            );
        }
        _ => return Ok(take(&column.array, rows, None)?),
    };
    fixed_array(column, values, order.len(), nulls())
}

/// Where the items of some lists are.
fn items_of(offsets: &[i32], rows: Range<usize>) -> Range<usize> {
    (offsets[rows.start] - offsets[0]) as usize..(offsets[rows.end] - offsets[0]) as usize
}

fn structs(
    fields: &Fields,
    children: impl Iterator<Item = Result<ArrayRef>>,
    rows: usize,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef> {
    let children = children.collect::<Result<_>>()?;
    Ok(Arc::new(StructArray::try_new_with_length(fields.clone(), children, nulls, rows)?))
}

fn fixed_array(
    like: &GatherColumn,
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
pub(super) fn join(slices: &[(&GatherColumn, Range<usize>)]) -> Result<ArrayRef> {
    let (first, rows) = (slices[0].0, slices.iter().map(|(_, rows)| rows.len()).sum());
    let nulls = || join_nulls(slices, rows);
    match &first.values {
        &GatherValues::Fixed { width, .. } => {
            let mut out = MutableBuffer::new(rows * width);
            let slices = slices.iter().filter_map(|(column, rows)| match &column.values {
                GatherValues::Fixed { bytes, .. } => {
                    Some(&bytes[rows.start * width..rows.end * width])
                }
                _ => None,
            });
            warmed(&slices.collect::<Vec<_>>()).for_each(|slice| out.extend_from_slice(slice));
            fixed_array(first, out.into(), rows, nulls())
        }
        GatherValues::Bytes(_) => join_bytes(slices, rows, nulls()),
        GatherValues::Lists { item, .. } => {
            let lists = slices.iter().filter_map(|(column, rows)| match &column.values {
                GatherValues::Lists { offsets, items, .. } => Some((
                    &offsets[rows.start..=rows.end],
                    (&**items, items_of(offsets, rows.clone())),
                )),
                _ => None,
            });
            let (offsets, items): (Vec<_>, Vec<_>) = lists.unzip();
            let ends = join_offsets(&offsets, rows)?;
            Ok(Arc::new(ListArray::try_new(item.clone(), ends, join(&items)?, nulls())?))
        }
        GatherValues::Structs(fields, _) => {
            let child = |index: usize| {
                let slices = slices.iter().filter_map(|(column, rows)| match &column.values {
                    GatherValues::Structs(_, children) => Some((&children[index], rows.clone())),
                    _ => None,
                });
                join(&slices.collect::<Vec<_>>())
            };
            structs(fields, (0..fields.len()).map(child), rows, nulls())
        }
        GatherValues::Other => {
            let arrays =
                slices.iter().map(|(column, rows)| column.array.slice(rows.start, rows.len()));
            // The empty slice makes `concat` copy even a single one.
            let arrays: Vec<ArrayRef> = arrays.chain([first.array.slice(0, 0)]).collect();
            Ok(concat(&arrays.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
        }
    }
}

fn join_bytes(
    slices: &[(&GatherColumn, Range<usize>)],
    rows: usize,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef> {
    let strings = slices.iter().filter_map(|(column, rows)| match &column.values {
        GatherValues::Bytes(all) => {
            Some((&all.value_offsets()[rows.start..=rows.end], all.value_data()))
        }
        _ => None,
    });
    let (offsets, data): (Vec<_>, Vec<_>) = strings.unzip();
    let ends = join_offsets(&offsets, rows)?;
    let texts = offsets.iter().zip(data);
    let texts: Vec<_> =
        texts.map(|(at, data)| &data[at[0] as usize..at[at.len() - 1] as usize]).collect();
    let mut text = Vec::with_capacity(ends[rows] as usize);
    warmed(&texts).for_each(|slice| text.extend_from_slice(slice));
    Ok(Arc::new(BinaryArray::try_new(ends, text.into(), nulls)?))
}

/// The offsets of so many strings or lists in all, once their staged slices lie end to end.
fn join_offsets(slices: &[&[i32]], rows: usize) -> Result<OffsetBuffer<i32>> {
    let (mut ends, mut total) = (Vec::with_capacity(rows + 1), 0);
    ends.push(0);
    for offsets in warmed(slices) {
        let shift = (total as i32).wrapping_sub(offsets[0]);
        ends.extend(offsets[1..].iter().map(|end| end.wrapping_add(shift)));
        total += (offsets[offsets.len() - 1] - offsets[0]) as usize;
    }
    i32::try_from(total).map_err(|_| ArrowError::OffsetOverflowError(total))?;
    Ok(OffsetBuffer::new(ends.into()))
}

fn join_nulls(slices: &[(&GatherColumn, Range<usize>)], rows: usize) -> Option<NullBuffer> {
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

/// The slices in turn, fetched from memory several at once.
///
/// They have waited too long to be in the cache, and are too short for the processor to read ahead.
fn warmed<'a, T: Copy>(slices: &'a [&'a [T]]) -> impl Iterator<Item = &'a [T]> {
    slices.chunks(16).flat_map(|slices| {
        for slice in slices {
            let lines = slice.iter().step_by(64 / size_of::<T>()).take(16);
            lines.for_each(|first| _ = std::hint::black_box(*first));
        }
        slices.iter().copied()
    })
}

#[cfg(test)]
mod tests {
    use arrow::array::{BooleanArray, Date32Array, Decimal128Array, Float64Array, Int16Array};
    use arrow::datatypes::Field;

    use super::*;

    /// The same `kind` gives the same type. Its digits in base 9 go from the outside in.
    fn random_column(rng: &mut fastrand::Rng, kind: u64, rows: usize) -> ArrayRef {
        let (all, longest) = (rows + 3, [3, 30, 90][rng.usize(..3)]);
        let null_share = [0.0, 0.3][rng.usize(..2)];
        let values: Vec<_> =
            (0..all).map(|_| (rng.f32() >= null_share).then(|| rng.u16(..))).collect();
        let nulls = Some(values.iter().map(Option::is_some).collect());
        let values = values.into_iter();
        let text = |n: u16| (0..n % longest).map(|at| (n + at % 2) as u8).collect::<Vec<_>>();
        let field = |child: &ArrayRef| Field::new("x", child.data_type().clone(), true);
        let array: ArrayRef = match kind % 9 {
            0 => Arc::new(values.map(|n| n.map(|n| n as i16)).collect::<Int16Array>()),
            1 => Arc::new(values.map(|n| n.map(i128::from)).collect::<Decimal128Array>()),
            2 => Arc::new(values.map(|n| n.map(|n| n % 2 == 0)).collect::<BooleanArray>()),
            3 => Arc::new(values.map(|n| n.map(i32::from)).collect::<Date32Array>()),
            4 => Arc::new(values.map(|n| n.map(f64::from)).collect::<Float64Array>()),
            5 | 6 => Arc::new(values.map(|n| n.map(|n| text(n / 2))).collect::<BinaryArray>()),
            7 => {
                let most = rng.usize(..4);
                let offsets = OffsetBuffer::from_lengths((0..all).map(|_| rng.usize(..=most)));
                let items = random_column(rng, kind / 9, offsets[all] as usize);
                Arc::new(ListArray::new(field(&items).into(), offsets, items, nulls))
            }
            _ => {
                let children = [kind / 9, 5].map(|kind| random_column(rng, kind, all));
                Arc::new(StructArray::new(
                    children.iter().map(field).collect(),
                    children.into(),
                    nulls,
                ))
            }
        };
        array.slice(2, rows)
    }

    #[test]
    fn both_kernels_agree_with_arrows() {
        for seed in 0..9 * 9 * 9 {
            let rng = &mut fastrand::Rng::with_seed(seed);
            let lengths: Vec<_> = (0..rng.usize(1..5)).map(|_| rng.usize(2..200)).collect();
            let columns: Vec<_> = lengths
                .iter()
                .map(|rows| GatherColumn::new(random_column(rng, seed, *rows)))
                .collect();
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
