//! One value as text. Every spelling reads back as the value that it came from.

use std::cell::Cell;

use arrow::array::timezone::Tz;
use arrow::array::{Array, ArrayRef, AsArray, Float32Array, Float64Array, Int64Array, StringArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, TimeUnit};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use chrono::{DateTime, Datelike, NaiveDate, Offset, TimeZone};

use super::digits::{date_text, push_integer, push_time_of_day};
use crate::clock::per_second;
use crate::fit::cast;
use crate::{Error, Result};

/// A column, ready to be formatted row by row.
pub(super) struct TextColumn {
    nulls: Option<NullBuffer>,
    pub values: TextValues,
    /// The last day that was formatted, as the next row is likely to have it too.
    last_day: Cell<(i64, [u8; 10])>,
}

pub(super) enum TextValues {
    Text(StringArray),
    /// Text that JSON does not quote: booleans, decimals, very large integers.
    Literal(StringArray),
    Integer(Int64Array),
    Float(Float32Array),
    Double(Float64Array),
    Date(Int64Array),
    Timestamp {
        ticks: Int64Array,
        unit: TimeUnit,
        zone: Option<Tz>,
    },
    List(OffsetBuffer<i32>, Box<TextColumn>),
    Struct(Vec<(String, TextColumn)>),
    Map(OffsetBuffer<i32>, Box<(TextColumn, TextColumn)>),
}

impl TextColumn {
    pub fn new(array: &ArrayRef) -> Result<Self> {
        use DataType::*;
        let text = || Ok::<_, Error>(cast(array, &Utf8)?.as_string().clone());
        let integers = || Ok::<Int64Array, Error>(cast(array, &Int64)?.as_primitive().clone());
        let values = match array.data_type() {
            Dictionary(_, values) => return Self::new(&cast(array, values)?),
            RunEndEncoded(_, values) => return Self::new(&cast(array, values.data_type())?),
            LargeList(item) | ListView(item) | LargeListView(item) | FixedSizeList(item, _) => {
                return Self::new(&cast(array, &List(item.clone()))?);
            }
            Int8 | Int16 | Int32 | Int64 | UInt8 | UInt16 | UInt32 => {
                TextValues::Integer(integers()?)
            }
            Float16 | Float32 => TextValues::Float(cast(array, &Float32)?.as_primitive().clone()),
            Float64 => TextValues::Double(array.as_primitive().clone()),
            Date32 => TextValues::Date(integers()?),
            Timestamp(unit, zone) => TextValues::Timestamp {
                ticks: integers()?,
                unit: *unit,
                zone: zone.as_deref().map(str::parse).transpose()?,
            },
            Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => {
                let bytes = cast(array, &Binary)?;
                let encode = |bytes: Option<&[u8]>| bytes.map(|bytes| STANDARD.encode(bytes));
                TextValues::Text(bytes.as_binary::<i32>().iter().map(encode).collect())
            }
            List(_) => {
                let list = array.as_list();
                TextValues::List(list.offsets().clone(), Box::new(Self::new(list.values())?))
            }
            Struct(fields) => {
                let columns = fields.iter().zip(array.as_struct().columns());
                let columns =
                    columns.map(|(field, array)| Ok((field.name().clone(), Self::new(array)?)));
                TextValues::Struct(columns.collect::<Result<_>>()?)
            }
            Map(..) => {
                let map = array.as_map();
                let entries = Box::new((Self::new(map.keys())?, Self::new(map.values())?));
                TextValues::Map(map.offsets().clone(), entries)
            }
            other if other.is_numeric() || *other == Boolean => TextValues::Literal(text()?),
            _ => TextValues::Text(text()?),
        };
        let nulls = array.logical_nulls().filter(|nulls| nulls.null_count() > 0);
        Ok(Self { nulls, values, last_day: Cell::new((0, *b"1970-01-01")) })
    }

    #[inline]
    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    /// All the text of a column of text, end to end.
    pub fn all_text(&self) -> Option<&[u8]> {
        let TextValues::Text(text) = &self.values else { return None };
        let offsets = text.offsets();
        Some(&text.value_data()[offsets[0] as usize..offsets[offsets.len() - 1] as usize])
    }

