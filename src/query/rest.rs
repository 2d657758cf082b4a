//! What needs the whole input (sorts, joins, limits, plain aggregates) is DataFusion's to run.

use std::fs::File;
use std::io::BufWriter;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema, SchemaRef};
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::common::{Column, DFSchema};
use datafusion::datasource::provider_as_source;
use datafusion::error::{DataFusionError, Result as DfResult};
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, Projection};
use datafusion::physical_plan::execute_stream;
use datafusion::physical_plan::stream::{RecordBatchReceiverStream, RecordBatchStreamAdapter};
use datafusion::physical_plan::streaming::PartitionStream;
use datafusion::prelude::Expr;
use futures::StreamExt;
use parking_lot::Mutex;
use tempfile::NamedTempFile;
use tokio::sync::{mpsc, watch};

use crate::fit;
use crate::partition::TIME_COLUMN;
use crate::{Error, Result};

/// The rest of a query, and the way to give it its rows.
pub(crate) struct Rest {
    pub feed: Arc<Feed>,
    pub(super) plan: LogicalPlan,
    pub(super) state: SessionState,
}

impl Rest {
    /// The result, which comes as the feed is filled and closed.
    pub async fn execute(&self) -> Result<SendableRecordBatchStream> {
        let plan = self.state.create_physical_plan(&self.plan).await?;
        Ok(execute_stream(plan, self.state.task_ctx())?)
    }
}

/// Rows for DataFusion, in the order of the input.
#[derive(Debug)]
pub(crate) struct Feed {
    schema: SchemaRef,
    inlet: Mutex<Option<Inlet>>,
    outlet: Outlet,
    /// Set once no more rows come: to an error if the input failed.
    outcome: watch::Sender<Option<Result<()>>>,
}

enum Inlet {
    Channel(mpsc::Sender<RecordBatch>),
    File(Box<StreamWriter<BufWriter<File>>>),
}

impl std::fmt::Debug for Inlet {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Inlet")
    }
}

#[derive(Debug)]
enum Outlet {
    Channel(Mutex<Option<mpsc::Receiver<RecordBatch>>>),
    /// For a plan that scans its input more than once.
    File(Arc<NamedTempFile>),
}

impl Feed {
    /// The columns are renamed, because a plan's need not be distinct without their tables.
    pub(super) fn new(fields: Vec<Field>, is_scanned_once: bool) -> Result<Arc<Self>> {
        let renamed =
            fields.into_iter().enumerate().map(|(i, field)| field.with_name(format!("c{i}")));
        let schema = Arc::new(Schema::new(renamed.collect::<Vec<_>>()));
        let (inlet, outlet) = if is_scanned_once {
            let (sender, receiver) = mpsc::channel(2);
            (Inlet::Channel(sender), Outlet::Channel(Mutex::new(Some(receiver))))
        } else {
            let file = NamedTempFile::new().map_err(spool_failed)?;
            let writer =
                StreamWriter::try_new_buffered(file.reopen()?, &schema).map_err(spool_failed)?;
            (Inlet::File(Box::new(writer)), Outlet::File(Arc::new(file)))
        };
        Ok(Arc::new(Self {
            schema,
            inlet: Mutex::new(Some(inlet)),
            outlet,
            outcome: watch::channel(None).0,
        }))
    }

    /// Blocks while DataFusion is behind.
    pub fn send(&self, batch: &RecordBatch) -> Result<()> {
        let batch = fit::unnamed(&self.schema, batch.columns().to_vec(), batch.num_rows())?;
        let sender = match &mut *self.inlet.lock() {
            Some(Inlet::Channel(sender)) => sender.clone(),
            Some(Inlet::File(writer)) => return writer.write(&batch).map_err(spool_failed),
            None => return Ok(()),
        };
        // A plan that has reached its LIMIT no longer listens.
        let _ = sender.blocking_send(batch);
        Ok(())
    }

    /// Ends the rows. With an error, the plan fails rather than give a result for part of the input.
    pub fn close(&self, mut outcome: Result<()>) {
        if let Some(Inlet::File(mut writer)) = self.inlet.lock().take() {
            outcome = outcome.and_then(|()| writer.finish().map_err(spool_failed));
        }
        self.outcome.send_modify(|known| *known = known.take().or(Some(outcome)));
    }

