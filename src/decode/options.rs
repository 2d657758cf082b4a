//! How to read an input.

use std::time::Duration;

use encoding_rs::Encoding;

use crate::Error;
use crate::options::{
    BOOLEAN, CHARACTER, DURATION, ValueParser, character, choice, choices, optional, options,
    parsed, repeated, switch, with_default,
};

const DIALECT: &str = "Input, where it cannot be told from the file";
const CHANGES: &str = "Input that changes";

options! {
    /// How to read files, stdin or messages. What is not given is worked out from the data.
    pub struct InputOptions {
        /// What the input holds [default: by suffix, else csv; json for Kafka]
        input_format: Option<InputFormat> = optional(choice("FORMAT")),

        /// SQL types of some or all columns, like 'zip STRING, n BIGINT' [default: inferred]
        schema: Option<String> = optional(parsed("COLUMNS")),

        /// The first row is data. Columns are named by --schema, else column_1, column_2, ...
        no_header: bool = switch(),

        /// The first row has the names of the columns, even if it looks like data
        header: bool = switch().under(DIALECT),

        /// Keep watching for new files and appended lines
        follow: bool = switch(),

        /// Whether folders named like dt=2027-01-02 under an input become columns [default: true]
        folder_columns: Option<bool> = optional(BOOLEAN),

        /// Leave files that changed more recently than this for later, like 30s
        min_age: Option<Duration> = optional(DURATION).under(CHANGES),

        /// The character between fields, or tab, space or \001
        delimiter: Option<u8> = optional(CHARACTER).under(DIALECT),

        /// The character around fields, or none
        quote: Option<OptionalChar> = optional(ValueParser::new("CHAR", optional_char)).under(DIALECT),

        /// The character before a quote inside a field, or none if such quotes are doubled
        escape: Option<OptionalChar> = optional(ValueParser::new("CHAR", optional_char)).under(DIALECT),

        /// Pass over the lines of CSV that start with this character
        comment: Option<u8> = optional(CHARACTER).under(DIALECT),

        /// Lines to pass over at the top of each file
        skip_rows: Option<usize> = optional(parsed("N")).under(DIALECT),

        /// The text's encoding, like latin1, gbk or utf-16le [default: by byte order mark, else utf-8]
        encoding: Option<&'static Encoding> =
            optional(ValueParser::new("NAME", encoding)).under(DIALECT),

        /// A word that means null in every CSV column; in text, unless it is quoted. May be repeated
        null: Vec<String> = repeated(parsed("WORD")).allowing_hyphen().under(DIALECT),

        /// How dates or times are written, like '%d/%m/%Y' or '%m/%d/%y %H:%M'; or epoch_s, epoch_ms, epoch_us
        /// or epoch_ns, for the columns that --schema declares as times
        date_format: Option<String> = optional(ValueParser::new("PATTERN", date_format)).under(DIALECT),

        /// Numbers are written like 1.234,56
        decimal_comma: bool = switch().under(DIALECT),

        /// Numbers are written like 1,234.56
        decimal_point: bool = switch().under(DIALECT),

        /// What to do with a column that earlier input did not have
        on_new_column: OnNewColumn = with_default(choice("ACTION"), "add").under(CHANGES),

        /// What to do when a file that was read has been rewritten
        on_changed_file: OnChangedFile = with_default(choice("ACTION"), "fail").under(CHANGES),

        /// What to do with a file that has the rows of one that is gone, when nothing tells whether it
        /// was moved or is a new delivery
        on_equal_file: OnEqualFile = with_default(choice("ACTION"), "fail").under(CHANGES),
    }
    internal {
        /// Whether partwise wrote the input, so that every row and every space in it is data.
        is_own_part: bool,
    }
    setters input_setters;
}

impl InputOptions {
    /// Refuses options that contradict each other.
    pub(crate) fn check(&self) -> crate::Result<()> {
        if self.header && self.no_header {
            return Err(Error::bad_config("give --header or --no-header, not both"));
        }
        if self.decimal_comma && self.decimal_point {
            return Err(Error::bad_config("give --decimal-comma or --decimal-point, not both"));
        }
        Ok(())
    }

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
        _ => match character(text) {
            Ok(byte) if byte.is_ascii_punctuation() => Ok(OptionalChar(Some(byte))),
            _ => Err("give one punctuation mark, or none".into()),
        },
    }
}

choices! {
    /// What an input holds.
    #[derive(serde::Serialize, serde::Deserialize)]
    #[serde(rename_all = "snake_case")]
    pub enum InputFormat {
        /// Separated values
        Csv = "csv" | "tsv",
        /// JSON objects: on lines of their own, one after another, or in an array
        Json = "json" | "jsonl" | "ndjson",
        /// One column, named line
        Text = "text",
        /// Apache Parquet
        Parquet = "parquet",
    }
}

choices! {
    /// What to do with a column that earlier input did not have.
    pub enum OnNewColumn {
        /// Later parts have it, and it is null where the input lacks it
        Add = "add",
        /// Its rows are bad rows
        Fail = "fail",
        /// Leave it out
        Ignore = "ignore",
    }
}

choices! {
    /// What to do when a file that was read has been rewritten.
    pub enum OnChangedFile {
        /// Stop with an error
        Fail = "fail",
        /// Pass over what it holds now, and read only what is appended later. If only a line that was
        /// read has grown, pass over the rest of that line
        Skip = "skip",
    }
}

choices! {
    /// What to do with a file that may be one that was read, or a new one with the same rows.
    pub enum OnEqualFile {
        /// Stop with an error
        Fail = "fail",
        /// Take it for a new file, and read all of it
        Read = "read",
        /// Take it for the file that was read
        Skip = "skip",
    }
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
