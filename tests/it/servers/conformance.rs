//! What the sink promises on every store.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use futures::StreamExt;
use futures::stream::BoxStream;
use partwise::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use partwise::object_store::path::Path;
use partwise::object_store::{self as objects, ObjectStore, ObjectStoreExt, PutMode};
use partwise::sink::{FileSink, SinkOptions};
use partwise::store::Store;
use partwise::{ErrorKind, Result, async_trait};

use super::target::Target;
use super::{SERVERS, block_on, succeeds};
use crate::support::{self, Scratch};

macro_rules! on {
    ($store:ident, $attributes:tt, [$($promise:ident),*]) => {
        mod $store { $(on!(@one $store, $attributes, $promise);)* }
    };
    (@one $store:ident, [$($attribute:meta)?], $promise:ident) => {
        #[test]
        $(#[$attribute])?
        fn $promise() {
            let _servers = super::SERVERS.read();
            super::$promise(super::Target::$store);
        }
    };
}

macro_rules! conform {
    ($($store:ident $attributes:tt $($more:ident)*;)*) => {$(
        on!($store, $attributes, [
            of_racing_creates_exactly_one_wins,
            odd_partition_values_give_the_same_names,
            a_crash_after_any_write_loses_and_repeats_nothing,
            of_two_owners_only_one_commits,
            an_overwrite_leaves_only_the_new_rows,
            large_and_row_parts_arrive_whole
            $(, $more)*
        ]);
    )*};
}

conform! {
    memory [];
    disk [] the_command_keeps_input_output_and_state_there;
    minio [ignore = "needs tests/services/run"] the_command_keeps_input_output_and_state_there;
    azurite [ignore = "needs tests/services/run"] the_command_keeps_input_output_and_state_there;
    hdfs [ignore = "needs tests/services/run"] the_command_keeps_input_output_and_state_there;
}

fn sink(store: Store, pairs: &[(&str, &str)]) -> FileSink {
    let pairs = [("partition-by", "k"), ("tolerable-checkpoint-failures", "0")].iter().chain(pairs);
    FileSink::with_store(store, SinkOptions::from_pairs(pairs.copied()).unwrap()).unwrap()
}

/// A row for each key, with ids from `first`.
fn batch(first: i64, keys: &[&str]) -> RecordBatch {
    let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(first..first + keys.len() as i64));
    let keys = Arc::new(StringArray::from_iter_values(keys));
    RecordBatch::try_from_iter([("id", ids), ("k", keys)]).unwrap()
}

fn write(sink: &FileSink, batch: RecordBatch) {
    block_on(sink.write_all(futures::stream::iter([Result::<_>::Ok(batch)]))).unwrap();
}

fn of_racing_creates_exactly_one_wins(target: fn() -> Target) {
    let target = target();
    let store = target.store();
    let path = store.root().clone().join("entry");
    let create = |n: u8| store.objects().put_opts(&path, vec![n].into(), PutMode::Create.into());
    let results = block_on(futures::future::join_all((0..8).map(create)));
    let is_taken = |result| matches!(result, &Err(objects::Error::AlreadyExists { .. }));
    let winners: Vec<u8> = (0..8).filter(|&n| !is_taken(&results[n as usize])).collect();
    let stored = block_on(async { store.objects().get(&path).await?.bytes().await }).unwrap();
    assert_eq!(stored, winners, "{results:?}");
    assert_eq!(target.files(), ["entry"]);
}

