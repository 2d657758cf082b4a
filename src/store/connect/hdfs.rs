//! HDFS, with the durability and the errors that the commit protocol needs.
//!
//! `hdfs-native-object-store` does the listing. Its writes are never synced to the DataNodes' disks,
//! its writers of one name share temporary names, and it waits for a stalled server for ever.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::TryFutureExt;
use futures::stream::{self, BoxStream, StreamExt};
use hdfs_native::{Client, ClientBuilder, HdfsError, WriteOptions};
use hdfs_native_object_store::HdfsObjectStore;
use object_store::path::Path;
use object_store::{
    CopyOptions, Error as StoreError, GetOptions, GetResult, GetResultPayload, ListResult,
    MultipartUpload, ObjectMeta, ObjectStore, PutMode, PutMultipartOptions, PutOptions, PutPayload,
    PutResult, RenameOptions, RenameTargetMode, Result,
};

use crate::Error;
use crate::options::Setting;
use crate::store::OpenForWriting;

pub(super) const DEFAULT_PORT: u16 = 8020;
/// Block sizes are multiples of this.
const SMALLEST_BLOCK: u64 = 1 << 20;
/// How long a call, or the writing of [`SYNC_BYTES`], may take.
const TIMEOUT: Duration = Duration::from_secs(120);
/// A sync covers only the block being written. This divides the usual block sizes, so one comes at
/// the end of each block.
const SYNC_BYTES: usize = 32 << 20;
/// The client would try an absent NameNode for minutes. The checkpoint and the job also try again.
const DEFAULTS: [(&str, &str); 2] =
    [("dfs.client.failover.max.attempts", "4"), ("dfs.client.failover.sleep.base.millis", "100")];

pub(super) fn connect(
    scheme: &str,
    authority: &str,
    settings: &[Setting],
) -> crate::Result<Arc<dyn ObjectStore>> {
    let given = settings.iter().map(|setting| (&*setting.key, &*setting.value));
    let config: Vec<_> = DEFAULTS.into_iter().chain(given).collect();
    let builder = || ClientBuilder::new().with_config(config.clone());
    let url = format!("{scheme}://{authority}");
    let client = match authority {
        "" => builder().build(),
        // A name with no port is a name service if Hadoop's configuration has it, and else a host.
        _ => builder().with_url(&url).build().or_else(|error| {
            builder().with_url(format!("{url}:{DEFAULT_PORT}")).build().map_err(|_| error)
        }),
    };
    let client = client.map_err(|error| {
        Error::bad_config(format!("{url}: {}", describe(&error)))
            .with_help("write hdfs://NAMENODE:PORT/PATH, or set HADOOP_CONF_DIR")
    })?;
    let replication = config.iter().rfind(|(key, _)| *key == "dfs.replication");
    let replication = replication.map(|(_, value)| value.parse()).transpose();
    Ok(Arc::new(Hdfs {
        url,
        reader: HdfsObjectStore::new(client.clone()),
        client,
        replication: replication
            .map_err(|_| Error::bad_config("the store option dfs.replication is not a number"))?,
    }))
}

struct Hdfs {
    url: String,
    client: Client,
    reader: HdfsObjectStore,
    replication: Option<u32>,
}

impl Hdfs {
    async fn write(&self, file: &str, payload: PutPayload, overwrite: bool) -> Result<()> {
        let options =
            WriteOptions { overwrite, replication: self.replication, ..Default::default() };
        let mut writer = call(file, self.client.create(file, options)).await?;
        let mut left = payload.content_length();
        let mut unsynced = 0;
        for mut bytes in payload {
            while !bytes.is_empty() {
                let piece = bytes.split_to(bytes.len().min(SYNC_BYTES - unsynced));
                left -= piece.len();
                unsynced = (unsynced + piece.len()) % SYNC_BYTES;
                call(file, writer.write_bytes(piece)).await?;
                if unsynced == 0 || left == 0 {
                    let sync = async {
                        match writer.hsync().await {
                            // HDFS cannot sync an erasure-coded file.
                            Err(HdfsError::UnsupportedFeature(_)) => Ok(()),
                            synced => synced,
                        }
                    };
                    call(file, sync).await?;
                }
            }
        }
        call(file, writer.close()).await
    }
}

#[async_trait]
impl ObjectStore for Hdfs {
    async fn put_opts(&self, path: &Path, bytes: PutPayload, how: PutOptions) -> Result<PutResult> {
        let overwrite = match how.mode {
            PutMode::Create => false,
            PutMode::Overwrite => true,
            PutMode::Update(_) => return self.reader.put_opts(path, bytes, how).await,
        };
        let file = format!("/{path}");
        if bytes.content_length() == 0 {
            self.write(&file, bytes, overwrite).await?;
        } else {
            // It starts with the real name, by which recovery knows what a kill left behind.
            let (directory, name) = file.rsplit_once('/').unwrap_or_default();
            let hidden = format!("{directory}/.{name}.tmp-{}", uuid::Uuid::new_v4().simple());
            let put = async {
                self.write(&hidden, bytes, false).await?;
                call(&hidden, self.client.rename(&hidden, &file, overwrite)).await
            };
            if let Err(error) = put.await {
                let _ = call(&hidden, self.client.delete(&hidden, false)).await;
                return Err(error);
            }
        }
        Ok(PutResult { e_tag: None, version: None, extensions: Default::default() })
    }

