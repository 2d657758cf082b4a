//! A Delta table as one process last saw it, and commits on the condition that it still is that.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use delta_kernel::SnapshotRef;
use serde_json::{Value, json};

use super::actions::{self, LoggedFile, decode_path};
use super::definition::DeltaDefinition;
use super::kernel::Kernel;
use crate::clock::Clock;
use crate::sink::FileSink;
use crate::sink::log::table::TableDefinition;
use crate::sink::place::JobPaths;
use crate::sink::publish::table::{Commit, LiveFile, Retention, RowChange, TableLog};
use crate::sink::publish::{DELTA_LOG as LOG, ReplacementKind};
use crate::store::{Store, join};
use crate::{Error, Result};

/// Unless the table's properties say otherwise.
const CHECKPOINT_INTERVAL: u64 = 100;
const LOG_RETENTION: Duration = Duration::from_hours(30 * 24);
const FILE_RETENTION: Duration = Duration::from_hours(7 * 24);
/// After a commit that removes this many files, a checkpoint spares each reader from replaying them.
const MANY_REMOVES: usize = 1000;

#[derive(Debug)]
pub(in crate::sink::publish) struct DeltaLog {
    store: Store,
    clock: Arc<dyn Clock>,
    kernel: Kernel,
    /// The version and its definition, once there is a table.
    head: Option<(u64, DeltaDefinition)>,
    /// It lags behind `head` by this process's own commits.
    snapshot: Option<SnapshotRef>,
    /// Those that have been asked for or written since another writer's last commit.
    markers: HashMap<String, u64>,
    /// The files of `head`, once they have been asked for.
    files: Option<Arc<[LoggedFile]>>,
}

fn commit_name(version: u64) -> String {
    format!("{LOG}/{version:020}.json")
}

/// The version that a commit, a checkpoint or a checksum belongs to.
fn version_of(name: &str) -> Option<u64> {
    name.split_once('.').filter(|(digits, _)| digits.len() == 20)?.0.parse().ok()
}

impl DeltaLog {
    pub fn open(sink: &FileSink, place: &JobPaths) -> Result<Box<dyn TableLog>> {
        let (store, clock, kernel) =
            (place.output.clone(), sink.clock.clone(), Kernel::new(&place.output)?);
        Ok(Box::new(Self {
            store,
            clock,
            kernel,
            head: None,
            snapshot: None,
            markers: HashMap::new(),
            files: None,
        }))
    }

    fn now_millis(&self) -> i64 {
        self.clock.now() / 1000
    }

    fn definition(&self) -> Option<&DeltaDefinition> {
        self.head.as_ref().map(|(_, definition)| definition)
    }

    /// The kernel's view of the version that this process has got to.
    async fn snapshot(&mut self) -> Result<Option<SnapshotRef>> {
        let Some((version, _)) = self.head else { return Ok(None) };
        if self.snapshot.as_ref().is_none_or(|known| known.version() != version) {
            self.snapshot = Some(self.kernel.snapshot(self.snapshot.clone(), Some(version)).await?);
        }
        Ok(self.snapshot.clone())
    }

    async fn logged_files(&mut self) -> Result<Arc<[LoggedFile]>> {
        if self.files.is_none()
            && let (Some(snapshot), Some((_, definition))) = (self.snapshot().await?, &self.head)
        {
            let (logged, keys) =
                (self.kernel.files(snapshot).await?, &definition.table.partition_columns);
            self.files = Some(LoggedFile::all(logged, &self.store, keys).into());
        }
        Ok(self.files.clone().unwrap_or_default())
    }

