//! Reads some cells of one column into its builder, and notes which are null or do not fit.

use arrow::buffer::{BooleanBuffer, NullBuffer};

use super::build::Builder;
use super::cells::{Cell, Cells};
use super::mismatch;
use super::simd::GROUP;
use crate::Error;
use crate::decode::InputFormat;
use crate::decode::json::objects::{Refusal, Splitter};
use crate::decode::json::{Cursor, unescape};
use crate::decode::schema::column::{Column, Kind};
use crate::decode::schema::size;

/// The rows of a column that have no value.
#[derive(Default)]
pub(crate) struct Gaps {
    pub rows: usize,
    /// One bit for each row, as far as the last that is null.
    nulls: Vec<u64>,
    /// The row of each value that does not fit, and why.
    pub mismatches: Vec<(usize, Error)>,
}

impl Gaps {
    /// Makes a row null for each bit of `nulls`, from the `index`th of those being added.
    fn add(&mut self, index: usize, nulls: u64) {
        if nulls != 0 {
            let (word, bit) = ((self.rows + index) / 64, (self.rows + index) % 64);
            self.nulls.resize(self.nulls.len().max(word + 2), 0);
            self.nulls[word] |= nulls << bit;
            self.nulls[word + 1] |= nulls >> 1 >> (63 - bit);
        }
    }

    pub fn null_buffer(&self) -> Option<NullBuffer> {
        let valid = |word| !self.nulls.get(word).unwrap_or(&0);
        let valid = || (0..self.rows.div_ceil(64)).map(valid).collect();
        (!self.nulls.is_empty()).then(|| BooleanBuffer::new(valid(), 0, self.rows).into())
    }
}

/// One bit for each cell of a group that is empty. Testing them one by one would be hard to predict.
#[inline(always)]
fn empty_cells(group: &[(u32, u32)]) -> u64 {
    let mut flags = [0_u8; GROUP];
    flags.iter_mut().zip(group).for_each(|(flag, (start, end))| *flag = u8::from(start >= end));
    let bits =
        |eight: &[u8; 8]| u64::from_le_bytes(*eight).wrapping_mul(0x0102_0408_1020_4080) >> 56;
    flags.as_chunks().0.iter().rev().fold(0, |mask, eight| mask << 8 | bits(eight))
}

/// Some cells on their way into a builder.
pub(crate) struct Fill<'a> {
    pub cells: &'a Cells<'a>,
    pub ranges: &'a [(u32, u32)],
    pub column: &'a Column,
    pub gaps: &'a mut Gaps,
}

