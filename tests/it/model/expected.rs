//! The model: which rows the table must hold.

use std::collections::{BTreeMap, BTreeSet};

use super::inbox::File;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Row {
    pub id: i64,
    /// Its partition.
    pub day: u8,
    /// Twice the value of the column `p`, which has a fraction if this is odd.
    pub halves: i64,
    /// The column that comes later.
    pub extra: Option<i64>,
}

impl Row {
    pub fn line(&self) -> String {
        let extra = self.extra.map(|extra| format!(",{extra}")).unwrap_or_default();
        format!("{},d{},{}{extra}\n", self.id, self.day, self.halves as f64 / 2.0)
    }
}

/// Something that a user does to the table.
#[derive(Debug, Clone)]
pub enum Action {
    /// Runs the job on the input folder.
    Run,
    /// The same with `--follow`, until it has caught up.
    Follow,
    /// The same with `--schema 'p DOUBLE' --accept-change`.
    Widen,
    Overwrite,
    /// Gives the job this file alone.
    OverwritePartitions(usize),
    Insert(Row),
    InsertOverwrite(Row),
    /// `INSERT OVERWRITE t SELECT * FROM t`.
    OverwriteWithItself,
    Compact,
    /// Drops this day.
    Drop(u8),
    Vacuum,
}

impl Action {
    /// Whether it is the job on the input folder, and no statement.
    pub fn is_job(&self) -> bool {
        matches!(
            self,
            Self::Run | Self::Follow | Self::Widen | Self::Overwrite | Self::OverwritePartitions(_)
        )
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Model {
    /// In order.
    pub table: Vec<Row>,
    /// How many of each file's rows the job has read.
    read: BTreeMap<usize, usize>,
    /// Files that have changed in a row which the job has read.
    rewritten: BTreeSet<usize>,
}

impl Model {
    /// Notes that the last of a file's `rows` has changed.
    pub fn correct(&mut self, file: usize, rows: usize) {
        if self.read.get(&file) == Some(&rows) {
            self.rewritten.insert(file);
        }
    }

    pub fn has_rewritten(&self, files: &[File]) -> bool {
        self.rewritten.iter().any(|file| files[*file].name.is_some())
    }

    /// The model after an action has succeeded, or `None` if that must not succeed.
    pub fn after(&self, action: &Action, files: &[File]) -> Option<Self> {
        let mut next = self.clone();
        let present = (0..files.len()).filter(|file| files[*file].name.is_some());
        match action {
            Action::Run | Action::Follow | Action::Widen if self.has_rewritten(files) => {
                return None;
            }
            Action::Run | Action::Follow | Action::Widen => {
                present.for_each(|file| next.read(file, files))
            }
            Action::Overwrite => {
                next = Self::default();
                present.for_each(|file| next.read(file, files));
            }
            Action::OverwritePartitions(file) => {
                next.table.retain(|row| files[*file].rows.iter().all(|new| new.day != row.day));
                next.read.remove(file);
                next.rewritten.remove(file);
                next.read(*file, files);
            }
            Action::Insert(row) => next.table.push(row.clone()),
            Action::InsertOverwrite(row) => next.table = vec![row.clone()],
            Action::Drop(day) => next.table.retain(|row| row.day != *day),
            Action::OverwriteWithItself | Action::Compact | Action::Vacuum => {}
        }
        next.table.sort();
        Some(next)
    }

    fn read(&mut self, file: usize, files: &[File]) {
        let before = self.read.insert(file, files[file].rows.len()).unwrap_or(0);
        self.table.extend_from_slice(&files[file].rows[before..]);
    }
}
