//! Reading the partitions of one topic.
//!
//! Each topic has a consumer of its own, because `rdkafka` does not say which topic an error or the
//! end of a partition belongs to.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::sync::Arc;
use std::time::Duration;

use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{Message, Offset};

use super::chunk::FetchedRecords;
use super::client::{self, Client, Offsets, is_outage};
use super::watcher::OffsetRanges;
use crate::{Error, Result};

/// About how much is taken from librdkafka in one go, and so the size of a chunk.
const FETCH_BYTES: usize = 1 << 20;
/// What a record counts for besides its value and its key.
const RECORD_BYTES: usize = 32;
const SEEK_TIMEOUT: Duration = Duration::from_secs(10);
const REPLACED: &str = "the topic was created again or truncated, or this is another cluster";

pub(super) struct TopicPartition {
    /// The offset after the last record that was handed out.
    pub next: i64,
    /// Where the partition ended when the brokers were last asked, or where to stop.
    pub end: i64,
    /// Its high watermark, which lies past `end` while a transaction is open.
    high: i64,
    /// Both before the first fetch.
    first_end: i64,
    first_high: i64,
    /// Whether a broker that had all of that has been asked again for the records before `first_end`.
    has_asked_again: bool,
    /// What has been fetched and not handed out, and the offset after it.
    pub records: FetchedRecords,
    fetched: i64,
}

impl TopicPartition {
    pub fn is_behind(&self) -> bool {
        self.next < self.end.max(self.fetched)
    }

    /// Whether it has records that have not been read, also ones that are not committed yet.
    pub fn holds_watermark(&self) -> bool {
        self.is_behind() || self.next < self.high
    }

    pub fn is_waiting(&self) -> bool {
        self.next < self.fetched
    }

    /// Hands out what has been fetched.
    pub fn take(&mut self) -> FetchedRecords {
        self.next = self.fetched;
        std::mem::take(&mut self.records)
    }
}

pub(super) struct Topic {
    pub name: Arc<str>,
    pub partitions: BTreeMap<i32, TopicPartition>,
    /// Whether the last fetch left records in librdkafka's queue.
    pub has_more: bool,
    until_end: bool,
    client: Client,
    c_name: CString,
}

impl Topic {
    pub fn new(name: &str, client: Client, until_end: bool) -> Self {
        let (c_name, partitions) = (CString::new(name).unwrap_or_default(), BTreeMap::new());
        Self { name: name.into(), partitions, has_more: false, until_end, client, c_name }
    }

    /// Notes new ends, and starts to read the partitions that are new, at `starts`.
    pub fn extend(&mut self, starts: &Offsets, ends: &Offsets, highs: &Offsets) -> Result<()> {
        let mut added = Vec::new();
        for ((&id, &next), &end) in starts.iter().zip(ends.values()) {
            let high = highs.get(&id).copied().unwrap_or(end);
            let partition = self.partitions.entry(id).or_insert_with(|| {
                if !self.until_end || next < end {
                    added.push((id, Offset::Offset(next)));
                }
                TopicPartition {
                    next,
                    end,
                    high,
                    first_end: end,
                    first_high: high,
                    has_asked_again: false,
                    records: FetchedRecords::default(),
                    fetched: next,
                }
            });
            partition.end = end;
        }
        if added.is_empty() {
            return Ok(());
        }
        let assigned = client::list(&self.name, added)
            .and_then(|list| self.client.consumer.incremental_assign(&list));
        assigned.map_err(|error| self.client.explain(&self.name, &error))
    }

    /// Whether a partition ends earlier than it did.
    pub fn has_shrunk(&self, ends: &Offsets) -> bool {
        self.partitions.iter().any(|(id, p)| ends.get(id).is_some_and(|&end| end < p.end))
    }

