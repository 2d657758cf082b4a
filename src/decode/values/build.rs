//! Turns the cells of one column into an array.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, Date32Array, Decimal128Array, Float32Array, Float64Array, Int64Array,
    ListArray, MapArray, StringArray, StructArray, TimestampMicrosecondArray,
    TimestampNanosecondArray,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::DataType;

use super::cells::{Cells, boolean};
use super::fill::{Fill, Gaps};
use super::number::{self, DecimalMark, Number};
use super::simd;
use super::time;
use crate::decode::OnNewColumn;
use crate::decode::json::objects::Splitter;
use crate::decode::schema::column::{Column, Kind};
use crate::{Error, Result};

/// Gathers one column's values. A value that does not fit becomes null, and is noted.
pub(crate) struct Builder<'a> {
    pub column: &'a Column,
    /// How many values each of its rows takes in all, without the items of lists.
    pub leaves: usize,
    values: BuiltValues<'a>,
    gaps: Gaps,
}

enum BuiltValues<'a> {
    Text {
        offsets: Vec<i32>,
        bytes: Vec<u8>,
    },
    Booleans(Vec<bool>),
    Days(Vec<i32>),
    Integers(Vec<i64>),
    Floats(Vec<f32>),
    Doubles(Vec<f64>),
    Decimals(Vec<i128>),
    /// The items of a list, or the keys and values of a map.
    Repeated {
        offsets: Vec<i32>,
        children: Vec<Builder<'a>>,
    },
    Struct {
        splitter: Box<Splitter>,
        children: Vec<Builder<'a>>,
    },
}

