//! As much of Thrift's binary protocol as the metastore needs.
//!
//! Values are untyped trees, so a table can be read, changed and sent back with the fields of
//! newer servers intact.

use std::collections::BTreeMap;
use std::io;

use bytes::{Buf, BufMut, TryGetError};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

const VERSION: u16 = 0x8001;
const CALL: u16 = 1;
const EXCEPTION: u16 = 3;
const MAX_DEPTH: usize = 32;
const MAX_REPLY_BYTES: usize = 64 << 20;

const STOP: u8 = 0;
const BOOL: u8 = 2;
const BYTE: u8 = 3;
const DOUBLE: u8 = 4;
const I16: u8 = 6;
const I32: u8 = 8;
const I64: u8 = 10;
const STRING: u8 = 11;
const STRUCT: u8 = 12;
const MAP: u8 = 13;
const SET: u8 = 14;
const LIST: u8 = 15;

/// A struct's fields, by their numbers.
pub(super) type ThriftFields = BTreeMap<i16, Value>;

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Value {
    /// A boolean or a number, as its type and its bytes.
    Scalar(u8, Vec<u8>),
    Bytes(Vec<u8>),
    Struct(ThriftFields),
    /// A list or a set, and its items' type.
    Sequence(u8, u8, Vec<Value>),
    /// The keys' type, and the values'.
    Map(u8, u8, Vec<(Value, Value)>),
}

impl Value {
    pub fn bool(value: bool) -> Self {
        Self::Scalar(BOOL, vec![value.into()])
    }

    pub fn int(value: i32) -> Self {
        Self::Scalar(I32, value.to_be_bytes().into())
    }

    pub fn text(value: &str) -> Self {
        Self::Bytes(value.into())
    }

    pub fn record(fields: impl IntoIterator<Item = (i16, Self)>) -> Self {
        Self::Struct(fields.into_iter().collect())
    }

    pub fn records(items: Vec<Self>) -> Self {
        Self::Sequence(LIST, STRUCT, items)
    }

    pub fn texts(items: &[String]) -> Self {
        Self::Sequence(LIST, STRING, items.iter().map(|item| Self::text(item)).collect())
    }

    pub fn properties(pairs: &[(&str, String)]) -> Self {
        let pairs = pairs.iter().map(|(key, value)| (Self::text(key), Self::text(value)));
        Self::Map(STRING, STRING, pairs.collect())
    }

    pub fn field(&self, number: i16) -> Option<&Self> {
        match self {
            Self::Struct(fields) => fields.get(&number),
            _ => None,
        }
    }

    /// This struct with one field set.
    pub fn with(mut self, number: i16, value: Self) -> Self {
        if let Self::Struct(fields) = &mut self {
            fields.insert(number, value);
        }
        self
    }

    /// A string field, or nothing if it is not set.
    pub fn text_at(&self, number: i16) -> &str {
        match self.field(number) {
            Some(Self::Bytes(bytes)) => str::from_utf8(bytes).unwrap_or_default(),
            _ => "",
        }
    }

    /// A list field, or nothing if it is not set.
    pub fn items_at(&self, number: i16) -> &[Self] {
        match self.field(number) {
            Some(Self::Sequence(_, _, items)) => items,
            _ => &[],
        }
    }

    fn kind(&self) -> u8 {
        match self {
            Self::Scalar(kind, _) | Self::Sequence(kind, ..) => *kind,
            Self::Bytes(_) => STRING,
            Self::Struct(_) => STRUCT,
            Self::Map(..) => MAP,
        }
    }

    fn write(&self, out: &mut Vec<u8>) {
        match self {
            Self::Scalar(_, bytes) => out.put_slice(bytes),
            Self::Bytes(bytes) => {
                out.put_u32(bytes.len() as u32);
                out.put_slice(bytes);
            }
            Self::Struct(fields) => {
                for (number, value) in fields {
                    out.put_u8(value.kind());
                    out.put_i16(*number);
                    value.write(out);
                }
                out.put_u8(STOP);
            }
            Self::Sequence(_, kind, items) => {
                out.put_u8(*kind);
                out.put_u32(items.len() as u32);
                items.iter().for_each(|item| item.write(out));
            }
            Self::Map(key_kind, value_kind, pairs) => {
                out.put_slice(&[*key_kind, *value_kind]);
                out.put_u32(pairs.len() as u32);
                for (key, value) in pairs {
                    key.write(out);
                    value.write(out);
                }
            }
        }
    }

