//! How much of each file has been read, in a form that is cheap to checkpoint.
//!
//! The saved form is JSON Lines in numbered segments; a later line for a file replaces an earlier one.
//! New lines make a new segment, and a segment is merged into the one before once it is about as
//! large. So there are few segments, and the large ones seldom change.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use hashbrown::HashMap;
use serde::{Deserialize, Serialize};

use super::file::{FoundFile, Stamp};
use crate::checkpoint::State;
use crate::decode::Layout;
use crate::{Error, Result};

const SEGMENTS: &str = "input/files/";
const LAYOUTS: &str = "input/layouts";

/// What has been read of one file. Lengths and hashes are of its text, after any decompression.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct FileOffset {
    pub id: u64,
    /// Where it was last seen. Empty once another file has that name.
    pub path: String,
    /// How its name was written then, which format 1 did not keep.
    pub name: String,
    pub stamp: Stamp,
    pub length: u64,
    pub hash: u64,
    /// The hash of the text up to the end of the first row's line, or of the first JSON value
    /// that is not in lines. 0 until there is a row.
    pub start: u64,
    /// The hash of the last line.
    pub last_line: u64,
    /// Line ends so far; of Parquet, rows.
    pub lines: u64,
    /// Whether the last row had no line end.
    #[serde(skip_serializing_if = "is_false")]
    pub open_line: bool,
    /// Whether there was more to read under this stamp.
    #[serde(skip_serializing_if = "is_false")]
    pub unfinished: bool,
    /// Whether a rotation took it to a name that is no input.
    #[serde(skip_serializing_if = "is_false")]
    pub rotated: bool,
    /// Its index in `FileOffsets::layouts`.
    pub layout: Option<usize>,
}

fn is_false(value: &bool) -> bool {
    !value
}

struct Segment {
    ids: BTreeSet<u64>,
    bytes: Bytes,
}

#[derive(Default)]
pub(super) struct FileOffsets {
    entries: HashMap<u64, FileOffset>,
    by_path: HashMap<String, u64>,
    by_node: HashMap<u64, u64>,
    by_start: HashMap<u64, Vec<u64>>,
    layouts: Vec<Arc<Layout>>,
    saved_layouts: Option<Bytes>,
    segments: Vec<Segment>,
    changed: BTreeSet<u64>,
    next_id: u64,
}

impl FileOffsets {
    /// `canonical` gives the one spelling of a path, which format 1 did not use for URLs.
    pub fn load(saved: &State, canonical: impl Fn(&str) -> String) -> Result<Self> {
        let damaged =
            |e| Error::corrupt(format!("the saved list of input files cannot be read: {e}"));
        let mut offsets = Self { saved_layouts: saved.get(LAYOUTS).cloned(), ..Self::default() };
        offsets.layouts = serde_json::from_slice(offsets.saved_layouts.as_deref().unwrap_or(b"[]"))
            .map_err(damaged)?;
        let mut entries = BTreeMap::new();
        for (_, bytes) in saved.iter().filter(|(key, _)| key.starts_with(SEGMENTS)) {
            let mut ids = BTreeSet::new();
            for entry in serde_json::Deserializer::from_slice(bytes).into_iter::<FileOffset>() {
                let mut entry = entry.map_err(damaged)?;
                if entry.name.is_empty() {
                    entry.path = canonical(&entry.path);
                }
                ids.insert(entry.id);
                entries.insert(entry.id, entry);
            }
            offsets.segments.push(Segment { ids, bytes: bytes.clone() });
        }
        entries.into_values().for_each(|entry| offsets.insert(entry));
        Ok(offsets)
    }

    pub fn save(&mut self, state: &mut State) {
        let mut ids = std::mem::take(&mut self.changed);
        if !ids.is_empty() {
            while let Some(mut last) = self.segments.pop_if(|last| last.ids.len() <= 2 * ids.len())
            {
                ids.append(&mut last.ids);
            }
            let mut bytes = Vec::new();
            for id in &ids {
                serde_json::to_writer(&mut bytes, &self.entries[id])
                    .expect("entries are plain data");
                bytes.push(b'\n');
            }
            self.segments.push(Segment { ids, bytes: bytes.into() });
        }
        for (index, segment) in self.segments.iter().enumerate() {
            state.insert(format!("{SEGMENTS}{index:02}"), segment.bytes.clone());
        }
        let layouts = || serde_json::to_vec(&self.layouts).expect("layouts are plain data").into();
        state.insert(LAYOUTS.into(), self.saved_layouts.get_or_insert_with(layouts).clone());
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Whether the file has been read to its end, and has not changed since.
    pub fn has_read(&self, file: &FoundFile) -> bool {
        self.at_path(&file.key).is_some_and(|entry| entry.stamp == file.stamp && !entry.unfinished)
    }

    /// An entry for a file of which nothing has been read. It is not in the file offsets until recorded.
    pub fn new_entry(&mut self) -> FileOffset {
        self.next_id += 1;
        FileOffset { id: self.next_id, ..FileOffset::default() }
    }

    fn insert(&mut self, entry: FileOffset) {
        let (id, old) = (entry.id, self.entries.get(&entry.id));
        self.next_id = self.next_id.max(id);
        if entry.start != 0 && old.is_none_or(|old| old.start != entry.start) {
            self.by_start.entry(entry.start).or_default().push(id);
        }
        if old.is_none_or(|old| old.path != entry.path) && !entry.path.is_empty() {
            let displaced =
                self.by_path.insert(entry.path.clone(), id).filter(|&other| other != id);
            let displaced = displaced.and_then(|other| self.entries.get_mut(&other));
            if let Some(displaced) = displaced.filter(|other| other.path == entry.path) {
                displaced.path.clear();
                self.changed.insert(displaced.id);
            }
        }
        self.by_node.insert(entry.stamp.node, id);
        self.entries.insert(id, entry);
    }

    pub fn record(&mut self, mut entry: FileOffset, layout: Option<&Arc<Layout>>) {
        if let Some(layout) = layout {
            let known = self.layouts.iter().rposition(|l| Arc::ptr_eq(l, layout) || l == layout);
            entry.layout = Some(known.unwrap_or_else(|| {
                self.saved_layouts = None;
                self.layouts.push(layout.clone());
                self.layouts.len() - 1
            }));
        }
        if self.entries.get(&entry.id) != Some(&entry) {
            self.changed.insert(entry.id);
            self.insert(entry);
        }
    }

    /// Makes the entry stand for no file.
    pub fn forget(&mut self, id: u64) {
        self.record(FileOffset { id, ..FileOffset::default() }, None);
    }

    pub fn layout(&self, entry: &FileOffset) -> Option<&Layout> {
        self.layouts.get(entry.layout?).map(|layout| &**layout).filter(|layout| layout.is_valid())
    }

    pub fn at_path(&self, path: &str) -> Option<&FileOffset> {
        self.entries.get(self.by_path.get(path)?).filter(|entry| entry.path == path)
    }

    pub fn with_node(&self, node: u64) -> Option<&FileOffset> {
        self.entries.get(self.by_node.get(&node)?).filter(|e| node != 0 && e.stamp.node == node)
    }

    pub fn starting_with(&self, start: u64) -> impl Iterator<Item = &FileOffset> {
        let entries = self.by_start.get(&start).into_iter().flatten().map(|id| &self.entries[id]);
        entries.filter(move |entry| entry.start == start)
    }

    pub fn rotated(&self) -> impl Iterator<Item = &FileOffset> {
        self.entries.values().filter(|entry| entry.rotated && !entry.path.is_empty())
    }
}
