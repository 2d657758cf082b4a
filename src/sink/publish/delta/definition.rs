//! A Delta table's protocol and metadata: what they demand of a writer, and how they change.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::datatypes::{DataType, Fields, Schema};
use delta_kernel::engine::arrow_conversion::{TryIntoArrow, TryIntoKernel};
use delta_kernel::schema::StructType;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::catalog::Storage;
use crate::format::stored_fields;
use crate::sink::log::table::TableDefinition;
use crate::sink::publish::table::unsupported;
use crate::{Error, ErrorKind, Result, fit};

const TIMESTAMP_NTZ: &str = "timestampNtz";
/// The features that each writer version below 7 adds, starting with version 2.
const LEGACY_FEATURES: [&[&str]; 5] = [
    &["appendOnly", "invariants"],
    &["checkConstraints"],
    &["changeDataFeed", "generatedColumns"],
    &["columnMapping"],
    &["identityColumns"],
];
/// The other features that a table may have. Some are refused where they are used.
const LATER_FEATURES: [&str; 7] = [
    "allowColumnDefaults",
    "deletionVectors",
    "domainMetadata",
    TIMESTAMP_NTZ,
    "typeWidening",
    "v2Checkpoint",
    "vacuumProtocolCheck",
];
/// Keys in a column's metadata that make a writer compute or check its values.
const COLUMN_RULES: [(&str, &str); 4] = [
    ("delta.invariants", "invariants"),
    ("delta.generationExpression", "generatedColumns"),
    ("delta.identity.start", "identityColumns"),
    ("CURRENT_DEFAULT", "allowColumnDefaults"),
];

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Protocol {
    min_reader_version: u32,
    min_writer_version: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    reader_features: Option<BTreeSet<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    writer_features: Option<BTreeSet<String>>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct MetadataAction {
    schema_string: String,
    partition_columns: Vec<String>,
    configuration: BTreeMap<String, String>,
    /// Its id, name and so on, which never change here.
    #[serde(flatten)]
    rest: serde_json::Map<String, Value>,
}

/// The `protocol` and `metaData` actions in force, and the same table in Arrow's types.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct DeltaDefinition {
    pub protocol: Protocol,
    pub metadata: MetadataAction,
    pub table: TableDefinition,
    schema: Value,
}

fn damaged(error: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::wrap(ErrorKind::Corrupt, error).context("the Delta table's metadata")
}

impl DeltaDefinition {
    /// From the kernel's form of the two actions.
    pub fn read(protocol: &impl Serialize, metadata: &impl Serialize) -> Result<Self> {
        let protocol = serde_json::to_value(protocol).and_then(serde_json::from_value);
        let metadata = serde_json::to_value(metadata).and_then(serde_json::from_value);
        Self::new(protocol.map_err(damaged)?, metadata.map_err(damaged)?)
    }

    fn new(protocol: Protocol, metadata: MetadataAction) -> Result<Self> {
        if metadata.configuration.get("delta.columnMapping.mode").is_some_and(|mode| mode != "none")
        {
            return Err(unsupported("the feature columnMapping"));
        }
        let schema: Value = serde_json::from_str(&metadata.schema_string).map_err(damaged)?;
        let logical: StructType = serde_json::from_value(schema.clone()).map_err(damaged)?;
        let logical: Schema = (&logical).try_into_arrow().map_err(damaged)?;
        let fields = stored_fields(logical.fields())?;
        let key = |name: &String| {
            let missing = || Error::corrupt(format!("the Delta table has no column {name:?}"));
            fit::position(&fields, name).map(|at| fields[at].clone()).ok_or_else(missing)
        };
        let keys: Fields = metadata.partition_columns.iter().map(key).collect::<Result<_>>()?;
        let columns: Fields =
            fields.iter().filter(|f| keys.find(f.name()).is_none()).cloned().collect();
        let has_instants =
            keys.iter().any(|key| matches!(key.data_type(), DataType::Timestamp(_, Some(_))));
        let table = TableDefinition {
            storage: Storage::Parquet,
            is_legacy_hive: false,
            terms: None,
            zone: has_instants.then(|| "UTC".into()),
            columns: Arc::new(Schema::new(columns)),
            partition_columns: Arc::new(Schema::new(keys)),
        };
        Ok(Self { protocol, metadata, table, schema })
    }

    /// A new table, at the lowest protocol version that its types allow.
    pub fn create(table: &TableDefinition, now_millis: i64) -> Result<Self> {
        let protocol = Protocol {
            min_reader_version: 1,
            min_writer_version: 2,
            reader_features: None,
            writer_features: None,
        };
        let rest = [
            ("id", json!(uuid::Uuid::new_v4().to_string())),
            ("format", json!({"provider": "parquet", "options": {}})),
            ("createdTime", json!(now_millis)),
        ];
        let metadata = MetadataAction {
            schema_string: String::new(),
            partition_columns: Vec::new(),
            configuration: BTreeMap::new(),
            rest: rest.into_iter().map(|(key, value)| (key.into(), value)).collect(),
        };
        Self::with_columns(protocol, metadata, table, None)
    }

    /// This table with just the columns and the partitioning of `table`.
    pub fn replaced_by(&self, table: &TableDefinition) -> Result<Self> {
        Self::with_columns(self.protocol.clone(), self.metadata.clone(), table, None)
    }

    /// This table with the new columns and the types of `table`. Comments and `NOT NULL` stay.
    pub fn extended_by(&self, table: &TableDefinition) -> Result<Self> {
        if table.columns == self.table.columns {
            return Ok(self.clone());
        }
        Self::with_columns(self.protocol.clone(), self.metadata.clone(), table, Some(&self.schema))
    }

