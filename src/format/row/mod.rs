//! Formats whose files can end after any row.

mod csv;
mod digits;
mod json;
mod value;

use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::{Array, BinaryArray, RecordBatch};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{Schema, SchemaRef};
use bytes::Bytes;
use encoding_rs::{Encoding, UTF_8};

use super::{Compression, EncodedBlock, FileFormat, FormatOptions};
use crate::{Error, Result};

/// A row format of your own. Its parts roll by size, age and idleness, like those of CSV.
pub trait RowEncoder: Debug + Send + Sync {
    /// The end of a part's name, such as `.log`.
    fn suffix(&self) -> &str;

    /// What each part starts with. This is also the place to refuse a schema.
    fn header(&self, _schema: &Schema) -> Result<Vec<u8>> {
        Ok(Vec::new())
    }

    /// Appends each row, with its line end, and calls [`Lines::end_row`] after it.
    fn encode(&self, batch: &RecordBatch, lines: &mut Lines) -> Result<()>;
}

/// The encoded rows of one batch.
#[derive(Debug)]
pub struct Lines {
    /// All rows so far, end to end.
    pub bytes: Vec<u8>,
    ends: Vec<i32>,
}

impl Lines {
    fn with_capacity(rows: usize, bytes: usize) -> Self {
        let mut ends = Vec::with_capacity(rows + 1);
        ends.push(0);
        Self { bytes: Vec::with_capacity(bytes), ends }
    }

    /// Says that a row ends here.
    pub fn end_row(&mut self) {
        self.ends.push(self.bytes.len() as i32);
    }

    fn finish(mut self, rows: usize) -> Result<BinaryArray> {
        if i32::try_from(self.bytes.len()).is_err() {
            return Err(Error::bad_input("one batch takes over 2 GiB as text"));
        }
        if self.ends.len() != rows + 1 || !self.ends.is_sorted() {
            return Err(Error::bad_config("a row encoder must end each row exactly once"));
        }
        self.bytes.truncate(self.ends[rows] as usize);
        Ok(BinaryArray::try_new(OffsetBuffer::new(self.ends.into()), self.bytes.into(), None)?)
    }
}

pub(super) fn built_in(format: FileFormat, options: &FormatOptions) -> Result<Arc<dyn RowEncoder>> {
    Ok(match format {
        FileFormat::Json => Arc::new(json::JsonLines(options.csv.line_end.clone())),
        FileFormat::Text => Arc::new(csv::Text(options.csv.clone())),
        FileFormat::Csv | FileFormat::Parquet => Arc::new(csv::Csv::new(&options.csv)?),
    })
}

/// A [`RowEncoder`] with its schema, character encoding and compression.
#[derive(Debug)]
pub(crate) struct RowFormat {
    encoder: Arc<dyn RowEncoder>,
    schema: SchemaRef,
    encoding: &'static Encoding,
    compression: Compression,
    header: Bytes,
    /// The mean size of the last batch's rows, by which room is made for the next.
    row_bytes: AtomicUsize,
}

