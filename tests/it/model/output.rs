//! The table, on a real disk or in the simulated bucket, and processes that are paused or killed.

use std::fs;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};

use parking_lot::Mutex;
use partwise::store::Store;

use crate::sink::disk::Disk;
use crate::sink::sim::{Fault, Sim};
use crate::support::{Files, read_files, write_files};

pub enum Output {
    Disk(Disk),
    /// One CSV file in a folder on the disk.
    File(Disk),
    Bucket(Sim),
}

impl Output {
    pub fn store(&self) -> Store {
        match self {
            Self::Disk(disk) | Self::File(disk) => {
                Store::open(disk.root.join("out").to_str().unwrap(), &[]).unwrap()
            }
            Self::Bucket(sim) => sim.process(Fault::None).store(),
        }
    }

    /// The output's path, if it is a single file.
    pub fn file(&self) -> Option<PathBuf> {
        let Self::File(disk) = self else { return None };
        Some(disk.root.join("out/all.csv"))
    }

    pub fn files(&self) -> Files {
        match self {
            Self::Disk(disk) | Self::File(disk) => read_files(&disk.root.join("out")),
            Self::Bucket(sim) => sim.files(),
        }
    }

    /// Makes these the only files under a folder.
    pub fn replace(&self, folder: &str, files: &Files) {
        let mut files = files.clone();
        files.retain(|name, _| name.starts_with(folder));
        match self {
            Self::Disk(disk) | Self::File(disk) => {
                let _ = fs::remove_dir_all(disk.root.join("out").join(folder));
                write_files(&disk.root.join("out"), &files);
            }
            Self::Bucket(sim) => {
                sim.files()
                    .keys()
                    .filter(|name| name.starts_with(folder))
                    .for_each(|name| sim.set(name, None));
                files.into_iter().for_each(|(name, content)| sim.set(&name, Some(content)));
            }
        }
    }

    /// About how many syncs or requests an action makes.
    pub fn points(&self) -> u64 {
        match self {
            Self::Disk(_) => 32,
            Self::File(_) => 16,
            Self::Bucket(_) => 110,
        }
    }

    /// Runs `work` and kills it at a point. Returns its result if it ended before that.
    pub async fn kill_at<T>(&self, point: u64, work: impl AsyncFnOnce(Store) -> T) -> Option<T> {
        let disk = match self {
            Self::Disk(disk) | Self::File(disk) => disk,
            Self::Bucket(sim) => {
                let process = sim.process(Fault::Stall(point));
                return process.run(work(process.store())).await;
            }
        };
        // A kill leaves the files as they are, so they are copied then and put back afterwards.
        let (left, root) = (Arc::new(Mutex::new(None)), disk.root.join("out"));
        let copy = left.clone();
        at_sync(disk, point, move || *copy.lock() = Some(read_files(&root)));
        let done = work(self.store()).await;
        disk.on_sync(|_| Ok(()));
        let Some(left) = left.lock().take() else { return Some(done) };
        self.replace("", &left);
        None
    }

    /// Pauses `first` at a point, and runs `second` to its end meanwhile.
    pub async fn overlap<T>(
        &self,
        point: u64,
        first: impl AsyncFnOnce(Store) -> T,
        second: impl Future<Output = T>,
    ) -> [T; 2] {
        let disk = match self {
            Self::Disk(disk) | Self::File(disk) => disk,
            Self::Bucket(sim) => {
                let process = sim.process(Fault::Stall(point));
                let mut first = Box::pin(first(process.store()));
                let (early, second) = (process.run(&mut first).await, second.await);
                process.wake();
                return [if let Some(done) = early { done } else { first.await }, second];
            }
        };
        let ((paused, is_paused), (wake, woken)) =
            (tokio::sync::oneshot::channel(), mpsc::channel::<()>());
        at_sync(disk, point, move || {
            let _ = paused.send(());
            let _ = woken.recv();
        });
        let mut first = Box::pin(first(self.store()));
        let early = tokio::select! { done = &mut first => Some(done), _ = is_paused => None };
        disk.on_sync(|_| Ok(()));
        let second = second.await;
        drop(wake);
        [if let Some(done) = early { done } else { first.await }, second]
    }
}

fn at_sync(disk: &Disk, point: u64, action: impl FnOnce() + Send + 'static) {
    let (syncs, action) = (AtomicU64::new(0), Mutex::new(Some(action)));
    disk.on_sync(move |_| {
        if syncs.fetch_add(1, Ordering::SeqCst) == point {
            action.lock().take().unwrap()();
        }
        Ok(())
    });
}
