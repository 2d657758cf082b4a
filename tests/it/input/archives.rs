//! Archives, compressions and other binary files.

use std::io::{Cursor, Write};

use super::{fails, gzip, output, reads, rename, run, with_file};

pub fn zip(members: &[(&str, &[u8])]) -> Vec<u8> {
    let mut writer = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, content) in members {
        writer.start_file(*name, zip::write::SimpleFileOptions::default()).unwrap();
        writer.write_all(content).unwrap();
    }
    writer.finish().unwrap().into_inner()
}

fn compress(suffix: &str, text: &str) -> Vec<u8> {
    let mut packed = Vec::new();
    match suffix {
        "bz2" => bzip2::write::BzEncoder::new(&mut packed, Default::default())
            .write_all(text.as_bytes())
            .unwrap(),
        "xz" => packed = liblzma::encode_all(text.as_bytes(), 1).unwrap(),
        _ => lz4_flex::frame::FrameEncoder::new(&mut packed)
            .auto_finish()
            .write_all(text.as_bytes())
            .unwrap(),
    }
    packed
}

#[test]
fn each_compression_is_read_in_all_its_streams_or_is_named_as_cut_short() {
    for suffix in ["bz2", "xz", "lz4"] {
        let (name, whole) = (
            format!("a.csv.{suffix}"),
            [compress(suffix, "n\n1\n"), compress(suffix, "2\n")].concat(),
        );
        reads(&name, &whole, &[], "n Int64", &["1", "2"]);
        fails(&with_file(&name, &whole[..whole.len() - 4]), &[], &[&name, "truncated"]);
    }
}

#[test]
fn each_member_of_an_archive_is_read_once() {
    let packed = gzip("{\"n\":2}\n");
    let mut members: Vec<(&str, &[u8])> = vec![
        ("k=a/x.csv", b"n\n1"),
        ("y.json.gz", &packed),
        ("__MACOSX/._x.csv", b"\0\x05"),
        (".hidden", b"z"),
    ];
    let scratch = with_file("a.zip", zip(&members));
    let flags = ["--sql", "SELECT *, _file FROM input"];
    for _ in 0..3 {
        run(&scratch, &flags);
    }
    members.push(("z.csv", b"n\n3\n"));
    scratch.write("in/a.zip", zip(&members));
    run(&scratch, &flags);
    rename(&scratch, "in/a.zip", "in/b");
    run(&scratch, &[&flags[..], &["--on-equal-file", "skip"]].concat());
    assert_eq!(
        output(&scratch),
        ["1|a|in/a.zip!/k=a/x.csv", "2|NULL|in/a.zip!/y.json.gz", "3|NULL|in/a.zip!/z.csv"]
    );
}

#[test]
fn a_corrected_archive_replaces_its_partitions() {
    let scratch = with_file("a.zip", zip(&[("x.csv", b"k,n\na,1\n"), ("y.csv", b"k,n\na,2\n")]));
    run(&scratch, &["--partition-by", "k"]);
    run(&scratch, &["--partition-by", "k"]);
    scratch.write("in/a.zip", zip(&[("x.csv", b"k,n\na,3\n"), ("y.csv", b"k,n\na,2\n")]));
    fails(&scratch, &["--partition-by", "k"], &["a.zip!/x.csv", "rewritten"]);
    run(&scratch, &["--partition-by", "k", "--mode", "overwrite-partitions"]);
    run(&scratch, &["--partition-by", "k"]);
    assert_eq!(output(&scratch), ["k=a/2", "k=a/3"]);
}

#[test]
fn other_binary_files_are_named_and_not_blamed_on_an_encoding() {
    let whole = zip(&[("x.csv", b"n\n1\n")]);
    let rng = &mut fastrand::Rng::with_seed(1);
    let files = [
        ("a.zip", whole[..whole.len() - 30].to_vec(), "zip archive"),
        ("a.xlsx", zip(&[("[Content_Types].xml", b"<a/>")]), "spreadsheet"),
        ("a.csv", b"%PDF-1.7\n%\xe2\xe3\n".to_vec(), "PDF"),
        ("a.avro", b"Obj\x01\x04\x16avro.schema\n".to_vec(), "Avro"),
        ("a.dat", (0..5000).map(|_| rng.u8(..)).collect(), "binary file"),
    ];
    for (name, content, kind) in files {
        let said =
            with_file(name, content).fails(&["run", "in", "-o", "out"], 1, &[name, kind]).stderr;
        assert!(!said.contains("--encoding"), "{said}");
    }
}
