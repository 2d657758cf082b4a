//! Standard input.

use std::time::Duration;

use arrow::datatypes::SchemaRef;

use super::{InputOptions, Next, Source};
use crate::Result;
use crate::checkpoint::State;

/// Standard input, as a stream that cannot be replayed.
pub struct StdinSource;

impl StdinSource {
    /// Reads nothing until it is opened.
    pub fn new(_options: InputOptions) -> Self {
        Self
    }
}

impl Source for StdinSource {
    fn open(&mut self, _saved: &State) -> Result<SchemaRef> {
        Err(crate::Error::bad_config("this input cannot be read yet"))
    }

    fn poll(&mut self, _wait: Duration) -> Result<Next> {
        Ok(Next::End)
    }

    fn position(&mut self) -> Result<State> {
        Ok(State::new())
    }
}
