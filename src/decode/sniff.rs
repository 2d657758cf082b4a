//! Works out a file's layout from its first lines.

use std::cmp::Reverse;
use std::collections::HashSet;

use super::block::count_lines;
use super::column::Kind;
use super::csv::Dialect;
use super::layout::Layout;
use super::number::{Mark, Number};
use super::time::{self, Order};
use super::{InputFormat, InputOptions, MAX_COLUMNS, declared, mark, too_many_columns};
use crate::{Error, Result};

const DELIMITERS: [u8; 5] = [b',', b'\t', b';', b'|', 1];
const SAMPLE_ROWS: usize = 200;
const SAMPLE_BYTES: usize = 256 << 10;

/// The start of a file, understood.
#[derive(Debug, Clone)]
pub(crate) struct Head {
    pub layout: Layout,
    /// The bytes before the first row: byte order mark, titles and header.
    pub length: usize,
    /// What was assumed that the user should hear of.
    pub notices: Vec<String>,
}

impl Layout {
    /// Whether a file that has the same header line, and then these rows, has this layout too.
    pub fn suits(&self, rows: &[u8]) -> bool {
        let rows = &rows[..rows.len().min(32 << 10)];
        let is_in_number = |mark| {
            let is_digit = |at: usize| rows.get(at).is_some_and(u8::is_ascii_digit);
            memchr::memchr_iter(mark, rows)
                .any(|at| is_digit(at.wrapping_sub(1)) && is_digit(at + 1))
        };
        // Files with other delimiters than the comma come with either decimal mark.
        match (self.format, self.delimiter, self.decimal_mark) {
            (InputFormat::Csv, ',', _) => true,
            (InputFormat::Csv, _, Mark::Comma) => !is_in_number(b'.'),
            (InputFormat::Csv, _, _) => !is_in_number(b','),
            _ => false,
        }
    }
}

/// Reads the start of a file. `None` if `bytes` is too little to tell or, being all, holds nothing.
pub(crate) fn sniff(
    bytes: &[u8],
    is_all: bool,
    format: Option<InputFormat>,
    options: &InputOptions,
) -> Result<Option<Head>> {
    let mut start = if bytes.starts_with(b"\xef\xbb\xbf") { 3 } else { 0 };
    let is_mac = match memchr::memchr2(b'\r', b'\n', bytes).map(|at| &bytes[at..]) {
        Some([b'\r', ..]) if !is_all && bytes.ends_with(b"\r") && !bytes.contains(&b'\n') => {
            count_lines(bytes, b'\r') > 1
        }
        Some(rest @ [b'\r', ..]) => rest.iter().find(|&&byte| byte != b'\r') != Some(&b'\n'),
        _ => false,
    };
    let line_end = if is_mac { b'\r' } else { b'\n' };
    let whole = memchr::memrchr(line_end, bytes).map_or(start, |at| at + 1);
    let bytes = if is_all { bytes } else { &bytes[..whole] };
    for _ in 0..options.skip_rows.unwrap_or(0) {
        let Some(at) = memchr::memchr(line_end, &bytes[start..]) else { return Ok(None) };
        start += at + 1;
    }
    let (text, keeps_blank_rows) = (bytes[start..].trim_ascii_start(), options.is_own_part);
    if start == bytes.len()
        || (text.is_empty() && format != Some(InputFormat::Text) && !keeps_blank_rows)
    {
        return Ok(None);
    }
    if text.iter().take(64).filter(|&&byte| byte == 0).count() * 4 > text.len().min(64) {
        return Err(Error::bad_input("line 1 is full of zero bytes, so this is not UTF-8 text")
            .with_help("if it is UTF-16, give --encoding utf-16le or --encoding utf-16be"));
    }
    // An array is no JSON Lines, but is better refused as that than read as CSV.
    let object = text.strip_prefix(b"[").map_or(text, <[u8]>::trim_ascii_start);
    let is_json = object.starts_with(b"{") && object[1..].trim_ascii_start().starts_with(b"\"");
    let format = format.unwrap_or(if is_json { InputFormat::Json } else { InputFormat::Csv });
    let layout = Layout { line_end: line_end.into(), keeps_blank_rows, ..Layout::new(format) };
    let mut head = Head { layout, length: start, notices: Vec::new() };
    match format {
        InputFormat::Csv if !sniff_csv(bytes, is_all, options, &mut head)? => return Ok(None),
        InputFormat::Text => head.layout.columns = vec![text_column(options)?],
        _ => {}
    }
    head.layout = head.layout.with_options(options);
    Ok(Some(head))
}

