//! Arrow's types in the words of SQL, as `--schema` takes them.

use arrow::datatypes::{DataType, Fields, TimeUnit};

/// A type's name, such as `ARRAY<BIGINT>`.
pub fn name(data_type: &DataType) -> String {
    use DataType::*;
    match data_type {
        Boolean => "BOOLEAN".into(),
        Int8 => "TINYINT".into(),
        Int16 | UInt8 => "SMALLINT".into(),
        Int32 | UInt16 => "INT".into(),
        Int64 | UInt32 => "BIGINT".into(),
        UInt64 => "DECIMAL(20,0)".into(),
        Float16 | Float32 => "FLOAT".into(),
        Float64 => "DOUBLE".into(),
        Decimal32(p, s @ 0..) | Decimal64(p, s @ 0..) | Decimal128(p, s @ 0..) => {
            format!("DECIMAL({p},{s})")
        }
        Utf8 | LargeUtf8 | Utf8View | Null => "STRING".into(),
        Binary => "BINARY".into(),
        Date32 => "DATE".into(),
        Timestamp(unit, zone) => {
            let digits = match unit {
                TimeUnit::Second => "(0)",
                TimeUnit::Millisecond => "(3)",
                TimeUnit::Microsecond => "",
                TimeUnit::Nanosecond => "(9)",
            };
            format!("TIMESTAMP{digits}{}", if zone.is_some() { " WITH TIME ZONE" } else { "" })
        }
        List(item) | LargeList(item) | FixedSizeList(item, _) => {
            format!("ARRAY<{}>", name(item.data_type()))
        }
        Struct(fields) => format!("STRUCT<{}>", columns(fields)),
        Map(entry, _)
            if let Struct(pair) = entry.data_type()
                && let [key, value] = &pair[..] =>
        {
            format!("MAP<{}, {}>", name(key.data_type()), name(value.data_type()))
        }
        Dictionary(_, values) => name(values),
        // SQL has no name for it.
        other => format!("ARROW {}", identifier(&format!("{other}"))),
    }
}

/// Columns with their types, such as `zip STRING, "Unit Price" DOUBLE`.
pub fn columns(fields: &Fields) -> String {
    let columns = fields
        .iter()
        .map(|field| format!("{} {}", identifier(field.name()), name(field.data_type())));
    columns.collect::<Vec<_>>().join(", ")
}

/// A name, in quotes unless it is one plain word.
pub fn identifier(name: &str) -> String {
    if !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || c == '_') {
        name.into()
    } else {
        format!("\"{}\"", name.replace('"', "\"\""))
    }
}
