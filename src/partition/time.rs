//! Directories by the day, by the hour, or by a pattern.

use std::fmt;
use std::str::FromStr;

use arrow::array::{Array, AsArray};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::{DataType, Int64Type, TimeUnit};
use chrono::format::{Item, StrftimeItems};
use chrono::{DateTime, Offset, TimeZone};
use chrono_tz::Tz;

use super::{Level, TIME_COLUMN, check_directory, escape};
use crate::clock::Micros;
use crate::dictionary::Dictionary;
use crate::fit::cast;
use crate::{Error, Result};

const SECOND: i64 = 1_000_000;
const DAY_SECONDS: i64 = 86_400;

/// How a row's time chooses its directory.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum TimeBuckets {
    /// It does not.
    #[default]
    None,
    /// `dt=2027-01-02`
    Day,
    /// `dt=2027-01-02/hour=13`
    Hour,
    /// A `strftime` pattern, such as `%Y-%m-%d--%H` or `year=%Y/month=%m`.
    Pattern(String),
}

impl TimeBuckets {
    fn pattern(&self) -> Option<&str> {
        match self {
            Self::None => None,
            Self::Day => Some("dt=%Y-%m-%d"),
            Self::Hour => Some("dt=%Y-%m-%d/hour=%H"),
            Self::Pattern(pattern) => Some(pattern),
        }
    }
}

impl FromStr for TimeBuckets {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let buckets = match text.to_lowercase().as_str() {
            "none" => Self::None,
            "day" => Self::Day,
            "hour" => Self::Hour,
            _ => Self::Pattern(text.into()),
        };
        TimePartitioner::new(&buckets, Tz::UTC).map(|_| buckets)
    }
}

impl fmt::Display for TimeBuckets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.pattern().unwrap_or("none"))
    }
}

#[derive(Debug)]
pub(super) struct TimePartitioner {
    /// For each level of directories: its column, if it is `name=...`, and its pattern.
    levels: Vec<(Option<String>, Vec<Item<'static>>)>,
    zone: Tz,
    /// No directory changes within a local second, minute, hour or day of this length.
    step_seconds: i64,
}

impl TimePartitioner {
    pub fn new(buckets: &TimeBuckets, zone: Tz) -> Result<Option<Self>> {
        let Some(pattern) = buckets.pattern() else { return Ok(None) };
        let refuse = |why: &str| {
            Error::bad_config(format!("the time pattern {pattern:?} {why}"))
                .with_help("give day, hour, none, or a pattern such as '%Y-%m-%d--%H'")
        };
        let level = |text: &str| {
            let (column, value) = text.split_once('=').map_or((None, text), |(c, v)| (Some(c), v));
            let items = StrftimeItems::new(value).parse_to_owned();
            Ok((column.map(String::from), items.map_err(|_| refuse("is not strftime"))?))
        };
        let levels = pattern.trim_matches('/').split('/').map(level).collect::<Result<_>>()?;
        let probe = Self { levels, zone: Tz::UTC, step_seconds: 1 };
        let epoch = probe.name(0).map_err(|_| refuse("gives names that readers would skip"))?;
        let changes_after = |micros: i64| probe.name(micros).is_ok_and(|name| name != epoch);
        if changes_after(SECOND - 1) {
            return Err(refuse("is finer than a second"));
        }
        let mut steps = [(1, 59), (60, 59), (3600, 23), (DAY_SECONDS, 400)].into_iter();
        let step = steps.find(|(step, count)| changes_after(step * count * SECOND));
        let (step_seconds, _) = step.ok_or_else(|| refuse("does not change with time"))?;
        Ok(Some(Self { zone, step_seconds, ..probe }))
    }

    /// The names of the Hive columns that the directories carry.
    pub fn columns(&self) -> impl Iterator<Item = &str> {
        self.levels.iter().filter_map(|(column, _)| column.as_deref())
    }

    /// Whether each level of directories is a Hive column.
    pub fn names_every_level(&self) -> bool {
        self.levels.iter().all(|(column, _)| column.is_some())
    }

    fn name(&self, time: Micros) -> Result<String> {
        let local = DateTime::from_timestamp_micros(time).ok_or_else(out_of_range)?;
        let local = local.with_timezone(&self.zone);
        let mut names = Vec::new();
        for (column, items) in &self.levels {
            let mut value = String::new();
            local
                .format_with_items(items.iter())
                .write_to(&mut value)
                .map_err(|_| out_of_range())?;
            let column = column.as_ref().map(|column| escape(column) + "=");
            names.push(column.unwrap_or_default() + &escape(&value));
        }
        let path = names.join("/");
        check_directory(&path).map(|()| path)
    }

