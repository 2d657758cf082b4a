//! A log entry's bytes: a format version, a checksum and a JSON body.

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::checksum;
use crate::{Error, Result};

/// The newest version of all that partwise stores. Each earlier one has a subset of its fields.
const VERSION: u32 = 2;

/// The way out for state that cannot be read. An older copy of it would make rows be written twice.
pub(super) const START_AFRESH: &str =
    "remove the job's state, and write all of the input again with --mode overwrite";

#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

#[derive(Deserialize)]
struct Envelope<'a> {
    checksum: &'a str,
    #[serde(borrow)]
    body: &'a RawValue,
}

pub(crate) fn seal(body: &impl Serialize) -> Bytes {
    seal_as(VERSION, body)
}

/// For a type that has not changed since `version`, so that earlier releases can still read it.
pub(crate) fn seal_as(version: u32, body: &impl Serialize) -> Bytes {
    let body = serde_json::to_string(body).expect("stored types have only string keys");
    let checksum = checksum(body.as_bytes());
    format!("{{\"version\":{version},\"checksum\":\"{checksum}\",\"body\":{body}}}\n").into()
}

pub(crate) fn open<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let damaged = |why: &dyn std::fmt::Display| {
        Error::corrupt(format!("it is damaged ({why})")).with_help(START_AFRESH)
    };
    let Versioned { version } = serde_json::from_slice(bytes).map_err(|e| damaged(&e))?;
    if !(1..=VERSION).contains(&version) {
        let found =
            format!("it has format version {version}, and this partwise reads 1 to {VERSION}");
        return Err(
            Error::corrupt(found).with_help("use the release that wrote it, or a later one")
        );
    }
    let envelope: Envelope = serde_json::from_slice(bytes).map_err(|e| damaged(&e))?;
    if envelope.checksum != checksum(envelope.body.get().as_bytes()) {
        return Err(damaged(&"its checksum does not match"));
    }
    serde_json::from_str(envelope.body.get()).map_err(|e| damaged(&e))
}