    /// Takes what librdkafka has, and waits only if that is nothing. False if an offset has gone.
    pub fn fetch(&mut self, mut wait: Duration) -> Result<bool> {
        let consumer = &self.client.consumer;
        let high_watermark = |id| self.client.fetched_high_watermark(&self.c_name, id);
        let mut bytes = 0;
        while bytes < FETCH_BYTES {
            let record = match consumer.poll(std::mem::take(&mut wait)) {
                None => break,
                Some(Ok(record)) => record,
                Some(Err(KafkaError::PartitionEOF(id))) => {
                    // Compaction may have left no record just before the end. But a follower that
                    // lags ends early too, and may have caught up since this event. So the gap is
                    // believed only of a broker that was up to date before it was asked.
                    if let Some(partition) = self.partitions.get_mut(&id)
                        && partition.fetched < partition.first_end
                        && high_watermark(id) >= Some(partition.first_high)
                    {
                        if std::mem::replace(&mut partition.has_asked_again, true) {
                            partition.fetched = partition.first_end;
                        } else {
                            let again = consumer.seek(
                                &self.name,
                                id,
                                Offset::Offset(partition.fetched),
                                SEEK_TIMEOUT,
                            );
                            again.map_err(|error| self.client.explain(&self.name, &error))?;
                        }
                    }
                    continue;
                }
                Some(Err(KafkaError::MessageConsumption(code))) if is_outage(code) => continue,
                Some(Err(KafkaError::MessageConsumption(Code::AutoOffsetReset))) => {
                    return Ok(false);
                }
                Some(Err(error)) => return Err(self.client.explain(&self.name, &error)),
            };
            bytes += RECORD_BYTES + record.payload_len() + record.key_len();
            let Some(partition) = self.partitions.get_mut(&record.partition()) else { continue };
            if self.until_end && record.offset() >= partition.end {
                partition.fetched = partition.fetched.max(partition.end);
            } else if record.offset() >= partition.fetched {
                partition.records.push(&record);
                partition.fetched = record.offset() + 1;
            }
        }
        self.has_more = bytes >= FETCH_BYTES;
        for (id, partition) in self.partitions.iter_mut().filter(|_| !self.until_end) {
            partition.high = high_watermark(*id).unwrap_or(partition.high);
        }
        if !self.has_more && self.partitions.values().any(|p| p.fetched < p.end) {
            self.pass_markers();
        }
        Ok(true)
    }

    /// Transactions' markers take offsets but are never delivered. The consumer's position has them.
    fn pass_markers(&mut self) {
        let position = self.client.consumer.position().and_then(|list| client::offsets_in(&list));
        for (id, offset) in position.unwrap_or_default() {
            if let Some(partition) = self.partitions.get_mut(&id) {
                partition.fetched = partition.fetched.max(offset.min(partition.end));
            }
        }
    }
}

/// The error for a saved offset that the partition does not have, if that is so.
pub(super) fn gap(
    topic: &str,
    (partition, next): (i32, i64),
    extent: &OffsetRanges,
    is_same: &BTreeMap<i32, bool>,
) -> Option<Error> {
    // A partition that cannot be checked is as good as the others.
    let is_same = is_same.get(&partition).copied().unwrap_or_else(|| is_same.values().all(|&s| s));
    let problem = match (extent.starts.get(&partition), extent.ends.get(&partition)) {
        (Some(&start), _) if next < start => {
            format!("offsets {next} to {} expired or were deleted before they were read", start - 1)
        }
        (_, Some(&end)) if next > end => {
            format!("the saved offset {next} is past the end, {end}; {REPLACED}")
        }
        (_, None) => format!("the job has read it up to offset {next}, but it no longer exists"),
        (Some(&start), _) if next > start && !is_same => {
            format!("the records before offset {next} are not those that were read; {REPLACED}")
        }
        _ => return None,
    };
    Some(
        Error::conflict(format!("topic {topic} partition {partition}: {problem}"))
            .with_help("run once with --on-offset-gap skip to go on from the oldest record there"),
    )
}
