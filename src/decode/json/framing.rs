//! Where a file's JSON objects start and end, if line ends do not tell.

use serde::{Deserialize, Serialize};

use crate::decode::values::cells::Cell;

/// How a file keeps its objects apart.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Framing {
    /// No object spans lines.
    #[default]
    Lines,
    /// One object follows another, each on any number of lines.
    Sequence,
    /// The objects are the items of an array.
    Array,
}

impl Framing {
    /// The framing of a file that starts with this text. `None` if that takes more of it.
    pub fn of(text: &[u8], is_all: bool, line_end: u8) -> Option<Self> {
        match text {
            [b'[', ..] => return Some(Self::Array),
            [b'{', ..] => {}
            _ => return Some(Self::Lines),
        }
        let first_line = memchr::memchr(line_end, text).unwrap_or(text.len());
        match object_end(&text[..first_line], 0) {
            Some(end) => match text[end..first_line].trim_ascii_start() {
                [b'{' | b',', ..] => Some(Self::Sequence),
                _ => (is_all || first_line < text.len()).then_some(Self::Lines),
            },
            // The object goes on in the next line, unless it is broken and another starts there.
            None => match text[first_line..].trim_ascii_start() {
                [] => is_all.then_some(Self::Lines),
                [b'{', ..] if !text[..first_line].trim_ascii_end().ends_with(b"[") => {
                    Some(Self::Lines)
                }
                _ => Some(Self::Sequence),
            },
        }
    }
}

/// The first place from `at` on that is not white space, a comma or the bracket of an array.
fn after_filler(bytes: &[u8], at: usize) -> usize {
    let is_filler = |byte: &&u8| byte.is_ascii_whitespace() || b"[,]".contains(byte);
    at + bytes[at..].iter().take_while(is_filler).count()
}

/// The place after the string that opens at `open`. A string that is never closed stops at its line end.
fn string_end(bytes: &[u8], open: usize) -> Option<usize> {
    let mut at = open + 1;
    loop {
        match *bytes.get(at)? {
            b'"' => return Some(at + 1),
            b'\n' => return Some(at),
            b'\\' if bytes.get(at + 1) != Some(&b'\n') => at += 2,
            _ => at += 1,
        }
    }
}

/// The end of the object at `start`. One that was cut short ends where the next one plainly starts,
/// so that it costs one row.
fn object_end(bytes: &[u8], start: usize) -> Option<usize> {
    let (mut at, mut last, mut objects, mut arrays) = (start + 1, start, 1_usize, 0_usize);
    loop {
        match *bytes.get(at)? {
            b' ' | b'\t' | b'\r' | b'\n' => {
                at += 1;
                continue;
            }
            b'"' => at = string_end(bytes, at)? - 1,
            b'{' => {
                let starts_line = bytes[at - 1] == b'\n' && !b"[,:".contains(&bytes[last]);
                if starts_line || (bytes[last] == b'}' && arrays == 0) {
                    return Some(bytes[..at].trim_ascii_end().len());
                }
                objects += 1;
            }
            b'}' if objects == 1 => return Some(at + 1),
            b'}' => objects -= 1,
            b'[' => arrays += 1,
            b']' => arrays = arrays.saturating_sub(1),
            _ => {}
        }
        (last, at) = (at, at + 1);
    }
}

/// The end of the value at `start`. What is no object is a bad row, and ends before the next value.
fn value_end(bytes: &[u8], start: usize) -> Option<usize> {
    match bytes[start] {
        b'{' => object_end(bytes, start),
        b'"' => string_end(bytes, start),
        _ => Some(start + bytes[start..].iter().position(|byte| b",]{\n".contains(byte))?),
    }
}

/// The first value from `at` on, in text that ends with a record.
pub(crate) fn next_value(bytes: &[u8], at: usize) -> Option<Cell> {
    let start = Some(after_filler(bytes, at)).filter(|&start| start < bytes.len())?;
    let end = value_end(bytes, start).unwrap_or(bytes.len());
    Some((start, bytes[..end].trim_ascii_end().len()))
}

/// The length of the values that are certainly whole, with the filler after them.
pub(crate) fn whole_values(bytes: &[u8]) -> usize {
    let mut at = after_filler(bytes, 0);
    while at < bytes.len()
        && let Some(end) = value_end(bytes, at)
    {
        at = after_filler(bytes, end);
    }
    at
}

/// Whether a line is several objects, as when a producer left out a line end.
pub(super) fn is_several_objects(line: &[u8]) -> bool {
    let mut rest = line.trim_ascii();
    while rest.starts_with(b"{")
        && let Some(end) = object_end(rest, 0)
    {
        if end == rest.len() {
            return rest.len() < line.trim_ascii().len();
        }
        rest = rest[end..].trim_ascii_start();
    }
    false
}
