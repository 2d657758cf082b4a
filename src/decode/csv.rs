//! The grammar of separated values, a byte at a time. The vector scan must agree with it.
//!
//! A quote opens only at the start of a field; elsewhere it is text. A quoted field that holds a line
//! end but never closes properly is broken: its record stops at that line end, so that one stray
//! quote costs one row.

use std::borrow::Cow;

use memchr::{memchr, memrchr};

/// The bytes that give a file its shape.
#[derive(Debug, Clone, Copy)]
pub(super) struct Dialect {
    pub delimiter: u8,
    pub line_end: u8,
    /// Whether spaces follow each delimiter, and are no part of the next field.
    pub is_padded: bool,
    pub keeps_blank_rows: bool,
}

/// Where a record stops.
#[derive(Debug, Clone, Copy)]
pub(super) struct Record {
    /// The end of its text, before any line end.
    pub end: usize,
    /// The start of the next record.
    pub next: usize,
    pub has_open_quote: bool,
}

enum Quoted {
    /// The field goes on, outside quotes, from here.
    Until(usize),
    /// The record is broken, and stops at this line end or at the end of the input.
    Broken(usize),
}

impl Dialect {
    /// Follows the quoted field that opens at `open`. `None` if that takes more input.
    fn quoted(self, bytes: &[u8], open: usize, is_all: bool) -> Option<Quoted> {
        let line_end = |to| memchr(self.line_end, &bytes[open..to]).map(|at| open + at);
        let mut at = open + 1;
        loop {
            let Some(found) = memchr(b'"', &bytes[at..]) else {
                return is_all
                    .then(|| Quoted::Broken(line_end(bytes.len()).unwrap_or(bytes.len())));
            };
            at += found + 1;
            if bytes.get(at) != Some(&b'"') {
                break;
            }
            at += 1;
        }
        match bytes[at..].iter().find(|&&byte| byte != b' ' || byte == self.delimiter) {
            None => is_all.then_some(Quoted::Until(at)),
            Some(&next) if [self.delimiter, b'\n', b'\r'].contains(&next) => {
                Some(Quoted::Until(at))
            }
            Some(_) => Some(line_end(at).map_or(Quoted::Until(at), Quoted::Broken)),
        }
    }

    /// Reads the record at `start`, and gives `field` the range of each field, with its quotes.
    pub fn record(self, bytes: &[u8], start: usize, mut field: impl FnMut(usize, usize)) -> Record {
        let mut at = start;
        loop {
            let field_start = at;
            while self.is_padded && bytes.get(at) == Some(&b' ') {
                at += 1;
            }
            let mut has_open_quote = false;
            if bytes.get(at) == Some(&b'"') {
                (at, has_open_quote) = match self.quoted(bytes, at, true) {
                    Some(Quoted::Until(at)) => (at, false),
                    Some(Quoted::Broken(at)) => (at, true),
                    None => (bytes.len(), true),
                };
            }
            let is_end = |&byte: &u8| byte == self.delimiter || byte == self.line_end;
            at += bytes[at..].iter().position(is_end).unwrap_or(bytes.len() - at);
            if bytes.get(at) == Some(&self.delimiter) {
                field(field_start, at);
                at += 1;
                continue;
            }
            let end = at - usize::from(at > field_start && bytes[at - 1] == b'\r');
            field(field_start, end);
            return Record { end, next: (at + 1).min(bytes.len()), has_open_quote };
        }
    }

    /// The end of the last record that is certainly whole, or 0. `bytes` starts with a record.
    pub fn last_record_end(self, bytes: &[u8]) -> usize {
        // This runs on one thread, so it reads only the last lines if their quotes allow it.
        let mut limit = bytes.len();
        for _ in 0..2 {
            let Some(line_end) = memrchr(self.line_end, &bytes[..limit]) else { break };
            let (from, has_quotes) = self.outside_quotes(&bytes[..line_end]);
            if !has_quotes {
                return line_end + 1;
            }
            match self.last_record_end_after(bytes, from) {
                0 if from > 0 => limit = from,
                end => return end,
            }
        }
        self.last_record_end_after(bytes, 0)
    }

    /// The last place that is outside quotes whatever came before, and whether there are any quotes.
    ///
    /// An odd number of quotes after ordinary text either closes a field or is text itself.
    fn outside_quotes(self, bytes: &[u8]) -> (usize, bool) {
        let mut limit = bytes.len();
        while let Some(last) = memrchr(b'"', &bytes[..limit]) {
            let count = bytes[..=last].iter().rev().take_while(|&&byte| byte == b'"').count();
            limit = last + 1 - count;
            if count % 2 == 1 && !self.starts_field(bytes, limit) {
                return (last + 1, true);
            }
        }
        (0, limit < bytes.len())
    }

    fn starts_field(self, bytes: &[u8], at: usize) -> bool {
        let mut before = bytes[..at].iter().rev().skip_while(|&&b| self.is_padded && b == b' ');
        before.next().is_none_or(|&byte| byte == self.delimiter || byte == self.line_end)
    }

    fn last_record_end_after(self, bytes: &[u8], mut at: usize) -> usize {
        let mut last = 0;
        loop {
            let quote = memchr(b'"', &bytes[at..]).map_or(bytes.len(), |found| at + found);
            if let Some(found) = memrchr(self.line_end, &bytes[at..quote]) {
                last = at + found + 1;
            }
            if quote == bytes.len() {
                return last;
            }
            at = match self.starts_field(bytes, quote).then(|| self.quoted(bytes, quote, false)) {
                None => quote + 1,
                Some(Some(Quoted::Until(next) | Quoted::Broken(next))) => next,
                Some(None) => return last,
            };
        }
    }

    /// Whether a record has only separators and spaces, as an empty row of a spreadsheet does.
    pub fn is_blank(self, record: &[u8]) -> bool {
        let is_filler = |&byte: &u8| byte == self.delimiter || byte.is_ascii_whitespace();
        !self.keeps_blank_rows && record.iter().all(is_filler)
    }

    /// A field's text, and whether it was quoted. With a stray quote, it stays as it was typed.
    pub fn unquote(self, mut field: &[u8]) -> (Cow<'_, [u8]>, bool) {
        while let (true, [b' ', rest @ ..]) = (self.is_padded, field) {
            field = rest;
        }
        let [b'"', inner @ .., b'"'] = field.trim_ascii_end() else { return (field.into(), false) };
        let (mut text, mut rest) = (Vec::new(), inner);
        while let Some(quote) = memchr(b'"', rest) {
            if rest.get(quote + 1) != Some(&b'"') {
                return (field.into(), false);
            }
            text.reserve(rest.len());
            text.extend_from_slice(&rest[..=quote]);
            rest = &rest[quote + 2..];
        }
        if text.is_empty() {
            return (inner.into(), true);
        }
        text.extend_from_slice(rest);
        (text.into(), true)
    }
}
