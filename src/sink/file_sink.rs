//! The sink's configuration, from which sessions, committers and writers start.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use arrow::datatypes::Fields;
use parking_lot::Mutex;

use super::place::JobPaths;
use super::policy::ByTime;
use super::snapshot::FileSnapshot;
use super::{Mode, PartitionCommitPolicy, RollingPolicy, SinkOptions, TableFormat};
use crate::catalog::Metastore;
use crate::clock::{Clock, SystemClock};
use crate::format::{
    BulkFormat, Compression, CustomFormat, FileFormat, FormatOptions, RowEncoder, TimestampUnit,
};
use crate::partition::{Partitioner, TimeBuckets};
use crate::store::Store;
use crate::{Error, Result};

/// A remote part goes up, and is renamed, in one request, which S3 limits to 5 GiB.
const MAX_REMOTE_ROLL_SIZE: u64 = 2 << 30;

/// Counters that all sessions and writers of a sink add to.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct SinkStats {
    /// Rows that writers have taken.
    pub rows_written: AtomicU64,
    /// Rows in finished parts.
    pub rows_published: AtomicU64,
    /// Bytes of finished parts.
    pub bytes_published: AtomicU64,
    /// Finished parts.
    pub parts_published: AtomicU64,
    /// Checkpoints that changed something.
    pub checkpoints: AtomicU64,
}

/// An output and how to write it. Making one touches no file, and cloning one is cheap.
#[derive(Debug, Clone)]
pub struct FileSink {
    store: Store,
    /// Whether the output was given with a `/` at its end, which makes it no file.
    is_directory: bool,
    pub(super) options: SinkOptions,
    /// The column that gives each row's time.
    pub(crate) event_time: Option<String>,
    /// The columns of a table whose types win over the job's.
    pub(super) adopted: Option<Fields>,
    pub(super) clock: Arc<dyn Clock>,
    pub(super) partitioner: Option<Arc<dyn Partitioner>>,
    pub(super) custom_format: Option<CustomFormat>,
    rolling: Option<Arc<dyn RollingPolicy>>,
    pub(super) commit_policy: Option<Arc<dyn PartitionCommitPolicy>>,
    state: Option<Store>,
    /// Shared by the clones, so that they fetch one token.
    #[cfg(feature = "iceberg")]
    catalog: Arc<Mutex<Option<Arc<super::publish::RestClient>>>>,
    pub(super) stats: Arc<SinkStats>,
    /// The name under which this sink holds its log, from the first fence to a clean end.
    pub(super) owner: Arc<Mutex<Option<String>>>,
    /// What an overwrite replaces, if that was listed before the sink is opened.
    pub(super) snapshot: Option<Arc<FileSnapshot>>,
}

impl FileSink {
    /// A sink for a local path, or an `s3://`, `gs://`, `az://` or `hdfs://` URL.
    ///
    /// A local path that ends in `.csv`, `.jsonl`, `.txt` or `.parquet` is one file, unless it is
    /// partitioned. Any other output is a directory.
    pub fn new(output: impl AsRef<str>, options: SinkOptions) -> Result<Self> {
        let sink =
            Self::with_store(Store::open(output.as_ref(), &options.store_options)?, options)?;
        Ok(Self { is_directory: output.as_ref().ends_with('/'), ..sink })
    }

    /// As [`new`](Self::new), and if the options name a catalog, that is asked for the table's location
    /// and for credentials. The `output` is then optional: a new table is made there, and one that exists
    /// must be there.
    pub async fn connect(output: Option<&str>, options: SinkOptions) -> Result<Self> {
        #[cfg(feature = "iceberg")]
        if options.catalog.is_some() {
            return Self::with_store(super::publish::locate(output, &options).await?, options);
        }
        let missing = || {
            Error::bad_config("there is no output")
                .with_help("give its location, or --catalog and --table")
        };
        Self::new(output.ok_or_else(missing)?, options)
    }

    /// A sink for a directory in any object store.
    pub fn with_store(store: Store, options: SinkOptions) -> Result<Self> {
        let state = options.state.as_ref().map(|url| Store::open(url, &options.store_options));
        Ok(Self {
            store,
            is_directory: false,
            state: state.transpose()?,
            options,
            clock: Arc::new(SystemClock),
            event_time: None,
            adopted: None,
            #[cfg(feature = "iceberg")]
            catalog: Arc::default(),
            partitioner: None,
            custom_format: None,
            rolling: None,
            commit_policy: None,
            stats: Arc::default(),
            owner: Arc::default(),
            snapshot: None,
        })
    }

