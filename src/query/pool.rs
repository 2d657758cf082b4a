//! The memory of DataFusion's operators.
//!
//! To spill, a sort must merge what it holds, and it asks for that memory as an operator that cannot
//! spill. A sort that has finished takes all that is free to read its runs back, and keeps it until
//! its last row is taken. So in the stock pool, one side of a join leaves the other no way to spill.

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::error::Result;
use datafusion::execution::memory_pool::{
    FairSpillPool, MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};

/// Room for a few batches.
const LEAST_BYTES: usize = 4 << 20;

/// Shares memory fairly, but goes over its limit to give an operator what it needs to spill.
#[derive(Debug)]
pub(super) struct Pool {
    fair: FairSpillPool,
    /// What any operator may hold. It grows with the limit, so that runs do not become too many.
    least: usize,
    /// The most that an operator has held of what it can spill.
    largest_spillable: AtomicUsize,
}

impl Pool {
    pub fn new(memory: usize, threads: usize) -> Self {
        Self {
            fair: FairSpillPool::new(memory),
            least: LEAST_BYTES.max(memory / threads / 8),
            largest_spillable: AtomicUsize::new(0),
        }
    }
}

impl fmt::Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fair.fmt(f)
    }
}

impl MemoryPool for Pool {
    fn name(&self) -> &str {
        self.fair.name()
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.fair.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.fair.unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, additional: usize) {
        self.fair.grow(reservation, additional);
    }

    fn shrink(&self, reservation: &MemoryReservation, shrink: usize) {
        self.fair.shrink(reservation, shrink);
    }

    fn try_grow(&self, reservation: &MemoryReservation, additional: usize) -> Result<()> {
        let size = reservation.size().saturating_add(additional);
        let can_spill = reservation.consumer().can_spill();
        let is_owed = match can_spill {
            // One that holds nothing has nothing to spill, however large its next batch is.
            true => size <= self.least || reservation.size() == 0,
            // Merging takes the rows and their encoded keys, which can be the larger part.
            false => size / 2 <= self.largest_spillable.load(Ordering::Relaxed).max(self.least),
        };
        match is_owed {
            true => self.fair.grow(reservation, additional),
            false => self.fair.try_grow(reservation, additional)?,
        }
        if can_spill {
            self.largest_spillable.fetch_max(size, Ordering::Relaxed);
        }
        Ok(())
    }

    fn reserved(&self) -> usize {
        self.fair.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.fair.memory_limit()
    }
}
