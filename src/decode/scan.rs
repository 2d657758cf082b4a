//! Finds the separators of CSV text, 64 bytes at a time.
//!
//! `unsafe` is here because calling code that was compiled for AVX2, and loading a vector, need it.
#![allow(unsafe_code)]

use super::csv::Dialect;

/// What a scan saw.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Scan {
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
pub(super) fn scan(
    bytes: &[u8],
    range: (usize, usize),
    dialect: Dialect,
    found: &mut Vec<u32>,
) -> Scan {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2")
        && is_x86_feature_detected!("bmi1")
        && is_x86_feature_detected!("popcnt")
    {
        // SAFETY: the processor has just said that it has these instructions.
        return unsafe { scan_avx2(bytes, range, dialect, found) };
    }
    scan_plain(bytes, range, dialect, found)
}

/// [`scan`] for any processor.
pub(super) fn scan_plain(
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
    let wanted = [dialect.delimiter, dialect.line_end, b'\r', b'"'];
    scan_with(bytes, range, found, |block| wanted.map(|byte| mask(block, byte)))
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,bmi1,popcnt")]
fn scan_avx2(bytes: &[u8], range: (usize, usize), dialect: Dialect, found: &mut Vec<u32>) -> Scan {
    use std::arch::x86_64::{
        _mm256_cmpeq_epi8, _mm256_loadu_si256, _mm256_movemask_epi8, _mm256_set1_epi8,
    };
    scan_with(bytes, range, found, |block| {
        // SAFETY: the block has 64 bytes, and these loads need no alignment.
        let (low, high) = unsafe {
            let at = block.as_ptr();
            (_mm256_loadu_si256(at.cast()), _mm256_loadu_si256(at.add(32).cast()))
        };
        let mask = |byte: u8| {
            let wanted = _mm256_set1_epi8(byte as i8);
            let half =
                |half| u64::from(_mm256_movemask_epi8(_mm256_cmpeq_epi8(half, wanted)) as u32);
            half(low) | half(high) << 32
        };
        [mask(dialect.delimiter), mask(dialect.line_end), mask(b'\r'), mask(b'"')]
    })
}

#[inline(always)]
fn scan_with(
    bytes: &[u8],
    (start, end): (usize, usize),
    found: &mut Vec<u32>,
    masks: impl Fn(&[u8; 64]) -> Masks,
) -> Scan {
    if found.len() < end - start + 64 {
        found.resize(end - start + 64, 0);
    }
    let found = found.as_mut_slice();
    let mut scan = Scan::default();
    // What the last byte of the block before was: in quotes, a separator, a closing quote.
    let (mut was_inside, mut was_separator, mut was_closing) = (0_u64, 1, 0);
    let (mut strays, mut escapes) = (0, 0);
    let mut at = start;
    while at < end {
        let valid = if end - at < 64 { (1 << (end - at)) - 1 } else { u64::MAX };
        let [delimiters, line_ends, returns, quotes] =
            masks(bytes[at..at + 64].try_into().expect("64 bytes"));
        let quotes = quotes & valid;
        let mut separators = (delimiters | line_ends) & valid;
        if quotes | was_inside | was_closing != 0 {
            let mut inside = quotes;
            for shift in [1, 2, 4, 8, 16, 32] {
                inside ^= inside << shift;
            }
            inside ^= was_inside;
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
        let count = separators.count_ones() as usize;
        // Writing a fixed number, whether or not there are so many, saves unpredictable branches.
        let slots = &mut found[scan.separators..scan.separators + 64];
        let mut write = |slots: &mut [u32]| {
            for slot in slots {
                *slot = at as u32 + separators.trailing_zeros();
                separators &= separators.wrapping_sub(1);
            }
        };
        write(&mut slots[..10]);
        if count > 10 {
            write(&mut slots[10..18]);
            if count > 18 {
                write(&mut slots[18..count]);
            }
        }
        scan.separators += count;
        at += 64;
    }
    Scan { has_escapes: escapes != 0, has_strays: strays != 0, ..scan }
}
