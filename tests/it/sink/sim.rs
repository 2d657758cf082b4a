//! A simulated bucket whose processes crash, stall and lose answers at chosen points.
//!
//! Every request is a point, and a write is two: before it takes effect, and after. Every write
//! is durable, and a rename is a copy and then a delete.

use std::fmt;
use std::sync::{Arc, Mutex};

use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use partwise::async_trait;
use partwise::object_store::memory::InMemory;
use partwise::object_store::path::Path;
use partwise::object_store::{
    self, CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    ObjectStoreExt, PutMultipartOptions, PutOptions, PutPayload, PutResult,
};
use partwise::store::Store;
use tokio::sync::watch;

use crate::support::Files;

const ROOT: &str = "out";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fault {
    None,
    /// From this point on, the process does nothing until it is woken. If it never is, it crashed.
    Stall(u64),
    /// The request at this point fails. After a write, that is a lost acknowledgement.
    Fail(u64),
}

/// One simulated bucket.
#[derive(Debug, Clone, Default)]
pub struct Sim(Arc<InMemory>);

impl Sim {
    pub fn process(&self, fault: Fault) -> Process {
        let state = ProcessState {
            sim: self.clone(),
            fault,
            points: Mutex::new(0),
            stalled: watch::Sender::new(false),
        };
        Process(Arc::new(state))
    }

    /// Every file of the output, by its relative name.
    pub fn files(&self) -> Files {
        let objects: Vec<_> = at_once(self.0.list(None).collect());
        let file = |object: object_store::Result<ObjectMeta>| {
            let path = object.unwrap().location;
            let content = at_once(async { self.0.get(&path).await?.bytes().await });
            Some((path.as_ref()[ROOT.len() + 1..].to_owned(), content.ok()?))
        };
        objects.into_iter().filter_map(file).collect()
    }

    /// Writes or deletes a file behind the jobs' backs.
    #[cfg(all(feature = "cli", target_os = "linux"))]
    pub fn set(&self, name: &str, content: Option<bytes::Bytes>) {
        let path = Path::parse(format!("{ROOT}/{name}")).unwrap();
        match content {
            Some(content) => drop(at_once(self.0.put(&path, content.into())).unwrap()),
            None => at_once(self.0.delete(&path)).unwrap(),
        }
    }
}

fn at_once<T>(call: impl Future<Output = T>) -> T {
    call.now_or_never().expect("a store in memory never waits")
}

#[derive(Debug)]
struct ProcessState {
    sim: Sim,
    fault: Fault,
    points: Mutex<u64>,
    stalled: watch::Sender<bool>,
}

/// One process's way to the store.
#[derive(Debug, Clone)]
pub struct Process(Arc<ProcessState>);

impl Process {
    pub fn store(&self) -> Store {
        Store::new(Arc::new(self.clone()), Path::from(ROOT))
    }

    pub fn sim(&self) -> &Sim {
        &self.0.sim
    }

    /// The points that it has passed.
    pub fn points(&self) -> u64 {
        *self.0.points.lock().unwrap()
    }

    /// Runs `work` to its end, or until the process stalls. Dropping it then is a crash.
    pub async fn run<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut stalled = self.0.stalled.subscribe();
        tokio::select! {
            biased;
            done = work => Some(done),
            _ = stalled.wait_for(|stalled| *stalled) => None,
        }
    }

    pub fn wake(&self) {
        self.0.stalled.send_replace(false);
    }

    async fn point(&self) -> object_store::Result<()> {
        let point = {
            let mut points = self.0.points.lock().unwrap();
            *points += 1;
            *points - 1
        };
        if self.0.fault == Fault::Stall(point) {
            self.0.stalled.send_replace(true);
        }
        self.0.stalled.subscribe().wait_for(|stalled| !stalled).await.unwrap();
        match self.0.fault == Fault::Fail(point) {
            true => Err(object_store::Error::Generic { store: "sim", source: "no answer".into() }),
            false => Ok(()),
        }
    }

    async fn write<T>(
        &self,
        change: impl Future<Output = object_store::Result<T>>,
    ) -> object_store::Result<T> {
        self.point().await?;
        let done = change.await?;
        self.point().await.map(|()| done)
    }

    fn objects(&self) -> &InMemory {
        &self.0.sim.0
    }
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("sim:")
    }
}

#[async_trait]
impl ObjectStore for Process {
    async fn put_opts(
        &self,
        path: &Path,
        payload: PutPayload,
        options: PutOptions,
    ) -> object_store::Result<PutResult> {
        self.write(self.objects().put_opts(path, payload, options)).await
    }

    async fn put_multipart_opts(
        &self,
        _: &Path,
        _: PutMultipartOptions,
    ) -> object_store::Result<Box<dyn MultipartUpload>> {
        panic!("an unfinished multipart upload could never be cleaned up")
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> object_store::Result<GetResult> {
        self.point().await?;
        self.objects().get_opts(path, options).await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, object_store::Result<Path>>,
    ) -> BoxStream<'static, object_store::Result<Path>> {
        let process = self.clone();
        let delete = move |path: object_store::Result<Path>| {
            let process = process.clone();
            async move {
                let path = path?;
                process.write(process.objects().delete(&path)).await.map(|()| path)
            }
        };
        paths.then(delete).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, object_store::Result<ObjectMeta>> {
        let (process, prefix) = (self.clone(), prefix.cloned());
        let listing = async move {
            match process.point().await {
                Ok(()) => process.objects().list(prefix.as_ref()),
                Err(error) => stream::iter([Err(error)]).boxed(),
            }
        };
        listing.flatten_stream().boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> object_store::Result<ListResult> {
        self.point().await?;
        self.objects().list_with_delimiter(prefix).await
    }

    async fn copy_opts(
        &self,
        from: &Path,
        to: &Path,
        options: CopyOptions,
    ) -> object_store::Result<()> {
        self.write(self.objects().copy_opts(from, to, options)).await
    }
}
