//! Numbers: quick parsers for the plain spelling, and one that knows all spellings.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

/// The most digits that a decimal holds.
pub(crate) const MAX_DIGITS: usize = 38;

const POWERS: [u64; 20] = {
    let mut powers = [1; 20];
    let mut i = 1;
    while i < 20 {
        powers[i] = powers[i - 1] * 10;
        i += 1;
    }
    powers
};
const FLOAT_POWERS: [f64; 16] =
    [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15];
const ONES: u64 = 0x0101_0101_0101_0101;

/// What a file has shown of the mark between whole and fractional digits.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum DecimalMark {
    /// Nothing, and a comma is unlikely.
    #[default]
    Plain,
    /// Nothing so far. In a stray value, a comma is one where it cannot be a thousands separator.
    Either,
    /// A point, so commas separate thousands.
    Point,
    /// A comma, so points separate thousands.
    Comma,
}

impl DecimalMark {
    /// The comma for the point, and the point for the comma.
    pub fn other(self) -> Self {
        if self == Self::Comma { Self::Point } else { Self::Comma }
    }
}

/// The eight bytes at `at`. Blocks are padded, so this may reach past a value's end.
#[inline(always)]
pub(crate) fn word(bytes: &[u8], at: usize) -> u64 {
    u64::from_le_bytes(bytes[at..at + 8].try_into().expect("eight bytes"))
}

/// The top bit of the first byte of `word` that equals `byte`. Later bits mean nothing.
#[inline(always)]
pub(crate) fn matches(word: u64, byte: u8) -> u64 {
    let differences = word ^ (ONES * u64::from(byte));
    differences.wrapping_sub(ONES) & !differences & (ONES << 7)
}

/// The value of the first `count` bytes of `word`, from 1 to 8, if they are digits.
#[inline(always)]
pub(crate) fn eight_digits(word: u64, count: usize) -> Option<u64> {
    let digits = (word ^ (ONES * 0x30)) << (64 - 8 * count);
    if (digits.wrapping_add(ONES * 0x76) | digits) & (ONES << 7) != 0 {
        return None;
    }
    let pairs = (digits.wrapping_mul((10 << 8) + 1) >> 8) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs.wrapping_mul((100 << 16) + 1) >> 16) & 0x0000_ffff_0000_ffff;
    Some(fours.wrapping_mul((10_000 << 32) + 1) >> 32)
}

/// The value of 1 to 19 digits.
#[inline(always)]
pub(crate) fn digits(bytes: &[u8], start: usize, end: usize) -> Option<u64> {
    let eight = |at, count| eight_digits(word(bytes, at), count);
    match end.wrapping_sub(start) {
        count @ 1..=8 => eight(start, count),
        count @ 9..=16 => Some(eight(start, count - 8)? * POWERS[8] + eight(end - 8, 8)?),
        count @ 17..=19 => {
            let high = eight(start, count - 16)? * POWERS[8] + eight(end - 16, 8)?;
            Some(high * POWERS[8] + eight(end - 8, 8)?)
        }
        _ => None,
    }
}

/// A whole number with no leading zero. `None` leaves the decision to [`Number`].
#[inline(always)]
pub(crate) fn quick_integer(bytes: &[u8], start: usize, end: usize) -> Option<i64> {
    let is_negative = bytes[start] == b'-';
    let start = start + usize::from(is_negative);
    let value = i64::try_from(digits(bytes, start, end)?).ok()?;
    let has_leading_zero = (bytes[start] == b'0') & (end - start > 1);
    (!has_leading_zero).then_some(if is_negative { -value } else { value })
}

/// The sign, the digits as one number, and how many of them follow the mark.
#[inline(always)]
fn quick_parts(bytes: &[u8], start: usize, end: usize, mark: u8) -> Option<(bool, u64, usize)> {
    let is_negative = bytes[start] == b'-';
    let start = start + usize::from(is_negative);
    let length = end.checked_sub(start)?;
    let first = word(bytes, start);
    let mut whole = (matches(first, mark).trailing_zeros() / 8) as usize;
    if whole == 8 && length > 8 {
        whole += (matches(word(bytes, start + 8), mark).trailing_zeros() / 8) as usize;
    }
    whole = whole.min(length);
    if (whole == 0) | ((first as u8 == b'0') & (whole > 1)) {
        return None;
    }
    let scale = (length - whole).saturating_sub(1);
    if length <= 8 {
        let below = u64::MAX >> (64 - 8 * whole);
        let joined = (first & below) | ((first >> 8) & !below);
        return Some((is_negative, eight_digits(joined, whole + scale)?, scale));
    }
    let high = digits(bytes, start, start + whole).filter(|_| whole < 16)?;
    let low = if scale == 0 { 0 } else { digits(bytes, end - scale, end)? };
    Some((is_negative, high.checked_mul(POWERS[scale])?.checked_add(low)?, scale))
}