    /// Appends a value that is not null, unquoted. `gap` stands between a date and its time.
    #[inline(always)]
    pub fn push(&self, out: &mut Vec<u8>, row: usize, gap: u8) -> Result<()> {
        match &self.values {
            TextValues::Text(text) | TextValues::Literal(text) => {
                let ends = &text.value_offsets()[row..row + 2];
                push_front(
                    out,
                    &text.value_data()[ends[0] as usize..],
                    (ends[1] - ends[0]) as usize,
                );
            }
            TextValues::Integer(values) => push_integer(out, values.value(row)),
            TextValues::Float(values) => push_float(out, values.value(row)),
            TextValues::Double(values) => push_float(out, values.value(row)),
            TextValues::Date(days) => self.push_date(out, days.value(row))?,
            TextValues::Timestamp { ticks, unit, zone } => {
                self.push_timestamp(out, ticks.value(row), *unit, zone.as_ref(), gap)?;
            }
            TextValues::List(..) | TextValues::Struct(_) | TextValues::Map(..) => {
                super::json::push(out, self, row)?
            }
        }
        Ok(())
    }

    fn push_date(&self, out: &mut Vec<u8>, days: i64) -> Result<()> {
        if self.last_day.get().0 != days {
            let date = days.try_into().ok().and_then(NaiveDate::from_epoch_days);
            let date = date.ok_or_else(out_of_range)?;
            if !(0..=9999).contains(&date.year()) {
                out.extend_from_slice(date.to_string().as_bytes());
                return Ok(());
            }
            self.last_day.set((days, date_text(date)));
        }
        out.extend_from_slice(&self.last_day.get().1);
        Ok(())
    }

    /// Chrono's formatter takes several times as long as the rest of a row.
    fn push_timestamp(
        &self,
        out: &mut Vec<u8>,
        ticks: i64,
        unit: TimeUnit,
        zone: Option<&Tz>,
        gap: u8,
    ) -> Result<()> {
        let mut seconds = ticks.div_euclid(per_second(unit));
        let nanos =
            ticks.rem_euclid(per_second(unit)) as u32 * (1_000_000_000 / per_second(unit) as u32);
        let offset = zone.map(|zone| {
            let utc = DateTime::from_timestamp(seconds, 0).ok_or_else(out_of_range)?;
            Ok::<_, Error>(zone.offset_from_utc_datetime(&utc.naive_utc()).fix())
        });
        let offset = offset.transpose()?;
        seconds += offset.map_or(0, |offset| i64::from(offset.local_minus_utc()));
        self.push_date(out, seconds.div_euclid(86_400))?;
        push_time_of_day(out, gap, seconds.rem_euclid(86_400) as u32, nanos);
        match offset {
            Some(offset) if offset.local_minus_utc() == 0 => out.push(b'Z'),
            Some(offset) => out.extend_from_slice(offset.to_string().as_bytes()),
            None => {}
        }
        Ok(())
    }
}

/// Appends the first `len` of `bytes`. Copying more, but a fixed number, takes no call.
#[inline(always)]
pub(super) fn push_front(out: &mut Vec<u8>, bytes: &[u8], len: usize) {
    match bytes.first_chunk::<32>() {
        Some(front) if len <= front.len() => {
            out.extend_from_slice(front);
            out.truncate(out.len() - front.len() + len);
        }
        _ => out.extend_from_slice(&bytes[..len]),
    }
}

fn push_float(out: &mut Vec<u8>, value: impl zmij::Float) {
    let mut buffer = zmij::Buffer::new();
    // These are the spellings that Java, and so Spark and Hive, read.
    let text = match buffer.format(value) {
        "inf" => "Infinity",
        "-inf" => "-Infinity",
        text => text,
    };
    out.extend_from_slice(text.as_bytes());
}

fn out_of_range() -> Error {
    Error::bad_input("a date or a time is out of range").with_help("check its unit")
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
                (TextColumn::new(&array).unwrap(), cast(&array, &DataType::Utf8).unwrap());
            for (row, expected) in expected.as_string::<i32>().iter().enumerate() {
                let mut out = Vec::new();
                column.push(&mut out, row, b'T').unwrap();
                // Arrow fills a fraction up to three, six or nine digits.
                let (time, zone) = match expected.unwrap().split_once('.') {
                    Some((time, rest)) => {
                        let zone = rest.trim_start_matches(|c: char| c.is_ascii_digit());
                        let fraction = rest[..rest.len() - zone.len()].trim_end_matches('0');
                        (format!("{time}.{fraction}"), zone)
                    }
                    None => (expected.unwrap().into(), ""),
                };
                assert_eq!(str::from_utf8(&out).unwrap(), time + zone);
            }
        }
    }

    #[test]
    fn integers_are_spelt_as_the_standard_library_spells_them() {
        let mut rng = fastrand::Rng::with_seed(3);
        let random = (0..50_000).map(|_| rng.i64(..) >> rng.u32(..64));
        for value in (0..20_000).chain(99_980_000..100_000_002).chain(random) {
            let mut out = Vec::new();
            push_integer(&mut out, value);
            assert_eq!(out, value.to_string().as_bytes());
        }
    }
}
