//! Jobs for the tests of crashes, and what must hold of their output: each row id is in it once.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use partwise::Result;
use partwise::arrow::array::{Int32Array, RecordBatch};
use partwise::checkpoint::State;
use partwise::clock::{Clock, ManualClock};
use partwise::sink::{
    Checkpoint, CheckpointKind, Committable, FileSink, Opening, SinkOptions, TableFormat,
};

use super::{batch, keyed, options, write};
use crate::logs;
use crate::support::{Files, decode_parquet, parquet_columns, render};

const STEPS: i64 = 5;
const ROWS_PER_STEP: i64 = 3;
/// Where the ids of the rows that are there before the job start.
const OLD: i64 = 1000;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Job {
    Stream,
    /// Compaction, markers, and state in side files.
    Compacting,
    RowParts,
    Bounded,
    Overwrite,
    OverwritePartitions,
    /// It rewrites earlier parts with a wider type.
    Widening,
    TwoPhase,
    /// One CSV file, which only a local disk can have.
    SingleFile,
}

/// A job, and what it writes.
pub type Case = (Job, TableFormat);

/// These jobs, with each table format that they can write.
pub fn cases(jobs: &[Job]) -> Vec<Case> {
    let all =
        logs::formats().into_iter().flat_map(|format| jobs.iter().map(move |job| (*job, format)));
    all.filter(|(job, format)| {
        *format == TableFormat::Hive || !matches!(job, Job::RowParts | Job::SingleFile)
    })
    .collect()
}

/// Makes a sink for the output, and gives the files that are there now.
pub trait Output {
    fn sink(&self, options: SinkOptions) -> FileSink;
    fn files(&self) -> Files;
}

/// A job, and what the world outside its output knows of it.
pub struct Workload {
    pub job: Job,
    format: TableFormat,
    options: SinkOptions,
    clock: Arc<ManualClock>,
    /// The last step that a commit was acknowledged for.
    acknowledged: AtomicI64,
    /// The two-phase engine's own last checkpoint.
    engine: Mutex<(i64, Vec<Bytes>)>,
    pub label: String,
}

fn step_rows(step: i64) -> RecordBatch {
    keyed(step * ROWS_PER_STEP..(step + 1) * ROWS_PER_STEP)
}

impl Workload {
    /// Also writes the rows that are there before the job.
    pub async fn new((job, format): Case, output: &impl Output, label: &str) -> Self {
        let extra: &[_] = match job {
            Job::Compacting => {
                &[("compact-for", "15s"), ("success-file", "true"), ("partition-delay", "25s")]
            }
            Job::RowParts => &[("format", "csv"), ("roll-interval", "15s")],
            Job::Overwrite => &[("mode", "overwrite"), ("success-file", "true")],
            Job::OverwritePartitions => &[("mode", "overwrite-partitions")],
            Job::Widening => &[("accept-change", "true")],
            _ => &[],
        };
        let (is_hive, name) = (format == TableFormat::Hive, format.to_string());
        let extra = Vec::from_iter(
            extra.iter().copied().filter(|(name, _)| is_hive || *name != "success-file"),
        );
        let all = [("threads", "1"), ("partition-by", "k"), ("table-format", name.as_str())];
        let base = &all[..if job == Job::SingleFile { 1 } else { 3 }];
        let old = keyed(OLD..OLD + 2);
        if matches!(job, Job::Overwrite | Job::OverwritePartitions) {
            let session = output.sink(options(base)).open(old.schema()).await.unwrap();
            session.write(old).await.unwrap();
            session.finish("old").await.unwrap();
        } else if job == Job::Widening {
            let ids = Arc::new(Int32Array::from(vec![OLD as i32, OLD as i32 + 1]));
            let narrow = batch(vec![("id", ids), ("k", old.column(1).clone())]);
            write(&output.sink(options(base)), narrow).await.unwrap();
        }
        Self {
            job,
            format,
            options: options(&[base, &extra].concat()),
            clock: Arc::new(ManualClock::new(0)),
            acknowledged: 0.into(),
            engine: Mutex::default(),
            label: format!("{job:?} to {format:?}, {label}"),
        }
    }

