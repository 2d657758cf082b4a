//! `CREATE EXTERNAL TABLE ... STORED AS PARTWISE`, and `STORED AS PARTWISE_INPUT`.

use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider, TableProviderFactory};
use datafusion::error::DataFusionError;
use datafusion::logical_expr::CreateExternalTable;
use datafusion::prelude::SessionContext;

use super::{SinkTable, SourceTable};
use crate::options::{DURATION, Options, Setting, from_pairs, optional, options, parsed, repeated};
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

options! {
    struct OutputTableOptions {
        /// A column or SQL expression: the time for time partitions
        event_time: Option<String> = optional(parsed("EXPR")),
        /// How often an unbounded `INSERT` commits
        checkpoint_interval: Option<Duration> = optional(DURATION),
        /// How far out of order an unbounded input may be
        max_delay: Option<Duration> = optional(DURATION),
    }
    nested {
        sink: SinkOptions,
    }
}

options! {
    struct InputTableOptions {
        /// A setting for the object store
        store_options: Vec<Setting> = repeated(parsed("KEY=VALUE")).named("store-option"),
    }
    nested {
        input: InputOptions,
    }
}

/// Reads `OPTIONS (...)`. A name can be given only once there, so a store's settings are each
/// written `store.KEY 'VALUE'`, and a catalog's `catalog.KEY 'VALUE'`.
fn read_options<T: Options>(statement: &CreateExternalTable) -> Result<T> {
    from_pairs(statement.options.iter().map(|(name, value)| match name.strip_prefix("store.") {
        Some(key) => ("store-option", format!("{key}={value}")),
        None if let Some(key) = name.strip_prefix("catalog.") => {
            ("catalog-option", format!("{key}={value}"))
        }
        // DataFusion puts this before every name that has no dot.
        None => (name.strip_prefix("format.").unwrap_or(name), value.clone()),
    }))
}

async fn output_table(statement: &CreateExternalTable) -> Result<SinkTable> {
    let [location] = &statement.locations[..] else {
        return Err(Error::bad_config("a partwise table has one LOCATION"));
    };
    let OutputTableOptions { mut sink, checkpoint_interval, max_delay, event_time } =
        read_options(statement)?;
    if !statement.table_partition_cols.is_empty() {
        if !sink.partition_by.is_empty() {
            return Err(Error::bad_config("give PARTITIONED BY or partition_by, not both"));
        }
        sink.partition_by.clone_from(&statement.table_partition_cols);
    }
    // A table in a catalog needs no location, but the statement does.
    let is_catalog = location.starts_with("http://") || location.starts_with("https://");
    if is_catalog {
        sink.catalog = Some(location.clone());
    }
    let sink = FileSink::connect((!is_catalog).then_some(location), sink).await?;
    let mut table = match statement.schema.inner() {
        columns if columns.fields().is_empty() => SinkTable::open(sink).await?,
        columns => SinkTable::new(sink, with_plain_text(columns))?,
    };
    table.cadence.interval = checkpoint_interval.unwrap_or(table.cadence.interval);
    table.cadence.max_delay = max_delay.unwrap_or(table.cadence.max_delay);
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
    let InputTableOptions { input, store_options } = read_options(statement)?;
    let locations = statement.locations.clone();
    SourceTable::new(move || open_inputs(locations.clone(), &input, &store_options, None)).await
}
