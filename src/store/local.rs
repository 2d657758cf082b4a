//! What a local disk needs beyond `object_store`: syncs, directories and appends.

use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use object_store::PutPayload;
use object_store::local::LocalFileSystem;

use super::{Store, ancestors, join};
use crate::{Error, Result};

pub(super) fn open(path: &Path) -> Result<Store> {
    let refuse = |why: &dyn std::fmt::Display| Error::bad_config(format!("{path:?}: {why}"));
    let path = resolve(path).map_err(|error| refuse(&error))?;
    let root = object_store::path::Path::from_absolute_path(&path).map_err(|e| refuse(&e))?;
    Ok(Store {
        objects: Arc::new(LocalFileSystem::new().with_fsync(true)),
        cloud: None,
        url: format!("file:///{root}"),
        root,
        local: Some(path),
    })
}

/// An absolute path with no links or dots, although its end may not exist yet.
pub(crate) fn resolve(path: &Path) -> io::Result<PathBuf> {
    let mut resolved = PathBuf::new();
    for part in std::path::absolute(path)?.components() {
        if part == Component::ParentDir {
            resolved.pop();
        } else {
            resolved.push(part);
            resolved = resolved.canonicalize().unwrap_or(resolved);
        }
    }
    Ok(resolved)
}

async fn blocking<T: Send + 'static>(
    action: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T> {
    Ok(tokio::task::spawn_blocking(action).await??)
}

/// Turns "not found" into `None`.
pub(super) fn found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

pub(super) async fn sync(path: PathBuf) -> Result<()> {
    // What is gone needs no sync: its removal is synced with the directory above.
    blocking(move || found(File::open(path))?.map_or(Ok(()), |file| file.sync_all())).await
}

/// Returns false if there is no such file. Nothing is synced, so that many renames can share a sync.
pub(super) async fn rename(from: PathBuf, to: PathBuf) -> Result<bool> {
    give_name(from, to, |from, to| fs::rename(from, to)).await
}

/// As [`rename`], but the file keeps its first name too.
#[cfg(feature = "tables")]
pub(super) async fn link(from: PathBuf, to: PathBuf) -> Result<bool> {
    give_name(from, to, |from, to| fs::hard_link(from, to)).await
}

async fn give_name(
    from: PathBuf,
    to: PathBuf,
    give: fn(&Path, &Path) -> io::Result<()>,
) -> Result<bool> {
    blocking(move || {
        // An overwrite removes a directory that it has emptied, at any moment.
        while found(give(&from, &to))?.is_none() {
            if !from.try_exists()? {
                return Ok(false);
            }
            found(fs::create_dir_all(to.parent().unwrap_or(&to)))?;
        }
        Ok(true)
    })
    .await
}

/// Creates a file, and the directories above it if they are missing.
pub(super) fn create(path: &Path) -> io::Result<File> {
    found(File::create(path))?.map(Ok).unwrap_or_else(|| {
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        File::create(path)
    })
}

pub(super) async fn write(path: PathBuf, content: PutPayload) -> Result<()> {
    blocking(move || {
        let mut file = create(&path)?;
        content.iter().try_for_each(|bytes| file.write_all(bytes))
    })
    .await
}

pub(super) async fn delete(root: PathBuf, names: Vec<String>) -> Result<()> {
    let delete = move |name: &String| found(fs::remove_file(root.join(name))).map(drop);
    blocking(move || names.iter().try_for_each(delete)).await
}

/// Unlike `LocalFileSystem`, this shows the temporary names that a killed write leaves.
fn entries(directory: &Path) -> io::Result<(Vec<String>, Vec<String>)> {
    let (mut files, mut directories) = (Vec::new(), Vec::new());
    for entry in found(fs::read_dir(directory))?.into_iter().flatten() {
        let entry = entry?;
        let Some(kind) = found(entry.file_type())? else { continue };
        let list = if kind.is_dir() { &mut directories } else { &mut files };
        list.push(entry.file_name().to_string_lossy().into_owned());
    }
    Ok((files, directories))
}

