//! An output in Hive's terms. The DDL and the metastore both start from this.

use arrow::datatypes::{DataType, Schema};

use super::{Storage, TableLayout};
use crate::{Error, Result};

const TEXT_INPUT: &str = "org.apache.hadoop.mapred.TextInputFormat";
const TEXT_OUTPUT: &str = "org.apache.hadoop.hive.ql.io.HiveIgnoreKeyTextOutputFormat";
const MAX_DECIMAL_DIGITS: u8 = 38;

/// `DB.NAME`, or just `NAME`.
#[derive(Debug, Clone)]
pub(super) struct TableName {
    pub database: Option<String>,
    pub table: String,
}

impl TableName {
    pub fn parse(text: &str) -> Result<Self> {
        let names: Vec<_> = text.split('.').map(|name| name.trim().trim_matches('`')).collect();
        match names[..] {
            [table] if !table.is_empty() => Ok(Self { database: None, table: table.into() }),
            [database, table] if !database.is_empty() && !table.is_empty() => {
                Ok(Self { database: Some(database.into()), table: table.into() })
            }
            _ => Err(Error::bad_config(format!("{text:?} is not a table's name"))
                .with_help("write it as DATABASE.TABLE or TABLE")),
        }
    }
}

#[derive(Debug)]
pub(super) enum HiveType {
    Plain(&'static str),
    Decimal(u8, u8),
    Array(Box<Self>),
    Map(Box<Self>, Box<Self>),
    Struct(Vec<HiveColumn>),
}

#[derive(Debug)]
pub(super) struct HiveColumn {
    pub name: String,
    pub kind: HiveType,
}

const STRING: HiveType = HiveType::Plain("string");

impl HiveType {
    /// With `is_text`, a value that Hive would not parse from our spelling is declared a string,
    /// because Hive reads what it cannot parse as null.
    fn of(data_type: &DataType, is_text: bool) -> Result<Self, String> {
        use DataType::*;
        let inner = |data_type| Self::of(data_type, is_text).map(Box::new);
        Ok(match data_type {
            Boolean => Self::Plain("boolean"),
            Int8 => Self::Plain("tinyint"),
            Int16 | UInt8 => Self::Plain("smallint"),
            Int32 | UInt16 => Self::Plain("int"),
            Int64 | UInt32 => Self::Plain("bigint"),
            UInt64 => Self::Decimal(20, 0),
            Float16 | Float32 => Self::Plain("float"),
            Float64 => Self::Plain("double"),
            Decimal32(digits, scale @ 0..)
            | Decimal64(digits, scale @ 0..)
            | Decimal128(digits, scale @ 0..)
            | Decimal256(digits, scale @ 0..)
                if *digits <= MAX_DECIMAL_DIGITS =>
            {
                Self::Decimal(*digits, scale.unsigned_abs())
            }
            Utf8 | LargeUtf8 | Utf8View | Null => STRING,
            Date32 => Self::Plain("date"),
            Dictionary(_, values) => Self::of(values, is_text)?,
            RunEndEncoded(_, values) => Self::of(values.data_type(), is_text)?,
            List(item)
            | LargeList(item)
            | ListView(item)
            | LargeListView(item)
            | FixedSizeList(item, _) => Self::Array(inner(item.data_type())?),
            Map(entries, _) => match entries.data_type() {
                Struct(pair) if pair.len() == 2 => {
                    Self::Map(inner(pair[0].data_type())?, inner(pair[1].data_type())?)
                }
                other => return Err(other.to_string()),
            },
            Struct(fields) => Self::Struct(
                fields
                    .iter()
                    .map(|field| {
                        let kind = Self::of(field.data_type(), is_text)?;
                        Ok(HiveColumn { name: field.name().clone(), kind })
                    })
                    .collect::<Result<_, String>>()?,
            ),
            _ if is_text => STRING,
            Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => Self::Plain("binary"),
            Date64 => Self::Plain("date"),
            Timestamp(..) => Self::Plain("timestamp"),
            other => return Err(other.to_string()),
        })
    }

