//! Records on their way to a job: first they teach the columns, then they become chunks.

use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use parking_lot::Mutex;

use super::{BadRow, Chunk, Decoded, Place};
use crate::Result;
use crate::decode::{
    Block, Decoder, InputOptions, InputSchema, Layout, Notices, ParquetFile, TableWidth,
    count_lines, full_schema, metadata_fields,
};

/// Records that share a layout.
pub(super) struct Part {
    pub block: Block,
    pub layout: Arc<Layout>,
}

/// What one chunk will hold.
pub(super) enum RawChunk {
    Text(Vec<Part>),
    Parquet(Arc<ParquetFile>, Range<u64>),
}

impl RawChunk {
    /// Whether it may decode to far more than a chunk should hold.
    pub fn is_too_much(&self, shape: TableWidth) -> bool {
        let Self::Text(parts) = self else { return false };
        parts.iter().any(|part| shape.load(part.block.buffer.bytes(), &part.layout) > 2.0)
    }

    /// Takes away the records of a single span that do not fit one chunk.
    pub fn split_off_excess(&mut self, shape: TableWidth) -> Option<Self> {
        let Self::Text(parts) = self else { return None };
        let [Part { block, layout }] = &mut parts[..] else { return None };
        let [span] = &mut block.spans[..] else { return None };
        let records = &block.buffer.bytes()[span.start..span.end];
        let (kept, excess) = records.split_at(shape.fitting(records, layout).0);
        if excess.is_empty() {
            return None;
        }
        let mut rest = Block::default();
        rest.push(excess, span.origin.clone(), span.line + count_lines(kept, layout.line_end()));
        span.end -= excess.len();
        Some(Self::Text(vec![Part { block: rest, layout: layout.clone() }]))
    }

    /// Whether the table needs wider types or more columns for this.
    fn outgrows(&self, table: &Arc<InputSchema>) -> bool {
        let unsettled = table.unsettled();
        let outgrows = |part: &Part| {
            let decode =
                || Decoder::new(table.clone(), part.layout.clone()).decode(&part.block, &unsettled);
            table.len() == 0
                || table.differs_from(&part.layout)
                || decode().is_ok_and(|rows| rows.could_widen(table))
        };
        match self {
            // Inferring from it again costs less than decoding it would.
            Self::Text(_) if self.is_too_much(table.shape()) => true,
            Self::Text(parts) => parts.iter().any(outgrows),
            Self::Parquet(file, _) => table.len() == 0 || file.differs_from(table),
        }
    }

    fn teach(&self, table: &mut InputSchema) -> Result<()> {
        match self {
            Self::Text(parts) => parts.iter().try_for_each(|p| table.observe(&p.layout, &p.block)),
            Self::Parquet(file, _) => {
                table.observe_schema(file.schema(), &file.origin, file.folder_levels)
            }
        }
    }
}

/// An input's columns.
pub(super) struct InputColumns {
    pub table: Arc<InputSchema>,
    pub notices: Arc<Notices>,
    decoder: Option<Arc<Decoder>>,
    shape: Option<TableWidth>,
    description: Vec<String>,
}

impl InputColumns {
    /// The key of the columns in a position.
    pub const KEY: &str = "input/columns";

    pub fn new(
        options: &InputOptions,
        saved: Option<&[u8]>,
        notices: Arc<Notices>,
    ) -> Result<Self> {
        let table = Arc::new(InputSchema::new(options, saved)?);
        Ok(Self { table, notices, decoder: None, shape: None, description: Vec::new() })
    }

    pub fn schema(&self) -> SchemaRef {
        full_schema(&self.table)
    }

    pub fn shape(&mut self) -> TableWidth {
        *self.shape.get_or_insert_with(|| self.table.shape())
    }

    pub fn metadata(&self) -> Vec<String> {
        metadata_fields(&self.table).iter().map(|field| field.name().clone()).collect()
    }

    /// How the first records that were studied are written.
    pub fn describe(&self) -> Vec<String> {
        self.description.clone()
    }

    pub fn edit(&mut self) -> &mut InputSchema {
        (self.decoder, self.shape) = (None, None);
        Arc::make_mut(&mut self.table)
    }

