//! Between Iceberg's schemas, partition specs and paths, and partwise's own.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema as ArrowSchema, TimeUnit};
use iceberg::spec::{
    ListType, MapType, NestedField, NestedFieldRef, PartitionSpec, PrimitiveType, Schema,
    SchemaRef, StructType, TableMetadata, Transform, Type, UnboundPartitionField,
    UnboundPartitionSpec,
};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;

use super::invalid;
use crate::catalog::Storage;
use crate::format::FieldNumbering;
use crate::partition::transform::{Term, primitive_type};
use crate::sink::log::table::TableDefinition;
use crate::sink::publish::table::unsupported;
use crate::{Error, Result, sql_type};

/// The fields directly within a type.
fn children(kind: &Type) -> Vec<&NestedFieldRef> {
    match kind {
        Type::Struct(fields) => fields.fields().iter().collect(),
        Type::List(list) => vec![&list.element_field],
        Type::Map(map) => vec![&map.key_field, &map.value_field],
        _ => Vec::new(),
    }
}

/// The field as partwise stores it, with its id at every depth if `has_ids`.
fn to_arrow(field: &NestedField, is_nullable: bool, has_ids: bool) -> Result<FieldRef> {
    use PrimitiveType::*;
    let child = |field: &NestedFieldRef| to_arrow(field, true, has_ids);
    let data_type = match &*field.field_type {
        Type::Struct(fields) => {
            DataType::Struct(fields.fields().iter().map(child).collect::<Result<_>>()?)
        }
        Type::List(list) => DataType::List(child(&list.element_field)?),
        Type::Map(map) => {
            let pair = vec![to_arrow(&map.key_field, false, has_ids)?, child(&map.value_field)?];
            DataType::Map(
                Field::new("key_value", DataType::Struct(pair.into()), false).into(),
                false,
            )
        }
        Type::Primitive(Boolean) => DataType::Boolean,
        Type::Primitive(Int) => DataType::Int32,
        Type::Primitive(Long) => DataType::Int64,
        Type::Primitive(Float) => DataType::Float32,
        Type::Primitive(Double) => DataType::Float64,
        Type::Primitive(Decimal { precision, scale }) => {
            DataType::Decimal128(*precision as u8, *scale as i8)
        }
        Type::Primitive(Date) => DataType::Date32,
        Type::Primitive(Timestamp) => DataType::Timestamp(TimeUnit::Microsecond, None),
        Type::Primitive(Timestamptz) => {
            DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
        }
        Type::Primitive(String) => DataType::Utf8,
        Type::Primitive(Binary) => DataType::Binary,
        other => {
            return Err(unsupported(format_args!("the type {other}, in column {:?}", field.name)));
        }
    };
    let mut arrow = Field::new(&field.name, data_type, is_nullable);
    if has_ids {
        arrow = arrow.with_metadata(
            [(PARQUET_FIELD_ID_META_KEY.to_owned(), field.id.to_string())]
                .into_iter()
                .collect::<std::collections::HashMap<_, _>>(),
        );
    }
    Ok(arrow.into())
}

/// Each field of a spec, but `None` for one that has been dropped from it.
pub(super) fn terms(spec: &PartitionSpec, schema: &Schema) -> Result<Vec<Option<Term>>> {
    let mut terms = Vec::new();
    for field in spec.fields() {
        terms.push(match schema.as_struct().field_by_id(field.source_id) {
            _ if field.transform == Transform::Void => None,
            Some(source) if field.transform != Transform::Unknown => {
                Some(Term::new(to_arrow(source, true, false)?, field.transform)?)
            }
            _ => return Err(unsupported(format_args!("the partition field {:?}", field.name))),
        });
    }
    Ok(terms)
}

pub(super) fn definition(table: &TableMetadata) -> Result<TableDefinition> {
    let schema = table.current_schema();
    let columns: Fields = schema
        .as_struct()
        .fields()
        .iter()
        .map(|field| to_arrow(field, true, false))
        .collect::<Result<_>>()?;
    let terms =
        Vec::from_iter(terms(table.default_partition_spec(), schema)?.into_iter().flatten());
    Ok(TableDefinition {
        storage: Storage::Parquet,
        is_legacy_hive: false,
        zone: Some("UTC".into()),
        columns: Arc::new(ArrowSchema::new(columns)),
        partition_columns: Arc::new(ArrowSchema::new(
            terms.iter().map(Term::field).collect::<Fields>(),
        )),
        terms: Some(terms.iter().map(Term::text).collect()),
    })
}

