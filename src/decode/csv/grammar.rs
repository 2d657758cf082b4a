//! The grammar of separated values, a byte at a time. The vector scan must agree with it.
//!
//! A quote opens only at the start of a field; elsewhere it is text. A quoted field that holds a line
//! end but never closes properly is broken: its record stops at that line end, so that one stray
//! quote costs one row.
//!
//! An escape protects a quote or another escape, and before anything else it is text. In a dialect
//! with no quotes, it protects delimiters and line ends.

use std::borrow::Cow;

use memchr::{memchr, memchr2, memrchr};

use crate::decode::text;

/// The bytes that give a file its shape.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Dialect {
    pub delimiter: u8,
    pub line_end: u8,
    pub quote: Option<u8>,
    pub escape: Option<u8>,
    /// Starts a line that is no record.
    pub comment: Option<u8>,
    /// Whether spaces follow each delimiter, and are no part of the next field.
    pub is_padded: bool,
    pub keeps_blank_rows: bool,
}

/// Where a record stops.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Record {
    /// The end of its text, before any line end.
    pub end: usize,
    /// The start of the next record.
    pub next: usize,
    pub has_open_quote: bool,
    /// Whether more input could not change where it stops.
    pub is_whole: bool,
}

enum Quoted {
    /// The field goes on, outside quotes, from here.
    Until(usize),
    /// The record is broken, and stops at this line end or at the end of the input.
    Broken(usize),
}

impl Dialect {
    /// The quote or, if there is none, a byte that starts no field.
    pub fn quote_or_line_end(self) -> u8 {
        self.quote.unwrap_or(self.line_end)
    }

    /// Follows the quoted field that opens at `open`. `None` if that takes more input.
    fn quoted(self, bytes: &[u8], open: usize, is_all: bool) -> Option<Quoted> {
        let line_end = |to| memchr(self.line_end, &bytes[open..to]).map(|at| open + at);
        let (quote, mut at) = (bytes[open], open + 1);
        loop {
            let Some(found) = memchr2(quote, self.escape.unwrap_or(quote), &bytes[at..]) else {
                return is_all
                    .then(|| Quoted::Broken(line_end(bytes.len()).unwrap_or(bytes.len())));
            };
            let special = bytes[at + found];
            at += found + 1;
            if bytes.get(at).is_some_and(|&next| next == quote || next == special) {
                at += 1;
            } else if special == quote {
                break;
            }
        }
        match bytes[at..].iter().find(|&&byte| byte != b' ' || byte == self.delimiter) {
            None => is_all.then_some(Quoted::Until(at)),
            Some(&next) if [self.delimiter, b'\n', b'\r'].contains(&next) => {
                Some(Quoted::Until(at))
            }
            Some(_) => Some(line_end(at).map_or(Quoted::Until(at), Quoted::Broken)),
        }
    }

    /// The delimiter or line end that ends the unquoted text at `at`, or the end of the input.
    fn field_end(self, bytes: &[u8], mut at: usize) -> usize {
        let escape = self.escape.filter(|_| self.quote.is_none()).unwrap_or(self.delimiter);
        let is_special =
            |&byte: &u8| byte == self.delimiter || byte == self.line_end || byte == escape;
        loop {
            at += bytes[at..].iter().position(is_special).unwrap_or(bytes.len() - at);
            if at == bytes.len() || bytes[at] == self.delimiter || bytes[at] == self.line_end {
                return at;
            }
            at = bytes.len().min(at + 2);
        }
    }

    /// Reads the record at `start`, and gives `field` the range of each field, with its quotes.
    pub fn record(self, bytes: &[u8], start: usize, mut field: impl FnMut(usize, usize)) -> Record {
        if self.is_comment(&bytes[start..]) {
            let (end, next) = text::line(bytes, start, self.line_end);
            return Record {
                end,
                next,
                has_open_quote: false,
                is_whole: bytes[next - 1] == self.line_end,
            };
        }
        let (mut at, mut is_whole) = (start, true);
        loop {
            let field_start = at;
            while self.is_padded && bytes.get(at) == Some(&b' ') {
                at += 1;
            }
            let mut has_open_quote = false;
            if at < bytes.len() && Some(bytes[at]) == self.quote {
                let certain = self.quoted(bytes, at, false);
                is_whole &= certain.is_some();
                (at, has_open_quote) = match certain.or_else(|| self.quoted(bytes, at, true)) {
                    Some(Quoted::Until(at)) => (at, false),
                    Some(Quoted::Broken(at)) => (at, true),
                    None => (bytes.len(), true),
                };
            }
            at = self.field_end(bytes, at);
            if bytes.get(at) == Some(&self.delimiter) {
                field(field_start, at);
                at += 1;
                continue;
            }
            let end = at - usize::from(at > field_start && bytes[at - 1] == b'\r');
            field(field_start, end);
            let is_whole = is_whole && at < bytes.len();
            return Record { end, next: (at + 1).min(bytes.len()), has_open_quote, is_whole };
        }
    }

