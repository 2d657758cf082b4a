//! Dates and times: quick parsers for ISO 8601, and one that knows other spellings.

use chrono::format::{Parsed, StrftimeItems};
use chrono::{Datelike, Timelike};
use serde::{Deserialize, Serialize};

use super::number::{DecimalMark, Number, digits, word};

const SECONDS_PER_DAY: i64 = 86_400;

/// Which of the first two numbers of `03/04/2026` is the day.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Order {
    DayFirst,
    MonthFirst,
}

/// A date, perhaps with a time of day and an offset from UTC.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Moment {
    /// Since 1970, in UTC if there was an offset.
    pub seconds: i64,
    pub nanos: u32,
    pub has_time: bool,
    pub has_offset: bool,
}

impl Moment {
    /// The day, if that is all there is to it.
    pub fn days(self) -> Option<i32> {
        let is_midnight = self.seconds % SECONDS_PER_DAY == 0 && self.nanos == 0;
        (is_midnight && !self.has_offset).then_some((self.seconds / SECONDS_PER_DAY) as i32)
    }

    /// Nanoseconds or microseconds since 1970, if no digit is lost.
    #[inline(always)]
    pub fn ticks(self, in_nanos: bool) -> Option<i64> {
        if in_nanos {
            self.seconds.checked_mul(1_000_000_000)?.checked_add(self.nanos.into())
        } else {
            let micros = self.seconds * 1_000_000 + i64::from(self.nanos / 1000);
            self.nanos.is_multiple_of(1000).then_some(micros)
        }
    }
}

#[inline(always)]
fn days(year: u32, month: u32, day: u32) -> Option<i32> {
    const BEFORE: [u16; 13] = [0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365];
    if !(1..=12).contains(&month) {
        return None;
    }
    let (before, after) = (BEFORE[month as usize - 1], BEFORE[month as usize]);
    let is_leap = || year.is_multiple_of(if year.is_multiple_of(100) { 400 } else { 4 });
    if day.wrapping_sub(1) >= u32::from(after - before) && !(month == 2 && day == 29 && is_leap()) {
        return None;
    }
    // A cycle of 400 years is added, so that the year before year 0 is not negative.
    let past = year + 400 - u32::from(month <= 2);
    let leap_days = past / 4 - past / 100 + past / 400;
    Some((year * 365 + leap_days + u32::from(before) + day) as i32 - 719_625)
}

/// If `word` has digits where `shape` has zeros, and its other bytes, each digit's pair with the next.
#[inline(always)]
fn pairs(word: u64, shape: [u8; 8]) -> Option<[u8; 8]> {
    let limits = u64::from_le_bytes(shape.map(|byte| if byte == b'0' { 0x76 } else { 0x7f }));
    let values = word ^ u64::from_le_bytes(shape);
    let is_valid = (values.wrapping_add(limits) | values) & 0x8080_8080_8080_8080 == 0;
    is_valid.then(|| (values * 10 + (values >> 8)).to_le_bytes())
}

/// The day of the ten bytes at `at`, if they are like `2026-04-25`.
#[inline(always)]
pub(crate) fn quick_date(bytes: &[u8], at: usize) -> Option<i32> {
    let (head, tail) = (word(bytes, at), word(bytes, at + 2));
    let (head, tail) = (pairs(head, *b"0000-00-")?, pairs(tail, *b"00-00-00")?);
    days(u32::from(head[0]) * 100 + u32::from(head[2]), tail[3].into(), tail[6].into())
}

/// A time like `2026-04-25 13:04:05.678`. `None` leaves the decision to [`parse`].
#[inline(always)]
pub(crate) fn quick_moment(bytes: &[u8], start: usize, mut end: usize) -> Option<Moment> {
    if end < start + 19 || !matches!(bytes[start + 10], b' ' | b'T') {
        return None;
    }
    let [hour, _, _, minute, _, _, second, _] = pairs(word(bytes, start + 11), *b"00:00:00")?;
    if (hour > 23) | (minute > 59) | (second > 59) {
        return None;
    }
    let mut seconds = i64::from(quick_date(bytes, start)?) * SECONDS_PER_DAY
        + i64::from(hour) * 3600
        + i64::from(minute) * 60
        + i64::from(second);
    let offset_length = match (bytes[end - 1], bytes[end - 3], bytes[end - 6]) {
        (b'Z', ..) => 1,
        (_, b'+' | b'-', _) => 3,
        (_, _, b'+' | b'-') => 6,
        _ => 0,
    };
    if offset_length > 1 {
        seconds -= TimeCursor(&bytes[end - offset_length..end]).offset()?;
    }
    end -= offset_length;
    const SCALES: [u32; 9] =
        [100_000_000, 10_000_000, 1_000_000, 100_000, 10_000, 1000, 100, 10, 1];
    let nanos = match end.checked_sub(start + 19)? {
        0 => 0,
        length @ 2..=10 if bytes[start + 19] == b'.' => {
            digits(bytes, start + 20, end)? as u32 * SCALES[length - 2]
        }
        _ => return None,
    };
    Some(Moment { seconds, nanos, has_time: true, has_offset: offset_length > 0 })
}

