//! Options as people type them.
//!
//! Each option is declared once, as a field of a struct that derives [`clap::Args`]. The command's
//! flags, SQL's `OPTIONS (...)` and the Rust defaults all come from that declaration.

use std::time::Duration;

use crate::{Error, Result};

/// Builds an options struct from the command's option names and their values.
///
/// `_` may stand for `-` in a name, and a switch takes `true` or `false`.
pub fn from_pairs<T: clap::Args>(
    pairs: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
) -> Result<T> {
    let command = T::augment_args(clap::Command::new("partwise").no_binary_name(true));
    let mut words = Vec::new();
    for (name, value) in pairs {
        let (name, value) = (name.as_ref().to_lowercase().replace('_', "-"), value.as_ref());
        let Some(option) = command.get_arguments().find(|arg| arg.get_long() == Some(&name)) else {
            let known: Vec<_> = command.get_arguments().filter_map(clap::Arg::get_long).collect();
            return Err(Error::bad_config(format!("there is no option {name:?}"))
                .with_help(format!("the options are {}", known.join(", "))));
        };
        match (option.get_action().takes_values(), value.to_lowercase().as_str()) {
            (false, "true") => words.push(format!("--{name}")),
            (false, "false") => {}
            _ => words.push(format!("--{name}={value}")),
        }
    }
    command.try_get_matches_from(words).and_then(|found| T::from_arg_matches(&found)).map_err(|e| {
        let text = e.to_string();
        let reason = text.split("\n\nUsage").next().unwrap_or_default();
        let reason = reason.split("\n\nFor more").next().unwrap_or_default();
        Error::bad_config(reason.trim_start_matches("error: ").trim())
    })
}

/// The defaults that an options struct declares.
pub(crate) fn defaults<T: clap::Args>() -> T {
    from_pairs(std::iter::empty::<(&str, &str)>()).expect("declared defaults parse")
}

/// Reads `500ms`, `15m` or `1h 30m`.
pub(crate) fn duration(text: &str) -> Result<Duration, String> {
    // They would be taken as 30.44 and 365.25 days.
    let is_calendar = |unit: &str| unit == "M" || unit.starts_with("mo") || unit.starts_with('y');
    if text.split(|c: char| !c.is_alphabetic()).any(is_calendar) {
        return Err("months and years have no fixed length; write it like 15m, 12h or 30d".into());
    }
    humantime::parse_duration(text).map_err(|e| format!("{e}; write it like 500ms, 10s or 15m"))
}

/// Reads `120MB`, `1GiB` or a number of bytes.
pub(crate) fn size(text: &str) -> Result<u64, String> {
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

/// Whether `text` could name a setting, a bucket or a topic.
pub(crate) fn is_plain_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

/// A `KEY=VALUE` for a store or a broker. The value may be a secret, so it never prints.
#[derive(Clone, PartialEq, Eq)]
pub struct Setting {
    /// The setting's name.
    pub key: String,
    /// Its value.
    pub value: String,
}

impl std::str::FromStr for Setting {
    type Err = std::convert::Infallible;

    /// Never fails, because a refusal would print the text. Without `=`, the key is empty, and
    /// whoever uses the setting refuses that.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (key, value) = text.split_once('=').unwrap_or(("", text));
        Ok(Self { key: key.trim().into(), value: value.into() })
    }
}

impl std::fmt::Debug for Setting {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}=***", self.key)
    }
}

/// Finds a column by its exact name, else in any letter case where that is unambiguous.
pub(crate) fn column_index(schema: &arrow::datatypes::Schema, name: &str) -> Result<usize> {
    if let Ok(index) = schema.index_of(name) {
        return Ok(index);
    }
    let names: Vec<&str> = schema.fields().iter().map(|field| field.name().as_str()).collect();
    let wanted = name.trim().trim_matches('"').to_lowercase();
    let mut found = (0..names.len()).filter(|&i| names[i].to_lowercase() == wanted);
    let problem = match (found.next(), found.next()) {
        (Some(index), None) => return Ok(index),
        (None, _) => format!("there is no column {name:?}"),
        _ => format!("{name:?} could mean several columns"),
    };
    Err(Error::bad_config(problem).with_help(format!("the columns are {names:?}")))
}
