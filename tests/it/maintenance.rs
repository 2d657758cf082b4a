//! `compact`, `drop` and `vacuum`, on each table format.

use std::fs::File;
use std::sync::Arc;

use partwise::arrow::array::{ArrayRef, RecordBatch, UInt8Array, record_batch};
use partwise::parquet::arrow::ArrowWriter;
use partwise::parquet::file::metadata::ParquetMetaDataReader;
use partwise::sink::{FileSink, SinkOptions, TableFormat};

use crate::logs::{formats, orphans, visible};
use crate::sink::sim::{Fault, Sim};
use crate::support::{Scratch, decode_parquet, parts, read_files, rows, stride};

const RUN: [&str; 6] = ["run", "in", "-o", "out", "--partition-by", "dt,hour"];

/// Three runs, each of which adds a part to the hours 9 and 10, as text. The last has a further column.
fn three_runs(format: TableFormat) -> Scratch {
    let scratch = Scratch::new();
    for run in 0..3 {
        let (name, extra) = if run == 2 { (",x", ",7") } else { ("", "") };
        let text =
            format!("n,dt,hour{name}\n{run},2027-01-02,09{extra}\n1{run},2027-01-02,10{extra}\n");
        scratch.write(&format!("in/{run}.csv"), text);
        scratch.succeeds(&[&RUN[..], &["--table-format", &format.to_string()]].concat());
    }
    scratch
}

#[test]
fn compaction_keeps_the_rows_in_one_row_group_for_each_partition_and_the_job_goes_on() {
    for format in formats() {
        let scratch = three_runs(format);
        let (out, before) = (scratch.path("out"), scratch.select("SELECT n, x, hour FROM t"));
        let files = read_files(&out);
        let said = scratch.succeeds(&["compact", "out", "--dry-run"]).stdout;
        assert!(said.starts_with("would merge 6 files") && said.lines().count() == 7, "{said}");
        assert_eq!(read_files(&out), files);

        scratch.succeeds(&["compact", "out", "--where", "Hour = 9"]);
        assert_eq!(visible(&read_files(&out)).len(), 4);
        scratch.succeeds(&["compact", "out"]);
        let after = visible(&read_files(&out));
        let groups =
            |bytes| ParquetMetaDataReader::new().parse_and_finish(bytes).unwrap().num_row_groups();
        assert_eq!(Vec::from_iter(after.values().map(groups)), [1, 1]);
        assert_eq!(scratch.select("SELECT n, x, hour FROM t"), before);
        assert!(scratch.succeeds(&["compact", "out"]).stderr.contains("merged 0 files"));

        assert!(scratch.succeeds(&RUN).stderr.contains("nothing to do"));
        assert!(!scratch.succeeds(&["status", "out"]).stdout.contains("once."));
    }
}

#[test]
fn a_drop_takes_just_the_partitions_that_the_predicate_names() {
    for format in formats() {
        let scratch = three_runs(format);
        for wrong in ["n = 1", "hour", "hour = 9 dt = 'x'", "hour = 9; SELECT 1", ""] {
            scratch.fails(
                &["drop", "out", "--where", wrong],
                2,
                &["partition columns", "\"hour\""],
            );
        }
        scratch.succeeds(&["drop", "out", "--where", "dt < current_date - INTERVAL '300 years'"]);
        scratch.succeeds(&["drop", "out", "--where", "true", "--dry-run"]);
        assert_eq!(scratch.select("SELECT count(*) FROM t"), ["6"]);
        // As text, "10" would be less than "9" too.
        scratch.succeeds(&["drop", "out", "--where", "hour <= 9 AND dt = '2027-01-02'"]);
        assert_eq!(scratch.select("SELECT n FROM t"), ["10", "11", "12"]);
    }
    Scratch::new().fails(&["drop", "nowhere", "--where", "true"], 2, &["is no directory"]);
}

fn write_foreign(scratch: &Scratch, name: &str, batch: &RecordBatch) {
    let file = File::create(scratch.write(name, "")).unwrap();
    let mut writer = ArrowWriter::try_new(file, batch.schema(), None).unwrap();
    writer.write(batch).unwrap();
    writer.close().unwrap();
}

