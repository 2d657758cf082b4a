//! Files, folders and globs.

mod archive;
mod feed;
mod file;
mod fingerprint;
mod listing;
mod names;
mod offsets;
mod recognise;
mod rotation;
mod watch;
mod writers;

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::datatypes::SchemaRef;

use self::feed::{FeedStep, FileFeed, FileToRead, ReadContext};
#[cfg(feature = "tables")]
pub(super) use self::file::runtime;
use self::file::{FoundFile, Stamp};
use self::listing::{Expect, Lister};
use self::offsets::FileOffsets;
use self::watch::{FolderChange, FolderWatcher};
use super::raw_chunk::{InputColumns, cores};
use super::{Backlog, BadRow, InputOptions, Next, Progress, Source};
use crate::checkpoint::State;
use crate::decode::InputSchema;
use crate::options::Setting;
use crate::{Error, Result};

/// The types of a bounded job come from this much input at first.
const SAMPLE_BYTES: u64 = 3 << 20;
/// Where types cannot change, or have been wrong once, from at least this much.
const SURVEY_BYTES: u64 = 256 << 20;
const TICK: Duration = Duration::from_millis(15);
/// The most inputs that [`Progress`] names.
const MAX_NAMES: usize = 100_000;

/// Files, folders and globs, on a local disk or in a store.
///
/// Its position records how much of each file has been read. A file is known by its content, so it is
/// not read again after a rename or a rotation, and only its new lines are read after it has grown.
pub struct FileSource {
    lister: Lister,
    shared: Arc<ReadContext>,
    settles_types: bool,
    open: Option<OpenSource>,
}

/// A source between one [`Source::open`] and the next.
struct OpenSource {
    columns: InputColumns,
    offsets: FileOffsets,
    feed: FileFeed,
    /// What there was to read at the start.
    works: Vec<FileToRead>,
    /// Read, but not handed out, and so not in the position.
    waiting: Option<FeedStep>,
    watcher: Option<FolderWatcher>,
    /// Followed files that stop in the middle of a record.
    unfinished: HashMap<String, Stamp>,
    /// Columns that more inference did not help.
    hopeless: HashSet<String>,
    /// Whether the next open has wider types.
    has_widened: bool,
    bytes_read: u64,
    bytes_total: u64,
    /// The bytes of text that have been read, after any decompression.
    text_read: u64,
    /// What another kind of source has saved for the same job.
    foreign: State,
}

impl FileSource {
    /// Reads nothing until it is opened.
    pub fn new(inputs: Vec<String>, options: InputOptions) -> Self {
        let mut lister = Lister::default();
        lister.inputs = inputs;
        let shared = ReadContext {
            options: options.into(),
            notices: Arc::default(),
            bookmarks: Default::default(),
            copies: Default::default(),
            writers: Default::default(),
        };
        Self { lister, shared: shared.into(), settles_types: false, open: None }
    }

    /// Reads only the files whose path passes. A path starts as its input was written.
    #[must_use]
    pub fn with_filter(mut self, filter: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        self.lister.filters.push(Box::new(filter));
        self
    }

    /// Settings for remote stores.
    #[must_use]
    pub fn with_store_options(mut self, settings: Vec<Setting>) -> Self {
        self.lister.settings = settings;
        self
    }

    pub(super) fn with_stores(
        mut self,
        stores: Vec<(String, Arc<dyn object_store::ObjectStore>)>,
    ) -> Self {
        self.lister.own_stores = stores;
        self
    }

    /// Never reads this file, or what is under this folder, but for rejected rows that are named.
    #[must_use]
    pub fn excluding(mut self, output: impl AsRef<str>) -> Self {
        self.lister.outputs.push(output.as_ref().into());
        self
    }
}

fn opened(open: &mut Option<OpenSource>) -> Result<&mut OpenSource> {
    open.as_mut().ok_or_else(|| Error::bad_config("the source has not been opened"))
}

