//! A job's own options, under the names that the command uses too.

use std::time::Duration;

use chrono_tz::Tz;

use crate::options::{DURATION, choice, choices, optional, options, parsed, switch, with_default};
use crate::query::Windowing;
use crate::{Error, Result};

const TIME: &str = "Windows and time";
const JOB: &str = "Job";

choices! {
    /// What to do with a row that cannot be read, computed or stored.
    pub enum OnBadRow {
        /// Stop, and name the first such row
        Fail = "fail",
        /// Keep it, its place and the reason under rejected/, and go on
        Reject = "reject",
    }
}

options! {
    /// What a [`Job`](super::Job) computes, and when it takes checkpoints.
    ///
    /// ```
    /// use partwise::job::JobOptions;
    ///
    /// let mut options = JobOptions::from_pairs([("window", "1m"), ("event-time", "ts")])?;
    /// options.sql = Some("SELECT window_start, count(*) FROM input GROUP BY 1".into());
    /// # Ok::<(), partwise::Error>(())
    /// ```
    pub struct JobOptions {
        /// A DataFusion query over the table `input` [default: all rows]
        sql: Option<String> = optional(parsed("QUERY")).allowing_hyphen(),

        /// What to do with a row that cannot be read, computed or stored
        on_bad_row: OnBadRow = with_default(choice("ACTION"), "fail"),

        /// Also echo the rows to stdout
        print: bool = switch(),

        /// Add window_start and window_end to `input`, for GROUP BY, with windows this long
        window: Option<Duration> = optional(DURATION).under(TIME),

        /// How often a window starts [default: when the last one ends]
        slide: Option<Duration> = optional(DURATION).under(TIME),

        /// In place of --window: a key's window lasts until it has had no row for this long
        session_gap: Option<Duration> = optional(DURATION).under(TIME),

        /// A column or SQL expression: the time for windows and time partitions [default: Kafka's
        /// timestamp, else arrival]
        event_time: Option<String> = optional(parsed("EXPR")).under(TIME),

        /// How far out of order a stream may be. A row whose window has closed is rejected and counted
        max_delay: Duration = with_default(DURATION, "1m").under(TIME),

        /// When a whole stream has been quiet this long, let the clock close its windows
        close_when_idle: Option<Duration> = optional(DURATION).under(TIME),

        /// Says that all rows of a key are in one Kafka partition, so that a --kafka-share may aggregate
        keys_follow_partitions: bool = switch().under(TIME),

        /// How often a stream commits [default: 1m; 1s into a single file or -]
        checkpoint_interval: Option<Duration> = optional(DURATION).under(JOB),

        /// The least time from the end of one checkpoint to the start of the next
        checkpoint_min_pause: Duration = with_default(DURATION, "0s").under(JOB),

        /// How often in a row the job starts again after a transient error
        restart_attempts: u32 = with_default(parsed("COUNT"), "3").under(JOB),

        /// How long it waits before that
        restart_delay: Duration = with_default(DURATION, "3s").under(JOB),

        /// Serve Prometheus metrics at HOST:PORT
        metrics: Option<String> = optional(parsed("ADDRESS")).under(JOB),
    }
    setters job_setters;
}

impl JobOptions {
    /// Options from the command's names and values, such as `("window", "1m")`.
    pub fn from_pairs(
        pairs: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
    ) -> Result<Self> {
        crate::options::from_pairs(pairs)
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
