//! Readers that go through a row group once, on behalf of all its chunks.
//!
//! A reader of its own lets each chunk be decoded beside the others, but must pass all rows before
//! it. That is cheap only while the chunks are few, and the pages say how many rows they have.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use arrow::array::RecordBatch;
use parking_lot::Mutex;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;

use crate::Result;

const MAX_SCANS: usize = 4;
/// The most batches that wait for their chunks.
const MAX_EARLY: usize = 16;

struct ParquetScan {
    fields: Vec<usize>,
    /// The rows of the file that the reader has yet to give.
    rows: Range<u64>,
    reader: ParquetRecordBatchReader,
    /// Batches that were passed on the way to a later one, by their first rows.
    early: BTreeMap<u64, RecordBatch>,
}

#[derive(Default)]
pub(super) struct Scans(Mutex<VecDeque<ParquetScan>>);

impl Scans {
    /// Some fields of the chunk that starts `rest`, which is the rest of its row group. `open` gives a
    /// reader of those rows, a chunk at a time. `None` if the scan has passed that chunk.
    pub fn read(
        &self,
        fields: &[usize],
        rest: Range<u64>,
        open: impl FnOnce() -> Result<ParquetRecordBatchReader>,
    ) -> Result<Option<RecordBatch>> {
        let mut scans = self.0.lock();
        let index =
            scans.iter().position(|scan| scan.fields == fields && scan.rows.end == rest.end);
        let mut scan = match index.and_then(|index| scans.remove(index)) {
            Some(scan) => scan,
            None => ParquetScan {
                fields: fields.into(),
                rows: rest.clone(),
                reader: open()?,
                early: BTreeMap::new(),
            },
        };
        while scan.rows.start <= rest.start
            && let Some(batch) = scan.reader.next().transpose()?
        {
            let first = scan.rows.start;
            scan.rows.start += batch.num_rows() as u64;
            scan.early.insert(first, batch);
            if scan.early.len() > MAX_EARLY {
                scan.early.pop_first();
            }
        }
        let batch = scan.early.remove(&rest.start);
        if !scan.rows.is_empty() || !scan.early.is_empty() {
            scans.push_front(scan);
            scans.truncate(MAX_SCANS);
        }
        Ok(batch)
    }
}
