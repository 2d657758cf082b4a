//! What a user says about a Kafka input.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use arrow::compute::kernels::cast_utils::string_to_datetime;
use serde::{Deserialize, Serialize};

use crate::options::{
    Setting, choice, choices, is_plain_name, optional, options, parsed, repeated, switch,
    with_default,
};
use crate::{Error, Result};

options! {
    /// Where and how topics are read.
    pub struct KafkaOptions {
        /// Where a new job starts: earliest, latest, group, or a time like 2027-01-02T03:04:05Z
        kafka_start: KafkaStart = with_default(parsed("WHERE"), "earliest").under("Kafka"),

        /// Stop cleanly at the offsets that were last at the start
        until_end: bool = switch().under("Kafka"),

        /// A librdkafka setting, like security.protocol=SASL_SSL. May be repeated
        kafka_options: Vec<Setting> =
            repeated(parsed("KEY=VALUE")).named("kafka-option").under("Kafka"),

        /// A file of such settings, one a line, which keeps secrets off the command line
        kafka_options_file: Option<PathBuf> = optional(parsed("FILE")).under("Kafka"),

        /// Read the Ith of N shares of the partitions. Give each share a --job of its own
        kafka_share: KafkaShare = with_default(parsed("I/N"), "1/1").under("Kafka"),

        /// What to do when a saved offset is no longer in the topic
        on_offset_gap: OnOffsetGap = with_default(choice("ACTION"), "fail").under("Kafka"),
    }
    setters kafka_setters;
}

impl KafkaOptions {
    /// The file's settings, then the flags', so that the flags win.
    pub(super) fn settings(&self) -> Result<Vec<Setting>> {
        let text = match &self.kafka_options_file {
            None => String::new(),
            Some(file) => std::fs::read_to_string(file).map_err(|error| {
                Error::bad_config(format!("cannot read {}: {error}", file.display()))
            })?,
        };
        let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
        let filed = lines.filter(|line| !line.is_empty() && !line.starts_with('#')).map(|line| {
            let Ok(Setting { key, value }) = line.parse();
            Setting { key, value: value.trim().into() }
        });
        Ok(filed.chain(self.kafka_options.iter().cloned()).collect())
    }
}

/// Where a job that has no offsets yet starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum KafkaStart {
    /// At the oldest record.
    Earliest,
    /// After the newest record.
    Latest,
    /// At the consumer group's offsets, or the oldest record where it has none.
    Group,
    /// At the first record of this time or later, in milliseconds since 1970.
    Time(i64),
}

impl FromStr for KafkaStart {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // As milliseconds, a count of seconds would silently mean January 1970.
        const MOST_SECONDS: i64 = 99_999_999_999;
        let time = match (text.to_lowercase().as_str(), text.parse::<i64>()) {
            ("earliest", _) => return Ok(Self::Earliest),
            ("latest", _) => return Ok(Self::Latest),
            ("group", _) => return Ok(Self::Group),
            (_, Ok(seconds @ 0..=MOST_SECONDS)) => Some(seconds * 1000),
            (_, Ok(milliseconds)) => Some(milliseconds),
            _ => string_to_datetime(&chrono::Utc, text)
                .or_else(|_| string_to_datetime(&chrono::Utc, &format!("{text}:00")))
                .ok()
                .map(|time| time.timestamp_millis()),
        };
        time.filter(|time| *time >= 0).map(Self::Time).ok_or(
            "give earliest, latest, group, a time like 2027-01-02T03:04:05Z, \
             or seconds or milliseconds since 1970",
        )
    }
}

/// One of several processes' share of each topic's partitions. It reads from text like `2/4`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KafkaShare {
    pub(super) number: u16,
    pub(super) of: u16,
}

impl KafkaShare {
    pub(super) fn has(self, partition: i32) -> bool {
        partition % i32::from(self.of) + 1 == i32::from(self.number)
    }
}

impl FromStr for KafkaShare {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let numbers = text.split_once('/').map(|(i, n)| (i.trim().parse(), n.trim().parse()));
        match numbers {
            Some((Ok(number), Ok(of))) if (1..=of).contains(&number) => Ok(Self { number, of }),
            _ => Err("shares count from 1: three processes take 1/3, 2/3 and 3/3"),
        }
    }
}

impl fmt::Display for KafkaShare {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.number, self.of)
    }
}

choices! {
    /// What to do when a saved offset has expired, is past a partition's end, or is of an earlier topic.
    pub enum OnOffsetGap {
        /// Stop, and name the gap
        Fail = "fail",
        /// Name the gap, and go on from the oldest record that is there
        Skip = "skip",
    }
}

/// The brokers, and the topics in order, of `kafka://HOST:PORT[,HOST:PORT]/TOPIC[,TOPIC]`.
pub(super) fn parse_url(url: &str) -> Result<(String, Vec<String>)> {
    // Neither message shows the URL, because a password may be in it.
    if url.contains('@') {
        return Err(Error::bad_config("a kafka:// URL takes no user or password")
            .with_help("give sasl.username and sasl.password with --kafka-option"));
    }
    let rest = url.split_once("://").map_or("", |(_, rest)| rest);
    let (brokers, topics) = rest.trim_end_matches('/').split_once('/').unwrap_or((rest, ""));
    let mut topics: Vec<String> = topics.split(',').map(|topic| topic.trim().into()).collect();
    topics.sort();
    topics.dedup();
    if brokers.is_empty() || !topics.iter().all(|topic| is_plain_name(topic)) {
        return Err(Error::bad_config("the kafka:// URL does not name brokers and topics")
            .with_help("write it as kafka://HOST:PORT[,HOST:PORT]/TOPIC[,TOPIC]"));
    }
    Ok((brokers.into(), topics))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_start_time_may_be_spelt_in_many_ways() {
        for text in [
            "2027-01-02",
            "2027-01-02 00:00",
            "2027-01-02T01:00:00+01:00",
            "1798848000",
            "1798848000000",
        ] {
            assert_eq!(text.parse(), Ok(KafkaStart::Time(1_798_848_000_000)), "{text}");
        }
        assert!("-1".parse::<KafkaStart>().is_err());
    }

    #[test]
    fn each_partition_is_in_exactly_one_share() {
        let shares = ["1/3", "2/3", "3/3"].map(|text| text.parse::<KafkaShare>().unwrap());
        assert!((0..10).all(|p| shares.iter().filter(|share| share.has(p)).count() == 1));
        assert!(["0/3", "4/3", "3"].iter().all(|text| text.parse::<KafkaShare>().is_err()));
    }

    #[test]
    fn a_url_lists_brokers_and_topics_and_a_bad_one_is_not_shown() {
        let (brokers, topics) = parse_url("kafka://a:1,b:2/y,x,y/").unwrap();
        assert_eq!((brokers.as_str(), topics), ("a:1,b:2", vec!["x".to_owned(), "y".into()]));
        for url in ["kafka://me:hunter2@a:1/t", "kafka://a:1/t?password=hunter2", "kafka://a:1"] {
            assert!(!parse_url(url).unwrap_err().to_string().contains("hunter2"));
        }
    }
}
