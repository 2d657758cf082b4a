//! What an output's parts have in common, and whether another job's parts would fit among them.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, SchemaRef, TimeUnit};
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::entry::{CommittedState, SinkIdentity};
use crate::catalog::{Storage, TableLayout};
use crate::checkpoint::State;
use crate::format::{
    Compat, FileFormat, Format, FormatOptions, ParquetPart, TimestampUnit, stored_fields,
};
use crate::options::Choice;
use crate::sink::write::Plan;
use crate::{Error, Result, fit, sql_type};

/// The value in a job's state that holds the stored columns, then the partition columns, as Arrow IPC.
pub(in crate::sink) const COLUMNS_KEY: &str = "partwise/columns";

/// The format, the partitioning and the columns of an output, or of one job's parts.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct TableDefinition {
    pub storage: Storage,
    /// Whether timestamps are INT96.
    pub is_legacy_hive: bool,
    /// The zone of the times in directory names. Format 1 did not record it.
    pub zone: Option<String>,
    #[serde(with = "as_ipc")]
    pub columns: SchemaRef,
    #[serde(with = "as_ipc")]
    pub partition_columns: SchemaRef,
    /// Where partitions are computed from columns that stay in the files, as in Iceberg: how each of
    /// `partition_columns` is, in the words of `--partition-by`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub terms: Option<Vec<String>>,
}

/// What it would take to add one job's parts to a table.
#[derive(Debug)]
pub(in crate::sink) struct Fit {
    /// The table with the job's new columns, and with the job's types where they differ.
    pub merged: TableDefinition,
    /// Differences that only an overwrite can settle.
    pub conflicts: Vec<String>,
    /// Differences that rewriting the earlier parts settles.
    pub type_changes: Vec<String>,
}

impl TableDefinition {
    pub(in crate::sink) fn of_plan(plan: &Plan) -> Self {
        Self::new(
            &SinkIdentity::of(plan),
            plan.layout.columns.clone(),
            plan.layout.partition_columns.clone(),
        )
    }

    /// What a job's committed state records, if the job had columns yet.
    pub(in crate::sink) fn of_state(
        committed_state: &CommittedState,
        state: &State,
    ) -> Result<Option<Self>> {
        let Some((shape, bytes)) = committed_state.shape.as_ref().zip(state.get(COLUMNS_KEY))
        else {
            return Ok(None);
        };
        let damaged = || Error::corrupt("a job's saved columns cannot be read");
        let schema = decode_schema(bytes).map_err(|_| damaged())?;
        let stored =
            schema.fields().len().checked_sub(shape.partition_columns).ok_or_else(damaged)?;
        let (columns, keys) = schema.fields().split_at(stored);
        let [columns, keys] = [columns, keys].map(|fields| Arc::new(Schema::new(fields.to_vec())));
        Ok(Some(Self::new(shape, columns, keys)))
    }

    fn new(shape: &SinkIdentity, columns: SchemaRef, partition_columns: SchemaRef) -> Self {
        let format = shape.identity.get("format");
        Self {
            storage: shape.storage.clone(),
            is_legacy_hive: format.is_some_and(|name| name.contains(Compat::LegacyHive.name())),
            zone: shape.zone.clone(),
            terms: shape.terms.clone(),
            columns,
            partition_columns,
        }
    }

    /// The columns of a Parquet file that another program wrote, if partwise can write just those.
    pub fn of_part(part: &ParquetPart) -> Result<Self> {
        let is_legacy_hive = part.int96_has_micros()?;
        let columns = stored_fields(part.schema().fields())?;
        let table = Self {
            storage: Storage::Parquet,
            is_legacy_hive,
            zone: None,
            terms: None,
            columns: Arc::new(Schema::new(columns)),
            partition_columns: Schema::empty().into(),
        };
        if table.has_other_types(part.schema()) {
            return Err(Error::conflict("it has a type that partwise would store as another")
                .with_help(
                    "give the folder to partwise run as an input, which converts all of it",
                ));
        }
        Ok(table)
    }

