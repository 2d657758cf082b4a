//! A log entry's bytes: a format version, a checksum and a JSON body.

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::checksum;
use crate::{Error, Result};

/// The version of all that partwise stores: entries, side files and committables.
const VERSION: u32 = 1;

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
    let body = serde_json::to_string(body).expect("stored types have only string keys");
    let checksum = checksum(body.as_bytes());
    format!("{{\"version\":{VERSION},\"checksum\":\"{checksum}\",\"body\":{body}}}\n").into()
}

pub(crate) fn open<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let damaged = |why: &dyn std::fmt::Display| {
        Error::corrupt(format!("it is damaged ({why})")).with_help(
            "restore it from a copy, or remove the job's state and run with --mode overwrite",
        )
    };
    let Versioned { version } = serde_json::from_slice(bytes).map_err(|e| damaged(&e))?;
    if version != VERSION {
        let found = format!("it has format version {version}, and this partwise reads {VERSION}");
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
