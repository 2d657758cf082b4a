//! Works out whether a file quotes its fields, and whether backslashes escape its quotes.

use std::hash::Hasher;

use memchr::{memchr, memchr_iter};
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use super::settle::Verdict;
use super::{Dialect, Reach};
use crate::Error;
use crate::decode::Layout;
use crate::decode::values::cells::{Cell, is_common_null};

/// How sure it is that a file has the quote of its layout.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Certainty {
    #[default]
    Known,
    /// Some rows have been read as quoted, on weak evidence.
    Assumed,
    /// Rows have been read, and none of their fields starts with a quote.
    Unused,
    /// No row has been read.
    Open,
}

/// How the records that have a backslash read in one dialect.
#[derive(Default)]
struct QuoteReading {
    flaws: usize,
    /// A hash of their values.
    values: XxHash3_64,
    first: Option<usize>,
    /// What a writer that escapes with backslashes does not put inside quotes.
    has_doubled_quote: bool,
    has_lone_backslash: bool,
}

impl QuoteReading {
    fn new(rows: &[u8], dialect: Dialect, width: Option<usize>) -> Self {
        let (mut reading, mut at, mut fields) = (Self::default(), 0, Vec::new());
        let mut last_width = None;
        while at < rows.len() {
            fields.clear();
            let record = dialect.record(rows, at, |start, end| fields.push(&rows[start..end]));
            let has_backslash = memchr(b'\\', &rows[at..record.end]).is_some();
            for field in fields.iter().filter(|field| dialect.starts_with_quote(field)) {
                reading.note_quoted(field.trim_ascii());
            }
            if has_backslash && !fields.is_empty() {
                reading.first.get_or_insert(at);
                let mut is_flawed = record.has_open_quote
                    || width.or(last_width).is_some_and(|width| fields.len() != width);
                for field in &fields {
                    let (text, is_quoted) = dialect.unquote(field);
                    is_flawed |= !is_quoted && dialect.starts_with_quote(field);
                    reading.values.write(&text);
                    reading.values.write_usize(text.len());
                }
                reading.flaws += usize::from(is_flawed);
            } else if fields.len() > 1 {
                last_width = Some(fields.len());
            }
            at = record.next;
        }
        reading
    }

    fn note_quoted(&mut self, field: &[u8]) {
        let [quote, inner @ .., _] = field else { return };
        let mut rest = inner;
        while let Some(at) = memchr::memchr2(*quote, b'\\', rest) {
            match (rest[at], rest.get(at + 1)) {
                (b'\\', Some(next)) => self.has_lone_backslash |= next != quote && *next != b'\\',
                (_, next) => self.has_doubled_quote |= next == Some(quote),
            }
            rest = &rest[rest.len().min(at + 2)..];
        }
    }
}

fn with_backslash(dialect: Dialect) -> Dialect {
    Dialect { escape: Some(b'\\'), ..dialect }
}

/// The escape that some rows show: a backslash, or none if quotes are doubled.
pub(super) fn judge_escape(
    rows: &[u8],
    is_all: bool,
    dialect: Dialect,
    width: Option<usize>,
) -> Verdict<Option<char>> {
    let Some(quote) = dialect.quote else { return Verdict::Unseen };
    let is_escape = |at| rows.get(at + 1).is_some_and(|&next| next == quote || next == b'\\');
    if !memchr_iter(b'\\', rows).any(is_escape) || memchr(quote, rows).is_none() {
        return Verdict::Unseen;
    }
    let dialects = [dialect, with_backslash(dialect)];
    let whole = dialects[0].last_record_end(rows).max(dialects[1].last_record_end(rows));
    let rows = if is_all { rows } else { &rows[..whole] };
    let [doubled, escaped] = dialects.map(|dialect| QuoteReading::new(rows, dialect, width));
    if escaped.flaws < doubled.flaws {
        if !escaped.has_doubled_quote {
            return Verdict::Shown(Some('\\'));
        }
    } else if doubled.flaws < escaped.flaws
        || escaped.has_doubled_quote
        || escaped.has_lone_backslash
    {
        return Verdict::Shown(None);
    } else if doubled.values.finish() == escaped.values.finish() {
        return Verdict::Unseen;
    }
    let error =
        Error::bad_input("nothing shows whether a backslash inside quotes is an escape or text")
            .with_help(
                r"give --escape '\' if it is an escape, as Spark writes it, or else --escape none",
            );
    Verdict::Doubtful { at: doubled.first.unwrap_or(0), error }
}

/// The dialect in which a sample is best read, while the layout's escape is still open.
pub(super) fn for_sampling(sample: &[u8], dialect: Dialect, layout: &Layout) -> Dialect {
    if layout.is_escape_open
        && matches!(judge_escape(sample, true, dialect, None), Verdict::Shown(Some(_)))
    {
        return with_backslash(dialect);
    }
    dialect
}

