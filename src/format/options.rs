//! What the files look like.

use std::io::Write;

use arrow::datatypes::TimeUnit;
use clap::ValueEnum;

use crate::{Error, Result, options};

/// The formats that are built in.
#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
#[non_exhaustive]
pub enum FileFormat {
    /// Columns; a part rolls only on a checkpoint
    Parquet,
    /// RFC 4180
    Csv,
    /// JSON Lines
    #[value(alias = "jsonl")]
    Json,
    /// One column, a line for each row
    Text,
}

impl FileFormat {
    pub(crate) fn suffix(self) -> &'static str {
        match self {
            Self::Parquet => ".parquet",
            Self::Csv => ".csv",
            Self::Json => ".jsonl",
            Self::Text => ".txt",
        }
    }
}

/// How Parquet pages, or whole row parts, are compressed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
#[non_exhaustive]
pub enum Compression {
    /// Not at all
    #[value(alias = "uncompressed")]
    None,
    /// Fast; for Parquet only
    Snappy,
    /// Read by everything
    #[value(alias = "gz")]
    Gzip,
    /// Small, and nearly as fast as snappy
    #[value(alias = "zst")]
    Zstd,
}

impl Compression {
    /// What follows a row format's suffix.
    pub(crate) fn suffix(self) -> &'static str {
        match self {
            Self::None | Self::Snappy => "",
            Self::Gzip => ".gz",
            Self::Zstd => ".zst",
        }
    }

    /// One whole gzip member, zstd frame or snappy block.
    pub(crate) fn compress(self, bytes: &[u8]) -> Result<Vec<u8>> {
        Ok(match self {
            Self::None => bytes.to_vec(),
            Self::Snappy => snap::raw::Encoder::new()
                .compress_vec(bytes)
                .map_err(|error| Error::bad_input(error.to_string()))?,
            Self::Gzip => {
                let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
                encoder.write_all(bytes)?;
                encoder.finish()?
            }
            Self::Zstd => zstd::bulk::compress(bytes, zstd::DEFAULT_COMPRESSION_LEVEL)?,
        })
    }
}

/// The unit of Parquet timestamps.
#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum TimestampUnit {
    /// Milliseconds
    Ms,
    /// Microseconds
    Us,
    /// Nanoseconds, which Spark cannot read
    Ns,
}

impl From<TimestampUnit> for TimeUnit {
    fn from(unit: TimestampUnit) -> Self {
        match unit {
            TimestampUnit::Ms => Self::Millisecond,
            TimestampUnit::Us => Self::Microsecond,
            TimestampUnit::Ns => Self::Nanosecond,
        }
    }
}

/// Old readers that the files must suit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
#[non_exhaustive]
pub enum Compat {
    /// INT96 timestamps, and only the encodings that Hive 2 and 3 and Spark before 3.3 read
    LegacyHive,
}

/// The format of the parts.
#[derive(Debug, Clone, clap::Args)]
#[non_exhaustive]
pub struct FormatOptions {
    /// The format of the parts [default: parquet, or a single file's suffix]
    #[arg(long, value_enum, ignore_case = true, help_heading = None)]
    pub format: Option<FileFormat>,

    /// Compression [default: snappy for Parquet, else none]
    #[arg(long, value_enum, ignore_case = true, help_heading = "Format")]
    pub compression: Option<Compression>,

    /// The unit of Parquet timestamps. When given, finer digits are cut [default: us, and an error
    /// if digits would be lost]
    #[arg(long, value_enum, ignore_case = true, help_heading = "Format")]
    pub timestamp_unit: Option<TimestampUnit>,

    /// Write Parquet for old readers
    #[arg(long, value_enum, ignore_case = true, help_heading = "Format")]
    pub compat: Option<Compat>,

    /// The dialect of CSV output.
    #[command(flatten)]
    pub csv: CsvOutput,
}

impl Default for FormatOptions {
    fn default() -> Self {
        options::defaults()
    }
}

/// The dialect of CSV output. Text and JSON Lines take their line end and encoding from it too.
#[derive(Debug, Clone, clap::Args)]
#[non_exhaustive]
pub struct CsvOutput {
    /// What separates the fields of CSV output: a character, or tab
    #[arg(id = "output_delimiter", long = "output-delimiter", value_name = "CHAR")]
    #[arg(default_value = ",", value_parser = options::character, help_heading = "Format")]
    pub delimiter: u8,

    /// What ends a line: lf, crlf or cr
    #[arg(id = "output_line_end", long = "output-line-end", value_name = "END")]
    #[arg(default_value = "lf", value_parser = line_end, help_heading = "Format")]
    pub line_end: String,

    /// What quotes a field of CSV output that needs it
    #[arg(id = "output_quote", long = "output-quote", value_name = "CHAR")]
    #[arg(default_value = "\"", value_parser = options::character, help_heading = "Format")]
    pub quote: u8,

    /// What stands for null in CSV and text output
    #[arg(id = "output_null", long = "output-null", value_name = "TEXT")]
    #[arg(default_value = "", help_heading = "Format")]
    pub null: String,

    /// The encoding of row formats, such as gbk, latin1 or utf-8-bom
    #[arg(id = "output_encoding", long = "output-encoding", value_name = "NAME")]
    #[arg(default_value = "utf-8", help_heading = "Format")]
    pub encoding: String,

    /// Whether each CSV part starts with the column names
    #[arg(id = "output_header", long = "output-header", value_name = "true|false")]
    #[arg(default_value = "true", action = clap::ArgAction::Set, help_heading = "Format")]
    #[arg(value_parser = clap::builder::BoolishValueParser::new(), hide_possible_values = true)]
    pub header: bool,
}

impl Default for CsvOutput {
    fn default() -> Self {
        options::defaults()
    }
}

fn line_end(text: &str) -> Result<String, &'static str> {
    match text.to_lowercase().as_str() {
        "lf" | "\\n" | "\n" => Ok("\n".into()),
        "crlf" | "\\r\\n" | "\r\n" => Ok("\r\n".into()),
        "cr" | "\\r" | "\r" => Ok("\r".into()),
        _ => Err("give lf, crlf or cr"),
    }
}

/// The name that the command has for a value.
pub(crate) fn name_of(value: impl ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}
