//! Random histories of what users do to a table. Each step either gives the rows that a simple model
//! says, or fails for a reason that the model knows of and changes nothing.
//!
//! `PARTWISE_SEEDS=300` runs more histories, and `PARTWISE_SEED=17` replays one.

mod expected;
mod inbox;
mod output;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use partwise::arrow::array::RecordBatch;
use partwise::arrow::datatypes::{DataType, Field, Schema};
use partwise::arrow::util::display::array_value_to_string;
use partwise::clock::ManualClock;
use partwise::datafusion::prelude::{SessionConfig, SessionContext};
use partwise::job::{Job, JobOptions};
use partwise::sink::{FileSink, Opening, SinkOptions, TableFormat};
use partwise::source::{FileSource, InputOptions};
use partwise::store::Store;
use partwise::table::SinkTable;
use partwise::{Error, ErrorKind, Result};

use self::expected::{Action, Model, Row};
use self::inbox::Inbox;
use self::output::Output;
use crate::logs;
use crate::sink::disk::Disk;
use crate::sink::sim::Sim;
use crate::support::{Files, decode_parquet, parquet_columns, seeds, stride};

const STEPS: usize = 22;

struct World {
    rng: Rng,
    inbox: Inbox,
    output: Output,
    format: TableFormat,
    clock: Arc<ManualClock>,
    sql: SessionContext,
    /// One of these is right. There are several after a kill, until the rows tell which.
    models: BTreeSet<Model>,
    /// Whether no job has been killed since the last recovery.
    is_settled: bool,
    /// The rows of statements that were killed since then. Each may yet land, when another job clears it up.
    killed_inserts: Vec<Row>,
    /// Whether `p` has had a reason to be anything but an integer.
    has_fractions: bool,
    /// The output at an earlier time, for a copy of the job's state.
    backup: Option<Files>,
    history: Vec<String>,
}

impl World {
    fn sink(&self, store: Store, pairs: &[(&str, &str)]) -> Result<FileSink> {
        if let Some(file) = self.output.file() {
            let options = SinkOptions::from_pairs([&[("threads", "1")], pairs].concat())?;
            return Ok(
                FileSink::new(file.to_string_lossy(), options)?.with_clock(self.clock.clone())
            );
        }
        let options = SinkOptions::from_pairs(
            [
                &[
                    ("partition-by", "d"),
                    ("threads", "1"),
                    ("table-format", &self.format.to_string()),
                ],
                pairs,
            ]
            .concat(),
        )?;
        Ok(FileSink::with_store(store, options)?.with_clock(self.clock.clone()))
    }

