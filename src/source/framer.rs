//! Cuts one file's text into blocks of whole records. This is the part that runs on one thread.

use std::io::ErrorKind;
use std::ops::Range;
use std::sync::Arc;

use super::content::Reader;
use crate::decode::{
    Block, Head, InputFormat, InputOptions, Layout, MAX_RECORD_BYTES, Notices, Span, count_lines,
    sniff,
};
use crate::{Error, Result};

/// Works out layouts. It remembers the last, since files mostly start alike.
pub(super) struct Sniffer {
    pub options: Arc<InputOptions>,
    pub notices: Arc<Notices>,
    last: Option<(Option<InputFormat>, Vec<u8>, Arc<Layout>)>,
}

impl Sniffer {
    pub fn new(options: Arc<InputOptions>, notices: Arc<Notices>) -> Self {
        Self { options, notices, last: None }
    }

    /// The layout, and the length of what comes before the first row.
    fn head(
        &mut self,
        framer: &Framer,
        bytes: &[u8],
        is_all: bool,
    ) -> Result<Option<(Arc<Layout>, usize)>> {
        if let Some((format, head, layout)) = &self.last
            && *format == framer.format
            && bytes.strip_prefix(&head[..]).is_some_and(|rows| layout.suits(rows))
        {
            return Ok(Some((layout.clone(), head.len())));
        }
        let place = |error: Error| {
            let has_line = error.message().starts_with("line ");
            let message =
                format!("{}{} {}", framer.origin, if has_line { "" } else { ":" }, error.message());
            error.help().into_iter().fold(Error::new(error.kind(), message), Error::with_help)
        };
        let head = sniff(bytes, is_all, framer.format, &self.options).map_err(place)?;
        Ok(head.map(|head| {
            let tells_all = bytes[..head.length].ends_with(b"\n") && !self.options.no_header;
            let Head { layout, length, notices } = head;
            notices.into_iter().for_each(|n| self.notices.give_about(Some(&framer.origin), n));
            let layout = Arc::new(layout);
            self.last =
                tells_all.then(|| (framer.format, bytes[..length].to_vec(), layout.clone()));
            (layout, length)
        }))
    }
}

/// What one call of [`Framer::cut`] took from the file.
pub(super) struct Cut {
    /// Its bytes in the block's buffer, with any header.
    pub bytes: Range<usize>,
    /// Where its rows start.
    pub rows: usize,
    /// Whether the file has no more for now.
    pub is_drained: bool,
}

pub(super) struct Framer {
    reader: Reader,
    origin: Arc<str>,
    format: Option<InputFormat>,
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
        }
    }

    /// Adds about `wanted` bytes of records to a block, unless it has those of another `layout`.
    pub fn cut(
        &mut self,
        block: &mut Block,
        layout: Option<&Arc<Layout>>,
        mut wanted: usize,
        sniffer: &mut Sniffer,
    ) -> Result<Option<Cut>> {
        let start = block.buffer.len();
        block.buffer.extend(&self.rest);
        self.rest.clear();
        let (found, head, (end, lines), is_drained) = loop {
            let is_drained = self.fill(block, start + wanted)?;
            let (bytes, is_all) = (
                &block.buffer.bytes()[start..],
                self.has_ended && (self.is_complete || self.is_compressed),
            );
            let found = match &self.layout {
                Some(layout) => Some((layout.clone(), self.late_line_end(bytes))),
                None => sniffer.head(self, bytes, is_all)?,
            };
            let (head, (length, lines)) = match &found {
                Some((layout, head)) => (*head, layout.whole_records(&bytes[*head..], is_all)),
                None => (if is_all { bytes.len() } else { 0 }, (0, 0)),
            };
            let end = head + length;
            if end > head || is_drained {
                break (found.map(|found| found.0), head, (end, lines), is_drained);
            }
            if bytes.len() - head > MAX_RECORD_BYTES {
                // With no whole row, it is still open whether the file starts with a header.
                let so_far = || sniff(&bytes[..1 << 20], true, self.format, &sniffer.options);
                let head = found.map_or_else(|| Some(so_far().ok()??.length), |_| Some(head));
                let line = self.lines + count_lines(&bytes[..head.unwrap_or(0)], b'\n') + 1;
                let message = "a record is longer than the limit of 128 MiB";
                return Err(Error::bad_input(format!("{} line {line}: {message}", self.origin))
                    .with_help(
                        "look there for a quote that is never closed, and check --input-format",
                    ));
            }
            wanted = (bytes.len() * 2).clamp(1, head + MAX_RECORD_BYTES + 2);
        };
        let fits = layout.zip(found.as_ref()).is_none_or(|(a, b)| Arc::ptr_eq(a, b) || a == b);
        let (bytes, end) = (&block.buffer.bytes()[start..], if fits { end } else { 0 });
        self.rest.extend_from_slice(&bytes[end..]);
        if let Some(found) = found.filter(|_| end > 0) {
            self.lines += count_lines(&bytes[..head], found.line_end());
            if end > head {
                let (origin, line) = (self.origin.clone(), self.lines + 1);
                block.spans.push(Span { start: start + head, end: start + end, origin, line });
            }
            self.lines += lines;
            self.has_open_line = bytes[end - 1] != found.line_end();
            self.layout = Some(found);
        }
        block.buffer.truncate(start + end);
        Ok(fits.then_some(Cut { bytes: start..start + end, rows: start + head, is_drained }))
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
            match block.buffer.read(&mut self.reader, length - block.buffer.len()) {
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
