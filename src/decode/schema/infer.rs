//! Widens a column's type until it holds every value that it is shown.

use std::cell::Cell as Counter;

use super::column::{Column, Kind, is_same_name};
use super::size::{self, TableWidth};
use crate::decode::json::{Cursor, unescape};
use crate::decode::values::cells::{Cell, Cells, boolean};
use crate::decode::values::number::{DecimalMark, MAX_DIGITS, Number, special_float};
use crate::decode::values::time::{self, Order};

/// An object with more keys than this uses them as data, and is kept as JSON text.
const MAX_FIELDS: usize = 1000;
/// Deeper values are kept as JSON text, which every reader of the output can take.
const MAX_LEVELS: usize = 24;

/// Shows cells to columns.
pub(crate) struct Observer<'a> {
    pub cells: Cells<'a>,
    /// Says where a position of the block is.
    pub place: &'a dyn Fn(usize) -> String,
    /// How many more nested fields the table can take. It is negative once one had to be left out.
    pub room: Counter<isize>,
    /// How many values the lists of the current cell decode to.
    list_cells: Counter<usize>,
}

impl<'a> Observer<'a> {
    pub fn new(cells: Cells<'a>, place: &'a dyn Fn(usize) -> String, room: isize) -> Self {
        Self { cells, place, room: room.into(), list_cells: 0.into() }
    }

    /// Widens `column` to hold `cell`. A type that `is_fixed` only learns how its dates are written.
    pub fn observe(&self, column: &mut Column, cell: Cell, is_fixed: bool) {
        self.observe_at(column, cell, is_fixed, 0);
        if self.list_cells.take() > size::most_cells(self.cells.bytes.len())
            && !is_fixed
            && !column.declared
        {
            column.kind = Kind::Text;
        }
    }

    fn observe_at(&self, column: &mut Column, cell: Cell, is_fixed: bool, level: usize) {
        let is_fixed = is_fixed || column.declared;
        let bytes = self.cells.bytes;
        if cell.0 >= cell.1 {
            return;
        }
        if column.kind == Kind::Text {
            return self.check_first_text(column, cell);
        }
        let first = if self.cells.is_json() { bytes[cell.0] } else { 0 };
        if matches!(first, b'[' | b'{') {
            return self.observe_nested(column, cell, is_fixed, level);
        }
        let is_time = matches!(column.kind, Kind::Date | Kind::Timestamp { .. });
        if is_fixed && !is_time {
            return;
        }
        let Ok(Some(text)) = self.cells.text(cell) else { return };
        let text = String::from_utf8_lossy(&text);
        let text = text.trim();
        let is_nested = matches!(column.kind, Kind::List(_) | Kind::Struct(_));
        if self.cells.means_null(text) && !is_nested {
            return;
        }
        let found = match self.moment(column, text, cell) {
            Some(kind) => kind,
            // JSON says itself what is a string, but has no other way to write these three numbers.
            None if first == b'"' && !matches!(text, "NaN" | "Infinity" | "-Infinity") => {
                Kind::Text
            }
            None => self.scalar(column, text),
        };
        if is_fixed {
            return;
        }
        let was_typed = column.kind != Kind::Unknown;
        let joined = join(std::mem::take(&mut column.kind), found);
        column.kind = fit_numbers(joined, column);
        if column.kind == Kind::Text {
            let (shown, place) = (self.cells.show(cell), (self.place)(cell.0));
            let cause = Some(format!("{shown} ({place})"));
            match was_typed || looks_typed(text, first == b'"') {
                true => column.seen.text_because = cause,
                false => column.seen.first_text = cause,
            }
        }
    }

    /// Text and then a number, as under a row of units, is worth a notice too.
    fn check_first_text(&self, column: &mut Column, second: Cell) {
        if let Some(cause) = column.seen.first_text.take()
            && let Ok(text) = str::from_utf8(&self.cells.bytes[second.0..second.1])
            && Number::parse(text.trim(), self.cells.mark).is_some_and(|number| !number.is_code)
        {
            column.seen.text_because = Some(cause);
        }
    }

    fn scalar(&self, column: &mut Column, text: &str) -> Kind {
        let Some(number) = Number::parse(text, self.cells.mark) else {
            column.seen.special_float |= special_float(text).is_some();
            return match (special_float(text), boolean(text)) {
                (Some(_), _) => Kind::Double,
                (_, Some(_)) => Kind::Boolean,
                _ => Kind::Text,
            };
        };
        let (width, most) = (number.width(), &mut column.seen.width);
        *most = (most.0.max(width.0), most.1.max(width.1));
        column.seen.has_number = true;
        let is_short = width.0 + width.1 <= 15;
        if number.is_code {
            Kind::Text
        } else if !number.is_fractional
            && (is_short || number.scaled(0).is_some_and(|value| i64::try_from(value).is_ok()))
        {
            column.seen.long_integer |= !is_short && number.exact_float().is_none();
            Kind::Integer(64)
        } else if number.is_fractional && (is_short || number.exact_float().is_some()) {
            Kind::Double
        } else {
            Kind::Decimal(0, 0)
        }
    }

