//! librdkafka: its settings, its errors, and the questions that we ask of brokers.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::bindings::rd_kafka_get_watermark_offsets;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::{ClientConfig, ClientContext, Offset, TopicPartitionList};

use crate::options::{Setting, is_plain_name};
use crate::{Error, Result};

/// An offset for each of some partitions of one topic.
pub(super) type Offsets = BTreeMap<i32, i64>;

/// The cause of an error for a topic that the brokers do not know.
#[derive(Debug, thiserror::Error)]
#[error("there is no such topic")]
pub(super) struct NoSuchTopic;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

const DEFAULTS: [(&str, &str); 5] = [
    ("client.id", "partwise"),
    ("isolation.level", "read_committed"),
    // The library's own values hold 64 MB, and rest a whole second each time that is full.
    ("queued.max.messages.kbytes", "16384"),
    ("fetch.queue.backoff.ms", "5"),
    ("reconnect.backoff.max.ms", "2000"),
];

/// What exactly-once rests on.
const FIXED: [(&str, &str); 4] = [
    ("auto.offset.reset", "error"),
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("enable.partition.eof", "true"),
];

/// How to reach a cluster. It is not `Debug`, because it holds secrets.
pub(super) struct Cluster {
    pub brokers: String,
    config: ClientConfig,
    secrets: Vec<String>,
}

impl Cluster {
    pub fn new(brokers: String, job: &str, settings: &[Setting]) -> Result<Arc<Self>> {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &brokers).set("group.id", format!("partwise-{job}"));
        for (key, value) in DEFAULTS.into_iter().chain(FIXED) {
            config.set(key, value);
        }
        for setting in settings {
            check(setting)?;
            config.set(&setting.key, &setting.value);
        }
        let is_secret = |key: &str| {
            ["password", "secret", "passphrase", ".pem", ".config"].iter().any(|w| key.contains(w))
        };
        let secrets = settings.iter().filter(|s| is_secret(&s.key) && !s.value.is_empty());
        Ok(Arc::new(Self { brokers, config, secrets: secrets.map(|s| s.value.clone()).collect() }))
    }

    pub fn group(&self) -> &str {
        self.config.get("group.id").unwrap_or_default()
    }

    /// A new client. It connects when it is first asked something.
    pub fn client(self: &Arc<Self>) -> Result<Client> {
        self.client_of(&self.config)
    }

    /// A client for which a partition ends at its high watermark, past any open transaction.
    pub fn uncommitted_client(self: &Arc<Self>) -> Result<Client> {
        self.client_of(self.config.clone().set("isolation.level", "read_uncommitted"))
    }

    fn client_of(self: &Arc<Self>, config: &ClientConfig) -> Result<Client> {
        match config.create_with_context(Context::default()) {
            Ok(consumer) => Ok(Client { consumer, cluster: self.clone() }),
            Err(error) => Err(Error::bad_config(self.hide_secrets(error.to_string()))
                .with_help("check the values given with --kafka-option")),
        }
    }

    fn hide_secrets(&self, text: String) -> String {
        self.secrets.iter().fold(text, |text, secret| text.replace(secret, "***"))
    }
}

/// Refuses a setting without showing its value, which librdkafka's own refusal would.
fn check(Setting { key, value }: &Setting) -> Result<()> {
    if !is_plain_name(key) {
        return Err(Error::bad_config("a Kafka option is not of the form KEY=VALUE"));
    }
    let name = key.trim_start_matches("topic.");
    if FIXED.iter().any(|(fixed, to)| name == *fixed && !value.eq_ignore_ascii_case(to)) {
        return Err(Error::bad_config(format!("the Kafka option {key} cannot be changed"))
            .with_help("offsets are kept in the checkpoint; see --kafka-start, --on-offset-gap"));
    }
    let reason = match ClientConfig::new().set(key, value).create_native_config() {
        Ok(_) => return Ok(()),
        Err(KafkaError::ClientConfig(_, reason, ..)) if !reason.contains(value.trim()) => reason,
        Err(_) => "librdkafka does not know it, or does not take this value".into(),
    };
    Err(Error::bad_config(format!("the Kafka option {key}: {reason}"))
        .with_help("the options are those of librdkafka, not of the Java client"))
}