    /// Hive's spelling, with `name` to write the names of a struct's fields.
    pub fn format(&self, name: fn(&str) -> Result<String>) -> Result<String> {
        Ok(match self {
            Self::Plain(word) => (*word).into(),
            Self::Decimal(digits, scale) => format!("decimal({digits},{scale})"),
            Self::Array(item) => format!("array<{}>", item.format(name)?),
            Self::Map(key, value) => format!("map<{},{}>", key.format(name)?, value.format(name)?),
            Self::Struct(fields) => {
                let format =
                    |f: &HiveColumn| Ok(format!("{}:{}", name(&f.name)?, f.kind.format(name)?));
                let fields = fields.iter().map(format).collect::<Result<Vec<_>>>()?;
                format!("struct<{}>", fields.join(","))
            }
        })
    }
}

pub(super) type Properties = Vec<(&'static str, String)>;

#[derive(Debug)]
pub(super) struct HiveTable {
    pub columns: Vec<HiveColumn>,
    pub partition_columns: Vec<HiveColumn>,
    pub serde: &'static str,
    pub serde_properties: Properties,
    pub input_format: &'static str,
    pub output_format: &'static str,
    pub properties: Properties,
}

impl HiveTable {
    pub fn of(layout: &TableLayout) -> Result<Self> {
        let is_text = layout.storage != Storage::Parquet;
        let mut table = Self {
            columns: columns(&layout.columns, |data_type| HiveType::of(data_type, is_text))?,
            // Any value can be read from a directory's name as a string.
            partition_columns: columns(&layout.partition_columns, |data_type| {
                Ok(HiveType::of(data_type, false).unwrap_or(STRING))
            })?,
            serde: "org.apache.hadoop.hive.serde2.lazy.LazySimpleSerDe",
            serde_properties: Vec::new(),
            input_format: TEXT_INPUT,
            output_format: TEXT_OUTPUT,
            properties: Vec::new(),
        };
        match &layout.storage {
            Storage::Parquet => {
                table.serde = "org.apache.hadoop.hive.ql.io.parquet.serde.ParquetHiveSerDe";
                table.input_format =
                    "org.apache.hadoop.hive.ql.io.parquet.MapredParquetInputFormat";
                table.output_format =
                    "org.apache.hadoop.hive.ql.io.parquet.MapredParquetOutputFormat";
            }
            Storage::Csv { delimiter, quote, header, .. } => {
                // This is Hive's only reader that knows quotes, and it yields nothing but strings.
                table.serde = "org.apache.hadoop.hive.serde2.OpenCSVSerde";
                table.columns.iter_mut().for_each(|column| column.kind = STRING);
                table.serde_properties = vec![
                    ("separatorChar", char::from(*delimiter).into()),
                    ("quoteChar", char::from(*quote).into()),
                    // It must have an escape character, and by default would swallow backslashes.
                    ("escapeChar", "\x7f".into()),
                ];
                if *header {
                    table.properties.push(("skip.header.line.count", "1".into()));
                }
            }
            Storage::Json => table.serde = "org.apache.hive.hcatalog.data.JsonSerDe",
            Storage::Text => {
                table.serde_properties.push(("serialization.last.column.takes.rest", "true".into()))
            }
            Storage::Other => {
                return Err(Error::bad_config("Hive has no reader for a format of your own")
                    .with_help("write Parquet, CSV, JSON or text, or declare the table yourself"));
            }
        }
        Ok(table)
    }
}

fn columns(
    schema: &Schema,
    kind: impl Fn(&DataType) -> Result<HiveType, String>,
) -> Result<Vec<HiveColumn>> {
    let column = |field: &arrow::datatypes::FieldRef| match kind(field.data_type()) {
        Ok(kind) => Ok(HiveColumn { name: field.name().clone(), kind }),
        Err(lacking) => {
            Err(Error::bad_config(format!("column {:?}: Hive has no {lacking}", field.name()))
                .with_help("cast it in --sql, to VARCHAR for example"))
        }
    };
    schema.fields().iter().map(column).collect()
}
