//! Works out a file's layout from its first lines.

use super::block::count_lines;
use super::json::Framing;
use super::layout::Layout;
use super::{InputFormat, InputOptions, csv, text};
use crate::Result;

/// The start of a file, understood.
#[derive(Debug, Clone)]
pub(crate) struct Head {
    pub layout: Layout,
    /// The bytes before the first row: byte order mark, titles and header.
    pub length: usize,
    /// How many fields the first rows of CSV have.
    pub width: usize,
    /// What was assumed that the user should hear of.
    pub notices: Vec<String>,
}

/// The cause of an error that is about one of a file's first lines.
#[derive(Debug, thiserror::Error)]
#[error("line {0} of the file cannot be read")]
pub(crate) struct AtLine(pub u64);

/// Reads the start of a file. `None` if `bytes` is too little to tell or, being all, holds nothing.
pub(crate) fn sniff(
    bytes: &[u8],
    is_all: bool,
    format: Option<InputFormat>,
    options: &InputOptions,
) -> Result<Option<Head>> {
    let mut start = if bytes.starts_with(b"\xef\xbb\xbf") { 3 } else { 0 };
    let is_mac = match memchr::memchr2(b'\r', b'\n', bytes).map(|at| &bytes[at..]) {
        Some([b'\r', ..]) if !is_all && bytes.ends_with(b"\r") && !bytes.contains(&b'\n') => {
            count_lines(bytes, b'\r') > 1
        }
        Some(rest @ [b'\r', ..]) => rest.iter().find(|&&byte| byte != b'\r') != Some(&b'\n'),
        _ => false,
    };
    let line_end = if is_mac { b'\r' } else { b'\n' };
    for _ in 0..options.skip_rows.unwrap_or(0) {
        let Some(at) = memchr::memchr(line_end, &bytes[start..]) else { return Ok(None) };
        start += at + 1;
    }
    let (content, keeps_blank_rows) = (bytes[start..].trim_ascii_start(), options.is_own_part);
    if start == bytes.len()
        || (content.is_empty() && format != Some(InputFormat::Text) && !keeps_blank_rows)
    {
        return Ok(None);
    }
    let format =
        format.unwrap_or(if is_json(content) { InputFormat::Json } else { InputFormat::Csv });
    let is_escape_open = format == InputFormat::Csv && !options.is_own_part;
    let layout = Layout {
        line_end: line_end.into(),
        keeps_blank_rows,
        is_escape_open,
        ..Layout::new(format)
    };
    let layout = layout.with_options(options);
    let mut head = Head { layout, length: start, width: 0, notices: Vec::new() };
    let lines = if is_all { bytes } else { &bytes[..text::whole_lines(bytes, line_end)] };
    match format {
        InputFormat::Json => {
            let Some(framing) = Framing::of(content, is_all, line_end) else { return Ok(None) };
            head.layout.framing = framing;
        }
        _ if lines.len() <= start => return Ok(None),
        InputFormat::Text => head.layout.columns = vec![text::column(options)?],
        _ if !csv::sniff(lines, is_all, options, &mut head)? => return Ok(None),
        _ => {}
    }
    Ok(Some(head))
}

/// Whether text starts as an object with a key does, or as an array of objects.
fn is_json(content: &[u8]) -> bool {
    let mut marks = content.iter().copied().filter(|byte| !byte.is_ascii_whitespace());
    matches!(
        [marks.next(), marks.next(), marks.next()],
        [Some(b'{'), Some(b'"'), _]
            | [Some(b'['), Some(b'{'), Some(b'"')]
            | [Some(b'['), Some(b']'), None]
    )
}
