//! The sink's options, under the names that the command and SQL use too.

use std::time::Duration;

use chrono_tz::Tz;

use crate::format::FormatOptions;
use crate::options::{self, Setting};
use crate::partition::{TimeBuckets, is_hidden};
use crate::{Error, Result};

/// What to do about the rows that an output already has.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum, serde::Serialize, serde::Deserialize,
)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    /// Keep them, and add what this job has not read
    Append,
    /// Read all the input, and delete all earlier parts once the new ones are in place
    Overwrite,
    /// The same, but delete only in the partitions that get rows
    OverwritePartitions,
}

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
#[derive(Debug, Clone, clap::Args)]
#[non_exhaustive]
pub struct SinkOptions {
    /// Columns that become Hive directories, and leave the files
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',', help_heading = None)]
    pub partition_by: Vec<String>,

    /// Directories by time: day, hour, none, or a pattern such as '%Y-%m-%d--%H' [default: hour for
    /// Kafka without --partition-by, else none]
    #[arg(long, value_name = "BUCKETS", help_heading = None)]
    pub partition_by_time: Option<TimeBuckets>,

    /// What to do about rows that the output already has [default: never delete or write twice]
    #[arg(long, value_enum, ignore_case = true, help_heading = None)]
    pub mode: Option<Mode>,

    /// The format of the parts.
    #[command(flatten)]
    pub format: FormatOptions,

    /// The time zone of windows and time partitions, such as Europe/Berlin
    #[arg(long, value_name = "ZONE", default_value = "UTC", value_parser = zone, help_heading = "Parts")]
    pub time_zone: Tz,

    /// The start of each part's name
    #[arg(long, value_name = "TEXT", default_value = "part", help_heading = "Parts")]
    pub prefix: String,

    /// The end of each part's name [default: the format's]
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, help_heading = "Parts")]
    pub suffix: Option<String>,

    /// The size at which a row part rolls. For Parquet it brings the checkpoint forward
    #[arg(long, value_name = "SIZE", default_value = "128MiB", value_parser = options::size)]
    #[arg(help_heading = "Parts")]
    pub roll_size: u64,

    /// The age at which a row part rolls [default: 1m]
    #[arg(long, value_name = "DURATION", value_parser = options::duration, help_heading = "Parts")]
    pub roll_interval: Option<Duration>,

    /// How long a row part may go without a row before it rolls [default: 1m]
    #[arg(long, value_name = "DURATION", value_parser = options::duration, help_heading = "Parts")]
    pub roll_idle: Option<Duration>,

    /// Hold Parquet parts under --roll-size this long at most, and merge them
    #[arg(long, value_name = "DURATION", value_parser = options::duration, help_heading = "Parts")]
    pub compact_for: Option<Duration>,

    /// Put a _SUCCESS file in each partition once it is complete
    #[arg(long, help_heading = "Complete partitions")]
    pub success_file: bool,

    /// How long after its time has ended a partition is complete; or, for a partition that has no
    /// time, how long after its last row
    #[arg(long, value_name = "DURATION", value_parser = options::duration)]
    #[arg(help_heading = "Complete partitions")]
    pub partition_delay: Option<Duration>,

    /// The Hive metastore to tell of each partition, as thrift://HOST:PORT
    #[arg(long, value_name = "URL", requires = "table", help_heading = "Complete partitions")]
    pub metastore: Option<String>,

    /// The table in the metastore
    #[arg(
        long,
        value_name = "DB.NAME",
        requires = "metastore",
        help_heading = "Complete partitions"
    )]
    pub table: Option<String>,

    /// The job's name. Several jobs can share an output
    #[arg(long, value_name = "NAME", default_value = "default", help_heading = "Job")]
    pub job: String,

    /// Keep the checkpoint log here, and not in the output
    #[arg(long, value_name = "URL", help_heading = "Job")]
    pub state: Option<String>,

    /// Go on from the saved positions although the columns or the query have changed. Earlier Parquet
    /// parts are rewritten with the new types
    #[arg(long, help_heading = "Job")]
    pub accept_change: bool,

    /// Let an overwrite delete files that partwise did not write
    #[arg(long, help_heading = "Job")]
    pub delete_other_files: bool,

    /// How long a stream's checkpoint may take
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = options::duration)]
    #[arg(help_heading = "Job")]
    pub checkpoint_timeout: Duration,

    /// How often a checkpoint's failed request to a remote store is sent again
    #[arg(long, value_name = "COUNT", default_value = "3", help_heading = "Job")]
    pub tolerable_checkpoint_failures: u32,

    /// A setting for the object store, beside its environment variables
    #[arg(long = "store-option", value_name = "KEY=VALUE", help_heading = "Job")]
    pub store_options: Vec<Setting>,

    /// The memory for rows that wait. What does not fit spills to local disk
    #[arg(long, value_name = "SIZE", default_value = "512MiB", value_parser = options::size)]
    #[arg(help_heading = "Job")]
    pub memory: u64,

    /// The most partitions that may get rows between two checkpoints
    #[arg(long, value_name = "COUNT", default_value_t = 100_000, help_heading = "Job")]
    pub max_partitions: usize,

    /// How many threads work at once [default: all cores]
    #[arg(long, value_name = "COUNT", help_heading = "Job")]
    #[arg(value_parser = clap::builder::RangedU64ValueParser::<usize>::new().range(1..=256))]
    pub threads: Option<usize>,
}

impl Default for SinkOptions {
    fn default() -> Self {
        options::defaults()
    }
}

impl SinkOptions {
    /// Options from the command's names and values, such as `("partition-by", "country")`.
    pub fn from_pairs(
        pairs: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
    ) -> Result<Self> {
        options::from_pairs(pairs)
    }

    /// How many threads work at once.
    pub fn threads(&self) -> usize {
        let cores = || std::thread::available_parallelism().map_or(1, usize::from).min(256);
        self.threads.unwrap_or_else(cores).max(1)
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

fn zone(text: &str) -> Result<Tz, &'static str> {
    let mut zones = chrono_tz::TZ_VARIANTS.iter().copied();
    let any_case = || zones.find(|zone| zone.name().eq_ignore_ascii_case(text));
    text.parse().ok().or_else(any_case).ok_or("give a zone's name, such as UTC or Europe/Berlin")
}
