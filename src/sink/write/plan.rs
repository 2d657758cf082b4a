//! All that follows from the options and one schema.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Schema, SchemaRef, TimeUnit};

use crate::catalog::{Storage, TableLayout};
use crate::clock::Micros;
use crate::fit::{self, Missing};
use crate::format::{FileFormat, Format, FormatOptions, check_names, stored_fields};
use crate::options::{Choice, column_index};
use crate::partition::{Router, Routes, TIME_COLUMN};
use crate::sink::staged::{Content, LONGEST_ID};
use crate::sink::{FileSink, TableFormat};
use crate::sql_type;
use crate::store::{Cloud, Store, join};
use crate::{Error, Result};

#[derive(Debug)]
pub(in crate::sink) struct Plan {
    schema: SchemaRef,
    /// The column that gives each row's time.
    event_time: Option<usize>,
    pub router: Router,
    pub format: Format,
    pub layout: TableLayout,
    /// The sink's share of the job's identity, but for the schema.
    pub identity: BTreeMap<String, String>,
    pub prefix: String,
    pub suffix: String,
    /// Why no row can be written, although the job may run to find that it has none.
    pub refusal: OnceLock<Error>,
    /// Whether batches are converted to the types of a table that was there before.
    has_table_types: bool,
    output: Store,
    fingerprint: u64,
}

impl Plan {
    pub fn new(sink: &FileSink, schema: &SchemaRef) -> Result<Self> {
        let (options, format_options) = (&sink.options, sink.format_options());
        let fields = schema.fields().iter().filter(|field| field.name() != TIME_COLUMN);
        let schema = Schema::new(fields.cloned().collect::<Vec<_>>());
        check_names(schema.fields())?;
        let schema = Arc::new(Schema::new(sink.in_table_types(&schema)?));
        let event_time =
            sink.event_time.as_ref().map(|name| time_column(&schema, name)).transpose()?;
        let (buckets, zone) = (options.time_buckets(), options.time_zone);
        let mut router = match options.is_iceberg() {
            true => Router::hidden(
                &Schema::new(stored_fields(schema.fields())?),
                &options.partition_by,
            )?,
            false => Router::new(
                &schema,
                &options.partition_by,
                buckets,
                zone,
                sink.partitioner.clone(),
            )?,
        };
        if options.table_format == Some(TableFormat::Delta) {
            router.check_typed_values()?;
        }
        router.escapes_last_dot = sink.store().cloud() == Some(Cloud::Azure);
        let stored = Arc::new(schema.project(router.stored())?);
        let format = Format::new(stored, &format_options, sink.custom_format.clone())?;

        let (storage, format_name) = match sink.custom_format {
            Some(_) => (Storage::Other, format!("own {}", format.suffix())),
            None => storage(&format_options),
        };
        let layout = TableLayout {
            location: sink.store().url().into(),
            storage,
            columns: format.stored_schema().clone(),
            partition_columns: router.partition_columns(),
        };
        let mut levels = Vec::from_iter(sink.needs_time().then(|| format!("{buckets} in {zone}")));
        levels.extend(router.value_columns().map(String::from));
        levels.extend(router.terms().into_iter().flatten());
        levels.extend(sink.partitioner.as_ref().map(|_| "own partitioner".into()));
        let partitions = if levels.is_empty() { "none".into() } else { levels.join(", ") };

        let suffix = options.suffix.clone().unwrap_or_else(|| format.suffix());
        let compression = format_options.compression.map_or("", Choice::name);
        let shape =
            [&format_name, compression, &suffix, &sql_type::columns(layout.columns.fields())];
        Ok(Self {
            fingerprint: twox_hash::XxHash3_64::oneshot(shape.join("\n").as_bytes()),
            identity: [("format".into(), format_name), ("partitions".into(), partitions)].into(),
            prefix: options.prefix.clone(),
            refusal: OnceLock::new(),
            has_table_types: sink.adopted.is_some(),
            output: sink.store().clone(),
            // Every stored column can be null, whatever the first batch said of itself.
            schema: fit::nullable(&schema),
            event_time,
            router,
            format,
            layout,
            suffix,
        })
    }