/// A plainly written number that a double keeps. `None` leaves the decision to [`Number`].
#[inline(always)]
pub(crate) fn quick_float(bytes: &[u8], start: usize, end: usize, mark: u8) -> Option<f64> {
    let (is_negative, value, scale) = quick_parts(bytes, start, end, mark)?;
    if value >= POWERS[15] || scale >= FLOAT_POWERS.len() {
        return long_float(&bytes[start..end], value, scale);
    }
    // Both operands are exact, so the quotient is correctly rounded.
    let magnitude = value as i64 as f64 / FLOAT_POWERS[scale];
    Some(f64::from_bits(magnitude.to_bits() | u64::from(is_negative) << 63))
}

/// The double nearest to `text`, if rounding it to `scale` places gives `digits` back.
fn long_float(text: &[u8], digits: u64, scale: usize) -> Option<f64> {
    let value: f64 = fast_float2::parse(text).ok()?;
    let bits = value.to_bits();
    let shift = 1075_u64.checked_sub((bits >> 52) & 0x7ff).filter(|n| (1..127).contains(n))?;
    let scaled = u128::from(bits & ((1 << 52) - 1) | 1 << 52) * u128::from(POWERS[scale]);
    let rounded = (scaled + (1 << (shift - 1))) >> shift;
    (digits < POWERS[17] && rounded == u128::from(digits)).then_some(value)
}

/// A plainly written number in units of `10^-scale`. `None` leaves the decision to [`Number`].
#[inline(always)]
pub(crate) fn quick_decimal(
    bytes: &[u8],
    (start, end): (usize, usize),
    mark: u8,
    scale: usize,
) -> Option<i128> {
    let (is_negative, value, written) = quick_parts(bytes, start, end, mark)?;
    let factor = POWERS.get(scale.checked_sub(written)?)?;
    let value = i128::from(value).checked_mul(i128::from(*factor))?;
    Some(if is_negative { -value } else { value })
}

/// `NaN` or an infinity, in any of their spellings.
pub(crate) fn special_float(text: &str) -> Option<f64> {
    let first = text.trim_start_matches(['+', '-']).bytes().next()?;
    first.is_ascii_alphabetic().then(|| text.parse().ok())?
}

/// A number as it was written, with every digit.
#[derive(Debug)]
pub(crate) struct Number<'a> {
    is_negative: bool,
    whole: Cow<'a, str>,
    fraction: &'a str,
    exponent: Option<i32>,
    /// Whether it has a decimal mark or an exponent.
    pub is_fractional: bool,
    /// Whether it starts as a postcode or a telephone number does, so that its text matters.
    pub is_code: bool,
}

impl<'a> Number<'a> {
    pub fn parse(text: &'a str, mark: DecimalMark) -> Option<Self> {
        match mark {
            DecimalMark::Plain => Self::parse_with(text, '.', None),
            DecimalMark::Point => Self::parse_with(text, '.', Some(',')),
            DecimalMark::Comma => Self::parse_with(text, ',', Some('.')),
            DecimalMark::Either => Self::parse(text, DecimalMark::Plain).or_else(|| {
                match (Self::parse(text, DecimalMark::Point), Self::parse(text, DecimalMark::Comma))
                {
                    (Some(only), None) | (None, Some(only)) if only.is_fractional => Some(only),
                    _ => None,
                }
            }),
        }
    }

