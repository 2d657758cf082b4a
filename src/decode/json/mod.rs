//! JSON: objects on lines of their own, one after another, or in an array.

mod brackets;
pub(super) mod framing;
mod grammar;
pub(super) mod objects;
mod split;

pub(super) use self::framing::Framing;
pub(super) use self::grammar::{Cursor, Flaw, flaw, unescape};
pub(super) use self::split::{Records, malformed, split};
