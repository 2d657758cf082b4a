//! What an earlier release stored still opens. Never write these fixtures again: add new ones.

use std::fs;
use std::path::{Path, PathBuf};

use partwise::sink::Committable;

use crate::support::{Scratch, all_files, parts, read_files, rows, staged, write_files};

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

/// A copy of a stored output, as `out`. The README beside the fixtures tells how each was made.
fn stored_output(name: &str) -> Scratch {
    let scratch = Scratch::new();
    write_files(&scratch.path("out"), &read_files(&fixture(name)));
    scratch
}

/// The output of an interrupted job, and one new input file.
fn interrupted_job() -> Scratch {
    let scratch = stored_output("format-1/interrupted");
    scratch.write("more.csv", "at,k,v\n2027-01-02 10:01:50,a,1000\n");
    scratch
}

const SQL: &str =
    "SELECT window_start, k, count(*) AS n, sum(v) AS total FROM input GROUP BY window_start, k";
const RUN: &[&str] = &[
    "run",
    "more.csv",
    "-o",
    "out",
    "--partition-by",
    "k",
    "--event-time",
    "at",
    "--window",
    "1m",
    "--sql",
    SQL,
];

#[test]
fn an_interrupted_windowed_job_of_format_1_resumes() {
    let scratch = interrupted_job();
    assert_eq!((rows(&scratch.path("out")).len(), staged(&scratch.path("out")).len()), (0, 2));
    scratch.succeeds(RUN);
    assert_eq!(
        rows(&scratch.path("out")),
        [
            "k=a/2027-01-02T10:00:00|2|3",
            "k=a/2027-01-02T10:01:00|2|1010",
            "k=b/2027-01-02T10:00:00|1|4",
            "k=b/2027-01-02T10:01:00|1|20",
        ]
    );
    assert_eq!(staged(&scratch.path("out")), [""; 0]);
}

#[test]
fn a_state_of_an_unknown_format_is_refused_and_left_alone() {
    let scratch = interrupted_job();
    let files = all_files(&scratch.path("out"));
    for name in files.iter().filter(|name| name.contains("checkpoints/")) {
        let entry = fs::read_to_string(scratch.path("out").join(name)).unwrap();
        scratch.write(&format!("out/{name}"), entry.replace("{\"version\":1", "{\"version\":99"));
    }
    scratch.fails(RUN, 1, &["format version 99", "a later one"]);
    assert_eq!(all_files(&scratch.path("out")), files);
}

#[test]
fn a_committable_of_format_1_opens() {
    let bytes = fs::read(fixture("format-1/committable")).unwrap();
    let committable = Committable::from_bytes(&bytes).unwrap();
    assert_eq!((committable.rows(), committable.to_bytes()), (1, bytes.into()));
}

const FORMATS: [&str; 2] = ["format-1", "format-2"];
const EVENTS: &str = "at,k,v
2027-01-02 10:00:01,a,1
2027-01-02 10:00:02,a,2
2027-01-02 10:00:03,b,4
2027-01-02 10:01:10,a,10
2027-01-02 10:01:20,b,20
";
const MORE: &str = "2027-01-02 10:01:30,a,100\n";
const SO_FAR: &str = "OVER (PARTITION BY k ROWS UNBOUNDED PRECEDING)";

/// Runs a stored job twice on these files, and returns its rows and the names of its parts.
fn resume(name: &str, files: &[(String, String)], flags: &[&str]) -> (Vec<String>, Vec<String>) {
    let scratch = stored_output(name);
    files.iter().for_each(|(name, text)| _ = scratch.write(&format!("in/{name}"), text));
    for _ in 0..2 {
        scratch.succeeds(&[&["run", "in", "-o", "out"], flags].concat());
    }
    let out = scratch.path("out");
    assert_eq!(staged(&out), [""; 0], "{name}");
    (rows(&out), parts(&out))
}

/// Its input has one more row.
fn resume_events(name: &str, flags: &[&str]) -> Vec<String> {
    resume(name, &[("a.csv".into(), format!("{EVENTS}{MORE}"))], flags).0
}

#[test]
fn running_totals_go_on() {
    let sql = format!(
        "SELECT k, v, count(*) {SO_FAR} AS n, sum(v) {SO_FAR} AS total, min(v) {SO_FAR} AS least, \
         max(at) {SO_FAR} AS latest, avg(v) {SO_FAR} AS mean, \
         row_number() OVER (PARTITION BY k) AS place FROM input"
    );
    for format in FORMATS {
        let rows = resume_events(&format!("{format}/totals"), &["--sql", &sql]);
        assert_eq!((rows.len(), &*rows[0]), (6, "a|100|4|113|1|2027-01-02T10:01:30|28.25|4"));
    }
}

