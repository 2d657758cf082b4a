//! The one error type: what happened, where, and what to do.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::error::ArrowError;
use parquet::errors::ParquetError;

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What the caller should do about an [`Error`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A row or a file cannot be read or kept. Fix it, or reject it.
    BadInput,
    /// An option or a query is wrong in itself. Change it.
    BadConfig,
    /// The request is valid but does not fit what the output or its state holds. Say what is meant.
    Conflict,
    /// A disk, store or broker failed. Running the job again later is safe.
    Unavailable,
    /// A commit may or may not have happened. Open the sink again to learn which.
    OutcomeUnknown,
    /// Another process owns the job. Stop, and do not take it back.
    Fenced,
    /// Stored state is damaged, incomplete or of an unknown version. A person must look.
    Corrupt,
    /// A thread panicked, in partwise or in code that was given to it. Nothing since the last
    /// checkpoint was committed.
    Panicked,
}

/// An error with a [kind](ErrorKind), a message for a person and, mostly, a way out.
///
/// It prints as the message, then the help on an indented line of its own. Both name a setting as
/// Rust does, like `roll_size`. If another library's error caused it, that is its
/// [`source`](std::error::Error::source).
#[derive(Debug, Clone)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    help: Option<String>,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

static NAMES_FLAGS: AtomicBool = AtomicBool::new(false);

/// Messages are written with flags, like `--roll-size`. This gives them the names that Rust and SQL
/// have for those, except in a command, and inside quotes, where the text is the user's.
fn with_setting_names(text: String) -> String {
    if NAMES_FLAGS.load(Ordering::Relaxed) || !text.contains("--") {
        return text;
    }
    let mut is_quoted = false;
    let words = text.split(' ').map(|word| {
        let flag = word
            .strip_prefix("--")
            .filter(|flag| !is_quoted && flag.starts_with(|c: char| c.is_ascii_lowercase()));
        is_quoted ^= (word.matches(['"', '`']).count() - word.matches("\\\"").count()) % 2 == 1;
        let Some(flag) = flag else { return Cow::Borrowed(word) };
        let length = flag.find(|c: char| !c.is_ascii_lowercase() && c != '-').unwrap_or(flag.len());
        let plural = if flag[..length].ends_with("-option") { "s" } else { "" };
        format!("`{}{plural}`{}", flag[..length].replace('-', "_"), &flag[length..]).into()
    });
    words.collect::<Vec<_>>().join(" ")
}

