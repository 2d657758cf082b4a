//! From a path or URL to an [`object_store`].

mod bucket;
mod connect;
mod local;
mod lock;
pub(crate) mod table_formats;
mod upload;
mod write_behind;

use std::collections::BTreeSet;
use std::fmt;
use std::fs::File;
use std::io::Write;
use std::path::{Path as LocalPath, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, PutPayload};

pub(crate) use self::bucket::Cloud;
#[cfg(feature = "iceberg")]
pub(crate) use self::connect::aws_credentials;
pub(crate) use self::connect::{canonical_url, connect};
pub(crate) use self::local::resolve;
pub(crate) use self::lock::Lock;
pub(crate) use self::upload::{Upload, UploadBudget};
use crate::options::Setting;
use crate::{Error, Result};

/// How many requests or syncs run at once. Concurrent syncs share one journal commit.
pub(crate) const CONCURRENCY: usize = 32;

/// In the extensions of the answer to a `head`, where a store shows files before they are closed.
#[derive(Debug, Clone, Copy, PartialEq)]
#[cfg_attr(not(feature = "hdfs"), expect(dead_code))]
pub(crate) enum OpenForWriting {
    Yes,
    /// It ends with a full block, which is all that shows of a file whose next block has begun.
    Possibly,
}

/// A directory in an object store or on a local disk.
///
/// Names within it are relative, with `/` between their parts, and are taken literally.
#[derive(Debug, Clone)]
pub struct Store {
    objects: Arc<dyn ObjectStore>,
    cloud: Option<Cloud>,
    root: Path,
    url: String,
    local: Option<PathBuf>,
}

impl Store {
    /// The directory at a local path or a URL. Nothing is read or written yet.
    pub fn open(location: &str, settings: &[Setting]) -> Result<Self> {
        match local_path(location) {
            Some(path) => local::open(path),
            None => {
                let (objects, root) = connect(location, settings)?;
                Ok(Self::at(location, objects, root))
            }
        }
    }

    /// A directory in a store whose every write is durable when it returns.
    pub fn new(objects: Arc<dyn ObjectStore>, root: Path) -> Self {
        let (url, cloud) = (format!("{objects}/{root}"), Cloud::of(&*objects));
        Self { url, objects, cloud, root, local: None }
    }

    /// A directory in a store, which messages name by this URL.
    pub(crate) fn at(url: &str, objects: Arc<dyn ObjectStore>, root: Path) -> Self {
        Self { url: without_password(url), ..Self::new(objects, root) }
    }

    /// The store that holds the directory.
    pub fn objects(&self) -> &Arc<dyn ObjectStore> {
        &self.objects
    }

    /// The directory's path in that store.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The directory as a URL, unescaped and with no password.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The directory's absolute path, if it is on a local disk.
    pub fn local_path(&self) -> Option<&LocalPath> {
        self.local.as_deref()
    }

    /// A directory within this one.
    pub(crate) fn child(&self, name: &str) -> Result<Self> {
        Ok(Self {
            root: self.path(name)?,
            url: format!("{}/{name}", self.url),
            local: self.local.as_ref().map(|path| path.join(name)),
            ..self.clone()
        })
    }

    /// The directory above this one, with this one's name in it.
    pub(crate) fn parent(&self) -> Option<(Self, &str)> {
        let name = self.root.filename()?;
        let parent = Self {
            root: self.root.parent()?,
            url: split(&self.url).0.into(),
            local: self.local.as_ref().and_then(|path| path.parent()).map(Into::into),
            ..self.clone()
        };
        Some((parent, name))
    }

    /// `Path::join` would escape the `%` of a Hive name a second time.
    pub(crate) fn path(&self, name: &str) -> Result<Path> {
        Path::parse(join(self.root.as_ref(), name))
            .map_err(|error| Error::bad_config(format!("{name:?} cannot be a file name: {error}")))
    }

    /// Says what was being done to which file.
    pub(crate) fn failed(&self, action: &str, name: &str, error: impl Into<Error>) -> Error {
        let error = error.into().context(join(&format!("cannot {action} {self}"), name));
        match error.help() {
            Some(_) => error,
            None => error.with_help(
                "nothing is lost; check the space, the permissions and the connection, \
                 then run the same command again",
            ),
        }
    }

