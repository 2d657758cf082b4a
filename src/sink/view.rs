//! What a reader, or a statement that is being planned, needs to know of an output.

use arrow::datatypes::SchemaRef;

use super::FileSink;
use super::log::table::TableDefinition;
use super::publish::{View, destination};
use super::snapshot::lost_race;
use super::write::Plan;
use crate::Result;

impl FileSink {
    pub(crate) async fn view(&self) -> Result<View> {
        destination(self).await?.view().await
    }

    /// Whether both write the same place, however its location is written.
    pub(crate) fn is_same_output(&self, other: &Self) -> bool {
        let location = |sink: &Self| {
            crate::store::canonical_url(sink.store().url(), &sink.options.store_options)
        };
        self.store().url() == other.store().url()
            || (self.store().url().contains("://") && location(self) == location(other))
    }

    /// The table that batches of `schema` would make.
    pub(crate) fn table_of(&self, schema: &SchemaRef) -> Result<TableDefinition> {
        Ok(TableDefinition::of_plan(&Plan::new(self, schema)?))
    }

    /// Fails if batches of `schema` could not be added to `table`.
    pub(crate) fn check_fits(&self, schema: &SchemaRef, table: &TableDefinition) -> Result<()> {
        let mut fit = table.fit(&self.table_of(schema)?);
        if self.options.accept_change {
            fit.type_changes.clear();
        }
        fit.require_compatible(&self.place()?).map(drop)
    }

    /// A scan fails in many ways when its files are replaced under it. This gives the real cause.
    pub(crate) async fn explain(&self, error: crate::Error) -> crate::Error {
        match (&self.snapshot, self.view().await) {
            (Some(snapshot), Ok(view)) if view.generation != snapshot.generation => {
                lost_race(self.store())
            }
            _ => error,
        }
    }
}
