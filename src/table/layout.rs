//! Squaring a table's declaration with what its output already holds.

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef, Fields, Schema, SchemaRef};
use chrono_tz::Tz;

use crate::catalog::Storage;
use crate::fit;
use crate::format::{Compat, FileFormat};
use crate::options::column_index;
use crate::partition::TimeBuckets;
use crate::sink::{SinkOptions, TableDefinition};

/// Sets the options that write more of the same, and returns the table's columns.
///
/// Directories such as `dt=2027-01-02` become ordinary columns, unless the options say how to
/// derive them from a time. Then an `INSERT` does not give them.
pub(super) fn adopt(stored: &TableDefinition, options: &mut SinkOptions) -> SchemaRef {
    let is_by_time = !matches!(options.partition_by_time, None | Some(TimeBuckets::None));
    if options.partition_by.is_empty() && !is_by_time {
        options.partition_by = stored.partition_by();
    }
    options.time_zone = zone(stored, options);
    adopt_encoding(stored, options);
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
    if stored.terms.is_some() {
        return stored.columns.clone();
    }
    let keys = &stored.partition_columns;
    let given = options.partition_by.iter().filter_map(|name| column_index(keys, name).ok());
    let keys = given.map(|index| &keys.fields()[index]);
    Arc::new(Schema::new(stored.columns.fields().iter().chain(keys).cloned().collect::<Vec<_>>()))
}

/// Makes new parts store timestamps as the earlier ones do.
pub(super) fn adopt_encoding(stored: &TableDefinition, options: &mut SinkOptions) {
    if stored.is_legacy_hive {
        options.format.compat = Some(Compat::LegacyHive);
    }
}

/// The zone of the times in directory names. Only where the output does not say do the options.
pub(super) fn zone(stored: &TableDefinition, options: &SinkOptions) -> Tz {
    stored.zone.as_ref().and_then(|zone| zone.parse().ok()).unwrap_or(options.time_zone)
}

/// The schema with each name in the letter case that the output has for it.
///
/// SQL lowers an unquoted `Amount`, and readers would take `amount` for another column.
pub(super) fn named_as_stored(schema: &Schema, stored: &TableDefinition) -> SchemaRef {
    let stored = Schema::new(stored.all_columns());
    let rewrite = |field: &FieldRef| match column_index(&stored, field.name()) {
        Ok(index) => field.as_ref().clone().with_name(stored.field(index).name()),
        Err(_) => field.as_ref().clone(),
    };
    Arc::new(Schema::new(schema.fields().iter().map(rewrite).collect::<Vec<_>>()))
}

/// The schema with its columns in the output's order, and new ones last. CSV is read by position.
pub(super) fn in_stored_order(schema: &Schema, stored: &TableDefinition) -> SchemaRef {
    let mut fields = schema.fields().to_vec();
    fields.sort_by_key(|field| column_index(&stored.columns, field.name()).unwrap_or(usize::MAX));
    Arc::new(Schema::new(fields))
}

/// A stored column, or a field inside one, that a declaration lacks.
pub(super) fn omitted(stored: &Fields, declared: &Fields) -> Option<String> {
    fn within(stored: &DataType, declared: &DataType) -> Option<String> {
        match (stored, declared) {
            (DataType::Struct(stored), DataType::Struct(declared)) => omitted(stored, declared),
            (DataType::List(stored), DataType::List(declared)) => {
                within(stored.data_type(), declared.data_type())
            }
            _ => None,
        }
    }
    stored.iter().find_map(|field| match fit::position(declared, field.name()) {
        None => Some(field.name().clone()),
        Some(at) => Some(format!(
            "{}.{}",
            field.name(),
            within(field.data_type(), declared[at].data_type())?
        )),
    })
}
