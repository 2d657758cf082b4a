//! Works out whether a file writes `1.5` or `1,5`.

use super::sample::is_number;
use super::settle::Verdict;
use super::{Dialect, Reach};
use crate::decode::schema::column::{Kind, is_same_name};
use crate::decode::schema::declared;
use crate::decode::values::cells::is_common_null;
use crate::decode::values::mismatch::declare;
use crate::decode::values::number::{DecimalMark, Number};
use crate::decode::{InputOptions, Layout};
use crate::{Error, Result};

/// After this many rows, and each time as many again, reading stops if a mark has shown.
const ENOUGH_ROWS: usize = 200;

/// What one column's values say.
#[derive(Clone, Default)]
struct Tally {
    /// Whether it is declared as text, so that it says nothing.
    is_text: bool,
    values: usize,
    numbers: usize,
    shows_point: bool,
    shows_comma: bool,
    /// The first value like `1.234` or `1,234`, and the start of its record.
    ambiguous: Option<(String, usize)>,
}

impl Tally {
    fn note(&mut self, cell: &str, record: usize) {
        if self.is_text || is_common_null(cell) {
            return;
        }
        self.values += 1;
        if is_ambiguous(cell.as_bytes()) {
            self.numbers += 1;
            self.ambiguous.get_or_insert_with(|| (cell.into(), record));
        } else if !cell.contains(['.', ',']) {
            self.numbers +=
                usize::from(cell.bytes().all(|b| b.is_ascii_digit()) || is_number(cell));
        } else {
            let parse = |mark| Number::parse(cell, mark);
            let shows = |number: &Number| number.is_fractional && !number.is_code;
            match (parse(DecimalMark::Point), parse(DecimalMark::Comma)) {
                (None, None) => return,
                (Some(number), None) => self.shows_point |= shows(&number),
                (None, Some(number)) => self.shows_comma |= shows(&number),
                _ => _ = self.ambiguous.get_or_insert_with(|| (cell.into(), record)),
            }
            self.numbers += 1;
        }
    }

    /// A `3,4` among remarks says nothing of the numbers beside it.
    fn is_numeric(&self) -> bool {
        self.numbers * 2 > self.values
    }

    fn shows(&self, mark: DecimalMark) -> bool {
        self.is_numeric()
            && if mark == DecimalMark::Point { self.shows_point } else { self.shows_comma }
    }
}

/// Whether a value is like `1.234` or `-12,345`, each of which reads as two different numbers.
fn is_ambiguous(cell: &[u8]) -> bool {
    let [whole @ .., b'.' | b',', a, b, c] = cell.strip_prefix(b"-").unwrap_or(cell) else {
        return false;
    };
    (1..=3).contains(&whole.len())
        && whole[0] != b'0'
        && whole.iter().chain([a, b, c]).all(u8::is_ascii_digit)
}

fn tally(
    rows: &[u8],
    dialect: Dialect,
    layout: &Layout,
    options: &InputOptions,
) -> Result<Vec<Tally>> {
    let declared = declared::columns(options)?;
    let is_text = |name: &String| {
        declared.iter().any(|c| c.kind == Kind::Text && is_same_name(&c.name, name))
    };
    let new = |name| Tally { is_text: is_text(name), ..Tally::default() };
    let mut columns: Vec<_> = layout.columns.iter().map(new).collect();
    let (mut at, mut count) = (0, 0_usize);
    while at < rows.len() {
        let mut tallies = columns.iter_mut();
        let note = |start, end| {
            let text = dialect.unquote(&rows[start..end]).0;
            if let (Some(tally), Ok(text)) = (tallies.next(), str::from_utf8(&text)) {
                tally.note(text.trim(), at);
            }
        };
        (at, count) = (dialect.record(rows, at, note).next, count + 1);
        if count.is_multiple_of(ENOUGH_ROWS)
            && columns.iter().any(|c| c.shows(DecimalMark::Point) || c.shows(DecimalMark::Comma))
        {
            break;
        }
    }
    Ok(columns)
}

