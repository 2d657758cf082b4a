//! A fenced, numbered log of opaque payloads, with side files for large state.

pub(crate) mod envelope;
mod log;
mod share;
mod state;

pub(crate) use self::log::Log;
pub use self::share::Share;
pub use self::state::State;
pub(crate) use self::state::{SIDE_FILES, SavedState, StoredState};

/// The name of a file that belongs to the attempt with this epoch.
pub(crate) fn with_epoch(name: &str, epoch: u64) -> String {
    format!("{name}.{epoch}")
}

/// The epoch in a name from [`with_epoch`], or in the temporary name that a store made of it.
pub(crate) fn epoch_of(name: &str) -> Option<u64> {
    name.split('#').next()?.split('.').rev().find_map(|part| part.parse().ok())
}

fn checksum(bytes: &[u8]) -> String {
    format!("{:016x}", twox_hash::XxHash3_64::oneshot(bytes))
}
