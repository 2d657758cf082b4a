//! Records of one partition, and the columns that say where each came from.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, Int32Array, Int64Array, RecordBatch, RecordBatchOptions,
    StringArray, TimestampMillisecondArray,
};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use rdkafka::Message;
use rdkafka::message::BorrowedMessage;

use super::mark::RecordMark;
use crate::decode::{BadRow, Decoded, MessageDecoder, Messages, Place};
use crate::source::Chunk;
use crate::source::raw_chunk::among_all;
use crate::{Error, Result};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Metadata {
    Topic,
    Partition,
    Offset,
    Timestamp,
    Key,
    KeyBytes,
}

impl Metadata {
    pub const ALL: [Self; 6] =
        [Self::Topic, Self::Partition, Self::Offset, Self::Timestamp, Self::Key, Self::KeyBytes];

    /// The column. It takes another `_` in front where the data has its name.
    pub fn field(self, data: &Schema) -> Field {
        let (name, data_type) = match self {
            Self::Topic => ("_topic", DataType::Utf8),
            Self::Partition => ("_partition", DataType::Int32),
            Self::Offset => ("_offset", DataType::Int64),
            Self::Timestamp => {
                ("_timestamp", DataType::Timestamp(TimeUnit::Millisecond, Some("UTC".into())))
            }
            Self::Key => ("_key", DataType::Utf8),
            Self::KeyBytes => ("_key_bytes", DataType::Binary),
        };
        let mut name = name.to_owned();
        while data.fields().iter().any(|field| field.name().eq_ignore_ascii_case(&name)) {
            name.insert(0, '_');
        }
        Field::new(name, data_type, true)
    }

    /// The data's columns, then these.
    pub fn append_to(data: &Schema) -> SchemaRef {
        let metadata = Self::ALL.map(|column| Arc::new(column.field(data)));
        Arc::new(Schema::new(Vec::from_iter(data.fields().iter().cloned().chain(metadata))))
    }
}

/// Records as they are copied out of librdkafka, one vector for each of their parts.
#[derive(Default)]
pub(super) struct FetchedRecords {
    pub values: Messages,
    offsets: Vec<i64>,
    timestamps: Vec<Option<i64>>,
    key_bytes: Vec<u8>,
    keys: Vec<Option<std::ops::Range<usize>>>,
    /// Tombstones and empty values that were among them.
    pub skipped: u64,
}

impl FetchedRecords {
    pub fn push(&mut self, record: &BorrowedMessage) {
        let Some(value) = record.payload().filter(|value| !value.is_empty()) else {
            self.skipped += 1;
            return;
        };
        self.values.push(value);
        self.offsets.push(record.offset());
        self.timestamps.push(record.timestamp().to_millis());
        self.keys.push(record.key().map(|key| {
            self.key_bytes.extend_from_slice(key);
            self.key_bytes.len() - key.len()..self.key_bytes.len()
        }));
    }

    pub fn last(&self) -> Option<RecordMark> {
        let last = self.offsets.len().checked_sub(1)?;
        Some(RecordMark::new(self.offsets[last], self.timestamps[last], self.values.get(last)))
    }

    fn keys(&self) -> impl Iterator<Item = Option<&[u8]>> {
        self.keys.iter().map(|key| key.clone().map(|range| &self.key_bytes[range]))
    }
}

/// The name under which a partition holds the watermark. Checkpoints keep it.
pub(super) fn split(topic: &str, partition: i32) -> u64 {
    twox_hash::XxHash3_64::oneshot_with_seed(partition as u64, topic.as_bytes())
}

pub(super) struct KafkaChunk {
    pub topic: Arc<str>,
    pub partition: i32,
    pub records: FetchedRecords,
    pub decoder: Arc<dyn MessageDecoder>,
    pub schema: SchemaRef,
    /// The records that the last decoding left out, in order.
    pub bad: parking_lot::Mutex<Vec<usize>>,
}

impl KafkaChunk {
    fn place(&self, record: usize) -> Place {
        Place {
            origin: format!("topic {} partition {}", self.topic, self.partition).into(),
            line: self.records.offsets[record].unsigned_abs(),
            is_offset: true,
            raw: self.records.values.get(record).into(),
            layout: self.decoder.layout(),
        }
    }

    /// A value for each record, bad ones included.
    fn metadata(&self, column: Metadata) -> ArrayRef {
        let (records, count) = (&self.records, self.records.offsets.len());
        match column {
            Metadata::Topic => {
                Arc::new(StringArray::from_iter_values(std::iter::repeat_n(&self.topic, count)))
            }
            Metadata::Partition => Arc::new(Int32Array::from_value(self.partition, count)),
            Metadata::Offset => Arc::new(Int64Array::from(records.offsets.clone())),
            Metadata::Timestamp => Arc::new(
                TimestampMillisecondArray::from_iter(&records.timestamps).with_timezone("UTC"),
            ),
            Metadata::Key => {
                Arc::new(StringArray::from_iter(records.keys().map(|k| str::from_utf8(k?).ok())))
            }
            Metadata::KeyBytes => Arc::new(BinaryArray::from_iter(records.keys())),
        }
    }
}

impl Chunk for KafkaChunk {
    fn decode(&self, projection: &[usize]) -> Result<Decoded> {
        let width = self.schema.fields().len() - Metadata::ALL.len();
        let data: Vec<usize> = projection.iter().copied().filter(|&i| i < width).collect();
        let (mut batch, bad) = self.decoder.decode(&self.records.values, &data)?;
        let mut bad: Vec<_> = bad.into_iter().map(|m| (m.index, m.column, m.reason)).collect();
        let mut is_kept = vec![true; self.records.offsets.len()];
        bad.iter().for_each(|(record, ..)| is_kept[*record] = false);

        let metadata = |index: usize| index.checked_sub(width).map(|i| Metadata::ALL[i]);
        if let Some(&key) = projection.iter().find(|&&i| metadata(i) == Some(Metadata::Key)) {
            let mut has_text_key = Vec::new();
            for (record, bytes) in self.records.keys().enumerate() {
                if !is_kept[record] {
                    continue;
                }
                is_kept[record] = bytes.is_none_or(|bytes| str::from_utf8(bytes).is_ok());
                has_text_key.push(is_kept[record]);
                if !is_kept[record] {
                    let reason = Error::bad_input("the key is not UTF-8 text")
                        .with_help("select _key_bytes in its place");
                    bad.push((record, Some(self.schema.field(key).name().clone()), reason));
                }
            }
            batch = filter_record_batch(&batch, &has_text_key.into())?;
            bad.sort_by_key(|(record, ..)| *record);
        }

        let is_kept = BooleanArray::from(is_kept);
        let mut data = batch.columns().iter().cloned();
        let mut columns = Vec::new();
        for &index in projection {
            columns.extend(match metadata(index) {
                Some(column) => Some(arrow::compute::filter(&self.metadata(column), &is_kept)?),
                None => data.next(),
            });
        }
        let schema = Arc::new(self.schema.project(projection)?);
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        *self.bad.lock() = bad.iter().map(|(record, ..)| *record).collect();
        let bad_row =
            |(record, column, reason)| BadRow { place: self.place(record), column, reason };
        Ok(Decoded {
            batch: RecordBatch::try_new_with_options(schema, columns, &options)?,
            bad_rows: bad.into_iter().map(bad_row).collect(),
        })
    }

    fn locate(&self, rows: &[usize]) -> Vec<Place> {
        among_all(rows, &self.bad.lock()).into_iter().map(|record| self.place(record)).collect()
    }

    fn split(&self) -> u64 {
        split(&self.topic, self.partition)
    }
}