    /// The end of the last record that is certainly whole, or 0. `bytes` starts with a record.
    pub fn last_record_end(self, bytes: &[u8]) -> usize {
        let has = |special: Option<u8>| special.is_some_and(|byte| memchr(byte, bytes).is_some());
        if has(self.escape) || (has(self.comment) && has(self.quote)) {
            // What a quote means then shows only from the start of its record.
            let mut at = 0;
            while let Record { next, is_whole: true, .. } = self.record(bytes, at, |_, _| {}) {
                at = next;
            }
            return at;
        }
        if self.quote.is_none() {
            return text::whole_lines(bytes, self.line_end);
        }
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
        let (quote, mut limit) = (self.quote_or_line_end(), bytes.len());
        while let Some(last) = memrchr(quote, &bytes[..limit]) {
            let count = bytes[..=last].iter().rev().take_while(|&&byte| byte == quote).count();
            limit = last + 1 - count;
            if count % 2 == 1 && !self.starts_field(bytes, limit) {
                return (last + 1, true);
            }
        }
        (0, limit < bytes.len())
    }

    pub fn starts_field(self, bytes: &[u8], at: usize) -> bool {
        let mut before = bytes[..at].iter().rev().skip_while(|&&b| self.is_padded && b == b' ');
        before.next().is_none_or(|&byte| byte == self.delimiter || byte == self.line_end)
    }

    fn last_record_end_after(self, bytes: &[u8], mut at: usize) -> usize {
        let mut last = 0;
        loop {
            let quote = memchr(self.quote_or_line_end(), &bytes[at..])
                .map_or(bytes.len(), |found| at + found);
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

    fn is_comment(self, record: &[u8]) -> bool {
        self.comment.is_some_and(|comment| record.first() == Some(&comment))
    }

    /// Whether a record is a comment, or has only separators and spaces, as an empty row of a
    /// spreadsheet does.
    pub fn is_blank(self, record: &[u8]) -> bool {
        let is_filler = |&byte: &u8| byte == self.delimiter || byte.is_ascii_whitespace();
        self.is_comment(record) || (!self.keeps_blank_rows && record.iter().all(is_filler))
    }

    fn unpadded(self, mut field: &[u8]) -> &[u8] {
        while let (true, [b' ', rest @ ..]) = (self.is_padded, field) {
            field = rest;
        }
        field
    }

    pub fn starts_with_quote(self, field: &[u8]) -> bool {
        self.quote.is_some_and(|quote| self.unpadded(field).first() == Some(&quote))
    }

    /// Whether a quoted field has a stray quote that a backslash may have been meant to escape.
    pub fn is_broken_by_backslash(self, field: &[u8]) -> bool {
        self.escape.is_none()
            && self.starts_with_quote(field)
            && field.windows(2).any(|pair| pair == [b'\\', self.quote_or_line_end()])
            && !self.unquote(field).1
    }

    /// A field's text, and whether it was quoted. With a stray quote, it stays as it was typed.
    pub fn unquote(self, field: &[u8]) -> (Cow<'_, [u8]>, bool) {
        let field = self.unpadded(field);
        let Some(quote) = self.quote else { return (self.unescape_unquoted(field), false) };
        match field.trim_ascii_end() {
            [first, inner @ .., last] if *first == quote && *last == quote => {
                self.unescape(inner, quote).map_or((field.into(), false), |text| (text, true))
            }
            // Writers differ on whether they escape a backslash outside quotes. One that escapes a
            // quote there does.
            _ if self.escape.is_some_and(|e| field.windows(2).any(|pair| pair == [e, quote])) => {
                (self.unescape(field, quote).unwrap_or(field.into()), false)
            }
            _ => (field.into(), false),
        }
    }

    /// `None` if a quote is neither doubled nor escaped.
    fn unescape(self, inner: &[u8], quote: u8) -> Option<Cow<'_, [u8]>> {
        let (mut text, mut rest) = (Vec::new(), inner);
        while let Some(at) = memchr2(quote, self.escape.unwrap_or(quote), rest) {
            text.reserve(rest.len());
            text.extend_from_slice(&rest[..at]);
            let (byte, length) = match (rest[at], rest.get(at + 1)) {
                (special, Some(&next)) if next == quote || next == special => (next, 2),
                (special, Some(_)) if special != quote => (special, 1),
                _ => return None,
            };
            text.push(byte);
            rest = &rest[at + length..];
        }
        if text.is_empty() {
            return Some(inner.into());
        }
        text.extend_from_slice(rest);
        Some(text.into())
    }

    /// Text as Hive, MySQL and PostgreSQL write it without quotes. `\N` stays, as it may mean null.
    fn unescape_unquoted(self, field: &[u8]) -> Cow<'_, [u8]> {
        let Some(escape) = self.escape.filter(|escape| field.contains(escape)) else {
            return field.into();
        };
        let (mut text, mut bytes) = (Vec::with_capacity(field.len()), field.iter().copied());
        while let Some(byte) = bytes.next() {
            match if byte == escape { bytes.next() } else { None } {
                None => text.push(byte),
                Some(b'n') => text.push(b'\n'),
                Some(b'r') => text.push(b'\r'),
                Some(b't') => text.push(b'\t'),
                Some(other) if other.is_ascii_alphanumeric() => text.extend([byte, other]),
                Some(other) => text.push(other),
            }
        }
        text.into()
    }
}
