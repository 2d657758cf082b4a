//! A job's log: its entries, and the owner that appends them.
//!
//! An entry is the commit point. All that it names is durable before it is created, and all that
//! it orders can be done again after a crash.

pub(super) mod entry;
pub(super) mod identity;
pub(super) mod job_log;
pub(super) mod receipt;
pub(super) mod siblings;
pub(super) mod table;
