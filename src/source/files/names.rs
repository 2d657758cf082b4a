//! What two files' names and times say about whether one became the other.

use super::file::FoundFile;
use super::offsets::FileOffset;
use crate::source::compression::uncompressed_name;
use crate::store::split;

/// What a file is to one that was read and is gone, given that it starts with all of that one's text.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Relation {
    /// The same file: moved, rotated or compressed.
    Same,
    /// A new delivery.
    Other,
    Unknown,
    /// As `Unknown` if it has just that text, and a new delivery if it has more.
    UnknownIfEqual,
}

/// Equal content alone proves nothing: yesterday's stock list may be today's too.
///
/// `is_displaced` says that another file has the old name now, as after a rotation.
pub(super) fn relation(file: &FoundFile, entry: &FileOffset, is_displaced: bool) -> Relation {
    let old_path = if entry.path.is_empty() { &entry.name } else { &entry.path };
    let ((old_folder, old_name), (new_folder, new_name)) = (split(old_path), split(&file.key));
    let (old, new) = (uncompressed_name(old_name), uncompressed_name(new_name));
    // `mv`, `gzip` and logrotate keep the time. A bucket's times are only those of uploads.
    let has_same_time = !file.is_remote() && file.stamp.modified == entry.stamp.modified;
    if extends(new, old) || (is_displaced && (has_same_time || is_later_generation(new, old))) {
        return Relation::Same;
    }
    if file.stamp == entry.stamp && file.is_in_hdfs() {
        return Relation::Same;
    }
    if old == new {
        // Format 1 kept no spelling, and took a file of the same name for the same file.
        let is_same_place = old_folder == new_folder || *entry.name == *file.name;
        let is_same = is_same_place || has_same_time || entry.name.is_empty();
        return if is_same { Relation::Same } else { Relation::Unknown };
    }
    match ((old == old_name) != (new == new_name), has_same_time) {
        (true, true) => Relation::Same,
        (true, false) => Relation::Unknown,
        (false, true) => Relation::UnknownIfEqual,
        (false, false) if file.is_remote() || is_displaced => Relation::UnknownIfEqual,
        (false, false) => Relation::Other,
    }
}

/// Like `app.log.1` or `orders.csv.done` for `app.log` or `orders.csv`.
fn extends(new: &str, old: &str) -> bool {
    !old.is_empty() && new.strip_prefix(old).is_some_and(|rest| rest.starts_with(['.', '-', '_']))
}

/// Like `app.log.3` for `app.log.2`, or `app.1.log` for `app.log`.
fn is_later_generation(new: &str, old: &str) -> bool {
    let letters = |name: &str| name.chars().filter(|c| c.is_alphabetic()).collect::<String>();
    let number = |name: &str| {
        let digits: String = name.chars().filter(char::is_ascii_digit).collect();
        (digits.len(), digits)
    };
    letters(new) == letters(old) && number(new) > number(old)
}

/// The names that a rotation may have made this one of: `app.log` for `app.log.2.gz`,
/// `app.log-2027-01-02` or `app.2.log`.
pub(super) fn live_names(name: &str) -> Vec<String> {
    let name = uncompressed_name(name);
    let is_count = |text: &str| {
        text.starts_with(|c: char| c.is_ascii_digit())
            && text.chars().all(|c| c.is_ascii_digit() || matches!(c, '-' | '_'))
    };
    let splits = name.match_indices(['.', '-']).map(|(at, _)| (&name[..at], &name[at + 1..]));
    let mut names: Vec<String> =
        splits.filter(|(_, rest)| is_count(rest)).map(|(live, _)| live.into()).collect();
    if let Some((front, suffix)) = name.rsplit_once('.')
        && let Some((stem, count)) = front.rsplit_once('.')
        && is_count(count)
    {
        names.push(format!("{stem}.{suffix}"));
    }
    names
}
