//! From the text of an option to its value.

use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

/// One of an enum's values: the value, its names with the usual one first, and its help.
pub(crate) type Variant<T> = (T, &'static [&'static str], &'static str);

/// An enum whose values have names. The `choices!` macro implements it.
pub(crate) trait Choice: Copy + PartialEq + 'static {
    const VARIANTS: &[Variant<Self>];

    /// The name by which an option takes this value.
    fn name(self) -> &'static str {
        Self::VARIANTS.iter().find(|variant| variant.0 == self).map_or("", |variant| variant.1[0])
    }
}

/// How to read values of one type.
pub(crate) struct ValueParser<T> {
    /// What stands for the value in `--help`.
    pub placeholder: &'static str,
    /// Gives the value, or says what to write in its place.
    pub parse: fn(&str) -> Result<T, String>,
    /// The names and the help of each value, if there are only a few.
    pub choices: Vec<(&'static [&'static str], &'static str)>,
}

impl<T> ValueParser<T> {
    pub const fn new(placeholder: &'static str, parse: fn(&str) -> Result<T, String>) -> Self {
        Self { placeholder, parse, choices: Vec::new() }
    }
}

pub(crate) const DURATION: ValueParser<Duration> = ValueParser::new("DURATION", duration);
pub(crate) const SIZE: ValueParser<u64> = ValueParser::new("SIZE", size);
pub(crate) const CHARACTER: ValueParser<u8> = ValueParser::new("CHAR", character);
pub(crate) const BOOLEAN: ValueParser<bool> = ValueParser::new("true|false", boolean);

/// Reads a value with its type's own `FromStr`.
pub(crate) fn parsed<T: FromStr<Err: Display>>(placeholder: &'static str) -> ValueParser<T> {
    ValueParser::new(placeholder, |text| text.parse().map_err(|error: T::Err| error.to_string()))
}

/// Reads the name of an enum's value, in any letter case.
pub(crate) fn choice<T: Choice>(placeholder: &'static str) -> ValueParser<T> {
    let parse = |text: &str| {
        let is_named =
            |variant: &&Variant<T>| variant.1.iter().any(|name| name.eq_ignore_ascii_case(text));
        T::VARIANTS.iter().find(is_named).map(|variant| variant.0).ok_or_else(|| {
            let names: Vec<_> = T::VARIANTS.iter().map(|variant| variant.1[0]).collect();
            format!("give one of {}", names.join(", "))
        })
    };
    let choices = T::VARIANTS.iter().map(|&(_, names, help)| (names, help)).collect();
    ValueParser { placeholder, parse, choices }
}

fn boolean(text: &str) -> Result<bool, String> {
    match text.to_lowercase().as_str() {
        "true" | "t" | "yes" | "y" | "on" | "1" => Ok(true),
        "false" | "f" | "no" | "n" | "off" | "0" => Ok(false),
        _ => Err("give true or false".into()),
    }
}

/// Reads `500ms`, `15m` or `1h 30m`.
fn duration(text: &str) -> Result<Duration, String> {
    // They would be taken as 30.44 and 365.25 days.
    let is_calendar = |unit: &str| unit == "M" || unit.starts_with("mo") || unit.starts_with('y');
    if text.split(|c: char| !c.is_alphabetic()).any(is_calendar) {
        return Err("months and years have no fixed length; write it like 15m, 12h or 30d".into());
    }
    humantime::parse_duration(text).map_err(|e| format!("{e}; write it like 500ms, 10s or 15m"))
}

/// Reads `120MB`, `1GiB` or a number of bytes.
fn size(text: &str) -> Result<u64, String> {
    match text.parse::<bytesize::ByteSize>() {
        Ok(size) if size.0 > 0 => Ok(size.0),
        _ => Err("write a size above zero, like 4096, 120MB or 1GiB".into()),
    }
}

/// Reads one ASCII character, or its name or escape where it is hard to type.
pub(crate) fn character(text: &str) -> Result<u8, String> {
    match (text.to_lowercase().as_str(), text.as_bytes()) {
        ("tab" | "\\t", _) => Ok(b'\t'),
        ("space", _) => Ok(b' '),
        ("\\001" | "\\x01" | "\\u0001", _) => Ok(1),
        (_, [byte]) if !matches!(byte, b'\n' | b'\r') => Ok(*byte),
        _ => Err("give one ASCII character, or tab, space or \\001".into()),
    }
}
