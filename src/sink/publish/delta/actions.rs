//! The `add` and `remove` actions of a data file.

use std::collections::{BTreeMap, HashMap};

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{
    DataType, Date32Type, Float64Type, Int64Type, Schema, TimestampMicrosecondType,
};
use chrono::{DateTime, Datelike, NaiveDate};
use delta_kernel::scan::state::ScanFile;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::{Map, Value, json};

use crate::partition::{NULL_VALUE, directory_name, escape, levels, parse_value, unescape};
use crate::sink::publish::TableFile;
use crate::sink::publish::table::{NewFile, unsupported};
use crate::store::{Cloud, Store, join, split};
use crate::{Result, fit};

/// A path in the log is a URI, so a directory's own `%` is escaped once more.
const ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'=').remove(b'-').remove(b'.').remove(b'_');
/// How many columns get bounds. It is Delta's default, and keeps a wide table's log small.
const INDEXED_COLUMNS: usize = 32;

pub(super) fn add(
    NewFile { file, footer }: NewFile,
    keys: &Schema,
    changes_rows: bool,
    now: i64,
) -> Result<Value> {
    let (mut min, mut max, mut nulls) = (Map::new(), Map::new(), Map::new());
    for column in footer.statistics().take(INDEXED_COLUMNS) {
        let column = column?;
        let name = || column.name.clone();
        if let (Some(low), Some(high)) = (bound(&column.min, 0), bound(&column.max, 999)) {
            min.insert(name(), low);
            max.insert(name(), high);
        }
        nulls.extend(column.null_count.map(|count| (name(), count.into())));
    }
    let stats =
        json!({"numRecords": file.rows, "minValues": min, "maxValues": max, "nullCount": nulls});
    Ok(json!({"add": {
        "path": utf8_percent_encode(&file.target, ESCAPED).to_string(),
        "partitionValues": partition_values(&file.target, keys)?,
        "size": file.bytes,
        "modificationTime": now,
        "dataChange": changes_rows,
        "stats": stats.to_string(),
    }}))
}

/// A bound as JSON, if every reader takes that for the same value. Delta keeps only the milliseconds
/// of a time, so an upper bound is first raised by `slack` microseconds.
fn bound(value: &ArrayRef, slack: i64) -> Option<Value> {
    let is_ordinary = |year: i32| (1583..=9999).contains(&year);
    let double =
        || Some(fit::cast(value, &DataType::Float64).ok()?.as_primitive::<Float64Type>().value(0));
    match value.data_type() {
        _ if value.is_null(0) => None,
        DataType::Utf8 => Some(value.as_string::<i32>().value(0).into()),
        DataType::Float32 | DataType::Float64 => double().filter(|x| x.is_finite()).map(Into::into),
        // Some readers parse these as doubles, which hold 15 digits.
        DataType::Decimal128(..=15, _) => {
            fit::cast(value, &DataType::Utf8).ok()?.as_string::<i32>().value(0).parse().ok()
        }
        DataType::Date32 => {
            let date = NaiveDate::from_epoch_days(value.as_primitive::<Date32Type>().value(0))?;
            is_ordinary(date.year()).then(|| date.to_string().into())
        }
        DataType::Timestamp(_, zone) => {
            let micros = value.as_primitive_opt::<TimestampMicrosecondType>()?.value(0);
            let time =
                DateTime::from_timestamp_millis(micros.checked_add(slack)?.div_euclid(1000))?;
            let zone = if zone.is_some() { "Z" } else { "" };
            is_ordinary(time.year()).then(|| format!("{}{zone}", time.format("%FT%T%.3f")).into())
        }
        other if other.is_integer() => Some(
            fit::cast(value, &DataType::Int64).ok()?.as_primitive::<Int64Type>().value(0).into(),
        ),
        _ => None,
    }
}

/// The values in the directories of a new file, as the log writes them.
fn partition_values(path: &str, keys: &Schema) -> Result<BTreeMap<String, Option<String>>> {
    let mut values = BTreeMap::new();
    for ((name, text), key) in levels(split(path).0).zip(keys.fields()) {
        let typed = parse_value(text, key.data_type(), None)?;
        let value = match key.data_type() {
            _ if text == NULL_VALUE => None,
            DataType::Timestamp(_, zone) => {
                let time = typed.as_primitive::<TimestampMicrosecondType>().value_as_datetime(0);
                let pattern = if zone.is_some() { "%FT%T%.6fZ" } else { "%F %T%.6f" };
                time.map(|time| time.format(pattern).to_string())
            }
            _ => Some(unescape(text)),
        };
        values.insert(name, value);
    }
    Ok(values)
}

/// A file of the table as it is now.
#[derive(Debug, Clone)]
pub(super) struct LoggedFile {
    pub file: TableFile,
    logged: ScanFile,
}

impl LoggedFile {
    /// In the order of their names.
    pub fn all(logged: Vec<ScanFile>, store: &Store, keys: &Schema) -> Vec<Self> {
        let is_azure = store.cloud() == Some(Cloud::Azure);
        let mut directories = HashMap::new();
        let mut live = |logged: ScanFile| {
            let values =
                keys.fields().iter().map(|key| logged.partition_values.get(key.name()).cloned());
            let directory =
                directories.entry(Vec::from_iter(values)).or_insert_with_key(|values| {
                    let levels = keys.fields().iter().zip(values);
                    let levels =
                        levels.map(|(key, value)| directory_name(key, value.as_deref(), is_azure));
                    levels.collect::<Vec<_>>().join("/")
                });
            let path = decode_path(&logged.path);
            let name = if split(&path).0 == directory {
                path.clone()
            } else {
                join(directory, &escape(&path))
            };
            Self { file: TableFile { name, path, bytes: logged.size as u64 }, logged }
        };
        let mut files: Vec<_> = logged.into_iter().map(&mut live).collect();
        files.sort_by(|a, b| a.file.name.cmp(&b.file.name));
        files
    }

    /// Fails unless the file lies in the table's folder.
    pub fn check_inside(&self) -> Result<()> {
        let path = &self.logged.path;
        if url::Url::parse(path).is_ok()
            || path.starts_with('/')
            || path.split('/').any(|name| name == "..")
        {
            return Err(unsupported(format_args!(
                "files outside its folder, such as {}",
                split(path).1
            )));
        }
        Ok(())
    }

    /// Fails unless the file's rows are the table's rows.
    pub fn check_plain(&self) -> Result<()> {
        if self.logged.dv_info.has_vector() {
            return Err(unsupported(format_args!("a deletion vector for {}", self.file.path))
                .with_help("remove them first, in Spark with REORG TABLE ... APPLY (PURGE)"));
        }
        self.check_inside()
    }

    pub fn remove(&self, keys: &Schema, changes_rows: bool, now: i64) -> Result<Value> {
        self.check_plain()?;
        let value = |name: &String| (name.clone(), self.logged.partition_values.get(name).cloned());
        let values: BTreeMap<_, _> = keys.fields().iter().map(|key| value(key.name())).collect();
        Ok(json!({"remove": {
            "path": self.logged.path,
            "deletionTimestamp": now,
            "dataChange": changes_rows,
            "extendedFileMetadata": true,
            "partitionValues": values,
            "size": self.logged.size,
        }}))
    }
}

pub(super) fn decode_path(logged: &str) -> String {
    percent_decode_str(logged).decode_utf8_lossy().into()
}
