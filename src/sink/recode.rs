//! Writing the rows of finished Parquet parts again: with other types, or into fewer files.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;
use tokio::runtime::Handle;
use tokio::task::spawn_blocking;

use super::log::job_log::JobLog;
use super::log::table::TableDefinition;
use super::staged::{Content, StagedFile};
use super::write::{OpenPart, Staging};
use crate::fit::{self, Missing};
use crate::format::{Format, ParquetPart};
use crate::store::Store;
use crate::{Error, Result};

/// The most rows of a row group.
const GROUP_ROWS: usize = 1 << 20;
/// The most bytes of a row group's rows in memory, which keeps 32-bit offsets far from their limit.
const GROUP_BYTES: usize = 256 << 20;

/// Stages files with a table's columns. A clone is cheap.
#[derive(Clone)]
pub(super) struct Recoder {
    output: Store,
    staging: Arc<Staging>,
    format: Arc<Format>,
    columns: SchemaRef,
}

impl Recoder {
    pub fn new(job: &JobLog, table: &TableDefinition) -> Result<Self> {
        let (output, staging) = (job.place.output.clone(), job.staging.clone());
        let format = Arc::new(table.format(job.sink.format_options())?);
        if format.stored_schema().fields() != table.columns.fields() {
            return Err(Error::conflict("the output's timestamps would have several units")
                .with_help("give the --timestamp-unit that the output was written with"));
        }
        Ok(Self { output, staging, format, columns: table.columns.clone() })
    }

    /// One staged file with the rows of all `sources` in order, in row groups as large as memory allows.
    /// A value that would change is an error.
    pub async fn recode(&self, sources: Vec<String>, target: String) -> Result<StagedFile> {
        let this = self.clone();
        let part = spawn_blocking(move || this.encode(&sources, target)).await??;
        part.finish(self.staging.tries).await
    }

    fn encode(&self, sources: &[String], target: String) -> Result<OpenPart> {
        let mut part = self.staging.create(&self.staging.spill(), Content::Bulk, |_| target);
        part.start(self.format.create()?)?;
        // The rows exist three times while they are joined and encoded.
        let budget = (self.staging.memory / 4 / self.staging.threads).min(GROUP_BYTES);
        let (mut waiting, mut rows, mut bytes) = (Vec::new(), 0, 0);
        for source in sources {
            let explain = |error: Error| self.explain(source, error);
            let file = Handle::current().block_on(self.output.open_file(source))?;
            let file = file.ok_or_else(|| super::snapshot::lost_race(&self.output))?;
            let reader = ParquetPart::open(file, &self.columns).map_err(explain)?;
            reader.check_recodable().map_err(explain)?;
            for batch in reader.batches(budget / 2) {
                let fitted =
                    batch.and_then(|batch| fit::batch(&batch, &self.columns, Missing::Null));
                let batch =
                    fitted.and_then(|batch| self.format.conform(&batch)).map_err(explain)?;
                (rows, bytes) = (rows + batch.num_rows(), bytes + batch.get_array_memory_size());
                waiting.push(batch);
                if rows >= GROUP_ROWS || bytes >= budget {
                    self.append(&mut part, std::mem::take(&mut waiting))?;
                    (rows, bytes) = (0, 0);
                }
            }
        }
        self.append(&mut part, waiting)?;
        part.seal().map(|()| part)
    }

    fn append(&self, part: &mut OpenPart, batches: Vec<RecordBatch>) -> Result<()> {
        let Some(first) = batches.first() else { return Ok(()) };
        let rows = concat_batches(first.schema_ref(), &batches)?;
        drop(batches);
        self.format.encode(&rows, u64::MAX)?.into_iter().try_for_each(|block| part.append(block))
    }

    fn explain(&self, source: &str, error: Error) -> Error {
        if error.is_transient() {
            return error;
        }
        let problem =
            format!("{}/{source} cannot be written again: {}", self.output, error.message());
        let help = error
            .help()
            .unwrap_or("it is unchanged; the table's types must hold every stored value");
        Error::conflict(problem).with_help(help)
    }
}