fn odd_partition_values_give_the_same_names(target: fn() -> Target) {
    let target = target();
    let cases = [
        ("a/b", "a%2Fb"),
        ("x=y", "x%3Dy"),
        ("5%", "5%25"),
        ("a%2Fb", "a%252Fb"),
        ("Köln", "Köln"),
        ("a b", "a b"),
        ("a+b&c<d>", "a+b&c<d>"),
        ("12:30\n#?", "12%3A30%0A%23%3F"),
        ("..", if target.url.starts_with("az") { ".%2E" } else { ".." }),
        ("", "__HIVE_DEFAULT_PARTITION__"),
    ];
    write(&sink(target.store(), &[("success-file", "true")]), batch(0, &cases.map(|case| case.0)));
    let mut expected: Vec<_> = (0..).zip(cases).map(|(id, c)| format!("k={}/{id}", c.1)).collect();
    expected.sort();
    assert_eq!(target.rows(), expected);
    assert!(target.files().contains(&"k=5%25/_SUCCESS".into()));
    target.assert_is_tidy();
}

fn a_crash_after_any_write_loses_and_repeats_nothing(target: fn() -> Target) {
    async fn job(sink: FileSink) -> Result<()> {
        let mut session = sink.open(batch(0, &[]).schema()).await?;
        for step in session.position().map_or(0, |position| position[0])..2 {
            session.write(batch(i64::from(step) * 2, &["a", "b"])).await?;
            session.commit(vec![step + 1]).await?;
        }
        session.finish(vec![2]).await.map(drop)
    }
    for writes in 1.. {
        let target = target();
        let real = target.store();
        let dying = Dying { store: real.objects().clone(), writes_left: Arc::new(writes.into()) };
        let has_survived =
            block_on(job(sink(Store::new(Arc::new(dying), real.root().clone()), &[]))).is_ok();
        block_on(job(sink(real, &[]))).unwrap();
        assert_eq!(target.rows(), ["k=a/0", "k=a/2", "k=b/1", "k=b/3"], "after {writes} writes");
        target.assert_is_tidy();
        if has_survived {
            return assert!(writes > 10, "only {writes} crash points");
        }
    }
}

fn of_two_owners_only_one_commits(target: fn() -> Target) {
    let target = target();
    let (first, second) = (sink(target.store(), &[]), sink(target.store(), &[]));
    block_on(async {
        let mut old = first.open(batch(0, &[]).schema()).await.unwrap();
        old.write(batch(0, &["a"])).await.unwrap();
        old.commit("1").await.unwrap();
        old.write(batch(1, &["a"])).await.unwrap();
        let refusal = match second.open(batch(0, &[]).schema()).await {
            // On a local disk the newcomer yields to the lock.
            Err(refusal) => {
                old.finish("2").await.unwrap();
                refusal
            }
            Ok(new) => {
                assert_eq!(new.position().unwrap(), "1");
                let refusal = old.commit("2").await.unwrap_err();
                new.write(batch(1, &["a"])).await.unwrap();
                new.finish("2").await.unwrap();
                refusal
            }
        };
        assert_eq!(refusal.kind(), ErrorKind::Fenced, "{refusal}");
    });
    assert_eq!(target.rows(), ["k=a/0", "k=a/1"]);
}

fn an_overwrite_leaves_only_the_new_rows(target: fn() -> Target) {
    let target = target();
    write(&sink(target.store(), &[]), batch(0, &["5%", "b"]));
    write(&sink(target.store(), &[("mode", "overwrite-partitions")]), batch(2, &["5%"]));
    assert_eq!(target.rows(), ["k=5%25/2", "k=b/1"]);
    write(&sink(target.store(), &[("mode", "overwrite")]), batch(3, &["c"]));
    assert_eq!(target.rows(), ["k=c/3"]);
    target.assert_is_tidy();
}

fn large_and_row_parts_arrive_whole(target: fn() -> Target) {
    let target = target();
    let line = "x".repeat(1 << 20);
    let lines: ArrayRef = Arc::new(StringArray::from_iter_values([&line; 12]));
    let keys: ArrayRef = Arc::new(StringArray::from_iter_values(["a"; 12]));
    let rows = RecordBatch::try_from_iter([("line", lines), ("k", keys)]).unwrap();
    let sink = sink(target.store(), &[("format", "text")]);
    block_on(async {
        let mut session = sink.open(rows.schema()).await.unwrap();
        for step in 0..3 {
            session.write(rows.clone()).await.unwrap();
            session.commit(vec![step]).await.unwrap();
        }
        session.finish("end").await.unwrap();
    });
    let copy = target.copy();
    assert_eq!(support::parts(&copy).len(), 1);
    assert!(support::rows(&copy) == vec![format!("k=a/{line}"); 36]);
    target.assert_is_tidy();
}

