//! Tells a followed input when, and where, to look again.
//!
//! Linux names the files that change. Since that misses other machines' writes, and other systems
//! and stores say nothing, all folders are also listed now and then: as often as is cheap.

use std::ffi::OsString;
use std::time::{Duration, Instant};

use super::listing::Folder;

/// Listing takes at most one part in this many of the time.
const IDLE_SHARE: u32 = 250;
/// The same, when it is known that a folder has changed.
const BUSY_SHARE: u32 = 5;

/// A name in a folder that has been written to or made.
pub(super) struct FolderChange {
    pub folder: Folder,
    pub name: OsString,
    /// Whether the last thing that happened is that a file was renamed to it.
    pub is_rename: bool,
}

pub(super) struct FolderWatcher {
    events: Option<events::Events>,
    /// Whether some folder is not covered by events.
    is_blind: bool,
    last_listed: Instant,
    listing_took: Duration,
    must_list: bool,
}

impl FolderWatcher {
    pub fn new() -> Self {
        let (last_listed, listing_took) = (Instant::now(), Duration::ZERO);
        Self {
            events: events::Events::new(),
            is_blind: true,
            last_listed,
            listing_took,
            must_list: false,
        }
    }

    /// Runs a listing of everything, which must show `visit` the folders of all its `inputs`.
    pub fn list<T>(&mut self, inputs: usize, list: impl FnOnce(&mut dyn FnMut(&Folder)) -> T) -> T {
        let (started, mut roots, mut is_blind) = (Instant::now(), 0, false);
        self.events.iter_mut().for_each(events::Events::forget_folders);
        let listed = list(&mut |folder| {
            roots += usize::from(folder.is_root());
            is_blind |= !self.events.as_mut().is_some_and(|events| events.watch(folder));
        });
        (self.is_blind, self.must_list) = (is_blind || roots < inputs, false);
        (self.last_listed, self.listing_took) = (Instant::now(), started.elapsed());
        listed
    }

    pub fn ask_for_listing(&mut self) {
        self.must_list = true;
    }

    pub fn is_listing_due(&self, is_remote: bool) -> bool {
        let millis = Duration::from_millis;
        let pause = match (self.must_list, self.is_blind) {
            (true, _) => self.listing_took * BUSY_SHARE,
            // A store is mostly waited for, but each listing is paid for.
            _ if is_remote => millis(1000).max(self.listing_took * BUSY_SHARE),
            (_, true) => millis(30).max(self.listing_took * IDLE_SHARE),
            (_, false) => millis(1000).max(self.listing_took * IDLE_SHARE),
        };
        self.last_listed.elapsed() >= pause
    }

    /// The files that have changed since the last call.
    pub fn changed(&mut self) -> Vec<FolderChange> {
        let Some(events) = &mut self.events else { return Vec::new() };
        let (files, is_all) = events.read();
        self.must_list |= !is_all;
        files
    }
}

#[cfg(target_os = "linux")]
mod events {
    use std::collections::{BTreeMap, HashMap};
    use std::ffi::OsStr;
    use std::mem::MaybeUninit;
    use std::os::fd::OwnedFd;
    use std::os::unix::ffi::OsStrExt;

    use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

    use super::{Folder, FolderChange};

    pub struct Events {
        inotify: OwnedFd,
        /// Several inputs may share a folder.
        folders: HashMap<i32, Vec<Folder>>,
    }

    impl Events {
        pub fn new() -> Option<Self> {
            let inotify = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC).ok()?;
            Some(Self { inotify, folders: HashMap::new() })
        }

        pub fn forget_folders(&mut self) {
            self.folders.clear();
        }

        pub fn watch(&mut self, folder: &Folder) -> bool {
            let flags = WatchFlags::MODIFY | WatchFlags::CREATE | WatchFlags::MOVED_TO;
            let watch = inotify::add_watch(&self.inotify, &folder.canonical, flags);
            watch.map(|watch| self.folders.entry(watch).or_default().push(folder.clone())).is_ok()
        }

        /// The files that changed, and whether that is all that happened.
        pub fn read(&mut self) -> (Vec<FolderChange>, bool) {
            let mut buffer = [MaybeUninit::uninit(); 8192];
            let mut reader = inotify::Reader::new(&self.inotify, &mut buffer);
            let (mut names, mut is_all) = (BTreeMap::new(), true);
            // A busy writer must not keep this loop going.
            for count in 0.. {
                let Ok(event) = reader.next() else { break };
                match event.file_name().filter(|_| !event.events().contains(ReadFlags::ISDIR)) {
                    Some(name) => {
                        let name = OsStr::from_bytes(name.to_bytes()).to_owned();
                        names.insert(
                            (name, event.wd()),
                            event.events().contains(ReadFlags::MOVED_TO),
                        );
                    }
                    None => is_all = false,
                }
                if count > 4096 && reader.is_buffer_empty() {
                    break;
                }
            }
            let files = names.iter().flat_map(|((name, watch), &is_rename)| {
                self.folders.get(watch).into_iter().flatten().map(move |folder| FolderChange {
                    folder: folder.clone(),
                    name: name.clone(),
                    is_rename,
                })
            });
            (files.collect(), is_all)
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod events {
    use super::{Folder, FolderChange};

    pub enum Events {}

    impl Events {
        pub fn new() -> Option<Self> {
            None
        }

        pub fn forget_folders(&mut self) {}

        pub fn watch(&mut self, _folder: &Folder) -> bool {
            match *self {}
        }

        pub fn read(&mut self) -> (Vec<FolderChange>, bool) {
            match *self {}
        }
    }
}
