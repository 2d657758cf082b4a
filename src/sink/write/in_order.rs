//! Puts the results of parallel work back in order.

use std::collections::BTreeMap;

#[derive(Debug)]
pub(super) struct InOrder<T> {
    next: u64,
    early: BTreeMap<u64, T>,
}

impl<T> Default for InOrder<T> {
    fn default() -> Self {
        Self { next: 0, early: BTreeMap::new() }
    }
}

impl<T> InOrder<T> {
    pub fn push(&mut self, number: u64, item: T) {
        self.early.insert(number, item);
    }

    /// The next item, if it has come.
    pub fn pop(&mut self) -> Option<T> {
        self.early.remove(&self.next).inspect(|_| self.next += 1)
    }

    /// Whether this item is still here, behind one that has not come.
    pub fn holds(&self, number: u64) -> bool {
        number >= self.next
    }
}
