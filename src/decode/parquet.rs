//! Reads rows of a Parquet file into a table's columns.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::sync::Arc;
use std::time::SystemTime;

use arrow::array::{
    Array, ArrayRef, BooleanArray, Int64Array, RecordBatch, RecordBatchOptions, StringArray,
    new_null_array,
};
use arrow::compute::filter;
use arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef, TimeUnit};
use bytes::Bytes;
use parking_lot::Mutex;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use parquet::basic::Type as PhysicalType;
use parquet::file::reader::{ChunkReader, Length};

use super::column::Kind;
use super::decoder::full_schema;
use super::table::Table;
use super::{OnNewColumn, misfit};
use crate::fit::{self, Missing};
use crate::{Error, Result};

/// About how many bytes of rows are decoded at a time.
const CHUNK_BYTES: u64 = 4 << 20;

/// Widens `kind` to hold the values of `other` too, if a type does.
pub(super) fn widen(kind: &mut Kind, other: Kind) {
    use Kind::*;
    match (&mut *kind, other) {
        (Unknown, other) => *kind = other,
        (Integer(bits), Integer(other)) => *bits = other.max(*bits),
        (Integer(_) | Float, Double) | (Integer(_), Float) | (Float, Integer(_)) => *kind = Double,
        (Integer(_), Decimal(_, scale)) => *kind = Decimal(38, scale),
        (Decimal(precision, _), Integer(_)) => *precision = 38,
        (Decimal(p, s), Decimal(other_p, other_s)) if (*p, *s) != (other_p, other_s) => {
            *kind = Decimal(38, other_s.max(*s));
        }
        (Timestamp { nanos, .. }, Timestamp { nanos: other, .. }) => *nanos |= other,
        (List(item), List(other)) => widen(&mut item.kind, other.kind),
        (Struct(fields), Struct(others)) => {
            for other in others {
                match fields.iter_mut().find(|field| field.name == other.name) {
                    Some(field) => widen(&mut field.kind, other.kind),
                    None => fields.push(other),
                }
            }
        }
        _ => {}
    }
}

/// A file that several threads read, each at a place of its own.
#[derive(Clone)]
struct Shared {
    file: Arc<Mutex<File>>,
    length: u64,
    at: u64,
}

impl Read for Shared {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut file = self.file.lock();
        file.seek(SeekFrom::Start(self.at))?;
        file.read(buffer).inspect(|&count| self.at += count as u64)
    }
}

impl Length for Shared {
    fn len(&self) -> u64 {
        self.length
    }
}

impl ChunkReader for Shared {
    type T = BufReader<Self>;

    fn get_read(&self, at: u64) -> parquet::errors::Result<Self::T> {
        Ok(BufReader::with_capacity(1024, Self { at, ..self.clone() }))
    }

    fn get_bytes(&self, at: u64, length: usize) -> parquet::errors::Result<Bytes> {
        let mut bytes = vec![0; length.min(self.length as usize + 1)];
        Self { at, ..self.clone() }.read_exact(&mut bytes)?;
        Ok(bytes.into())
    }
}

/// An open Parquet file.
pub(crate) struct ParquetFile {
    pub origin: Arc<str>,
    file: Shared,
    metadata: ArrowReaderMetadata,
    modified: SystemTime,
}

impl ParquetFile {
    pub fn open(file: File, origin: Arc<str>) -> Result<Self> {
        let status = file.metadata()?;
        let file = Shared { length: status.len(), file: Arc::new(file.into()), at: 0 };
        let failed = |error| Error::from(error).context("it is not a whole Parquet file");
        let mut metadata =
            ArrowReaderMetadata::load(&file, ArrowReaderOptions::new()).map_err(failed)?;
        // As nanoseconds, Hive's old timestamps would wrap around outside the years 1677 to 2262.
        let roots = metadata.parquet_schema().root_schema().get_fields();
        let is_old = |i: usize| {
            roots[i].is_primitive() && roots[i].get_physical_type() == PhysicalType::INT96
        };
        if (0..roots.len()).any(is_old) {
            let fields =
                metadata.schema().fields().iter().enumerate().map(|(index, field)| {
                    match (is_old(index), field.data_type()) {
                        (true, DataType::Timestamp(_, zone)) => {
                            let micros = DataType::Timestamp(TimeUnit::Microsecond, zone.clone());
                            Arc::new(field.as_ref().clone().with_data_type(micros))
                        }
                        _ => field.clone(),
                    }
                });
            let options = ArrowReaderOptions::new()
                .with_schema(Schema::new(fields.collect::<Vec<_>>()).into());
            metadata = ArrowReaderMetadata::try_new(metadata.metadata().clone(), options)
                .map_err(failed)?;
        }
        Ok(Self { origin, file, metadata, modified: status.modified()? })
    }