impl OpenSource {
    /// All the input files, and those that a rotation took out of the inputs.
    fn list(&mut self, lister: &Lister) -> Result<Vec<FoundFile>> {
        let mut files = match &mut self.watcher {
            Some(watcher) => {
                watcher.list(lister.inputs.len(), |visit| lister.list(Expect::Nothing, visit))?
            }
            // An inbox may be empty once the job has read what was in it.
            None if !self.offsets.is_empty() => lister.list(Expect::Folder, &mut |_| {})?,
            None => lister.list(Expect::Files, &mut |_| {})?,
        };
        for entry in self.offsets.rotated() {
            let file =
                FoundFile::at(Path::new(&entry.path)).filter(|f| f.stamp.node == entry.stamp.node);
            if let Some(file) =
                file.filter(|file| file.stamp.size > entry.stamp.size || entry.unfinished)
                && files.iter().all(|listed| listed.key != file.key)
            {
                files.push(file);
            }
        }
        Ok(files)
    }

    fn enqueue(
        &mut self,
        files: Vec<FoundFile>,
        lister: &Lister,
        shared: &Arc<ReadContext>,
    ) -> Result<Vec<FileToRead>> {
        let works = recognise::plan(files, &mut self.offsets, lister, shared)?;
        self.bytes_total += works.iter().map(FileToRead::size).sum::<u64>();
        self.feed = FileFeed::new(shared.clone(), works.iter().cloned());
        Ok(works)
    }

    /// Queues the followed files that have more to read.
    fn look(&mut self, lister: &Lister, shared: &Arc<ReadContext>) -> Result<()> {
        let Some(watcher) = &mut self.watcher else { return Ok(()) };
        let (mut files, mut seen) = (Vec::new(), HashSet::new());
        for FolderChange { folder, name, is_rename } in watcher.changed() {
            let Some(file) = lister.file_in(&folder, &name)? else { continue };
            if is_rename {
                shared.writers.note_rename(&file);
            }
            if seen.insert(file.key.clone()) {
                files.push(file);
            }
        }
        // What a rotation has done shows only in all of its files together.
        let is_rotation = |file: &FoundFile| rotation::live_paths(file).next().is_some();
        if watcher.is_listing_due(lister.is_remote()) {
            files = self.list(lister)?;
        } else if files.iter().any(is_rotation) {
            watcher.ask_for_listing();
            return Ok(());
        }
        files.retain(|file| {
            let is_waiting = self.unfinished.get(&file.key) == Some(&file.stamp)
                && !shared.writers.has_settled(file);
            if is_waiting && file.stamp.age() > Duration::from_secs(5) {
                let notice = "its last record has no line end yet, and is read when it has one";
                shared.notices.give_about(Some(&file.name), notice.into());
            }
            !is_waiting
        });
        if !files.is_empty() {
            files.iter().for_each(|file| _ = self.unfinished.remove(&file.key));
            self.enqueue(files, lister, shared)?;
        }
        Ok(())
    }

    /// Shows the columns about `budget` bytes of a feed. Returns whether that was all of it.
    fn study(&mut self, mut feed: FileFeed, budget: u64) -> Result<bool> {
        let mut bytes = 0;
        while !feed.is_empty() && (bytes < budget || self.columns.table.len() == 0) {
            let mut raw_chunks = Vec::new();
            while raw_chunks.len() < 4 * cores()
                && !feed.is_empty()
                && (bytes < budget || raw_chunks.is_empty())
            {
                let step = feed.step(self.columns.shape())?;
                bytes += step.text_bytes();
                raw_chunks.extend(step.raw_chunk);
            }
            self.columns.study(&raw_chunks)?;
        }
        Ok(feed.is_empty())
    }

