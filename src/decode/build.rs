//! Turns the cells of one column into an array.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, BooleanBufferBuilder, Date32Array, Decimal128Array, Float32Array,
    Float64Array, Int64Array, ListArray, MapArray, StringArray, StructArray,
    TimestampMicrosecondArray, TimestampNanosecondArray,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::DataType;

use super::cells::{Cell, Cells, boolean};
use super::column::{Column, Kind};
use super::json::{Cursor, unescape};
use super::number::{self, Mark, Number};
use super::objects::{Refusal, Splitter};
use super::{InputFormat, OnNewColumn, misfit, time};
use crate::{Error, Result};

/// Gathers one column's values. A value that does not fit becomes null, and is noted.
pub(super) struct Builder<'a> {
    column: &'a Column,
    values: Values<'a>,
    gaps: Gaps,
}

#[derive(Default)]
struct Gaps {
    rows: usize,
    nulls: Vec<u32>,
    /// The row of each value that does not fit, and why.
    misfits: Vec<(usize, Error)>,
}

enum Values<'a> {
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
        let repeated = |columns| Values::Repeated { offsets: vec![0], children: children(columns) };
        let values = match &column.kind {
            Kind::Boolean => Values::Booleans(Vec::new()),
            Kind::Date => Values::Days(Vec::new()),
            Kind::Integer(_) | Kind::Timestamp { .. } => Values::Integers(Vec::new()),
            Kind::Float => Values::Floats(Vec::new()),
            Kind::Double => Values::Doubles(Vec::new()),
            Kind::Decimal(..) => Values::Decimals(Vec::new()),
            Kind::List(item) => repeated(std::slice::from_ref(item)),
            Kind::Map(entry) => repeated(&**entry),
            Kind::Struct(fields) if !fields.is_empty() => Values::Struct {
                splitter: Splitter::new(fields, on_new_column == OnNewColumn::Ignore).into(),
                children: children(fields),
            },
            _ => Values::Text { offsets: vec![0], bytes: Vec::new() },
        };
        Self { column, values, gaps: Gaps::default() }
    }

    /// Makes room for `factor` times what it holds, so that it need not move as it grows.
    pub fn expect(&mut self, factor: f32) {
        fn grow<T>(values: &mut Vec<T>, factor: f32) {
            values.reserve_exact((values.len() as f32 * (factor - 1.0)) as usize + 64);
        }
        match &mut self.values {
            Values::Text { offsets, bytes } => (grow(offsets, factor), grow(bytes, factor)).0,
            Values::Days(values) => grow(values, factor),
            Values::Integers(values) => grow(values, factor),
            Values::Doubles(values) => grow(values, factor),
            _ => {}
        }
    }

    pub fn push(&mut self, cells: &Cells, ranges: &[(u32, u32)]) {
        let (column, bytes) = (self.column, cells.bytes);
        let mark = if cells.mark == Mark::Comma { b',' } else { b'.' };
        let number = |text: &str, convert: &dyn Fn(Number) -> Option<i128>| {
            convert(Number::parse(text, cells.mark).filter(|n| column.declared || !n.is_code)?)
        };
        let moment =
            |text: &str| time::parse(text, cells.options.date_format.as_deref(), column.date_order);
        // A pattern may give ISO's shape another meaning.
        let is_iso = cells.options.date_format.as_ref().is_none_or(|p| !p.starts_with("%Y-%d"));
        let mut fill = Fill { cells, ranges, column, gaps: &mut self.gaps };
        match (&mut self.values, &column.kind) {
            (Values::Text { offsets, bytes }, _) => fill.text(offsets, bytes),
            (Values::Integers(out), &Kind::Timestamp { nanos, utc }) => {
                let fits = |m: &time::Moment| column.declared || m.has_offset == utc;
                let quick = |start, end| {
                    time::quick_moment(bytes, start, end)
                        .filter(|m| is_iso && fits(m))?
                        .ticks(nanos)
                };
                fill.typed(out, quick, &|text| moment(text).filter(fits)?.ticks(nanos));
            }
            (Values::Integers(out), kind) => {
                let spare = 64 - if let Kind::Integer(bits @ 1..=64) = kind { *bits } else { 64 };
                let fits = move |value: &i64| (value << spare) >> spare == *value;
                let quick = |start, end| number::quick_integer(bytes, start, end).filter(fits);
                fill.typed(out, quick, &|text| {
                    i64::try_from(number(text, &|n| n.scaled(0))?).ok().filter(fits)
                });
            }
            (Values::Doubles(out), _) => {
                let quick = |start, end| number::quick_float(bytes, start, end, mark);
                fill.typed(out, quick, &|text| match Number::parse(text, cells.mark) {
                    Some(n) if column.declared => n.nearest().filter(|v: &f64| v.is_finite()),
                    Some(n) => n.exact_float().filter(|_| !n.is_code),
                    None => number::special_float(text),
                });
            }
            (Values::Floats(out), _) => {
                fill.typed(out, |_, _| None, &|text| match Number::parse(text, cells.mark) {
                    Some(n) => n.nearest().filter(|value: &f32| value.is_finite()),
                    None => number::special_float(text).map(|value| value as f32),
                });
            }
            (Values::Decimals(out), &Kind::Decimal(precision, scale)) => {
                let (limit, scale) = (10_u128.pow(precision.min(38).into()), usize::from(scale));
                let fits = |value: &i128| value.unsigned_abs() < limit;
                let quick = |s, e| number::quick_decimal(bytes, (s, e), mark, scale).filter(fits);
                fill.typed(out, quick, &|text| number(text, &|n| n.scaled(scale)).filter(fits));
            }
            (Values::Days(out), _) => {
                let quick = |s, e| (e == s + 10 && is_iso).then(|| time::quick_date(bytes, s))?;
                fill.typed(out, quick, &|text| moment(text)?.days());
            }
            (Values::Booleans(out), _) => {
                let quick = |start: usize, end: usize| {
                    let letters = number::word(bytes, start) | 0x2020_2020_2020_2020;
                    let is_true = (end - start == 4) & (letters as u32 == 0x6575_7274);
                    let is_false = (end - start == 5) & (letters << 24 == 0x65_736c_6166 << 24);
                    (is_true | is_false).then_some(is_true)
                };
                fill.typed(out, quick, &|text| match text.to_lowercase().as_str() {
                    "t" | "y" | "yes" | "1" if column.declared => Some(true),
                    "f" | "n" | "no" | "0" if column.declared => Some(false),
                    _ => boolean(text),
                });
            }
            (Values::Repeated { offsets, children }, _) => fill.repeated(offsets, children),
            (Values::Struct { splitter, children }, _) => fill.fields(splitter, children),
            (Values::Decimals(_), _) => unreachable!("only decimals are built as decimals"),
        }
        self.gaps.rows += ranges.len();
    }

    /// The array, and the row of each value that did not fit.
    pub fn finish(self) -> Result<(ArrayRef, Vec<(usize, Error)>)> {
        let Gaps { rows, nulls, mut misfits } = self.gaps;
        let nulls = (!nulls.is_empty()).then(|| {
            let mut valid = BooleanBufferBuilder::new(rows);
            valid.append_n(rows, true);
            nulls.iter().for_each(|&row| valid.set_bit(row as usize, false));
            NullBuffer::new(valid.finish())
        });
        let mut finish_all = |children: Vec<Self>, row_of: &dyn Fn(usize) -> usize| {
            let finish = |child: Self| {
                let name = (child.column.name != "item").then_some(&child.column.name);
                let (array, faults) = child.finish()?;
                misfits.extend(faults.into_iter().map(|(index, reason)| {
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
            (Values::Text { offsets, bytes }, _) => {
                Arc::new(text_array(offsets, bytes, nulls, &mut misfits))
            }
            (Values::Booleans(values), _) => Arc::new(BooleanArray::new(values.into(), nulls)),
            (Values::Days(values), _) => Arc::new(Date32Array::new(values.into(), nulls)),
            (Values::Floats(values), _) => Arc::new(Float32Array::new(values.into(), nulls)),
            (Values::Doubles(values), _) => Arc::new(Float64Array::new(values.into(), nulls)),
            (Values::Decimals(values), _) => Arc::new(
                Decimal128Array::new(values.into(), nulls).with_data_type(data_type.clone()),
            ),
            (Values::Integers(values), DataType::Timestamp(unit, zone)) => match unit {
                arrow::datatypes::TimeUnit::Nanosecond => Arc::new(
                    TimestampNanosecondArray::new(values.into(), nulls)
                        .with_timezone_opt(zone.clone()),
                ),
                _ => Arc::new(
                    TimestampMicrosecondArray::new(values.into(), nulls)
                        .with_timezone_opt(zone.clone()),
                ),
            },
            (Values::Integers(values), _) => Arc::new(Int64Array::new(values.into(), nulls)),
            (Values::Struct { children, .. }, DataType::Struct(fields)) => Arc::new(
                StructArray::try_new(fields.clone(), finish_all(children, &|row| row)?, nulls)?,
            ),
            (
                Values::Repeated { offsets, children },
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
        Ok((if is_typed { array } else { arrow::compute::cast(&array, &data_type)? }, misfits))
    }
}

/// Checks the text, all at once. Only if that fails are the rows at fault looked for.
fn text_array(
    offsets: Vec<i32>,
    bytes: Vec<u8>,
    nulls: Option<NullBuffer>,
    misfits: &mut Vec<(usize, Error)>,
) -> StringArray {
    let (offsets, bytes) =
        (OffsetBuffer::new(offsets.into()), arrow::buffer::Buffer::from_vec(bytes));
    StringArray::try_new(offsets.clone(), bytes.clone(), nulls.clone()).unwrap_or_else(|_| {
        let value = |(row, ends): (usize, &[i32])| {
            let text = str::from_utf8(&bytes[ends[0] as usize..ends[1] as usize]);
            misfits.extend(text.is_err().then(|| (row, super::not_utf8())));
            nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)).then_some(text.unwrap_or(""))
        };
        offsets.windows(2).enumerate().map(value).collect()
    })
}

/// Some cells on their way into a builder.
struct Fill<'a> {
    cells: &'a Cells<'a>,
    ranges: &'a [(u32, u32)],
    column: &'a Column,
    gaps: &'a mut Gaps,
}

impl Fill<'_> {
    fn null(&mut self, index: usize) {
        self.gaps.nulls.push((self.gaps.rows + index) as u32);
    }

    fn refuse(&mut self, index: usize, reason: Error) {
        self.null(index);
        self.gaps.misfits.push((self.gaps.rows + index, reason));
    }

    fn cell(&self, index: usize) -> Cell {
        (self.ranges[index].0 as usize, self.ranges[index].1 as usize)
    }

    fn misfit(&mut self, index: usize) {
        self.refuse(index, misfit::value(self.cells, self.cell(index), self.column));
    }

    /// `quick` reads the usual spelling from a range of bytes; `careful` reads any from trimmed text.
    #[inline(never)]
    fn typed<T: Default>(
        &mut self,
        out: &mut Vec<T>,
        quick: impl Fn(usize, usize) -> Option<T>,
        careful: &dyn Fn(&str) -> Option<T>,
    ) {
        let (bytes, ranges) = (self.cells.bytes, self.ranges);
        let has_quotes = self.cells.format != InputFormat::Text;
        let null_words =
            if self.cells.has_null_words() { &self.cells.options.null[..] } else { &[] };
        out.extend(ranges.iter().enumerate().map(|(index, &(start, end))| {
            let (mut start, mut end) = (start as usize, end as usize);
            if start >= end {
                self.null(index);
                return T::default();
            }
            if bytes[start] == b'"' && end - start > 2 && bytes[end - 1] == b'"' && has_quotes {
                (start, end) = (start + 1, end - 1);
            }
            match quick(start, end) {
                Some(value) if !null_words.iter().any(|w| w.as_bytes() == &bytes[start..end]) => {
                    value
                }
                _ => self.unusual(index, careful),
            }
        }));
    }

    #[cold]
    #[inline(never)]
    fn unusual<T: Default>(&mut self, index: usize, careful: &dyn Fn(&str) -> Option<T>) -> T {
        let text = self.cells.text(self.cell(index)).map(Option::unwrap_or_default);
        match text.as_ref().map(|text| str::from_utf8(text).map(str::trim)) {
            Ok(Ok(text)) if self.cells.means_null(text) => self.null(index),
            Ok(Ok(text)) if let Some(value) = careful(text) => return value,
            _ => self.misfit(index),
        }
        T::default()
    }

    #[inline(never)]
    fn text(&mut self, offsets: &mut Vec<i32>, all: &mut Vec<u8>) {
        let (cells, ranges) = (*self.cells, self.ranges);
        let is_plain = self.column.kind == Kind::Text
            && cells.format != InputFormat::Text
            && !cells.has_null_words()
            && !cells.dialect.is_padded;
        let (bytes, is_json, mut length) = (cells.bytes, cells.is_json(), all.len());
        // Text never grows as it is unescaped, so there is room for all, and for one copy too long.
        let most: u32 = ranges.iter().map(|(start, end)| end.saturating_sub(*start)).sum();
        all.resize(length + most as usize + 32, 0);
        let out = all.as_mut_slice();
        offsets.extend(ranges.iter().enumerate().map(|(index, &(start, end))| {
            let (mut start, mut end) = (start as usize, end as usize);
            let is_quoted = bytes[start] == b'"';
            let is_as_written = if is_quoted { cells.has_plain_quotes } else { !is_json };
            if start >= end && is_plain {
                self.null(index);
            } else if is_plain && is_as_written && (!is_quoted || bytes[end - 1] == b'"') {
                (start, end) = (start + usize::from(is_quoted), end - usize::from(is_quoted));
                if end - start <= 32 {
                    out[length..length + 32].copy_from_slice(&bytes[start..start + 32]);
                } else {
                    out[length..length + end - start].copy_from_slice(&bytes[start..end]);
                }
                length += end - start;
            } else {
                length += self.unusual_text(index, &mut out[length..]);
            }
            length as i32
        }));
        all.truncate(length);
    }

    #[inline(never)]
    fn unusual_text(&mut self, index: usize, out: &mut [u8]) -> usize {
        let fits = |text: &[u8]| match &self.column.kind {
            Kind::Text => true,
            Kind::Struct(_) => {
                matches!(text, [b'{', inner @ .., b'}'] if inner.trim_ascii().is_empty())
            }
            _ => str::from_utf8(text).is_ok_and(|text| self.cells.means_null(text.trim())),
        };
        match self.cells.text(self.cell(index)) {
            Ok(None) => self.null(index),
            Ok(Some(text)) if fits(&text) => {
                out[..text.len()].copy_from_slice(&text);
                return text.len();
            }
            _ => self.misfit(index),
        }
        0
    }

    /// The cell, if it is JSON that starts with `bracket`. Otherwise it is null, or does not fit.
    fn opened_by(&mut self, index: usize, bracket: u8) -> Option<Cell> {
        let cell = self.cell(index);
        if cell.0 < cell.1 && self.cells.is_json() && self.cells.bytes[cell.0] == bracket {
            return Some(cell);
        }
        match self.cells.text(cell) {
            Ok(None) => self.null(index),
            _ => self.misfit(index),
        }
        None
    }

    fn repeated(&mut self, offsets: &mut Vec<i32>, children: &mut [Builder]) {
        let (is_map, before) = (children.len() == 2, children[0].gaps.rows);
        let mut ranges = [Vec::new(), Vec::new()];
        let narrow = |(start, end): Cell| (start as u32, end as u32);
        for index in 0..self.ranges.len() {
            if let Some(cell) = self.opened_by(index, if is_map { b'{' } else { b'[' }) {
                // The record has been checked as a whole, so neither can fail.
                let mut cursor = Cursor::new(self.cells.bytes, cell);
                let _ = match is_map {
                    false => cursor.items(0, |item| ranges[0].push(narrow(item))),
                    true => cursor.members(|cursor| {
                        let key = cursor.key()?;
                        ranges[1].push(narrow(cursor.value(0)?));
                        let is_text = unescape(&cursor.bytes[key.0..key.1]).is_some();
                        ranges[0].push(narrow(if is_text { key } else { cell }));
                        if !is_text {
                            self.misfit(index);
                        }
                        Ok(())
                    }),
                };
            }
            offsets.push((before + ranges[0].len()) as i32);
        }
        children.iter_mut().zip(&ranges).for_each(|(child, ranges)| child.push(self.cells, ranges));
    }

    fn fields(&mut self, splitter: &mut Splitter, children: &mut [Builder]) {
        let (width, mut ranges, mut column) = (children.len(), Vec::new(), Vec::new());
        for first in (0..self.ranges.len()).step_by(256) {
            let count = (self.ranges.len() - first).min(256);
            ranges.clear();
            ranges.resize(count * width, (0, 0));
            for (index, row) in (first..).zip(ranges.chunks_exact_mut(width)) {
                let Some(cell) = self.opened_by(index, b'{') else { continue };
                if let Err(refusal) = splitter.split(self.cells.bytes, cell, row) {
                    row.fill((0, 0));
                    let reason = match refusal {
                        Refusal::UnknownKey(key) => misfit::new_field(self.cells, key, self.column),
                        other => misfit::object(self.cells, other, cell).1,
                    };
                    self.refuse(index, reason);
                }
            }
            for (index, child) in children.iter_mut().enumerate() {
                column.clear();
                column.extend(ranges.chunks_exact(width).map(|row| row[index]));
                child.push(self.cells, &column);
            }
        }
    }
}
