//! Running an `INSERT`: a task for each input partition, and one that takes the checkpoints.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, TimestampMicrosecondArray};
use arrow::compute::max;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit, TimestampMicrosecondType};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder, MetricType};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::{StreamExt, TryStreamExt};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::clock::Micros;
use crate::fit::{self, Missing, cast};
use crate::partition::TIME_COLUMN;
use crate::sink::{Cadence, CheckpointKind, FileSink, Ingest};
use crate::{Error, Result};

/// A planned `INSERT`, without its input.
pub(super) struct Insert {
    pub sink: FileSink,
    pub schema: SchemaRef,
    /// Over the columns of `schema`.
    pub event_time: Option<Arc<dyn PhysicalExpr>>,
    pub cadence: Cadence,
}

impl fmt::Debug for Insert {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Insert").field(&self.sink.store().url()).finish()
    }
}

impl Insert {
    /// Writes the input, and returns the number of its rows.
    ///
    /// DataFusion cancels a query by dropping it, and a drop cannot wait for files to be cleared
    /// away. So the work runs in a task that outlives this future.
    pub async fn run(
        self: Arc<Self>,
        input: Arc<dyn ExecutionPlan>,
        context: Arc<TaskContext>,
        metrics: ExecutionPlanMetricsSet,
    ) -> Result<u64> {
        let partitions = 0..input.output_partitioning().partition_count();
        let streams = partitions.map(|partition| input.execute(partition, context.clone()));
        let streams = streams.collect::<Result<Vec<_>, _>>()?;
        let (_held_until_dropped, wanted) = watch::channel(());
        let run = InsertExecution {
            is_unbounded: input.boundedness().is_unbounded(),
            started: self.sink.clock().now(),
            insert: self,
            wanted,
            metrics,
        };
        tokio::spawn(Arc::new(run).complete(streams)).await?
    }
}

/// What the tasks of one execution share.
struct InsertExecution {
    insert: Arc<Insert>,
    is_unbounded: bool,
    started: Micros,
    /// Closes when the query is dropped.
    wanted: watch::Receiver<()>,
    metrics: ExecutionPlanMetricsSet,
}

impl InsertExecution {
    async fn complete(self: Arc<Self>, streams: Vec<SendableRecordBatchStream>) -> Result<u64> {
        let mut session = self.insert.sink.open_once(self.insert.schema.clone()).await?;
        let cadence = self.is_unbounded.then_some(self.insert.cadence);
        let ingest = Arc::new(Ingest::new(&self.insert.sink, &session, cadence));
        let (go_on, going_on) = watch::channel(());
        let mut feeders = JoinSet::new();
        for stream in streams {
            feeders.spawn(self.clone().feed(stream, ingest.clone(), going_on.clone()));
        }
        let fed = ingest.checkpoint_during(&mut session, self.until_fed(&mut feeders)).await;
        // No write may be under way when the files are closed or swept.
        drop(go_on);
        while feeders.join_next().await.is_some() {}
        let outcome = match fed {
            Ok(Ok(())) => ingest.checkpoint(&mut session, CheckpointKind::End).await,
            // The input cannot be read again, so whatever it gave is kept.
            Ok(Err(error)) if self.is_unbounded => {
                ingest.checkpoint(&mut session, CheckpointKind::Stop).await.and(Err(error))
            }
            Ok(Err(error)) => Err(self.insert.sink.explain(error).await),
            Err(error) => Err(error),
        };
        if let Err(error) = outcome {
            if let Err(error) = session.discard().await {
                tracing::warn!("the next INSERT will clear up after this one: {error}");
            }
            return Err(error);
        }
        let summary = session.summary();
        self.metric().output_rows(0).add(1);
        self.metric().global_counter("rows_written").add(summary.rows as usize);
        self.metric().global_counter("parts_written").add(summary.parts as usize);
        self.metric().global_bytes_counter("bytes_written").add(summary.bytes as usize);
        Ok(summary.rows)
    }

    /// Waits until all of the input is written. It fails if the input does, or the query is dropped.
    async fn until_fed(&self, feeders: &mut JoinSet<Result<()>>) -> Result<()> {
        let mut wanted = self.wanted.clone();
        loop {
            tokio::select! {
                biased;
                _ = wanted.changed() => return Err(Error::unavailable("the INSERT was cancelled")),
                fed = feeders.join_next() => match fed {
                    Some(fed) => fed??,
                    None => return Ok(()),
                },
            }
        }
    }

    fn metric(&self) -> MetricBuilder<'_> {
        MetricBuilder::new(&self.metrics).with_type(MetricType::Summary)
    }

    /// Writes one partition of the input, until it ends or `going_on` closes.
    async fn feed(
        self: Arc<Self>,
        stream: SendableRecordBatchStream,
        ingest: Arc<Ingest>,
        mut going_on: watch::Receiver<()>,
    ) -> Result<()> {
        let mut batches = std::pin::pin!(stream.take_until(going_on.changed()));
        while let Some(batch) = batches.try_next().await? {
            let (batch, latest) = self.conform(&batch)?;
            ingest.write(batch, latest).await?;
        }
        Ok(())
    }

    /// The batch as the sink takes it, and its greatest event time if a watermark is needed.
    fn conform(&self, batch: &RecordBatch) -> Result<(RecordBatch, Option<Micros>)> {
        let Insert { sink, schema, event_time, .. } = &*self.insert;
        // This also enforces NOT NULL.
        let batch = fit::batch(batch, schema, Missing::Refuse)?;
        let times: ArrayRef = match event_time {
            Some(time) => time.evaluate(&batch)?.into_array(batch.num_rows())?,
            // All rows of a bounded input arrive at once, even if writing them takes past midnight.
            None if sink.needs_time() && !self.is_unbounded => Arc::new(
                TimestampMicrosecondArray::from_value(self.started, batch.num_rows())
                    .with_timezone("+00:00"),
            ),
            None => return Ok((batch, None)),
        };
        let mut latest = None;
        if self.is_unbounded {
            let micros = cast(&times, &DataType::Timestamp(TimeUnit::Microsecond, None))?;
            latest = max(micros.as_primitive::<TimestampMicrosecondType>());
        }
        let time = Arc::new(Field::new(TIME_COLUMN, times.data_type().clone(), true));
        let fields: Vec<_> = schema.fields().iter().cloned().chain([time]).collect();
        let columns = batch.columns().iter().cloned().chain([times]).collect();
        Ok((RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?, latest))
    }
}
