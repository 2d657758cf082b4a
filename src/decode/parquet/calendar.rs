//! Dates and times in the calendar of Spark 2, which later releases can still write.
//!
//! That calendar is Julian before 15 October 1582, and its zones have their present standard offsets
//! before 1900. Rebasing keeps the date and the time of day that the writer showed.

use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{Array, ArrayRef, AsArray, make_array};
use arrow::datatypes::{
    DataType, Date32Type, TimeUnit, TimestampMicrosecondType, TimestampMillisecondType,
};
use chrono::{DateTime, NaiveDate, Offset, TimeZone};
use parquet::basic::Type as PhysicalType;
use parquet::file::metadata::ParquetMetaData;

use super::footer_value;
use crate::Result;

const FIRST_GREGORIAN_DAY: i32 = -141_427;
const SECONDS_OF_1900: i64 = -2_208_988_800;

/// The major and minor version of the Spark that wrote a file.
pub(super) fn spark_version(footer: &ParquetMetaData) -> Option<(u32, u32)> {
    let Some(version) = footer_value(footer, "org.apache.spark.version") else {
        // Spark has noted its version only since 2.4.
        return footer_value(footer, "org.apache.spark.sql.parquet.row.metadata")
            .filter(|_| footer_value(footer, "ARROW:schema").is_none())
            .map(|_| (2, 0));
    };
    let mut numbers = version.split('.').map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}

/// What a file has in the old calendar.
pub(super) struct OldCalendar {
    has_dates: bool,
    has_times: bool,
    zone: Tz,
    standard_offset: i64,
}

impl OldCalendar {
    /// `None` if the file has nothing in it.
    pub fn of(footer: &ParquetMetaData) -> Option<Self> {
        let version = spark_version(footer);
        let is_old = |key, since| {
            footer_value(footer, key).is_some() || version.is_some_and(|version| version < since)
        };
        let has_dates = is_old("org.apache.spark.legacyDateTime", (3, 0));
        // Spark writes all timestamps of a file in one way.
        let mut leaves = footer.file_metadata().schema_descr().columns().iter();
        let has_int96 = leaves.any(|leaf| leaf.physical_type() == PhysicalType::INT96);
        let has_times =
            if has_int96 { is_old("org.apache.spark.legacyINT96", (3, 1)) } else { has_dates };
        if !has_dates && !has_times {
            return None;
        }
        let name = footer_value(footer, "org.apache.spark.timeZone").unwrap_or("UTC");
        let zone: Tz = name
            .parse()
            .or_else(|_| name.trim_start_matches("GMT").parse())
            .or_else(|_| "UTC".parse())
            .ok()?;
        let offset_in = |month| {
            let day = NaiveDate::from_ymd_opt(2030, month, 1)?;
            Some(i64::from(zone.offset_from_utc_date(&day).fix().local_minus_utc()))
        };
        Some(Self { has_dates, has_times, zone, standard_offset: offset_in(1)?.min(offset_in(7)?) })
    }

    /// The array with its dates and times, at any depth, in today's calendar.
    pub fn rebase(&self, array: &ArrayRef) -> Result<ArrayRef> {
        let ticks = |per_second: i64| {
            move |ticks: i64| {
                ticks.saturating_add(
                    self.shift(ticks.div_euclid(per_second)).unwrap_or(0) * per_second,
                )
            }
        };
        Ok(match array.data_type() {
            DataType::Date32 if self.has_dates => Arc::new(
                array
                    .as_primitive::<Date32Type>()
                    .unary::<_, Date32Type>(|day| rebase_day(day).unwrap_or(day)),
            ),
            DataType::Timestamp(TimeUnit::Microsecond, Some(zone)) if self.has_times => {
                let times = array.as_primitive::<TimestampMicrosecondType>();
                Arc::new(
                    times
                        .unary::<_, TimestampMicrosecondType>(ticks(1_000_000))
                        .with_timezone(zone.clone()),
                )
            }
            DataType::Timestamp(TimeUnit::Millisecond, Some(zone)) if self.has_times => {
                let times = array.as_primitive::<TimestampMillisecondType>();
                Arc::new(
                    times
                        .unary::<_, TimestampMillisecondType>(ticks(1000))
                        .with_timezone(zone.clone()),
                )
            }
            nested if nested.is_nested() => {
                let data = array.to_data();
                let children = data
                    .child_data()
                    .iter()
                    .map(|child| Ok(self.rebase(&make_array(child.clone()))?.to_data()));
                let children = children.collect::<Result<_>>()?;
                make_array(data.into_builder().child_data(children).build()?)
            }
            _ => array.clone(),
        })
    }

    /// The seconds by which an instant moves. `None` if it stays.
    fn shift(&self, seconds: i64) -> Option<i64> {
        if seconds >= SECONDS_OF_1900 {
            return None;
        }
        let local = seconds + self.standard_offset;
        let day = i32::try_from(local.div_euclid(86_400)).ok()?;
        let local = local + i64::from(rebase_day(day).unwrap_or(day) - day) * 86_400;
        let shown = DateTime::from_timestamp(local, 0)?.naive_utc();
        let offset = self.zone.offset_from_local_datetime(&shown).earliest();
        let offset = offset.unwrap_or_else(|| self.zone.offset_from_utc_datetime(&shown));
        Some(local - i64::from(offset.fix().local_minus_utc()) - seconds)
    }
}

/// The Gregorian day with the year, month and day of a Julian one. `None` if it stays.
fn rebase_day(day: i32) -> Option<i32> {
    /// The days from 1 March of the Julian year 0 to 1970.
    const OFFSET: i64 = 719_470;
    if day >= FIRST_GREGORIAN_DAY {
        return None;
    }
    // Years that start in March have their leap days last, and all else is alike in both calendars.
    let quarters = 4 * (i64::from(day) + OFFSET) + 3;
    let (year, day_of_year) = (quarters.div_euclid(1461), quarters.rem_euclid(1461) / 4);
    Some(NaiveDate::from_ymd_opt(year as i32, 3, 1)?.to_epoch_days() + day_of_year as i32)
}
