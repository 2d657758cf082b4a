//! What a commit returns.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, new_null_array};
use arrow::compute::{SortOptions, sort_limit};
use arrow::datatypes::Schema;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::file::metadata::ParquetMetaDataReader;

use super::log::table::TableDefinition;
use super::staged::{Content, StagedFile};
use crate::Result;
use crate::partition::directory_values;
use crate::store::{Store, split};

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
        directory_values(
            split(&self.path).0,
            &keys,
            table.map_or(chrono_tz::UTC, TableDefinition::directory_zone),
        )
    }

    /// The statistics of each column that is not nested. Formats other than Parquet have none.
    ///
    /// This reads the file's footer, so a commit costs no more for callers that do not ask.
    pub async fn statistics(&self) -> Result<Vec<ColumnStatistics>> {
        if !self.is_parquet {
            return Ok(Vec::new());
        }
        Footer::read(&self.store, &self.path, self.bytes).await?.statistics().collect()
    }
}

/// The footer of a Parquet file that partwise wrote.
#[derive(Debug)]
pub(super) struct Footer(pub ArrowReaderMetadata);

impl Footer {
    /// Most footers fit, so that one request is enough.
    const GUESS: u64 = 16 << 10;

    pub async fn read(store: &Store, name: &str, bytes: u64) -> Result<Self> {
        let last = |count: u64| store.get_range(name, bytes.saturating_sub(count)..bytes);
        let mut tail = last(Self::GUESS).await?;
        let length = tail.last_chunk::<8>().and_then(|end| end.first_chunk());
        let length = u64::from(length.map_or(0, |length| u32::from_le_bytes(*length))) + 8;
        if length > tail.len() as u64 {
            tail = last(length).await?;
        }
        let footer = ParquetMetaDataReader::new().parse_and_finish(&tail)?;
        Ok(Self(ArrowReaderMetadata::try_new(footer.into(), ArrowReaderOptions::new())?))
    }

    pub fn schema(&self) -> &Schema {
        self.0.schema()
    }

    pub fn column(&self, name: &str) -> Result<ColumnStatistics> {
        column_statistics(&self.0, name)
    }

    /// Those of each column that is not nested.
    pub fn statistics(&self) -> impl Iterator<Item = Result<ColumnStatistics>> {
        let flat = self.schema().fields().iter().filter(|field| !field.data_type().is_nested());
        flat.map(|field| self.column(field.name()))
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
