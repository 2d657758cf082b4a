//! A cloud store whose errors are short, say what to do, and hold no secret.
//!
//! A server's refusal may repeat the whole request, session token and all.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, Error as StoreError, GetOptions, GetResult, ListResult, MultipartUpload,
    ObjectMeta, ObjectStore, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};

use crate::Error;

/// Sends an error of ours through `object_store`, to come out as it was.
pub(super) fn carry(error: Error) -> StoreError {
    StoreError::Generic { store: "cloud", source: Box::new(error) }
}

/// The values that must not be shown.
#[derive(Clone)]
pub(super) struct Secrets(Arc<[String]>);

impl Secrets {
    pub fn of<'a>(settings: impl Iterator<Item = (&'a str, &'a str)>) -> Self {
        // Hiding a value of a few letters would garble every message, and so give it away.
        const SHORTEST: usize = 6;
        let is_secret = |key: &str| {
            ["secret", "token", "_key", "proxy_url"].iter().any(|word| key.contains(word))
                && !key.ends_with("_file")
        };
        let secrets = settings.filter(|(key, value)| is_secret(key) && value.len() >= SHORTEST);
        Self(secrets.map(|(_, value)| value.to_owned()).collect())
    }

    /// An error's text, with no more of a server's XML than its code and its message.
    fn tell(&self, text: &str) -> String {
        let element = |name: &str| {
            let rest = text.split_once(&format!("<{name}>"))?.1;
            rest.split(['<', '\n']).next()
        };
        let text = match (text.find("<?xml").or(text.find("<Error")), element("Code")) {
            (Some(start), Some(code)) => {
                format!("{}{code}: {}", &text[..start], element("Message").unwrap_or_default())
            }
            _ => text.into(),
        };
        self.0.iter().fold(text, |text, secret| text.replace(secret, "***"))
    }

    /// The error for settings with which no client can be made.
    pub fn refusal(&self, error: &StoreError, help: &str) -> Error {
        let text = self.tell(&Error::describe(error).unwrap_or_else(|ours| ours.message().into()));
        Error::bad_config(text).with_help(help)
    }

    /// Keeps the variants that callers act on.
    fn redact(&self, error: StoreError) -> StoreError {
        let text = match Error::describe(&error) {
            Ok(text) => self.tell(&text),
            Err(ours) if ours.help().is_some() => return error,
            Err(ours) => self.tell(ours.message()),
        };
        let has = |words: &[&str]| words.iter().any(|word| text.contains(word));
        let help = if has(&["NoSuchBucket", "ContainerNotFound"]) {
            "check the bucket's name, or create it"
        } else if has(&["PermanentRedirect", "AuthorizationHeaderMalformed", "redirect without"]) {
            "give the bucket's region, in AWS_REGION or as --store-option region=NAME"
        } else if has(&["401 Unauthorized", "403 Forbidden"]) {
            "check the credentials, and that they may list, read, write and delete there"
        } else {
            return match error {
                StoreError::NotFound { path, .. } => {
                    StoreError::NotFound { path, source: text.into() }
                }
                StoreError::AlreadyExists { path, .. } => {
                    StoreError::AlreadyExists { path, source: text.into() }
                }
                StoreError::Precondition { path, .. } => {
                    StoreError::Precondition { path, source: text.into() }
                }
                StoreError::NotModified { .. } | StoreError::NotImplemented { .. } => error,
                _ => carry(Error::unavailable(text)),
            };
        };
        carry(Error::bad_config(text).with_help(help))
    }
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("***")
    }
}

pub(super) struct RedactingStore<S> {
    store: S,
    secrets: Secrets,
}

impl<S: ObjectStore> RedactingStore<S> {
    pub fn wrap(store: S, secrets: Secrets) -> Arc<dyn ObjectStore> {
        Arc::new(Self { store, secrets })
    }

    fn redacted<T>(&self, result: Result<T>) -> Result<T> {
        result.map_err(|error| self.secrets.redact(error))
    }

    fn all_redacted<T: 'static>(
        &self,
        stream: BoxStream<'static, Result<T>>,
    ) -> BoxStream<'static, Result<T>> {
        let secrets = self.secrets.clone();
        stream.map_err(move |error| secrets.redact(error)).boxed()
    }
}

impl<S: ObjectStore> fmt::Display for RedactingStore<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.store, f)
    }
}

/// The client's own `Debug` may show its keys.
impl<S: ObjectStore> fmt::Debug for RedactingStore<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.store, f)
    }
}

#[async_trait]
impl<S: ObjectStore> ObjectStore for RedactingStore<S> {
    async fn put_opts(&self, path: &Path, bytes: PutPayload, how: PutOptions) -> Result<PutResult> {
        self.redacted(self.store.put_opts(path, bytes, how).await)
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        how: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.redacted(self.store.put_multipart_opts(path, how).await)
    }

    async fn get_opts(&self, path: &Path, how: GetOptions) -> Result<GetResult> {
        self.redacted(self.store.get_opts(path, how).await)
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        self.all_redacted(self.store.delete_stream(paths))
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.all_redacted(self.store.list(prefix))
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.redacted(self.store.list_with_delimiter(prefix).await)
    }

    async fn copy_opts(&self, from: &Path, to: &Path, how: CopyOptions) -> Result<()> {
        self.redacted(self.store.copy_opts(from, to, how).await)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_that_repeats_the_request_shows_no_token() {
        let secrets = Secrets::of([("aws_secret_access_key", "hunter2")].into_iter());
        let body = "403 Forbidden: <?xml version=\"1.0\"?>\n<Error><Code>ExpiredToken</Code>\
                    <Message>hunter2 has expired</Message><Token-0>fetched</Token-0></Error>";
        let refusal = StoreError::Generic { store: "S3", source: body.into() };
        assert_eq!(
            Error::from(secrets.redact(refusal)).message(),
            "Generic S3 error: 403 Forbidden: ExpiredToken: *** has expired"
        );
    }
}
