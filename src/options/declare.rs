//! The macros by which each option is declared once.

use super::parse::{BOOLEAN, ValueParser};

/// A struct of options that can be set by name.
pub trait Options: Default {
    /// All its options, in order.
    fn declared() -> Vec<OptionInfo>;

    /// Sets one of those from text, or says what is wrong with the text.
    fn set(&mut self, name: &str, text: &str) -> Result<(), String>;
}

/// How often an option is given, and whether it takes a value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Arity {
    /// As a flag it takes no value. As a pair it takes `true` or `false`.
    Switch,
    /// At most once.
    Single,
    /// Any number of times.
    Repeated,
}

/// What a user needs to know of an option.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct OptionInfo {
    /// Its name, such as `roll-size`.
    pub name: String,
    /// What it does.
    pub help: String,
    /// How often it is given.
    pub arity: Arity,
    /// The text of its default value, if it has a fixed one.
    pub default: Option<&'static str>,
    /// What stands for its value in `--help`.
    pub placeholder: &'static str,
    /// The section of `--help` that it is in, unless that is the first.
    pub heading: Option<&'static str>,
    /// The names and the help of each value, if there are only a few.
    pub choices: Vec<(&'static [&'static str], &'static str)>,
    /// Whether its value may start with a hyphen.
    pub allows_hyphen: bool,
}

type Assign<F> = Box<dyn Fn(&mut F, &str) -> Result<(), String>>;

/// An option whose field has the type `F`.
pub(crate) struct Declaration<F> {
    info: OptionInfo,
    pub initial: F,
    pub assign: Assign<F>,
}

impl<F> Declaration<F> {
    fn new<T>(parser: ValueParser<T>, arity: Arity, initial: F, assign: Assign<F>) -> Self {
        let ValueParser { placeholder, choices, .. } = parser;
        let (name, help) = (String::new(), String::new());
        let info = OptionInfo {
            name,
            help,
            arity,
            default: None,
            placeholder,
            heading: None,
            choices,
            allows_hyphen: false,
        };
        Self { info, initial, assign }
    }

    /// Gives it another name than its field's.
    pub fn named(mut self, name: &str) -> Self {
        self.info.name = name.into();
        self
    }

    /// Puts it in a section of `--help`.
    pub fn under(mut self, heading: &'static str) -> Self {
        self.info.heading = Some(heading);
        self
    }

    pub fn allowing_hyphen(mut self) -> Self {
        self.info.allows_hyphen = true;
        self
    }

    /// Its name, if this is the name of its field.
    pub fn name(&self, field: &str) -> String {
        if self.info.name.is_empty() { field.replace('_', "-") } else { self.info.name.clone() }
    }

    /// `help` has the lines of the field's doc comment.
    pub fn describe(self, field: &str, help: &str) -> OptionInfo {
        OptionInfo { name: self.name(field), help: help.trim().into(), ..self.info }
    }
}

/// An option that has this value unless it is given.
pub(crate) fn with_default<T: 'static>(
    parser: ValueParser<T>,
    default: &'static str,
) -> Declaration<T> {
    let parse = parser.parse;
    let initial = parse(default).expect("a declared default can be read");
    let assign = move |field: &mut T, text: &str| parse(text).map(|value| *field = value);
    let mut declaration = Declaration::new(parser, Arity::Single, initial, Box::new(assign));
    declaration.info.default = Some(default);
    declaration
}

/// An option that is `None` unless it is given.
pub(crate) fn optional<T: 'static>(parser: ValueParser<T>) -> Declaration<Option<T>> {
    let parse = parser.parse;
    let assign =
        move |field: &mut Option<T>, text: &str| parse(text).map(|value| *field = Some(value));
    Declaration::new(parser, Arity::Single, None, Box::new(assign))
}

/// An option that adds a value each time that it is given.
pub(crate) fn repeated<T: 'static>(parser: ValueParser<T>) -> Declaration<Vec<T>> {
    let parse = parser.parse;
    let assign = move |field: &mut Vec<T>, text: &str| parse(text).map(|value| field.push(value));
    Declaration::new(parser, Arity::Repeated, Vec::new(), Box::new(assign))
}

/// As [`repeated`], and commas separate several values.
pub(crate) fn list<T: 'static>(parser: ValueParser<T>) -> Declaration<Vec<T>> {
    let parse = parser.parse;
    let assign = move |field: &mut Vec<T>, text: &str| {
        text.split(',').try_for_each(|item| parse(item).map(|value| field.push(value)))
    };
    Declaration::new(parser, Arity::Repeated, Vec::new(), Box::new(assign))
}

