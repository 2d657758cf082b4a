//! A simulated store whose processes crash, stall and lose answers at chosen points.
//!
//! Every request is a point, and a write is two: before it takes effect, and after.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use partwise::async_trait;
use partwise::object_store::memory::InMemory;
use partwise::object_store::path::Path;
use partwise::object_store::{
    self, CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    ObjectStoreExt, PutMode, PutMultipartOptions, PutOptions, PutPayload, PutResult, RenameOptions,
};
use partwise::store::{Store, WriteCache};
use tokio::sync::watch;

const ROOT: &str = "out";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    /// Renames are atomic, and what is not synced may be lost with the power.
    Disk,
    /// Every write is durable, and a rename is a copy and then a delete.
    Bucket,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fault {
    None,
    /// From this point on, the process does nothing until it is woken. If it never is, it crashed.
    Stall(u64),
    /// The request at this point fails. After a write, that is a lost acknowledgement.
    Fail(u64),
}

/// A change of names that is durable once these directories have been synced.
#[derive(Debug)]
struct Change {
    unlink: Option<String>,
    link: Option<(String, usize)>,
    unsynced: BTreeSet<String>,
}

#[derive(Debug, Default)]
struct Files {
    /// Each file's content, and whether that is synced.
    contents: Vec<(Bytes, bool)>,
    live: BTreeMap<String, usize>,
    durable: BTreeMap<String, usize>,
    changes: Vec<Change>,
    /// The live files again, for reading.
    view: Arc<InMemory>,
}

fn parent(name: &str) -> &str {
    name.rsplit_once('/').map_or("", |(parent, _)| parent)
}

fn apply(names: &mut BTreeMap<String, usize>, change: &Change) {
    change.unlink.iter().for_each(|name| _ = names.remove(name));
    names.extend(change.link.clone());
}

impl Files {
    fn change(&mut self, unlink: Option<&Path>, link: Option<(&Path, usize)>, is_durable: bool) {
        let name = link.map(|(name, _)| name).or(unlink).unwrap().to_string();
        let mut unsynced = BTreeSet::from([parent(&name).to_owned()]);
        // A new partition directory is itself a name, in the directory above it.
        let mut directory = parent(&name);
        while link.is_some() && !name.contains("_partwise") && directory != ROOT {
            if !self.durable.keys().any(|name| name.starts_with(&format!("{directory}/"))) {
                unsynced.insert(parent(directory).into());
            }
            directory = parent(directory);
        }
        if let Some(name) = unlink {
            self.view.delete(name).now_or_never();
        }
        if let Some((name, file)) = link {
            self.view.put(name, self.contents[file].0.clone().into()).now_or_never();
        }
        let link = link.map(|(name, file)| (name.to_string(), file));
        let change = Change { unlink: unlink.map(Path::to_string), link, unsynced };
        apply(&mut self.live, &change);
        if is_durable { apply(&mut self.durable, &change) } else { self.changes.push(change) }
    }

    fn sync(&mut self, path: &str) {
        if let Some(file) = self.live.get(path) {
            self.contents[*file].1 = true;
        }
        self.changes.iter_mut().for_each(|change| _ = change.unsynced.remove(path));
        for change in self.changes.extract_if(.., |change| change.unsynced.is_empty()) {
            apply(&mut self.durable, &change);
        }
    }
}

/// One simulated disk or bucket.
#[derive(Debug, Clone)]
pub struct Sim {
    kind: Kind,
    files: Arc<Mutex<Files>>,
}

impl Sim {
    pub fn new(kind: Kind) -> Self {
        Self { kind, files: Arc::default() }
    }

    pub fn process(&self, fault: Fault) -> Process {
        let state = ProcessState {
            sim: self.clone(),
            fault,
            points: Mutex::new(0),
            stalled: watch::Sender::new(false),
        };
        Process(Arc::new(state))
    }

    /// Keeps each change that was not synced, or drops it, as `keep` says.
    pub fn lose_power(&self, mut keep: impl FnMut() -> bool) {
        let files = &mut *self.files.lock().unwrap();
        for change in std::mem::take(&mut files.changes).iter().filter(|_| keep()) {
            apply(&mut files.durable, change);
        }
        (files.live, files.view) = (files.durable.clone(), Arc::default());
        for (name, file) in &files.live {
            let (content, is_synced) = &mut files.contents[*file];
            if !std::mem::replace(is_synced, true) && !keep() {
                content.truncate(content.len() / 2);
            }
            files.view.put(&Path::parse(name).unwrap(), content.clone().into()).now_or_never();
        }
    }

