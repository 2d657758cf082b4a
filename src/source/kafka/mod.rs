//! Kafka topics as an input.
//!
//! Partitions are assigned, never subscribed to: the checkpoint says where to read, and the
//! consumer group is only told.

mod builder;
mod chunk;
mod client;
mod group;
mod mark;
mod options;
mod topic;
mod watcher;

use std::collections::BTreeMap;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use arrow::datatypes::{Schema, SchemaRef};
use rdkafka::Offset;
use serde::{Deserialize, Serialize};

pub use self::builder::KafkaSourceBuilder;
use self::chunk::{KafkaChunk, Metadata};
use self::client::{Client, Cluster, NoSuchTopic, Offsets};
use self::group::ConsumerGroup;
use self::mark::RecordMarks;
pub use self::options::{KafkaOptions, KafkaShare, KafkaStart, OnOffsetGap};
use self::topic::Topic;
use self::watcher::{OffsetRanges, TopicWatcher};
use super::{Backlog, Next, Progress, Source};
use crate::checkpoint::{Share, State};
use crate::decode::{InputOptions, MessageDecoder, message_decoder};
use crate::{Error, Result};

const POSITION: &str = "kafka";
const COLUMNS: &str = "kafka.columns";
/// How long one of several quiet topics is waited on before the next has its turn.
const TURN: Duration = Duration::from_millis(20);
/// How long closing waits for the consumer group to take the last offsets.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);

/// The saved position. It keeps the topics that a run does not name, for when one does again.
#[derive(Serialize, Deserialize)]
struct Position {
    share: KafkaShare,
    /// The next offset to read, by topic and partition.
    offsets: BTreeMap<String, Offsets>,
    #[serde(default)]
    marks: BTreeMap<String, RecordMarks>,
}

impl Position {
    fn new(share: KafkaShare) -> Self {
        Self { share, offsets: BTreeMap::new(), marks: BTreeMap::new() }
    }

    fn read(state: &State) -> Result<Option<Self>> {
        let read = state.get(POSITION).map(|bytes| serde_json::from_slice(bytes)).transpose();
        read.map_err(|error| Error::corrupt(format!("the saved Kafka offsets: {error}")))
    }
}

/// Reads topics' committed records, whose values are JSON, CSV or text.
///
/// After the values' columns come `_topic`, `_partition`, `_offset`, `_timestamp`, `_key` and
/// `_key_bytes`.
pub struct KafkaSource {
    cluster: Arc<Cluster>,
    names: Vec<String>,
    input: InputOptions,
    options: KafkaOptions,
    decoder: Arc<dyn MessageDecoder>,
    schema: SchemaRef,
    position: Position,
    /// What another kind of source has saved for the same job.
    foreign: State,
    topics: Vec<Topic>,
    watcher: Option<TopicWatcher>,
    group: Option<ConsumerGroup>,
    /// The topic that is being handed out.
    turn: usize,
    /// Whether the last fetch found records.
    is_flowing: bool,
    bytes_read: u64,
    skipped: u64,
}

impl KafkaSource {
    /// The topics of `kafka://HOST:PORT[,HOST:PORT]/TOPIC[,TOPIC]`. It does not connect yet.
    ///
    /// Offsets are reported to the consumer group `partwise-<job_name>`, unless `group.id` is set.
    pub fn new(
        url: &str,
        job_name: &str,
        input: InputOptions,
        options: KafkaOptions,
    ) -> Result<Self> {
        let (brokers, names) = options::parse_url(url)?;
        Ok(Self {
            cluster: Cluster::new(brokers, job_name, &options.settings()?)?,
            names,
            decoder: message_decoder(&input, None)?,
            schema: Arc::new(Schema::empty()),
            position: Position::new(options.kafka_share),
            foreign: State::new(),
            input,
            options,
            topics: Vec::new(),
            watcher: None,
            group: None,
            turn: 0,
            is_flowing: false,
            bytes_read: 0,
            skipped: 0,
        })
    }

    /// Where a job with no position starts. A partition that is left out starts at its beginning.
    fn first_offsets(
        &self,
        client: &Client,
        topic: &str,
        extent: &OffsetRanges,
    ) -> Result<Offsets> {
        let partitions = Vec::from_iter(extent.ends.keys().copied());
        match self.options.kafka_start {
            KafkaStart::Earliest => Ok(Offsets::new()),
            KafkaStart::Latest => Ok(extent.ends.clone()),
            KafkaStart::Group => client.group_offsets(topic, &partitions),
            KafkaStart::Time(time) => {
                let found = client.offsets_at(topic, &partitions, Offset::Offset(time))?;
                let start = |id, end| found.get(&id).map_or(end, |&at| at.min(end));
                Ok(extent.ends.iter().map(|(&id, &end)| (id, start(id, end))).collect())
            }
        }
    }