    pub fn schema(&self) -> &Schema {
        self.metadata.schema()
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
    pub fn rows_from(&self, first: u64) -> Option<Range<u64>> {
        let (index, group) = self.group_of(first)?;
        let bytes = self.metadata.metadata().row_group(index).total_byte_size().max(1) as u64;
        let count =
            ((group.end - group.start).saturating_mul(CHUNK_BYTES) / bytes).clamp(1, 1 << 16);
        Some(first..group.end.min(first + count))
    }

    /// A column of the file that the table lacks, or cannot hold without a look at its values.
    pub fn differs_from(&self, table: &Table) -> Option<&String> {
        let found = table.names.assign(&self.names());
        let differs = |(field, index): &(&FieldRef, Option<usize>)| match index {
            None => table.options.on_new_column != OnNewColumn::Ignore,
            Some(index) => {
                let mut widened = table.columns[*index].kind.clone();
                widen(&mut widened, Kind::of(field.data_type()));
                widened != table.columns[*index].kind && table.could_widen(field.name())
            }
        };
        self.schema().fields().iter().zip(found).find(differs).map(|(field, _)| field.name())
    }

    fn names(&self) -> Vec<String> {
        self.schema().fields().iter().map(|field| field.name().clone()).collect()
    }

    /// Some fields, in the file's order and types, of rows that [`rows_from`](Self::rows_from) gave.
    pub fn read(&self, rows: &Range<u64>, fields: &[usize]) -> Result<RecordBatch> {
        let (index, group) = self.group_of(rows.start).unwrap_or_default();
        let count = (rows.end - rows.start) as usize;
        let mask = ProjectionMask::roots(self.metadata.parquet_schema(), fields.iter().copied());
        let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(
            self.file.clone(),
            self.metadata.clone(),
        )
        .with_row_groups(vec![index])
        .with_projection(mask)
        .with_offset((rows.start - group.start) as usize)
        .with_limit(count)
        .with_batch_size(count);
        let batch = reader.build().map(|mut batches| batches.next());
        let status = self.file.file.lock().metadata()?;
        if (status.len(), status.modified()?) != (self.file.length, self.modified) {
            return Err(super::changed_while_read());
        }
        let batch = batch?.transpose()?.filter(|batch| batch.num_rows() == count);
        batch.ok_or_else(|| Error::bad_input("it has fewer rows than its footer says"))
    }

    /// The columns of the table's full schema that are at `projection`, less the rows that misfit.
    pub fn decode(
        &self,
        table: &Table,
        rows: &Range<u64>,
        projection: &[usize],
    ) -> Result<(RecordBatch, Misfits)> {
        let (names, count) = (self.names(), (rows.end - rows.start) as usize);
        let found = table.names.assign(&names);
        let policy = table.options.on_new_column;
        if let Some(new) =
            found.iter().position(Option::is_none).filter(|_| policy != OnNewColumn::Ignore)
        {
            return Err(misfit::new_column(policy).context(format_args!("column {:?}", names[new])));
        }
        let fields: Vec<_> = (0..found.len())
            .filter(|&f| found[f].is_some_and(|c| projection.contains(&c)))
            .collect();
        let batch =
            if fields.is_empty() || count == 0 { None } else { Some(self.read(rows, &fields)?) };
        let schema = full_schema(table).project(projection)?;
        let array = |(&index, field): (&usize, &FieldRef)| -> ArrayRef {
            let read = fields.iter().position(|&f| found[f] == Some(index)).zip(batch.as_ref());
            match (read, field.data_type()) {
                (Some((at, batch)), _) => batch.column(at).clone(),
                (None, wanted) if index < table.len() => new_null_array(wanted, count),
                (None, DataType::Int64) => {
                    Arc::new(Int64Array::from_iter_values(rows.clone().map(|row| row as i64 + 1)))
                }
                (None, _) => Arc::new(StringArray::new_repeated(&self.origin, count)),
            }
        };
        fit_rows(projection.iter().zip(schema.fields()).map(array).collect(), schema.into(), count)
    }
}

/// The rows with a value that its column cannot hold, each with the first such column and the reason.
pub(crate) type Misfits = BTreeMap<usize, (String, Error)>;

/// Gives arrays the schema's types, and leaves out the rows in which a value would change.
fn fit_rows(
    arrays: Vec<ArrayRef>,
    schema: SchemaRef,
    count: usize,
) -> Result<(RecordBatch, Misfits)> {
    let batch = |arrays: &[ArrayRef], count| -> Result<_> {
        let converted = arrays.iter().zip(schema.fields()).map(|(a, f)| convert(a, f.data_type()));
        let (converted, options) = (converted.collect::<Result<_>>()?, RecordBatchOptions::new());
        let options = options.with_row_count(Some(count));
        Ok(RecordBatch::try_new_with_options(schema.clone(), converted, &options)?)
    };
    let mut misfits = Misfits::new();
    if let Ok(batch) = batch(&arrays, count) {
        return Ok((batch, misfits));
    }
    for (array, field) in arrays.iter().zip(schema.fields()) {
        if convert(array, field.data_type()).is_ok() {
            continue;
        }
        for row in 0..count {
            if let Err(reason) = convert(&array.slice(row, 1), field.data_type()) {
                misfits.entry(row).or_insert_with(|| (field.name().clone(), reason));
            }
        }
    }
    let is_kept = BooleanArray::from_iter((0..count).map(|row| !misfits.contains_key(&row)));
    let kept: Vec<_> = arrays.iter().map(|a| filter(a, &is_kept)).collect::<Result<_, _>>()?;
    Ok((batch(&kept, count - misfits.len())?, misfits))
}

fn convert(array: &ArrayRef, wanted: &DataType) -> Result<ArrayRef> {
    fit::array(array, wanted, Missing::Null).map_err(|_| {
        let (found, wanted) = (Kind::of(array.data_type()), Kind::of(wanted));
        Error::bad_input(format!("its {found} value cannot be kept as {wanted}"))
            .with_help("give it a type that holds the values of all files, with --schema")
    })
}
