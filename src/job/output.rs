//! Where a job's rows go: to the sink, to stdout, or to both.

use std::sync::Arc;

use arrow::array::RecordBatch;

use super::bad_rows::Rejects;
use super::handle::JobState;
use super::order::{Ticket, TicketQueue};
use crate::Result;
use crate::print::{Formatted, Printer};
use crate::sink::{Routed, WriteTicket, Writer};

pub(super) struct Output {
    pub writer: Option<Writer>,
    pub screen: Option<Screen>,
    order: TicketQueue,
    shared: Arc<JobState>,
}

/// A place in the order of the output.
pub(super) struct Slot {
    ticket: Option<WriteTicket>,
    print_ticket: Option<Ticket>,
}

/// Rows that are known to be fit for the output.
pub(super) struct Ready {
    rows: usize,
    routed: Option<Routed>,
    shown: Option<Formatted>,
}

impl Output {
    pub fn new(writer: Option<Writer>, screen: Option<Screen>, shared: Arc<JobState>) -> Self {
        Self { writer, screen, order: TicketQueue::default(), shared }
    }

    pub fn slot(&self) -> Slot {
        let print_ticket = self.screen.as_ref().map(|_| self.order.ticket());
        Slot { ticket: self.writer.as_ref().map(Writer::ticket), print_ticket }
    }

    /// Has no side effects, so that it can be tried on slices.
    pub fn prepare(&self, batch: &RecordBatch) -> Result<Ready> {
        let routed = self.writer.as_ref().map(|writer| writer.route(batch)).transpose()?;
        let shown = self.screen.as_ref().map(|screen| screen.prepare(batch)).transpose()?;
        Ok(Ready { rows: batch.num_rows(), routed, shown: shown.flatten() })
    }

    pub fn deliver(&self, slot: Slot, mut ready: Vec<Ready>, rejects: Rejects) -> Result<()> {
        let rows: usize = ready.iter().map(|ready| ready.rows).sum();
        if let (Some(screen), Some(ticket)) = (&self.screen, slot.print_ticket) {
            ticket.wait()?;
            ready
                .iter_mut()
                .filter_map(|ready| ready.shown.take())
                .try_for_each(|s| screen.show(s))?;
            ticket.pass();
        }
        match slot.ticket {
            Some(mut ticket) => {
                if rejects.count > 0 {
                    ticket.reject(rejects.lines, rejects.count);
                }
                ticket.write(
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
        self.writer.is_none() && self.screen.as_ref().is_some_and(Printer::is_closed)
    }
}

/// Rows on stdout.
pub(super) type Screen = Printer<std::io::Stdout>;
