//! Keeping one type for each column: writing earlier parts again, and the file that holds the schema.
//!
//! All parts are staged first, so a value that the new type cannot hold stops the change before
//! anything shows. One operation then renames each over the part that it was made from.

use std::collections::BTreeSet;
use std::fs::File;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use tokio::task::spawn_blocking;

use super::entry::{Entry, Overwrite, Rewrite};
use super::operation::Change;
use super::table::Table;
use super::{Ledger, neighbours, overwrite};
use crate::fit::{self, Missing};
use crate::format::{Compat, FileFormat, Format, ParquetPart};
use crate::sink::piece::{Content, Piece, is_part_name};
use crate::sink::place::Place;
use crate::sink::write::{OpenPart, Staging};
use crate::store::split;
use crate::{Error, Result};

/// A Parquet file with no rows. Spark takes a table's columns from it, and else from any one part.
pub(super) const SUMMARY_FILE: &str = "_common_metadata";
/// How often the parts that are done are noted in the job's log, for the next run after a crash.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);
/// How often to start again because other jobs have changed the output meanwhile.
const ROUNDS: usize = 5;

impl Ledger {
    /// The table as it is and as it must become, if `--accept-change` has parts to rewrite.
    pub(super) fn type_change(&self) -> Option<(Table, Table)> {
        let (table, own) = (self.binding_table()?, self.table.as_ref()?);
        let may_rewrite = self.sink.options.accept_change
            && self.has_parquet_parts(table)
            && !self.replaces_all();
        let fit = table.fit(own);
        let is_needed = !fit.type_changes.is_empty() || self.output.entry.may_mix_types;
        (may_rewrite && is_needed && fit.conflicts.is_empty()).then(|| (table.clone(), fit.merged))
    }

    /// Gives all earlier parts this job's types, if it has other ones and may change them.
    pub(super) async fn change_types(&mut self) -> Result<()> {
        for _ in 0..ROUNDS {
            let Some((from, to)) = self.type_change() else { return Ok(()) };
            neighbours::check_idle(&self.place).await?;
            let parts = self.parquet_parts().await?;
            let mut files = self.rewrite_parts(&parts, &from, &to).await?;
            files.push(self.stage_summary(&to).await?);
            let mut next = Entry { rewrite: None, ..self.entry.clone() };
            if self.registrar.is_some() {
                next.unregistered.extend(parts.iter().map(|part| split(part).0.to_owned()));
            }
            let change = Change::Columns { from, to, rewritten: Some(parts) };
            // This conflicts with any overwrite that is under way, except the job's own.
            let before = self.output.entry.generation;
            let keep_up = |overwrite: &mut Overwrite| {
                overwrite.generation += u64::from(overwrite.generation == before)
            };
            next.overwrite.iter_mut().for_each(keep_up);
            if self.propose(next, files, &change).await? {
                self.planned.iter_mut().for_each(keep_up);
                return Ok(());
            }
        }
        Err(Error::conflict(format!("other jobs keep changing {}", self.place))
            .with_help("stop them, and run the same command again"))
    }

    /// The files that a reader takes for the table's.
    pub(super) async fn parquet_parts(&self) -> Result<BTreeSet<String>> {
        let is_part = |path: &String| is_part_name(split(path).1) || path.ends_with(".parquet");
        Ok(overwrite::data_files(&self.place).await?.into_iter().filter(is_part).collect())
    }

