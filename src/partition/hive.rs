//! `name=value` directories, formatted as Spark's writer formats them.

use std::fmt::Write;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, downcast_primitive_array};
use arrow::datatypes::{DataType, Field, FieldRef, Float32Type, Float64Type, Int64Type, TimeUnit};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use chrono::{DateTime, TimeZone};
use chrono_tz::Tz;

use super::{Level, MAX_NAME_BYTES, is_hidden, too_long};
use crate::dictionary::{BytesDictionary, Codes, Dictionary, padded};
use crate::fit::cast;
use crate::{Error, Result};

/// The value in the directory of nulls and empty strings.
pub const NULL_VALUE: &str = "__HIVE_DEFAULT_PARTITION__";

/// Writes the characters that Hive reserves in a directory name as `%XX`.
///
/// ```
/// assert_eq!(partwise::partition::escape("Köln a/b 5%"), "Köln a%2Fb 5%25");
/// ```
pub fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    push_escaped(&mut escaped, text);
    escaped
}

fn push_escaped(out: &mut String, text: &str) {
    for c in text.chars() {
        match c {
            '\0'..='\x1f'
            | '\x7f'
            | '"'
            | '#'
            | '%'
            | '\''
            | '*'
            | '/'
            | ':'
            | '='
            | '?'
            | '\\'
            | '{'
            | '['
            | ']'
            | '^' => _ = write!(out, "%{:02X}", c as u32),
            _ => out.push(c),
        }
    }
}

/// Undoes [`escape`]. A `%` that no two hex digits follow stays as it is.
///
/// ```
/// assert_eq!(partwise::partition::unescape("a%252Fb%3D5%"), "a%2Fb=5%");
/// ```
pub fn unescape(name: &str) -> String {
    let mut pieces = name.split('%');
    let mut text = pieces.next().unwrap_or_default().to_owned();
    let mut escaped = Vec::new();
    // Hive escapes single characters. Arrow and DuckDB escape each byte of UTF-8.
    let decode = |bytes: Vec<u8>| {
        String::from_utf8(bytes)
            .unwrap_or_else(|error| error.into_bytes().into_iter().map(char::from).collect())
    };
    for piece in pieces {
        let digits = piece.get(..2).filter(|digits| digits.bytes().all(|b| b.is_ascii_hexdigit()));
        let byte = digits.and_then(|digits| u8::from_str_radix(digits, 16).ok());
        escaped.extend(byte);
        let rest = if byte.is_some() { ["", &piece[2..]] } else { ["%", piece] };
        if rest != ["", ""] {
            text += &decode(std::mem::take(&mut escaped));
            text.extend(rest);
        }
    }
    text + &decode(escaped)
}

/// The type in which a column's values are told apart and formatted, if it can name directories.
fn plain_type(data_type: &DataType) -> Option<DataType> {
    use DataType::*;
    match data_type {
        Dictionary(_, values) => plain_type(values),
        RunEndEncoded(_, values) => plain_type(values.data_type()),
        Utf8 | LargeUtf8 | Utf8View | Null => Some(Utf8),
        Float16 => Some(Float32),
        Date64 => Some(Date32),
        Decimal256(..) => None,
        Boolean | Date32 | Timestamp(..) => Some(data_type.clone()),
        other => other.is_numeric().then(|| other.clone()),
    }
}

pub(super) fn partition_field(field: &Field) -> FieldRef {
    let plain = plain_type(field.data_type()).unwrap_or(DataType::Utf8);
    Arc::new(Field::new(field.name(), plain, true))
}

pub(super) fn check_column(field: &Field) -> Result<()> {
    let (name, data_type) = (field.name(), field.data_type());
    if name.is_empty() || is_hidden(name) {
        return Err(Error::bad_config(format!("readers would skip the directories of {name:?}"))
            .with_help("in --sql, give the column a name that does not start with . or _"));
    }
    plain_type(data_type).map(drop).ok_or_else(|| {
        Error::bad_config(format!(
            "column {name:?} is a {data_type}, which cannot name a directory"
        ))
        .with_help("partition by text, a number, a boolean, a date or a timestamp")
    })
}

/// Rows with one code have one value. Null has a code of its own.
pub(super) fn codes(array: &dyn Array) -> Result<Codes> {
    use arrow::datatypes::ToByteSlice;
    let codes = downcast_primitive_array! {
        array => match array.data_type().primitive_width() {
            Some(..=8) => Dictionary::of(
                array.values().iter().map(|v| u64::from_le_bytes(padded(v.to_byte_slice()))),
            ),
            _ => Dictionary::of(array.values().iter().map(ToByteSlice::to_byte_slice)),
        },
        DataType::Boolean => Dictionary::of(array.as_boolean().values().iter()),
        DataType::Utf8 => {
            let text = array.as_string::<i32>();
            let mut dictionary = BytesDictionary::new(text.value_data(), text.value_offsets());
            dictionary.extend(text.len());
            dictionary.codes
        }
        other => return Err(Error::bad_config(format!("a {other} cannot name a directory"))),
    };
    Ok(match array.nulls().filter(|nulls| nulls.null_count() > 0) {
        Some(nulls) => {
            Dictionary::of(codes.rows.iter().zip(nulls).map(|(code, valid)| valid.then_some(code)))
        }
        None => codes,
    })
}

