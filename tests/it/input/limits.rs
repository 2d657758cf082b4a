//! Input below a limit is read, and input past it is refused, with no more memory than a small container has.

use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::Arc;

use arrow::array::{ArrayRef, DictionaryArray, Int32Array, ListArray, RecordBatch, StringArray};
use arrow::datatypes::Int32Type;
use parquet::arrow::arrow_writer::{ArrowWriter, ArrowWriterOptions};
use parquet::file::metadata::ParquetMetaDataReader;
use parquet::file::properties::{EnabledStatistics, WriterProperties};

use super::gzip;
use crate::support::{Scratch, parts};

const MIB: usize = 1 << 20;

/// A job that may allocate 1 GiB.
fn capped(scratch: &Scratch, input: &str) -> Command {
    let mut job = Command::new("sh");
    job.args(["-c", "ulimit -d 1048576 && exec \"$@\"", "sh", env!("CARGO_BIN_EXE_partwise")])
        .args(["run", input, "-o", "out", "--threads", "2", "--memory", "128MiB"])
        .current_dir(scratch.path(""));
    job
}

/// Runs a capped job on one file. Returns its output's rows, and what it said.
#[track_caller]
fn reads_file(name: &str, content: impl AsRef<[u8]>) -> (i64, String) {
    let scratch = Scratch::new();
    scratch.write(name, content);
    let outcome = capped(&scratch, name).output().unwrap();
    let said = String::from_utf8_lossy(&outcome.stderr).into_owned();
    assert!(outcome.status.success(), "{said}");
    let rows = |part: &String| {
        let file = std::fs::File::open(scratch.path("out").join(part)).unwrap();
        ParquetMetaDataReader::new().parse_and_finish(&file).unwrap().file_metadata().num_rows()
    };
    (parts(&scratch.path("out")).iter().map(rows).sum(), said)
}

/// Runs a capped job. `endless` is repeated on its stdin, after `head`.
#[track_caller]
fn refuses(scratch: &Scratch, input: &str, (head, endless): (&str, &str), words: &[&str]) {
    let mut job =
        capped(scratch, input).stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let (mut stdin, head, endless) =
        (job.stdin.take().unwrap(), head.to_owned(), endless.repeat(1 << 16));
    std::thread::spawn(move || {
        let mut next = &head;
        while !next.is_empty() && stdin.write_all(next.as_bytes()).is_ok() {
            next = &endless;
        }
    });
    let outcome = job.wait_with_output().unwrap();
    let said = String::from_utf8_lossy(&outcome.stderr);
    assert_eq!(outcome.status.code(), Some(1), "{said}");
    assert!(words.iter().all(|word| said.contains(word)), "{words:?} are not all in: {said}");
    assert_eq!(parts(&scratch.path("out")), [""; 0]);
}

#[track_caller]
fn refuses_file(name: &str, content: impl AsRef<[u8]>, words: &[&str]) {
    let scratch = Scratch::new();
    scratch.write(name, content);
    refuses(&scratch, name, ("", ""), words);
}

#[test]
fn a_record_that_never_ends_is_refused() {
    refuses(&Scratch::new(), "-", ("a,b\n1,\"open", "more\n"), &["line 2", "limit of 128 MiB"]);
    refuses(&Scratch::new(), "-", ("{\"a\":\"", "x"), &["line 1", "limit of 128 MiB"]);
}

#[test]
fn a_small_gzip_file_of_one_huge_record_is_refused() {
    let four_gib = gzip(&"x".repeat(MIB)).repeat(4096);
    refuses_file("a.csv.gz", [gzip("a\n1\n"), four_gib].concat(), &["line 3", "limit of 128 MiB"]);
}

