//! From a file's types to a table's.

use std::collections::BTreeMap;

use arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions};
use arrow::compute::filter;
use arrow::datatypes::{DataType, SchemaRef};

use crate::decode::schema::column::Kind;
use crate::fit::{self, Missing};
use crate::{Error, Result};

/// Widens `kind` to hold the values of `other` too, if a type does.
pub(crate) fn widen(kind: &mut Kind, other: Kind) {
    use Kind::*;
    match (&mut *kind, other) {
        (Unknown, other) => *kind = other,
        (Integer(bits), Integer(other)) => *bits = other.max(*bits),
        (Integer(_) | Float, Double) | (Integer(_), Float) | (Float, Integer(_)) => *kind = Double,
        (Integer(_), Decimal(_, scale)) => *kind = Decimal(38, scale),
        (Decimal(precision, _), Integer(_)) => *precision = 38,
        (Decimal(p, s), Decimal(other_p, other_s)) if (*p, *s) != (other_p, other_s) => {
            *kind = Decimal(38, other_s.max(*s));
        }
        (Timestamp { nanos, .. }, Timestamp { nanos: other, .. }) => *nanos |= other,
        (List(item), List(other)) => widen(&mut item.kind, other.kind),
        (Struct(fields), Struct(others)) => {
            for other in others {
                match fields.iter_mut().find(|field| field.name == other.name) {
                    Some(field) => widen(&mut field.kind, other.kind),
                    None => fields.push(other),
                }
            }
        }
        _ => {}
    }
}

/// The rows with a value that its column cannot hold, each with the first such column and the reason.
pub(crate) type Mismatches = BTreeMap<usize, (String, Error)>;

/// Gives arrays the schema's types, and leaves out the rows in which a value would change
/// or that are among the `mismatches` already.
pub(super) fn fit_rows(
    arrays: Vec<ArrayRef>,
    schema: SchemaRef,
    count: usize,
    mut mismatches: Mismatches,
) -> Result<(RecordBatch, Mismatches)> {
    let batch = |arrays: &[ArrayRef], count| -> Result<_> {
        let converted = arrays.iter().zip(schema.fields()).map(|(a, f)| convert(a, f.data_type()));
        let (converted, options) = (converted.collect::<Result<_>>()?, RecordBatchOptions::new());
        let options = options.with_row_count(Some(count));
        Ok(RecordBatch::try_new_with_options(schema.clone(), converted, &options)?)
    };
    if mismatches.is_empty()
        && let Ok(batch) = batch(&arrays, count)
    {
        return Ok((batch, mismatches));
    }
    for (array, field) in arrays.iter().zip(schema.fields()) {
        if convert(array, field.data_type()).is_ok() {
            continue;
        }
        for row in 0..count {
            if let Err(reason) = convert(&array.slice(row, 1), field.data_type()) {
                mismatches.entry(row).or_insert_with(|| (field.name().clone(), reason));
            }
        }
    }
    let is_kept = BooleanArray::from_iter((0..count).map(|row| !mismatches.contains_key(&row)));
    let kept: Vec<_> = arrays.iter().map(|a| filter(a, &is_kept)).collect::<Result<_, _>>()?;
    Ok((batch(&kept, count - mismatches.len())?, mismatches))
}

fn convert(array: &ArrayRef, wanted: &DataType) -> Result<ArrayRef> {
    fit::array(array, wanted, Missing::Null).map_err(|_| {
        let (found, wanted) = (Kind::of(array.data_type()), Kind::of(wanted));
        Error::bad_input(format!("its {found} value cannot be kept as {wanted}"))
            .with_help("give it a type that holds the values of all files, with --schema")
    })
}
