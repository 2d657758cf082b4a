//! Cuts one file's text into blocks of whole records. This is the part that runs on one thread.

use std::collections::VecDeque;
use std::io::{ErrorKind, Read};
use std::ops::Range;
use std::sync::Arc;

use super::content::Reader;
use super::sniffer::Sniffer;
use crate::decode::{
    Block, InputFormat, Layout, MAX_RECORD_BYTES, Reach, Settled, Span, count_lines, sniff,
};
use crate::{Error, Result};

/// How far past rows that read in two ways the framer looks for one that tells which is right.
const LOOK_AHEAD_BYTES: usize = 16 << 20;

/// What one call of [`Framer::cut`] took from the file.
pub(super) struct Framed {
    /// Its bytes in the block's buffer, with any header.
    pub bytes: Range<usize>,
    /// Where its rows start.
    pub rows: usize,
    /// Whether the file has no more for now.
    pub is_drained: bool,
    /// How much of a chunk its rows may fill once they are decoded. 1 is all of it.
    pub load: f64,
}

/// The whole records at the start of what has been read.
struct WholeRecords {
    /// Absent if there is too little to tell, or the file is blank.
    layout: Option<Arc<Layout>>,
    /// Where they start and end.
    rows: Range<usize>,
    lines: u64,
    reach: Reach,
    has_looked_ahead: bool,
}

pub(super) struct Framer {
    reader: Reader,
    origin: Arc<str>,
    format: Option<InputFormat>,
    /// How many of the folders above the file may give it columns.
    pub folder_levels: usize,
    /// Absent until the start of the file has been read.
    pub layout: Option<Arc<Layout>>,
    /// Line ends so far.
    pub lines: u64,
    /// Whether the last record that was taken had no line end.
    pub has_open_line: bool,
    /// Whether the reader's end is the end of a record. If not, a writer may be in the middle of one.
    pub is_complete: bool,
    /// A compressed file shows by itself whether it is complete.
    pub is_compressed: bool,
    pub has_ended: bool,
    /// Bytes that were read but not taken.
    pub rest: Vec<u8>,
    /// Bytes that were put back, and come before the reader's.
    ahead: VecDeque<u8>,
    /// Whether a JSON array has been read that is not closed yet.
    is_in_array: bool,
}

impl Framer {
    pub fn new(reader: Reader, origin: Arc<str>, format: Option<InputFormat>) -> Self {
        Self {
            reader,
            origin,
            format,
            layout: None,
            lines: 0,
            has_open_line: false,
            is_complete: true,
            is_compressed: false,
            has_ended: false,
            rest: Vec::new(),
            ahead: VecDeque::new(),
            is_in_array: false,
            folder_levels: 0,
        }
    }

    /// Adds about `wanted` bytes of records to a block, unless it has those of another `layout`.
    pub fn cut(
        &mut self,
        block: &mut Block,
        layout: Option<&Arc<Layout>>,
        wanted: usize,
        sniffer: &mut Sniffer,
    ) -> Result<Option<Framed>> {
        let start = block.buffer.len();
        block.buffer.extend(&self.rest);
        self.rest.clear();
        let WholeRecords { layout: found, rows, mut lines, reach, has_looked_ahead } =
            self.find_records(block, start, wanted, sniffer)?;
        let bytes = &block.buffer.bytes()[start..];
        let (mut end, mut load) = (rows.end, 0.0);
        if let Some(found) = &found {
            if layout.is_some_and(|layout| !Arc::ptr_eq(layout, found) && !layout.reads_like(found))
            {
                self.put_back(bytes);
                block.buffer.truncate(start);
                return Ok(None);
            }
            let records = &bytes[rows.clone()];
            let records = &records[..found.same_columns(records)];
            let length =
                found.records_within(records, if has_looked_ahead { wanted } else { usize::MAX });
            let (length, share) = sniffer.shape.fitting(&records[..length], found);
            (end, load) = (rows.start + length, share);
            if end < rows.end {
                lines = count_lines(&records[..length], found.line_end());
            }
        }
        let is_drained = end == rows.end && matches!(reach, Reach::Pause | Reach::End);
        if end < rows.end {
            self.put_back(&bytes[end..]);
        } else {
            self.rest.extend_from_slice(&bytes[end..]);
        }
        if let Some(found) = found.filter(|_| end > 0) {
            self.lines += count_lines(&bytes[..rows.start], found.line_end());
            if end > rows.start {
                let (origin, line) = (self.origin.clone(), self.lines + 1);
                block.spans.push(Span {
                    start: start + rows.start,
                    end: start + end,
                    origin,
                    line,
                });
            }
            self.lines += lines;
            self.has_open_line = found.has_lines() && bytes[end - 1] != found.line_end();
            if let Some(&last) = bytes[rows.start..end].trim_ascii_end().last() {
                self.is_in_array = found.is_array() && last != b']';
            }
            self.layout = Some(found);
        }
        if is_drained && reach == Reach::End && self.is_in_array {
            return Err(Error::bad_input(format!(
                "{}: its JSON array is never closed",
                self.origin
            ))
            .with_help("the file is cut short; copy or make it again"));
        }
        block.buffer.truncate(start + end);
        Ok(Some(Framed { bytes: start..start + end, rows: start + rows.start, is_drained, load }))
    }

