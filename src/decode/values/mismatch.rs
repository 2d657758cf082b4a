//! Says why a value does not fit its column, and what to try.

use super::cells::{Cell, Cells};
use super::number::{DecimalMark, Number};
use super::time::{self, Order};
use crate::Error;
use crate::decode::OnNewColumn;
use crate::decode::json;
use crate::decode::json::objects::Refusal;
use crate::decode::schema::column::{Column, Kind};

/// A `--schema` that gives a column another type.
pub(crate) fn declare(name: &str, kind: &str) -> String {
    format!("--schema '{} {kind}'", crate::sql_type::identifier(name))
}

pub(crate) fn value(cells: &Cells, cell: Cell, column: &Column) -> Error {
    let shown = cells.show(cell);
    let Ok(text) = cells.text(cell) else {
        return Error::bad_input(format!("{shown} has an escape that stands for no character"));
    };
    let text = String::from_utf8_lossy(text.as_deref().unwrap_or_default());
    let text = text.trim();
    let declare = |kind: &str| declare(&column.name, kind);
    let moment = [Order::DayFirst, Order::MonthFirst]
        .into_iter()
        .find_map(|order| time::parse(text, None, Some(order)));
    let is_numeric =
        matches!(column.kind, Kind::Integer(_) | Kind::Float | Kind::Double | Kind::Decimal(..));
    let first_try = match (&column.kind, Number::parse(text, cells.mark)) {
        (_, Some(number)) if is_numeric && number.is_code && !column.declared => None,
        (Kind::Integer(_), Some(number)) if number.is_fractional => Some(declare("DOUBLE")),
        (_, Some(number)) if is_numeric => {
            Some(declare(&format!("DECIMAL(38,{})", number.width().1.min(38))))
        }
        (_, None) if is_numeric && Number::parse(text, DecimalMark::Comma).is_some() => {
            Some("--decimal-comma".into())
        }
        (Kind::Timestamp { .. }, _) if moment.is_some_and(|m| m.ticks(false).is_none()) => {
            Some(declare("TIMESTAMP(9)"))
        }
        (Kind::Date, _) if moment.is_some_and(|m| m.has_time) => Some(declare("TIMESTAMP")),
        (Kind::Timestamp { .. }, Some(_)) => {
            Some("--date-format with epoch_s, epoch_ms or epoch_us".into())
        }
        (Kind::Date | Kind::Timestamp { .. }, _) => Some("--date-format".into()),
        _ if is_numeric => Some("--null if it means no value".into()),
        _ => None,
    };
    let article = match column.kind {
        Kind::Unknown => "",
        Kind::Integer(32) | Kind::List(_) => "an ",
        _ => "a ",
    };
    let tries: Vec<_> = first_try.into_iter().chain([declare("STRING")]).collect();
    Error::bad_input(format!("{shown} is not {article}{}", column.kind))
        .with_help(format!("try {}", tries.join(" or ")))
}

pub(crate) fn too_many_items() -> Error {
    Error::bad_input(
        "its items, each with all their fields, are more than the limit of 16 million values",
    )
    .with_help("declare the column as STRING with --schema, to keep it as JSON")
}

pub(crate) fn new_column(policy: OnNewColumn) -> Error {
    let error = Error::bad_input("this is a new column, which the input before did not have");
    match policy {
        OnNewColumn::Add => error.with_help("name it in --schema, or give --on-new-column ignore"),
        _ => error.with_help("give --on-new-column add or --on-new-column ignore"),
    }
}

pub(crate) fn new_field(cells: &Cells, key: Cell, column: &Column) -> Error {
    Error::bad_input(format!("the key {} is not in this STRUCT", cells.show(key))).with_help(
        format!(
            "try {} to keep it as JSON, or --on-new-column ignore",
            declare(&column.name, "STRING")
        ),
    )
}

/// The column at fault, if it is one, and the reason.
pub(crate) fn object(cells: &Cells, refusal: Refusal, object: Cell) -> (Option<String>, Error) {
    let name = |key| Some(String::from_utf8_lossy(&cells.text(key).ok()??).into_owned());
    match refusal {
        Refusal::Malformed(flaw) => (None, json::malformed(flaw, &cells.bytes[object.0..object.1])),
        Refusal::UnknownKey(key) => (name(key), new_column(cells.options.on_new_column)),
        Refusal::RepeatedKey(key) => (name(key), repeated_key(cells, key, object)),
    }
}

fn repeated_key(cells: &Cells, key: Cell, object: Cell) -> Error {
    let mut count = 0;
    // The object has been passed once, so it has no flaw.
    let _ = json::Cursor::new(cells.bytes, object).record(|cursor| {
        count += usize::from(cells.text(cursor.key()?) == cells.text(key));
        cursor.value(1).map(drop)
    });
    let shown = cells.show(key);
    if count > 1 {
        return Error::bad_input(format!("the key {shown} comes twice"));
    }
    Error::bad_input(format!(
        "the key {shown} differs from another only in letter case, so both would be one field"
    ))
    .with_help("declare the column that holds them as STRING with --schema, to keep it as JSON")
}
