//! Plain text: one row for each line.

use super::InputOptions;
use super::block::{Block, Span};
use super::layout::Layout;
use super::schema::declared;
use super::tile::{Fields, Leftovers, Tile};
use crate::{Error, Result};

/// The name of the only column.
pub(super) fn column(options: &InputOptions) -> Result<String> {
    match declared::columns(options)?.as_slice() {
        [] => Ok("line".into()),
        [only] => Ok(only.name.clone()),
        _ => Err(Error::bad_config("text has one column, but --schema names several")
            .with_help("for separated values, give --input-format csv")),
    }
}

/// The end of the text of the line at `start`, and the start of the next.
pub(super) fn line(bytes: &[u8], start: usize, line_end: u8) -> (usize, usize) {
    let end = memchr::memchr(line_end, &bytes[start..]).map_or(bytes.len(), |n| start + n);
    (end - usize::from(end > start && bytes[end - 1] == b'\r'), (end + 1).min(bytes.len()))
}

/// The length of the lines that have their line ends.
pub(super) fn whole_lines(bytes: &[u8], line_end: u8) -> usize {
    memchr::memrchr(line_end, bytes).map_or(0, |at| at + 1)
}

/// Gives `each` the lines of a block, as rows of one field.
pub(super) fn split(block: &Block, layout: &Layout, each: &mut dyn FnMut(&Tile)) -> Leftovers {
    let (mut starts, mut ends) = (Vec::new(), Vec::new());
    for &Span { start, end, .. } in &block.spans {
        let mut at = start;
        while at < end || (layout.messages && starts.last() != Some(&(start as u32))) {
            let (text_end, next) = layout.record_end(&block.buffer.bytes()[..end], at);
            starts.push(at as u32);
            ends.push(text_end as u32);
            at = next;
        }
    }
    each(&Tile { starts: &starts, width: 1, fields: Fields::Ends(&ends), has_plain_quotes: false });
    Leftovers::default()
}