impl<'a> Builder<'a> {
    pub fn new(column: &'a Column, on_new_column: OnNewColumn) -> Self {
        let children = |columns: &'a [Column]| -> Vec<Self> {
            columns.iter().map(|column| Self::new(column, on_new_column)).collect()
        };
        let repeated =
            |columns| BuiltValues::Repeated { offsets: vec![0], children: children(columns) };
        let values = match &column.kind {
            Kind::Boolean => BuiltValues::Booleans(Vec::new()),
            Kind::Date => BuiltValues::Days(Vec::new()),
            Kind::Integer(_) | Kind::Timestamp { .. } => BuiltValues::Integers(Vec::new()),
            Kind::Float => BuiltValues::Floats(Vec::new()),
            Kind::Double => BuiltValues::Doubles(Vec::new()),
            Kind::Decimal(..) => BuiltValues::Decimals(Vec::new()),
            Kind::List(item) => repeated(std::slice::from_ref(item)),
            Kind::Map(entry) => repeated(&**entry),
            Kind::Struct(fields) if !fields.is_empty() => BuiltValues::Struct {
                splitter: Splitter::new(fields, on_new_column == OnNewColumn::Ignore, |_| true)
                    .into(),
                children: children(fields),
            },
            _ => BuiltValues::Text { offsets: vec![0], bytes: Vec::new() },
        };
        let leaves = match &values {
            BuiltValues::Struct { children, .. } => children.iter().map(|child| child.leaves).sum(),
            _ => 1,
        };
        Self { column, leaves, values, gaps: Gaps::default() }
    }

    pub fn len(&self) -> usize {
        self.gaps.rows
    }

    /// Makes room for `factor` times what it holds, so that it need not move as it grows.
    pub fn expect(&mut self, factor: f32) {
        fn grow<T>(values: &mut Vec<T>, factor: f32) {
            values.reserve_exact((values.len() as f32 * (factor - 1.0)) as usize + 64);
        }
        match &mut self.values {
            BuiltValues::Text { offsets, bytes } => (grow(offsets, factor), grow(bytes, factor)).0,
            BuiltValues::Days(values) => grow(values, factor),
            BuiltValues::Integers(values) => grow(values, factor),
            BuiltValues::Doubles(values) => grow(values, factor),
            _ => {}
        }
    }

    pub fn push(&mut self, cells: &Cells, ranges: &[(u32, u32)]) {
        let (column, bytes) = (self.column, cells.bytes);
        let mark = if cells.mark == DecimalMark::Comma { b',' } else { b'.' };
        let number = |text: &str, convert: &dyn Fn(Number) -> Option<i128>| {
            convert(Number::parse(text, cells.mark).filter(|n| column.declared || !n.is_code)?)
        };
        let moment =
            |text: &str| time::parse(text, cells.options.date_format.as_deref(), column.date_order);
        // A pattern may give ISO's shape another meaning.
        let is_iso = cells.options.date_format.as_ref().is_none_or(|p| !p.starts_with("%Y-%d"));
        let mut fill = Fill { cells, ranges, column, gaps: &mut self.gaps };
        match (&mut self.values, &column.kind) {
            (BuiltValues::Text { offsets, bytes }, _) => fill.text(offsets, bytes),
            (BuiltValues::Integers(out), &Kind::Timestamp { nanos, utc }) => {
                let fits = |m: &time::Moment| column.declared || m.has_offset == utc;
                let quick = |start, end| {
                    time::quick_moment(bytes, start, end)
                        .filter(|m| is_iso && fits(m))?
                        .ticks(nanos)
                };
                let together = |group: &_, out: &mut _| match is_iso && !nanos {
                    true => simd::times(bytes, group, out, utc),
                    false => 0,
                };
                fill.typed(out, together, quick, &|text| moment(text).filter(fits)?.ticks(nanos));
            }
            (BuiltValues::Integers(out), kind) => {
                let spare = 64 - if let Kind::Integer(bits @ 1..=64) = kind { *bits } else { 64 };
                let fits = move |value: &i64| (value << spare) >> spare == *value;
                let quick = |start, end| number::quick_integer(bytes, start, end).filter(fits);
                // Eight digits always fit 32 bits.
                let together = |group: &_, out: &mut _| match spare {
                    ..=32 => simd::integers(bytes, group, out),
                    _ => 0,
                };
                fill.typed(out, together, quick, &|text| {
                    i64::try_from(number(text, &|n| n.scaled(0))?).ok().filter(fits)
                });
            }
            (BuiltValues::Doubles(out), _) => {
                let quick = |start, end| number::quick_float(bytes, start, end, mark);
                let together = |group: &_, out: &mut _| simd::doubles(bytes, group, out, mark);
                fill.typed(out, together, quick, &|text| match Number::parse(text, cells.mark) {
                    Some(n) if column.declared => n.nearest().filter(|v: &f64| v.is_finite()),
                    Some(n) => n.exact_float().filter(|_| !n.is_code),
                    None => number::special_float(text),
                });
            }
            (BuiltValues::Floats(out), _) => {
                fill.typed(
                    out,
                    |_, _| 0,
                    |_, _| None,
                    &|text| match Number::parse(text, cells.mark) {
                        Some(n) => n.nearest().filter(|value: &f32| value.is_finite()),
                        None => number::special_float(text).map(|value| value as f32),
                    },
                );
            }
            (BuiltValues::Decimals(out), &Kind::Decimal(precision, scale)) => {
                let (limit, scale) = (10_u128.pow(precision.min(38).into()), usize::from(scale));
                let fits = |value: &i128| value.unsigned_abs() < limit;
                let quick = |s, e| number::quick_decimal(bytes, (s, e), mark, scale).filter(fits);
                fill.typed(out, |_, _| 0, quick, &|text| {
                    number(text, &|n| n.scaled(scale)).filter(fits)
                });
            }
            (BuiltValues::Days(out), _) => {
                let quick = |s, e| (e == s + 10 && is_iso).then(|| time::quick_date(bytes, s))?;
                let together = |group: &_, out: &mut _| match is_iso {
                    true => simd::dates(bytes, group, out),
                    false => 0,
                };
                fill.typed(out, together, quick, &|text| moment(text)?.days());
            }
            (BuiltValues::Booleans(out), _) => {
                let quick = |start: usize, end: usize| {
                    let letters = number::word(bytes, start) | 0x2020_2020_2020_2020;
                    let is_true = (end - start == 4) & (letters as u32 == 0x6575_7274);
                    let is_false = (end - start == 5) & (letters << 24 == 0x65_736c_6166 << 24);
                    (is_true | is_false).then_some(is_true)
                };
                fill.typed(out, |_, _| 0, quick, &|text| match text.to_lowercase().as_str() {
                    "t" | "y" | "yes" | "1" if column.declared => Some(true),
                    "f" | "n" | "no" | "0" if column.declared => Some(false),
                    _ => boolean(text),
                });
            }
            (BuiltValues::Repeated { offsets, children }, _) => fill.repeated(offsets, children),
            (BuiltValues::Struct { splitter, children }, _) => fill.fields(splitter, children),
            (BuiltValues::Decimals(_), _) => unreachable!("only decimals are built as decimals"),
        }
        self.gaps.rows += ranges.len();
    }

    /// The array, and the row of each value that did not fit.
    pub fn finish(self) -> Result<(ArrayRef, Vec<(usize, Error)>)> {
        let (nulls, mut mismatches) = (self.gaps.null_buffer(), self.gaps.mismatches);
        let mut finish_all = |children: Vec<Self>, row_of: &dyn Fn(usize) -> usize| {
            let finish = |child: Self| {
                let name = (child.column.name != "item").then_some(&child.column.name);
                let (array, faults) = child.finish()?;
                mismatches.extend(faults.into_iter().map(|(index, reason)| {
                    let named =
                        name.iter().fold(reason, |r, name| r.context(format!("in {name:?}")));
                    (row_of(index), named)
                }));
                Ok(array)
            };
            children.into_iter().map(finish).collect::<Result<Vec<_>>>()
        };
        let data_type = self.column.kind.data_type();
        let array: ArrayRef = match (self.values, &data_type) {
            (BuiltValues::Text { offsets, bytes }, _) => {
                Arc::new(text_array(offsets, bytes, nulls, &mut mismatches))
            }
            (BuiltValues::Booleans(values), _) => Arc::new(BooleanArray::new(values.into(), nulls)),
            (BuiltValues::Days(values), _) => Arc::new(Date32Array::new(values.into(), nulls)),
            (BuiltValues::Floats(values), _) => Arc::new(Float32Array::new(values.into(), nulls)),
            (BuiltValues::Doubles(values), _) => Arc::new(Float64Array::new(values.into(), nulls)),
            (BuiltValues::Decimals(values), _) => Arc::new(
                Decimal128Array::new(values.into(), nulls).with_data_type(data_type.clone()),
            ),
            (BuiltValues::Integers(values), DataType::Timestamp(unit, zone)) => match unit {
                arrow::datatypes::TimeUnit::Nanosecond => Arc::new(
                    TimestampNanosecondArray::new(values.into(), nulls)
                        .with_timezone_opt(zone.clone()),
                ),
                _ => Arc::new(
                    TimestampMicrosecondArray::new(values.into(), nulls)
                        .with_timezone_opt(zone.clone()),
                ),
            },
            (BuiltValues::Integers(values), _) => Arc::new(Int64Array::new(values.into(), nulls)),
            (BuiltValues::Struct { children, .. }, DataType::Struct(fields)) => Arc::new(
                StructArray::try_new(fields.clone(), finish_all(children, &|row| row)?, nulls)?,
            ),
            (
                BuiltValues::Repeated { offsets, children },
                DataType::List(item) | DataType::Map(item, _),
            ) => {
                let row_of = |index| offsets.partition_point(|&start| start as usize <= index) - 1;
                let mut arrays = finish_all(children, &row_of)?;
                let offsets = OffsetBuffer::new(offsets.into());
                if let (DataType::Map(..), DataType::Struct(pair)) = (&data_type, item.data_type())
                {
                    let entries = StructArray::try_new(pair.clone(), arrays, None)?;
                    Arc::new(MapArray::try_new(item.clone(), offsets, entries, nulls, false)?)
                } else {
                    Arc::new(ListArray::try_new(item.clone(), offsets, arrays.remove(0), nulls)?)
                }
            }
            _ => unreachable!("a nested builder is made from a nested type"),
        };
        let is_typed = *array.data_type() == data_type;
        Ok((if is_typed { array } else { crate::fit::cast(&array, &data_type)? }, mismatches))
    }
}

/// Checks the text, all at once. Only if that fails are the rows at fault looked for.
fn text_array(
    offsets: Vec<i32>,
    bytes: Vec<u8>,
    nulls: Option<NullBuffer>,
    mismatches: &mut Vec<(usize, Error)>,
) -> StringArray {
    let (offsets, bytes) =
        (OffsetBuffer::new(offsets.into()), arrow::buffer::Buffer::from_vec(bytes));
    StringArray::try_new(offsets.clone(), bytes.clone(), nulls.clone()).unwrap_or_else(|_| {
        let value = |(row, ends): (usize, &[i32])| {
            let text = str::from_utf8(&bytes[ends[0] as usize..ends[1] as usize]);
            mismatches.extend(text.is_err().then(|| (row, crate::decode::not_utf8())));
            nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)).then_some(text.unwrap_or(""))
        };
        offsets.windows(2).enumerate().map(value).collect()
    })
}
