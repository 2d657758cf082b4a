//! What new parts replace.

use std::collections::BTreeSet;

use super::entry::{Entry, Overwrite};
use super::operation::Change;
use super::output_log::{OutputLog, Scope};
use super::publish::data_directories;
use super::{CheckpointKind, Ledger, Summary, complete, neighbours};
use crate::partition::is_hidden;
use crate::sink::piece::is_part_name;
use crate::sink::place::Place;
use crate::sink::{Mode, SinkOptions};
use crate::store::split;
use crate::{Error, Result};

/// How often to list an output again because another job published meanwhile.
const LISTINGS: usize = 3;

/// The files of an output at the start of an overwrite. It reads and deletes no others.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct FileSnapshot {
    /// How many overwrites there had been.
    pub generation: u64,
    /// Its data and their markers.
    pub files: BTreeSet<String>,
}

impl FileSnapshot {
    pub(super) async fn take(place: &Place, output: &mut OutputLog) -> Result<Self> {
        let mut listings = 0;
        loop {
            output.catch_up().await?;
            let before = neighbours::read_others(place).await?;
            let mut files = BTreeSet::from_iter(replaceable_files(place).await?);
            let after = neighbours::read_others(place).await?;
            neighbours::check_published(&after)?;
            listings += 1;
            // A listing made during a commit may have only some of its parts. Each part is still
            // either replaced or kept, so that is put up with where other jobs never pause.
            let is_whole = neighbours::is_unchanged(&before, &after) || listings >= LISTINGS;
            if is_whole && output.is_current().await? {
                // Their job would rename them again after a crash, or report them lost.
                for pending in before.iter().chain(&after).flat_map(|job| &job.pending) {
                    files.remove(pending);
                }
                return Ok(Self { generation: output.entry.generation, files });
            }
        }
    }
}

pub(crate) fn lost_race(output: &dyn std::fmt::Display) -> Error {
    Error::conflict(format!("another job changed {output} while this one was overwriting it"))
        .with_help("this overwrite has changed nothing; run it again to replace what is there now")
}

/// Spark skips a name that starts with `.` or `_`, unless it is a partition's.
fn is_visible(path: &str) -> bool {
    !path.split('/').any(|name| is_hidden(name) && !name.contains('='))
}

/// The files that a reader of the output sees.
pub(super) async fn data_files(place: &Place) -> Result<Vec<String>> {
    if let Some(file) = &place.file {
        let has_content = place.output.size(file).await?.is_some_and(|size| size > 0);
        return Ok(has_content.then(|| file.clone()).into_iter().collect());
    }
    Ok(place.output.list_all().await?.into_iter().filter(|path| is_visible(path)).collect())
}

/// The data and its markers.
async fn replaceable_files(place: &Place) -> Result<Vec<String>> {
    if place.file.is_some() {
        return data_files(place).await;
    }
    let mut files = place.output.list_all().await?;
    files.retain(|path| is_visible(path.trim_end_matches(complete::SUCCESS)));
    Ok(files)
}

/// The job's earlier rejects, if this mode deletes them.
async fn old_rejects(place: &Place, mode: Mode) -> Result<Vec<String>> {
    if mode != Mode::Overwrite {
        return Ok(Vec::new());
    }
    let (rejects, _) = place.output.list(&place.rejected("")).await?;
    Ok(rejects.iter().map(|name| place.rejected(name)).collect())
}

/// All that an overwrite in this mode may delete.
pub(in crate::sink) async fn would_delete(place: &Place, mode: Mode) -> Result<Vec<String>> {
    Ok([replaceable_files(place).await?, old_rejects(place, mode).await?].concat())
}

/// Refuses, before any work is done, an overwrite that other files are in the way of. `entry` is the
/// job's newest.
pub(in crate::sink) async fn check_replaceable(
    place: &Place,
    options: &SinkOptions,
    entry: &Entry,
) -> Result<()> {
    if place.file.is_some() {
        return check_ours(place, options, entry, &data_files(place).await?);
    }
    if options.mode != Some(Mode::Overwrite) || options.delete_other_files {
        return Ok(());
    }
    let mut files = place.output.list_all().await?;
    // Its log would go on saying that its rows are there.
    let marker = format!("/{}/", place.jobs);
    if let Some((inner, _)) = files.iter().find_map(|path| path.split_once(&marker)) {
        let problem =
            format!("{place}/{inner} is an output of its own, so {place} is not overwritten");
        return Err(Error::conflict(problem).with_help("move it away, or choose another output"));
    }
    files.retain(|path| is_visible(path));
    check_ours(place, options, entry, &files)
}

