//! The sink's options, under the names that the command and SQL use too.

use std::time::Duration;

use chrono_tz::Tz;

use crate::format::FormatOptions;
use crate::options::{
    DURATION, SIZE, Setting, ValueParser, choice, choices, list, optional, options, parsed,
    repeated, switch, with_default,
};
use crate::partition::{TimeBuckets, is_hidden};
use crate::{Error, Result};

choices! {
    /// What to do about the rows that an output already has.
    #[derive(serde::Serialize, serde::Deserialize)]
    #[serde(rename_all = "kebab-case")]
    pub enum Mode {
        /// Keep them, and add what this job has not read
        Append = "append",
        /// Read all the input, and delete all earlier parts once the new ones are in place
        Overwrite = "overwrite",
        /// The same, but delete only in the partitions that get rows
        OverwritePartitions = "overwrite-partitions",
    }
}

choices! {
    /// How finished parts become a table that readers see.
    pub enum TableFormat {
        /// Plain directories, which readers list
        Hive = "hive",
        /// A Delta Lake table, whose log shows each commit at once
        Delta = "delta",
        /// An Iceberg table, by itself or in a REST catalog
        Iceberg = "iceberg",
    }
}

options! {
    /// How a [`FileSink`](super::FileSink) lays out, rolls and commits its parts.
    ///
    /// ```
    /// use partwise::sink::SinkOptions;
    ///
    /// let mut options = SinkOptions::from_pairs([("roll-size", "64MiB")])?;
    /// options.partition_by = vec!["country".into()];
    /// assert_eq!(options.roll_size, 64 << 20);
    /// # Ok::<(), partwise::Error>(())
    /// ```
    pub struct SinkOptions {
        /// Columns that become Hive directories, and leave the files. For Iceberg, also transforms such as
        /// day(ts) or bucket(16,id)
        partition_by: Vec<String> = list(parsed("COLUMNS")),

        /// Directories by time: day, hour, none, or a pattern such as '%Y-%m-%d--%H' [default: hour for
        /// Kafka without --partition-by, else none]
        partition_by_time: Option<TimeBuckets> = optional(parsed("BUCKETS")),

        /// What to do about rows that the output already has [default: never delete or write twice]
        mode: Option<Mode> = optional(choice("MODE")),

        /// How parts are published [default: what the output already is, else hive]
        table_format: Option<TableFormat> = optional(choice("FORMAT")),

        /// The time zone of windows and time partitions, such as Europe/Berlin
        time_zone: Tz = with_default(ValueParser::new("ZONE", zone), "UTC").under("Parts"),

        /// The start of each part's name
        prefix: String = with_default(parsed("TEXT"), "part").under("Parts"),

        /// The end of each part's name [default: the format's]
        suffix: Option<String> = optional(parsed("TEXT")).allowing_hyphen().under("Parts"),

        /// The target size of a file. Parquet closes only at a checkpoint, so reaching this starts one early
        roll_size: u64 = with_default(SIZE, "128MiB").under("Parts"),

        /// The age at which a row part rolls [default: 1m]
        roll_interval: Option<Duration> = optional(DURATION).under("Parts"),

        /// How long a row part may go without a row before it rolls [default: 1m]
        roll_idle: Option<Duration> = optional(DURATION).under("Parts"),

        /// Hold Parquet parts under --roll-size this long at most, and merge them
        compact_for: Option<Duration> = optional(DURATION).under("Parts"),

        /// Put a _SUCCESS file in each partition once it is complete
        success_file: bool = switch().under("Complete partitions"),

        /// How long after its time has ended a partition is complete; or, for a partition that has no
        /// time, how long after its last row
        partition_delay: Option<Duration> = optional(DURATION).under("Complete partitions"),

        /// The Hive metastore to tell of each partition, as thrift://HOST:PORT
        metastore: Option<String> = optional(parsed("URL")).under("Complete partitions"),

        /// The Iceberg REST catalog that has the table
        catalog: Option<String> = optional(parsed("URL")).under("Catalog"),

        /// The table in the catalog or the metastore
        table: Option<String> = optional(parsed("DB.NAME")).under("Catalog"),

        /// A setting for the catalog, such as warehouse, token or credential
        catalog_options: Vec<Setting> = repeated(parsed("KEY=VALUE")).named("catalog-option").under("Catalog"),

        /// The job's name. Several jobs can share an output
        job: String = with_default(parsed("NAME"), "default").under("Job"),

        /// Keep the checkpoint log here, and not in the output
        state: Option<String> = optional(parsed("URL")).under("Job"),

        /// Go on from the saved positions although the columns or the query have changed. Earlier Parquet
        /// parts are rewritten with the new types
        accept_change: bool = switch().under("Job"),

        /// Let an overwrite delete files that partwise did not write
        delete_other_files: bool = switch().under("Job"),

        /// How long a stream's checkpoint may take
        checkpoint_timeout: Duration = with_default(DURATION, "10m").under("Job"),

        /// How often a checkpoint's failed request to a remote store is sent again
        tolerable_checkpoint_failures: u32 = with_default(parsed("COUNT"), "3").under("Job"),

        /// A setting for the object store, beside its environment variables
        store_options: Vec<Setting> =
            repeated(parsed("KEY=VALUE")).named("store-option").under("Job"),

        /// The memory for rows that wait. What does not fit spills to local disk
        memory: u64 = with_default(SIZE, "512MiB").under("Job"),

        /// The most partitions that may get rows between two checkpoints
        max_partitions: usize = with_default(parsed("COUNT"), "100000").under("Job"),

        /// How many threads work at once [default: all cores]
        threads: Option<usize> = optional(ValueParser::new("COUNT", thread_count)).under("Job"),
    }
    nested {
        /// The format of the parts.
        format: FormatOptions,
    }
    setters sink_setters;
}

