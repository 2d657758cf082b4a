//! Which held pieces make a part, and which parts are finished.

use std::collections::HashMap;

use futures::{FutureExt, StreamExt, TryStreamExt, stream};

use super::Ledger;
use super::entry::Entry;
use crate::Result;
use crate::clock::Micros;
use crate::sink::PartInfo;
use crate::sink::piece::{Content, Piece};
use crate::store::split;

/// Pieces that will be one part.
struct Group<'a> {
    pieces: Vec<&'a Piece>,
    info: PartInfo<'a>,
    /// Whether no later piece can join it.
    is_closed: bool,
}

impl Ledger {
    /// Moves the parts that have rolled, or all, from held to pending, each merged into one file.
    pub(super) async fn roll(&self, next: &mut Entry, all: bool) -> Result<()> {
        let (held, now) = (std::mem::take(&mut next.held), self.sink.clock.now());
        let (mut rolled, mut largest) = (Vec::new(), 1);
        for group in self.groups(&held) {
            let is_due = match self.place.file {
                // A single Parquet file is written once, and a single row file grows at each checkpoint.
                Some(_) => group.is_closed,
                None => {
                    group.is_closed
                        || next
                            .pending
                            .complete
                            .binary_search_by(|other| other.as_str().cmp(group.info.directory))
                            .is_ok()
                        || self.rolling.should_roll(&group.info, now)
                }
            };
            let pieces = group.pieces.iter().copied().cloned();
            if all || is_due {
                largest = largest.max(if group.pieces.len() > 1 { group.info.bytes } else { 0 });
                rolled.push(self.merge(pieces.collect()));
            } else {
                next.held.extend(pieces);
            }
        }
        // A merge may hold all of its pieces in memory.
        let at_once = (self.sink.options.memory / 4 / largest).clamp(1, 8) as usize;
        let parts: Vec<Piece> =
            stream::iter(rolled).buffered(at_once).try_collect().boxed().await?;
        if largest > 1 {
            self.staging.sync(&parts).await?;
        }
        next.pending.parts = parts;
        Ok(())
    }

    /// When the next held part rolls, if no more rows come.
    pub fn next_publication(&self) -> Option<Micros> {
        let groups = self.groups(&self.entry.held);
        groups.iter().filter_map(|group| self.rolling.rolls_at(&group.info)).min()
    }

    fn groups<'a>(&self, held: &'a [Piece]) -> Vec<Group<'a>> {
        let roll_size = self.staging.roll_size;
        let mut groups: Vec<Group> = Vec::new();
        let mut latest: HashMap<&str, usize> = HashMap::new();
        for piece in held {
            let (directory, can_merge) = (split(&piece.target).0, self.can_merge(piece));
            let added_bytes = piece.bytes - piece.content.header_bytes();
            if let Some(group) = latest.get(directory).map(|index| &mut groups[*index]) {
                let fits = group.info.bytes.saturating_add(added_bytes) <= roll_size;
                if !group.is_closed && can_merge && fits && group.pieces[0].content == piece.content
                {
                    group.pieces.push(piece);
                    group.info.rows += piece.rows;
                    group.info.bytes += added_bytes;
                    group.info.last_row_at = piece.last_row_at;
                    continue;
                }
                group.is_closed = true;
            }
            let Piece { rows, bytes, first_row_at, last_row_at, .. } = *piece;
            let info = PartInfo { directory, rows, bytes, first_row_at, last_row_at };
            latest.insert(directory, groups.len());
            groups.push(Group {
                pieces: vec![piece],
                info,
                is_closed: !can_merge || bytes >= roll_size,
            });
        }
        groups
    }

    fn can_merge(&self, piece: &Piece) -> bool {
        let is_single_file = self.place.file.is_some();
        match piece.content {
            Content::Rows { .. } => !is_single_file,
            Content::Parquet { .. } => {
                // Unless asked to compact, writing a sizeable file a second time is not worth it.
                let is_wanted = is_single_file
                    || self.sink.compacts()
                    || piece.bytes < self.sink.options.roll_size / 16;
                is_wanted && self.plan.as_ref().is_some_and(|plan| plan.content(0) == piece.content)
            }
            Content::Bulk | Content::Rejects => false,
        }
    }
}
