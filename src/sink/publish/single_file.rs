//! An output that is one local file. A row format grows at each checkpoint.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};

use async_trait::async_trait;

use super::contract::{Destination, Publisher, Replacement, View};
use super::output_log::OutputLog;
use super::overwrite::Granularity;
use super::{files, overwrite};
use crate::catalog::Storage;
use crate::format::Compression;
use crate::sink::log::entry::{Acceptor, Entry};
use crate::sink::log::job_log::JobLog;
use crate::sink::log::table::TableDefinition;
use crate::sink::place::JobPaths;
use crate::sink::snapshot::FileSnapshot;
use crate::sink::staged::{Content, StagedFile};
use crate::sink::write::Plan;
use crate::sink::{CheckpointKind, FileSink};
use crate::{Error, Result};

const WAY_OUT: &str = "write it again with --mode overwrite, or make the output a directory";

#[derive(Debug, Clone)]
pub(super) struct FileDestination {
    pub sink: FileSink,
    pub place: JobPaths,
    pub name: String,
}

impl FileDestination {
    /// Refuses to replace a file that this job did not write.
    fn check_ours(&self, entry: &Entry, files: &[String]) -> Result<()> {
        let is_ours = entry.totals.parts > 0 || entry.has_rows();
        let others = Vec::from_iter(files.iter().filter(|path| **path == self.name && !is_ours));
        overwrite::refuse_foreign(&self.place, &self.sink.options, &others)
    }
}

/// Only one job at a time has the file, so none makes proposals.
#[async_trait]
impl Acceptor for FileDestination {
    async fn is_accepted(&self, _proposal: &str) -> Result<bool> {
        Ok(false)
    }
}

#[async_trait]
impl Destination for FileDestination {
    async fn check(&self) -> Result<()> {
        files::refuse_logged_table(&self.place.output).await
    }

    async fn view(&self) -> Result<View> {
        OutputLog::read(&self.place, 0).await?.view().await
    }

    async fn live_files(&self) -> Result<Vec<String>> {
        let has_content = self.place.output.size(&self.name).await?.is_some_and(|size| size > 0);
        Ok(if has_content { vec![self.name.clone()] } else { Vec::new() })
    }

    async fn replaceable_files(&self) -> Result<Vec<String>> {
        self.live_files().await
    }

    async fn check_replaceable(&self, entry: &Entry) -> Result<()> {
        self.check_ours(entry, &self.live_files().await?)
    }

    async fn publisher(&self, _skips_lost_files: bool) -> Result<Box<dyn Publisher>> {
        let output =
            OutputLog::read(&self.place, self.sink.options.tolerable_checkpoint_failures).await?;
        Ok(Box::new(FilePublisher { destination: self.clone(), output }))
    }
}

#[derive(Debug)]
struct FilePublisher {
    destination: FileDestination,
    output: OutputLog,
}

#[async_trait]
impl Publisher for FilePublisher {
    async fn recover(&mut self) -> Result<()> {
        self.output.recover().await
    }

    fn table(&self, job: &JobLog) -> Option<&TableDefinition> {
        self.output.table_for(job).filter(|_| !job.has_overwrite())
    }

    fn adopt(&mut self, job: &JobLog, plan: &Plan) -> Result<Option<Error>> {
        let (place, name) = (&job.place, &self.destination.name);
        let Some(folder) = place.output.local_path() else { return Ok(None) };
        let is_replaced = job.has_overwrite();
        let has_rows = job.staging.has_rows() || (job.entry.has_rows() && !is_replaced);
        let old_columns = job.table.as_ref().map(|old| old.columns.fields());
        let has_changed = old_columns.is_some_and(|old| old != plan.layout.columns.fields());
        if has_rows && has_changed && plan.layout.storage != Storage::Json {
            let problem =
                format!("the columns have changed, and {place} has rows with the old ones");
            let help = format!("use --on-new-column ignore; or {WAY_OUT}");
            return Ok(Some(Error::conflict(problem).with_help(help)));
        }
        let Some(file) = File::open(folder.join(name)).ok().filter(|_| !is_replaced) else {
            return Ok(None);
        };
        let problem =
            obstacle(job, file, plan).map_err(|e| place.output.failed("read", name, e))?;
        let refusal = |why| Error::conflict(format!("rows cannot be added to {place}: {why}"));
        Ok(problem.map(|why| refusal(why).with_help(WAY_OUT)))
    }

    async fn snapshot(&mut self) -> Result<FileSnapshot> {
        overwrite::snapshot(&self.destination.place, &mut self.output, &self.destination).await
    }

