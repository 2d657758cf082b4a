//! A Delta table as one process last saw it, and commits on the condition that it still is that.

use std::collections::HashMap;
use std::time::Duration;

use delta_kernel::SnapshotRef;
use serde_json::{Value, json};

use super::LOG;
use super::actions::LiveFile;
use super::definition::DeltaDefinition;
use super::kernel::Kernel;
use crate::Result;
use crate::store::{Store, join};

/// Unless the table's properties say otherwise.
const CHECKPOINT_INTERVAL: u64 = 100;
const LOG_RETENTION: Duration = Duration::from_hours(30 * 24);
const FILE_RETENTION: Duration = Duration::from_hours(7 * 24);

/// One commit.
#[derive(Debug, Default)]
pub(super) struct Commit {
    /// What `DESCRIBE HISTORY` shows.
    pub operation: &'static str,
    /// The table from this commit on.
    pub definition: Option<DeltaDefinition>,
    /// `txn` actions. They have no time, so they never expire.
    pub markers: Vec<(String, u64)>,
    pub adds: Vec<Value>,
    pub removes: Vec<Value>,
}

#[derive(Debug)]
pub(super) struct DeltaLog {
    pub store: Store,
    kernel: Kernel,
    /// The version and its definition, once there is a table.
    head: Option<(u64, DeltaDefinition)>,
    /// It lags behind `head` by this process's own commits.
    snapshot: Option<SnapshotRef>,
    /// Those that have been asked for or written since another writer's last commit.
    markers: HashMap<String, u64>,
}

fn commit_name(version: u64) -> String {
    format!("{LOG}/{version:020}.json")
}

/// The version that a commit, a checkpoint or a checksum belongs to.
fn version_of(name: &str) -> Option<u64> {
    name.split_once('.').filter(|(digits, _)| digits.len() == 20)?.0.parse().ok()
}

impl DeltaLog {
    /// Reads the newest version. This writes nothing.
    pub async fn read(store: &Store) -> Result<Self> {
        let kernel = Kernel::new(store)?;
        let mut log = Self {
            store: store.clone(),
            kernel,
            head: None,
            snapshot: None,
            markers: HashMap::new(),
        };
        log.catch_up().await?;
        Ok(log)
    }

    pub fn definition(&self) -> Option<&DeltaDefinition> {
        self.head.as_ref().map(|(_, definition)| definition)
    }

    /// The version of the next commit.
    pub fn next_version(&self) -> u64 {
        self.head.as_ref().map_or(0, |(version, _)| version + 1)
    }

    /// Reads what other writers have committed.
    pub async fn catch_up(&mut self) -> Result<()> {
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
        self.snapshot = Some(snapshot);
        self.markers.clear();
        Ok(())
    }

    /// The kernel's view of the version that this process has got to.
    async fn snapshot(&mut self) -> Result<Option<SnapshotRef>> {
        let Some((version, _)) = self.head else { return Ok(None) };
        if self.snapshot.as_ref().is_none_or(|known| known.version() != version) {
            self.snapshot = Some(self.kernel.snapshot(self.snapshot.clone(), Some(version)).await?);
        }
        Ok(self.snapshot.clone())
    }

    /// The number in an application's last `txn` action, or 0.
    pub async fn marker(&mut self, application: &str) -> Result<u64> {
        if let Some(known) = self.markers.get(application) {
            return Ok(*known);
        }
        let Some(snapshot) = self.snapshot().await? else { return Ok(0) };
        let marker = self.kernel.marker(snapshot, application).await?.unwrap_or(0).max(0) as u64;
        self.markers.insert(application.into(), marker);
        Ok(marker)
    }

    pub async fn files(&mut self) -> Result<Vec<LiveFile>> {
        let (Some(snapshot), Some((_, definition))) = (self.snapshot().await?, &self.head) else {
            return Ok(Vec::new());
        };
        let logged = self.kernel.files(snapshot).await?;
        Ok(LiveFile::all(logged, &self.store, &definition.table.partition_columns))
    }

