//! A job's files, as a table that Ballista can divide between tasks.
//!
//! Ballista gives every task the whole of a leaf that it does not know, which would repeat rows. So
//! the leaf is DataFusion's own table in memory, which holds only the files' names.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::error::Result as DfResult;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use futures::{StreamExt, TryStreamExt, stream};
use partwise::object_store::path::Path;
use partwise::object_store::{ObjectMeta, ObjectStoreExt};
use partwise::options::{Setting, from_pairs};
use partwise::source::{FileSource, InputOptions, Progress, Source};
use partwise::store::Store;
use partwise::{Error, Result};

use crate::operator::{PartwiseExec, Work};
use crate::read::{Read, describe};
use crate::{Output, Pairs, pairs};

/// Files that the client and all executors can reach, and how to read them.
#[derive(Debug, Clone)]
pub struct Input {
    locations: Vec<String>,
    options: Pairs,
}

impl Input {
    /// Files, directories and globs, with the command's options, such as `("delimiter", ";")`.
    pub fn new(
        locations: impl IntoIterator<Item = impl Into<String>>,
        options: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
    ) -> Result<Self> {
        let locations: Vec<String> = locations.into_iter().map(Into::into).collect();
        let options = pairs(options);
        let is_stream = |location: &String| location == "-" || location.starts_with("kafka://");
        let parsed: InputOptions = from_pairs(options.clone())?;
        if parsed.folder_columns == Some(true) {
            return Err(Error::bad_config("on a cluster, folders do not become columns")
                .with_help("take the values from _file in the query"));
        }
        if parsed.follow || locations.iter().any(is_stream) {
            return Err(Error::bad_config(
                "a cluster runs only bounded jobs, and this is a stream",
            )
            .with_help("use `partwise run`; a topic scales out by its partitions"));
        }
        Ok(Self { locations, options })
    }

    /// Lists the files, and finds the types in a sample or, to `settle` them, in all rows.
    pub(crate) async fn open(&self, output: &Output, settle: bool) -> Result<Table> {
        let options = output.sink.options();
        let mut reading: InputOptions = from_pairs(self.options.clone())?;
        // An executor opens each file by its name alone, with no input above it.
        reading.folder_columns = Some(false);
        let source = FileSource::new(self.locations.clone(), reading);
        let source = source.with_store_options(options.store_options.clone());
        let own = [&output.location].into_iter().chain(&options.state);
        let mut source = own.fold(source, FileSource::excluding);
        if settle {
            source.settle_types();
        }
        let open = move || {
            let schema = source.open(&Default::default())?;
            Ok::<_, Error>((schema, source.position()?, source))
        };
        let (schema, start, source) = tokio::task::spawn_blocking(open).await??;
        let Progress { inputs, bytes_total, .. } = source.progress();
        if let Some(member) = inputs.iter().find(|name| name.contains(".zip!/")) {
            return Err(Error::bad_input(format!("{member}: a cluster cannot read zip archives"))
                .with_help("unpack the archive, or use `partwise run`"));
        }
        let mut files = stat(inputs, &options.store_options).await?;
        files.retain(|(_, meta)| meta.size > 0);
        // A source names only so many files, and the others' rows must not go missing.
        if Some(files.iter().map(|(_, meta)| meta.size).sum()) != bytes_total {
            return Err(Error::bad_input("the input is changing, or has more than 100,000 files")
                .with_help("wait until it is complete, or divide it between several --job names"));
        }
        Ok(Table {
            identity: self.identity(&files),
            metadata_columns: source.metadata_columns(),
            schema: schema.clone(),
            files: files.into_iter().map(|(name, meta)| (name, meta.size)).collect(),
            read: Read {
                options: self.options.clone(),
                start: start.into_iter().map(|(key, value)| (key, value.into())).collect(),
                columns: describe(&schema),
                projection: Vec::new(),
            },
        })
    }

