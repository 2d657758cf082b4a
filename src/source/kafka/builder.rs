//! Typed settings for a source of topics.

use std::path::PathBuf;

use super::options::kafka_setters;
use super::{KafkaOptions, KafkaShare, KafkaSource, KafkaStart, OnOffsetGap};
use crate::Result;
use crate::decode::{InputFormat, InputOptions};
use crate::options::Setting;

impl KafkaSource {
    /// Starts the settings of a source for `kafka://HOST:PORT[,HOST:PORT]/TOPIC[,TOPIC]`. `job` is
    /// the name of its job, by which the brokers know it.
    pub fn builder(url: impl Into<String>, job: impl Into<String>) -> KafkaSourceBuilder {
        let (input, options) = Default::default();
        KafkaSourceBuilder { url: url.into(), job: job.into(), input, options }
    }
}

/// The settings of a [`KafkaSource`]. It has a method for each of the [`KafkaOptions`].
#[derive(Debug)]
pub struct KafkaSourceBuilder {
    url: String,
    job: String,
    input: InputOptions,
    options: KafkaOptions,
}

impl KafkaSourceBuilder {
    fn options(&mut self) -> &mut KafkaOptions {
        &mut self.options
    }

    kafka_setters!(options);

    /// How the messages are read, in place of anything that was said of that before.
    #[must_use]
    pub fn input(self, input: InputOptions) -> Self {
        Self { input, ..self }
    }

    /// What the messages hold. The default is JSON.
    #[must_use]
    pub fn input_format(mut self, format: InputFormat) -> Self {
        self.input.input_format = Some(format);
        self
    }

    /// The types of some or all columns.
    #[must_use]
    pub fn arrow_schema(mut self, schema: &arrow::datatypes::Schema) -> Self {
        self.input.schema = Some(crate::sql_type::columns(schema.fields()));
        self
    }

    /// The source, unless its settings are wrong. It connects when it is opened.
    pub fn build(self) -> Result<KafkaSource> {
        KafkaSource::new(&self.url, &self.job, self.input, self.options)
    }
}
