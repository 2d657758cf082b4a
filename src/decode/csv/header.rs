//! Reads the top of a file: its titles, its delimiter and its header.

use std::collections::HashSet;

use super::sample::{Row, SAMPLE_BYTES, header_index, is_date, is_typed, sample, usual_width};
use super::{Certainty, Dialect, delimiter, directive, mark, open_quote, quoting};
use crate::decode::schema::declared;
use crate::decode::values::cells::{boolean, is_common_null};
use crate::decode::values::number::DecimalMark;
use crate::decode::{
    AtLine, Head, InputOptions, Layout, MAX_COLUMNS, count_lines, not_utf8, text, too_many_columns,
};
use crate::{Error, Result};

const SAMPLE_ROWS: usize = 200;

/// Fills in `head`, from whole lines. Returns false if there is too little to tell.
pub(crate) fn sniff(
    bytes: &[u8],
    is_all: bool,
    options: &InputOptions,
    head: &mut Head,
) -> Result<bool> {
    let line_end = head.layout.line_end();
    let mut given = options.delimiter;
    let (end, next) = text::line(bytes, head.length, line_end);
    if let [b's', b'e', b'p', b'=', named] = bytes[head.length..end]
        && named.is_ascii()
        && !b"\"\r\n".contains(&named)
    {
        (given, head.length) = (given.or(Some(named)), next);
    }
    let rest = &bytes[head.length..];
    if options.finds_header()
        && let Some(directive) = directive::read(rest, line_end)
    {
        let Some(delimiter) = given.or(directive.delimiter) else { return Ok(false) };
        let layout = &mut head.layout;
        (layout.columns, layout.has_directives) = (directive.columns, true);
        layout.comment = layout.comment.or(Some('#'));
        head.length += directive.length;
        return set_delimiter(layout, delimiter, options).map(|()| true);
    }
    // A pipe may have given only the first of the comments that name a log's fields.
    if !is_all && rest.split_inclusive(|&byte| byte == line_end).all(|line| line[0] == b'#') {
        return Ok(false);
    }
    let delimiter = given.map_or_else(|| delimiter::choose(rest, &head.layout, options), Ok)?;
    set_delimiter(&mut head.layout, delimiter, options)?;
    read_table(bytes, is_all, options, head)
}

/// Sets the delimiter, and leaves open what files with that delimiter differ in.
fn set_delimiter(layout: &mut Layout, delimiter: u8, options: &InputOptions) -> Result<()> {
    layout.delimiter = delimiter.into();
    if !layout.has_distinct_specials() {
        return Err(Error::bad_config("--delimiter, --quote, --escape and --comment must differ")
            .with_help("if quotes are doubled inside quotes, give --escape none"));
    }
    if !options.is_own_part {
        if options.quote.is_none() && matches!(delimiter, b'\t' | 1) {
            layout.quote_certainty = Certainty::Open;
        }
        if layout.decimal_mark == DecimalMark::Plain && delimiter != b',' {
            layout.decimal_mark = DecimalMark::Either;
        }
    }
    Ok(())
}

fn read_table(bytes: &[u8], is_all: bool, options: &InputOptions, head: &mut Head) -> Result<bool> {
    let (start, layout) = (head.length, &mut head.layout);
    let sampled = &bytes[start..bytes.len().min(start + SAMPLE_BYTES)];
    let mut dialect = quoting::for_sampling(sampled, layout.dialect(), layout);
    let whole = if is_all { bytes.len() } else { start + dialect.last_record_end(&bytes[start..]) };
    // A quote that stays open for so long may be only text.
    let may_be_text =
        layout.quote_certainty == Certainty::Open && bytes.len() - whole > SAMPLE_BYTES;
    let bytes = if may_be_text { bytes } else { &bytes[..whole] };
    let mut rows = sample(bytes, start, dialect, SAMPLE_ROWS);
    let titles = if options.finds_header() { header_index(&rows) } else { 0 };
    if rows.len() <= titles + usize::from(!is_all && !options.no_header) {
        return Ok(false);
    }
    let line = count_lines(&bytes[..rows[titles].start], dialect.line_end) + 1;
    let at_line = |error: Error| error.with_source(AtLine(line));
    if titles > 0 {
        check_title(&rows, titles, dialect, line).map_err(at_line)?;
        head.notices.push(format!(
            "line {line} is taken as the header, and the lines above it as a title; \
             --skip-rows says otherwise"
        ));
    }
    let is_spaced = |row: &Row| row.spaced > 0 && row.spaced + 1 >= row.filled;
    if !options.is_own_part
        && is_spaced(&rows[titles])
        && (!options.no_header || rows.iter().all(is_spaced))
    {
        layout.padded = true;
        dialect.is_padded = layout.dialect().is_padded;
        rows = sample(bytes, rows[titles].start, dialect, SAMPLE_ROWS);
    } else {
        rows.drain(..titles);
    }
    let Some(first) = rows.first() else { return Ok(false) };
    if first.cells.len() > MAX_COLUMNS {
        return Err(at_line(too_many_columns()));
    }
    let data = &rows[usize::from(!options.no_header)..];
    head.width =
        if data.len() > 2 { usual_width(data).0.min(MAX_COLUMNS) } else { first.cells.len() };
    if options.no_header {
        layout.columns = declared::columns(options)?.into_iter().map(|c| c.name).collect();
        if layout.columns.is_empty() {
            layout.columns = (1..=head.width).map(|n| format!("column_{n}")).collect();
        }
    } else {
        if !first.is_utf8 {
            return Err(at_line(not_utf8()));
        }
        if dialect.record(bytes, first.start, |_, _| {}).has_open_quote {
            return Err(at_line(open_quote()));
        }
        check_names(first, data, options).map_err(at_line)?;
        name_columns(first, data, layout);
        if first.is_quoted.contains(&true) {
            layout.quote_certainty = Certainty::Known;
        }
        head.length = first.next;
    }
    let width = layout.width();
    let ends_in_delimiter = |row: &Row| row.cells.len() == width + 1 && row.cells[width].is_empty();
    layout.empty_columns += usize::from(data.len() > 1 && data.iter().all(ends_in_delimiter));
    head.notices.extend(doubts(&rows, options));
    if layout.decimal_mark == DecimalMark::Plain {
        let end = rows.last().map_or(head.length, |row| row.next);
        layout.decimal_mark =
            mark::between_commas(&bytes[head.length..end], dialect, layout, options)?;
    }
    Ok(true)
}

