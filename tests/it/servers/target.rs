//! An empty folder in some store, and its content as a stock client sees it.

use std::path::PathBuf;
use std::sync::Arc;

use futures::TryStreamExt;
use hdfs_native_object_store::HdfsObjectStoreBuilder;
use partwise::object_store::aws::AmazonS3Builder;
use partwise::object_store::azure::MicrosoftAzureBuilder;
use partwise::object_store::memory::InMemory;
use partwise::object_store::path::Path;
use partwise::object_store::{Error, ObjectStore, ObjectStoreExt};
use partwise::options::Setting;
use partwise::store::Store;

use super::{block_on, unique};
use crate::support::{self, Scratch};

const S3_SETTINGS: [(&str, &str); 3] = [
    ("AWS_ENDPOINT_URL", "http://127.0.0.1:19000"),
    ("AWS_ACCESS_KEY_ID", "testkey"),
    ("AWS_SECRET_ACCESS_KEY", "testsecret"),
];
const AZURE_SETTINGS: [(&str, &str); 3] = [
    ("AZURE_STORAGE_ENDPOINT", "http://127.0.0.1:19100/account"),
    ("AZURE_STORAGE_ACCOUNT_NAME", "account"),
    ("AZURE_STORAGE_ACCOUNT_KEY", "dGVzdHNlY3JldA=="),
];
pub const NAMENODE: &str = "hdfs://127.0.0.1:18020";

/// Keys and a loopback endpoint for each cloud.
pub fn settings() -> impl Iterator<Item = (&'static str, &'static str)> {
    S3_SETTINGS.into_iter().chain(AZURE_SETTINGS)
}

pub struct Target {
    /// Empty for memory, which no command can reach.
    pub url: String,
    /// The server to take away for an outage.
    pub server: Option<&'static str>,
    /// A stock client and the folder's path in it, unless it is on the local disk.
    remote: Option<(Arc<dyn ObjectStore>, Path)>,
    scratch: Scratch,
}

impl Target {
    pub fn memory() -> Self {
        Self { url: String::new(), ..Self::remote("", InMemory::new(), None) }
    }

    pub fn disk() -> Self {
        let scratch = Scratch::new();
        let url = scratch.path("out").to_str().unwrap().into();
        Self { url, server: None, remote: None, scratch }
    }

    pub fn minio() -> Self {
        let mut builder = AmazonS3Builder::new().with_bucket_name("test").with_allow_http(true);
        for (key, value) in S3_SETTINGS {
            builder = builder.with_config(key.to_lowercase().parse().unwrap(), value);
        }
        Self::remote("s3://test", builder.build().unwrap(), Some("minio"))
    }

    /// A folder of MinIO whose path needs no escaping.
    pub fn minio_at(root: &str) -> Self {
        let mut target = Self::minio();
        target.url = format!("s3://test/{root}");
        target.remote = target.remote.take().map(|(client, _)| (client, root.into()));
        target
    }

    pub fn azurite() -> Self {
        let mut builder = MicrosoftAzureBuilder::new().with_url("az://test").with_allow_http(true);
        for (key, value) in AZURE_SETTINGS {
            builder = builder.with_config(key.to_lowercase().parse().unwrap(), value);
        }
        Self::remote("az://test", builder.build().unwrap(), Some("azurite"))
    }

    pub fn hdfs() -> Self {
        let client = block_on(async { HdfsObjectStoreBuilder::new().with_url(NAMENODE).build() });
        Self::remote(NAMENODE, client.unwrap(), Some("namenode"))
    }

    fn remote(base: &str, client: impl ObjectStore, server: Option<&'static str>) -> Self {
        let root = Path::parse(format!("{}/a b 5%25", unique("test"))).unwrap();
        let url = format!("{base}/{root}");
        Self { url, server, remote: Some((Arc::new(client), root)), scratch: Scratch::new() }
    }

    /// The folder as partwise opens it.
    pub fn store(&self) -> Store {
        let settings =
            Vec::from_iter(settings().map(|(k, v)| Setting { key: k.into(), value: v.into() }));
        match &self.remote {
            Some((client, root)) if self.url.is_empty() => Store::new(client.clone(), root.clone()),
            _ => block_on(async { Store::open(&self.url, &settings).unwrap() }),
        }
    }

    pub fn write(&self, name: &str, content: impl Into<Vec<u8>>) {
        match &self.remote {
            None => drop(self.scratch.write(&format!("out/{name}"), content.into())),
            Some((client, root)) => {
                let path = Path::parse(format!("{root}/{name}")).unwrap();
                block_on(client.put(&path, content.into().into())).unwrap();
            }
        }
    }

    /// The names of all files, as they are listed now.
    pub fn files(&self) -> Vec<String> {
        let Some((client, root)) = &self.remote else {
            return support::all_files(&self.scratch.path("out"));
        };
        let listed: Vec<_> = block_on(client.list(Some(root)).try_collect()).unwrap();
        let names = listed.iter().map(|meta| &meta.location.as_ref()[root.as_ref().len() + 1..]);
        names.map(String::from).collect()
    }

    /// A local folder with all that is there now.
    pub fn copy(&self) -> PathBuf {
        let Some((client, root)) = &self.remote else { return self.scratch.path("out") };
        let copy = unique("copy");
        // The client of HDFS panics on a file that is being written.
        for name in self.files().into_iter().filter(|name| !name.contains(".tmp-")) {
            let path = Path::parse(format!("{root}/{name}")).unwrap();
            match block_on(async { client.get(&path).await?.bytes().await }) {
                Ok(content) => drop(self.scratch.write(&format!("{copy}/{name}"), content)),
                Err(Error::NotFound { .. }) => {}
                // A running job renames and deletes its own files under a reader's hands.
                Err(error) => assert!(name.starts_with("_partwise"), "{error}"),
            }
        }
        self.scratch.path(&copy)
    }

    pub fn rows(&self) -> Vec<String> {
        support::rows(&self.copy())
    }

    /// Checks that no staged or temporary file is left.
    #[track_caller]
    pub fn assert_is_tidy(&self) {
        let is_litter = |name: &&String| name.contains("staging/") || name.contains(".tmp");
        assert_eq!(self.files().iter().filter(is_litter).collect::<Vec<_>>(), [""; 0]);
    }
}
