//! Where cloud buckets differ from a disk: they have no rename, no folders, and rules for names.

use std::time::Duration;

use object_store::{GetOptions, GetRange, ObjectStore, ObjectStoreExt};

use super::Store;
use crate::{Error, Result};

const MAX_KEY_BYTES: usize = 1024;
/// Azure may answer a copy before it has made it. This is how long that is waited for.
const AZURE_COPY_TIME: Duration = Duration::from_secs(60);
/// How much of its end tells one Parquet file from another of the same size.
const COMPARED_BYTES: u64 = 64 << 10;

/// A store that renames by copying.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Cloud {
    S3,
    Gcs,
    Azure,
}

impl Cloud {
    /// A client's name is all that `object_store` tells of one that a user has made.
    pub(super) fn of(objects: &dyn ObjectStore) -> Option<Self> {
        let name = objects.to_string();
        let known = [
            ("AmazonS3", Self::S3),
            ("GoogleCloudStorage", Self::Gcs),
            ("MicrosoftAzure", Self::Azure),
        ];
        known.into_iter().find(|(client, _)| name.contains(client)).map(|(_, cloud)| cloud)
    }

    fn refuses(self, character: char) -> bool {
        match character {
            // A listing is XML, which cannot hold these.
            '\u{fffe}' | '\u{ffff}' => self != Self::Gcs,
            '\u{80}'..='\u{9f}' | '\u{fdd0}'..='\u{fdef}' | '\u{fff0}'..='\u{fff8}' => {
                self == Self::Azure
            }
            _ => false,
        }
    }
}

/// Whether an object only stands for a folder. Consoles and Hadoop make empty ones, and the client
/// drops the `/` at the end of their names. partwise's own empty files are all under hidden names.
pub(super) fn is_folder_marker(name: &str, size: u64) -> bool {
    size == 0 && !name.split('/').any(|part| part.starts_with(['.', '_']))
}

impl Store {
    /// Which cloud the store is in, if any.
    pub(crate) fn cloud(&self) -> Option<Cloud> {
        self.cloud
    }

    /// Fails if the store would refuse a file of this name, or keep it under another.
    pub(crate) fn check_name(&self, name: &str) -> Result<()> {
        let Some(cloud) = self.cloud else { return Ok(()) };
        let bytes = self.root.as_ref().len() + 1 + name.len();
        let (problem, help) = if bytes > MAX_KEY_BYTES {
            (
                format!("would have a key of {bytes} bytes, and the limit is {MAX_KEY_BYTES}"),
                "partition by a shorter value, such as left(x, 50) or md5(x) in --sql",
            )
        } else if let Some(character) = name.chars().find(|character| cloud.refuses(*character)) {
            (
                format!("cannot have U+{:04X} in its name", u32::from(character)),
                "replace that character in --sql",
            )
        } else if cloud == Cloud::Azure && name.split('/').any(|part| part.ends_with('.')) {
            ("would lose the dot at the end of a name".into(), "end the name in another character")
        } else {
            return Ok(());
        };
        let start: String = name.chars().take(40).collect();
        Err(Error::bad_input(format!("in {self}, the part {start:?}... {problem}")).with_help(help))
    }

    /// Copies a file of `size` bytes, or returns false if there is none. It waits to see the copy,
    /// because S3 can answer a failed copy with 200, and Azure one that it has only begun with 202.
    pub(super) async fn checked_copy(
        &self,
        cloud: Cloud,
        from: &str,
        to: &str,
        size: u64,
    ) -> Result<bool> {
        let copied = self.objects.copy(&self.path(from)?, &self.path(to)?).await;
        if self.found("publish", to, copied)?.is_none() {
            return Ok(false);
        }
        let patience = if cloud == Cloud::Azure { AZURE_COPY_TIME } else { Duration::ZERO };
        let (began, mut pause) = (tokio::time::Instant::now(), Duration::from_millis(50));
        while !self.is_copy(from, to, size).await? {
            if began.elapsed() >= patience {
                let error = Error::unavailable("the store accepted the copy, but has not made it");
                return Err(self.failed("publish", to, error));
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(Duration::from_secs(2));
        }
        Ok(true)
    }

    async fn is_copy(&self, from: &str, to: &str, size: u64) -> Result<bool> {
        let head =
            async |name| self.found("read", name, self.objects.head(&self.path(name)?).await);
        let (source, target) = futures::try_join!(head(from), head(to))?;
        // With no source, another process has finished this very rename.
        let Some(source) = source else { return Ok(true) };
        let Some(target) = target.filter(|target| target.size == size) else { return Ok(false) };
        if target.last_modified > source.last_modified || target.e_tag == source.e_tag {
            return Ok(true);
        }
        // The target may still be the older file that a rewritten part is to replace.
        let end = async |name| {
            let range = GetRange::Bounded(size.saturating_sub(COMPARED_BYTES)..size);
            let (path, options) = (self.path(name)?, GetOptions::new().with_range(Some(range)));
            let bytes = async { self.objects.get_opts(&path, options).await?.bytes().await };
            self.found("read", name, bytes.await)
        };
        let (source, target) = futures::try_join!(end(from), end(to))?;
        Ok(source.is_none() || source == target)
    }
}
