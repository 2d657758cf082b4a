//! How one file's records are written.

use serde::{Deserialize, Serialize};

use super::csv::Dialect;
use super::number::Mark;
use super::scan::census;
use super::{InputFormat, InputOptions, count_lines};

/// All that is needed to read a record, apart from the columns' types. It is saved in checkpoints and
/// with rejected rows, so a new field needs a default.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Layout {
    pub format: InputFormat,
    pub(super) delimiter: char,
    pub(super) line_end: char,
    /// Whether spaces follow each delimiter.
    pub(super) padded: bool,
    pub(super) decimal_mark: Mark,
    /// The name of each field of CSV or text.
    pub(super) columns: Vec<String>,
    /// Fields after those, which have neither a name nor values.
    pub(super) empty_columns: usize,
    /// Whether each span is one record, whatever line ends it holds.
    pub messages: bool,
    /// Whether a row of only delimiters and spaces is data. Such an input is never checkpointed.
    #[serde(skip)]
    pub(super) keeps_blank_rows: bool,
}

impl Default for Layout {
    fn default() -> Self {
        Self::new(InputFormat::Json)
    }
}

impl Layout {
    pub fn new(format: InputFormat) -> Self {
        Self {
            format,
            delimiter: ',',
            line_end: '\n',
            padded: false,
            decimal_mark: Mark::Plain,
            columns: Vec::new(),
            empty_columns: 0,
            messages: false,
            keeps_blank_rows: false,
        }
    }

    /// A saved layout, with what the user has said since.
    pub fn with_options(mut self, options: &InputOptions) -> Self {
        if options.decimal_comma && self.format != InputFormat::Json {
            self.decimal_mark = Mark::Comma;
        }
        self
    }

    /// Whether this can be read by. Layouts in rejected rows may have been edited.
    pub fn is_valid(&self) -> bool {
        let names: std::collections::HashSet<_> = self.columns.iter().collect();
        let has_its_columns = match self.format {
            InputFormat::Csv => (1..=super::MAX_COLUMNS).contains(&names.len()),
            InputFormat::Text => names.len() == 1,
            InputFormat::Json => true,
            InputFormat::Parquet => false,
        };
        has_its_columns
            && names.len() == self.columns.len()
            && self.empty_columns <= super::MAX_COLUMNS
            && self.delimiter.is_ascii()
            && !matches!(self.delimiter, '"' | '\n' | '\r')
            && matches!(self.line_end, '\n' | '\r')
    }

    pub fn line_end(&self) -> u8 {
        self.line_end as u8
    }

    pub(super) fn dialect(&self) -> Dialect {
        let delimiter = self.delimiter as u8;
        Dialect {
            delimiter,
            line_end: self.line_end(),
            is_padded: self.padded && delimiter != b' ',
            keeps_blank_rows: self.keeps_blank_rows,
        }
    }

    /// The end of the last record that is certainly whole, or 0. `bytes` starts with a record.
    pub fn last_record_end(&self, bytes: &[u8]) -> usize {
        match self.format {
            InputFormat::Csv => self.dialect().last_record_end(bytes),
            _ => memchr::memrchr(self.line_end(), bytes).map_or(0, |at| at + 1),
        }
    }

    /// The length of the records that are certainly whole, and their line ends. `bytes` starts with
    /// a record, and if it `is_all` ends with one.
    pub fn whole_records(&self, bytes: &[u8], is_all: bool) -> (usize, u64) {
        let (lines, has_quotes) = census(bytes, self.line_end());
        let length = match has_quotes {
            _ if is_all => bytes.len(),
            true => self.last_record_end(bytes),
            false => memchr::memrchr(self.line_end(), bytes).map_or(0, |at| at + 1),
        };
        (length, lines - count_lines(&bytes[length..], self.line_end()))
    }

    /// The end of the text of the record at `start`, and the start of the next, in a span that ends
    /// with `bytes`.
    pub(super) fn record_end(&self, bytes: &[u8], start: usize) -> (usize, usize) {
        if self.messages {
            return (bytes.len(), bytes.len());
        }
        if self.format == InputFormat::Csv {
            let record = self.dialect().record(bytes, start, |_, _| {});
            return (record.end, record.next);
        }
        let end =
            memchr::memchr(self.line_end(), &bytes[start..]).map_or(bytes.len(), |n| start + n);
        (end - usize::from(end > start && bytes[end - 1] == b'\r'), (end + 1).min(bytes.len()))
    }

    /// This layout and the options that change values, as lines for a person.
    pub fn describe(&self, options: &InputOptions) -> Vec<String> {
        let mut lines = vec![format!("format: {:?}", self.format).to_lowercase()];
        if self.format == InputFormat::Csv {
            let spaces = if self.padded { " and spaces" } else { "" };
            lines.push(format!("delimiter: {:?}{spaces}", self.delimiter));
            let has_header = !options.no_header && !self.messages;
            lines.push(format!("header: {}", if has_header { "yes" } else { "no" }));
        }
        lines.extend((self.line_end == '\r').then(|| "line end: CR".into()));
        lines.extend((self.decimal_mark == Mark::Comma).then(|| "decimal mark: comma".into()));
        lines.extend(options.skip_rows.map(|count| format!("skipped lines: {count}")));
        lines.extend(options.encoding.map(|encoding| format!("encoding: {}", encoding.name())));
        lines.extend(options.null.iter().map(|word| format!("null: {word:?}")));
        lines.extend(options.date_format.iter().map(|pattern| format!("date format: {pattern}")));
        lines.extend(options.schema.iter().map(|columns| format!("declared: {columns}")));
        lines
    }
}
