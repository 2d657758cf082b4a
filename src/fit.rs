//! Fitting batches and arrays to a schema: by name at every depth, and never changing a value.
//!
//! Arrow's own cast turns what it cannot convert into null, rounds, and may pair the fields of two
//! structs by position. `clippy.toml` forbids it outside this module.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, ListArray, MapArray, RecordBatch, RecordBatchOptions, StructArray,
    make_array, new_null_array,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::CastOptions;
use arrow::datatypes::{DataType, FieldRef, Fields, Schema, SchemaRef};

use crate::{Error, Result};

/// What to do about a column or nested field that the schema has and the data lacks.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Missing {
    Refuse,
    Null,
}

/// The batch with exactly this schema. A column that the schema lacks is an error.
pub(crate) fn batch(
    batch: &RecordBatch,
    schema: &SchemaRef,
    missing: Missing,
) -> Result<RecordBatch> {
    let (given, rows) = (batch.schema_ref().fields(), batch.num_rows());
    let columns = fields(given, batch.columns(), schema.fields(), rows, missing)?;
    assemble(schema, columns, rows)
}

/// A batch of arrays that have no names, such as the results of a query's expressions.
#[cfg(feature = "datafusion")]
pub(crate) fn unnamed(
    schema: &SchemaRef,
    columns: Vec<ArrayRef>,
    rows: usize,
) -> Result<RecordBatch> {
    let types = schema.fields().iter().map(|field| field.data_type());
    assemble(schema, arrays(columns, types)?, rows)
}

/// Gives each array the type at its place.
#[cfg(feature = "datafusion")]
pub(crate) fn arrays<'a>(
    columns: Vec<ArrayRef>,
    types: impl IntoIterator<Item = &'a DataType>,
) -> Result<Vec<ArrayRef>> {
    columns.iter().zip(types).map(|(column, to)| array(column, to, Missing::Refuse)).collect()
}

/// The schema with every column able to hold nulls. Whether a computed column can be null is the
/// planner's guess, and not worth failing over.
pub(crate) fn nullable(schema: &Schema) -> SchemaRef {
    let fields = schema.fields().iter().map(|field| field.as_ref().clone().with_nullable(true));
    Arc::new(Schema::new(fields.collect::<Fields>()))
}

fn assemble(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
}

/// The same values as another type, or an error if one of them would change.
pub(crate) fn array(values: &ArrayRef, to: &DataType, missing: Missing) -> Result<ArrayRef> {
    use DataType::*;
    let from = values.data_type();
    if from == to {
        return Ok(values.clone());
    }
    if values.logical_null_count() == values.len() {
        return Ok(new_null_array(to, values.len()));
    }
    if let Some(plain) = encoded_values(from) {
        return array(&cast(values, plain)?, to, missing);
    }
    if let Some(plain) = encoded_values(to) {
        return cast(&array(values, plain, missing)?, to);
    }
    let nulls = values.nulls().cloned();
    if let (Some(given), Some(wanted)) = (list_item(from), list_item(to)) {
        let list = cast(values, &List(given.clone()))?;
        let list = list.as_list::<i32>();
        let items = array(&used_items(list.offsets(), list.values()), wanted.data_type(), missing)?;
        let offsets = OffsetBuffer::from_lengths(list.offsets().lengths());
        return cast(&ListArray::try_new(wanted.clone(), offsets, items, nulls)?, to);
    }
    match (from, to) {
        (Struct(given), Struct(wanted)) => {
            // What lies under a null is no value, and must not be refused as one.
            let children = values.as_struct().flatten().1;
            let children = fields(given, &children, wanted, values.len(), missing)?;
            Ok(Arc::new(StructArray::try_new(wanted.clone(), children, nulls)?))
        }
        // Writers call the two halves of an entry by different names.
        (Map(..), Map(entry, is_sorted)) if let Struct(pair) = entry.data_type() => {
            let map = values.as_map();
            let half = |(half, field): (&ArrayRef, &FieldRef)| {
                array(&used_items(map.offsets(), half), field.data_type(), missing)
            };
            let halves = map.entries().columns().iter().zip(pair).map(half);
            let entries = StructArray::try_new(pair.clone(), halves.collect::<Result<_>>()?, None)?;
            let offsets = OffsetBuffer::from_lengths(map.offsets().lengths());
            Ok(Arc::new(MapArray::try_new(entry.clone(), offsets, entries, nulls, *is_sorted)?))
        }
        // A time with no zone counts as UTC, so a zone is only a label.
        (Timestamp(given, _), Timestamp(wanted, _)) => {
            let plain = relabel(values, Timestamp(*given, None))?;
            relabel(&scalars(&plain, &Timestamp(*wanted, None))?, to.clone())
        }
        _ => scalars(values, to),
    }
}