pub(super) fn text_column(options: &InputOptions) -> Result<String> {
    match declared::columns(options)?.as_slice() {
        [] => Ok("line".into()),
        [only] => Ok(only.name.clone()),
        _ => Err(Error::bad_config("text has one column, but --schema names several")
            .with_help("for separated values, give --input-format csv")),
    }
}

/// A record that is not blank.
struct Row {
    start: usize,
    next: usize,
    cells: Vec<String>,
    /// How many cells have text, and how many after the first start with a space.
    filled: usize,
    spaced: usize,
    follows_blank: bool,
    is_utf8: bool,
}

impl Row {
    fn could_be_header(&self) -> bool {
        !self.cells.iter().any(|cell| is_typed(cell))
    }
}

fn is_typed(cell: &str) -> bool {
    let is_date = |order| time::parse(cell, None, Some(order)).is_some();
    [Mark::Point, Mark::Comma].iter().any(|&mark| Number::parse(cell, mark).is_some())
        || is_date(Order::DayFirst)
        || is_date(Order::MonthFirst)
}

fn sample(bytes: &[u8], mut at: usize, dialect: Dialect, most: usize) -> Vec<Row> {
    let (mut rows, mut follows_blank, first) = (Vec::new(), false, at);
    while at < bytes.len() && rows.len() < most && (at - first < SAMPLE_BYTES || rows.len() < 3) {
        let (mut cells, mut spaced) = (Vec::new(), 0);
        let record = dialect.record(bytes, at, |start, end| {
            if cells.len() <= MAX_COLUMNS {
                spaced += usize::from(start > at && bytes[start..end].starts_with(b" "));
                let text = dialect.unquote(&bytes[start..end]).0;
                cells
                    .push(String::from_utf8_lossy(&text[..text.len().min(4096)]).trim().to_owned());
            }
        });
        let is_blank = dialect.is_blank(&bytes[at..record.end]);
        if !is_blank {
            let filled = cells.iter().filter(|cell| !cell.is_empty()).count();
            let is_utf8 = simdutf8::basic::from_utf8(&bytes[at..record.end]).is_ok();
            let next = record.next;
            rows.push(Row { start: at, next, cells, filled, spaced, follows_blank, is_utf8 });
        }
        (at, follows_blank) = (record.next, is_blank);
    }
    rows
}

/// The commonest number of fields, and how many rows have it.
fn usual_width(rows: &[Row]) -> (usize, usize) {
    let count = |width| rows.iter().filter(|row| row.cells.len() == width).count();
    let widths = rows.iter().map(|row| (count(row.cells.len()), row.cells.len()));
    widths.max().map_or((0, 0), |(count, width)| (width, count))
}

/// The header is the first row, unless titles that are plainly no part of the table come before it.
fn header_index(rows: &[Row]) -> usize {
    let (width, _) = usual_width(rows);
    let mut most_filled = 0;
    for (index, row) in rows.iter().enumerate().take(30) {
        let is_full =
            row.cells.len() == width && row.filled > most_filled && row.filled * 2 > width;
        if index == 0 && is_full {
            break;
        }
        if is_full && row.could_be_header() {
            let has_typed_data = rows[index + 1..].iter().any(|row| !row.could_be_header());
            let is_after_title = rows[..index].iter().all(|above| {
                above.filled == 1 && (above.cells.len() == 1 || !above.cells[0].is_empty())
            });
            if is_after_title || row.follows_blank || has_typed_data {
                return index;
            }
        }
        most_filled = most_filled.max(row.filled);
    }
    0
}

