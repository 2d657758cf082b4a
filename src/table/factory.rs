//! `CREATE EXTERNAL TABLE ... STORED AS PARTWISE`, and `STORED AS PARTWISE_INPUT`.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider, TableProviderFactory};
use datafusion::error::DataFusionError;
use datafusion::logical_expr::CreateExternalTable;
use datafusion::prelude::SessionContext;

use super::write::Pace;
use super::{SinkTable, SourceTable};
use crate::options::{Setting, from_pairs};
use crate::sink::{FileSink, SinkOptions};
use crate::source::{InputOptions, open_inputs};
use crate::{Error, Result};

/// Teaches a session two kinds of external table, whose `OPTIONS` have the command's names.
///
/// `STORED AS PARTWISE` makes a [`SinkTable`]. `STORED AS PARTWISE_INPUT` makes a [`SourceTable`]
/// of anything that `partwise run` reads from files. Nothing else in the session changes.
pub fn register(context: &SessionContext) {
    let state = context.state_ref();
    let mut state = state.write();
    state.table_factories_mut().insert("PARTWISE".into(), Arc::new(Factory::Output));
    state.table_factories_mut().insert("PARTWISE_INPUT".into(), Arc::new(Factory::Input));
}

#[derive(Debug)]
enum Factory {
    Output,
    Input,
}

#[async_trait]
impl TableProviderFactory for Factory {
    async fn create(
        &self,
        _: &dyn Session,
        statement: &CreateExternalTable,
    ) -> Result<Arc<dyn TableProvider>, DataFusionError> {
        if !statement.order_exprs.is_empty() {
            let refusal = Error::bad_config("a partwise table cannot be declared WITH ORDER");
            return Err(refusal.with_help("put ORDER BY in the query instead").into());
        }
        Ok(match self {
            Self::Output => Arc::new(output_table(statement).await?),
            Self::Input => Arc::new(input_table(statement).await?),
        })
    }
}

#[derive(clap::Args)]
struct OutputTableOptions {
    #[command(flatten)]
    sink: SinkOptions,
    #[command(flatten)]
    pace: Pace,
    #[arg(long)]
    event_time: Option<String>,
}

#[derive(clap::Args)]
struct InputTableOptions {
    #[command(flatten)]
    input: InputOptions,
    #[arg(long = "store-option")]
    store_options: Vec<Setting>,
}

/// Reads `OPTIONS (...)`. A name can be given only once there, so a store's settings are each
/// written `store.KEY 'VALUE'`.
fn options<T: clap::Args>(statement: &CreateExternalTable) -> Result<T> {
    from_pairs(statement.options.iter().map(|(name, value)| match name.strip_prefix("store.") {
        Some(key) => ("store-option", format!("{key}={value}")),
        // DataFusion puts this before every name that has no dot.
        None => (name.strip_prefix("format.").unwrap_or(name), value.clone()),
    }))
}

async fn output_table(statement: &CreateExternalTable) -> Result<SinkTable> {
    let [location] = &statement.locations[..] else {
        return Err(Error::bad_config("a partwise table has one LOCATION"));
    };
    let OutputTableOptions { mut sink, pace, event_time } = options(statement)?;
    if !statement.table_partition_cols.is_empty() {
        if !sink.partition_by.is_empty() {
            return Err(Error::bad_config("give PARTITIONED BY or partition_by, not both"));
        }
        sink.partition_by.clone_from(&statement.table_partition_cols);
    }
    let sink = FileSink::new(location, sink)?;
    let mut table = match statement.schema.inner() {
        columns if columns.fields().is_empty() => SinkTable::open(sink).await?,
        columns => SinkTable::new(sink, with_plain_text(columns))?,
    };
    table.pace = pace;
    table.defaults.clone_from(&statement.column_defaults);
    Ok(event_time.into_iter().fold(table, SinkTable::with_event_time))
}

/// DataFusion reads `STRING` as a view. The sink stores plain text, so each value of a plain input
/// would be converted there and back.
fn with_plain_text(columns: &Schema) -> SchemaRef {
    let plain = |field: &FieldRef| match field.data_type() {
        DataType::Utf8View => Arc::new(Field::clone(field).with_data_type(DataType::Utf8)),
        _ => field.clone(),
    };
    Arc::new(Schema::new(columns.fields().iter().map(plain).collect::<Fields>()))
}

async fn input_table(statement: &CreateExternalTable) -> Result<SourceTable> {
    if !statement.schema.fields().is_empty() || !statement.table_partition_cols.is_empty() {
        return Err(Error::bad_config("a PARTWISE_INPUT table takes its columns from its files")
            .with_help("to set types, write OPTIONS (schema 'zip STRING, n BIGINT')"));
    }
    let InputTableOptions { input, store_options } = options(statement)?;
    let locations = statement.locations.clone();
    SourceTable::new(move || open_inputs(locations.clone(), &input, &store_options, None)).await
}
