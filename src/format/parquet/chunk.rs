//! A leaf column's chunk: its pages, nulls, compression and metadata.
//!
//! The stock writer takes several passes and a dictionary lookup for each value of each column.
//! This one sees the whole chunk first, so it picks an encoding once and runs one tight loop.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Decimal128Type, Float32Type, Float64Type, Int32Type, Int64Type};
use bytes::Bytes;
use parquet::basic::{Compression as Codec, ConvertedType, Encoding, PageType, Type};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::{ColumnChunkMetaData, PageEncodingStats};
use parquet::file::statistics::Statistics;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;

use super::levels::Levels;
use super::{bits, numbers, snappy_words, strings};
use crate::Result;
use crate::dictionary::Codes;
use crate::fit::cast;
use crate::format::Compression;

pub(super) const PAGE_ROWS: usize = 64 << 10;
/// Readers hold a chunk's whole dictionary in memory.
const MAX_DICTIONARY_BYTES: usize = 1 << 20;

/// Whether [`ChunkWriter`] takes all the leaves of this stored type.
pub(super) fn takes(data_type: &DataType) -> bool {
    use DataType::*;
    match data_type {
        Int8 | Int16 | Int32 | Int64 | Date32 | Timestamp(..) | Decimal128(..) => true,
        Float32 | Float64 | Binary | Utf8 => true,
        List(item) => takes(item.data_type()),
        Struct(fields) => fields.iter().all(|field| takes(field.data_type())),
        _ => false,
    }
}

pub(super) fn codec(compression: Compression) -> Codec {
    match compression {
        Compression::None => Codec::UNCOMPRESSED,
        Compression::Snappy => Codec::SNAPPY,
        Compression::Gzip => Codec::GZIP(Default::default()),
        Compression::Zstd => Codec::ZSTD(Default::default()),
    }
}

/// What `append_column` needs to know of a chunk.
pub(super) fn closed(metadata: ColumnChunkMetaData, rows: usize) -> ColumnCloseResult {
    ColumnCloseResult {
        bytes_written: metadata.compressed_size() as u64,
        rows_written: rows as u64,
        metadata,
        bloom_filter: None,
        column_index: None,
        offset_index: None,
    }
}

/// Feeds `rows` values to a dictionary for as long as it promises to pay.
///
/// `extend` adds a range of them and returns the number of distinct ones so far.
pub(super) fn dictionary_pays(
    rows: usize,
    value_bytes: usize,
    mut extend: impl FnMut(Range<usize>) -> usize,
) -> bool {
    let most = (rows / 3).min(MAX_DICTIONARY_BYTES / value_bytes.max(1)).max(1);
    let step = (rows / 16).clamp(256, 4096);
    let mut before = 0;
    (0..rows).step_by(step).all(|start| {
        let end = rows.min(start + step);
        let distinct = extend(start..end);
        let new_share = (distinct - std::mem::replace(&mut before, distinct)) as f64 / step as f64;
        // After n draws from c values, a share e^(-n/c) of the draws is new. That tells c early.
        let expected = (-((start + end) as f64) / 2.0 / most as f64).exp();
        distinct <= most && new_share <= expected.max(0.5)
    })
}

/// Which of a chunk's slots have a value. In a flat column, the slots are the rows.
pub(super) enum Validity {
    Flat(Option<NullBuffer>),
    Nested(Levels),
}

pub(super) struct ChunkWriter {
    leaf: ColumnDescPtr,
    compression: Compression,
    /// Whether only plain and dictionary encodings may be used.
    pub legacy: bool,
    slots: usize,
    null_count: usize,
    shape: Validity,
    out: TrackedWrite<Vec<u8>>,
    dictionary_bytes: Option<usize>,
    uncompressed_bytes: usize,
    pages: Vec<PageEncodingStats>,
}

impl ChunkWriter {
    pub fn new(leaf: ColumnDescPtr, compression: Compression, legacy: bool) -> Self {
        Self {
            leaf,
            compression,
            legacy,
            slots: 0,
            null_count: 0,
            shape: Validity::Flat(None),
            out: TrackedWrite::new(Vec::new()),
            dictionary_bytes: None,
            uncompressed_bytes: 0,
            pages: Vec::new(),
        }
    }

    /// Encodes the `values` that are not null, of so many rows.
    pub fn encode(
        mut self,
        values: &ArrayRef,
        shape: Validity,
        rows: usize,
    ) -> Result<(Bytes, ColumnCloseResult)> {
        self.slots = if let Validity::Nested(levels) = &shape { levels.len() } else { rows };
        (self.null_count, self.shape) = (self.slots - values.len(), shape);
        let width = self.leaf.type_length() as usize;
        let is_text = self.leaf.converted_type() == ConvertedType::UTF8;
        let statistics = match values.data_type() {
            DataType::Binary => strings::write(&mut self, values.as_binary(), is_text)?,
            DataType::Float32 => {
                numbers::floats(&mut self, values.as_primitive::<Float32Type>().values(), |v| {
                    v as f32
                })?
            }
            DataType::Float64 => {
                numbers::floats(&mut self, values.as_primitive::<Float64Type>().values(), |v| v)?
            }
            DataType::Decimal128(..) => numbers::decimals(
                &mut self,
                values.as_primitive::<Decimal128Type>().values(),
                width,
            )?,
            DataType::Int64 | DataType::Timestamp(..) => {
                let values = cast(values, &DataType::Int64)?;
                numbers::integers(&mut self, values.as_primitive::<Int64Type>().values())?
            }
            _ => {
                let values = cast(values, &DataType::Int32)?;
                numbers::integers(&mut self, values.as_primitive::<Int32Type>().values())?
            }
        };
        self.finish(statistics, rows)
    }

