//! How to read an input.

use std::time::Duration;

use clap::ValueEnum;
use encoding_rs::Encoding;
use serde::{Deserialize, Serialize};

use crate::options;

const DIALECT: &str = "Input, where it cannot be told from the file";
const CHANGES: &str = "Input that changes";

/// How to read files, stdin or messages. What is not given is worked out from the data.
#[derive(clap::Args, Clone, Debug)]
#[non_exhaustive]
pub struct InputOptions {
    /// What the input holds [default: by suffix, else csv; json for Kafka]
    #[arg(long, value_enum, ignore_case = true, value_name = "FORMAT")]
    pub input_format: Option<InputFormat>,

    /// SQL types of some or all columns, like 'zip STRING, n BIGINT' [default: inferred]
    #[arg(long, value_name = "COLUMNS")]
    pub schema: Option<String>,

    /// The first row is data. Columns are named by --schema, else column_1, column_2, ...
    #[arg(long)]
    pub no_header: bool,

    /// The first row has the names of the columns, even if it looks like data
    #[arg(long, conflicts_with = "no_header", help_heading = DIALECT)]
    pub header: bool,

    /// Whether partwise wrote the input, so that every row and every space in it is data.
    #[arg(skip)]
    pub(crate) is_own_part: bool,

    /// Keep watching for new files and appended lines
    #[arg(long)]
    pub follow: bool,

    /// Whether folders named like dt=2027-01-02 under an input become columns [default: true]
    #[arg(long, value_name = "true|false")]
    pub folder_columns: Option<bool>,

    /// Leave files that changed more recently than this for later, like 30s
    #[arg(long, value_parser = options::duration, value_name = "DURATION", help_heading = CHANGES)]
    pub min_age: Option<Duration>,

    /// The character between fields, or tab, space or \001
    #[arg(long, value_parser = options::character, value_name = "CHAR", help_heading = DIALECT)]
    pub delimiter: Option<u8>,

    /// The character around fields, or none
    #[arg(long, value_parser = optional_char, value_name = "CHAR", help_heading = DIALECT)]
    pub quote: Option<OptionalChar>,

    /// The character before a quote inside a field, or none if such quotes are doubled
    #[arg(long, value_parser = optional_char, value_name = "CHAR", help_heading = DIALECT)]
    pub escape: Option<OptionalChar>,

    /// Pass over the lines of CSV that start with this character
    #[arg(long, value_parser = options::character, value_name = "CHAR", help_heading = DIALECT)]
    pub comment: Option<u8>,

    /// Lines to pass over at the top of each file
    #[arg(long, value_name = "N", help_heading = DIALECT)]
    pub skip_rows: Option<usize>,

    /// The text's encoding, like latin1, gbk or utf-16le [default: by byte order mark, else utf-8]
    #[arg(long, value_parser = encoding, value_name = "NAME", help_heading = DIALECT)]
    pub encoding: Option<&'static Encoding>,

    /// A word that means null in every CSV column; in text, unless it is quoted. May be repeated
    #[arg(long, value_name = "WORD", allow_hyphen_values = true, help_heading = DIALECT)]
    pub null: Vec<String>,

    /// How dates or times are written, like '%d/%m/%Y' or '%m/%d/%y %H:%M'; or epoch_s, epoch_ms, epoch_us
    /// or epoch_ns, for the columns that --schema declares as times
    #[arg(long, value_parser = date_format, value_name = "PATTERN", help_heading = DIALECT)]
    pub date_format: Option<String>,

    /// Numbers are written like 1.234,56
    #[arg(long, help_heading = DIALECT)]
    pub decimal_comma: bool,

    /// Numbers are written like 1,234.56
    #[arg(long, conflicts_with = "decimal_comma", help_heading = DIALECT)]
    pub decimal_point: bool,

