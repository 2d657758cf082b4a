//! Input as people really save it, through the command.

mod again;
pub mod archives;
mod dialects;
mod files;
mod folders;
mod json;
mod limits;
mod parquet_files;
mod rotation;
mod streams;
mod writers;

use std::io::Write;

use crate::support::{Outcome, Scratch, make_old, parts, read_parquet, rows};

/// Runs a job from `in` into `out`.
#[track_caller]
fn run(scratch: &Scratch, flags: &[&str]) -> Outcome {
    scratch.succeeds(&[&["run", "in", "-o", "out"], flags].concat())
}

#[track_caller]
fn fails(scratch: &Scratch, flags: &[&str], words: &[&str]) {
    scratch.fails(&[&["run", "in", "-o", "out"], flags].concat(), 1, words);
}

fn output(scratch: &Scratch) -> Vec<String> {
    rows(&scratch.path("out"))
}

/// The first part's columns, like `n Int64, s Utf8`.
fn types(scratch: &Scratch) -> String {
    let out = scratch.path("out");
    let schema = read_parquet(&out.join(&parts(&out)[0]))[0].schema();
    let fields = schema.fields().iter().map(|f| format!("{} {}", f.name(), f.data_type()));
    fields.collect::<Vec<_>>().join(", ")
}

fn with_file(name: &str, content: impl AsRef<[u8]>) -> Scratch {
    let scratch = Scratch::new();
    scratch.write(&format!("in/{name}"), content);
    scratch
}

/// With a file whose writer was done long ago.
fn with_old_file(name: &str, content: impl AsRef<[u8]>) -> Scratch {
    let scratch = with_file(name, content);
    make_old(&scratch.path(&format!("in/{name}")));
    scratch
}

fn append(scratch: &Scratch, name: &str, text: &str) {
    let mut file = std::fs::File::options().append(true).open(scratch.path(name)).unwrap();
    file.write_all(text.as_bytes()).unwrap();
}

fn rename(scratch: &Scratch, from: &str, to: &str) {
    std::fs::rename(scratch.path(from), scratch.path(to)).unwrap();
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[track_caller]
fn reads(name: &str, content: impl AsRef<[u8]>, flags: &[&str], columns: &str, rows: &[&str]) {
    let (shown, scratch) = (content.as_ref().escape_ascii().to_string(), with_file(name, content));
    run(&scratch, flags);
    assert_eq!(types(&scratch), columns, "{shown}");
    assert_eq!(output(&scratch), rows, "{shown}");
}