#[test]
fn open_sessions_go_on() {
    let sql = "SELECT window_start, window_end, k, count(*) AS n, sum(v) AS total FROM input \
               GROUP BY window_start, window_end, k";
    for format in FORMATS {
        let flags = ["--event-time", "at", "--session-gap", "30s", "--sql", sql];
        assert_eq!(
            resume_events(&format!("{format}/sessions"), &flags),
            [
                "2027-01-02T10:00:01|2027-01-02T10:00:32|a|2|3",
                "2027-01-02T10:00:03|2027-01-02T10:00:33|b|1|4",
                "2027-01-02T10:01:10|2027-01-02T10:02:00|a|2|110",
                "2027-01-02T10:01:20|2027-01-02T10:01:50|b|1|20",
            ]
        );
    }
}

#[test]
fn held_row_parts_are_merged_and_published() {
    for format in FORMATS {
        let flags = ["--format", "csv", "--partition-by", "k"];
        let rows = resume_events(&format!("{format}/held-rows"), &flags);
        let values: Vec<_> = rows.iter().filter_map(|row| row.rsplit(',').next()).collect();
        // These files have an earlier hash of their columns, so new rows start a part of their own.
        assert_eq!(values, ["1", "2", "10", "100", "v", "v", "4", "20", "v"]);
    }
}

#[test]
fn a_draft_is_taken_up() {
    let text = |n| if n % 2 == 0 { format!("k,v\na,{n}\n") } else { format!("v,k\n{n},a\n") };
    let files: Vec<_> = (0..10).map(|n| (format!("{n}.csv"), text(n))).collect();
    for format in FORMATS {
        let name = format!("{format}/draft");
        let (rows, parts) = resume(&name, &files, &[]);
        assert_eq!(rows, Vec::from_iter((0..10).map(|n| format!("a|{n}"))));
        let uid = parts[0].split('-').nth(1).unwrap();
        assert!(staged(&fixture(&name))[0].contains(uid), "{name} started over");
    }
}

#[test]
fn a_pending_overwrite_is_finished() {
    let text = "at,k,v\n2027-01-02 11:00:00,a,7\n2027-01-02 11:00:00,c,8\n";
    for format in FORMATS {
        let name = format!("{format}/pending-overwrite");
        let (rows, _) = resume(&name, &[("a.csv".into(), text.into())], &["--partition-by", "k"]);
        assert_eq!(rows, ["k=a/2027-01-02T11:00:00|7", "k=c/2027-01-02T11:00:00|8"]);
    }
}

#[test]
fn a_commit_that_a_table_has_is_not_repeated() {
    for format in crate::logs::formats().split_off(1) {
        let scratch = stored_output(&format!("format-2/{format}"));
        scratch.write("in/a.csv", format!("{EVENTS}{MORE}"));
        scratch.succeeds(&["run", "in", "-o", "out", "--on-equal-file", "skip"]);
        assert_eq!(scratch.select("SELECT count(*), sum(v) FROM t"), ["6,137"]);
    }
}

#[test]
fn positions_and_totals_in_side_files_go_on() {
    let keys = |file| (10..40).map(move |n| format!("key{file}{n},1\n")).collect::<String>();
    let mut files: Vec<_> =
        (10..100).map(|n| (format!("{n}.csv"), format!("k,v\n{}", keys(n)))).collect();
    files.push(("new.csv".into(), "k,v\nkey9939,5\n".into()));
    let sql = format!("SELECT k, sum(v) {SO_FAR} AS total FROM input");
    for format in FORMATS {
        let (rows, _) = resume(&format!("{format}/side-files"), &files, &["--sql", &sql]);
        assert_eq!((rows.len(), &*rows[2700]), (2701, "key9939|6"));
    }
}

#[test]
fn two_types_that_format_1_left_in_a_column_become_one() {
    let scratch = stored_output("format-1/two-types");
    scratch.write("in/1.csv", "p\n10\n");
    scratch.write("in/2.csv", "p\n2.5\n");
    assert_eq!(rows(&scratch.path("out")), ["10", "2.5"]);
    scratch.succeeds(&["run", "in", "-o", "out", "--accept-change"]);
    assert_eq!(rows(&scratch.path("out")), ["10.0", "2.5"]);
}

#[cfg(feature = "kafka")]
#[test]
fn kafka_offsets_go_on() {
    use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
    let cluster = rdkafka::mocking::MockCluster::new(1).unwrap();
    cluster.create_topic("orders", 2, 1).unwrap();
    let mut config = rdkafka::ClientConfig::new();
    let producer: BaseProducer =
        config.set("bootstrap.servers", cluster.bootstrap_servers()).create().unwrap();
    for id in 0..8 {
        let value = format!("{{\"id\":{id}}}");
        let record = BaseRecord::<(), _>::to("orders").partition(id % 2).payload(&value);
        producer.send(record.timestamp(1_798_884_000_000 + i64::from(id))).unwrap();
    }
    producer.flush(std::time::Duration::from_secs(60)).unwrap();
    for format in FORMATS {
        let scratch = stored_output(&format!("{format}/kafka"));
        let url = format!("kafka://{}/orders", cluster.bootstrap_servers());
        scratch.succeeds(&["run", &url, "-o", "out", "--until-end"]);
        let expected = (0..8).map(|id| format!("dt=2027-01-02/hour=10/{id}"));
        assert_eq!(rows(&scratch.path("out")), Vec::from_iter(expected));
    }
}