    fn with_columns(
        mut protocol: Protocol,
        mut metadata: MetadataAction,
        table: &TableDefinition,
        earlier: Option<&Value>,
    ) -> Result<Self> {
        let keys = stored_fields(table.partition_columns.fields())?;
        let all =
            Schema::new(table.columns.fields().iter().chain(&keys).cloned().collect::<Fields>());
        let logical: StructType = (&all).try_into_kernel()?;
        let mut schema = serde_json::to_value(&logical).map_err(damaged)?;
        if let Some(earlier) = earlier {
            schema = merge(earlier.clone(), schema);
        }
        metadata.schema_string = schema.to_string();
        metadata.partition_columns = keys.iter().map(|key| key.name().clone()).collect();
        if all
            .flattened_fields()
            .iter()
            .any(|f| matches!(f.data_type(), DataType::Timestamp(_, None)))
        {
            protocol.require(TIMESTAMP_NTZ);
        }
        Self::new(protocol, metadata)
    }

    pub fn is_append_only(&self) -> bool {
        self.metadata
            .configuration
            .get("delta.appendOnly")
            .is_some_and(|on| on.eq_ignore_ascii_case("true"))
    }

    pub fn has_feature(&self, name: &str) -> bool {
        self.protocol.writer_features.iter().flatten().any(|feature| feature == name)
    }

    /// The columns that are `NOT NULL`.
    pub fn required_columns(&self) -> impl Iterator<Item = &str> {
        let required = fields(&self.schema).iter().filter(|field| field["nullable"] == false);
        required.filter_map(|field| field["name"].as_str())
    }

    /// Refuses a table that asks more of any writer than partwise does.
    pub fn check_protocol(&self) -> Result<()> {
        let Protocol { min_writer_version, writer_features, .. } = &self.protocol;
        if *min_writer_version > 7 {
            return Err(unsupported(format_args!("writer version {min_writer_version}")));
        }
        let known = [&LEGACY_FEATURES.concat()[..], &LATER_FEATURES].concat();
        match writer_features.iter().flatten().find(|name| !known.contains(&name.as_str())) {
            Some(name) => Err(unsupported(format_args!("the feature {name}"))),
            None => Ok(()),
        }
    }

    /// Refuses a table with rules for new rows that partwise cannot enforce.
    pub fn check_rules(&self) -> Result<()> {
        let mut properties = self.metadata.configuration.keys();
        if let Some(name) = properties.find_map(|key| key.strip_prefix("delta.constraints.")) {
            return Err(unsupported(format_args!("the feature checkConstraints, in {name:?}")));
        }
        for field in fields(&self.schema) {
            let name = &field["name"];
            if let Some(feature) = column_rule(field) {
                return Err(unsupported(format_args!("the feature {feature}, in column {name}")));
            }
            // A footer does not count the nulls of a nested column.
            if has_inner_rule(&field["type"])
                || (field["type"].is_object() && field["nullable"] == false)
            {
                return Err(unsupported(format_args!(
                    "NOT NULL or another rule in the nested column {name}"
                )));
            }
        }
        Ok(())
    }
}

impl Protocol {
    /// Adds a feature that readers need too. Those that the old version implied are then listed.
    fn require(&mut self, feature: &str) {
        let implied =
            LEGACY_FEATURES.iter().take(self.min_writer_version.saturating_sub(1) as usize);
        let implied = implied.flat_map(|names| names.iter().map(|name| name.to_string()));
        let writer = self.writer_features.get_or_insert_with(|| implied.collect());
        writer.insert(feature.into());
        let mapping = writer.get("columnMapping").cloned();
        self.reader_features
            .get_or_insert_default()
            .extend(mapping.into_iter().chain([feature.into()]));
        (self.min_reader_version, self.min_writer_version) = (3, 7);
    }
}

/// The fields of a struct, in the JSON of a Delta schema.
fn fields(data_type: &Value) -> &[Value] {
    data_type["fields"].as_array().map_or(&[], Vec::as_slice)
}

/// Where a list and a map have their types.
const INNER_TYPES: [&str; 3] = ["elementType", "keyType", "valueType"];

fn column_rule(field: &Value) -> Option<&'static str> {
    COLUMN_RULES.iter().find(|(key, _)| !field["metadata"][key].is_null()).map(|rule| rule.1)
}

fn has_inner_rule(data_type: &Value) -> bool {
    let has_rule = |field: &Value| {
        field["nullable"] == false || column_rule(field).is_some() || has_inner_rule(&field["type"])
    };
    data_type.is_object()
        && (data_type["containsNull"] == false
            || data_type["valueContainsNull"] == false
            || fields(data_type).iter().any(has_rule)
            || INNER_TYPES.iter().any(|key| has_inner_rule(&data_type[key])))
}

/// `old`, with the further fields and the simple types of `new`.
fn merge(mut old: Value, mut new: Value) -> Value {
    if !old.is_object() || old["type"] != new["type"] {
        return new;
    }
    for key in INNER_TYPES {
        if let Some(inner) = old.get_mut(key) {
            *inner = merge(inner.take(), new[key].take());
        }
    }
    if let Some(merged) = old.get_mut("fields").and_then(Value::as_array_mut) {
        for field in fields(&new) {
            match merged.iter_mut().find(|known| known["name"] == field["name"]) {
                Some(known) => known["type"] = merge(known["type"].take(), field["type"].clone()),
                None => merged.push(field.clone()),
            }
        }
    }
    old
}
