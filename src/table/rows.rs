//! Reading parts in a row format back.
//!
//! DataFusion's CSV reader takes columns by position and `""` for null, so partwise's own reads the
//! values, as text. They are then cast to the table's types, and nothing is guessed.

use std::io::Read;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, RecordBatch, RecordBatchOptions, StringArray,
    new_null_array,
};
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::{Buf, Bytes};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::FileGroup;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::TryStreamExt;
use futures::stream::BoxStream;
use object_store::{ObjectStore, ObjectStoreExt};
use tokio::runtime::Handle;

use super::scan::Parts;
use crate::catalog::{Storage, TableLayout};
use crate::source::{DeclaredReader, InputFormat, InputOptions};
use crate::{Error, Result};

pub(super) fn scan(parts: Parts) -> Result<Arc<dyn ExecutionPlan>> {
    let Parts { sink, stored, columns, projection, groups } = parts;
    let schema = Arc::new(columns.table_schema().project(&projection)?);
    let reader = Arc::new(PartReader {
        objects: sink.store().objects().clone(),
        options: input_options(&stored, &sink.options().format.csv.encoding)?,
        stored_columns: columns.file_schema().fields().len(),
        projection,
        schema: schema.clone(),
    });
    let partition = |parts| Arc::new(PartScan { reader: reader.clone(), parts }) as _;
    let partitions = groups.into_iter().map(partition).collect();
    Ok(Arc::new(StreamingTableExec::try_new(schema, partitions, None, [], false, None)?))
}

/// How to read every stored column as text.
fn input_options(stored: &TableLayout, encoding: &str) -> Result<InputOptions> {
    let mut options: InputOptions =
        crate::options::from_pairs([("encoding", encoding.trim_end_matches("-bom"))])?;
    let declare =
        |field: &FieldRef| format!("{} STRING", crate::sql_type::identifier(field.name()));
    let columns: Vec<_> = stored.columns.fields().iter().map(declare).collect();
    options.schema = Some(columns.join(", "));
    options.input_format = Some(match &stored.storage {
        Storage::Csv { delimiter, quote: b'"', header, null } => {
            (options.delimiter, options.skip_rows) = (Some(*delimiter), Some(0));
            (options.no_header, options.is_own_part) = (!header, true);
            options.null.extend((!null.is_empty()).then(|| null.clone()));
            InputFormat::Csv
        }
        Storage::Json => InputFormat::Json,
        Storage::Text => InputFormat::Text,
        _ => {
            return Err(Error::bad_config(format!("SELECT cannot read {}", stored.location))
                .with_help("it reads Parquet, JSON Lines, text, and CSV that is quoted with \""));
        }
    });
    Ok(options)
}

#[derive(Debug)]
struct PartScan {
    reader: Arc<PartReader>,
    parts: FileGroup,
}

impl PartitionStream for PartScan {
    fn schema(&self) -> &SchemaRef {
        &self.reader.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let mut stream = RecordBatchReceiverStreamBuilder::new(self.schema().clone(), 2);
        let (reader, parts, sender) = (self.reader.clone(), self.parts.clone(), stream.tx());
        stream.spawn_blocking(move || {
            for part in parts.iter().take_while(|_| !sender.is_closed()) {
                reader.read(part, |batch| sender.blocking_send(Ok(batch)).is_ok())?;
            }
            Ok(())
        });
        stream.build()
    }
}

#[derive(Debug)]
struct PartReader {
    objects: Arc<dyn ObjectStore>,
    options: InputOptions,
    /// Indices below this are of stored columns, and the others of a part's partition values.
    stored_columns: usize,
    projection: Vec<usize>,
    schema: SchemaRef,
}

impl PartReader {
    /// Gives the part's rows to `send`, until that returns false.
    fn read(&self, part: &PartitionedFile, send: impl Fn(RecordBatch) -> bool) -> Result<()> {
        let (runtime, path) = (Handle::current(), &part.object_meta.location);
        let chunks = runtime.block_on(self.objects.get(path))?.into_stream();
        let bytes = BlockingStream { runtime, chunks, rest: Bytes::new() };
        let is_wanted = |name: &str| self.schema.index_of(name).is_ok();
        let mut reader = DeclaredReader::new(path.as_ref(), bytes, &self.options, is_wanted)?;
        while let Some(text) = reader.read()? {
            if !send(self.convert(&text, part).map_err(|e| e.context(path))?) {
                break;
            }
        }
        Ok(())
    }

    fn convert(&self, text: &RecordBatch, part: &PartitionedFile) -> Result<RecordBatch> {
        let rows = text.num_rows();
        let column = |(index, field): (&usize, &FieldRef)| match (
            index.checked_sub(self.stored_columns),
            text.column_by_name(field.name()),
        ) {
            (Some(key), _) => Ok(part.partition_values[key].to_array_of_size(rows)?),
            (None, Some(text)) => parse(text.as_string(), field)
                .map_err(|e| e.context(format_args!("column {:?}", field.name()))),
            (None, None) => Ok(new_null_array(field.data_type(), rows)),
        };
        let columns = self.projection.iter().zip(self.schema.fields()).map(column);
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        Ok(RecordBatch::try_new_with_options(
            self.schema.clone(),
            columns.collect::<Result<_>>()?,
            &options,
        )?)
    }
}

/// Undoes the spelling of a row format: base64 for bytes, and JSON for nested values.
fn parse(text: &StringArray, field: &FieldRef) -> Result<ArrayRef> {
    let kind = field.data_type();
    let values: ArrayRef = if kind.is_binary() {
        let bytes = text.iter().map(|text| text.map(|text| STANDARD.decode(text)).transpose());
        let bytes: Result<BinaryArray, _> = bytes.collect();
        Arc::new(bytes.map_err(|error| Error::bad_input(error.to_string()))?)
    } else if kind.is_nested() {
        parse_json(text, kind)?
    } else if kind.is_string() {
        Arc::new(text.clone())
    } else {
        // A null that is alone on its line is written as `""`.
        Arc::new(StringArray::from_iter(text.iter().map(|text| text.filter(|t| !t.is_empty()))))
    };
    crate::fit::cast(&values, kind)
}

fn parse_json(text: &StringArray, kind: &DataType) -> Result<ArrayRef> {
    let field = Field::new("value", kind.clone(), true);
    // Arrow would take base64 for hexadecimal.
    if Schema::new(vec![field.clone()]).flattened_fields().iter().any(|f| f.data_type().is_binary())
    {
        return Err(Error::bad_config("bytes inside a nested value cannot be read back from text")
            .with_help("declare them as STRING and use decode(x, 'base64'), or store Parquet"));
    }
    let builder = arrow::json::ReaderBuilder::new_with_field(field);
    let mut decoder = builder.with_batch_size(text.len() + 1).build_decoder()?;
    for value in text {
        decoder.decode(value.filter(|value| !value.is_empty()).unwrap_or("null").as_bytes())?;
        decoder.decode(b"\n")?;
    }
    Ok(decoder.flush()?.map_or_else(|| new_null_array(kind, 0), |batch| batch.column(0).clone()))
}

/// An object's bytes, for a thread that may block.
struct BlockingStream {
    runtime: Handle,
    chunks: BoxStream<'static, object_store::Result<Bytes>>,
    rest: Bytes,
}

impl Read for BlockingStream {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        while self.rest.is_empty() {
            match self.runtime.block_on(self.chunks.try_next())? {
                Some(chunk) => self.rest = chunk,
                None => return Ok(0),
            }
        }
        (&mut self.rest).reader().read(buffer)
    }
}