fn fields(
    given: &Fields,
    values: &[ArrayRef],
    wanted: &Fields,
    rows: usize,
    missing: Missing,
) -> Result<Vec<ArrayRef>> {
    let (mut fitted, mut is_used) = (Vec::with_capacity(wanted.len()), vec![false; given.len()]);
    for (place, field) in wanted.iter().enumerate() {
        let name = field.name();
        let is_in_place = given.get(place).is_some_and(|other| other.name() == name);
        let found = if is_in_place { Some(place) } else { position(given, name) };
        fitted.push(match found.filter(|index| !is_used[*index]) {
            Some(index) => {
                is_used[index] = true;
                array(&values[index], field.data_type(), missing)
                    .map_err(|error| error.context(format_args!("column {name:?}")))?
            }
            None if missing == Missing::Null => new_null_array(field.data_type(), rows),
            None => return Err(Error::bad_config(format!("the column {name:?} is missing"))),
        });
    }
    match is_used.iter().position(|is_used| !is_used) {
        None => Ok(fitted),
        Some(extra) => {
            let name = given[extra].name();
            Err(Error::bad_config(format!("the schema has no column {name:?}")))
        }
    }
}

/// Where the field of this name is: in this very spelling if there is one, else in any letter case.
pub(crate) fn position(fields: &Fields, name: &str) -> Option<usize> {
    fields.iter().position(|field| field.name() == name).or_else(|| {
        let lower = name.to_lowercase();
        fields.iter().position(|field| field.name().to_lowercase() == lower)
    })
}

fn scalars(values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let from = values.data_type();
    let changed = || Error::bad_input(format!("a {from} value cannot be kept as {to}"));
    // Arrow would take the number for a count of some unit, and that converts back without a trace.
    if (from.is_numeric() && to.is_temporal()) || (from.is_temporal() && to.is_numeric()) {
        return Err(changed());
    }
    let converted = cast(values, to).map_err(|_| changed())?;
    if is_exact_cast(from, to) || cast(&converted, from).is_ok_and(|back| back == values.clone()) {
        Ok(converted)
    } else {
        Err(changed())
    }
}

fn relabel(values: &ArrayRef, to: DataType) -> Result<ArrayRef> {
    Ok(make_array(values.to_data().into_builder().data_type(to).build()?))
}

/// Whether [`cast`] between these types keeps each value or fails, whatever the values are.
pub(crate) fn is_exact_cast(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    let scale = |data_type: &DataType| match data_type {
        Decimal32(_, scale) | Decimal64(_, scale) | Decimal128(_, scale) | Decimal256(_, scale) => {
            Some(*scale)
        }
        other => other.is_integer().then_some(0),
    };
    if let (Some(from), Some(to)) = (list_item(from), list_item(to)) {
        return is_exact_cast(from.data_type(), to.data_type());
    }
    match (from, to) {
        _ if from == to => true,
        (Struct(from), Struct(to)) => to.iter().all(|field| {
            position(from, field.name())
                .is_none_or(|index| is_exact_cast(from[index].data_type(), field.data_type()))
        }),
        (Timestamp(from, _), Timestamp(to, _)) => from <= to,
        (Float16 | Float32 | Int8 | Int16 | Int32, Float64) => true,
        _ if let (Some(from), Some(to)) = (scale(from), scale(to)) => from <= to,
        _ => (to.is_string() && !from.is_nested()) || (from.is_binary() && to.is_binary()),
    }
}