pub(super) fn level(
    column: &str,
    array: &ArrayRef,
    zone: Tz,
    escapes_last_dot: bool,
) -> Result<Level> {
    let array = cast(array, &plain_type(array.data_type()).unwrap_or(DataType::Utf8))?;
    let codes = codes(&array)?;
    let (prefix, format) = (escape(column) + "=", formatter(&array, zone)?);
    let mut value = String::new();
    let name = |first: &u32| {
        value.clear();
        if array.is_valid(*first as usize) {
            format(*first as usize, &mut value)?;
        }
        if value == NULL_VALUE {
            return Err(Error::bad_input(format!("{NULL_VALUE} would be read back as null"))
                .with_help("replace that value in --sql"));
        }
        let mut name = String::with_capacity(prefix.len() + value.len());
        name.push_str(&prefix);
        push_escaped(&mut name, if value.is_empty() { NULL_VALUE } else { &value });
        if escapes_last_dot && name.ends_with('.') {
            name.replace_range(name.len() - 1.., "%2E");
        }
        if name.len() > MAX_NAME_BYTES {
            return Err(too_long(&name, MAX_NAME_BYTES));
        }
        Ok(name)
    };
    let names: Result<_> = codes.firsts.iter().map(name).collect();
    Ok(Level { names: names.map_err(|e| e.context(format_args!("column {column:?}")))?, codes })
}

type ValueFormatter<'a> = Box<dyn Fn(usize, &mut String) -> Result<()> + 'a>;

fn formatter(array: &ArrayRef, zone: Tz) -> Result<ValueFormatter<'_>> {
    Ok(match array.data_type() {
        DataType::Float32 => Box::new(|row, out| {
            let value = array.as_primitive::<Float32Type>().value(row);
            push_float(out, value, value.into());
            Ok(())
        }),
        DataType::Float64 => Box::new(|row, out| {
            let value = array.as_primitive::<Float64Type>().value(row);
            push_float(out, value, value);
            Ok(())
        }),
        DataType::Timestamp(unit, has_zone) => {
            let ticks = cast(array, &DataType::Int64)?;
            let zone = if has_zone.is_some() { zone } else { Tz::UTC };
            Box::new(move |row, out| {
                push_timestamp(out, ticks.as_primitive::<Int64Type>().value(row), *unit, zone)
            })
        }
        _ => {
            let options = FormatOptions::new().with_display_error(false);
            let formatter = ArrayFormatter::try_new(array, &options)?;
            Box::new(move |row, out| Ok(formatter.value(row).write(out)?))
        }
    })
}

/// As Java prints it: `1.0`, `1.0E7`, `Infinity`.
fn push_float(out: &mut String, value: impl std::fmt::Debug + std::fmt::UpperExp, wide: f64) {
    if wide.is_infinite() {
        out.push_str(if wide > 0.0 { "Infinity" } else { "-Infinity" });
    } else if wide == 0.0 || wide.is_nan() || (1e-3..1e7).contains(&wide.abs()) {
        _ = write!(out, "{value:?}");
    } else {
        let text = format!("{value:E}");
        out.push_str(&if text.contains('.') { text } else { text.replace('E', ".0E") });
    }
}

fn push_timestamp(out: &mut String, ticks: i64, unit: TimeUnit, zone: Tz) -> Result<()> {
    let time = match unit {
        TimeUnit::Second => DateTime::from_timestamp(ticks, 0),
        TimeUnit::Millisecond => DateTime::from_timestamp_millis(ticks),
        TimeUnit::Microsecond => DateTime::from_timestamp_micros(ticks),
        TimeUnit::Nanosecond => Some(DateTime::from_timestamp_nanos(ticks)),
    };
    let time = time.ok_or_else(|| Error::bad_input("the timestamp is out of range"))?;
    if time.timestamp_subsec_nanos() % 1000 != 0 {
        return Err(Error::bad_input(format!("readers would cut the nanoseconds of {time}"))
            .with_help("partition by a coarser time, such as date_trunc('hour', x) in --sql"));
    }
    let local = time.with_timezone(&zone);
    // Readers take a local time that comes twice for the earlier one.
    if zone.from_local_datetime(&local.naive_local()).earliest() != Some(local) {
        let problem = format!(
            "{time} would be read back as an earlier time, as the clocks go back in {zone}"
        );
        return Err(
            Error::bad_input(problem).with_help("name the directories with --time-zone UTC")
        );
    }
    let text = local.format("%Y-%m-%d %H:%M:%S%.6f").to_string();
    out.push_str(text.trim_end_matches('0').trim_end_matches('.'));
    Ok(())
}
