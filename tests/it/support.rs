//! What all tests share: the command, and an output as a plain reader sees it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder as Reader;
use partwise::arrow::array::RecordBatch;
use partwise::arrow::util::display::{ArrayFormatter, FormatOptions};

/// Every file under `dir`, as sorted relative paths.
pub fn all_files(dir: &Path) -> Vec<String> {
    let mut found = Vec::new();
    for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
        let name = entry.file_name().into_string().unwrap();
        if entry.path().is_dir() {
            found.extend(all_files(&entry.path()).iter().map(|file| format!("{name}/{file}")));
        } else {
            found.push(name);
        }
    }
    found.sort();
    found
}

/// The contents of files, by their relative paths.
pub type Files = BTreeMap<String, Bytes>;

pub fn read_files(dir: &Path) -> Files {
    let read = |name: String| Some((name.clone(), fs::read(dir.join(name)).ok()?.into()));
    all_files(dir).into_iter().filter_map(read).collect()
}

pub fn write_files(dir: &Path, files: &Files) {
    for (name, content) in files {
        let path = dir.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
}

#[cfg(feature = "cli")]
pub fn set_modified(file: &Path, time: std::time::SystemTime) {
    fs::File::options().write(true).open(file).unwrap().set_modified(time).unwrap();
}

/// Makes a file look as if it had been written yesterday.
#[cfg(feature = "cli")]
pub fn make_old(file: &Path) {
    set_modified(file, std::time::SystemTime::now() - std::time::Duration::from_secs(86_400));
}

/// Whether Spark or Hive would read this file.
pub fn is_part(path: &str) -> bool {
    !path.split('/').any(|name| name.starts_with(['.', '_']) && !name.contains('='))
}

pub fn parts(dir: &Path) -> Vec<String> {
    all_files(dir).into_iter().filter(|file| is_part(file)).collect()
}

/// Files that are in progress or pending.
pub fn staged(dir: &Path) -> Vec<String> {
    all_files(dir).into_iter().filter(|file| file.contains("staging/")).collect()
}

pub fn read_parquet(file: &Path) -> Vec<RecordBatch> {
    decode_parquet(fs::read(file).unwrap().into())
}

pub fn decode_parquet(bytes: Bytes) -> Vec<RecordBatch> {
    Reader::try_new(bytes).unwrap().build().unwrap().map(Result::unwrap).collect()
}

/// The columns of a Parquet file, as `name Type`.
pub fn parquet_columns(bytes: Bytes) -> Vec<String> {
    let schema = Reader::try_new(bytes).unwrap().schema().clone();
    schema.fields().iter().map(|field| format!("{} {}", field.name(), field.data_type())).collect()
}

/// The seeds of a random test. `PARTWISE_SEEDS` says how many, and `PARTWISE_SEED` is the first.
pub fn seeds(usual: u64) -> std::ops::Range<u64> {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    match (number("PARTWISE_SEED"), number("PARTWISE_SEEDS")) {
        (Some(first), count) => first..first + count.unwrap_or(1),
        (None, count) => 0..count.unwrap_or(usual),
    }
}

/// Of the points or the seeds of a test, it tries one in this many. A debug build reads a table's log
/// slowly, so for tables it tries them all only with `PARTWISE_THOROUGH=1`.
pub fn stride(format: partwise::sink::TableFormat) -> usize {
    let is_quick = format == partwise::sink::TableFormat::Hive;
    if is_quick || std::env::var_os("PARTWISE_THOROUGH").is_some() { 1 } else { 7 }
}

/// Each row as `a|b|NULL`.
pub fn render(batches: &[RecordBatch]) -> Vec<String> {
    let options = FormatOptions::new().with_null("NULL");
    let mut rows = Vec::new();
    for batch in batches {
        let columns: Vec<_> =
            batch.columns().iter().map(|c| ArrayFormatter::try_new(c, &options).unwrap()).collect();
        rows.extend((0..batch.num_rows()).map(|row| {
            columns.iter().map(|c| c.value(row).to_string()).collect::<Vec<_>>().join("|")
        }));
    }
    rows
}

/// The sorted rows of all parts, each behind its directory: `k=a/1|x`. Text parts give their lines.
pub fn rows(dir: &Path) -> Vec<String> {
    let mut rows = Vec::new();
    for part in parts(dir) {
        let directory = &part[..part.rfind('/').map_or(0, |slash| slash + 1)];
        let lines = if part.ends_with(".parquet") {
            render(&read_parquet(&dir.join(&part)))
        } else {
            fs::read_to_string(dir.join(&part)).unwrap().lines().map(String::from).collect()
        };
        rows.extend(lines.iter().map(|line| format!("{directory}{line}")));
    }
    rows.sort();
    rows
}

/// A file of the public data that may lie beside the checkout. Without it, the test is skipped.
#[cfg(feature = "cli")]
pub fn public_data(name: &str) -> Option<PathBuf> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/data").join(name);
    if !path.exists() {
        eprintln!("skipped: {} is absent", path.display());
    }
    path.exists().then_some(path)
}

/// A temporary folder to work in.
pub struct Scratch(tempfile::TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }
}

/// How a run of the command ended.
#[cfg(feature = "cli")]
#[derive(Debug)]
pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

#[cfg(feature = "cli")]
impl Scratch {
    /// The command, set to run in this folder.
    pub fn command(&self, args: &[&str]) -> std::process::Command {
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_partwise"));
        command.args(args).current_dir(self.0.path());
        command
    }

    pub fn run(&self, args: &[&str]) -> Outcome {
        let output = self.command(args).output().unwrap();
        Outcome {
            code: output.status.code(),
            stdout: String::from_utf8_lossy(&output.stdout).into(),
            stderr: String::from_utf8_lossy(&output.stderr).into(),
        }
    }

    #[track_caller]
    pub fn succeeds(&self, args: &[&str]) -> Outcome {
        let outcome = self.run(args);
        assert_eq!(outcome.code, Some(0), "{args:?}: {}", outcome.stderr);
        outcome
    }

    /// The sorted rows of a query over the output `out`, which it calls `t`.
    #[track_caller]
    pub fn select(&self, query: &str) -> Vec<String> {
        let statements =
            format!("CREATE EXTERNAL TABLE t STORED AS PARTWISE LOCATION 'out'; {query}");
        let printed = self.succeeds(&["sql", &statements]).stdout;
        let mut rows = Vec::from_iter(printed.lines().skip(1).map(String::from));
        rows.sort();
        rows
    }

    /// Runs the command, which must exit with `code` and say all of `words`.
    #[track_caller]
    pub fn fails(&self, args: &[&str], code: i32, words: &[&str]) -> Outcome {
        let outcome = self.run(args);
        assert_eq!(outcome.code, Some(code), "{args:?}: {}", outcome.stderr);
        for word in words {
            assert!(outcome.stderr.contains(word), "{word:?} is not in: {}", outcome.stderr);
        }
        outcome
    }
}
