//! Reading and writing manifests and their lists. The library encodes them in memory, and the store keeps them.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use iceberg::io::FileIO;
use iceberg::spec::{
    FormatVersion, Manifest, ManifestContentType, ManifestEntry, ManifestFile, ManifestList,
    ManifestListWriter, ManifestStatus, ManifestWriterBuilder, PartitionSpec, SchemaRef, Snapshot,
    TableMetadata,
};
use tokio::task::spawn_blocking;

use super::schema::relative_path;
use super::{METADATA, invalid};
use crate::sink::publish::table::unsupported;
use crate::store::{Store, join, retry};
use crate::{Error, Result};

const IN_MEMORY: &str = "memory:///file.avro";
const READ_AHEAD: usize = 8;
/// This many manifests of about one size are merged. So each entry is written again only a few times,
/// and a snapshot has only a few dozen manifests, however old the table is.
const FAN_IN: usize = 8;
/// Manifests of `FAN_IN` to this power files wait until there are many more. A reader can skip a
/// manifest by its partitions, but must read all of one that it needs.
const LARGE: u32 = 3;
/// A manifest of half this size is not merged any more.
const TARGET_BYTES: i64 = 8 << 20;

/// The live entries of a manifest, each with its snapshot and sequence numbers.
#[derive(Debug)]
pub(super) struct LoadedManifest {
    pub schema: SchemaRef,
    pub spec: PartitionSpec,
    pub entries: Vec<ManifestEntry>,
}

/// The metadata files of one table. Those of its current snapshot are kept once they have been read.
#[derive(Debug)]
pub(super) struct Manifests {
    pub store: Store,
    pub tries: u32,
    list: Option<(String, Vec<ManifestFile>)>,
    loaded: HashMap<String, Arc<LoadedManifest>>,
}

impl Manifests {
    pub fn new(store: Store, tries: u32) -> Self {
        Self { store, tries, list: None, loaded: HashMap::new() }
    }

    async fn read(&self, table: &TableMetadata, path: &str) -> Result<Bytes> {
        let name = relative_path(table.location(), path)
            .ok_or_else(|| unsupported("manifests outside its folder"))?;
        let content = retry(self.tries, || self.store.get(name)).await?;
        // Its snapshot may have expired since the table was loaded.
        content.ok_or_else(|| self.store.failed("read", name, Error::unavailable("it is gone")))
    }

    pub async fn list_of(
        &self,
        table: &TableMetadata,
        snapshot: &Snapshot,
    ) -> Result<Vec<ManifestFile>> {
        if let Some((_, known)) =
            self.list.as_ref().filter(|(path, _)| path == snapshot.manifest_list())
        {
            return Ok(known.clone());
        }
        parse_list(&self.read(table, snapshot.manifest_list()).await?)
    }

    /// The manifests of the current snapshot that have live files.
    pub async fn current(&mut self, table: &TableMetadata) -> Result<Vec<ManifestFile>> {
        let Some(snapshot) = table.current_snapshot() else { return Ok(Vec::new()) };
        let mut list = self.list_of(table, snapshot).await?;
        self.list = Some((snapshot.manifest_list().into(), list.clone()));
        list.retain(|manifest| manifest.has_added_files() || manifest.has_existing_files());
        self.loaded.retain(|path, _| list.iter().any(|manifest| manifest.manifest_path == *path));
        Ok(list)
    }

    pub async fn load(
        &mut self,
        table: &TableMetadata,
        manifests: &[ManifestFile],
    ) -> Result<Vec<Arc<LoadedManifest>>> {
        let mut reads = Vec::new();
        for manifest in manifests {
            reads.push(async {
                if let Some(known) = self.loaded.get(&manifest.manifest_path) {
                    return Ok(known.clone());
                }
                let (content, manifest) =
                    (self.read(table, &manifest.manifest_path).await?, manifest.clone());
                spawn_blocking(move || parse(&content, &manifest).map(Arc::new)).await?
            });
        }
        let loaded: Vec<_> = stream::iter(reads).buffered(READ_AHEAD).try_collect().await?;
        self.loaded.extend(
            manifests
                .iter()
                .map(|manifest| manifest.manifest_path.clone())
                .zip(loaded.iter().cloned()),
        );
        Ok(loaded)
    }
}

fn parse_list(content: &[u8]) -> Result<Vec<ManifestFile>> {
    Ok(ManifestList::parse_with_version(content, FormatVersion::V2)
        .map_err(invalid)?
        .consume_entries()
        .into_iter()
        .collect())
}

fn parse(content: &[u8], listed: &ManifestFile) -> Result<LoadedManifest> {
    let (entries, metadata) = Manifest::parse_avro(content).map_err(invalid)?.into_parts();
    let mut entries = Vec::from_iter(
        entries.into_iter().filter(|entry| entry.is_alive()).map(Arc::unwrap_or_clone),
    );
    for entry in &mut entries {
        entry.status = ManifestStatus::Existing;
        entry.snapshot_id.get_or_insert(listed.added_snapshot_id);
        entry.sequence_number.get_or_insert(listed.sequence_number);
        entry.file_sequence_number.get_or_insert(listed.sequence_number);
    }
    Ok(LoadedManifest {
        schema: metadata.schema().clone(),
        spec: metadata.partition_spec().clone(),
        entries,
    })
}

