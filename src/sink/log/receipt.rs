//! The count of a job's publications, kept in the output apart from the job's state.
//!
//! A state that was restored from a copy has a lower count, and would write rows twice. Where the
//! job's log lies elsewhere, the receipt also tells other jobs which parts are still pending.

use std::collections::BTreeMap;

use super::entry::Entry;
use crate::sink::place::JobPaths;
use crate::store::{join, retry};
use crate::{Error, Result};

const RECEIPTS: &str = "published";

/// A file named `<job>.<log id>.<count>`.
pub(in crate::sink) struct Receipt {
    name: String,
    log_id: String,
    pub count: u64,
}

impl Receipt {
    /// Each job's receipts, with the highest count last.
    pub async fn list(place: &JobPaths) -> Result<BTreeMap<String, Vec<Self>>> {
        let mut jobs = BTreeMap::<_, Vec<Self>>::new();
        for name in place.shared()?.list(RECEIPTS).await?.0 {
            if let [job, log_id, count] = name.split('.').collect::<Vec<_>>()[..]
                && let Ok(count) = count.parse()
            {
                let receipt = Self { name: join(RECEIPTS, &name), log_id: log_id.into(), count };
                jobs.entry(job.into()).or_default().push(receipt);
            }
        }
        jobs.values_mut().for_each(|receipts| receipts.sort_by_key(|receipt| receipt.count));
        Ok(jobs)
    }

    /// The parts that the job has not yet recorded as published, if its log lies elsewhere.
    pub async fn pending(&self, place: &JobPaths) -> Result<Vec<String>> {
        let content = place.shared()?.get(&self.name).await?.unwrap_or_default();
        Ok(String::from_utf8_lossy(&content).lines().map(String::from).collect())
    }
}

/// One job's receipts.
#[derive(Debug, Default)]
pub(in crate::sink) struct Receipts {
    /// The output's count of the job's publications when the run began.
    pub published: u64,
    names: Vec<String>,
}

impl Receipts {
    pub async fn read(place: &JobPaths, log_id: &str) -> Result<Self> {
        let receipts = Receipt::list(place).await?.remove(&place.job).unwrap_or_default();
        let own = receipts.iter().filter(|receipt| receipt.log_id == log_id);
        let published = own.map(|receipt| receipt.count).max().unwrap_or(0);
        Ok(Self { published, names: receipts.into_iter().map(|receipt| receipt.name).collect() })
    }

    /// Deletes the receipts that an earlier owner was killed in the middle of.
    pub async fn sweep(place: &JobPaths) -> Result<()> {
        place.shared()?.delete_cut_writes(RECEIPTS, &format!("{}.", place.job)).await
    }

    /// Notes an entry's count in the output, with the parts that it has pending.
    pub async fn write(&mut self, place: &JobPaths, entry: &Entry, tries: u32) -> Result<()> {
        if entry.publications == 0 {
            return Ok(());
        }
        let shared = place.shared()?;
        let is_listed = !place.has_log_in_output() && !entry.pending.is_operation;
        let pending = entry.pending.parts.iter().filter(|_| is_listed);
        let content: String = pending.map(|part| format!("{}\n", part.target)).collect();
        let name = format!("{RECEIPTS}/{}.{}.{}", place.job, entry.log_id, entry.publications);
        if self.names.is_empty() {
            shared.create_directories(&[RECEIPTS]).await?;
        }
        retry(tries, || shared.replace(&name, content.clone().into())).await?;
        let older = std::mem::replace(&mut self.names, vec![name.clone()]);
        shared.delete(older.into_iter().filter(|other| *other != name)).await
    }
}

/// The error for a state whose count is lower than the output's.
pub fn output_is_ahead(place: &JobPaths) -> Error {
    let JobPaths { job, state, .. } = place;
    Error::conflict(format!(
        "the output {place} is ahead of the state in {state}: job {job:?} has published since, and \
             going on from here would write those rows twice"
    ))
    .with_help(
        "give the state that the job last ran with; if that is gone, delete this one and the \
             job's folder in the output, and write all of the input again with --mode overwrite, \
             which deletes the earlier parts",
    )
}
