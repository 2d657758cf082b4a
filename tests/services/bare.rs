//! The clients that `measure.py` compares partwise with, and its producer.
//!
//! ```text
//! fill TOPIC COUNT CODEC [SETTING=VALUE...]   creates a topic, and sends JSON events
//! drain TOPIC COUNT [SETTING=VALUE...]        reads records and discards them
//! upload PREFIX FILE...                       puts files into MinIO
//! ```

use std::error::Error;
use std::fmt::Write;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectStoreExt;
use object_store::aws::AmazonS3Builder;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const PARTITIONS: i32 = 4;
const WAIT: Duration = Duration::from_secs(60);

fn config() -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", "127.0.0.1:19092");
    config
}

fn pairs<'a>(settings: &[&'a str]) -> impl Iterator<Item = (&'a str, &'a str)> {
    settings.iter().filter_map(|setting| setting.split_once('='))
}

async fn fill(topic: &str, count: u64, codec: &str, settings: &[&str]) -> Result {
    let mut new = NewTopic::new(topic, PARTITIONS, TopicReplication::Fixed(1));
    new.config = pairs(settings).collect();
    let admin: AdminClient<_> = config().create()?;
    admin.create_topics([&new], &AdminOptions::new().operation_timeout(Some(WAIT))).await?;

    let producer: BaseProducer = config().set("compression.codec", codec).create()?;
    let (mut random, mut value) = (fastrand::Rng::with_seed(1), String::new());
    for id in 0..count {
        value.clear();
        let (second, user, cents) = (id / 2000, random.u32(..1_000_000), random.u32(..50_000));
        write!(
            value,
            r#"{{"id":{id},"time":"2027-01-02T{:02}:{:02}:{:02}Z","user":{user},"country":"C{}","#,
            second / 3600 % 24,
            second / 60 % 60,
            second % 60,
            user % 40,
        )?;
        let (euros, cents, page) = (cents / 100, cents % 100, random.u32(..5000));
        write!(value, r#""page":"/items/{page}","amount":{euros}.{cents:02}}}"#)?;
        let partition = (id / 1000 % PARTITIONS as u64) as i32;
        let mut record = BaseRecord::<(), _>::to(topic).partition(partition).payload(&value);
        while let Err((error, unsent)) = producer.send(record) {
            if error != KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull) {
                return Err(error.into());
            }
            producer.poll(Duration::from_millis(10));
            record = unsent;
        }
    }
    Ok(producer.flush(WAIT)?)
}

fn drain(topic: &str, count: u64, settings: &[&str]) -> Result {
    let mut config = config();
    config.set("group.id", "bare").set("enable.auto.commit", "false");
    for (key, value) in pairs(settings) {
        config.set(key, value);
    }
    let consumer: BaseConsumer = config.create()?;
    let mut partitions = TopicPartitionList::new();
    partitions.add_partition_range(topic, 0, PARTITIONS - 1);
    partitions.set_all_offsets(Offset::Offset(0))?;
    // Without this, assigning can wait for a timer.
    consumer.fetch_metadata(Some(topic), WAIT)?;
    consumer.assign(&partitions)?;
    for _ in 0..count {
        consumer.poll(WAIT).ok_or("the topic has too few records")??;
    }
    // Closing is no part of reading.
    std::process::exit(0)
}

async fn upload(prefix: &str, files: &[&str]) -> Result {
    let store = &AmazonS3Builder::new()
        .with_endpoint("http://127.0.0.1:19000")
        .with_allow_http(true)
        .with_access_key_id("testkey")
        .with_secret_access_key("testsecret")
        .with_bucket_name("test")
        .build()?;
    let put = |(number, file)| async move {
        let content = tokio::fs::read(file).await?;
        store.put(&format!("{prefix}/{number}").into(), content.into()).await?;
        Ok(())
    };
    stream::iter(files.iter().enumerate()).map(put).buffer_unordered(32).try_collect().await
}

#[tokio::main]
async fn main() -> Result {
    let words: Vec<String> = std::env::args().skip(1).collect();
    match &words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["fill", topic, count, codec, rest @ ..] => fill(topic, count.parse()?, codec, rest).await,
        ["drain", topic, count, rest @ ..] => drain(topic, count.parse()?, rest),
        ["upload", prefix, files @ ..] => upload(prefix, files).await,
        // A plain `cargo bench` comes here.
        _ => {
            println!("run tests/services/measure.py");
            Ok(())
        }
    }
}
