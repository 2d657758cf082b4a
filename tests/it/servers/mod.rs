//! Against real Kafka, MinIO, HDFS and a Hive metastore. `tests/services/run` starts them, and runs
//! the tests that are ignored otherwise.

mod buckets;
mod conformance;
mod crashes;
mod credentials;
mod hdfs;
mod kafka;
mod metastore;
mod proxy;
mod target;
mod topic;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use parking_lot::RwLock;

use crate::support::{Outcome, Scratch};

/// Tests share the servers. One that takes a server away writes, and the others read.
static SERVERS: RwLock<()> = RwLock::new(());

fn block_on<T>(future: impl Future<Output = T>) -> T {
    static RUNTIME: LazyLock<tokio::runtime::Runtime> =
        LazyLock::new(|| tokio::runtime::Runtime::new().unwrap());
    RUNTIME.block_on(future)
}

fn unique(prefix: &str) -> String {
    format!("{prefix}_{}", uuid::Uuid::new_v4().simple())
}

fn script(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/services").join(name)
}

/// A path where the servers are installed.
fn installed(path: &str) -> PathBuf {
    Path::new(&std::env::var("PARTWISE_SERVICES").expect("use tests/services/run")).join(path)
}

/// Takes a server away for a while, and returns when it is back.
fn interrupt(server: &str, seconds: u32) {
    let arguments = ["interrupt", server, &seconds.to_string()];
    assert!(Command::new(script("run")).args(arguments).status().unwrap().success());
}

/// The command, with keys and loopback endpoints for the clouds, and nothing else of the environment.
fn command(scratch: &Scratch, args: &[&str]) -> Command {
    let program = std::env::var_os("PARTWISE_COMMAND");
    let mut command = Command::new(program.unwrap_or(env!("CARGO_BIN_EXE_partwise").into()));
    command.args(args).current_dir(scratch.path("")).stdin(Stdio::null());
    command.env_clear().env("HOME", scratch.path("")).env("PATH", "/usr/bin:/bin");
    command.envs(target::settings()).env("AWS_EC2_METADATA_DISABLED", "true");
    command
}

/// A run of the command, which is killed if it is dropped.
struct Run {
    child: Child,
    streams: [PathBuf; 2],
}

impl Run {
    fn start(scratch: &Scratch, args: &[&str]) -> Self {
        Self::of(scratch, &mut command(scratch, args))
    }

    fn of(scratch: &Scratch, command: &mut Command) -> Self {
        let streams = ["stdout", "stderr"].map(|name| scratch.path(&unique(name)));
        let [stdout, stderr] = streams.each_ref().map(|path| File::create(path).unwrap());
        Self { child: command.stdout(stdout).stderr(stderr).spawn().unwrap(), streams }
    }

    fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    fn stderr(&self) -> String {
        fs::read_to_string(&self.streams[1]).unwrap()
    }

    fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    #[track_caller]
    fn poll(&mut self, what: &str, mut is_done: impl FnMut(&mut Self) -> bool) {
        let deadline = Instant::now() + Duration::from_secs(120);
        while !is_done(self) {
            assert!(Instant::now() < deadline, "waited in vain for {what}: {}", self.stderr());
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    /// Waits for something that this run should bring about before it ends.
    #[track_caller]
    fn until(&mut self, what: &str, mut is_done: impl FnMut() -> bool) {
        self.poll(what, |run| {
            assert!(!run.has_ended(), "it ended before {what}: {}", run.stderr());
            is_done()
        });
    }

    /// Waits for it to exit with `code`, having said all of `words`.
    #[track_caller]
    fn exits(mut self, code: i32, words: &[&str]) -> Outcome {
        self.poll("its end", Self::has_ended);
        let (found, stderr) = (self.child.wait().unwrap().code(), self.stderr());
        assert_eq!(found, Some(code), "{stderr}");
        for word in words {
            assert!(stderr.contains(word), "{word:?} is not in: {stderr}");
        }
        Outcome { code: found, stdout: fs::read_to_string(&self.streams[0]).unwrap(), stderr }
    }

    #[track_caller]
    fn stop(self) -> Outcome {
        self.signal("TERM");
        self.exits(0, &[])
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[track_caller]
fn succeeds(scratch: &Scratch, args: &[&str]) -> Outcome {
    Run::start(scratch, args).exits(0, &[])
}

/// Checks that a secret is in no message, no status and no stored file.
#[track_caller]
fn assert_hidden(secret: &str, outcomes: &[&Outcome], stored: &Path) {
    for outcome in outcomes {
        assert!(!format!("{outcome:?}").contains(secret), "{outcome:?}");
    }
    for file in crate::support::all_files(stored) {
        let content = fs::read(stored.join(&file)).unwrap();
        assert!(!String::from_utf8_lossy(&content).contains(secret), "{file}");
    }
}
