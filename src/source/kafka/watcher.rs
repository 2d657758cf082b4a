//! Where each partition ends, asked in the background.
//!
//! A reader cannot tell a quiet partition from one whose records wait behind others' or behind a
//! slow sink. The brokers can.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::Offset;

use super::KafkaShare;
use super::client::{Client, Offsets};
use crate::{Error, Result};

const INTERVAL: Duration = Duration::from_secs(1);
/// Ends older than this say nothing about which partitions are quiet.
const FRESH_FOR: Duration = Duration::from_secs(3);
/// How long a job waits for brokers that have gone, before it fails and restarts.
const LONGEST_OUTAGE: Duration = Duration::from_secs(300);

/// The first and the end offset of each partition of a share.
pub(super) struct OffsetRanges {
    pub starts: Offsets,
    pub ends: Offsets,
}

impl OffsetRanges {
    pub fn of(client: &Client, topic: &str, share: KafkaShare) -> Result<Self> {
        let mut partitions = client.partitions(topic)?;
        partitions.retain(|partition| share.has(*partition));
        let starts = client.offsets_at(topic, &partitions, Offset::Beginning)?;
        let ends = client.offsets_at(topic, &partitions, Offset::End)?;
        if starts.len() < partitions.len() || ends.len() < partitions.len() {
            return Err(Error::unavailable(format!("a partition of {topic} has no leader")));
        }
        Ok(Self { starts, ends })
    }
}

type Observation = (Instant, Result<Vec<OffsetRanges>>);

pub(super) struct TopicWatcher {
    latest: Arc<Mutex<Option<Observation>>>,
    last_answer: Instant,
    is_failing: bool,
    /// Dropping it ends the thread.
    stop: mpsc::Sender<()>,
    thread: std::thread::JoinHandle<()>,
}

impl TopicWatcher {
    pub fn start(client: Client, topics: Vec<String>, share: KafkaShare) -> Result<Self> {
        let latest = Arc::new(Mutex::new(None));
        let (stop, stopped) = mpsc::channel();
        let slot: Weak<_> = Arc::downgrade(&latest);
        let thread = std::thread::Builder::new().name("kafka-watcher".into()).spawn(move || {
            while stopped.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
                let extents =
                    topics.iter().map(|topic| OffsetRanges::of(&client, topic, share)).collect();
                if let Some(slot) = slot.upgrade() {
                    *slot.lock() = Some((Instant::now(), extents));
                }
            }
        })?;
        Ok(Self { latest, last_answer: Instant::now(), is_failing: false, stop, thread })
    }

    /// Returns once the thread's client is gone.
    pub fn close(self) {
        drop(self.stop);
        let _ = self.thread.join();
    }

    /// Each topic's extent, if there is a new answer.
    pub fn news(&mut self) -> Result<Option<Vec<OffsetRanges>>> {
        let Some((at, report)) = self.latest.lock().take() else { return Ok(None) };
        let was_failing = std::mem::replace(&mut self.is_failing, report.is_err());
        match report {
            Ok(extents) => {
                self.last_answer = at;
                Ok(Some(extents))
            }
            // A broker that is starting may deny a topic or a user, so no error is final at once.
            Err(error) if was_failing && at - self.last_answer > LONGEST_OUTAGE => Err(error),
            Err(error) => {
                if !was_failing {
                    tracing::warn!("{}; waiting for the brokers", error.message());
                }
                Ok(None)
            }
        }
    }

    pub fn is_fresh(&self) -> bool {
        self.last_answer.elapsed() < FRESH_FOR
    }
}
