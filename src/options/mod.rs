//! Options as people type them.
//!
//! Each option is declared once, as a field inside the `options!` macro. That one declaration gives
//! the field, its default, the builder's method, the command's flag and the key in SQL's `OPTIONS`.

#[cfg(feature = "cli")]
pub(crate) mod command;
mod declare;
mod parse;
mod setter;

pub use self::declare::{Arity, OptionInfo, Options};
pub(crate) use self::declare::{
    Declaration, choices, list, optional, options, repeated, setters, switch, with_default,
};
pub(crate) use self::parse::{
    BOOLEAN, CHARACTER, Choice, DURATION, SIZE, ValueParser, character, choice, parsed,
};
pub use self::setter::IntoSetting;
use crate::{Error, Result};

/// Builds an options struct from the command's option names and their values.
///
/// `_` may stand for `-` in a name, and a switch takes `true` or `false`.
pub fn from_pairs<T: Options>(
    pairs: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
) -> Result<T> {
    let (mut options, declared, mut given) = (T::default(), T::declared(), Vec::new());
    for (name, value) in pairs {
        let (name, value) = (name.as_ref().to_lowercase().replace('_', "-"), value.as_ref());
        let Some(option) = declared.iter().find(|option| option.name == name) else {
            let known: Vec<_> = declared.iter().map(|option| option.name.as_str()).collect();
            return Err(Error::bad_config(format!("there is no option {name:?}"))
                .with_help(format!("the options are {}", known.join(", "))));
        };
        if option.arity != Arity::Repeated && given.contains(&name) {
            return Err(Error::bad_config(format!("--{name} is given twice")));
        }
        if let Err(reason) = options.set(&name, value) {
            return Err(Error::bad_config(format!(
                "invalid value {value:?} for --{name}: {reason}"
            )));
        }
        given.push(name);
    }
    Ok(options)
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
