//! Running an `INSERT`: a task for each input partition, and one that takes the checkpoints.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use arrow::array::{ArrayRef, AsArray, RecordBatch, TimestampMicrosecondArray};
use arrow::compute::max;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit, TimestampMicrosecondType};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder, MetricType};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::{StreamExt, TryStreamExt};
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use crate::checkpoint::State;
use crate::clock::{Micros, micros};
use crate::fit::{self, Missing, cast};
use crate::partition::TIME_COLUMN;
use crate::sink::{Checkpoint, CheckpointKind, FileSink, Session, Writer};
use crate::{Error, Result, options};

/// The options that only an unbounded input needs.
#[derive(clap::Args, Clone, Copy, Debug)]
pub(super) struct Pace {
    #[arg(long, value_parser = options::duration, default_value = "1m")]
    pub checkpoint_interval: Duration,
    #[arg(long, value_parser = options::duration, default_value = "1m")]
    pub max_delay: Duration,
}

/// A planned `INSERT`, without its input.
pub(super) struct Insert {
    pub sink: FileSink,
    pub schema: SchemaRef,
    /// Over the columns of `schema`.
    pub event_time: Option<Arc<dyn PhysicalExpr>>,
    pub pace: Pace,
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
        let run = Run {
            is_unbounded: input.boundedness().is_unbounded(),
            started: self.sink.clock().now(),
            latest: AtomicI64::new(Micros::MIN),
            filled: Notify::new(),
            insert: self,
            wanted,
            metrics,
        };
        tokio::spawn(Arc::new(run).complete(streams)).await?
    }
}

/// How the input ended, while the session was still fit to take a checkpoint.
enum Ending {
    Complete,
    /// It failed, or the query was dropped.
    Broken(Error),
}

/// What the tasks of one execution share.
struct Run {
    insert: Arc<Insert>,
    is_unbounded: bool,
    started: Micros,
    /// The greatest event time so far.
    latest: AtomicI64,
    /// Says that a part has reached its size.
    filled: Notify,
    /// Closes when the query is dropped.
    wanted: watch::Receiver<()>,
    metrics: ExecutionPlanMetricsSet,
}

impl Run {
    async fn complete(self: Arc<Self>, streams: Vec<SendableRecordBatchStream>) -> Result<u64> {
        let mut session = self.insert.sink.open_once(self.insert.schema.clone()).await?;
        let (go_on, going_on) = watch::channel(());
        let mut feeders = JoinSet::new();
        for stream in streams {
            feeders.spawn(self.clone().feed(stream, session.writer(), going_on.clone()));
        }
        let ending = self.checkpoint_until_fed(&mut session, &mut feeders).await;
        // No write may be under way when the files are closed or swept.
        drop(go_on);
        while feeders.join_next().await.is_some() {}
        let outcome = match ending {
            Ok(Ending::Complete) => self.checkpoint(&mut session, CheckpointKind::End).await,
            // The input cannot be read again, so whatever it gave is kept.
            Ok(Ending::Broken(error)) if self.is_unbounded => {
                self.checkpoint(&mut session, CheckpointKind::Stop).await.and(Err(error))
            }
            Ok(Ending::Broken(error)) => Err(self.insert.sink.explain(error).await),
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

    async fn checkpoint_until_fed(
        &self,
        session: &mut Session,
        feeders: &mut JoinSet<Result<()>>,
    ) -> Result<Ending> {
        let kind = if self.is_unbounded { CheckpointKind::Stream } else { CheckpointKind::Draft };
        let interval = self.insert.pace.checkpoint_interval;
        let mut wanted = self.wanted.clone();
        let mut last = Instant::now();
        loop {
            let pause = interval.saturating_sub(last.elapsed()).max(Duration::from_millis(1));
            tokio::select! {
                biased;
                _ = wanted.changed() => {
                    return Ok(Ending::Broken(Error::unavailable("the INSERT was cancelled")));
                }
                fed = feeders.join_next() => match fed.transpose()? {
                    Some(Ok(())) => continue,
                    Some(Err(error)) => return Ok(Ending::Broken(error)),
                    None => return Ok(Ending::Complete),
                },
                () = self.filled.notified() => if !session.writer().is_full() { continue },
                () = sleep(pause), if self.is_unbounded => {}
            }
            last = Instant::now();
            self.checkpoint(session, kind).await?;
        }
    }

    async fn checkpoint(&self, session: &mut Session, kind: CheckpointKind) -> Result<()> {
        let mut checkpoint = Checkpoint::new(kind, State::new());
        checkpoint.watermark = self.watermark();
        session.checkpoint(session.writer().cut(), checkpoint).await
    }

    /// It is read before the cut, so every row that raised it is in the checkpoint.
    fn watermark(&self) -> Option<Micros> {
        let delay = micros(self.insert.pace.max_delay);
        // One row from the far future must not complete every partition.
        let latest = self.latest.load(Ordering::Acquire).min(self.insert.sink.clock().now());
        (latest > Micros::MIN).then(|| latest.saturating_sub(delay))
    }

    fn metric(&self) -> MetricBuilder<'_> {
        MetricBuilder::new(&self.metrics).with_type(MetricType::Summary)
    }

    /// Writes one partition of the input, until it ends or `going_on` closes.
    async fn feed(
        self: Arc<Self>,
        stream: SendableRecordBatchStream,
        writer: Writer,
        mut going_on: watch::Receiver<()>,
    ) -> Result<()> {
        let mut batches = std::pin::pin!(stream.take_until(going_on.changed()));
        while let Some(batch) = batches.try_next().await? {
            let (batch, latest) = self.conform(&batch)?;
            writer.write(batch).await?;
            self.latest.fetch_max(latest.unwrap_or(Micros::MIN), Ordering::Release);
            if writer.is_full() {
                self.filled.notify_one();
            }
            // An input that is always ready must not keep this thread from the other tasks.
            tokio::task::coop::consume_budget().await;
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
