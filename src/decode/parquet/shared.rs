//! One open file for many readers.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use parquet::file::reader::{ChunkReader, Length};

/// A file that several threads read, each at a place of its own.
#[derive(Clone)]
pub(super) struct SharedFile {
    pub file: Arc<Mutex<File>>,
    pub length: u64,
    pub at: u64,
}

impl Read for SharedFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut file = self.file.lock();
        file.seek(SeekFrom::Start(self.at))?;
        file.read(buffer).inspect(|&count| self.at += count as u64)
    }
}

impl Length for SharedFile {
    fn len(&self) -> u64 {
        self.length
    }
}

impl ChunkReader for SharedFile {
    type T = BufReader<Self>;

    fn get_read(&self, at: u64) -> parquet::errors::Result<Self::T> {
        Ok(BufReader::with_capacity(1024, Self { at, ..self.clone() }))
    }

    fn get_bytes(&self, at: u64, length: usize) -> parquet::errors::Result<Bytes> {
        let mut bytes = vec![0; length.min(self.length as usize + 1)];
        Self { at, ..self.clone() }.read_exact(&mut bytes)?;
        Ok(bytes.into())
    }
}
