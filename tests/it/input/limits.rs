//! Input past a limit is refused, with no more memory than a small container has.

use std::io::Write;
use std::process::{Command, Stdio};

use super::gzip;
use crate::support::{Scratch, parts};

const MIB: usize = 1 << 20;

/// Runs a job that may allocate 1 GiB. `endless` is repeated on its stdin, after `head`.
#[track_caller]
fn refuses(scratch: &Scratch, input: &str, (head, endless): (&str, &str), words: &[&str]) {
    let mut job = Command::new("sh")
        .args(["-c", "ulimit -d 1048576 && exec \"$@\"", "sh", env!("CARGO_BIN_EXE_partwise")])
        .args(["run", input, "-o", "out", "--threads", "2"])
        .current_dir(scratch.path(""))
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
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
