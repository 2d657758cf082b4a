//! Which held staged files make a part, and which parts are finished.

use std::collections::HashMap;

use futures::{FutureExt, StreamExt, TryStreamExt, stream};

use super::CommitLog;
use crate::Result;
use crate::clock::Micros;
use crate::sink::PartInfo;
use crate::sink::log::entry::Entry;
use crate::sink::staged::{Content, StagedFile};
use crate::store::split;

/// Staged files that will be one part.
struct PartGroup<'a> {
    files: Vec<&'a StagedFile>,
    info: PartInfo<'a>,
    /// What they have in common, and another staged file must have to join them.
    key: Option<Content>,
    /// Whether no later staged file can join it.
    is_closed: bool,
}

impl CommitLog {
    /// Moves the parts that have rolled, or all, from held to pending, each merged into one file.
    pub(super) async fn roll(&self, next: &mut Entry, all: bool) -> Result<()> {
        let (held, now) = (std::mem::take(&mut next.held), self.job.sink.clock.now());
        let (mut rolled, mut largest) = (Vec::new(), 1);
        for group in self.groups(&held) {
            let is_complete = || {
                next.pending
                    .complete
                    .binary_search_by(|other| other.as_str().cmp(group.info.directory))
                    .is_ok()
            };
            let is_due = group.is_closed
                || (self.publisher.rolls_early()
                    && (is_complete() || self.rolling.should_roll(&group.info, now)));
            let files = group.files.iter().copied().cloned();
            if all || is_due {
                largest = largest.max(if group.files.len() > 1 { group.info.bytes } else { 0 });
                rolled.push(self.merge(files.collect()));
            } else {
                next.held.extend(files);
            }
        }
        // A merge may hold all of its staged files in memory.
        let at_once = (self.job.sink.options.memory / 4 / largest).clamp(1, 8) as usize;
        let parts: Vec<StagedFile> =
            stream::iter(rolled).buffered(at_once).try_collect().boxed().await?;
        if largest > 1 {
            self.job.staging.sync(&parts).await?;
        }
        next.pending.parts = parts;
        Ok(())
    }

    /// When the next held part rolls, if no more rows come.
    pub fn next_publication(&self) -> Option<Micros> {
        let groups = self.groups(&self.job.entry.held);
        groups.iter().filter_map(|group| self.rolling.rolls_at(&group.info)).min()
    }

    fn groups<'a>(&self, held: &'a [StagedFile]) -> Vec<PartGroup<'a>> {
        let roll_size = self.job.staging.roll_size;
        let mut groups: Vec<PartGroup> = Vec::new();
        let mut latest: HashMap<&str, usize> = HashMap::new();
        for file in held {
            let (directory, key) =
                (split(&file.target).0, self.publisher.merge_key(&self.job, file));
            let added_bytes = file.bytes - file.content.header_bytes();
            if let Some(group) = latest.get(directory).map(|index| &mut groups[*index]) {
                let fits = group.info.bytes.saturating_add(added_bytes) <= roll_size;
                if !group.is_closed && fits && group.key == key {
                    group.files.push(file);
                    group.info.rows += file.rows;
                    group.info.bytes += added_bytes;
                    group.info.last_row_at = file.last_row_at;
                    continue;
                }
                group.is_closed = true;
            }
            let StagedFile { rows, bytes, first_row_at, last_row_at, .. } = *file;
            let info = PartInfo { directory, rows, bytes, first_row_at, last_row_at };
            latest.insert(directory, groups.len());
            groups.push(PartGroup {
                files: vec![file],
                info,
                is_closed: key.is_none() || bytes >= roll_size,
                key,
            });
        }
        groups
    }
}
