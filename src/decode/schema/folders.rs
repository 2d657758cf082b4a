//! Columns that come from the names of a file's folders, such as `dt=2027-01-02`.

use arrow::array::ArrayRef;

use super::column::{Column, is_same_name};
use super::infer::Observer;
use crate::decode::block::Buffer;
use crate::decode::values::build::Builder;
use crate::decode::values::cells::{Cells, boolean};
use crate::decode::values::number::{DecimalMark, Number};
use crate::decode::{InputOptions, Layout};
use crate::partition::{NULL_VALUE, unescape};
use crate::{Error, Result};

/// The keys of a file's folders, each with its value as JSON. So they are typed as any JSON value is.
#[derive(Debug, Default)]
pub(crate) struct Folders(Vec<(String, String)>);

impl Folders {
    /// The last `levels` folders in a file's name.
    pub fn of(name: &str, levels: usize) -> Self {
        let mut folders = Self::default();
        let names: Vec<_> =
            name.rsplit('/').skip(1).take(levels).filter(|name| !name.ends_with(".zip!")).collect();
        let pairs = names.into_iter().rev().filter_map(|name| name.split_once('='));
        for (key, value) in pairs.filter(|(key, _)| !key.is_empty()) {
            let (key, value) = (unescape(key), unescape(value));
            let is_bare =
                Number::parse(&value, DecimalMark::Plain).is_some() || boolean(&value).is_some();
            let json = match value.as_str() {
                "" | NULL_VALUE => "null".into(),
                _ if is_bare => value,
                _ => serde_json::Value::from(value).to_string(),
            };
            folders.0.retain(|(earlier, _)| !is_same_name(earlier, &key));
            folders.0.push((key, json));
        }
        folders
    }

    pub fn keys(&self) -> impl Iterator<Item = &String> {
        self.0.iter().map(|(key, _)| key)
    }

    pub fn has(&self, name: &str) -> bool {
        self.json(name).is_some()
    }

    fn json(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(key, _)| is_same_name(key, name)).map(|(_, json)| json.as_str())
    }

    /// Widens a column to hold the value of its folder.
    pub(super) fn observe(
        &self,
        column: &mut Column,
        is_fixed: bool,
        origin: &str,
        options: &InputOptions,
    ) {
        let Some(json) = self.json(&column.name) else { return };
        let mut buffer = Buffer::default();
        buffer.extend(json.as_bytes());
        let cells = Cells::new(buffer.padded(), &Layout::default(), options);
        Observer::new(cells, &|_| origin.into(), 0).observe(column, (0, json.len()), is_fixed);
    }

    /// A column's value for each of some files, and the index of each file whose value does not fit.
    pub(crate) fn values(
        files: &[Self],
        column: &Column,
        options: &InputOptions,
    ) -> Result<(ArrayRef, Vec<(usize, Error)>)> {
        let mut buffer = Buffer::default();
        let mut add = |file: &Self| {
            let start = buffer.len() as u32;
            buffer.extend(file.json(&column.name).unwrap_or_default().as_bytes());
            (start, buffer.len() as u32)
        };
        let ranges: Vec<_> = files.iter().map(&mut add).collect();
        // Folders are often written with leading zeros, as in `hour=05`.
        let column = Column { declared: true, ..column.clone() };
        let mut builder = Builder::new(&column, options.on_new_column);
        builder.push(&Cells::new(buffer.padded(), &Layout::default(), options), &ranges);
        builder.finish()
    }
}
