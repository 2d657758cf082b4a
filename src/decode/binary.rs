//! Names the files that hold no text, so that they are not blamed on an encoding.

use crate::Error;

/// Where each kind of file has its signature, the signature, and what the file is.
const SIGNATURES: [(usize, &[u8], &str); 15] = [
    (0, b"PK\x03\x04", "a zip archive"),
    (0, b"\xd0\xcf\x11\xe0", "a spreadsheet or another Office file"),
    (0, b"%PDF-", "a PDF document"),
    (0, b"\x89PNG", "a PNG image"),
    (0, b"\xff\xd8\xff", "a JPEG image"),
    (0, b"Obj\x01\x02", "an Avro file"),
    (0, b"Obj\x01\x04", "an Avro file"),
    (0, b"ORC\x00", "an ORC file"),
    (0, b"SEQ\x06", "a Hadoop sequence file"),
    (0, b"ARROW1\0", "an Arrow IPC file"),
    (0, b"SQLite format 3\0", "an SQLite database"),
    (0, b"7z\xbc\xaf", "a 7z archive"),
    (0, b"Rar!\x1a", "a RAR archive"),
    (0, b"\xff\x06\0\0sNaPpY", "compressed with Snappy"),
    (257, b"ustar\0", "a tar archive"),
];

/// The error for a file that starts with these bytes, if they are no text.
pub(crate) fn refuse_binary(bytes: &[u8]) -> Option<Error> {
    let start = &bytes[..bytes.len().min(1024)];
    let is_there = |at: usize, signature| {
        start.get(at..).is_some_and(|rest: &[u8]| rest.starts_with(signature))
    };
    let named = SIGNATURES.iter().find(|(at, signature, _)| is_there(*at, *signature));
    let count = |test: &dyn Fn(usize, u8) -> bool| {
        (0..start.len()).filter(|&at| test(at, start[at])).count()
    };
    let zeros = [0, 1].map(|side| count(&|at, byte| byte == 0 && at % 2 == side));
    let has_many_zeros = (zeros[0] + zeros[1]) * 4 > start.len();
    if named.is_none() && has_many_zeros && zeros[0].min(zeros[1]) * 8 < zeros[0].max(zeros[1]) {
        return Some(
            Error::bad_input("line 1 is full of zero bytes, so this is not UTF-8 text")
                .with_help("if it is UTF-16, give --encoding utf-16le or --encoding utf-16be"),
        );
    }
    // Hive separates fields and items with the bytes 1 to 3.
    let controls = count(&|_, byte| matches!(byte, 0 | 4..=8 | 14..=25));
    let is_utf8 = str::from_utf8(start).err().is_none_or(|error| error.error_len().is_none());
    let what = match named {
        Some((.., what)) => what,
        None if is_there(257, b"ustar  \0") => "a tar archive",
        None if has_many_zeros || (!is_utf8 && controls * 50 > start.len()) => "a binary file",
        None => return None,
    };
    Some(Error::bad_input(format!("this is {what}, which cannot be read as rows")).with_help(
        "unpack it, save it as CSV, JSON or Parquet, or leave it out with a glob like 'in/*.csv'",
    ))
}
