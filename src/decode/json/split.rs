//! Splits a block of JSON into records, and those into cells.

use super::framing::{Framing, is_several_objects, next_value};
use super::grammar::{Flaw, MORE_FOLLOWS, TOO_DEEP};
use super::objects::{Refusal, Splitter};
use crate::Error;
use crate::decode::block::{Block, Span};
use crate::decode::layout::Layout;
use crate::decode::text;
use crate::decode::tile::{Fault, Fields, Leftovers, TILE_BYTES, TILE_CELLS, Tile};
use crate::decode::values::cells::{Cell, show};

/// With fewer rows to a tile, a wide table would spend its time going from column to column.
const MIN_TILE_ROWS: usize = 64;

/// The range of each record of a block.
pub(crate) struct Records<'a> {
    bytes: &'a [u8],
    layout: &'a Layout,
    spans: std::slice::Iter<'a, Span>,
    /// What is left of the current span.
    rest: Cell,
    /// Up to here, the span is read value by value and not line by line.
    values_end: usize,
}

impl<'a> Records<'a> {
    pub fn new(block: &'a Block, layout: &'a Layout) -> Self {
        let (bytes, spans) = (block.buffer.bytes(), block.spans.iter());
        Self { bytes, layout, spans, rest: (0, 0), values_end: 0 }
    }

    /// If the last record has this flaw only because it is a line of several objects, makes those
    /// the next records. Looking for that in every line would slow all others.
    pub fn take_apart(&mut self, (start, end): Cell, flaw: Flaw) -> bool {
        let is_line = !self.layout.messages && self.values_end < end;
        if flaw != MORE_FOLLOWS || !is_line || !is_several_objects(&self.bytes[start..end]) {
            return false;
        }
        (self.rest.0, self.values_end) = (start, end);
        true
    }

    /// The end of the record that starts at `start`, in a span that ends with `bytes`.
    pub fn end_of(bytes: &[u8], start: usize, layout: &Layout) -> (usize, usize) {
        let value = |bytes| next_value(bytes, start).map_or((start, start), |(_, end)| (end, end));
        if layout.framing != Framing::Lines {
            return value(bytes);
        }
        let (end, next) = text::line(bytes, start, layout.line_end());
        if is_several_objects(&bytes[start..end]) { value(&bytes[..end]) } else { (end, next) }
    }
}

impl Iterator for Records<'_> {
    type Item = Cell;

    #[inline]
    fn next(&mut self) -> Option<Cell> {
        loop {
            let (start, end) = self.rest;
            if start < self.values_end {
                let value = next_value(&self.bytes[..self.values_end], start);
                self.rest.0 = value.map_or(self.values_end, |(_, end)| end);
                if value.is_some() {
                    return value;
                }
            } else if start < end {
                let (line_end, next) =
                    text::line(&self.bytes[..end], start, self.layout.line_end());
                self.rest.0 = next;
                if !self.bytes[start..line_end].trim_ascii().is_empty() {
                    return Some((start, line_end));
                }
            } else {
                let span = self.spans.next()?;
                if self.layout.messages {
                    return Some((span.start, span.end));
                }
                self.rest = (span.start, span.end);
                self.values_end = if self.layout.framing == Framing::Lines { 0 } else { span.end };
            }
        }
    }
}

/// Gives `each` the rows of a block, with one field for each of the splitter's `width` columns.
pub(crate) fn split(
    block: &Block,
    layout: &Layout,
    (splitter, width): (&mut Splitter, usize),
    refuse: impl Fn(Refusal, Cell) -> (Option<String>, Error),
    each: &mut dyn FnMut(&Tile),
) -> Leftovers {
    let (bytes, width) = (block.buffer.padded(), width.max(1));
    let (mut starts, mut ranges) = (Vec::<u32>::new(), Vec::new());
    let (mut leftovers, mut records) = (Leftovers::default(), Records::new(block, layout));
    let (mut last, mut has_more) = (0, true);
    while has_more {
        has_more = false;
        while let Some(record) = records.next() {
            let kept = ranges.len();
            ranges.resize(kept + width, (0, 0));
            if let Err(refusal) = splitter.split(bytes, record, &mut ranges[kept..]) {
                ranges.truncate(kept);
                if !matches!(refusal, Refusal::Malformed(flaw) if records.take_apart(record, flaw))
                {
                    let (column, reason) = refuse(refusal, record);
                    leftovers.faults.push(Fault { start: record.0, column, reason });
                }
                continue;
            }
            starts.push(record.0 as u32);
            last = record.1;
            let is_large = ranges.len() >= TILE_CELLS && starts.len() >= MIN_TILE_ROWS;
            if is_large || last - starts[0] as usize >= 2 * TILE_BYTES {
                has_more = true;
                break;
            }
        }
        let Some(&first) = starts.first() else { break };
        let has_plain_quotes = memchr::memchr(b'\\', &bytes[first as usize..last]).is_none();
        each(&Tile { starts: &starts, width, fields: Fields::Ranges(&ranges), has_plain_quotes });
        starts.clear();
        ranges.clear();
    }
    leftovers
}

/// The error for a record that has this flaw.
pub(crate) fn malformed(flaw: Flaw, text: &[u8]) -> Error {
    let error = Error::bad_input(format!("{} is not a JSON object: {flaw}", show(text)));
    match flaw {
        TOO_DEEP => error,
        _ => error.with_help(
            "each row must be one whole object; to keep the lines as they are, give --input-format text",
        ),
    }
}
