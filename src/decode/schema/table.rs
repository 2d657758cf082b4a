//! The columns of a whole input, as they are learnt and then fixed.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::Schema;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::column::{Column, ColumnIndex, Kind, is_same_name};
use super::declared;
use super::folders::Folders;
use super::infer::Observer;
use super::size::TableWidth;
use crate::decode::block::Block;
use crate::decode::json::objects::{Refusal, Splitter};
use crate::decode::json::{Cursor, Records, unescape};
use crate::decode::layout::Layout;
use crate::decode::tile::Tile;
use crate::decode::values::cells::{Cell, Cells};
use crate::decode::values::mismatch;
use crate::decode::{
    InputFormat, InputOptions, MAX_COLUMNS, OnNewColumn, csv, parquet, text, too_many_columns,
};
use crate::{Error, Result};

/// The names and types of an input's columns.
#[derive(Debug, Clone)]
pub(crate) struct InputSchema {
    pub options: Arc<InputOptions>,
    pub(crate) columns: Vec<Column>,
    pub(crate) names: ColumnIndex,
    /// How many of the columns may have been published, so that their types cannot change.
    fixed: usize,
    /// Declared columns that no input has had yet.
    awaited: Vec<Column>,
    /// Whether some input has said what the columns are, so that others are new.
    has_baseline: bool,
    has_folder_columns: bool,
    notices: Vec<String>,
    revisions: usize,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct SavedColumns {
    columns: Vec<Column>,
    fixed: usize,
    /// Off in format 1, so that its jobs keep their columns.
    has_folder_columns: bool,
}

impl InputSchema {
    /// The table that [`save`](Self::save) wrote, or one with no columns yet.
    pub fn new(options: &InputOptions, saved: Option<&[u8]>) -> Result<Self> {
        options.check()?;
        let SavedColumns { mut columns, fixed, has_folder_columns } =
            serde_json::from_slice(saved.unwrap_or(b"{}"))
                .map_err(|e| Error::corrupt(format!("the saved columns cannot be read: {e}")))?;
        let (names, mut awaited) = (ColumnIndex::new(&columns), Vec::new());
        for wanted in declared::columns(options)? {
            match names.find(wanted.name.as_bytes()).map(|index| &mut columns[index]) {
                Some(column) => (column.kind, column.declared) = (wanted.kind, true),
                None => awaited.push(wanted),
            }
        }
        let has_folder_columns =
            options.folder_columns.unwrap_or(has_folder_columns || columns.is_empty());
        let (options, has_baseline) = (Arc::new(options.clone()), !columns.is_empty());
        let mut table = Self {
            options,
            columns,
            names,
            fixed: 0,
            awaited,
            has_baseline,
            has_folder_columns,
            notices: Vec::new(),
            revisions: 0,
        };
        table.fix_first(fixed.min(table.len()));
        Ok(table)
    }

    /// A table of just the columns that `options` declare, whichever of them an input has.
    #[cfg(feature = "datafusion")]
    pub fn declared(options: &InputOptions) -> Result<Self> {
        let options = InputOptions { on_new_column: OnNewColumn::Ignore, ..options.clone() };
        let mut table = Self::new(&options, None)?;
        table.columns = std::mem::take(&mut table.awaited);
        (table.names, table.has_baseline) = (ColumnIndex::new(&table.columns), true);
        table.fix();
        Ok(table)
    }

    pub fn save(&self) -> Bytes {
        let saved = SavedColumns {
            columns: self.columns.clone(),
            fixed: self.fixed,
            has_folder_columns: self.has_folder_columns,
        };
        serde_json::to_vec(&saved).expect("columns can be written as JSON").into()
    }

    /// Whether this is `earlier` with more learnt.
    pub fn extends(&self, earlier: &Self) -> bool {
        let fixed = |table: &Self| table.schema().fields()[..table.fixed].to_vec();
        self.len() >= earlier.len() && fixed(self) == fixed(earlier)
    }

