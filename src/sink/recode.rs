//! Writing the rows of finished Parquet parts again: with other types, or into fewer files.

use std::fs::File;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;
use futures::future::try_join_all;
use tokio::task::spawn_blocking;

use super::log::job_log::JobLog;
use super::log::table::TableDefinition;
use super::snapshot::lost_race;
use super::staged::{Content, StagedFile};
use super::write::{OpenPart, Staging};
use crate::fit::{self, Missing};
use crate::format::{FieldNumbering, Format, FormatOptions, ParquetPart};
use crate::store::Store;
use crate::{Error, Result};

/// The most rows of a row group.
const GROUP_ROWS: usize = 1 << 20;
/// The most bytes of a row group's rows in memory, which keeps 32-bit offsets far from their limit.
const GROUP_BYTES: usize = 256 << 20;

/// How many sources are fetched side by side, and then handed to a thread together.
const FILES_AT_ONCE: usize = 16;

/// Stages files with a table's columns. A clone is cheap.
#[derive(Clone)]
pub(super) struct Recoder {
    output: Store,
    staging: Arc<Staging>,
    format: Arc<Format>,
    columns: SchemaRef,
}

impl Recoder {
    pub fn new(
        job: &JobLog,
        table: &TableDefinition,
        numbering: Option<Arc<dyn FieldNumbering>>,
    ) -> Result<Self> {
        let (output, staging) = (job.place.output.clone(), job.staging.clone());
        let format =
            Arc::new(table.format(FormatOptions { numbering, ..job.sink.format_options() })?);
        if format.stored_schema().fields() != table.columns.fields() {
            return Err(Error::conflict("the output's timestamps would have several units")
                .with_help("give the --timestamp-unit that the output was written with"));
        }
        Ok(Self { output, staging, format, columns: table.columns.clone() })
    }

    /// One staged file with the rows of all `sources` in order, in row groups as large as memory allows.
    /// A value that would change is an error.
    pub async fn recode(&self, sources: Vec<String>, target: String) -> Result<StagedFile> {
        let mut part = self.staging.create(&self.staging.spill(), Content::Bulk, |_| target);
        part.start(self.format.create()?)?;
        let mut writer =
            GroupWriter { recoder: self.clone(), part, waiting: Vec::new(), rows: 0, bytes: 0 };
        for names in sources.chunks(FILES_AT_ONCE) {
            let open = async |name: &String| {
                let file = self.output.open_file(name).await?;
                Ok::<_, Error>((name.clone(), file.ok_or_else(|| lost_race(&self.output))?))
            };
            let files = try_join_all(names.iter().map(open)).await?;
            let add_all = move || {
                for (name, file) in files {
                    writer.add(file).map_err(|error| writer.recoder.explain(&name, error))?;
                }
                Ok::<_, Error>(writer)
            };
            writer = spawn_blocking(add_all).await??;
        }
        spawn_blocking(move || writer.seal()).await??.finish(self.staging.tries).await
    }

    fn explain(&self, source: &str, error: Error) -> Error {
        if error.is_transient() {
            return error;
        }
        let problem =
            format!("{}/{source} cannot be written again: {}", self.output, error.message());
        let help = error
            .help()
            .unwrap_or("nothing has changed; the table's types must hold every stored value");
        Error::conflict(problem).with_help(help)
    }
}

/// One file in the making, and the rows of its next row group.
struct GroupWriter {
    recoder: Recoder,
    part: OpenPart,
    waiting: Vec<RecordBatch>,
    rows: usize,
    bytes: usize,
}

impl GroupWriter {
    fn add(&mut self, file: File) -> Result<()> {
        let Recoder { staging, format, columns, .. } = self.recoder.clone();
        // The rows exist three times while they are joined and encoded, and the allocator lags behind.
        let budget = (staging.memory / 6 / staging.threads).min(GROUP_BYTES);
        let reader = ParquetPart::open(file, &columns)?;
        reader.check_recodable()?;
        for batch in reader.into_batches(budget / 2) {
            let batch = format.conform(&fit::batch(&batch?, &columns, Missing::Null)?)?;
            self.rows += batch.num_rows();
            self.bytes += batch.get_array_memory_size();
            self.waiting.push(batch);
            if self.rows >= GROUP_ROWS || self.bytes >= budget {
                self.flush()?;
            }
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        let Some(first) = self.waiting.first() else { return Ok(()) };
        let rows = concat_batches(first.schema_ref(), &self.waiting)?;
        (self.waiting, self.rows, self.bytes) = (Vec::new(), 0, 0);
        let blocks = self.recoder.format.encode(&rows, u64::MAX)?;
        blocks.into_iter().try_for_each(|block| self.part.append(block))
    }

    fn seal(mut self) -> Result<OpenPart> {
        self.flush()?;
        self.part.seal().map(|()| self.part)
    }
}
