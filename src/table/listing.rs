//! Finding the finished parts of an output, without entering directories that a query rules out.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, SchemaRef, TimeUnit};
use chrono_tz::Tz;
use datafusion::catalog::Session;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::physical_expr::PhysicalExpr;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;

use crate::options::column_index;
use crate::partition::{NULL_VALUE, is_hidden, unescape};
use crate::store::Store;
use crate::{Error, Result};

const CONCURRENT_LISTINGS: usize = 32;

/// A directory, and what its path says of each partition column. `None` is "nothing yet".
#[derive(Clone)]
struct Directory {
    path: Path,
    values: Vec<Option<ScalarValue>>,
}

/// A filter that reads only partition columns.
struct Pruner {
    predicate: Arc<dyn PhysicalExpr>,
    columns: Vec<usize>,
}

/// Lists an output for one query.
pub(super) struct Listing {
    /// The columns in the directory names, with the table's types.
    keys: SchemaRef,
    /// The zone in which instants are written there.
    zone: Tz,
    pruners: Vec<Pruner>,
}

impl Listing {
    pub fn new(state: &dyn Session, keys: SchemaRef, zone: Tz, filters: &[Expr]) -> Result<Self> {
        let schema = DFSchema::try_from(keys.clone())?;
        let pruner = |filter: &Expr| {
            let columns = filter.column_refs().into_iter().map(|c| keys.index_of(&c.name).ok());
            let columns = columns.collect::<Option<_>>().filter(|_| !filter.is_volatile())?;
            let predicate = state.create_physical_expr(unnormalize_col(filter.clone()), &schema);
            Some(Pruner { predicate: predicate.ok()?, columns })
        };
        let pruners = filters.iter().filter_map(pruner).collect();
        Ok(Self { keys, zone, pruners })
    }

    /// The visible files whose name passes, in the order of their paths.
    pub async fn parts(
        &self,
        store: &Store,
        is_part: impl Fn(&str) -> bool,
    ) -> Result<Vec<PartitionedFile>> {
        let root =
            Directory { path: store.root().clone(), values: vec![None; self.keys.fields().len()] };
        let mut level = vec![root];
        let mut parts = Vec::new();
        while !level.is_empty() {
            let list = |directory: Directory| async move {
                let found = store.objects().list_with_delimiter(Some(&directory.path)).await?;
                Ok::<_, Error>((directory, found))
            };
            let listings = stream::iter(std::mem::take(&mut level)).map(list);
            let listings: Vec<_> = listings.buffered(CONCURRENT_LISTINGS).try_collect().await?;
            for (directory, found) in listings {
                for file in found.objects {
                    if file.location.filename().is_some_and(|n| !is_hidden(n) && is_part(n)) {
                        let values = self.values(&directory, &file.location)?;
                        parts.push(PartitionedFile::from(file).with_partition_values(values));
                    }
                }
                for path in found.common_prefixes {
                    level.extend(self.enter(&directory, path)?);
                }
            }
        }
        parts.sort_by(|a, b| a.object_meta.location.cmp(&b.object_meta.location));
        Ok(parts)
    }

    /// The directory at `path`, unless it is hidden or can hold no row of the answer.
    fn enter(&self, parent: &Directory, path: Path) -> Result<Option<Directory>> {
        let name = path.filename().unwrap_or_default();
        if is_hidden(name) {
            return Ok(None);
        }
        let mut values = parent.values.clone();
        if let Some((key, text)) = name.split_once('=')
            && let Ok(index) = column_index(&self.keys, &unescape(key))
        {
            let value = self.parse(&unescape(text), self.keys.field(index));
            values[index] = Some(value.map_err(|e| e.context(format_args!("directory {path}")))?);
        }
        let directory = Directory { path, values };
        Ok(self.may_match(&directory)?.then_some(directory))
    }

    fn parse(&self, text: &str, key: &Field) -> Result<ScalarValue> {
        let exact = CastOptions { safe: false, ..CastOptions::default() };
        let mut value: ArrayRef =
            Arc::new(StringArray::from(vec![(text != NULL_VALUE).then_some(text)]));
        if let DataType::Timestamp(_, Some(_)) = key.data_type() {
            let local = DataType::Timestamp(TimeUnit::Microsecond, Some(self.zone.name().into()));
            value = cast_with_options(&value, &local, &exact)?;
        }
        Ok(ScalarValue::try_from_array(&cast_with_options(&value, key.data_type(), &exact)?, 0)?)
    }

    /// The partition values of a part. Without its directory, a column would wrongly read as null.
    fn values(&self, directory: &Directory, part: &Path) -> Result<Vec<ScalarValue>> {
        let Some(index) = directory.values.iter().position(Option::is_none) else {
            return self.values_or_nulls(directory);
        };
        let key = self.keys.field(index).name();
        Err(Error::conflict(format!("{part} is in no directory for the column {key:?}"))
            .with_help("the output is partitioned in more than one way; write it again in one"))
    }

    fn values_or_nulls(&self, directory: &Directory) -> Result<Vec<ScalarValue>> {
        let value = |(value, key): (&Option<ScalarValue>, &Arc<Field>)| match value {
            Some(value) => Ok(value.clone()),
            None => Ok(ScalarValue::try_new_null(key.data_type())?),
        };
        directory.values.iter().zip(self.keys.fields()).map(value).collect()
    }

    fn may_match(&self, directory: &Directory) -> Result<bool> {
        if self.pruners.is_empty() || self.keys.fields().is_empty() {
            return Ok(true);
        }
        let values = self.values_or_nulls(directory)?;
        let columns = values.iter().map(ScalarValue::to_array).collect::<Result<_, _>>()?;
        let row = RecordBatch::try_new(self.keys.clone(), columns)?;
        // A filter that fails here rules nothing out: another may guard it, as in
        // `k <> 'none' AND CAST(k AS INT) > 5`.
        let rules_out = |pruner: &Pruner| {
            let verdict = pruner.predicate.evaluate(&row).and_then(|v| v.into_array(1)).ok()?;
            let verdict = verdict.as_boolean_opt()?;
            Some(verdict.is_null(0) || !verdict.value(0))
        };
        let is_known =
            |pruner: &&Pruner| pruner.columns.iter().all(|&i| directory.values[i].is_some());
        Ok(!self.pruners.iter().filter(is_known).any(|pruner| rules_out(pruner) == Some(true)))
    }
}
