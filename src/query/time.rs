//! Which windows a time falls in.

use std::ops::Range;
use std::time::Duration;

use arrow::array::{Int64Array, UInt32Array};
use arrow::compute::take_record_batch;
use chrono::{DateTime, Offset, TimeZone};
use chrono_tz::{GapInfo, OffsetComponents, Tz};

use super::steps::Rows;
use crate::clock::{Micros, micros};
use crate::{Error, Result};

const HOUR: i64 = 3_600_000_000;
const DAY: i64 = 24 * HOUR;
/// Event times lie within about 30,000 years of 1970, so no sum of a time and a window overflows.
pub(super) const TIMES: Range<Micros> = -1_000_000_000_000_000_000..1_000_000_000_000_000_000;
const MAX_WINDOWS_PER_ROW: i64 = 10_000;

/// How rows are put in windows.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Windowing {
    /// Windows of one size, one of which starts every `slide`.
    Fixed { size: i64, slide: i64, zone: Tz },
    /// A key's window lasts until it has had no row for `gap`.
    Session { gap: i64 },
}

impl Windowing {
    pub fn fixed(size: Duration, slide: Option<Duration>, zone: Tz) -> Result<Self> {
        let (size, slide) = (length(size, "--window")?, length(slide.unwrap_or(size), "--slide")?);
        if slide > size {
            return Err(Error::bad_config(
                "--slide is longer than --window, so rows would be lost",
            )
            .with_help("--window is how long a window lasts, --slide how often one starts"));
        }
        if size / slide > MAX_WINDOWS_PER_ROW {
            let problem = format!("each row would be in over {MAX_WINDOWS_PER_ROW} windows");
            return Err(Error::bad_config(problem).with_help("give a longer --slide"));
        }
        Ok(Self::Fixed { size, slide, zone })
    }

    pub fn session(gap: Duration) -> Result<Self> {
        Ok(Self::Session { gap: length(gap, "--session-gap")? })
    }

    /// The form in which checkpoints name it.
    pub fn describe(self) -> String {
        let text = |length: i64| humantime::format_duration(Duration::from_micros(length as u64));
        match self {
            Self::Fixed { size, slide, zone } => {
                format!("{} every {} in {zone}", text(size), text(slide))
            }
            Self::Session { gap } => format!("sessions with a gap of {}", text(gap)),
        }
    }

    pub fn is_session(self) -> bool {
        matches!(self, Self::Session { .. })
    }

    /// About how many windows a row is in.
    pub fn overlap(self) -> usize {
        match self {
            Self::Fixed { size, slide, .. } => (size as u64).div_ceil(slide as u64) as usize,
            Self::Session { .. } => 1,
        }
    }

    /// The start of the oldest window that a row at `time` could be in.
    pub(super) fn reach_back(self, time: Micros) -> Micros {
        match self {
            Self::Fixed { size, slide, zone } => {
                let mut windows = Vec::new();
                Grid::new(size, slide, zone).covering(time, &mut windows);
                windows.first().map_or(time, |window| window.0)
            }
            Self::Session { gap } => time - gap,
        }
    }

    /// Gives each row once for each of its windows. A session is as yet the row's own.
    pub(super) fn assign(self, mut rows: Rows, times: &Int64Array) -> Result<Rows> {
        // A row without a usable time needs a window too: a filter may yet drop it.
        let time = |row: usize| Some(times.value(row)).filter(|t| TIMES.contains(t)).unwrap_or(0);
        let mut starts = Vec::with_capacity(times.len());
        let mut ends = Vec::with_capacity(times.len());
        match self {
            Self::Session { gap } => {
                starts.extend((0..times.len()).map(time));
                ends.extend(starts.iter().map(|start| start + gap));
            }
            Self::Fixed { size, slide, zone } => {
                let grid = Grid::new(size, slide, zone);
                let mut sources = Vec::with_capacity(times.len());
                // Neighbours are mostly in the same windows.
                let (mut windows, mut valid) = (Vec::new(), 0..0);
                for row in 0..times.len() {
                    let time = time(row);
                    if !valid.contains(&time) {
                        valid = grid.covering(time, &mut windows);
                    }
                    for &(start, end) in &windows {
                        starts.push(start);
                        ends.push(end);
                        sources.push(row as u32);
                    }
                }
                if sources.len() != times.len() {
                    let sources = UInt32Array::from(sources);
                    let batch = match rows.batch.num_columns() {
                        0 => crate::fit::unnamed(rows.batch.schema_ref(), vec![], sources.len())?,
                        _ => take_record_batch(&rows.batch, &sources)?,
                    };
                    rows = rows.derive(batch, &sources)?;
                }
            }
        }
        rows.window = Some([starts.into(), ends.into()]);
        Ok(rows)
    }
}

