//! Hashes of a file's text, by which it is known again.

use std::fs::File;
use std::hash::Hasher;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::os::unix::fs::FileExt;

use hashbrown::HashMap;
use twox_hash::XxHash3_64;

use super::file::FoundFile;
use super::offsets::FileOffset;
use crate::decode::{InputOptions, Layout, MAX_RECORD_BYTES};
use crate::source::content::{OpenedInput, Reader};

/// A file's start is at most this long.
pub(super) const START_BYTES: usize = 64 << 10;
const TAIL_BYTES: usize = 256;
const MAX_BOOKMARKS: usize = 4096;

/// The running hash of what has been read.
#[derive(Clone, Default)]
pub(super) struct Fingerprint {
    hasher: XxHash3_64,
    /// The first bytes, until the entry has its start.
    head: Vec<u8>,
    tail: Vec<u8>,
}

fn line_end(bytes: &[u8]) -> Option<usize> {
    memchr::memchr2(b'\n', b'\r', bytes)
}

/// Where the first line that is not empty ends.
fn first_line_end(bytes: &[u8]) -> Option<usize> {
    let start = bytes.iter().position(|byte| !b"\r\n".contains(byte))?;
    Some(line_end(&bytes[start..]).map_or(bytes.len(), |length| start + length))
}

impl Fingerprint {
    /// Adds the next bytes of a file, whose rows start at `rows`, and may be JSON that is not in lines.
    pub fn add(&mut self, entry: &mut FileOffset, bytes: &[u8], rows: usize, has_lines: bool) {
        self.hasher.write(bytes);
        (entry.length, entry.hash) = (entry.length + bytes.len() as u64, self.hasher.finish());
        if entry.start == 0 {
            let length = match has_lines {
                true => first_line_end(&bytes[rows..]),
                false => Layout::first_value_end(&bytes[rows..]),
            };
            let end = length.map_or(bytes.len(), |length| rows + length);
            self.head.extend_from_slice(&bytes[..end.min(START_BYTES - self.head.len())]);
            if length.is_some() {
                entry.start = XxHash3_64::oneshot(&std::mem::take(&mut self.head));
            }
        }
        if has_lines && let text @ [_, ..] = bytes[rows..].trim_ascii_end() {
            let last = memchr::memrchr2(b'\n', b'\r', text).map_or(0, |at| at + 1);
            entry.last_line = XxHash3_64::oneshot(&text[last..]);
        }
        self.keep_tail(bytes);
    }

    /// Whether a file's own bytes up to `length` end as the text that was read does.
    pub fn has_tail(&self, file: &File, length: u64) -> bool {
        let mut tail = vec![0; self.tail.len()];
        file.read_exact_at(&mut tail, length - self.tail.len() as u64).is_ok() && tail == self.tail
    }

    fn keep_tail(&mut self, bytes: &[u8]) {
        self.tail.extend_from_slice(&bytes[bytes.len().saturating_sub(TAIL_BYTES)..]);
        self.tail.drain(..self.tail.len().saturating_sub(TAIL_BYTES));
    }
}

/// Every value that [`FileOffset::start`] could have for this file.
pub(super) fn possible_starts(file: &FoundFile, options: &InputOptions) -> io::Result<Vec<u64>> {
    let mut bytes = Vec::new();
    let content = file.content(file.open()?, options);
    match content
        .and_then(|content| content.reader.take(START_BYTES as u64).read_to_end(&mut bytes))
    {
        Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => return Err(error),
        _ => {}
    }
    let (mut hasher, mut at) = (XxHash3_64::new(), 0);
    let ends = memchr::memchr3_iter(b'\n', b'\r', b'}', &bytes)
        .map(|at| at + usize::from(bytes[at] == b'}'));
    let mut ends: Vec<_> = ends.chain([bytes.len()]).collect();
    ends.dedup();
    let starts = ends.into_iter().map(|end| {
        hasher.write(&bytes[std::mem::replace(&mut at, end)..end]);
        hasher.finish()
    });
    Ok(starts.collect())
}

/// Whether a file has the first or the last row that was read of another.
pub(super) fn shares_rows(
    file: &FoundFile,
    entry: &FileOffset,
    options: &InputOptions,
) -> io::Result<bool> {
    if possible_starts(file, options)?.contains(&entry.start) {
        return Ok(true);
    }
    let content = file.content(file.open()?, options)?;
    for line in BufReader::new(content.reader.take(2 * entry.length + 1024)).split(b'\n') {
        if XxHash3_64::oneshot(line?.trim_ascii_end()) == entry.last_line {
            return Ok(true);
        }
    }
    Ok(false)
}

/// A file that is open just after what has been read of it.
pub(super) struct Resumed {
    pub content: OpenedInput,
    pub fingerprint: Fingerprint,
    /// The byte that comes next, if any does.
    pub next: Option<u8>,
}

