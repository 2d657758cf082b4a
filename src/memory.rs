//! Counting what is held in memory, and files for what does not fit.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use parking_lot::Mutex;

use crate::{Error, Result};

/// A count of bytes, or of anything else, that falls again as [`Reservation`]s are dropped.
#[derive(Debug, Clone, Default)]
pub(crate) struct Gauge(Arc<AtomicUsize>);

/// An amount that is counted for as long as this lives.
#[derive(Debug)]
pub(crate) struct Reservation {
    gauge: Gauge,
    amount: usize,
}

impl Gauge {
    pub fn get(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }

    pub fn add(&self, amount: usize) -> Reservation {
        self.0.fetch_add(amount, Ordering::Relaxed);
        Reservation { gauge: self.clone(), amount }
    }

    /// Adds `amount` unless that passes `limit`.
    pub fn add_within(&self, amount: usize, limit: usize) -> Option<Reservation> {
        let share = self.add(amount);
        (self.get() <= limit).then_some(share)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.gauge.0.fetch_sub(self.amount, Ordering::Relaxed);
    }
}

/// Only one thread at a time can write to a file, and the others spin while they wait.
const SPILL_FILES: usize = 8;
/// Freeing this much of a file takes long enough to be left to another thread.
const SLOW_TO_FREE_BYTES: u64 = 32 << 20;

/// Nameless files for all that spills. The system frees them, even after a kill.
#[derive(Debug)]
pub(crate) struct Spill {
    folder: PathBuf,
    files: [SpillFile; SPILL_FILES],
}

#[derive(Debug, Default)]
struct SpillFile {
    file: OnceLock<std::io::Result<File>>,
    /// Its writer holds this.
    len: Mutex<u64>,
}

/// Where some bytes lie in a [`Spill`].
#[derive(Debug, Clone, Copy)]
pub(crate) struct Extent {
    /// The offset times the number of files, plus the file's number.
    place: u64,
    len: usize,
}

impl Extent {
    pub const BYTES: usize = 16;

    /// A form that can itself be spilled. Zeros stand for none.
    pub fn to_bytes(extent: Option<Self>) -> [u8; Self::BYTES] {
        extent.map_or(0, |Self { place, len }| u128::from(place) << 64 | len as u128).to_le_bytes()
    }

    pub fn from_bytes(bytes: [u8; Self::BYTES]) -> Option<Self> {
        let number = u128::from_le_bytes(bytes);
        (number != 0).then_some(Self { place: (number >> 64) as u64, len: number as u64 as usize })
    }
}

impl Spill {
    /// Nothing is created until the first write.
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, files: Default::default() }
    }

    pub fn write(&self, bytes: &[u8]) -> Result<Extent> {
        let free = (0..SPILL_FILES).find_map(|n| Some((n, self.files[n].len.try_lock()?)));
        let (number, mut len) = free.unwrap_or_else(|| {
            let number = bytes.len() % SPILL_FILES;
            (number, self.files[number].len.lock())
        });
        let place = *len * SPILL_FILES as u64 + number as u64;
        self.at(place, |file, offset| file.write_all_at(bytes, offset))?;
        *len += bytes.len() as u64;
        Ok(Extent { place, len: bytes.len() })
    }

    pub fn read(&self, extent: Extent) -> Result<Bytes> {
        let mut bytes = vec![0; extent.len];
        self.at(extent.place, |file, offset| file.read_exact_at(&mut bytes, offset))?;
        Ok(bytes.into())
    }

    fn at(&self, place: u64, action: impl FnOnce(&File, u64) -> std::io::Result<()>) -> Result<()> {
        let (number, offset) = (place % SPILL_FILES as u64, place / SPILL_FILES as u64);
        let file = &self.files[number as usize].file;
        let result = match file.get_or_init(|| tempfile::tempfile_in(&self.folder)) {
            Ok(file) => action(file, offset),
            Err(error) => Err(std::io::Error::new(error.kind(), error.to_string())),
        };
        result.map_err(|error| {
            Error::from(error)
                .context(format_args!("spilling to {}", self.folder.display()))
                .with_help("make room there or raise --memory, then run the same command again")
        })
    }
}

impl Drop for SpillFile {
    fn drop(&mut self) {
        if *self.len.get_mut() >= SLOW_TO_FREE_BYTES {
            let file = self.file.take();
            // If no thread can be had, the file is closed here.
            let _ = std::thread::Builder::new().spawn(move || drop(file));
        }
    }
}
