//! Reads rows of a Parquet file into a table's columns.

mod calendar;
mod convert;
mod scans;
mod shared;
mod size;
mod types;

use std::fs::File;
use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray, UInt32Array, new_null_array};
use arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader,
    ParquetRecordBatchReaderBuilder,
};
use parquet::file::metadata::ParquetMetaData;

use self::calendar::OldCalendar;
pub(super) use self::convert::widen;
use self::convert::{Mismatches, fit_rows};
use self::scans::Scans;
use self::shared::SharedFile;
use super::decoder::full_schema;
use super::schema::column::Kind;
use super::schema::declared;
use super::schema::table::InputSchema;
use super::values::mismatch;
use super::{Folders, InputOptions, OnNewColumn};
use crate::fit::{self, Missing};
use crate::{Error, Result};

/// A row group of more chunks than this is read by one scan.
const MAX_SEPARATE_CHUNKS: u64 = 256;

/// The value of a key in a footer, which is empty if the key has none.
fn footer_value<'a>(footer: &'a ParquetMetaData, key: &str) -> Option<&'a str> {
    let pair = footer.file_metadata().key_value_metadata()?.iter().find(|pair| pair.key == key)?;
    Some(pair.value.as_deref().unwrap_or_default())
}

/// An open Parquet file.
pub(crate) struct ParquetFile {
    pub origin: Arc<str>,
    /// How many of the folders above it may give it columns.
    pub folder_levels: usize,
    file: SharedFile,
    metadata: ArrowReaderMetadata,
    schema: SchemaRef,
    old_calendar: Option<OldCalendar>,
    /// For each row group, how many of its rows are decoded at a time.
    chunk_rows: Vec<OnceLock<Result<u64>>>,
    scans: Scans,
    modified: SystemTime,
}

impl ParquetFile {
    /// Reads the footer.
    pub fn open(file: File, origin: Arc<str>, folder_levels: usize) -> Result<Self> {
        let status = file.metadata()?;
        let file = SharedFile { length: status.len(), file: Arc::new(file.into()), at: 0 };
        let metadata = ArrowReaderMetadata::load(&file, ArrowReaderOptions::new())
            .map_err(|error| Error::from(error).context("it is not a whole Parquet file"))?;
        Ok(Self {
            origin,
            folder_levels,
            file,
            schema: metadata.schema().clone(),
            old_calendar: OldCalendar::of(metadata.metadata()),
            chunk_rows: vec![OnceLock::new(); metadata.metadata().num_row_groups()],
            scans: Scans::default(),
            metadata,
            modified: status.modified()?,
        })
    }

    /// Chooses types that keep the file's values. Unless it `has_pages`, it is only a footer.
    pub fn choose_types(&mut self, has_pages: bool, options: &InputOptions) -> Result<()> {
        let pages = has_pages.then_some(&self.file);
        let schema = types::with_int96_units(&self.metadata, pages, &declared::columns(options)?)?;
        if schema.fields() != self.metadata.schema().fields() {
            let options = ArrowReaderOptions::new().with_schema(schema.into());
            self.metadata =
                ArrowReaderMetadata::try_new(self.metadata.metadata().clone(), options)?;
        }
        // The reader would not check that an `ENUM` is UTF-8, so it is converted afterwards.
        self.schema = types::with_enums_as_text(&self.metadata)?.into();
        Ok(())
    }

    pub fn schema(&self) -> &Schema {
        &self.schema
    }

    pub fn rows(&self) -> u64 {
        self.metadata.metadata().row_groups().iter().map(|group| group.num_rows() as u64).sum()
    }

    /// The row group that holds a row, and the rows of that group.
    fn group_of(&self, row: u64) -> Option<(usize, Range<u64>)> {
        let mut end = 0;
        self.metadata.metadata().row_groups().iter().enumerate().find_map(|(index, group)| {
            let start = end;
            end += group.num_rows() as u64;
            (row < end).then_some((index, start..end))
        })
    }

    /// The rows to decode together, from `first` on. `None` after the last.
    pub fn rows_from(&self, first: u64) -> Result<Option<Range<u64>>> {
        let Some((index, group)) = self.group_of(first) else { return Ok(None) };
        let measure = || size::chunk_rows(&self.file, self.metadata.metadata().row_group(index));
        let count = self.chunk_rows[index].get_or_init(measure).clone()?;
        Ok(Some(first..group.end.min(first + count)))
    }

    /// Whether the file has a column that the table lacks, or cannot hold without a look at its values.
    pub fn differs_from(&self, table: &InputSchema) -> bool {
        let found = table.names.assign(&self.names());
        let differs = |(field, index): &(&FieldRef, Option<usize>)| match index {
            None => table.options.on_new_column != OnNewColumn::Ignore,
            Some(index) => {
                let mut widened = table.columns[*index].kind.clone();
                widen(&mut widened, Kind::of(field.data_type()));
                widened != table.columns[*index].kind && table.could_widen(field.name())
            }
        };
        let has_new_key =
            table.unknown_key(&table.folders(&self.origin, self.folder_levels)).is_some();
        (has_new_key && table.options.on_new_column != OnNewColumn::Ignore)
            || self.schema().fields().iter().zip(found).any(|pair| differs(&pair))
    }