fn choose_delimiter(bytes: &[u8], start: usize, options: &InputOptions, line_end: u8) -> u8 {
    let sampled = &bytes[start..bytes.len().min(start + SAMPLE_BYTES)];
    let fit = |(rank, &delimiter): (usize, &u8)| {
        memchr::memchr(delimiter, sampled)?;
        let dialect = Dialect { delimiter, line_end, is_padded: false, keeps_blank_rows: false };
        let rows = sample(bytes, start, dialect, 50);
        let rows = &rows[if options.no_header { 0 } else { header_index(&rows) }..];
        let width = rows.first()?.cells.len();
        let agreeing = rows.iter().filter(|row| row.cells.len() == width).count();
        let cells = || rows.iter().flat_map(|row| &row.cells);
        // The wrong delimiter cuts quoted fields, or leaves the right one among numbers.
        let cut_quotes = cells().filter(|c| c.starts_with('"') != c.ends_with('"')).count();
        let hides_another = |cell: &String| {
            cell.contains('\t') || (cell.contains(';') && cell.split(';').any(is_typed))
        };
        let is_clean = !rows.iter().all(|row| row.cells.iter().any(hides_another));
        let is_mark = delimiter == b',' && options.decimal_comma && options.no_header;
        let score = (agreeing * 2 > rows.len(), cut_quotes < rows.len(), is_clean, agreeing, width);
        (width > 1 && !is_mark).then_some((score, Reverse(rank), delimiter))
    };
    let single_column = if options.decimal_comma { b';' } else { b',' };
    DELIMITERS.iter().enumerate().filter_map(fit).max().map_or(single_column, |best| best.2)
}

