//! Reads a queue of files, a raw chunk at a time.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use super::file::{FoundFile, Stamp};
use super::fingerprint::{Bookmarks, Fingerprint, Resumed, hash_prefix, hash_whole};
use super::offsets::FileOffset;
use super::rotation::Copies;
use super::writers::Writers;
use crate::decode::{
    BLOCK_BYTES, Block, Buffer, InputFormat, InputOptions, Layout, Notices, ParquetFile,
    TableWidth, changed_while_read,
};
use crate::source::content::{Ahead, OpenedInput, Reader, format_of};
use crate::source::framer::Framer;
use crate::source::raw_chunk::{Part, RawChunk};
use crate::source::rejects::rejected_rows;
use crate::source::sniffer::Sniffer;
use crate::{Error, Result};

/// Downloads that run ahead of the file that is being read.
const DOWNLOADS_AHEAD: usize = 8;

/// What all that read a source's files share.
pub(super) struct ReadContext {
    pub options: Arc<InputOptions>,
    pub notices: Arc<Notices>,
    pub bookmarks: Bookmarks,
    pub copies: Copies,
    pub writers: Writers,
}

/// A file to read, from where its entry stops.
#[derive(Clone)]
pub(super) struct FileToRead {
    pub file: FoundFile,
    pub entry: FileOffset,
    pub layout: Option<Arc<Layout>>,
    /// Whether its rows are passed over.
    pub is_skipped: bool,
}

impl FileToRead {
    /// About how many bytes of the file are unread.
    pub fn size(&self) -> u64 {
        self.file
            .stamp
            .size
            .checked_sub(self.entry.length)
            .filter(|&n| n > 0)
            .unwrap_or(self.file.stamp.size)
    }

    pub fn is_parquet(&self, options: &InputOptions) -> bool {
        format_of(&self.file.name, options) == Some(InputFormat::Parquet)
    }
}

/// A raw chunk, and what the offsets must record when it is handed out.
#[derive(Default)]
pub(super) struct FeedStep {
    pub raw_chunk: Option<RawChunk>,
    pub entries: Vec<(FileOffset, Option<Arc<Layout>>)>,
    /// Bytes of the files, as they are stored.
    pub bytes: u64,
    /// A followed file that stops in the middle of a record.
    pub unfinished: Option<FoundFile>,
}

impl FeedStep {
    /// The bytes of its text, after any decompression.
    pub fn text_bytes(&self) -> u64 {
        match &self.raw_chunk {
            Some(RawChunk::Text(parts)) => {
                parts.iter().map(|part| part.block.buffer.len() as u64).sum()
            }
            _ => self.bytes,
        }
    }
}

enum Body {
    Text(Box<(Framer, Fingerprint)>),
    Parquet(Arc<ParquetFile>),
}

struct FileReading {
    work: FileToRead,
    body: Body,
    /// The part of the work's size that no step has counted.
    uncounted: u64,
    /// About how many bytes of text come from one of the file.
    expansion: u64,
    local: Option<LocalText>,
}

/// A file of text on a disk, which another program may write while it is read.
struct LocalText {
    file: Arc<File>,
    /// Whether the text is the file's own bytes.
    is_raw: bool,
    /// Its stamp when all that had been read was last known to be still there.
    verified: Stamp,
}

impl LocalText {
    /// Whether the file still starts with all that has been read of it.
    ///
    /// One that has grown has mostly just been appended to. Reading it again for each raw chunk would
    /// take quadratic time, so only its last bytes are compared, unless the check `is_final`.
    fn is_intact(
        &mut self,
        work: &FileToRead,
        fingerprint: &Fingerprint,
        is_final: bool,
        options: &InputOptions,
    ) -> io::Result<bool> {
        let now = Stamp::of(&self.file.metadata()?);
        if now.has_content_of(&self.verified) {
            return Ok(true);
        }
        if now.size < self.verified.size {
            return Ok(false);
        }
        if now.size > self.verified.size && !is_final {
            return Ok(!self.is_raw || fingerprint.has_tail(&self.file, work.entry.length));
        }
        self.verified = now;
        let mut text = work.file.content(work.file.section(&self.file, 0), options)?.reader;
        Ok(hash_prefix(&mut text, &work.entry)?.is_some())
    }
}

pub(super) struct FileFeed {
    shared: Arc<ReadContext>,
    sniffer: Sniffer,
    queue: VecDeque<(FileToRead, Option<Reader>)>,
    current: Option<FileReading>,
    /// Whether only the first few rows of each file are wanted.
    pub heads_only: bool,
}

impl FileFeed {
    pub fn new(shared: Arc<ReadContext>, works: impl IntoIterator<Item = FileToRead>) -> Self {
        let sniffer = Sniffer::new(shared.options.clone(), shared.notices.clone());
        let queue = works.into_iter().map(|work| (work, None)).collect();
        Self { shared, sniffer, queue, current: None, heads_only: false }
    }

    pub fn is_empty(&self) -> bool {
        self.current.is_none() && self.queue.is_empty()
    }