/// An option that is off unless it is given.
pub(crate) fn switch() -> Declaration<bool> {
    let Declaration { assign, .. } = with_default(BOOLEAN, "false");
    Declaration::new(BOOLEAN, Arity::Switch, false, assign)
}

/// Declares a struct of options. Each field is followed by `=` and its [`Declaration`], and its doc
/// comment is its help.
///
/// - `nested` fields are structs of options whose own are taken over.
/// - `internal` fields are no options.
/// - `setters` names a macro that gives a builder a method for each option. It takes the name of the
///   builder's method that returns `&mut` of this struct.
macro_rules! options {
    (
        $(#[$meta:meta])*
        $visibility:vis struct $name:ident {
            $($(#[doc = $help:literal])+ $field:ident: $type:ty = $declaration:expr,)*
        }
        $(nested { $($(#[$nested_meta:meta])* $nested:ident: $nested_type:ty,)+ })?
        $(internal { $($(#[$internal_meta:meta])* $internal:ident: $internal_type:ty,)+ })?
        $(setters $setters:ident;)?
    ) => {
        $(#[$meta])*
        #[derive(Debug, Clone)]
        #[non_exhaustive]
        $visibility struct $name {
            $($(#[doc = $help])+ pub $field: $type,)*
            $($($(#[$nested_meta])* pub $nested: $nested_type,)+)?
            $($($(#[$internal_meta])* pub(crate) $internal: $internal_type,)+)?
        }

        impl Default for $name {
            fn default() -> Self {
                Self {
                    $($field: $declaration.initial,)*
                    $($($nested: Default::default(),)+)?
                    $($($internal: Default::default(),)+)?
                }
            }
        }

        impl $crate::options::Options for $name {
            fn declared() -> Vec<$crate::options::OptionInfo> {
                let own = vec![$({
                    let declaration: $crate::options::Declaration<$type> = $declaration;
                    declaration.describe(stringify!($field), concat!($($help),+))
                }),*];
                [own $($(, <$nested_type as $crate::options::Options>::declared())+)?].concat()
            }

            fn set(&mut self, name: &str, text: &str) -> Result<(), String> {
                $(
                    let declaration: $crate::options::Declaration<$type> = $declaration;
                    if declaration.name(stringify!($field)) == name {
                        return (declaration.assign)(&mut self.$field, text);
                    }
                )*
                $($(
                    if <$nested_type as $crate::options::Options>::declared().iter().any(|option| option.name == name) {
                        return $crate::options::Options::set(&mut self.$nested, name, text);
                    }
                )+)?
                Err(format!("there is no option {name:?}"))
            }
        }

        #[cfg(feature = "cli")]
        $crate::options::command::flags!($name);

        $crate::options::setters!($($setters)?; $($(#[doc = $help])+ $field: $type,)*);
    };
}

/// Defines the macro that `options!` names after `setters`.
macro_rules! setters {
    (; $($fields:tt)*) => {};
    ($name:ident; $($(#[doc = $help:literal])+ $field:ident: $type:ty,)*) => {
        macro_rules! $name {
            ($options:ident) => {$(
                $(#[doc = $help])+
                #[must_use]
                pub fn $field(mut self, value: impl $crate::options::IntoSetting<$type>) -> Self {
                    self.$options().$field = value.into_setting();
                    self
                }
            )*};
        }
        pub(crate) use $name;
    };
}

/// Declares an enum whose values an option takes. Each is followed by `=` and its names.
macro_rules! choices {
    (
        $(#[doc = $about:literal])+
        $(#[derive($($derived:path),+)] #[serde $serde:tt])?
        pub enum $name:ident {
            $($(#[doc = $help:literal])+ $variant:ident = $($text:literal)|+,)+
        }
    ) => {
        $(#[doc = $about])+
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        $(#[derive($($derived),+)] #[serde $serde])?
        #[non_exhaustive]
        pub enum $name {
            $($(#[doc = $help])+ $variant,)+
        }
        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str($crate::options::Choice::name(*self))
            }
        }


        impl $crate::options::Choice for $name {
            const VARIANTS: &[(Self, &[&str], &str)] =
                &[$((Self::$variant, &[$($text),+], concat!($($help),+))),+];
        }
    };
}

pub(crate) use {choices, options, setters};