impl SinkOptions {
    /// Options from the command's names and values, such as `("partition-by", "country")`.
    pub fn from_pairs(
        pairs: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
    ) -> Result<Self> {
        crate::options::from_pairs(pairs)
    }

    /// How many threads work at once.
    pub fn threads(&self) -> usize {
        let cores = || std::thread::available_parallelism().map_or(1, usize::from).min(256);
        self.threads.unwrap_or_else(cores).max(1)
    }

    /// Whether the options say that the output is an Iceberg table.
    pub(super) fn is_iceberg(&self) -> bool {
        self.table_format.map_or(self.catalog.is_some(), |format| format == TableFormat::Iceberg)
    }

    pub(super) fn time_buckets(&self) -> &TimeBuckets {
        self.partition_by_time.as_ref().unwrap_or(&TimeBuckets::None)
    }

    /// Refuses options that contradict each other, or that would give names that readers skip.
    pub(super) fn check(&self, is_row_format: bool) -> Result<()> {
        let refuse = |what: String, help: &str| Err(Error::bad_config(what).with_help(help));
        if !is_row_format && (self.roll_interval.is_some() || self.roll_idle.is_some()) {
            return refuse(
                "--roll-interval and --roll-idle are for row formats: Parquet rolls only on a checkpoint".into(),
                "use --checkpoint-interval, and --compact-for if that gives too many files",
            );
        }
        let format = &self.format;
        let for_parquet = [
            ("--compact-for", self.compact_for.is_some()),
            ("--timestamp-unit", format.timestamp_unit.is_some()),
            ("--compat", format.compat.is_some()),
        ];
        if let Some((name, _)) = for_parquet.iter().find(|(_, given)| is_row_format && *given) {
            return refuse(
                format!("{name} is for Parquet only"),
                "leave it out; row parts grow until --roll-size, --roll-interval or --roll-idle",
            );
        }
        let (prefix, suffix) = (&self.prefix, self.suffix.as_deref().unwrap_or_default());
        let is_unsafe = |c: char| c.is_control() || matches!(c, '/' | '\\' | ':' | '#');
        let name = format!("{prefix}{suffix}");
        if prefix.is_empty() || is_hidden(prefix) || name.contains(is_unsafe) || name.len() > 160 {
            return refuse(
                format!("a part cannot be named {prefix:?}...{suffix:?}"),
                "--prefix must start with neither . nor _; it and --suffix must be short, with no / \\ : or #",
            );
        }
        let is_plain = |c: char| c.is_alphanumeric() || matches!(c, '-' | '_');
        if !(1..=100).contains(&self.job.len()) || !self.job.chars().all(is_plain) {
            return refuse(
                format!("{:?} cannot be a job's name", self.job),
                "give --job up to 100 letters, digits, - and _",
            );
        }
        if self.roll_size == 0 {
            return refuse("--roll-size cannot be zero".into(), "give a size such as 128MiB");
        }
        if self.memory < 1 << 20 {
            return refuse("--memory must be at least 1MiB".into(), "give a size such as 512MiB");
        }
        Ok(())
    }
}

fn zone(text: &str) -> Result<Tz, String> {
    let mut zones = chrono_tz::TZ_VARIANTS.iter().copied();
    let any_case = || zones.find(|zone| zone.name().eq_ignore_ascii_case(text));
    text.parse()
        .ok()
        .or_else(any_case)
        .ok_or("give a zone's name, such as UTC or Europe/Berlin".into())
}

fn thread_count(text: &str) -> Result<usize, String> {
    text.parse()
        .ok()
        .filter(|count| (1..=256).contains(count))
        .ok_or("give a number from 1 to 256".into())
}
