//! Delta Lake. The marker is a `txn` action.

mod actions;
mod definition;
mod kernel;
mod log;

pub(super) use self::log::DeltaLog;
