//! What rows take once they are decoded. A value that a row lacks takes room too, so a little JSON
//! can become a great many values.

use super::column::{Column, Kind};
use crate::decode::{InputFormat, Layout, count_lines};

/// A chunk is cut so that it decodes to about this many values at most.
const CHUNK_CELLS: f64 = 2_000_000.0;

/// The most values that the items of one list column may become, in a block of this length.
pub(crate) fn most_cells(block_bytes: usize) -> usize {
    block_bytes.max(16_000_000)
}

/// How wide a table is.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct TableWidth {
    /// Its columns, with each nested field counted as one.
    pub leaves: usize,
    /// The most leaves that an item of a list or a map has.
    widest_item: usize,
}

impl TableWidth {
    pub(crate) fn of(columns: &[Column]) -> Self {
        let mut shape = Self::default();
        for column in columns {
            let inner = Self::of(column.children());
            shape.leaves += inner.leaves.max(1);
            let is_repeated = matches!(column.kind, Kind::List(_) | Kind::Map(_));
            shape.widest_item =
                shape.widest_item.max(if is_repeated { inner.leaves } else { inner.widest_item });
        }
        shape
    }

    /// How much of a chunk these records may fill once they are decoded. 1 is all of it.
    pub fn load(&self, records: &[u8], layout: &Layout) -> f64 {
        // Counting costs time, and a narrow table cannot be much larger than its text.
        if self.leaves <= 64 && self.widest_item <= 16 {
            return 0.0;
        }
        if layout.format != InputFormat::Json {
            return count_lines(records, layout.line_end()) as f64 * self.leaves as f64
                / CHUNK_CELLS;
        }
        // Each row starts with a brace, and each item of a list follows a comma or a bracket.
        let rows = memchr::memchr_iter(b'{', records).count();
        let items = if self.widest_item > 0 {
            memchr::memchr2_iter(b',', b'[', records).count()
        } else {
            0
        };
        (rows * self.leaves + items * self.widest_item) as f64 / CHUNK_CELLS
    }

    /// The length of as many of these whole records as fit one chunk, at least one, and their load.
    pub fn fitting(&self, mut records: &[u8], layout: &Layout) -> (usize, f64) {
        loop {
            let load = self.load(records, layout);
            let mut length = records.len();
            if load > 1.0 {
                length = layout.records_within(records, (length as f64 / load.max(1.5)) as usize);
            }
            if length == records.len() {
                return (length, load);
            }
            records = &records[..length];
        }
    }
}
