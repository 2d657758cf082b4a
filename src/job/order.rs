//! Letting parallel work pass one point in the order in which it began.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::{Condvar, Mutex};

use crate::{Error, Result};

/// Hands out [`Ticket`]s.
#[derive(Default, Clone)]
pub(super) struct TicketQueue(Arc<(Mutex<Line>, Condvar)>);

#[derive(Default)]
struct Line {
    issued: u64,
    /// The first ticket that has not passed, and the later ones that have.
    front: u64,
    passed: BTreeSet<u64>,
    /// The first ticket that never will.
    broken: Option<u64>,
}

/// A place in a [`TicketQueue`]. Dropping it without [`pass`](Self::pass) fails all who wait behind it.
pub(super) struct Ticket {
    queue: TicketQueue,
    number: u64,
    has_passed: bool,
}

impl TicketQueue {
    pub fn ticket(&self) -> Ticket {
        let line = &mut *self.0.0.lock();
        line.issued += 1;
        Ticket { queue: self.clone(), number: line.issued - 1, has_passed: false }
    }
}

impl Ticket {
    /// Blocks until all earlier tickets have passed.
    pub fn wait(&self) -> Result<()> {
        let (line, changed) = &*self.queue.0;
        let mut line = line.lock();
        while line.front < self.number {
            if line.broken.is_some_and(|broken| broken < self.number) {
                // The earlier failure is the one that is reported.
                return Err(Error::unavailable("earlier rows failed"));
            }
            changed.wait(&mut line);
        }
        Ok(())
    }

    pub fn pass(mut self) {
        self.has_passed = true;
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let (line, changed) = &*self.queue.0;
        let line = &mut *line.lock();
        if self.has_passed {
            line.passed.insert(self.number);
            while line.passed.remove(&line.front) {
                line.front += 1;
            }
        } else {
            line.broken = Some(line.broken.map_or(self.number, |first| first.min(self.number)));
        }
        changed.notify_all();
    }
}
