//! What keeps the pointer to a table's current metadata.

use std::collections::HashMap;
use std::fmt::Debug;

use async_trait::async_trait;
use iceberg::spec::{Schema, TableMetadata, TableMetadataBuildResult, UnboundPartitionSpec};

use crate::Result;

/// What a catalog says when it is asked for a table.
pub(super) enum Lookup {
    Absent,
    /// It is as this catalog last gave it, or committed it.
    Unchanged,
    Found(Box<TableMetadata>),
}

/// What became of a commit.
pub(super) enum CommitOutcome {
    Committed(Box<TableMetadata>),
    /// Another writer was first.
    Refused,
    /// There was no answer, and it may still take effect.
    Unknown,
}

pub(super) struct NewTable {
    pub location: String,
    pub schema: Schema,
    pub spec: UnboundPartitionSpec,
    pub properties: HashMap<String, String>,
}

#[async_trait]
pub(super) trait Catalog: Debug + Send + Sync {
    async fn load(&mut self) -> Result<Lookup>;

    /// The file of the metadata that was last loaded, if this process writes the next one.
    fn metadata_file(&self, _table: &TableMetadata) -> Option<String> {
        None
    }

    /// Makes a table, unless another writer is first.
    async fn create(&mut self, table: NewTable) -> Result<()>;

    /// Makes `next` the metadata, on the condition that nothing it rests on has changed since `base`.
    async fn commit(
        &mut self,
        base: &TableMetadata,
        next: TableMetadataBuildResult,
    ) -> Result<CommitOutcome>;

    /// Finishes the last commit, whose author may have been killed.
    async fn sync(&mut self) -> Result<()> {
        Ok(())
    }
}
