//! A closed, hidden file, and the names that it has before and after it is published.

use std::sync::atomic::{AtomicU64, Ordering};

use serde::{Deserialize, Serialize};

use crate::checkpoint::with_epoch;
use crate::clock::Micros;

/// A pending file, as the log records it. It becomes a part, alone or merged with others.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct StagedFile {
    /// Its name in the staging folder.
    pub staged: String,
    /// Its path in the output once it is finished.
    pub target: String,
    pub content: Content,
    pub rows: u64,
    pub bytes: u64,
    /// When its first and its last row arrived.
    pub first_row_at: Micros,
    pub last_row_at: Micros,
    /// The end of its partition's time, if that has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bucket: Option<Bucket>,
    /// Where it is written in a single output file that already has rows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub offset: Option<u64>,
}

/// What a staged file holds. Only staged files whose contents are equal can be merged.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Content {
    /// `format` is a hash of the schema and of all that shapes the bytes.
    Parquet {
        format: u64,
    },
    Rows {
        format: u64,
        header_bytes: u64,
    },
    Bulk,
    Rejects,
}

impl StagedFile {
    /// What it adds to the output. A staged file that is appended loses its header.
    pub fn added_bytes(&self) -> u64 {
        self.bytes - self.offset.map_or(0, |_| self.content.header_bytes())
    }

    /// Whether it belongs to the table, and not to the rejects.
    pub fn has_data(&self) -> bool {
        self.content != Content::Rejects
    }
}

impl Content {
    pub fn header_bytes(&self) -> u64 {
        match self {
            Self::Rows { header_bytes, .. } => *header_bytes,
            _ => 0,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Bucket {
    pub end: Micros,
    /// Whether rows came here by the clock, and not by a time of their own.
    pub is_arrival: bool,
}

/// Gives out the names of one attempt's files. No name is ever used twice.
#[derive(Debug)]
pub(super) struct PartNames {
    uid: String,
    epoch: u64,
    next: AtomicU64,
}

const UID_DIGITS: usize = 24;
/// The most bytes that the `<uid>-<n>` of a name takes, while an attempt has under a billion parts.
pub(super) const LONGEST_ID: usize = UID_DIGITS + 8 + 1 + 9;

impl PartNames {
    /// The uid starts with the time, so that parts sort in the order in which they were written.
    /// It ends in a check, by which an overwrite tells them from other files.
    pub fn new(epoch: u64, now: Micros) -> Self {
        let random = uuid::Uuid::new_v4().as_u128() as u64;
        let uid =
            format!("{:012x}{:012x}", (now / 1000) & 0xffff_ffff_ffff, random & 0xffff_ffff_ffff);
        Self { uid: format!("{uid}{}", check(&uid)), epoch, next: AtomicU64::new(0) }
    }

    /// A new staged name, and the `<uid>-<n>` that the finished name shares with it.
    pub fn next(&self) -> (String, String) {
        let id = format!("{}-{:05}", self.uid, self.next.fetch_add(1, Ordering::Relaxed));
        (with_epoch(&format!(".part-{id}.inprogress"), self.epoch), id)
    }
}

fn check(uid: &str) -> String {
    format!("{:08x}", twox_hash::XxHash3_64::oneshot(uid.as_bytes()) as u32)
}

/// Whether a file of this name is a part that partwise wrote, with any prefix and suffix.
pub(crate) fn is_part_name(name: &str) -> bool {
    let mut words = name.split('-').filter_map(|word| word.split_at_checked(UID_DIGITS));
    words.any(|(uid, rest)| rest == check(uid))
}