    /// The entries of the file that is being read, and of the next.
    pub fn ids(&self) -> impl Iterator<Item = u64> {
        let next = self.queue.front().map(|(work, _)| work.entry.id);
        self.current.iter().map(|reading| reading.work.entry.id).chain(next)
    }

    /// Reads one raw chunk for a table of this shape. A bounded job's small files share one.
    pub fn step(&mut self, shape: TableWidth) -> Result<FeedStep> {
        self.sniffer.shape = shape;
        let (mut step, follows) = (FeedStep::default(), self.shared.options.follow);
        let mut block = Block { buffer: Buffer::recycled(), spans: Vec::new() };
        let (mut layout, mut has_rejects, mut load) = (None, false, 0.0);
        while block.buffer.len() < BLOCK_BYTES * 3 / 4 && step.entries.len() < 1024 && load < 0.75 {
            let Some(mut reading) = self.next_reading()? else { break };
            let work = &mut reading.work;
            let is_rejects = work.file.is_rejects();
            let is_alone =
                is_rejects || work.is_skipped || matches!(reading.body, Body::Parquet(_));
            if is_alone && layout.is_some() {
                self.current = Some(reading);
                break;
            }
            let (is_drained, bytes) = match &mut reading.body {
                Body::Parquet(file) => {
                    let rows = match work.is_skipped || self.heads_only {
                        true => None,
                        false => {
                            file.rows_from(work.entry.lines).map_err(|e| e.context(&file.origin))?
                        }
                    };
                    let left = file.rows().saturating_sub(work.entry.lines).max(1);
                    work.entry.lines = rows.as_ref().map_or(file.rows(), |rows| rows.end);
                    work.entry.unfinished = work.entry.lines < file.rows();
                    let rows = rows.unwrap_or_default();
                    let bytes = reading.uncounted / left * (rows.end - rows.start);
                    step.raw_chunk = Some(RawChunk::Parquet(file.clone(), rows));
                    (!work.entry.unfinished, bytes)
                }
                Body::Text(text) => {
                    let (framer, fingerprint) = &mut **text;
                    let wanted =
                        if self.heads_only { 32 << 10 } else { BLOCK_BYTES - block.buffer.len() };
                    let Some(cut) =
                        framer.cut(&mut block, layout.as_ref(), wanted, &mut self.sniffer)?
                    else {
                        self.current = Some(reading);
                        break;
                    };
                    let (entry, rows) = (&mut work.entry, cut.rows - cut.bytes.start);
                    let has_lines = framer.layout.as_ref().is_none_or(|layout| layout.has_lines());
                    fingerprint.add(
                        entry,
                        &block.buffer.bytes()[cut.bytes.clone()],
                        rows,
                        has_lines,
                    );
                    load += cut.load;
                    (entry.lines, entry.open_line) = (framer.lines, framer.has_open_line);
                    entry.unfinished = !(framer.has_ended && framer.rest.is_empty());
                    work.layout = framer.layout.clone();
                    if let Some(local) = &mut reading.local {
                        let is_final = cut.is_drained && !follows;
                        let is_intact =
                            local.is_intact(work, fingerprint, is_final, &self.shared.options);
                        if !is_intact.map_err(|error| work.file.failed(error))? {
                            return Err(changed_while_read().context(&work.file.name));
                        }
                    }
                    let entry = &work.entry;
                    if cut.is_drained && entry.unfinished && !follows && !self.heads_only {
                        let notice =
                            "its last line is still being written, and is left for the next run";
                        self.shared.notices.give_about(Some(&work.file.name), notice.into());
                    }
                    if work.is_skipped {
                        block.spans.clear();
                        block.buffer.truncate(0);
                        // Recording part of it would let a restart read the rest as new rows.
                        if !cut.is_drained {
                            self.current = Some(reading);
                            continue;
                        }
                    } else {
                        layout = layout.or(framer.layout.clone());
                    }
                    if cut.is_drained && follows {
                        self.shared.bookmarks.keep(entry, fingerprint);
                        step.unfinished = entry.unfinished.then(|| work.file.clone());
                    }
                    (cut.is_drained, cut.bytes.len() as u64 / reading.expansion)
                }
            };
            let bytes =
                if is_drained { reading.uncounted } else { bytes.min(reading.uncounted / 2) };
            (step.bytes, reading.uncounted) = (step.bytes + bytes, reading.uncounted - bytes);
            step.entries.push((work.entry.clone(), work.layout.clone()));
            has_rejects = is_rejects;
            self.current = (!is_drained && !self.heads_only).then_some(reading);
            if !is_drained || is_alone || follows || self.heads_only {
                break;
            }
        }
        if has_rejects {
            let parts = rejected_rows(&block, &self.shared.options)?;
            step.raw_chunk = (!parts.is_empty()).then_some(RawChunk::Text(parts));
        } else if let Some(layout) = layout.filter(|_| block.buffer.len() > 0) {
            step.raw_chunk = Some(RawChunk::Text(vec![Part { block, layout }]));
        }
        Ok(step)
    }

