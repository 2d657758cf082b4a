//! An Iceberg table as one process last saw it, and commits on the condition that it still is that.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use iceberg::spec::{
    FormatVersion, MAIN_BRANCH, ManifestContentType, SnapshotRef, TableMetadata,
    TableMetadataBuilder,
};

use super::catalog::{Catalog, CommitOutcome, Lookup, NewTable};
use super::data_file::FileNamer;
use super::folder::FolderCatalog;
use super::manifests::Manifests;
use super::rest::RestCatalog;
use super::schema::{self, Evolution, relative_path};
use super::{METADATA, expire, invalid, snapshot};
use crate::format::FieldNumbering;
use crate::sink::FileSink;
use crate::sink::log::job_log::fresh_id;
use crate::sink::log::siblings::is_once;
use crate::sink::log::table::TableDefinition;
use crate::sink::place::JobPaths;
use crate::sink::publish::table::{
    Commit, LiveFile, MARKER, Retention, RowChange, TableLog, unsupported,
};
use crate::store::{Cloud, join};
use crate::{Error, Result};

/// What keeps a new table's metadata from growing with its age. Its owner can change them.
const NEW_PROPERTIES: [(&str, &str); 4] = [
    (expire::MIN_SNAPSHOTS, "100"),
    (expire::MAX_AGE, "0"),
    ("write.metadata.delete-after-commit.enabled", "true"),
    ("write.metadata.previous-versions-max", "100"),
];
/// Snapshots expire this many at a time, which spreads the cost of finding their files.
const EXPIRY_BATCH: usize = 10;
/// How long a vacuum keeps a file that no snapshot names.
const FILE_RETENTION: Duration = Duration::from_hours(7 * 24);
/// How often in a row a catalog may refuse a commit to a table that has not changed.
const MAX_REFUSALS: u32 = 10;

#[derive(Debug)]
pub(in crate::sink::publish) struct IcebergLog {
    place: JobPaths,
    catalog: Box<dyn Catalog>,
    has_catalog: bool,
    manifests: Manifests,
    head: Option<(Arc<TableMetadata>, TableDefinition)>,
    /// How the names of the last attempt's files start.
    last_attempt: String,
    refusals: u32,
}

/// How the names of the files of all attempts at one commit start.
fn attempts_of((marker, count): &(String, u64)) -> String {
    format!("{marker}-{count}-")
}

impl IcebergLog {
    pub fn open(sink: &FileSink, place: &JobPaths) -> Result<Box<dyn TableLog>> {
        let store = place.output.clone();
        let catalog: Box<dyn Catalog> = match sink.catalog_client()? {
            Some(client) => Box::new(RestCatalog::new(client)),
            None => Box::new(FolderCatalog::new(store.clone())),
        };
        let (has_catalog, tries) = (
            sink.options.catalog.is_some(),
            store.tries(sink.options.tolerable_checkpoint_failures),
        );
        let manifests = Manifests::new(store, tries);
        Ok(Box::new(Self {
            place: place.clone(),
            catalog,
            has_catalog,
            manifests,
            head: None,
            last_attempt: String::new(),
            refusals: 0,
        }))
    }

    fn metadata(&self) -> Option<Arc<TableMetadata>> {
        self.head.as_ref().map(|(table, _)| table.clone())
    }

    fn set_head(&mut self, table: TableMetadata) -> Result<()> {
        let place = &self.place;
        if table.format_version() != FormatVersion::V2 {
            return Err(unsupported(format_args!(
                "Iceberg's format version {}",
                table.format_version() as u8
            ))
            .context(place));
        }
        // Without a catalog, the folder may be mounted at another path here than for its readers.
        if self.has_catalog
            && relative_path(table.location(), &format!("{}/", place.output.url())) != Some("")
            && !self.is_linked(&table)
        {
            return Err(Error::conflict(format!(
                "the catalog has the table at {}, and not at {place}",
                table.location()
            ))
            .with_help("leave -o out"));
        }
        let definition = schema::definition(&table).map_err(|error| error.context(place))?;
        (self.head, self.refusals) = (Some((table.into(), definition)), 0);
        Ok(())
    }

    /// Whether the table's location leads to the output through a link.
    fn is_linked(&self, table: &TableMetadata) -> bool {
        let path = std::path::Path::new(table.location().trim_start_matches("file:"));
        path.canonicalize().is_ok_and(|path| Some(&*path) == self.place.output.local_path())
    }

    fn builder(&self, table: &TableMetadata) -> TableMetadataBuilder {
        table.clone().into_builder(self.catalog.metadata_file(table))
    }

    /// Gives the table the columns of `to`, and if that `redefines` it, the partitioning too.
    fn evolve(
        builder: TableMetadataBuilder,
        base: &TableMetadata,
        to: &TableDefinition,
        redefines: bool,
    ) -> Result<TableMetadataBuilder> {
        let schema = Evolution::new(Some(base), redefines).apply(to.columns.fields())?;
        let spec = schema::spec(to, &schema, Some(base))?;
        let builder = builder.add_current_schema(schema).map_err(invalid)?;
        if redefines {
            builder.add_default_partition_spec(spec).map_err(invalid)
        } else {
            Ok(builder)
        }
    }

