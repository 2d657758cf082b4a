//! Sends growing local files to the disk in the background, so that their last sync is short.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::{Arc, Weak, mpsc};

use parking_lot::Mutex;

/// A disk has a cache of its own, which only a sync empties. One is made for each this many bytes.
const SYNC_BYTES: u64 = 16 << 20;

/// A local file that is being written.
#[derive(Debug)]
pub(super) struct Growing {
    pub file: File,
    /// The system reports a lost write to one sync only, so that of a background sync is kept.
    failure: Mutex<Option<io::Error>>,
}

impl Growing {
    pub fn new(file: File) -> Arc<Self> {
        Arc::new(Self { file, failure: Mutex::default() })
    }

    fn sync_early(&self, sync: impl FnOnce(&File) -> io::Result<()>) {
        let mut failure = self.failure.lock();
        if failure.is_none() {
            *failure = sync(&self.file).err();
        }
    }

    /// Fails if a background sync did. Call it after the last sync; it waits for one under way.
    pub fn check(&self) -> io::Result<()> {
        self.failure.lock().take().map_or(Ok(()), Err)
    }
}

/// A thread that does what may block, which an encoding thread should not. It ends with this.
#[derive(Debug)]
pub(super) struct WriteBehind(mpsc::Sender<(Weak<Growing>, Range<u64>)>);

impl WriteBehind {
    pub fn start() -> Self {
        let (sender, requests) = mpsc::channel::<(Weak<Growing>, Range<u64>)>();
        // Without the thread, the last sync does all of the work.
        let _ = std::thread::Builder::new().name("write-behind".into()).spawn(move || {
            let mut unsynced = 0;
            while let Ok(first) = requests.recv() {
                let mut last = Weak::new();
                for (file, bytes) in [first].into_iter().chain(requests.try_iter().take(256)) {
                    file.upgrade().inspect(|open| write_out(&open.file, bytes.end));
                    (unsynced, last) = (unsynced + bytes.end - bytes.start, file);
                }
                if let Some(open) = last.upgrade().filter(|_| unsynced >= SYNC_BYTES) {
                    open.sync_early(File::sync_data);
                    unsynced = 0;
                }
            }
        });
        Self(sender)
    }

    /// Says that these bytes of a file will not change again.
    pub fn send(&self, file: &Arc<Growing>, bytes: Range<u64>) {
        let _ = self.0.send((Arc::downgrade(file), bytes));
    }
}

/// Starts the write of dirty pages, and frees those that are written, so that a large output evicts
/// nothing else from the cache.
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
fn write_out(file: &File, len: u64) {
    #[cfg(target_os = "linux")]
    let _ = rustix::fs::fadvise(file, 0, len.try_into().ok(), rustix::fs::Advice::DontNeed);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_background_sync_is_not_hidden_by_a_later_one() {
        let file = Growing::new(tempfile::tempfile().unwrap());
        file.sync_early(|_| Err(io::ErrorKind::StorageFull.into()));
        file.sync_early(File::sync_data);
        assert_eq!(file.check().unwrap_err().kind(), io::ErrorKind::StorageFull);
    }
}