/// Keeps what librdkafka says aside from its error codes.
#[derive(Default)]
pub(super) struct Context {
    last_error: Mutex<Option<(Code, String)>>,
}

impl ClientContext for Context {
    fn log(&self, _: rdkafka::config::RDKafkaLogLevel, _: &str, _: &str) {}

    fn error(&self, error: KafkaError, reason: &str) {
        match error.rdkafka_error_code() {
            // These only follow from something else, which says more.
            None | Some(Code::PartitionEOF | Code::AllBrokersDown) => {}
            Some(code) => *self.last_error.lock() = Some((code, reason.into())),
        }
    }
}

impl ConsumerContext for Context {}

pub(super) struct Client {
    pub consumer: BaseConsumer<Context>,
    cluster: Arc<Cluster>,
}

impl Client {
    /// Waits for a first answer, but not for long where the settings are plainly wrong.
    pub fn reach(&self, topic: &str) -> Result<()> {
        let ask = |seconds| self.partitions_within(topic, Duration::from_secs(seconds)).map(drop);
        let again =
            |error: Error, seconds| if error.is_transient() { ask(seconds) } else { Err(error) };
        ask(1).or_else(|error| again(error, 3)).or_else(|error| again(error, 6))
    }

    pub fn partitions(&self, topic: &str) -> Result<Vec<i32>> {
        self.partitions_within(topic, REQUEST_TIMEOUT)
    }

    fn partitions_within(&self, topic: &str, timeout: Duration) -> Result<Vec<i32>> {
        let metadata = self.answer(topic, self.consumer.fetch_metadata(Some(topic), timeout))?;
        let mut partitions = Vec::new();
        for found in metadata.topics() {
            if let Some(code) = found.error() {
                return Err(self.explain(topic, &KafkaError::MetadataFetch(code.into())));
            }
            partitions.extend(found.partitions().iter().map(|partition| partition.id()));
        }
        Ok(partitions)
    }

    /// The offsets at the beginning, at the end or at a time. No record that late gives no offset.
    pub fn offsets_at(&self, topic: &str, partitions: &[i32], at: Offset) -> Result<Offsets> {
        self.offsets(topic, partitions, at, |list| {
            self.consumer.offsets_for_times(list, REQUEST_TIMEOUT)
        })
    }

    /// A partition's high watermark, as the broker that it is read from gave it with the last fetch.
    #[allow(unsafe_code)]
    pub fn fetched_high_watermark(&self, topic: &CStr, partition: i32) -> Option<i64> {
        let (client, mut low, mut high) = (self.consumer.client().native_ptr(), -1, -1);
        // SAFETY: the client lives as long as `self`, and the call keeps none of the pointers.
        unsafe {
            rd_kafka_get_watermark_offsets(client, topic.as_ptr(), partition, &mut low, &mut high)
        };
        (high >= 0).then_some(high)
    }

    /// The offsets that the consumer group has.
    pub fn group_offsets(&self, topic: &str, partitions: &[i32]) -> Result<Offsets> {
        self.offsets(topic, partitions, Offset::Invalid, |list| {
            self.consumer.committed_offsets(list, REQUEST_TIMEOUT)
        })
    }

    /// Gives the consumer group these offsets.
    pub fn commit(&self, topic: &str, offsets: &Offsets) -> Result<()> {
        let offsets = list(topic, offsets.iter().map(|(id, at)| (*id, Offset::Offset(*at))));
        self.answer(topic, offsets.and_then(|list| self.consumer.commit(&list, CommitMode::Sync)))
    }

    fn offsets(
        &self,
        topic: &str,
        partitions: &[i32],
        at: Offset,
        ask: impl FnOnce(TopicPartitionList) -> KafkaResult<TopicPartitionList>,
    ) -> Result<Offsets> {
        if partitions.is_empty() {
            return Ok(Offsets::new());
        }
        let found = list(topic, partitions.iter().map(|partition| (*partition, at))).and_then(ask);
        self.answer(topic, found.and_then(|found| offsets_in(&found)))
    }

