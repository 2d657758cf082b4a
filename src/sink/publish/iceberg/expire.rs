//! Which snapshots have expired, and which manifests go with them.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use iceberg::spec::{MAIN_BRANCH, SnapshotRef, TableMetadata};

use super::invalid;
use super::manifests::Manifests;
use super::schema::relative_path;
use crate::Result;

pub(super) const MAX_AGE: &str = "history.expire.max-snapshot-age-ms";
pub(super) const MIN_SNAPSHOTS: &str = "history.expire.min-snapshots-to-keep";
const USUAL_MAX_AGE: Duration = Duration::from_hours(5 * 24);

pub(super) fn may_delete_files(table: &TableMetadata) -> bool {
    table.properties().get("gc.enabled").is_none_or(|on| on != "false")
}

/// The current snapshot, and then its ancestors.
fn ancestry(table: &TableMetadata) -> impl Iterator<Item = &SnapshotRef> {
    std::iter::successors(table.current_snapshot(), |snapshot| {
        table.snapshot_by_id(snapshot.parent_snapshot_id()?)
    })
}

/// The snapshots from before `older_than`, or else those that the table's properties let go. There are
/// none if they would be fewer than `least`.
pub(super) fn expired(
    table: &TableMetadata,
    older_than: Option<Duration>,
    least: usize,
) -> Result<Vec<i64>> {
    let now = chrono::Utc::now().timestamp_millis();
    let choose = |max_age: Option<u64>, count: Option<u64>| {
        let setting = |key| table.properties().get(key).and_then(|value| value.parse::<u64>().ok());
        let usual = max_age.or(setting(MAX_AGE)).map_or(USUAL_MAX_AGE, Duration::from_millis);
        let count = if older_than.is_some() {
            1
        } else {
            count.or(setting(MIN_SNAPSHOTS)).unwrap_or(1).max(1)
        };
        let is_old = |snapshot: &&SnapshotRef| {
            i128::from(now - snapshot.timestamp_ms())
                >= older_than.unwrap_or(usual).as_millis() as i128
        };
        let kept = ancestry(table)
            .enumerate()
            .take_while(|(place, snapshot)| (*place as u64) < count || !is_old(snapshot));
        let kept: HashSet<i64> = kept.map(|(_, snapshot)| snapshot.snapshot_id()).collect();
        let old = table.snapshots().filter(is_old).map(|snapshot| snapshot.snapshot_id());
        Vec::from_iter(old.filter(|id| !kept.contains(id)))
    };
    if !may_delete_files(table) || choose(None, None).len() < least.max(1) {
        return Ok(Vec::new());
    }
    // The library shows a table's branches and tags only in its JSON.
    let refs = serde_json::to_value(table).map_err(invalid)?["refs"].take();
    let main = &refs[MAIN_BRANCH];
    let mut ids =
        choose(main["max-snapshot-age-ms"].as_u64(), main["min-snapshots-to-keep"].as_u64());
    for (_, other) in
        refs.as_object().into_iter().flatten().filter(|(name, _)| *name != MAIN_BRANCH)
    {
        // A branch has a history and a retention of its own, which is left to whoever made it.
        ids.retain(|id| other["type"] == "tag" && other["snapshot-id"] != *id);
    }
    Ok(ids)
}

/// The lists and the manifests that only the snapshots which `after` has lost need, within the table.
pub(super) async fn unused_metadata(
    manifests: &Manifests,
    before: &TableMetadata,
    after: &TableMetadata,
) -> Result<Vec<String>> {
    let mut unused = BTreeSet::new();
    for lost in
        ancestry(before).filter(|snapshot| after.snapshot_by_id(snapshot.snapshot_id()).is_none())
    {
        unused.extend(
            manifests
                .list_of(before, lost)
                .await?
                .into_iter()
                .map(|manifest| manifest.manifest_path),
        );
        unused.insert(lost.manifest_list().to_owned());
    }
    if unused.is_empty() {
        return Ok(Vec::new());
    }
    // A later ancestor has no old manifest that the oldest one lacks.
    let line = Vec::from_iter(ancestry(after).map(|snapshot| snapshot.snapshot_id()));
    let between = line.get(1..line.len().saturating_sub(1)).unwrap_or_default();
    for kept in after.snapshots().filter(|snapshot| !between.contains(&snapshot.snapshot_id())) {
        for manifest in manifests.list_of(after, kept).await? {
            unused.remove(&manifest.manifest_path);
        }
    }
    Ok(unused
        .iter()
        .filter_map(|path| relative_path(before.location(), path))
        .map(String::from)
        .collect())
}