    /// The same job with what is known of it now, to go on with on a copy of the output.
    pub fn fork(&self, label: &str) -> Self {
        Self {
            job: self.job,
            format: self.format,
            options: self.options.clone(),
            clock: Arc::new(ManualClock::new(self.clock.now())),
            acknowledged: self.acknowledged.load(Ordering::SeqCst).into(),
            engine: self.engine.lock().unwrap().clone().into(),
            label: format!("{:?} to {:?}, {label}", self.job, self.format),
        }
    }

    /// Runs the job as a process does: again after a transient error, and never after a fence.
    pub async fn run(&self, output: &impl Output) -> Result<()> {
        let sink = output.sink(self.options.clone()).with_clock(self.clock.clone());
        let attempt = async || match self.job {
            Job::TwoPhase => self.two_phase(&sink).await,
            _ => self.managed(&sink, self.ids(&output.files())).await,
        };
        match attempt().await {
            Err(error) if error.is_transient() => attempt().await,
            done => done,
        }
    }

    fn state(&self, step: i64) -> State {
        let large = (self.job == Job::Compacting).then(|| vec![(step / 2) as u8; 20_000].into());
        let values = [("step", Some(step.to_string().into())), ("large", large)];
        values.into_iter().filter_map(|(key, value)| Some((key.into(), value?))).collect()
    }

    async fn managed(&self, sink: &FileSink, mut visible: Vec<i64>) -> Result<()> {
        let is_stream =
            matches!(self.job, Job::Stream | Job::Compacting | Job::RowParts | Job::SingleFile);
        let acknowledged = self.acknowledged.load(Ordering::SeqCst);
        visible.retain(|id| *id < OLD);
        let opening = super::opening(|o| (o.is_stream, o.resume_draft) = (is_stream, true));
        let mut session = sink.open_with(keyed(0..0).schema(), opening).await?;
        let done = session
            .state()
            .get("step")
            .map_or(0, |step| str::from_utf8(step).unwrap().parse().unwrap());
        assert!(
            done == 0 || *session.state() == self.state(done),
            "the state changed: {}",
            self.label
        );
        if self.options.mode.is_none() {
            assert!(done >= acknowledged, "an acknowledged commit was lost: {}", self.label);
            let is_committed =
                |id: &i64| *id < done * ROWS_PER_STEP && (is_stream || done == STEPS);
            assert!(visible.iter().all(is_committed), "uncommitted rows showed: {}", self.label);
        }
        for step in done..=STEPS {
            let (kind, next) = match step {
                STEPS => (CheckpointKind::End, STEPS),
                _ if is_stream => (CheckpointKind::Stream, step + 1),
                _ => (CheckpointKind::Draft, step + 1),
            };
            if step < STEPS {
                session.write(step_rows(step)).await?;
            }
            self.clock.advance(Duration::from_secs(10));
            let barrier = session.writer().cut();
            if let Err(error) =
                session.checkpoint(barrier, Checkpoint::new(kind, self.state(next))).await
            {
                return session.abort().await.and(Err(error.clone())).or(Err(error));
            }
            self.acknowledged.fetch_max(next, Ordering::SeqCst);
        }
        Ok(())
    }

    async fn two_phase(&self, sink: &FileSink) -> Result<()> {
        let restore = |saved: &[Bytes]| {
            saved.iter().map(|bytes| Committable::from_bytes(bytes).unwrap()).collect()
        };
        let mut committer = sink.committer(keyed(0..0).schema(), Opening::default()).await?;
        let (done, saved) = self.engine.lock().unwrap().clone();
        committer
            .recover(Vec::from_iter((done > 0).then(|| (done as u64, restore(&saved)))))
            .await?;
        for step in done..STEPS {
            let mut saved = Vec::new();
            for rows in [step_rows(step).slice(0, 1), step_rows(step).slice(1, 2)] {
                let writer = sink.writer(rows.schema(), committer.epoch())?;
                writer.write(rows).await?;
                saved.extend(writer.prepare().await?.iter().map(Committable::to_bytes));
            }
            *self.engine.lock().unwrap() = (step + 1, saved.clone());
            committer.commit(step as u64 + 1, restore(&saved)).await?;
        }
        committer.finish(STEPS as u64 + 1, Vec::new()).await.map(drop)
    }

