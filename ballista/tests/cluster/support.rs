//! A cluster of real processes on loopback, with a local directory or a MinIO bucket to share.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use futures::TryStreamExt;
use partwise::object_store::ObjectStoreExt;
use partwise::object_store::path::Path;
use partwise::options::Setting;
use partwise::store::Store;
use tempfile::TempDir;
use tokio::runtime::Runtime;

pub const SECRET: &str = "testsecret";
const COMMAND: &str = env!("CARGO_BIN_EXE_partwise-ballista");
const PATIENCE: Duration = Duration::from_secs(120);

/// Waits for something that must happen.
pub fn until<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        match look() {
            Some(found) => return found,
            None => assert!(start.elapsed() < PATIENCE, "waited in vain until {what}"),
        }
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// A child that ends with the test.
pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.log).unwrap()).into()
    }

    /// Sends SIGKILL. The process must not have ended by itself.
    pub fn kill(&mut self) {
        assert!(self.child.try_wait().unwrap().is_none(), "it has ended: {}", self.log());
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }

    /// Waits for this exit code, and returns what the process said.
    #[track_caller]
    pub fn exits(mut self, code: i32) -> String {
        let status = until("the command ends", || self.child.try_wait().unwrap());
        assert_eq!(status.code(), Some(code), "{}", self.log());
        self.log()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
        if std::thread::panicking() {
            let log = self.log();
            let last: Vec<_> = log.lines().rev().take(25).collect();
            last.iter().rev().for_each(|line| eprintln!("{}: {line:.400}", self.log.display()));
        }
    }
}

pub struct TestCluster {
    pub executors: Vec<Process>,
    pub scheduler: Option<Process>,
    pub address: String,
    pub runtime: Runtime,
    /// The shared directory as commands name it. A local one is relative to the client's own.
    root: String,
    store: Store,
    settings: Vec<String>,
    pub scratch: TempDir,
}

/// A free port below those that the kernel hands to clients, and that no other test was given.
fn free_port() -> String {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    let port = || {
        21_000 + (std::process::id() as usize * 97 + NEXT.fetch_add(1, Ordering::Relaxed)) % 9_000
    };
    let is_free = |port: &usize| TcpListener::bind(format!("127.0.0.1:{port}")).is_ok();
    std::iter::repeat_with(port).find(is_free).unwrap().to_string()
}

impl TestCluster {
    /// A scheduler and two executors, each with one core.
    pub fn start() -> Self {
        let mut cluster = Self::without_servers();
        let port = cluster.address.rsplit_once(':').unwrap().1;
        let scheduler = ["scheduler", "--port", port, "--executor-timeout", "12"];
        cluster.scheduler = Some(cluster.spawn(Command::new(COMMAND).args(scheduler)));
        for number in 0..2 {
            let home = cluster.scratch.path().join(format!("executor-{number}"));
            std::fs::create_dir(&home).unwrap();
            let mut command = Command::new(COMMAND);
            command.args(["executor", "--scheduler", &cluster.address, "--cores", "1"]);
            command.args(["--port", &free_port()]);
            command.arg("--work-dir").arg(&home).current_dir(&home).args(cluster.store_flags());
            cluster.executors.push(cluster.spawn(&mut command));
        }
        until("both executors have joined", || {
            let (mut scheduler, mut answer) =
                (TcpStream::connect(&cluster.address).ok()?, String::new());
            scheduler.write_all(b"GET /readyz HTTP/1.0\r\n\r\n").ok()?;
            scheduler.read_to_string(&mut answer).ok()?;
            answer.contains("ready: 2 executors").then_some(())
        });
        cluster
    }

    pub fn without_servers() -> Self {
        let scratch = TempDir::with_prefix("cluster-").unwrap();
        let (root, location, settings) = match std::env::var("PARTWISE_MINIO") {
            Ok(endpoint) => {
                let root = format!("s3://test/{}", scratch.path().file_name().unwrap().display());
                let settings = vec![
                    format!("endpoint={endpoint}"),
                    "access_key_id=testkey".into(),
                    format!("secret_access_key={SECRET}"),
                    "region=us-east-1".into(),
                ];
                (root.clone(), root, settings)
            }
            Err(_) => ("shared".into(), format!("{}/shared", scratch.path().display()), Vec::new()),
        };
        let parsed: Vec<Setting> = settings.iter().map(|text| text.parse().unwrap()).collect();
        Self {
            executors: Vec::new(),
            scheduler: None,
            address: format!("127.0.0.1:{}", free_port()),
            runtime: Runtime::new().unwrap(),
            store: Store::open(&location, &parsed).unwrap(),
            root,
            settings,
            scratch,
        }
    }

    fn spawn(&self, command: &mut Command) -> Process {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        let role = command.get_args().next().unwrap().display();
        let name = format!("{role}-{}.log", NEXT.fetch_add(1, Ordering::Relaxed));
        let log = self.scratch.path().join(name);
        Process { child: command.stderr(File::create(&log).unwrap()).spawn().unwrap(), log }
    }