    /// How often to send a write. After a failed sync a disk may have dropped the data and yet
    /// report success next time, so only a remote store gets a second try.
    pub(crate) fn tries(&self, tolerable_failures: u32) -> u32 {
        if self.local.is_some() { 1 } else { tolerable_failures.saturating_add(1) }
    }

    /// Turns "not found" into `None`.
    fn found<T>(
        &self,
        action: &str,
        name: &str,
        got: object_store::Result<T>,
    ) -> Result<Option<T>> {
        match got {
            Ok(value) => Ok(Some(value)),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(self.failed(action, name, error)),
        }
    }

    pub(crate) async fn get(&self, name: &str) -> Result<Option<Bytes>> {
        let path = self.path(name)?;
        self.found("read", name, async { self.objects.get(&path).await?.bytes().await }.await)
    }

    pub(crate) async fn size(&self, name: &str) -> Result<Option<u64>> {
        let meta = self.objects.head(&self.path(name)?).await;
        self.found("read", name, meta.map(|meta| meta.size))
    }

    pub(crate) async fn get_range(&self, name: &str, range: std::ops::Range<u64>) -> Result<Bytes> {
        self.objects
            .get_range(&self.path(name)?, range)
            .await
            .map_err(|error| self.failed("read", name, error))
    }

    /// Creates a whole, durable file, or returns false because the name is taken.
    pub(crate) async fn create(&self, name: &str, content: Bytes) -> Result<bool> {
        let (path, mode) = (self.path(name)?, PutMode::Create.into());
        match self.objects.put_opts(&path, content.into(), mode).await {
            Ok(_) => Ok(true),
            Err(object_store::Error::AlreadyExists { .. }) => Ok(false),
            Err(error) => Err(self.failed("write", name, error)),
        }
    }

    /// Writes a file and makes its content durable. Its name is durable once its directory is synced.
    pub(crate) async fn put(&self, name: &str, content: PutPayload) -> Result<()> {
        // `LocalFileSystem` would write under a second name first, which a kill leaves behind.
        let written = match &self.local {
            Some(root) => local::write(root.join(name), content).await,
            None => return self.replace(name, content).await,
        };
        written.map_err(|error| self.failed("write", name, error))?;
        self.sync(name).await
    }

    /// Writes a durable file in one step, so that a reader sees all of the old or all of the new one.
    pub(crate) async fn replace(&self, name: &str, content: PutPayload) -> Result<()> {
        let written = self.objects.put(&self.path(name)?, content).await;
        written.map(drop).map_err(|error| self.failed("write", name, error))
    }

    /// Deletes what a kill left of writes in `directory`, of files whose names start with `prefix`.
    pub(crate) async fn delete_cut_writes(&self, directory: &str, prefix: &str) -> Result<()> {
        if self.cloud.is_some() {
            return Ok(());
        }
        // A disk has them as `NAME#1`, and HDFS as `.NAME.tmp-ID`.
        let is_cut = |name: &&String| match name.strip_prefix('.') {
            Some(hidden) => hidden.starts_with(prefix),
            None => name.starts_with(prefix) && name.contains('#'),
        };
        let (files, _) = self.list(directory).await?;
        let cut: Vec<String> =
            files.iter().filter(is_cut).map(|name| join(directory, name)).collect();
        self.delete(cut).await
    }

    /// Renames a file of `size` bytes over any that has the new name. Returns false if there is no
    /// such file.
    pub(crate) async fn rename(&self, from: &str, to: &str, size: u64) -> Result<bool> {
        if let Some(root) = &self.local {
            let renamed = local::rename(root.join(from), root.join(to)).await;
            return renamed.map_err(|error| self.failed("publish", to, error));
        }
        if let Some(cloud) = self.cloud {
            let is_copied = self.checked_copy(cloud, from, to, size).await?;
            return self.delete(is_copied.then(|| from.to_owned())).await.map(|()| is_copied);
        }
        let renamed = self.objects.rename(&self.path(from)?, &self.path(to)?).await;
        Ok(self.found("publish", to, renamed)?.is_some())
    }