    /// Creates the next version, or returns false because that exists.
    async fn write(
        &mut self,
        operation: &str,
        after: DeltaDefinition,
        mut actions: Vec<Value>,
    ) -> Result<bool> {
        let (version, before) = (self.next_version(), self.definition());
        let removes = actions.iter().filter(|action| action.get("remove").is_some()).count();
        let mut first = vec![json!({"commitInfo": {
            "timestamp": self.now_millis(),
            "operation": operation,
            "operationParameters": {},
            "isBlindAppend": removes == 0,
            "engineInfo": concat!("partwise/", env!("CARGO_PKG_VERSION")),
        }})];
        if before.is_none_or(|before| before.protocol != after.protocol) {
            if before.is_some() {
                tracing::warn!(
                    "{} now has a timestamp with no zone, so its readers must know timestampNtz",
                    self.store
                );
            }
            first.push(json!({"protocol": after.protocol}));
        }
        if before.is_none_or(|before| before.metadata != after.metadata) {
            first.push(json!({"metaData": after.metadata}));
        }
        actions.splice(..0, first);
        let content: String = actions.iter().map(|action| format!("{action}\n")).collect();
        if version == 0 {
            self.store.create_directories(&[LOG]).await?;
        } else if self.snapshot.as_ref().is_some_and(|read| read.version() == version - 1) {
            // A power loss must not keep this commit and drop the one before.
            self.sync().await?;
        }
        if !self.store.create(&commit_name(version), content.into()).await? {
            return Ok(false);
        }
        (self.head, self.files) = (Some((version, after)), None);
        // The commit stands without this, and the next checkpoint makes up for it.
        if let Err(error) = self.keep_up(removes).await {
            tracing::warn!("cannot write a checkpoint: {}", error.message());
        }
        Ok(true)
    }

    /// Writes a checkpoint when one is due, and then deletes the commits that have expired.
    async fn keep_up(&mut self, removes: usize) -> Result<()> {
        let known = self.snapshot.as_ref();
        let interval = known.and_then(|known| known.table_properties().checkpoint_interval);
        let last = known.and_then(|known| known.log_segment().checkpoint_version).unwrap_or(0);
        let is_due = self.next_version() > last + interval.map_or(CHECKPOINT_INTERVAL, u64::from);
        if !is_due && removes < MANY_REMOVES {
            return Ok(());
        }
        let Some(snapshot) = self.snapshot().await? else { return Ok(()) };
        self.snapshot = Some(self.kernel.checkpoint(snapshot).await?);
        self.expire_commits().await
    }

