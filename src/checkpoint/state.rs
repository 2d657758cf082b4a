//! The caller's own bytes in a checkpoint.

use std::collections::BTreeMap;

use bytes::Bytes;

/// Named byte strings that commit together with the rows: positions, open windows, totals.
///
/// A large value goes to a side file that is written again only when the value changes. So state
/// that grows should be cut into values that mostly stay as they are.
pub type State = BTreeMap<String, Bytes>;