    /// When each file was removed, by its path in the log, and how long the table keeps such files.
    pub async fn tombstones(&mut self) -> Result<(HashMap<String, i64>, Duration)> {
        let Some(snapshot) = self.snapshot().await? else {
            return Ok((HashMap::new(), FILE_RETENTION));
        };
        let retention = snapshot.table_properties().deleted_file_retention_duration;
        Ok((self.kernel.tombstones(snapshot).await?, retention.unwrap_or(FILE_RETENTION)))
    }

    /// Makes a commit that was only read durable. Its author may have been killed before it did.
    pub async fn sync(&self) -> Result<()> {
        self.store.sync(LOG).await
    }

    /// Creates the next version, or returns false because that exists.
    ///
    /// It may be this very commit, if an answer was lost. So after false or an error, callers catch up
    /// and look for their marker, and never just send it again.
    pub async fn try_commit(&mut self, commit: Commit, now_millis: i64) -> Result<bool> {
        let Commit { operation, definition, markers, adds, removes } = commit;
        let (version, before) = (self.next_version(), self.definition());
        let Some(after) = definition.or_else(|| before.cloned()) else { return Ok(true) };
        let mut actions = vec![json!({"commitInfo": {
            "timestamp": now_millis,
            "operation": operation,
            "operationParameters": {},
            "isBlindAppend": removes.is_empty(),
            "engineInfo": concat!("partwise/", env!("CARGO_PKG_VERSION")),
        }})];
        if before.is_none_or(|before| before.protocol != after.protocol) {
            if before.is_some() {
                tracing::warn!(
                    "{} now has a timestamp with no zone, so its readers must know timestampNtz",
                    self.store
                );
            }
            actions.push(json!({"protocol": after.protocol}));
        }
        if before.is_none_or(|before| before.metadata != after.metadata) {
            actions.push(json!({"metaData": after.metadata}));
        }
        actions.extend(
            markers.iter().map(|(id, number)| json!({"txn": {"appId": id, "version": number}})),
        );
        let lines = actions.iter().chain(&removes).chain(&adds).map(|action| format!("{action}\n"));
        let content: String = lines.collect();
        if version == 0 {
            self.store.create_directories(&[LOG]).await?;
        } else if self.snapshot.as_ref().is_some_and(|read| read.version() == version - 1) {
            // A power loss must not keep this commit and drop the one before.
            self.sync().await?;
        }
        if !self.store.create(&commit_name(version), content.into()).await? {
            return Ok(false);
        }
        self.head = Some((version, after));
        self.markers.extend(markers);
        // The commit stands without this, and the next checkpoint makes up for it.
        if let Err(error) = self.keep_up(now_millis).await {
            tracing::warn!("cannot write a checkpoint: {}", error.message());
        }
        Ok(true)
    }

    /// Writes a checkpoint when one is due, and then deletes the commits that have expired.
    async fn keep_up(&mut self, now_millis: i64) -> Result<()> {
        let known = self.snapshot.as_ref();
        let interval = known.and_then(|known| known.table_properties().checkpoint_interval);
        let last = known.and_then(|known| known.log_segment().checkpoint_version).unwrap_or(0);
        if self.next_version() <= last + interval.map_or(CHECKPOINT_INTERVAL, u64::from) {
            return Ok(());
        }
        let Some(snapshot) = self.snapshot().await? else { return Ok(()) };
        self.snapshot = Some(self.kernel.checkpoint(snapshot).await?);
        self.expire(now_millis).await
    }

    /// Deletes all that precedes the newest checkpoint which is older than the log's retention.
    pub async fn expire(&mut self, now_millis: i64) -> Result<()> {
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
            if written.is_none_or(|at| i128::from(now_millis - at) < retention.as_millis() as i128)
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
