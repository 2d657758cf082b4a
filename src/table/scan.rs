//! Planning a `SELECT` over the finished parts.
//!
//! DataFusion's listing table will not do: it reads hidden files, skips directories that have no
//! `=`, leaves Hive's escapes and null marker as they are, and keeps its first listing for ever.

use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef, TimeUnit};
use datafusion::catalog::Session;
use datafusion::datasource::physical_plan::parquet::DefaultParquetFileReaderFactory;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::table_schema::{TableSchema, TableSchemaBuilder};
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::logical_expr::Expr;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::projection::ProjectionExec;

use super::listing::Listing;
use super::{layout, rows};
use crate::Result;
use crate::catalog::{Storage, TableLayout};
use crate::sink::{FileSink, is_part_name};

/// The parts that a query reads, and what it wants of them.
pub(super) struct Parts<'a> {
    pub sink: &'a FileSink,
    pub stored: TableLayout,
    pub columns: TableSchema,
    /// Indices into `columns`.
    pub projection: Vec<usize>,
    /// The parts of each partition of the scan.
    pub groups: Vec<FileGroup>,
}

pub(super) async fn plan(
    state: &dyn Session,
    sink: &FileSink,
    schema: &SchemaRef,
    projection: Option<&[usize]>,
    filters: &[Expr],
) -> Result<Arc<dyn ExecutionPlan>> {
    let all: Vec<usize> = (0..schema.fields().len()).collect();
    let projection = projection.unwrap_or(&all);
    let stored = match sink.layout().await? {
        Some(stored) => stored,
        None => sink.describe(schema)?,
    };
    let spelt = layout::spelt_as_stored(schema, &stored);
    let is_key =
        |index: &usize| stored.partition_columns.index_of(spelt.field(*index).name()).is_ok();
    let (keys, in_files): (Vec<usize>, Vec<usize>) = all.iter().copied().partition(is_key);

    let listing =
        Listing::new(state, schema.project(&keys)?.into(), sink.options().time_zone, filters)?;
    // Other writers' files count too, but a README does not.
    let suffix = sink.options().format.format.map_or(".parquet", |format| format.suffix());
    let is_part = |name: &str| is_part_name(name) || name.ends_with(suffix);
    let parts = listing.parts(sink.store(), is_part).await?;
    if parts.is_empty() {
        return Ok(Arc::new(EmptyExec::new(schema.project(projection)?.into())));
    }
    let groups = FileGroup::new(parts).split_files(state.config().target_partitions());

    // A scan has the files' columns first, and then the directories'.
    let columns = TableSchemaBuilder::new(spelt.project(&in_files)?.into())
        .with_table_partition_cols(spelt.project(&keys)?.fields)
        .build();
    let place = |index: &usize| columns.table_schema().index_of(spelt.field(*index).name());
    let places = projection.iter().map(place).collect::<Result<Vec<_>, _>>()?;
    let parts = Parts { sink, stored, columns, projection: places, groups };
    let scan = match parts.stored.storage {
        Storage::Parquet => scan_parquet(state, parts)?,
        _ => rows::scan(parts)?,
    };
    let named = projection.iter().enumerate().map(|(place, index)| {
        let column: Arc<dyn PhysicalExpr> =
            Arc::new(Column::new(spelt.field(*index).name(), place));
        (column, schema.field(*index).name().clone())
    });
    Ok(Arc::new(ProjectionExec::try_new(named, scan)?))
}

fn scan_parquet(state: &dyn Session, parts: Parts) -> Result<Arc<dyn ExecutionPlan>> {
    let Parts { sink, stored, columns, projection, groups } = parts;
    let mut options = state.table_options().parquet.clone();
    // INT96 is otherwise read as nanoseconds, which wrap around outside the years 1677 to 2262.
    let has_nanoseconds = stored
        .columns
        .flattened_fields()
        .iter()
        .any(|field| matches!(field.data_type(), DataType::Timestamp(TimeUnit::Nanosecond, _)));
    options.global.coerce_int96 = (!has_nanoseconds).then(|| "us".parse()).transpose()?;
    // The readers bring the sink's store with them, so the session's registry is never changed,
    // and the store that the scan names is never used.
    let readers = DefaultParquetFileReaderFactory::new(sink.store().objects().clone());
    let source = ParquetSource::new(columns)
        .with_table_parquet_options(options)
        .with_parquet_file_reader_factory(Arc::new(readers));
    let scan = FileScanConfigBuilder::new(ObjectStoreUrl::local_filesystem(), Arc::new(source))
        .with_file_groups(groups)
        .with_projection_indices(Some(projection))?;
    Ok(DataSourceExec::from_data_source(scan.build()))
}
