//! A new Kafka topic, and ways to fill it.

use std::time::{Duration, Instant};

use rdkafka::admin::{AdminClient, AdminOptions, NewPartitions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::{BaseRecord, DefaultProducerContext, Producer, ThreadedProducer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use super::{block_on, unique};

pub const BROKER: &str = "127.0.0.1:19092";
pub const WAIT: Duration = Duration::from_secs(90);

pub type Sender = ThreadedProducer<DefaultProducerContext>;

fn config(settings: &[(&str, &str)]) -> ClientConfig {
    let mut config = ClientConfig::new();
    for (key, value) in [("bootstrap.servers", BROKER)].iter().chain(settings) {
        config.set(*key, *value);
    }
    config
}

fn admin() -> AdminClient<DefaultClientContext> {
    config(&[]).create().unwrap()
}

pub fn sender(settings: &[(&str, &str)]) -> Sender {
    config(settings).set("enable.idempotence", "true").create().unwrap()
}

pub struct Topic {
    pub name: String,
    pub url: String,
    pub sender: Sender,
}

impl Topic {
    pub fn new(partitions: i32) -> Self {
        Self::with(&unique("topic"), partitions, &[])
    }

    pub fn with(name: &str, partitions: i32, settings: &[(&str, &str)]) -> Self {
        let mut topic = NewTopic::new(name, partitions, TopicReplication::Fixed(1));
        topic.config = settings.into();
        let options = AdminOptions::new().operation_timeout(Some(WAIT));
        let create = || block_on(admin().create_topics([&topic], &options)).unwrap().remove(0);
        // A topic that was deleted keeps its name for a moment.
        let deadline = Instant::now() + WAIT;
        while let Err(refusal) = create() {
            assert!(Instant::now() < deadline, "{refusal:?}");
            std::thread::sleep(Duration::from_millis(200));
        }
        Self { name: name.into(), url: format!("kafka://{BROKER}/{name}"), sender: sender(&[]) }
    }

    pub fn record<'a>(&'a self, partition: i32) -> BaseRecord<'a, [u8], str> {
        BaseRecord::to(&self.name).partition(partition)
    }

    pub fn send_record(&self, record: BaseRecord<[u8], str>) {
        self.sender.send(record).unwrap();
        self.flush();
    }

    pub fn send(&self, partition: i32, values: impl IntoIterator<Item = impl AsRef<str>>) {
        for value in values {
            self.sender.send(self.record(partition).payload(value.as_ref())).unwrap();
        }
        self.flush();
    }

    /// Sends `{"id":N}` for each number.
    pub fn send_ids(&self, partition: i32, ids: impl IntoIterator<Item = u32>) {
        self.send(partition, ids.into_iter().map(|id| format!("{{\"id\":{id}}}")));
    }

    /// The producer's own `flush` sleeps for long stretches.
    pub fn flush(&self) {
        let deadline = Instant::now() + WAIT;
        while self.sender.in_flight_count() > 0 {
            assert!(Instant::now() < deadline, "the broker takes no records");
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    pub fn grow_to(&mut self, partitions: usize) {
        let options = AdminOptions::new().operation_timeout(Some(WAIT));
        let more = NewPartitions::new(&self.name, partitions);
        block_on(admin().create_partitions([&more], &options)).unwrap().remove(0).unwrap();
        self.sender = sender(&[]);
    }

    pub fn recreate(self) -> Self {
        let options = AdminOptions::new().operation_timeout(Some(WAIT));
        block_on(admin().delete_topics(&[&self.name], &options)).unwrap().remove(0).unwrap();
        Self::with(&self.name, 1, &[])
    }

    pub fn expire_before(&self, offset: i64) {
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(&self.name, 0, Offset::Offset(offset)).unwrap();
        block_on(admin().delete_records(&list, &AdminOptions::new())).unwrap();
    }

    /// Where a consumer group stands in the first partition.
    pub fn offset_of(&self, group: &str) -> Offset {
        let consumer: BaseConsumer = config(&[("group.id", group)]).create().unwrap();
        let mut list = TopicPartitionList::new();
        list.add_partition(&self.name, 0);
        consumer.committed_offsets(list, WAIT).unwrap().elements()[0].offset()
    }
}