    /// Gives a file of `size` bytes a second name. On a disk that is a link.
    #[cfg(feature = "tables")]
    pub(crate) async fn copy(&self, from: &str, to: &str, size: u64) -> Result<()> {
        let is_copied = match (&self.local, self.cloud) {
            (Some(root), _) => local::link(root.join(from), root.join(to))
                .await
                .map_err(|e| self.failed("publish", to, e))?,
            (None, Some(cloud)) => self.checked_copy(cloud, from, to, size).await?,
            (None, None) => self
                .found("publish", to, self.objects.copy(&self.path(from)?, &self.path(to)?).await)?
                .is_some(),
        };
        if is_copied {
            Ok(())
        } else {
            Err(self.failed("find", from, Error::unavailable("it was deleted")))
        }
    }

    /// When a file was written, if it exists.
    #[cfg(feature = "delta")]
    pub(crate) async fn modified_millis(&self, name: &str) -> Result<Option<i64>> {
        let meta = self.objects.head(&self.path(name)?).await;
        self.found("read", name, meta.map(|meta| meta.last_modified.timestamp_millis()))
    }

    /// Whether there is any file under a directory. Of a long listing it reads only the start.
    pub(crate) async fn has_files(&self, directory: &str) -> Result<bool> {
        if self.local.as_ref().is_some_and(|root| !root.join(directory).is_dir()) {
            return Ok(false);
        }
        let listed = self.objects.list(Some(&self.path(directory)?));
        let first = listed.try_filter(|meta| std::future::ready(meta.size > 0)).try_next().await;
        Ok(self.found("list", directory, first)?.flatten().is_some())
    }

    /// Opens a file if it exists. One in a remote store is first copied to a temporary file.
    pub(crate) async fn open_file(&self, name: &str) -> Result<Option<File>> {
        if let Some(root) = &self.local {
            return local::found(File::open(root.join(name)))
                .map_err(|e| self.failed("read", name, e));
        }
        let Some(found) = self.found("read", name, self.objects.get(&self.path(name)?).await)?
        else {
            return Ok(None);
        };
        let (mut pieces, mut copy) = (found.into_stream(), tempfile::tempfile()?);
        while let Some(piece) = pieces.try_next().await.map_err(|e| self.failed("read", name, e))? {
            copy.write_all(&piece)?;
        }
        Ok(Some(copy))
    }

    /// Deletes those of the files that exist.
    pub(crate) async fn delete(&self, names: impl IntoIterator<Item = String>) -> Result<()> {
        let names: Vec<String> = names.into_iter().collect();
        if let Some(root) = self.local.clone().filter(|_| !names.is_empty()) {
            return local::delete(root, names).await.map_err(|e| self.failed("delete in", "", e));
        }
        for_each(names, |name| async move {
            let deleted = self.objects.delete(&self.path(&name)?).await;
            self.found("delete", &name, deleted).map(drop)
        })
        .await
    }

    /// Makes a file's content, or the names in a directory, durable.
    pub(crate) async fn sync(&self, name: &str) -> Result<()> {
        let Some(root) = &self.local else { return Ok(()) };
        local::sync(root.join(name)).await.map_err(|error| self.failed("sync", name, error))
    }

    /// Makes the presence or absence of these files durable, with the directories above them.
    pub(crate) async fn sync_names(&self, names: impl IntoIterator<Item = &str>) -> Result<()> {
        let directories: BTreeSet<String> =
            names.into_iter().flat_map(ancestors).map(String::from).collect();
        for_each(directories, |name| async move { self.sync(&name).await }).await
    }

    /// The names of the files, and of the directories, right in a directory.
    pub(crate) async fn list(&self, directory: &str) -> Result<(Vec<String>, Vec<String>)> {
        if let Some(root) = &self.local {
            let listed = local::list(root.join(directory)).await;
            return listed.map_err(|error| self.failed("list", directory, error));
        }
        let prefix = self.path(directory)?;
        let listed = self.objects.list_with_delimiter(Some(&prefix)).await;
        let Some(listed) = self.found("list", directory, listed)? else {
            return Ok(Default::default());
        };
        let name = |path: &Path| path.filename().map(String::from);
        // A console marks a folder with an empty object, which is listed under the folder's own name.
        let files = listed.objects.iter().filter(|meta| meta.location != prefix);
        let files = files.filter_map(|meta| name(&meta.location)).collect();
        Ok((files, listed.common_prefixes.iter().filter_map(name).collect()))
    }

