//! Writing to a table whose own schema and partitioning win over a job's.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema};

use super::publish::{destination, table_format};
use super::{FileSink, Mode, TableFormat};
use crate::format::stored_fields;
use crate::{Result, fit};

impl FileSink {
    /// This sink with the format, the partitioning and the types of the table that its output is now.
    /// Plain directories have no say, so for them only the format is set.
    ///
    /// Opening the sink does this too. Call it yourself before [`writer`](Self::writer), which cannot.
    pub async fn adopt_table(&self) -> Result<Self> {
        let mut sink = self.clone();
        let format = table_format(self).await?;
        (sink.options.table_format, sink.adopted) = (Some(format), None);
        sink.check_table_options()?;
        let redefines = self.options.mode == Some(Mode::Overwrite) && self.options.accept_change;
        if format == TableFormat::Hive || redefines {
            return Ok(sink);
        }
        if let Some(table) = destination(&sink).await?.view().await?.table {
            if sink.options.partition_by.is_empty() && !sink.needs_time() {
                let keys = table.partition_columns.fields().iter();
                sink.options.partition_by = keys.map(|key| key.name().clone()).collect();
            }
            let all = table.columns.fields().iter().chain(table.partition_columns.fields());
            sink.adopted = Some(all.cloned().collect());
        }
        Ok(sink)
    }

    /// These columns with the names and the types that the adopted table has for them. With
    /// `accept_change`, a type that the table's cannot hold stays, and the table is then rewritten.
    pub(super) fn in_table_types(&self, schema: &Schema) -> Result<Fields> {
        let Some(table) = &self.adopted else { return Ok(schema.fields().clone()) };
        let choose = |own: &DataType, table: &DataType| {
            let holds_own =
                fit::is_exact_cast(own, table) || (table.is_floating() && own.is_integer());
            if holds_own || !self.options.accept_change { table.clone() } else { own.clone() }
        };
        let stored = stored_fields(schema.fields())?;
        let adopted = align(&stored, table, &choose);
        // The encoder converts a type that is stored as the table's, by the options' rules.
        let keep_if_same = |((given, stored), adopted): ((&FieldRef, &FieldRef), &FieldRef)| {
            let is_same = stored.data_type() == adopted.data_type() && !given.data_type().is_null();
            let data_type = if is_same { given.data_type() } else { adopted.data_type() };
            Arc::new(Field::new(adopted.name(), data_type.clone(), true))
        };
        Ok(schema.fields().iter().zip(&stored).zip(&adopted).map(keep_if_same).collect())
    }
}

/// The same fields, with each name at any depth in the letter case that `table` has for it.
#[cfg(feature = "delta")]
pub(super) fn with_table_names(fields: &Fields, table: &Fields) -> Fields {
    align(fields, table, &|own, _| own.clone())
}

/// Decides between a field's own type and the table's.
type ChooseType<'a> = &'a dyn Fn(&DataType, &DataType) -> DataType;

fn align(fields: &Fields, table: &Fields, choose: ChooseType) -> Fields {
    let aligned = |field: &FieldRef| match fit::position(table, field.name()) {
        Some(at) => align_field(field, &table[at], choose),
        None => field.clone(),
    };
    fields.iter().map(aligned).collect()
}

fn align_field(own: &Field, table: &Field, choose: ChooseType) -> FieldRef {
    use DataType::{List, Map, Struct};
    let data_type = match (own.data_type(), table.data_type()) {
        (Struct(own), Struct(table)) => Struct(align(own, table, choose)),
        (List(own), List(table)) => List(align_field(own, table, choose)),
        (Map(own, is_sorted), Map(table, _)) => Map(align_field(own, table, choose), *is_sorted),
        (own, table) => choose(own, table),
    };
    Arc::new(Field::new(table.name(), data_type, own.is_nullable()))
}
