//! Which Arrow type stores which, and the checked conversion of the values.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, FixedSizeBinaryArray, ListArray, MapArray, StructArray,
};
use arrow::buffer::{Buffer, OffsetBuffer};
use arrow::datatypes::{
    DataType, Decimal128Type, Field, FieldRef, Fields, Int64Type, Schema, SchemaRef, TimeUnit,
};

use crate::clock::per_second;
use crate::fit::{cast, used_items};
use crate::format::check_names;
use crate::{Error, Result};

const INT96: DataType = DataType::FixedSizeBinary(12);
const JULIAN_DAY_OF_1970: i64 = 2_440_588;

#[derive(Debug, Clone, Copy)]
pub(super) struct Types {
    /// The unit that the user chose, which allows finer digits to be cut.
    pub unit: Option<TimeUnit>,
}

impl Types {
    /// The stored schema. Every column is nullable, so that parts of one table always agree.
    pub fn schema(self, input: &Schema, int96: bool) -> Result<SchemaRef> {
        Ok(Arc::new(Schema::new(self.fields(input.fields(), int96)?)))
    }

    /// The same schema with bytes for the text that the encoder in this folder will write.
    pub fn text_as_bytes(schema: &Schema) -> SchemaRef {
        fn as_bytes(field: &FieldRef) -> FieldRef {
            let data_type = match field.data_type() {
                other if !super::chunk::takes(other) => return field.clone(),
                DataType::Utf8 => DataType::Binary,
                DataType::List(item) => DataType::List(as_bytes(item)),
                DataType::Struct(fields) => DataType::Struct(fields.iter().map(as_bytes).collect()),
                other => other.clone(),
            };
            Arc::new(Field::new(field.name(), data_type, true))
        }
        Arc::new(Schema::new(schema.fields().iter().map(as_bytes).collect::<Fields>()))
    }

    fn fields(self, fields: &Fields, int96: bool) -> Result<Fields> {
        check_names(fields)?;
        let stored = |field: &FieldRef| {
            let stored = self.stored(field.data_type(), int96);
            let stored =
                stored.map_err(|e| e.context(format_args!("column {:?}", field.name())))?;
            Ok(Field::new(field.name(), stored, true))
        };
        fields.iter().map(stored).collect()
    }

    fn stored(self, data_type: &DataType, int96: bool) -> Result<DataType> {
        use DataType::*;
        let child = |name: &str, field: &Field, nullable: bool| {
            Ok::<_, Error>(Field::new(name, self.stored(field.data_type(), int96)?, nullable))
        };
        let refuse = |instead: &str| {
            Err(Error::bad_config(format!("Spark and Hive cannot read a {data_type} from Parquet"))
                .with_help(format!("convert it with --sql, as in: CAST(x AS {instead})")))
        };
        Ok(match data_type {
            Boolean | Int8 | Int16 | Int32 | Int64 | Float32 | Float64 | Date32 => {
                data_type.clone()
            }
            // Hive and Trino read a large unsigned value as a negative one.
            UInt8 => Int16,
            UInt16 => Int32,
            UInt32 | UInt64 => Int64,
            Float16 => Float32,
            Date64 => Date32,
            Null | Utf8 | LargeUtf8 | Utf8View => Utf8,
            Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => Binary,
            Timestamp(..) if int96 => INT96,
            Timestamp(_, zone) => Timestamp(self.unit(), zone.as_ref().map(|_| "UTC".into())),
            Decimal32(digits, scale)
            | Decimal64(digits, scale)
            | Decimal128(digits, scale)
            | Decimal256(digits, scale) => match i16::from(*digits) - i16::from(*scale).min(0) {
                digits @ ..=38 => Decimal128(digits as u8, (*scale).max(0)),
                _ => return refuse("DECIMAL(38, 9)"),
            },
            Dictionary(_, values) => self.stored(values, int96)?,
            RunEndEncoded(_, values) => self.stored(values.data_type(), int96)?,
            List(item)
            | LargeList(item)
            | ListView(item)
            | LargeListView(item)
            | FixedSizeList(item, _) => List(child("element", item, true)?.into()),
            Struct(fields) if !fields.is_empty() => Struct(self.fields(fields, int96)?),
            Map(entries, _) => match entries.data_type() {
                Struct(pair) if pair.len() == 2 => {
                    let pair =
                        vec![child("key", &pair[0], false)?, child("value", &pair[1], true)?];
                    Map(Field::new("key_value", Struct(pair.into()), false).into(), false)
                }
                _ => return refuse("VARCHAR"),
            },
            Duration(_) => return refuse("BIGINT"),
            _ => return refuse("VARCHAR"),
        })
    }

    fn unit(self) -> TimeUnit {
        self.unit.unwrap_or(TimeUnit::Microsecond)
    }

