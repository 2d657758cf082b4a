//! Decides which files are new, which have been read before, and under what name.
//!
//! A file goes on from an entry only if it starts with all the text that the entry has read. That is
//! not enough, since two files may be alike: it must also be the entry's own file, or that must be
//! gone and something must tell that it became this one.

use std::collections::HashSet;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use super::archive::{self, is_archive};
use super::feed::{FileToRead, ReadContext};
use super::file::FoundFile;
use super::fingerprint::{Resumed, possible_starts, shares_rows};
use super::listing::Lister;
use super::names::{Relation, relation};
use super::offsets::{FileOffset, FileOffsets};
use super::rotation::{FolderNames, live_paths};
use crate::decode::{Layout, OnChangedFile, OnEqualFile};
use crate::source::compression::uncompressed_name;
use crate::{Error, Result};

/// What is left to read of some files. Those that have only moved are noted in the file offsets.
pub(super) fn plan(
    files: Vec<FoundFile>,
    offsets: &mut FileOffsets,
    lister: &Lister,
    shared: &ReadContext,
) -> Result<Vec<FileToRead>> {
    let Matches { known, new, finished_archives, .. } =
        Matcher::new(offsets, lister, shared, Purpose::Read).run(files)?;
    let layout_of = |offsets: &FileOffsets, entry: &FileOffset| {
        Some(Arc::new(offsets.layout(entry)?.clone().with_options(&shared.options)))
    };
    // A log that was emptied under its writer goes on with no header.
    let inherit = |new: &New| layout_of(offsets, offsets.at_path(&new.file.key)?);
    let inherited: Vec<_> = new.iter().map(inherit).collect();
    let mut works = Vec::new();
    for Known { file, mut entry, has_more } in known {
        entry.unfinished = has_more;
        let layout = layout_of(offsets, &entry);
        offsets.record(entry.clone(), None);
        works.extend(has_more.then_some(FileToRead { file, entry, layout, is_skipped: false }));
    }
    for (New { file, is_skipped, is_rotated }, layout) in new.into_iter().zip(inherited) {
        let entry = FileOffset { rotated: is_rotated, ..blank_entry(offsets, &file) };
        works.push(FileToRead { file, entry, layout, is_skipped });
    }
    // So that they are not opened at each listing.
    for archive in finished_archives {
        let entry = blank_entry(offsets, &archive);
        offsets.record(entry, None);
    }
    Ok(works)
}

/// An entry for a file of which no row has been read.
fn blank_entry(offsets: &mut FileOffsets, file: &FoundFile) -> FileOffset {
    let rowless = offsets.at_path(&file.key).filter(|entry| entry.start == 0).map(|entry| entry.id);
    let id = rowless.unwrap_or_else(|| offsets.new_entry().id);
    seen_as(FileOffset { id, ..FileOffset::default() }, file)
}

/// Forgets these files, under all the names that they are known by.
pub(super) fn forget(
    files: Vec<FoundFile>,
    offsets: &mut FileOffsets,
    lister: &Lister,
    shared: &ReadContext,
) -> Result<()> {
    let (mut ids, listed, mut files) = (Vec::new(), files, Vec::new());
    for file in listed {
        if is_archive(&file, &shared.options) && !file.is_too_young(&shared.options) {
            ids.extend(offsets.at_path(&file.key).map(|entry| entry.id));
            files.extend(archive::members(&file).map_err(|error| file.failed(error))?);
        } else {
            files.push(file);
        }
    }
    let given: HashSet<String> = files.iter().map(|file| file.key.clone()).collect();
    let unchanged =
        files.iter().filter(|file| offsets.has_read(file) && !file.is_too_young(&shared.options));
    ids.extend(unchanged.filter_map(|file| Some(offsets.at_path(&file.key)?.id)));
    let Matches { known, rewritten, .. } =
        Matcher::new(offsets, lister, shared, Purpose::Forget).run(files)?;
    ids.extend(rewritten);
    for Known { file, entry, has_more } in known {
        if given.contains(&file.key) {
            ids.push(entry.id);
        } else {
            // An earlier generation is no input of this run, and the next one goes on with it.
            offsets.record(FileOffset { unfinished: has_more, ..entry }, None);
        }
    }
    ids.into_iter().for_each(|id| offsets.forget(id));
    Ok(())
}

