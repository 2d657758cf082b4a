//! Replayable inputs and their positions.

mod contract;

pub use contract::{Backlog, BadRow, Chunk, Decoded, Next, Place, Progress, Source};