    /// Parquet with all of the table's columns, also those that only other jobs write.
    pub fn format(&self, mut options: FormatOptions) -> Result<Format> {
        options.format = Some(FileFormat::Parquet);
        options.compat = self.is_legacy_hive.then_some(Compat::LegacyHive);
        let unit = |field: &&Field| match field.data_type() {
            DataType::Timestamp(TimeUnit::Millisecond, _) => Some(TimestampUnit::Ms),
            DataType::Timestamp(TimeUnit::Nanosecond, _) => Some(TimestampUnit::Ns),
            _ => None,
        };
        options.timestamp_unit = self.columns.flattened_fields().iter().find_map(unit);
        Format::new(self.columns.clone(), &options, None)
    }

    /// What `--partition-by` must say to write more of the same.
    pub fn partition_by(&self) -> Vec<String> {
        let names =
            || self.partition_columns.fields().iter().map(|key| key.name().clone()).collect();
        self.terms.clone().unwrap_or_else(names)
    }

    /// The columns that a reader sees: those in the files, and then any that are only in directory names.
    pub fn all_columns(&self) -> Fields {
        let keys = self.partition_columns.fields().iter().filter(|_| self.terms.is_none());
        self.columns.fields().iter().chain(keys).cloned().collect()
    }

    /// The zone of the times in directory names.
    pub fn directory_zone(&self) -> chrono_tz::Tz {
        self.zone.as_ref().and_then(|zone| zone.parse().ok()).unwrap_or(chrono_tz::UTC)
    }

    /// The value for [`COLUMNS_KEY`].
    pub fn saved_columns(&self) -> Result<Bytes> {
        let fields = self.columns.fields().iter().chain(self.partition_columns.fields());
        Ok(encode_schema(&Schema::new(fields.cloned().collect::<Fields>()))?.into())
    }

    pub fn layout(&self, location: &str) -> TableLayout {
        TableLayout {
            location: location.into(),
            storage: self.storage.clone(),
            columns: self.columns.clone(),
            partition_columns: self.partition_columns.clone(),
        }
    }

    /// Compares this table with the parts of a job that writes `new`.
    pub(in crate::sink) fn fit(&self, new: &Self) -> Fit {
        let (mut conflicts, mut type_changes) = (Vec::new(), Vec::new());
        if self.storage != new.storage {
            conflicts.push(format!("its format is {:?}, not {:?}", self.storage, new.storage));
        }
        let (keys, new_keys) = (names(&self.partition_columns), names(&new.partition_columns));
        if keys != new_keys {
            conflicts.push(format!("it is partitioned by {keys:?}, not by {new_keys:?}"));
        }
        if let (Some(zone), Some(new_zone)) = (&self.zone, &new.zone)
            && zone != new_zone
        {
            conflicts.push(format!("its directories are in --time-zone {zone}, not {new_zone}"));
        }
        // Spark and Hive take the fields of CSV by position, whatever a header says.
        let (columns, new_columns) = (names(&self.columns), names(&new.columns));
        if matches!(self.storage, Storage::Csv { .. })
            && columns.iter().zip(&new_columns).any(|(old, new)| old != new)
        {
            conflicts.push(format!("its CSV fields are {columns:?}, not {new_columns:?}"));
        }
        let mut merge =
            Merge { is_text: self.storage != Storage::Parquet, changes: &mut type_changes };
        let columns = merge.fields("", self.columns.fields(), new.columns.fields());
        if self.is_legacy_hive != new.is_legacy_hive {
            let with = if self.is_legacy_hive { "with" } else { "without" };
            type_changes.push(format!("it was written {with} --compat legacy-hive"));
        }
        // Directory names are text too.
        let keys = Merge { is_text: true, changes: &mut Vec::new() }.fields(
            "",
            self.partition_columns.fields(),
            new.partition_columns.fields(),
        );
        let merged = Self {
            storage: new.storage.clone(),
            is_legacy_hive: new.is_legacy_hive,
            zone: self.zone.clone().or(new.zone.clone()),
            terms: self.terms.clone(),
            columns: Arc::new(Schema::new(columns)),
            partition_columns: Arc::new(Schema::new(keys)),
        };
        Fit { merged, conflicts, type_changes }
    }

    /// Whether a part with these columns has one in another type than the table's.
    pub fn has_other_types(&self, part: &Schema) -> bool {
        let mut changes = Vec::new();
        Merge { is_text: false, changes: &mut changes }.fields(
            "",
            self.columns.fields(),
            part.fields(),
        );
        !changes.is_empty()
    }
}

impl Fit {
    pub fn is_compatible(&self) -> bool {
        self.conflicts.is_empty() && self.type_changes.is_empty()
    }

