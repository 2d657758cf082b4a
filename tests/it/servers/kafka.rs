//! What a Kafka input promises.

use std::time::Duration;

use rdkafka::Offset;
use rdkafka::producer::Producer;

use super::topic::{BROKER, Topic, WAIT, sender};
use super::{Run, SERVERS, assert_hidden, installed, succeeds, unique};
use crate::support::{self, Outcome, Scratch};

/// A job from `url` into a flat local folder.
struct Job {
    url: String,
    scratch: Scratch,
    _servers: parking_lot::RwLockReadGuard<'static, ()>,
}

impl Job {
    fn new(topic: impl FnOnce() -> Topic) -> (Self, Topic) {
        let (_servers, topic) = (SERVERS.read(), topic());
        (Self { url: topic.url.clone(), scratch: Scratch::new(), _servers }, topic)
    }

    fn start(&self, more: &[&str]) -> Run {
        let run = ["run", &self.url, "-o", "out", "--partition-by-time", "none"];
        Run::start(&self.scratch, &[&run, &["--checkpoint-interval", "200ms"][..], more].concat())
    }

    #[track_caller]
    fn read_to_end(&self, more: &[&str]) -> Outcome {
        self.start(&[more, &["--until-end"]].concat()).exits(0, &[])
    }

    /// The rows that a run with no state prints.
    #[track_caller]
    fn print(&self, more: &[&str]) -> Vec<String> {
        let run = ["run", &self.url, "-o", "-", "--until-end"];
        let printed = succeeds(&self.scratch, &[&run, more].concat()).stdout;
        let mut rows: Vec<_> = printed.lines().skip(1).map(String::from).collect();
        rows.sort();
        rows
    }

    fn rows(&self) -> Vec<String> {
        support::rows(&self.scratch.path("out"))
    }

    fn has_committed(&self) -> bool {
        let mut status = Run::start(&self.scratch, &["status", "out", "--json"]);
        status.poll("the status", Run::has_ended);
        std::fs::read_to_string(&status.streams[0]).unwrap().contains("offsets")
    }
}

#[test]
#[ignore = "needs tests/services/run"]
fn aborted_and_open_transactions_give_no_rows_and_the_run_ends() {
    let (job, mut topic) = Job::new(|| Topic::new(1));
    topic.sender = sender(&[("transactional.id", &topic.name)]);
    topic.sender.init_transactions(WAIT).unwrap();
    let begin = |ids: &[u32]| {
        topic.sender.begin_transaction().unwrap();
        topic.send_ids(0, ids.iter().copied());
    };
    begin(&[1, 2]);
    topic.sender.commit_transaction(WAIT).unwrap();
    begin(&[3]);
    topic.sender.abort_transaction(WAIT).unwrap();
    begin(&[4]);
    job.read_to_end(&[]);
    assert_eq!(job.rows(), ["1", "2"]);

    // The first checkpoint comes early only if the job sees that the marker is no backlog.
    topic.sender.commit_transaction(WAIT).unwrap();
    let args = ["run", &job.url, "-o", "out", "--partition-by-time", "none"];
    let mut run = Run::start(&job.scratch, &[&args[..], &["--checkpoint-interval", "1h"]].concat());
    run.until("the last row", || job.rows() == ["1", "2", "4"]);
    run.stop();
}

#[test]
#[ignore = "needs tests/services/run"]
fn compacted_offsets_are_no_gap_and_a_tombstone_is_counted() {
    let settings =
        [("cleanup.policy", "compact"), ("segment.ms", "1"), ("min.cleanable.dirty.ratio", "0")];
    let (job, topic) = Job::new(|| Topic::with(&unique("topic"), 1, &settings));
    for (id, key) in "abbbbccccc".bytes().enumerate() {
        topic.send_record(topic.record(0).key(&[key][..]).payload(&format!("{{\"id\":{id}}}")));
    }
    std::thread::sleep(Duration::from_millis(10));
    topic.send_record(topic.record(0).key(b"gone"));
    let compacted = (0..200).find(|_| job.print(&[]).len() == 3);
    assert!(compacted.is_some());
    let outcome = job.read_to_end(&["--sql", "SELECT _offset, _key FROM input"]);
    assert_eq!(job.rows(), ["0|a", "4|b", "9|c"]);
    assert!(outcome.stderr.contains("skipped"), "{}", outcome.stderr);
}

