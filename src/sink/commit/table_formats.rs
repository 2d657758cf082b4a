//! Outputs whose readers take the files from a log of the table's own, and not from a listing.

use crate::store::{Store, table_formats};
use crate::{Error, Result};

/// Refuses to write into such a table, or into one of its partitions.
pub(super) async fn refuse(output: &Store) -> Result<()> {
    let Some((table, format)) = table_formats::around(output).await? else { return Ok(()) };
    let format = format.name;
    Err(Error::conflict(format!(
        "{table} is {format}: its readers would not see files that are only put there, and its \
         clean-up would delete them"
    ))
    .with_help("choose an output outside that table, and load that with the table's own tools"))
}