    /// Learns the columns from the start of the input, and from the starts of some more files.
    fn learn(&mut self, shared: &Arc<ReadContext>, budget: u64) -> Result<()> {
        let works = self.works.iter().filter(|work| !work.is_skipped);
        let (parquet, text): (Vec<_>, Vec<_>) =
            works.cloned().partition(|work| work.is_parquet(&shared.options));
        let feed = |works: &[FileToRead], heads_only| {
            let mut feed = FileFeed::new(shared.clone(), works.iter().cloned());
            feed.heads_only = heads_only;
            feed
        };
        // A footer says all about a Parquet file, and its rows cannot be offered for widening.
        self.study(feed(&parquet, true), u64::MAX)?;
        loop {
            let before = self.columns.table.revisions();
            let is_all = self.study(feed(&text, false), budget)?;
            if !is_all && text.len() > 1 {
                let count = if text[0].file.is_remote() { 4 } else { 16 };
                let ends =
                    text.iter().enumerate().filter(|(i, _)| *i < count || i + count >= text.len());
                let ends: Vec<_> = ends.skip(1).map(|(_, work)| work.clone()).collect();
                self.study(feed(&ends, true), u64::MAX)?;
            }
            if !is_all && self.columns.edit().ambiguity().is_some() {
                self.study(feed(&text, false), u64::MAX)?;
            }
            // Every path is known, and the files' own columns have come first.
            for FileToRead { file, .. } in
                self.works.iter().filter(|work| !work.is_skipped && !work.file.is_rejects())
            {
                if file.folder_levels() > 0 && self.columns.table.len() > 0 {
                    self.columns.edit().observe_folders(&file.name, file.folder_levels())?;
                }
            }
            // Rows that fitted the narrower type were not inferred from, and may not fit the wider.
            if budget != u64::MAX || self.columns.table.revisions() == before {
                return self.columns.conclude();
            }
        }
    }
}

impl Source for FileSource {
    fn open(&mut self, saved: &State) -> Result<SchemaRef> {
        let ReadContext { options, notices, .. } = &*self.shared;
        let saved_columns = saved.get(InputColumns::KEY).map(|bytes| &bytes[..]);
        let mut columns = InputColumns::new(options, saved_columns, notices.clone())?;
        if let Some(last) = self
            .open
            .take()
            .filter(|last| !options.follow && last.columns.table.extends(&columns.table))
        {
            columns.table = last.columns.table;
        }
        let mut open = OpenSource {
            columns,
            offsets: FileOffsets::load(saved, |path| self.lister.canonical(path))?,
            feed: FileFeed::new(self.shared.clone(), []),
            works: Vec::new(),
            waiting: None,
            watcher: options.follow.then(FolderWatcher::new),
            unfinished: HashMap::new(),
            hopeless: HashSet::new(),
            has_widened: false,
            bytes_read: 0,
            bytes_total: 0,
            text_read: 0,
            foreign: super::without_keys(saved, "input/"),
        };
        self.shared.writers.reset();
        let files = open.list(&self.lister)?;
        open.works = open.enqueue(files, &self.lister, &self.shared)?;
        let budget = match (options.follow, self.settles_types) {
            (true, _) if open.columns.table.len() == 0 => SURVEY_BYTES,
            (false, true) => u64::MAX,
            _ => SAMPLE_BYTES,
        };
        open.learn(&self.shared, budget)?;
        if options.follow {
            open.columns.edit().fix();
        }
        Ok(self.open.insert(open).columns.schema())
    }

    fn poll(&mut self, wait: Duration) -> Result<Next> {
        let (open, follows) = (opened(&mut self.open)?, self.shared.options.follow);
        let deadline = Instant::now() + wait;
        if open.has_widened {
            // Chunks of the wider types would not fit the schema that the caller has.
            return Ok(Next::Pending);
        }
        loop {
            if open.waiting.is_none() && open.feed.is_empty() {
                if !follows {
                    return Ok(Next::End);
                }
                open.look(&self.lister, &self.shared)?;
                if open.feed.is_empty() {
                    match deadline.checked_duration_since(Instant::now()) {
                        Some(left) => std::thread::sleep(left.min(TICK)),
                        None => return Ok(Next::CaughtUp),
                    }
                    continue;
                }
            }
            let step =
                open.waiting.take().map_or_else(|| open.feed.step(open.columns.shape()), Ok)?;
            if let Some(raw_chunk) = step.raw_chunk.as_ref().filter(|_| follows)
                && open.columns.admit(raw_chunk)?
            {
                if raw_chunk.is_too_much(open.columns.shape()) {
                    // It was cut for a far narrower table. The offsets do not have it yet.
                    let files = open.list(&self.lister)?;
                    open.bytes_total = open.bytes_read;
                    open.enqueue(files, &self.lister, &self.shared)?;
                } else {
                    open.waiting = Some(step);
                }
                return Ok(Next::Schema(open.columns.schema()));
            }
            open.text_read += step.text_bytes();
            let split = step.entries.last().map_or(0, |(entry, _)| entry.id);
            for (entry, layout) in step.entries {
                open.offsets.record(entry, layout.as_ref());
            }
            open.unfinished.extend(step.unfinished.map(|file| (file.key, file.stamp)));
            open.bytes_read += step.bytes;
            match step.raw_chunk {
                Some(raw_chunk) if follows => {
                    return Ok(Next::Chunk(open.columns.chunk(raw_chunk, split)));
                }
                Some(raw_chunk) => {
                    if let Some(chunk) = open.columns.shaped_chunk(raw_chunk)? {
                        return Ok(Next::Chunk(chunk));
                    }
                }
                None if follows && Instant::now() > deadline => {
                    return Ok(if open.feed.is_empty() { Next::CaughtUp } else { Next::Pending });
                }
                None => {}
            }
        }
    }

