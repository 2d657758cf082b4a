//! Counting what is held in memory, and a file for what does not fit.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use parking_lot::Mutex;

use crate::{Error, Result};

/// A count of bytes, or of anything else, that falls again as [`Share`]s are dropped.
#[derive(Debug, Clone, Default)]
pub(crate) struct Gauge(Arc<AtomicUsize>);

/// An amount that is counted for as long as this lives.
#[derive(Debug)]
pub(crate) struct Share {
    gauge: Gauge,
    amount: usize,
}

impl Gauge {
    pub fn get(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }

    pub fn add(&self, amount: usize) -> Share {
        self.0.fetch_add(amount, Ordering::Relaxed);
        Share { gauge: self.clone(), amount }
    }

    /// Adds `amount` unless that passes `limit`.
    pub fn add_within(&self, amount: usize, limit: usize) -> Option<Share> {
        let share = self.add(amount);
        (self.get() <= limit).then_some(share)
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.gauge.0.fetch_sub(self.amount, Ordering::Relaxed);
    }
}

/// One nameless file for all that spills. The system frees it, even after a kill.
#[derive(Debug)]
pub(crate) struct Spill {
    folder: PathBuf,
    file: Mutex<Option<File>>,
}

/// Where some bytes lie in a [`Spill`].
#[derive(Debug, Clone, Copy)]
pub(crate) struct Extent {
    offset: u64,
    len: usize,
}

impl Spill {
    /// Nothing is created until the first write.
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, file: Mutex::new(None) }
    }

    pub fn write(&self, bytes: &[u8]) -> Result<Extent> {
        self.with_file(|file| {
            let offset = file.seek(SeekFrom::End(0))?;
            file.write_all(bytes)?;
            Ok(Extent { offset, len: bytes.len() })
        })
    }

    pub fn read(&self, extent: Extent) -> Result<Bytes> {
        let mut bytes = vec![0; extent.len];
        self.with_file(|file| {
            file.seek(SeekFrom::Start(extent.offset))?;
            file.read_exact(&mut bytes)
        })?;
        Ok(bytes.into())
    }

    fn with_file<T>(&self, action: impl FnOnce(&mut File) -> std::io::Result<T>) -> Result<T> {
        let result = match &mut *self.file.lock() {
            Some(file) => action(file),
            none => tempfile::tempfile_in(&self.folder).and_then(|file| action(none.insert(file))),
        };
        result.map_err(|error| {
            Error::from(error)
                .context(format_args!("spilling to {}", self.folder.display()))
                .with_help("make room there or raise --memory, then run the same command again")
        })
    }
}
