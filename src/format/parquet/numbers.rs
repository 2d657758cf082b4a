//! Encodings and statistics for values of a fixed width.

use std::hash::Hash;

use arrow::datatypes::{ArrowNativeType, ArrowNativeTypeOp, ToByteSlice};
use parquet::basic::Encoding;
use parquet::data_type::FixedLenByteArray;
use parquet::file::statistics::{Statistics, ValueStatistics};

use super::bits;
use super::chunk::{ChunkWriter, PAGE_ROWS, dictionary_pays};
use crate::Result;
use crate::dictionary::{Codes, Dictionary, padded};
use crate::vector::widest;

/// Integers that span less than this get their codes from a table, with no hashing.
const MAX_TABLE_SPAN: u64 = 1 << 12;
/// Deltas this narrow cost less than any dictionary is likely to.
const NARROW_DELTA_BITS: usize = 4;

const _: () = assert!(cfg!(target_endian = "little"), "plain values are copied as they are");

/// The least and the greatest of the values' keys.
fn extremes<T: Copy, K: Copy + Ord>(values: &[T], key: impl Fn(T) -> K) -> Option<(K, K)> {
    let first = key(*values.first()?);
    Some(widest(
        #[inline(always)]
        || {
            let (mut min, mut max) = (first, first);
            for value in values {
                (min, max) = (min.min(key(*value)), max.max(key(*value)));
            }
            (min, max)
        },
    ))
}

fn statistics<T>(writer: &ChunkWriter, extremes: Option<(T, T)>) -> ValueStatistics<T> {
    let (min, max) = extremes.unzip();
    ValueStatistics::new(min, max, None, writer.null_count(), false)
}

fn hashed_codes<T: Copy, K: Hash + Eq + Copy>(values: &[T], key: impl Fn(T) -> K) -> Option<Codes> {
    let mut dictionary = Dictionary::new(values.len());
    let pays = dictionary_pays(values.len(), size_of::<T>(), |range| {
        dictionary.extend(values[range].iter().map(|value| key(*value)));
        dictionary.codes.firsts.len()
    });
    (pays && !values.is_empty()).then_some(dictionary.codes)
}

fn table_codes<T: Copy + Into<i64>>(values: &[T], min: i64) -> Codes {
    const UNSEEN: u32 = u32::MAX;
    #[cold]
    fn add(firsts: &mut Vec<u32>, row: usize) -> u32 {
        firsts.push(row as u32);
        firsts.len() as u32 - 1
    }
    let (mut table, mut firsts) = ([UNSEEN; MAX_TABLE_SPAN as usize], Vec::new());
    let mut rows = vec![0; values.len()];
    for (row, (value, slot)) in values.iter().zip(&mut rows).enumerate() {
        let code = &mut table[((*value).into() - min) as usize % MAX_TABLE_SPAN as usize];
        if *code == UNSEEN {
            *code = add(&mut firsts, row);
        }
        *slot = *code;
    }
    Codes { rows, firsts }
}

/// Writes values whose plain form is their bytes in memory, through `codes` if there are any.
fn write_native<T: ArrowNativeType>(
    writer: &mut ChunkWriter,
    values: &[T],
    codes: Option<Codes>,
) -> Result<()> {
    match codes {
        Some(codes) => {
            writer.dictionary(&codes, |out, row| out.extend(values[row].to_byte_slice()))
        }
        None => writer.pages(Encoding::PLAIN, PAGE_ROWS, |out, range| {
            out.extend_from_slice(values[range].to_byte_slice());
        }),
    }
}