fn the_command_keeps_input_output_and_state_there(target: fn() -> Target) {
    let (input, output, state, scratch) = (target(), target(), target(), Scratch::new());
    let glob = format!("{}/*/*.csv", input.url);
    let run = ["run", &glob, "-o", &output.url, "--state", &state.url, "--partition-by", "k"];
    input.write("Köln/1.csv", "id,k\n1,a\n2,b\n");
    input.write("Köln/notes.txt", "not a table");
    succeeds(&scratch, &run);
    input.write("5%25/2.csv", "id,k\n3,a\n");
    succeeds(&scratch, &run);
    succeeds(&scratch, &run);
    assert_eq!(output.rows(), ["k=a/1", "k=a/3", "k=b/2"]);
    let has_log = |target: &Target| target.files().iter().any(|f| f.contains("checkpoints/"));
    assert!(has_log(&state) && !has_log(&output));
    output.assert_is_tidy();
}

/// Carries out some writes, and fails from the answer to the last of them on.
#[derive(Debug)]
struct Dying {
    store: Arc<dyn ObjectStore>,
    writes_left: Arc<AtomicI64>,
}

fn alive(writes_left: i64) -> objects::Result<()> {
    let dead = || objects::Error::Generic { store: "test", source: "the process is dead".into() };
    if writes_left > 0 { Ok(()) } else { Err(dead()) }
}

impl Dying {
    async fn write<T>(
        &self,
        write: impl Future<Output = objects::Result<T>>,
    ) -> objects::Result<T> {
        let left = self.writes_left.fetch_sub(1, Ordering::SeqCst);
        alive(left)?;
        let written = write.await;
        alive(left - 1).and(written)
    }
}

impl std::fmt::Display for Dying {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.store.fmt(f)
    }
}

#[async_trait]
impl ObjectStore for Dying {
    async fn put_opts(
        &self,
        path: &Path,
        bytes: objects::PutPayload,
        how: objects::PutOptions,
    ) -> objects::Result<objects::PutResult> {
        self.write(self.store.put_opts(path, bytes, how)).await
    }

    async fn put_multipart_opts(
        &self,
        _: &Path,
        _: objects::PutMultipartOptions,
    ) -> objects::Result<Box<dyn objects::MultipartUpload>> {
        panic!("an unfinished multipart upload could not be cleaned up")
    }

    async fn get_opts(
        &self,
        path: &Path,
        how: objects::GetOptions,
    ) -> objects::Result<objects::GetResult> {
        self.store.get_opts(path, how).await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, objects::Result<Path>>,
    ) -> BoxStream<'static, objects::Result<Path>> {
        let left = self.writes_left.clone();
        let allowed = move |path| alive(left.fetch_sub(1, Ordering::SeqCst)).and(path);
        self.store.delete_stream(paths.map(allowed).boxed())
    }

    fn list(
        &self,
        prefix: Option<&Path>,
    ) -> BoxStream<'static, objects::Result<objects::ObjectMeta>> {
        self.store.list(prefix)
    }

    async fn list_with_delimiter(&self, at: Option<&Path>) -> objects::Result<objects::ListResult> {
        self.store.list_with_delimiter(at).await
    }

    /// A rename is this and then a delete, so the crash also comes between the two, as on S3.
    async fn copy_opts(
        &self,
        from: &Path,
        to: &Path,
        how: objects::CopyOptions,
    ) -> objects::Result<()> {
        self.write(self.store.copy_opts(from, to, how)).await
    }
}
