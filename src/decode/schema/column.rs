//! Columns and their types, in the form that checkpoints keep.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, TimeUnit};
use serde::{Deserialize, Serialize};

use crate::decode::values::time::Order;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kind {
    /// No value has been seen. It is stored as text.
    #[default]
    Unknown,
    Text,
    Boolean,
    /// With this many bits.
    Integer(u8),
    Float,
    Double,
    /// With this precision and scale.
    Decimal(u8, u8),
    Date,
    Timestamp {
        nanos: bool,
        utc: bool,
    },
    List(Box<Column>),
    Struct(Vec<Column>),
    Map(Box<[Column; 2]>),
    /// A type that only Parquet input has, as Arrow prints it.
    Arrow(String),
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Column {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: Kind,
    /// Whether the user gave the type. Then `007` is 7, and a double may round.
    #[serde(default)]
    pub declared: bool,
    #[serde(default)]
    pub date_order: Option<Order>,
    /// Whether it first came from the name of a folder, and not from a file's content.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub from_folder: bool,
    #[serde(skip)]
    pub seen: Seen,
}

/// What inference remembers of a column's values.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Seen {
    /// The most digits before and after the point.
    pub width: (usize, usize),
    pub has_number: bool,
    /// Whether there was a `NaN` or an infinity.
    pub special_float: bool,
    /// Whether there was a whole number that a double would change.
    pub long_integer: bool,
    /// Whether there was a date that nanoseconds cannot reach.
    pub far_date: bool,
    /// A date that could be read two ways, and its place.
    pub ambiguous_date: Option<(String, String)>,
    /// The first value, if it was text, until the second has been seen.
    pub first_text: Option<String>,
    /// Why the column is text, if the user may not expect that.
    pub text_because: Option<String>,
}

impl Column {
    pub fn new(name: impl Into<String>, kind: Kind) -> Self {
        Self { name: name.into(), kind, ..Self::default() }
    }

    pub fn field(&self) -> Field {
        Field::new(&self.name, self.kind.data_type(), true)
    }

    /// The columns that are directly inside this one.
    pub fn children(&self) -> &[Self] {
        match &self.kind {
            Kind::List(item) => std::slice::from_ref(item),
            Kind::Struct(fields) => fields,
            Kind::Map(entry) => &**entry,
            _ => &[],
        }
    }

    /// Calls `visit` on this column and on all that are inside it.
    pub fn walk(&mut self, visit: &mut impl FnMut(&mut Self)) {
        visit(self);
        let children: &mut [Self] = match &mut self.kind {
            Kind::List(item) => std::slice::from_mut(item),
            Kind::Struct(fields) => fields,
            Kind::Map(entry) => &mut **entry,
            _ => &mut [],
        };
        children.iter_mut().for_each(|child| child.walk(visit));
    }
}

impl Kind {
    /// Whether its values are taken apart into other columns.
    pub fn is_nested(&self) -> bool {
        match self {
            Self::Struct(fields) => !fields.is_empty(),
            other => matches!(other, Self::List(_) | Self::Map(_)),
        }
    }

    pub fn data_type(&self) -> DataType {
        match self {
            Self::Unknown | Self::Text => DataType::Utf8,
            // Parquet cannot store a struct with no fields.
            Self::Struct(fields) if fields.is_empty() => DataType::Utf8,
            Self::Boolean => DataType::Boolean,
            Self::Integer(8) => DataType::Int8,
            Self::Integer(16) => DataType::Int16,
            Self::Integer(32) => DataType::Int32,
            Self::Integer(_) => DataType::Int64,
            Self::Float => DataType::Float32,
            Self::Double => DataType::Float64,
            Self::Decimal(precision, scale) => DataType::Decimal128(*precision, *scale as i8),
            Self::Date => DataType::Date32,
            Self::Timestamp { nanos, utc } => {
                let unit = if *nanos { TimeUnit::Nanosecond } else { TimeUnit::Microsecond };
                DataType::Timestamp(unit, utc.then(|| "UTC".into()))
            }
            Self::List(item) => DataType::List(item.field().into()),
            Self::Struct(fields) => DataType::Struct(fields.iter().map(Column::field).collect()),
            Self::Map(entry) => {
                let pair =
                    Fields::from(vec![entry[0].field().with_nullable(false), entry[1].field()]);
                DataType::Map(Arc::new(Field::new("entries", DataType::Struct(pair), false)), false)
            }
            Self::Arrow(name) => name.parse().unwrap_or(DataType::Null),
        }
    }

