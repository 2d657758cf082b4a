//! JSON Lines, and nested values in other row formats.

use arrow::array::RecordBatch;

use super::value::{TextColumn, TextValues, push_front};
use super::{Lines, RowEncoder};
use crate::format::FileFormat;
use crate::{Error, Result};

/// One object for each row, followed by this line end.
#[derive(Debug)]
pub(super) struct JsonLines(pub String);

impl RowEncoder for JsonLines {
    fn suffix(&self) -> &str {
        FileFormat::Json.suffix()
    }

    fn encode(&self, batch: &RecordBatch, lines: &mut Lines) -> Result<()> {
        let mut columns = Vec::new();
        for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
            let mut key = vec![if columns.is_empty() { b'{' } else { b',' }];
            push_string(&mut key, field.name())?;
            key.push(b':');
            let (len, column) = (key.len(), TextColumn::new(array)?);
            key.resize(len.max(32), 0);
            columns.push((key, len, Escaping::of(&column), column));
        }
        for row in 0..batch.num_rows() {
            let out = &mut lines.bytes;
            for (key, len, spelling, column) in &columns {
                push_front(out, key, *len);
                if *spelling == Escaping::Varied || column.is_null(row) {
                    push(out, column, row)?;
                    continue;
                }
                let is_quoted = *spelling == Escaping::Quoted;
                out.extend(is_quoted.then_some(b'"'));
                column.push(out, row, b'T')?;
                out.extend(is_quoted.then_some(b'"'));
            }
            out.push(b'}');
            self.0.bytes().for_each(|byte| out.push(byte));
            lines.end_row();
        }
        Ok(())
    }
}

/// What all of a column's values need. One scan of the column saves a test of each.
#[derive(PartialEq)]
enum Escaping {
    Bare,
    /// Quotes, but no escapes.
    Quoted,
    Varied,
}

impl Escaping {
    fn of(column: &TextColumn) -> Self {
        let needs_escape =
            |any, byte: &u8| any | (*byte < b' ') | (*byte == b'"') | (*byte == b'\\');
        match (&column.values, column.all_text()) {
            (_, Some(text)) if !text.iter().fold(false, needs_escape) => Self::Quoted,
            (TextValues::Date(_) | TextValues::Timestamp { .. }, _) => Self::Quoted,
            (TextValues::Literal(_) | TextValues::Integer(_), _) => Self::Bare,
            _ => Self::Varied,
        }
    }
}

fn push_string(out: &mut Vec<u8>, text: &str) -> Result<()> {
    serde_json::to_writer(out, text).map_err(|error| Error::bad_input(error.to_string()))
}

fn push_all<T>(
    out: &mut Vec<u8>,
    [open, close]: [u8; 2],
    items: impl Iterator<Item = T>,
    mut push_item: impl FnMut(&mut Vec<u8>, T) -> Result<()>,
) -> Result<()> {
    out.push(open);
    for (index, item) in items.enumerate() {
        out.extend((index > 0).then_some(b','));
        push_item(out, item)?;
    }
    out.push(close);
    Ok(())
}

/// Appends any value as JSON.
pub(super) fn push(out: &mut Vec<u8>, column: &TextColumn, row: usize) -> Result<()> {
    if column.is_null(row) {
        out.extend_from_slice(b"null");
        return Ok(());
    }
    let items = |offsets: &[i32]| offsets[row] as usize..offsets[row + 1] as usize;
    let is_quoted = match &column.values {
        TextValues::Text(text) => return push_string(out, text.value(row)),
        TextValues::List(offsets, item) => {
            return push_all(out, *b"[]", items(offsets), |out, row| push(out, item, row));
        }
        TextValues::Struct(fields) => {
            return push_all(out, *b"{}", fields.iter(), |out, (name, field)| {
                push_string(out, name)?;
                out.push(b':');
                push(out, field, row)
            });
        }
        TextValues::Map(offsets, entries) => {
            return push_all(out, *b"{}", items(offsets), |out, row| {
                let mut key = Vec::new();
                entries.0.push(&mut key, row, b'T')?;
                push_string(out, &String::from_utf8_lossy(&key))?;
                out.push(b':');
                push(out, &entries.1, row)
            });
        }
        // JSON has no NaN or infinity, and null would lose the value.
        TextValues::Float(values) => !values.value(row).is_finite(),
        TextValues::Double(values) => !values.value(row).is_finite(),
        TextValues::Date(_) | TextValues::Timestamp { .. } => true,
        TextValues::Literal(_) | TextValues::Integer(_) => false,
    };
    if !is_quoted {
        return column.push(out, row, b'T');
    }
    out.push(b'"');
    column.push(out, row, b'T')?;
    out.push(b'"');
    Ok(())
}
