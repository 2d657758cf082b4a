//! Copies a column's values into the order of their partitions.

use arrow::array::{Array, ArrayRef, UInt32Array};
use arrow::compute::take;

use crate::Result;

/// The values at `rows`, which name each row of `column` once.
pub(super) fn permute(column: &dyn Array, rows: &UInt32Array) -> Result<ArrayRef> {
    Ok(take(column, rows, None)?)
}