    pub fn null_count(&self) -> Option<u64> {
        Some(self.null_count as u64)
    }

    /// Writes the data pages. `push` appends a range of the values that are not null.
    pub fn pages(
        &mut self,
        encoding: Encoding,
        page_rows: usize,
        mut push: impl FnMut(&mut Vec<u8>, Range<usize>),
    ) -> Result<()> {
        let (mut body, mut start, mut written, mut count) = (Vec::new(), 0, 0, 0);
        while start < self.slots {
            body.clear();
            let mut end = self.slots.min(start + page_rows);
            let values = match &self.shape {
                Validity::Flat(nulls) => push_nulls(&mut body, nulls.as_ref(), start, end - start),
                Validity::Nested(levels) => {
                    end = levels.row_start(end);
                    levels.push(&mut body, start..end)
                }
            };
            let levels_bytes = body.len();
            push(&mut body, written..written + values);
            let page = Page::DataPage {
                buf: self.compress(&body, levels_bytes, encoding)?,
                num_values: (end - start) as u32,
                encoding,
                def_level_encoding: Encoding::RLE,
                rep_level_encoding: Encoding::RLE,
                statistics: None,
            };
            self.write_page(page, body.len())?;
            (start, written, count) = (end, written + values, count + 1);
        }
        self.pages.push(PageEncodingStats { page_type: PageType::DATA_PAGE, encoding, count });
        Ok(())
    }

    /// Writes a dictionary page, and the codes. `push` appends one row's value as plain.
    pub fn dictionary(
        &mut self,
        codes: &Codes,
        mut push: impl FnMut(&mut Vec<u8>, usize),
    ) -> Result<()> {
        let (encoding, data_encoding) = match self.legacy {
            true => (Encoding::PLAIN_DICTIONARY, Encoding::PLAIN_DICTIONARY),
            false => (Encoding::PLAIN, Encoding::RLE_DICTIONARY),
        };
        let mut body = Vec::new();
        codes.firsts.iter().for_each(|first| push(&mut body, *first as usize));
        let (buf, num_values) =
            (self.compress(&body, 0, Encoding::PLAIN)?, codes.firsts.len() as u32);
        self.write_page(
            Page::DictionaryPage { buf, num_values, encoding, is_sorted: false },
            body.len(),
        )?;
        self.dictionary_bytes = Some(self.out.bytes_written());
        self.pages.push(PageEncodingStats {
            page_type: PageType::DICTIONARY_PAGE,
            encoding,
            count: 1,
        });
        let width = bits::width(u64::from(num_values - 1)).max(1);
        self.pages(data_encoding, PAGE_ROWS, |out, range| {
            out.push(width as u8);
            bits::push_hybrid(out, &codes.rows[range], width);
        })
    }

    fn compress(&self, body: &[u8], levels_bytes: usize, encoding: Encoding) -> Result<Bytes> {
        let has_words = encoding == Encoding::PLAIN && self.leaf.physical_type() == Type::INT64;
        if has_words
            && self.compression == Compression::Snappy
            && let Some(block) = snappy_words::compress(body, levels_bytes)
        {
            return Ok(block.into());
        }
        let own = match (self.compression, encoding) {
            // The other encodings pack bits, which seldom repeat. The library is quick with those.
            #[cfg(target_arch = "x86_64")]
            (Compression::Snappy, Encoding::PLAIN | Encoding::DELTA_BYTE_ARRAY) => {
                super::snappy::compress(body)
            }
            _ => None,
        };
        Ok(own.map_or_else(|| self.compression.compress(body), Ok)?.into())
    }

    fn write_page(&mut self, page: Page, uncompressed_bytes: usize) -> Result<()> {
        let page = CompressedPage::new(page, uncompressed_bytes);
        let written = SerializedPageWriter::new(&mut self.out).write_page(page)?;
        self.uncompressed_bytes += written.uncompressed_size;
        Ok(())
    }

    fn finish(self, statistics: Statistics, rows: usize) -> Result<(Bytes, ColumnCloseResult)> {
        let bytes = self.out.into_inner()?;
        let encodings = self.pages.iter().map(|pages| pages.encoding).chain([Encoding::RLE]);
        let metadata = ColumnChunkMetaData::builder(self.leaf)
            .set_compression(codec(self.compression))
            .set_encodings(encodings.collect())
            .set_page_encoding_stats(self.pages)
            .set_num_values(self.slots as i64)
            .set_total_compressed_size(bytes.len() as i64)
            .set_total_uncompressed_size(self.uncompressed_bytes as i64)
            .set_dictionary_page_offset(self.dictionary_bytes.map(|_| 0))
            .set_data_page_offset(self.dictionary_bytes.unwrap_or(0) as i64)
            .set_statistics(statistics)
            .build()?;
        Ok((bytes.into(), closed(metadata, rows)))
    }
}

/// Appends which rows of a flat column are null, and returns how many are not.
fn push_nulls(out: &mut Vec<u8>, nulls: Option<&NullBuffer>, start: usize, rows: usize) -> usize {
    let valid = nulls.map(|nulls| nulls.inner().slice(start, rows));
    let count = valid.as_ref().map_or(rows, |valid| valid.count_set_bits());
    bits::push_sized(out, |out| match valid.filter(|_| count != 0 && count != rows) {
        // Arrow's validity bitmap is already Parquet's bit packing.
        Some(valid) => {
            bits::push_packed_header(out, rows);
            out.extend_from_slice(&valid.sliced()[..rows.div_ceil(8)]);
        }
        None => bits::push_run(out, count.min(1) as u32, rows, 1),
    });
    count
}