pub(super) fn integers<T>(writer: &mut ChunkWriter, values: &[T]) -> Result<Statistics>
where
    T: ArrowNativeType + Ord + Hash + Into<i64>,
    Statistics: From<ValueStatistics<T>>,
{
    let extremes = extremes(values, |value| value);
    let (min, max) = extremes.map_or((0, 0), |(min, max)| (min.into(), max.into()));
    let (span, plain_bits) = (max.abs_diff(min), 8 * size_of::<T>());
    // Readers disagree about deltas that overflow, and such wide ones save nothing.
    let may_use_deltas = !writer.legacy && !values.is_empty() && bits::width(span) < plain_bits - 2;
    let delta_bits = may_use_deltas.then(|| {
        let (mut bytes, sample) = (Vec::new(), &values[..values.len().min(1025)]);
        bits::push_deltas(&mut bytes, sample);
        (8 * bytes.len()).div_ceil(sample.len())
    });
    let codes = match values.is_empty() {
        true => None,
        false if span < MAX_TABLE_SPAN => Some(table_codes(values, min)),
        false if delta_bits.is_some_and(|bits| bits <= NARROW_DELTA_BITS) => None,
        false => hashed_codes(values, |value| value),
    };
    let codes = codes.filter(|codes| {
        let entries = codes.firsts.len();
        // Entries compress to about half of their size.
        let bits = bits::width(entries as u64 - 1) + entries * plain_bits / 2 / values.len();
        bits <= delta_bits.unwrap_or(plain_bits)
    });
    if codes.is_none() && may_use_deltas {
        writer.pages(Encoding::DELTA_BINARY_PACKED, PAGE_ROWS, |out, range| {
            bits::push_deltas(out, &values[range]);
        })?;
    } else {
        write_native(writer, values, codes)?;
    }
    // Old readers know only the first version of the bounds, which is right for signed integers.
    Ok(statistics(writer, extremes).with_backwards_compatible_min_max(true).into())
}

/// `narrow` undoes `into`.
pub(super) fn floats<T>(
    writer: &mut ChunkWriter,
    values: &[T],
    narrow: fn(f64) -> T,
) -> Result<Statistics>
where
    T: ArrowNativeTypeOp + Into<f64>,
    Statistics: From<ValueStatistics<T>>,
{
    let codes = hashed_codes(values, |value| u64::from_le_bytes(padded(value.to_byte_slice())));
    // Spark looks for 0.0 in a dictionary by its bits, and would skip the rows that hold -0.0.
    let is_minus_zero = |row: &u32| values[*row as usize].is_eq(T::ZERO.neg_wrapping());
    let codes = codes.filter(|codes| !codes.firsts.iter().any(is_minus_zero));
    // In this total order a NaN, if there is one, ends up as a bound. A flip undoes itself.
    let flip = |bits: i64| bits ^ ((bits >> 63) as u64 >> 1) as i64;
    let key = |value: T| flip(value.into().to_bits() as i64);
    let extremes = match &codes {
        Some(codes) => extremes(&codes.firsts, |row| key(values[row as usize])),
        None => extremes(values, key),
    };
    let value = |key| narrow(f64::from_bits(flip(key) as u64));
    let extremes = extremes.map(|(min, max)| (value(min), value(max)));
    write_native(writer, values, codes)?;
    let is_nan = |value: &T| (*value).into().is_nan();
    // Most readers sort NaN last, and would skip its rows by a bound that leaves it out.
    let extremes = extremes.filter(|(min, max)| !is_nan(min) && !is_nan(max));
    let nans = if extremes.is_some() { 0 } else { values.iter().filter(|v| is_nan(v)).count() };
    // Spark takes the two zeros for equal in a filter, but not when it compares with a bound.
    let signed = |bound: T, zero: T| if bound.into() == 0.0 { zero } else { bound };
    let bounds =
        extremes.map(|(min, max)| (signed(min, T::ZERO.neg_wrapping()), signed(max, T::ZERO)));
    let pairs = extremes.zip(bounds);
    Ok(statistics(writer, bounds)
        .with_min_is_exact(pairs.is_some_and(|(real, bound)| real.0.is_eq(bound.0)))
        .with_max_is_exact(pairs.is_some_and(|(real, bound)| real.1.is_eq(bound.1)))
        .with_nan_count(Some(nans as u64))
        .into())
}

/// Decimals as `width` big-endian bytes each.
pub(super) fn decimals(
    writer: &mut ChunkWriter,
    values: &[i128],
    width: usize,
) -> Result<Statistics> {
    let push = |out: &mut Vec<u8>, value: i128| {
        // A copy of fixed size is one instruction, where one of `width` bytes is a call.
        out.extend_from_slice(&(value << (128 - 8 * width)).to_be_bytes());
        out.truncate(out.len() - (16 - width));
    };
    match hashed_codes(values, |value| value) {
        Some(codes) => writer.dictionary(&codes, |out, row| push(out, values[row]))?,
        None => writer.pages(Encoding::PLAIN, PAGE_ROWS, |out, range| {
            values[range].iter().for_each(|value| push(out, *value));
        })?,
    }
    let bytes = |value: i128| FixedLenByteArray::from(value.to_be_bytes()[16 - width..].to_vec());
    let extremes = extremes(values, |value| value).map(|(min, max)| (bytes(min), bytes(max)));
    Ok(statistics(writer, extremes).into())
}
