//! A job's own options, under the names that the command uses too.

use std::time::Duration;

use chrono_tz::Tz;

use crate::query::Windowing;
use crate::{Error, Result, options};

const TIME: &str = "Windows and time";
const JOB: &str = "Job";

/// What to do with a row that cannot be read, computed or stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
#[non_exhaustive]
pub enum OnBadRow {
    /// Stop, and name the first such row
    Fail,
    /// Keep it, its place and the reason under rejected/, and go on
    Reject,
}

/// What a [`Job`](super::Job) computes, and when it takes checkpoints.
///
/// ```
/// use partwise::job::JobOptions;
///
/// let mut options = JobOptions::from_pairs([("window", "1m"), ("event-time", "ts")])?;
/// options.sql = Some("SELECT window_start, count(*) FROM input GROUP BY 1".into());
/// # Ok::<(), partwise::Error>(())
/// ```
#[derive(Debug, Clone, clap::Args)]
#[non_exhaustive]
pub struct JobOptions {
    /// A DataFusion query over the table `input` [default: all rows]
    #[arg(long, value_name = "QUERY", allow_hyphen_values = true, help_heading = None)]
    pub sql: Option<String>,

    /// What to do with a row that cannot be read, computed or stored
    #[arg(long, value_enum, default_value = "fail", value_name = "ACTION", help_heading = None)]
    pub on_bad_row: OnBadRow,

    /// Also echo the rows to stdout
    #[arg(long, help_heading = None)]
    pub print: bool,

    /// Add window_start and window_end to `input`, for GROUP BY, with windows this long
    #[arg(long, value_name = "DURATION", value_parser = options::duration, help_heading = TIME)]
    pub window: Option<Duration>,

    /// How often a window starts [default: when the last one ends]
    #[arg(long, value_name = "DURATION", value_parser = options::duration, help_heading = TIME)]
    pub slide: Option<Duration>,

    /// In place of --window: a key's window lasts until it has had no row for this long
    #[arg(long, value_name = "DURATION", value_parser = options::duration, help_heading = TIME)]
    pub session_gap: Option<Duration>,

    /// A column or SQL expression: the time for windows and time partitions [default: Kafka's
    /// timestamp, else arrival]
    #[arg(long, value_name = "EXPR", help_heading = TIME)]
    pub event_time: Option<String>,

    /// How far out of order a stream may be. A row whose window has closed is rejected and counted
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = options::duration)]
    #[arg(help_heading = TIME)]
    pub max_delay: Duration,

    /// When a whole stream has been quiet this long, let the clock close its windows
    #[arg(long, value_name = "DURATION", value_parser = options::duration, help_heading = TIME)]
    pub close_when_idle: Option<Duration>,

    /// Says that all rows of a key are in one Kafka partition, so that a --kafka-share may aggregate
    #[arg(long, help_heading = TIME)]
    pub keys_follow_partitions: bool,

    /// How often a stream commits [default: 1m; 1s into a single file or -]
    #[arg(long, value_name = "DURATION", value_parser = options::duration, help_heading = JOB)]
    pub checkpoint_interval: Option<Duration>,

    /// The least time from the end of one checkpoint to the start of the next
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = options::duration)]
    #[arg(help_heading = JOB)]
    pub checkpoint_min_pause: Duration,

    /// How often in a row the job starts again after a passing fault
    #[arg(long, value_name = "COUNT", default_value = "3", help_heading = JOB)]
    pub restart_attempts: u32,

    /// How long it waits before that
    #[arg(long, value_name = "DURATION", default_value = "3s", value_parser = options::duration)]
    #[arg(help_heading = JOB)]
    pub restart_delay: Duration,

    /// Serve Prometheus metrics at HOST:PORT
    #[arg(long, value_name = "ADDRESS", help_heading = JOB)]
    pub metrics: Option<String>,
}

impl Default for JobOptions {
    fn default() -> Self {
        options::defaults()
    }
}

impl JobOptions {
    /// Options from the command's names and values, such as `("window", "1m")`.
    pub fn from_pairs(
        pairs: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
    ) -> Result<Self> {
        options::from_pairs(pairs)
    }

    pub(super) fn windowing(&self, zone: Tz) -> Result<Option<Windowing>> {
        match (self.window, self.slide, self.session_gap) {
            (None, None, None) => Ok(None),
            (Some(size), slide, None) => Windowing::fixed(size, slide, zone).map(Some),
            (None, None, Some(gap)) => Windowing::session(gap).map(Some),
            _ => Err(Error::bad_config("these window options do not go together").with_help(
                "give --window, with --slide if windows overlap; or give --session-gap",
            )),
        }
    }
}