    fn moment(&self, column: &mut Column, text: &str, cell: Cell) -> Option<Kind> {
        if !matches!(column.kind, Kind::Unknown | Kind::Date | Kind::Timestamp { .. }) {
            return None;
        }
        let pattern = self.cells.options.date_format.as_deref();
        // A pattern of digits alone would fit counts and ids too.
        if column.kind == Kind::Unknown
            && pattern.is_some()
            && Number::parse(text, DecimalMark::Plain).is_some()
        {
            return None;
        }
        let read = |order| time::parse(text, pattern, order);
        let moment = read(column.date_order).or_else(|| {
            if column.date_order.is_some() {
                return None;
            }
            let (by_day, by_month) = (read(Some(Order::DayFirst)), read(Some(Order::MonthFirst)));
            match (by_day, by_month) {
                (Some(_), None) => column.date_order = Some(Order::DayFirst),
                (None, Some(_)) => column.date_order = Some(Order::MonthFirst),
                (Some(_), Some(_)) if column.seen.ambiguous_date.is_none() => {
                    column.seen.ambiguous_date = Some((text.into(), (self.place)(cell.0)));
                }
                _ => {}
            }
            by_day.or(by_month)
        })?;
        let nanos = moment.ticks(false).is_none();
        column.seen.far_date |= moment.ticks(true).is_none();
        Some(match moment.has_time {
            true => Kind::Timestamp { nanos, utc: moment.has_offset },
            false => Kind::Date,
        })
    }

    fn observe_nested(&self, column: &mut Column, cell: Cell, is_fixed: bool, level: usize) {
        let mut cursor = Cursor::new(self.cells.bytes, cell);
        let is_array = cursor.peek() == b'[';
        if column.kind == Kind::Unknown && !is_fixed && level < MAX_LEVELS {
            column.kind = match is_array {
                true => Kind::List(Column::new("item", Kind::Unknown).into()),
                false => Kind::Struct(Vec::new()),
            };
        }
        let fits = match (&mut column.kind, is_array) {
            (Kind::List(item), true) => {
                let mut count = 0;
                let passed = cursor.items(|cursor| {
                    count += 1;
                    cursor.value(0).map(|cell| self.observe_at(item, cell, is_fixed, level + 1))
                });
                let leaves = TableWidth::of(std::slice::from_ref(item)).leaves;
                self.list_cells.set(self.list_cells.get() + count * leaves);
                passed.is_ok()
            }
            (Kind::Struct(fields), false) => {
                let mut next = 0;
                let passed = cursor.members(|cursor| {
                    let (key, value) = (cursor.key()?, cursor.value(0)?);
                    let name = unescape(&cursor.bytes[key.0..key.1]).ok_or("")?;
                    let name = str::from_utf8(&name).map_err(|_| "")?;
                    let known = (fields.get(next).is_some_and(|field| field.name == name))
                        .then_some(next)
                        .or_else(|| fields.iter().position(|field| field.name == name))
                        .or_else(|| {
                            fields.iter().position(|field| is_same_name(&field.name, name))
                        });
                    if known.is_none() && !is_fixed {
                        if fields.len() >= MAX_FIELDS {
                            return Err("");
                        }
                        // The first field takes the place of the struct itself.
                        self.room.set(self.room.get() - isize::from(!fields.is_empty()));
                        if self.room.get() < 0 {
                            return Ok(());
                        }
                        fields.push(Column::new(name, Kind::Unknown));
                    }
                    if let Some(index) = known.or((!is_fixed).then(|| fields.len() - 1)) {
                        self.observe_at(&mut fields[index], value, is_fixed, level + 1);
                        next = index + 1;
                    }
                    Ok(())
                });
                passed.is_ok()
            }
            _ => false,
        };
        if !fits && !is_fixed {
            column.kind = Kind::Text;
        }
    }
}

/// The narrowest kind that holds the values of both. A decimal's size is left to [`fit_numbers`].
fn join(a: Kind, b: Kind) -> Kind {
    use Kind::*;
    match (a, b) {
        (Unknown, kind) | (kind, Unknown) => kind,
        (a, b) if a == b => a,
        (Decimal(..), Integer(_) | Double | Decimal(..)) | (Integer(_) | Double, Decimal(..)) => {
            Decimal(0, 0)
        }
        (Integer(_) | Double, Integer(_) | Double) => Double,
        (Date, time @ Timestamp { utc: false, .. })
        | (time @ Timestamp { utc: false, .. }, Date) => time,
        (Timestamp { utc, .. }, Timestamp { utc: other, .. }) if utc == other => {
            Timestamp { nanos: true, utc }
        }
        _ => Text,
    }
}

/// Checks a kind against all that the column has seen.
fn fit_numbers(kind: Kind, column: &Column) -> Kind {
    let (seen, (whole, scale)) = (&column.seen, column.seen.width);
    match kind {
        Kind::Double if seen.long_integer => fit_numbers(Kind::Decimal(0, 0), column),
        Kind::Decimal(..) if seen.special_float || whole + scale > MAX_DIGITS => Kind::Text,
        Kind::Decimal(..) => Kind::Decimal(MAX_DIGITS as u8, scale as u8),
        Kind::Timestamp { nanos: true, .. } if seen.far_date => Kind::Text,
        kind => kind,
    }
}

/// Whether text is probably a number or a date in a spelling that is not read.
fn looks_typed(text: &str, is_json_string: bool) -> bool {
    let is_number = |text| {
        [DecimalMark::Point, DecimalMark::Comma].iter().any(|&m| Number::parse(text, m).is_some())
    };
    let bare = text.trim_matches(|c: char| "$€£¥%()- \u{a0}".contains(c));
    let is_code = Number::parse(text, DecimalMark::Plain).is_some_and(|number| number.is_code);
    let parts: Vec<_> = text.split('/').take(4).collect();
    let is_short_date = parts.len() == 3 && parts.iter().all(|part| part.parse::<u8>().is_ok());
    !is_json_string
        && !is_code
        && (is_number(bare) || is_short_date || text.starts_with(|c| ('０'..='９').contains(&c)))
}