/// A line of one field above a table of text may as well be the header of a single column.
fn check_title(rows: &[Row], titles: usize, dialect: Dialect, line: u64) -> Result<()> {
    let is_plain = titles > 1
        || rows[0].cells.len() > 1
        || rows[1].follows_blank
        || rows[0].cells[0].starts_with('#')
        || (dialect.delimiter == b',' && rows[0].cells[0].contains(' '))
        || rows[2..].iter().any(Row::has_typed_cell);
    if is_plain {
        return Ok(());
    }
    Err(Error::bad_input("this line has several fields, but the line above it has one").with_help(format!(
        "if that one is a title, give --skip-rows {}; if it is the header of a single column, give a \
         --delimiter that the file does not have",
        line - 1
    )))
}

/// Refuses a header that could be a row of data.
fn check_names(header: &Row, data: &[Row], options: &InputOptions) -> Result<()> {
    let is_value = |cell: &str| is_typed(cell) || boolean(cell).is_some();
    let below = |index| {
        data.iter()
            .filter(|row| row.cells.len() >= header.cells.len())
            .map(move |row| row.cell(index))
            .filter(|cell| !is_common_null(cell))
    };
    let is_all_below = |index, test: &dyn Fn(&str) -> bool| {
        below(index).next().is_some() && below(index).all(test)
    };
    let headings = || header.cells.iter().map(String::as_str).enumerate();
    let is_word = |cell| !is_value(cell) && !is_common_null(cell);
    let declared = declared::columns(options)?;
    let is_declared =
        |cell: &str| declared.iter().any(|column| column.name.eq_ignore_ascii_case(cell));
    let proves_header =
        |(index, cell)| is_declared(cell) || (is_word(cell) && is_all_below(index, &is_value));
    if options.header || options.is_own_part || headings().any(proves_header) {
        return Ok(());
    }
    // A table of years or days has those as headings, after a word.
    let is_period =
        |cell: &str| is_date(cell) || cell.parse().is_ok_and(|year| (1800..2200).contains(&year));
    let values: Vec<_> = headings().filter(|(_, cell)| is_value(cell)).collect();
    let has_periods = values.len() > 1
        && !is_value(header.cell(0))
        && values.iter().all(|&(index, cell)| is_period(cell) && !is_all_below(index, &is_period));
    // pandas and R give the column of row numbers no name.
    let has_gap = headings()
        .skip(1)
        .any(|(index, cell)| is_common_null(cell) && is_all_below(index, &is_value));
    if has_periods || (values.is_empty() && !has_gap) {
        return Ok(());
    }
    Err(Error::bad_input("this line looks like data, and not like the names of columns")
        .with_help("give --no-header if it is data, or --header if it has the names"))
}

fn name_columns(header: &Row, data: &[Row], layout: &mut Layout) {
    let is_unused = |&index: &usize| {
        header.cell(index).is_empty() && data.iter().all(|row| row.cell(index).is_empty())
    };
    layout.empty_columns = (1..header.cells.len()).rev().take_while(is_unused).count();
    layout.columns = unique_names(&header.cells[..header.cells.len() - layout.empty_columns]);
}

/// The headings, with a number added to each that is empty or repeated.
pub(super) fn unique_names(headings: &[String]) -> Vec<String> {
    let written: HashSet<&String> = headings.iter().collect();
    let mut taken = HashSet::new();
    let name = |(index, heading): (usize, &String)| {
        let mut name =
            if heading.is_empty() { format!("column_{}", index + 1) } else { heading.clone() };
        let (base, mut copy) = (name.clone(), 1);
        while taken.contains(&name) || (name != *heading && written.contains(&name)) {
            copy += 1;
            name = format!("{base}_{copy}");
        }
        taken.insert(name.clone());
        name
    };
    headings.iter().enumerate().map(name).collect()
}

/// Rows that are read as they stand, but may not be what they seem.
fn doubts(rows: &[Row], options: &InputOptions) -> Vec<String> {
    let mut notices = Vec::new();
    let is_total = |cell: &&str| cell.trim_end_matches(':').eq_ignore_ascii_case("total");
    if let Some(cell) = rows[1..].last().map(|row| row.cell(0)).filter(is_total) {
        notices.push(format!("the row that starts with {cell:?} is read as data, not as totals"));
    }
    let has_spaces =
        |row: &Row| row.cells.len() == 1 && row.cells[0].contains(' ') && !is_typed(&row.cells[0]);
    if options.delimiter.is_none() && rows.iter().all(has_spaces) {
        notices.push(
            "each line is read as one field; give --delimiter space if spaces separate fields, or \
             --input-format text to read whole lines with no header"
                .into(),
        );
    }
    notices
}
