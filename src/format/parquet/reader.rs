//! Reading a finished part back, a bounded number of rows at a time.

use std::fs::File;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, SchemaRef, TimeUnit};
use bytes::Bytes;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader,
    ParquetRecordBatchReaderBuilder,
};
use parquet::basic::Type as PhysicalType;
use parquet::file::reader::ChunkReader;

use super::schema::reader_options;
use crate::{Error, Result, fit};

const SPARK_VERSION: &str = "org.apache.spark.version";
const CONVERT: &str = "give the files to partwise run as an input, which converts them";

/// A file up to this size is read at once. Otherwise each page takes four system calls.
const SMALL_FILE: u64 = 1 << 20;

/// One of an output's Parquet parts.
pub(crate) struct ParquetPart {
    file: File,
    /// All of a small file.
    content: Option<Bytes>,
    metadata: ArrowReaderMetadata,
}

impl ParquetPart {
    /// INT96 does not say its unit or whether it has a zone, so it is read as `table` has it.
    pub fn open(file: File, table: &Schema) -> Result<Self> {
        let size = file.metadata()?.len();
        let content = (size <= SMALL_FILE).then(|| file.get_bytes(0, size as usize)).transpose()?;
        let mut metadata = match &content {
            Some(content) => ArrowReaderMetadata::load(content, ArrowReaderOptions::new())?,
            None => ArrowReaderMetadata::load(&file, ArrowReaderOptions::new())?,
        };
        if has_int96(&metadata) {
            let schema = Schema::new(with_times_of(metadata.schema().fields(), table.fields()));
            let options = reader_options(&Arc::new(schema));
            metadata = ArrowReaderMetadata::try_new(metadata.metadata().clone(), options)?;
        }
        Ok(Self { file, content, metadata })
    }

    pub fn schema(&self) -> &SchemaRef {
        self.metadata.schema()
    }

    fn footer_value(&self, key: &str) -> Option<&str> {
        let pairs = self.metadata.metadata().file_metadata().key_value_metadata()?;
        pairs
            .iter()
            .find(|pair| pair.key == key)
            .map(|pair| pair.value.as_deref().unwrap_or_default())
    }

    /// Whether another program's file has INT96. It fails unless that holds only microseconds, as Spark's does.
    pub fn int96_has_micros(&self) -> Result<bool> {
        if has_int96(&self.metadata) && self.footer_value(SPARK_VERSION).is_none() {
            return Err(
                Error::conflict("its INT96 timestamps may have nanoseconds").with_help(CONVERT)
            );
        }
        Ok(has_int96(&self.metadata))
    }

    /// Refuses a file whose dates mean other days than they would in a file of partwise.
    pub fn check_recodable(&self) -> Result<()> {
        let is_time = |field: &&Field| field.data_type().is_temporal();
        let is_old = ["org.apache.spark.legacyDateTime", "org.apache.spark.legacyINT96"]
            .iter()
            .any(|key| self.footer_value(key).is_some())
            || self.footer_value(SPARK_VERSION).is_some_and(|version| version.starts_with("2."));
        if is_old && self.schema().flattened_fields().iter().any(is_time) {
            return Err(
                Error::conflict("its dates are in the calendar of Spark 2").with_help(CONVERT)
            );
        }
        Ok(())
    }

    /// Each row group, in pieces if it takes more than about `max_bytes`.
    pub fn into_batches(self, max_bytes: usize) -> impl Iterator<Item = Result<RecordBatch>> {
        (0..self.metadata.metadata().num_row_groups()).flat_map(move |index| {
            let (reader, failure) = match self.row_group(index, max_bytes) {
                Ok(reader) => (Some(reader), None),
                Err(error) => (None, Some(Err(error))),
            };
            reader.into_iter().flatten().map(|batch| Ok(batch?)).chain(failure)
        })
    }

    fn row_group(&self, index: usize, max_bytes: usize) -> Result<ParquetRecordBatchReader> {
        let group = self.metadata.metadata().row_group(index);
        let values: i64 = group.columns().iter().map(|column| column.num_values()).sum();
        // A value that is packed into a few bits takes a whole word once it is decoded.
        let pieces = ((group.total_byte_size() + 8 * values) as usize).div_ceil(max_bytes).max(1);
        let rows = (group.num_rows() as usize).div_ceil(pieces).max(1);
        match &self.content {
            Some(content) => self.read(content.clone(), index, rows),
            None => self.read(self.file.try_clone()?, index, rows),
        }
    }

    fn read(
        &self,
        source: impl ChunkReader + 'static,
        index: usize,
        batch_rows: usize,
    ) -> Result<ParquetRecordBatchReader> {
        let builder =
            ParquetRecordBatchReaderBuilder::new_with_metadata(source, self.metadata.clone());
        Ok(builder.with_row_groups(vec![index]).with_batch_size(batch_rows).build()?)
    }
}

fn has_int96(metadata: &ArrowReaderMetadata) -> bool {
    let mut leaves = metadata.parquet_schema().columns().iter();
    leaves.any(|leaf| leaf.physical_type() == PhysicalType::INT96)
}

fn with_times_of(fields: &Fields, table: &Fields) -> Fields {
    let stored =
        |field: &FieldRef| fit::position(table, field.name()).map(|at| table[at].data_type());
    fields.iter().map(|field| with_time_of(field, stored(field))).collect()
}

fn with_time_of(field: &FieldRef, stored: Option<&DataType>) -> FieldRef {
    use DataType::*;
    let data_type = match (field.data_type(), stored) {
        (Timestamp(..), Some(time @ Timestamp(..))) => time.clone(),
        // As nanoseconds it would wrap around outside the years 1677 to 2262.
        (Timestamp(..), _) => Timestamp(TimeUnit::Microsecond, None),
        (Struct(fields), Some(Struct(stored))) => Struct(with_times_of(fields, stored)),
        (List(item), Some(List(stored))) => List(with_time_of(item, Some(stored.data_type()))),
        (Map(entry, is_sorted), Some(Map(stored, _))) => {
            Map(with_time_of(entry, Some(stored.data_type())), *is_sorted)
        }
        (other, _) => other.clone(),
    };
    Arc::new(Field::clone(field).with_data_type(data_type))
}