fn seen_as(entry: FileOffset, file: &FoundFile) -> FileOffset {
    FileOffset { path: file.key.clone(), name: file.name.to_string(), stamp: file.stamp, ..entry }
}

#[derive(PartialEq)]
enum Purpose {
    Read,
    /// The files will be read from their start, so it is no fault if one has changed.
    Forget,
}

/// A file and its entry.
struct Known {
    file: FoundFile,
    entry: FileOffset,
    has_more: bool,
}

/// A file that no entry accounts for.
struct New {
    file: FoundFile,
    /// Whether its text is to be passed over.
    is_skipped: bool,
    /// Whether it is no input, but was under an input's name for a while.
    is_rotated: bool,
}

#[derive(Default)]
struct Matches {
    known: Vec<Known>,
    new: Vec<New>,
    /// Entries whose files hold other text now.
    rewritten: Vec<u64>,
    /// Archives of which every member has been read.
    finished_archives: Vec<FoundFile>,
}

struct Matcher<'a> {
    offsets: &'a FileOffsets,
    lister: &'a Lister,
    shared: &'a ReadContext,
    purpose: Purpose,
    matches: Matches,
    /// The keys of the inputs, and of the files beside them that are looked at too.
    listed: HashSet<String>,
    beside: HashSet<String>,
    /// Entries whose files have been found.
    claimed: HashSet<u64>,
    /// Entries whose files or names hold other text now.
    displaced: HashSet<u64>,
}

impl<'a> Matcher<'a> {
    fn new(
        offsets: &'a FileOffsets,
        lister: &'a Lister,
        shared: &'a ReadContext,
        purpose: Purpose,
    ) -> Self {
        let (matches, listed, beside, claimed, displaced) = Default::default();
        Self { offsets, lister, shared, purpose, matches, listed, beside, claimed, displaced }
    }

    fn run(mut self, mut files: Vec<FoundFile>) -> Result<Matches> {
        self.listed = files.iter().map(|file| file.key.clone()).collect();
        files.retain(|file| {
            !self.offsets.has_read(file) && !file.is_too_young(&self.shared.options)
        });
        files = self.shared.writers.without_open_files(files, &self.shared.notices)?;
        if self.purpose == Purpose::Read {
            files = self.unpack(files)?;
        }
        if self.offsets.is_empty() {
            files = self.unmatched(files, Self::as_copy)?;
        } else {
            files = self.unmatched(files, Self::by_node)?;
            let generations = self.find_generations(&files);
            files.splice(..0, self.unmatched(generations, Self::by_node)?);
            for step in [Self::by_name, Self::as_copy, Self::by_content] {
                files = self.unmatched(files, step)?;
            }
        }
        for file in files {
            let is_rotated = self.beside.contains(&file.key);
            let is_skipped = match self.predecessor(&file)? {
                _ if is_rotated => self.was_an_input(&file).then_some(false),
                Some(entry) => self.judge_replacement(&file, entry)?,
                None => Some(false),
            };
            self.matches.new.extend(is_skipped.map(|is_skipped| New {
                file,
                is_skipped,
                is_rotated,
            }));
        }
        Ok(self.matches)
    }

    /// Replaces each archive with its unread members.
    fn unpack(&mut self, files: Vec<FoundFile>) -> Result<Vec<FoundFile>> {
        let mut unpacked = Vec::new();
        for file in files {
            if !is_archive(&file, &self.shared.options) {
                unpacked.push(file);
                continue;
            }
            let may_grow = !file.is_remote() && file.stamp.age() < Duration::from_secs(3600);
            let members = match archive::members(&file) {
                Err(error) if !may_grow && error.kind() != ErrorKind::NotFound => {
                    return Err(file.failed(error));
                }
                members => self.tolerate(&file, members)?,
            };
            let Some(mut members) = members else { continue };
            members.retain(|member| !self.offsets.has_read(member));
            if members.is_empty() {
                self.matches.finished_archives.push(file);
            }
            unpacked.append(&mut members);
        }
        Ok(unpacked)
    }

    /// The files that `step` has not dealt with.
    fn unmatched(
        &mut self,
        files: Vec<FoundFile>,
        step: fn(&mut Self, &FoundFile) -> Result<bool>,
    ) -> Result<Vec<FoundFile>> {
        let mut rest = Vec::new();
        for file in files {
            if !step(self, &file)? {
                rest.push(file);
            }
        }
        Ok(rest)
    }