    fn position(&mut self) -> Result<State> {
        let open = opened(&mut self.open)?;
        // Until a bounded job has read all, it has published nothing, and its types may yet change.
        let mut table = InputSchema::clone(&open.columns.table);
        if open.feed.is_empty() || self.settles_types {
            table.fix();
        }
        let mut state = open.foreign.clone();
        state.insert(InputColumns::KEY.into(), table.save());
        open.offsets.save(&mut state);
        Ok(state)
    }

    fn rewind(&mut self, saved: &State) -> Result<State> {
        let mut offsets = FileOffsets::load(saved, |path| self.lister.canonical(path))?;
        let files = self.lister.list(Expect::Files, &mut |_| {})?;
        recognise::forget(files, &mut offsets, &self.lister, &self.shared)?;
        let mut state = super::without_keys(saved, "input/");
        state.extend(
            saved.get_key_value(InputColumns::KEY).map(|(key, value)| (key.clone(), value.clone())),
        );
        offsets.save(&mut state);
        Ok(state)
    }

    fn is_bounded(&self) -> bool {
        !self.shared.options.follow
    }

    fn metadata_columns(&self) -> Vec<String> {
        self.open.iter().flat_map(|open| open.columns.metadata()).collect()
    }

    fn backlog(&self) -> Backlog {
        let Some(open) = &self.open else { return Backlog::default() };
        let waiting = open.waiting.iter().flat_map(|step| &step.entries).map(|(entry, _)| entry.id);
        // One unopened file holds the watermark as well as all of them do. A bounded job's chunks
        // mix files and name none, so there it holds until the end.
        Backlog { splits: waiting.chain(open.feed.ids()).collect() }
    }

    fn progress(&self) -> Progress {
        let Some(open) = &self.open else { return Progress::default() };
        let is_done = open.feed.is_empty() && open.waiting.is_none();
        // The names are for a dry run, and a running job asks often.
        let names = open.works.iter().take(if open.bytes_read == 0 { MAX_NAMES } else { 0 });
        Progress {
            bytes_read: open.bytes_read,
            bytes_total: Some(open.bytes_total),
            lag: Some(if is_done { 0 } else { open.bytes_total.saturating_sub(open.bytes_read) }),
            skipped: 0,
            inputs: names.map(|work| work.file.name.to_string()).collect(),
        }
    }

    fn widen(&mut self, row: &BadRow) -> Result<bool> {
        let (open, Some(column)) = (opened(&mut self.open)?, &row.column) else { return Ok(false) };
        let could_help = open.columns.table.could_widen(column) && !open.hopeless.contains(column);
        if open.has_widened
            || !could_help
            || self.shared.options.follow
            || str::from_utf8(&row.place.raw).is_err()
        {
            return Ok(open.has_widened);
        }
        // Looking well past the row makes restarts few, and what they repeat a small share.
        let before = open.columns.table.save();
        open.learn(&self.shared, SURVEY_BYTES.max(open.text_read * 8))?;
        open.has_widened = open.columns.table.save() != before;
        open.hopeless.insert(column.clone());
        Ok(open.has_widened)
    }

    fn settle_types(&mut self) {
        self.settles_types = true;
    }

    fn describe(&self) -> Vec<String> {
        self.open.iter().flat_map(|open| open.columns.describe()).collect()
    }
}