    /// All differences, as the indented lines of a message.
    pub fn differences(&self) -> String {
        [&self.conflicts[..], &self.type_changes].concat().join("\n    ")
    }

    /// The merged table, unless the parts do not fit the one at `place` as it is.
    pub fn require_compatible(self, place: &dyn std::fmt::Display) -> Result<TableDefinition> {
        if self.is_compatible() {
            return Ok(self.merged);
        }
        let help = if self.conflicts.is_empty() {
            "give this run the output's types, with --schema or CAST; or add --accept-change, \
             which first rewrites the earlier parts with the new types"
        } else {
            "write it as it is stored; or choose another output; or replace all that it holds, with \
             --mode overwrite or INSERT OVERWRITE"
        };
        let differences = self.differences();
        let problem = format!("these parts would not fit the table at {place}:\n    {differences}");
        Err(Error::conflict(problem).with_help(help))
    }
}

impl SinkIdentity {
    pub fn of(plan: &Plan) -> Self {
        Self {
            identity: plan.identity.clone(),
            storage: plan.layout.storage.clone(),
            partition_columns: plan.layout.partition_columns.fields().len(),
            terms: plan.router.terms(),
            zone: plan.router.zone().map(|zone| zone.name().into()),
        }
    }
}

fn names(schema: &Schema) -> Vec<String> {
    schema.fields().iter().map(|field| field.name().to_lowercase()).collect()
}

/// Joins two sets of columns by name, at every depth.
struct Merge<'a> {
    /// Whether values are stored as text, which has no types that could clash.
    is_text: bool,
    changes: &'a mut Vec<String>,
}

impl Merge<'_> {
    fn fields(&mut self, parent: &str, old: &Fields, new: &Fields) -> Fields {
        if old == new {
            return old.clone();
        }
        let mut merged = old.to_vec();
        for field in new {
            match fit::position(old, field.name()) {
                Some(at) => {
                    merged[at] = self.field(&format!("{parent}{}", field.name()), &old[at], field)
                }
                None => merged.push(field.clone()),
            }
        }
        merged.into()
    }

    fn field(&mut self, path: &str, old: &FieldRef, new: &Field) -> FieldRef {
        use DataType::{List, Map, Struct};
        let data_type = match (old.data_type(), new.data_type()) {
            (Struct(old), Struct(new)) => Struct(self.fields(&format!("{path}."), old, new)),
            (List(old), List(new)) => List(self.field(path, old, new)),
            (Map(old, is_sorted), Map(new, _)) if !self.is_text => {
                Map(self.field(path, old, new), *is_sorted)
            }
            (old, new) if old == new => old.clone(),
            // The type that reads the text of both is kept.
            (old, new) if self.is_text => {
                let is_wider =
                    fit::is_exact_cast(new, old) || (old.is_floating() && new.is_integer());
                if is_wider || new.is_null() { old.clone() } else { new.clone() }
            }
            (old, new) => {
                let [was, is] = [old, new].map(sql_type::name);
                self.changes
                    .push(format!("column {path:?} is {was} in the output, but {is} in this run"));
                new.clone()
            }
        };
        let is_nullable = old.is_nullable() || new.is_nullable();
        Arc::new(Field::new(old.name(), data_type, is_nullable))
    }
}

fn encode_schema(schema: &Schema) -> Result<Vec<u8>> {
    Ok(StreamWriter::try_new(Vec::new(), schema)?.into_inner()?)
}

fn decode_schema(bytes: &[u8]) -> Result<SchemaRef> {
    Ok(StreamReader::try_new(bytes, None)?.schema())
}

/// A schema in JSON: Arrow IPC, in Base64.
mod as_ipc {
    use base64::Engine;
    use base64::engine::general_purpose::STANDARD;
    use serde::{Deserialize, Deserializer, Serializer, de, ser};

    use super::{SchemaRef, decode_schema, encode_schema};

    pub fn serialize<S: Serializer>(schema: &SchemaRef, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&STANDARD.encode(encode_schema(schema).map_err(ser::Error::custom)?))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<SchemaRef, D::Error> {
        let bytes = STANDARD.decode(String::deserialize(from)?).map_err(de::Error::custom)?;
        decode_schema(&bytes).map_err(de::Error::custom)
    }
}
