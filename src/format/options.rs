//! What the files look like.

use std::io::Write;

use arrow::datatypes::TimeUnit;

use parquet::file::properties::WriterPropertiesPtr;

use crate::options::{
    BOOLEAN, CHARACTER, ValueParser, choice, choices, optional, options, parsed, with_default,
};
use crate::{Error, Result};

choices! {
    /// The formats that are built in.
    pub enum FileFormat {
        /// Columns; a part rolls only on a checkpoint
        Parquet = "parquet",
        /// RFC 4180
        Csv = "csv",
        /// JSON Lines
        Json = "json" | "jsonl",
        /// One column, a line for each row
        Text = "text",
    }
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

choices! {
    /// How Parquet pages, or whole row parts, are compressed.
    pub enum Compression {
        /// Not at all
        None = "none" | "uncompressed",
        /// Fast; for Parquet only
        Snappy = "snappy",
        /// Read by everything
        Gzip = "gzip" | "gz",
        /// Small, and nearly as fast as snappy
        Zstd = "zstd" | "zst",
    }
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

choices! {
    /// The unit of Parquet timestamps.
    pub enum TimestampUnit {
        /// Milliseconds
        Ms = "ms",
        /// Microseconds
        Us = "us",
        /// Nanoseconds, which Spark cannot read
        Ns = "ns",
    }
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

choices! {
    /// Old readers that the files must suit.
    pub enum Compat {
        /// INT96 timestamps, and only the encodings that Hive 2 and 3 and Spark before 3.3 read
        LegacyHive = "legacy-hive",
    }
}

options! {
    /// The format of the parts.
    pub struct FormatOptions {
        /// The format of the parts [default: parquet, or a single file's suffix]
        format: Option<FileFormat> = optional(choice("FORMAT")),

        /// Compression [default: snappy for Parquet, else none]
        compression: Option<Compression> = optional(choice("COMPRESSION")).under("Format"),

        /// The unit of Parquet timestamps. When given, finer digits are cut [default: us, and an error
        /// if digits would be lost]
        timestamp_unit: Option<TimestampUnit> = optional(choice("TIMESTAMP_UNIT")).under("Format"),

        /// Write Parquet for old readers
        compat: Option<Compat> = optional(choice("COMPAT")).under("Format"),
    }
    nested {
        /// The dialect of CSV output.
        csv: CsvOutput,
    }
    internal {
        /// Settings for the stock Parquet encoder, which then writes every column.
        writer_properties: Option<WriterPropertiesPtr>,
        /// What gives Parquet columns their ids.
        numbering: Option<std::sync::Arc<dyn super::FieldNumbering>>,
    }
    setters format_setters;
}

options! {
    /// The dialect of CSV output. Text and JSON Lines take their line end and encoding from it too.
    pub struct CsvOutput {
        /// What separates the fields of CSV output: a character, or tab
        delimiter: u8 = with_default(CHARACTER, ",").named("output-delimiter").under("Format"),

        /// What ends a line: lf, crlf or cr
        line_end: String =
            with_default(ValueParser::new("END", line_end), "lf").named("output-line-end").under("Format"),

        /// What quotes a field of CSV output that needs it
        quote: u8 = with_default(CHARACTER, "\"").named("output-quote").under("Format"),

        /// What stands for null in CSV and text output
        null: String = with_default(parsed("TEXT"), "").named("output-null").under("Format"),

        /// The encoding of row formats, such as gbk, latin1 or utf-8-bom
        encoding: String =
            with_default(parsed("NAME"), "utf-8").named("output-encoding").under("Format"),

        /// Whether each CSV part starts with the column names
        header: bool = with_default(BOOLEAN, "true").named("output-header").under("Format"),
    }
}

fn line_end(text: &str) -> Result<String, String> {
    match text.to_lowercase().as_str() {
        "lf" | "\\n" | "\n" => Ok("\n".into()),
        "crlf" | "\\r\\n" | "\r\n" => Ok("\r\n".into()),
        "cr" | "\\r" | "\r" => Ok("\r".into()),
        _ => Err("give lf, crlf or cr".into()),
    }
}