    pub fn len(&self) -> usize {
        self.columns.len()
    }

    pub fn schema(&self) -> Schema {
        Schema::new(self.columns.iter().map(Column::field).collect::<Vec<_>>())
    }

    pub fn shape(&self) -> TableWidth {
        TableWidth::of(&self.columns)
    }

    /// The folders of a file that give it columns.
    pub fn folders(&self, origin: &str, levels: usize) -> Folders {
        Folders::of(origin, if self.has_folder_columns { levels } else { 0 })
    }

    /// The folders of each span of a block, or none if no span has any.
    pub fn folders_of(&self, layout: &Layout, block: &Block) -> Vec<Folders> {
        if layout.folder_levels == 0 {
            return Vec::new();
        }
        block.spans.iter().map(|span| self.folders(&span.origin, layout.folder_levels)).collect()
    }

    /// The first key of some folders that is no column.
    pub fn unknown_key<'a>(&self, folders: &'a Folders) -> Option<&'a String> {
        folders.keys().find(|key| self.names.find(key.as_bytes()).is_none())
    }

    /// Ends inference for the present columns. Those without values become text, which holds any.
    pub fn fix(&mut self) {
        self.fix_first(self.len());
    }

    fn fix_first(&mut self, count: usize) {
        for column in &mut self.columns[self.fixed..count] {
            column.walk(&mut |column| {
                if column.kind.data_type() == Kind::Text.data_type() {
                    column.kind = Kind::Text;
                }
            });
        }
        self.fixed = count;
    }

    /// Whether more inference could make room for a value of this column.
    pub fn could_widen(&self, name: &str) -> bool {
        match self.names.find(name.as_bytes()) {
            None => self.options.on_new_column == OnNewColumn::Add,
            Some(index) => self.is_unsettled(index),
        }
    }

    /// The columns that more inference could change.
    pub fn unsettled(&self) -> Vec<usize> {
        (0..self.len()).filter(|index| self.is_unsettled(*index)).collect()
    }

    fn is_unsettled(&self, index: usize) -> bool {
        let column = &self.columns[index];
        let is_time = matches!(column.kind, Kind::Date | Kind::Timestamp { .. });
        (index >= self.fixed && !column.declared && column.kind != Kind::Text)
            || (is_time && column.date_order.is_none())
    }

    fn takes_new_columns(&self) -> bool {
        !self.has_baseline || self.options.on_new_column == OnNewColumn::Add
    }

    /// Adds a column if the policy allows it.
    fn add(&mut self, name: &str, origin: &str) -> Result<Option<usize>> {
        let exact = self.awaited.iter().position(|column| column.name == name);
        let folded = || self.awaited.iter().position(|c| is_same_name(&c.name, name));
        let column = match exact.or_else(folded) {
            Some(index) => Column { name: name.into(), ..self.awaited.remove(index) },
            None if self.takes_new_columns() => Column::new(name, Kind::Unknown),
            None => return Ok(None),
        };
        if self.columns.len() == MAX_COLUMNS {
            return Err(too_many_columns().context(origin));
        }
        if self.has_baseline && !column.declared {
            self.notices.push(format!("{origin} has a new column {name:?}; other rows lack it"));
        }
        self.names.push(name);
        self.columns.push(column);
        Ok(Some(self.columns.len() - 1))
    }

    /// The column of each name of a file's header, after adding those that are new.
    fn adopt(&mut self, header: &[String], origin: &str) -> Result<Vec<Option<usize>>> {
        let mut found = self.names.assign(header);
        for (name, found) in header.iter().zip(&mut found).filter(|(_, found)| found.is_none()) {
            *found = self.add(name, origin)?;
        }
        let present: HashSet<_> = found.iter().flatten().collect();
        if let Some(absent) = (0..self.len())
            .find(|index| !present.contains(index) && !self.columns[*index].from_folder)
        {
            let name = &self.columns[absent].name;
            self.notices.push(format!("some files have no column {name:?}, so it is null there"));
        }
        Ok(found)
    }

    /// Adds the new columns of a file's folders, and widens those that are not fixed.
    pub fn observe_folders(&mut self, origin: &str, levels: usize) -> Result<()> {
        let folders = self.folders(origin, levels);
        for key in folders.keys() {
            let known = self.names.find(key.as_bytes());
            let index = if known.is_some() { known } else { self.add(key, origin)? };
            let Some(index) = index else { continue };
            let column = &mut self.columns[index];
            // `--schema` may have named it before any file showed where it comes from.
            column.from_folder |= known.is_none() || column.declared;
            if column.from_folder {
                folders.observe(column, index < self.fixed, origin, &self.options);
            }
        }
        Ok(())
    }

    /// Whether a file's header has other columns than these.
    pub fn differs_from(&self, layout: &Layout) -> bool {
        let found = self.names.assign(&layout.columns);
        let own = found.iter().flatten().filter(|&&index| !self.columns[index].from_folder).count();
        layout.format != InputFormat::Json
            && (found.contains(&None)
                || own != self.columns.iter().filter(|c| !c.from_folder).count())
    }

    /// Whether a block has columns that [`observe`](Self::observe) would add.
    pub fn finds_new_columns(&self, layout: &Layout, block: &Block) -> bool {
        if !self.takes_new_columns() {
            return false;
        }
        if self.folders_of(layout, block).iter().any(|folders| self.unknown_key(folders).is_some())
        {
            return true;
        }
        if layout.format != InputFormat::Json {
            return self.names.assign(&layout.columns).contains(&None);
        }
        let (mut splitter, mut row) =
            (Splitter::new(&self.columns, false, |_| false), vec![(0, 0); self.len()]);
        let mut records = Records::new(block, layout);
        while let Some(record) = records.next() {
            row.fill((0, 0));
            match splitter.split(block.buffer.padded(), record, &mut row) {
                Err(Refusal::UnknownKey(_)) => return true,
                Err(Refusal::Malformed(flaw)) => _ = records.take_apart(record, flaw),
                _ => {}
            }
        }
        false
    }

    /// Adds a block's new columns, and widens the types that are not fixed to hold its values.
    pub fn observe(&mut self, layout: &Layout, block: &Block) -> Result<()> {
        let before = self.schema();
        let has_rows = self.observe_values(layout, block)?;
        for span in block.spans.iter().filter(|_| has_rows) {
            self.observe_folders(&span.origin, layout.folder_levels)?;
        }
        self.has_baseline |= has_rows;
        self.revisions += usize::from(!self.schema().fields().starts_with(before.fields()));
        Ok(())
    }

    /// How often a block has changed the type of a column that there was before.
    pub fn revisions(&self) -> usize {
        self.revisions
    }

    /// Returns whether the block has shown any columns.
    fn observe_values(&mut self, layout: &Layout, block: &Block) -> Result<bool> {
        let options = self.options.clone();
        let place = |position| {
            let (span, line) =
                block.lines([position].into_iter(), layout.line_end()).next().unwrap_or((0, 0));
            match &*block.spans[span].origin {
                "" => "in a message".into(),
                origin => format!("{origin} line {line}"),
            }
        };
        let mut observer =
            Observer::new(Cells::new(block.buffer.padded(), layout, &options), &place, self.room());
        let origin = block.spans.first().map(|span| &*span.origin).filter(|name| !name.is_empty());
        let origin = origin.unwrap_or("the input");
        if layout.format == InputFormat::Json {
            return self.observe_json(layout, block, &observer, origin);
        }
        let (found, mut cells) = (self.adopt(&layout.columns, origin)?, Vec::new());
        let mut each = |tile: &Tile| {
            for (field, &index) in found.iter().enumerate() {
                let Some(index) = index else { continue };
                let column = &mut self.columns[index];
                if layout.format == InputFormat::Text && column.kind == Kind::Unknown {
                    column.kind = Kind::Text;
                }
                tile.field(field, &mut cells);
                observer.cells.mark = layout.mark_of(field);
                for &(start, end) in &cells {
                    observer.observe(column, (start as usize, end as usize), index < self.fixed);
                }
            }
        };
        match layout.format {
            InputFormat::Csv => csv::split(block, layout, &mut each),
            _ => text::split(block, layout, &mut each),
        };
        Ok(true)
    }

    /// How many more columns or nested fields there may be.
    fn room(&self) -> isize {
        MAX_COLUMNS as isize - self.shape().leaves as isize
    }

    /// Widens a column to hold a JSON value. While that takes too many nested fields, the widest
    /// column becomes text.
    fn observe_member(&mut self, index: usize, value: Cell, observer: &Observer) -> Result<()> {
        loop {
            let room = observer.room.get();
            observer.observe(&mut self.columns[index], value, index < self.fixed);
            // Declared columns, and those of format 1, may be past the limit already.
            if observer.room.get() >= room.min(0) {
                return Ok(());
            }
            // Structs that have become text since the last count have left room.
            observer.room.set(self.room());
            if observer.room.get() > 0 {
                continue;
            }
            let open = self.columns[self.fixed..]
                .iter_mut()
                .filter(|c| !c.declared && matches!(c.kind, Kind::List(_) | Kind::Struct(_)));
            let Some(widest) = open.max_by_key(|column| TableWidth::of(column.children()).leaves)
            else {
                return Err(too_many_columns().context((observer.place)(value.0)));
            };
            widest.kind = Kind::Text;
            self.notices.push(format!(
                "column {:?} is kept as JSON text, since its nested fields would pass the limit of \
                 10,000 columns; if its keys are data, declare it as a MAP with --schema",
                widest.name
            ));
            observer.room.set(self.room());
        }
    }

    fn observe_json(
        &mut self,
        layout: &Layout,
        block: &Block,
        observer: &Observer,
        origin: &str,
    ) -> Result<bool> {
        self.expect_declared(origin)?;
        let (bytes, mut members, mut has_rows) = (block.buffer.padded(), Vec::new(), false);
        let mut records = Records::new(block, layout);
        while let Some(line) = records.next() {
            members.clear();
            let passed = Cursor::new(bytes, line).record(|cursor| {
                members.push((cursor.key()?, cursor.value(1)?));
                if members.len() > MAX_COLUMNS { Err("") } else { Ok(()) }
            });
            if members.len() > MAX_COLUMNS {
                return Err(too_many_columns().context((observer.place)(line.0)));
            }
            if let Err(flaw) = passed {
                records.take_apart(line, flaw);
                continue;
            }
            let name = |key: (usize, usize)| unescape(&bytes[key.0..key.1]);
            for &(key, value) in &members {
                let Some(text) = name(key) else { continue };
                let Ok(text) = str::from_utf8(&text) else { continue };
                // Keys that differ only in letter case are two columns if one object has both.
                let is_taken = |index: &usize| {
                    let exact = self.columns[*index].name.as_bytes();
                    exact != text.as_bytes()
                        && members.iter().any(|m| name(m.0).as_deref() == Some(exact))
                };
                let known = self.names.find(text.as_bytes()).filter(|index| !is_taken(index));
                let index = if known.is_some() { known } else { self.add(text, origin)? };
                if let Some(index) = index {
                    observer.room.set(observer.room.get() - isize::from(known.is_none()));
                    self.observe_member(index, value, observer)?;
                }
                has_rows = true;
            }
        }
        Ok(has_rows)
    }

    /// Takes the declared columns as the first, for an input that has no header to find them in.
    pub(crate) fn expect_declared(&mut self, origin: &str) -> Result<()> {
        while let Some(column) = self.awaited.first() {
            self.add(&column.name.clone(), origin)?;
            self.has_baseline |= self.options.on_new_column != OnNewColumn::Add;
        }
        Ok(())
    }

    /// Adds the new columns of a Parquet file, and widens the types that are not fixed.
    pub fn observe_schema(&mut self, schema: &Schema, origin: &str, levels: usize) -> Result<()> {
        let header: Vec<_> = schema.fields().iter().map(|field| field.name().clone()).collect();
        if header.iter().collect::<HashSet<_>>().len() < header.len() {
            return Err(Error::bad_input(format!("{origin} has two columns of one name")));
        }
        for (field, index) in schema.fields().iter().zip(self.adopt(&header, origin)?) {
            if let Some(index) = index.filter(|&i| i >= self.fixed && !self.columns[i].declared) {
                parquet::widen(&mut self.columns[index].kind, Kind::of(field.data_type()));
            }
        }
        if self.room() < 0 && self.fixed < self.len() {
            return Err(too_many_columns().context(origin));
        }
        self.observe_folders(origin, levels)?;
        self.has_baseline = true;
        Ok(())
    }

    /// The error for dates that could be day or month first, if no column has settled that.
    pub fn ambiguity(&mut self) -> Option<Error> {
        let (mut orders, mut error) = (Vec::new(), None);
        let mut note = |column: &mut Column| orders.extend(column.date_order);
        self.columns.iter_mut().for_each(|column| column.walk(&mut note));
        orders.dedup();
        let mut settle = |column: &mut Column| {
            let is_time = matches!(column.kind, Kind::Date | Kind::Timestamp { .. });
            let (Some((text, place)), None, true) =
                (&column.seen.ambiguous_date, column.date_order, is_time)
            else {
                return;
            };
            if let [order] = orders[..] {
                return column.date_order = Some(order);
            }
            let name = &column.name;
            let s = if text.contains('/') { '/' } else { '-' };
            let message = format!(
                "{place}, column {name:?}: {text:?} could be day or month first, and no other row tells"
            );
            error.get_or_insert(Error::bad_input(message).with_help(format!(
                "give --date-format '%d{s}%m{s}%Y' or --date-format '%m{s}%d{s}%Y', or {}",
                mismatch::declare(name, "STRING")
            )));
        };
        self.columns.iter_mut().for_each(|column| column.walk(&mut settle));
        error
    }

    /// Checks what has been learnt, and returns what the user should hear of it.
    pub fn conclude(&mut self) -> Result<Vec<String>> {
        if let Some(error) = self.ambiguity() {
            return Err(error);
        }
        if let (Some(column), true) = (self.awaited.first(), self.has_baseline && self.fixed == 0) {
            let names: Vec<_> = self.columns.iter().map(|column| &column.name).collect();
            return Err(Error::bad_config(format!(
                "--schema names a column {:?} that the input does not have",
                column.name
            ))
            .with_help(format!(
                "its columns are {names:?}; if that row is data, give --no-header"
            )));
        }
        let mut notices = std::mem::take(&mut self.notices);
        let mut has_times = false;
        for column in &mut self.columns {
            column.walk(&mut |column| {
                // "Nan" and "Inf" are names too, unless there are numbers among them.
                if column.seen.special_float
                    && !column.seen.has_number
                    && column.kind == Kind::Double
                {
                    column.kind = Kind::Text;
                }
                has_times |= matches!(column.kind, Kind::Date | Kind::Timestamp { .. });
            });
            if let Some(cause) = column.seen.text_because.take() {
                notices.push(format!(
                    "column {:?} is read as text because of {cause}; if it holds numbers or dates, \
                     see --schema, --null, --decimal-comma and --date-format",
                    column.name
                ));
            }
        }
        if self.options.date_format.is_some() && self.has_baseline && !has_times {
            notices.push(
                "--date-format applies to no column; one that holds plain numbers must be declared, \
                 like --schema 'ts TIMESTAMP'"
                    .into(),
            );
        }
        Ok(notices)
    }
}
