//! Works out a file's delimiter.

use std::cmp::Reverse;

use super::sample::{Row, SAMPLE_BYTES, header_index, is_typed, sample};
use super::{Dialect, quoting};
use crate::decode::schema::declared;
use crate::decode::{InputOptions, Layout};
use crate::{Error, Result};

const DELIMITERS: [u8; 5] = [b',', b'\t', b';', b'|', 1];

/// The first rows, as one delimiter splits them.
struct Candidate {
    delimiter: u8,
    rows: Vec<Row>,
    /// How many of the rows are titles above the table.
    titles: usize,
    width: usize,
    /// How many of the table's rows have that width.
    agreeing: usize,
    cuts_quotes: bool,
    /// Whether half the rows of data or more seem to hold fields that another delimiter separates.
    hides_another: bool,
}

impl Candidate {
    fn new(bytes: &[u8], dialect: Dialect, options: &InputOptions) -> Option<Self> {
        let rows = sample(bytes, 0, dialect, 50);
        let titles = if options.finds_header() { header_index(&rows) } else { 0 };
        let table = &rows[titles..];
        let width = table.first()?.cells.len();
        let agreeing = table.iter().filter(|row| row.cells.len() == width).count();
        let cells = table.iter().flat_map(Row::unquoted_cells);
        let cut_quotes = cells.filter(|c| c.starts_with('"') != c.ends_with('"')).count();
        let data = &table[usize::from(!options.no_header && table.len() > 1)..];
        let hiding = data
            .iter()
            .filter(|row| row.unquoted_cells().any(|cell| holds_fields(cell, dialect.delimiter)))
            .count();
        // No text has the byte 1 by chance.
        let hides_another = dialect.delimiter != 1 && hiding * 2 >= data.len();
        let (delimiter, cuts_quotes) = (dialect.delimiter, cut_quotes >= table.len());
        Some(Self { delimiter, rows, titles, width, agreeing, cuts_quotes, hides_another })
    }

    fn has_majority(&self) -> bool {
        self.agreeing * 2 > self.rows.len() - self.titles
    }

    fn is_clean(&self) -> bool {
        !self.cuts_quotes && !self.hides_another
    }

    fn score(&self) -> ([bool; 4], usize) {
        (
            [self.is_clean(), !self.hides_another, self.has_majority(), !self.cuts_quotes],
            self.agreeing,
        )
    }

    /// Whether it splits several rows, and all of them alike.
    fn is_even(&self) -> bool {
        self.agreeing > 1 && self.agreeing == self.rows.len() - self.titles
    }

    /// Whether this delimiter splits both a line that `other` takes for a title and its header.
    /// Those may then be a header and a row, even if the row is too short.
    fn splits_title_of(&self, other: &Self) -> bool {
        let header = &other.rows[other.titles];
        let is_split = |row: &Row| row.start == header.start && row.cells.len() > 1;
        !header.follows_blank && self.rows[self.titles + 1..].iter().any(is_split)
    }

    /// Whether the rows do not tell that `best` is the better delimiter.
    fn rivals(&self, best: &Self) -> bool {
        let is_as_even = self.agreeing == best.agreeing || (self.is_even() && best.is_even());
        (self.score().0 == best.score().0
            && is_as_even
            && best.agreeing > 1
            && self.titles <= best.titles)
            || (self.is_even() && self.splits_title_of(best))
            || best.hides_another
    }

    /// Whether all rows but the first have one width, although the first has a single field.
    fn splits_all_but_first(&self) -> bool {
        let [_, second, rest @ ..] = &self.rows[..] else { return false };
        let is_alike = |row: &Row| row.cells.len() == second.cells.len();
        second.cells.len() > 1 && !self.cuts_quotes && !rest.is_empty() && rest.iter().all(is_alike)
    }
}

fn holds_fields(cell: &str, own: u8) -> bool {
    let mut others = DELIMITERS.into_iter().filter(|&other| other != own).map(char::from);
    others.any(|other| {
        cell.contains(other)
            && (other.is_control() || (!is_typed(cell) && cell.split(other).any(is_typed)))
    })
}

/// A delimiter as `--delimiter` takes it in a shell.
fn shown(delimiter: u8) -> String {
    match delimiter {
        b'\t' => "tab".into(),
        1 => r"'\001'".into(),
        other => format!("'{}'", char::from(other)),
    }
}

/// The delimiter of the text that starts with `bytes`.
pub(super) fn choose(bytes: &[u8], layout: &Layout, options: &InputOptions) -> Result<u8> {
    let sampled = &bytes[..bytes.len().min(SAMPLE_BYTES)];
    let candidate = |delimiter: u8| {
        memchr::memchr(delimiter, sampled)?;
        let is_mark = delimiter == b',' && options.decimal_comma && options.no_header;
        let dialect =
            quoting::for_sampling(sampled, Dialect { delimiter, ..layout.dialect() }, layout);
        Candidate::new(bytes, dialect, options).filter(|_| !is_mark)
    };
    let (mut splitting, single): (Vec<_>, Vec<_>) =
        DELIMITERS.into_iter().filter_map(candidate).partition(|candidate| candidate.width > 1);
    splitting.sort_by_key(|candidate| Reverse((candidate.score(), candidate.width)));
    let [best, others @ ..] = &splitting[..] else {
        let unused = if options.decimal_comma { b';' } else { b',' };
        let Some(other) = single.iter().find(|c| c.delimiter != unused && c.splits_all_but_first())
        else {
            return Ok(unused);
        };
        // A single column of numbers may have decimal commas.
        if other.delimiter == b',' {
            return Ok(unused);
        }
        let (delimiter, unused) = (shown(other.delimiter), shown(unused));
        return Err(Error::bad_input(format!(
            "the delimiter {delimiter} splits every line but the first"
        ))
        .with_help(format!(
            "if that line is a title, give --skip-rows 1; if the file has one column, give \
                 --delimiter {unused}"
        )));
    };
    if let Some(rival) = others.iter().find(|rival| rival.is_clean() && rival.splits_title_of(best))
    {
        return Ok(rival.delimiter);
    }
    let Some(rival) = others.iter().find(|rival| rival.rivals(best)) else {
        return Ok(best.delimiter);
    };
    let declared = if options.no_header { declared::columns(options)?.len() } else { 0 };
    match (best.width == declared, rival.width == declared) {
        (true, false) => Ok(best.delimiter),
        (false, true) => Ok(rival.delimiter),
        _ => {
            let (one, other) = (shown(best.delimiter), shown(rival.delimiter));
            Err(Error::bad_input(format!("both {one} and {other} could be its delimiter"))
                .with_help(format!("give --delimiter {one} or --delimiter {other}")))
        }
    }
}
