//! A source as a DataFusion table.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::error::Result as DfResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::TableType;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::prelude::Expr;
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::task::spawn_blocking;

use crate::checkpoint::State;
use crate::fit::{self, Missing};
use crate::source::{Next, Source};
use crate::{Error, Result};

type SourceFactory = Arc<dyn Fn() -> Result<Box<dyn Source>> + Send + Sync>;
type IdleSource = Arc<Mutex<Option<Box<dyn Source>>>>;

/// A [`Source`] as a table. Each scan reads from the start, and decodes only the columns that it
/// needs, on as many threads as the session has partitions. Rows keep their order.
///
/// A bad row fails the scan. A stream gives an unbounded table.
pub struct SourceTable {
    factory: SourceFactory,
    schema: SchemaRef,
    is_bounded: bool,
    /// The position at the start, which holds the types that were found.
    start: State,
    /// A source that cannot be opened twice waits here for the one scan that it can serve.
    only: Option<IdleSource>,
}

impl SourceTable {
    /// A table of the sources that `factory` makes, one for each scan.
    ///
    /// A table's types cannot change under a query, so this reads a bounded input through once.
    pub async fn new(
        factory: impl Fn() -> Result<Box<dyn Source>> + Send + Sync + 'static,
    ) -> Result<Self> {
        spawn_blocking(move || {
            let mut source = factory()?;
            source.settle_types();
            let mut schema = source.open(&State::new())?;
            while schema.fields().is_empty() {
                match source.poll(Duration::from_millis(100))? {
                    Next::Schema(known) => schema = known,
                    Next::End | Next::Stop => break,
                    _ => {}
                }
            }
            let visible = schema.fields().len().saturating_sub(source.metadata_columns().len());
            Ok(Self {
                factory: Arc::new(factory),
                schema: Arc::new(schema.project(&Vec::from_iter(0..visible))?),
                is_bounded: source.is_bounded(),
                start: source.position()?,
                only: (!source.is_replayable()).then(|| Arc::new(Mutex::new(Some(source)))),
            })
        })
        .await?
    }
}

impl fmt::Debug for SourceTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SourceTable").field("schema", &self.schema).finish_non_exhaustive()
    }
}

#[async_trait]
impl TableProvider for SourceTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&[usize]>,
        _filters: &[Expr],
        limit: Option<usize>,
    ) -> DfResult<Arc<dyn ExecutionPlan>> {
        let columns =
            projection.map_or_else(|| (0..self.schema.fields().len()).collect(), Vec::from);
        let schema = Arc::new(self.schema.project(&columns)?);
        let (factory, start, only) = (self.factory.clone(), self.start.clone(), self.only.clone());
        let open = move || match only.as_ref().and_then(|only| only.lock().take()) {
            Some(source) => Ok(source),
            None => {
                let mut source = factory()?;
                if !source.is_replayable() && !source.is_bounded() {
                    return Err(Error::bad_config("this input can be read only once"));
                }
                source.open(&start)?;
                Ok(source)
            }
        };
        let threads = state.config().target_partitions();
        let scan = SourceScan {
            open: Arc::new(open),
            columns: columns.into(),
            schema: schema.clone(),
            threads,
        };
        let is_infinite = !self.is_bounded;
        Ok(Arc::new(StreamingTableExec::try_new(
            schema,
            vec![Arc::new(scan)],
            None,
            [],
            is_infinite,
            limit,
        )?))
    }
}

struct SourceScan {
    open: SourceFactory,
    columns: Arc<[usize]>,
    schema: SchemaRef,
    threads: usize,
}

impl fmt::Debug for SourceScan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scan").field("columns", &self.columns).finish_non_exhaustive()
    }
}

impl PartitionStream for SourceScan {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let (open, columns, schema) =
            (self.open.clone(), self.columns.clone(), self.schema.clone());
        // Each task decodes the chunk that it polled, and the channel has their results in order.
        let (sender, mut receiver) = mpsc::channel(self.threads);
        let threads = self.threads;
        let start = async move {
            let source = Arc::new(Mutex::new(Some(spawn_blocking(move || open()).await??)));
            for _ in 0..threads {
                let (source, sender) = (source.clone(), sender.clone());
                let (columns, schema) = (columns.clone(), schema.clone());
                spawn_blocking(move || while decode_next(&source, &sender, &columns, &schema) {});
            }
            let promises = futures::stream::poll_fn(move |context| receiver.poll_recv(context));
            Ok::<_, Error>(promises.then(async |promise| {
                promise.await.unwrap_or_else(|_| {
                    Err(Error::new(crate::ErrorKind::Panicked, "decoding panicked"))
                })
            }))
        };
        let batches = futures::stream::once(start).try_flatten().map_err(Into::into);
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), batches))
    }
}

/// Polls once, and decodes what that gives. Returns whether to go on.
fn decode_next(
    source: &Mutex<Option<Box<dyn Source>>>,
    sender: &mpsc::Sender<oneshot::Receiver<Result<RecordBatch>>>,
    columns: &[usize],
    schema: &SchemaRef,
) -> bool {
    let mut guard = source.lock();
    let Some(open) = guard.as_mut().filter(|_| !sender.is_closed()) else { return false };
    // A thread that just ended would look like the end of the input.
    let polled = catch_unwind(AssertUnwindSafe(|| open.poll(Duration::from_millis(100))));
    let chunk = match polled.unwrap_or_else(|panic| Err(Error::panicked("the source", &*panic))) {
        Ok(Next::Chunk(chunk)) => Ok(chunk),
        Ok(Next::End | Next::Stop) => {
            *guard = None;
            return false;
        }
        Ok(_) => return true,
        Err(error) => Err(error),
    };
    let (result, promise) = oneshot::channel();
    if sender.blocking_send(promise).is_err() || chunk.is_err() {
        *guard = None;
    }
    drop(guard);
    let _ = result.send(chunk.and_then(|chunk| {
        let decoded = chunk.decode(columns)?;
        match decoded.bad_rows.into_iter().next() {
            Some(row) => Err(row.into_error()),
            None => fit::batch(&decoded.batch, schema, Missing::Refuse),
        }
    }));
    true
}