    /// Converts values to their stored type, or says which one that would change.
    pub fn convert(self, array: &ArrayRef, stored: &DataType) -> Result<ArrayRef> {
        use DataType::*;
        match (array.data_type(), stored) {
            (Dictionary(_, values), _) => self.convert(&cast(array, values)?, stored),
            (RunEndEncoded(_, values), _) => {
                self.convert(&cast(array, values.data_type())?, stored)
            }
            (Utf8, Binary) => Ok(Arc::new(BinaryArray::from(array.as_string::<i32>().clone()))),
            (LargeUtf8 | Utf8View, Binary) => self.convert(&cast(array, &Utf8)?, stored),
            (Timestamp(unit, _), _) => self.timestamps(array, *unit, stored),
            (Date64, _) => {
                let days = divide(array, 86_400_000, false).map_err(|_| {
                    Error::bad_input("a date has a time of day")
                        .with_help("keep it with CAST(x AS TIMESTAMP)")
                })?;
                cast(&cast(&days, &Int32)?, stored)
            }
            (_, Decimal128(digits, _)) => {
                // Only as many bytes are stored as the precision needs.
                let decimals = cast(array, stored)?;
                decimals.as_primitive::<Decimal128Type>().validate_decimal_precision(*digits)?;
                Ok(decimals)
            }
            (UInt64, _) => cast(array, stored).map_err(|error| {
                error.with_help("keep such values with --sql, as in: CAST(x AS DECIMAL(20, 0))")
            }),
            (
                LargeList(item) | ListView(item) | LargeListView(item) | FixedSizeList(item, _),
                _,
            ) => self.convert(&cast(array, &List(item.clone()))?, stored),
            (List(_), List(item)) => {
                let list = array.as_list::<i32>();
                let (offsets, items) = self.items(list.offsets(), list.values(), item)?;
                Ok(Arc::new(ListArray::try_new(
                    item.clone(),
                    offsets,
                    items,
                    list.nulls().cloned(),
                )?))
            }
            (Map(..), Map(entry, _)) => {
                let map = array.as_map();
                let (offsets, entries) = self.items(map.offsets(), map.entries(), entry)?;
                let (entries, nulls) = (entries.as_struct().clone(), map.nulls().cloned());
                Ok(Arc::new(MapArray::try_new(entry.clone(), offsets, entries, nulls, false)?))
            }
            (Struct(_), Struct(fields)) => {
                // What lies under a null is no value, and must not be refused as one.
                let columns = array.as_struct().flatten().1;
                let columns =
                    columns.iter().zip(fields).map(|(c, f)| self.convert(c, f.data_type()));
                let (columns, nulls) = (columns.collect::<Result<_>>()?, array.nulls().cloned());
                Ok(Arc::new(StructArray::try_new(fields.clone(), columns, nulls)?))
            }
            (given, _) if given == stored => Ok(array.clone()),
            _ => cast(array, stored),
        }
    }

    /// Converts only the items that a slice of lists refers to.
    fn items(
        self,
        offsets: &OffsetBuffer<i32>,
        items: &dyn Array,
        stored: &Field,
    ) -> Result<(OffsetBuffer<i32>, ArrayRef)> {
        let items = self.convert(&used_items(offsets, items), stored.data_type())?;
        Ok((OffsetBuffer::from_lengths(offsets.lengths()), items))
    }

    fn timestamps(self, array: &ArrayRef, unit: TimeUnit, stored: &DataType) -> Result<ArrayRef> {
        let (from, to) = (per_second(unit), per_second(self.unit()));
        let ticks = if from > to {
            divide(array, from / to, self.unit.is_some()).map_err(|_| {
                Error::bad_input("a timestamp has nanoseconds, which microseconds cannot hold")
                    .with_help("--timestamp-unit ns keeps them, though Spark cannot read that; --timestamp-unit us cuts them")
            })?
        } else if from < to {
            let ticks = cast(array, &DataType::Int64)?;
            Arc::new(ticks.as_primitive::<Int64Type>().try_unary::<_, Int64Type, _>(|ticks| {
                ticks.checked_mul(to / from).ok_or_else(|| {
                    Error::bad_input("a timestamp is too far from 1970 for its unit")
                        .with_help("choose a coarser --timestamp-unit")
                })
            })?)
        } else {
            cast(array, &DataType::Int64)?
        };
        if *stored != INT96 {
            return cast(&ticks, stored);
        }
        let mut bytes = Vec::with_capacity(ticks.len() * 12);
        for ticks in ticks.as_primitive::<Int64Type>() {
            let (ticks, per_day) = (ticks.unwrap_or_default(), 86_400 * to);
            let day = i32::try_from(ticks.div_euclid(per_day) + JULIAN_DAY_OF_1970).ok();
            let day = day.filter(|day| *day >= 0);
            let day = day.ok_or_else(|| Error::bad_input("a timestamp is out of INT96's range"))?;
            bytes.extend((ticks.rem_euclid(per_day) * (1_000_000_000 / to)).to_le_bytes());
            bytes.extend(day.to_le_bytes());
        }
        Ok(Arc::new(FixedSizeBinaryArray::try_new(
            12,
            Buffer::from(bytes),
            ticks.nulls().cloned(),
        )?))
    }
}

/// Divides ticks, rounding toward the past if `may_cut`, and else failing on a remainder.
fn divide(array: &ArrayRef, by: i64, may_cut: bool) -> Result<ArrayRef, ()> {
    let ticks = cast(array, &DataType::Int64).map_err(drop)?;
    let divide = |ticks: i64| (may_cut || ticks % by == 0).then(|| ticks.div_euclid(by)).ok_or(());
    Ok(Arc::new(ticks.as_primitive::<Int64Type>().try_unary::<_, Int64Type, _>(divide)?))
}
