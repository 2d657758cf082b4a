//! Splits a block of separated values into rows and cells.

use std::cell::RefCell;

use super::open_quote;
use super::scan::scan;
use crate::Error;
use crate::decode::block::{Block, Span};
use crate::decode::layout::Layout;
use crate::decode::tile::{Fault, Fields, Leftovers, TILE_BYTES, TILE_CELLS, Tile};
use crate::decode::values::cells::show;

thread_local! {
    static SEPARATORS: RefCell<Vec<u32>> = const { RefCell::new(Vec::new()) };
}

/// Gives `each` the rows of a block of CSV.
pub(crate) fn split(block: &Block, layout: &Layout, each: &mut dyn FnMut(&Tile)) -> Leftovers {
    let width = layout.width();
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
        let has_escape = |escape| memchr::memchr(escape, &bytes[range.0..range.1]).is_some();
        if dialect.escape.is_some_and(has_escape) {
            return None;
        }
        let comment = dialect.comment.unwrap_or(0);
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
            if first <= b' ' || first == dialect.delimiter || first == comment {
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
        let (mut count, mut has_unnamed_value, mut has_backslash_quote) = (0, false, false);
        let record = dialect.record(bytes, start, |from, to| {
            count += 1;
            has_backslash_quote |= dialect.is_broken_by_backslash(&bytes[from..to]);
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
        } else if has_backslash_quote {
            Error::bad_input(format!("{} has a backslash before a quote in a field", show(text)))
                .with_help("if backslashes escape this file's quotes, give --escape '\\'")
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
