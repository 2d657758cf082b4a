//! From a path or URL to an [`object_store`].

mod connect;

pub(crate) use connect::connect;
