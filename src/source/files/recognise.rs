//! Decides which files are new, which have been read before, and under what name.
//!
//! A file goes on from an entry only if it starts with all the text that the entry has read. That is
//! not enough, since two files may start alike: the entry's own file must also be this one, or gone.

use std::collections::HashSet;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::Duration;

use super::feed::{Shared, Work};
use super::file::{Found, Location, since};
use super::fingerprint::{possible_starts, shares_rows};
use super::ledger::{Entry, Ledger};
use super::listing::Lister;
use crate::decode::OnChangedFile;
use crate::{Error, Result};

/// A rotation that copies a file and then empties it is over in this time.
const ROTATION_TIME: Duration = Duration::from_secs(2);

/// What is left to read of some files. Those that have only moved are noted in the ledger.
pub(super) fn plan(
    files: Vec<Found>,
    ledger: &mut Ledger,
    lister: &Lister,
    shared: &Shared,
) -> Result<Vec<Work>> {
    let is_read = |file: &Found| {
        ledger
            .at_path(&file.key)
            .is_some_and(|entry| entry.stamp == file.stamp && !entry.unfinished)
    };
    let files: Vec<_> = files.into_iter().filter(|file| !is_read(file)).collect();
    let (known, new) = match ledger.is_empty() {
        true => (Vec::new(), files.into_iter().map(|file| (file, false)).collect()),
        false => {
            let (known, claimed, displaced) = Default::default();
            Matcher { ledger, lister, shared, known, claimed, displaced }.run(files)?
        }
    };
    let mut works = Vec::new();
    for (file, mut entry, has_more) in known {
        (entry.path, entry.stamp, entry.unfinished) = (file.key.clone(), file.stamp, has_more);
        let layout =
            ledger.layout(&entry).map(|layout| layout.clone().with_options(&shared.options).into());
        ledger.record(entry.clone(), None);
        works.extend(has_more.then_some(Work { file, entry, layout, is_skipped: false }));
    }
    for (file, is_skipped) in new {
        let rowless =
            ledger.at_path(&file.key).filter(|entry| entry.start == 0).map(|entry| entry.id);
        let id = rowless.unwrap_or_else(|| ledger.new_entry().id);
        let entry = Entry { id, path: file.key.clone(), stamp: file.stamp, ..Entry::default() };
        works.push(Work { file, entry, layout: None, is_skipped });
    }
    Ok(works)
}

/// A file, its entry, and whether it has more to read.
type Known = (Found, Entry, bool);

struct Matcher<'a> {
    ledger: &'a Ledger,
    lister: &'a Lister,
    shared: &'a Shared,
    known: Vec<Known>,
    /// Entries whose files have been found.
    claimed: HashSet<u64>,
    /// Entries whose names hold other text now.
    displaced: HashSet<u64>,
}

/// A file that no entry accounts for, and whether its text is to be passed over.
type New = (Found, bool);

impl<'a> Matcher<'a> {
    fn run(mut self, mut files: Vec<Found>) -> Result<(Vec<Known>, Vec<New>)> {
        for step in [Self::by_node, Self::by_name, Self::by_content] {
            let mut rest = Vec::new();
            for file in files {
                if !step(&mut self, &file)? {
                    rest.push(file);
                }
            }
            files = rest;
        }
        let mut new = Vec::new();
        for file in files {
            let lost = self.entry_named(&file).filter(|entry| !self.claimed.contains(&entry.id));
            match lost {
                Some(entry) if !self.find_rotated(entry, false)? => {
                    new.extend(self.judge_replacement(&file, entry)?.map(|skip| (file, skip)));
                }
                _ => new.push((file, false)),
            }
        }
        Ok((self.known, new))
    }