    fn open_topic(&mut self, client: &Client, name: &str, is_new: bool) -> Result<Topic> {
        let extent = OffsetRanges::of(client, name, self.options.kafka_share)?;
        let known = match is_new {
            true => self.first_offsets(client, name, &extent)?,
            false => self.position.offsets.get(name).cloned().unwrap_or_default(),
        };
        let mut starts = extent.starts.clone();
        let marks = self.position.marks.entry(name.into()).or_default();
        let is_same = mark::compare(client, name, marks, &extent)?;
        for (partition, next) in known {
            let gap = topic::gap(name, (partition, next), &extent, &is_same);
            match (gap, self.options.on_offset_gap) {
                (None, _) => drop(starts.insert(partition, next)),
                (Some(gap), OnOffsetGap::Skip) => {
                    tracing::warn!("{}", gap.message());
                    marks.remove(&partition);
                }
                (Some(gap), OnOffsetGap::Fail) => return Err(gap),
            }
        }
        let mut topic = Topic::new(name, self.cluster.client()?, self.options.until_end);
        let partitions = Vec::from_iter(extent.ends.keys().copied());
        let highs =
            self.cluster.uncommitted_client()?.offsets_at(name, &partitions, Offset::End)?;
        topic.extend(&starts, &extent.ends, &highs)?;
        Ok(topic)
    }

    /// Hands out what one partition has fetched, or first the columns that it brings.
    fn hand_out(&mut self) -> Result<Option<Next>> {
        let Some(topic) = self.topics.get_mut(self.turn) else { return Ok(None) };
        for (&id, partition) in topic.partitions.iter_mut().filter(|(_, p)| p.is_waiting()) {
            let values = &partition.records.values;
            if !values.is_empty() {
                let place = format_args!("topic {} partition {id}", topic.name);
                let mut has_changed = false;
                if let Some(next) = self.decoder.learn(values).map_err(|e| e.context(place))? {
                    has_changed =
                        next.schema().fields().len() > self.decoder.schema().fields().len();
                    self.decoder = next;
                }
                if has_changed || self.schema.fields().is_empty() {
                    self.schema = Metadata::append_to(&self.decoder.schema());
                    return Ok(Some(Next::Schema(self.schema.clone())));
                }
            }
            let records = partition.take();
            self.bytes_read += records.values.byte_len() as u64;
            self.skipped += records.skipped;
            if let Some(last) = records.last() {
                self.position.marks.entry(topic.name.to_string()).or_default().insert(id, last);
                return Ok(Some(Next::Chunk(Box::new(KafkaChunk {
                    topic: topic.name.clone(),
                    partition: id,
                    records,
                    decoder: self.decoder.clone(),
                    schema: self.schema.clone(),
                    bad: Default::default(),
                }))));
            }
        }
        Ok(None)
    }

    /// Gives each topic a turn, until one has records.
    fn fetch(&mut self, wait: Duration) -> Result<Option<Next>> {
        let count = self.topics.len();
        for step in 1..=count {
            self.turn = (self.turn + 1) % count;
            let wait = match count {
                1 => wait,
                _ if step == count => wait.min(TURN),
                _ => Duration::ZERO,
            };
            let topic = &mut self.topics[self.turn];
            if !topic.fetch(wait)? {
                return Err(lost_offset(topic));
            }
            if let Some(next) = self.hand_out()? {
                return Ok(Some(next));
            }
        }
        Ok(None)
    }

    fn partitions(&self) -> impl Iterator<Item = (&Topic, i32, &topic::TopicPartition)> {
        self.topics.iter().flat_map(|t| t.partitions.iter().map(move |(id, p)| (t, *id, p)))
    }

    /// Whether a partition that has reached its known end can be taken for quiet. It cannot when
    /// the brokers are silent, or when more has come since they answered than one fetch holds.
    fn knows_ends(&self) -> bool {
        let is_overtaken = self.partitions().any(|(t, _, p)| t.has_more && p.next > p.end);
        self.options.until_end
            || self.watcher.as_ref().is_some_and(TopicWatcher::is_fresh) && !is_overtaken
    }

    fn is_caught_up(&self) -> bool {
        self.knows_ends() && !self.partitions().any(|(.., partition)| partition.is_behind())
    }

    /// Waits for the clients to end, but not for as long as they take when the brokers are gone.
    fn close(&mut self) {
        let (watcher, topics) = (self.watcher.take(), std::mem::take(&mut self.topics));
        let group = self.group.take();
        if !topics.is_empty() {
            let (closing, closed) = mpsc::channel::<()>();
            let _ = std::thread::Builder::new().spawn(move || {
                drop(topics);
                // A client that is still at work when the process exits can crash it.
                if let Some(watcher) = watcher {
                    watcher.close();
                }
                if let Some(group) = group {
                    group.close();
                }
                drop(closing);
            });
            let _ = closed.recv_timeout(CLOSE_TIMEOUT);
        }
    }
}

/// Makes the job open the source again, which names the gap or skips it.
fn lost_offset(topic: &Topic) -> Error {
    Error::unavailable(format!("topic {} no longer has the offset to read", topic.name))
}

