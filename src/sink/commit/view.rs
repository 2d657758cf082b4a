//! What a reader, or a statement that is being planned, needs to know of an output.

#[cfg(feature = "datafusion")]
use std::collections::BTreeSet;

use super::neighbours;
use super::output_log::OutputLog;
use super::table::Table;
use crate::Result;
use crate::sink::FileSink;

/// An output at one moment. A listing made between two equal views shows no half of an overwrite.
#[cfg(feature = "datafusion")]
#[derive(Debug, PartialEq)]
pub(crate) struct View {
    pub table: Option<Table>,
    /// How many overwrites there have been.
    pub generation: u64,
    /// While an overwrite is being carried out: its new parts until all are in place, then the old.
    pub hidden: BTreeSet<String>,
}

impl FileSink {
    /// What the output stores. This writes nothing.
    pub(crate) async fn table(&self) -> Result<Option<Table>> {
        self.table_in(&OutputLog::read(&self.place()?, 0).await?).await
    }

    async fn table_in(&self, output: &OutputLog) -> Result<Option<Table>> {
        if output.entry.table.is_some() {
            return Ok(output.entry.table.clone());
        }
        let place = self.place()?;
        let others = neighbours::read_others(&place).await?;
        Ok(neighbours::recorded_table(&place, &others).await?.map(|(table, _)| table))
    }
}

#[cfg(feature = "datafusion")]
impl FileSink {
    pub(crate) async fn view(&self) -> Result<View> {
        let place = self.place()?;
        let output = OutputLog::read(&place, 0).await?;
        let mut hidden = BTreeSet::new();
        if let Some(operation) = output.entry.operation.as_ref().filter(|o| !o.delete.is_empty()) {
            let job = place.of_job(&operation.job)?;
            let staged: BTreeSet<String> =
                job.staged_names().await?.iter().map(|name| job.staging(name)).collect();
            if operation.renames.iter().any(|rename| staged.contains(&rename.staged)) {
                hidden.extend(operation.renames.iter().map(|rename| rename.target.clone()));
            } else {
                hidden.extend(operation.delete.iter().cloned());
            }
        }
        let table = self.table_in(&output).await?;
        Ok(View { table, generation: output.entry.generation, hidden })
    }

    /// Whether both write the same place, however that is spelt.
    pub(crate) fn is_same_output(&self, other: &Self) -> bool {
        let location = |sink: &Self| {
            crate::store::canonical_url(sink.store().url(), &sink.options.store_options)
        };
        self.store().url() == other.store().url()
            || (self.store().url().contains("://") && location(self) == location(other))
    }

    /// The table that batches of `schema` would make.
    pub(crate) fn table_of(&self, schema: &arrow::datatypes::SchemaRef) -> Result<Table> {
        Ok(Table::of_plan(&crate::sink::write::Plan::new(self, schema)?))
    }

    /// Fails if batches of `schema` could not be added to `table`.
    pub(crate) fn check_fits(
        &self,
        schema: &arrow::datatypes::SchemaRef,
        table: &Table,
    ) -> Result<()> {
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
                super::lost_race(self.store())
            }
            _ => error,
        }
    }

    /// Lists what an overwrite by a job that runs once replaces, for a caller that reads it too.
    pub(crate) async fn take_snapshot(&mut self) -> Result<std::sync::Arc<super::FileSnapshot>> {
        let place = self.place()?.of_job(&super::once_name(self.clock.now()))?;
        let mut output =
            OutputLog::read(&place, self.options.tolerable_checkpoint_failures).await?;
        super::recover::meet_neighbours(self, &place, &mut output).await?;
        let snapshot = super::FileSnapshot::take(&place, &mut output).await?;
        Ok(self.snapshot.insert(snapshot.into()).clone())
    }
}