#[test]
#[ignore = "needs tests/services/run"]
fn an_expired_offset_is_an_error_that_names_the_gap_and_the_way_out() {
    let (job, topic) = Job::new(|| Topic::new(1));
    topic.send_ids(0, 0..2);
    job.read_to_end(&[]);
    topic.send_ids(0, 2..7);
    topic.expire_before(5);
    job.start(&[]).exits(1, &["partition 0", "offsets 2 to 4", "--on-offset-gap skip"]);
    assert!(job.read_to_end(&["--on-offset-gap", "skip"]).stderr.contains("offsets 2 to 4"));
    assert_eq!(job.rows(), ["0", "1", "5", "6"]);
}

#[test]
#[ignore = "needs tests/services/run"]
fn an_offset_past_the_end_is_an_error_that_names_the_way_out() {
    let (job, topic) = Job::new(|| Topic::new(1));
    topic.send_ids(0, 0..3);
    job.read_to_end(&[]);
    topic.recreate().send_ids(0, [9]);
    job.start(&[]).exits(1, &["offset 3 is past the end, 1", "--on-offset-gap skip"]);
    job.read_to_end(&["--on-offset-gap", "skip"]);
    assert_eq!(job.rows(), ["0", "1", "2", "9"]);
}

#[test]
#[ignore = "needs tests/services/run"]
fn a_topic_created_again_is_noticed_though_it_has_grown_past_the_saved_offset() {
    let (job, topic) = Job::new(|| Topic::new(1));
    let words = ["created again", "--on-offset-gap skip"];
    topic.send_ids(0, 0..2);
    job.read_to_end(&[]);
    let topic = topic.recreate();
    topic.send_ids(0, 2..5);
    job.start(&["--until-end"]).exits(1, &words);
    assert_eq!(job.rows(), ["0", "1"]);
    job.read_to_end(&["--on-offset-gap", "skip"]);

    topic.send_ids(0, [5]);
    let mut run = job.start(&[]);
    run.until("the last row", || job.rows() == ["0", "1", "2", "3", "4", "5"]);
    topic.recreate();
    run.exits(1, &words);
}

#[test]
#[ignore = "needs tests/services/run"]
fn latest_skips_nothing_after_a_crash_or_in_a_partition_added_later() {
    let (job, mut topic) = Job::new(|| Topic::new(1));
    topic.send_ids(0, [0]);
    let latest = ["--kafka-start", "latest"];
    job.start(&latest).until("its first checkpoint", || job.has_committed());
    topic.send_ids(0, [1]);
    topic.grow_to(2);
    topic.send_ids(1, [2]);
    let mut run = job.start(&latest);
    run.until("what came while it was down", || job.rows() == ["1", "2"]);
    topic.grow_to(3);
    topic.send_ids(2, [3]);
    run.until("the new partition", || job.rows() == ["1", "2", "3"]);
    run.stop();
}

#[test]
#[ignore = "needs tests/services/run"]
fn a_job_starts_at_a_time_or_where_its_group_was_told_it_stands() {
    let (job, topic) = Job::new(|| Topic::new(2));
    for (partition, id) in [(0, 1), (0, 2), (0, 3), (1, 0)] {
        let value = format!("{{\"id\":{id}}}");
        topic.send_record(topic.record(partition).payload(&value).timestamp(id * 86_400_000 + 1));
    }
    assert_eq!(job.print(&["--kafka-start", "1970-01-03"]), ["2", "3"]);

    let group = format!("group.id={}", topic.name);
    job.read_to_end(&["--kafka-option", &group]);
    assert_eq!(topic.offset_of(&topic.name), Offset::Offset(3));
    topic.send_ids(1, [4]);
    assert_eq!(job.print(&["--kafka-start", "group", "--kafka-option", &group]), ["4"]);
}

