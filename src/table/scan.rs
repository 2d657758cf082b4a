//! Planning a `SELECT` over the finished parts.
//!
//! DataFusion's listing table will not do: it reads hidden files, skips directories that have no
//! `=`, leaves Hive's escapes and null marker as they are, and keeps its first listing for ever.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, SchemaRef, TimeUnit};
use datafusion::catalog::Session;
use datafusion::datasource::physical_plan::parquet::DefaultParquetFileReaderFactory;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::table_schema::{TableSchema, TableSchemaBuilder};
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::logical_expr::{ColumnarValue, Expr, Volatility, create_udf};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::projection::ProjectionExec;

use super::listing::Listing;
use super::{layout, rows};
use crate::Result;
use crate::catalog::{Storage, TableLayout};
use crate::fit::{self, Missing};
use crate::sink::{FileSink, FileSnapshot, TableDefinition, TableFile, is_part_name, lost_race};
use crate::store::split;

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

/// What a query asks of a table.
pub(super) struct ScanRequest {
    pub sink: FileSink,
    pub schema: SchemaRef,
    pub projection: Vec<usize>,
    pub filters: Vec<Expr>,
}

impl ScanRequest {
    /// Plans a read of the parts that are there now, or of those of them that are in the snapshot.
    pub async fn plan(
        &self,
        state: &dyn Session,
        snapshot: Option<&FileSnapshot>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let store = self.sink.store();
        let mut view = self.sink.view().await?;
        loop {
            if snapshot.is_some_and(|snapshot| snapshot.generation != view.generation) {
                return Err(lost_race(store));
            }
            let stored = view.table.clone().map_or_else(|| self.sink.table_of(&self.schema), Ok)?;
            let is_live = |name: &str| {
                !view.hidden.contains(name)
                    && snapshot.is_none_or(|snapshot| snapshot.files.contains(name))
            };
            let logged = self.sink.logged_files().await?;
            if let Some((logged, snapshot)) = logged.as_ref().zip(snapshot)
                && logged.iter().filter(|file| is_live(&file.name)).count() < snapshot.files.len()
            {
                return Err(lost_race(store));
            }
            let plan = self.plan_parts(state, stored, logged, is_live).await;
            let before = std::mem::replace(&mut view, self.sink.view().await?);
            if view == before {
                return plan;
            }
        }
    }

    async fn plan_parts(
        &self,
        state: &dyn Session,
        stored: TableDefinition,
        logged: Option<Vec<TableFile>>,
        is_live: impl Fn(&str) -> bool,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let Self { sink, schema, projection, filters } = self;
        let renamed = layout::named_as_stored(schema, &stored);
        let is_key =
            |index: &usize| stored.partition_columns.index_of(renamed.field(*index).name()).is_ok();
        let (mut keys, mut in_files): (Vec<usize>, Vec<usize>) =
            (0..schema.fields().len()).partition(is_key);

        let zone = layout::zone(&stored, sink.options());
        let listing = Listing::new(
            state,
            schema.project(&keys)?.into(),
            &stored.partition_columns,
            zone,
            filters,
        )?;
        // Other writers' files count too, but a README does not.
        let suffix = sink.options().format.format.map_or(".parquet", |format| format.suffix());
        let is_part = |path: &str| {
            let name = path[sink.store().root().as_ref().len()..].trim_start_matches('/');
            (is_part_name(split(path).1) || path.ends_with(suffix)) && is_live(name)
        };
        let is_hidden = stored.terms.is_some();
        if is_hidden {
            // Its directories only rule files out, which have every column themselves.
            (keys, in_files) = (Vec::new(), (0..schema.fields().len()).collect());
        }
        let parts = match logged {
            Some(files) => listing.among(
                sink.store(),
                files.iter().filter(|file| is_live(&file.name)),
                is_hidden,
            )?,
            None => listing.parts(sink.store(), is_part).await?,
        };
        if parts.is_empty() {
            return Ok(Arc::new(EmptyExec::new(schema.project(projection)?.into())));
        }
        let groups = FileGroup::new(parts).split_files(state.config().target_partitions());

        // A scan has the files' columns first, and then the directories'.
        let in_files: Fields =
            in_files.iter().map(|index| as_read(&renamed.fields()[*index], &stored)).collect();
        let columns = TableSchemaBuilder::new(Schema::new(in_files).into())
            .with_table_partition_cols(renamed.project(&keys)?.fields)
            .build();
        let place = |index: &usize| columns.table_schema().index_of(renamed.field(*index).name());
        let places = projection.iter().map(place).collect::<Result<Vec<_>, _>>()?;
        let stored = stored.layout(sink.store().url());
        let parts = Parts { sink, stored, columns, projection: places, groups };
        let scan = match parts.stored.storage {
            Storage::Parquet => scan_parquet(state, parts)?,
            _ => rows::scan(parts)?,
        };
        let named = projection.iter().enumerate().map(|(place, index)| {
            let field = &schema.fields()[*index];
            (declared_column(state, &scan.schema(), place, field), field.name().clone())
        });
        Ok(Arc::new(ProjectionExec::try_new(named.collect::<Vec<_>>(), scan)?))
    }
}

/// A declared column as it is read from Parquet. DataFusion would round the values to the declared
/// type, so where that can change one, they are read as they are stored.
fn as_read(declared: &FieldRef, stored: &TableDefinition) -> FieldRef {
    match stored.columns.field_with_name(declared.name()) {
        Ok(field)
            if stored.storage == Storage::Parquet
                && !fit::is_exact_cast(field.data_type(), declared.data_type()) =>
        {
            Arc::new(Field::clone(declared).with_data_type(field.data_type().clone()))
        }
        _ => declared.clone(),
    }
}

/// A column of a scan with its declared type. A value that this cannot hold fails the query.
fn declared_column(
    state: &dyn Session,
    read: &Schema,
    place: usize,
    declared: &FieldRef,
) -> Arc<dyn PhysicalExpr> {
    let (stored, field) = (read.field(place), declared.clone());
    let column = Arc::new(Column::new(stored.name(), place));
    if stored.data_type() == declared.data_type() {
        return column;
    }
    let convert = move |arguments: &[ColumnarValue]| {
        let values = &ColumnarValue::values_to_arrays(arguments)?[0];
        let fitted = fit::array(values, field.data_type(), Missing::Null).map_err(|error| {
            let error = error.context(format_args!("column {:?}", field.name()));
            error.with_help("declare the column as it is stored, or the table with no columns")
        });
        Ok(ColumnarValue::Array(fitted?))
    };
    let (from, to) = (stored.data_type().clone(), declared.data_type().clone());
    let name = format!("exact_cast_{}", declared.name());
    let function = create_udf(&name, vec![from], to, Volatility::Immutable, Arc::new(convert));
    let options = Arc::new(state.config_options().clone());
    Arc::new(ScalarFunctionExpr::new(
        &name,
        function.into(),
        vec![column],
        declared.clone(),
        options,
    ))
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
