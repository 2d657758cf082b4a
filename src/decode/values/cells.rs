//! What the bytes of one value say, in any text format.

use std::borrow::Cow;

use super::number::DecimalMark;
use crate::decode::csv::Dialect;
use crate::decode::layout::Layout;
use crate::decode::{InputFormat, InputOptions, json};

/// The range of a value in a block, with its quotes. An empty one is missing.
pub(crate) type Cell = (usize, usize);

/// The cells of one block, and how to read them.
#[derive(Clone, Copy)]
pub(crate) struct Cells<'a> {
    pub bytes: &'a [u8],
    pub format: InputFormat,
    pub dialect: Dialect,
    pub mark: DecimalMark,
    pub options: &'a InputOptions,
    /// Whether it is known that a cell that starts with a quote ends with one, and has no escapes.
    pub has_plain_quotes: bool,
}

impl<'a> Cells<'a> {
    pub fn new(bytes: &'a [u8], layout: &Layout, options: &'a InputOptions) -> Self {
        let (format, dialect, mark) = (layout.format, layout.dialect(), layout.decimal_mark);
        Self { bytes, format, dialect, mark, options, has_plain_quotes: false }
    }

    pub fn is_json(&self) -> bool {
        self.format == InputFormat::Json
    }

    /// Whether the user named words for null, which no quick parser knows.
    pub fn has_null_words(&self) -> bool {
        !self.options.null.is_empty() && !self.is_json()
    }

    /// A cell's text without quotes and escapes, or `None` for null. It fails on a wrong escape.
    pub fn text(&self, (start, end): Cell) -> Result<Option<Cow<'a, [u8]>>, ()> {
        let raw = &self.bytes[start..end];
        let (text, is_quoted) = match (self.format, raw) {
            (InputFormat::Json, b"" | b"null") => return Ok(None),
            (InputFormat::Json, [b'"', ..]) => return json::unescape(raw).map(Some).ok_or(()),
            (InputFormat::Csv, _) => self.dialect.unquote(raw),
            _ => (raw.into(), false),
        };
        let is_empty = text.is_empty() && self.format == InputFormat::Csv;
        let is_null = is_empty || (self.has_null_words() && self.is_null_word(&text));
        Ok((is_quoted || !is_null).then_some(text))
    }

    fn is_null_word(&self, text: &[u8]) -> bool {
        self.options.null.iter().any(|word| word.as_bytes() == text)
    }

    /// Whether trimmed text means null among numbers or dates, though not among other text. JSON has
    /// a null of its own, so a string is one only if the user says so.
    pub fn means_null(&self, text: &str) -> bool {
        (!self.is_json() && is_common_null(text)) || self.is_null_word(text.as_bytes())
    }

    /// A cell as a message shows it.
    pub fn show(&self, cell: Cell) -> String {
        match self.text(cell) {
            Ok(Some(text)) => show(&text),
            _ => show(&self.bytes[cell.0..cell.1]),
        }
    }
}

/// Whether trimmed text is one of the usual ways to leave out a number or a date.
pub(crate) fn is_common_null(text: &str) -> bool {
    ["", "NA", "N/A", "#N/A", "NULL", "\\N"].iter().any(|word| word.eq_ignore_ascii_case(text))
}

/// The start of some input, quoted and safe to print.
pub(crate) fn show(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(&bytes[..bytes.len().min(400)]);
    let start: String = text.chars().take(60).collect();
    format!("{start:?}{}", if start.len() < text.len() { "..." } else { "" })
}

pub(crate) fn boolean(text: &str) -> Option<bool> {
    [false, true]
        .into_iter()
        .find(|&value| text.eq_ignore_ascii_case(["false", "true"][value as usize]))
}
