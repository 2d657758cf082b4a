//! A file's first records, as text.

use super::Dialect;
use crate::decode::MAX_COLUMNS;
use crate::decode::values::cells::is_common_null;
use crate::decode::values::number::{DecimalMark, Number};
use crate::decode::values::time::{self, Order};

pub(super) const SAMPLE_BYTES: usize = 256 << 10;

/// A record that is not blank.
pub(super) struct Row {
    pub start: usize,
    pub next: usize,
    pub cells: Vec<String>,
    pub is_quoted: Vec<bool>,
    /// How many cells have text, and how many after the first start with a space.
    pub filled: usize,
    pub spaced: usize,
    pub follows_blank: bool,
    pub is_utf8: bool,
}

impl Row {
    pub fn has_typed_cell(&self) -> bool {
        self.cells.iter().any(|cell| is_typed(cell))
    }

    pub fn unquoted_cells(&self) -> impl Iterator<Item = &str> {
        self.cells
            .iter()
            .zip(&self.is_quoted)
            .filter(|(_, is_quoted)| !**is_quoted)
            .map(|(cell, _)| cell.as_str())
    }

    /// The text of a cell, which is empty if the row is too short to have it.
    pub fn cell(&self, index: usize) -> &str {
        self.cells.get(index).map_or("", String::as_str)
    }
}

pub(super) fn is_number(cell: &str) -> bool {
    [DecimalMark::Point, DecimalMark::Comma].iter().any(|&mark| Number::parse(cell, mark).is_some())
}

pub(super) fn is_date(cell: &str) -> bool {
    [Order::DayFirst, Order::MonthFirst]
        .iter()
        .any(|&order| time::parse(cell, None, Some(order)).is_some())
}

pub(super) fn is_typed(cell: &str) -> bool {
    is_number(cell) || is_date(cell)
}

/// At most `most` rows, from `at` on.
pub(super) fn sample(bytes: &[u8], mut at: usize, dialect: Dialect, most: usize) -> Vec<Row> {
    let (mut rows, mut follows_blank, first) = (Vec::new(), false, at);
    while at < bytes.len() && rows.len() < most && (at - first < SAMPLE_BYTES || rows.len() < 3) {
        let (mut cells, mut is_quoted, mut spaced) = (Vec::new(), Vec::new(), 0);
        let record = dialect.record(bytes, at, |start, end| {
            if cells.len() <= MAX_COLUMNS {
                spaced += usize::from(start > at && bytes[start..end].starts_with(b" "));
                let (text, has_quotes) = dialect.unquote(&bytes[start..end]);
                is_quoted.push(has_quotes);
                cells
                    .push(String::from_utf8_lossy(&text[..text.len().min(4096)]).trim().to_owned());
            }
        });
        let is_blank = dialect.is_blank(&bytes[at..record.end]);
        if !is_blank {
            let filled = cells.iter().filter(|cell| !cell.is_empty()).count();
            let is_utf8 = simdutf8::basic::from_utf8(&bytes[at..record.end]).is_ok();
            let next = record.next;
            rows.push(Row {
                start: at,
                next,
                cells,
                is_quoted,
                filled,
                spaced,
                follows_blank,
                is_utf8,
            });
        }
        (at, follows_blank) = (record.next, is_blank);
    }
    rows
}

/// The commonest number of fields, and how many rows have it.
pub(super) fn usual_width(rows: &[Row]) -> (usize, usize) {
    let count = |width| rows.iter().filter(|row| row.cells.len() == width).count();
    let widths = rows.iter().map(|row| (count(row.cells.len()), row.cells.len()));
    widths.max().map_or((0, 0), |(count, width)| (width, count))
}

/// The index of the header. It is the first row, unless titles that are plainly no part of the table
/// come before it.
pub(super) fn header_index(rows: &[Row]) -> usize {
    let (width, _) = usual_width(rows);
    let mut most_filled = 0;
    for (index, row) in rows.iter().enumerate().take(30) {
        let is_full =
            row.cells.len() == width && row.filled > most_filled && row.filled * 2 > width;
        if index == 0 && is_full {
            return usize::from(is_above_table(rows));
        }
        if is_full && !row.has_typed_cell() {
            let has_typed_data = rows[index + 1..].iter().any(Row::has_typed_cell);
            let is_after_title = rows[..index].iter().all(|above| {
                let is_one_cell = above.filled == 1 && !above.cells[0].is_empty();
                is_one_cell || above.cells[0].starts_with("# ")
            });
            if is_after_title || row.follows_blank || has_typed_data {
                return index;
            }
        }
        most_filled = most_filled.max(row.filled);
    }
    0
}

/// Whether the first row stands apart, above one that has a word over a column of numbers or dates.
/// It is a title then, even if it happens to have as many fields.
fn is_above_table(rows: &[Row]) -> bool {
    let [_, header, data @ ..] = rows else { return false };
    let is_name = |(index, cell): (usize, &String)| {
        let mut below =
            data.iter().map(|row| row.cell(index)).filter(|cell| !is_common_null(cell)).peekable();
        !is_common_null(cell) && below.peek().is_some() && below.all(is_typed)
    };
    header.follows_blank
        && data.first().is_some_and(|row| !row.follows_blank)
        && !header.has_typed_cell()
        && header.cells.iter().enumerate().any(is_name)
}
