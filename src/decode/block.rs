//! Whole records in a buffer, and where they came from.

use std::cell::RefCell;
use std::io::{self, Read};
use std::sync::Arc;

/// Bytes that may be read, but mean nothing, after a buffer's last. Parsers read in fixed widths.
pub(crate) const PADDING: usize = 64;

/// Input bytes to a chunk: they and their columns stay in one core's cache.
pub(crate) const BLOCK_BYTES: usize = 512 << 10;

thread_local! {
    /// A buffer that this thread has used: its pages are mapped, and likely in the cache.
    static SPARE: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// Bytes that are followed by [`PADDING`].
#[derive(Default)]
pub(crate) struct Buffer {
    room: Vec<u8>,
    len: usize,
}

impl Buffer {
    /// An empty buffer, with the memory of the one that this thread last dropped.
    pub fn recycled() -> Self {
        Self { room: SPARE.take(), len: 0 }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.room[..self.len]
    }

    pub(crate) fn padded(&self) -> &[u8] {
        &self.room
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    fn spare(&mut self, count: usize) -> &mut [u8] {
        if self.room.len() < self.len + count + PADDING {
            self.room.resize(self.len + count + PADDING, 0);
        }
        &mut self.room[self.len..self.len + count]
    }

    pub fn extend(&mut self, bytes: &[u8]) {
        self.spare(bytes.len()).copy_from_slice(bytes);
        self.len += bytes.len();
    }

    /// Appends what one read of at most `count` bytes gives.
    pub fn read(&mut self, reader: &mut dyn Read, count: usize) -> io::Result<usize> {
        let read = reader.read(self.spare(count))?;
        self.len += read;
        Ok(read)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if (BLOCK_BYTES..4 * BLOCK_BYTES).contains(&self.room.len()) {
            // This fails only while the thread ends, when there is no use for a spare.
            let _ = SPARE.try_with(|spare| spare.replace(std::mem::take(&mut self.room)));
        }
    }
}

/// Records that follow each other in one file.
#[derive(Debug, Clone)]
pub(crate) struct Span {
    pub start: usize,
    pub end: usize,
    pub origin: Arc<str>,
    /// The line on which the first record starts.
    pub line: u64,
}

/// Whole records of one layout, from one file or several.
#[derive(Default)]
pub(crate) struct Block {
    pub buffer: Buffer,
    /// In the buffer's order.
    pub spans: Vec<Span>,
}

impl Block {
    /// Adds records as a span of their own.
    pub fn push(&mut self, records: &[u8], origin: Arc<str>, line: u64) {
        let start = self.buffer.len();
        self.buffer.extend(records);
        self.spans.push(Span { start, end: self.buffer.len(), origin, line });
        // So that no two spans start at one place, even if they are empty.
        self.buffer.extend(b"\n");
    }

    /// The index of the span that holds a position.
    pub(crate) fn span_at(&self, position: usize) -> usize {
        self.spans.partition_point(|span| span.start <= position) - 1
    }

    /// The span and the line of each of these positions. It is quickest if they ascend.
    pub(crate) fn lines(
        &self,
        positions: impl Iterator<Item = usize>,
        line_end: u8,
    ) -> impl Iterator<Item = (usize, u64)> {
        let (mut index, mut at, mut line) = (0, usize::MAX, 0);
        positions.map(move |position| {
            if position < at || position >= self.spans[index].end {
                index = self.span_at(position);
                (at, line) = (self.spans[index].start, self.spans[index].line);
            }
            line += count_lines(&self.buffer.bytes()[at..position], line_end);
            at = position;
            (index, line)
        })
    }
}

pub(crate) fn count_lines(bytes: &[u8], line_end: u8) -> u64 {
    memchr::memchr_iter(line_end, bytes).count() as u64
}