    /// Deletes all that precedes the newest checkpoint which is older than the log's retention.
    async fn expire_commits(&mut self) -> Result<()> {
        let Some(snapshot) = self.snapshot().await? else { return Ok(()) };
        let properties = snapshot.table_properties();
        // Such checkpoints have further files, which they share.
        let has_sidecars = self.definition().is_some_and(|table| table.has_feature("v2Checkpoint"));
        if properties.enable_expired_log_cleanup == Some(false) || has_sidecars {
            return Ok(());
        }
        let retention = properties.log_retention_duration.unwrap_or(LOG_RETENTION);
        let (mut names, _) = self.store.list(LOG).await?;
        names.retain(|name| version_of(name).is_some());
        names.sort();
        let mut oldest_kept = None;
        for name in names.iter().filter(|name| name.ends_with(".checkpoint.parquet")) {
            let written = self.store.modified_millis(&join(LOG, name)).await?;
            if written
                .is_none_or(|at| i128::from(self.now_millis() - at) < retention.as_millis() as i128)
            {
                break;
            }
            oldest_kept = version_of(name);
        }
        for name in names.iter().take_while(|name| version_of(name) < oldest_kept) {
            self.store.delete([join(LOG, name)]).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl TableLog for DeltaLog {
    async fn catch_up(&mut self) -> Result<()> {
        if let Some((version, _)) = self.head {
            // Old commits are cleaned up in order. So while this one is there, the next is absent only
            // if nobody has made it.
            if self.store.size(&commit_name(version + 1)).await?.is_none()
                && self.store.size(&commit_name(version)).await?.is_some()
            {
                return Ok(());
            }
        } else if !self.store.has_files(LOG).await? {
            return Ok(());
        }
        let snapshot = self.kernel.snapshot(self.snapshot.clone(), None).await?;
        let actions = snapshot.table_configuration();
        let definition = DeltaDefinition::read(actions.protocol(), actions.metadata());
        self.head =
            Some((snapshot.version(), definition.map_err(|error| error.context(&self.store))?));
        (self.snapshot, self.files) = (Some(snapshot), None);
        self.markers.clear();
        Ok(())
    }

    fn table(&self) -> Option<&TableDefinition> {
        self.definition().map(|definition| &definition.table)
    }

    fn required_columns(&self) -> Vec<&str> {
        self.definition().into_iter().flat_map(DeltaDefinition::required_columns).collect()
    }

    fn check(&self, change: RowChange) -> Result<()> {
        let Some(table) = self.definition() else { return Ok(()) };
        table.check_protocol()?;
        match change {
            RowChange::Add => table.check_rules(),
            RowChange::Remove if table.is_append_only() => {
                Err(Error::conflict("the table has delta.appendOnly, so no row can be removed")
                    .with_help("unset that property, or choose --mode append"))
            }
            _ => Ok(()),
        }
    }

    async fn marker(&mut self, application: &str) -> Result<u64> {
        if let Some(known) = self.markers.get(application) {
            return Ok(*known);
        }
        let Some(snapshot) = self.snapshot().await? else { return Ok(0) };
        let marker = self.kernel.marker(snapshot, application).await?.unwrap_or(0).max(0) as u64;
        self.markers.insert(application.into(), marker);
        Ok(marker)
    }

    fn next_version(&self) -> u64 {
        self.head.as_ref().map_or(0, |(version, _)| version + 1)
    }

    async fn files(&mut self) -> Result<Vec<LiveFile>> {
        let live = |logged: &LoggedFile| LiveFile {
            unreadable: logged.check_plain().err(),
            file: logged.file.clone(),
            is_in_partition: true,
        };
        Ok(self.logged_files().await?.iter().map(live).collect())
    }

    async fn create(&mut self, table: &TableDefinition) -> Result<()> {
        let definition = DeltaDefinition::create(table, self.now_millis())?;
        self.write("CREATE TABLE", definition, Vec::new()).await.map(drop)
    }

    async fn try_commit(&mut self, commit: Commit<'_>) -> Result<bool> {
        let Commit { purpose, table, redefines, markers, adds, removes } = commit;
        let Some(before) = self.definition().cloned() else { return Ok(true) };
        let after = match &table {
            Some(table) if redefines => before.replaced_by(table)?,
            Some(table) => before.extended_by(table)?,
            None => before.clone(),
        };
        let (changes_rows, now) = (purpose != Some(ReplacementKind::Compaction), self.now_millis());
        // These have no time, so they never expire.
        let mut actions = Vec::from_iter(
            markers.iter().map(|(id, number)| json!({"txn": {"appId": id, "version": number}})),
        );
        if !removes.is_empty() {
            for live in
                self.logged_files().await?.iter().filter(|live| removes.contains(&live.file.name))
            {
                actions.push(live.remove(&before.table.partition_columns, changes_rows, now)?);
            }
        }
        for file in adds {
            actions.push(actions::add(file, &after.table.partition_columns, changes_rows, now)?);
        }
        let operation = match purpose {
            None if actions.is_empty() => "FENCE",
            None | Some(ReplacementKind::Overwrite) => "WRITE",
            Some(ReplacementKind::Compaction) => "OPTIMIZE",
            Some(ReplacementKind::Drop) => "DELETE",
            Some(ReplacementKind::TypeChange) => "CHANGE COLUMN",
        };
        let is_committed = self.write(operation, after, actions).await?;
        if is_committed {
            self.markers.extend(markers);
        }
        Ok(is_committed)
    }

    async fn sync(&mut self) -> Result<()> {
        self.store.sync(LOG).await
    }

    async fn expire(&mut self, older_than: Option<Duration>, is_dry: bool) -> Result<Retention> {
        let Some(snapshot) = self.snapshot().await? else { return Ok(Retention::default()) };
        let usual =
            snapshot.table_properties().deleted_file_retention_duration.unwrap_or(FILE_RETENTION);
        let mut retention = Retention { age: older_than.unwrap_or(usual), ..Retention::default() };
        for live in self.logged_files().await?.iter() {
            live.check_inside()?;
            retention.needed.insert(live.file.path.clone());
        }
        let tombstones = self.kernel.tombstones(snapshot).await?;
        retention.removed.extend(tombstones.iter().map(|(path, at)| (decode_path(path), *at)));
        if !is_dry {
            self.expire_commits().await?;
        }
        Ok(retention)
    }
}
