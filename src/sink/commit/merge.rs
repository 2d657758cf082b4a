//! Joining pieces into one staged file. The pieces stay until an entry has swapped them for it.

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::task::spawn_blocking;

use super::Ledger;
use crate::format::Splitter;
use crate::sink::piece::{Content, Piece};
use crate::sink::write::OpenPart;
use crate::store::split;
use crate::{Error, Result};

const READ_AHEAD: usize = 8;

impl Ledger {
    /// One piece with the rows of all of `pieces`, which have one content and one directory.
    pub(super) async fn merge(&self, mut pieces: Vec<Piece>) -> Result<Piece> {
        if pieces.len() == 1 {
            return Ok(pieces.remove(0));
        }
        let (first, spill) = (pieces[0].clone(), self.staging.spill());
        let plan = self.plan.clone().filter(|_| matches!(first.content, Content::Parquet { .. }));
        let part = match &plan {
            Some(plan) => self.staging.part(plan, &spill, split(&first.target).0)?,
            None => self.staging.create(&spill, first.content.clone(), |_| String::new()),
        };
        let mut merger = Merger { part, splitter: plan.and_then(|plan| plan.format.splitter()) };
        let reads: Vec<_> = pieces.iter().map(|piece| self.read_piece(piece)).collect();
        let mut contents = stream::iter(reads).buffered(READ_AHEAD).boxed();
        while let Some((bytes, rows)) = contents.try_next().await? {
            merger = spawn_blocking(move || merger.add(bytes, rows).map(|()| merger)).await??;
        }
        let merged = spawn_blocking(|| merger.seal()).await??.finish(self.staging.tries).await?;
        if merged.rows != pieces.iter().map(|piece| piece.rows).sum::<u64>() {
            return Err(Error::corrupt(format!(
                "the pieces of {} lack some of their rows",
                first.target
            )));
        }
        // The first piece's name was never shown, and it sorts where the rows belong.
        let last_row_at = pieces[pieces.len() - 1].last_row_at;
        Ok(Piece {
            staged: merged.staged,
            rows: merged.rows,
            bytes: merged.bytes,
            last_row_at,
            ..first
        })
    }

    async fn read_piece(&self, piece: &Piece) -> Result<(Bytes, u64)> {
        let (output, name) = (&self.place.output, self.place.staging(&piece.staged));
        let bytes = crate::store::retry(self.staging.tries, || output.get(&name)).await?;
        let bytes = bytes.filter(|bytes| bytes.len() as u64 == piece.bytes).ok_or_else(|| {
            Error::corrupt(format!("{output}/{name} is missing or has changed")).with_help(
                "put it back; or delete it and go on without its rows with --accept-change",
            )
        });
        Ok((bytes?, piece.rows))
    }
}

struct Merger {
    part: OpenPart,
    /// For Parquet. Row pieces are only put end to end.
    splitter: Option<Splitter>,
}

impl Merger {
    fn add(&mut self, bytes: Bytes, rows: u64) -> Result<()> {
        let Some(splitter) = &mut self.splitter else {
            let piece = &self.part.piece;
            let skip = if piece.bytes == 0 { 0 } else { piece.content.header_bytes() };
            return self.part.write(bytes.slice(skip as usize..), rows);
        };
        splitter.split(&bytes)?.into_iter().try_for_each(|block| self.part.append(block))
    }

    fn seal(mut self) -> Result<OpenPart> {
        let rest = self.splitter.as_mut().map(Splitter::flush).transpose()?.flatten();
        rest.into_iter().try_for_each(|block| self.part.append(block))?;
        self.part.seal().map(|()| self.part)
    }
}
