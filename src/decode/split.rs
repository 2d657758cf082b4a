//! Splits a block into rows and cells, a cache-sized tile at a time.

use std::cell::RefCell;

use super::block::{Block, Span};
use super::cells::{Cell, show};
use super::json::{Flaw, TOO_DEEP};
use super::layout::Layout;
use super::objects::{Refusal, Splitter};
use super::scan::scan;
use super::{InputFormat, open_quote};
use crate::Error;

const TILE_BYTES: usize = 16 << 10;
const TILE_CELLS: usize = 32 << 10;

thread_local! {
    static SEPARATORS: RefCell<Vec<u32>> = const { RefCell::new(Vec::new()) };
}

/// A record that cannot be kept.
pub(super) struct Fault {
    /// Where the record starts in its block.
    pub start: usize,
    pub column: Option<String>,
    pub reason: Error,
}

/// Some rows that all have the right number of fields.
pub(super) struct Tile<'a> {
    /// Where each row starts.
    pub starts: &'a [u32],
    width: usize,
    fields: Fields<'a>,
    pub has_plain_quotes: bool,
}

enum Fields<'a> {
    /// Where each field ends, row by row. The next starts one byte later.
    Ends(&'a [u32]),
    Ranges(&'a [(u32, u32)]),
}

impl Tile<'_> {
    /// Replaces `cells` with one field of each row.
    pub fn field(&self, index: usize, cells: &mut Vec<(u32, u32)>) {
        // With this known, the loops need no check.
        assert!(index < self.width);
        cells.clear();
        match self.fields {
            Fields::Ranges(all) => cells.extend(all.chunks_exact(self.width).map(|row| row[index])),
            Fields::Ends(all) => {
                let rows = all.chunks_exact(self.width);
                match index {
                    0 => cells.extend(rows.zip(self.starts).map(|(row, &start)| (start, row[0]))),
                    _ => cells.extend(rows.map(|row| {
                        // As one number, the two ends take one load and one store.
                        let pair = (u64::from(row[index]) << 32 | u64::from(row[index - 1])) + 1;
                        (pair as u32, (pair >> 32) as u32)
                    })),
                }
            }
        }
    }
}

/// What a block holds apart from its good rows.
#[derive(Default)]
pub(super) struct Leftovers {
    pub faults: Vec<Fault>,
    /// Rows with separators and no values.
    pub empty_rows: usize,
}

/// Gives `each` the rows of a block of CSV.
pub(super) fn split_csv(block: &Block, layout: &Layout, each: &mut dyn FnMut(&Tile)) -> Leftovers {
    let width = layout.columns.len() + layout.empty_columns;
    let mut rows = CsvRows { block, layout, width, starts: Vec::new(), ends: Vec::new() };
    let (mut leftovers, mut separators) = (Leftovers::default(), SEPARATORS.take());
    let tile_bytes = (width * 1024).clamp(TILE_BYTES, 8 * TILE_BYTES);
    for span in &block.spans {
        let mut at = span.start;
        while at < span.end {
            let limit = span.end.min(at + tile_bytes);
            if !layout.messages && !layout.padded && span.end - at > 256 {
                rows.flush(each);
                if let Some(next) = rows.regular((at, limit), &mut separators, each) {
                    at = next;
                    continue;
                }
            }
            while at < limit {
                at = rows.irregular(span, at, &mut leftovers);
            }
        }
        if rows.ends.len() > TILE_CELLS {
            rows.flush(each);
        }
    }
    rows.flush(each);
    SEPARATORS.set(separators);
    leftovers
}

struct CsvRows<'a> {
    block: &'a Block,
    layout: &'a Layout,
    width: usize,
    starts: Vec<u32>,
    ends: Vec<u32>,
}