    /// The local step that holds `time`, and the zone's offset there.
    fn step(&self, time: Micros) -> (i64, i32) {
        let seconds = time.div_euclid(SECOND);
        let utc = (self.zone != Tz::UTC).then(|| DateTime::from_timestamp(seconds, 0)).flatten();
        let offset = utc.map_or(0, |utc| {
            self.zone.offset_from_utc_datetime(&utc.naive_utc()).fix().local_minus_utc()
        });
        ((seconds + i64::from(offset)).div_euclid(self.step_seconds), offset)
    }

    pub fn level(&self, times: &[Micros]) -> Result<Level> {
        let mut last = (i64::MIN, (0, 0));
        let codes = Dictionary::of(times.iter().map(|time| {
            let second = time.div_euclid(SECOND);
            if second != last.0 {
                last = (second, self.step(*time));
            }
            last.1
        }));
        let names = codes.firsts.iter().map(|first| self.name(times[*first as usize]));
        Ok(Level { names: names.collect::<Result<_>>()?, codes })
    }

    /// The first instant after `time` that has another directory.
    pub fn end_of(&self, mut time: Micros) -> Option<Micros> {
        let name = self.name(time).ok()?;
        // Going by the hour meets every change of the zone's offset.
        let stride = self.step_seconds.min(3600);
        while self.name(time).ok()? == name {
            let offset = i64::from(self.step(time).1);
            let local = time.div_euclid(SECOND) + offset;
            time = ((local.div_euclid(stride) + 1) * stride - offset).checked_mul(SECOND)?;
        }
        Some(time)
    }
}

fn out_of_range() -> Error {
    Error::bad_input("the row's time is out of range").with_help("check its unit")
}

/// Each row's time: that of the [`TIME_COLUMN`], or `now`.
pub(super) fn instants(
    times: Option<&dyn Array>,
    rows: usize,
    now: Micros,
) -> Result<ScalarBuffer<i64>> {
    let Some(times) = times else { return Ok(vec![now; rows].into()) };
    let DataType::Timestamp(unit, _) = times.data_type() else {
        return Err(Error::bad_config(format!("{TIME_COLUMN} must be a timestamp")));
    };
    if times.null_count() > 0 {
        return Err(Error::bad_input("the row's event time is null, so it has no time partition"));
    }
    let ticks = cast(times, &DataType::Int64)?;
    let ticks = ticks.as_primitive::<Int64Type>().values();
    Ok(match unit {
        TimeUnit::Second => ticks.iter().map(|t| t.saturating_mul(SECOND)).collect(),
        TimeUnit::Millisecond => ticks.iter().map(|t| t.saturating_mul(1000)).collect(),
        TimeUnit::Microsecond => ticks.clone(),
        TimeUnit::Nanosecond => ticks.iter().map(|t| t.div_euclid(1000)).collect(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(text: &str) -> Micros {
        DateTime::parse_from_rfc3339(text).unwrap().timestamp_micros()
    }

    fn bucket(buckets: &str, zone: Tz, time: &str) -> (String, Micros) {
        let time_partitioner =
            TimePartitioner::new(&buckets.parse().unwrap(), zone).unwrap().unwrap();
        let level = time_partitioner.level(&[at(time)]).unwrap();
        (level.names[0].clone(), time_partitioner.end_of(at(time)).unwrap())
    }

    #[test]
    fn a_bucket_ends_when_its_local_name_changes() {
        let berlin = Tz::Europe__Berlin;
        assert_eq!(
            bucket("day", berlin, "2026-10-24T22:00:00Z"),
            ("dt=2026-10-25".into(), at("2026-10-25T23:00:00Z"))
        );
        assert_eq!(
            bucket("hour", berlin, "2026-10-25T00:30:00Z"),
            ("dt=2026-10-25/hour=02".into(), at("2026-10-25T02:00:00Z"))
        );
        assert_eq!(
            bucket("month=%Y-%m", Tz::Asia__Kolkata, "1969-02-03T00:00:00Z"),
            ("month=1969-02".into(), at("1969-02-28T18:30:00Z"))
        );
        assert_eq!(
            bucket("%H:%M", Tz::UTC, "2027-01-02T13:04:05Z"),
            ("13%3A04".into(), at("2027-01-02T13:05:00Z"))
        );
    }

    #[test]
    fn useless_patterns_are_refused() {
        for pattern in ["daily", "%Q", "_%Y", "%Y//%m", "../%Y", "%S%.3f"] {
            assert!(pattern.parse::<TimeBuckets>().is_err(), "{pattern}");
        }
    }
}
