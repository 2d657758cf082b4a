//! Kafka to each store, while everything that can go away does.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use super::target::Target;
use super::topic::{Topic, sender};
use super::{Run, SERVERS, installed, interrupt, succeeds};
use crate::support::{self, Scratch};

const PARTITIONS: i32 = 3;
const RECORDS_PER_ROUND: u32 = 20;

/// Sends `value(first)`, `value(first + 1)`, ... while `action` runs. Returns the next number.
fn while_sending(
    topic: &Topic,
    first: u32,
    value: fn(u32) -> String,
    action: impl FnOnce(),
) -> u32 {
    /// Also when an assertion fails.
    struct Finally<'a>(&'a AtomicBool);
    impl Drop for Finally<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::SeqCst);
        }
    }
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        let sending = scope.spawn(|| {
            let mut sent = first;
            while !is_over.load(Ordering::SeqCst) {
                topic.send(
                    fastrand::i32(0..PARTITIONS),
                    (sent..sent + RECORDS_PER_ROUND).map(value),
                );
                sent += RECORDS_PER_ROUND;
                thread::sleep(Duration::from_millis(30));
            }
            sent
        });
        let finally = Finally(&is_over);
        action();
        drop(finally);
        sending.join().unwrap()
    })
}

/// Waits until the run has published something.
#[track_caller]
fn publish(run: &mut Run, output: &Target) {
    let parts = || output.files().iter().filter(|name| !name.starts_with('_')).count();
    let before = parts();
    run.until("a new part", || parts() > before);
}

