//! Typed settings for a source of files.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::Schema;
use encoding_rs::Encoding;
use object_store::ObjectStore;

use super::{
    FileSource, InputFormat, InputOptions, OnChangedFile, OnEqualFile, OnNewColumn, OptionalChar,
};
use crate::decode::{InputSchema, input_setters};
use crate::options::Setting;
use crate::store::location_text;
use crate::{Result, sql_type};

impl FileSource {
    /// Starts the settings of a source of files, folders, globs and URLs.
    ///
    /// ```
    /// use partwise::source::FileSource;
    ///
    /// let source = FileSource::builder(["logs/*.csv"]).delimiter(b';').follow(true).build()?;
    /// # Ok::<(), partwise::Error>(())
    /// ```
    pub fn builder(inputs: impl IntoIterator<Item = impl AsRef<Path>>) -> FileSourceBuilder {
        FileSourceBuilder {
            inputs: inputs.into_iter().map(|input| location_text(input.as_ref())).collect(),
            options: InputOptions::default(),
            store_options: Vec::new(),
            stores: Vec::new(),
        }
    }
}

/// The settings of a [`FileSource`]. It has a method for each of the [`InputOptions`].
#[derive(Debug)]
pub struct FileSourceBuilder {
    inputs: Result<Vec<String>>,
    options: InputOptions,
    store_options: Vec<Setting>,
    stores: Vec<(String, Arc<dyn ObjectStore>)>,
}

impl FileSourceBuilder {
    fn options(&mut self) -> &mut InputOptions {
        &mut self.options
    }

    input_setters!(options);

    /// The types of some or all columns, in place of the text that [`schema`](Self::schema) takes.
    ///
    /// Each is read as the SQL type that holds it, so `UInt8` gives `Int16`, and a timestamp has
    /// microseconds or nanoseconds.
    #[must_use]
    pub fn arrow_schema(self, schema: &Schema) -> Self {
        self.schema(sql_type::columns(schema.fields()))
    }

    /// Settings for the stores that partwise connects to itself.
    #[must_use]
    pub fn store_options(mut self, settings: Vec<Setting>) -> Self {
        self.store_options = settings;
        self
    }

    /// Reads the inputs that start with `url`, a scheme and a bucket like `lake://raw`, from `store`.
    #[must_use]
    pub fn object_store(mut self, url: impl Into<String>, store: Arc<dyn ObjectStore>) -> Self {
        self.stores.push((url.into(), store));
        self
    }

    /// The source, unless its settings are wrong. This touches no file.
    pub fn build(self) -> Result<FileSource> {
        InputSchema::new(&self.options, None)?;
        let source = FileSource::new(self.inputs?, self.options);
        Ok(source.with_store_options(self.store_options).with_stores(self.stores))
    }
}