#[test]
#[ignore = "needs tests/services/run"]
fn a_partition_that_is_hours_ahead_makes_no_row_late() {
    let (job, topic) = Job::new(|| Topic::new(3));
    // Each partition takes several fetches. The third stays empty, and must hold nothing back.
    let value = format!("{{\"pad\":\"{}\"}}", "x".repeat(1000));
    for (partition, hour) in [(0, 5), (1, 1)] {
        for second in 0..3600 {
            let time = (hour * 3600 + second) * 1000;
            topic.sender.send(topic.record(partition).payload(&value).timestamp(time)).unwrap();
        }
    }
    topic.send_record(topic.record(0).payload(&value).timestamp(9 * 3_600_000));
    let sql = "SELECT date_part('hour', window_start), count(*) FROM input GROUP BY window_start";
    let mut run = job.start(&["--window", "1h", "--max-delay", "0s", "--sql", sql]);
    run.until("both windows", || job.rows().len() == 2);
    run.stop();
    assert_eq!(job.rows(), ["1|3600", "5|3600"]);
}

#[test]
#[ignore = "needs tests/services/run"]
fn all_codecs_of_several_topics_are_read_with_their_metadata() {
    let (mut job, mut first) = Job::new(|| Topic::new(2));
    let mut second = Topic::new(2);
    job.url = format!("{},{}", first.url, second.name);
    let mut expected = Vec::new();
    for (offset, codec) in ["gzip", "snappy", "lz4", "zstd"].into_iter().enumerate() {
        for topic in [&mut first, &mut second] {
            topic.sender = sender(&[("compression.codec", codec)]);
            // A batch that would not shrink is sent as it is.
            let value = format!("{{\"codec\":\"{codec}\",\"pad\":\"{}\"}}", "x".repeat(999));
            topic.send_record(
                topic.record(1).key("Köln".as_bytes()).payload(&value).timestamp(1500),
            );
            expected
                .push(format!("{codec}|{}|1|{offset}|1970-01-01T00:00:01.500Z|Köln", topic.name));
        }
    }
    job.read_to_end(&[
        "--sql",
        "SELECT codec, _topic, _partition, _offset, _timestamp, _key FROM input",
    ]);
    expected.sort();
    assert_eq!(job.rows(), expected);
}

#[test]
#[ignore = "needs tests/services/run"]
fn values_may_be_csv_or_text() {
    let (job, topic) = Job::new(|| Topic::new(1));
    topic.send(0, ["007,1", "\"a,b\",2"]);
    let csv = ["--input-format", "csv", "--schema", "code STRING, n BIGINT"];
    let doubled = [&csv[..], &["--sql", "SELECT n * 2, code FROM input"]].concat();
    assert_eq!(job.print(&doubled), ["2,007", "4,\"a,b\""]);
    job.read_to_end(&["--input-format", "text"]);
    assert_eq!(job.rows(), ["\"a,b\",2", "007,1"]);
}

#[test]
#[ignore = "needs tests/services/run"]
fn a_bad_record_names_its_offset_and_can_be_rejected() {
    let (job, topic) = Job::new(|| Topic::new(1));
    topic.send(0, ["{\"id\":1}", "{oops", "{\"id\":2}"]);
    topic.send_record(topic.record(0).key(b"\xff").payload("{\"id\":3}"));
    topic.send_record(topic.record(0).key(b"k").payload("{\"id\":4}"));
    let sql = ["--sql", "SELECT _offset, id, _key FROM input"];
    job.start(&sql).exits(1, &["partition 0 offset 1"]);
    job.read_to_end(&[&sql[..], &["--on-bad-row", "reject"]].concat());
    assert_eq!(job.rows(), ["0|1|NULL", "2|2|NULL", "4|4|k"]);
    let out = job.scratch.path("out");
    let rejects = support::all_files(&out).into_iter().filter(|name| name.contains("rejected/"));
    let rejects: String = rejects.map(|f| std::fs::read_to_string(out.join(f)).unwrap()).collect();
    assert!(rejects.contains("{oops") && rejects.contains("key is not UTF-8"), "{rejects}");
}

