//! `partwise schema`: an input's dialect, its columns and its first rows.

use std::time::{Duration, Instant};

use partwise::arrow::array::RecordBatch;
use partwise::arrow::datatypes::SchemaRef;
use partwise::arrow::util::pretty::pretty_format_batches;
use partwise::checkpoint::State;
use partwise::metrics::counted;
use partwise::source::{Next, Source};
use partwise::{Result, sql_type};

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
            print(format_args!(
                "  {:width$}  {}",
                field.name(),
                sql_type::name(field.data_type())
            ))?;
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
