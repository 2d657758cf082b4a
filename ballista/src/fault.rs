//! Errors on their way from an executor to the client.
//!
//! Ballista passes on only the `Debug` text of a task's error, quoted again at each step. So an
//! error of ours prints as a URL's query, which no quoting changes.

use std::collections::HashMap;
use std::fmt;

use datafusion::error::DataFusionError;
use partwise::{Error, ErrorKind};
use url::form_urlencoded;

const MARK: &str = "partwise-fault?";

const KINDS: [ErrorKind; 7] = [
    ErrorKind::BadInput,
    ErrorKind::BadConfig,
    ErrorKind::Conflict,
    ErrorKind::Unavailable,
    ErrorKind::OutcomeUnknown,
    ErrorKind::Fenced,
    ErrorKind::Corrupt,
];

/// An error, and what the client can do about it.
pub struct Fault {
    pub error: Error,
    /// Whether the input may only need other columns than its first rows suggested.
    pub doubts_columns: bool,
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self { error, doubts_columns: false }
    }
}

impl From<Fault> for DataFusionError {
    /// Ballista runs a task again only after an I/O error.
    fn from(fault: Fault) -> Self {
        match fault.error.is_transient() {
            true => Self::IoError(std::io::Error::other(fault)),
            false => Self::External(Box::new(fault)),
        }
    }
}

impl From<DataFusionError> for Fault {
    /// For an error that arose in this process.
    fn from(error: DataFusionError) -> Self {
        let kind = match error.find_root() {
            DataFusionError::IoError(_) | DataFusionError::ObjectStore(_) => ErrorKind::Unavailable,
            DataFusionError::ArrowError(..) | DataFusionError::Execution(_) => ErrorKind::BadInput,
            _ => ErrorKind::BadConfig,
        };
        Self::find(&format!("{error:?}"))
            .unwrap_or_else(|| Error::new(kind, error.strip_backtrace()).into())
    }
}

impl Fault {
    /// For the error with which a job on the cluster ended.
    pub fn of_job(error: &DataFusionError, scheduler: &str) -> Self {
        let text = error.strip_backtrace();
        Self::find(&text).unwrap_or_else(|| {
            match text.split_once("runtime execution error: ") {
                Some((_, cause)) => {
                    Error::bad_input(format!("the query failed: {}", innermost_quote(cause)))
                }
                None => Error::unavailable(format!("the cluster at {scheduler} failed: {text}"))
                    .with_help("check the scheduler and its executors; running again is safe"),
            }
            .into()
        })
    }

    fn find(text: &str) -> Option<Self> {
        let (query, _) = text.split_once(MARK)?.1.split_once(';')?;
        let fields: HashMap<_, _> = form_urlencoded::parse(query.as_bytes()).collect();
        let name = fields.get("kind")?;
        let kind = KINDS.into_iter().find(|kind| format!("{kind:?}") == *name)?;
        let error = Error::new(kind, fields.get("message")?.as_ref());
        Some(Self {
            error: fields.get("help").into_iter().fold(error, |e, help| e.with_help(help.as_ref())),
            doubts_columns: fields.contains_key("doubts-columns"),
        })
    }
}

/// The message within `Outer(Inner("message"))`, or the name within `Outer(Inner(Name))`.
fn innermost_quote(text: &str) -> String {
    let quoted = text.split_once("(\"").and_then(|(_, rest)| rest.rsplit_once('"'));
    match quoted {
        Some((quoted, _)) => innermost_quote(&quoted.replace("\\\"", "\"").replace("\\\\", "\\")),
        None => match text.rsplit_once('(').filter(|_| text.starts_with("DataFusionError(")) {
            Some((_, name)) => name.trim().trim_end_matches(')').into(),
            None => text.trim().into(),
        },
    }
}

impl fmt::Debug for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let query = form_urlencoded::Serializer::new(String::new())
            .append_pair("kind", &format!("{:?}", self.error.kind()))
            .append_pair("message", self.error.message())
            .extend_pairs(self.error.help().map(|help| ("help", help)))
            .extend_pairs(self.doubts_columns.then_some(("doubts-columns", "")))
            .finish();
        write!(f, "{MARK}{query};")
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl std::error::Error for Fault {}