    /// Takes the time from `clock`.
    #[must_use]
    pub fn with_clock(self, clock: Arc<dyn Clock>) -> Self {
        Self { clock, ..self }
    }

    /// Chooses directories with `partitioner`.
    #[must_use]
    pub fn with_partitioner(self, partitioner: Arc<dyn Partitioner>) -> Self {
        Self { partitioner: Some(partitioner), ..self }
    }

    /// Writes a row format of your own.
    #[must_use]
    pub fn with_row_encoder(self, encoder: Arc<dyn RowEncoder>) -> Self {
        Self { custom_format: Some(CustomFormat::Row(encoder)), ..self }
    }

    /// Writes a bulk format of your own.
    #[must_use]
    pub fn with_bulk_format(self, format: Arc<dyn BulkFormat>) -> Self {
        Self { custom_format: Some(CustomFormat::Bulk(format)), ..self }
    }

    /// Finishes parts when `policy` says so, in place of rolling by age and idleness.
    #[must_use]
    pub fn with_rolling_policy(self, policy: Arc<dyn RollingPolicy>) -> Self {
        Self { rolling: Some(policy), ..self }
    }

    /// Tells `policy` of complete partitions.
    #[must_use]
    pub fn with_commit_policy(self, policy: Arc<dyn PartitionCommitPolicy>) -> Self {
        Self { commit_policy: Some(policy), ..self }
    }

    /// The options.
    pub fn options(&self) -> &SinkOptions {
        &self.options
    }

    /// The options, to change before the sink is opened. `state` and `store_options` are fixed.
    pub fn options_mut(&mut self) -> &mut SinkOptions {
        &mut self.options
    }

    /// The clock.
    pub fn clock(&self) -> &Arc<dyn Clock> {
        &self.clock
    }

    /// The output: a directory, or a single file.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// What has been written and published so far.
    pub fn stats(&self) -> &Arc<SinkStats> {
        &self.stats
    }

    /// Whether the output is one file and not a directory.
    pub fn is_single_file(&self) -> bool {
        self.single_file().is_some()
    }

    /// Whether a row's directory depends on its time.
    pub fn needs_time(&self) -> bool {
        *self.options.time_buckets() != TimeBuckets::None
    }

    /// Refuses options that do not go together. Opening the sink does this too.
    pub fn check(&self) -> Result<()> {
        let options = &self.options;
        options.check(self.is_row_format())?;
        self.metastore()?;
        if self.store.local_path().is_none() && options.roll_size > MAX_REMOTE_ROLL_SIZE {
            return Err(Error::bad_config("in a remote store, --roll-size can be 2GiB at most"));
        }
        if self.is_single_file() && (options.success_file || options.metastore.is_some()) {
            return Err(Error::bad_config(
                "--success-file and --metastore need an output directory",
            ));
        }
        self.check_table_options()
    }

    /// Refuses what a table with a log of its own cannot hold.
    pub(super) fn check_table_options(&self) -> Result<()> {
        let has_catalog = self.options.catalog.is_some();
        let is_iceberg = self.options.is_iceberg();
        if has_catalog && (!is_iceberg || self.options.table.is_none()) {
            return Err(Error::bad_config("--catalog is for an Iceberg table, and needs its name")
                .with_help("give --table NAMESPACE.NAME, and no other --table-format"));
        }
        if !is_iceberg && self.options.table_format != Some(TableFormat::Delta) {
            return Ok(());
        }
        let (options, format) = (&self.options, &self.options.format);
        let other_unit = format.timestamp_unit.is_some_and(|unit| unit != TimestampUnit::Us);
        let refused = [
            (self.is_single_file(), "a file as the output", "give a directory"),
            (
                self.is_row_format() || self.custom_format.is_some(),
                "a --format other than parquet",
                "leave it out",
            ),
            (self.partitioner.is_some(), "a partitioner of your own", "use --partition-by"),
            (
                is_iceberg && self.needs_time(),
                "--partition-by-time",
                "partition by a transform of a column, as in --partition-by 'hour(ts)'",
            ),
            (format.compat.is_some(), "--compat", "leave it out"),
            (other_unit, "a --timestamp-unit other than us", "leave it out"),
            (
                options.success_file,
                "--success-file",
                "leave it out: readers see only whole commits",
            ),
            (
                options.metastore.is_some(),
                "--metastore",
                "register the table's location once, with another engine",
            ),
        ];
        match refused.into_iter().find(|(is_given, ..)| *is_given) {
            Some((_, what, help)) => {
                let table = if is_iceberg { "an Iceberg table" } else { "a Delta table" };
                Err(Error::bad_config(format!("{table} cannot have {what}")).with_help(help))
            }
            None => Ok(()),
        }
    }

