//! Making the snapshot of a commit.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use iceberg::spec::{
    DataFile, ManifestContentType, ManifestEntry, ManifestFile, ManifestStatus, Operation,
    PartitionSpec, Snapshot, Summary, TableMetadata,
};

use super::data_file::describe;
use super::manifests::{LoadedManifest, Manifests, SnapshotWriter};
use super::schema::relative_path;
use crate::Result;
use crate::sink::publish::ReplacementKind;
use crate::sink::publish::table::Commit;

/// How many files, rows and bytes.
#[derive(Default)]
struct FileTotals([u64; 3]);

impl FileTotals {
    fn count(&mut self, file: &DataFile) {
        let [files, rows, bytes] = self.0;
        self.0 = [files + 1, rows + file.record_count(), bytes + file.file_size_in_bytes()];
    }
}

/// Writes the manifests of the table's next snapshot, which lacks the files at the `removed` paths. Also
/// returns the names of what it has written.
pub(super) async fn write(
    manifests: &mut Manifests,
    table: &TableMetadata,
    prefix: String,
    commit: &Commit<'_>,
    removed: &BTreeSet<String>,
) -> Result<(Snapshot, Vec<String>)> {
    let snapshot_id = (uuid::Uuid::new_v4().as_u64_pair().1 >> 2) as i64;
    let mut all = manifests.current(table).await?;
    let mut writer = SnapshotWriter { manifests, table, snapshot_id, prefix, written: Vec::new() };
    let (mut added, mut deleted) = (FileTotals::default(), FileTotals::default());
    if !removed.is_empty() {
        all = remove(&mut writer, all, removed, &mut deleted).await?;
    }
    all = writer.merge(all).await?;

    let mut by_spec = BTreeMap::new();
    for file in &commit.adds {
        let (spec, data_file) = describe(*file, table)?;
        added.count(&data_file);
        let empty = || LoadedManifest {
            schema: table.current_schema().clone(),
            spec: PartitionSpec::clone(&spec),
            entries: Vec::new(),
        };
        let entry = ManifestEntry {
            status: ManifestStatus::Added,
            snapshot_id: None,
            sequence_number: None,
            file_sequence_number: None,
            data_file,
        };
        by_spec.entry(spec.spec_id()).or_insert_with(empty).entries.push(entry);
    }
    for new in by_spec.into_values() {
        all.insert(0, writer.manifest(new).await?);
    }

    let operation = match commit.purpose {
        None => Operation::Append,
        Some(ReplacementKind::Compaction) => Operation::Replace,
        Some(_) if commit.adds.is_empty() => Operation::Delete,
        Some(_) => Operation::Overwrite,
    };
    let summary =
        Summary { operation, additional_properties: summarise(table, &all, &added, &deleted) };
    let snapshot = Snapshot::builder()
        .with_snapshot_id(snapshot_id)
        .with_parent_snapshot_id(table.current_snapshot_id())
        .with_sequence_number(table.next_sequence_number())
        // Readers refuse a history that goes backwards, as it would after a writer with a fast clock.
        .with_timestamp_ms(chrono::Utc::now().timestamp_millis().max(table.last_updated_ms()))
        .with_manifest_list(writer.list(all).await?)
        .with_summary(summary)
        .with_schema_id(table.current_schema_id())
        .build();
    Ok((snapshot, writer.written))
}

/// Writes again each manifest that has one of the `removed` files.
async fn remove(
    writer: &mut SnapshotWriter<'_>,
    all: Vec<ManifestFile>,
    removed: &BTreeSet<String>,
    deleted: &mut FileTotals,
) -> Result<Vec<ManifestFile>> {
    let (data, deletes): (Vec<_>, Vec<_>) =
        all.into_iter().partition(|manifest| manifest.content == ManifestContentType::Data);
    let (location, mut kept) = (writer.table.location(), Vec::new());
    for (loaded, manifest) in
        writer.manifests.load(writer.table, &data).await?.into_iter().zip(data)
    {
        let is_removed = |entry: &ManifestEntry| {
            removed
                .contains(relative_path(location, entry.file_path()).unwrap_or(entry.file_path()))
        };
        if !loaded.entries.iter().any(is_removed) {
            kept.push(manifest);
            continue;
        }
        let mut entries = loaded.entries.clone();
        for entry in entries.iter_mut().filter(|entry| is_removed(entry)) {
            entry.status = ManifestStatus::Deleted;
            deleted.count(entry.data_file());
        }
        kept.push(
            writer
                .manifest(LoadedManifest {
                    schema: loaded.schema.clone(),
                    spec: loaded.spec.clone(),
                    entries,
                })
                .await?,
        );
    }
    // Deleted rows are rows of earlier files, so without those their files mean nothing.
    if kept.iter().any(|manifest| manifest.has_added_files() || manifest.has_existing_files()) {
        kept.extend(deletes);
    }
    Ok(kept)
}

/// The counts by which engines plan, and show a table's history.
fn summarise(
    table: &TableMetadata,
    all: &[ManifestFile],
    added: &FileTotals,
    deleted: &FileTotals,
) -> HashMap<String, String> {
    let parent = table.current_snapshot().map(|parent| &parent.summary().additional_properties);
    let before = |key: &str| parent.map_or(Some(0), |parent| parent.get(key)?.parse::<u64>().ok());
    let mut counts = Vec::new();
    for (index, (name, gone)) in
        [("data-files", "deleted"), ("records", "deleted"), ("files-size", "removed")]
            .into_iter()
            .enumerate()
    {
        let (plus, minus, total) = (added.0[index], deleted.0[index], format!("total-{name}"));
        counts.extend((plus > 0).then(|| (format!("added-{name}"), plus)));
        counts.extend((minus > 0).then(|| (format!("{gone}-{name}"), minus)));
        counts.extend(before(&total).map(|before| (total, (before + plus).saturating_sub(minus))));
    }
    let has_deletes = all.iter().any(|manifest| manifest.content == ManifestContentType::Deletes);
    for key in ["total-delete-files", "total-position-deletes", "total-equality-deletes"] {
        counts.extend(
            if has_deletes { before(key) } else { Some(0) }.map(|count| (key.to_owned(), count)),
        );
    }
    counts.into_iter().map(|(key, count)| (key, count.to_string())).collect()
}