/// The mark of a comma-separated file. There, a quoted "1,2" is as likely a list as a number.
pub(super) fn between_commas(
    rows: &[u8],
    dialect: Dialect,
    layout: &Layout,
    options: &InputOptions,
) -> Result<DecimalMark> {
    let columns = tally(rows, dialect, layout, options)?;
    let is_shown = |mark| columns.iter().any(|column| column.shows(mark));
    Ok(if is_shown(DecimalMark::Point) && !is_shown(DecimalMark::Comma) {
        DecimalMark::Point
    } else {
        DecimalMark::Plain
    })
}

/// Whether any field is a number with a point or a comma. This is much quicker than a tally.
fn has_marked_number(rows: &[u8], dialect: Dialect) -> bool {
    let is_edge = |&byte: &u8| [dialect.delimiter, b'\n', b'\r', b'"'].contains(&byte);
    let may_be_in_number = |byte: &&u8| {
        !is_edge(byte) && (byte.is_ascii_digit() || !byte.is_ascii() || b".,+-eE' ".contains(byte))
    };
    let mut checked = 0;
    memchr::memchr2_iter(b'.', b',', rows).any(|at| {
        if at < checked || !rows.get(at + 1).is_some_and(u8::is_ascii_digit) {
            return false;
        }
        let start = at - rows[checked..at].iter().rev().take_while(may_be_in_number).count();
        checked = at + rows[at..].iter().take_while(may_be_in_number).count();
        (start == 0 || is_edge(&rows[start - 1]))
            && rows.get(checked).is_none_or(is_edge)
            && str::from_utf8(&rows[start..checked]).is_ok_and(|text| is_number(text.trim()))
    })
}

/// A file's decimal mark.
pub(super) struct MarkChoice {
    pub mark: DecimalMark,
    /// The fields that show the other mark.
    pub exceptions: Vec<usize>,
    pub notice: Option<String>,
}

/// The decimal mark that some whole records show.
pub(super) fn judge(
    rows: &[u8],
    reach: Reach,
    layout: &Layout,
    options: &InputOptions,
) -> Result<Verdict<MarkChoice>> {
    if !has_marked_number(rows, layout.dialect()) {
        return Ok(Verdict::Unseen);
    }
    let columns = tally(rows, layout.dialect(), layout, options)?;
    let is_european = layout.delimiter == ';';
    let marks = if is_european {
        [DecimalMark::Comma, DecimalMark::Point]
    } else {
        [DecimalMark::Point, DecimalMark::Comma]
    };
    let witness = marks
        .into_iter()
        .find_map(|mark| Some((mark, columns.iter().position(|c| c.shows(mark))?)));
    let undecided = columns
        .iter()
        .zip(&layout.columns)
        .filter(|(column, _)| column.is_numeric() && !column.shows_point && !column.shows_comma);
    let mut ambiguous =
        undecided.filter_map(|(column, name)| Some((column.ambiguous.as_ref()?, name)));
    if let Some((mark, witness)) = witness {
        let is_exception =
            |&field: &usize| !columns[field].shows(mark) && columns[field].shows(mark.other());
        let is_grouped =
            |cell: &str| Number::parse(cell, mark).is_some_and(|number| !number.is_fractional);
        let notice = ambiguous.find(|((cell, _), _)| is_grouped(cell)).map(|((cell, _), name)| {
            let other = &layout.columns[witness];
            format!(
                "{cell:?} in column {name:?} is read with a thousands separator, by the decimal \
                 mark of column {other:?}; if that one is text, give {}",
                declare(other, "STRING")
            )
        });
        let exceptions = (0..columns.len()).filter(is_exception).collect();
        return Ok(Verdict::Shown(MarkChoice { mark, exceptions, notice }));
    }
    let Some(((cell, at), name)) = ambiguous.next() else { return Ok(Verdict::Unseen) };
    if reach == Reach::More || is_european {
        let error = Error::bad_input(format!("nothing shows whether {cell:?} in column {name:?} has a decimal mark or a thousands separator"))
            .with_help("give --decimal-comma if numbers are written like 1.234,56, or --decimal-point if like 1,234.56");
        return Ok(Verdict::Doubtful { at: *at, error });
    }
    let notice = cell.contains('.').then(|| {
        format!("the points in column {name:?} are read as decimal marks; if they separate thousands, give --decimal-comma")
    });
    Ok(Verdict::Shown(MarkChoice { mark: DecimalMark::Plain, exceptions: Vec::new(), notice }))
}