impl RowFormat {
    pub fn new(
        encoder: Arc<dyn RowEncoder>,
        schema: SchemaRef,
        options: &FormatOptions,
    ) -> Result<Self> {
        let compression = options.compression.unwrap_or(Compression::None);
        if compression == Compression::Snappy {
            return Err(Error::bad_config("snappy is for Parquet only")
                .with_help("use --compression gzip or zstd"));
        }
        let label = options.csv.encoding.to_lowercase();
        let has_mark = matches!(label.as_str(), "utf-8-bom" | "utf-8-sig");
        let encoding = if has_mark { Some(UTF_8) } else { Encoding::for_label(label.as_bytes()) };
        let encoding =
            encoding.filter(|found| found.output_encoding() == *found).ok_or_else(|| {
                Error::bad_config(format!("cannot write the encoding {label:?}")).with_help(
                    "give --output-encoding a name such as utf-8, utf-8-bom, gbk or latin1",
                )
            })?;
        let mut header = if has_mark { "\u{feff}".into() } else { Vec::new() };
        transcode(encoding, &encoder.header(&schema)?, &mut header)?;
        if !header.is_empty() {
            header = compression.compress(&header)?;
        }
        let (header, row_bytes) = (header.into(), AtomicUsize::default());
        Ok(Self { encoder, schema, encoding, compression, header, row_bytes })
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    pub fn suffix(&self) -> String {
        [self.encoder.suffix(), self.compression.suffix()].concat()
    }

    pub fn header(&self) -> Bytes {
        self.header.clone()
    }

    pub fn lines(&self, batch: &RecordBatch) -> Result<BinaryArray> {
        let rows = batch.num_rows();
        let row_bytes = self.row_bytes.load(Ordering::Relaxed);
        let mut lines = Lines::with_capacity(rows, (rows * row_bytes / 8 * 9).min(16 << 20) + 64);
        self.encoder.encode(batch, &mut lines)?;
        self.row_bytes.store(lines.bytes.len() / rows.max(1), Ordering::Relaxed);
        let lines = lines.finish(rows)?;
        if self.encoding == UTF_8 {
            return Ok(lines);
        }
        let mut encoded = Lines::with_capacity(rows, lines.value_data().len());
        for line in lines.iter().flatten() {
            transcode(self.encoding, line, &mut encoded.bytes)?;
            encoded.end_row();
        }
        encoded.finish(rows)
    }

    /// Compressed blocks are whole gzip members or zstd frames, so files of them can be joined.
    pub fn blocks(&self, lines: &BinaryArray, max_bytes: u64) -> Result<Vec<EncodedBlock>> {
        if self.compression == Compression::None {
            return Ok(vec![EncodedBlock::Lines(lines.clone())]);
        }
        let (mut blocks, mut rest) = (Vec::new(), Some(lines.clone()));
        while let Some(lines) = rest {
            let (head, tail) = split(&lines, max_bytes);
            let bytes = self.compression.compress(&text(&head))?.into();
            blocks.push(EncodedBlock::Compressed { bytes, rows: head.len() });
            rest = tail;
        }
        Ok(blocks)
    }
}

fn transcode(encoding: &'static Encoding, text: &[u8], out: &mut Vec<u8>) -> Result<()> {
    if encoding == UTF_8 {
        out.extend_from_slice(text);
        return Ok(());
    }
    let text = String::from_utf8_lossy(text);
    let (bytes, _, is_lossy) = encoding.encode(&text);
    if is_lossy {
        let lost = text.chars().find(|c| encoding.encode(&c.to_string()).2).unwrap_or_default();
        return Err(Error::bad_input(format!("{} has no {lost:?}", encoding.name()))
            .with_help("choose another --output-encoding"));
    }
    out.extend_from_slice(&bytes);
    Ok(())
}

/// The rows up to the one that fills `room`, and any that follow it.
pub(super) fn split(lines: &BinaryArray, room: u64) -> (BinaryArray, Option<BinaryArray>) {
    let offsets = lines.value_offsets();
    let rows = offsets.partition_point(|end| ((end - offsets[0]) as u64) < room);
    match rows.max(1) {
        rows if rows < lines.len() => {
            (lines.slice(0, rows), Some(lines.slice(rows, lines.len() - rows)))
        }
        _ => (lines.clone(), None),
    }
}

pub(super) fn text(lines: &BinaryArray) -> Bytes {
    let offsets = lines.value_offsets();
    Bytes::from(lines.values().clone()).slice(offsets[0] as usize..offsets[lines.len()] as usize)
}

/// Rows as uncompressed text, for a terminal or a pipe. Parquet stands for CSV here.
#[derive(Debug)]
#[cfg(feature = "datafusion")]
pub(crate) struct PlainRows(RowFormat);

#[cfg(feature = "datafusion")]
impl PlainRows {
    pub fn new(options: &FormatOptions, schema: &SchemaRef) -> Result<Self> {
        let options = FormatOptions { compression: None, ..options.clone() };
        let encoder = built_in(options.format.unwrap_or(FileFormat::Csv), &options)?;
        Ok(Self(RowFormat::new(encoder, schema.clone(), &options)?))
    }

    /// What comes before the first row.
    pub fn header(&self) -> Vec<u8> {
        self.0.header().into()
    }

    /// The rows, each with its line end.
    pub fn rows(&self, batch: &RecordBatch) -> Result<Vec<u8>> {
        Ok(text(&self.0.lines(batch)?).into())
    }
}