/// What `text` means by the user's pattern or, if that does not fit, by a spelling that is known.
///
/// With no `order`, a date that needs one is not read.
pub(crate) fn parse(text: &str, pattern: Option<&str>, order: Option<Order>) -> Option<Moment> {
    let by_pattern = pattern.and_then(|pattern| parse_pattern(text, pattern));
    by_pattern.or_else(|| {
        let mut cursor = TimeCursor(text.as_bytes());
        let day = cursor.date(order.filter(|_| pattern.is_none()), pattern.is_none())?;
        cursor.time_on(day)
    })
}

/// If a pattern means a count since 1970, the digits by which its unit is longer than a nanosecond.
pub(crate) fn epoch_digits(pattern: &str) -> Option<usize> {
    match pattern {
        "epoch_s" | "%s" => Some(9),
        "epoch_ms" | "%s%3f" => Some(6),
        "epoch_us" | "%s%6f" => Some(3),
        "epoch_ns" | "%s%9f" => Some(0),
        _ => None,
    }
}

fn parse_epoch(text: &str, digits: usize) -> Option<Moment> {
    /// The years 1 to 9999. A count in a smaller unit than the pattern's falls outside them.
    const SECONDS: std::ops::Range<i64> = -62_135_596_800..253_402_300_800;
    let nanos = Number::parse(text, DecimalMark::Plain)?.scaled(digits)?;
    let seconds =
        i64::try_from(nanos.div_euclid(1_000_000_000)).ok().filter(|s| SECONDS.contains(s))?;
    Some(Moment {
        seconds,
        nanos: nanos.rem_euclid(1_000_000_000) as u32,
        has_time: true,
        has_offset: false,
    })
}

fn parse_pattern(text: &str, pattern: &str) -> Option<Moment> {
    if let Some(digits) = epoch_digits(pattern) {
        return parse_epoch(text, digits);
    }
    let mut parsed = Parsed::new();
    let items = StrftimeItems::new(pattern);
    let rest = chrono::format::parse_and_remainder(&mut parsed, text, items).ok()?;
    // `%Y` takes any number of digits, and would read `03/04/26` as the year 26.
    if parsed.year().is_some_and(|year| !(100..=9999).contains(&year)) {
        return None;
    }
    if parsed.hour_mod_12().is_none() && parsed.timestamp().is_none() {
        // A pattern for dates serves the columns that add a time as well.
        let date = parsed.to_naive_date().ok()?;
        return TimeCursor(rest.as_bytes()).time_on(days(
            date.year() as u32,
            date.month(),
            date.day(),
        )?);
    }
    let offset = parsed.offset();
    let local = parsed.to_naive_datetime_with_offset(offset.unwrap_or(0)).ok()?;
    (rest.is_empty() && local.nanosecond() < 1_000_000_000).then(|| Moment {
        seconds: local.and_utc().timestamp() - i64::from(offset.unwrap_or(0)),
        nanos: local.nanosecond(),
        has_time: true,
        has_offset: offset.is_some(),
    })
}

struct TimeCursor<'a>(&'a [u8]);