/// What the fields that start with a quote are like. Each sign has the place of its first record.
#[derive(Default)]
struct Signs {
    /// Only quoting explains it.
    quoted: Option<usize>,
    /// Only text explains it.
    text: Option<usize>,
    /// It reads both ways.
    either: Option<usize>,
    /// Whether some quotes enclose a delimiter or a line end.
    encloses_separator: bool,
    /// It is empty or has a comma, which a spreadsheet puts in quotes.
    likely_quoted: Option<usize>,
    /// It is still open at the end of the rows.
    unclosed: Option<usize>,
    /// For each column, how many values are in quotes on one line, and how many are not in quotes.
    columns: Vec<(usize, usize)>,
}

impl Signs {
    fn note(&mut self, rows: &[u8], (start, end): Cell, fields: &[&[u8]], dialect: Dialect) {
        let width = self.columns.len();
        let is_row = |line: &[u8]| memchr_iter(dialect.delimiter, line).count() + 1 == width;
        for (index, field) in fields.iter().enumerate() {
            let (text, is_quoted) = dialect.unquote(field);
            let mut counts = (0, 0);
            if !dialect.starts_with_quote(field) {
                counts.1 = usize::from(!str::from_utf8(&text).is_ok_and(is_common_null));
            } else if !is_quoted {
                self.text.get_or_insert(start);
            } else if text.contains(&dialect.delimiter) || text.contains(&dialect.line_end) {
                let fits_as_text =
                    rows[start..end].split(|&byte| byte == dialect.line_end).all(is_row);
                let is_one_row = fields.len() == width && !fits_as_text;
                let sign = if is_one_row { &mut self.quoted } else { &mut self.either };
                sign.get_or_insert(start);
                self.encloses_separator = true;
            } else {
                counts.0 = 1;
                let sign = if text.contains(&b'"') {
                    &mut self.quoted
                } else if text.is_empty() || text.iter().any(|byte| b",;\r".contains(byte)) {
                    &mut self.likely_quoted
                } else {
                    &mut self.either
                };
                sign.get_or_insert(start);
            }
            if let Some(column) = self.columns.get_mut(index) {
                *column = (column.0 + counts.0, column.1 + counts.1);
            }
        }
    }
}

/// The quote that some rows show, and how surely. Many tab-separated files have no quoting at all,
/// so a quote at the start of a field may be text.
pub(super) fn judge_quote(
    rows: &[u8],
    reach: Reach,
    layout: &Layout,
) -> Verdict<(Option<char>, Certainty)> {
    let dialect = layout.dialect();
    if !memchr_iter(b'"', rows).any(|at| dialect.starts_field(rows, at)) {
        if layout.quote_certainty == Certainty::Open && rows.contains(&dialect.line_end) {
            return Verdict::Shown((layout.quote, Certainty::Unused));
        }
        return Verdict::Unseen;
    }
    let mut signs = Signs { columns: vec![(0, 0); layout.width()], ..Signs::default() };
    let (mut at, mut fields) = (0, Vec::new());
    while at < rows.len() {
        fields.clear();
        let record = dialect.record(rows, at, |start, end| fields.push(&rows[start..end]));
        if !record.is_whole && reach != Reach::End {
            signs.unclosed = (record.has_open_quote && record.next < rows.len()).then_some(at);
            break;
        }
        signs.note(rows, (at, record.end), &fields, dialect);
        at = record.next;
    }
    // Only a file's first rows can show that all of a column is quoted.
    let has_quoted_column = layout.quote_certainty == Certainty::Open
        && signs.columns.iter().any(|&(quoted, bare)| quoted > 0 && bare == 0);
    let is_quoted = signs.quoted.is_some() || has_quoted_column;
    let text = signs.text.or(signs.unclosed.filter(|_| reach == Reach::Limit));
    let doubtful = |at| {
        let problem =
            "a field starts with a quote, and the file reads differently with and without quoting";
        let help = "give --quote none if quotes are text, or --quote '\"' if they enclose fields";
        Verdict::Doubtful { at, error: Error::bad_input(problem).with_help(help) }
    };
    match (text, signs.either) {
        (Some(at), _)
            if is_quoted
                || signs.encloses_separator
                || layout.quote_certainty == Certainty::Assumed =>
        {
            doubtful(at)
        }
        (Some(_), _) => Verdict::Shown((None, Certainty::Known)),
        _ if is_quoted => Verdict::Shown((layout.quote, Certainty::Known)),
        (_, Some(at)) => doubtful(at),
        _ if let (Some(at), Reach::More) = (signs.unclosed, reach) => doubtful(at),
        _ if signs.likely_quoted.is_some() => Verdict::Shown((layout.quote, Certainty::Assumed)),
        _ => Verdict::Unseen,
    }
}