impl Error {
    /// An error of any kind. The message says what happened and where.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: with_setting_names(message.into()), help: None, source: None }
    }

    /// Makes all later errors of this process name the command's flags, like `--roll-size`. It is
    /// for a program that offers those flags.
    pub fn name_flags() {
        NAMES_FLAGS.store(true, Ordering::Relaxed);
    }

    /// An [`ErrorKind::Panicked`], with the message of the panic.
    pub(crate) fn panicked(what: &str, panic: &(dyn std::any::Any + Send)) -> Self {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text =
            text.or_else(|| panic.downcast_ref::<&str>().copied()).unwrap_or("with no message");
        Self::new(ErrorKind::Panicked, format!("{what} panicked: {text}"))
    }

    /// An [`ErrorKind::BadInput`].
    pub fn bad_input(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::BadInput, message)
    }

    /// An [`ErrorKind::BadConfig`].
    pub fn bad_config(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::BadConfig, message)
    }

    /// An [`ErrorKind::Conflict`].
    pub fn conflict(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Conflict, message)
    }

    /// An [`ErrorKind::Unavailable`].
    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unavailable, message)
    }

    /// An [`ErrorKind::Corrupt`].
    pub fn corrupt(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Corrupt, message)
    }

    /// Says what to do, in place of any earlier help.
    #[must_use]
    pub fn with_help(mut self, help: impl Into<String>) -> Self {
        self.help = Some(with_setting_names(help.into()));
        self
    }

    /// Keeps the error that caused this one.
    #[must_use]
    pub fn with_source(mut self, source: impl std::error::Error + Send + Sync + 'static) -> Self {
        self.source = Some(Arc::new(source));
        self
    }

    /// The same error as another kind.
    pub(crate) fn with_kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }

    /// The error that caused this one, if it has this type.
    pub(crate) fn cause<T: std::error::Error + 'static>(&self) -> Option<&T> {
        self.source.as_ref()?.downcast_ref()
    }

    /// Puts where it happened, or what was being done, in front of the message.
    #[must_use]
    pub fn context(mut self, place: impl fmt::Display) -> Self {
        self.message = format!("{}: {}", with_setting_names(place.to_string()), self.message);
        self
    }

    /// What the caller should do.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// What happened and where, with its causes.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// The way out, if one is known.
    pub fn help(&self) -> Option<&str> {
        self.help.as_deref()
    }

    /// Whether starting again from the last checkpoint may succeed with nothing changed.
    pub fn is_transient(&self) -> bool {
        matches!(self.kind, ErrorKind::Unavailable | ErrorKind::OutcomeUnknown)
    }

    /// Wraps a library's error. One of ours that travelled inside it comes out as it was.
    pub(crate) fn wrap(
        kind: ErrorKind,
        error: impl std::error::Error + Send + Sync + 'static,
    ) -> Self {
        match Self::describe(&error) {
            Ok(message) => Self::new(kind, message).with_source(error),
            Err(ours) => ours,
        }
    }

    /// The text of an error and of its causes, or the error of ours that is among those.
    pub(crate) fn describe(error: &(dyn std::error::Error + 'static)) -> Result<String> {
        let mut message = String::new();
        let mut next = Some(error);
        while let Some(cause) = next {
            // `io::Error::source` skips the error that it carries.
            let carried = cause.downcast_ref::<std::io::Error>().and_then(std::io::Error::get_ref);
            let ours = cause.downcast_ref::<Self>().or_else(|| carried?.downcast_ref());
            if let Some(ours) = ours {
                return Err(ours.clone());
            }
            let text = cause.to_string();
            if message.is_empty() {
                message = text;
            } else if !message.contains(&text) {
                message = format!("{message}: {text}");
            }
            next = cause.source();
        }
        Ok(message)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.help.iter().try_for_each(|help| write!(f, "\n  {help}"))
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&**self.source.as_ref()?)
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        match error.try_into_panic() {
            Ok(panic) => Self::panicked("a task", &*panic),
            Err(cancelled) => Self::wrap(ErrorKind::Unavailable, cancelled),
        }
    }
}

macro_rules! wrap_as {
    ($($library:ty => $kind:ident,)*) => {$(
        impl From<$library> for Error {
            fn from(error: $library) -> Self {
                Self::wrap(ErrorKind::$kind, error)
            }
        }
    )*};
}

wrap_as! {
    std::io::Error => Unavailable,
    object_store::Error => Unavailable,
    ArrowError => BadInput,
    ParquetError => BadInput,
}

#[cfg(feature = "datafusion")]
mod datafusion_errors {
    use datafusion::error::DataFusionError;

    use super::{Error, ErrorKind};

    impl From<DataFusionError> for Error {
        fn from(error: DataFusionError) -> Self {
            use DataFusionError::*;
            if let SQL(cause, _) = error.find_root() {
                return Self::bad_config(cause.to_string()).with_source(error);
            }
            let kind = match error.find_root() {
                Plan(_) | SchemaError(..) | NotImplemented(_) | Configuration(_) => {
                    ErrorKind::BadConfig
                }
                ExecutionJoin(join) if join.is_panic() => ErrorKind::Panicked,
                IoError(_) | ObjectStore(_) | ExecutionJoin(_) => ErrorKind::Unavailable,
                ResourcesExhausted(_) => ErrorKind::Conflict,
                _ => ErrorKind::BadInput,
            };
            Self::wrap(kind, error)
        }
    }

    impl From<Error> for DataFusionError {
        fn from(error: Error) -> Self {
            Self::External(Box::new(error))
        }
    }
}
