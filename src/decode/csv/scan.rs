//! Finds the separators of CSV, 64 bytes at a time.
//!
//! `unsafe` is here because calling code that was compiled for AVX2, and moving a vector, need it.
#![allow(unsafe_code)]

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use super::Dialect;
#[cfg(target_arch = "x86_64")]
use crate::vector::{masks_avx2, parity_avx2};

/// What a scan saw.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Scan {
    /// How many delimiters and line ends are outside quotes.
    pub separators: usize,
    /// How many of those are line ends.
    pub line_ends: usize,
    /// Whether a field has a doubled quote.
    pub has_escapes: bool,
    /// Whether a quote neither opens nor closes a field. If so, the rest means nothing.
    pub has_strays: bool,
}

/// The delimiters, line ends, carriage returns and quotes of 64 bytes, one bit for each byte.
type Masks = [u64; 4];

/// Writes the positions of the separators in `bytes[start..end]` to the front of `found`.
///
/// A record starts at `start`, and `bytes` goes on for 64 bytes after `end`.
pub(crate) fn scan(
    bytes: &[u8],
    range: (usize, usize),
    dialect: Dialect,
    found: &mut Vec<u32>,
) -> Scan {
    #[cfg(target_arch = "x86_64")]
    if crate::vector::has_avx2() {
        // SAFETY: the processor has just said that it has these instructions.
        return unsafe { scan_avx2(bytes, range, dialect, found) };
    }
    scan_plain(bytes, range, dialect, found)
}

