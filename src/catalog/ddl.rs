//! The `CREATE EXTERNAL TABLE` for an output.

use super::hive::{HiveColumn, HiveTable, Properties, TableName};
use super::{Storage, TableLayout};
use crate::{Error, Result};

/// The statement that declares an output to Hive or Spark as `table`, which is `DB.NAME` or `NAME`.
///
/// A partitioned table shows its rows after `MSCK REPAIR TABLE`.
pub fn ddl(layout: &TableLayout, table: &str) -> Result<String> {
    let name = TableName::parse(table)?;
    let names = name.database.iter().chain([&name.table]).map(|name| identifier(name));
    let name = names.collect::<Result<Vec<_>>>()?.join(".");
    let table = HiveTable::of(layout)?;

    let mut lines = vec![format!("CREATE EXTERNAL TABLE {name} {}", columns(&table.columns)?)];
    if !table.partition_columns.is_empty() {
        lines.push(format!("PARTITIONED BY {}", columns(&table.partition_columns)?));
    }
    if layout.storage == Storage::Parquet {
        lines.push("STORED AS PARQUET".into());
    } else {
        lines.push(format!("ROW FORMAT SERDE {}", literal(table.serde)));
        lines.extend(properties("WITH SERDEPROPERTIES", &table.serde_properties));
        lines.push("STORED AS TEXTFILE".into());
    }
    lines.push(format!("LOCATION {}", literal(&layout.location)));
    lines.extend(properties("TBLPROPERTIES", &table.properties));
    Ok(lines.join("\n") + ";")
}

fn columns(columns: &[HiveColumn]) -> Result<String> {
    let line =
        |c: &HiveColumn| Ok(format!("  {} {}", identifier(&c.name)?, c.kind.format(identifier)?));
    Ok(format!("(\n{}\n)", columns.iter().map(line).collect::<Result<Vec<_>>>()?.join(",\n")))
}

fn properties(clause: &str, properties: &Properties) -> Option<String> {
    let pair = |(key, value): &(&str, String)| format!("{} = {}", literal(key), literal(value));
    let pairs: Vec<_> = properties.iter().map(pair).collect();
    (!pairs.is_empty()).then(|| format!("{clause} ({})", pairs.join(", ")))
}

fn identifier(name: &str) -> Result<String> {
    // Hive's shells cut at `;` and expand `${...}` before they parse, and a name has no escapes.
    if name.contains("${") || name.contains(|c: char| c == ';' || c.is_control()) {
        return Err(Error::bad_config(format!("Hive cannot quote the name {name:?}"))
            .with_help("choose a name without line ends, `;` and `${`; in --sql, AS renames"));
    }
    Ok(format!("`{}`", name.replace('`', "``")))
}

fn literal(text: &str) -> String {
    let escape = |c: char| match c {
        '\\' | '\'' => format!("\\{c}"),
        ';' | '$' | '\0'..='\x1f' | '\x7f' => format!("\\{:03o}", u32::from(c)),
        _ => c.into(),
    };
    format!("'{}'", text.chars().map(escape).collect::<String>())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::datatypes::{DataType, Field, Schema, TimeUnit};

    use super::*;

    fn layout(storage: Storage, columns: Vec<Field>) -> TableLayout {
        TableLayout {
            location: "file:///data/it's; ${here}".into(),
            storage,
            columns: Arc::new(Schema::new(columns)),
            partition_columns: Arc::new(Schema::new(vec![field("dt", DataType::Date32)])),
        }
    }

    fn field(name: &str, data_type: DataType) -> Field {
        Field::new(name, data_type, true)
    }

    #[test]
    fn names_and_locations_stay_text_and_nested_types_are_spelt_out() {
        let item = Field::new_struct("item", vec![field("a:b", DataType::Decimal128(6, 2))], true);
        let key = Field::new("key", DataType::Utf8, false);
        let value = field("value", DataType::Timestamp(TimeUnit::Microsecond, None));
        let columns = vec![
            field("x` int) --", DataType::Int64),
            Field::new_list("items", item, true),
            Field::new_map("seen", "entries", key, value, false, true),
        ];
        assert_eq!(
            ddl(&layout(Storage::Parquet, columns), "web.clicks").unwrap(),
            "CREATE EXTERNAL TABLE `web`.`clicks` (\n  `x`` int) --` bigint,\n  \
             `items` array<struct<`a:b`:decimal(6,2)>>,\n  `seen` map<string,timestamp>\n)\n\
             PARTITIONED BY (\n  `dt` date\n)\nSTORED AS PARQUET\n\
             LOCATION 'file:///data/it\\'s\\073 \\044{here}';"
        );
    }

    #[test]
    fn csv_is_declared_with_its_dialect() {
        let csv = Storage::Csv { delimiter: b'\t', quote: b'"', header: true, null: String::new() };
        let text = ddl(&layout(csv, vec![field("n", DataType::Int64)]), "t").unwrap();
        for part in ["`n` string", "'separatorChar' = '\\011'", "'skip.header.line.count' = '1'"] {
            assert!(text.contains(part), "{part} is not in {text}");
        }
    }

    #[test]
    fn what_hive_cannot_hold_is_refused_by_name() {
        for column in [
            field("at", DataType::Time64(TimeUnit::Microsecond)),
            field("${env:HOME}", DataType::Int32),
        ] {
            let error = ddl(&layout(Storage::Parquet, vec![column.clone()]), "t").unwrap_err();
            assert!(error.message().contains(column.name()), "{error}");
        }
    }
}
