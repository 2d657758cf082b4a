//! Clients for remote stores.

use std::sync::Arc;

use object_store::ObjectStore;
use object_store::path::Path;

use crate::Result;
use crate::options::Setting;

/// The store that a URL such as `s3://bucket/a b/c` names, and the path within it, taken literally.
pub(crate) fn connect(url: &str, _settings: &[Setting]) -> Result<(Arc<dyn ObjectStore>, Path)> {
    Err(crate::Error::bad_config(format!("{url}: unknown kind of store")))
}