    /// Makes the types hold these raw chunks. They are checked side by side, and only those that do not
    /// fit are inferred from, in order.
    pub fn study(&mut self, mut raw_chunks: &[RawChunk]) -> Result<()> {
        while let [first, rest @ ..] = raw_chunks
            && (self.description.is_empty() || self.table.len() == 0)
        {
            self.description = match first {
                RawChunk::Text(parts) => parts
                    .iter()
                    .take(1)
                    .flat_map(|p| p.layout.describe(&self.table.options))
                    .collect(),
                RawChunk::Parquet(..) => vec!["format: parquet".into()],
            };
            first.teach(self.edit())?;
            raw_chunks = rest;
        }
        let table = self.table.clone();
        let check = |raw_chunks: &[RawChunk]| {
            raw_chunks.iter().map(|p| p.outgrows(&table)).collect::<Vec<_>>()
        };
        let outgrown: Vec<bool> = std::thread::scope(|scope| {
            let mut shares = raw_chunks.chunks(raw_chunks.len().div_ceil(cores()).max(1));
            let own = shares.next().unwrap_or_default();
            let others: Vec<_> = shares.map(|share| scope.spawn(|| check(share))).collect();
            let join = |other: std::thread::ScopedJoinHandle<'_, _>| {
                other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            };
            check(own).into_iter().chain(others.into_iter().flat_map(join)).collect()
        });
        for (raw_chunk, _) in raw_chunks.iter().zip(outgrown).filter(|(_, outgrown)| *outgrown) {
            if Arc::ptr_eq(&table, &self.table) || raw_chunk.outgrows(&self.table) {
                raw_chunk.teach(self.edit())?;
            }
        }
        Ok(())
    }

    /// Checks what has been learnt, and tells the user of it.
    pub fn conclude(&mut self) -> Result<()> {
        self.edit().conclude()?.into_iter().for_each(|notice| self.notices.give(notice));
        Ok(())
    }

    /// Adds the new columns of a stream's next raw chunk. Returns whether there were any.
    pub fn admit(&mut self, raw_chunk: &RawChunk) -> Result<bool> {
        let (table, before) = (&self.table, self.table.len());
        let has_news = match raw_chunk {
            RawChunk::Text(parts) => {
                parts.iter().any(|p| table.finds_new_columns(&p.layout, &p.block))
            }
            RawChunk::Parquet(file, _) => before == 0 || file.differs_from(table),
        };
        if has_news {
            self.study(std::slice::from_ref(raw_chunk))?;
            self.conclude()?;
            self.edit().fix();
        }
        Ok(self.table.len() > before)
    }

    /// Makes a chunk for an input that cannot wait for columns. While there are none, a job
    /// has nowhere to put even a bad row, so that is an error; blank records give no chunk.
    pub fn shaped_chunk(&mut self, raw_chunk: RawChunk) -> Result<Option<Box<dyn Chunk>>> {
        let chunk = self.chunk(raw_chunk, 0);
        if self.table.len() > 0 {
            return Ok(Some(chunk));
        }
        chunk.decode(&[])?.bad_rows.into_iter().next().map_or(Ok(None), |row| Err(row.into_error()))
    }

    pub fn chunk(&mut self, raw_chunk: RawChunk, split: u64) -> Box<dyn Chunk> {
        let (table, notices) = (self.table.clone(), self.notices.clone());
        let parts = match raw_chunk {
            RawChunk::Parquet(file, rows) => {
                return Box::new(ParquetChunk { file, rows, table, bad: Mutex::default(), split });
            }
            RawChunk::Text(parts) => parts,
        };
        let with_decoder = |Part { block, layout }| {
            self.decoder
                .take_if(|last| !Arc::ptr_eq(last.layout(), &layout) && *last.layout() != layout);
            let decoder =
                self.decoder.get_or_insert_with(|| Decoder::new(table.clone(), layout).into());
            (block, decoder.clone())
        };
        let parts = parts.into_iter().map(with_decoder).collect();
        Box::new(TextChunk { parts, starts: Mutex::default(), notices, split })
    }
}

pub(super) fn cores() -> usize {
    static CORES: std::sync::LazyLock<usize> =
        std::sync::LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    *CORES
}

