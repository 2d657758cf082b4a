//! Hive's layout: a directory for each partition, into which finished files are renamed.

mod earlier_parts;
mod metastore;
mod operation;
mod rewrite;
mod summary;

use async_trait::async_trait;

use self::metastore::Registrar;
use self::operation::OutputChange;
use super::contract::{Destination, Publisher, Replacement, TableFile, View};
use super::files::is_visible;
use super::output_log::OutputLog;
use super::overwrite::Granularity;
use super::{files, overwrite};
use crate::sink::log::entry::{Acceptor, Entry, Overwrite};
use crate::sink::log::job_log::JobLog;
use crate::sink::log::table::TableDefinition;
use crate::sink::place::JobPaths;
use crate::sink::snapshot::FileSnapshot;
use crate::sink::staged::{Content, StagedFile, is_part_name};
use crate::sink::write::Plan;
use crate::sink::{CheckpointKind, FileSink, Mode};
use crate::store::{for_each, join, retry, split};
use crate::{Error, Result};

const SUCCESS: &str = "_SUCCESS";

#[derive(Debug, Clone)]
pub(super) struct HiveDestination {
    pub sink: FileSink,
    pub place: JobPaths,
}

impl HiveDestination {
    async fn read_log(&self) -> Result<OutputLog> {
        OutputLog::read(&self.place, self.sink.options.tolerable_checkpoint_failures).await
    }

    /// Refuses to delete files that partwise did not write.
    fn check_ours(&self, files: &[String]) -> Result<()> {
        let is_ours = |name| is_part_name(name) || name == SUCCESS;
        let others = Vec::from_iter(files.iter().filter(|path| !is_ours(split(path).1)));
        overwrite::refuse_foreign(&self.place, &self.sink.options, &others)
    }
}

#[async_trait]
impl Acceptor for HiveDestination {
    async fn is_accepted(&self, proposal: &str) -> Result<bool> {
        Ok(self.read_log().await?.has_accepted(proposal))
    }
}

#[async_trait]
impl Destination for HiveDestination {
    async fn check(&self) -> Result<()> {
        files::refuse_logged_table(&self.place.output).await
    }

    async fn view(&self) -> Result<View> {
        OutputLog::read(&self.place, 0).await?.view().await
    }

    async fn live_files(&self) -> Result<Vec<String>> {
        let mut files = self.place.output.list_all().await?;
        files.retain(|path| is_visible(path));
        Ok(files)
    }

    async fn sized_files(&self) -> Result<Vec<TableFile>> {
        let listed = self.place.output.list_details().await?.into_iter();
        // A partition's marker goes with its rows.
        let listed = listed.filter(|(path, ..)| is_visible(path.trim_end_matches(SUCCESS)));
        Ok(listed.map(|(path, bytes, _)| TableFile { name: path.clone(), path, bytes }).collect())
    }

    async fn replaceable_files(&self) -> Result<Vec<String>> {
        let mut files = self.place.output.list_all().await?;
        files.retain(|path| is_visible(path.trim_end_matches(SUCCESS)));
        Ok(files)
    }

    async fn check_replaceable(&self, _entry: &Entry) -> Result<()> {
        let (place, options) = (&self.place, &self.sink.options);
        if options.mode != Some(Mode::Overwrite) || options.delete_other_files {
            return Ok(());
        }
        let mut files = place.output.list_all().await?;
        // Its log would go on saying that its rows are there.
        let marker = format!("/{}/", place.jobs);
        if let Some((inner, _)) = files.iter().find_map(|path| path.split_once(&marker)) {
            let problem =
                format!("{place}/{inner} is an output of its own, so {place} is not overwritten");
            return Err(
                Error::conflict(problem).with_help("move it away, or choose another output")
            );
        }
        files.retain(|path| is_visible(path));
        self.check_ours(&files)
    }

    async fn publisher(&self, skips_lost_files: bool) -> Result<Box<dyn Publisher>> {
        let mut output = self.read_log().await?;
        output.skips_lost_files = skips_lost_files;
        let registrar = self.sink.metastore()?.map(Registrar::new);
        Ok(Box::new(HivePublisher { destination: self.clone(), output, registrar }))
    }
}

#[derive(Debug)]
struct HivePublisher {
    destination: HiveDestination,
    output: OutputLog,
    registrar: Option<Registrar>,
}

#[async_trait]
impl Publisher for HivePublisher {
    async fn recover(&mut self) -> Result<()> {
        self.output.recover().await
    }