fn length(duration: Duration, flag: &str) -> Result<i64> {
    match micros(duration) {
        length if (1..=36_600 * DAY).contains(&length) => Ok(length),
        _ => Err(Error::bad_config(format!("{flag} must be between 1us and 100 years"))),
    }
}

/// Numbered windows. Window `n` starts `n` slides after the local midnight that began 1970.
struct Grid {
    size: i64,
    slide: i64,
    zone: Tz,
    /// Short windows keep their length when the clocks change, so that the hour that comes twice is
    /// two windows. Long ones follow the wall clock, so that a day can have 25 hours.
    follows_wall_clock: bool,
}

impl Grid {
    fn new(size: i64, slide: i64, zone: Tz) -> Self {
        Self { size, slide, zone, follows_wall_clock: HOUR % slide != 0 || size >= DAY }
    }

    /// Lists the windows of `time`, oldest first, and returns the times that have the same.
    fn covering(&self, time: Micros, windows: &mut Vec<(Micros, Micros)>) -> Range<Micros> {
        let offset = self.offset_at(time);
        let instant = |local| match self.follows_wall_clock && self.zone != Tz::UTC {
            true => self.first_instant(local),
            false => local - offset,
        };
        let start = |n: i64| instant(n * self.slide);
        let mut n = (time + offset).div_euclid(self.slide);
        // In a repeated hour, later windows have started than the wall clock shows.
        while start(n + 1) <= time {
            n += 1;
        }
        let mut valid = start(n)..start(n + 1);
        windows.clear();
        loop {
            let window = (start(n), instant(n * self.slide + self.size));
            if window.1 <= time {
                valid.start = valid.start.max(window.1);
                break;
            }
            valid.end = valid.end.min(window.1);
            // Starts within a skipped hour all fall on its end.
            if windows.last().is_none_or(|later| later.0 != window.0) {
                windows.push(window);
            }
            n -= 1;
        }
        windows.reverse();
        valid
    }

    fn offset_at(&self, time: Micros) -> i64 {
        let Some(time) = DateTime::from_timestamp_micros(time).filter(|_| self.zone != Tz::UTC)
        else {
            return 0;
        };
        let offset = self.zone.offset_from_utc_datetime(&time.naive_utc());
        1_000_000
            * match self.follows_wall_clock {
                true => i64::from(offset.fix().local_minus_utc()),
                false => offset.base_utc_offset().num_seconds(),
            }
    }

    /// The first instant at which the wall clock shows `local` or later.
    fn first_instant(&self, local: i64) -> Micros {
        let instant = DateTime::from_timestamp_micros(local).and_then(|wall| {
            let wall = wall.naive_utc();
            let shown = self.zone.from_local_datetime(&wall).earliest();
            shown.or_else(|| GapInfo::new(&wall, &self.zone)?.end)
        });
        instant.map_or(local, |instant| instant.timestamp_micros())
    }
}

/// An instant as people read it.
pub(crate) fn show(time: Micros) -> String {
    DateTime::from_timestamp_micros(time).map_or_else(|| format!("{time} µs"), |t| t.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_instant_is_in_the_windows_that_hold_it_whatever_was_asked_before() {
        let mut random = fastrand::Rng::with_seed(1);
        let zones = [Tz::UTC, Tz::Europe__Berlin, Tz::America__Havana, Tz::Australia__Lord_Howe];
        let minute = HOUR / 60;
        let shapes = [
            (HOUR, HOUR),
            (DAY, DAY),
            (45 * minute, 45 * minute),
            (DAY, HOUR),
            (7 * minute, 2 * minute),
        ];
        for (zone, (size, slide)) in zones.into_iter().flat_map(|z| shapes.map(|s| (z, s))) {
            let grid = Grid::new(size, slide, zone);
            for day in ["2026-03-08", "2026-03-29", "2026-04-05", "2026-10-25", "2026-11-01"] {
                let midnight: DateTime<chrono::Utc> = format!("{day}T00:00:00Z").parse().unwrap();
                for _ in 0..100 {
                    let time = midnight.timestamp_micros() + random.i64(-720..720) * minute;
                    let (mut windows, mut again) = (Vec::new(), Vec::new());
                    let valid = grid.covering(time, &mut windows);
                    assert!(valid.contains(&time), "{zone} {size} {time}");
                    assert!(windows.iter().all(|&(start, end)| start <= time && time < end));
                    assert!(if size == slide { windows.len() == 1 } else { !windows.is_empty() });
                    for other in [valid.start, valid.end - 1] {
                        grid.covering(other, &mut again);
                        assert_eq!(again, windows, "{zone} {size} {time}");
                    }
                }
            }
        }
    }
}