/// [`scan`] for any processor.
pub(crate) fn scan_plain(
    bytes: &[u8],
    range: (usize, usize),
    dialect: Dialect,
    found: &mut Vec<u32>,
) -> Scan {
    const LOW: u64 = 0x7f7f_7f7f_7f7f_7f7f;
    let mask = |block: &[u8; 64], byte: u8| {
        block.as_chunks::<8>().0.iter().rev().fold(0, |mask, word| {
            let differences = u64::from_le_bytes(*word) ^ u64::from_le_bytes([byte; 8]);
            let tops = !(((differences & LOW) + LOW) | differences | LOW);
            mask << 8 | (tops >> 7).wrapping_mul(0x0102_0408_1020_4080) >> 56
        })
    };
    let wanted = [dialect.delimiter, dialect.line_end, b'\r', dialect.quote_or_line_end()];
    let masks = |block: &_| wanted.map(|byte| mask(block, byte));
    let parity = |bits| [1, 2, 4, 8, 16, 32].iter().fold(bits, |bits, shift| bits ^ bits << shift);
    scan_with(bytes, range, dialect, found, masks, parity, |slots, at, mut bits| {
        for slot in &mut slots[..bits.count_ones() as usize] {
            *slot = at + bits.trailing_zeros();
            bits &= bits - 1;
        }
    })
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,bmi1,popcnt,pclmulqdq")]
fn scan_avx2(bytes: &[u8], range: (usize, usize), dialect: Dialect, found: &mut Vec<u32>) -> Scan {
    /// For each byte, the places of the bits that are set, one in each byte.
    static PLACES: [u64; 256] = {
        let (mut places, mut byte) = ([0; 256], 1_usize);
        while byte < 256 {
            places[byte] = places[byte & (byte - 1)] << 8 | byte.trailing_zeros() as u64;
            byte += 1;
        }
        places
    };
    let wanted = [dialect.delimiter, dialect.line_end, b'\r', dialect.quote_or_line_end()];
    let (masks, parity) = (|block: &_| masks_avx2(block, wanted), |bits| parity_avx2(bits));
    // Writing eight for each byte, whether or not there are so many, saves unpredictable branches.
    scan_with(bytes, range, dialect, found, masks, parity, |slots, at, bits| {
        let mut base = _mm256_set1_epi32(at as i32);
        for index in 0..8 {
            let before = (bits & ((1 << (8 * index)) - 1)).count_ones() as usize;
            let places = _mm_cvtsi64_si128(PLACES[usize::from((bits >> (8 * index)) as u8)] as i64);
            let places = _mm256_add_epi32(_mm256_cvtepu8_epi32(places), base);
            // SAFETY: the slice has 32 bytes, and this store needs no alignment.
            unsafe { _mm256_storeu_si256(slots[before..before + 8].as_mut_ptr().cast(), places) };
            base = _mm256_add_epi32(base, _mm256_set1_epi32(8));
        }
    })
}

/// `parity` sets each bit at or below which an odd number are set. `write` puts the positions of the
/// bits that are set, counted from a start, at the front of a slice.
#[inline(always)]
fn scan_with(
    bytes: &[u8],
    (start, end): (usize, usize),
    dialect: Dialect,
    found: &mut Vec<u32>,
    masks: impl Fn(&[u8; 64]) -> Masks,
    parity: impl Fn(u64) -> u64,
    write: impl Fn(&mut [u32; 64], u32, u64),
) -> Scan {
    if found.len() < end - start + 64 {
        found.resize(end - start + 64, 0);
    }
    let found = found.as_mut_slice();
    let mut scan = Scan::default();
    // What the last byte of the block before was: in quotes, a separator, a closing quote.
    let (mut was_inside, mut was_separator, mut was_closing) = (0_u64, 1, 0);
    let (mut strays, mut escapes) = (0, 0);
    let quote_mask = if dialect.quote.is_some() { u64::MAX } else { 0 };
    let mut at = start;
    while at < end {
        let valid = if end - at < 64 { (1 << (end - at)) - 1 } else { u64::MAX };
        let [delimiters, line_ends, returns, quotes] =
            masks(bytes[at..at + 64].try_into().expect("64 bytes"));
        let quotes = quotes & valid & quote_mask;
        let mut separators = (delimiters | line_ends) & valid;
        if quotes | was_inside | was_closing != 0 {
            let inside = parity(quotes) ^ was_inside;
            separators &= !inside;
            let (opening, closing) = (quotes & inside, quotes & !inside);
            let after_closing = (closing << 1 | was_closing) & valid;
            strays |= opening & !(separators << 1 | was_separator | after_closing);
            strays |= after_closing & !(separators | returns | opening);
            escapes |= opening & after_closing;
            (was_inside, was_closing) = (((inside as i64) >> 63) as u64, closing >> 63);
        }
        was_separator = separators >> 63;
        scan.line_ends += (separators & line_ends).count_ones() as usize;
        if separators != 0 {
            let slots = &mut found[scan.separators..scan.separators + 64];
            write(slots.try_into().expect("64 slots"), at as u32, separators);
        }
        scan.separators += separators.count_ones() as usize;
        at += 64;
    }
    Scan { has_escapes: escapes != 0, has_strays: strays != 0, ..scan }
}

/// The number of line ends, and whether there is any `"`. Only one thread at a time does this, so
/// it is worth taking both in one pass.
pub(crate) fn census(bytes: &[u8], line_end: u8) -> (u64, bool) {
    let plain = |bytes| {
        (crate::decode::count_lines(bytes, line_end), memchr::memchr(b'"', bytes).is_some())
    };
    #[cfg(target_arch = "x86_64")]
    if crate::vector::has_avx2() {
        let (blocks, rest) = bytes.as_chunks();
        // SAFETY: the processor has just said that it has these instructions.
        let (most, rest) = (unsafe { census_avx2(blocks, line_end) }, plain(rest));
        return (most.0 + rest.0, most.1 || rest.1);
    }
    plain(bytes)
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
fn census_avx2(blocks: &[[u8; 32]], line_end: u8) -> (u64, bool) {
    let (line_end, quote) = (_mm256_set1_epi8(line_end as i8), _mm256_set1_epi8(b'"' as i8));
    let (mut lines, mut quotes) = (0, _mm256_setzero_si256());
    // Each byte of `counts` has room for this many.
    for blocks in blocks.chunks(u8::MAX.into()) {
        let mut counts = _mm256_setzero_si256();
        for block in blocks {
            // SAFETY: the block has 32 bytes, and this load needs no alignment.
            let block = unsafe { _mm256_loadu_si256(block.as_ptr().cast()) };
            counts = _mm256_sub_epi8(counts, _mm256_cmpeq_epi8(block, line_end));
            quotes = _mm256_or_si256(quotes, _mm256_cmpeq_epi8(block, quote));
        }
        let sums = _mm256_sad_epu8(counts, _mm256_setzero_si256());
        let sums = _mm_add_epi64(_mm256_castsi256_si128(sums), _mm256_extracti128_si256::<1>(sums));
        lines += (_mm_cvtsi128_si64(sums) + _mm_extract_epi64::<1>(sums)) as u64;
    }
    (lines, _mm256_movemask_epi8(quotes) != 0)
}