    fn store_flags(&self) -> impl Iterator<Item = String> {
        self.settings.iter().map(|setting| format!("--store-option={setting}"))
    }

    /// The options with which a library call reaches the shared directory.
    pub fn store_options(&self) -> Vec<(&str, &str)> {
        self.settings.iter().map(|setting| ("store-option", setting.as_str())).collect()
    }

    /// Where a library call finds this name.
    pub fn location(&self, name: &str) -> String {
        format!("{}/{name}", self.store)
    }

    /// Starts `run` from the directory `in` to `output`.
    pub fn run(&self, output: &str, flags: &[&str]) -> Process {
        let cluster = ["--scheduler", &self.address, "--partitions", "4"];
        self.run_with(COMMAND, output, &[flags, &cluster].concat())
    }

    pub fn run_with(&self, command: &str, output: &str, flags: &[&str]) -> Process {
        let (root, mut command) = (&self.root, Command::new(command));
        command.args(["run", &format!("{root}/in"), "-o", &format!("{root}/{output}")]);
        self.spawn(command.args(flags).args(self.store_flags()).current_dir(self.scratch.path()))
    }

    fn path(&self, name: &str) -> Path {
        Path::parse(format!("{}/{name}", self.store.root())).unwrap()
    }

    pub fn put(&self, name: &str, content: impl Into<Vec<u8>>) {
        let (path, content) = (self.path(name), content.into().into());
        self.runtime.block_on(self.store.objects().put(&path, content)).unwrap();
    }

    pub fn get(&self, name: &str) -> bytes::Bytes {
        let get = async { self.store.objects().get(&self.path(name)).await?.bytes().await };
        self.runtime.block_on(get).unwrap()
    }

    /// All files under `output`, in order.
    pub fn files(&self, output: &str) -> Vec<String> {
        let prefix = self.path(output);
        let listed = self.store.objects().list(Some(&prefix));
        let name = |path: &Path| path.as_ref()[prefix.as_ref().len() + 1..].to_owned();
        let names = listed.map_ok(|file| name(&file.location)).try_collect();
        let mut names: Vec<String> = self.runtime.block_on(names).unwrap();
        names.sort();
        names
    }

    /// The files that a reader sees.
    pub fn parts(&self, output: &str) -> Vec<String> {
        self.files(output)
            .into_iter()
            .filter(|name| !name.starts_with('_') && !name.starts_with("metadata/"))
            .collect()
    }

    pub fn staged(&self, output: &str) -> Vec<String> {
        self.files(output).into_iter().filter(|name| name.contains("/staging/")).collect()
    }

    pub fn parts_by_directory(&self, output: &str) -> BTreeMap<String, usize> {
        let mut counts = BTreeMap::new();
        for name in self.parts(output) {
            *counts.entry(directory(&name).into()).or_default() += 1;
        }
        counts
    }

    /// Each Parquet row as `directory|value|value`, in order of that text.
    pub fn rows(&self, output: &str) -> Vec<String> {
        let (mut rows, options) = (Vec::new(), FormatOptions::new().with_null("NULL"));
        for name in self.parts(output) {
            let file =
                ParquetRecordBatchReaderBuilder::try_new(self.get(&format!("{output}/{name}")));
            for batch in file.unwrap().build().unwrap().map(Result::unwrap) {
                let columns = batch.columns().iter().map(|c| ArrayFormatter::try_new(c, &options));
                let columns: Vec<_> = columns.map(Result::unwrap).collect();
                rows.extend((0..batch.num_rows()).map(|row| {
                    let values = columns.iter().map(|column| format!("|{}", column.value(row)));
                    directory(&name).to_owned() + &values.collect::<String>()
                }));
            }
        }
        rows.sort();
        rows
    }

    /// The names and types of the columns in the first part.
    pub fn columns(&self, output: &str) -> Vec<String> {
        let first = self.get(&format!("{output}/{}", self.parts(output)[0]));
        let file = ParquetRecordBatchReaderBuilder::try_new(first).unwrap();
        file.schema().fields().iter().map(|f| format!("{} {}", f.name(), f.data_type())).collect()
    }

    /// An executor whose task has staged a file and has more to write.
    pub fn executor_in_mid_write(&self) -> usize {
        let is_in_mid_write = |executor: &Process| {
            let log = executor.log();
            let last = log.lines().rfind(|line| line.contains("a task has staged"));
            last.is_some_and(|line| line.ends_with("so far"))
        };
        until("a task is half way", || self.executors.iter().position(is_in_mid_write))
    }
}

fn directory(name: &str) -> &str {
    name.rsplit_once('/').map_or("", |(directory, _)| directory)
}

/// Names the first row that differs, where `assert_eq!` would print them all.
#[track_caller]
pub fn assert_rows(found: &[String], mut expected: Vec<String>) {
    expected.sort();
    assert_eq!(found.iter().zip(&expected).find(|(found, expected)| found != expected), None);
    assert_eq!(found.len(), expected.len());
}
