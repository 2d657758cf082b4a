//! An executor's share of the commit: rows in, hidden parts in the store, committables out.

use std::sync::Arc;

use arrow::array::{AsArray, BinaryArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::error::Result as DfResult;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::TryStreamExt;
use partwise::options::Setting;
use partwise::sink::{Committable, FileSink, SinkOptions, Writer};
use partwise::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};

use crate::Pairs;
use crate::fault::Fault;

/// Where and how to write, for one attempt of a client.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Stage {
    pub output: String,
    pub options: Pairs,
    pub epoch: u64,
    /// The log's newest entry for as long as that client owns it and has not committed.
    pub checkpoint: u64,
}

impl Stage {
    /// Of the rows that a task returns.
    pub fn schema() -> SchemaRef {
        Arc::new(Schema::new(vec![Field::new("committable", DataType::Binary, false)]))
    }

    /// Reads the rows that the tasks returned.
    pub fn committables(batches: &[RecordBatch]) -> Result<Vec<Committable>> {
        let rows = batches.iter().flat_map(|batch| batch.column(0).as_binary::<i32>());
        rows.map(|bytes| Committable::from_bytes(bytes.unwrap_or_default())).collect()
    }

    pub fn start(
        self,
        rows: SendableRecordBatchStream,
        store_options: Vec<Setting>,
    ) -> SendableRecordBatchStream {
        let work = futures::stream::once(self.run(rows, store_options));
        Box::pin(RecordBatchStreamAdapter::new(Self::schema(), work))
    }

    async fn run(
        self,
        mut rows: SendableRecordBatchStream,
        store_options: Vec<Setting>,
    ) -> DfResult<RecordBatch> {
        let sink = self.sink(store_options).map_err(Fault::from)?;
        let writer = self.writer(&sink, rows.schema()).await.map_err(Fault::from)?;
        let mut staged = Vec::new();
        // An error of the input passes untouched: by it Ballista knows which stage to run again.
        while let Some(batch) = rows.try_next().await? {
            writer.write(batch).await.map_err(Fault::from)?;
            if writer.is_full() {
                staged.extend(self.prepare(&sink, &writer).await.map_err(Fault::from)?);
                tracing::info!(
                    "a task has staged {} files in {} so far",
                    staged.len(),
                    self.output
                );
            }
        }
        staged.extend(self.prepare(&sink, &writer).await.map_err(Fault::from)?);
        tracing::info!("a task has staged all its {} files in {}", staged.len(), self.output);
        let column = BinaryArray::from_iter_values(staged.iter().map(Committable::to_bytes));
        Ok(RecordBatch::try_new(Self::schema(), vec![Arc::new(column)])?)
    }

    fn sink(&self, store_options: Vec<Setting>) -> Result<FileSink> {
        let mut options = SinkOptions::from_pairs(self.options.iter().cloned())?;
        options.store_options = store_options;
        FileSink::new(&self.output, options)
    }

    /// Each writer names its files afresh. A task's partition number would not do: it is local to
    /// the task, and the same in a second attempt.
    async fn writer(&self, sink: &FileSink, schema: SchemaRef) -> Result<Writer> {
        self.check_owner(sink).await?;
        // An executor has no way to a catalog. The commit checks each file against the table anyway.
        sink.adopt_table().await.as_ref().unwrap_or(sink).writer(schema, self.epoch)
    }

    async fn prepare(&self, sink: &FileSink, writer: &Writer) -> Result<Vec<Committable>> {
        self.check_owner(sink).await?;
        writer.prepare().await
    }

    /// Ballista goes on with the job of a client that died. Nobody would commit its files, so
    /// stopping it only saves work: safety rests on the log.
    async fn check_owner(&self, sink: &FileSink) -> Result<()> {
        let (output, job) = (&self.output, &sink.options().job);
        match newest_entry(sink).await? {
            Some(newest) if newest == self.checkpoint => Ok(()),
            Some(newest) if newest > self.checkpoint => Err(Error::new(
                ErrorKind::Fenced,
                format!("another process has taken over job {job:?} at {output}"),
            )),
            _ => Err(Error::conflict(format!("an executor does not see job {job:?} at {output}"))
                .with_help(
                    "the client and all executors must share the output: mount it at the same \
                     path, or give each executor the same store settings",
                )),
        }
    }
}

/// The number of the newest entry in the log of this sink's job.
pub async fn newest_entry(sink: &FileSink) -> Result<Option<u64>> {
    let jobs = sink.status().await?;
    Ok(jobs.iter().find(|status| status.job == sink.options().job).map(|status| status.checkpoint))
}