pub(super) async fn list(directory: PathBuf) -> Result<(Vec<String>, Vec<String>)> {
    blocking(move || entries(&directory)).await
}

pub(super) async fn list_all(root: PathBuf) -> Result<Vec<String>> {
    blocking(move || {
        let (mut names, mut unread) = (Vec::new(), vec![String::new()]);
        while let Some(directory) = unread.pop() {
            let (files, directories) = entries(&root.join(&directory))?;
            names.extend(files.iter().map(|name| join(&directory, name)));
            unread.extend(directories.iter().map(|name| join(&directory, name)));
        }
        Ok(names)
    })
    .await
}

/// Each of these does nothing in a store that has no directories.
impl Store {
    /// Creates these directories, durably.
    pub(crate) async fn create_directories(&self, names: &[&str]) -> Result<()> {
        let Some(root) = &self.local else { return Ok(()) };
        let paths: Vec<PathBuf> = names.iter().map(|name| root.join(name)).collect();
        let created = blocking(move || {
            let mut changed = std::collections::BTreeSet::new();
            for path in &paths {
                let missing = path.ancestors().take_while(|path| !path.exists());
                changed.extend(missing.filter_map(Path::parent));
                fs::create_dir_all(path)?;
            }
            changed.iter().try_for_each(|directory| File::open(directory)?.sync_all())
        });
        created.await.map_err(|error| self.failed("create", "", error))
    }

    /// Makes sure that files can be put in these directories.
    pub(crate) async fn check_writable(&self, directories: Vec<String>) -> Result<()> {
        let Some(root) = self.local.clone() else { return Ok(()) };
        let store = self.clone();
        let check = move |name: &String| {
            let path = root.join(name);
            fs::create_dir_all(&path)
                .and_then(|()| Ok(rustix::fs::access(&path, rustix::fs::Access::WRITE_OK)?))
                .map_err(|error| store.failed("write in", name, error))
        };
        tokio::task::spawn_blocking(move || directories.iter().try_for_each(check)).await?
    }

    /// Removes the directories above these names that hold nothing any more.
    pub(crate) async fn remove_empty_directories(&self, names: Vec<String>) -> Result<()> {
        let Some(root) = self.local.clone() else { return Ok(()) };
        blocking(move || {
            for name in names.iter().flat_map(|name| ancestors(name)) {
                // This fails, as it should, for a directory that is not empty.
                let _ = (!name.is_empty()).then(|| fs::remove_dir(root.join(name)));
            }
            Ok(())
        })
        .await
    }

    /// Copies `from`, less its first `skip` bytes, into `to` at `offset`, and syncs that.
    /// Returns false if `from` is gone, or if `to` does not reach the offset.
    pub(crate) async fn write_at(
        &self,
        from: &str,
        skip: u64,
        to: &str,
        offset: u64,
    ) -> Result<bool> {
        let Some(root) = &self.local else { return Ok(false) };
        let (source, target) = (root.join(from), root.join(to));
        let written = blocking(move || {
            let target = found(File::options().write(true).open(target))?;
            let Some((mut source, mut target)) = found(File::open(source))?.zip(target) else {
                return Ok(false);
            };
            if target.metadata()?.len() < offset {
                return Ok(false);
            }
            source.seek(SeekFrom::Start(skip))?;
            target.seek(SeekFrom::Start(offset))?;
            io::copy(&mut source, &mut target)?;
            target.sync_all().map(|()| true)
        });
        written.await.map_err(|error| self.failed("write", to, error))
    }
}

pub(super) async fn list_details(root: PathBuf) -> Result<Vec<(String, u64, i64)>> {
    let names = list_all(root.clone()).await?;
    blocking(move || {
        let mut files = Vec::new();
        for name in names {
            if let Some(file) = found(fs::metadata(root.join(&name)))? {
                let modified = chrono::DateTime::<chrono::Utc>::from(file.modified()?);
                files.push((name, file.len(), modified.timestamp_millis()));
            }
        }
        Ok(files)
    })
    .await
}