impl Fill<'_> {
    fn null(&mut self, index: usize) {
        self.gaps.add(index, 1);
    }

    fn refuse(&mut self, index: usize, reason: Error) {
        self.null(index);
        self.gaps.mismatches.push((self.gaps.rows + index, reason));
    }

    fn cell(&self, index: usize) -> Cell {
        (self.ranges[index].0 as usize, self.ranges[index].1 as usize)
    }

    fn mismatch(&mut self, index: usize) {
        self.refuse(index, mismatch::value(self.cells, self.cell(index), self.column));
    }

    /// Three readers get a turn at each value: `together` takes groups of short ones, `quick` the
    /// usual spelling from a range of bytes, and `careful` any spelling from trimmed text.
    #[inline(never)]
    pub fn typed<T: Default + Copy>(
        &mut self,
        out: &mut Vec<T>,
        together: impl Fn(&[(u32, u32)], &mut [T]) -> u64,
        quick: impl Fn(usize, usize) -> Option<T>,
        careful: &dyn Fn(&str) -> Option<T>,
    ) {
        let (bytes, ranges, before) = (self.cells.bytes, self.ranges, out.len());
        let (has_quotes, quote) =
            (self.cells.format != InputFormat::Text, self.cells.dialect.quote_or_line_end());
        let null_words =
            if self.cells.has_null_words() { &self.cells.options.null[..] } else { &[] };
        let unquoted = |(start, end): (u32, u32)| {
            let is_quoted = bytes[start as usize] == quote && end > start + 2 && has_quotes;
            if is_quoted && bytes[end as usize - 1] == quote {
                (start + 1, end - 1)
            } else {
                (start, end)
            }
        };
        // A word for null may be a number, such as -999.
        let is_any_numeric = null_words
            .iter()
            .any(|word| word.ends_with(|c: char| c.is_ascii_digit() || ".,Z".contains(c)));
        out.resize(before + ranges.len(), T::default());
        let groups = ranges.chunks(GROUP).zip(out[before..].chunks_mut(GROUP));
        for (first, (group, out)) in (0..).step_by(GROUP).zip(groups) {
            let mut left = u64::MAX >> (GROUP - group.len());
            left &= !if is_any_numeric {
                0
            } else if unquoted(group[0]) == group[0] {
                together(group, out)
            } else {
                let mut inner = [(0, 0); GROUP];
                inner.iter_mut().zip(group).for_each(|(inner, cell)| *inner = unquoted(*cell));
                together(&inner[..group.len()], out)
            };
            if left.count_ones() > 3 {
                let empty = empty_cells(group);
                self.gaps.add(first, empty);
                left &= !empty;
            }
            while left != 0 {
                let index = left.trailing_zeros() as usize;
                left &= left - 1;
                let (start, end) = unquoted(group[index]);
                let (start, end) = (start as usize, end as usize);
                if start >= end {
                    self.null(first + index);
                    continue;
                }
                let is_null_word = || null_words.iter().any(|w| w.as_bytes() == &bytes[start..end]);
                out[index] = match quick(start, end) {
                    Some(value) if !is_null_word() => value,
                    _ => self.unusual(first + index, careful),
                };
            }
        }
    }

    #[cold]
    #[inline(never)]
    fn unusual<T: Default>(&mut self, index: usize, careful: &dyn Fn(&str) -> Option<T>) -> T {
        let text = self.cells.text(self.cell(index));
        match text
            .as_ref()
            .map(|text| text.as_ref().map(|text| str::from_utf8(text).map(str::trim)))
        {
            Ok(None) => self.null(index),
            Ok(Some(Ok(text))) if self.cells.means_null(text) => self.null(index),
            Ok(Some(Ok(text))) if let Some(value) = careful(text) => return value,
            _ => self.mismatch(index),
        }
        T::default()
    }

    #[inline(never)]
    pub fn text(&mut self, offsets: &mut Vec<i32>, all: &mut Vec<u8>) {
        let (cells, ranges) = (*self.cells, self.ranges);
        let is_plain = self.column.kind == Kind::Text
            && cells.format != InputFormat::Text
            && !cells.has_null_words()
            && !cells.dialect.is_padded
            && (cells.dialect.escape.is_none() || cells.has_plain_quotes);
        // Text never grows as it is unescaped, so there is room for all, and for one copy too long.
        let most: u32 = ranges.iter().map(|(start, end)| end.saturating_sub(*start)).sum();
        let (mut length, before) = (all.len(), offsets.len());
        all.resize(length + most as usize + 48, 0);
        offsets.resize(before + ranges.len(), 0);
        if is_plain && ranges.iter().fold(false, |any, (start, end)| any | (start >= end)) {
            let groups = (0..).step_by(GROUP).zip(ranges.chunks(GROUP));
            groups.for_each(|(first, group)| self.gaps.add(first, empty_cells(group)));
        }
        let (mut index, ends) = (0, &mut offsets[before..]);
        while index < ranges.len() {
            if is_plain {
                index += copy_plain(&cells, &ranges[index..], &mut ends[index..], all, &mut length);
            }
            if index < ranges.len() {
                length += self.unusual_text(index, &mut all[length..]);
                ends[index] = length as i32;
                index += 1;
            }
        }
        all.truncate(length);
    }

    #[inline(never)]
    fn unusual_text(&mut self, index: usize, out: &mut [u8]) -> usize {
        let fits = |text: &[u8]| match &self.column.kind {
            Kind::Text => true,
            Kind::Struct(_) => {
                matches!(text, [b'{', inner @ .., b'}'] if inner.trim_ascii().is_empty())
            }
            _ => str::from_utf8(text).is_ok_and(|text| self.cells.means_null(text.trim())),
        };
        match self.cells.text(self.cell(index)) {
            Ok(None) => self.null(index),
            Ok(Some(text)) if fits(&text) => {
                out[..text.len()].copy_from_slice(&text);
                return text.len();
            }
            _ => self.mismatch(index),
        }
        0
    }

    /// The cell, if it is JSON that starts with `bracket`. Otherwise it is null, or does not fit.
    fn opened_by(&mut self, index: usize, bracket: u8) -> Option<Cell> {
        let cell = self.cell(index);
        if cell.0 < cell.1 && self.cells.is_json() && self.cells.bytes[cell.0] == bracket {
            return Some(cell);
        }
        match self.cells.text(cell) {
            Ok(None) => self.null(index),
            _ => self.mismatch(index),
        }
        None
    }

    pub fn repeated(&mut self, offsets: &mut Vec<i32>, children: &mut [Builder]) {
        let (is_map, before) = (children.len() == 2, children[0].len());
        let mut ranges = [Vec::new(), Vec::new()];
        let narrow = |(start, end): Cell| (start as u32, end as u32);
        let will_enter = children[children.len() - 1].column.kind.is_nested();
        let item_leaves: usize = children.iter().map(|child| child.leaves).sum();
        let most_items = size::most_cells(self.cells.bytes.len()) / item_leaves;
        for index in 0..self.ranges.len() {
            if let Some(cell) = self.opened_by(index, if is_map { b'{' } else { b'[' }) {
                let (mut cursor, kept) = (Cursor::new(self.cells.bytes, cell), ranges[0].len());
                let passed = match is_map {
                    false => cursor.items(|cursor| {
                        cursor
                            .value_to_enter(0, will_enter)
                            .map(|item| ranges[0].push(narrow(item)))
                    }),
                    true => cursor.members(|cursor| {
                        let key = cursor.key()?;
                        unescape(&cursor.bytes[key.0..key.1]).ok_or("a key has a wrong escape")?;
                        ranges[0].push(narrow(key));
                        cursor
                            .value_to_enter(0, will_enter)
                            .map(|value| ranges[1].push(narrow(value)))
                    }),
                };
                if passed.is_err() || cursor.at != cell.1 {
                    ranges.iter_mut().for_each(|ranges| ranges.truncate(kept));
                    self.mismatch(index);
                } else if before + ranges[0].len() > most_items {
                    ranges.iter_mut().for_each(|ranges| ranges.truncate(kept));
                    self.refuse(index, mismatch::too_many_items());
                }
            }
            offsets.push((before + ranges[0].len()) as i32);
        }
        children.iter_mut().zip(&ranges).for_each(|(child, ranges)| child.push(self.cells, ranges));
    }

    pub fn fields(&mut self, splitter: &mut Splitter, children: &mut [Builder]) {
        let (width, mut ranges, mut column) = (children.len(), Vec::new(), Vec::new());
        for first in (0..self.ranges.len()).step_by(256) {
            let count = (self.ranges.len() - first).min(256);
            ranges.clear();
            ranges.resize(count * width, (0, 0));
            for (index, row) in (first..).zip(ranges.chunks_exact_mut(width)) {
                let Some(cell) = self.opened_by(index, b'{') else { continue };
                if let Err(refusal) = splitter.split(self.cells.bytes, cell, row) {
                    row.fill((0, 0));
                    let reason = match refusal {
                        Refusal::UnknownKey(key) => {
                            mismatch::new_field(self.cells, key, self.column)
                        }
                        other => mismatch::object(self.cells, other, cell).1,
                    };
                    self.refuse(index, reason);
                }
            }
            for (index, child) in children.iter_mut().enumerate() {
                column.clear();
                column.extend(ranges.chunks_exact(width).map(|row| row[index]));
                child.push(self.cells, &column);
            }
        }
    }
}

