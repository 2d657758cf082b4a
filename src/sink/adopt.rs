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
        if format == TableFormat::Hive {
            return Ok(sink);
        }
        let destination = destination(&sink).await?;
        if format == TableFormat::Iceberg {
            sink.options.format.numbering = destination.numbering(redefines).await?;
        }
        if !redefines && let Some(table) = destination.view().await?.table {
            if sink.options.partition_by.is_empty() && !sink.needs_time() {
                sink.options.partition_by = table.partition_by();
            }
            sink.adopted = Some(table.all_columns());
        }
        Ok(sink)
    }

    /// These columns with the names and the types that the adopted table has for them. With
    /// `accept_change`, a type that the table's cannot hold stays, and the table is then rewritten.
    pub(super) fn in_table_types(&self, schema: &Schema) -> Result<Fields> {
        if self.adopted.is_none() && !self.options.is_iceberg() {
            return Ok(schema.fields().clone());
        }
        let choose = |own: &DataType, table: &DataType| {
            let holds_own = (fit::is_exact_cast(own, table) && !is_wider(own, table))
                || (table.is_floating() && own.is_integer());
            if holds_own || !self.options.accept_change { table.clone() } else { own.clone() }
        };
        let stored = stored_fields(schema.fields())?;
        // Iceberg has no integers of fewer than 32 bits.
        let widen = |own: &DataType, _: &DataType| match own {
            DataType::Int8 | DataType::Int16 if self.options.is_iceberg() => DataType::Int32,
            own => own.clone(),
        };
        let adopted = align(
            &align(&stored, &stored, &widen),
            &self.adopted.clone().unwrap_or_default(),
            &choose,
        );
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
#[cfg(feature = "tables")]
pub(super) fn with_table_names(fields: &Fields, table: &Fields) -> Fields {
    align(fields, table, &|own, _| own.clone())
}

/// Whether `own` is the same kind of number as `table`, with room for larger values.
fn is_wider(own: &DataType, table: &DataType) -> bool {
    use DataType::Decimal128;
    match (own, table) {
        (Decimal128(precision, scale), Decimal128(table_precision, table_scale)) => {
            scale == table_scale && precision > table_precision
        }
        _ => {
            own.is_integer()
                && table.is_integer()
                && own.primitive_width() > table.primitive_width()
        }
    }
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
