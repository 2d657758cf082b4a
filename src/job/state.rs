//! What a job keeps in a checkpoint: a note of its own, the source's position and the query's state.

use serde::{Deserialize, Serialize};

use super::OnBadRow;
use crate::checkpoint::State;
use crate::clock::Micros;
use crate::query::Watermark;
use crate::source::Progress;
use crate::{Error, ErrorKind, Result};

const NOTE: &str = "job";
const SOURCE: &str = "source/";

/// The job's own value, as JSON.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Note {
    /// Whether the input was over, so that no window is open.
    pub has_ended: bool,
    pub watermark: Watermark,
    pub open_windows: u64,
    /// Whether an overwrite of partitions began the running totals anew, with only its own input.
    pub has_partial_totals: bool,
    /// Set in a draft that another run may take up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub draft: Option<DraftNote>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct DraftNote {
    /// A hash of what the run set out to read, and how.
    #[serde(rename = "undertaking")]
    pub fingerprint: String,
    pub started: Micros,
}

impl Note {
    pub fn read(state: &State) -> Result<Self> {
        let note = state.get(NOTE).map(|json| serde_json::from_slice(json)).transpose();
        let damaged =
            |e| Error::wrap(ErrorKind::Corrupt, e).context("the job's saved state is damaged");
        Ok(note.map_err(damaged)?.unwrap_or_default())
    }

    /// A state of this note and a source's position.
    pub fn with_position(&self, position: &State) -> State {
        let json = serde_json::to_vec(self).expect("text and numbers can be written as JSON");
        let position =
            position.iter().map(|(name, value)| (format!("{SOURCE}{name}"), value.clone()));
        position.chain([(NOTE.into(), json.into())]).collect()
    }
}

/// The source's part of a state.
pub(super) fn position(state: &State) -> State {
    let own = state
        .iter()
        .filter_map(|(name, value)| Some((name.strip_prefix(SOURCE)?.into(), value.clone())));
    own.collect()
}

/// How far a job had come when it saved a state, such as [`JobStatus`](crate::sink::JobStatus)'s.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct SavedProgress {
    /// What its source's [`position`](crate::source::Source::position) gave.
    pub position: State,
    /// The event time before which it expects no more rows.
    pub watermark: Option<Micros>,
    /// Windows that have rows and have not been written.
    pub open_windows: u64,
}

impl SavedProgress {
    /// Reads a job's state.
    pub fn read(state: &State) -> Result<Self> {
        let note = Note::read(state)?;
        let watermark = note.watermark.value.filter(|_| !note.has_ended);
        Ok(Self { position: position(state), watermark, open_windows: note.open_windows })
    }
}

/// A hash of a bounded run's inputs and of how it reads them. Drafts store it, so the text that is
/// hashed must never change.
pub(super) fn run_fingerprint(progress: &Progress, dialect: &[String], bad: OnBadRow) -> String {
    let list = |items: &[String]| {
        let quoted = items.iter().map(|item| serde_json::Value::from(item.as_str()).to_string());
        quoted.collect::<Vec<_>>().join(", ")
    };
    let bytes = progress.bytes_total.map_or("None".into(), |bytes| format!("Some({bytes})"));
    let bad = match bad {
        OnBadRow::Fail => "Fail",
        OnBadRow::Reject => "Reject",
    };
    let text = format!("([{}], {bytes}, [{}], {bad})", list(&progress.inputs), list(dialect));
    format!("{:016x}", twox_hash::XxHash3_64::oneshot(text.as_bytes()))
}