    /// What to do with a column that earlier input did not have
    #[arg(long, value_enum, default_value = "add", value_name = "ACTION", help_heading = CHANGES)]
    pub on_new_column: OnNewColumn,

    /// What to do when a file that was read has been rewritten
    #[arg(long, value_enum, default_value = "fail", value_name = "ACTION", help_heading = CHANGES)]
    pub on_changed_file: OnChangedFile,

    /// What to do with a file that has the rows of one that is gone, when nothing tells whether it
    /// was moved or is a new delivery
    #[arg(long, value_enum, default_value = "fail", value_name = "ACTION", help_heading = CHANGES)]
    pub on_equal_file: OnEqualFile,
}

impl Default for InputOptions {
    fn default() -> Self {
        options::defaults()
    }
}

impl InputOptions {
    /// Whether the header is to be looked for below any titles.
    pub(super) fn finds_header(&self) -> bool {
        !self.no_header && self.skip_rows.is_none()
    }
}

/// An ASCII character that has a meaning in CSV, or `None` if no character has that meaning.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OptionalChar(pub Option<u8>);

fn optional_char(text: &str) -> Result<OptionalChar, String> {
    match text {
        _ if text.eq_ignore_ascii_case("none") => Ok(OptionalChar(None)),
        r"\\" => Ok(OptionalChar(Some(b'\\'))),
        _ => match options::character(text) {
            Ok(byte) if byte.is_ascii_punctuation() => Ok(OptionalChar(Some(byte))),
            _ => Err("give one punctuation mark, or none".into()),
        },
    }
}

/// What an input holds.
#[derive(ValueEnum, Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum InputFormat {
    /// Separated values
    #[value(alias = "tsv")]
    Csv,
    /// JSON objects: on lines of their own, one after another, or in an array
    #[value(alias = "jsonl", alias = "ndjson")]
    Json,
    /// One column, named line
    Text,
    /// Apache Parquet
    Parquet,
}

/// What to do with a column that earlier input did not have.
#[derive(ValueEnum, Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnNewColumn {
    /// Later parts have it, and it is null where the input lacks it
    Add,
    /// Its rows are bad rows
    Fail,
    /// Leave it out
    Ignore,
}

/// What to do when a file that was read has been rewritten.
#[derive(ValueEnum, Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnChangedFile {
    /// Stop with an error
    Fail,
    /// Pass over what it holds now, and read only what is appended later. If only a line that was
    /// read has grown, pass over the rest of that line
    Skip,
}

/// What to do with a file that may be one that was read, or a new one with the same rows.
#[derive(ValueEnum, Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnEqualFile {
    /// Stop with an error
    Fail,
    /// Take it for a new file, and read all of it
    Read,
    /// Take it for the file that was read
    Skip,
}

fn encoding(name: &str) -> Result<&'static Encoding, String> {
    let name = name.to_lowercase().replace('_', "-");
    // Python and Windows have names of their own for some of the standard's encodings.
    let label = match name.as_str() {
        "utf-8-sig" => "utf-8",
        "cp932" => "sjis",
        "cp936" => "gbk",
        "cp949" => "euc-kr",
        "cp950" => "big5",
        "mac-roman" | "macroman" => "macintosh",
        other => other,
    };
    [label.to_owned(), label.replace('-', ""), label.replace('-', "_")]
        .iter()
        .find_map(|label| Encoding::for_label_no_replacement(label.as_bytes()))
        .ok_or_else(|| "give a name like utf-8, latin1, windows-1251, gbk or utf-16le".into())
}

fn date_format(pattern: &str) -> Result<String, String> {
    let is_valid = chrono::format::StrftimeItems::new(pattern).parse().is_ok();
    if (is_valid && pattern.contains('%')) || super::values::time::epoch_digits(pattern).is_some() {
        Ok(pattern.into())
    } else {
        Err("write it with %Y, %m, %d, %H, %M and %S, like '%d/%m/%Y', or give epoch_s or epoch_ms"
            .into())
    }
}
