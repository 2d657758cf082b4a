//! How many rows are decoded at a time. Encodings can make a small file a great deal of data.

use std::sync::Arc;

use parquet::basic::Type as PhysicalType;
use parquet::column::page::{Page, PageReader};
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};
use parquet::file::serialized_reader::SerializedPageReader;

use super::shared::SharedFile;
use crate::decode::MAX_RECORD_BYTES;
use crate::{Error, Result};

/// About how many bytes a chunk decodes to.
const CHUNK_BYTES: f64 = (4 << 20) as f64;
/// The most that it does if all its values are the longest of their dictionaries.
const WORST_CHUNK_BYTES: f64 = (64 << 20) as f64;
const MAX_CHUNK_ROWS: u64 = 1 << 16;

pub(super) fn chunk_rows(file: &SharedFile, group: &RowGroupMetaData) -> Result<u64> {
    let (mut usual, mut worst) = (0.0, 0.0);
    for column in group.columns() {
        let bytes = decoded_bytes(file, column, group.num_rows() as usize)?;
        (usual, worst) = (usual + bytes.0, worst + bytes.1);
    }
    let rows = group.num_rows() as f64;
    if usual / rows > MAX_RECORD_BYTES as f64 {
        return Err(Error::bad_input("its rows decode to more than the limit of 128 MiB each")
            .with_help("write it again with shorter lists and values"));
    }
    Ok(((rows * (CHUNK_BYTES / usual).min(WORST_CHUNK_BYTES / worst)) as u64)
        .clamp(1, MAX_CHUNK_ROWS))
}

/// What a column of a row group likely decodes to, and what it would if all its values were the
/// longest of its dictionary.
fn decoded_bytes(
    file: &SharedFile,
    column: &ColumnChunkMetaData,
    rows: usize,
) -> Result<(f64, f64)> {
    let count = column.num_values().max(1) as f64;
    let width = match column.column_type() {
        PhysicalType::BOOLEAN => 1,
        PhysicalType::INT32 | PhysicalType::FLOAT | PhysicalType::BYTE_ARRAY => 4,
        PhysicalType::INT64 | PhysicalType::INT96 | PhysicalType::DOUBLE => 8,
        PhysicalType::FIXED_LEN_BYTE_ARRAY => column.column_descr().type_length().max(1),
    };
    let fixed = count * f64::from(width);
    if column.column_type() != PhysicalType::BYTE_ARRAY {
        return Ok((fixed, fixed));
    }
    let stated = column.unencoded_byte_array_data_bytes().map(|bytes| bytes.max(0) as f64);
    if let Some(bytes) = stated.filter(|&bytes| bytes < WORST_CHUNK_BYTES) {
        return Ok((fixed + bytes, fixed + bytes));
    }
    let mut pages = SerializedPageReader::new(Arc::new(file.clone()), column, rows, None)?;
    let (mut mean, mut longest) = (0.0, 0);
    if pages.peek_next_page()?.is_some_and(|page| page.is_dict)
        && let Some(Page::DictionaryPage { buf, num_values, .. }) = pages.get_next_page()?
    {
        mean = buf.len() as f64 / f64::from(num_values.max(1));
        let mut rest = &buf[..];
        while let Some((length, after)) = rest.split_first_chunk() {
            let length = after.len().min(u32::from_le_bytes(*length) as usize);
            (longest, rest) = (longest.max(length), &after[length..]);
        }
    }
    let usual = stated.unwrap_or((count * mean).max(column.uncompressed_size() as f64));
    Ok((fixed + usual, fixed + usual.max(count * longest as f64)))
}
