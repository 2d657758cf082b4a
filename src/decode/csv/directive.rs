//! Logs that name their fields in a comment, as W3C's `#Fields:` and Zeek's `#fields` do.

use super::header::unique_names;
use crate::decode::{Layout, text};

/// The names in the line at `start`, if it names fields.
fn names_at(bytes: &[u8], start: usize, line_end: u8) -> Option<(Vec<String>, &[u8])> {
    let line = &bytes[start..text::line(bytes, start, line_end).0];
    let list = line.strip_prefix(b"#Fields:").or(line.strip_prefix(b"#fields\t"))?;
    let names = String::from_utf8_lossy(list);
    let names = names.split([' ', '\t', ',']).filter(|name| !name.is_empty());
    let names: Vec<_> = names.map(String::from).collect();
    (1..=crate::decode::MAX_COLUMNS).contains(&names.len()).then(|| (unique_names(&names), list))
}

/// What the comments at the top of a log say.
pub(super) struct Directive {
    pub columns: Vec<String>,
    /// `None` until there is a row that shows it.
    pub delimiter: Option<u8>,
    /// The length of the comments.
    pub length: usize,
}

pub(super) fn read(bytes: &[u8], line_end: u8) -> Option<Directive> {
    let (mut at, mut found) = (0, None);
    while bytes.get(at) == Some(&b'#') {
        found = names_at(bytes, at, line_end).or(found);
        at = text::line(bytes, at, line_end).1;
    }
    let (columns, list) = found?;
    let row = &bytes[at..text::line(bytes, at, line_end).0];
    let delimiter = if list.contains(&b',') {
        b','
    } else if row.contains(&b'\t') {
        b'\t'
    } else {
        b' '
    };
    Some(Directive { columns, delimiter: (at < bytes.len()).then_some(delimiter), length: at })
}

/// The first line that names other fields than the layout has, and those. A server writes one when
/// its settings have changed.
pub(super) fn change(rows: &[u8], layout: &Layout) -> Option<(usize, Vec<String>)> {
    let line_end = layout.line_end();
    let rows = if layout.has_directives { &rows[..text::whole_lines(rows, line_end)] } else { &[] };
    memchr::memchr_iter(b'#', rows).filter(|&at| at == 0 || rows[at - 1] == line_end).find_map(
        |at| {
            let (names, _) = names_at(rows, at, line_end)?;
            (names != layout.columns).then_some((at, names))
        },
    )
}

impl Layout {
    /// How many bytes of `rows` have these columns.
    pub fn same_columns(&self, rows: &[u8]) -> usize {
        change(rows, self).map_or(rows.len(), |(at, _)| at)
    }
}
