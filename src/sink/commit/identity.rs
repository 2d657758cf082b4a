//! What must stay the same for a job's saved positions and its earlier parts to hold.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::datatypes::{DataType, Fields, Schema};
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use bytes::Bytes;

use super::entry::{Binding, Shape};
use crate::catalog::TableLayout;
use crate::checkpoint::State;
use crate::sink::write::Plan;
use crate::{Error, Result};

/// The value in the state that holds the stored columns, then the partition columns, as Arrow IPC.
pub(in crate::sink) const COLUMNS_KEY: &str = "partwise/columns";

pub(super) fn shape(plan: &Plan) -> Result<(Shape, Bytes)> {
    let TableLayout { storage, columns, partition_columns, .. } = &plan.layout;
    let fields = columns.fields().iter().chain(partition_columns.fields());
    let schema = Schema::new(fields.cloned().collect::<Fields>());
    let shape = Shape {
        identity: plan.identity.clone(),
        storage: storage.clone(),
        partition_columns: partition_columns.fields().len(),
    };
    Ok((shape, StreamWriter::try_new(Vec::new(), &schema)?.into_inner()?.into()))
}

/// The layout that a binding records, if its job had columns yet.
pub(in crate::sink) fn layout(
    binding: &Binding,
    state: &State,
    location: &str,
) -> Result<Option<TableLayout>> {
    let Some((shape, bytes)) = binding.shape.as_ref().zip(state.get(COLUMNS_KEY)) else {
        return Ok(None);
    };
    let damaged = || Error::corrupt(format!("{location}: the saved columns cannot be read"));
    let schema = StreamReader::try_new(&bytes[..], None).map_err(|_| damaged())?.schema();
    let stored = schema.fields().len().checked_sub(shape.partition_columns).ok_or_else(damaged)?;
    let (columns, partitions) = schema.fields().split_at(stored);
    Ok(Some(TableLayout {
        location: location.into(),
        storage: shape.storage.clone(),
        columns: Arc::new(Schema::new(columns.to_vec())),
        partition_columns: Arc::new(Schema::new(partitions.to_vec())),
    }))
}

/// Each entry that differs, in words.
pub(super) fn differences(
    old: &BTreeMap<String, String>,
    new: &BTreeMap<String, String>,
) -> Vec<String> {
    let keys: BTreeSet<&String> = old.keys().chain(new.keys()).collect();
    let changed = keys.into_iter().filter(|key| old.get(*key) != new.get(*key));
    let show = |value: Option<&String>| value.map_or("none".into(), |value| format!("`{value}`"));
    changed
        .map(|key| format!("{key} was {} and is now {}", show(old.get(key)), show(new.get(key))))
        .collect()
}

/// How `new` differs from `old`, added columns aside. With `may_omit`, so are missing ones.
pub(super) fn column_differences(old: &Fields, new: &Fields, may_omit: bool) -> Vec<String> {
    let mut by_name = BTreeMap::new();
    by_name.extend(new.iter().map(|field| (field.name().to_lowercase(), field)));
    let difference = |old: &Arc<arrow::datatypes::Field>| {
        let (name, was) = (old.name(), old.data_type());
        match by_name.get(&name.to_lowercase()).map(|new| new.data_type()) {
            None => (!may_omit).then(|| format!("column {name:?} is gone")),
            Some(is) if extends(was, is) => None,
            Some(is) => Some(format!("column {name:?} was {was} and is now {is}")),
        }
    };
    old.iter().filter_map(difference).collect()
}

/// Whether `new` is `old`, with at most more fields in its structs.
fn extends(old: &DataType, new: &DataType) -> bool {
    match (old, new) {
        (DataType::Struct(old), DataType::Struct(new)) => {
            column_differences(old, new, false).is_empty()
        }
        (DataType::List(old), DataType::List(new)) => extends(old.data_type(), new.data_type()),
        // A row format keeps the types that it was given, though many give the same text.
        _ => old.equals_datatype(new) || (old.is_string() && new.is_string()) || old.is_null(),
    }
}

/// How a job would make parts that do not belong in one table with those of `other`.
pub(super) fn table_differences(other: &TableLayout, ours: &TableLayout) -> Vec<String> {
    let describe = |layout: &TableLayout| {
        let names =
            layout.partition_columns.fields().iter().map(|field| field.name().to_lowercase());
        let names = format!("{:?}", names.collect::<Vec<_>>());
        [("format".into(), format!("{:?}", layout.storage)), ("partitions".into(), names)].into()
    };
    let mut found = differences(&describe(other), &describe(ours));
    if other.storage == crate::catalog::Storage::Parquet {
        found.extend(column_differences(other.columns.fields(), ours.columns.fields(), true));
    }
    found
}

/// The error for these differences, if there are any.
pub(super) fn refuse(what: &str, differences: &[String]) -> Result<()> {
    if differences.is_empty() {
        return Ok(());
    }
    Err(Error::conflict(format!("{what}:\n    {}", differences.join("\n    "))).with_help(
        "--mode overwrite starts afresh; or choose another output; or --accept-change keeps the \
         positions and goes on, but leaves the earlier parts as they are",
    ))
}
