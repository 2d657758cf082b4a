//! Works out whether a file writes `1.5` or `1,5`.

use super::misfit::declare;
use super::number::{Mark, Number, is_ambiguous};

/// A column's name, and its cells in a sample.
type Sample<'a> = (&'a str, Vec<&'a str>);

/// The file's decimal mark, and what the user should hear of that choice.
pub(super) fn choose(columns: &[Sample], delimiter: char) -> (Mark, Option<String>) {
    // A `3,4` among remarks says nothing of the numbers beside it.
    let numeric: Vec<_> = columns.iter().filter(|(_, cells)| is_mostly_numbers(cells)).collect();
    let showing = |mark| numeric.iter().find(|(_, cells)| shows(cells, mark));
    let (mark, witness) = match (showing(Mark::Point), showing(Mark::Comma)) {
        (Some(witness), None) => (Mark::Point, Some(witness)),
        // Between commas, a quoted "1,2" is as likely a list.
        _ if delimiter == ',' => (Mark::Plain, None),
        (None, Some(witness)) => (Mark::Comma, Some(witness)),
        _ => (Mark::Either, None),
    };
    let notice = numeric.iter().find_map(|(name, cells)| {
        let cell = cells.iter().find(|cell| is_ambiguous(cell))?;
        let is_grouped = || Number::parse(cell, mark).is_some_and(|number| !number.is_fractional);
        match witness {
            Some((other, _)) if !shows(cells, mark) && is_grouped() => Some(format!(
                "{cell:?} in column {name:?} is read with a thousands separator, by the decimal \
                 mark of column {other:?}; if that one is text, give {}",
                declare(other, "STRING")
            )),
            None if mark == Mark::Either && delimiter == ';' => Some(format!(
                "nothing shows whether {cell:?} has a decimal mark or a thousands separator; \
                 if numbers are written like 1.234,56, give --decimal-comma"
            )),
            _ => None,
        }
    });
    (mark, notice)
}

fn is_mostly_numbers(cells: &[&str]) -> bool {
    let is_number =
        |cell: &&&str| [Mark::Point, Mark::Comma].iter().any(|m| Number::parse(cell, *m).is_some());
    let values = cells.iter().filter(|cell| !super::cells::is_common_null(cell));
    values.clone().filter(is_number).count() * 2 > values.count()
}

/// Whether a cell is a fraction with this mark, and no number with the other.
fn shows(cells: &[&str], mark: Mark) -> bool {
    let other = if mark == Mark::Point { Mark::Comma } else { Mark::Point };
    cells.iter().any(|cell| {
        Number::parse(cell, mark).is_some_and(|number| number.is_fractional && !number.is_code)
            && Number::parse(cell, other).is_none()
    })
}
