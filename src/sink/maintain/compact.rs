//! Merging small Parquet files.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt, stream};

use super::{Maintained, MaintenanceRun, Selection, replacement};
use crate::catalog::Storage;
use crate::format::ParquetPart;
use crate::sink::log::job_log::JobLog;
use crate::sink::log::table::TableDefinition;
use crate::sink::publish::{ReplacementKind, TableFile};
use crate::sink::recode::Recoder;
use crate::sink::snapshot::lost_race;
use crate::sink::staged::{StagedFile, is_part_name};
use crate::store::split;
use crate::{Error, Result};

/// What is done is committed about this often, so a kill or a conflict wastes no more.
const ROUND: Duration = Duration::from_secs(30);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);

impl MaintenanceRun {
    pub(super) async fn compact(&mut self) -> Result<Maintained> {
        let (mut done, roll_size) = (Maintained::default(), self.sink.options.roll_size);
        // What running jobs add meanwhile is left for the next time, so that this ends.
        let mut wanted: Option<BTreeSet<String>> = None;
        loop {
            let Selection { table, generation, mut files } = self.select().await?;
            if table.as_ref().is_some_and(|table| table.storage != Storage::Parquet) {
                return Err(Error::bad_config(format!("{} is not Parquet, so it cannot be compacted", self.sink.store()))
                    .with_help("for larger parts in a row format, raise the job's --roll-interval and --roll-idle"));
            }
            let wanted =
                wanted.get_or_insert_with(|| files.iter().map(|file| file.name.clone()).collect());
            files.retain(|file| wanted.contains(&file.name) && is_mergeable(file, roll_size));
            let groups = group(files, roll_size);
            let Some(job) = self.job.as_mut().filter(|_| !groups.is_empty()) else {
                done.count(groups.iter().flatten());
                done.added += groups.len() as u64;
                return Ok(done);
            };
            let new = merge_some(&job.job, table.as_ref(), &groups, done.removed.len()).await?;
            let (is_all, old) = (new.len() == groups.len(), groups[..new.len()].concat());
            done.count(&old);
            done.added += new.len() as u64;
            job.swap(new, replacement(&old, generation, ReplacementKind::Compaction)).await?;
            if is_all {
                return Ok(done);
            }
        }
    }
}

fn is_mergeable(file: &TableFile, roll_size: u64) -> bool {
    let name = split(&file.path).1;
    // Spark finds the bucket of a row by the name of its file, as in `part-0-<id>_00003.c000.parquet`.
    let stem = name.split('.').next().unwrap_or_default();
    let is_bucket = |(_, digits): (&str, &str)| digits.len() == 5 && digits.parse::<u32>().is_ok();
    let is_bucketed = name.contains(".c0") && stem.rsplit_once('_').is_some_and(is_bucket);
    (1..roll_size / 2).contains(&file.bytes)
        && !is_bucketed
        && (is_part_name(name) || name.ends_with(".parquet"))
}

/// The files that will each be one: two or more of one partition, in the order of their names.
fn group(mut files: Vec<TableFile>, roll_size: u64) -> Vec<Vec<TableFile>> {
    files.sort_by(|a, b| split(&a.name).cmp(&split(&b.name)));
    let (mut groups, mut bytes) = (Vec::<Vec<TableFile>>::new(), 0);
    for file in files {
        bytes += file.bytes;
        match groups.last_mut() {
            Some(last) if bytes <= roll_size && split(&last[0].name).0 == split(&file.name).0 => {
                last.push(file)
            }
            _ => {
                bytes = file.bytes;
                groups.push(vec![file]);
            }
        }
    }
    groups.retain(|group| group.len() > 1);
    groups
}

/// Stages a file for each of the first groups, in any order, for as long as a round lasts.
async fn merge_some(
    job: &JobLog,
    table: Option<&TableDefinition>,
    groups: &[Vec<TableFile>],
    before: usize,
) -> Result<Vec<StagedFile>> {
    let (began, total) = (Instant::now(), before + groups.iter().map(Vec::len).sum::<usize>());
    let numbered = async |(index, group): (usize, &Vec<TableFile>)| {
        merge(job, table, group).await.map(|file| (index, file))
    };
    let merges: Vec<_> = groups.iter().enumerate().map(numbered).collect();
    let merges = stream::iter(merges).take_while(|_| std::future::ready(began.elapsed() < ROUND));
    let mut merges = merges.buffer_unordered(job.staging.threads).boxed();
    let (mut staged, mut count, mut shown) = (Vec::new(), before, began);
    while let Some((index, file)) = merges.try_next().await? {
        count += groups[index].len();
        staged.push(file);
        if shown.elapsed() >= PROGRESS_INTERVAL {
            tracing::info!("merged {count} of {total} files");
            shown = Instant::now();
        }
    }
    Ok(staged)
}

async fn merge(
    job: &JobLog,
    table: Option<&TableDefinition>,
    group: &[TableFile],
) -> Result<StagedFile> {
    let recoder = match table {
        Some(table) => Recoder::new(job, table, job.sink.options.format.numbering.clone())?,
        None => Recoder::new(job, &table_of(job, group).await?, None)?,
    };
    let sources = group.iter().map(|file| file.path.clone()).collect();
    recoder.recode(sources, job.fresh_target(split(&group[0].name).0)).await
}

/// The columns of some files that another program wrote. They must keep their types, because the files
/// that are not merged keep theirs.
async fn table_of(job: &JobLog, group: &[TableFile]) -> Result<TableDefinition> {
    let (output, mut merged) = (&job.place.output, None::<TableDefinition>);
    for file in group {
        let place = format!("{output}/{}", file.path);
        let opened = output.open_file(&file.path).await?.ok_or_else(|| lost_race(output))?;
        let own = ParquetPart::open(opened, &arrow::datatypes::Schema::empty())
            .and_then(|part| TableDefinition::of_part(&part))
            .map_err(|error| error.context(&place))?;
        let fit = merged.as_ref().unwrap_or(&own).fit(&own);
        if !fit.is_compatible() {
            return Err(Error::conflict(format!("{place} does not have the types of the files beside it"))
                .with_help("give the folder to partwise run as an input, which writes it with one type for each column"));
        }
        merged = Some(fit.merged);
    }
    merged.ok_or_else(|| lost_race(output))
}
