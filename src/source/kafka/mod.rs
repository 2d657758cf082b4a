//! Kafka topics as an input.