    /// How the log describes a file of this plan.
    pub fn content(&self, header_bytes: u64) -> Content {
        match self.format {
            Format::Parquet(_) => Content::Parquet { format: self.fingerprint },
            Format::Row(_) => Content::Rows { format: self.fingerprint, header_bytes },
            Format::Bulk(..) => Content::Bulk,
        }
    }

    /// The stored columns in the form in which they wait, and where each row goes.
    pub fn route(&self, batch: &RecordBatch, now: Micros) -> Result<(RecordBatch, Routes)> {
        let mut batch = batch.clone();
        let has_time = batch.schema_ref().fields().last().is_some_and(|f| f.name() == TIME_COLUMN);
        let times = has_time.then(|| batch.remove_column(batch.num_columns() - 1));
        if batch.schema_ref().fields() != self.schema.fields() {
            batch = fit::batch(&batch, &self.schema, Missing::Refuse).map_err(|error| {
                if !self.has_table_types {
                    return error.context("a batch does not have the sink's columns");
                }
                error.context("a value does not fit the table").with_help(
                    "convert it in --sql; or add --accept-change, which first rewrites the table with this run's types",
                )
            })?;
        }
        if batch.num_rows() == 0 {
            return Ok((batch, Routes { directories: Vec::new(), rows: Vec::new() }));
        }
        if let Some(refusal) = self.refusal.get() {
            return Err(refusal.clone());
        }
        let times = match (times, self.event_time.map(|index| batch.column(index))) {
            (None, Some(days))
                if matches!(days.data_type(), DataType::Date32 | DataType::Date64) =>
            {
                Some(fit::cast(days, &DataType::Timestamp(TimeUnit::Microsecond, None))?)
            }
            (times, column) => times.or(column.cloned()),
        };
        let rows = self.format.conform(&batch.project(self.router.stored())?)?;
        // Hidden partitions are computed from the values as they are stored.
        let keys = if self.router.is_hidden() { &rows } else { &batch };
        let routes = self.router.route(keys, times.as_deref(), now)?;
        if self.output.cloud().is_some() {
            // After the commit point, a name that the store refuses could never be published.
            let name = format!("{}-{:LONGEST_ID$}{}", self.prefix, 0, self.suffix);
            routes
                .directories
                .iter()
                .try_for_each(|d| self.output.check_name(&join(&d.path, &name)))?;
        }
        Ok((rows, routes))
    }
}

fn time_column(schema: &Schema, name: &str) -> Result<usize> {
    let index = column_index(schema, name).map_err(|error| error.context("--event-time"))?;
    match schema.field(index).data_type() {
        DataType::Timestamp(..) | DataType::Date32 | DataType::Date64 => Ok(index),
        other => Err(Error::bad_config(format!(
            "--event-time: column {name:?} is {}, not a time",
            sql_type::name(other)
        ))
        .with_help("convert it to a timestamp before you write it")),
    }
}

/// A built-in format as a catalog knows it, and as the job's identity names it.
fn storage(options: &FormatOptions) -> (Storage, String) {
    let (format, csv) = (options.format.unwrap_or(FileFormat::Parquet), &options.csv);
    let lines = format!("line end {:?}, {}", csv.line_end, csv.encoding.to_lowercase());
    let (storage, details) = match format {
        FileFormat::Parquet => {
            (Storage::Parquet, options.compat.map(|compat| compat.name().to_owned()))
        }
        FileFormat::Json => (Storage::Json, Some(lines)),
        FileFormat::Text => (Storage::Text, Some(lines)),
        FileFormat::Csv => {
            let (delimiter, quote, header, null) =
                (csv.delimiter, csv.quote, csv.header, csv.null.clone());
            let [shown_delimiter, shown_quote] = [delimiter, quote].map(char::from);
            let details = format!(
                "delimiter {shown_delimiter:?}, quote {shown_quote:?}, null {null:?}, header {header}, {lines}"
            );
            (Storage::Csv { delimiter, quote, header, null }, Some(details))
        }
    };
    let details = details.map(|details| format!(" ({details})"));
    (storage, format.name().to_owned() + &details.unwrap_or_default())
}