#[test]
#[ignore = "needs tests/services/run"]
fn a_topic_may_start_empty_or_with_junk_and_gain_columns() {
    let (job, topic) = Job::new(|| Topic::new(1));
    job.read_to_end(&[]);
    topic.send(0, ["junk"]);
    job.start(&[]).exits(1, &["partition 0 offset 0"]);
    job.read_to_end(&["--on-bad-row", "reject"]);
    let mut run = job.start(&[]);
    topic.send_ids(0, [1]);
    run.until("the first row", || job.rows() == ["1"]);
    topic.send(0, ["{\"id\":2,\"_offset\":\"mine\"}"]);
    run.until("the new column", || job.rows() == ["1", "2|mine"]);
    run.stop();
}

#[test]
#[ignore = "needs tests/services/run"]
fn several_processes_split_a_topic_and_share_an_output() {
    let (job, topic) = Job::new(|| Topic::new(5));
    (0..5).for_each(|partition| topic.send_ids(partition, [partition as u32]));
    let start = |name, share| job.start(&["--until-end", "--job", name, "--kafka-share", share]);
    for run in [start("one", "1/2"), start("two", "2/2")] {
        run.exits(0, &[]);
    }
    assert_eq!(job.rows(), ["0", "1", "2", "3", "4"]);
    start("one", "2/2").exits(1, &["share 1/2", "--job"]);
}

#[test]
#[ignore = "needs tests/services/run"]
fn tls_and_a_password_work_and_the_password_is_never_shown() {
    let (mut job, topic) = Job::new(|| Topic::new(1));
    topic.send_ids(0, [1]);
    job.url = format!("kafka://127.0.0.1:19093/{}", topic.name);
    let login =
        "security.protocol = SASL_SSL\nsasl.mechanism=PLAIN\n# a comment\nsasl.username=me\n";
    job.scratch.write("login", format!("{login}sasl.password=testsecret\n"));
    let trust = format!("ssl.ca.location={}", installed("running/broker/broker.pem").display());
    let options = ["--kafka-options-file", "login", "--kafka-option", &trust];

    let untrusted = job.start(&options[..2]).exits(2, &["certificate"]);
    let wrong = [&options[..], &["--kafka-option", "sasl.password=not-testsecret"]].concat();
    let wrong = job.start(&wrong).exits(2, &["Invalid username or password"]);
    let right = job.read_to_end(&options);
    assert_eq!(job.rows(), ["1"]);
    let status = succeeds(&job.scratch, &["status", "out", "--json"]);
    assert_hidden("testsecret", &[&untrusted, &wrong, &right, &status], &job.scratch.path("out"));
}

#[test]
#[ignore = "needs tests/services/run"]
fn a_missing_topic_is_named_and_nothing_is_written() {
    let (mut job, _) = Job::new(|| Topic::new(1));
    job.url = format!("kafka://{BROKER}/clikcs");
    job.start(&[]).exits(2, &["clikcs", "no such topic"]);
    assert!(!job.scratch.path("out").exists());
}

const PER_MINUTE: [&str; 8] = [
    "--event-time",
    "at",
    "--window",
    "1m",
    "--max-delay",
    "0s",
    "--sql",
    "SELECT window_start, count(*) AS n FROM input GROUP BY window_start",
];

fn at(time: &str) -> String {
    format!("{{\"at\":\"2026-03-01 {time}:00\"}}")
}

#[test]
#[ignore = "needs tests/services/run"]
fn an_open_transaction_holds_the_watermark() {
    for is_open_at_start in [true, false] {
        let (job, topic) = Job::new(|| Topic::new(2));
        let slow = Topic {
            sender: sender(&[("transactional.id", &topic.name)]),
            name: topic.name.clone(),
            url: String::new(),
        };
        slow.sender.init_transactions(WAIT).unwrap();
        let mut run = (!is_open_at_start).then(|| job.start(&PER_MINUTE));
        run.iter_mut().for_each(|run| run.until("its start", || job.has_committed()));
        slow.sender.begin_transaction().unwrap();
        slow.send(0, [at("10:00")]);
        topic.send(1, [at("10:00"), at("10:05")]);
        let mut run = run.unwrap_or_else(|| job.start(&PER_MINUTE));
        // Time for several checkpoints, at each of which the first window could close.
        std::thread::sleep(Duration::from_secs(3));
        assert_eq!(job.rows(), [""; 0]);
        slow.sender.commit_transaction(WAIT).unwrap();
        run.until("the first window", || job.rows() == ["2026-03-01T10:00:00|2"]);
        run.stop();
    }
}

