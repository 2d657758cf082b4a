//! An output that is one local file. A row format grows at each checkpoint.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};

use super::Ledger;
use super::entry::Entry;
use crate::catalog::Storage;
use crate::format::Compression;
use crate::sink::write::Plan;
use crate::{Error, Result};

const WAY_OUT: &str = "write it again with --mode overwrite, or make the output a directory";

impl Ledger {
    /// Why the single file, if the output is one, cannot take rows of this plan.
    pub(super) fn single_file_refusal(&self, plan: &Plan) -> Result<Option<Error>> {
        let place = &self.place;
        let Some((name, folder)) = place.file.as_ref().zip(place.output.local_path()) else {
            return Ok(None);
        };
        let is_replaced = self.has_overwrite();
        let has_rows = self.staging.has_rows() || (self.entry.has_rows() && !is_replaced);
        let old_columns = self.table.as_ref().map(|old| old.columns.fields());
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
        let problem = self.misfit(file, plan).map_err(|e| place.output.failed("read", name, e))?;
        let refusal = |why| Error::conflict(format!("rows cannot be added to {place}: {why}"));
        Ok(problem.map(|why| refusal(why).with_help(WAY_OUT)))
    }

    /// What is wrong with the file's present content, if anything.
    fn misfit(&self, mut file: File, plan: &Plan) -> Result<Option<&'static str>> {
        if file.metadata()?.len() == 0 {
            return Ok(None);
        }
        if !plan.format.is_row() {
            return Ok(Some("it is finished"));
        }
        let compression = self.sink.format_options().compression;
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

    /// Gives each piece of a single file its offset. The first of a new file is renamed instead.
    pub(super) async fn position_in_file(
        &self,
        next: &mut Entry,
        may_be_empty: bool,
    ) -> Result<()> {
        let has_data = next.pending.parts.iter().any(|part| part.has_data());
        if !has_data && !may_be_empty {
            return Ok(());
        }
        let file = self.place.file.as_deref().unwrap_or_default();
        let mut end = match next.overwrite {
            Some(_) => 0,
            None => self.place.output.size(file).await?.unwrap_or(0),
        };
        let is_new = next.overwrite.is_some() || next.totals.parts == 0;
        if let Some(plan) = self.plan.as_ref().filter(|_| !has_data && end == 0 && is_new) {
            // Whoever asked for a file expects one, even with no rows.
            let mut part = self.staging.part(plan, &self.staging.spill(), "")?;
            part.seal()?;
            next.pending.parts.push(part.finish(self.staging.tries).await?);
            self.staging.sync(&next.pending.parts).await?;
        }
        let mut is_first = end == 0;
        for part in next.pending.parts.iter_mut().filter(|part| part.has_data()) {
            part.offset = (!std::mem::take(&mut is_first)).then_some(end);
            end += part.bytes - part.offset.map_or(0, |_| part.content.header_bytes());
        }
        Ok(())
    }
}