fn check_ours(place: &Place, options: &SinkOptions, entry: &Entry, files: &[String]) -> Result<()> {
    let is_ours = |path: &&String| match &place.file {
        Some(file) if file == *path => entry.totals.parts > 0 || entry.has_rows(),
        _ => is_part_name(split(path).1) || split(path).1 == complete::SUCCESS,
    };
    let others: Vec<&String> = files.iter().filter(|path| !is_ours(path)).collect();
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

impl Overwrite {
    /// What is left to replace.
    fn scope(&self) -> Scope {
        match self.mode {
            Mode::Overwrite => Scope::All,
            _ => Scope::Partitions(self.files.iter().map(|path| split(path).0.into()).collect()),
        }
    }
}

impl Ledger {
    /// Whether this run begins an overwrite, or goes on with one.
    pub(super) fn has_overwrite(&self) -> bool {
        self.overwrite.is_some() || self.entry.overwrite.is_some()
    }

    /// Whether all that the output holds now is to be replaced by this job's parts.
    pub(super) fn replaces_all(&self) -> bool {
        self.overwrite.or(self.entry.overwrite.as_ref().map(|begun| begun.mode))
            == Some(Mode::Overwrite)
    }

    /// Lists what an overwrite in this mode replaces, unless the caller has.
    pub(super) async fn plan_overwrite(&mut self, mode: Mode) -> Result<Overwrite> {
        let FileSnapshot { generation, files } = match &self.sink.snapshot {
            Some(snapshot) => FileSnapshot::clone(snapshot),
            None => FileSnapshot::take(&self.place, &mut self.output).await?,
        };
        let files = files.into_iter().chain(old_rejects(&self.place, mode).await?).collect();
        Ok(Overwrite { mode, files, generation })
    }

    /// Deals with an overwrite that an earlier run began, and that another job's has overtaken since.
    /// With an overwrite as the mode it starts anew, and with `append` it is given up.
    pub(super) async fn renew_overwrite(&mut self) -> Result<()> {
        let Some(begun) = self.entry.overwrite.clone() else { return Ok(()) };
        let scope = begun.scope();
        if !self.output.entry.was_replaced(&scope, begun.generation) {
            return Ok(());
        }
        let overwrite = match self.sink.options.mode {
            None => {
                return Err(lost_race(&self.place).with_help(
                    "give its --mode again to replace what is there now, or --mode append to keep that",
                ));
            }
            Some(Mode::Append) => None,
            Some(_) => {
                let mut renewed = self.plan_overwrite(begun.mode).await?;
                if let Scope::Partitions(directories) = scope {
                    renewed.files.retain(|path| directories.contains(split(path).0));
                }
                Some(renewed)
            }
        };
        self.append(Entry { overwrite, ..self.entry.clone() }).await.map(drop)
    }

    /// Whether publishing the held pieces would delete earlier parts.
    pub(super) fn would_replace(next: &Entry) -> bool {
        let Some(Overwrite { mode, files, .. }) = &next.overwrite else { return false };
        let directories = data_directories(&next.held);
        files.iter().any(|path| *mode == Mode::Overwrite || directories.contains(split(path).0))
    }

    /// Orders the deletion of what the pending parts replace, and returns that as a change for the
    /// output's log. Only one job at a time can have a single file, so that needs none.
    pub(super) async fn replace(
        &self,
        next: &mut Entry,
        kind: CheckpointKind,
    ) -> Result<Option<Change>> {
        let is_end = kind == CheckpointKind::End;
        // A query with no rows empties a table, but a stream or stdin with none deletes nothing.
        let may_be_empty = is_end && !self.opening.is_stream && !self.opening.cannot_replay;
        if self.place.file.is_some() {
            self.position_in_file(next, may_be_empty).await?;
        }
        let Some(Overwrite { mode, files, generation }) = next.overwrite.take() else {
            return Ok(None);
        };
        let directories = data_directories(&next.pending.parts);
        let is_whole = mode == Mode::Overwrite || self.place.file.is_some();
        let is_now = !directories.is_empty() || may_be_empty;
        let (mut doomed, files): (Vec<_>, Vec<_>) = files
            .into_iter()
            .partition(|path| if is_whole { is_now } else { directories.contains(split(path).0) });
        check_ours(&self.place, &self.sink.options, &self.entry, &doomed)?;
        let scope = if is_whole {
            is_now.then_some(Scope::All)
        } else {
            // After its first commit, a stream only appends to partitions that have no old parts.
            let replaced = match self.overwrite {
                Some(_) => directories,
                None => doomed.iter().map(|path| split(path).0).collect(),
            };
            let replaced: BTreeSet<String> = replaced.into_iter().map(String::from).collect();
            (!replaced.is_empty()).then_some(Scope::Partitions(replaced))
        };
        let known = doomed.iter().cloned().collect();
        // The new file is renamed over a single one.
        doomed.retain(|path| Some(path) != self.place.file.as_ref());
        next.pending.delete = doomed;
        if scope == Some(Scope::All) {
            (next.totals, next.overwritten_at) = (Summary::default(), Some(self.sink.clock.now()));
        } else if !is_end {
            next.overwrite = Some(Overwrite { mode, files, generation });
        }
        let scope = scope.filter(|_| self.place.file.is_none());
        Ok(scope.map(|scope| Change::Overwrite { scope, generation, known }))
    }
}