/// The partitioning of `table`, over the columns of `schema`.
pub(super) fn spec(
    table: &TableDefinition,
    schema: &Schema,
    base: Option<&TableMetadata>,
) -> Result<UnboundPartitionSpec> {
    // Catalogs need the ids: left to them, each spec's would start anew and clash with an earlier one's.
    let earlier = || base.into_iter().flat_map(|base| base.partition_specs_iter());
    let mut last_id = base.map_or(FIRST_PARTITION_ID - 1, TableMetadata::last_partition_id);
    let mut fields = Vec::new();
    for term in Term::parse_all(&table.partition_by(), &table.columns)? {
        let source_id =
            schema.as_struct().field_by_name(term.source.name()).map_or(0, |field| field.id);
        let same = earlier()
            .flat_map(|spec| spec.fields())
            .find(|field| (field.source_id, field.transform) == (source_id, term.transform));
        last_id += i32::from(same.is_none());
        fields.push(UnboundPartitionField {
            source_id,
            field_id: Some(same.map_or(last_id, |field| field.field_id)),
            name: avro_name(&term.label()),
            transform: term.transform,
        });
    }
    let spec = UnboundPartitionSpec::builder().with_spec_id(0).add_partition_fields(fields);
    Ok(spec.map_err(invalid)?.build())
}

const FIRST_PARTITION_ID: i32 = 1000;

/// A partition field's name is also that of a field in the manifests, which are Avro.
fn avro_name(name: &str) -> String {
    let escape = |(at, c): (usize, char)| match c {
        'a'..='z' | 'A'..='Z' | '_' => c.to_string(),
        '0'..='9' if at > 0 => c.to_string(),
        other => format!("_x{:X}", other as u32),
    };
    name.char_indices().map(escape).collect()
}

/// Refuses a table with rules for new rows that partwise cannot keep.
pub(super) fn check_rules(table: &TableMetadata) -> Result<()> {
    fn has_required(kind: &Type) -> bool {
        let keys = usize::from(matches!(kind, Type::Map(_)));
        let children = children(kind);
        children[keys..].iter().any(|field| field.required)
            || children.iter().any(|field| has_required(&field.field_type))
    }
    // A footer does not count the nulls of a nested column.
    for field in table.current_schema().as_struct().fields() {
        if field.field_type.is_nested() && (field.required || has_required(&field.field_type)) {
            return Err(unsupported(format_args!(
                "NOT NULL in the nested column {:?}",
                field.name
            )));
        }
    }
    match table
        .default_partition_spec()
        .fields()
        .iter()
        .find(|field| avro_name(&field.name) != field.name)
    {
        Some(field) => {
            Err(unsupported(format_args!("a partition field with a name like {:?}", field.name)))
        }
        None => Ok(()),
    }
}

/// Whether a file with a column of the type `old` can be read as `new`.
fn promotes(old: &PrimitiveType, new: &PrimitiveType) -> bool {
    use PrimitiveType::*;
    match (old, new) {
        (Int, Long) | (Float, Double) => true,
        (Decimal { precision, scale }, Decimal { precision: wider, scale: same }) => {
            precision <= wider && scale == same
        }
        _ => old == new,
    }
}

/// How a table's schema goes on. A writer works out ids with this before it writes, and so does its commit.
#[derive(Debug, Default)]
pub(super) struct Evolution {
    schema: Option<SchemaRef>,
    last_id: i32,
    /// Whether the new columns take the place of the table's.
    redefines: bool,
}

impl Evolution {
    pub fn new(table: Option<&TableMetadata>, redefines: bool) -> Self {
        let (schema, last_id) = (
            table.map(|table| table.current_schema().clone()),
            table.map_or(0, TableMetadata::last_column_id),
        );
        Self { schema, last_id, redefines }
    }

    /// The schema with these columns. One keeps its id if the files that have it can still be read.
    pub fn apply(&self, columns: &Fields) -> Result<Schema> {
        let old =
            self.schema.iter().flat_map(|schema| schema.as_struct().fields()).collect::<Vec<_>>();
        let fields = self.fields(&old, columns, &mut self.last_id.clone())?;
        let keys = self
            .schema
            .iter()
            .filter(|_| !self.redefines)
            .flat_map(|schema| schema.identifier_field_ids());
        Schema::builder()
            .with_fields(fields)
            .with_identifier_field_ids(keys)
            .build()
            .map_err(invalid)
    }

