//! One input file, on a disk or in a store.

use std::fs::{File, Metadata};
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::{Buf, Bytes};
use futures::{SinkExt, StreamExt};
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use super::archive::Member;
use crate::decode::InputOptions;
use crate::source::content::{OpenedInput, Reader};
use crate::{Error, Result};

/// What the file system says of a file. While it stays the same, so does the content.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Stamp {
    pub size: u64,
    /// When it was last written, in nanoseconds since 1970.
    pub modified: u64,
    /// When it was last written or renamed; in a store, a hash of its tag.
    pub changed: u64,
    /// Stays with a file through renames. 0 where there is no such thing.
    pub node: u64,
}

pub(super) fn nanos(time: io::Result<SystemTime>) -> Option<u64> {
    Some(time.ok()?.duration_since(SystemTime::UNIX_EPOCH).ok()?.as_nanos() as u64)
}

/// How long ago a time in nanoseconds since 1970 was.
fn since(time: u64) -> Duration {
    Duration::from_nanos(nanos(Ok(SystemTime::now())).unwrap_or(0).saturating_sub(time))
}

impl Stamp {
    pub fn of(metadata: &Metadata) -> Self {
        let (modified, created) =
            (nanos(metadata.modified()).unwrap_or(0), nanos(metadata.created()));
        let changed = (metadata.ctime() as u64).wrapping_mul(1_000_000_000);
        let changed = changed.wrapping_add(metadata.ctime_nsec() as u64);
        // Inode numbers are used again, and device numbers can change at a reboot.
        let seed = created.unwrap_or(metadata.dev());
        let node = XxHash3_64::oneshot_with_seed(seed, &metadata.ino().to_le_bytes());
        Self { size: metadata.len(), modified, changed, node }
    }

    /// Whether nothing has been written between the two.
    pub fn has_content_of(&self, other: &Self) -> bool {
        (self.size, self.modified) == (other.size, other.modified)
    }

    /// The time since it was last written.
    pub fn age(&self) -> Duration {
        since(self.modified)
    }
}

#[derive(Debug, Clone)]
pub(super) enum Location {
    Disk(PathBuf),
    Store(Arc<dyn ObjectStore>, object_store::path::Path),
    Member(Member),
}

#[derive(Debug, Clone)]
pub(super) struct FoundFile {
    /// As the user wrote it.
    pub name: Arc<str>,
    /// The same however it is written.
    pub key: String,
    pub stamp: Stamp,
    pub location: Location,
    /// Whether an input names this very file, and not a folder or a glob.
    pub is_named: bool,
    /// How many of the folders above it lie under its input.
    pub depth: usize,
}

/// A path as text that differs for different paths.
pub(super) fn key_of(path: &Path) -> String {
    path.to_str().map_or_else(|| format!("{path:?}"), String::from)
}

impl FoundFile {
    /// The file at a canonical path, if there is one.
    pub fn at(path: &Path) -> Option<Self> {
        let stamp = Stamp::of(&std::fs::metadata(path).ok().filter(Metadata::is_file)?);
        let key = key_of(path);
        let location = Location::Disk(path.into());
        Some(Self { name: key.as_str().into(), key, stamp, location, is_named: false, depth: 0 })
    }

    /// An object of the store that the user wrote as `given`, and whose one name is `canonical`.
    pub fn in_store(
        store: &Arc<dyn ObjectStore>,
        given: &str,
        canonical: &str,
        object: ObjectMeta,
    ) -> Self {
        let [name, key] = [given, canonical].map(|store| format!("{store}/{}", object.location));
        let stamp = Stamp {
            size: object.size,
            // Listings and single answers give the time with different precision.
            modified: (object.last_modified.timestamp() as u64).wrapping_mul(1_000_000_000),
            changed: XxHash3_64::oneshot(
                object.e_tag.unwrap_or_default().trim_matches('"').as_bytes(),
            ),
            node: 0,
        };
        let location = Location::Store(store.clone(), object.location);
        Self { name: name.into(), key, stamp, location, is_named: false, depth: 0 }
    }

    pub fn is_remote(&self) -> bool {
        match &self.location {
            Location::Disk(_) => false,
            Location::Store(..) => true,
            Location::Member(member) => member.is_remote,
        }
    }

    /// How many of the folders above it may give it columns.
    pub fn folder_levels(&self) -> usize {
        let has_key =
            self.name.rsplit('/').skip(1).take(self.depth).any(|folder| folder.contains('='));
        if has_key { self.depth } else { 0 }
    }

    /// Whether `--min-age` leaves it for later.
    pub fn is_too_young(&self, options: &InputOptions) -> bool {
        options.min_age.is_some_and(|least| self.stamp.age() < least)
    }

    pub fn is_in_hdfs(&self) -> bool {
        self.key.starts_with("hdfs://") || self.key.starts_with("viewfs://")
    }