/// Arrow's cast, with an error where that would give null. It may still round, so it is for changes
/// of representation and for parsing text. To bring data into a schema, use [`array`].
#[expect(clippy::disallowed_methods)]
pub(crate) fn cast(values: &dyn Array, to: &DataType) -> Result<ArrayRef> {
    let options = CastOptions { safe: false, ..CastOptions::default() };
    Ok(arrow::compute::cast_with_options(values, to, &options)?)
}

fn encoded_values(data_type: &DataType) -> Option<&DataType> {
    match data_type {
        DataType::Dictionary(_, values) => Some(values),
        DataType::RunEndEncoded(_, values) => Some(values.data_type()),
        _ => None,
    }
}

fn list_item(data_type: &DataType) -> Option<&FieldRef> {
    use DataType::*;
    match data_type {
        List(item) | LargeList(item) | ListView(item) | LargeListView(item) => Some(item),
        FixedSizeList(item, _) => Some(item),
        _ => None,
    }
}

/// The items that a slice of lists or maps refers to, out of all that its array holds.
pub(crate) fn used_items(offsets: &OffsetBuffer<i32>, items: &dyn Array) -> ArrayRef {
    let (start, end) = (offsets[0] as usize, offsets[offsets.len() - 1] as usize);
    items.slice(start, end - start)
}

#[cfg(test)]
mod tests {
    use arrow::array::{Float64Array, Int64Array, StringArray, TimestampNanosecondArray};
    use arrow::datatypes::{Field, Int64Type, TimeUnit};

    use super::*;

    fn point(fields: [(&str, i64); 2]) -> ArrayRef {
        let columns =
            fields.map(|(name, v)| (name, Arc::new(Int64Array::from(vec![v])) as ArrayRef));
        Arc::new(StructArray::try_from(columns.to_vec()).unwrap())
    }

    fn list_of(item: &ArrayRef) -> ArrayRef {
        let field = Arc::new(Field::new("item", item.data_type().clone(), true));
        Arc::new(ListArray::new(field, OffsetBuffer::from_lengths([1]), item.clone(), None))
    }

    #[test]
    fn fields_inside_a_list_are_matched_by_name() {
        let wanted = list_of(&point([("lat", 1), ("lon", 2)]));
        let fit = |given| array(&list_of(&point(given)), wanted.data_type(), Missing::Refuse);
        assert_eq!(&fit([("LON", 2), ("lat", 1)]).unwrap(), &wanted);
        assert!(fit([("x", 1), ("y", 2)]).is_err());
    }

    #[test]
    fn a_value_that_would_change_is_refused() {
        let micros = DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()));
        let cases: [(ArrayRef, DataType); 7] = [
            (Arc::new(Float64Array::from(vec![2.5])), DataType::Int64),
            (Arc::new(Float64Array::from(vec![0.125])), DataType::Decimal128(9, 2)),
            (Arc::new(Int64Array::from(vec![(1 << 53) + 1])), DataType::Float64),
            (Arc::new(Int64Array::from(vec![1 << 40])), DataType::Int32),
            (Arc::new(Int64Array::from(vec![1_767_261_600])), micros.clone()),
            (Arc::new(StringArray::from(vec!["007"])), DataType::Int64),
            (Arc::new(TimestampNanosecondArray::from(vec![1])), micros),
        ];
        for (values, to) in cases {
            assert!(array(&values, &to, Missing::Null).is_err(), "{values:?} as {to}");
        }
        let whole: ArrayRef = Arc::new(Float64Array::from(vec![2.0]));
        let fitted = array(&whole, &DataType::Int64, Missing::Null).unwrap();
        assert_eq!(fitted.as_primitive::<Int64Type>().values(), &[2]);
    }
}
