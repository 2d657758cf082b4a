//! Between the names of directories and typed values.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions, StringArray};
use arrow::datatypes::{DataType, Field, Schema, TimeUnit, TimestampMicrosecondType};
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

/// The column and the still escaped value of each `name=value` level of a directory.
pub(crate) fn levels(directory: &str) -> impl Iterator<Item = (String, &str)> {
    let levels = directory.split('/').filter_map(|level| level.split_once('='));
    levels.map(|(name, text)| (unescape(name), text))
}

/// One row with a directory's value for each of `keys`. Instants are written in `zone`.
pub(crate) fn directory_values(directory: &str, keys: &Schema, zone: Tz) -> Result<RecordBatch> {
    let value = |key: &Arc<Field>| {
        let found = levels(directory).find(|(name, _)| name.eq_ignore_ascii_case(key.name()));
        let missing = || {
            Error::conflict(format!(
                "the directory {directory:?} has no value for {:?}",
                key.name()
            ))
        };
        let is_instant = matches!(key.data_type(), DataType::Timestamp(_, Some(_)));
        parse_value(found.ok_or_else(missing)?.1, key.data_type(), is_instant.then_some(zone))
    };
    let values = keys.fields().iter().map(value).collect::<Result<_>>()?;
    let one_row = RecordBatchOptions::new().with_row_count(Some(1));
    Ok(RecordBatch::try_new_with_options(fit::nullable(keys), values, &one_row)?)
}

/// The directory in which partwise puts a value that another program has written as `text`.
#[cfg(feature = "delta")]
pub(crate) fn directory_name(key: &Field, text: Option<&str>, escapes_last_dot: bool) -> String {
    use super::hive::{escape, level};
    let text = text.filter(|text| !text.is_empty()).map_or(NULL_VALUE.into(), escape);
    let value = parse_value(&text, key.data_type(), None);
    match value.and_then(|value| level(key.name(), &value, Tz::UTC, escapes_last_dot)) {
        Ok(mut level) => level.names.remove(0),
        // No row of ours can have this value, so any name that reads back as it will do.
        Err(_) => format!("{}={text}", escape(key.name())),
    }
}