    fn read(kind: u8, input: &mut &[u8], depth: usize) -> Result<Self, Unreadable> {
        let depth = depth.checked_sub(1).ok_or(Unreadable::Malformed)?;
        Ok(match kind {
            BOOL | BYTE => Self::Scalar(kind, take(input, 1)?),
            I16 => Self::Scalar(kind, take(input, 2)?),
            I32 => Self::Scalar(kind, take(input, 4)?),
            I64 | DOUBLE => Self::Scalar(kind, take(input, 8)?),
            STRING => {
                let length = input.try_get_u32()?;
                Self::Bytes(take(input, length as usize)?)
            }
            STRUCT => {
                let mut fields = ThriftFields::new();
                while let kind @ 1.. = input.try_get_u8()? {
                    fields.insert(input.try_get_i16()?, Self::read(kind, input, depth)?);
                }
                Self::Struct(fields)
            }
            LIST | SET => {
                let (item, count) = (input.try_get_u8()?, input.try_get_u32()?);
                let items = (0..count).map(|_| Self::read(item, input, depth));
                Self::Sequence(kind, item, items.collect::<Result<_, _>>()?)
            }
            MAP => {
                let (key, value) = (input.try_get_u8()?, input.try_get_u8()?);
                let pairs = (0..input.try_get_u32()?).map(|_| {
                    Ok((Self::read(key, input, depth)?, Self::read(value, input, depth)?))
                });
                Self::Map(key, value, pairs.collect::<Result<_, Unreadable>>()?)
            }
            _ => return Err(Unreadable::Malformed),
        })
    }
}

#[derive(Debug, PartialEq)]
enum Unreadable {
    /// More bytes are needed. The protocol has no frames, so only parsing finds a reply's end.
    Incomplete,
    Malformed,
}

impl From<TryGetError> for Unreadable {
    fn from(_: TryGetError) -> Self {
        Self::Incomplete
    }
}

fn take(input: &mut &[u8], length: usize) -> Result<Vec<u8>, Unreadable> {
    Ok(input.split_off(..length).ok_or(Unreadable::Incomplete)?.into())
}

/// How a call ended.
#[derive(Debug, PartialEq)]
pub(super) enum Reply {
    /// With this value, unless the method has none.
    Returned(Option<Value>),
    /// With the exception that has this number in the method's declaration, and its message.
    Threw(i16, String),
    /// The server has no such method.
    UnknownMethod,
    /// The server failed in a way that the method does not declare.
    Failed(String),
}

impl Reply {
    fn read(mut input: &[u8]) -> Result<Self, Unreadable> {
        if input.try_get_u16()? != VERSION {
            return Err(Unreadable::Malformed);
        }
        let is_exception = input.try_get_u16()? == EXCEPTION;
        let _method = Value::read(STRING, &mut input, MAX_DEPTH)?;
        let _sequence_number = input.try_get_i32()?;
        Ok(match Value::read(STRUCT, &mut input, MAX_DEPTH)? {
            body if is_exception && body.field(2) == Some(&Value::int(1)) => Self::UnknownMethod,
            body if is_exception => Self::Failed(body.text_at(1).into()),
            Value::Struct(mut fields) => match fields.pop_first() {
                Some((number @ 1.., thrown)) => Self::Threw(number, thrown.text_at(1).into()),
                returned => Self::Returned(returned.map(|(_, value)| value)),
            },
            _ => return Err(Unreadable::Malformed),
        })
    }
}

#[cfg(any(fuzzing, test))]
pub(crate) fn read_reply(bytes: &[u8]) {
    let _ = Reply::read(bytes);
}

/// Calls a method with its arguments, which are numbered from 1.
pub(super) async fn call(
    stream: &mut TcpStream,
    method: &str,
    arguments: Vec<Value>,
) -> io::Result<Reply> {
    let mut bytes = Vec::new();
    bytes.put_u16(VERSION);
    bytes.put_u16(CALL);
    Value::text(method).write(&mut bytes);
    bytes.put_i32(0);
    Value::record((1..).zip(arguments)).write(&mut bytes);
    stream.write_all(&bytes).await?;

    bytes.clear();
    loop {
        bytes.reserve(64 << 10);
        if stream.read_buf(&mut bytes).await? == 0 {
            return Err(io::Error::other("it closed the connection"));
        }
        match Reply::read(&bytes) {
            Ok(reply) => return Ok(reply),
            Err(Unreadable::Incomplete) if bytes.len() < MAX_REPLY_BYTES => {}
            Err(_) => return Err(io::Error::other("its answer is not plain binary Thrift")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reply(value: &Value) -> Vec<u8> {
        let mut bytes = b"\x80\x01\0\x02\0\0\0\x01m\0\0\0\0".to_vec();
        Value::record([(0, value.clone())]).write(&mut bytes);
        bytes
    }

    fn sample() -> Value {
        let inner = Value::record([(1, Value::texts(&["Köln".into()])), (9, Value::bool(true))]);
        let properties = Value::properties(&[("k", "v".into())]);
        Value::record([(1, Value::int(-1)), (2, Value::records(vec![inner])), (3, properties)])
    }

    #[test]
    fn a_reply_is_incomplete_until_its_last_byte() {
        let bytes = reply(&sample());
        for end in 0..bytes.len() {
            assert_eq!(Reply::read(&bytes[..end]), Err(Unreadable::Incomplete));
        }
        assert_eq!(Reply::read(&bytes), Ok(Reply::Returned(Some(sample()))));
    }

    #[test]
    fn another_protocol_or_endless_nesting_is_malformed() {
        assert_eq!(Reply::read(b"HTTP/1.1 400 Bad Request"), Err(Unreadable::Malformed));
        let deep = (0..MAX_DEPTH).fold(sample(), |inner, _| Value::record([(1, inner)]));
        assert_eq!(Reply::read(&reply(&deep)), Err(Unreadable::Malformed));
    }
}
