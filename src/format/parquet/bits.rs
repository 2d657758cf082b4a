//! Parquet's encodings of integers: bit packing, runs, and deltas.

use crate::vector::widest;

/// Values are packed 32 at a time, which always gives whole bytes.
const GROUP: usize = 32;
const DELTA_BLOCK: usize = 128;

/// The bits that `value` needs.
pub(super) fn width(value: u64) -> usize {
    (u64::BITS - value.leading_zeros()) as usize
}

pub(super) fn push_varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

fn push_zigzag(out: &mut Vec<u8>, value: i64) {
    push_varint(out, (value << 1 ^ value >> 63) as u64);
}

/// With the width a constant, this unrolls into shifts with no branches.
fn pack_fixed<const WIDTH: usize>(values: &[u32; GROUP], out: &mut Vec<u8>) {
    let mut words = [[0; 4]; WIDTH];
    let mut pending = 0u64;
    macro_rules! unrolled {
        ($($index:literal)*) => {$(
            pending |= u64::from(values[$index]) << ($index * WIDTH % 32);
            if $index * WIDTH % 32 + WIDTH >= 32 {
                words[$index * WIDTH / 32] = (pending as u32).to_le_bytes();
                pending >>= 32;
            }
        )*};
    }
    unrolled!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31);
    debug_assert_eq!(pending, 0);
    out.extend_from_slice(words.as_flattened());
}

fn pack(values: &[u32; GROUP], width: usize, out: &mut Vec<u8>) {
    macro_rules! by_width {
        ($($width:literal)*) => {
            match width {
                $($width => pack_fixed::<$width>(values, out),)*
                _ => debug_assert_eq!(width, 0),
            }
        };
    }
    by_width!(1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32);
}

fn pack_wide(values: &[u64; GROUP], width: usize, out: &mut Vec<u8>) {
    let (mut pending, mut bits) = (0u128, 0);
    for value in values {
        pending |= u128::from(*value) << bits;
        bits += width;
        if bits >= 64 {
            out.extend_from_slice(&(pending as u64).to_le_bytes());
            (pending, bits) = (pending >> 64, bits - 64);
        }
    }
    out.extend_from_slice(&pending.to_le_bytes()[..bits / 8]);
}

/// What `push` appends, behind its length.
pub(super) fn push_sized(out: &mut Vec<u8>, push: impl FnOnce(&mut Vec<u8>)) {
    out.extend_from_slice(&[0; 4]);
    let start = out.len();
    push(out);
    let len = (out.len() - start) as u32;
    out[start - 4..start].copy_from_slice(&len.to_le_bytes());
}

/// One run of the hybrid encoding: `value`, `count` times.
pub(super) fn push_run(out: &mut Vec<u8>, value: u32, count: usize, width: usize) {
    push_varint(out, (count as u64) << 1);
    out.extend_from_slice(&value.to_le_bytes()[..width.div_ceil(8)]);
}

/// The header of `count` bit-packed values of the hybrid encoding.
pub(super) fn push_packed_header(out: &mut Vec<u8>, count: usize) {
    push_varint(out, (count.div_ceil(8) as u64) << 1 | 1);
}

fn push_packed(out: &mut Vec<u8>, values: &[u32], width: usize) {
    if values.is_empty() {
        return;
    }
    push_packed_header(out, values.len());
    let end = out.len() + values.len().div_ceil(8) * width;
    let (groups, rest) = values.as_chunks();
    groups.iter().for_each(|group| pack(group, width, out));
    pack(&std::array::from_fn(|i| rest.get(i).copied().unwrap_or(0)), width, out);
    out.truncate(end);
}

/// The hybrid encoding: a run wherever whole groups hold one value, and bit packing elsewhere.
pub(super) fn push_hybrid(out: &mut Vec<u8>, values: &[u32], width: usize) {
    let (mut written, mut at) = (0, 0);
    while let Some(group) = values[at..].first_chunk::<GROUP>() {
        let value = group[0];
        if group.iter().fold(0, |differs, other| differs | (other ^ value)) != 0 {
            at += GROUP;
            continue;
        }
        push_packed(out, &values[written..at], width);
        let count = values[at..].iter().take_while(|other| **other == value).count();
        push_run(out, value, count, width);
        at += count;
        written = at;
    }
    push_packed(out, &values[written..], width);
}

/// `DELTA_BINARY_PACKED`. No two values may be further apart than half of their type's range.
pub(super) fn push_deltas<T: Copy + Into<i64>>(out: &mut Vec<u8>, values: &[T]) {
    push_delta_header(out, values.len(), values.first().map_or(0, |first| (*first).into()));
    widest(
        #[inline(always)]
        || push_delta_blocks(out, values),
    );
}

/// `DELTA_BINARY_PACKED` of `count` zeros: each block is a least delta and widths that are all 0.
pub(super) fn push_zero_deltas(out: &mut Vec<u8>, count: usize) {
    push_delta_header(out, count, 0);
    let blocks = count.saturating_sub(1).div_ceil(DELTA_BLOCK);
    out.resize(out.len() + blocks * (1 + DELTA_BLOCK / GROUP), 0);
}

fn push_delta_header(out: &mut Vec<u8>, count: usize, first: i64) {
    for count in [DELTA_BLOCK, DELTA_BLOCK / GROUP, count] {
        push_varint(out, count as u64);
    }
    push_zigzag(out, first);
}

#[inline(always)]
fn push_delta_blocks<T: Copy + Into<i64>>(out: &mut Vec<u8>, values: &[T]) {
    let Some(later) = values.get(1..) else { return };
    for (earlier, later) in values.chunks(DELTA_BLOCK).zip(later.chunks(DELTA_BLOCK)) {
        let (mut deltas, mut least) = ([0; DELTA_BLOCK], i64::MAX);
        for ((delta, earlier), later) in deltas.iter_mut().zip(earlier).zip(later) {
            *delta = (*later).into() - (*earlier).into();
            least = least.min(*delta);
        }
        deltas[later.len()..].fill(least);
        push_zigzag(out, least);
        let widths = out.len();
        out.extend_from_slice(&[0; DELTA_BLOCK / GROUP]);
        for (index, group) in deltas.as_chunks::<GROUP>().0.iter().enumerate() {
            let group: [u64; GROUP] = std::array::from_fn(|i| group[i].wrapping_sub(least) as u64);
            let width = width(group.iter().fold(0, |all, delta| all | delta));
            out[widths + index] = width as u8;
            match width {
                ..=32 => pack(&std::array::from_fn(|i| group[i] as u32), width, out),
                _ => pack_wide(&group, width, out),
            }
        }
    }
}
