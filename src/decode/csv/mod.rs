//! Separated values: their grammar, and how a file's dialect is worked out.
//!
//! The first lines give the delimiter and the header. Quoting, escapes and the decimal mark may show
//! only later, so they stay open until the first rows whose values depend on them.

mod delimiter;
mod directive;
mod grammar;
mod header;
mod mark;
mod quoting;
mod sample;
pub(super) mod scan;
mod settle;
mod split;

pub(super) use self::grammar::Dialect;
pub(super) use self::header::sniff;
pub(super) use self::quoting::Certainty;
pub(crate) use self::settle::{Reach, Settled};
pub(super) use self::split::split;
use crate::Error;

fn open_quote() -> Error {
    Error::bad_input("a quote opens a field, but is not closed at the field's end").with_help(
        "close the quote, and double any quotes inside the field; if quotes are ordinary text in \
         this file, give --quote none",
    )
}
