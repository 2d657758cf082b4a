//! Typed settings for a sink.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use chrono_tz::Tz;
use parquet::file::properties::WriterProperties;

use super::options::sink_setters;
use super::{FileSink, Mode, SinkOptions, TableFormat};
use crate::Result;
use crate::format::{
    Compat, Compression, CsvOutput, FileFormat, FormatOptions, TimestampUnit, format_setters,
};
use crate::options::Setting;
use crate::partition::TimeBuckets;
use crate::store::{Store, location_text};

impl FileSink {
    /// Starts the settings of a sink for a local path, or an `s3://`, `gs://`, `az://` or `hdfs://` URL.
    ///
    /// ```
    /// use partwise::format::Compression;
    /// use partwise::sink::FileSink;
    ///
    /// let sink = FileSink::builder("out/orders")
    ///     .partition_by(["country"])
    ///     .compression(Compression::Zstd)
    ///     .roll_size(64 << 20)
    ///     .build()?;
    /// # Ok::<(), partwise::Error>(())
    /// ```
    pub fn builder(output: impl AsRef<Path>) -> FileSinkBuilder {
        FileSinkBuilder::new(OutputTarget::Location(location_text(output.as_ref())))
    }

    /// As [`builder`](Self::builder), for a directory in an object store of your own.
    pub fn builder_in(store: Store) -> FileSinkBuilder {
        FileSinkBuilder::new(OutputTarget::Store(store))
    }

    /// As [`builder`](Self::builder), for a table in an Iceberg REST catalog. End it with
    /// [`connect`](FileSinkBuilder::connect).
    #[cfg(feature = "iceberg")]
    pub fn builder_in_catalog(url: &str, table: &str) -> FileSinkBuilder {
        let unknown = crate::Error::bad_config("only the catalog knows where this table is")
            .with_help("call connect in place of build");
        FileSinkBuilder::new(OutputTarget::Location(Err(unknown))).catalog(url).table(table)
    }
}

#[derive(Debug)]
enum OutputTarget {
    Location(Result<String>),
    Store(Store),
}

/// The settings of a [`FileSink`]. It has a method for each of the [`SinkOptions`].
#[derive(Debug)]
pub struct FileSinkBuilder {
    target: OutputTarget,
    options: SinkOptions,
    event_time: Option<String>,
}

impl FileSinkBuilder {
    fn new(target: OutputTarget) -> Self {
        Self { target, options: SinkOptions::default(), event_time: None }
    }

    fn sink_options(&mut self) -> &mut SinkOptions {
        &mut self.options
    }

    fn format_options(&mut self) -> &mut FormatOptions {
        &mut self.options.format
    }

    sink_setters!(sink_options);
    format_setters!(format_options);

    /// The dialect of CSV output.
    #[must_use]
    pub fn csv(mut self, dialect: CsvOutput) -> Self {
        self.options.format.csv = dialect;
        self
    }

    /// The timestamp or date column that gives each row's time, for
    /// [`partition_by_time`](Self::partition_by_time). Without it, that is the time of arrival.
    #[must_use]
    pub fn event_time(mut self, column: impl Into<String>) -> Self {
        self.event_time = Some(column.into());
        self
    }

    /// Encodes every column with the `parquet` crate's own writer and these properties, which replace
    /// [`compression`](Self::compression).
    ///
    /// The sink still decides the size of row groups. Floats get no dictionary and no statistics,
    /// because Spark would skip NaN and -0.0 by them.
    #[must_use]
    pub fn writer_properties(mut self, properties: WriterProperties) -> Self {
        self.options.format.writer_properties = Some(Arc::new(properties));
        self
    }

    /// As [`build`](Self::build), and asks the catalog for the table's location and for credentials.
    #[cfg(feature = "iceberg")]
    pub async fn connect(mut self) -> Result<FileSink> {
        if let OutputTarget::Location(location) = &self.target
            && self.options.catalog.is_some()
        {
            let store = super::publish::locate(location.as_deref().ok(), &self.options).await?;
            self.target = OutputTarget::Store(store);
        }
        self.build()
    }

    /// The sink, unless its settings do not go together. This touches no file.
    pub fn build(self) -> Result<FileSink> {
        let mut sink = match self.target {
            OutputTarget::Location(location) => FileSink::new(location?, self.options)?,
            OutputTarget::Store(store) => FileSink::with_store(store, self.options)?,
        };
        sink.event_time = self.event_time;
        sink.check().map(|()| sink)
    }
}
