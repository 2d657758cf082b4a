//! One value as text. Every spelling reads back as the value that it came from.

use arrow::array::timezone::Tz;
use arrow::array::{Array, ArrayRef, AsArray, Float32Array, Float64Array, Int64Array, StringArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::{DataType, TimeUnit};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use chrono::{DateTime, Datelike, NaiveDate, Offset, TimeZone};

use crate::{Error, Result};

/// A column, ready to be spelt row by row.
pub(super) struct Column {
    nulls: Option<NullBuffer>,
    pub values: Values,
}

pub(super) enum Values {
    Text(StringArray),
    /// Text that JSON does not quote: booleans, decimals, very large integers.
    Literal(StringArray),
    Integer(Int64Array),
    Float(Float32Array),
    Double(Float64Array),
    Date(Int64Array),
    Timestamp {
        ticks: Int64Array,
        per_second: i64,
        zone: Option<Tz>,
    },
    List(OffsetBuffer<i32>, Box<Column>),
    Struct(Vec<(String, Column)>),
    Map(OffsetBuffer<i32>, Box<(Column, Column)>),
}

impl Column {
    pub fn new(array: &ArrayRef) -> Result<Self> {
        use DataType::*;
        let checked = CastOptions { safe: false, ..Default::default() };
        let text =
            || Ok::<_, Error>(cast_with_options(array, &Utf8, &checked)?.as_string().clone());
        let integers = || Ok::<Int64Array, Error>(cast(array, &Int64)?.as_primitive().clone());
        let values = match array.data_type() {
            Dictionary(_, values) => return Self::new(&cast(array, values)?),
            RunEndEncoded(_, values) => return Self::new(&cast(array, values.data_type())?),
            LargeList(item) | ListView(item) | LargeListView(item) | FixedSizeList(item, _) => {
                return Self::new(&cast(array, &List(item.clone()))?);
            }
            Int8 | Int16 | Int32 | Int64 | UInt8 | UInt16 | UInt32 => Values::Integer(integers()?),
            Float16 | Float32 => Values::Float(cast(array, &Float32)?.as_primitive().clone()),
            Float64 => Values::Double(array.as_primitive().clone()),
            Date32 => Values::Date(integers()?),
            Timestamp(unit, zone) => Values::Timestamp {
                ticks: integers()?,
                per_second: match unit {
                    TimeUnit::Second => 1,
                    TimeUnit::Millisecond => 1_000,
                    TimeUnit::Microsecond => 1_000_000,
                    TimeUnit::Nanosecond => 1_000_000_000,
                },
                zone: zone.as_deref().map(str::parse).transpose()?,
            },
            Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => {
                let bytes = cast(array, &Binary)?;
                let encode = |bytes: Option<&[u8]>| bytes.map(|bytes| STANDARD.encode(bytes));
                Values::Text(bytes.as_binary::<i32>().iter().map(encode).collect())
            }
            List(_) => {
                let list = array.as_list();
                Values::List(list.offsets().clone(), Box::new(Self::new(list.values())?))
            }
            Struct(fields) => {
                let columns = fields.iter().zip(array.as_struct().columns());
                let columns =
                    columns.map(|(field, array)| Ok((field.name().clone(), Self::new(array)?)));
                Values::Struct(columns.collect::<Result<_>>()?)
            }
            Map(..) => {
                let map = array.as_map();
                let entries = Box::new((Self::new(map.keys())?, Self::new(map.values())?));
                Values::Map(map.offsets().clone(), entries)
            }
            other if other.is_numeric() || *other == Boolean => Values::Literal(text()?),
            _ => Values::Text(text()?),
        };
        Ok(Self { nulls: array.logical_nulls().filter(|nulls| nulls.null_count() > 0), values })
    }

    #[inline]
    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    /// Appends a value that is not null, unquoted. `gap` stands between a date and its time.
    #[inline]
    pub fn push(&self, out: &mut Vec<u8>, row: usize, gap: u8) -> Result<()> {
        match &self.values {
            Values::Text(text) | Values::Literal(text) => {
                out.extend_from_slice(text.value(row).as_bytes())
            }
            Values::Integer(values) => {
                push_short(out, itoa::Buffer::new().format(values.value(row)))
            }
            Values::Float(values) => push_float(out, values.value(row)),
            Values::Double(values) => push_float(out, values.value(row)),
            Values::Date(days) => push_date(out, days.value(row))?,
            Values::Timestamp { ticks, per_second, zone } => {
                push_timestamp(out, ticks.value(row), *per_second, zone.as_ref(), gap)?;
            }
            Values::List(..) | Values::Struct(_) | Values::Map(..) => {
                super::json::push(out, self, row)?
            }
        }
        Ok(())
    }
}

#[inline]
fn push_short(out: &mut Vec<u8>, text: &str) {
    out.extend_from_slice(text.as_bytes());
}

fn push_float(out: &mut Vec<u8>, value: impl ryu::Float) {
    let mut buffer = ryu::Buffer::new();
    // These are the spellings that Java, and so Spark and Hive, read.
    push_short(
        out,
        match buffer.format(value) {
            "inf" => "Infinity",
            "-inf" => "-Infinity",
            text => text,
        },
    );
}

fn out_of_range() -> Error {
    Error::bad_input("a date or a time is out of range").with_help("check its unit")
}

fn digits<const N: usize>(mut value: u32) -> [u8; N] {
    let mut digits = [b'0'; N];
    for digit in digits.iter_mut().rev() {
        *digit += (value % 10) as u8;
        value /= 10;
    }
    digits
}

fn push_date(out: &mut Vec<u8>, days: i64) -> Result<()> {
    let date =
        days.try_into().ok().and_then(NaiveDate::from_epoch_days).ok_or_else(out_of_range)?;
    if !(0..=9999).contains(&date.year()) {
        push_short(out, &date.to_string());
        return Ok(());
    }
    let ([y0, y1, y2, y3], [m0, m1], [d0, d1]) =
        (digits(date.year() as u32), digits(date.month()), digits(date.day()));
    out.extend_from_slice(&[y0, y1, y2, y3, b'-', m0, m1, b'-', d0, d1]);
    Ok(())
}

/// Chrono's formatter gives the same text, at several times the cost of the rest of a row.
fn push_timestamp(
    out: &mut Vec<u8>,
    ticks: i64,
    per_second: i64,
    zone: Option<&Tz>,
    gap: u8,
) -> Result<()> {
    let mut seconds = ticks.div_euclid(per_second);
    let nanos = (ticks.rem_euclid(per_second) * (1_000_000_000 / per_second)) as u32;
    let offset = zone.map(|zone| {
        let utc = DateTime::from_timestamp(seconds, 0).ok_or_else(out_of_range)?;
        Ok::<_, Error>(zone.offset_from_utc_datetime(&utc.naive_utc()).fix())
    });
    let offset = offset.transpose()?;
    seconds += offset.map_or(0, |offset| i64::from(offset.local_minus_utc()));
    push_date(out, seconds.div_euclid(86_400))?;
    let of_day = seconds.rem_euclid(86_400) as u32;
    let ([h0, h1], [m0, m1], [s0, s1]) =
        (digits(of_day / 3600), digits(of_day / 60 % 60), digits(of_day % 60));
    out.extend_from_slice(&[gap, h0, h1, b':', m0, m1, b':', s0, s1]);
    if nanos != 0 {
        out.push(b'.');
        match (nanos % 1_000_000, nanos % 1000) {
            (0, _) => out.extend_from_slice(&digits::<3>(nanos / 1_000_000)),
            (_, 0) => out.extend_from_slice(&digits::<6>(nanos / 1000)),
            _ => out.extend_from_slice(&digits::<9>(nanos)),
        }
    }
    match offset {
        Some(offset) if offset.local_minus_utc() == 0 => out.push(b'Z'),
        Some(offset) => push_short(out, &offset.to_string()),
        None => {}
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::TimestampMicrosecondArray;

    use super::*;

    #[test]
    fn timestamps_are_spelt_as_arrow_spells_them() {
        let mut rng = fastrand::Rng::with_seed(2);
        for zone in [None, Some("UTC"), Some("Europe/Berlin"), Some("-03:30")] {
            let range = -2_000_000_000_000_000..400_000_000_000_000_000;
            let ticks =
                (0..2000).map(|i| rng.i64(range.clone()) / 1000i64.pow(i % 3) * 1000i64.pow(i % 3));
            let array = TimestampMicrosecondArray::from_iter_values(ticks).with_timezone_opt(zone);
            let array: ArrayRef = Arc::new(array);
            let (column, expected) =
                (Column::new(&array).unwrap(), cast(&array, &DataType::Utf8).unwrap());
            for (row, expected) in expected.as_string::<i32>().iter().enumerate() {
                let mut out = Vec::new();
                column.push(&mut out, row, b'T').unwrap();
                assert_eq!(str::from_utf8(&out).ok(), expected);
            }
        }
    }
}
