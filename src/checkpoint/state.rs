//! The caller's own bytes in a checkpoint.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use super::{checksum, with_epoch};
use crate::store::{CONCURRENCY, Store, for_each, join, retry};
use crate::{Error, Result};

/// Named byte strings that commit together with the rows: positions, open windows, totals.
///
/// A large value goes to a side file that is written again only when the value changes. So state
/// that grows should be cut into values that mostly stay as they are.
pub type State = BTreeMap<String, Bytes>;

/// The directory of the side files, beside the log.
pub(crate) const SIDE_FILES: &str = "state";
/// Up to this size a value costs less in each entry than a file and its syncs would.
const MAX_INLINE_BYTES: usize = 16 << 10;

/// A [`State`] as an entry holds it.
pub(crate) type StoredState = BTreeMap<String, StoredValue>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum StoredValue {
    Text(String),
    Base64(String),
    File { name: String, checksum: String },
}

impl StoredValue {
    /// The side file, relative to the job's state.
    pub fn file(&self) -> Option<String> {
        match self {
            Self::File { name, .. } => Some(join(SIDE_FILES, name)),
            _ => None,
        }
    }

    pub fn inline(&self) -> Option<Bytes> {
        match self {
            Self::Text(text) => Some(text.clone().into()),
            Self::Base64(text) => STANDARD.decode(text).ok().map(Bytes::from),
            Self::File { .. } => None,
        }
    }

    async fn load(&self, store: &Store) -> Result<Bytes> {
        let value = match self {
            Self::File { name, checksum: expected } => {
                store.get(&join(SIDE_FILES, name)).await?.filter(|got| checksum(got) == *expected)
            }
            inline => inline.inline(),
        };
        value.ok_or_else(|| {
            let file = self.file().unwrap_or_else(|| "a saved value".into());
            Error::corrupt(format!("{store}: {file} is missing or damaged"))
                .with_help(super::envelope::START_AFRESH)
        })
    }
}

/// A [`State`] together with its stored form, so that the next one costs only what changed.
#[derive(Debug, Clone, Default)]
pub(crate) struct SavedState {
    pub values: State,
    pub stored: StoredState,
}

impl SavedState {
    pub async fn load(store: &Store, stored: StoredState) -> Result<Self> {
        let loads: Vec<_> = stored.values().map(|value| value.load(store)).collect();
        let loaded: Vec<Bytes> = stream::iter(loads).buffered(CONCURRENCY).try_collect().await?;
        Ok(Self { values: stored.keys().cloned().zip(loaded).collect(), stored })
    }

    /// Makes `values` durable, in side files of this epoch where they are large and have changed.
    pub async fn save(&self, store: &Store, values: State, epoch: u64, tries: u32) -> Result<Self> {
        let (mut stored, mut files) = (StoredState::new(), Vec::new());
        for (key, value) in &values {
            let same = |old: &Bytes| std::ptr::eq::<[u8]>(&**old, &**value) || old == value;
            let form = if self.values.get(key).is_some_and(same) {
                self.stored[key].clone()
            } else if value.len() > MAX_INLINE_BYTES {
                let name = with_epoch(&format!("s{}", uuid::Uuid::new_v4().simple()), epoch);
                files.push((join(SIDE_FILES, &name), value.clone()));
                StoredValue::File { name, checksum: checksum(value) }
            } else {
                match str::from_utf8(value) {
                    Ok(text) if !text.contains('\0') => StoredValue::Text(text.into()),
                    _ => StoredValue::Base64(STANDARD.encode(value)),
                }
            };
            stored.insert(key.clone(), form);
        }
        if !files.is_empty() {
            for_each(files, |(name, value)| async move {
                retry(tries, || store.put(&name, value.clone().into())).await
            })
            .await?;
            store.sync(SIDE_FILES).await?;
        }
        Ok(Self { values, stored })
    }
}
