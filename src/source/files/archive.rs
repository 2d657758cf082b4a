//! Zip archives, whose members are files to a job. A member is named like `a.zip!/x.csv`.

use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use object_store::ObjectStoreExt;
use tokio::runtime::Handle;
use zip::ZipArchive;
use zip::result::ZipError;

use super::file::{FoundFile, Location, Stamp};
use super::listing::is_hidden;
use crate::Error;
use crate::decode::InputOptions;
use crate::source::compression::Damage;
use crate::source::content::{Ahead, Reader, format_of};

/// Stands between the name of an archive and that of its member.
pub(super) const SEPARATOR: &str = "!/";

const MIN_WINDOW_BYTES: u64 = 64 << 10;
const MAX_WINDOW_BYTES: u64 = 4 << 20;

/// Whether a file is an archive: by its suffix or, on a disk, by its first bytes if no suffix tells.
pub(super) fn is_archive(file: &FoundFile, options: &InputOptions) -> bool {
    let has_signature = || {
        let (mut first, local) = ([0; 4], file.open_local().ok().flatten());
        local.is_some_and(|local| local.read_exact_at(&mut first, 0).is_ok())
            && first == *b"PK\x03\x04"
    };
    let is_unknown = format_of(&file.name, options) == options.input_format;
    file.stamp.size > 0
        && (file.name.to_lowercase().ends_with(".zip") || (is_unknown && has_signature()))
}

/// The members of an archive that are neither hidden nor empty, in the order of their names.
pub(super) fn members(file: &FoundFile) -> io::Result<Vec<FoundFile>> {
    let window = Window {
        file: file.clone().into(),
        runtime: Handle::try_current().ok(),
        at: 0,
        held: Held::default(),
    };
    let archive = ZipArchive::new(window).map_err(unreadable)?;
    let refuse = |problem: &str, help: &str| {
        Err(io::Error::other(Error::bad_input(problem).with_help(help)))
    };
    if ["[Content_Types].xml", "mimetype"].iter().any(|name| archive.index_for_name(name).is_some())
    {
        return refuse(
            "this is a spreadsheet or another document, which cannot be read as rows",
            "save it as CSV",
        );
    }
    if archive.has_duplicate_names() {
        return refuse(
            "this archive has two members of one name",
            "unpack it, and give each its own name",
        );
    }
    // A clone holds none of the bytes that were read, which many archives together could not afford.
    let (shared, mut members) = (Arc::new(archive.clone()), Vec::new());
    for index in 0..archive.len() {
        let entry = archive.by_index_data(index).map_err(unreadable)?;
        // Some programs on Windows write their own separator.
        let name = entry.name().map_err(unreadable)?.replace('\\', "/");
        let name = name.trim_start_matches("./").trim_start_matches('/');
        if !entry.is_file() || entry.size() == 0 || name.split('/').any(is_hidden) {
            continue;
        }
        if entry.encrypted() {
            return refuse(
                &format!("its member {name:?} is encrypted"),
                "unpack it with its password",
            );
        }
        members.push(FoundFile {
            name: format!("{}{SEPARATOR}{name}", file.name).into(),
            key: format!("{}{SEPARATOR}{name}", file.key),
            stamp: Stamp {
                size: entry.size(),
                changed: entry.crc32().into(),
                node: 0,
                ..file.stamp
            },
            location: Location::Member(Member {
                archive: shared.clone(),
                index,
                is_remote: file.is_remote(),
            }),
            is_named: false,
            depth: file.depth + name.split('/').count(),
        });
    }
    members.sort_unstable_by(|a, b| a.name.cmp(&b.name));
    Ok(members)
}

fn unreadable(error: ZipError) -> io::Error {
    let kind = match error {
        ZipError::Io(error) if error.kind() != ErrorKind::UnexpectedEof => return error,
        // An archive's directory is written last.
        ZipError::Io(_) | ZipError::InvalidArchive(_) => ErrorKind::UnexpectedEof,
        _ => ErrorKind::Other,
    };
    let ours = Error::bad_input(format!("this zip archive cannot be read: {error}"));
    io::Error::new(kind, ours.with_help("copy or make it again, or unpack it"))
}

/// Where a member is.
#[derive(Debug, Clone)]
pub(super) struct Member {
    archive: Arc<ZipArchive<Window>>,
    index: usize,
    pub is_remote: bool,
}

impl Member {
    /// Its bytes. The library's reader borrows its archive, so both live on a thread of their own.
    pub fn open(&self) -> Reader {
        let (mut archive, index) = (ZipArchive::clone(&self.archive), self.index);
        Box::new(Ahead::spawn(Duration::MAX, move |pump| {
            pump(&mut Damage("zip", archive.by_index(index).map_err(unreadable)?))
        }))
    }
}

/// Reads an archive at any place. While the reads follow each other, it fetches ever more at once.
#[derive(Debug, Clone)]
struct Window {
    file: Arc<FoundFile>,
    runtime: Option<Handle>,
    at: u64,
    held: Held,
}

#[derive(Debug, Default)]
struct Held {
    start: u64,
    bytes: Bytes,
}

impl Clone for Held {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl Window {
    fn fetch(&self, range: std::ops::Range<u64>) -> io::Result<Bytes> {
        if let (Location::Store(store, path), Some(runtime)) = (&self.file.location, &self.runtime)
        {
            return runtime
                .block_on(store.get_range(path, range))
                .map_err(|error| io::Error::other(Error::from(error)));
        }
        let mut bytes = vec![0; (range.end - range.start) as usize];
        self.file
            .open_local()?
            .ok_or(ErrorKind::NotFound)?
            .read_exact_at(&mut bytes, range.start)?;
        Ok(bytes.into())
    }
}

impl Read for Window {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (size, held) = (self.file.stamp.size, self.held.bytes.len() as u64);
        if self.at >= size {
            return Ok(0);
        }
        if !(self.held.start..self.held.start + held).contains(&self.at) {
            let (start, length) = match self.at == self.held.start + held {
                true => (self.at, (2 * held).clamp(MIN_WINDOW_BYTES, MAX_WINDOW_BYTES)),
                false => (self.at - self.at % MIN_WINDOW_BYTES, MIN_WINDOW_BYTES),
            };
            self.held = Held { start, bytes: self.fetch(start..size.min(start + length))? };
        }
        let mut rest =
            self.held.bytes.get((self.at - self.held.start) as usize..).unwrap_or_default();
        rest.read(buffer).inspect(|&count| self.at += count as u64)
    }
}

impl Seek for Window {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let at = match to {
            SeekFrom::Start(at) => Some(at),
            SeekFrom::End(offset) => self.file.stamp.size.checked_add_signed(offset),
            SeekFrom::Current(offset) => self.at.checked_add_signed(offset),
        };
        self.at = at.ok_or(ErrorKind::UnexpectedEof)?;
        Ok(self.at)
    }
}