    /// What tells these files, read in this way, from any others.
    fn identity(&self, files: &[(String, ObjectMeta)]) -> String {
        let mut files: Vec<_> = files
            .iter()
            .map(|(name, m)| (name, m.size, m.last_modified.timestamp_micros()))
            .collect();
        files.sort();
        let text =
            serde_json::to_vec(&(&files, &self.options)).expect("texts and numbers are JSON");
        let bytes: u64 = files.iter().map(|(_, size, _)| size).sum();
        let hash = twox_hash::XxHash3_64::oneshot(&text);
        format!("{} files, {bytes} bytes, fingerprint {hash:016x}", files.len())
    }
}

/// Each file's size and time, under a name that means the same in any working directory.
async fn stat(names: Vec<String>, settings: &[Setting]) -> Result<Vec<(String, ObjectMeta)>> {
    let (mut buckets, mut heads) = (HashMap::<String, Store>::new(), Vec::new());
    for name in names {
        let url = name.split_once("://").filter(|(scheme, _)| *scheme != "file");
        let (store, path) = match url.and_then(|(s, rest)| Some((s, rest.split_once('/')?))) {
            Some((scheme, (bucket, path))) => {
                let bucket = format!("{scheme}://{bucket}");
                if !buckets.contains_key(&bucket) {
                    buckets.insert(bucket.clone(), Store::open(&bucket, settings)?);
                }
                let path = Path::parse(path).map_err(partwise::object_store::Error::from)?;
                (buckets[&bucket].clone(), path)
            }
            None => Store::open(&name, settings).map(|file| (file.clone(), file.root().clone()))?,
        };
        let name = store.local_path().map_or(name, |path| path.display().to_string());
        heads.push(async move { store.objects().head(&path).await.map(|meta| (name, meta)) });
    }
    Ok(stream::iter(heads).buffered(32).try_collect().await?)
}

/// An input whose files and columns are known.
#[derive(Debug)]
pub struct Table {
    pub identity: String,
    pub metadata_columns: Vec<String>,
    schema: SchemaRef,
    files: Vec<(String, u64)>,
    read: Read,
}

impl Table {
    /// Its columns, in a form in which they can be compared.
    pub fn columns(&self) -> String {
        self.read.columns.clone()
    }

    /// The files in at most `count` shares of about the same size.
    fn shares(&self, count: usize) -> Vec<Vec<&str>> {
        let mut shares = vec![(0, Vec::new()); count.min(self.files.len()).max(1)];
        let mut files: Vec<_> = self.files.iter().collect();
        files.sort_by_key(|(_, size)| std::cmp::Reverse(size));
        for (name, size) in files {
            if let Some((total, names)) = shares.iter_mut().min_by_key(|(total, _)| *total) {
                *total += size;
                names.push(name.as_str());
            }
        }
        shares.into_iter().map(|(_, names)| names).collect()
    }
}

#[async_trait]
impl TableProvider for Table {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&[usize]>,
        _filters: &[Expr],
        _limit: Option<usize>,
    ) -> DfResult<Arc<dyn ExecutionPlan>> {
        let names = Arc::new(Schema::new(vec![Field::new("file", DataType::Utf8, false)]));
        let mut partitions = Vec::new();
        for share in self.shares(session.config().target_partitions()) {
            let share = Arc::new(StringArray::from(share));
            partitions.push(vec![RecordBatch::try_new(names.clone(), vec![share])?]);
        }
        let names = MemorySourceConfig::try_new_exec(&partitions, names, None)?;
        let all = || (0..self.schema.fields().len()).collect();
        let projection: Vec<usize> = projection.map_or_else(all, <[usize]>::to_vec);
        let schema = Arc::new(self.schema.project(&projection)?);
        let read = Work::Read(Read { projection, ..self.read.clone() });
        Ok(PartwiseExec::plan(read, names, schema, Vec::new()))
    }
}