#[test]
fn too_many_columns_are_refused() {
    for count in [10_001, 2 * MIB] {
        let names = || (0..count).map(|n| format!("c{n}"));
        refuses_file("a.csv", Vec::from_iter(names()).join(","), &["line 1", "limit of 10,000"]);
        let members = Vec::from_iter(names().map(|name| format!("\"{name}\":1")));
        refuses_file("a.jsonl", format!("{{{}}}", members.join(",")), &["limit of 10,000"]);
        refuses_file("a.jsonl", format!("{{{}}}", members.join("}\n{")), &["limit of 10,000"]);
    }
}

#[test]
fn json_that_is_nested_too_deeply_is_refused() {
    for depth in [200, 8 * MIB] {
        let deep = format!("{{\"a\":[1]}}\n{{\"a\":{}{}}}\n", "[".repeat(depth), "]".repeat(depth));
        refuses_file("a.jsonl", deep, &["line 2", "limit of 128"]);
    }
}

#[test]
fn nested_fields_count_against_the_limit_on_columns() {
    let row = |n| format!("{{\"o\":{{\"a{}\":{{\"b{}\":1}}}}}}\n", n / 150, n % 150);
    let (rows, said) = reads_file("a.jsonl", String::from_iter((0..22_500).map(row)));
    assert!(rows == 22_500 && said.contains("kept as JSON text"), "{rows}: {said}");
}

#[test]
#[ignore = "slow without optimisation"]
fn absent_values_take_no_more_than_the_memory_allows() {
    let rows = String::from_iter((0..9000).map(|n| format!("{{\"k{n}\":1}}\n")));
    assert_eq!(reads_file("a.jsonl", rows).0, 9000);
    let wide = Vec::from_iter((0..500).map(|n| format!("\"k{n}\":1"))).join(",");
    assert_eq!(
        reads_file("a.jsonl", format!("{{\"l\":[{{{wide}}}{}]}}\n", ",{}".repeat(1_000_000))).0,
        1
    );
}

/// One row group with no statistics, and no word of the Arrow type.
fn parquet_of(column: ArrayRef) -> Vec<u8> {
    let batch = RecordBatch::try_from_iter([("c", column)]).unwrap();
    let properties =
        WriterProperties::builder().set_statistics_enabled(EnabledStatistics::None).build();
    let options =
        ArrowWriterOptions::new().with_properties(properties).with_skip_arrow_metadata(true);
    let mut writer =
        ArrowWriter::try_new_with_options(Vec::new(), batch.schema(), options).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

#[test]
fn a_small_parquet_file_of_long_values_is_decoded_in_small_chunks() {
    let (keys, values) =
        (Int32Array::from_value(0, 40_000), StringArray::from(vec!["x".repeat(40_000)]));
    let column = DictionaryArray::new(keys, Arc::new(values));
    assert_eq!(reads_file("a.parquet", parquet_of(Arc::new(column))).0, 40_000);
}

#[test]
fn the_lists_of_a_long_row_group_stay_with_their_rows() {
    let lists = (1..=300_000).map(|n| Some([Some(n), None]));
    let scratch = Scratch::new();
    scratch.write(
        "a.parquet",
        parquet_of(Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(lists))),
    );
    let sql = "SELECT count(*) AS n FROM input WHERE c[1] = _line";
    let printed =
        scratch.succeeds(&["run", "a.parquet", "-o", "-", "--threads", "4", "--sql", sql]);
    assert_eq!(printed.stdout, "n\n300000\n");
}

#[test]
fn too_many_partitions_are_refused() {
    let scratch = Scratch::new();
    scratch.write(
        "a.csv",
        (0..1_000_000).fold(String::from("id,v\n"), |text, n| text + &format!("{n},1\n")),
    );
    let outcome = capped(&scratch, "a.csv").args(["--partition-by", "id"]).output().unwrap();
    let said = String::from_utf8_lossy(&outcome.stderr);
    assert!(said.contains("limit of 100000") && said.contains("--max-partitions"), "{said}");
    assert_eq!(parts(&scratch.path("out")), [""; 0]);
}