/// Kills the job again and again: mostly at work, and sometimes while it starts or recovers.
fn kill_repeatedly(scratch: &Scratch, job: &[&str], output: &Target) {
    let kills = std::env::var("PARTWISE_KILLS").map_or(5, |kills| kills.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(kills);
    for kill in 0..kills {
        let mut run = Run::start(scratch, job);
        if kill % 3 != 2 {
            publish(&mut run, output);
        }
        thread::sleep(Duration::from_millis(random.u64(0..400)));
        assert!(!run.has_ended(), "{}", run.stderr());
    }
}

fn every_record_lands_once(output: fn() -> Target) {
    let _servers = SERVERS.write();
    let (output, mut topic, scratch) = (output(), Topic::new(PARTITIONS), Scratch::new());
    let job = ["run", &topic.url, "-o", &output.url, "--partition-by", "k"];
    let patience = ["--restart-attempts", "100", "--restart-delay", "500ms"];
    let job = [&job[..], &patience, &["--checkpoint-interval", "150ms"]].concat();
    let value = |id| format!("{{\"id\":{id},\"k\":{}}}", id % 2);

    let sent = while_sending(&topic, 0, value, || kill_repeatedly(&scratch, &job, &output));
    let mut old = Run::start(&scratch, &job);
    let sent = while_sending(&topic, sent, value, || publish(&mut old, &output));
    // The job lives through the restart. A producer that did could not say what it had sent.
    interrupt("broker", 3);
    topic.sender = sender(&[]);
    let sent = while_sending(&topic, sent, value, || {
        publish(&mut old, &output);
        if let Some(server) = output.server {
            interrupt(server, 3);
        }
        publish(&mut old, &output);
        publish(&mut old, &output);

        old.signal("STOP");
        let mut new = Run::start(&scratch, &job);
        if output.server.is_none() {
            // A paused owner of a local folder keeps its lock.
            new.exits(3, &[]);
            old.signal("CONT");
            publish(&mut old, &output);
            return drop(old.stop());
        }
        // Long enough for the log to be trimmed past the old owner's next number.
        (0..20).for_each(|_| publish(&mut new, &output));
        old.signal("CONT");
        old.exits(3, &[]);
        publish(&mut new, &output);
        new.stop();
    });
    succeeds(&scratch, &[&job[..], &["--until-end"]].concat());

    let mut expected: Vec<_> = (0..sent).map(|id| format!("k={}/{id}", id % 2)).collect();
    expected.sort();
    let found = output.rows();
    let first_difference = found.iter().zip(&expected).find(|(found, wanted)| found != wanted);
    assert_eq!((found.len(), first_difference), (expected.len(), None));
    output.assert_is_tidy();
}

#[test]
#[ignore = "needs tests/services/run"]
fn every_record_lands_once_on_disk() {
    every_record_lands_once(Target::disk);
}

#[test]
#[ignore = "needs tests/services/run"]
fn every_record_lands_once_on_minio() {
    every_record_lands_once(Target::minio);
    let uploads = installed("running/minio/disk/.minio.sys/multipart");
    assert!(uploads.is_dir());
    assert_eq!(support::all_files(&uploads), [""; 0]);
}

#[test]
#[ignore = "needs tests/services/run"]
fn every_record_lands_once_on_hdfs() {
    every_record_lands_once(Target::hdfs);
}

/// A reader looks all the while, and another process compacts the table.
fn every_record_lands_once_in_a_table(output: fn() -> Target, format: &str) {
    use crate::logs::{orphans, visible};

    let _servers = SERVERS.read();
    let (output, topic, scratch) = (output(), Topic::new(PARTITIONS), Scratch::new());
    let job = [
        "run",
        &topic.url,
        "-o",
        &output.url,
        "--table-format",
        format,
        "--checkpoint-interval",
        "150ms",
    ];
    let ids = |files: &support::Files| {
        let batches =
            Vec::from_iter(visible(files).into_values().flat_map(support::decode_parquet));
        let mut ids =
            Vec::from_iter(support::render(&batches).iter().map(|id| id.parse::<u32>().unwrap()));
        ids.sort_unstable();
        ids
    };
    // The log is read first, so all that it names is in the second reading.
    let look = || {
        let is_log =
            |name: &String| name.starts_with("_delta_log/") || name.ends_with(".metadata.json");
        let (mut log, mut files) =
            (support::read_files(&output.copy()), support::read_files(&output.copy()));
        log.retain(|name, _| is_log(name));
        files.retain(|name, _| !is_log(name));
        files.append(&mut log);
        files
    };
    let sent = while_sending(
        &topic,
        0,
        |id| format!("{{\"id\":{id}}}"),
        || {
            thread::scope(|threads| {
                let killing = threads.spawn(|| kill_repeatedly(&scratch, &job, &output));
                while !killing.is_finished() {
                    let files = look();
                    if crate::logs::has_table(&files) {
                        assert!(ids(&files).is_sorted_by(|a, b| a < b), "a row shows twice");
                        succeeds(&scratch, &["compact", &output.url]);
                    }
                    thread::sleep(Duration::from_millis(300));
                }
            });
        },
    );
    succeeds(&scratch, &[&job[..], &["--until-end"]].concat());
    let files = look();
    assert!(ids(&files).into_iter().eq(0..sent));
    assert_eq!(orphans(&files), [""; 0]);
    if output.url.starts_with("hdfs:") {
        succeeds(&scratch, &["vacuum", &output.url, "--older-than", "0s"]);
        assert!(ids(&look()).into_iter().eq(0..sent));
    }
    output.assert_is_tidy();
}

#[test]
#[ignore = "needs tests/services/run"]
fn every_record_lands_once_in_each_table_format_on_disk() {
    for format in crate::logs::formats().split_off(1) {
        every_record_lands_once_in_a_table(Target::disk, &format.to_string());
    }
}

#[test]
#[ignore = "needs tests/services/run"]
fn every_record_lands_once_in_each_table_format_on_minio() {
    for format in crate::logs::formats().split_off(1) {
        every_record_lands_once_in_a_table(Target::minio, &format.to_string());
    }
}

#[test]
#[ignore = "needs tests/services/run"]
fn every_record_lands_once_in_each_table_format_on_hdfs() {
    for format in crate::logs::formats().split_off(1) {
        every_record_lands_once_in_a_table(Target::hdfs, &format.to_string());
    }
}

#[test]
#[ignore = "needs tests/services/run"]
fn word_counts_from_kafka_to_hdfs_are_right_across_kills() {
    const COUNT_WORDS: &str = "
        SELECT '(' || word || ',' || count(*) OVER (PARTITION BY word ROWS UNBOUNDED PRECEDING) || ')'
        FROM (SELECT unnest(string_to_array(line, ',')) AS word FROM input)";
    let _servers = SERVERS.read();
    let (output, state) = (Target::hdfs(), Target::hdfs());
    let (topic, scratch) = (Topic::new(PARTITIONS), Scratch::new());
    let job = [
        &["run", &topic.url, "-o", &output.url, "--state", &state.url, "--sql", COUNT_WORDS][..],
        &["--input-format", "text", "--format", "text", "--partition-by-time", "%Y-%m-%d--%H"],
        &["--checkpoint-interval", "150ms", "--roll-interval", "700ms"],
    ]
    .concat();
    let line = |n| format!("李雷,{},w{}", ["韩梅梅", "lucy"][n as usize % 2], n % 7);

    let sent = while_sending(&topic, 0, line, || kill_repeatedly(&scratch, &job, &output));
    succeeds(&scratch, &[&job[..], &["--until-end"]].concat());

    let mut totals = BTreeMap::<String, u32>::new();
    let mut expected = Vec::new();
    for word in (0..sent).map(line).collect::<Vec<_>>().join(",").split(',') {
        let total = totals.entry(word.into()).or_default();
        *total += 1;
        expected.push(format!("({word},{total})"));
    }
    let rows = output.rows();
    let mut found: Vec<_> = rows.iter().map(|row| row.split_once('/').unwrap().1).collect();
    found.sort();
    expected.sort();
    assert!(found == expected, "{} counts for {} words", found.len(), expected.len());
    output.assert_is_tidy();
    state.assert_is_tidy();
}
