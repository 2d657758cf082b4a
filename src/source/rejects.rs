//! Rejected rows as JSON Lines, which can be read again.

use std::borrow::Cow;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};

use super::BadRow;
use super::raw_chunk::Part;
use crate::decode::{Block, InputOptions, Layout};
use crate::{Error, Result};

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

/// The rows that a block of reject lines holds, each with its own place and layout.
pub(super) fn rejected_rows(lines: &Block, options: &InputOptions) -> Result<Vec<Part>> {
    let (mut parts, mut last_layout) = (Vec::<Part>::new(), None);
    for span in &lines.spans {
        let text = &lines.buffer.bytes()[span.start..span.end];
        for (number, line) in (span.line..).zip(text.split(|&byte| byte == b'\n')) {
            if line.trim_ascii().is_empty() {
                continue;
            }
            let damaged = |why: &dyn std::fmt::Display| {
                let place = format!("{} line {number}", span.origin);
                Error::bad_input(format!("{place}: this is not a rejected row: {why}"))
            };
            let reject: Reject = serde_json::from_slice(line).map_err(|e| damaged(&e))?;
            let exact = reject.raw_base64.map(|text| BASE64_STANDARD.decode(text));
            // If `raw` is no longer what those bytes look like, someone has fixed it.
            let exact = (exact.transpose().map_err(|e| damaged(&e))?)
                .filter(|bytes| String::from_utf8_lossy(bytes) == reject.raw);
            let transcoded =
                exact.as_deref().zip(options.encoding).and_then(|(bytes, encoding)| {
                    encoding.decode_without_bom_handling_and_without_replacement(bytes)
                });
            let raw = transcoded.as_deref().map(str::as_bytes).or(exact.as_deref());
            let layout = reject.layout.map(Cow::into_owned).unwrap_or(serde_json::json!({}));
            if last_layout.as_ref() != Some(&layout) {
                let mut read = Layout::deserialize(&layout).map_err(|e| damaged(&e))?;
                if !read.is_valid() {
                    return Err(damaged(&"its layout is impossible"));
                }
                read.messages = true;
                let read = Arc::new(read.with_options(options));
                parts.push(Part { block: Block::default(), layout: read });
                last_layout = Some(layout);
            }
            let line = reject.line.or(reject.offset).unwrap_or(number);
            if let Some(part) = parts.last_mut() {
                part.block.push(raw.unwrap_or(reject.raw.as_bytes()), reject.source.into(), line);
            }
        }
    }
    Ok(parts)
}
