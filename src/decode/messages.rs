//! Decodes separate messages, each of which is one record.

use std::sync::{Arc, LazyLock};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use bytes::Bytes;

use super::block::Block;
use super::decoder::Decoder;
use super::layout::Layout;
use super::schema::table::InputSchema;
use super::sniff::sniff;
use super::{InputFormat, InputOptions, Notices, Reach, Settled, text};
use crate::{Error, Result};

/// The values of some messages.
#[derive(Default)]
pub(crate) struct Messages(Block);

impl Messages {
    pub fn push(&mut self, value: &[u8]) {
        static NOWHERE: LazyLock<Arc<str>> = LazyLock::new(|| "".into());
        self.0.push(value, NOWHERE.clone(), 0);
    }

    pub fn len(&self) -> usize {
        self.0.spans.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.spans.is_empty()
    }

    pub fn byte_len(&self) -> usize {
        self.0.buffer.len()
    }

    pub fn get(&self, index: usize) -> &[u8] {
        let span = &self.0.spans[index];
        &self.0.buffer.bytes()[span.start..span.end]
    }
}

/// A message that holds no row that can be kept.
#[derive(Debug)]
pub(crate) struct BadMessage {
    pub index: usize,
    pub column: Option<String>,
    pub reason: Error,
}

/// Learns the columns of a stream of messages, and decodes them. There is one for each family of
/// message formats.
///
/// A decoder never changes, because chunks on other threads still use it after more has been learnt.
pub(crate) trait MessageDecoder: Send + Sync {
    /// The columns so far.
    fn schema(&self) -> SchemaRef;

    /// The decoder for these and later messages, if they show anything that this one does not know.
    fn learn(&self, messages: &Messages) -> Result<Option<Arc<dyn MessageDecoder>>>;

    /// One row for each message that is not bad, in order.
    fn decode(
        &self,
        messages: &Messages,
        projection: &[usize],
    ) -> Result<(RecordBatch, Vec<BadMessage>)>;

    /// What has been learnt, for a checkpoint.
    fn save(&self) -> Bytes;

    /// What is needed to read a rejected message again.
    fn layout(&self) -> Option<Arc<serde_json::Value>>;

    /// How messages are read, as lines for a person.
    fn describe(&self) -> Vec<String>;
}

/// The decoder that `options` ask for. It goes on from what [`MessageDecoder::save`] returned.
pub(crate) fn message_decoder(
    options: &InputOptions,
    saved: Option<&[u8]>,
) -> Result<Arc<dyn MessageDecoder>> {
    Ok(Arc::new(TextMessages::new(options, saved)?))
}

/// Messages of JSON, CSV or plain text.
#[derive(Clone)]
struct TextMessages {
    table: Arc<InputSchema>,
    /// Absent until the first CSV messages show their fields.
    decoder: Option<Arc<Decoder>>,
    notices: Arc<Notices>,
}

impl TextMessages {
    fn new(options: &InputOptions, saved: Option<&[u8]>) -> Result<Self> {
        let options =
            InputOptions { no_header: true, header: false, skip_rows: None, ..options.clone() };
        if options.encoding.is_some_and(|encoding| encoding != encoding_rs::UTF_8) {
            return Err(Error::bad_config("messages must be UTF-8: --encoding is for files"));
        }
        let (layout, columns) =
            match saved.and_then(|s| Some(s.split_at(memchr::memchr(b'\n', s)?))) {
                Some((layout, columns)) => (layout, Some(columns)),
                None => (&b"null"[..], None),
            };
        let saved_layout: Option<Layout> = serde_json::from_slice(layout)
            .map_err(|e| Error::corrupt(format!("the saved dialect cannot be read: {e}")))?;
        let mut table = InputSchema::new(&options, columns)?;
        table.expect_declared("--schema")?;
        let format = options.input_format.or(saved_layout.as_ref().map(|layout| layout.format));
        let layout = match format.unwrap_or(InputFormat::Json) {
            InputFormat::Json => Some(Layout::new(InputFormat::Json)),
            InputFormat::Csv => saved_layout.filter(|layout| layout.format == InputFormat::Csv),
            InputFormat::Text => Some(Layout {
                columns: vec![text::column(&options)?],
                ..Layout::new(InputFormat::Text)
            }),
            InputFormat::Parquet => {
                return Err(Error::bad_config(
                    "messages can be json, csv or text, but not parquet",
                ));
            }
        };
        let mut this =
            Self { table: Arc::new(table.clone()), decoder: None, notices: Arc::default() };
        if let Some(layout) = layout {
            if layout.format == InputFormat::Text {
                let mut empty = Messages::default();
                empty.push(b"");
                table.observe(&layout, &empty.0)?;
            }
            this.set(table, layout.with_options(&options));
        }
        Ok(this)
    }

