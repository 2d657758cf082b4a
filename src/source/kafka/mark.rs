//! Tells whether saved offsets are of the topic that has the name now.
//!
//! A topic that was created again, or a partition that was cut back, may since have grown past a saved
//! offset. So the last record that was read is remembered, and looked up again at the start.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{Message, Offset};
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use super::client::{self, Client, is_outage};
use super::watcher::OffsetRanges;
use crate::Result;

/// How long the brokers may take over one partition.
const PATIENCE: Duration = Duration::from_secs(30);

/// What a record is known by.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct RecordMark {
    offset: i64,
    hash: u64,
}

/// The last record that was read of each partition.
pub(super) type RecordMarks = BTreeMap<i32, RecordMark>;

impl RecordMark {
    pub fn new(offset: i64, timestamp: Option<i64>, value: &[u8]) -> Self {
        Self { offset, hash: XxHash3_64::oneshot_with_seed(timestamp.unwrap_or(0) as u64, value) }
    }
}

/// For each partition that has a record at its mark's offset, whether it is the same record.
pub(super) fn compare(
    client: &Client,
    topic: &str,
    marks: &RecordMarks,
    extent: &OffsetRanges,
) -> Result<BTreeMap<i32, bool>> {
    let failed = |error| client.explain(topic, &error);
    let list = |marks: &RecordMarks| {
        client::list(topic, marks.iter().map(|(id, mark)| (*id, Offset::Offset(mark.offset))))
    };
    let (mut asked, mut found) = (marks.clone(), BTreeMap::new());
    asked.retain(|id, mark| {
        let range = extent.starts.get(id).zip(extent.ends.get(id));
        range.is_some_and(|(&start, &end)| (start..end).contains(&mark.offset))
    });
    let consumer = &client.consumer;
    list(&asked).and_then(|list| consumer.incremental_assign(&list)).map_err(failed)?;
    let mut deadline = Instant::now() + PATIENCE;
    while !asked.is_empty() {
        let Some(left) = deadline.checked_duration_since(Instant::now()) else {
            return Err(failed(KafkaError::MessageConsumption(Code::OperationTimedOut)));
        };
        let Some(event) = consumer.poll(left) else { continue };
        let (id, first) = match event {
            Ok(record) => {
                let (time, value) = (record.timestamp().to_millis(), record.payload());
                (
                    record.partition(),
                    Some(RecordMark::new(record.offset(), time, value.unwrap_or(&[]))),
                )
            }
            Err(KafkaError::PartitionEOF(id)) => (id, None),
            // librdkafka goes on trying, and reading needs no consumer group.
            Err(KafkaError::MessageConsumption(code)) if is_outage(code) => continue,
            Err(error) => return Err(failed(error)),
        };
        let Some(mark) = asked.remove(&id) else { continue };
        deadline = Instant::now() + PATIENCE;
        // Compaction may have taken the record.
        found.extend(first.filter(|first| first.offset == mark.offset).map(|f| (id, f == mark)));
        let done = list(&RecordMarks::from([(id, mark)]));
        done.and_then(|list| consumer.incremental_unassign(&list)).map_err(failed)?;
    }
    Ok(found)
}