#[test]
#[ignore = "needs tests/services/run"]
fn an_overwrite_keeps_the_old_parts_until_the_backlog_is_read() {
    let (job, topic) = Job::new(|| Topic::new(1));
    job.scratch.write("old.csv", "id\n-1\n");
    succeeds(&job.scratch, &["run", "old.csv", "-o", "out", "--job", "old"]);
    let old = job.scratch.path("out").join(&support::parts(&job.scratch.path("out"))[0]);
    let padding = "x".repeat(200);
    topic.send(0, (0..60_000).map(|id| format!("{{\"id\":{id},\"padding\":\"{padding}\"}}")));
    // Small parts bring checkpoints forward.
    let mut run = job.start(&["--mode", "overwrite", "--roll-size", "1kB", "--memory", "4MiB"]);
    run.until("the old part to go", || !old.exists());
    assert_eq!(job.rows().len(), 60_000);
    run.stop();
}

#[test]
#[ignore = "needs tests/services/run"]
fn a_share_marks_no_partition_alone_and_aggregates_only_if_it_may() {
    let (job, topic) = Job::new(|| Topic::new(2));
    (0..2).for_each(|partition| topic.send(partition, [at("10:00"), at("11:30")]));
    let marker = job.scratch.path("out/dt=2026-03-01/hour=10/_SUCCESS");
    for (name, share) in [("one", "1/2"), ("two", "2/2")] {
        assert!(!marker.exists());
        let run =
            ["run", &job.url, "-o", "out", "--until-end", "--event-time", "at", "--success-file"];
        succeeds(&job.scratch, &[&run[..], &["--job", name, "--kafka-share", share]].concat());
    }
    assert!(marker.exists() && !job.scratch.path("out/dt=2026-03-01/hour=11/_SUCCESS").exists());

    let run = ["run", &job.url, "-o", "totals", "--until-end", "--kafka-share", "1/2"];
    Run::start(&job.scratch, &[&run[..], &PER_MINUTE].concat())
        .exits(2, &["--keys-follow-partitions"]);
    succeeds(&job.scratch, &[&run[..], &PER_MINUTE, &["--keys-follow-partitions"]].concat());
}

#[test]
#[ignore = "needs tests/services/run"]
fn a_run_on_a_file_leaves_the_jobs_offsets() {
    let (job, topic) = Job::new(|| Topic::new(1));
    topic.send_ids(0, [1]);
    job.read_to_end(&[]);
    job.scratch.write("more.csv", "id\n2\n");
    for _ in 0..2 {
        succeeds(&job.scratch, &["run", "more.csv", "-o", "out"]);
        job.read_to_end(&[]);
        assert_eq!(job.rows(), ["1", "2"]);
    }
}

#[test]
fn the_end_of_a_follower_that_lags_skips_no_record() {
    let cluster = rdkafka::mocking::MockCluster::new(2).unwrap();
    cluster.create_topic("events", 1, 2).unwrap();
    cluster.partition_leader("events", 0, Some(1)).unwrap();
    let brokers = cluster.bootstrap_servers();
    let topic = Topic {
        name: "events".into(),
        url: format!("kafka://{brokers}/events"),
        sender: sender(&[("bootstrap.servers", &brokers)]),
    };
    (0..10).for_each(|id| topic.send_ids(0, [id]));
    cluster.partition_follower("events", 0, 2).unwrap();
    cluster.follower_watermarks("events", 0, Some(0), Some(0)).unwrap();

    let (job, _topic) = Job::new(|| topic);
    let mut run = job.start(&["--kafka-option", "client.rack=near"]);
    run.until("its start", || job.has_committed());
    // Time for the follower to report its end.
    std::thread::sleep(Duration::from_secs(2));
    assert!(job.rows().len() < 10, "the follower did not lag");
    cluster.follower_watermarks("events", 0, Some(0), Some(10)).unwrap();
    run.until("all records", || job.rows().len() == 10);
    run.stop();
}
