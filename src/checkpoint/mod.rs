//! A fenced, numbered log of opaque payloads.

mod state;

pub use state::State;
