//! `partwise schema`: an input's dialect, its columns and its first rows.

use std::time::{Duration, Instant};

use partwise::Result;
use partwise::arrow::array::RecordBatch;
use partwise::arrow::datatypes::{DataType, SchemaRef, TimeUnit};
use partwise::arrow::util::pretty::pretty_format_batches;
use partwise::checkpoint::State;
use partwise::metrics::counted;
use partwise::source::{Next, Source};

use crate::flags::Schema;
use crate::{print, progress};

const FIRST_ROWS: usize = 10;

pub async fn schema(Schema { input, store_options }: Schema) -> Result<()> {
    let mut source = input.source("schema", &store_options, None)?;
    tokio::task::spawn_blocking(move || {
        source.settle_types();
        let (schema, rows) = first_rows(&mut *source)?;
        source.describe().iter().try_for_each(print)?;
        if schema.fields().is_empty() {
            return print("no columns: the input has no rows");
        }
        print(format_args!("\n{}:", counted(schema.fields().len() as u64, "column")))?;
        let width =
            schema.fields().iter().map(|field| field.name().chars().count()).max().unwrap_or(0);
        for field in schema.fields() {
            print(format_args!("  {:width$}  {}", field.name(), sql_type(field.data_type())))?;
        }
        match rows {
            Some(rows) => print(format_args!("\n{}", pretty_format_batches(&[rows])?)),
            None => Ok(()),
        }
    })
    .await?
}

/// The columns that `*` stands for, and some rows if any come soon.
fn first_rows(source: &mut dyn Source) -> Result<(SchemaRef, Option<RecordBatch>)> {
    let (mut schema, began) = (source.open(&State::new())?, Instant::now());
    loop {
        let visible = Vec::from_iter(
            0..schema.fields().len().saturating_sub(source.metadata_columns().len()),
        );
        let rows = match source.poll(Duration::from_millis(100))? {
            Next::Chunk(chunk) => {
                let decoded = chunk.decode(&visible)?;
                for row in decoded.bad_rows.into_iter().take(3) {
                    progress::say(format_args!("notice: a bad row: {}", row.into_error()));
                }
                if decoded.batch.num_rows() == 0 {
                    continue;
                }
                Some(decoded.batch.slice(0, decoded.batch.num_rows().min(FIRST_ROWS)))
            }
            Next::Schema(known) => {
                schema = known;
                continue;
            }
            Next::Pending => continue,
            Next::CaughtUp if !source.is_replayable() || began.elapsed().as_secs() < 3 => continue,
            _ => None,
        };
        return Ok((schema.project(&visible)?.into(), rows));
    }
}

/// A type as `--schema` would name it.
fn sql_type(data_type: &DataType) -> String {
    use DataType::*;
    match data_type {
        Boolean => "BOOLEAN".into(),
        Int8 => "TINYINT".into(),
        Int16 => "SMALLINT".into(),
        Int32 => "INT".into(),
        Int64 => "BIGINT".into(),
        Float32 => "FLOAT".into(),
        Float64 => "DOUBLE".into(),
        Decimal32(p, s) | Decimal64(p, s) | Decimal128(p, s) | Decimal256(p, s) => {
            format!("DECIMAL({p},{s})")
        }
        Utf8 | LargeUtf8 | Utf8View => "STRING".into(),
        Binary | LargeBinary | BinaryView => "BINARY".into(),
        Date32 | Date64 => "DATE".into(),
        Time32(_) | Time64(_) => "TIME".into(),
        Timestamp(unit, zone) => {
            let digits = if *unit == TimeUnit::Nanosecond { "(9)" } else { "" };
            format!("TIMESTAMP{digits}{}", if zone.is_some() { " WITH TIME ZONE" } else { "" })
        }
        List(item) | LargeList(item) => format!("ARRAY<{}>", sql_type(item.data_type())),
        Struct(fields) => {
            let fields = fields.iter().map(|f| format!("{} {}", f.name(), sql_type(f.data_type())));
            format!("STRUCT<{}>", fields.collect::<Vec<_>>().join(", "))
        }
        Dictionary(_, values) => sql_type(values),
        other => other.to_string(),
    }
}
