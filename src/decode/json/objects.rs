//! Splits JSON objects into one cell for each column.

use crate::decode::json::{Cursor, Flaw, unescape};
use crate::decode::schema::column::{Column, ColumnIndex};
use crate::decode::values::cells::Cell;
use crate::decode::values::number::word;

/// Why an object cannot be split.
pub(crate) enum Refusal {
    Malformed(Flaw),
    UnknownKey(Cell),
    RepeatedKey(Cell),
}

/// A key as it is usually written, with its quotes and colon.
struct QuotedKey {
    bytes: Vec<u8>,
    /// Its first 16 bytes, and which of their bits count.
    head: u128,
    mask: u128,
}

/// The columns of an object, and the order in which their keys tend to come.
pub(crate) struct Splitter {
    names: ColumnIndex,
    spellings: Vec<QuotedKey>,
    /// The column that last followed each column, and at the end the one that last came first.
    followers: Vec<usize>,
    /// For each column, whether a builder goes on to take its values apart, and checks them then.
    is_entered: Vec<bool>,
    ignores_unknown: bool,
}

impl Splitter {
    /// `is_built` says which of the columns will be read.
    pub fn new(
        columns: &[Column],
        ignores_unknown: bool,
        is_built: impl Fn(usize) -> bool,
    ) -> Self {
        let format = |column: &Column| {
            let bytes = format!("{}:", serde_json::Value::from(column.name.as_str())).into_bytes();
            let (mut head, length) = ([0; 16], bytes.len().min(16));
            head[..length].copy_from_slice(&bytes[..length]);
            QuotedKey {
                bytes,
                head: u128::from_le_bytes(head),
                mask: u128::MAX >> (128 - 8 * length),
            }
        };
        Self {
            names: ColumnIndex::new(columns),
            spellings: columns.iter().map(format).collect(),
            followers: (1..=columns.len()).chain([0]).collect(),
            is_entered: (0..columns.len())
                .map(|i| columns[i].kind.is_nested() && is_built(i))
                .collect(),
            ignores_unknown,
        }
    }

    /// Puts the range of each value of `object` into `row`, which must be all empty ranges.
    #[inline]
    pub fn split(
        &mut self,
        bytes: &[u8],
        object: Cell,
        row: &mut [(u32, u32)],
    ) -> Result<(), Refusal> {
        let (mut previous, mut refusal) = (self.spellings.len(), None);
        let passed = Cursor::new(bytes, object).record(
            #[inline(always)]
            |cursor| {
                cursor.peek();
                let (at, mut column) = (cursor.at, self.followers[previous]);
                let head = u128::from(word(bytes, at)) | u128::from(word(bytes, at + 8)) << 64;
                let expected = self.spellings.get(column).filter(|key| {
                    head & key.mask == key.head
                        && at + key.bytes.len() <= cursor.end
                        && (key.bytes.len() <= 16 || bytes[at..].starts_with(&key.bytes))
                });
                let key = if let Some(key) = expected {
                    cursor.at += key.bytes.len();
                    (at, cursor.at - 1)
                } else {
                    let key = cursor.key()?;
                    let name = unescape(&bytes[key.0..key.1]).ok_or("a key has a wrong escape")?;
                    let Some(found) = self.names.find(&name) else {
                        if !self.ignores_unknown {
                            refusal.get_or_insert(Refusal::UnknownKey(key));
                        }
                        return cursor.value(1).map(drop);
                    };
                    column = found;
                    self.followers[previous] = column;
                    key
                };
                let (start, end) = cursor.value_to_enter(1, self.is_entered[column])?;
                if row[column].1 != 0 {
                    refusal.get_or_insert(Refusal::RepeatedKey(key));
                }
                (row[column], previous) = ((start as u32, end as u32), column);
                Ok(())
            },
        );
        passed.map_err(Refusal::Malformed)?;
        refusal.map_or(Ok(()), Err)
    }
}
