//! Iceberg, format version 2. The marker is a table property, because a snapshot's summary is lost when
//! the snapshot expires. Each commit that sets one also moves the main branch, which guards it.

mod catalog;
mod data_file;
mod expire;
mod folder;
mod log;
mod manifests;
mod rest;
mod schema;
mod snapshot;
mod vended;

pub(super) use self::log::IcebergLog;
pub(in crate::sink) use self::rest::RestClient;
pub(in crate::sink) use self::vended::locate;
use crate::{Error, ErrorKind};

const METADATA: &str = "metadata";

/// The library only computes on metadata that is in memory, so trying again would not help.
fn invalid(error: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::wrap(ErrorKind::Conflict, error).context("the Iceberg metadata")
}
