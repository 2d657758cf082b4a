//! Windows and running totals over a stream equal DataFusion's answer for a batch.

use std::sync::Arc;

use partwise::arrow::array::{ArrayRef, RecordBatch, TimestampMicrosecondArray};
use partwise::datafusion::prelude::{SessionConfig, SessionContext};
use partwise::job::Job;
use partwise::source::BatchSource;

use super::{
    Event, Pairs, Running, SECOND, Topic, batch, clock, events, job_options, rejects, sink,
};
use crate::support::{Scratch, render, rows, staged};

const AGGREGATES: [&str; 4] = [
    "count(*) AS n, sum(v) AS total, min(v) AS least, avg(v) AS mean",
    "count(DISTINCT v) AS n, median(v) AS middle, sum(v) FILTER (WHERE v > 0) AS gains",
    "array_to_string(array_agg(v ORDER BY v DESC), ',') AS all_values, max(ts) AS latest",
    "first_value(v ORDER BY ts, v) AS opening, nth_value(v, 2 ORDER BY v) AS second_least",
];

#[derive(Debug, Clone, Copy)]
enum Shape {
    Fixed { size: i64, slide: i64 },
    Session { gap: i64 },
}

impl Shape {
    fn random(random: &mut fastrand::Rng, seed: u64) -> Self {
        let size = random.i64(5..60);
        match seed % 3 {
            0 => Self::Fixed { size, slide: size },
            1 => Self::Fixed { size, slide: random.i64(2..size) },
            _ => Self::Session { gap: random.i64(3..25) },
        }
    }

    fn options(self) -> Vec<(&'static str, String)> {
        match self {
            Self::Fixed { size, slide } => {
                vec![("window", format!("{size}s")), ("slide", format!("{slide}s"))]
            }
            Self::Session { gap } => vec![("session-gap", format!("{gap}s"))],
        }
    }

    /// An event's windows, found the slow and plain way.
    fn windows(self, event: &Event, all: &[Event]) -> Vec<(i64, i64)> {
        match self {
            Self::Fixed { size, slide } => {
                let second = event.0 / SECOND;
                let starts = (second - size + 1..=second).filter(|start| start % slide == 0);
                starts.map(|start| (start * SECOND, (start + size) * SECOND)).collect()
            }
            Self::Session { gap } => {
                let (gap, mut first, mut last) = (gap * SECOND, event.0, event.0);
                let near = |first: i64, last: i64| {
                    let times = all.iter().filter(|other| other.1 == event.1).map(|other| other.0);
                    times.clone().find(|t| {
                        (first - gap < *t && *t < first) || (last < *t && *t < last + gap)
                    })
                };
                while let Some(time) = near(first, last) {
                    (first, last) = (first.min(time), last.max(time));
                }
                vec![(first, last + gap)]
            }
        }
    }

    fn table(self, all: &[Event]) -> RecordBatch {
        let pairs = all
            .iter()
            .flat_map(|event| self.windows(event, all).into_iter().map(|w| (event.clone(), w)));
        let (repeated, (starts, ends)): (Vec<_>, (Vec<_>, Vec<_>)) = pairs.unzip();
        let edge = |times: Vec<i64>| Arc::new(TimestampMicrosecondArray::from(times)) as ArrayRef;
        let columns = ["ts", "k", "v"].into_iter().zip(batch(&repeated).columns().to_vec());
        RecordBatch::try_from_iter(
            columns.chain([("window_start", edge(starts)), ("window_end", edge(ends))]),
        )
        .unwrap()
    }
}

fn batch_answer(table: RecordBatch, sql: &str) -> Vec<String> {
    let context = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(1));
    context.register_batch("input", table).unwrap();
    let answer = async { context.sql(sql).await?.collect().await };
    let mut rows = render(&tokio::runtime::Runtime::new().unwrap().block_on(answer).unwrap());
    rows.sort();
    rows
}

/// Runs a stream in random epochs, with clean stops and crashes. Returns its rows and its rejects.
fn disturbed(
    all: &[Event],
    options: Pairs,
    random: &mut fastrand::Rng,
) -> (Vec<String>, Vec<String>) {
    let (scratch, topic, clock) = (Scratch::new(), Topic::default(), clock());
    let out = scratch.path("out");
    let start = |random: &mut fastrand::Rng| {
        let sink = sink(&out, &clock, &[("threads", &random.u8(1..4).to_string())]);
        Running::start(Job::new(topic.reader(random.u64(..)), sink, job_options(options)))
    };
    let (mut job, mut unread) = (start(random), all);
    while !unread.is_empty() {
        let (some, others) = unread.split_at(random.usize(1..=unread.len().min(60)));
        let before = job.handle.report().rows_read;
        topic.push(some);
        unread = others;
        job.read(before + random.u64(0..=some.len() as u64));
        match random.u8(0..6) {
            0 => job = (job.stop(), start(random)).1,
            1 => job = (job.crash(), start(random)).1,
            _ => job.checkpoint(),
        }
    }
    topic.end();
    job.join().unwrap();
    assert_eq!(staged(&out), [""; 0]);
    let mut rejected: Vec<_> =
        rejects(&out).iter().map(|reject| reject["raw"].to_string()).collect();
    rejected.sort();
    (rows(&out), rejected)
}