impl Source for KafkaSource {
    fn open(&mut self, saved: &State) -> Result<SchemaRef> {
        self.close();
        let share = self.options.kafka_share;
        let position = Position::read(saved)?;
        self.foreign = super::without_keys(saved, POSITION);
        let is_new = position.is_none();
        self.position = position.unwrap_or(Position::new(share));
        if self.position.share != share {
            let problem = format!("this job reads share {}, not {share}", self.position.share);
            return Err(Error::conflict(problem).with_help(
                "give each share a --job of its own; to split anew, stop them all and start \
                 new jobs with --kafka-start group and the same group.id",
            ));
        }
        self.decoder = message_decoder(&self.input, saved.get(COLUMNS).map(|c| &c[..]))?;
        let data = self.decoder.schema();
        self.schema = if data.fields().is_empty() { data } else { Metadata::append_to(&data) };
        (self.bytes_read, self.skipped) = (0, 0);

        let client = self.cluster.client()?;
        let names = self.names.clone();
        let topics = names.iter().map(|name| {
            let topic = client.reach(name).and_then(|()| self.open_topic(&client, name, is_new));
            // A broker that is starting denies its topics for a moment, and this one was there.
            let was_read = self.position.offsets.contains_key(name);
            topic.map_err(|error| match was_read && error.cause::<NoSuchTopic>().is_some() {
                true => Error::unavailable(error.message()),
                false => error,
            })
        });
        self.topics = topics.collect::<Result<_>>()?;
        self.watcher = Some(TopicWatcher::start(client, names, share)?);
        self.group = Some(ConsumerGroup::start(self.cluster.client()?, self.names.clone())?);
        Ok(self.schema.clone())
    }

    fn poll(&mut self, wait: Duration) -> Result<Next> {
        if let Some(watcher) = &mut self.watcher
            && let Some(extents) = watcher.news()?.filter(|_| !self.options.until_end)
        {
            for (topic, extent) in self.topics.iter_mut().zip(extents) {
                if topic.has_shrunk(&extent.ends) {
                    return Err(lost_offset(topic));
                }
                topic.extend(&extent.starts, &extent.ends, &extent.ends)?;
            }
        }
        if let Some(next) = self.hand_out()? {
            return Ok(next);
        }
        if self.options.until_end && self.is_caught_up() {
            return Ok(Next::Stop);
        }
        // A steady stream never leaves a whole wait empty, so catching up is said before waiting.
        let was_flowing = std::mem::take(&mut self.is_flowing);
        let next = self.fetch(if was_flowing { Duration::ZERO } else { wait })?;
        self.is_flowing = next.is_some();
        Ok(next.unwrap_or_else(|| match (self.is_caught_up(), self.options.until_end) {
            (false, _) => Next::Pending,
            (true, false) => Next::CaughtUp,
            (true, true) => Next::Stop,
        }))
    }

    fn position(&mut self) -> Result<State> {
        for topic in &self.topics {
            let offsets = topic.partitions.iter().map(|(id, partition)| (*id, partition.next));
            self.position.offsets.insert(topic.name.to_string(), offsets.collect());
        }
        let position = serde_json::to_vec(&self.position).expect("names and numbers serialise");
        let mut state = self.foreign.clone();
        state.extend([(POSITION.into(), position.into()), (COLUMNS.into(), self.decoder.save())]);
        Ok(state)
    }

    fn share(&self) -> Option<Share> {
        let KafkaShare { number, of } = self.options.kafka_share;
        (of > 1).then(|| Share { input: self.names.join(","), number, of })
    }

    fn metadata_columns(&self) -> Vec<String> {
        let data = self.decoder.schema();
        Metadata::ALL.iter().map(|column| column.field(&data).name().clone()).collect()
    }

    fn event_time_column(&self) -> Option<String> {
        Some(Metadata::Timestamp.field(&self.decoder.schema()).name().clone())
    }

    fn backlog(&self) -> Backlog {
        let knows_ends = self.knows_ends();
        let behind = self.partitions().filter(|(.., p)| p.holds_watermark() || !knows_ends);
        Backlog { splits: behind.map(|(topic, id, _)| chunk::split(&topic.name, id)).collect() }
    }

    fn progress(&self) -> Progress {
        let lag = self.partitions().map(|(.., p)| u64::try_from(p.end - p.next).unwrap_or(0));
        let input = |(topic, id, partition): (&Topic, i32, &topic::TopicPartition)| {
            format!("topic {} partition {id} from offset {}", topic.name, partition.next)
        };
        Progress {
            bytes_read: self.bytes_read,
            bytes_total: None,
            lag: Some(lag.sum()),
            skipped: self.skipped,
            // Only a dry run asks for these, and it reads nothing.
            inputs: self.partitions().take_while(|_| self.bytes_read == 0).map(input).collect(),
        }
    }

    fn describe(&self) -> Vec<String> {
        let mut lines = self.decoder.describe();
        lines.push(format!("consumer group: {}", self.cluster.group()));
        lines
    }

    fn committed(&mut self, position: &State) {
        if let (Some(group), Ok(Some(position))) = (&self.group, Position::read(position)) {
            group.tell(position.offsets);
        }
    }
}

impl Drop for KafkaSource {
    fn drop(&mut self) {
        self.close();
    }
}