    async fn perform(&self, action: &Action, store: Store) -> Result<()> {
        let (mut input, mut path, mut pairs) =
            (InputOptions::default(), self.inbox.path(""), Vec::new());
        let values = |row: &Row| {
            format!("(id, d, p) VALUES ({}, 'd{}', {})", row.id, row.day, row.halves / 2)
        };
        match action {
            Action::Insert(row) => {
                return self.execute(store, &format!("INSERT INTO t {}", values(row))).await;
            }
            Action::InsertOverwrite(row) => {
                return self.execute(store, &format!("INSERT OVERWRITE t {}", values(row))).await;
            }
            Action::OverwriteWithItself => {
                return self.execute(store, "INSERT OVERWRITE t SELECT * FROM t").await;
            }
            Action::Compact => {
                return self.sink(store, &[])?.maintenance().compact().await.map(drop);
            }
            Action::Drop(day) => {
                let maintenance = self.sink(store, &[])?.maintenance();
                return maintenance
                    .filter_sql(format!("d = 'd{day}'"))
                    .drop_partitions()
                    .await
                    .map(drop);
            }
            Action::Vacuum => {
                let maintenance = self.sink(store, &[])?.maintenance();
                return maintenance.vacuum(Some(Duration::ZERO)).await.map(drop);
            }
            Action::Run => {}
            Action::Follow => input.follow = true,
            Action::Widen => {
                (input.schema, pairs) = (Some("p DOUBLE".into()), vec![("accept-change", "true")])
            }
            Action::Overwrite => pairs.push(("mode", "overwrite")),
            Action::OverwritePartitions(file) => {
                path = self.inbox.path(self.inbox.files[*file].name.as_ref().unwrap());
                pairs.push(("mode", "overwrite-partitions"));
            }
        }
        // The clock stands still, so a stream commits when it has caught up, and when it stops.
        let options =
            JobOptions::from_pairs([("checkpoint-interval", "5ms"), ("restart-attempts", "0")])?;
        let source = FileSource::new(vec![path.display().to_string()], input);
        let job = Job::new(source, self.sink(store, &pairs)?, options);
        let handle = job.handle();
        let stop = async {
            while matches!(action, Action::Follow) && !handle.report().is_caught_up {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
            if matches!(action, Action::Follow) {
                handle.stop();
            }
            std::future::pending().await
        };
        tokio::select! { done = job.run() => done.map(drop), never = stop => never }
    }

    async fn execute(&self, store: Store, statement: &str) -> Result<()> {
        let sink = self.sink(store, &[])?;
        let table = if sink.layout().await?.is_some() {
            SinkTable::open(sink).await?
        } else {
            let columns = [("id", DataType::Int64), ("p", DataType::Int64), ("d", DataType::Utf8)];
            let fields = columns.map(|(name, kind)| Field::new(name, kind, true));
            SinkTable::new(sink, Arc::new(Schema::new(fields.to_vec())))?
        };
        self.sql.deregister_table("t")?;
        self.sql.register_table("t", Arc::new(table))?;
        self.sql.sql(statement).await?.collect().await?;
        Ok(())
    }

    fn choose_action(&mut self) -> Action {
        // A single file has no partitions, and is no table for SQL.
        match self.rng.u8(..if self.output.file().is_some() { 9 } else { 21 }) {
            0..5 => Action::Run,
            5 => Action::Follow,
            6 | 7 => {
                self.has_fractions = true;
                Action::Widen
            }
            8 => Action::Overwrite,
            9 | 10 => self
                .inbox
                .pick_delivery(&mut self.rng)
                .map_or(Action::Run, Action::OverwritePartitions),
            11 => Action::Insert(self.inbox.new_row(&mut self.rng)),
            12 | 13 => Action::InsertOverwrite(self.inbox.new_row(&mut self.rng)),
            14 | 15 => Action::OverwriteWithItself,
            16 | 17 => Action::Compact,
            18 => Action::Drop(self.inbox.new_row(&mut self.rng).day),
            _ => Action::Vacuum,
        }
    }

    fn change_input(&mut self) {
        let (inbox, rng) = (&mut self.inbox, &mut self.rng);
        match rng.u8(..20) {
            0..3 => inbox.deliver(rng, |_| {}),
            3 => inbox.deliver(rng, |row| row.extra = Some(row.id)),
            4 => {
                self.has_fractions = true;
                inbox.deliver(rng, |row| row.halves += 1);
            }
            5 => inbox.deliver_again(rng),
            6 | 7 => inbox.append(rng),
            8..14 => inbox.rotate(rng),
            14 => inbox.compress(rng),
            15 => inbox.rename(rng),
            16 | 17 => inbox.archive(rng),
            _ => {
                let Some(file) = inbox.correct(rng) else { return };
                let correct = |mut model: Model| {
                    model.correct(file, inbox.files[file].rows.len());
                    model
                };
                self.models = std::mem::take(&mut self.models).into_iter().map(correct).collect();
            }
        }
        let names = self.inbox.files.iter().map(|file| (&file.name, file.rows.len()));
        self.history.push(format!("the files are {:?}", names.collect::<Vec<_>>()));
    }

    /// A failure that nothing in the history explains is a fault too.
    fn check_reason(&self, error: &Error, is_contested: bool) {
        let says = |words: &str| error.to_string().contains(words);
        let files = &self.inbox.files;
        let is_explained = (says("rewritten")
            && self.models.iter().any(|model| model.has_rewritten(files)))
            || (says("\"p\"") && self.has_fractions)
            || (says("no file matches") && files.iter().all(|file| file.name.is_none()))
            // A log that was copied and emptied looks rewritten once that copy is gone.
            || (says("app.log has been rewritten") && self.inbox.has_lost_a_log())
            || says("`on_equal_file`")
            || (says("is no directory") && (is_contested || self.output.files().is_empty()))
            // A single file keeps the columns and the types that it began with.
            || (says("the columns have changed") && self.output.file().is_some())
            || (error.kind() == ErrorKind::Conflict && (is_contested || !self.is_settled));
        assert!(is_explained, "{}", self.describe());
    }

    /// The models after actions that have succeeded in this order.
    fn after(&self, actions: &[&Action]) -> BTreeSet<Model> {
        let after = |model: &Model| {
            actions
                .iter()
                .try_fold(model.clone(), |model, action| model.after(action, &self.inbox.files))
        };
        self.models.iter().filter_map(after).collect()
    }

    fn conclude(&mut self, action: &Action, result: Result<()>, is_contested: bool) {
        self.history.push(format!("{action:?}: {result:?}"));
        match result {
            Ok(()) => {
                self.models = self.after(&[action]);
                self.is_settled |= action.is_job();
            }
            Err(error) => self.check_reason(&error, is_contested),
        }
    }

    async fn act(&mut self, action: Action) {
        let result = self.perform(&action, self.output.store()).await;
        self.conclude(&action, result, false);
    }

    async fn kill(&mut self, action: Action) {
        let point = self.rng.u64(..self.output.points());
        match self.output.kill_at(point, async |store| self.perform(&action, store).await).await {
            Some(result) => self.conclude(&action, result, false),
            None => {
                self.history.push(format!("{action:?} is killed at {point}"));
                self.models.extend(self.after(&[&action]));
                self.is_settled = false;
                if let Action::Insert(row) = action {
                    self.killed_inserts.push(row);
                }
                // In a bucket, a statement is taken for dead after a day.
                self.clock.advance(Duration::from_secs(25 * 3600));
            }
        }
    }

    async fn overlap(&mut self, actions: [Action; 2]) {
        let (point, [first, second]) = (self.rng.u64(..self.output.points()), &actions);
        let paused = async |store| self.perform(first, store).await;
        let results =
            self.output.overlap(point, paused, self.perform(second, self.output.store())).await;
        self.history.push(format!("{first:?} pauses at {point} for {second:?}: {results:?}"));
        results
            .iter()
            .filter_map(|result| result.as_ref().err())
            .for_each(|error| self.check_reason(error, true));
        let mut done: Vec<_> =
            actions.iter().zip(&results).filter(|(_, r)| r.is_ok()).map(|(a, _)| a).collect();
        let in_order = self.after(&done);
        done.reverse();
        self.models = in_order.into_iter().chain(self.after(&done)).collect();
        // The paused one may have been clearing up a killed statement while the other overwrote.
        for row in &self.killed_inserts {
            let without = self.models.iter().filter(|model| !model.table.contains(row));
            let insert = |model: &Model| model.after(&Action::Insert(row.clone()), &[]);
            let landed: Vec<Model> = without.filter_map(insert).collect();
            self.models.extend(landed);
        }
    }

    /// Runs the job on an earlier copy of its state, and puts the right one back if that is refused.
    async fn restore_state(&mut self) {
        let now = self.output.files();
        let Some(backup) = self.backup.replace(now.clone()) else { return };
        let folder = if self.output.file().is_some() { "_partwise/" } else { "_partwise/default/" };
        if !backup.keys().any(|name| name.starts_with(folder)) {
            return;
        }
        self.output.replace(folder, &backup);
        let result = self.perform(&Action::Run, self.output.store()).await;
        self.history.push(format!("an earlier state is restored: {result:?}"));
        match result {
            Ok(()) => self.models = self.after(&[&Action::Run]),
            Err(_) => self.output.replace(folder, &now),
        }
    }

    /// Finishes what killed jobs have committed, and reads no input.
    async fn recover(&mut self) {
        let sink = self.sink(self.output.store(), &[("accept-change", "true")]).unwrap();
        let opened = sink.open_with(Schema::empty().into(), Opening::default()).await;
        self.history.push(format!("recovery: {:?}", opened.as_ref().err()));
        assert!(opened.is_ok(), "{}", self.describe());
        self.is_settled = true;
    }

    async fn step(&mut self) {
        match self.rng.u8(..20) {
            0..9 => return self.change_input(),
            9..14 => {
                let action = self.choose_action();
                self.act(action).await;
            }
            14 | 15 => match self.choose_action() {
                Action::Follow => self.kill(Action::Run).await,
                action => self.kill(action).await,
            },
            16..19 if self.output.file().is_some() => self.kill(Action::Run).await,
            16..19 => match [self.choose_action(), self.choose_action()] {
                // One job cannot run twice at once.
                [first, second] if first.is_job() && second.is_job() => {
                    self.overlap([Action::OverwriteWithItself, second]).await;
                }
                actions => self.overlap(actions).await,
            },
            _ if self.is_settled => self.restore_state().await,
            _ => self.recover().await,
        }
        self.check();
    }

    fn check(&mut self) {
        let files = self.output.files();
        let (mut rows, mut schemas) = (Vec::new(), BTreeSet::new());
        for (name, bytes) in &logs::visible(&files) {
            if name.ends_with(".csv") {
                // After a kill, the last line may be half written until the job recovers.
                if self.is_settled {
                    rows.extend(rows_of_csv(bytes));
                }
                continue;
            }
            schemas.insert(parquet_columns(bytes.clone()));
            let day = name.split_once("d=d").unwrap().1.split('/').next().unwrap().parse().unwrap();
            rows.extend(decode_parquet(bytes.clone()).iter().flat_map(|batch| rows_of(batch, day)));
        }
        if !self.is_settled {
            return;
        }
        self.killed_inserts.clear();
        rows.sort();
        let is_right = self.models.iter().any(|model| model.table == rows);
        assert!(
            is_right,
            "the table holds {rows:?}\nand not {:?}\n{}",
            self.models,
            self.describe()
        );
        self.models.retain(|model| model.table == rows);

        if self.format != TableFormat::Hive {
            return;
        }
        // Spark takes the columns from the summary, and without one from any part.
        let summary = files.get("_common_metadata").map(|bytes| parquet_columns(bytes.clone()));
        let shown =
            summary.iter().chain(&schemas).take(if summary.is_some() { 1 } else { usize::MAX });
        for columns in shown {
            let shows_all = schemas.iter().flatten().all(|column| columns.contains(column));
            assert!(shows_all, "Spark may read {schemas:?} as {columns:?}\n{}", self.describe());
        }
    }

    fn describe(&self) -> String {
        self.history.join("\n")
    }
}

fn rows_of(batch: &RecordBatch, day: u8) -> Vec<Row> {
    let number = |name, row| {
        array_value_to_string(batch.column_by_name(name)?, row).unwrap().parse::<f64>().ok()
    };
    let row = |row| Row {
        id: number("id", row).unwrap() as i64,
        day,
        halves: (2.0 * number("p", row).unwrap()) as i64,
        extra: number("x", row).map(|extra| extra as i64),
    };
    (0..batch.num_rows()).map(row).collect()
}

fn rows_of_csv(text: &[u8]) -> Vec<Row> {
    let mut reader = csv::Reader::from_reader(text);
    let row = |record: csv::Result<HashMap<String, String>>| {
        let record = record.unwrap();
        Row {
            id: record["id"].parse().unwrap(),
            day: record["d"][1..].parse().unwrap(),
            halves: (2.0 * record["p"].parse::<f64>().unwrap()) as i64,
            extra: record.get("x").and_then(|extra| extra.parse().ok()),
        }
    };
    reader.deserialize().map(row).collect()
}

fn run_histories(format: TableFormat, output: impl Fn() -> Output) {
    let sql = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(1));
    for seed in seeds(20).step_by(stride(format)) {
        let mut world = World {
            rng: Rng::with_seed(seed),
            inbox: Inbox::new(),
            output: output(),
            format,
            clock: Arc::new(ManualClock::new(1_800_000_000_000_000)),
            sql: sql.clone(),
            models: [Model::default()].into(),
            is_settled: true,
            killed_inserts: Vec::new(),
            has_fractions: false,
            backup: None,
            history: vec![format!("seed {seed}")],
        };
        // A runtime of its own ends the tasks of the processes that were killed.
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            world.inbox.deliver(&mut world.rng, |_| {});
            for _ in 0..STEPS {
                world.step().await;
            }
            world.recover().await;
            world.check();
            world.act(Action::Run).await;
            world.check();
        });
        runtime.shutdown_background();
    }
}

#[test]
fn a_table_on_a_disk_follows_the_model() {
    run_histories(TableFormat::Hive, || Output::Disk(Disk::new()));
}

#[test]
fn a_table_in_a_bucket_follows_the_model() {
    run_histories(TableFormat::Hive, || Output::Bucket(Sim::default()));
}

#[test]
fn a_single_file_follows_the_model() {
    run_histories(TableFormat::Hive, || Output::File(Disk::new()));
}

#[cfg(feature = "delta")]
#[test]
fn a_delta_table_on_a_disk_follows_the_model() {
    run_histories(TableFormat::Delta, || Output::Disk(Disk::new()));
}

#[cfg(feature = "delta")]
#[test]
fn a_delta_table_in_a_bucket_follows_the_model() {
    run_histories(TableFormat::Delta, || Output::Bucket(Sim::default()));
}

#[cfg(feature = "iceberg")]
#[test]
fn an_iceberg_table_on_a_disk_follows_the_model() {
    run_histories(TableFormat::Iceberg, || Output::Disk(Disk::new()));
}

#[cfg(feature = "iceberg")]
#[test]
fn an_iceberg_table_in_a_bucket_follows_the_model() {
    run_histories(TableFormat::Iceberg, || Output::Bucket(Sim::default()));
}
