//! What must stay the same for a job's saved positions to hold.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::datatypes::{DataType, Fields};

use crate::{Error, Result, sql_type};

/// Each entry that differs, in words.
pub(in crate::sink) fn differences(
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

/// How `new` differs from `old`, added columns aside.
pub(in crate::sink) fn column_differences(old: &Fields, new: &Fields) -> Vec<String> {
    let mut by_name = BTreeMap::new();
    by_name.extend(new.iter().map(|field| (field.name().to_lowercase(), field)));
    let difference = |old: &Arc<arrow::datatypes::Field>| {
        let (name, was) = (old.name(), old.data_type());
        match by_name.get(&name.to_lowercase()).map(|new| new.data_type()) {
            None => Some(format!("column {name:?} is gone")),
            Some(is) if extends(was, is) => None,
            Some(is) => Some(format!(
                "column {name:?} is {} in the output, but {} in this run",
                sql_type::name(was),
                sql_type::name(is)
            )),
        }
    };
    old.iter().filter_map(difference).collect()
}

/// Whether `new` is `old`, with at most more fields in its structs.
fn extends(old: &DataType, new: &DataType) -> bool {
    match (old, new) {
        (DataType::Struct(old), DataType::Struct(new)) => column_differences(old, new).is_empty(),
        (DataType::List(old), DataType::List(new)) => extends(old.data_type(), new.data_type()),
        // A row format keeps the types that it was given, though many give the same text.
        _ => old.equals_datatype(new) || (old.is_string() && new.is_string()) || old.is_null(),
    }
}

/// The error for these differences, if there are any.
pub(in crate::sink) fn refuse(what: &str, differences: &[String]) -> Result<()> {
    if differences.is_empty() {
        return Ok(());
    }
    Err(Error::conflict(format!("{what}:\n    {}", differences.join("\n    "))).with_help(
        "--accept-change keeps the positions and goes on, and rewrites the earlier Parquet parts if \
         a type has changed; or --mode overwrite deletes them and starts afresh",
    ))
}
