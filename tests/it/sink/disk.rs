//! A real folder whose syncs are watched, so that the local-disk code itself can lose power.
//!
//! This test program defines `fsync` and `fdatasync`, which then take the place of the C library's.
//! For a file in a watched folder they call that folder's hook, and for any other the kernel.

#![allow(unsafe_code)]

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::c_int;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use rustix::io::Errno;

use crate::support::{Files, Scratch};

/// A call of `fsync` or `fdatasync`.
pub struct SyncCall {
    /// Leads to the very file or directory, also if it has been renamed.
    pub path: PathBuf,
    pub is_data_only: bool,
}

type Hook = Arc<dyn Fn(&SyncCall) -> Result<(), Errno> + Send + Sync>;

static WATCHED: Mutex<BTreeMap<PathBuf, Hook>> = Mutex::new(BTreeMap::new());

unsafe extern "C" {
    safe fn __errno_location() -> *mut c_int;
}

#[unsafe(no_mangle)]
extern "C" fn fsync(fd: c_int) -> c_int {
    sync(fd, false)
}

#[unsafe(no_mangle)]
extern "C" fn fdatasync(fd: c_int) -> c_int {
    sync(fd, true)
}

fn sync(fd: c_int, is_data_only: bool) -> c_int {
    let path = PathBuf::from(format!("/proc/self/fd/{fd}"));
    let target = fs::read_link(&path).unwrap_or_default();
    let hook =
        WATCHED.lock().iter().find(|(root, _)| target.starts_with(root)).map(|(_, h)| h.clone());
    let result = match hook {
        Some(hook) => hook(&SyncCall { path, is_data_only }),
        // SAFETY: the caller keeps the file open during the call.
        None => rustix::fs::fsync(unsafe { BorrowedFd::borrow_raw(fd) }),
    };
    let Err(error) = result else { return 0 };
    // SAFETY: this is the calling thread's own `errno`.
    unsafe { *__errno_location() = error.raw_os_error() };
    -1
}

/// A temporary folder in which a sync only calls a hook.
pub struct Disk {
    pub root: PathBuf,
    _folder: Scratch,
}

impl Disk {
    pub fn new() -> Self {
        let folder = Scratch::new();
        let disk = Self { root: folder.path("").canonicalize().unwrap(), _folder: folder };
        disk.on_sync(|_| Ok(()));
        disk
    }

    pub fn on_sync(&self, hook: impl Fn(&SyncCall) -> Result<(), Errno> + Send + Sync + 'static) {
        WATCHED.lock().insert(self.root.clone(), Arc::new(hook));
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        WATCHED.lock().remove(&self.root);
    }
}

/// What becomes of changes that have not been synced.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Loss {
    /// They stay, as when only the process dies.
    Nothing,
    Everything,
    /// The names stay, but not what was written under them.
    Contents,
    /// Each file's name and content stay or go by this seed.
    Random(u64),
}

type Inode = u64;

/// What a power cut cannot take from a folder: each file and directory as it was at its last sync.
pub struct Durable {
    root: Inode,
    /// Kept open, so that no number is used twice.
    handles: HashMap<Inode, File>,
    names: HashMap<Inode, BTreeMap<String, Inode>>,
    contents: HashMap<Inode, Bytes>,
}

impl Durable {
    /// Starts with all that is in the folder.
    pub fn new(root: &Path) -> Self {
        let (handles, names, contents) = Default::default();
        let mut durable = Self { root: 0, handles, names, contents };
        durable.root = durable.open(root).unwrap();
        let mut unsynced = vec![durable.root];
        while let Some(inode) = unsynced.pop() {
            durable.sync(&durable.path(inode));
            unsynced.extend(durable.names.get(&inode).into_iter().flat_map(BTreeMap::values));
        }
        durable
    }

    fn open(&mut self, path: &Path) -> io::Result<Inode> {
        let file = File::open(path)?;
        let inode = file.metadata()?.ino();
        self.handles.entry(inode).or_insert(file);
        Ok(inode)
    }

    fn path(&self, inode: Inode) -> PathBuf {
        format!("/proc/self/fd/{}", self.handles[&inode].as_raw_fd()).into()
    }

    fn live_names(&mut self, directory: Inode) -> BTreeMap<String, Inode> {
        let entries = fs::read_dir(self.path(directory)).into_iter().flatten().flatten();
        let name = |entry: fs::DirEntry| {
            Some((entry.file_name().into_string().ok()?, self.open(&entry.path()).ok()?))
        };
        entries.filter_map(name).collect()
    }

    pub fn sync(&mut self, path: &Path) {
        let inode = self.open(path).unwrap();
        if path.is_dir() {
            let names = self.live_names(inode);
            self.names.insert(inode, names);
        } else {
            self.contents.insert(inode, fs::read(path).unwrap().into());
        }
    }

    /// The files that are there after a crash at this moment.
    pub fn after(&mut self, loss: Loss) -> Files {
        // One choice for each file, so that a rename is kept or lost as a whole.
        let is_kept = |inode: Inode, what: u64| match loss {
            Loss::Nothing => true,
            Loss::Everything => false,
            Loss::Contents => what == 0,
            Loss::Random(seed) => fastrand::Rng::with_seed(inode << 20 ^ seed << 1 ^ what).bool(),
        };
        let (mut files, mut directories) = (Files::new(), vec![(String::new(), self.root)]);
        while let Some((prefix, directory)) = directories.pop() {
            let (live, synced) = (self.live_names(directory), self.names.get(&directory));
            let synced = synced.cloned().unwrap_or_default();
            for name in live.keys().chain(synced.keys()).collect::<BTreeSet<_>>() {
                let (new, old) = (live.get(name).copied(), synced.get(name).copied());
                let changed = new.or(old).unwrap();
                // A file system does not keep a rename and lose the directory that it went into.
                let is_new_directory = new.is_some() && self.path(changed).is_dir();
                let keeps = is_kept(changed, 0) || (is_new_directory && loss != Loss::Everything);
                let Some(inode) = (if keeps { new } else { old }) else { continue };
                if self.path(inode).is_dir() {
                    directories.push((format!("{prefix}{name}/"), inode));
                } else if is_kept(inode, 1) {
                    files.insert(
                        format!("{prefix}{name}"),
                        fs::read(self.path(inode)).unwrap().into(),
                    );
                } else {
                    let content = self.contents.get(&inode).cloned().unwrap_or_default();
                    files.insert(format!("{prefix}{name}"), content);
                }
            }
        }
        files
    }
}
