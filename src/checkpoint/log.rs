//! The numbered entries. Whoever created the newest one owns the job.

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::envelope;
use crate::store::{Store, join, retry, split};
use crate::{Error, ErrorKind, Result};

const ENTRIES: &str = "checkpoints";
/// Old entries go in batches, and the last few stay for readers that have just listed them.
const KEEP: usize = 2;
const TRIM_AT: usize = 8;

/// A job's log, as one attempt knows it.
#[derive(Debug)]
pub(crate) struct Log {
    store: Store,
    directory: &'static str,
    /// The newest entry that was read or written; 0 for an empty log.
    number: u64,
    tries: u32,
}

fn number(file: &str) -> Option<u64> {
    file.parse().ok().filter(|_| file.len() == 20)
}

impl Log {
    /// The directory of a job's entries.
    pub const DIRECTORY: &str = ENTRIES;

    fn name(&self, number: u64) -> String {
        format!("{}/{number:020}", self.directory)
    }

    /// Reads the newest entry of the log in a directory of `store`. This takes nothing.
    pub async fn read<T: DeserializeOwned>(
        store: &Store,
        directory: &'static str,
        tolerable_failures: u32,
    ) -> Result<(Self, Option<T>)> {
        let mut log = Self {
            store: store.clone(),
            directory,
            number: 0,
            tries: store.tries(tolerable_failures),
        };
        while let Some(&newest) = log.list().await?.0.last() {
            let listed_before = std::mem::replace(&mut log.number, newest) == newest;
            let place = format!("{store}/{}", log.name(newest));
            match store.get(&log.name(newest)).await? {
                Some(bytes) => {
                    return Ok((log, Some(envelope::open(&bytes).map_err(|e| e.context(place))?)));
                }
                None if listed_before => {
                    return Err(Error::corrupt("it cannot be read").context(place));
                }
                // A running owner trimmed it just now.
                None => {}
            }
        }
        Ok((Self { number: 0, ..log }, None))
    }

    /// Whether a name, relative to the job's state, is an entry's.
    pub fn is_entry(name: &str) -> bool {
        matches!(split(name), (ENTRIES, file) if number(file).is_some())
    }

    /// The number that the next entry gets.
    pub fn next_number(&self) -> u64 {
        self.number + 1
    }

    /// The entries' numbers in order, and the temporary files of writes that were cut short.
    async fn list(&self) -> Result<(Vec<u64>, Vec<String>)> {
        let (files, _) = self.store.list(self.directory).await?;
        let mut numbers: Vec<u64> = files.iter().filter_map(|file| number(file)).collect();
        numbers.sort_unstable();
        Ok((numbers, files.into_iter().filter(|file| number(file).is_none()).collect()))
    }

    /// Creates the first entry of an attempt, which fences the previous owner.
    pub async fn take(&mut self, entry: &impl Serialize) -> Result<()> {
        self.append(entry).await?;
        // Some look-alikes of S3 accept the condition and ignore it.
        let (name, bytes) = (self.name(self.number), envelope::seal(entry));
        if self.store.local_path().is_none()
            && retry(self.tries, || self.store.create(&name, bytes.clone())).await?
        {
            self.ensure_newest().await?;
            return Err(Error::bad_config(format!("{} let a file be created twice", self.store))
                .with_help(
                    "without create-if-absent, two owners could both commit; \
                     upgrade the store, or keep the log elsewhere with --state",
                ));
        }
        Ok(())
    }

    /// Creates the next entry. When this fails, the entry may exist all the same.
    pub async fn append(&mut self, entry: &impl Serialize) -> Result<()> {
        let (name, bytes) = (self.name(self.number + 1), envelope::seal(entry));
        let ours = retry(self.tries, || self.create(&name, &bytes)).await.map_err(unknown)?;
        if !ours {
            return Err(self.fenced());
        }
        self.number += 1;
        // A trimmed number can be created again, so winning the create is not enough.
        let (numbers, others) = self.list_as_owner().await.map_err(unknown)?;
        // Trimming is only tidiness, and the next entry tries again.
        let _ = self.trim(&numbers, &others).await;
        Ok(())
    }

    async fn create(&self, name: &str, bytes: &Bytes) -> Result<bool> {
        // The name may be taken by this very entry, sent before and its answer lost.
        Ok(self.store.create(name, bytes.clone()).await?
            || self.store.get(name).await?.as_ref() == Some(bytes))
    }

    /// Whether the newest entry is still the one that was read or written last.
    pub async fn is_current(&self) -> Result<bool> {
        let (numbers, _) = retry(self.tries, || self.list()).await?;
        Ok(numbers.last().copied().unwrap_or(0) == self.number)
    }

    /// Whether the log is known to have moved on without this attempt.
    pub async fn is_superseded(&self) -> bool {
        self.list().await.is_ok_and(|(numbers, _)| numbers.last() > Some(&self.number))
    }

    /// A newer owner changes and sweeps files, which the old one meets as all kinds of faults.
    /// This gives their real cause.
    pub async fn explain<T>(&self, result: Result<T>) -> Result<T> {
        use ErrorKind::{Conflict, Corrupt, Unavailable};
        let may_be_fenced =
            |error: &Error| matches!(error.kind(), Unavailable | Corrupt | Conflict);
        match result {
            Err(error) if may_be_fenced(&error) && self.is_superseded().await => Err(self.fenced()),
            other => other,
        }
    }

    /// Fails if another attempt has taken the log.
    pub async fn ensure_newest(&self) -> Result<()> {
        self.list_as_owner().await.map(drop)
    }

    async fn list_as_owner(&self) -> Result<(Vec<u64>, Vec<String>)> {
        let listed = retry(self.tries, || self.list()).await?;
        // Trimming leaves an owner's previous entry. If that is gone, so is the log that it knew.
        let is_whole = self.number == 1 || listed.0.contains(&(self.number - 1));
        if is_whole && listed.0.last() == Some(&self.number) {
            Ok(listed)
        } else {
            Err(self.fenced())
        }
    }

    async fn trim(&self, numbers: &[u64], others: &[String]) -> Result<()> {
        let old = if numbers.len() < TRIM_AT { &[] } else { &numbers[..numbers.len() - KEEP] };
        // The temporary file of a later number may be a newcomer's write in flight.
        let stale = others.iter().filter(|file| {
            let of = file.trim_start_matches('.').get(..20).and_then(number);
            of.is_some_and(|number| number <= self.number)
        });
        let names = old
            .iter()
            .map(|number| self.name(*number))
            .chain(stale.map(|f| join(self.directory, f)));
        self.store.delete(names.collect::<Vec<_>>()).await
    }

    pub fn fenced(&self) -> Error {
        Error::new(
            ErrorKind::Fenced,
            format!("another process took over the job at {}", self.store),
        )
        .with_help("that one goes on from the last checkpoint; nothing is lost")
    }
}

fn unknown(error: Error) -> Error {
    if !error.is_transient() {
        return error;
    }
    error
        .with_kind(ErrorKind::OutcomeUnknown)
        .with_help("the checkpoint may have been taken; run the same command again to go on safely")
}