/// Fills in `head`. Returns false if there is too little to tell.
fn sniff_csv(bytes: &[u8], is_all: bool, options: &InputOptions, head: &mut Head) -> Result<bool> {
    let (line_end, layout) = (head.layout.line_end(), &mut head.layout);
    let mut delimiter = options.delimiter;
    let first_line = bytes[head.length..].split_inclusive(|&byte| byte == line_end).next();
    if let Some(line) = first_line
        && let [b's', b'e', b'p', b'=', named, b'\r' | b'\n', ..] = line
        && named.is_ascii()
        && !b"\"\r\n".contains(named)
    {
        delimiter = delimiter.or(Some(*named));
        head.length += line.len();
    }
    let start = head.length;
    if delimiter == Some(b'"') {
        return Err(Error::bad_config("the quote cannot be the --delimiter"));
    }
    layout.delimiter =
        delimiter.unwrap_or_else(|| choose_delimiter(bytes, start, options, line_end)).into();
    let whole = if is_all { bytes.len() } else { start + layout.last_record_end(&bytes[start..]) };
    let bytes = &bytes[..whole];
    let mut rows = sample(bytes, start, layout.dialect(), SAMPLE_ROWS);
    let finds_header = !options.no_header && options.skip_rows.is_none();
    let index = if finds_header { header_index(&rows) } else { 0 };
    if rows.len() <= index + usize::from(!is_all && !options.no_header) {
        return Ok(false);
    }
    let first = &rows[index];
    let is_spaced = |row: &Row| row.spaced > 0 && row.spaced + 1 >= row.filled;
    if !options.is_own_part
        && is_spaced(first)
        && (!options.no_header || rows.iter().all(is_spaced))
    {
        layout.padded = true;
        rows = sample(bytes, first.start, layout.dialect(), SAMPLE_ROWS);
    } else {
        rows.drain(..index);
    }
    let Some(first) = rows.first() else { return Ok(false) };
    let line = count_lines(&bytes[..first.start], line_end) + 1;
    if first.cells.len() > MAX_COLUMNS {
        return Err(too_many_columns().context(format_args!("line {line}")));
    }
    if index > 0 {
        head.notices.push(format!(
            "line {line} is taken as the header, and the lines above it as a title; \
             --skip-rows says otherwise"
        ));
    }
    let data = &rows[usize::from(!options.no_header)..];
    if options.no_header {
        layout.columns = declared::columns(options)?.into_iter().map(|c| c.name).collect();
        if layout.columns.is_empty() {
            let width = usual_width(data).0.min(MAX_COLUMNS);
            let width = if data.len() > 2 { width } else { first.cells.len() };
            layout.columns = (1..=width).map(|n| format!("column_{n}")).collect();
        }
    } else {
        if !first.is_utf8 {
            return Err(super::not_utf8().context(format_args!("line {line}")));
        }
        if layout.dialect().record(bytes, first.start, |_, _| {}).has_open_quote {
            return Err(super::open_quote().context(format_args!("line {line}")));
        }
        name_columns(first, data, layout);
        head.length = first.next;
        head.notices.extend(doubts(first, data, line));
    }
    let width = layout.columns.len() + layout.empty_columns;
    let ends_in_delimiter = |row: &Row| row.cells.len() == width + 1 && row.cells[width].is_empty();
    layout.empty_columns += usize::from(data.len() > 1 && data.iter().all(ends_in_delimiter));
    let declared = declared::columns(options)?;
    let is_text = |name: &String| {
        declared
            .iter()
            .any(|c| c.kind == Kind::Text && c.name.to_lowercase() == name.to_lowercase())
    };
    let cells =
        |index: usize| data.iter().filter_map(|row| Some(row.cells.get(index)?.as_str())).collect();
    let columns = layout.columns.iter().enumerate().filter(|(_, name)| !is_text(name));
    let columns: Vec<_> = columns.map(|(index, name)| (name.as_str(), cells(index))).collect();
    let (mark, notice) = mark::choose(&columns, layout.delimiter);
    head.notices.extend(notice.filter(|_| !options.decimal_comma));
    layout.decimal_mark = mark;
    Ok(true)
}

fn name_columns(header: &Row, data: &[Row], layout: &mut Layout) {
    let is_unused = |&index: &usize| {
        let is_empty = |row: &Row| row.cells.get(index).is_none_or(String::is_empty);
        is_empty(header) && data.iter().all(is_empty)
    };
    layout.empty_columns = (1..header.cells.len()).rev().take_while(is_unused).count();
    let written: HashSet<&String> = header.cells.iter().collect();
    let mut taken = HashSet::new();
    for (index, cell) in
        header.cells[..header.cells.len() - layout.empty_columns].iter().enumerate()
    {
        let mut name = if cell.is_empty() { format!("column_{}", index + 1) } else { cell.clone() };
        let (base, mut copy) = (name.clone(), 1);
        while taken.contains(&name) || (name != *cell && written.contains(&name)) {
            copy += 1;
            name = format!("{base}_{copy}");
        }
        taken.insert(name.clone());
        layout.columns.push(name);
    }
}

/// Rows that are read as they stand, but may not be what they seem.
fn doubts(header: &Row, data: &[Row], line: u64) -> Vec<String> {
    let mut notices = Vec::new();
    let typed = |row: &Row| row.cells.iter().map(|cell| is_typed(cell)).collect::<Vec<_>>();
    if !header.could_be_header() && data.first().is_none_or(|row| typed(row) == typed(header)) {
        notices.push(format!(
            "line {line} is taken as the header, but looks like data; if it is, give --no-header"
        ));
    }
    let is_total = |cell: &&String| cell.trim_end_matches(':').eq_ignore_ascii_case("total");
    if let Some(cell) = data.last().and_then(|row| row.cells.first()).filter(is_total) {
        notices.push(format!("the row that starts with {cell:?} is read as data, not as totals"));
    }
    notices
}