    fn entry_named(&self, file: &Found) -> Option<&'a Entry> {
        self.ledger.at_path(&file.key).filter(|entry| entry.start != 0)
    }

    /// `None` if the file is gone or half written, so that a stream should look at it again later.
    fn tolerate<T>(&self, file: &Found, result: io::Result<T>) -> Result<Option<T>> {
        let may_pass = |kind| matches!(kind, ErrorKind::NotFound | ErrorKind::UnexpectedEof);
        match result {
            Err(error) if self.shared.options.follow && may_pass(error.kind()) => Ok(None),
            result => result.map(Some).map_err(|error| file.failed(error)),
        }
    }

    /// Takes a file as an entry's if it starts with its text. Returns whether the file is dealt with.
    fn claim(&mut self, file: &Found, entry: &Entry, may_have_grown: bool) -> Result<bool> {
        let Shared { options, bookmarks, .. } = self.shared;
        let Some(resumed) = self.tolerate(file, bookmarks.resume(file, entry, options))? else {
            return Ok(true);
        };
        let Some(resumed) = resumed.filter(|resumed| may_have_grown || resumed.next.is_none())
        else {
            return Ok(false);
        };
        if entry.open_line && resumed.next.is_some_and(|byte| !b"\r\n".contains(&byte)) {
            if options.on_changed_file == OnChangedFile::Skip {
                return Ok(false);
            }
            let line = entry.lines + 1;
            return Err(changed(
                file,
                &format!("line {line} had no line end when it was read, and has grown since"),
            ));
        }
        bookmarks.keep(entry, &resumed.fingerprint);
        self.claimed.insert(entry.id);
        let has_more = resumed.next.is_some() || (entry.unfinished && resumed.content.is_parquet);
        self.known.push((file.clone(), entry.clone(), has_more));
        Ok(true)
    }

    /// The very file that was read, under any name.
    fn by_node(&mut self, file: &Found) -> Result<bool> {
        let is_same = |entry: &&Entry| entry.stamp.node == file.stamp.node && file.stamp.node != 0;
        let entry =
            self.entry_named(file).filter(is_same).or(self.ledger.with_node(file.stamp.node));
        let Some(entry) = entry.filter(|e| e.start != 0 && !self.claimed.contains(&e.id)) else {
            return Ok(false);
        };
        if entry.path != file.key
            && self.lister.stamp_at(&entry.path)?.is_some_and(|there| there.node == file.stamp.node)
        {
            // A second hard link, whose rows are read under the first.
            return Ok(true);
        }
        let is_claimed = self.claim(file, entry, true)?;
        self.displaced.extend((!is_claimed).then_some(entry.id));
        Ok(is_claimed)
    }

    /// A file that was put in the place of one that was read, as `rsync` does.
    fn by_name(&mut self, file: &Found) -> Result<bool> {
        let is_open = |e: &&Entry| !self.claimed.contains(&e.id) && !self.displaced.contains(&e.id);
        let Some(entry) = self.entry_named(file).filter(is_open) else { return Ok(false) };
        if self.find_rotated(entry, true)? {
            return Ok(false);
        }
        let is_claimed = self.claim(file, entry, true)?;
        self.displaced.extend((!is_claimed).then_some(entry.id));
        Ok(is_claimed)
    }

    /// A copy of a file that has gone.
    fn by_content(&mut self, file: &Found) -> Result<bool> {
        let options = &self.shared.options;
        let Some(starts) = self.tolerate(file, possible_starts(file, options))? else {
            return Ok(true);
        };
        let ledger = self.ledger;
        for entry in starts.into_iter().flat_map(|start| ledger.starting_with(start)) {
            let is_derived = !entry.path.is_empty() && file.key.starts_with(&entry.path);
            let is_displaced = self.displaced.contains(&entry.id) || entry.path.is_empty();
            let is_claimed = self.claimed.contains(&entry.id);
            if is_claimed || (!is_displaced && self.lister.stamp_at(&entry.path)?.is_some()) {
                // The original may be about to be emptied or removed, and this to take its place.
                if is_derived && options.follow && since(file.stamp.changed) < ROTATION_TIME {
                    return Ok(true);
                }
                continue;
            }
            let is_namesake = file_name(&file.key).starts_with(file_name(&entry.path));
            let may_have_grown = entry.unfinished
                || self.displaced.contains(&entry.id)
                || (is_namesake && !is_displaced);
            if entry.path != file.key && self.claim(file, entry, may_have_grown)? {
                if !may_have_grown && !is_displaced {
                    let notice = "it has the content of a file that was read and is gone, so it is taken as that file";
                    self.shared.notices.give_about(Some(&file.name), notice.into());
                }
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Looks beside an entry's old name for its file, which may have lines that were not read.
    fn find_rotated(&mut self, entry: &Entry, by_node: bool) -> Result<bool> {
        let path = Path::new(&entry.path);
        let Some(folder) = path.parent().filter(|_| entry.stamp.node != 0) else {
            return Ok(false);
        };
        let stem = file_name(&entry.path).split('.').next().unwrap_or_default();
        for sibling in std::fs::read_dir(folder).into_iter().flatten().flatten() {
            let is_candidate = |file: &Found| {
                let is_taken = file.key == entry.path
                    || self.ledger.at_path(&file.key).is_some_and(|e| e.stamp == file.stamp);
                !is_taken && (!by_node || file.stamp.node == entry.stamp.node)
            };
            let name = sibling.file_name().to_string_lossy().into_owned();
            // Editors keep the old text beside the new, and that is no rotation.
            let is_backup = ["~", ".bak", ".orig"].iter().any(|suffix| name.ends_with(suffix));
            if !is_backup
                && (by_node || name.starts_with(stem))
                && let Some(file) = Found::at(&sibling.path()).filter(is_candidate)
                && (by_node
                    || possible_starts(&file, &self.shared.options)
                        .is_ok_and(|s| s.contains(&entry.start)))
                && self.claim(&file, &Entry { rotated: true, ..entry.clone() }, true)?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether to pass over a file that has the name, but not the text, of one that cannot be found.
    /// `None` if it is too early to say.
    fn judge_replacement(&self, file: &Found, entry: &Entry) -> Result<Option<bool>> {
        let options = &self.shared.options;
        if file.stamp.size == 0 {
            return Ok(None);
        }
        if matches!(file.location, Location::Disk(_))
            && file.stamp.node != entry.stamp.node
            && entry.last_line != 0
        {
            match self.tolerate(file, shares_rows(file, entry, options))? {
                Some(true) => {}
                Some(false) => {
                    let notice = "this is another file than the one that was read under this name, so all of it is read";
                    self.shared.notices.give_about(Some(&file.name), notice.into());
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
            OnChangedFile::Fail => Err(changed(file, "has been rewritten since it was read")),
        }
    }
}

fn file_name(key: &str) -> &str {
    key.rsplit(['/', '\\']).next().unwrap_or(key)
}

fn changed(file: &Found, what: &str) -> Error {
    Error::conflict(format!("{} {what}", file.name)).with_help(
        "give --mode overwrite to read all the input afresh, or --on-changed-file skip to pass over it",
    )
}
