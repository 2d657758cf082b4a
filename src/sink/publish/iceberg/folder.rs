//! A table with no catalog, as Iceberg's `HadoopTables` keeps one. Creating `metadata/v<N>.metadata.json`
//! is the commit, and `version-hint.text` tells readers where to start looking.

use async_trait::async_trait;
use bytes::Bytes;
use iceberg::spec::{
    FormatVersion, SortOrder, TableMetadata, TableMetadataBuildResult, TableMetadataBuilder,
};

use super::catalog::{Catalog, CommitOutcome, Lookup, NewTable};
use super::{METADATA, invalid};
use crate::store::{Store, join, split};
use crate::{Error, ErrorKind, Result};

const HINT: &str = "metadata/version-hint.text";

#[derive(Debug)]
pub(super) struct FolderCatalog {
    store: Store,
    /// The version that was last loaded or committed, or 0.
    version: u64,
}

fn file_name(version: u64) -> String {
    format!("{METADATA}/v{version}.metadata.json")
}

fn version_of(name: &str) -> Option<u64> {
    name.strip_prefix('v')?.strip_suffix(".metadata.json")?.parse().ok()
}

impl FolderCatalog {
    pub fn new(store: Store) -> Self {
        Self { store, version: 0 }
    }

    async fn exists(&self, version: u64) -> Result<bool> {
        Ok(self.store.size(&file_name(version)).await?.is_some())
    }

    async fn hint(&self) -> Result<u64> {
        let hint = self.store.get(HINT).await?.unwrap_or_default();
        Ok(String::from_utf8_lossy(&hint).trim().parse().unwrap_or(0))
    }

    /// The newest version, or 0. Old ones are deleted in order, so one that exists leads to it.
    async fn newest(&self) -> Result<u64> {
        let mut version = if self.version == 0 { self.hint().await? } else { self.version };
        while version > 0 && self.exists(version + 1).await? {
            version += 1;
        }
        if version > 0 && self.exists(version).await? {
            return Ok(version);
        }
        let (names, _) = self.store.list(METADATA).await?;
        if let Some(other) = names.iter().find(|name| {
            name.contains(".metadata.json")
                && !name.contains('#')
                && !name.starts_with('.')
                && version_of(name).is_none()
        }) {
            return Err(Error::conflict(format!(
                "{} has {METADATA}/{other}, so a catalog keeps this Iceberg table",
                self.store
            ))
            .with_help("give that catalog with --catalog URL --table NAMESPACE.NAME"));
        }
        Ok(names.iter().filter_map(|name| version_of(name)).max().unwrap_or(0))
    }

    /// Creates the next version, or returns false because another writer has.
    async fn write(&mut self, table: &TableMetadata) -> Result<bool> {
        let (content, name) =
            (Bytes::from(serde_json::to_vec(table).map_err(invalid)?), file_name(self.version + 1));
        // The client may have sent it twice.
        if !self.store.create(&name, content.clone()).await?
            && self.store.get(&name).await? != Some(content)
        {
            return Ok(false);
        }
        if self.version > 0 && !self.exists(self.version).await? {
            // So many versions have come since, that this one may have existed and been deleted.
            self.store.delete([name]).await?;
            return Ok(false);
        }
        self.version += 1;
        self.write_hint().await.map(|()| true)
    }

    async fn write_hint(&self) -> Result<()> {
        let mut version = self.version;
        loop {
            self.store.replace(HINT, version.to_string().into()).await?;
            // It may have replaced the hint of a later commit.
            let newest = self.newest().await?;
            if newest <= version {
                return Ok(());
            }
            version = newest;
        }
    }
}

#[async_trait]
impl Catalog for FolderCatalog {
    async fn load(&mut self) -> Result<Lookup> {
        let version = self.newest().await?;
        if version == 0 {
            return Ok(Lookup::Absent);
        } else if version == self.version {
            return Ok(Lookup::Unchanged);
        }
        let name = file_name(version);
        let gone =
            || self.store.failed("read", &name, Error::unavailable("it was deleted just now"));
        let content = self.store.get(&name).await?.ok_or_else(gone)?;
        let table = serde_json::from_slice(&content).map_err(|error| {
            Error::wrap(ErrorKind::Corrupt, error)
                .context(format_args!("cannot read the Iceberg metadata {}/{name}", self.store))
                .with_help("restore it from a copy, or choose another output")
        })?;
        self.version = version;
        Ok(Lookup::Found(table))
    }

    fn metadata_file(&self, table: &TableMetadata) -> Option<String> {
        Some(join(table.location().trim_end_matches('/'), &file_name(self.version)))
    }

    async fn create(
        &mut self,
        NewTable { location, schema, spec, properties }: NewTable,
    ) -> Result<()> {
        let table = TableMetadataBuilder::new(
            schema,
            spec,
            SortOrder::unsorted_order(),
            location,
            FormatVersion::V2,
            properties,
        );
        let table = table.and_then(TableMetadataBuilder::build).map_err(invalid)?.metadata;
        self.store.create_directories(&[METADATA]).await?;
        self.write(&table).await?;
        // The caller loads what is there now.
        self.version = 0;
        Ok(())
    }

    async fn commit(
        &mut self,
        _base: &TableMetadata,
        next: TableMetadataBuildResult,
    ) -> Result<CommitOutcome> {
        if !self.write(&next.metadata).await? {
            return Ok(CommitOutcome::Refused);
        }
        if next
            .metadata
            .properties()
            .get("write.metadata.delete-after-commit.enabled")
            .is_some_and(|on| on == "true")
        {
            for old in next
                .expired_metadata_logs
                .iter()
                .filter_map(|old| version_of(split(&old.metadata_file).1))
            {
                // A writer that was paused trusts that no version goes before an earlier one.
                let mut first = old;
                while first > 1 && self.exists(first - 1).await? {
                    first -= 1;
                }
                for version in first..=old {
                    self.store.delete([file_name(version)]).await?;
                }
            }
        }
        Ok(CommitOutcome::Committed(next.metadata.into()))
    }

    async fn sync(&mut self) -> Result<()> {
        self.store.sync(METADATA).await?;
        if self.version > 0 && self.hint().await? < self.version {
            self.write_hint().await?;
        }
        Ok(())
    }
}