/// The metadata files of one attempt at a commit. Their names start with `prefix`.
pub(super) struct SnapshotWriter<'a> {
    pub manifests: &'a mut Manifests,
    pub table: &'a TableMetadata,
    pub snapshot_id: i64,
    pub prefix: String,
    /// What it has written, within the table.
    pub written: Vec<String>,
}

impl SnapshotWriter<'_> {
    /// Returns the file's full path.
    async fn put(&mut self, suffix: &str, content: Bytes) -> Result<String> {
        let name = format!("{METADATA}/{}-{suffix}.avro", self.prefix);
        self.written.push(name.clone());
        retry(self.manifests.tries, || self.manifests.store.put(&name, content.clone().into()))
            .await?;
        Ok(join(self.table.location().trim_end_matches('/'), &name))
    }

    pub async fn manifest(
        &mut self,
        LoadedManifest { schema, spec, entries }: LoadedManifest,
    ) -> Result<ManifestFile> {
        let (memory, snapshot_id) = (FileIO::new_with_memory(), self.snapshot_id);
        let encode = async move {
            let mut writer = ManifestWriterBuilder::new(
                memory.new_output(IN_MEMORY)?,
                Some(snapshot_id),
                schema,
                spec,
            )
            .build_v2_data();
            for ManifestEntry {
                status,
                snapshot_id,
                sequence_number,
                file_sequence_number,
                data_file,
            } in entries
            {
                // A new file inherits the sequence number of its snapshot.
                let number = sequence_number.unwrap_or(-1);
                match status {
                    ManifestStatus::Added => writer.add_file(data_file, number)?,
                    ManifestStatus::Existing => writer.add_existing_file(
                        data_file,
                        snapshot_id.unwrap_or_default(),
                        number,
                        file_sequence_number,
                    )?,
                    ManifestStatus::Deleted => {
                        writer.add_delete_file(data_file, number, file_sequence_number)?
                    }
                }
            }
            Ok::<_, iceberg::Error>((
                writer.write_manifest_file().await?,
                memory.new_input(IN_MEMORY)?.read().await?,
            ))
        };
        let (mut manifest, content) =
            spawn_blocking(|| futures::executor::block_on(encode)).await?.map_err(invalid)?;
        manifest.manifest_path = self.put(&format!("m{}", self.written.len()), content).await?;
        Ok(manifest)
    }

    /// Merges the small manifests of each size of which there are many.
    pub async fn merge(&mut self, all: Vec<ManifestFile>) -> Result<Vec<ManifestFile>> {
        let (spec, schema) = (self.table.default_partition_spec(), self.table.current_schema());
        let (mut sizes, mut kept) = (BTreeMap::<u32, Vec<ManifestFile>>::new(), Vec::new());
        let is_on = self
            .table
            .properties()
            .get("commit.manifest-merge.enabled")
            .is_none_or(|on| on != "false");
        for manifest in all {
            let is_earlier = manifest.added_snapshot_id != self.snapshot_id
                && manifest.content == ManifestContentType::Data;
            if is_on
                && is_earlier
                && manifest.partition_spec_id == spec.spec_id()
                && manifest.manifest_length < TARGET_BYTES / 2
            {
                let files = manifest.added_files_count.unwrap_or(1)
                    + manifest.existing_files_count.unwrap_or(0);
                sizes.entry(files.max(1).ilog(FAN_IN as u32)).or_default().push(manifest);
            } else {
                kept.push(manifest);
            }
        }
        let partition_type = self.table.default_partition_type();
        for (size, mut group) in sizes {
            if group.len() < if size < LARGE { FAN_IN } else { FAN_IN * FAN_IN } {
                kept.append(&mut group);
                continue;
            }
            // Another engine may have left thousands, which the next commits go on with.
            let mut bytes = 0;
            let count = group
                .iter()
                .take_while(|manifest| {
                    bytes += manifest.manifest_length;
                    bytes <= 2 * TARGET_BYTES
                })
                .count();
            kept.extend(group.split_off(count));
            let mut entries = Vec::new();
            for (loaded, manifest) in
                self.manifests.load(self.table, &group).await?.iter().zip(group)
            {
                if loaded
                    .spec
                    .partition_type(&loaded.schema)
                    .is_ok_and(|own| own == *partition_type)
                {
                    entries.extend(loaded.entries.iter().cloned());
                } else {
                    kept.push(manifest);
                }
            }
            if !entries.is_empty() {
                kept.push(
                    self.manifest(LoadedManifest {
                        schema: schema.clone(),
                        spec: PartitionSpec::clone(spec),
                        entries,
                    })
                    .await?,
                );
            }
        }
        Ok(kept)
    }

    /// Writes the list, makes all the files durable, and returns the list's full path.
    pub async fn list(&mut self, all: Vec<ManifestFile>) -> Result<String> {
        let (memory, table) = (FileIO::new_with_memory(), self.table);
        let encode = async {
            let output = memory.new_output(IN_MEMORY)?.writer().await?;
            let mut writer = ManifestListWriter::v2(
                output,
                self.snapshot_id,
                table.current_snapshot_id(),
                table.next_sequence_number(),
            );
            writer.add_manifests(all.into_iter())?;
            writer.close().await?;
            memory.new_input(IN_MEMORY)?.read().await
        };
        let content = encode.await.map_err(invalid)?;
        let path = self.put("list", content).await?;
        self.manifests.store.sync(METADATA).await.map(|()| path)
    }
}
