//! What a rotation leaves beside a file: earlier generations, and copies of it.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use parking_lot::Mutex;

use super::file::{FoundFile, Stamp, nanos};
use super::fingerprint::is_prefix;
use super::names::live_names;
use super::offsets::{FileOffset, FileOffsets};
use crate::decode::InputOptions;
use crate::source::compression::uncompressed_name;
use crate::store::{join, split};

const MAX_REMEMBERED: usize = 4096;

/// The names in the folders that have been looked into.
#[derive(Default)]
pub(super) struct FolderNames(HashMap<String, Vec<String>>);

impl FolderNames {
    /// The files beside `file` that may have been under its name since `entry` was last seen there.
    pub fn generations(&mut self, file: &FoundFile, entry: &FileOffset) -> Vec<FoundFile> {
        let (folder, name) = split(&file.key);
        let names = self.0.entry(folder.into()).or_insert_with(|| {
            let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
            entries.filter_map(|entry| entry.file_name().into_string().ok()).collect()
        });
        let stem = name.split('.').next().unwrap_or_default();
        let was_replaced = file.stamp.node != entry.stamp.node;
        let generation = |other: &String| {
            // Editors keep the old text beside the new, and that is no rotation.
            let is_backup = ["~", ".bak", ".orig"].iter().any(|suffix| other.ends_with(suffix));
            if other == name || is_backup || !(was_replaced || other.starts_with(stem)) {
                return None;
            }
            FoundFile::at(&Path::new(folder).join(other)).filter(|found| {
                let is_newer = found.stamp.modified >= entry.stamp.modified;
                found.stamp.node == entry.stamp.node || (is_newer && other.starts_with(stem))
            })
        };
        names.iter().filter_map(generation).collect()
    }
}

/// The paths of the files that a rotation may have made this one of.
pub(super) fn live_paths(file: &FoundFile) -> impl Iterator<Item = String> {
    let (folder, name) = split(&file.key);
    live_names(name).into_iter().map(move |live| join(folder, &live))
}

/// Finds files that only repeat the start of an input which is still there. `gzip` and logrotate's
/// `copytruncate` make one for a moment, and its `copy` for good.
#[derive(Default)]
pub(super) struct Copies(Mutex<HashMap<String, [Stamp; 2]>>);

impl Copies {
    /// The input that `file` is a copy of. `listed` are the keys of the inputs that are looked at now.
    pub fn original_of(
        &self,
        file: &FoundFile,
        listed: &HashSet<String>,
        offsets: &FileOffsets,
        options: &InputOptions,
    ) -> Option<FoundFile> {
        if file.is_remote() {
            return None;
        }
        let unpacked = uncompressed_name(&file.key);
        let twin = (unpacked != file.key).then(|| unpacked.to_owned());
        let paths = twin.into_iter().chain(live_paths(file));
        let inputs = paths.filter(|path| listed.contains(path) || offsets.at_path(path).is_some());
        inputs.filter_map(|path| FoundFile::at(Path::new(&path))).find(|original| {
            // An earlier generation may start alike, but was last written before this one was made.
            let made = nanos(std::fs::metadata(&original.key).and_then(|found| found.created()));
            (original.key == unpacked || made < Some(file.stamp.modified))
                && self.compare(file, original, options)
        })
    }

    fn compare(&self, copy: &FoundFile, original: &FoundFile, options: &InputOptions) -> bool {
        let mut known = self.0.lock();
        let has_only_grown = known.get(&copy.key).is_some_and(|[same, before]| {
            *same == copy.stamp
                && before.node == original.stamp.node
                && before.size <= original.stamp.size
        });
        if known.len() >= MAX_REMEMBERED {
            known.clear();
        }
        // A file that cannot be read is reported when its turn comes.
        let is_copy = has_only_grown || is_prefix(copy, original, options).unwrap_or(false);
        if is_copy {
            known.insert(copy.key.clone(), [copy.stamp, original.stamp]);
        } else {
            known.remove(&copy.key);
        }
        is_copy
    }
}