    /// Only for a client that reads no records: it empties the queue to learn the latest error.
    fn answer<T>(&self, topic: &str, result: KafkaResult<T>) -> Result<T> {
        // With no time at all, a poll would return at the first log event.
        let wait = Duration::from_millis(if result.is_ok() { 1 } else { 20 });
        while self.consumer.poll(wait).is_some() {}
        if result.is_ok() {
            self.consumer.context().last_error.lock().take();
        }
        result.map_err(|error| self.explain(topic, &error))
    }

    pub fn explain(&self, topic: &str, error: &KafkaError) -> Error {
        let code = error.rdkafka_error_code().unwrap_or(Code::Unknown);
        let is_vague = matches!(code, Code::BrokerTransportFailure | Code::OperationTimedOut);
        let (code, reason) = match self.consumer.context().last_error.lock().clone() {
            Some(last) if is_vague || last.0 == code => last,
            _ => (code, code.to_string()),
        };
        let reason = self.cluster.hide_secrets(reason);
        let error = match code {
            Code::UnknownTopicOrPartition | Code::UnknownTopic | Code::InvalidTopic => {
                Error::wrap(crate::ErrorKind::BadConfig, NoSuchTopic)
                    .with_help("check its name, or create it")
            }
            Code::Authentication | Code::SaslAuthenticationFailed | Code::SSL => Error::bad_config(
                reason,
            )
            .with_help("check security.protocol and the sasl.* and ssl.* values of --kafka-option"),
            Code::TopicAuthorizationFailed | Code::GroupAuthorizationFailed => {
                Error::bad_config(reason)
                    .with_help("the user needs Describe and Read on the topic and on the group")
            }
            _ => Error::unavailable(reason).with_help(
                "check the address and security.protocol, and that the brokers are up; \
                 the same command goes on where this one stopped",
            ),
        };
        error.context(format_args!("kafka://{}/{topic}", self.cluster.brokers))
    }
}

impl Drop for Client {
    /// `rdkafka` would do the same, but in waits of a tenth of a second.
    fn drop(&mut self) {
        if self.consumer.close_queue().is_ok() {
            while !self.consumer.closed() {
                self.consumer.poll(Duration::from_millis(2));
            }
        }
    }
}

/// Whether librdkafka goes on trying by itself. The watcher reports an outage that lasts.
pub(super) fn is_outage(code: Code) -> bool {
    use Code::*;
    matches!(
        code,
        BrokerTransportFailure
            | AllBrokersDown
            | Resolve
            | OperationTimedOut
            | RequestTimedOut
            | SSL
            | Authentication
            | NotLeaderForPartition
            | LeaderNotAvailable
            | UnknownTopicOrPartition
            | UnknownTopic
            | UnknownPartition
            | NotCoordinator
            | CoordinatorNotAvailable
            | GroupAuthorizationFailed
    )
}

pub(super) fn list(
    topic: &str,
    offsets: impl IntoIterator<Item = (i32, Offset)>,
) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (partition, offset) in offsets {
        list.add_partition(topic, partition).set_offset(offset)?;
    }
    Ok(list)
}

pub(super) fn offsets_in(list: &TopicPartitionList) -> KafkaResult<Offsets> {
    let mut offsets = Offsets::new();
    for element in list.elements() {
        element.error()?;
        if let Offset::Offset(offset) = element.offset() {
            offsets.insert(element.partition(), offset);
        }
    }
    Ok(offsets)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refused_setting_never_shows_its_value() {
        for text in [
            "hunter2",
            "sasl.password: hunter2=",
            "sasl.pasword=hunter2",
            "security.protocol=hunter2",
            "sasl.jaas.config=password=\"hunter2\";",
            "auto.offset.reset=hunter2",
        ] {
            let error = check(&text.parse().unwrap()).unwrap_err();
            assert!(!error.to_string().contains("hunter2"), "{error}");
        }
    }
}