struct TextChunk {
    /// At least one.
    parts: Vec<(Block, Arc<Decoder>)>,
    /// For each part, where the rows that were last decoded start.
    starts: Mutex<Vec<Vec<u32>>>,
    notices: Arc<Notices>,
    split: u64,
}

impl Chunk for TextChunk {
    fn decode(&self, projection: &[usize]) -> Result<Decoded> {
        let (mut batches, mut bad_rows, mut all_starts) = (Vec::new(), Vec::new(), Vec::new());
        for (block, decoder) in &self.parts {
            let rows = decoder.decode(block, projection)?;
            if rows.empty_rows > 0 {
                self.notices.give("rows that have only separators are left out as blank".into());
            }
            let (decoded, starts) = decoder.explain(block, rows);
            batches.push(decoded.batch);
            bad_rows.extend(decoded.bad_rows);
            all_starts.push(starts);
        }
        *self.starts.lock() = all_starts;
        let batch = match batches.len() {
            1 => batches.remove(0),
            _ => arrow::compute::concat_batches(&batches[0].schema(), &batches)?,
        };
        Ok(Decoded { batch, bad_rows })
    }

    fn locate(&self, rows: &[usize]) -> Vec<Place> {
        let (mut places, mut first) = (vec![Place::default(); rows.len()], 0);
        for ((block, decoder), starts) in self.parts.iter().zip(self.starts.lock().iter()) {
            let start = |row: usize| Some(*starts.get(row.checked_sub(first)?)? as usize);
            let (indices, here): (Vec<_>, Vec<_>) = rows
                .iter()
                .enumerate()
                .filter_map(|(index, &row)| Some((index, start(row)?)))
                .unzip();
            for (index, place) in indices.into_iter().zip(decoder.places(block, &here)) {
                places[index] = place;
            }
            first += starts.len();
        }
        places
    }

    fn split(&self) -> u64 {
        self.split
    }
}

struct ParquetChunk {
    file: Arc<ParquetFile>,
    rows: Range<u64>,
    table: Arc<InputSchema>,
    /// The rows that the last decoding left out, in order.
    bad: Mutex<Vec<usize>>,
    split: u64,
}

impl ParquetChunk {
    /// A row's line is its number in the file, and it is written as JSON.
    fn places(&self, rows: &[usize]) -> Vec<Place> {
        if rows.is_empty() {
            return Vec::new();
        }
        let all: Vec<_> = (0..self.file.schema().fields().len()).collect();
        let mut places = match self.file.read(&self.rows, &all) {
            Ok(batch) => batch.locate(rows),
            Err(_) => vec![Place::default(); rows.len()],
        };
        let layout = Layout { folder_levels: self.file.folder_levels, ..Layout::default() };
        let layout =
            serde_json::to_value(&layout).ok().filter(|_| layout.folder_levels > 0).map(Arc::new);
        for (place, &row) in places.iter_mut().zip(rows) {
            place.layout = layout.clone();
            (place.origin, place.line) =
                (self.file.origin.clone(), self.rows.start + row as u64 + 1);
        }
        places
    }
}

impl Chunk for ParquetChunk {
    fn decode(&self, projection: &[usize]) -> Result<Decoded> {
        let decoded = self.file.decode(&self.table, &self.rows, projection);
        let (batch, mismatches) = decoded.map_err(|e| e.context(&self.file.origin))?;
        let bad = Vec::from_iter(mismatches.keys().copied());
        let bad_rows = (self.places(&bad).into_iter().zip(mismatches.into_values()))
            .map(|(place, (column, reason))| BadRow { place, column: Some(column), reason })
            .collect();
        *self.bad.lock() = bad;
        Ok(Decoded { batch, bad_rows })
    }

    fn locate(&self, rows: &[usize]) -> Vec<Place> {
        self.places(&among_all(rows, &self.bad.lock()))
    }

    fn split(&self) -> u64 {
        self.split
    }
}

/// Where rows of a decoded batch were before the `bad` ones, which are in order, were left out.
pub(super) fn among_all(rows: &[usize], bad: &[usize]) -> Vec<usize> {
    let good_before: Vec<_> = bad.iter().enumerate().map(|(earlier, at)| at - earlier).collect();
    rows.iter().map(|&row| row + good_before.partition_point(|&good| good <= row)).collect()
}
