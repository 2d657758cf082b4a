//! The count of a job's publications, kept in the output apart from the job's state.
//!
//! A state that was restored from a copy has a lower count, and would write rows twice. Where the
//! job's log lies elsewhere, the receipt also tells other jobs which parts are still pending.

use std::collections::BTreeMap;

use super::{Ledger, neighbours};
use crate::sink::place::Place;
use crate::store::{join, retry};
use crate::{Error, Result};

const RECEIPTS: &str = "published";

/// A file named `<job>.<log id>.<count>`.
pub(super) struct Receipt {
    name: String,
    log_id: String,
    pub count: u64,
}

impl Receipt {
    /// Each job's receipts, with the highest count last.
    pub async fn list(place: &Place) -> Result<BTreeMap<String, Vec<Self>>> {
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
    pub async fn pending(&self, place: &Place) -> Result<Vec<String>> {
        let content = place.shared()?.get(&self.name).await?.unwrap_or_default();
        Ok(String::from_utf8_lossy(&content).lines().map(String::from).collect())
    }
}

impl Ledger {
    /// Reads how many publications of this job the output has had.
    pub(super) async fn read_receipts(&mut self) -> Result<()> {
        let receipts =
            Receipt::list(&self.place).await?.remove(&self.place.job).unwrap_or_default();
        let log_id = &self.entry.log_id;
        let own = receipts.iter().filter(|receipt| receipt.log_id == *log_id).map(|r| r.count);
        let accepted = self.output.entry.accepted.values().filter(|last| last.log_id == *log_id);
        self.published = own.chain(accepted.map(|last| last.publications)).max().unwrap_or(0);
        self.receipts = receipts.into_iter().map(|receipt| receipt.name).collect();
        Ok(())
    }

    /// Deletes the receipts that an earlier owner was killed in the middle of.
    pub(super) async fn sweep_receipts(&self) -> Result<()> {
        self.place.shared()?.delete_cut_writes(RECEIPTS, &format!("{}.", self.place.job)).await
    }

    pub(super) fn output_is_ahead(&self) -> Error {
        let Place { job, state, .. } = &self.place;
        Error::conflict(format!(
            "the output {} is ahead of the state in {state}: job {job:?} has published since, and \
             going on from here would write those rows twice",
            self.place
        ))
        .with_help(
            "give the state that the job last ran with; if that is gone, delete this one and the \
             job's folder in the output, and write all of the input again with --mode overwrite, \
             which deletes the earlier parts",
        )
    }

    /// Notes the newest entry's count in the output, with the parts that it has pending.
    pub(super) async fn write_receipt(&mut self) -> Result<()> {
        let (entry, shared) = (&self.entry, self.place.shared()?);
        if neighbours::is_once(&self.place.job) || entry.publications == 0 {
            return Ok(());
        }
        let is_listed = !self.place.has_log_in_output() && !entry.pending.is_operation;
        let pending = entry.pending.parts.iter().filter(|_| is_listed);
        let content: String = pending.map(|part| format!("{}\n", part.target)).collect();
        let name = format!("{RECEIPTS}/{}.{}.{}", self.place.job, entry.log_id, entry.publications);
        if self.receipts.is_empty() {
            shared.create_directories(&[RECEIPTS]).await?;
        }
        retry(self.staging.tries, || shared.replace(&name, content.clone().into())).await?;
        let older = std::mem::replace(&mut self.receipts, vec![name.clone()]);
        shared.delete(older.into_iter().filter(|other| *other != name)).await
    }
}
