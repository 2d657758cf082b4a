//! Iceberg's partition transforms, and the directories that stand for their values.
//!
//! A commit takes a file's partition from its directory, so each value has a name of its own.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Decimal128Array, Float32Array, Float64Array,
    Int32Array, Int64Array, RecordBatch, StringArray,
};
use arrow::datatypes::{
    DataType, Decimal128Type, Field, FieldRef, Float32Type, Float64Type, Int32Type, Int64Type,
    Schema,
};
use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime};
use chrono_tz::Tz;
use iceberg::spec::{Datum, PrimitiveLiteral, PrimitiveType, Transform, Type};
use iceberg::transform::create_transform_function;

use super::{HiddenPartitions, Level, NULL_VALUE, escape, hive, parse_value};
use crate::dictionary::Codes;
use crate::options::column_index;
use crate::{Error, ErrorKind, Result, fit, sql_type};

/// The folder of a table's data files.
pub(crate) const DATA: &str = "data";

/// One partition field: a transform of a column.
#[derive(Debug, Clone)]
pub(crate) struct Term {
    pub source: FieldRef,
    pub transform: Transform,
}

/// Iceberg's type for a stored type that is not nested.
pub(crate) fn primitive_type(data_type: &DataType) -> Option<PrimitiveType> {
    Some(match data_type {
        DataType::Boolean => PrimitiveType::Boolean,
        DataType::Int8 | DataType::Int16 | DataType::Int32 => PrimitiveType::Int,
        DataType::Int64 => PrimitiveType::Long,
        DataType::Float32 => PrimitiveType::Float,
        DataType::Float64 => PrimitiveType::Double,
        DataType::Decimal128(digits, scale) => PrimitiveType::Decimal {
            precision: (*digits).into(),
            scale: u32::try_from(*scale).ok()?,
        },
        DataType::Date32 => PrimitiveType::Date,
        DataType::Timestamp(_, None) => PrimitiveType::Timestamp,
        DataType::Timestamp(_, Some(_)) => PrimitiveType::Timestamptz,
        DataType::Utf8 => PrimitiveType::String,
        DataType::Binary => PrimitiveType::Binary,
        _ => return None,
    })
}

fn refused(error: iceberg::Error) -> Error {
    Error::wrap(ErrorKind::BadInput, error)
}

/// What gives the rows of an array that are not null as Iceberg's values.
pub(crate) fn datums(array: &ArrayRef) -> Result<Box<dyn Fn(usize) -> Result<Datum>>> {
    let unfit =
        || Error::bad_config(format!("Iceberg has no {}", sql_type::name(array.data_type())));
    let kind = primitive_type(array.data_type()).ok_or_else(unfit)?;
    macro_rules! each {
        ($values:expr, $make:expr) => {{
            let values = $values.clone();
            Box::new(move |row| Ok($make(values.value(row))))
        }};
    }
    let (int, long) =
        (|| fit::cast(array, &DataType::Int32), || fit::cast(array, &DataType::Int64));
    Ok(match kind {
        PrimitiveType::Boolean => each!(array.as_boolean(), Datum::bool),
        PrimitiveType::Int => each!(int()?.as_primitive::<Int32Type>(), Datum::int),
        PrimitiveType::Date => each!(int()?.as_primitive::<Int32Type>(), Datum::date),
        PrimitiveType::Long => each!(array.as_primitive::<Int64Type>(), Datum::long),
        PrimitiveType::Timestamp => {
            each!(long()?.as_primitive::<Int64Type>(), Datum::timestamp_micros)
        }
        PrimitiveType::Timestamptz => {
            each!(long()?.as_primitive::<Int64Type>(), Datum::timestamptz_micros)
        }
        PrimitiveType::Float => each!(array.as_primitive::<Float32Type>(), Datum::float),
        PrimitiveType::Double => each!(array.as_primitive::<Float64Type>(), Datum::double),
        PrimitiveType::String => each!(array.as_string::<i32>(), Datum::string),
        PrimitiveType::Binary => {
            each!(array.as_binary::<i32>(), |bytes: &[u8]| Datum::binary(bytes.to_vec()))
        }
        _ => {
            let values = array.as_primitive::<Decimal128Type>().clone();
            Box::new(move |row| {
                Datum::try_from_bytes(&values.value(row).to_be_bytes(), kind.clone())
                    .map_err(refused)
            })
        }
    })
}