    /// Opens a file on a disk. Fails with [`io::ErrorKind::NotFound`] if another has taken its name.
    pub fn open_local(&self) -> io::Result<Option<File>> {
        let Location::Disk(path) = &self.location else { return Ok(None) };
        let file = File::open(path)?;
        if Stamp::of(&file.metadata()?).node != self.stamp.node {
            return Err(io::Error::new(io::ErrorKind::NotFound, "it was replaced during the run"));
        }
        Ok(Some(file))
    }

    /// The bytes of a file on a disk, from `start` up to the size that it was found with. What is
    /// written later is left for the next look at it.
    pub fn section(&self, file: &Arc<File>, start: u64) -> Reader {
        Box::new(Section { file: file.clone(), at: start, end: self.stamp.size })
    }

    /// Its bytes. A download starts at once.
    pub fn open(&self) -> io::Result<Reader> {
        if let Location::Member(member) = &self.location {
            return Ok(member.open());
        }
        let Location::Store(store, path) = self.location.clone() else {
            return Ok(self.section(&self.open_local()?.ok_or(io::ErrorKind::NotFound)?.into(), 0));
        };
        let (mut sender, pieces) = futures::channel::mpsc::channel(16);
        runtime().map_err(io::Error::other)?.spawn(async move {
            let mut pieces = match store.get(&path).await {
                Ok(found) => found.into_stream(),
                Err(error) => futures::stream::iter([Err(error)]).boxed(),
            };
            while let Some(piece) = pieces.next().await {
                if sender.send(piece.map(Some)).await.is_err() {
                    return;
                }
            }
            // This fails only if nobody reads any more.
            let _ = sender.send(Ok(None)).await;
        });
        Ok(Box::new(Download { pieces, piece: Some(Bytes::new()) }))
    }

    /// Whether it holds rejected rows. Those are in UTF-8, whatever their own files were in.
    pub fn is_rejects(&self) -> bool {
        self.name.ends_with(".rejected")
    }

    /// Its text, from bytes that [`open`](Self::open) gave.
    pub fn content(&self, raw: Reader, options: &InputOptions) -> io::Result<OpenedInput> {
        OpenedInput::open(raw, options.encoding.filter(|_| !self.is_rejects()))
    }

    /// A local stand-in for a remote Parquet file, with only its footer filled in.
    pub fn footer(&self) -> Result<Option<File>> {
        let (Location::Store(store, path), size @ 12..) = (&self.location, self.stamp.size) else {
            return Ok(None);
        };
        let runtime = runtime()?;
        let last =
            |count: u64| runtime.block_on(store.get_range(path, size.saturating_sub(count)..size));
        let mut end = last(64 << 10)?;
        let Some((length, b"PAR1")) = end.last_chunk::<8>().map(|last| last.split_at(4)) else {
            return Ok(None);
        };
        let needed = u64::from({ length }.get_u32_le()) + 8;
        if needed > end.len() as u64 {
            end = last(needed)?;
        }
        let mut file = tempfile::tempfile()?;
        file.seek(io::SeekFrom::Start(size.saturating_sub(end.len() as u64)))?;
        file.write_all(&end)?;
        Ok(Some(file))
    }

    pub fn failed(&self, error: io::Error) -> Error {
        match error.kind() {
            io::ErrorKind::PermissionDenied => Error::bad_input(format!("{}: {error}", self.name)),
            _ => Error::from(error).context(&self.name),
        }
    }
}

pub(in crate::source) fn runtime() -> Result<tokio::runtime::Handle> {
    tokio::runtime::Handle::try_current()
        .map_err(|_| Error::bad_config("a remote input must be read inside a Tokio runtime"))
}

struct Section {
    file: Arc<File>,
    at: u64,
    end: u64,
}

impl Read for Section {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = self.end.saturating_sub(self.at).min(buffer.len() as u64) as usize;
        if wanted == 0 {
            return Ok(0);
        }
        self.file.read_at(&mut buffer[..wanted], self.at).inspect(|count| self.at += *count as u64)
    }
}

struct Download {
    pieces: futures::channel::mpsc::Receiver<object_store::Result<Option<Bytes>>>,
    /// `None` after the last.
    piece: Option<Bytes>,
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.piece.as_ref().is_some_and(Bytes::is_empty) {
            let next = futures::executor::block_on(self.pieces.next());
            let next =
                next.ok_or_else(|| io::Error::other(Error::unavailable("the download stopped")))?;
            self.piece = next.map_err(|error| {
                let is_gone = matches!(error, object_store::Error::NotFound { .. });
                let kind = if is_gone { io::ErrorKind::NotFound } else { io::ErrorKind::Other };
                io::Error::new(kind, Error::from(error))
            })?;
        }
        self.piece.as_mut().map_or(Ok(0), |piece| piece.reader().read(buffer))
    }
}
