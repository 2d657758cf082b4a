//! Reads a Delta log, and writes its checkpoints, with `delta_kernel`.

use std::collections::HashMap;
use std::num::NonZero;
use std::sync::{Arc, LazyLock};

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use delta_kernel::actions::get_commit_schema;
use delta_kernel::engine::arrow_data::EngineDataArrowExt;
use delta_kernel::scan::state::ScanFile;
use delta_kernel::{Engine, KernelError, KernelResult, Snapshot, SnapshotRef};
use delta_kernel_default_engine::DefaultEngine;
use delta_kernel_default_engine::executor::tokio::TokioMultiThreadExecutor;
use object_store::prefix::PrefixStore;

use crate::store::Store;
use crate::{Error, ErrorKind, Result};

/// The kernel sees the table as the root of a store, so no character of its location needs escaping.
/// Under this scheme it also sorts each listing, which not every store does.
const ROOT: &str = "file:///";
/// How many log files are fetched ahead. A search for a marker mostly ends in the first few.
const READ_AHEAD: NonZero<usize> = NonZero::new(8).unwrap();

/// The kernel blocks inside its own tasks, which the caller's runtime may not allow.
static EXECUTOR: LazyLock<Result<Arc<TokioMultiThreadExecutor>>> = LazyLock::new(|| {
    let executor = TokioMultiThreadExecutor::new_owned_runtime(Some(2), None);
    executor.map(Arc::new).map_err(|error| Error::wrap(ErrorKind::Unavailable, error))
});

#[derive(Clone)]
pub(super) struct Kernel {
    store: Store,
    engine: Arc<dyn Engine>,
}

impl std::fmt::Debug for Kernel {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Kernel").field(&self.store.url()).finish()
    }
}

impl Kernel {
    pub fn new(store: &Store) -> Result<Self> {
        let table = PrefixStore::new(store.objects().clone(), store.root().clone());
        let engine = DefaultEngine::builder(Arc::new(table)).with_buffer_size(READ_AHEAD);
        let engine = Arc::new(engine.with_task_executor(EXECUTOR.clone()?).build());
        Ok(Self { store: store.clone(), engine })
    }

    /// Runs `work` on a thread of its own. A blocking task would keep the caller's runtime from
    /// shutting down while a store hangs.
    async fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&dyn Engine) -> KernelResult<T> + Send + 'static,
    ) -> Result<T> {
        let ((sender, result), engine) = (tokio::sync::oneshot::channel(), self.engine.clone());
        std::thread::Builder::new().spawn(move || _ = sender.send(work(&*engine)))?;
        let result =
            result.await.map_err(|_| Error::new(ErrorKind::Panicked, "its reader panicked"));
        let place = format!("the Delta log of {}", self.store);
        result.and_then(|result| result.map_err(explain)).map_err(|error| error.context(place))
    }

    /// The newest version of the table, or this one. It reads only what `known` lacks.
    pub async fn snapshot(
        &self,
        known: Option<SnapshotRef>,
        version: Option<u64>,
    ) -> Result<SnapshotRef> {
        self.call(move |engine| match (known, version) {
            (Some(known), Some(version)) => {
                Snapshot::builder_from(known).at_version(version).build(engine)
            }
            (Some(known), None) => Snapshot::builder_from(known).build(engine),
            (None, Some(version)) => Snapshot::builder_for(ROOT).at_version(version).build(engine),
            (None, None) => Snapshot::builder_for(ROOT).build(engine),
        })
        .await
    }

    /// The version in the last `txn` action of an application.
    pub async fn marker(&self, snapshot: SnapshotRef, application: &str) -> Result<Option<i64>> {
        let application = application.to_owned();
        self.call(move |engine| snapshot.get_app_id_version(&application, engine)).await
    }

    pub async fn files(&self, snapshot: SnapshotRef) -> Result<Vec<ScanFile>> {
        self.call(move |engine| {
            let (scan, mut files) = (snapshot.scan_builder().build()?, Vec::new());
            for batch in scan.scan_metadata(engine)? {
                files = batch?.visit_scan_files(files, |files, file| files.push(file))?;
            }
            Ok(files)
        })
        .await
    }

    /// When each file that the log still remembers was last removed, in milliseconds.
    pub async fn tombstones(&self, snapshot: SnapshotRef) -> Result<HashMap<String, i64>> {
        self.call(move |engine| {
            let (schema, mut removed) = (get_commit_schema().project(&["remove"])?, HashMap::new());
            for batch in snapshot.log_segment().read_actions(engine, schema)? {
                let batch = batch?.actions.try_into_record_batch()?;
                let actions = batch.column(0).as_struct();
                let times = actions["deletionTimestamp"].as_primitive::<Int64Type>();
                for (path, time) in actions["path"].as_string::<i32>().iter().zip(times) {
                    if let Some(path) = path.filter(|path| !path.is_empty()) {
                        let last = removed.entry(path.to_owned()).or_insert(0);
                        *last = time.unwrap_or(0).max(*last);
                    }
                }
            }
            Ok(removed)
        })
        .await
    }

    pub async fn checkpoint(&self, snapshot: SnapshotRef) -> Result<SnapshotRef> {
        self.call(move |engine| Ok(snapshot.checkpoint(engine, None)?.1)).await
    }
}

fn explain(error: KernelError) -> Error {
    match error {
        KernelError::Backtraced { source, .. } => explain(*source),
        KernelError::ObjectStore(error) => error.into(),
        // Another engine may have cleaned the log up while it was being read.
        KernelError::FileNotFound(_) | KernelError::IOError(_) => {
            Error::wrap(ErrorKind::Unavailable, error).with_help("run the same command again")
        }
        KernelError::Unsupported(_) => Error::wrap(ErrorKind::Conflict, error)
            .with_help(crate::sink::publish::table::OTHER_TOOLS),
        _ if is_from_store(&error) => Error::wrap(ErrorKind::Unavailable, error),
        _ => Error::wrap(ErrorKind::Corrupt, error)
            .with_help("restore the log from a copy, or choose another output"),
    }
}

/// The readers of JSON and Parquet wrap the errors of the store in their own.
fn is_from_store(error: &KernelError) -> bool {
    let first: &(dyn std::error::Error + 'static) = match error {
        KernelError::Arrow(error) => error,
        KernelError::Parquet(error) => error,
        other => other,
    };
    std::iter::successors(Some(first), |error| error.source())
        .any(|cause| cause.is::<object_store::Error>() || cause.is::<std::io::Error>())
}
