//! Reads `--schema`.

use arrow::datatypes::DataType;

use super::column::{Column, Kind};
use crate::decode::InputOptions;
use crate::{Error, Result};

/// The columns that the user declared.
pub(crate) fn columns(options: &InputOptions) -> Result<Vec<Column>> {
    let Some(text) = &options.schema else { return Ok(Vec::new()) };
    let mut parser = SchemaParser { rest: text, depth: 0 };
    let columns = parser.columns().filter(|_| parser.rest.trim().is_empty());
    columns.ok_or_else(|| {
        Error::bad_config(format!("--schema cannot be read at {:?}", parser.rest.trim())).with_help(
            "write it like 'zip STRING, \"Unit Price\" DECIMAL(9,2)', each name once; the types are \
             STRING, BOOLEAN, TINYINT, SMALLINT, INT, BIGINT, FLOAT, DOUBLE, DECIMAL(p,s), DATE, \
             TIMESTAMP, TIMESTAMP(9), TIMESTAMPTZ, ARRAY<type>, MAP<STRING, type> and \
             STRUCT<name type, ...>",
        )
    })
}

fn declared(name: impl Into<String>, kind: Kind) -> Column {
    Column { declared: true, ..Column::new(name, kind) }
}

struct SchemaParser<'a> {
    rest: &'a str,
    depth: usize,
}

impl<'a> SchemaParser<'a> {
    /// Passes a symbol, or a word in any letter case.
    fn take(&mut self, token: &str) -> bool {
        let split = self.rest.trim_start().split_at_checked(token.len());
        let found = split.filter(|(head, _)| head.eq_ignore_ascii_case(token));
        self.rest = found.map_or(self.rest, |(_, rest)| rest);
        found.is_some()
    }

    fn expect(&mut self, token: &str) -> Option<()> {
        self.take(token).then_some(())
    }

    fn word(&mut self) -> Option<&'a str> {
        let text = self.rest.trim_start();
        let length = text.find(|c: char| c.is_whitespace() || ",:()<>[".contains(c));
        let (word, rest) = text.split_at(length.unwrap_or(text.len()));
        self.rest = rest;
        (!word.is_empty()).then_some(word)
    }

    fn name(&mut self) -> Option<String> {
        let Some(quote) = ["\"", "`"].into_iter().find(|quote| self.take(quote)) else {
            return self.word().map(String::from);
        };
        let mut name = String::new();
        loop {
            let (part, rest) = self.rest.split_once(quote)?;
            name.push_str(part);
            self.rest = rest.strip_prefix(quote).unwrap_or(rest);
            if self.rest.len() == rest.len() {
                return Some(name);
            }
            name.push_str(quote);
        }
    }

    fn columns(&mut self) -> Option<Vec<Column>> {
        let mut columns: Vec<Column> = Vec::new();
        loop {
            let name = self.name().filter(|name| columns.iter().all(|c| c.name != *name))?;
            self.take(":");
            columns.push(declared(name, self.kind()?));
            if !self.take(",") {
                return Some(columns);
            }
        }
    }

    fn arguments(&mut self) -> Option<Vec<u32>> {
        let mut numbers = Vec::new();
        while self.take(if numbers.is_empty() { "(" } else { "," }) {
            numbers.push(self.word()?.parse().ok()?);
        }
        (numbers.is_empty() || self.take(")")).then_some(numbers)
    }

    fn kind(&mut self) -> Option<Kind> {
        let start = self.rest;
        self.depth += 1;
        let word = self.word().filter(|_| self.depth < 64)?.to_uppercase();
        let is_nested = matches!(word.as_str(), "ARRAY" | "STRUCT" | "MAP");
        let mut kind = if is_nested { self.nested(&word)? } else { Kind::Unknown };
        if !is_nested {
            let Some(scalar) = self.scalar(&word) else {
                self.rest = start;
                return None;
            };
            kind = scalar;
        }
        if self.take("[]") {
            kind = Kind::List(declared("item", kind).into());
        }
        self.depth -= 1;
        Some(kind)
    }

    fn nested(&mut self, word: &str) -> Option<Kind> {
        let close = if self.take("(") { ")" } else { self.expect("<").map(|()| ">")? };
        let kind = match word {
            "ARRAY" => Kind::List(declared("item", self.kind()?).into()),
            "STRUCT" => Kind::Struct(self.columns()?),
            _ => {
                let key = self.kind().filter(|key| !key.is_nested())?;
                self.expect(",")?;
                Kind::Map([declared("key", key), declared("value", self.kind()?)].into())
            }
        };
        self.take(close).then_some(kind)
    }

    fn scalar(&mut self, word: &str) -> Option<Kind> {
        Some(match (word, self.arguments()?.as_slice()) {
            ("STRING" | "TEXT" | "VARCHAR" | "CHAR" | "JSON", [] | [_]) => Kind::Text,
            ("BOOLEAN" | "BOOL", []) => Kind::Boolean,
            ("TINYINT", []) => Kind::Integer(8),
            ("SMALLINT", []) => Kind::Integer(16),
            ("INT" | "INTEGER", []) => Kind::Integer(32),
            ("BIGINT" | "LONG", []) => Kind::Integer(64),
            ("FLOAT" | "REAL", []) => Kind::Float,
            ("DOUBLE", []) => {
                self.take("PRECISION");
                Kind::Double
            }
            ("DECIMAL" | "NUMERIC", []) => Kind::Decimal(38, 10),
            ("DECIMAL" | "NUMERIC", &[precision @ 1..=38]) => Kind::Decimal(precision as u8, 0),
            ("DECIMAL" | "NUMERIC", &[precision @ 1..=38, scale]) if scale <= precision => {
                Kind::Decimal(precision as u8, scale as u8)
            }
            ("DATE", []) => Kind::Date,
            // Only Parquet input has these.
            ("BINARY", []) => Kind::of(&DataType::Binary),
            ("ARROW", []) => Kind::of(&self.name()?.parse().ok()?),
            ("TIMESTAMP" | "TIMESTAMPTZ" | "DATETIME", digits @ ([] | [0..=9])) => {
                let has_zone = !self.take("WITHOUT TIME ZONE") && self.take("WITH TIME ZONE");
                let nanos = digits.iter().any(|&digits| digits > 6);
                Kind::Timestamp { nanos, utc: has_zone || word == "TIMESTAMPTZ" }
            }
            _ => return None,
        })
    }
}