    fn parse_with(text: &'a str, mark: char, thousands: Option<char>) -> Option<Self> {
        let all_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
        let rest = text.strip_prefix(['-', '+', '\u{2212}']).unwrap_or(text);
        if !rest.starts_with(|first: char| first.is_ascii_digit() || first == mark) {
            return None;
        }
        let has_plus = text.starts_with('+');
        let is_negative = rest.len() < text.len() && !has_plus;
        let (rest, exponent) = match rest.split_once(['e', 'E']) {
            Some((rest, exponent)) => (rest, Some(i32::from(exponent.parse::<i16>().ok()?))),
            None => (rest, None),
        };
        let (whole, fraction) = rest.split_once(mark).unwrap_or((rest, ""));
        let is_fractional = whole.len() < rest.len() || exponent.is_some();
        let whole = match whole.chars().find(|c| !c.is_ascii_digit()) {
            None => Cow::Borrowed(whole),
            Some(separator) => {
                // With no fraction, groups apart by plain spaces are as likely a telephone number.
                let is_separator = Some(separator) == thousands
                    || matches!(separator, '\u{a0}' | '\u{202f}' | '\u{2009}' | '\'' | '\u{2019}')
                    || (separator == ' ' && !fraction.is_empty());
                let mut groups = whole.split(separator);
                let first = groups.next()?;
                let is_grouped = (1..=3).contains(&first.len())
                    && !first.starts_with('0')
                    && groups.all(|group| group.len() == 3 && all_digits(group));
                (is_separator && is_grouped).then(|| whole.replace(separator, ""))?.into()
            }
        };
        let is_code = (whole.len() > 1 && whole.starts_with('0'))
            || (has_plus && !is_fractional && whole.len() > 6);
        (all_digits(fraction) && whole.len() + fraction.len() > 0).then_some(Self {
            is_negative,
            whole,
            fraction,
            exponent,
            is_fractional,
            is_code,
        })
    }

    /// The digits without zeros at either end, and the power of ten of the last.
    fn significant(&self) -> (String, i64) {
        let all = [&self.whole, self.fraction].concat();
        let kept = all.trim_end_matches('0');
        let zeros = (all.len() - kept.len()) as i64;
        let power = i64::from(self.exponent.unwrap_or(0)) - self.fraction.len() as i64 + zeros;
        (kept.trim_start_matches('0').into(), if kept.is_empty() { 0 } else { power })
    }

    /// The digits that a decimal needs before and after its point.
    pub fn width(&self) -> (usize, usize) {
        if self.exponent.is_none() {
            return (self.whole.trim_start_matches('0').len(), self.fraction.len());
        }
        let (digits, power) = self.significant();
        ((digits.len() as i64 + power).max(0) as usize, (-power).max(0) as usize)
    }

    /// The value in units of `10^-scale`, if no digit is lost.
    pub fn scaled(&self, scale: usize) -> Option<i128> {
        let (digits, power) = self.significant();
        if digits.is_empty() {
            return Some(0);
        }
        let factor = 10_i128.checked_pow(u32::try_from(power + scale as i64).ok()?)?;
        let value = digits.parse::<i128>().ok()?.checked_mul(factor)?;
        Some(if self.is_negative { -value } else { value })
    }

    /// The nearest `f32` or `f64`.
    pub fn nearest<T: std::str::FromStr>(&self) -> Option<T> {
        let (sign, exponent) =
            (if self.is_negative { "-" } else { "" }, self.exponent.unwrap_or(0));
        format!("{sign}0{}.{}0e{exponent}", self.whole, self.fraction).parse().ok()
    }

    /// The nearest double, if the same digits can be had from it again.
    pub fn exact_float(&self) -> Option<f64> {
        let value = self.nearest::<f64>().filter(|value| value.is_finite())?;
        let (digits, power) = self.significant();
        if digits.is_empty() || (digits.len() <= 15 && value.is_normal()) {
            return Some(value);
        }
        let is_same = |printed: String| {
            Number::parse(&printed, DecimalMark::Plain).is_some_and(|back| {
                let (back_digits, back_power) = back.significant();
                back_digits == digits && back_power == power
            })
        };
        // Programs print doubles with up to 17 digits, or with more before an exponent.
        let is_printed_double = digits.len() <= if self.exponent.is_some() { 40 } else { 17 };
        let rounded = || format!("{value:.*e}", digits.len() - 1);
        (is_printed_double && (is_same(format!("{value:e}")) || is_same(rounded())))
            .then_some(value)
    }
}
