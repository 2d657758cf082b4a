//! What an earlier release stored still opens. Never write these fixtures again: add new ones.

use std::fs;
use std::path::{Path, PathBuf};

use partwise::sink::Committable;

use crate::support::{Scratch, all_files, rows, staged};

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

/// The output of an interrupted job, and one new input file. The README beside it tells more.
fn interrupted_job() -> Scratch {
    let (scratch, folder) = (Scratch::new(), fixture("format-1/interrupted"));
    for name in all_files(&folder) {
        scratch.write(&format!("out/{name}"), fs::read(folder.join(&name)).unwrap());
    }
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
