//! From a directory's name back to its value.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringArray};
use arrow::datatypes::{DataType, TimeUnit, TimestampMicrosecondType};
use chrono::{DateTime, TimeZone};
use chrono_tz::Tz;

use super::hive::{NULL_VALUE, unescape};
use crate::fit::{self, Missing};
use crate::{Error, Result};

/// An array of the one value that follows the `=` of a name. A timestamp that is an instant is written
/// in a `zone`.
pub(crate) fn parse_value(text: &str, wanted: &DataType, zone: Option<Tz>) -> Result<ArrayRef> {
    let text: ArrayRef =
        Arc::new(StringArray::from(vec![(text != NULL_VALUE).then(|| unescape(text))]));
    if !matches!(wanted, DataType::Timestamp(..)) {
        return fit::cast(&text, wanted);
    }
    let mut time = fit::cast(&text, &DataType::Timestamp(TimeUnit::Microsecond, None))?;
    if let Some(zone) = zone {
        // Of a local time that comes twice, only the earlier is ever written.
        let instant = |local| {
            let local = DateTime::from_timestamp_micros(local)?.naive_utc();
            Some(zone.from_local_datetime(&local).earliest()?.timestamp_micros())
        };
        let no_time = || Error::bad_input(format!("there is no such time in {zone}"));
        let times = time.as_primitive::<TimestampMicrosecondType>();
        time = Arc::new(
            times
                .try_unary::<_, TimestampMicrosecondType, _>(|t| instant(t).ok_or_else(no_time))?,
        );
    }
    fit::array(&time, wanted, Missing::Refuse)
}
