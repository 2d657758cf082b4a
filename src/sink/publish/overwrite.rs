//! What new parts replace, in an output whose files are found by listing it.

use std::collections::BTreeSet;

use super::contract::{Destination, Replacement, ReplacementKind, Scope};
use super::files::data_directories;
use super::output_log::OutputLog;
use crate::sink::log::entry::{Entry, Overwrite, Summary};
use crate::sink::log::job_log::JobLog;
use crate::sink::log::siblings::{self, SiblingJob};
use crate::sink::place::JobPaths;
use crate::sink::snapshot::FileSnapshot;
use crate::sink::{CheckpointKind, Mode, SinkOptions};
use crate::store::split;
use crate::{Error, Result};

/// How often to list an output again because another job published meanwhile.
const LISTINGS: usize = 3;

/// Lists what an overwrite replaces. It must not miss rows that another job committed before it.
pub(super) async fn snapshot(
    place: &JobPaths,
    output: &mut OutputLog,
    destination: &dyn Destination,
) -> Result<FileSnapshot> {
    let (files, siblings) =
        list_settled(place, output, || destination.replaceable_files(), |name| name).await?;
    siblings::check_published(&siblings)?;
    Ok(FileSnapshot { generation: output.entry.generation, files: files.into_iter().collect() })
}

/// Lists files while no other job is in the middle of a commit. Also returns those jobs.
pub(super) async fn list_settled<T, F: Future<Output = Result<Vec<T>>>>(
    place: &JobPaths,
    output: &mut OutputLog,
    list: impl Fn() -> F,
    name_of: fn(&T) -> &String,
) -> Result<(Vec<T>, Vec<SiblingJob>)> {
    let mut listings = 0;
    loop {
        output.catch_up().await?;
        let before = siblings::read_others(place, output).await?;
        let mut files = list().await?;
        let after = siblings::read_others(place, output).await?;
        listings += 1;
        // A listing made during a commit may have only some of its parts. Each part is still
        // either replaced or kept, so that is put up with where other jobs never pause.
        let is_whole = siblings::is_unchanged(&before, &after) || listings >= LISTINGS;
        if is_whole && output.is_current().await? {
            // Their job would rename them again after a crash, or report them lost.
            let pending =
                BTreeSet::from_iter(before.iter().chain(&after).flat_map(|job| &job.pending));
            files.retain(|file| !pending.contains(name_of(file)));
            return Ok((files, after));
        }
    }
}

/// The job's earlier rejects, if this mode deletes them.
pub(in crate::sink) async fn old_rejects(place: &JobPaths, mode: Mode) -> Result<Vec<String>> {
    if mode != Mode::Overwrite {
        return Ok(Vec::new());
    }
    let (rejects, _) = place.output.list(&place.rejected("")).await?;
    Ok(rejects.iter().map(|name| place.rejected(name)).collect())
}

/// Refuses to delete files that partwise did not write, unless the user allows it.
pub(super) fn refuse_foreign(
    place: &JobPaths,
    options: &SinkOptions,
    others: &[&String],
) -> Result<()> {
    if others.is_empty() || options.delete_other_files {
        return Ok(());
    }
    let shown: Vec<String> = others.iter().take(10).map(|path| format!("{path:?}")).collect();
    let more = others.get(10..).filter(|more| !more.is_empty());
    let more = more.map(|more| format!(" and {} more", more.len())).unwrap_or_default();
    Err(Error::conflict(format!(
        "partwise did not write these files in {}, so it will not overwrite them: {}{more}",
        place.output,
        shown.join(", ")
    ))
    .with_help("move them away, or add --delete-other-files"))
}

/// Whether a commit with no rows is a result. A query with none empties a table, but a stream or stdin
/// with none deletes nothing.
pub(super) fn may_be_empty(job: &JobLog, kind: CheckpointKind) -> bool {
    kind == CheckpointKind::End && !job.opening.is_stream && !job.opening.cannot_replay
}

/// How much of the output any of an overwrite's parts replaces.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Granularity {
    /// What the mode says.
    ByMode,
    /// All of it, in any mode.
    Whole,
}

/// Orders the deletion of what the pending parts replace, and leaves the rest for later commits.
pub(super) fn replace(
    job: &JobLog,
    next: &mut Entry,
    kind: CheckpointKind,
    granularity: Granularity,
) -> Option<Replacement> {
    let Overwrite { mode, files, generation } = next.overwrite.take()?;
    let directories = data_directories(&next.pending.parts);
    let is_whole = mode == Mode::Overwrite || granularity == Granularity::Whole;
    let is_now = !directories.is_empty() || may_be_empty(job, kind);
    let (doomed, files): (Vec<_>, Vec<_>) = files
        .into_iter()
        .partition(|path| if is_whole { is_now } else { directories.contains(split(path).0) });
    let scope = if is_whole {
        is_now.then_some(Scope::All)
    } else {
        // After its first commit, a stream only appends to partitions that have no old parts.
        let replaced = match job.overwrite {
            Some(_) => directories,
            None => doomed.iter().map(|path| split(path).0).collect(),
        };
        let replaced: BTreeSet<String> = replaced.into_iter().map(String::from).collect();
        (!replaced.is_empty()).then_some(Scope::Partitions(replaced))
    };
    next.pending.delete = doomed;
    if scope == Some(Scope::All) {
        (next.totals, next.overwritten_at) = (Summary::default(), Some(job.sink.clock.now()));
    } else if kind != CheckpointKind::End {
        next.overwrite = Some(Overwrite { mode, files, generation });
    }
    Some(Replacement {
        scope: scope?,
        generation,
        files: next.pending.delete.iter().cloned().collect(),
        purpose: ReplacementKind::Overwrite,
    })
}
