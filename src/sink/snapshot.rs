//! What an overwrite replaces.

use std::collections::BTreeSet;

use crate::Error;

/// The files of an output at the start of an overwrite. It reads and deletes no others.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct FileSnapshot {
    /// How many overwrites there had been.
    pub generation: u64,
    /// Its data and their markers.
    pub files: BTreeSet<String>,
}

pub(crate) fn lost_race(output: &dyn std::fmt::Display) -> Error {
    Error::conflict(format!("another job changed {output} while this one was replacing its files"))
        .with_help("this commit has changed nothing; run it again, on what is there now")
}
