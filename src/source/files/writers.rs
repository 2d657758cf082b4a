//! Whether a file's writer is done, so that a last line with no line end is a whole row.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt, stream};
use object_store::GetOptions;
use parking_lot::Mutex;

use super::file::{FoundFile, Location, Stamp, runtime};
use crate::Result;
use crate::decode::Notices;
use crate::store::{CONCURRENCY, OpenForWriting};

/// A bounded run waits until a file under a folder has been left alone this long.
const QUIET_TIME: Duration = Duration::from_secs(5);
/// A stream can afford to wait longer: a writer with a buffer may stop in a line for many minutes.
const FOLLOWED_QUIET_TIME: Duration = Duration::from_secs(3600);
/// A writer that has renamed its file has finished with it.
const RENAMED_QUIET_TIME: Duration = Duration::from_secs(10);
/// How long the list of open files is used before it is made again.
const OPEN_FILES_TIME: Duration = Duration::from_secs(5);
const MAX_REMEMBERED: usize = 100_000;

/// What a source knows of the programs that write its files.
#[derive(Default)]
pub(super) struct Writers {
    open_files: Mutex<Option<(Instant, HashSet<PathBuf>)>>,
    /// The node and size of files that were seen to be renamed. A change of mode or owner looks the
    /// same in a file's times.
    renamed: Mutex<HashSet<(u64, u64)>>,
    /// Remote files of which only the full blocks may show.
    possibly_open: Mutex<HashSet<String>>,
    /// When waiting began, which bounds it for files whose time lies in the future.
    waiting_since: Mutex<Option<Instant>>,
}

impl Writers {
    pub fn note_rename(&self, file: &FoundFile) {
        let mut renamed = self.renamed.lock();
        if renamed.len() >= MAX_REMEMBERED {
            renamed.clear();
        }
        renamed.insert((file.stamp.node, file.stamp.size));
    }

    /// Whether a followed file has been left alone for so long that its writer must be done.
    pub fn has_settled(&self, file: &FoundFile) -> bool {
        let was_renamed = self.renamed.lock().contains(&(file.stamp.node, file.stamp.size));
        let quiet_time = if was_renamed { RENAMED_QUIET_TIME } else { FOLLOWED_QUIET_TIME };
        file.stamp.age() > quiet_time && !self.is_open(file)
    }

    /// Whether the end of a bounded run's file of plain text is the end of a row. This may wait.
    pub fn is_complete(
        &self,
        file: &FoundFile,
        local: &File,
        notices: &Notices,
    ) -> io::Result<bool> {
        if file.stamp.age() > FOLLOWED_QUIET_TIME || ends_in_line_end(local, file.stamp.size) {
            return Ok(true);
        }
        let since = *self.waiting_since.lock().get_or_insert_with(Instant::now);
        while file.stamp.has_content_of(&Stamp::of(&local.metadata()?)) && !self.is_open(file) {
            if file.is_named || file.stamp.age().max(since.elapsed()) >= QUIET_TIME {
                return Ok(true);
            }
            let notice = "it was written just now and its last line has no line end, so the run \
                          waits a few seconds for more";
            notices.give_about(Some(&file.name), notice.into());
            std::thread::sleep(Duration::from_millis(50));
        }
        Ok(false)
    }

    /// Starts a new run, which waits anew.
    pub fn reset(&self) {
        (*self.waiting_since.lock(), *self.open_files.lock()) = (None, None);
    }

    /// Whether another process that this one can see has the file open for writing.
    fn is_open(&self, file: &FoundFile) -> bool {
        let mut known = self.open_files.lock();
        if known.as_ref().is_some_and(|(listed, _)| listed.elapsed() > OPEN_FILES_TIME) {
            *known = None;
        }
        let (_, files) = known.get_or_insert_with(|| (Instant::now(), files_open_for_writing()));
        files.contains(Path::new(&file.key))
    }

    pub fn is_possibly_open(&self, file: &FoundFile) -> bool {
        self.possibly_open.lock().contains(&file.key)
    }

    /// Leaves out the files in HDFS that have not been closed. Other stores show no such files.
    pub fn without_open_files(
        &self,
        files: Vec<FoundFile>,
        notices: &Notices,
    ) -> Result<Vec<FoundFile>> {
        if !files.iter().any(FoundFile::is_in_hdfs) {
            return Ok(files);
        }
        let ask = async |file: FoundFile| {
            let Location::Store(store, path) = &file.location else { return Ok(Some(file)) };
            let state = match store.get_opts(path, GetOptions::new().with_head(true)).await {
                Err(object_store::Error::NotFound { .. }) => return Ok(None),
                found => found?.extensions.get::<OpenForWriting>().copied(),
            };
            match state {
                Some(OpenForWriting::Yes) => {
                    let notice = "another program is writing it, so it is read once it is closed";
                    notices.give_about(Some(&file.name), notice.into());
                    return Ok(None);
                }
                Some(OpenForWriting::Possibly) => {
                    self.possibly_open.lock().insert(file.key.clone())
                }
                None => self.possibly_open.lock().remove(&file.key),
            };
            Ok::<_, crate::Error>(Some(file))
        };
        let answers = stream::iter(files).map(ask).buffered(CONCURRENCY).try_collect::<Vec<_>>();
        Ok(runtime()?.block_on(answers)?.into_iter().flatten().collect())
    }
}

/// In UTF-16 a line end may be followed by a zero byte.
fn ends_in_line_end(file: &File, size: u64) -> bool {
    let mut last = [b'\n'; 2];
    let count = size.min(2) as usize;
    file.read_exact_at(&mut last[2 - count..], size - count as u64).is_ok()
        && matches!(last, [_, b'\n' | b'\r'] | [b'\n' | b'\r', 0])
}

/// Linux shows each process's open files as links whose mode is that of the handle.
fn files_open_for_writing() -> HashSet<PathBuf> {
    let entries = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
    let processes = entries(Path::new("/proc")).filter(|entry| {
        let id = entry.file_name().to_str().and_then(|name| name.parse::<u32>().ok());
        id.is_some_and(|id| id != std::process::id())
    });
    let handles = processes.flat_map(|process| entries(&process.path().join("fd")));
    let writing =
        handles.filter(|handle| handle.metadata().is_ok_and(|link| link.mode() & 0o200 != 0));
    writing.filter_map(|handle| fs::read_link(handle.path()).ok()).collect()
}
