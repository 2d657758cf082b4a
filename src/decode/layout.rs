//! How one file's records are written.

use serde::{Deserialize, Serialize};

use super::csv::scan::census;
use super::csv::{Certainty, Dialect};
use super::json::{Framing, Records, framing};
use super::values::number::DecimalMark;
use super::{InputFormat, InputOptions, MAX_COLUMNS, count_lines, text};
use crate::options::Choice;

/// All that is needed to read a record, apart from the columns' types. It is saved in checkpoints and
/// with rejected rows, so a new field needs a default.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Layout {
    pub format: InputFormat,
    pub(crate) delimiter: char,
    pub(crate) line_end: char,
    pub(crate) quote: Option<char>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) quote_certainty: Certainty,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) escape: Option<char>,
    /// Whether a backslash may yet turn out to be the escape.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) is_escape_open: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) comment: Option<char>,
    /// Whether a comment named the columns, so that a later one may name others.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) has_directives: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) framing: Framing,
    /// How many of the folders above the file may give it columns.
    #[serde(skip_serializing_if = "is_default")]
    pub folder_levels: usize,
    /// Whether spaces follow each delimiter.
    pub(crate) padded: bool,
    pub(crate) decimal_mark: DecimalMark,
    /// The fields that have the other decimal mark.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) other_mark: Vec<usize>,
    /// The name of each field of CSV or text.
    pub(crate) columns: Vec<String>,
    /// Fields after those, which have neither a name nor values.
    pub(crate) empty_columns: usize,
    /// Whether each span is one record, whatever line ends it holds.
    pub messages: bool,
    /// Whether a row of only delimiters and spaces is data. Such an input is never checkpointed.
    #[serde(skip)]
    pub(crate) keeps_blank_rows: bool,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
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
            quote: Some('"'),
            quote_certainty: Certainty::Known,
            escape: None,
            is_escape_open: false,
            comment: None,
            has_directives: false,
            framing: Framing::Lines,
            folder_levels: 0,
            other_mark: Vec::new(),
            padded: false,
            decimal_mark: DecimalMark::Plain,
            columns: Vec::new(),
            empty_columns: 0,
            messages: false,
            keeps_blank_rows: false,
        }
    }

    /// A saved layout, with what the user has said since.
    pub fn with_options(mut self, options: &InputOptions) -> Self {
        if self.format != InputFormat::Json && (options.decimal_comma || options.decimal_point) {
            self.decimal_mark =
                if options.decimal_comma { DecimalMark::Comma } else { DecimalMark::Point };
            self.other_mark.clear();
        }
        if self.format != InputFormat::Csv {
            return self;
        }
        if let Some(quote) = options.quote {
            (self.quote, self.quote_certainty) = (quote.0.map(char::from), Certainty::Known);
        }
        if let Some(escape) = options.escape {
            // A quote that escapes itself is a doubled one.
            self.escape = escape.0.map(char::from).filter(|&escape| Some(escape) != self.quote);
            self.is_escape_open = false;
        }
        self.comment = options.comment.map(char::from).or(self.comment);
        self
    }

    /// Whether records read the same in both, however sure each is of that.
    pub fn reads_like(&self, other: &Self) -> bool {
        let Self { quote_certainty, is_escape_open, .. } = *other;
        self == other || Self { quote_certainty, is_escape_open, ..self.clone() } == *other
    }

    /// Whether the characters that give CSV its shape can be told from each other.
    pub(crate) fn has_distinct_specials(&self) -> bool {
        let specials = [Some(self.delimiter), self.quote, self.escape, self.comment];
        let is_fit = |special: char| {
            special.is_ascii()
                && !matches!(special, '\n' | '\r')
                && specials.iter().filter(|&&other| other == Some(special)).count() == 1
        };
        specials.into_iter().flatten().all(is_fit)
    }

    /// Whether this can be read by. Layouts in rejected rows may have been edited.
    pub fn is_valid(&self) -> bool {
        let names: std::collections::HashSet<_> = self.columns.iter().collect();
        let has_its_columns = match self.format {
            InputFormat::Csv => (1..=MAX_COLUMNS).contains(&names.len()),
            InputFormat::Text => names.len() == 1,
            InputFormat::Json => true,
            InputFormat::Parquet => false,
        };
        has_its_columns
            && names.len() == self.columns.len()
            && self.empty_columns <= MAX_COLUMNS
            && self.has_distinct_specials()
            && matches!(self.line_end, '\n' | '\r')
    }

    pub fn line_end(&self) -> u8 {
        self.line_end as u8
    }

    /// How many fields a record of CSV has.
    pub(crate) fn width(&self) -> usize {
        self.columns.len() + self.empty_columns
    }

    pub(crate) fn mark_of(&self, field: usize) -> DecimalMark {
        if self.other_mark.contains(&field) { self.decimal_mark.other() } else { self.decimal_mark }
    }

    /// Whether each record ends with a line end.
    pub fn has_lines(&self) -> bool {
        self.framing == Framing::Lines
    }

    /// Whether the records are the items of a JSON array.
    pub fn is_array(&self) -> bool {
        self.framing == Framing::Array
    }

    /// Where the first record ends, in JSON that is not in lines.
    pub fn first_value_end(rows: &[u8]) -> Option<usize> {
        framing::next_value(rows, 0).map(|(_, end)| end)
    }

    pub(crate) fn dialect(&self) -> Dialect {
        let delimiter = self.delimiter as u8;
        Dialect {
            delimiter,
            line_end: self.line_end(),
            quote: self.quote.map(|quote| quote as u8),
            escape: self.escape.map(|escape| escape as u8),
            comment: self.comment.map(|comment| comment as u8),
            is_padded: self.padded && delimiter != b' ',
            keeps_blank_rows: self.keeps_blank_rows,
        }
    }

    /// The end of the last record that is certainly whole, or 0. `bytes` starts with a record.
    pub fn last_record_end(&self, bytes: &[u8]) -> usize {
        match self.format {
            InputFormat::Csv => self.dialect().last_record_end(bytes),
            _ if self.has_lines() => text::whole_lines(bytes, self.line_end()),
            _ => framing::whole_values(bytes),
        }
    }

    /// The length of those of some whole records that fit `limit`, or of a few if the first does not.
    pub fn records_within(&self, records: &[u8], mut limit: usize) -> usize {
        while limit < records.len() {
            match self.last_record_end(&records[..limit]) {
                0 => limit = 2 * limit + 1,
                end => return end,
            }
        }
        records.len()
    }

    /// The length of the records that are certainly whole, and their line ends. `bytes` starts with
    /// a record, and if it `is_all` ends with one.
    pub fn whole_records(&self, bytes: &[u8], is_all: bool) -> (usize, u64) {
        let (lines, has_quotes) = census(bytes, self.line_end());
        let is_usual = self.quote == Some('"') && self.escape.is_none() && self.has_lines();
        let length = if is_all {
            bytes.len()
        } else if is_usual && !has_quotes {
            text::whole_lines(bytes, self.line_end())
        } else {
            self.last_record_end(bytes)
        };
        (length, lines - count_lines(&bytes[length..], self.line_end()))
    }

    /// The end of the text of the record at `start`, and the start of the next, in a span that ends
    /// with `bytes`.
    pub(crate) fn record_end(&self, bytes: &[u8], start: usize) -> (usize, usize) {
        if self.messages {
            return (bytes.len(), bytes.len());
        }
        match self.format {
            InputFormat::Csv => {
                let record = self.dialect().record(bytes, start, |_, _| {});
                (record.end, record.next)
            }
            InputFormat::Json => Records::end_of(bytes, start, self),
            _ => text::line(bytes, start, self.line_end()),
        }
    }

    /// This layout and the options that change values, as lines for a person.
    pub fn describe(&self, options: &InputOptions) -> Vec<String> {
        let mut lines = vec![format!("format: {}", self.format.name())];
        if self.format == InputFormat::Csv {
            let spaces = if self.padded { " and spaces" } else { "" };
            lines.push(format!("delimiter: {:?}{spaces}", self.delimiter));
            let has_header = !options.no_header && !self.messages;
            lines.push(format!("header: {}", if has_header { "yes" } else { "no" }));
        }
        match self.quote {
            Some('"') => {}
            Some(quote) => lines.push(format!("quote: {quote:?}")),
            None => lines.push("quote: none".into()),
        }
        lines.extend(self.escape.map(|escape| format!("escape: {escape}")));
        lines.extend(self.comment.map(|comment| format!("comment: {comment}")));
        lines.extend((self.line_end == '\r').then(|| "line end: CR".into()));
        lines.extend(
            (self.decimal_mark == DecimalMark::Comma).then(|| "decimal mark: comma".into()),
        );
        lines.extend(options.skip_rows.map(|count| format!("skipped lines: {count}")));
        lines.extend(options.encoding.map(|encoding| format!("encoding: {}", encoding.name())));
        lines.extend(options.null.iter().map(|word| format!("null: {word:?}")));
        lines.extend(options.date_format.iter().map(|pattern| format!("date format: {pattern}")));
        lines.extend(options.schema.iter().map(|columns| format!("declared: {columns}")));
        lines
    }
}
