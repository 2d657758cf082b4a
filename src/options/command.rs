//! Options as the flags of a command.

use clap::builder::{PossibleValue, PossibleValuesParser};
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command};

use super::declare::{Arity, OptionInfo, Options};

fn flag(option: OptionInfo) -> Arg {
    let OptionInfo { name, help, arity, default, placeholder, heading, choices, allows_hyphen } =
        option;
    let flag = Arg::new(&name).long(name).help(help).help_heading(heading);
    let action = match arity {
        Arity::Switch => return flag.action(ArgAction::SetTrue),
        Arity::Single => ArgAction::Set,
        Arity::Repeated => ArgAction::Append,
    };
    let flag = flag.action(action).value_name(placeholder).allow_hyphen_values(allows_hyphen);
    let flag = flag.default_values(default);
    if choices.is_empty() {
        return flag;
    }
    let value = |(names, help): (&[&'static str], &'static str)| {
        PossibleValue::new(names[0]).aliases(names[1..].iter().copied()).help(help.trim())
    };
    flag.ignore_case(true).value_parser(PossibleValuesParser::new(choices.into_iter().map(value)))
}

pub(crate) fn add_flags<T: Options>(command: Command) -> Command {
    command.args(T::declared().into_iter().map(flag))
}

/// Sets the options that were typed.
pub(crate) fn read_flags<T: Options>(
    options: &mut T,
    flags: &ArgMatches,
) -> Result<(), clap::Error> {
    for OptionInfo { name, .. } in T::declared() {
        if flags.value_source(&name) != Some(ValueSource::CommandLine) {
            continue;
        }
        for text in flags.get_raw(&name).into_iter().flatten().map(|text| text.to_string_lossy()) {
            if let Err(reason) = options.set(&name, &text) {
                let message = format!("invalid value '{text}' for '--{name}': {reason}");
                return Err(clap::Error::raw(clap::error::ErrorKind::ValueValidation, message));
            }
        }
    }
    Ok(())
}

/// Lets a command flatten a struct of options into its flags.
macro_rules! flags {
    ($name:ident) => {
        impl clap::Args for $name {
            fn augment_args(command: clap::Command) -> clap::Command {
                $crate::options::command::add_flags::<Self>(command)
            }

            fn augment_args_for_update(command: clap::Command) -> clap::Command {
                Self::augment_args(command)
            }
        }

        impl clap::FromArgMatches for $name {
            fn from_arg_matches(flags: &clap::ArgMatches) -> Result<Self, clap::Error> {
                let mut options = Self::default();
                options.update_from_arg_matches(flags).map(|()| options)
            }

            fn update_from_arg_matches(
                &mut self,
                flags: &clap::ArgMatches,
            ) -> Result<(), clap::Error> {
                $crate::options::command::read_flags(self, flags)
            }
        }
    };
}

pub(crate) use flags;