    /// Every file of the output, by its relative name.
    pub fn files(&self) -> BTreeMap<String, Bytes> {
        let files = self.files.lock().unwrap();
        let relative = |name: &String| name[ROOT.len() + 1..].to_owned();
        files
            .live
            .iter()
            .map(|(name, file)| (relative(name), files.contents[*file].0.clone()))
            .collect()
    }

    /// The files that a reader sees.
    pub fn parts(&self) -> BTreeMap<String, Bytes> {
        let mut files = self.files();
        files.retain(|name, _| !name.split('/').any(|name| name.starts_with(['.', '_'])));
        files
    }

    pub fn staged(&self) -> Vec<String> {
        self.files().into_keys().filter(|name| name.contains("/staging/")).collect()
    }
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
        let handle = |is_durable| Handle { process: self.clone(), is_durable };
        let store = Store::new(Arc::new(handle(true)), Path::from(ROOT));
        match self.0.sim.kind {
            Kind::Disk => store.with_write_cache(Arc::new(handle(false))),
            Kind::Bucket => store,
        }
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

    async fn read(&self) -> object_store::Result<Arc<InMemory>> {
        self.point().await?;
        Ok(self.0.sim.files.lock().unwrap().view.clone())
    }

    async fn write(
        &self,
        change: impl FnOnce(&mut Files) -> object_store::Result<()>,
    ) -> object_store::Result<()> {
        self.point().await?;
        change(&mut self.0.sim.files.lock().unwrap())?;
        self.point().await
    }
}

#[derive(Debug, Clone)]
struct Handle {
    process: Process,
    is_durable: bool,
}

impl fmt::Display for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("sim:")
    }
}

impl Handle {
    async fn link(&self, from: &Path, to: &Path, unlinks: bool) -> object_store::Result<()> {
        let link = |files: &mut Files| {
            let missing = || object_store::Error::NotFound {
                path: from.to_string(),
                source: "no such file".into(),
            };
            let file = *files.live.get(from.as_ref()).ok_or_else(missing)?;
            files.change(unlinks.then_some(from), Some((to, file)), self.is_durable);
            Ok(())
        };
        self.process.write(link).await
    }
}

#[async_trait]
impl WriteCache for Handle {
    fn objects(&self) -> &dyn ObjectStore {
        self
    }

    async fn sync(&self, path: &Path) -> partwise::Result<()> {
        let sync = |files: &mut Files| {
            files.sync(path.as_ref());
            Ok(())
        };
        Ok(self.process.write(sync).await?)
    }
}

#[async_trait]
impl ObjectStore for Handle {
    async fn put_opts(
        &self,
        path: &Path,
        payload: PutPayload,
        options: PutOptions,
    ) -> object_store::Result<PutResult> {
        let put = |files: &mut Files| {
            if options.mode == PutMode::Create && files.live.contains_key(path.as_ref()) {
                return Err(object_store::Error::AlreadyExists {
                    path: path.to_string(),
                    source: "taken".into(),
                });
            }
            files.contents.push((payload.into(), self.is_durable));
            files.change(None, Some((path, files.contents.len() - 1)), self.is_durable);
            Ok(())
        };
        self.process.write(put).await?;
        Ok(PutResult { e_tag: None, version: None, extensions: Default::default() })
    }

    async fn put_multipart_opts(
        &self,
        _: &Path,
        _: PutMultipartOptions,
    ) -> object_store::Result<Box<dyn MultipartUpload>> {
        panic!("an unfinished multipart upload could never be cleaned up")
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> object_store::Result<GetResult> {
        self.process.read().await?.get_opts(path, options).await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, object_store::Result<Path>>,
    ) -> BoxStream<'static, object_store::Result<Path>> {
        let handle = self.clone();
        let delete = move |path: object_store::Result<Path>| {
            let handle = handle.clone();
            async move {
                let path = path?;
                let unlink = |files: &mut Files| {
                    files.change(Some(&path), None, handle.is_durable);
                    Ok(())
                };
                handle.process.write(unlink).await.map(|()| path)
            }
        };
        paths.then(delete).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, object_store::Result<ObjectMeta>> {
        let (process, prefix) = (self.process.clone(), prefix.cloned());
        let listing = async move {
            match process.read().await {
                Ok(view) => view.list(prefix.as_ref()),
                Err(error) => stream::iter([Err(error)]).boxed(),
            }
        };
        listing.flatten_stream().boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> object_store::Result<ListResult> {
        self.process.read().await?.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, _: CopyOptions) -> object_store::Result<()> {
        self.link(from, to, false).await
    }

    async fn rename_opts(
        &self,
        from: &Path,
        to: &Path,
        _: RenameOptions,
    ) -> object_store::Result<()> {
        let is_atomic = self.process.0.sim.kind == Kind::Disk;
        self.link(from, to, is_atomic).await?;
        if is_atomic { Ok(()) } else { self.delete(from).await }
    }
}