    /// A single file's name, and the format options that its suffix stands for.
    fn single_file(&self) -> Option<(&str, FormatOptions)> {
        let is_partitioned = self.needs_time()
            || self.partitioner.is_some()
            || !self.options.partition_by.is_empty();
        let path = self
            .store
            .local_path()
            .filter(|_| !is_partitioned && !self.is_directory && self.options.catalog.is_none())?;
        let name = path.file_name()?.to_str()?;
        let (lower, mut options) = (name.to_lowercase(), self.options.format.clone());
        let packed = [Compression::Gzip, Compression::Zstd]
            .into_iter()
            .find(|c| lower.ends_with(c.suffix()));
        let format = match lower
            .trim_end_matches(packed.map_or("", Compression::suffix))
            .rsplit_once('.')?
            .1
        {
            "parquet" if packed.is_none() => FileFormat::Parquet,
            "csv" => FileFormat::Csv,
            "tsv" => {
                options.csv.delimiter =
                    if options.csv.delimiter == b',' { b'\t' } else { options.csv.delimiter };
                FileFormat::Csv
            }
            "jsonl" | "ndjson" | "json" => FileFormat::Json,
            "txt" => FileFormat::Text,
            _ => return None,
        };
        (options.format, options.compression) =
            (options.format.or(Some(format)), options.compression.or(packed));
        (!path.is_dir()).then_some((name, options))
    }

    pub(super) fn format_options(&self) -> FormatOptions {
        self.single_file().map_or_else(|| self.options.format.clone(), |(_, options)| options)
    }

    pub(super) fn is_row_format(&self) -> bool {
        match &self.custom_format {
            Some(custom) => matches!(custom, CustomFormat::Row(_)),
            None => {
                self.format_options().format.is_some_and(|format| format != FileFormat::Parquet)
            }
        }
    }

    pub(super) fn place(&self) -> Result<JobPaths> {
        let file = self.single_file().map(|(name, _)| name.to_owned());
        let folder = file.as_ref().and_then(|_| self.store.local_path()?.parent()?.to_str());
        let output =
            folder.map_or_else(|| Ok(self.store.clone()), |folder| Store::open(folder, &[]))?;
        JobPaths::new(output, file, &self.options.job, self.state.as_ref())
    }

    pub(super) fn rolling_policy(&self) -> Arc<dyn RollingPolicy> {
        let by_time = || Arc::new(ByTime::new(&self.options, self.is_row_format())) as _;
        self.rolling.clone().unwrap_or_else(by_time)
    }

    /// Whether Parquet parts may be held across checkpoints.
    pub(super) fn compacts(&self) -> bool {
        self.options.compact_for.is_some() || self.rolling.is_some()
    }

    #[cfg(feature = "iceberg")]
    pub(super) fn catalog_client(&self) -> Result<Option<Arc<super::publish::RestClient>>> {
        let mut client = self.catalog.lock();
        if client.is_none() {
            *client = super::publish::RestClient::new(&self.options)?;
        }
        Ok(client.clone())
    }

    pub(super) fn metastore(&self) -> Result<Option<Metastore>> {
        match (&self.options.metastore, &self.options.table) {
            (Some(url), Some(table)) => {
                Ok(Some(Metastore::new(url, table)?.with_type_changes(self.options.accept_change)))
            }
            (None, None) => Ok(None),
            (None, Some(_)) if self.options.catalog.is_some() => Ok(None),
            _ => Err(Error::bad_config("--table goes together with --metastore or --catalog")),
        }
    }

    /// This sink as another job, whose log lies in the output.
    pub(super) fn as_job(&self, job: String, mode: Option<Mode>) -> Self {
        let options = SinkOptions { job, mode, state: None, ..self.options.clone() };
        Self { options, state: None, owner: Arc::default(), ..self.clone() }
    }
}
