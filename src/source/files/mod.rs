//! Files, folders and globs.

use std::time::Duration;

use arrow::datatypes::SchemaRef;

use super::{InputOptions, Next, Source};
use crate::Result;
use crate::checkpoint::State;

/// Files, folders and globs, on a local disk or in a store.
pub struct FileSource;

impl FileSource {
    /// Reads nothing until it is opened.
    pub fn new(_inputs: Vec<String>, _options: InputOptions) -> Self {
        Self
    }

    /// Reads only the files whose path passes.
    pub fn with_filter(self, _filter: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        self
    }

    /// Settings for remote stores.
    pub fn with_store_options(self, _settings: Vec<crate::options::Setting>) -> Self {
        self
    }

    /// Never reads this file, or what is under this folder.
    pub fn excluding(self, _output: impl AsRef<str>) -> Self {
        self
    }
}

impl Source for FileSource {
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