/// Copies text to `out` at `length` for as long as it needs no unescaping. Returns the cells' number.
#[inline(never)]
fn copy_plain(
    cells: &Cells,
    ranges: &[(u32, u32)],
    ends: &mut [i32],
    out: &mut [u8],
    length: &mut usize,
) -> usize {
    #[inline(never)]
    fn copy_long(to: &mut [u8], from: &[u8]) {
        to.copy_from_slice(from);
    }
    let (bytes, mut at, mut count) = (cells.bytes, *length, 0);
    let (is_json, has_plain_quotes) = (cells.is_json(), cells.has_plain_quotes);
    let quote = cells.dialect.quote_or_line_end();
    for (&(start, end), slot) in ranges.iter().zip(ends) {
        let (mut start, mut end) = (start as usize, end.max(start) as usize);
        if bytes[start] == quote && start < end {
            if !has_plain_quotes || bytes[end - 1] != quote {
                break;
            }
            (start, end) = (start + 1, end - 1);
        } else if is_json && start < end {
            break;
        }
        // A copy of fixed size takes no call, and no guess at the length.
        match end - start {
            ..=48 => out[at..at + 48].copy_from_slice(&bytes[start..start + 48]),
            length => copy_long(&mut out[at..at + length], &bytes[start..end]),
        }
        at += end - start;
        (*slot, count) = (at as i32, count + 1);
    }
    *length = at;
    count
}