    fn set(&mut self, mut table: InputSchema, layout: Layout) {
        table.fix();
        self.table = Arc::new(table);
        let layout = Arc::new(Layout { messages: true, ..layout });
        self.decoder = Some(Arc::new(Decoder::new(self.table.clone(), layout)));
    }
}

impl MessageDecoder for TextMessages {
    fn schema(&self) -> SchemaRef {
        Arc::new(self.table.schema())
    }

    fn learn(&self, messages: &Messages) -> Result<Option<Arc<dyn MessageDecoder>>> {
        let (bytes, options) = (messages.0.buffer.bytes(), &self.table.options);
        let mut layout = match &self.decoder {
            Some(decoder) => Layout::clone(decoder.layout()),
            None => match sniff(bytes, true, Some(InputFormat::Csv), options)? {
                Some(head) => Layout { messages: true, line_end: '\n', ..head.layout },
                None => return Ok(None),
            },
        };
        match layout.settle(bytes, Reach::End, options)? {
            Settled::Unchanged
                if self.decoder.is_some()
                    && !self.table.finds_new_columns(&layout, &messages.0) =>
            {
                return Ok(None);
            }
            Settled::Unchanged => {}
            Settled::Changed(settled, notice) => {
                if let Some(notice) = notice {
                    self.notices.give(notice);
                }
                layout = *settled;
            }
            Settled::Doubtful { error, .. } => return Err(error.context("in a message")),
        }
        let mut table = InputSchema::clone(&self.table);
        table.observe(&layout, &messages.0)?;
        table.conclude()?.into_iter().for_each(|notice| self.notices.give(notice));
        let mut next = self.clone();
        next.set(table, layout);
        Ok(Some(Arc::new(next)))
    }

    /// The dialect and the columns, as two lines of JSON.
    fn save(&self) -> Bytes {
        let layout = self.layout().unwrap_or_default().to_string();
        [layout.as_bytes(), b"\n", &self.table.save()].concat().into()
    }

    fn layout(&self) -> Option<Arc<serde_json::Value>> {
        self.decoder.as_ref().map(|decoder| decoder.layout_json())
    }

    fn describe(&self) -> Vec<String> {
        let describe = |decoder: &Arc<Decoder>| decoder.layout().describe(&self.table.options);
        self.decoder.as_ref().map(describe).unwrap_or_default()
    }

    fn decode(
        &self,
        messages: &Messages,
        projection: &[usize],
    ) -> Result<(RecordBatch, Vec<BadMessage>)> {
        let Some(decoder) = &self.decoder else {
            let blank = |index| BadMessage {
                index,
                column: None,
                reason: Error::bad_input("the message is blank"),
            };
            let batch = RecordBatch::new_empty(self.schema().project(projection)?.into());
            return Ok((batch, (0..messages.len()).map(blank).collect()));
        };
        let rows = decoder.decode(&messages.0, projection)?;
        let bad = rows.faults.into_iter().map(|fault| BadMessage {
            index: messages.0.span_at(fault.start),
            column: fault.column,
            reason: fault.reason,
        });
        Ok((rows.batch, bad.collect()))
    }
}