    async fn rename_opts(&self, from: &Path, to: &Path, how: RenameOptions) -> Result<()> {
        let (from, to) = (format!("/{from}"), format!("/{to}"));
        let overwrite = matches!(how.target_mode, RenameTargetMode::Overwrite);
        let rename = || call(&from, self.client.rename(&from, &to, overwrite));
        match rename().await {
            // The NameNode says this of a missing source and of a missing target directory alike.
            Err(StoreError::NotFound { .. }) => {
                call(&from, self.client.get_file_info(&from)).await?;
                let directory = &to[..to.rfind('/').unwrap_or_default().max(1)];
                call(directory, self.client.mkdirs(directory, 0o755, true)).await?;
                rename().await
            }
            renamed => renamed,
        }
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        how: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.reader.put_multipart_opts(path, how).await
    }

    async fn get_opts(&self, path: &Path, how: GetOptions) -> Result<GetResult> {
        let file = format!("/{path}");
        let head = GetOptions { head: true, ..how.clone() };
        let mut found = bounded(self.reader.get_opts(path, head)).await?;
        let reader = call(&file, self.client.read(&file)).await?;
        // The client cannot read the block that is being written, and panics if it is asked to.
        let (size, readable) = (found.meta.size, reader.file_length() as u64);
        if how.head {
            if readable < size {
                found.extensions.insert(OpenForWriting::Yes);
            } else if size > 0 && size.is_multiple_of(SMALLEST_BLOCK) {
                found.extensions.insert(OpenForWriting::Possibly);
            }
            return Ok(found);
        }
        let range = how.range.map_or(Ok(0..size), |range| range.as_range(size));
        let range = range.map_err(|error| carry(Error::unavailable(error.to_string())))?;
        if range.end > readable {
            return Err(carry(Error::unavailable("another program is writing it")));
        }
        let pieces =
            reader.read_range_stream(range.start as usize, (range.end - range.start) as usize);
        let pieces = pieces.map(move |piece| piece.map_err(|error| convert(&file, &error)));
        Ok(GetResult {
            payload: GetResultPayload::Stream(all_bounded(pieces.boxed())),
            range,
            ..found
        })
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        all_bounded(self.reader.delete_stream(paths))
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        all_bounded(self.reader.list(prefix))
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        bounded(self.reader.list_with_delimiter(prefix)).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, how: CopyOptions) -> Result<()> {
        self.reader.copy_opts(from, to, how).await
    }
}

impl fmt::Display for Hdfs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.url)
    }
}

/// The client's own `Debug` may show its tokens.
impl fmt::Debug for Hdfs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.url)
    }
}

fn call<T>(
    path: &str,
    call: impl Future<Output = hdfs_native::Result<T>>,
) -> impl Future<Output = Result<T>> {
    // The client's futures are so large that a few nested copies overflow a thread's stack.
    bounded(Box::pin(call).map_err(|error| convert(path, &error)))
}

async fn bounded<T>(call: impl Future<Output = Result<T>>) -> Result<T> {
    match tokio::time::timeout(TIMEOUT, call).await {
        Ok(Err(StoreError::Generic { store, source })) => Err(match source.downcast_ref() {
            Some(error) => convert("", error),
            None => StoreError::Generic { store, source },
        }),
        Ok(result) => result,
        Err(_) => Err(carry(Error::unavailable(format!("no answer in {} s", TIMEOUT.as_secs())))),
    }
}

fn all_bounded<T: Send + 'static>(
    items: BoxStream<'static, Result<T>>,
) -> BoxStream<'static, Result<T>> {
    let next = |mut items: BoxStream<'static, Result<T>>| async move {
        let item = bounded(async { items.next().await.transpose() }).await;
        Some((item.transpose()?, items))
    };
    stream::unfold(items, next).fuse().boxed()
}

fn convert(path: &str, error: &HdfsError) -> StoreError {
    let (path, text) = (path.to_owned(), describe(error));
    let exception = match error {
        HdfsError::RPCError(class, _) | HdfsError::FatalRPCError(class, _) => class.as_str(),
        _ => "",
    };
    match error {
        HdfsError::AlreadyExists(_) => StoreError::AlreadyExists { path, source: text.into() },
        HdfsError::FileNotFound(_) => StoreError::NotFound { path, source: text.into() },
        _ if exception.ends_with(".FileNotFoundException") => {
            StoreError::NotFound { path, source: text.into() }
        }
        _ if exception.ends_with(".AccessControlException") => carry(
            Error::bad_config(text)
                .with_help("check the folder's permissions, and HADOOP_USER_NAME or `klist`"),
        ),
        _ => carry(Error::unavailable(text)),
    }
}

fn carry(error: Error) -> StoreError {
    StoreError::Generic { store: "HDFS", source: Box::new(error) }
}

/// The reason, which most of the client's errors do not print, without a Java stack trace.
fn describe(error: &HdfsError) -> String {
    use HdfsError::*;
    match error {
        IOError(error) => error.to_string(),
        RPCError(_, reason)
        | FatalRPCError(_, reason)
        | AlreadyExists(reason)
        | DataTransferError(reason)
        | InvalidArgument(reason)
        | OperationFailed(reason)
        | SASLError(reason) => reason.lines().next().unwrap_or_default().into(),
        other => format!("{other:?}"),
    }
}