impl TimeCursor<'_> {
    fn take(&mut self, any_of: &[u8]) -> Option<u8> {
        let (&first, rest) = self.0.split_first().filter(|(first, _)| any_of.contains(first))?;
        self.0 = rest;
        Some(first)
    }

    fn take_word(&mut self, word: &str) -> bool {
        let head = self.0.get(..word.len());
        let is_there = head.is_some_and(|head| head.eq_ignore_ascii_case(word.as_bytes()));
        self.0 = &self.0[if is_there { word.len() } else { 0 }..];
        is_there
    }

    fn number(&mut self, least: usize, most: usize) -> Option<u32> {
        let count = self.0.iter().take(most).take_while(|byte| byte.is_ascii_digit()).count();
        let (digits, rest) = self.0.split_at(count);
        self.0 = if count >= least { rest } else { return None };
        Some(digits.iter().fold(0, |value, digit| value * 10 + u32::from(digit - b'0')))
    }

    fn month_name(&mut self) -> Option<u32> {
        self.0.first().filter(|first| first.is_ascii_alphabetic())?;
        (1..=12).find_map(|number| {
            let name = chrono::Month::try_from(number).ok()?.name();
            (self.take_word(name) || self.take_word(&name[..3])).then_some(number.into())
        })
    }

    fn date(&mut self, order: Option<Order>, may_end_in_year: bool) -> Option<i32> {
        if let Some(month) = self.month_name() {
            self.take(b" ")?;
            let day = self.number(1, 2)?;
            self.take(b",");
            self.take(b" ")?;
            return days(self.number(4, 4)?, month, day);
        }
        if let Some(year) = self.number(4, 4) {
            let separator = self.take(b"-/.")?;
            // `2024.1.2` is as likely a version.
            let least = if separator == b'.' { 2 } else { 1 };
            let month = self.number(least, 2)?;
            self.take(&[separator])?;
            return days(year, month, self.number(least, 2)?);
        }
        let first = self.number(1, 2)?;
        let separator = self.take(b"-/. ")?;
        if let Some(month) = self.month_name() {
            self.take(&[separator])?;
            return days(self.number(4, 4)?, month, first);
        }
        let second = self.number(1, 2).filter(|_| may_end_in_year && separator != b' ')?;
        self.take(&[separator])?;
        let year = self.number(4, 4)?;
        // Where dates are written with points, the day comes first.
        match if separator == b'.' || first == second { Order::DayFirst } else { order? } {
            Order::DayFirst => days(year, second, first),
            Order::MonthFirst => days(year, first, second),
        }
    }

    /// Reads all that is left as a time of that day.
    fn time_on(mut self, day: i32) -> Option<Moment> {
        let seconds = i64::from(day) * SECONDS_PER_DAY;
        let mut moment = Moment { seconds, nanos: 0, has_time: false, has_offset: false };
        if self.0.is_empty() {
            return Some(moment);
        }
        self.take(b",");
        self.take(b" Tt")?;
        let mut hour = self.number(1, 2)?;
        self.take(b":")?;
        let minute = self.number(2, 2)?;
        let mut second = 0;
        if self.take(b":").is_some() {
            second = self.number(2, 2)?;
            if self.take(b".,").is_some() {
                let before = self.0.len();
                let fraction = self.number(1, 9)?;
                moment.nanos = fraction * 10_u32.pow((9 + self.0.len() - before) as u32);
            }
        }
        self.take(b" ");
        if let Some(half) = ["am", "pm"].iter().position(|word| self.take_word(word)) {
            hour = (1..=12).contains(&hour).then_some(hour % 12 + 12 * half as u32)?;
            self.take(b" ");
        }
        moment.has_time = true;
        moment.has_offset = !self.0.is_empty();
        moment.seconds += i64::from(hour * 3600 + minute * 60 + second);
        moment.seconds -= if moment.has_offset { self.offset()? } else { 0 };
        (hour < 24 && minute < 60 && second < 60).then_some(moment)
    }

    /// Reads all that is left as seconds east of UTC.
    fn offset(mut self) -> Option<i64> {
        if ["z", "utc", "gmt"].iter().any(|word| self.take_word(word)) && self.0.is_empty() {
            return Some(0);
        }
        let sign = if self.take(b"+-")? == b'-' { -1 } else { 1 };
        let hours = self.number(2, 2)?;
        let has_minutes = self.take(b":").is_some() || !self.0.is_empty();
        let minutes = if has_minutes { self.number(2, 2)? } else { 0 };
        // Zones had offsets with seconds before there were standard times.
        let seconds = if self.take(b":").is_some() { self.number(2, 2)? } else { 0 };
        let is_valid = self.0.is_empty() && hours < 24 && minutes < 60 && seconds < 60;
        is_valid.then_some(sign * i64::from(hours * 3600 + minutes * 60 + seconds))
    }
}
