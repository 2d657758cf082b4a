//! What new parts replace.

use super::entry::{Entry, Overwrite};
use super::publish::data_directories;
use super::{CheckpointKind, Ledger, Summary, complete};
use crate::partition::is_hidden;
use crate::sink::piece::is_part_name;
use crate::sink::place::Place;
use crate::sink::{Mode, SinkOptions};
use crate::store::split;
use crate::{Error, Result};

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

/// All that an overwrite in this mode may delete: data, its markers, and the job's old rejects.
pub(in crate::sink) async fn replaceable_files(place: &Place, mode: Mode) -> Result<Vec<String>> {
    let mut files = match place.file {
        Some(_) => data_files(place).await?,
        None => place.output.list_all().await?,
    };
    files.retain(|path| {
        place.file.is_some() || is_visible(path.trim_end_matches(complete::SUCCESS))
    });
    if mode == Mode::Overwrite {
        let (rejects, _) = place.output.list(&place.rejected("")).await?;
        files.extend(rejects.iter().map(|name| place.rejected(name)));
    }
    Ok(files)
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

impl Ledger {
    /// Notes, at a run's first commit, the files from before it.
    pub(super) async fn begin_overwrite(&mut self, next: &mut Entry) -> Result<()> {
        if let Some(mode) = self.overwrite.take() {
            next.overwrite =
                Some(Overwrite { mode, files: replaceable_files(&self.place, mode).await? });
            next.open_partitions.clear();
        }
        Ok(())
    }

    /// Orders the deletion of what the pending parts replace.
    pub(super) async fn replace(&self, next: &mut Entry, kind: CheckpointKind) -> Result<()> {
        let is_end = kind == CheckpointKind::End;
        // A query with no rows empties a table, but a stream or stdin with none deletes nothing.
        let may_be_empty = is_end && !self.opening.is_stream && !self.opening.cannot_replay;
        if self.place.file.is_some() {
            self.position_in_file(next, may_be_empty).await?;
        }
        let directories = data_directories(&next.pending.parts);
        if let Some(Overwrite { mode, files }) = next.overwrite.take() {
            let is_whole = mode == Mode::Overwrite || self.place.file.is_some();
            let is_now = !directories.is_empty() || may_be_empty;
            let (mut doomed, files): (Vec<_>, Vec<_>) = files.into_iter().partition(|path| {
                if is_whole { is_now } else { directories.contains(split(path).0) }
            });
            check_ours(&self.place, &self.sink.options, &self.entry, &doomed)?;
            // The new file is renamed over a single one.
            doomed.retain(|path| Some(path) != self.place.file.as_ref());
            next.pending.delete = doomed;
            if is_whole && is_now {
                (next.totals, next.overwritten_at) =
                    (Summary::default(), Some(self.sink.clock.now()));
            } else if !is_end {
                next.overwrite = Some(Overwrite { mode, files });
            }
        }
        Ok(())
    }
}
