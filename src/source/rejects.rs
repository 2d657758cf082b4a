//! Rejected rows as JSON Lines, which can be read again.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};

use super::BadRow;

#[derive(Serialize, Deserialize)]
struct Reject<'a> {
    #[serde(default)]
    source: Cow<'a, str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    offset: Option<u64>,
    column: Option<Cow<'a, str>>,
    #[serde(default)]
    reason: Cow<'a, str>,
    raw: Cow<'a, str>,
    /// The exact bytes, where `raw` cannot hold them because they are not UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    raw_base64: Option<String>,
    layout: Option<Cow<'a, serde_json::Value>>,
}

/// Appends a bad row to `out` as one line of JSON: its place, the reason, the row as it was written,
/// and what is needed to read it again.
///
/// [`FileSource`](super::FileSource) reads the rows in a `*.rejected` file of such lines as if they
/// were still in their own files.
pub fn reject_line(row: &BadRow, out: &mut Vec<u8>) {
    let place = &row.place;
    let raw = String::from_utf8_lossy(&place.raw);
    let reject = Reject {
        source: Cow::Borrowed(&place.origin),
        line: (!place.is_offset).then_some(place.line),
        offset: place.is_offset.then_some(place.line),
        column: row.column.as_deref().map(Cow::Borrowed),
        reason: row.reason.message().into(),
        raw_base64: matches!(raw, Cow::Owned(_)).then(|| BASE64_STANDARD.encode(&place.raw)),
        raw,
        layout: place.layout.as_deref().map(Cow::Borrowed),
    };
    serde_json::to_writer(&mut *out, &reject).expect("text and numbers can be written as JSON");
    out.push(b'\n');
}
