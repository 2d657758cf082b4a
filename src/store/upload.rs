//! A file that is written bit by bit, with bounded memory and few handles.
//!
//! A remote file goes up in one request, because an unfinished multipart upload cannot be listed,
//! and so could not be cleaned up after a kill.

use std::io::Write;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::write_behind::{Growing, WriteBehind};
use super::{Store, local};
use crate::Result;
use crate::memory::{Extent, Gauge, Reservation, Spill};

/// Local files that may be open while they grow. The others wait in memory or in the spill file.
const MAX_HANDLES: usize = 64;
/// Writes smaller than this are gathered before a file is opened, or the disk told to start on them.
const WRITEBACK_BYTES: u64 = 256 << 10;

/// What all uploads of a writer share.
#[derive(Debug)]
pub(crate) struct UploadBudget {
    handles: Gauge,
    /// A directory takes one new file at a time, and threads that wait for it in the kernel spin.
    creating: Mutex<()>,
    write_behind: LazyLock<WriteBehind>,
    waiting: Gauge,
    max_waiting: usize,
    /// One permit for each KiB that was read back from the spill file and is being sent.
    sending: Semaphore,
    max_sending_kib: u32,
}

impl UploadBudget {
    pub fn new(max_waiting: usize, max_sending: usize) -> Self {
        let max_sending_kib = (max_sending >> 10).clamp(1, 1 << 28) as u32;
        Self {
            handles: Gauge::default(),
            creating: Mutex::default(),
            write_behind: LazyLock::new(WriteBehind::start),
            waiting: Gauge::default(),
            max_waiting,
            sending: Semaphore::new(max_sending_kib as usize),
            max_sending_kib,
        }
    }
}

#[derive(Debug)]
enum UploadQueue {
    Memory { bytes: Bytes, _share: Reservation },
    Spilled(Extent),
}

/// A file in progress. It may exist in part, so its name must be one that readers skip.
#[derive(Debug)]
pub(crate) struct Upload {
    store: Store,
    name: String,
    budget: Arc<UploadBudget>,
    spill: Arc<Spill>,
    file: Option<(Arc<Growing>, Reservation)>,
    waiting: Vec<UploadQueue>,
    len: u64,
    flushed: u64,
}

impl Upload {
    pub fn new(store: Store, name: String, budget: Arc<UploadBudget>, spill: Arc<Spill>) -> Self {
        Self { store, name, budget, spill, file: None, waiting: Vec::new(), len: 0, flushed: 0 }
    }

    /// Appends bytes. This blocks on the local disk, and never on the network.
    pub fn write(&mut self, bytes: Bytes) -> Result<()> {
        if self.file.is_none()
            && self.store.local.is_some()
            && self.len + bytes.len() as u64 >= WRITEBACK_BYTES
            && let Some(handle) = self.budget.handles.add_within(1, MAX_HANDLES)
        {
            self.open(handle)?;
        }
        self.len += bytes.len() as u64;
        if self.file.is_some() {
            return self.write_file(&bytes);
        }
        let share = self.budget.waiting.add_within(bytes.len(), self.budget.max_waiting);
        self.waiting.push(match share {
            Some(share) => UploadQueue::Memory { bytes, _share: share },
            None => UploadQueue::Spilled(self.spill.write(&bytes)?),
        });
        Ok(())
    }

    fn open(&mut self, handle: Reservation) -> Result<()> {
        let Some(root) = &self.store.local else { return Ok(()) };
        let turn = self.budget.creating.lock();
        let file = local::create(&root.join(&self.name)).map(Growing::new);
        drop(turn);
        self.file = Some((file.map_err(|e| self.store.failed("write", &self.name, e))?, handle));
        for waiting in std::mem::take(&mut self.waiting) {
            self.write_file(&self.bytes(&waiting)?)?;
        }
        Ok(())
    }

    fn write_file(&mut self, bytes: &[u8]) -> Result<()> {
        let Some((open, _)) = &self.file else { return Ok(()) };
        (&open.file)
            .write_all(bytes)
            .map_err(|error| self.store.failed("write", &self.name, error))?;
        // The last page may yet be written to, so it stays in the cache.
        let whole_pages = self.len & !0xffff;
        if whole_pages - self.flushed >= WRITEBACK_BYTES {
            self.budget.write_behind.send(open, self.flushed..whole_pages);
            self.flushed = whole_pages;
        }
        Ok(())
    }

    fn bytes(&self, waiting: &UploadQueue) -> Result<Bytes> {
        match waiting {
            UploadQueue::Memory { bytes, .. } => Ok(bytes.clone()),
            UploadQueue::Spilled(extent) => self.spill.read(*extent),
        }
    }

    /// Writes what is left and makes the content durable, trying a remote store `tries` times.
    pub async fn finish(mut self, tries: u32) -> Result<()> {
        if self.store.local.is_some() {
            if self.file.is_none() {
                let handle = self.budget.handles.add(1);
                self = tokio::task::spawn_blocking(|| self.open(handle).map(|()| self)).await??;
            }
            // A failed sync is never tried again: the system may have dropped the pages.
            self.store.sync(&self.name).await?;
            if let Some((open, _)) = self.file.take().filter(|_| self.flushed > 0) {
                let checked = tokio::task::spawn_blocking(move || open.check()).await?;
                checked.map_err(|error| self.store.failed("sync", &self.name, error))?;
            }
            return Ok(());
        }
        let (store, name, budget) = (self.store.clone(), self.name.clone(), self.budget.clone());
        let kib = (self.len >> 10).min(budget.max_sending_kib.into()) as u32;
        let _room = budget.sending.acquire_many(kib).await;
        let spilled = self.waiting.iter().any(|waiting| matches!(waiting, UploadQueue::Spilled(_)));
        let read = move || self.waiting.iter().map(|w| self.bytes(w)).collect::<Result<_>>();
        let content: object_store::PutPayload =
            if spilled { tokio::task::spawn_blocking(read).await?? } else { read()? };
        super::retry(tries, || store.put(&name, content.clone())).await
    }
}