impl Resumed {
    /// Counts the rest of the entry's last line as read. Returns whether anything comes after it.
    pub fn skip_line(&mut self, entry: &mut FileOffset, line_end: u8) -> io::Result<bool> {
        let mut reader = BufReader::new(&mut self.content.reader);
        let mut rest = Vec::new();
        reader.by_ref().take(MAX_RECORD_BYTES as u64).read_until(line_end, &mut rest)?;
        let text = &rest[..self::line_end(&rest).unwrap_or(rest.len())];
        if entry.start == entry.hash && entry.length as usize + text.len() <= START_BYTES {
            // It is the first row, by which the file is found again.
            let mut start = self.fingerprint.hasher.clone();
            start.write(text);
            entry.start = start.finish();
        }
        self.fingerprint.add(entry, &rest, rest.len(), true);
        entry.open_line = rest.last() != Some(&line_end);
        entry.lines += u64::from(!entry.open_line);
        Ok(!reader.fill_buf()?.is_empty())
    }
}

/// Whether all the text of `copy` is at the start of `original`. It may be only half written.
pub(super) fn is_prefix(
    copy: &FoundFile,
    original: &FoundFile,
    options: &InputOptions,
) -> io::Result<bool> {
    let mut original = original.content(original.open()?, options)?.reader;
    let (mut given, mut found) = (vec![0; START_BYTES], vec![0; START_BYTES]);
    let mut compare = || {
        let mut copy = copy.content(copy.open()?, options)?.reader;
        loop {
            let count = copy.read(&mut given)?;
            if original.read_exact(&mut found[..count]).is_err() || given[..count] != found[..count]
            {
                return Ok(false);
            }
            if count == 0 {
                return Ok(true);
            }
        }
    };
    compare().or_else(|error: io::Error| match error.kind() {
        io::ErrorKind::UnexpectedEof => Ok(true),
        _ => Err(error),
    })
}

/// Fingerprints of large files as they were last left, so that an appended line does not cost a
/// reading of all that is before it.
#[derive(Default)]
pub(super) struct Bookmarks(parking_lot::Mutex<HashMap<u64, (u64, Fingerprint)>>);

impl Bookmarks {
    pub fn keep(&self, entry: &FileOffset, fingerprint: &Fingerprint) {
        let mut all = self.0.lock();
        if all.len() >= MAX_BOOKMARKS {
            all.clear();
        }
        if entry.length > START_BYTES as u64 {
            all.insert(entry.id, (entry.length, fingerprint.clone()));
        }
    }

    /// Opens a file after an entry's text. `None` if it does not start with that text.
    pub fn resume(
        &self,
        file: &FoundFile,
        entry: &FileOffset,
        options: &InputOptions,
    ) -> io::Result<Option<Resumed>> {
        let mut content = file.content(file.open()?, options)?;
        let bookmark = self.0.lock().get(&entry.id).cloned();
        let has_grown = file.stamp.node == entry.stamp.node && file.stamp.size > entry.length;
        let fingerprint = if let Some((length, fingerprint)) = bookmark
            && length == entry.length
            && has_grown
            && content.is_raw
            && let Some(local) = file.open_local()?
        {
            let is_same = fingerprint.has_tail(&local, length);
            content.reader = file.section(&local.into(), length);
            is_same.then_some(fingerprint)
        } else {
            hash_prefix(&mut content.reader, entry)?
        };
        let Some(fingerprint) = fingerprint else { return Ok(None) };
        let mut next = Vec::new();
        content.reader.by_ref().take(1).read_to_end(&mut next)?;
        let first = next.first().copied();
        content.reader = Box::new(Cursor::new(next).chain(content.reader));
        Ok(Some(Resumed { content, fingerprint, next: first }))
    }
}

/// Reads as much as the entry has. `None` if that is other text.
pub(super) fn hash_prefix(
    reader: &mut Reader,
    entry: &FileOffset,
) -> io::Result<Option<Fingerprint>> {
    let (mut fingerprint, mut left) = (Fingerprint::default(), entry.length);
    let mut buffer = vec![0; left.min(256 << 10) as usize];
    while left > 0 {
        let wanted = buffer.len().min(left as usize);
        let count = reader.read(&mut buffer[..wanted])?;
        if count == 0 {
            return Ok(None);
        }
        fingerprint.hasher.write(&buffer[..count]);
        fingerprint.keep_tail(&buffer[..count]);
        left -= count as u64;
    }
    Ok((entry.length == 0 || fingerprint.hasher.finish() == entry.hash).then_some(fingerprint))
}

/// Copies all of a Parquet file to `copy`, and sets its entry's length and hashes.
pub(super) fn hash_whole(
    mut reader: Reader,
    entry: &mut FileOffset,
    copy: &mut dyn io::Write,
) -> io::Result<()> {
    let (mut hasher, mut bytes) = (XxHash3_64::new(), Vec::new());
    entry.length = 0;
    while reader.by_ref().take(1 << 20).read_to_end(&mut bytes)? > 0 {
        if entry.length == 0 {
            entry.start = XxHash3_64::oneshot(&bytes[..bytes.len().min(START_BYTES)]);
        }
        hasher.write(&bytes);
        copy.write_all(&bytes)?;
        entry.length += bytes.len() as u64;
        bytes.clear();
    }
    entry.hash = hasher.finish();
    Ok(())
}