    fn entry_named(&self, file: &FoundFile) -> Option<&'a FileOffset> {
        self.offsets.at_path(&file.key).filter(|entry| entry.start != 0)
    }

    fn notice(&self, file: &FoundFile, notice: &str) {
        if self.purpose == Purpose::Read {
            self.shared.notices.give_about(Some(&file.name), notice.into());
        }
    }

    /// `None` if the file is gone or half written, so that a stream should look at it again later.
    fn tolerate<T>(&self, file: &FoundFile, result: io::Result<T>) -> Result<Option<T>> {
        let may_pass = |kind| matches!(kind, ErrorKind::NotFound | ErrorKind::UnexpectedEof);
        match result {
            Err(error) if self.shared.options.follow && may_pass(error.kind()) => Ok(None),
            // What is only beside the inputs may be any file at all.
            Err(_) if self.beside.contains(&file.key) && live_paths(file).next().is_none() => {
                Ok(None)
            }
            result => result.map(Some).map_err(|error| file.failed(error)),
        }
    }

    /// Takes a file as an entry's if it starts with its text. Returns whether the file is dealt with.
    fn claim(&mut self, file: &FoundFile, entry: &FileOffset) -> Result<bool> {
        let ReadContext { options, bookmarks, .. } = self.shared;
        match self.tolerate(file, bookmarks.resume(file, entry, options))? {
            None => Ok(true),
            Some(None) => Ok(false),
            Some(Some(resumed)) => self.go_on(file, entry, resumed).map(|()| true),
        }
    }

    fn go_on(&mut self, file: &FoundFile, entry: &FileOffset, mut resumed: Resumed) -> Result<()> {
        let mut has_more =
            resumed.next.is_some() || (entry.unfinished && resumed.content.is_parquet);
        if entry.path != file.key {
            self.shared.writers.note_rename(file);
        }
        let rotated = self.beside.contains(&file.key) || (entry.rotated && entry.path == file.key);
        let mut entry = seen_as(FileOffset { rotated, ..entry.clone() }, file);
        let has_grown =
            entry.open_line && resumed.next.is_some_and(|byte| !b"\r\n".contains(&byte));
        if has_grown && self.purpose == Purpose::Read {
            let problem = format!(
                "line {} had no line end when it was read, and has grown since",
                entry.lines + 1
            );
            if self.shared.options.on_changed_file == OnChangedFile::Fail {
                return Err(Error::conflict(format!("{} {problem}", file.name)).with_help(
                    "--on-changed-file skip keeps that row as it was read, and goes on with the next \
                     line; --mode overwrite deletes all parts and reads all the input afresh",
                ));
            }
            self.notice(file, &format!("{problem}; its row stays as it was read"));
            let line_end = self.offsets.layout(&entry).map_or(b'\n', Layout::line_end);
            has_more =
                resumed.skip_line(&mut entry, line_end).map_err(|error| file.failed(error))?;
        }
        self.shared.bookmarks.keep(&entry, &resumed.fingerprint);
        self.claimed.insert(entry.id);
        self.matches.known.push(Known { file: file.clone(), entry, has_more });
        Ok(())
    }

    /// The very file that was read, under any name.
    fn by_node(&mut self, file: &FoundFile) -> Result<bool> {
        let is_same =
            |entry: &&FileOffset| entry.stamp.node == file.stamp.node && file.stamp.node != 0;
        let entry =
            self.entry_named(file).filter(is_same).or(self.offsets.with_node(file.stamp.node));
        let Some(entry) = entry.filter(|e| e.start != 0 && !self.claimed.contains(&e.id)) else {
            return Ok(false);
        };
        if entry.path != file.key
            && self.lister.stamp_at(&entry.path)?.is_some_and(|there| there.node == file.stamp.node)
        {
            // A second hard link, whose rows are read under the first.
            return Ok(true);
        }
        let is_claimed = self.claim(file, entry)?;
        self.displaced.extend((!is_claimed).then_some(entry.id));
        Ok(is_claimed)
    }

    /// The files outside the inputs that a rotation may have made of these, the oldest first.
    fn find_generations(&mut self, files: &[FoundFile]) -> Vec<FoundFile> {
        let (mut folders, mut found) = (FolderNames::default(), Vec::new());
        for file in files.iter().filter(|file| !file.is_remote()) {
            let Some(entry) = self.offsets.at_path(&file.key) else { continue };
            let is_unknown = |other: &FoundFile| {
                !self.listed.contains(&other.key) && !self.offsets.has_read(other)
            };
            let others = folders.generations(file, entry).into_iter().filter(is_unknown);
            let others = others.map(|other| FoundFile { depth: file.depth, ..other });
            found.extend(others.filter(|other| self.beside.insert(other.key.clone())));
        }
        found.sort_by_key(|file| file.stamp.modified);
        found
    }

    /// Whether a file outside the inputs is a generation that came and went between two looks.
    fn was_an_input(&self, file: &FoundFile) -> bool {
        let has_moved = |entry: &FileOffset| {
            let is_its = |known: &Known| known.entry.id == entry.id && known.file.key != entry.path;
            entry.start == 0 || self.matches.known.iter().any(is_its)
        };
        live_paths(file).filter_map(|path| self.offsets.at_path(&path)).any(|entry| {
            let is_later =
                file.stamp.modified > entry.stamp.modified || file.stamp.node == entry.stamp.node;
            is_later && has_moved(entry)
        })
    }

    /// A file that was put in the place of one that was read, as `rsync` does.
    fn by_name(&mut self, file: &FoundFile) -> Result<bool> {
        let is_open =
            |e: &&FileOffset| !self.claimed.contains(&e.id) && !self.displaced.contains(&e.id);
        let Some(entry) = self.entry_named(file).filter(is_open) else { return Ok(false) };
        let is_claimed = self.claim(file, entry)?;
        self.displaced.extend((!is_claimed).then_some(entry.id));
        Ok(is_claimed)
    }

    /// A rotation's copy of an input that is still there. Its rows are read from the original.
    fn as_copy(&mut self, file: &FoundFile) -> Result<bool> {
        let ReadContext { copies, options, .. } = self.shared;
        let Some(original) = copies.original_of(file, &self.listed, self.offsets, options) else {
            return Ok(false);
        };
        if self.entry_named(&original).is_some_and(|entry| self.displaced.contains(&entry.id)) {
            // The original has been emptied since it was read, so this may hold that text.
            if self.by_content(file)? {
                return Ok(true);
            }
        }
        self.notice(
            file,
            "it only repeats the start of the file that it is named after, so it is not read",
        );
        Ok(true)
    }

    /// What has become of a file that is gone.
    fn by_content(&mut self, file: &FoundFile) -> Result<bool> {
        let ReadContext { options, bookmarks, .. } = self.shared;
        let Some(starts) = self.tolerate(file, possible_starts(file, options))? else {
            return Ok(true);
        };
        let (offsets, mut doubtful) = (self.offsets, None);
        for entry in starts.into_iter().flat_map(|start| offsets.starting_with(start)) {
            if entry.path == file.key {
                continue;
            }
            let relation = self.relation(file, entry)?;
            if self.claimed.contains(&entry.id) {
                // The original was emptied or removed just after it was looked at.
                if relation == Relation::Same && self.has_moved_on(entry)? {
                    return Ok(true);
                }
                continue;
            }
            if relation == Relation::Other {
                continue;
            }
            let Some(resumed) = self.tolerate(file, bookmarks.resume(file, entry, options))? else {
                return Ok(true);
            };
            match (resumed, relation) {
                (Some(resumed), Relation::Same) => {
                    return self.go_on(file, entry, resumed).map(|()| true);
                }
                (Some(resumed), _)
                    if relation == Relation::Unknown
                        || resumed.next.is_none()
                        || entry.unfinished =>
                {
                    doubtful = Some((entry, resumed));
                }
                _ => {}
            }
        }
        let Some((entry, resumed)) = doubtful else { return Ok(false) };
        let is_same = self.purpose == Purpose::Forget || self.beside.contains(&file.key);
        match options.on_equal_file {
            OnEqualFile::Read => Ok(false),
            OnEqualFile::Fail if !is_same => {
                let old = if entry.name.is_empty() { &entry.path } else { &entry.name };
                Err(Error::conflict(format!(
                    "{} has the rows of {old}, which was read and is gone; nothing tells whether it is \
                     that file or a new one",
                    file.name
                ))
                .with_help("give --on-equal-file skip if it was moved, or --on-equal-file read if it is new"))
            }
            _ => self.go_on(file, entry, resumed).map(|()| true),
        }
    }

    fn relation(&self, file: &FoundFile, entry: &FileOffset) -> Result<Relation> {
        let after_host = |key: &str| key.splitn(4, '/').nth(3).map(String::from);
        // One server can have many names.
        if file.is_remote()
            && file.stamp == entry.stamp
            && after_host(&file.key) == after_host(&entry.path)
        {
            return Ok(Relation::Same);
        }
        let is_derived =
            uncompressed_name(&file.key) == entry.path || live_paths(file).any(|p| p == entry.path);
        // A name that is used again and again has had other files with the same start.
        if self.offsets.at_path(&file.key).is_some() && live_paths(file).next().is_none() {
            let is_moved_here = !file.is_remote() && file.stamp.modified == entry.stamp.modified;
            if !is_moved_here {
                return Ok(Relation::Other);
            }
        }
        if entry.path.is_empty() || self.displaced.contains(&entry.id) {
            return Ok(relation(file, entry, true));
        }
        Ok(match self.lister.stamp_at(&entry.path)? {
            None => relation(file, entry, false),
            // It is no copy of what is there now, so that is other text.
            Some(_) if is_derived && !file.is_remote() => Relation::Same,
            Some(there) if there.node != entry.stamp.node || there.size < entry.stamp.size => {
                relation(file, entry, true)
            }
            Some(_) => Relation::Other,
        })
    }

    /// Whether the file that an entry was matched with a moment ago has shrunk or gone since.
    fn has_moved_on(&self, entry: &FileOffset) -> Result<bool> {
        let Some(known) = self.matches.known.iter().find(|known| known.entry.id == entry.id) else {
            return Ok(false);
        };
        let there = self.lister.stamp_at(&known.file.key)?;
        Ok(there.is_none_or(|there| there.size < known.file.stamp.size))
    }

    /// The entry of a file that cannot be found, and whose name or node this one has.
    fn predecessor(&self, file: &FoundFile) -> Result<Option<&'a FileOffset>> {
        let is_lost = |entry: &&FileOffset| entry.start != 0 && !self.claimed.contains(&entry.id);
        let same_node = self.offsets.with_node(file.stamp.node);
        if let Some(entry) = same_node.filter(is_lost).or(self.entry_named(file).filter(is_lost)) {
            return Ok(Some(entry));
        }
        match self.offsets.at_path(uncompressed_name(&file.key)).filter(is_lost) {
            Some(entry) if self.lister.stamp_at(&entry.path)?.is_none() => Ok(Some(entry)),
            _ => Ok(None),
        }
    }

    /// Whether to pass over a file that has taken the place of one that cannot be found.
    /// `None` if it is too early to say.
    fn judge_replacement(&mut self, file: &FoundFile, entry: &FileOffset) -> Result<Option<bool>> {
        let options = &self.shared.options;
        if self.purpose == Purpose::Forget {
            self.matches.rewritten.push(entry.id);
            return Ok(None);
        }
        if file.stamp.size == 0 {
            return Ok(None);
        }
        // Zeros in the place of all that was read show that it was emptied, and not rewritten.
        let content = file.open().and_then(|raw| file.content(raw, options));
        match self.tolerate(file, content)? {
            Some(content) if content.hole == file.stamp.size => return Ok(None),
            Some(content) if content.hole >= entry.stamp.size => return Ok(Some(false)),
            Some(_) => {}
            None => return Ok(None),
        }
        // Where a file system keeps no time of birth, a new file can have an old one's node.
        let is_in_place = file.key == entry.path && file.stamp.node == entry.stamp.node;
        if !is_in_place && entry.last_line != 0 {
            match self.tolerate(file, shares_rows(file, entry, options))? {
                Some(true) => {}
                Some(false) => {
                    self.notice(file, "this is another file than the one that was read under this name, so all of it is read");
                    return Ok(Some(false));
                }
                None => return Ok(None),
            }
        }
        match options.on_changed_file {
            OnChangedFile::Skip => {
                self.shared
                    .notices
                    .give(format!("{} has been rewritten, and is skipped", file.name));
                Ok(Some(true))
            }
            OnChangedFile::Fail => Err(Error::conflict(format!(
                "{} has been rewritten since it was read",
                file.name
            ))
            .with_help(
                "give this file alone with --mode overwrite-partitions to replace the partitions \
                     that it has rows in; or --mode overwrite to delete all parts and read all the \
                     input afresh; or --on-changed-file skip to pass over it",
            )),
        }
    }
}