impl Term {
    /// Reads `--partition-by`, which has been split at every comma.
    pub fn parse_all(words: &[String], schema: &Schema) -> Result<Vec<Self>> {
        let (mut terms, mut words) = (Vec::<Self>::new(), words.iter());
        while let Some(word) = words.next() {
            let mut text = word.clone();
            if column_index(schema, word).is_err()
                && word.contains('(')
                && !word.trim_end().ends_with(')')
            {
                text = format!("{word},{}", words.next().map_or("", String::as_str));
            }
            let term = Self::parse(text.trim(), schema)
                .map_err(|error| error.context("--partition-by"))?;
            let (label, is_time) =
                (term.label(), |term: &Self| term.transform.dedup_name() == "time");
            let is_repeated = terms.iter().any(|other| {
                other.label() == label
                    || (other.source == term.source && is_time(other) && is_time(&term))
            });
            if is_repeated
                || (term.transform != Transform::Identity && column_index(schema, &label).is_ok())
            {
                return Err(Error::bad_config(format!(
                    "--partition-by: {text} is there twice, or a column is named {label:?}"
                ))
                .with_help("give each partition once, and one unit of time for each column"));
            }
            terms.push(term);
        }
        Ok(terms)
    }

    fn parse(text: &str, schema: &Schema) -> Result<Self> {
        let call = text.strip_suffix(')').and_then(|call| call.split_once('('));
        let (transform, column) = match call.filter(|_| column_index(schema, text).is_err()) {
            None => (Some(Transform::Identity), text),
            Some((name, arguments)) => {
                let (width, column) = arguments.split_once(',').unwrap_or(("", arguments));
                let width =
                    width.trim().parse().ok().filter(|width| (1..=i32::MAX as u32).contains(width));
                match name.trim().to_lowercase().trim_end_matches('s') {
                    "year" => (Some(Transform::Year), arguments),
                    "month" => (Some(Transform::Month), arguments),
                    "day" => (Some(Transform::Day), arguments),
                    "hour" => (Some(Transform::Hour), arguments),
                    "bucket" => (width.map(Transform::Bucket), column),
                    "truncate" => (width.map(Transform::Truncate), column),
                    _ => (None, column),
                }
            }
        };
        let transform = transform.ok_or_else(|| {
            Error::bad_config(format!("{text:?} is no transform")).with_help(
                "give a column, year(c), month(c), day(c), hour(c), bucket(N,c) or truncate(N,c)",
            )
        })?;
        Self::new(schema.fields()[column_index(schema, column)?].clone(), transform)
    }

    pub fn new(source: FieldRef, transform: Transform) -> Result<Self> {
        let result = primitive_type(source.data_type())
            .and_then(|kind| transform.result_type(&Type::Primitive(kind)).ok());
        let term = Self { source, transform };
        if result.is_none_or(|result| result == Type::Primitive(PrimitiveType::Binary)) {
            let problem = format!(
                "{} cannot partition a {}",
                term.text(),
                sql_type::name(term.source.data_type())
            );
            return Err(Error::bad_config(problem)
                .with_help("choose another transform, or convert the column in --sql"));
        }
        Ok(term)
    }

    /// In the words of `--partition-by`.
    pub fn text(&self) -> String {
        let name = self.source.name();
        match self.transform {
            Transform::Identity => name.clone(),
            Transform::Bucket(count) => format!("bucket({count},{name})"),
            Transform::Truncate(width) => format!("truncate({width},{name})"),
            unit => format!("{unit}({name})"),
        }
    }

    /// The name of its directories, and of its field in a new table.
    pub fn label(&self) -> String {
        let name = self.source.name();
        match self.transform {
            Transform::Identity => name.clone(),
            Transform::Bucket(count) => format!("{name}_bucket_{count}"),
            Transform::Truncate(width) => format!("{name}_trunc_{width}"),
            unit => format!("{name}_{unit}"),
        }
    }

    /// Its directories as a column. A year is a number, and a month or an hour is text like `2027-01-02-13`.
    pub fn field(&self) -> FieldRef {
        let data_type = match self.transform {
            Transform::Bucket(_) | Transform::Year => DataType::Int32,
            Transform::Day => DataType::Date32,
            Transform::Month | Transform::Hour => DataType::Utf8,
            _ => self.source.data_type().clone(),
        };
        Arc::new(Field::new(self.label(), data_type, true))
    }