    /// Stages those of the parts that have another type than `to`, unless an earlier run has.
    async fn rewrite_parts(
        &mut self,
        parts: &BTreeSet<String>,
        from: &Table,
        to: &Table,
    ) -> Result<Vec<Piece>> {
        let staged = self.place.staged_names().await?;
        let earlier = self.entry.rewrite.clone().filter(|rewrite| rewrite.table == *to);
        let mut done = earlier.map(|rewrite| rewrite.parts).unwrap_or_default();
        done.retain(|piece| staged.contains(&piece.staged) && parts.contains(&piece.target));
        let targets: BTreeSet<String> = done.iter().map(|piece| piece.target.clone()).collect();
        let left: Vec<String> = parts.difference(&targets).cloned().collect();
        tracing::info!("checking the types of {} earlier parts, and rewriting them", left.len());

        let rewriter = Arc::new(Rewriter {
            place: self.place.clone(),
            staging: self.staging.clone(),
            format: self.format_of(to)?,
            has_new_encoding: from.is_legacy_hive != to.is_legacy_hive,
            table: to.clone(),
        });
        let rewrites = stream::iter(left).map(|part| rewriter.clone().rewrite(part));
        let mut rewrites = rewrites.buffer_unordered(self.staging.threads).boxed();
        let mut noted = Instant::now();
        while let Some(piece) = rewrites.next().await {
            done.extend(piece?);
            if noted.elapsed() >= PROGRESS_INTERVAL {
                self.note_progress(to, &done).await?;
                noted = Instant::now();
            }
        }
        self.note_progress(to, &done).await.map(|()| done)
    }

    async fn note_progress(&mut self, table: &Table, done: &[Piece]) -> Result<()> {
        self.staging.sync(done).await?;
        let rewrite = Some(Rewrite { table: table.clone(), parts: done.into() });
        self.succeed(Entry { rewrite, ..self.entry.clone() }, &[]).await
    }

    pub(super) async fn stage_summary(&self, table: &Table) -> Result<Piece> {
        let mut file =
            self.staging.create(&self.staging.spill(), Content::Bulk, |_| SUMMARY_FILE.into());
        file.start(self.format_of(table)?.create()?)?;
        file.seal()?;
        let piece = file.finish(self.staging.tries).await?;
        self.staging.sync(std::slice::from_ref(&piece)).await.map(|()| piece)
    }

    /// Parquet with all of a table's columns, also those that only other jobs write.
    pub(super) fn format_of(&self, table: &Table) -> Result<Format> {
        let mut options = self.sink.format_options();
        options.format = Some(FileFormat::Parquet);
        options.compat = table.is_legacy_hive.then_some(Compat::LegacyHive);
        Format::new(table.columns.clone(), &options, None)
    }
}

struct Rewriter {
    place: Place,
    staging: Arc<Staging>,
    format: Format,
    table: Table,
    /// Whether every part must be written again, whatever its types.
    has_new_encoding: bool,
}

impl Rewriter {
    /// The staged part with the table's types, or `None` if it has them or is gone.
    async fn rewrite(self: Arc<Self>, part: String) -> Result<Option<Piece>> {
        let Some(file) = self.place.output.open_file(&part).await? else { return Ok(None) };
        let (this, name) = (self.clone(), part.clone());
        match spawn_blocking(move || this.encode(file, name)).await? {
            Ok(Some(file)) => file.finish(self.staging.tries).await.map(Some),
            Ok(None) => Ok(None),
            Err(error) if error.is_passing() => Err(error),
            Err(error) => {
                let problem =
                    format!("{}/{part} cannot get the new types: {}", self.place, error.message());
                Err(Error::conflict(problem).with_help(
                    error.help().unwrap_or(
                        "nothing has changed; choose types that hold every stored value",
                    ),
                ))
            }
        }
    }

    fn encode(&self, file: File, name: String) -> Result<Option<OpenPart>> {
        let columns = &self.table.columns;
        let reader = ParquetPart::open(file, columns)?;
        if !self.has_new_encoding && !self.table.has_other_types(reader.schema()) {
            return Ok(None);
        }
        if !is_part_name(split(&name).1) {
            return Err(Error::conflict("partwise did not write it").with_help("move it away"));
        }
        if self.format.stored_schema().fields() != columns.fields() {
            return Err(Error::conflict("this run has another unit for timestamps")
                .with_help("give the --timestamp-unit that the output was written with"));
        }
        let mut part = self.staging.create(&self.staging.spill(), Content::Bulk, |_| name);
        part.start(self.format.create()?)?;
        for batch in reader.batches(self.staging.memory / 8 / self.staging.threads) {
            let batch = self.format.conform(&fit::batch(&batch?, columns, Missing::Null)?)?;
            self.format
                .encode(&batch, u64::MAX)?
                .into_iter()
                .try_for_each(|block| part.append(block))?;
        }
        part.seal().map(|()| Some(part))
    }
}
