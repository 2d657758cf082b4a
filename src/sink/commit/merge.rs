//! Merges several staged files into one. They stay until an entry has swapped them for it.

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::task::spawn_blocking;

use super::CommitLog;
use crate::format::RowGroupSplitter;
use crate::sink::staged::{Content, StagedFile};
use crate::sink::write::OpenPart;
use crate::store::split;
use crate::{Error, Result};

const READ_AHEAD: usize = 8;

impl CommitLog {
    /// One staged file with the rows of all of `files`, which have one content and one directory.
    pub(super) async fn merge(&self, mut files: Vec<StagedFile>) -> Result<StagedFile> {
        if files.len() == 1 {
            return Ok(files.remove(0));
        }
        let (first, spill) = (files[0].clone(), self.job.staging.spill());
        let plan =
            self.job.plan.clone().filter(|_| matches!(first.content, Content::Parquet { .. }));
        let part = match &plan {
            Some(plan) => self.job.staging.part(plan, &spill, split(&first.target).0)?,
            None => self.job.staging.create(&spill, first.content.clone(), |_| String::new()),
        };
        let mut merger = Merger { part, splitter: plan.and_then(|plan| plan.format.splitter()) };
        let reads: Vec<_> = files.iter().map(|file| self.read_staged(file)).collect();
        let mut contents = stream::iter(reads).buffered(READ_AHEAD).boxed();
        while let Some((bytes, rows)) = contents.try_next().await? {
            merger = spawn_blocking(move || merger.add(bytes, rows).map(|()| merger)).await??;
        }
        let merged =
            spawn_blocking(|| merger.seal()).await??.finish(self.job.staging.tries).await?;
        if merged.rows != files.iter().map(|file| file.rows).sum::<u64>() {
            return Err(Error::corrupt(format!(
                "the staged files of {} lack some of their rows",
                first.target
            )));
        }
        // The first staged file's name was never shown, and it sorts where the rows belong.
        let last_row_at = files[files.len() - 1].last_row_at;
        Ok(StagedFile {
            staged: merged.staged,
            rows: merged.rows,
            bytes: merged.bytes,
            last_row_at,
            ..first
        })
    }

    async fn read_staged(&self, file: &StagedFile) -> Result<(Bytes, u64)> {
        let (output, name) = (&self.job.place.output, self.job.place.staging(&file.staged));
        let bytes = crate::store::retry(self.job.staging.tries, || output.get(&name)).await?;
        let bytes = bytes.filter(|bytes| bytes.len() as u64 == file.bytes).ok_or_else(|| {
            Error::corrupt(format!("{output}/{name} is missing or has changed")).with_help(
                "put it back; or delete it and go on without its rows with --accept-change",
            )
        });
        Ok((bytes?, file.rows))
    }
}

struct Merger {
    part: OpenPart,
    /// For Parquet. Files of a row format are only put end to end.
    splitter: Option<RowGroupSplitter>,
}

impl Merger {
    fn add(&mut self, bytes: Bytes, rows: u64) -> Result<()> {
        let Some(splitter) = &mut self.splitter else {
            let file = &self.part.file;
            let skip = if file.bytes == 0 { 0 } else { file.content.header_bytes() };
            return self.part.write(bytes.slice(skip as usize..), rows);
        };
        splitter.split(&bytes)?.into_iter().try_for_each(|block| self.part.append(block))
    }

    fn seal(mut self) -> Result<OpenPart> {
        let rest = self.splitter.as_mut().map(RowGroupSplitter::flush).transpose()?.flatten();
        rest.into_iter().try_for_each(|block| self.part.append(block))?;
        self.part.seal().map(|()| self.part)
    }
}