    /// The directory of a partition value.
    pub fn directory(
        &self,
        value: Option<&PrimitiveLiteral>,
        escapes_last_dot: bool,
    ) -> Result<String> {
        use PrimitiveLiteral::*;
        let field = self.field();
        let out_of_range = || Error::bad_input(format!("{} is out of range", self.text()));
        let text = |text: std::string::String| Arc::new(StringArray::from(vec![text])) as ArrayRef;
        let array: ArrayRef = match (value, self.transform) {
            (None, _) => return Ok(format!("{}={NULL_VALUE}", escape(field.name()))),
            (Some(String(value)), _) if value.is_empty() => {
                return Ok(format!("{}=", escape(field.name())));
            }
            (Some(Int(years)), Transform::Year) => {
                Arc::new(Int32Array::from(vec![years.saturating_add(1970)]))
            }
            (Some(Int(months)), Transform::Month) => text(format!(
                "{:04}-{:02}",
                1970 + months.div_euclid(12),
                months.rem_euclid(12) + 1
            )),
            (Some(Int(hours)), Transform::Hour) => {
                let time = DateTime::from_timestamp(i64::from(*hours) * 3600, 0)
                    .ok_or_else(out_of_range)?;
                text(time.format("%F-%H").to_string())
            }
            (Some(Boolean(value)), _) => Arc::new(BooleanArray::from(vec![*value])),
            (Some(Int(value)), _) => Arc::new(Int32Array::from(vec![*value])),
            (Some(Long(value)), _) => Arc::new(Int64Array::from(vec![*value])),
            (Some(Float(value)), _) => Arc::new(Float32Array::from(vec![value.0])),
            (Some(Double(value)), _) => Arc::new(Float64Array::from(vec![value.0])),
            (Some(Int128(value)), _) => Arc::new(
                Decimal128Array::from(vec![*value]).with_data_type(field.data_type().clone()),
            ),
            (Some(String(value)), _) => text(value.clone()),
            _ => return Err(out_of_range()),
        };
        let array = fit::cast(&array, field.data_type())?;
        Ok(hive::level(field.name(), &array, Tz::UTC, escapes_last_dot)?.names.remove(0))
    }

    /// The partition value for what follows the `=` of a directory.
    pub fn value(&self, text: &str) -> Result<Option<PrimitiveLiteral>> {
        let array = parse_value(text, self.field().data_type(), None)?;
        if array.is_null(0) {
            return Ok(None);
        }
        let unknown = || Error::corrupt(format!("{text:?} is no value of {}", self.text()));
        Ok(Some(match (self.transform, datums(&array)?(0)?.literal().clone()) {
            (Transform::Year, PrimitiveLiteral::Int(year)) => PrimitiveLiteral::Int(year - 1970),
            (Transform::Month, _) => {
                let (year, month) = text.rsplit_once('-').ok_or_else(unknown)?;
                let first = year
                    .parse()
                    .ok()
                    .zip(month.parse().ok())
                    .and_then(|(year, month)| NaiveDate::from_ymd_opt(year, month, 1));
                PrimitiveLiteral::Int(
                    first
                        .map(|day| (day.year() - 1970) * 12 + day.month0() as i32)
                        .ok_or_else(unknown)?,
                )
            }
            (Transform::Hour, _) => {
                let time = NaiveDateTime::parse_from_str(&format!("{text}:00"), "%F-%H:%M")
                    .map_err(|_| unknown())?;
                PrimitiveLiteral::Int((time.and_utc().timestamp() / 3600) as i32)
            }
            (_, value) => value,
        }))
    }

    fn level(&self, batch: &RecordBatch, escapes_last_dot: bool) -> Result<Level> {
        // Text waits for the encoder as bytes.
        let column = fit::cast(&batch[self.source.name().as_str()], self.source.data_type())?;
        let (datum, function) =
            (datums(&column)?, create_transform_function(&self.transform).map_err(refused)?);
        let value = |row: usize| -> Result<Option<PrimitiveLiteral>> {
            if column.is_null(row) {
                return Ok(None);
            }
            let datum = datum(row)?;
            if self.transform == Transform::Identity {
                return Ok(Some(datum.literal().clone()));
            }
            Ok(function
                .transform_literal(&datum)
                .map_err(refused)?
                .map(|result| result.literal().clone()))
        };
        let codes = if self.transform == Transform::Identity {
            hive::codes(&column)?
        } else {
            let (mut codes, mut known) = (Codes::default(), foldhash::HashMap::default());
            for row in 0..column.len() {
                let code = known.entry(value(row)?).or_insert_with(|| {
                    codes.firsts.push(row as u32);
                    codes.firsts.len() as u32 - 1
                });
                codes.rows.push(*code);
            }
            codes
        };
        let name = |first: &u32| self.directory(value(*first as usize)?.as_ref(), escapes_last_dot);
        Ok(Level { names: codes.firsts.iter().map(name).collect::<Result<_>>()?, codes })
    }
}

impl HiddenPartitions for Vec<Term> {
    fn terms(&self) -> Vec<String> {
        self.iter().map(Term::text).collect()
    }

    fn fields(&self) -> Vec<FieldRef> {
        self.iter().map(Term::field).collect()
    }

    fn levels(&self, batch: &RecordBatch, escapes_last_dot: bool) -> Result<Vec<Level>> {
        let mut levels = self
            .iter()
            .map(|term| term.level(batch, escapes_last_dot))
            .collect::<Result<Vec<_>>>()?;
        if levels.is_empty() {
            levels.push(Level {
                codes: Codes { rows: vec![0; batch.num_rows()], firsts: vec![0] },
                names: vec![String::new()],
            });
        }
        for name in &mut levels[0].names {
            *name = crate::store::join(DATA, name);
        }
        Ok(levels)
    }
}