    /// The names of all files at any depth, in order.
    pub(crate) async fn list_all(&self) -> Result<Vec<String>> {
        let Some(root) = self.local.clone() else {
            return Ok(self.list_details().await?.into_iter().map(|(name, ..)| name).collect());
        };
        let mut names =
            local::list_all(root).await.map_err(|error| self.failed("list", "", error))?;
        names.sort();
        Ok(names)
    }

    /// The same, each with its size and the time in milliseconds at which it was written.
    pub(crate) async fn list_details(&self) -> Result<Vec<(String, u64, i64)>> {
        let mut files = match self.local.clone() {
            Some(root) => {
                local::list_details(root).await.map_err(|error| self.failed("list", "", error))?
            }
            None => {
                let listed = self.objects.list(Some(&self.root)).try_collect().await;
                let objects: Vec<ObjectMeta> = self.found("list", "", listed)?.unwrap_or_default();
                let file = |meta: &ObjectMeta| {
                    let name = meta.location.as_ref()[self.root.as_ref().len()..].trim_matches('/');
                    let details =
                        (name.to_owned(), meta.size, meta.last_modified.timestamp_millis());
                    (!bucket::is_folder_marker(name, meta.size)).then_some(details)
                };
                objects.iter().filter_map(file).collect()
            }
        };
        files.sort();
        Ok(files)
    }
}

impl fmt::Display for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.local {
            Some(path) => write!(f, "{}", path.display()),
            None => f.write_str(&self.url),
        }
    }
}

/// Runs `action` on each item, [`CONCURRENCY`] at a time, until one fails.
pub(crate) async fn for_each<T, F: Future<Output = Result<()>>>(
    items: impl IntoIterator<Item = T>,
    action: impl FnMut(T) -> F,
) -> Result<()> {
    let actions: Vec<F> = items.into_iter().map(action).collect();
    stream::iter(actions).buffer_unordered(CONCURRENCY).try_collect().await
}

/// Runs `action` until it succeeds, fails for good, or has been tried `tries` times.
pub(crate) async fn retry<T, F: Future<Output = Result<T>>>(
    tries: u32,
    mut action: impl FnMut() -> F,
) -> Result<T> {
    for failures in 1..tries {
        match action().await {
            Err(error) if error.is_transient() => {
                tracing::warn!("{}; trying again", error.message())
            }
            done => return done,
        }
        tokio::time::sleep(Duration::from_millis(50 << failures.min(8))).await;
    }
    action().await
}

/// The path that a location names, unless it is the URL of a remote store.
pub(crate) fn local_path(location: &str) -> Option<&LocalPath> {
    match location.split_once("://") {
        Some(("file", path)) => Some(path.as_ref()),
        Some((scheme, _)) if scheme.chars().all(|c| c.is_ascii_alphanumeric()) => None,
        _ => Some(location.as_ref()),
    }
}

/// A URL with no password, which must reach neither messages nor checkpoints.
pub(crate) fn without_password(url: &str) -> String {
    let (scheme, rest) = url.split_once("://").unwrap_or_default();
    let authority = rest.split('/').next().unwrap_or_default();
    let rest = match authority.rsplit_once('@') {
        Some((user, _)) if user.contains(':') => &rest[user.len() + 1..],
        _ => rest,
    };
    format!("{scheme}://{}", rest.trim_end_matches('/'))
}

/// `directory/name`, where either may be empty.
pub(crate) fn join(directory: &str, name: &str) -> String {
    let slash = if directory.is_empty() || name.is_empty() { "" } else { "/" };
    format!("{directory}{slash}{name}")
}

/// The directory of a name, and the rest of it.
pub(crate) fn split(name: &str) -> (&str, &str) {
    name.rsplit_once('/').unwrap_or(("", name))
}

/// The directories above a name, from the nearest to `""`.
fn ancestors(name: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(split(name).0), |name| (!name.is_empty()).then(|| split(name).0))
}

/// A path or a URL as text, in which checkpoints and messages name it.
pub(crate) fn location_text(location: &LocalPath) -> Result<String> {
    let refusal = || {
        Error::bad_config(format!("the path {location:?} is not UTF-8"))
            .with_help("rename it, or give a link to it")
    };
    location.to_str().map(String::from).ok_or_else(refusal)
}