    /// The kind that holds a Parquet column of this type.
    pub fn of(data_type: &DataType) -> Self {
        use DataType::*;
        let column = |name: &str, field: &Field| Column::new(name, Self::of(field.data_type()));
        match data_type {
            Null => Self::Unknown,
            Utf8 | LargeUtf8 | Utf8View => Self::Text,
            Boolean => Self::Boolean,
            Int8 => Self::Integer(8),
            Int16 | UInt8 => Self::Integer(16),
            Int32 | UInt16 => Self::Integer(32),
            Int64 | UInt32 => Self::Integer(64),
            UInt64 => Self::Decimal(20, 0),
            Float16 | Float32 => Self::Float,
            Float64 => Self::Double,
            Decimal32(p, s) | Decimal64(p, s) | Decimal128(p, s) if *s >= 0 => {
                Self::Decimal(*p, *s as u8)
            }
            Date32 => Self::Date,
            Timestamp(unit, zone) => {
                Self::Timestamp { nanos: *unit == TimeUnit::Nanosecond, utc: zone.is_some() }
            }
            List(item) | LargeList(item) | FixedSizeList(item, _) => {
                Self::List(column("item", item).into())
            }
            Struct(fields) => Self::Struct(fields.iter().map(|f| column(f.name(), f)).collect()),
            Map(entries, _) if let Struct(pair) = entries.data_type() => {
                Self::Map([column("key", &pair[0]), column("value", &pair[1])].into())
            }
            Dictionary(_, values) => Self::of(values),
            other => Self::Arrow(other.to_string()),
        }
    }
}

/// As a message names it.
impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unknown => f.write_str("null, as the rows before were"),
            Self::List(_) => f.write_str("ARRAY"),
            Self::Struct(_) => f.write_str("STRUCT"),
            Self::Map(_) => f.write_str("MAP"),
            _ => f.write_str(&crate::sql_type::name(&self.data_type())),
        }
    }
}

/// Whether two names are equal in any letter case.
pub(crate) fn is_same_name(one: &str, other: &str) -> bool {
    match one.is_ascii() && other.is_ascii() {
        true => one.eq_ignore_ascii_case(other),
        false => one.to_lowercase() == other.to_lowercase(),
    }
}

/// Finds columns by name: exactly, else in any letter case.
#[derive(Debug, Clone, Default)]
pub(crate) struct ColumnIndex {
    exact: hashbrown::HashMap<Vec<u8>, usize>,
    folded: hashbrown::HashMap<String, usize>,
}

impl ColumnIndex {
    pub fn new(columns: &[Column]) -> Self {
        let mut names = Self::default();
        columns.iter().for_each(|column| names.push(&column.name));
        names
    }

    pub fn push(&mut self, name: &str) {
        let index = self.exact.len();
        self.exact.insert(name.into(), index);
        self.folded.entry(name.to_lowercase()).or_insert(index);
    }

    pub fn exact(&self, name: &[u8]) -> Option<usize> {
        self.exact.get(name).copied()
    }

    pub fn find(&self, name: &[u8]) -> Option<usize> {
        let folded = || self.folded.get(&str::from_utf8(name).ok()?.to_lowercase()).copied();
        self.exact(name).or_else(folded)
    }

    /// The column of each name of a header. No column is given twice.
    pub fn assign(&self, header: &[String]) -> Vec<Option<usize>> {
        let mut taken = vec![false; self.exact.len()];
        let mut take = |index: &usize| !std::mem::replace(&mut taken[*index], true);
        let mut found: Vec<_> =
            header.iter().map(|name| self.exact(name.as_bytes()).filter(&mut take)).collect();
        for (name, found) in header.iter().zip(&mut found) {
            *found = found.or_else(|| self.find(name.as_bytes()).filter(&mut take));
        }
        found
    }
}