fn seeds(usual: u64) -> std::ops::Range<u64> {
    0..std::env::var("PARTWISE_SEEDS").map_or(usual, |seeds| seeds.parse().unwrap())
}

fn windowed(seed: u64, shape: Shape, max_delay: &str) -> (String, Vec<(&'static str, String)>) {
    let sql = format!(
        "SELECT window_start, window_end, k, {} FROM input WHERE v <> 7
         GROUP BY window_start, window_end, k HAVING count(*) <> 3",
        AGGREGATES[seed as usize % AGGREGATES.len()]
    );
    let mut options = shape.options();
    options.extend([
        ("sql", sql.clone()),
        ("event-time", "ts".into()),
        ("max-delay", max_delay.into()),
    ]);
    (sql, options)
}

fn borrowed<'a>(options: &'a [(&'a str, String)]) -> Vec<(&'a str, &'a str)> {
    options.iter().map(|(name, value)| (*name, value.as_str())).collect()
}

#[test]
fn windows_over_a_disturbed_stream_equal_the_batch_answer() {
    for seed in seeds(12) {
        let random = &mut fastrand::Rng::with_seed(seed);
        let (shape, all) = (Shape::random(random, seed), events(random, 150, 20));
        let (sql, options) = windowed(seed, shape, "20s");
        // A row that WHERE drops is in no session.
        let kept: Vec<_> = all.iter().filter(|event| event.2 != 7).cloned().collect();
        let expected = batch_answer(shape.table(&kept), &sql);
        assert!(!expected.is_empty());
        assert_eq!(
            disturbed(&all, &borrowed(&options), random),
            (expected, vec![]),
            "seed {seed}, {shape:?}"
        );
    }
}

#[test]
fn which_rows_are_late_does_not_depend_on_chunks_checkpoints_or_crashes() {
    for seed in seeds(6) {
        let random = &mut fastrand::Rng::with_seed(seed);
        let (shape, all) = (Shape::random(random, seed), events(random, 150, 90));
        let options = windowed(seed, shape, "5s").1;
        let first = disturbed(&all, &borrowed(&options), random);
        assert!(!first.0.is_empty() && !first.1.is_empty(), "seed {seed}");
        assert_eq!(disturbed(&all, &borrowed(&options), random), first, "seed {seed}, {shape:?}");
    }
}

#[test]
fn running_totals_over_a_disturbed_stream_equal_the_batch_answer() {
    let sql = |order: &str| {
        let over = |keys: &str| format!("OVER ({keys} {order} ROWS UNBOUNDED PRECEDING)");
        let (by_key, by_sign, all) = (over("PARTITION BY k"), over("PARTITION BY v > 0"), over(""));
        format!(
            "SELECT ts, sum(v) {by_key} AS total, avg(v) {by_key} AS mean, max(k) {by_sign} AS most,
             count(DISTINCT v) {by_key} AS kinds, row_number() {all} AS place,
             count(*) FILTER (WHERE v > 9) {all} AS large FROM input WHERE v <> 7"
        )
    };
    for seed in seeds(3) {
        let random = &mut fastrand::Rng::with_seed(seed);
        let mut all = events(random, 150, 0);
        all.iter_mut().enumerate().for_each(|(row, event)| event.0 += row as i64);
        let expected = batch_answer(batch(&all), &sql("ORDER BY ts"));
        assert_eq!(
            disturbed(&all, &[("sql", &sql(""))], random),
            (expected, vec![]),
            "seed {seed}"
        );
    }
}

#[test]
fn bounded_windows_that_outgrow_their_memory_spill_and_stay_right() {
    let random = &mut fastrand::Rng::with_seed(1);
    let mut all = events(random, 40_000, 0);
    // Every row of a key is in one session and one day, in any order.
    all.iter_mut().for_each(|event| {
        *event = (random.i64(0..60) * SECOND, format!("k{}", random.u16(..20_000)), event.2)
    });
    let expected = batch_answer(batch(&all), "SELECT k, count(*), sum(v) FROM input GROUP BY k");
    for windows in ["window", "session-gap"] {
        let scratch = Scratch::new();
        let source =
            BatchSource::new(batch(&[]).schema(), all.chunks(3000).map(batch).collect::<Vec<_>>());
        let sql = "SELECT k, count(*), sum(v) FROM input GROUP BY k, window_start";
        let options = job_options(&[(windows, "1d"), ("event-time", "ts"), ("sql", sql)]);
        let sink = sink(&scratch.path("out"), &clock(), &[("memory", "1MiB")]);
        Running::start(Job::new(source, sink, options)).join().unwrap();
        assert!(rows(&scratch.path("out")) == expected, "{windows}");
    }
}
