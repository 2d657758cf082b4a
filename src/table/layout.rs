//! Squaring a table's declaration with what its output already holds.

use std::sync::Arc;

use arrow::datatypes::{FieldRef, Schema, SchemaRef};

use crate::catalog::{Storage, TableLayout};
use crate::format::FileFormat;
use crate::options::column_index;
use crate::partition::TimeBuckets;
use crate::sink::SinkOptions;
use crate::{Error, Result};

fn all_columns(layout: &TableLayout) -> impl Iterator<Item = &FieldRef> {
    layout.columns.fields().iter().chain(layout.partition_columns.fields())
}

fn names(schema: &Schema) -> Vec<String> {
    schema.fields().iter().map(|field| field.name().clone()).collect()
}

/// Sets the options that write more of the same, and returns the table's columns.
///
/// Directories such as `dt=2027-01-02` become ordinary columns, unless the options say how to
/// derive them from a time. Then an `INSERT` does not give them.
pub(super) fn adopt(stored: &TableLayout, options: &mut SinkOptions) -> SchemaRef {
    let is_by_time = !matches!(options.partition_by_time, None | Some(TimeBuckets::None));
    if options.partition_by.is_empty() && !is_by_time {
        options.partition_by = names(&stored.partition_columns);
    }
    let format = &mut options.format;
    format.format = match &stored.storage {
        Storage::Parquet => Some(FileFormat::Parquet),
        Storage::Csv { delimiter, quote, header, null } => {
            let csv = &mut format.csv;
            (csv.delimiter, csv.quote, csv.header) = (*delimiter, *quote, *header);
            csv.null.clone_from(null);
            Some(FileFormat::Csv)
        }
        Storage::Json => Some(FileFormat::Json),
        Storage::Text => Some(FileFormat::Text),
        Storage::Other => format.format,
    };
    let keys = &stored.partition_columns;
    let given = options.partition_by.iter().filter_map(|name| column_index(keys, name).ok());
    let keys = given.map(|index| &keys.fields()[index]);
    Arc::new(Schema::new(stored.columns.fields().iter().chain(keys).cloned().collect::<Vec<_>>()))
}

/// The schema with each name in the letter case that the output has for it.
///
/// SQL lowers an unquoted `Amount`, and readers would take `amount` for another column.
pub(super) fn spelt_as_stored(schema: &Schema, stored: &TableLayout) -> SchemaRef {
    let stored = Schema::new(all_columns(stored).cloned().collect::<Vec<_>>());
    let respell = |field: &FieldRef| match column_index(&stored, field.name()) {
        Ok(index) => field.as_ref().clone().with_name(stored.field(index).name()),
        Err(_) => field.as_ref().clone(),
    };
    Arc::new(Schema::new(schema.fields().iter().map(respell).collect::<Vec<_>>()))
}

/// Refuses to put parts beside others that no reader could take for the same table.
pub(super) fn check_fits(new: &TableLayout, stored: &TableLayout) -> Result<()> {
    let refuse = |what: String| {
        Err(Error::conflict(format!("{} {what}", stored.location)).with_help(
            "declare the table as it is stored, or with no columns and no PARTITIONED BY; \
             INSERT OVERWRITE replaces it",
        ))
    };
    if new.storage != stored.storage {
        return refuse(format!("holds {:?}, not {:?}", stored.storage, new.storage));
    }
    let (keys, stored_keys) = (names(&new.partition_columns), names(&stored.partition_columns));
    if keys != stored_keys {
        return refuse(format!("is partitioned by {stored_keys:?}, not by {keys:?}"));
    }
    // Text has no types that could clash.
    for field in new.columns.fields().iter().filter(|_| new.storage == Storage::Parquet) {
        if let Some((_, old)) = stored.columns.column_with_name(field.name())
            && old.data_type() != field.data_type()
        {
            let (name, old, new) = (field.name(), old.data_type(), field.data_type());
            return refuse(format!("has column {name:?} as {old}, not as {new}"));
        }
    }
    Ok(())
}