impl CsvRows<'_> {
    fn flush(&mut self, each: &mut dyn FnMut(&Tile)) {
        if !self.starts.is_empty() {
            let fields = Fields::Ends(&self.ends);
            each(&Tile {
                starts: &self.starts,
                width: self.width,
                fields,
                has_plain_quotes: false,
            });
        }
        self.starts.clear();
        self.ends.clear();
    }

    /// Takes the whole rows in `range` by the vector scan, if nothing about them is unusual.
    fn regular(
        &mut self,
        range: (usize, usize),
        ends: &mut Vec<u32>,
        each: &mut dyn FnMut(&Tile),
    ) -> Option<usize> {
        let (bytes, dialect, width) =
            (self.block.buffer.padded(), self.layout.dialect(), self.width);
        let found = scan(bytes, range, dialect, ends);
        if found.has_strays || found.line_ends == 0 || found.line_ends * width > found.separators {
            return None;
        }
        let ends = &mut ends[..found.line_ends * width];
        let (named, mut next, mut is_regular) = (self.layout.columns.len(), range.0 as u32, true);
        self.starts.extend(ends.chunks_exact_mut(width).map(|row| {
            let (start, end) = (next, row[width - 1]);
            next = end + 1;
            // If every row ends in a line end, there is none left for the middle of a row.
            is_regular &= bytes[end as usize] == dialect.line_end;
            row[width - 1] -= u32::from(end > start && bytes[end as usize - 1] == b'\r');
            is_regular &= row[width - 1] - row[named - 1] == (width - named) as u32;
            let first = bytes[start as usize];
            if first <= b' ' || first == dialect.delimiter {
                is_regular &= !dialect.is_blank(&bytes[start as usize..end as usize]);
            }
            start
        }));
        if is_regular {
            let (fields, has_plain_quotes) = (Fields::Ends(ends), !found.has_escapes);
            each(&Tile { starts: &self.starts, width, fields, has_plain_quotes });
        }
        self.starts.clear();
        is_regular.then_some(next as usize)
    }

    /// Takes the record at `start`, whatever it is like, and returns the start of the next.
    fn irregular(&mut self, span: &Span, start: usize, leftovers: &mut Leftovers) -> usize {
        let (bytes, dialect) = (&self.block.buffer.bytes()[..span.end], self.layout.dialect());
        let (kept, named) = (self.ends.len(), self.layout.columns.len());
        let (mut count, mut has_unnamed_value) = (0, false);
        let record = dialect.record(bytes, start, |from, to| {
            count += 1;
            if count <= self.width {
                self.ends.push(to as u32);
                has_unnamed_value |=
                    count > named && !dialect.unquote(&bytes[from..to]).0.trim_ascii().is_empty();
            }
        });
        let text = &bytes[start..record.end];
        let next = if self.layout.messages { span.end } else { record.next };
        let reason = if record.has_open_quote {
            open_quote()
        } else if !bytes[record.next..next].trim_ascii().is_empty() {
            Error::bad_input("the message has several records")
        } else if !self.layout.messages && dialect.is_blank(text) {
            leftovers.empty_rows += usize::from(count > 1);
            self.ends.truncate(kept);
            return next;
        } else if !(named..=self.width).contains(&count) {
            let found = format!("{count} field{}", if count == 1 { "" } else { "s" });
            Error::bad_input(format!("expected {named} fields but found {found} in {}", show(text)))
                .with_help("check its quotes, or try --delimiter, --skip-rows or --decimal-comma")
        } else if has_unnamed_value {
            Error::bad_input(format!("{} has a value in a column with no name", show(text)))
                .with_help("name the column in the header")
        } else {
            self.ends.resize(kept + self.width, record.end as u32);
            self.starts.push(start as u32);
            return next;
        };
        self.ends.truncate(kept);
        leftovers.faults.push(Fault { start, column: None, reason });
        next
    }
}

/// The range of each record of a block of JSON or text.
pub(super) fn lines<'a>(block: &'a Block, layout: &'a Layout) -> impl Iterator<Item = Cell> + 'a {
    let keeps_blanks = layout.format == InputFormat::Text || layout.messages;
    let bytes = block.buffer.bytes();
    let of_span = move |span: &'a Span| {
        let mut at = Some(span.start).filter(|&start| start < span.end || layout.messages);
        std::iter::from_fn(move || {
            let start = at?;
            let (end, next) = layout.record_end(&bytes[..span.end], start);
            at = Some(next).filter(|&next| next < span.end);
            Some((start, end))
        })
    };
    let is_kept =
        move |&(start, end): &Cell| keeps_blanks || !bytes[start..end].trim_ascii().is_empty();
    block.spans.iter().flat_map(of_span).filter(is_kept)
}

/// Gives `each` the lines of a block of text, as rows of one field.
pub(super) fn split_text(block: &Block, layout: &Layout, each: &mut dyn FnMut(&Tile)) -> Leftovers {
    let (starts, ends): (Vec<_>, Vec<_>) =
        lines(block, layout).map(|(start, end)| (start as u32, end as u32)).unzip();
    each(&Tile { starts: &starts, width: 1, fields: Fields::Ends(&ends), has_plain_quotes: false });
    Leftovers::default()
}

/// Gives `each` the rows of a block of JSON, with one field for each of the splitter's `width` columns.
pub(super) fn split_json(
    block: &Block,
    layout: &Layout,
    (splitter, width): (&mut Splitter, usize),
    refuse: impl Fn(Refusal, Cell) -> (Option<String>, Error),
    each: &mut dyn FnMut(&Tile),
) -> Leftovers {
    let (bytes, width) = (block.buffer.padded(), width.max(1));
    let (mut starts, mut ranges) = (Vec::new(), Vec::new());
    let (mut leftovers, mut lines) = (Leftovers::default(), lines(block, layout).peekable());
    while let Some(&(first, _)) = lines.peek() {
        let mut last = first;
        while let Some(line) =
            lines.next_if(|_| last - first < 2 * TILE_BYTES && ranges.len() < TILE_CELLS)
        {
            let kept = ranges.len();
            ranges.resize(kept + width, (0, 0));
            last = line.1;
            match splitter.split(bytes, line, &mut ranges[kept..]) {
                Ok(()) => starts.push(line.0 as u32),
                Err(refusal) => {
                    ranges.truncate(kept);
                    let (column, reason) = refuse(refusal, line);
                    leftovers.faults.push(Fault { start: line.0, column, reason });
                }
            }
        }
        let has_plain_quotes = memchr::memchr(b'\\', &bytes[first..last]).is_none();
        each(&Tile { starts: &starts, width, fields: Fields::Ranges(&ranges), has_plain_quotes });
        starts.clear();
        ranges.clear();
    }
    leftovers
}

pub(super) fn malformed_json(flaw: Flaw, text: &[u8]) -> Error {
    let error = Error::bad_input(format!("{} is not a JSON object: {flaw}", show(text)));
    match text.trim_ascii_start() {
        _ if flaw == TOO_DEEP => error,
        [b'[', ..] => error.with_help(
            "JSON Lines has one object on each line; jq -c '.[]' makes that from an array",
        ),
        _ => error.with_help("JSON Lines has one whole object on each line; jq -c . makes that"),
    }
}
