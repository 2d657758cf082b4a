//! Counting what is held in memory, and a file for what does not fit.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;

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
    file: OnceLock<std::io::Result<File>>,
    len: AtomicUsize,
}

/// Where some bytes lie in a [`Spill`].
#[derive(Debug, Clone, Copy)]
pub(crate) struct Extent {
    offset: u64,
    len: usize,
}

impl Extent {
    pub const BYTES: usize = 16;

    /// A form that can itself be spilled. Zeros stand for none.
    pub fn to_bytes(extent: Option<Self>) -> [u8; Self::BYTES] {
        extent
            .map_or(0, |Self { offset, len }| u128::from(offset) << 64 | len as u128)
            .to_le_bytes()
    }

    pub fn from_bytes(bytes: [u8; Self::BYTES]) -> Option<Self> {
        let number = u128::from_le_bytes(bytes);
        (number != 0).then_some(Self { offset: (number >> 64) as u64, len: number as u64 as usize })
    }
}

impl Spill {
    /// Nothing is created until the first write.
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, file: OnceLock::new(), len: AtomicUsize::new(0) }
    }

    pub fn write(&self, bytes: &[u8]) -> Result<Extent> {
        let offset = self.len.fetch_add(bytes.len(), Ordering::Relaxed) as u64;
        self.with_file(|file| file.write_all_at(bytes, offset))?;
        Ok(Extent { offset, len: bytes.len() })
    }

    pub fn read(&self, extent: Extent) -> Result<Bytes> {
        let mut bytes = vec![0; extent.len];
        self.with_file(|file| file.read_exact_at(&mut bytes, extent.offset)).map(|()| bytes.into())
    }

    fn with_file(&self, action: impl FnOnce(&File) -> std::io::Result<()>) -> Result<()> {
        let result = match self.file.get_or_init(|| tempfile::tempfile_in(&self.folder)) {
            Ok(file) => action(file),
            Err(error) => Err(std::io::Error::new(error.kind(), error.to_string())),
        };
        result.map_err(|error| {
            Error::from(error)
                .context(format_args!("spilling to {}", self.folder.display()))
                .with_help("make room there or raise --memory, then run the same command again")
        })
    }
}
