//! The grammar of JSON: where values start and end, and what strings hold.

use std::borrow::Cow;

use super::brackets::closing_bracket;
use crate::decode::values::number::{matches, word};

/// How deep values may nest.
pub(crate) const MAX_DEPTH: usize = 128;

/// What is wrong with the text.
pub(crate) type Flaw = &'static str;

pub(crate) const TOO_DEEP: Flaw = "it is nested deeper than the limit of 128 levels";
pub(crate) const MORE_FOLLOWS: Flaw = "more follows its closing }";
const CUT_SHORT: Flaw = "it ends too soon";

/// A place in some JSON text, which is followed by padding.
#[derive(Clone, Copy)]
pub(crate) struct Cursor<'a> {
    pub bytes: &'a [u8],
    pub at: usize,
    pub end: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(bytes: &'a [u8], (at, end): (usize, usize)) -> Self {
        Self { bytes, at, end }
    }

    /// The next byte that is not white space, or 0 at the end.
    #[inline(always)]
    pub fn peek(&mut self) -> u8 {
        while self.at < self.end {
            match self.bytes[self.at] {
                byte if byte > b' ' || !byte.is_ascii_whitespace() => return byte,
                _ => self.at += 1,
            }
        }
        0
    }

    #[inline(always)]
    fn take(&mut self, byte: u8) -> bool {
        if self.peek() != byte {
            return false;
        }
        self.at += 1;
        true
    }

    /// Passes the string that opens here. Returns whether it has escapes.
    #[inline(always)]
    fn string(&mut self) -> Result<bool, Flaw> {
        let (mut at, mut has_escapes) = (self.at + 1, false);
        while at < self.end {
            let (low, high) = (word(self.bytes, at), word(self.bytes, at + 8));
            let stops = |word| u128::from(matches(word, b'"') | matches(word, b'\\'));
            let length = ((stops(low) | stops(high) << 64).trailing_zeros() / 8) as usize;
            at += length;
            if length == 16 {
                let rest = &self.bytes[at.min(self.end)..self.end];
                at += memchr::memchr2(b'"', b'\\', rest).unwrap_or(rest.len());
            }
            if at < self.end && self.bytes[at] == b'"' {
                self.at = at + 1;
                return Ok(has_escapes);
            }
            has_escapes = true;
            at += 2;
        }
        Err(CUT_SHORT)
    }

    #[inline(always)]
    fn digits(&mut self) -> bool {
        let start = self.at;
        loop {
            let values = word(self.bytes, self.at) ^ 0x3030_3030_3030_3030;
            let others = values.wrapping_add(0x7676_7676_7676_7676) | values;
            let count = ((others & 0x8080_8080_8080_8080).trailing_zeros() / 8) as usize;
            self.at += count;
            if count < 8 || self.at >= self.end {
                self.at = self.at.min(self.end);
                return self.at > start;
            }
        }
    }

    #[inline(always)]
    fn number_or_word(&mut self) -> Result<(), Flaw> {
        let next_is = |this: &mut Self, a: u8, b: u8| {
            let is_next = this.at < this.end && [a, b].contains(&this.bytes[this.at]);
            is_next.then(|| this.at += 1).is_some()
        };
        let start = self.at;
        next_is(self, b'-', b'-');
        if self.digits() {
            let is_whole = (!next_is(self, b'.', b'.') || self.digits())
                && (!next_is(self, b'e', b'E') || {
                    next_is(self, b'+', b'-');
                    self.digits()
                });
            return if is_whole { Ok(()) } else { Err("a number is malformed") };
        }
        // Python writes the last three.
        let words: [&[u8]; 6] = [b"null", b"true", b"false", b"NaN", b"Infinity", b"-Infinity"];
        let rest = &self.bytes[start..self.end];
        let found = words.iter().find(|word| rest.starts_with(word));
        self.at = start
            + found.ok_or(if rest.is_empty() { CUT_SHORT } else { "expected a value" })?.len();
        Ok(())
    }

    /// Passes a value that is inside `depth` others, and returns its range.
    #[inline(always)]
    pub fn value(&mut self, depth: usize) -> Result<(usize, usize), Flaw> {
        let first = self.peek();
        let start = self.at;
        match first {
            b'"' => drop(self.string()?),
            b'{' | b'[' => self.at = self.nested(depth + 1)?,
            _ => self.number_or_word()?,
        }
        Ok((start, self.at))
    }

    /// As [`value`](Self::value). If the caller `will_enter` an object or an array, and so check
    /// it, only its end is looked for.
    #[inline(always)]
    pub fn value_to_enter(
        &mut self,
        depth: usize,
        will_enter: bool,
    ) -> Result<(usize, usize), Flaw> {
        if will_enter
            && matches!(self.peek(), b'{' | b'[')
            && let Some(end) = closing_bracket(self.bytes, (self.at, self.end), MAX_DEPTH - depth)
        {
            return Ok((std::mem::replace(&mut self.at, end), end));
        }
        self.value(depth)
    }

    fn nested(mut self, depth: usize) -> Result<usize, Flaw> {
        if depth > MAX_DEPTH {
            return Err(TOO_DEEP);
        }
        if self.peek() == b'[' {
            self.items(|this| this.value(depth).map(drop))?;
        } else {
            self.members(|this| {
                this.key()?;
                this.value(depth).map(drop)
            })?;
        }
        Ok(self.at)
    }

    /// Passes a key and its colon, and returns the key's range, with its quotes.
    #[inline(always)]
    pub fn key(&mut self) -> Result<(usize, usize), Flaw> {
        if self.peek() != b'"' {
            return Err("expected a key in double quotes");
        }
        let start = self.at;
        self.string()?;
        let end = self.at;
        if self.take(b':') { Ok((start, end)) } else { Err("expected a colon after a key") }
    }

    /// Passes the object that opens here. `member` must pass one key and its value.
    #[inline(always)]
    pub fn members(
        &mut self,
        member: impl FnMut(&mut Self) -> Result<(), Flaw>,
    ) -> Result<(), Flaw> {
        self.sequence(b'}', member)
    }

    /// Passes the array that opens here. `item` must pass one value.
    #[inline(always)]
    pub fn items(&mut self, item: impl FnMut(&mut Self) -> Result<(), Flaw>) -> Result<(), Flaw> {
        self.sequence(b']', item)
    }

    #[inline(always)]
    fn sequence(
        &mut self,
        close: u8,
        mut each: impl FnMut(&mut Self) -> Result<(), Flaw>,
    ) -> Result<(), Flaw> {
        self.at += 1;
        if self.take(close) {
            return Ok(());
        }
        loop {
            each(self)?;
            match self.peek() {
                b',' => self.at += 1,
                byte if byte == close => {
                    self.at += 1;
                    return Ok(());
                }
                _ if self.at == self.end => return Err(CUT_SHORT),
                _ => return Err("expected a comma or a closing bracket"),
            }
        }
    }

    /// Passes a whole record: one object, and nothing after it.
    #[inline(always)]
    pub fn record(
        &mut self,
        member: impl FnMut(&mut Self) -> Result<(), Flaw>,
    ) -> Result<(), Flaw> {
        match self.peek() {
            b'{' => self.members(member)?,
            b'[' => return Err("it is an array"),
            _ => return Err("it does not start with {"),
        }
        self.peek();
        if self.at == self.end { Ok(()) } else { Err(MORE_FOLLOWS) }
    }
}

/// What is wrong with a record, at any depth.
pub(crate) fn flaw(bytes: &[u8], record: (usize, usize)) -> Option<Flaw> {
    Cursor::new(bytes, record).record(|this| this.key().and_then(|_| this.value(1)).map(drop)).err()
}

/// The text of a string, given with its quotes. `None` if an escape means nothing.
pub(crate) fn unescape(string: &[u8]) -> Option<Cow<'_, [u8]>> {
    let inner = &string[1..string.len() - 1];
    if memchr::memchr(b'\\', inner).is_none() {
        return Some(inner.into());
    }
    serde_json::from_slice::<String>(string).ok().map(|text| text.into_bytes().into())
}
