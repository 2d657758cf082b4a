//! Telling whether a process owns a job on a local or network disk.
//!
//! The lock is on a regular file, because NFS keeps a lock on a directory within one machine. Some
//! mounts do that with files too, so the file names the running system that locked it, and only that
//! system takes a free lock as proof that the owner has died.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use super::Store;
use super::local::found;
use crate::{Error, ErrorKind, Result};

const LOCK_FILE: &str = "lock";

/// The same for all processes that share a kernel, and so its locks. Empty if that is not known.
static BOOT_ID: LazyLock<String> =
    LazyLock::new(|| fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default());

/// A job's lock file. The system releases the lock when its process dies.
#[derive(Debug)]
pub(crate) struct Lock(Option<(File, PathBuf)>);

impl Drop for Lock {
    fn drop(&mut self) {
        let Some((file, path)) = &self.0 else { return };
        if is_at(file, path) {
            let _ = fs::remove_file(path);
        }
        // A child process that is being started holds a copy of the handle for a moment.
        let _ = file.unlock();
    }
}

fn is_at(file: &File, path: &Path) -> bool {
    matches!((file.metadata(), fs::metadata(path)), (Ok(open), Ok(named)) if open.ino() == named.ino())
}

/// Returns `None` while another process has the lock.
fn try_lock(path: &Path) -> io::Result<Option<File>> {
    let file = match File::options().read(true).write(true).create(true).truncate(false).open(path)
    {
        // Another user's process left it behind.
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            File::open(path).map_err(|_| error)?
        }
        opened => opened?,
    };
    let holder = match file.try_lock() {
        // The last owner may have removed the file since it was opened.
        Ok(()) if is_at(&file, path) => BOOT_ID.as_str(),
        Ok(()) | Err(TryLockError::WouldBlock) => return Ok(None),
        // Some network file systems have no locks. The log's fencing is safe without one.
        Err(TryLockError::Error(_)) => "",
    };
    // If this fails, others cannot tell whether the job is running, and they are ready for that.
    let _ = file.set_len(0).and_then(|()| file.write_all_at(holder.as_bytes(), 0));
    Ok(Some(file))
}

impl Store {
    /// Takes this directory's lock, waiting `patience` for an owner that is on its way out.
    /// A remote store has no locks.
    pub(crate) async fn lock(&self, patience: Duration) -> Result<Lock> {
        let Some(root) = &self.local else { return Ok(Lock(None)) };
        let (path, deadline) = (root.join(LOCK_FILE), tokio::time::Instant::now() + patience);
        loop {
            if let Some(file) = try_lock(&path).map_err(|e| self.failed("write", LOCK_FILE, e))? {
                return Ok(Lock(Some((file, path))));
            }
            if tokio::time::Instant::now() >= deadline {
                let message = format!("another process owns the job at {self}");
                return Err(Error::new(ErrorKind::Fenced, message)
                    .with_help("stop it first, or give this run a --job name of its own"));
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    /// Whether a process has this directory's lock, or `None` if that cannot be told from here.
    pub(crate) fn is_locked(&self) -> Option<bool> {
        let Some(mut file) = found(File::open(self.local.as_ref()?.join(LOCK_FILE))).ok()? else {
            return Some(false);
        };
        match file.try_lock_shared() {
            Ok(()) => {
                let mut holder = String::new();
                let read = file.read_to_string(&mut holder);
                file.unlock().and(read).ok()?;
                (!holder.is_empty() && holder == *BOOT_ID).then_some(false)
            }
            Err(TryLockError::WouldBlock) => Some(true),
            Err(TryLockError::Error(_)) => None,
        }
    }
}
