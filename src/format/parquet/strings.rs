//! Encodings and statistics for text and bytes.

use arrow::array::{Array, BinaryArray};
use parquet::basic::Encoding;
use parquet::data_type::ByteArray;
use parquet::file::statistics::{Statistics, ValueStatistics};

use super::bits;
use super::chunk::{ChunkWriter, PAGE_ROWS, dictionary_pays};
use crate::Result;
use crate::dictionary::{BytesDictionary, padded};

const PAGE_BYTES: usize = 512 << 10;
const MAX_BOUND_BYTES: usize = 64;

pub(super) fn write(
    writer: &mut ChunkWriter,
    values: &BinaryArray,
    is_text: bool,
) -> Result<Statistics> {
    let (data, offsets, rows) = (values.value_data(), values.value_offsets(), values.len());
    let span = |start: usize, end: usize| &data[offsets[start] as usize..offsets[end] as usize];
    let push_plain = |out: &mut Vec<u8>, row: usize| {
        out.extend_from_slice(&(offsets[row + 1] - offsets[row]).to_le_bytes());
        out.extend_from_slice(span(row, row + 1));
    };
    let mean_bytes = span(0, rows).len() / rows.max(1) + 4;
    let mut dictionary = BytesDictionary::new(data, offsets);
    let pays = dictionary_pays(rows, mean_bytes, |range| {
        dictionary.extend(range.end);
        dictionary.codes.firsts.len()
    });
    let bounds = if pays && rows > 0 {
        writer.dictionary(&dictionary.codes, push_plain)?;
        let firsts = dictionary.codes.firsts.iter();
        extremes(data, firsts.map(|row| &offsets[*row as usize..][..2]))
    } else {
        let page_rows = (PAGE_BYTES / mean_bytes).clamp(1, PAGE_ROWS);
        if writer.legacy || rows == 0 {
            let push = |out: &mut Vec<u8>, range: std::ops::Range<_>| {
                range.for_each(|row| push_plain(out, row));
            };
            writer.pages(Encoding::PLAIN, page_rows, push)?;
        } else {
            // With the lengths apart, the text is one copy and compresses better. Spark 3.3 cannot
            // read DELTA_LENGTH_BYTE_ARRAY, so this is the same behind shared prefixes of length 0.
            writer.pages(Encoding::DELTA_BYTE_ARRAY, page_rows, |out, range| {
                bits::push_zero_deltas(out, range.len());
                let pairs = offsets[range.start..=range.end].windows(2);
                bits::push_deltas(out, &pairs.map(|pair| pair[1] - pair[0]).collect::<Vec<_>>());
                out.extend_from_slice(span(range.start, range.end));
            })?;
        }
        extremes(data, offsets.windows(2))
    };
    let min = bounds.map(|(min, _)| prefix(min, is_text).to_vec().into());
    let max = bounds.map(|(_, max)| upper_bound(max, is_text).into());
    let is_whole = |value: Option<&[u8]>| value.is_some_and(|value| value.len() <= MAX_BOUND_BYTES);
    Ok(ValueStatistics::<ByteArray>::new(min, max, None, writer.null_count(), false)
        .with_min_is_exact(is_whole(bounds.unzip().0))
        .with_max_is_exact(is_whole(bounds.unzip().1))
        .into())
}

/// The least and the greatest of the strings between each pair of offsets.
fn extremes<'a>(
    data: &'a [u8],
    pairs: impl Iterator<Item = &'a [i32]>,
) -> Option<(&'a [u8], &'a [u8])> {
    // The first eight bytes, as a number, settle most comparisons with no call.
    let mut keyed = pairs.map(|pair| {
        let (start, end) = (pair[0] as usize, pair[1] as usize);
        let beyond = u64::MAX.checked_shr(8 * (end - start).min(8) as u32).unwrap_or(0);
        (u64::from_be_bytes(padded(&data[start..])) & !beyond, start, end)
    });
    let first = keyed.next()?;
    let text = |(_, start, end): (u64, usize, usize)| &data[start..end];
    let (mut min, mut max) = (first, first);
    for value in keyed {
        if value.0 <= min.0 && text(value) < text(min) {
            min = value;
        }
        if value.0 >= max.0 && text(value) > text(max) {
            max = value;
        }
    }
    Some((text(min), text(max)))
}

fn prefix(value: &[u8], is_text: bool) -> &[u8] {
    let head = &value[..value.len().min(MAX_BOUND_BYTES)];
    match str::from_utf8(head) {
        Err(cut) if is_text => &head[..cut.valid_up_to()],
        _ => head,
    }
}

/// `value` if it is short; else a short string that is greater, if there is one.
fn upper_bound(value: &[u8], is_text: bool) -> Vec<u8> {
    if value.len() <= MAX_BOUND_BYTES {
        return value.to_vec();
    }
    let head = prefix(value, is_text);
    let raised = match str::from_utf8(head) {
        Ok(text) if is_text => text.char_indices().rev().find_map(|(at, last)| {
            Some(format!("{}{}", &text[..at], char::from_u32(last as u32 + 1)?).into_bytes())
        }),
        _ => head
            .iter()
            .rposition(|byte| *byte < u8::MAX)
            .map(|at| [&head[..at], &[head[at] + 1]].concat()),
    };
    raised.unwrap_or_else(|| value.to_vec())
}