    /// The markers of jobs that ran once, and have been cleared up.
    async fn stale_markers(&self, table: &TableMetadata) -> Result<Vec<String>> {
        let job =
            |name: &String| name.strip_prefix(MARKER).filter(|job| is_once(job)).map(String::from);
        let mut stale =
            Vec::from_iter(table.properties().keys().filter(|name| job(name).is_some()).cloned());
        if !stale.is_empty() {
            let jobs = self.place.job_names().await?;
            stale.retain(|name| job(name).is_some_and(|job| !jobs.contains(&job)));
        }
        Ok(stale)
    }

    /// Sends a commit. Returns `None` if its outcome is unknown.
    async fn send(
        &mut self,
        base: &TableMetadata,
        builder: TableMetadataBuilder,
    ) -> Result<Option<bool>> {
        match self.catalog.commit(base, builder.build().map_err(invalid)?).await? {
            CommitOutcome::Committed(table) => {
                // The commit stands without this, and a vacuum makes up for it.
                let unused = expire::unused_metadata(&self.manifests, base, &table).await;
                if let Err(error) = async { self.place.output.delete(unused?).await }.await {
                    tracing::warn!("cannot delete expired manifests: {}", error.message());
                }
                self.set_head(*table).map(|()| Some(true))
            }
            CommitOutcome::Refused if self.refusals >= MAX_REFUSALS => Err(Error::unavailable(
                format!("the catalog keeps refusing commits to {}", self.place),
            )
            .with_help("nothing is lost; its log may say why")),
            CommitOutcome::Refused => {
                self.refusals += 1;
                Ok(Some(false))
            }
            CommitOutcome::Unknown => Ok(None),
        }
    }

    /// The paths of all files that these snapshots need, within the table.
    async fn reachable(
        &mut self,
        table: &TableMetadata,
        is_wanted: impl Fn(i64) -> bool + Send,
    ) -> Result<BTreeSet<String>> {
        let (mut paths, mut manifests) = (Vec::new(), BTreeMap::new());
        for snapshot in
            Vec::from_iter(table.snapshots().filter(|snapshot| is_wanted(snapshot.snapshot_id())))
        {
            paths.push(snapshot.manifest_list().to_owned());
            let list = self.manifests.list_of(table, snapshot).await?;
            manifests.extend(
                list.into_iter().map(|manifest| (manifest.manifest_path.clone(), manifest)),
            );
        }
        paths.extend(manifests.keys().cloned());
        for loaded in self.manifests.load(table, &Vec::from_iter(manifests.into_values())).await? {
            paths.extend(loaded.entries.iter().map(|entry| entry.file_path().to_owned()));
        }
        // Such a path could be another name for a file in the folder.
        let outside = || unsupported("files outside its folder");
        paths
            .iter()
            .map(|path| relative_path(table.location(), path).map(String::from).ok_or_else(outside))
            .collect()
    }
}

#[async_trait]
impl TableLog for IcebergLog {
    async fn catch_up(&mut self) -> Result<()> {
        match self.catalog.load().await? {
            Lookup::Absent => self.head = None,
            Lookup::Unchanged => {}
            Lookup::Found(table) => self.set_head(*table)?,
        }
        Ok(())
    }

    fn table(&self) -> Option<&TableDefinition> {
        self.head.as_ref().map(|(_, definition)| definition)
    }

    fn required_columns(&self) -> Vec<&str> {
        let fields =
            self.head.iter().flat_map(|(table, _)| table.current_schema().as_struct().fields());
        fields.filter(|field| field.required).map(|field| field.name.as_str()).collect()
    }

    fn check(&self, change: RowChange) -> Result<()> {
        match &self.head {
            Some((table, _)) if table.properties().contains_key("encryption.key-id") => {
                Err(unsupported("encryption"))
            }
            Some((table, _)) if change == RowChange::Add => schema::check_rules(table),
            _ => Ok(()),
        }
    }

    fn numbering(&self, redefines: bool) -> Option<Arc<dyn FieldNumbering>> {
        Some(Arc::new(Evolution::new(self.metadata().as_deref(), redefines)))
    }

    fn promotes_to(&self, to: &TableDefinition) -> bool {
        self.metadata().is_some_and(|table| {
            let (old, new) = (
                table.current_schema(),
                Evolution::new(Some(&table), false).apply(to.columns.fields()),
            );
            new.is_ok_and(|new| {
                old.field_id_to_name_map().keys().all(|id| new.field_by_id(*id).is_some())
            })
        })
    }

    async fn marker(&mut self, name: &str) -> Result<u64> {
        Ok(self
            .head
            .as_ref()
            .and_then(|(table, _)| table.properties().get(name)?.parse().ok())
            .unwrap_or(0))
    }

    fn next_version(&self) -> u64 {
        self.head.as_ref().map_or(1, |(table, _)| table.next_sequence_number() as u64)
    }