    fn visible(&self, files: &Files) -> Files {
        let lacks_table = self.format != TableFormat::Hive && !logs::has_table(files);
        if lacks_table { Files::new() } else { logs::visible(files) }
    }

    /// The sorted ids in the visible parts, each of which must be whole.
    fn ids(&self, files: &Files) -> Vec<i64> {
        let mut rows = Vec::new();
        for (name, bytes) in &self.visible(files) {
            if name.ends_with(".csv") {
                let text = str::from_utf8(bytes).unwrap();
                assert!(
                    text.starts_with("id") && text.ends_with('\n'),
                    "a partial part shows: {}",
                    self.label
                );
                rows.extend(text.lines().skip(1).map(String::from));
            } else {
                assert!(bytes.ends_with(b"PAR1"), "a partial part shows: {}", self.label);
                rows.extend(render(&decode_parquet(bytes.clone())));
            }
        }
        let id = |row: &String| row.split([',', '|']).next().unwrap().parse().expect(&self.label);
        let mut ids: Vec<i64> = rows.iter().map(id).collect();
        ids.sort_unstable();
        ids
    }

    /// What must hold whenever a reader looks.
    pub fn check_midway(&self, files: &Files) {
        let ids = self.ids(files);
        let distinct: BTreeSet<i64> = ids.iter().copied().collect();
        let has_all = |mut ids: std::ops::Range<i64>| ids.all(|id| distinct.contains(&id));
        if self.format != TableFormat::Hive && self.job != Job::Compacting {
            let new = ids.iter().filter(|id| **id < OLD).count() as i64;
            assert_eq!(new % ROWS_PER_STEP, 0, "half a commit shows: {}", self.label);
            let is_mixed = self.options.mode.is_some() && ids.len() != 2 && ids.len() as i64 != new;
            assert!(!is_mixed, "old and new rows show: {}", self.label);
        }
        if self.options.mode.is_none() {
            assert_eq!(distinct.len(), ids.len(), "a row shows twice: {}", self.label);
            assert!(
                self.job != Job::Widening || has_all(OLD..OLD + 2),
                "old rows went: {}",
                self.label
            );
        } else {
            assert!(
                has_all(OLD..OLD + 2) || has_all(0..STEPS * ROWS_PER_STEP),
                "old rows went early: {}",
                self.label
            );
        }
    }

    /// What readers must find once the job has reported that it is done.
    pub fn check_rows(&self, files: &Files) {
        let old = (OLD..OLD + 2).filter(|_| self.job == Job::Widening);
        let expected = Vec::from_iter((0..STEPS * ROWS_PER_STEP).chain(old));
        assert_eq!(self.ids(files), expected, "{}", self.label);
        let markers = files.keys().filter(|name| name.ends_with("_SUCCESS")).count();
        assert_eq!(markers, 2 * usize::from(self.options.success_file), "{}", self.label);
        for (_, part) in self.visible(files).iter().filter(|(name, _)| name.ends_with(".parquet")) {
            // Iceberg reads a narrower integer as it is.
            if self.format != TableFormat::Iceberg {
                assert_eq!(parquet_columns(part.clone()), ["id Int64"], "{}", self.label);
            }
        }
    }

    pub async fn finish_and_check(&self, output: &impl Output) {
        self.run(output).await.expect(&self.label);
        let files = output.files();
        let count = |folder: &str| files.keys().filter(|name| name.contains(folder)).count();
        assert_eq!(count("/staging/"), 0, "{}", self.label);
        assert_eq!(count("/state/"), usize::from(self.job == Job::Compacting), "{}", self.label);
        assert_eq!(logs::orphans(&files), [""; 0], "{}", self.label);
        self.check_rows(&files);
    }
}
