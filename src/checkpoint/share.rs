//! Jobs that divide one input among them.

/// One of several jobs that each read a part of the same input, and write one output.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Share {
    /// The same for all shares of an input.
    pub input: String,
    /// Which share this is, counted from 1.
    pub number: u16,
    /// How many there are.
    pub of: u16,
}