    async fn files(&mut self) -> Result<Vec<LiveFile>> {
        let Some(table) = self.metadata() else { return Ok(Vec::new()) };
        let all = self.manifests.current(&table).await?.into_iter();
        let (data, deletes): (Vec<_>, Vec<_>) =
            all.partition(|manifest| manifest.content == ManifestContentType::Data);
        let loaded = self.manifests.load(&table, &data).await?;
        let mut namer = FileNamer::new(
            &table,
            self.place.output.cloud() == Some(Cloud::Azure),
            !deletes.is_empty(),
        );
        let mut files = Vec::new();
        for (manifest, loaded) in data.iter().zip(loaded) {
            files.extend(
                loaded
                    .entries
                    .iter()
                    .map(|entry| namer.live(manifest.partition_spec_id, entry.data_file())),
            );
        }
        files.sort_by(|a, b| a.file.name.cmp(&b.file.name));
        Ok(files)
    }

    async fn create(&mut self, table: &TableDefinition) -> Result<()> {
        let schema = Evolution::default().apply(table.columns.fields())?;
        let (spec, location) =
            (schema::spec(table, &schema, None)?, self.place.output.url().into());
        let properties = NEW_PROPERTIES
            .iter()
            .map(|(key, value)| (key.to_string(), value.to_string()))
            .collect();
        self.catalog.create(NewTable { location, schema, spec, properties }).await
    }

    async fn try_commit(&mut self, commit: Commit<'_>) -> Result<bool> {
        let Some(base) = self.metadata() else { return Ok(true) };
        let (mut builder, mut evolved) = (self.builder(&base), base.clone());
        if let Some(to) = &commit.table {
            builder = Self::evolve(builder, &base, to, commit.redefines)?;
            if commit.markers.is_empty() {
                return Ok(self.send(&base, builder).await? == Some(true));
            }
            evolved = builder.clone().build().map_err(invalid)?.metadata.into();
        }
        let removed = if commit.removes.is_empty() { Vec::new() } else { self.files().await? };
        let removed = removed.into_iter().filter(|live| commit.removes.contains(&live.file.name));
        let removed = removed.map(|live| live.file.path).collect();

        let prefix = commit.markers.first().map(attempts_of).unwrap_or_default() + &fresh_id();
        self.last_attempt.clone_from(&prefix);
        let (new, written) =
            snapshot::write(&mut self.manifests, &evolved, prefix, &commit, &removed).await?;
        let (id, markers) = (
            new.snapshot_id(),
            commit.markers.iter().map(|(name, count)| (name.clone(), count.to_string())),
        );
        let builder = builder
            .set_branch_snapshot(new, MAIN_BRANCH)
            .and_then(|next| next.set_properties(markers.collect()));
        let builder = builder
            .map_err(invalid)?
            .remove_properties(&self.stale_markers(&base).await?)
            .map_err(invalid)?;
        let outcome = self
            .send(&base, builder.remove_snapshots(&expire::expired(&base, None, EXPIRY_BATCH)?))
            .await?;
        if outcome == Some(false) {
            // A proxy may have sent it twice, so that it was refused because it had succeeded.
            self.catch_up().await?;
            // If a snapshot with its sequence number is there and is another, it has not.
            let is_rival = |other: &SnapshotRef| {
                other.sequence_number() == base.next_sequence_number() && other.snapshot_id() != id
            };
            let is_unused = |table: Arc<TableMetadata>| {
                table.last_sequence_number() == base.last_sequence_number()
                    || table.snapshots().any(is_rival)
            };
            if self.metadata().is_some_and(is_unused) {
                self.place.output.delete(written).await?;
            }
        }
        Ok(outcome == Some(true))
    }

    async fn sync(&mut self) -> Result<()> {
        self.catalog.sync().await
    }

    async fn forget_attempts(&mut self, marker: &(String, u64)) -> Result<()> {
        let (prefix, (names, _)) = (attempts_of(marker), self.place.output.list(METADATA).await?);
        let dead = names
            .iter()
            .filter(|name| name.starts_with(&prefix) && !name.starts_with(&self.last_attempt));
        self.place.output.delete(Vec::from_iter(dead.map(|name| join(METADATA, name)))).await
    }

    async fn expire(&mut self, older_than: Option<Duration>, is_dry: bool) -> Result<Retention> {
        loop {
            let Some(table) = self.metadata() else { return Ok(Retention::default()) };
            if !expire::may_delete_files(&table) {
                return Err(Error::conflict(format!(
                    "{} has gc.enabled=false, so none of its files may be deleted",
                    self.place
                ))
                .with_help("unset that property"));
            }
            let ids = expire::expired(&table, older_than, 1)?;
            let needed = self.reachable(&table, |id| !ids.contains(&id)).await?;
            let released = self.reachable(&table, |id| ids.contains(&id)).await?;
            if is_dry
                || ids.is_empty()
                || self.send(&table, self.builder(&table).remove_snapshots(&ids)).await?
                    == Some(true)
            {
                let removed = released.into_iter().map(|path| (path, i64::MIN)).collect();
                return Ok(Retention {
                    needed,
                    removed,
                    age: older_than.unwrap_or(FILE_RETENTION),
                });
            }
            self.catch_up().await?;
        }
    }
}