    /// Lets senders go on when the plan has ended without scanning.
    pub fn abandon(&self) {
        if let Outlet::Channel(receiver) = &self.outlet {
            receiver.lock().take();
        }
    }

    /// A plan that gives the columns at `indices` under the names of `like`, and any further one as
    /// the time column.
    pub(super) fn scan(
        self: &Arc<Self>,
        like: &DFSchema,
        indices: &[usize],
    ) -> DfResult<LogicalPlan> {
        let table = StreamingTable::try_new(self.schema.clone(), vec![self.clone()])?;
        let scan =
            LogicalPlanBuilder::scan("fed", provider_as_source(Arc::new(table)), None)?.build()?;
        let names = like.columns().into_iter().chain([Column::from_name(TIME_COLUMN)]);
        let columns = indices.iter().zip(names).map(|(&index, name)| {
            Expr::from(scan.schema().qualified_field(index))
                .alias_qualified(name.relation, name.name)
        });
        Ok(LogicalPlan::Projection(Projection::try_new(columns.collect(), Arc::new(scan))?))
    }
}

fn spool_failed(error: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::wrap(crate::ErrorKind::Unavailable, error)
        .context(format!("keeping the input in {}", std::env::temp_dir().display()))
        .with_help("the query reads its input more than once; make room there, or set TMPDIR")
}

impl PartitionStream for Feed {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let mut outcome = self.outcome.subscribe();
        let closed = async move {
            let outcome =
                outcome.wait_for(Option::is_some).await.ok().and_then(|known| known.clone());
            outcome
                .unwrap_or_else(|| Err(Error::unavailable("the job was dropped")))
                .map_err(DataFusionError::from)
        };
        match &self.outlet {
            Outlet::Channel(receiver) => {
                let mut receiver = receiver.lock().take();
                let rows = futures::stream::poll_fn(move |context| match &mut receiver {
                    Some(receiver) => receiver.poll_recv(context).map(|batch| batch.map(Ok)),
                    None => {
                        Some(datafusion::common::internal_err!("input was scanned twice")).into()
                    }
                });
                let failure = futures::stream::once(closed)
                    .filter_map(async |outcome| outcome.err().map(Err));
                Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), rows.chain(failure)))
            }
            Outlet::File(file) => {
                let mut stream = RecordBatchReceiverStream::builder(self.schema.clone(), 2);
                let (file, sender) = (file.clone(), stream.tx());
                stream.spawn(async move {
                    closed.await?;
                    for batch in StreamReader::try_new_buffered(file.reopen()?, None)? {
                        if sender.send(Ok(batch?)).await.is_err() {
                            break;
                        }
                    }
                    Ok(())
                });
                stream.build()
            }
        }
    }
}

/// Rebuilds `plan` on `base` in place of the node for which `is_base` holds, and passes the time
/// column of `base` up to the top. That fails where a row of the result is not one row of `base`.
pub(super) fn carry_time(
    plan: &LogicalPlan,
    is_base: &dyn Fn(&LogicalPlan) -> bool,
    base: &LogicalPlan,
) -> Option<LogicalPlan> {
    use LogicalPlan::{Filter, Limit, Sort, SubqueryAlias, Window};
    if is_base(plan) {
        return Some(base.clone());
    }
    let input = carry_time(plan.inputs().first()?, is_base, base)?;
    match plan {
        LogicalPlan::Projection(node) => {
            let time = input.schema().qualified_field_with_unqualified_name(TIME_COLUMN).ok()?;
            let columns = node.expr.iter().cloned().chain([Expr::from(time)]).collect();
            Projection::try_new(columns, Arc::new(input)).ok().map(LogicalPlan::Projection)
        }
        Filter(_) | Limit(_) | Sort(_) | SubqueryAlias(_) | Window(_) => {
            plan.with_new_exprs(plan.expressions(), vec![input]).ok()
        }
        _ => None,
    }
}
