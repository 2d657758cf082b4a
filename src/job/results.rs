//! Writing rows that come of many chunks: closed windows, and the result of a whole-input query.

use std::sync::Arc;

use futures::StreamExt;
use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::bad_rows::Faults;
use super::output::Slot;
use super::work::Work;
use crate::clock::Micros;
use crate::query::{Query, Rows};
use crate::{ErrorKind, Result};

impl Work {
    /// Writes the windows that end by `until`. No chunk may be under way.
    pub async fn close_windows(self: &Arc<Self>, query: &Arc<Query>, until: Micros) -> Result<()> {
        let Some(closing) = query.windows().and_then(|windows| windows.close(until)) else {
            return Ok(());
        };
        let (threads, query, left) = (
            self.config.threads.min(closing.pieces()),
            query.clone(),
            Mutex::new(0..closing.pieces()),
        );
        self.in_parallel(threads, move |work| {
            let mut left = left.lock();
            let (Some(piece), Some(windows)) = (left.next(), query.windows()) else {
                return Ok(false);
            };
            let (ticket, slot) =
                (work.state_order.ticket(), query.rest.is_none().then(|| work.output.slot()));
            drop(left);
            let write = || {
                let rows = windows.finish(&closing, piece)?;
                let Some(rest) = &query.rest else {
                    ticket.pass();
                    let prepare = |rows| query.conform(query.upper(rows)?);
                    return work.write_result(rows, slot, prepare);
                };
                if let Some(rows) = rows {
                    let mut faults = Faults::new(work.config.on_bad_row);
                    let batches = faults.bisect(rows.clone(), |rows| query.upper(rows))?;
                    let rejects = faults.settle_result(&rows)?;
                    work.output.deliver(work.output.slot(), Vec::new(), rejects)?;
                    ticket.wait()?;
                    batches.iter().try_for_each(|batch| rest.feed.send(batch))?;
                }
                ticket.pass();
                Ok(())
            };
            write().map(|()| true).map_err(|error| (piece as u64, error))
        })
        .await
    }

    /// Writes what DataFusion makes of the rows that it is fed, if the query has such a part.
    pub async fn write_rest(self: Arc<Self>, query: Arc<Query>) -> Result<()> {
        let Some(rest) = &query.rest else { return Ok(()) };
        let feed = rest.feed.clone();
        let written = async {
            let (batches, runtime) =
                (Mutex::new(rest.execute().await?.boxed().fuse().enumerate()), Handle::current());
            let query = query.clone();
            self.in_parallel(self.config.threads, move |work| {
                let mut batches = batches.lock();
                let Some((number, batch)) = runtime.block_on(batches.next()) else {
                    return Ok(false);
                };
                let failed = |error| (number as u64, error);
                let batch = batch.map_err(|error| {
                    // A stream must not be asked again after an error.
                    *batches = futures::stream::empty().boxed().fuse().enumerate();
                    failed(error.into())
                })?;
                let slot = work.output.slot();
                drop(batches);
                work.write_result(Some(Rows::new(batch)), Some(slot), |rows| {
                    query.conform(rows.batch)
                })
                .map_err(failed)?;
                Ok(true)
            })
            .await
        };
        let result = written.await;
        self.is_given_up.fetch_or(result.is_err(), std::sync::atomic::Ordering::SeqCst);
        feed.abandon();
        result.map_err(|error| match error.kind() {
            ErrorKind::Conflict if error.help().is_none() => {
                error.with_help("raise --memory, or lower --threads")
            }
            _ => error,
        })
    }

    fn write_result(
        &self,
        rows: Option<Rows>,
        slot: Option<Slot>,
        finish: impl Fn(Rows) -> Result<arrow::array::RecordBatch>,
    ) -> Result<()> {
        let (mut ready, mut rejects) = Default::default();
        if let Some(rows) = rows {
            let mut faults = Faults::new(self.config.on_bad_row);
            ready = faults.bisect(rows.clone(), |rows| self.output.prepare(&finish(rows)?))?;
            rejects = faults.settle_result(&rows)?;
        }
        self.output.deliver(slot.unwrap_or_else(|| self.output.slot()), ready, rejects)
    }
}
