//! What a commit returns.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, RecordBatchOptions, new_null_array};
use arrow::compute::{SortOptions, sort_limit};
use arrow::datatypes::Schema;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::file::metadata::ParquetMetaDataReader;

use super::log::table::TableDefinition;
use super::staged::{Content, StagedFile};
use crate::partition::{parse_value, unescape};
use crate::store::{Store, split};
use crate::{Error, Result};

/// A file that a commit has made visible, or the rows that it has appended to one.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct DataFile {
    /// Its path in the output, such as `country=DE/part-<uid>-00000.parquet`.
    pub path: String,
    /// The rows that the commit added.
    pub rows: u64,
    /// The bytes that the commit added.
    pub bytes: u64,
    is_parquet: bool,
    store: Store,
    table: Option<Arc<TableDefinition>>,
}

/// What a Parquet file's footer says of one column.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ColumnStatistics {
    /// The column's name.
    pub name: String,
    /// One value that no value of the column is below. It is null if the footer has no bound.
    pub min: ArrayRef,
    /// One value that no value of the column is above. It is null if the footer has no bound.
    pub max: ArrayRef,
    /// How many of its values are null, if the footer says so.
    pub null_count: Option<u64>,
}

impl DataFile {
    pub(super) fn new(
        part: &StagedFile,
        store: &Store,
        table: Option<Arc<TableDefinition>>,
    ) -> Self {
        let is_parquet = matches!(part.content, Content::Parquet { .. });
        Self {
            path: part.target.clone(),
            rows: part.rows,
            bytes: part.added_bytes(),
            is_parquet,
            store: store.clone(),
            table,
        }
    }

    /// One row with the file's value for each partition column, in that column's type.
    pub fn partition_values(&self) -> Result<RecordBatch> {
        let table = self.table.as_deref();
        let keys =
            table.map_or_else(|| Schema::empty().into(), |table| table.partition_columns.clone());
        let zone =
            table.and_then(|table| table.zone.as_ref()?.parse().ok()).unwrap_or(chrono_tz::UTC);
        let levels = Vec::from_iter(
            split(&self.path).0.split('/').filter_map(|level| level.split_once('=')),
        );
        let values = keys.fields().iter().map(|key| {
            let level =
                levels.iter().find(|(name, _)| unescape(name).eq_ignore_ascii_case(key.name()));
            let (_, text) = level.ok_or_else(|| {
                Error::corrupt(format!("{} has no directory for {:?}", self.path, key.name()))
            })?;
            let is_instant =
                matches!(key.data_type(), arrow::datatypes::DataType::Timestamp(_, Some(_)));
            parse_value(text, key.data_type(), is_instant.then_some(zone))
        });
        let (values, one_row) =
            (values.collect::<Result<_>>()?, RecordBatchOptions::new().with_row_count(Some(1)));
        Ok(RecordBatch::try_new_with_options(crate::fit::nullable(&keys), values, &one_row)?)
    }

    /// The statistics of each column that is not nested. Formats other than Parquet have none.
    ///
    /// This reads the file's footer, so a commit costs no more for callers that do not ask.
    pub async fn statistics(&self) -> Result<Vec<ColumnStatistics>> {
        if !self.is_parquet {
            return Ok(Vec::new());
        }
        let last = |count: u64| {
            self.store.get_range(&self.path, self.bytes.saturating_sub(count)..self.bytes)
        };
        let length = last(8).await?.first_chunk().map_or(0, |length| u32::from_le_bytes(*length));
        let footer =
            ParquetMetaDataReader::new().parse_and_finish(&last(u64::from(length) + 8).await?)?;
        let footer = ArrowReaderMetadata::try_new(footer.into(), ArrowReaderOptions::new())?;
        let flat = footer.schema().fields().iter().filter(|field| !field.data_type().is_nested());
        flat.map(|field| column_statistics(&footer, field.name())).collect()
    }
}

fn column_statistics(footer: &ArrowReaderMetadata, name: &str) -> Result<ColumnStatistics> {
    let groups = footer.metadata().row_groups();
    let column = StatisticsConverter::try_new(name, footer.schema(), footer.parquet_schema())?
        .with_missing_null_counts_as_zero(false);
    let nulls = column.row_group_null_counts(groups)?;
    let has_values =
        |group: usize| nulls.is_null(group) || nulls.value(group) < groups[group].num_rows() as u64;
    let bound = |bounds: ArrayRef, descending| -> Result<ArrayRef> {
        if groups.is_empty()
            || (0..groups.len()).any(|group| bounds.is_null(group) && has_values(group))
        {
            return Ok(new_null_array(bounds.data_type(), 1));
        }
        Ok(sort_limit(&bounds, Some(SortOptions { descending, nulls_first: false }), Some(1))?)
    };
    Ok(ColumnStatistics {
        name: name.into(),
        min: bound(column.row_group_mins(groups)?, false)?,
        max: bound(column.row_group_maxes(groups)?, true)?,
        null_count: nulls.iter().sum(),
    })
}
