//! What the user should hear about an input, although it can be read.

use std::collections::HashSet;

/// Gives each notice once, however often an input is opened.
#[derive(Debug, Default)]
pub(crate) struct Notices(parking_lot::Mutex<HashSet<String>>);

impl Notices {
    pub fn give(&self, notice: String) {
        self.give_about(None, notice);
    }

    /// Gives a notice about a file, unless it was given about another.
    pub fn give_about(&self, origin: Option<&str>, notice: String) {
        let mut given = self.0.lock();
        if given.len() < 1000 && !given.contains(&notice) {
            match origin {
                Some(origin) => tracing::warn!("{origin}: {notice}"),
                None => tracing::warn!("{notice}"),
            }
            given.insert(notice);
        }
    }
}
