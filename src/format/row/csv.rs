//! CSV, and lines of text.

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;

use super::value::{TextColumn, TextValues};
use super::{Lines, RowEncoder};
use crate::format::{CsvOutput, FileFormat};
use crate::{Error, Result};

/// Hive reads a timestamp only with a space between its date and its time.
const GAP: u8 = b' ';
/// All that a number, a boolean, a date or a time can be formatted with.
const SPELLING: &[u8] = b" +-.0123456789:INZaefilnrstuy";

#[derive(Debug)]
pub(super) struct Csv(CsvOutput);

impl Csv {
    pub fn new(dialect: &CsvOutput) -> Result<Self> {
        let csv = Self(dialect.clone());
        if dialect.delimiter == dialect.quote || csv.has_special(dialect.null.as_bytes()) {
            return Err(Error::bad_config(
                "--output-delimiter, --output-quote and --output-null must share no character",
            ));
        }
        Ok(csv)
    }

    fn has_special(&self, text: &[u8]) -> bool {
        let CsvOutput { delimiter, quote, .. } = self.0;
        memchr::memchr3(delimiter, b'\n', b'\r', text)
            .or_else(|| memchr::memchr(quote, text))
            .is_some()
    }

    /// Whether some value of the column may hold a special character. One scan mostly says no.
    fn may_be_special(&self, column: &TextColumn) -> bool {
        match &column.values {
            TextValues::Text(_) => column.all_text().is_some_and(|text| self.has_special(text)),
            TextValues::List(..) | TextValues::Struct(_) | TextValues::Map(..) => true,
            _ => self.has_special(SPELLING),
        }
    }

    /// Quotes the field that begins at `start` if it would otherwise be read as something else.
    #[inline]
    fn close_field(&self, out: &mut Vec<u8>, start: usize, may_be_special: bool) {
        let (field, null) = (&out[start..], self.0.null.as_bytes());
        if field.is_empty() || field == null || (may_be_special && self.has_special(field)) {
            self.quote(out, start);
        }
    }

    fn quote(&self, out: &mut Vec<u8>, start: usize) {
        let (field, quote) = (out.split_off(start), self.0.quote);
        out.push(quote);
        for piece in field.split_inclusive(|byte| *byte == quote) {
            out.extend_from_slice(piece);
            out.extend(piece.last().filter(|byte| **byte == quote));
        }
        out.push(quote);
    }
}

impl RowEncoder for Csv {
    fn suffix(&self) -> &str {
        FileFormat::Csv.suffix()
    }

    fn header(&self, schema: &Schema) -> Result<Vec<u8>> {
        let mut out = Vec::new();
        if self.0.header {
            for (index, field) in schema.fields().iter().enumerate() {
                out.extend((index > 0).then_some(self.0.delimiter));
                let start = out.len();
                out.extend_from_slice(field.name().as_bytes());
                self.close_field(&mut out, start, true);
            }
            out.extend_from_slice(self.0.line_end.as_bytes());
        }
        Ok(out)
    }

    fn encode(&self, batch: &RecordBatch, lines: &mut Lines) -> Result<()> {
        let columns = batch.columns().iter().map(|array| {
            let column = TextColumn::new(array)?;
            Ok((self.may_be_special(&column), column))
        });
        let columns: Vec<_> = columns.collect::<Result<_>>()?;
        for row in 0..batch.num_rows() {
            let out = &mut lines.bytes;
            let row_start = out.len();
            for (may_be_special, column) in &columns {
                let start = out.len();
                if column.is_null(row) {
                    out.extend_from_slice(self.0.null.as_bytes());
                } else {
                    column.push(out, row, GAP)?;
                    self.close_field(out, start, *may_be_special);
                }
                out.push(self.0.delimiter);
            }
            out.pop();
            // Readers skip a blank line, and the row would be lost.
            if out.len() == row_start {
                self.quote(out, row_start);
            }
            self.0.line_end.bytes().for_each(|byte| out.push(byte));
            lines.end_row();
        }
        Ok(())
    }
}

/// One column, as it is, a line for each row.
#[derive(Debug)]
pub(super) struct Text(pub CsvOutput);

impl RowEncoder for Text {
    fn suffix(&self) -> &str {
        FileFormat::Text.suffix()
    }

    fn header(&self, schema: &Schema) -> Result<Vec<u8>> {
        match schema.fields().len() {
            1 => Ok(Vec::new()),
            count => Err(Error::bad_config(format!(
                "the text format takes one column, not {count}"
            ))
            .with_help(
                "join them in --sql, as in: SELECT concat_ws(',', a, b); or use --format csv",
            )),
        }
    }

    fn encode(&self, batch: &RecordBatch, lines: &mut Lines) -> Result<()> {
        let column = TextColumn::new(batch.column(0))?;
        for row in 0..batch.num_rows() {
            let start = lines.bytes.len();
            match column.is_null(row) {
                true => lines.bytes.extend_from_slice(self.0.null.as_bytes()),
                false => column.push(&mut lines.bytes, row, GAP)?,
            }
            if memchr::memchr2(b'\n', b'\r', &lines.bytes[start..]).is_some() {
                return Err(Error::bad_input(
                    "a value holds a line end, and would be read as two rows",
                )
                .with_help("use --format csv or json, or replace the line end in --sql"));
            }
            lines.bytes.extend_from_slice(self.0.line_end.as_bytes());
            lines.end_row();
        }
        Ok(())
    }
}