    /// Reads on until the buffer, from `start`, has whole records that read in only one way.
    fn find_records(
        &mut self,
        block: &mut Block,
        start: usize,
        mut wanted: usize,
        sniffer: &mut Sniffer,
    ) -> Result<WholeRecords> {
        let mut has_looked_ahead = false;
        loop {
            let is_drained = self.fill(block, start + wanted)?;
            let bytes = &block.buffer.bytes()[start..];
            let reach = match is_drained {
                true if self.has_ended && (self.is_complete || self.is_compressed) => Reach::End,
                true => Reach::Pause,
                false if bytes.len() >= LOOK_AHEAD_BYTES => Reach::Limit,
                false => Reach::More,
            };
            let is_all = reach == Reach::End;
            let head = match &self.layout {
                Some(layout) => Some((layout.clone(), self.late_line_end(bytes))),
                None => {
                    sniffer.head((&self.origin, self.folder_levels), self.format, bytes, is_all)?
                }
            };
            let blank = if is_all { bytes.len() } else { 0 };
            let mut found = WholeRecords {
                layout: None,
                rows: blank..blank,
                lines: 0,
                reach,
                has_looked_ahead,
            };
            if let Some((mut layout, head)) = head {
                match layout.settle(&bytes[head..], reach, &sniffer.options)? {
                    Settled::Unchanged => {}
                    Settled::Changed(settled, notice) => {
                        if let Some(notice) = notice {
                            sniffer.notices.give_about(Some(&self.origin), notice);
                        }
                        layout = settled.into();
                    }
                    Settled::Doubtful { .. } if reach == Reach::More => {
                        (wanted, has_looked_ahead) = (LOOK_AHEAD_BYTES.min(bytes.len() * 8), true);
                        continue;
                    }
                    Settled::Doubtful { lines, error } => {
                        let line =
                            self.lines + count_lines(&bytes[..head], layout.line_end()) + lines + 1;
                        return Err(error.context(format_args!("{} line {line}", self.origin)));
                    }
                }
                let (length, lines) = layout.whole_records(&bytes[head..], is_all);
                (found.layout, found.rows, found.lines) =
                    (Some(layout), head..head + length, lines);
            }
            if !found.rows.is_empty() || is_drained {
                return Ok(found);
            }
            let head = found.rows.start;
            if bytes.len() - head > MAX_RECORD_BYTES {
                // With no whole row, it is still open whether the file starts with a header.
                let so_far = || sniff(&bytes[..1 << 20], true, self.format, &sniffer.options);
                let head =
                    found.layout.map_or_else(|| Some(so_far().ok()??.length), |_| Some(head));
                let line = self.lines + count_lines(&bytes[..head.unwrap_or(0)], b'\n') + 1;
                let message = "a record is longer than the limit of 128 MiB";
                return Err(Error::bad_input(format!("{} line {line}: {message}", self.origin))
                    .with_help(
                        "look there for a quote that is never closed, and check --input-format",
                    ));
            }
            wanted = (bytes.len() * 2).clamp(1, head + MAX_RECORD_BYTES + 2);
        }
    }

    /// Makes these bytes the next to be read.
    fn put_back(&mut self, bytes: &[u8]) {
        self.ahead.extend(bytes);
        self.ahead.rotate_right(bytes.len());
        self.has_ended = false;
    }

    /// The length of the line end that a record which was taken without one has since been given.
    fn late_line_end(&self, bytes: &[u8]) -> usize {
        match bytes {
            [b'\r', b'\n', ..] if self.has_open_line => 2,
            [b'\r' | b'\n', ..] if self.has_open_line => 1,
            _ => 0,
        }
    }

    /// Reads until the buffer has `length` bytes. Returns whether the reader ran out first.
    fn fill(&mut self, block: &mut Block, length: usize) -> Result<bool> {
        while block.buffer.len() < length && !self.has_ended {
            let reader: &mut dyn Read =
                if self.ahead.is_empty() { &mut self.reader } else { &mut self.ahead };
            match block.buffer.read(reader, length - block.buffer.len()) {
                Ok(count) => self.has_ended = count == 0,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(true),
                // A compressed file that is still being written.
                Err(error) if error.kind() == ErrorKind::UnexpectedEof && !self.is_complete => {
                    return Ok(true);
                }
                Err(error) => return Err(Error::from(error).context(&self.origin)),
            }
        }
        Ok(self.has_ended)
    }
}