    fn next_reading(&mut self) -> Result<Option<FileReading>> {
        while self.current.is_none() {
            let is_small = |work: &FileToRead| work.file.is_remote() && work.entry.length == 0;
            for (work, reader) in self.queue.iter_mut().take(DOWNLOADS_AHEAD) {
                if reader.is_none()
                    && !self.heads_only
                    && is_small(work)
                    && work.file.stamp.size < 8 << 20
                {
                    *reader = work.file.open().ok();
                }
            }
            let Some((work, reader)) = self.queue.pop_front() else { break };
            let file = work.file.clone();
            match self.open(work, reader) {
                // The next look at the folder finds where it went, or the rest of it.
                Err(error)
                    if self.shared.options.follow
                        && matches!(
                            error.kind(),
                            ErrorKind::NotFound | ErrorKind::UnexpectedEof
                        ) => {}
                opened => self.current = Some(opened.map_err(|error| file.failed(error))?),
            }
        }
        Ok(self.current.take())
    }

    fn open(&self, mut work: FileToRead, download: Option<Reader>) -> io::Result<FileReading> {
        let (options, file) = (&*self.shared.options, &work.file);
        let local = file.open_local()?.map(Arc::new);
        let (uncounted, format) = (work.size(), format_of(&file.name, options));
        let is_parquet = format == Some(InputFormat::Parquet) && file.stamp.size > 0;
        let Resumed { content, fingerprint, .. } = if work.entry.length == 0
            || work.layout.is_none()
        {
            let raw = download.or_else(|| Some(file.section(local.as_ref()?, 0)));
            let raw = raw.map_or_else(|| file.open(), Ok)?;
            let content = file.content(raw, options)?;
            Resumed { content, fingerprint: Fingerprint::default(), next: None }
        } else {
            let resumed = self.shared.bookmarks.resume(file, &work.entry, options)?;
            resumed
                .ok_or_else(|| io::Error::new(ErrorKind::NotFound, "it changed during the run"))?
        };
        if is_parquet || content.is_parquet {
            let body = Body::Parquet(self.open_parquet(&mut work, content)?.into());
            if let Some(local) = local
                && !work.file.stamp.has_content_of(&Stamp::of(&local.metadata()?))
            {
                return Err(io::Error::new(ErrorKind::NotFound, changed_while_read()));
            }
            return Ok(FileReading { work, body, uncounted, expansion: 1, local: None });
        }
        let ReadContext { writers, notices, .. } = &*self.shared;
        let is_complete = match &local {
            None => !writers.is_possibly_open(file),
            Some(_) if options.follow => writers.has_settled(file),
            Some(local) => content.is_compressed || writers.is_complete(file, local, notices)?,
        };
        let local = local.map(|local| LocalText {
            file: local,
            is_raw: content.is_raw,
            verified: file.stamp,
        });
        let mut reader = content.reader;
        if content.is_compressed && file.stamp.size > 256 << 10 && !self.heads_only {
            reader = Box::new(Ahead::new(move || Ok(reader), Duration::MAX));
        }
        let mut framer =
            Framer::new(reader, file.name.clone(), format.filter(|&f| f != InputFormat::Parquet));
        (framer.lines, framer.has_open_line) = (work.entry.lines, work.entry.open_line);
        (framer.is_complete, framer.is_compressed) = (is_complete, content.is_compressed);
        framer.folder_levels = file.folder_levels();
        framer.layout = match &work.layout {
            _ if file.is_rejects() => Some(Layout::new(InputFormat::Json).into()),
            _ if work.entry.length == 0 && content.hole == 0 => None,
            // A file that a rotation took out of the inputs keeps the folders that it had there.
            Some(layout) if layout.folder_levels != framer.folder_levels && !work.entry.rotated => {
                Some(Layout { folder_levels: framer.folder_levels, ..Layout::clone(layout) }.into())
            }
            saved => saved.clone(),
        };
        let expansion = if content.is_compressed { 4 } else { 1 };
        Ok(FileReading {
            work,
            body: Body::Text((framer, fingerprint).into()),
            uncounted,
            expansion,
            local,
        })
    }

    fn open_parquet(&self, work: &mut FileToRead, content: OpenedInput) -> io::Result<ParquetFile> {
        let footer =
            if self.heads_only { work.file.footer().map_err(io::Error::other)? } else { None };
        let has_pages = footer.is_none();
        let file = match footer.or(work.file.open_local()?.filter(|_| content.is_raw)) {
            Some(file) if self.heads_only => file,
            Some(file) => {
                hash_whole(content.reader, &mut work.entry, &mut io::sink()).map(|()| file)?
            }
            None => {
                let mut copy = tempfile::tempfile()?;
                hash_whole(content.reader, &mut work.entry, &mut copy).map(|()| copy)?
            }
        };
        let parquet = ParquetFile::open(file, work.file.name.clone(), work.file.folder_levels());
        let mut parquet = parquet.map_err(|error: Error| {
            // Its footer is written last.
            let may_grow =
                work.file.stamp.age() < Duration::from_secs(3600) && !work.file.is_remote();
            io::Error::new(
                if may_grow { ErrorKind::UnexpectedEof } else { ErrorKind::Other },
                error,
            )
        })?;
        parquet.choose_types(has_pages, &self.shared.options).map_err(io::Error::other)?;
        Ok(parquet)
    }
}
