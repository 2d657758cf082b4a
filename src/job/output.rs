//! Where a job's rows go: to the sink, to stdout, or to both.

use std::io::{ErrorKind, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::util::pretty::pretty_format_batches_with_schema;
use parking_lot::{Mutex, RwLock};

use super::bad_rows::Rejects;
use super::handle::Shared;
use super::order::{Queue, Ticket};
use crate::format::{FormatOptions, Printer};
use crate::sink::{Routed, Turn, Writer};
use crate::{Error, Result};

/// A table is printed in pieces of about this many rows, because it must be measured first.
const TABLE_ROWS: usize = 10_000;

pub(super) struct Output {
    pub writer: Option<Writer>,
    pub screen: Option<Screen>,
    order: Queue,
    shared: Arc<Shared>,
}

/// A place in the order of the output.
pub(super) struct Slot {
    turn: Option<Turn>,
    ticket: Option<Ticket>,
}

/// Rows that are known to be fit for the output.
pub(super) struct Ready {
    rows: usize,
    routed: Option<Routed>,
    shown: Option<Shown>,
}

impl Output {
    pub fn new(writer: Option<Writer>, screen: Option<Screen>, shared: Arc<Shared>) -> Self {
        Self { writer, screen, order: Queue::default(), shared }
    }

    pub fn slot(&self) -> Slot {
        let ticket = self.screen.as_ref().map(|_| self.order.ticket());
        Slot { turn: self.writer.as_ref().map(Writer::turn), ticket }
    }

    /// Has no side effects, so that it can be tried on slices.
    pub fn prepare(&self, batch: &RecordBatch) -> Result<Ready> {
        let routed = self.writer.as_ref().map(|writer| writer.route(batch)).transpose()?;
        let shown = self.screen.as_ref().map(|screen| screen.prepare(batch)).transpose()?;
        Ok(Ready { rows: batch.num_rows(), routed, shown: shown.flatten() })
    }

    pub fn deliver(&self, slot: Slot, mut ready: Vec<Ready>, rejects: Rejects) -> Result<()> {
        let rows: usize = ready.iter().map(|ready| ready.rows).sum();
        if let (Some(screen), Some(ticket)) = (&self.screen, slot.ticket) {
            ticket.wait()?;
            ready
                .iter_mut()
                .filter_map(|ready| ready.shown.take())
                .try_for_each(|s| screen.show(s))?;
            ticket.pass();
        }
        match slot.turn {
            Some(mut turn) => {
                if rejects.count > 0 {
                    turn.reject(rejects.lines, rejects.count);
                }
                turn.write(
                    ready.into_iter().filter(|r| r.rows > 0).filter_map(|r| r.routed).collect(),
                )?;
            }
            None => {
                let lines = String::from_utf8_lossy(&rejects.lines);
                lines.lines().for_each(|line| tracing::warn!("rejected: {line}"));
            }
        }
        self.shared.update(|report| {
            report.rows_written += rows as u64;
            report.rows_rejected += rejects.count;
            report.rows_late += rejects.late;
        });
        if self.is_full() || self.is_unwanted() {
            self.shared.wake.notify_one();
        }
        Ok(())
    }

    pub fn is_full(&self) -> bool {
        self.writer.as_ref().is_some_and(Writer::is_full)
    }

    /// Whether the rows go only to a pipe that its reader has closed.
    pub fn is_unwanted(&self) -> bool {
        self.writer.is_none()
            && self.screen.as_ref().is_some_and(|s| s.is_closed.load(Ordering::Relaxed))
    }
}

/// Rows on stdout, as a table or in a row format.
pub(super) struct Screen {
    format: FormatOptions,
    as_table: bool,
    columns: RwLock<Option<(SchemaRef, Option<Printer>)>>,
    waiting: Mutex<Waiting>,
    is_closed: AtomicBool,
}

#[derive(Default)]
struct Waiting {
    table: Vec<RecordBatch>,
    has_header: bool,
}

enum Shown {
    Lines(Vec<u8>),
    Table(RecordBatch),
}

impl Screen {
    pub fn new(format: FormatOptions, as_table: bool) -> Self {
        let (columns, waiting, is_closed) = Default::default();
        Self { format, as_table, columns, waiting, is_closed }
    }

    /// Starts a table, or lines, with these columns.
    pub fn set_schema(&self, schema: &SchemaRef) -> Result<()> {
        if !schema.fields().is_empty() {
            self.flush(false)?;
            let printer =
                (!self.as_table).then(|| Printer::new(&self.format, schema)).transpose()?;
            *self.columns.write() = Some((schema.clone(), printer));
            self.waiting.lock().has_header = false;
        }
        Ok(())
    }

    fn prepare(&self, batch: &RecordBatch) -> Result<Option<Shown>> {
        let Some((schema, printer)) = &*self.columns.read() else { return Ok(None) };
        let batch = batch.project(&Vec::from_iter(0..schema.fields().len()))?;
        Ok(match printer {
            _ if batch.num_rows() == 0 => None,
            Some(printer) => Some(Shown::Lines(printer.rows(&batch)?)),
            None => Some(Shown::Table(batch)),
        })
    }

    fn show(&self, shown: Shown) -> Result<()> {
        let waiting = &mut *self.waiting.lock();
        match shown {
            Shown::Lines(lines) => self.print_waiting(waiting).and_then(|()| self.print(&lines)),
            Shown::Table(batch) => {
                waiting.table.push(batch);
                match waiting.table.iter().map(RecordBatch::num_rows).sum::<usize>() < TABLE_ROWS {
                    true => Ok(()),
                    false => self.print_waiting(waiting),
                }
            }
        }
    }

    /// Prints the rows that wait. At the end, a result with no rows still shows its columns.
    pub fn flush(&self, is_end: bool) -> Result<()> {
        let waiting = &mut *self.waiting.lock();
        match !waiting.table.is_empty() || (is_end && !waiting.has_header) {
            true => self.print_waiting(waiting),
            false => Ok(()),
        }
    }

    fn print_waiting(&self, waiting: &mut Waiting) -> Result<()> {
        let had_header = std::mem::replace(&mut waiting.has_header, true);
        match &*self.columns.read() {
            Some((schema, None)) => {
                let table = pretty_format_batches_with_schema(
                    schema.clone(),
                    &std::mem::take(&mut waiting.table),
                )?;
                self.print(format!("{table}\n").as_bytes())
            }
            Some((_, Some(printer))) if !had_header => self.print(&printer.header()),
            _ => Ok(()),
        }
    }

    fn print(&self, bytes: &[u8]) -> Result<()> {
        let mut stdout = std::io::stdout().lock();
        match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
            // As after `| head`.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => {
                self.is_closed.store(true, Ordering::Relaxed);
                Ok(())
            }
            written => written.map_err(|error| Error::from(error).context("writing to stdout")),
        }
    }
}
