//! Choosing files by the values of their partitions.

use std::collections::BTreeSet;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::concat_batches;
use arrow::datatypes::{DataType, Field, Schema};

use crate::partition::{NULL_VALUE, directory_values, levels};
use crate::sink::log::table::TableDefinition;
use crate::sink::publish::TableFile;
use crate::store::split;
use crate::{Error, Result};

/// Keeps the files of the partitions for which `filter` answers true.
pub(super) fn retain(
    files: &mut Vec<TableFile>,
    table: Option<&TableDefinition>,
    filter: &dyn Fn(&RecordBatch) -> Result<BooleanArray>,
) -> Result<()> {
    let mut directories =
        BTreeSet::from_iter(files.iter().map(|file| split(&file.name).0.to_owned()));
    if directories.len() > 1 {
        // Other programs leave markers at the top of a partitioned folder.
        directories.remove("");
    }
    let keys = table
        .map_or_else(|| guess_keys(&directories).into(), |table| table.partition_columns.clone());
    if directories.is_empty() {
        return Ok(());
    }
    if keys.fields().is_empty() {
        return Err(Error::bad_config("the output has no partition columns to choose by")
            .with_help(
                "to remove some of its rows, use INSERT OVERWRITE t SELECT * FROM t WHERE ...",
            ));
    }
    let zone = table.map_or(chrono_tz::UTC, TableDefinition::directory_zone);
    let rows = directories.iter().map(|directory| directory_values(directory, &keys, zone));
    let rows = rows.collect::<Result<Vec<_>>>()?;
    let answers = filter(&concat_batches(rows[0].schema_ref(), &rows)?)?;
    if answers.len() != directories.len() {
        return Err(Error::bad_config("the filter must give one answer for each partition"));
    }
    let chosen = directories.iter().zip(&answers).filter(|(_, answer)| *answer == Some(true));
    let chosen: BTreeSet<&str> = chosen.map(|(directory, _)| directory.as_str()).collect();
    files.retain(|file| chosen.contains(split(&file.name).0));
    Ok(())
}

/// The partition columns of a folder that another program wrote. Each holds integers, or else text.
fn guess_keys(directories: &BTreeSet<String>) -> Schema {
    let key = |(name, _): (String, &str)| {
        let mut values = directories.iter().flat_map(|directory| levels(directory));
        let is_integer = |text: &str| text == NULL_VALUE || text.parse::<i64>().is_ok();
        let has_integers = values.all(|(other, text)| other != name || is_integer(text));
        Field::new(name, if has_integers { DataType::Int64 } else { DataType::Utf8 }, true)
    };
    Schema::new(
        directories
            .first()
            .into_iter()
            .flat_map(|first| levels(first))
            .map(key)
            .collect::<Vec<_>>(),
    )
}
