//! Integers, dates and times as text. Eight digits are worked out at once, in one machine word.

use chrono::{Datelike, NaiveDate};

/// The digits of a number below 10^8, with the first in the lowest byte.
#[inline(always)]
fn eight_digits(number: u32) -> u64 {
    let fours = u64::from(number / 10_000) | u64::from(number % 10_000) << 32;
    let hundreds = ((fours * 10_486) >> 20) & 0x7f_0000_007f;
    let pairs = hundreds | (fours - 100 * hundreds) << 16;
    let tens = ((pairs * 103) >> 10) & 0x000f_000f_000f_000f;
    tens | (pairs - 10 * tens) << 8
}

#[inline(always)]
fn ascii(digits: u64) -> [u8; 8] {
    (digits | 0x3030_3030_3030_3030).to_le_bytes()
}

#[inline(always)]
pub(super) fn push_integer(out: &mut Vec<u8>, value: i64) {
    if !(0..100_000_000).contains(&value) {
        return out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
    }
    let digits = eight_digits(value as u32);
    let zeros = (digits | 1 << 56).trailing_zeros() as usize / 8;
    out.extend_from_slice(&ascii(digits >> (8 * zeros)));
    out.truncate(out.len() - zeros);
}

/// A date of the years 0 to 9999, like `2027-01-02`.
pub(super) fn date_text(date: NaiveDate) -> [u8; 10] {
    let number = date.year() as u32 * 10_000 + date.month() * 100 + date.day();
    let [y0, y1, y2, y3, m0, m1, d0, d1] = ascii(eight_digits(number));
    [y0, y1, y2, y3, b'-', m0, m1, b'-', d0, d1]
}

/// Appends `gap` and a time like `13:04:05.25`. The fraction has no zero at its end.
#[inline(always)]
pub(super) fn push_time_of_day(out: &mut Vec<u8>, gap: u8, seconds: u32, nanos: u32) {
    let clock = seconds / 3600 * 10_000 + seconds / 60 % 60 * 100 + seconds % 60;
    let [_, _, h0, h1, m0, m1, s0, s1] = ascii(eight_digits(clock));
    out.extend_from_slice(&[gap, h0, h1, b':', m0, m1, b':', s0, s1]);
    if nanos != 0 {
        let (first, last) = (eight_digits(nanos / 10), (nanos % 10) as u8);
        let zeros = if last == 0 { 1 + first.leading_zeros() as usize / 8 } else { 0 };
        out.push(b'.');
        out.extend_from_slice(&ascii(first));
        out.push(b'0' + last);
        out.truncate(out.len() - zeros);
    }
}
