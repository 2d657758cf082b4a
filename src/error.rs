//! The one error type: what happened, where, and what to do.

use std::fmt;

use arrow::error::ArrowError;
use parquet::errors::ParquetError;

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What the caller should do about an [`Error`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A row or a file cannot be read or kept. Mend it, or reject it.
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
}

/// An error with a [kind](ErrorKind), a message for a person and, mostly, a way out.
///
/// It prints as the message, then the help on an indented line of its own.
#[derive(Debug, Clone)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    help: Option<String>,
}

impl Error {
    /// An error of any kind. The message says what happened and where.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), help: None }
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
        self.help = Some(help.into());
        self
    }

    /// Puts where it happened, or what was being done, in front of the message.
    #[must_use]
    pub fn context(mut self, place: impl fmt::Display) -> Self {
        self.message = format!("{place}: {}", self.message);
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
    pub fn is_passing(&self) -> bool {
        matches!(self.kind, ErrorKind::Unavailable | ErrorKind::OutcomeUnknown)
    }

    /// Wraps a library's error. One of ours that travelled inside it comes out as it was.
    pub(crate) fn wrap(kind: ErrorKind, error: &(dyn std::error::Error + 'static)) -> Self {
        let mut message = String::new();
        let mut next = Some(error);
        while let Some(cause) = next {
            // `io::Error::source` skips the error that it carries.
            let carried = cause.downcast_ref::<std::io::Error>().and_then(std::io::Error::get_ref);
            let ours = cause.downcast_ref::<Self>().or_else(|| carried?.downcast_ref());
            if let Some(ours) = ours {
                return ours.clone();
            }
            let text = cause.to_string();
            if message.is_empty() {
                message = text;
            } else if !message.contains(&text) {
                message = format!("{message}: {text}");
            }
            next = cause.source();
        }
        Self::new(kind, message)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.help.iter().try_for_each(|help| write!(f, "\n  {help}"))
    }
}

impl std::error::Error for Error {}

macro_rules! wrap_as {
    ($($library:ty => $kind:ident,)*) => {$(
        impl From<$library> for Error {
            fn from(error: $library) -> Self {
                Self::wrap(ErrorKind::$kind, &error)
            }
        }
    )*};
}

wrap_as! {
    std::io::Error => Unavailable,
    object_store::Error => Unavailable,
    tokio::task::JoinError => Unavailable,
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
                return Self::wrap(ErrorKind::BadConfig, cause);
            }
            let kind = match error.find_root() {
                Plan(_) | SchemaError(..) | NotImplemented(_) | Configuration(_) => {
                    ErrorKind::BadConfig
                }
                IoError(_) | ObjectStore(_) | ExecutionJoin(_) => ErrorKind::Unavailable,
                ResourcesExhausted(_) => ErrorKind::Conflict,
                _ => ErrorKind::BadInput,
            };
            Self::wrap(kind, &error)
        }
    }

    impl From<Error> for DataFusionError {
        fn from(error: Error) -> Self {
            Self::External(Box::new(error))
        }
    }
}