    /// As Iceberg itself does for a new table, this numbers all fields of a level before any within them.
    fn fields(
        &self,
        old: &[&NestedFieldRef],
        new: &Fields,
        last_id: &mut i32,
    ) -> Result<Vec<NestedFieldRef>> {
        let known = |field: &FieldRef| {
            old.iter().find(|known| known.name == *field.name()).map(|known| &***known)
        };
        let mut level: Vec<(Option<&NestedField>, Option<&FieldRef>)> = Vec::new();
        if !self.redefines {
            level.extend(
                old.iter()
                    .map(|field| (Some(&***field), new.find(&field.name).map(|found| found.1))),
            );
        }
        level.extend(
            new.iter()
                .filter(|field| self.redefines || known(field).is_none())
                .map(|field| (known(field), Some(field))),
        );

        let mut numbered = Vec::new();
        for (old, new) in level {
            let kept =
                old.filter(|old| new.is_none_or(|new| keeps_id(&old.field_type, new.data_type())));
            let mut field = match (kept, new) {
                (Some(kept), _) => kept.clone(),
                (None, new) => {
                    *last_id += 1;
                    let name = new.map_or("", |new| new.name().as_str());
                    NestedField::optional(*last_id, name, Type::Primitive(PrimitiveType::Boolean))
                }
            };
            if let Some(new) = new.filter(|_| kept.is_none() || self.redefines) {
                field.required = !new.is_nullable();
            }
            numbered.push((field, new));
        }
        let mut fields = Vec::new();
        for (mut field, new) in numbered {
            if let Some(new) = new {
                field.field_type =
                    self.data_type(&children(&field.field_type), new.data_type(), last_id)?.into();
            }
            fields.push(Arc::new(field));
        }
        Ok(fields)
    }

    fn data_type(
        &self,
        old: &[&NestedFieldRef],
        new: &DataType,
        last_id: &mut i32,
    ) -> Result<Type> {
        Ok(match new {
            DataType::Struct(fields) => {
                Type::Struct(StructType::new(self.fields(old, fields, last_id)?))
            }
            DataType::List(item) => Type::List(ListType::new(
                self.fields(old, &[item.clone()].into(), last_id)?.remove(0),
            )),
            DataType::Map(entry, _) if let DataType::Struct(pair) = entry.data_type() => {
                let pair = self.fields(old, pair, last_id)?;
                Type::Map(MapType::new(pair[0].clone(), pair[1].clone()))
            }
            other => Type::Primitive(primitive_type(other).ok_or_else(|| {
                Error::bad_config(format!("Iceberg has no {}", sql_type::name(other)))
            })?),
        })
    }
}

fn keeps_id(old: &Type, new: &DataType) -> bool {
    match (old, new) {
        (Type::Struct(_), DataType::Struct(_))
        | (Type::List(_), DataType::List(_))
        | (Type::Map(_), DataType::Map(..)) => true,
        (Type::Primitive(old), new) => primitive_type(new).is_some_and(|new| promotes(old, &new)),
        _ => false,
    }
}

impl FieldNumbering for Evolution {
    fn number(&self, fields: &Fields) -> Result<Fields> {
        /// Of the table's fields, those that the file has, in its order.
        fn select(table: &Fields, file: &Fields) -> Fields {
            let numbered = |field: &FieldRef| Some(with_shape(table.find(field.name())?.1, field));
            file.iter().filter_map(numbered).collect()
        }
        fn with_shape(table: &Field, file: &Field) -> FieldRef {
            let data_type = match (table.data_type(), file.data_type()) {
                (DataType::Struct(table), DataType::Struct(file)) => {
                    DataType::Struct(select(table, file))
                }
                (DataType::List(table), DataType::List(file)) => {
                    DataType::List(with_shape(table, file))
                }
                (DataType::Map(table, _), DataType::Map(file, _)) => {
                    DataType::Map(with_shape(table, file), false)
                }
                (_, file) => file.clone(),
            };
            Arc::new(table.clone().with_data_type(data_type))
        }
        let schema = self.apply(fields)?;
        let table = schema.as_struct().fields().iter().map(|field| to_arrow(field, true, true));
        Ok(select(&table.collect::<Result<_>>()?, fields))
    }
}

/// A file's path within a table's location, however each of them writes its scheme.
pub(super) fn relative_path<'a>(location: &str, file: &'a str) -> Option<&'a str> {
    fn without_scheme(path: &str) -> &str {
        let has_scheme =
            |(scheme, _): &(&str, &str)| scheme.chars().all(|c| c.is_ascii_alphanumeric());
        path.split_once(':')
            .filter(has_scheme)
            .map_or(path, |(_, rest)| rest)
            .trim_start_matches('/')
    }
    let path = without_scheme(file)
        .strip_prefix(without_scheme(location).trim_end_matches('/'))?
        .strip_prefix('/')?;
    (!path.split('/').any(|name| name == "..")).then_some(path)
}
