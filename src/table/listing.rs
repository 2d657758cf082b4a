//! Finding the finished parts of an output, without entering directories that a query rules out.

use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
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
use crate::partition::{is_hidden, levels, parse_value};
use crate::sink::TableFile;
use crate::store::{Store, split};
use crate::{Error, Result};

const CONCURRENT_LISTINGS: usize = 32;

/// A directory, and what its path says of each partition column. `None` is "nothing yet".
#[derive(Clone)]
struct ListedDirectory {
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
    /// For each, whether it is an instant, and the zone in which those are written.
    is_instant: Vec<bool>,
    zone: Tz,
    pruners: Vec<Pruner>,
}

impl Listing {
    pub fn new(
        state: &dyn Session,
        keys: SchemaRef,
        stored: &Schema,
        zone: Tz,
        filters: &[Expr],
    ) -> Result<Self> {
        let schema = DFSchema::try_from(keys.clone())?;
        let pruner = |filter: &Expr| {
            let columns = filter.column_refs().into_iter().map(|c| keys.index_of(&c.name).ok());
            let columns = columns.collect::<Option<_>>().filter(|_| !filter.is_volatile())?;
            let predicate = state.create_physical_expr(unnormalize_col(filter.clone()), &schema);
            Some(Pruner { predicate: predicate.ok()?, columns })
        };
        let pruners = filters.iter().filter_map(pruner).collect();
        let is_instant = |key: &Arc<Field>| {
            let stored =
                column_index(stored, key.name()).map(|index| stored.field(index).data_type());
            match (key.data_type(), stored) {
                (DataType::Timestamp(..), Ok(DataType::Timestamp(_, zone))) => zone.is_some(),
                (declared, _) => matches!(declared, DataType::Timestamp(_, Some(_))),
            }
        };
        let is_instant = keys.fields().iter().map(is_instant).collect();
        Ok(Self { keys, is_instant, zone, pruners })
    }

    /// The visible files whose path passes, in the order of their paths.
    pub async fn parts(
        &self,
        store: &Store,
        is_part: impl Fn(&str) -> bool,
    ) -> Result<Vec<PartitionedFile>> {
        let root = ListedDirectory {
            path: store.root().clone(),
            values: vec![None; self.keys.fields().len()],
        };
        let mut level = vec![root];
        let mut parts = Vec::new();
        while !level.is_empty() {
            let list = |directory: ListedDirectory| async move {
                let found = store.objects().list_with_delimiter(Some(&directory.path)).await?;
                Ok::<_, Error>((directory, found))
            };
            let listings = stream::iter(std::mem::take(&mut level)).map(list);
            let listings: Vec<_> = listings.buffered(CONCURRENT_LISTINGS).try_collect().await?;
            for (directory, found) in listings {
                for file in found.objects {
                    // An empty object may be a console's marker for a folder.
                    let is_visible = file.location.filename().is_some_and(|name| !is_hidden(name));
                    if is_visible && file.size > 0 && is_part(file.location.as_ref()) {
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

    /// Those of the files in a table's log that can hold a row of the answer.
    pub fn among<'a>(
        &self,
        store: &Store,
        files: impl Iterator<Item = &'a TableFile>,
        has_hidden_partitions: bool,
    ) -> Result<Vec<PartitionedFile>> {
        let (mut parts, mut last) = (Vec::new(), None::<(&str, Option<Vec<ScalarValue>>)>);
        for file in files {
            let (name, location) = (split(&file.name).0, store.path(&file.path)?);
            if last.as_ref().is_none_or(|(known, _)| *known != name) {
                let nothing = vec![None; self.keys.fields().len()];
                let directory = ListedDirectory {
                    values: self.with_levels(nothing, name)?,
                    path: location.clone(),
                };
                let is_wanted = self.may_match(&directory)?;
                let values = if has_hidden_partitions {
                    Vec::new()
                } else {
                    self.values(&directory, &location)?
                };
                last = Some((name, is_wanted.then_some(values)));
            }
            if let Some((_, Some(values))) = &last {
                let mut part =
                    PartitionedFile::new("", file.bytes).with_partition_values(values.clone());
                part.object_meta.location = location;
                parts.push(part);
            }
        }
        Ok(parts)
    }

    /// The directory at `path`, unless it is hidden or can hold no row of the answer.
    fn enter(&self, parent: &ListedDirectory, path: Path) -> Result<Option<ListedDirectory>> {
        let name = path.filename().unwrap_or_default();
        if is_hidden(name) {
            return Ok(None);
        }
        let values = self.with_levels(parent.values.clone(), name);
        let values = values.map_err(|e| e.context(format_args!("directory {path}")))?;
        let directory = ListedDirectory { path, values };
        Ok(self.may_match(&directory)?.then_some(directory))
    }

    /// Adds what the names of some directories say.
    fn with_levels(
        &self,
        mut values: Vec<Option<ScalarValue>>,
        names: &str,
    ) -> Result<Vec<Option<ScalarValue>>> {
        for (key, text) in levels(names) {
            if let Ok(index) = column_index(&self.keys, &key) {
                values[index] = Some(self.parse(text, index)?);
            }
        }
        Ok(values)
    }

    fn parse(&self, text: &str, key: usize) -> Result<ScalarValue> {
        let value = parse_value(
            text,
            self.keys.field(key).data_type(),
            self.is_instant[key].then_some(self.zone),
        )?;
        Ok(ScalarValue::try_from_array(&value, 0)?)
    }

    /// The partition values of a part. Without its directory, a column would wrongly read as null.
    fn values(&self, directory: &ListedDirectory, part: &Path) -> Result<Vec<ScalarValue>> {
        let Some(index) = directory.values.iter().position(Option::is_none) else {
            return self.values_or_nulls(directory);
        };
        let key = self.keys.field(index).name();
        Err(Error::conflict(format!("{part} is in no directory for the column {key:?}"))
            .with_help("the output is partitioned in more than one way; write it again in one"))
    }

    fn values_or_nulls(&self, directory: &ListedDirectory) -> Result<Vec<ScalarValue>> {
        let value = |(value, key): (&Option<ScalarValue>, &Arc<Field>)| match value {
            Some(value) => Ok(value.clone()),
            None => Ok(ScalarValue::try_new_null(key.data_type())?),
        };
        directory.values.iter().zip(self.keys.fields()).map(value).collect()
    }

    fn may_match(&self, directory: &ListedDirectory) -> Result<bool> {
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