    fn has_accepted(&self, proposal: &str) -> bool {
        self.output.has_accepted(proposal)
    }

    async fn publications(&mut self, log_id: &str) -> Result<u64> {
        let own = self.output.entry.accepted.values().filter(|last| last.log_id == log_id);
        Ok(own.map(|last| last.publications).max().unwrap_or(0))
    }

    fn table(&self, job: &JobLog) -> Option<&TableDefinition> {
        self.output.table_for(job)
    }

    async fn withdraw_proposal(&mut self, job: &mut JobLog) -> Result<()> {
        self.withdraw(job).await
    }

    async fn is_overtaken(&mut self, overwrite: &Overwrite, _job: &JobLog) -> Result<bool> {
        Ok(self.output.entry.was_replaced(&overwrite.scope(), overwrite.generation))
    }

    fn adopt(&mut self, _job: &JobLog, _plan: &Plan) -> Result<Option<Error>> {
        if let Some(registrar) = &mut self.registrar {
            registrar.forget();
        }
        Ok(None)
    }

    fn must_change_types(&self, job: &JobLog) -> bool {
        self.type_change(job).is_some()
    }

    async fn snapshot(&mut self) -> Result<FileSnapshot> {
        overwrite::snapshot(&self.destination.place, &mut self.output, &self.destination).await
    }

    async fn settled_files(&mut self) -> Result<(u64, Vec<TableFile>)> {
        let (destination, output) = (&self.destination, &mut self.output);
        let list = || destination.sized_files();
        let (files, _) =
            overwrite::list_settled(&destination.place, output, list, |file| &file.name).await?;
        Ok((output.entry.generation, files))
    }

    async fn start(&mut self, job: &mut JobLog) -> Result<()> {
        self.catch_up_metastore(job).await
    }

    async fn change_types(&mut self, job: &mut JobLog) -> Result<()> {
        self.rewrite_types(job).await
    }

    async fn join(&mut self, job: &mut JobLog) -> Result<()> {
        let Some(own) = job.table.clone() else { return Ok(()) };
        let fits = self.table(job).is_some_and(|table| table.fit(&own).is_compatible());
        if job.replaces_all() && !fits {
            // Its parts will be a new table, once the overwrite is accepted.
            return Ok(());
        }
        self.join_table(job, &own).await
    }

    fn merge_key(&self, job: &JobLog, file: &StagedFile) -> Option<Content> {
        files::merge_key(job, file)
    }

    fn rolls_early(&self) -> bool {
        true
    }

    async fn plan(
        &mut self,
        job: &JobLog,
        next: &mut Entry,
        kind: CheckpointKind,
    ) -> Result<Option<Replacement>> {
        let replacement = overwrite::replace(job, next, kind, Granularity::ByMode);
        self.destination.check_ours(&next.pending.delete)?;
        Ok(replacement)
    }

    async fn propose(
        &mut self,
        job: &mut JobLog,
        mut next: Entry,
        replacement: Replacement,
    ) -> Result<()> {
        next.pending.is_operation = true;
        let change = OutputChange::Overwrite(replacement);
        let summary = self.summary_for(job, &change).await?;
        self.propose_change(job, next, Vec::from_iter(summary), &change).await.map(drop)
    }

    async fn publish(&mut self, job: &JobLog) -> Result<()> {
        if job.entry.pending.is_operation {
            return self.output.catch_up().await;
        }
        for_each(&job.entry.pending.parts, |part| files::put_in_place(job, part)).await?;
        files::sync_and_delete(job).await
    }

    async fn mark_complete(&self, job: &JobLog, directories: &[String]) -> Result<()> {
        if !job.sink.options.success_file {
            return Ok(());
        }
        let (output, tries) = (&job.place.output, job.staging.tries);
        let markers = Vec::from_iter(directories.iter().map(|directory| join(directory, SUCCESS)));
        for_each(&markers, |marker| retry(tries, move || output.put(marker, Default::default())))
            .await?;
        output.sync_names(markers.iter().map(String::as_str)).await
    }

    async fn announce(&mut self, job: &JobLog, next: &mut Entry, is_last: bool) -> Result<()> {
        self.register(job, next, is_last).await
    }

    async fn is_published(&self, job: &JobLog, file: &StagedFile) -> Result<bool> {
        Ok(job.place.output.size(&file.target).await?.is_some())
    }
}
