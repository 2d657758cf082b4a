//! The rows and cells of a block, a cache-sized tile at a time.

use crate::Error;

pub(super) const TILE_BYTES: usize = 16 << 10;
pub(super) const TILE_CELLS: usize = 32 << 10;

/// A record that cannot be kept.
pub(crate) struct Fault {
    /// Where the record starts in its block.
    pub start: usize,
    pub column: Option<String>,
    pub reason: Error,
}

/// Some rows that all have the right number of fields.
pub(crate) struct Tile<'a> {
    /// Where each row starts.
    pub starts: &'a [u32],
    pub width: usize,
    pub fields: Fields<'a>,
    pub has_plain_quotes: bool,
}

pub(crate) enum Fields<'a> {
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
pub(crate) struct Leftovers {
    pub faults: Vec<Fault>,
    /// Rows with separators and no values.
    pub empty_rows: usize,
}