    async fn join(&mut self, job: &mut JobLog) -> Result<()> {
        let Some(own) = &job.table else { return Ok(()) };
        loop {
            self.output.catch_up().await?;
            let table = match self.table(job) {
                Some(table) => table.fit(own).require_compatible(&job.place)?,
                None => own.clone(),
            };
            if self.output.claim(job, table).await? {
                return Ok(());
            }
        }
    }

    /// A Parquet file is written once, from all its staged files. A row file grows by each staged file.
    fn merge_key(&self, job: &JobLog, file: &StagedFile) -> Option<Content> {
        // A plan that is not refused has the columns of all the job's staged files.
        let plan = job
            .plan
            .as_ref()
            .filter(|plan| plan.refusal.get().is_none() || plan.content(0) == file.content)?;
        matches!(
            (&file.content, plan.content(0)),
            (Content::Parquet { .. }, Content::Parquet { .. })
        )
        .then(|| plan.content(0))
    }

    fn rolls_early(&self) -> bool {
        false
    }

    async fn plan(
        &mut self,
        job: &JobLog,
        next: &mut Entry,
        kind: CheckpointKind,
    ) -> Result<Option<Replacement>> {
        self.position(job, next, overwrite::may_be_empty(job, kind)).await?;
        overwrite::replace(job, next, kind, Granularity::Whole);
        self.destination.check_ours(&job.entry, &next.pending.delete)?;
        // The new file is renamed over the old one.
        next.pending.delete.retain(|path| *path != self.destination.name);
        Ok(None)
    }

    async fn publish(&mut self, job: &JobLog) -> Result<()> {
        // The staged files must land in order.
        for part in &job.entry.pending.parts {
            let Some(offset) = part.offset else {
                files::put_in_place(job, part).await?;
                continue;
            };
            let (staged, header) = (job.place.staging(&part.staged), part.content.header_bytes());
            if !job.place.output.write_at(&staged, header, &part.target, offset).await? {
                files::neither_staged_nor_in_place(job, part).await?;
            }
        }
        files::sync_and_delete(job).await
    }

    async fn is_published(&self, _job: &JobLog, _file: &StagedFile) -> Result<bool> {
        // Nothing in the file tells which staged files it has.
        Ok(false)
    }
}

impl FilePublisher {
    /// Gives each staged file of a single file its offset. The first of a new file is renamed instead.
    async fn position(&self, job: &JobLog, next: &mut Entry, may_be_empty: bool) -> Result<()> {
        let has_data = next.pending.parts.iter().any(|part| part.has_data());
        if !has_data && !may_be_empty {
            return Ok(());
        }
        let file = self.destination.name.as_str();
        let mut end = match next.overwrite {
            Some(_) => 0,
            None => job.place.output.size(file).await?.unwrap_or(0),
        };
        let is_new = next.overwrite.is_some() || next.totals.parts == 0;
        if let Some(plan) = job.plan.as_ref().filter(|_| !has_data && end == 0 && is_new) {
            // Whoever asked for a file expects one, even with no rows.
            let mut part = job.staging.part(plan, &job.staging.spill(), "")?;
            part.seal()?;
            next.pending.parts.push(part.finish(job.staging.tries).await?);
            job.staging.sync(&next.pending.parts).await?;
        }
        let mut is_first = end == 0;
        for part in next.pending.parts.iter_mut().filter(|part| part.has_data()) {
            part.offset = (!std::mem::take(&mut is_first)).then_some(end);
            end += part.added_bytes();
        }
        Ok(())
    }
}

/// What is wrong with the file's present content, if anything.
fn obstacle(job: &JobLog, mut file: File, plan: &Plan) -> Result<Option<&'static str>> {
    if file.metadata()?.len() == 0 {
        return Ok(None);
    }
    if !plan.format.is_row() {
        return Ok(Some("it is finished"));
    }
    let compression = job.sink.format_options().compression;
    if compression.is_some_and(|compression| compression != Compression::None) {
        return Ok(None);
    }
    let (header, mut start, mut last) = (plan.format.create()?.1, Vec::new(), [0]);
    file.by_ref().take(header.len() as u64).read_to_end(&mut start)?;
    file.seek(SeekFrom::End(-1))?;
    file.read_exact(&mut last)?;
    Ok(if start != header {
        Some("it starts with another header")
    } else if plan.layout.storage != Storage::Other && !matches!(last, [b'\n' | b'\r']) {
        Some("its last line has no line end")
    } else {
        None
    })
}
