//! Finds closing brackets, 64 bytes at a time.
//!
//! `unsafe` is here because calling code that was compiled for AVX2 needs it.
#![allow(unsafe_code)]

#[cfg(target_arch = "x86_64")]
use crate::vector::{masks_avx2, parity_avx2};

/// Where the JSON object or array that starts `range` ends, if it is well formed, which this does not
/// check. `None` leaves it to the parser: it has escapes or over `max_depth` levels, or never closes.
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
pub(crate) fn closing_bracket(
    bytes: &[u8],
    range: (usize, usize),
    max_depth: usize,
) -> Option<usize> {
    #[cfg(target_arch = "x86_64")]
    if crate::vector::has_avx2() {
        // SAFETY: the processor has just said that it has these instructions.
        return unsafe { closing_bracket_avx2(bytes, range, max_depth) };
    }
    None
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,bmi1,pclmulqdq")]
fn closing_bracket_avx2(
    bytes: &[u8],
    (start, end): (usize, usize),
    max_depth: usize,
) -> Option<usize> {
    let (mut depth, mut was_inside) = (0_usize, 0);
    for at in (start..end).step_by(64) {
        let block = bytes[at..at + 64].try_into().expect("64 bytes");
        let [quotes, escapes, a, b, c, d] = masks_avx2(block, *b"\"\\{[}]");
        let inside = parity_avx2(quotes) ^ was_inside;
        let (opening, mut stops) = (a | b, ((a | b | c | d) & !inside) | escapes);
        while stops != 0 {
            let bit = stops.trailing_zeros();
            depth = depth + 2 * (opening >> bit & 1) as usize - 1;
            if escapes >> bit & 1 == 1 || depth > max_depth {
                return None;
            }
            if depth == 0 {
                return Some(at + bit as usize + 1).filter(|after| *after <= end);
            }
            stops &= stops - 1;
        }
        was_inside = ((inside as i64) >> 63) as u64;
    }
    None
}