#[test]
fn a_folder_of_another_program_is_compacted_unless_that_would_change_a_type() {
    let scratch = Scratch::new();
    scratch.write("out/_SUCCESS", "");
    for (year, n) in [(999, 1), (999, 2), (2026, 3), (2026, 4)] {
        write_foreign(
            &scratch,
            &format!("out/year={year}/{n}.parquet"),
            &record_batch!(("n", Int64, [n])).unwrap(),
        );
    }
    let (out, before) = (scratch.path("out"), rows(&scratch.path("out")));
    scratch.succeeds(&["compact", "out"]);
    assert_eq!((parts(&out).len(), rows(&out)), (2, before));
    scratch.succeeds(&["drop", "out", "--where", "year < 2000"]);
    assert_eq!(rows(&out), ["year=2026/3", "year=2026/4"]);

    let unsigned: ArrayRef = Arc::new(UInt8Array::from(vec![1]));
    write_foreign(
        &scratch,
        "out/year=2026/5.parquet",
        &RecordBatch::try_from_iter([("n", unsigned)]).unwrap(),
    );
    let before = parts(&out);
    scratch.fails(&["compact", "out"], 1, &["5.parquet", "partwise run"]);
    assert_eq!(parts(&out), before);
}

#[tokio::test]
async fn a_compaction_that_is_killed_at_any_point_is_finished_or_undone_by_the_next() {
    use partwise::clock::ManualClock;
    for format in formats() {
        for point in (0..).step_by(stride(format)) {
            let (sim, clock) = (Sim::default(), Arc::new(ManualClock::new(0)));
            let sink = |process: &crate::sink::sim::Process| {
                let options = SinkOptions::from_pairs([
                    ("table-format", format.to_string().as_str()),
                    ("threads", "1"),
                ]);
                FileSink::with_store(process.store(), options.unwrap())
                    .unwrap()
                    .with_clock(clock.clone())
            };
            let (healthy, doomed) = (sim.process(Fault::None), sim.process(Fault::Stall(point)));
            let batch = record_batch!(("n", Int64, [1])).unwrap();
            let mut session = sink(&healthy).open(batch.schema()).await.unwrap();
            for position in ["1", "2", "3"] {
                session.write(batch.clone()).await.unwrap();
                session.commit(position).await.unwrap();
            }
            let ended = doomed.run(sink(&doomed).maintenance().compact()).await;
            // In a bucket, a job that runs once is taken for dead after a day.
            clock.advance(std::time::Duration::from_hours(25));
            sink(&healthy).maintenance().compact().await.unwrap();

            let (files, label) = (sim.files(), format!("{format}, killed at {point}"));
            let sizes =
                visible(&files).into_values().map(|part| decode_parquet(part)[0].num_rows());
            assert_eq!(Vec::from_iter(sizes), [3], "{label}");
            assert_eq!(orphans(&files), [""; 0], "{label}");
            assert!(!files.keys().any(|name| name.contains("/staging/")), "{label}");
            if ended.is_some() {
                break;
            }
        }
    }
}

#[test]
fn a_table_is_an_input_whose_new_rows_are_read_once_until_it_is_compacted() {
    for format in formats().split_off(1) {
        let (scratch, copy) = (
            three_runs(format),
            ["run", "out", "-o", "copy.csv", "--sql", "SELECT n, hour, x FROM input"],
        );
        scratch.succeeds(&copy);
        scratch.write("in/3.csv", "n,dt,hour,x\n3,2027-01-02,09,8\n");
        scratch.succeeds(&RUN);
        assert!(scratch.succeeds(&copy).stderr.contains("wrote 1 row"));
        let copied = || {
            let text = std::fs::read_to_string(scratch.path("copy.csv")).unwrap();
            let mut lines = Vec::from_iter(text.lines().skip(1).map(String::from));
            lines.sort();
            lines
        };
        assert_eq!(copied(), scratch.select("SELECT n, hour, x FROM t"));

        scratch.succeeds(&["compact", "out"]);
        scratch.fails(&copy, 1, &["compacted or overwritten", "--mode overwrite"]);
        scratch.succeeds(&[&copy[..], &["--mode", "overwrite"]].concat());
        assert_eq!(copied(), scratch.select("SELECT n, hour, x FROM t"));
    }
}