    fn names(&self) -> Vec<String> {
        self.schema().fields().iter().map(|field| field.name().clone()).collect()
    }

    /// Some fields, in the file's order and types, of rows that [`rows_from`](Self::rows_from) gave.
    pub fn read(&self, rows: &Range<u64>, fields: &[usize]) -> Result<RecordBatch> {
        let batch = self.read_as_stored(rows, fields);
        let status = self.file.file.lock().metadata()?;
        if (status.len(), status.modified()?) != (self.file.length, self.modified) {
            return Err(super::changed_while_read());
        }
        let batch = batch?.filter(|batch| batch.num_rows() as u64 == rows.end - rows.start);
        let mut batch =
            batch.ok_or_else(|| Error::bad_input("it has fewer rows than its footer says"))?;
        if let Some(calendar) = &self.old_calendar {
            let columns = batch.columns().iter().map(|column| calendar.rebase(column));
            batch = RecordBatch::try_new(batch.schema(), columns.collect::<Result<_>>()?)?;
        }
        fit::batch(&batch, &self.schema.project(fields)?.into(), Missing::Refuse)
    }

    fn read_as_stored(&self, rows: &Range<u64>, fields: &[usize]) -> Result<Option<RecordBatch>> {
        let (index, group) = self.group_of(rows.start).unwrap_or_default();
        let (count, columns) = (rows.end - rows.start, self.metadata.parquet_schema());
        let mask = ProjectionMask::roots(columns, fields.iter().copied());
        let open = |end: u64| -> Result<ParquetRecordBatchReader> {
            let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(
                self.file.clone(),
                self.metadata.clone(),
            );
            let builder = builder.with_row_groups(vec![index]).with_projection(mask.clone());
            let builder = builder
                .with_offset((rows.start - group.start) as usize)
                .with_limit((end - rows.start) as usize);
            Ok(builder.with_batch_size(count as usize).build()?)
        };
        let is_list = |leaf| mask.leaf_included(leaf) && columns.column(leaf).max_rep_level() > 0;
        let length = group.end - group.start;
        if (length > count * MAX_SEPARATE_CHUNKS
            || (length > count && (0..columns.num_columns()).any(is_list)))
            && let Some(batch) =
                self.scans.read(fields, rows.start..group.end, || open(group.end))?
        {
            return Ok(Some(batch));
        }
        Ok(open(rows.end)?.next().transpose()?)
    }

    /// The columns of the table's full schema that are at `projection`, less the rows that do not fit.
    pub fn decode(
        &self,
        table: &InputSchema,
        rows: &Range<u64>,
        projection: &[usize],
    ) -> Result<(RecordBatch, Mismatches)> {
        let (names, count) = (self.names(), (rows.end - rows.start) as usize);
        let found = table.names.assign(&names);
        let policy = table.options.on_new_column;
        let folders = [table.folders(&self.origin, self.folder_levels)];
        let new = found.iter().position(Option::is_none).map(|field| &names[field]);
        if let Some(new) =
            new.or(table.unknown_key(&folders[0])).filter(|_| policy != OnNewColumn::Ignore)
        {
            return Err(mismatch::new_column(policy).context(format_args!("column {new:?}")));
        }
        let fields: Vec<_> = (0..found.len())
            .filter(|&f| found[f].is_some_and(|c| projection.contains(&c)))
            .collect();
        let batch =
            if fields.is_empty() || count == 0 { None } else { Some(self.read(rows, &fields)?) };
        let schema = full_schema(table).project(projection)?;
        let mut mismatches = Mismatches::new();
        let array = |(&index, field): (&usize, &FieldRef)| -> Result<ArrayRef> {
            let read = fields.iter().position(|&f| found[f] == Some(index)).zip(batch.as_ref());
            Ok(match (read, table.columns.get(index), field.data_type()) {
                (Some((at, batch)), ..) => batch.column(at).clone(),
                (None, Some(column), _) if folders[0].has(&column.name) => {
                    let (value, mismatch) = Folders::values(&folders, column, &table.options)?;
                    for (_, reason) in mismatch {
                        mismatches.extend(
                            (0..count).map(|row| (row, (column.name.clone(), reason.clone()))),
                        );
                    }
                    arrow::compute::take(&value, &UInt32Array::from_value(0, count), None)?
                }
                (None, Some(_), wanted) => new_null_array(wanted, count),
                (None, None, DataType::Int64) => {
                    Arc::new(Int64Array::from_iter_values(rows.clone().map(|row| row as i64 + 1)))
                }
                (None, None, _) => Arc::new(StringArray::new_repeated(&self.origin, count)),
            })
        };
        let arrays = projection.iter().zip(schema.fields()).map(array).collect::<Result<_>>()?;
        fit_rows(arrays, schema.into(), count, mismatches)
    }
}
