//! Files in progress.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use parking_lot::Mutex;

use super::in_order::InOrder;
use super::plan::Plan;
use super::run::PartitionRows;
use crate::Result;
use crate::clock::{Clock, Micros};
use crate::format::{Assembler, EncodedBlock};
use crate::memory::{Gauge, Reservation, Spill};
use crate::partition::Directory;
use crate::sink::place::JobPaths;
use crate::sink::staged::{Bucket, Content, PartNames, StagedFile};
use crate::sink::{FileSink, SinkStats};
use crate::store::{Upload, UploadBudget, join};

/// Rolled row parts wait on local disk until a checkpoint, so this many bytes of them ask for one.
const MAX_ROLLED_BYTES: u64 = 1 << 30;

/// Footers may take this much however little memory there is, or parts would be tiny.
const MIN_FOOTER_BYTES: usize = 16 << 20;

/// What all files of one attempt share.
#[derive(Debug)]
pub(in crate::sink) struct Staging {
    place: JobPaths,
    names: PartNames,
    uploads: Arc<UploadBudget>,
    rolled_bytes: AtomicU64,
    /// What the open files hold for their footers, which only a checkpoint frees.
    footers: Gauge,
    rows: AtomicU64,
    pub clock: Arc<dyn Clock>,
    stats: Arc<SinkStats>,
    pub memory: usize,
    pub max_partitions: usize,
    pub roll_size: u64,
    pub threads: usize,
    pub tries: u32,
}

impl Staging {
    pub fn new(sink: &FileSink, place: JobPaths, epoch: u64) -> Arc<Self> {
        let (options, memory) = (&sink.options, sink.options.memory as usize);
        Arc::new(Self {
            names: PartNames::new(epoch, sink.clock.now()),
            uploads: Arc::new(UploadBudget::new(memory / 8, memory / 4)),
            rolled_bytes: AtomicU64::new(0),
            footers: Gauge::default(),
            rows: AtomicU64::new(0),
            clock: sink.clock.clone(),
            stats: sink.stats.clone(),
            memory,
            max_partitions: options.max_partitions,
            roll_size: if place.file.is_some() { u64::MAX } else { options.roll_size },
            threads: options.threads(),
            tries: place.output.tries(options.tolerable_checkpoint_failures),
            place,
        })
    }

    /// Counts rows that a writer has taken.
    pub fn count(&self, rows: usize) {
        for counter in [&self.rows, &self.stats.rows_written] {
            counter.fetch_add(rows as u64, Ordering::Relaxed);
        }
    }

    /// Whether this attempt has taken any rows.
    pub fn has_rows(&self) -> bool {
        self.rows.load(Ordering::Relaxed) > 0
    }

    /// A spill file on the output's disk if that is local, because `/tmp` is often memory.
    pub fn spill(&self) -> Arc<Spill> {
        let local = self.place.output.local_path().map(|root| root.join(self.place.staging("")));
        Arc::new(Spill::new(local.unwrap_or_else(std::env::temp_dir)))
    }

    /// Makes the names of closed staged files durable.
    pub async fn sync(&self, files: &[StagedFile]) -> Result<()> {
        self.rolled_bytes.store(0, Ordering::Relaxed);
        if files.is_empty() {
            Ok(())
        } else {
            self.place.output.sync(&self.place.staging("")).await
        }
    }

    /// The `<uid>-<n>` of a part's name.
    pub fn fresh_id(&self) -> String {
        self.names.next().1
    }

    /// Starts an empty file. `target` makes its finished name out of its `<uid>-<n>`.
    pub fn create(
        &self,
        spill: &Arc<Spill>,
        content: Content,
        target: impl FnOnce(&str) -> String,
    ) -> OpenPart {
        let ((staged, id), now) = (self.names.next(), self.clock.now());
        let (store, name) = (self.place.output.clone(), self.place.staging(&staged));
        let file = StagedFile {
            staged,
            target: target(&id),
            content,
            rows: 0,
            bytes: 0,
            first_row_at: now,
            last_row_at: now,
            bucket: None,
            offset: None,
        };
        let upload = Upload::new(store, name, self.uploads.clone(), spill.clone());
        OpenPart { file, upload, assembler: None }
    }

    /// Starts a file of the plan's format in a directory.
    pub fn part(&self, plan: &Plan, spill: &Arc<Spill>, directory: &str) -> Result<OpenPart> {
        let (assembler, header) = plan.format.create()?;
        let mut part = self.create(spill, plan.content(header.len() as u64), |id| {
            let name = || join(directory, &format!("{}-{id}{}", plan.prefix, plan.suffix));
            self.place.file.clone().unwrap_or_else(name)
        });
        part.start((assembler, header)).map(|()| part)
    }

    pub fn rejects(&self, spill: &Arc<Spill>) -> OpenPart {
        self.create(spill, Content::Rejects, |id| {
            self.place.rejected(&format!("part-{id}.rejected"))
        })
    }
}

/// A file that rows can still be added to.
pub(in crate::sink) struct OpenPart {
    pub file: StagedFile,
    upload: Upload,
    assembler: Option<Assembler>,
}

impl std::fmt::Debug for OpenPart {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.file.fmt(f)
    }
}

impl OpenPart {
    /// Begins the file in a format, with what [`Format::create`](crate::format::Format::create) gave.
    pub fn start(&mut self, (assembler, header): (Assembler, Bytes)) -> Result<()> {
        self.assembler = Some(assembler);
        self.write(header, 0)
    }

    /// Appends bytes that are already in the file's format.
    pub fn write(&mut self, bytes: Bytes, rows: u64) -> Result<()> {
        self.file.rows += rows;
        self.file.bytes += bytes.len() as u64;
        if bytes.is_empty() { Ok(()) } else { self.upload.write(bytes) }
    }

    pub fn append(&mut self, block: EncodedBlock) -> Result<()> {
        let rows = block.rows() as u64;
        let bytes = self.assembler.as_mut().map(|assembler| assembler.append(block));
        self.write(bytes.transpose()?.unwrap_or_default(), rows)
    }

    /// Writes the format's footer.
    pub fn seal(&mut self) -> Result<()> {
        let footer = self.assembler.take().map(Assembler::finish);
        self.write(footer.transpose()?.unwrap_or_default(), 0)
    }

    /// Makes a sealed file's content durable. It is then pending.
    pub async fn finish(self, tries: u32) -> Result<StagedFile> {
        self.upload.finish(tries).await.map(|()| self.file)
    }
}

/// The files of one directory between two barriers.
#[derive(Debug)]
pub(super) struct PartitionFiles {
    staging: Arc<Staging>,
    plan: Arc<Plan>,
    spill: Arc<Spill>,
    directory: Directory,
    files: Mutex<Files>,
}

struct Files {
    order: InOrder<(Vec<EncodedBlock>, Micros)>,
    /// When the first row that is in no file yet arrived, at the earliest.
    next_row_at: Micros,
    open: Option<OpenPart>,
    sealed: Vec<OpenPart>,
    blocks: usize,
    /// Only held, so that it counts.
    footer_share: Option<Reservation>,
}

impl std::fmt::Debug for Files {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.open.fmt(f)
    }
}

impl PartitionFiles {
    pub fn new(
        staging: &Arc<Staging>,
        plan: &Arc<Plan>,
        spill: &Arc<Spill>,
        directory: &Directory,
        first_row_at: Micros,
    ) -> Arc<Self> {
        let files = Files {
            order: InOrder::default(),
            next_row_at: first_row_at,
            open: None,
            sealed: Vec::new(),
            blocks: 0,
            footer_share: None,
        };
        Arc::new(Self {
            staging: staging.clone(),
            plan: plan.clone(),
            spill: spill.clone(),
            directory: directory.clone(),
            files: Mutex::new(files),
        })
    }

    /// Encodes the `number`th lot of rows, and appends all that is next in order.
    /// Returns whether a checkpoint is due.
    pub fn write(&self, number: u64, rows: PartitionRows, last_row_at: Micros) -> Result<bool> {
        let roll_size = self.staging.roll_size;
        let blocks = self.plan.format.encode(&rows, roll_size)?;
        drop(rows);
        let (mut files, footers) = (self.files.lock(), &self.staging.footers);
        files.blocks += 1;
        files.footer_share = Some(footers.add(self.plan.format.footer_bytes(files.blocks)));
        files.order.push(number, (blocks, last_row_at));
        while let Some((blocks, last_row_at)) = files.order.pop() {
            blocks.into_iter().try_for_each(|block| self.append(&mut files, block, last_row_at))?;
        }
        Ok(match self.plan.format.is_row() {
            true => self.staging.rolled_bytes.load(Ordering::Relaxed) >= MAX_ROLLED_BYTES,
            false => {
                // A single file's staged files would have to be merged, which takes more memory still.
                let most = (self.staging.memory / 4).max(MIN_FOOTER_BYTES);
                files.open.as_ref().is_some_and(|part| part.file.bytes >= roll_size)
                    || (footers.get() > most && self.staging.place.file.is_none())
            }
        })
    }

    fn append(&self, files: &mut Files, block: EncodedBlock, last_row_at: Micros) -> Result<()> {
        let (roll_size, mut next) = (self.staging.roll_size, Some(block));
        while let Some(mut block) = next {
            let mut part = files.open.take().map_or_else(|| self.create(files.next_row_at), Ok)?;
            next = block.split_off(roll_size.saturating_sub(part.file.bytes));
            part.append(block)?;
            (part.file.last_row_at, files.next_row_at) = (last_row_at, last_row_at);
            // A bulk part closes at a barrier and nowhere else.
            if self.plan.format.is_row() && part.file.bytes >= roll_size {
                part.seal()?;
                self.staging.rolled_bytes.fetch_add(part.file.bytes, Ordering::Relaxed);
                files.sealed.push(part);
            } else {
                files.open = Some(part);
            }
        }
        Ok(())
    }

    fn create(&self, first_row_at: Micros) -> Result<OpenPart> {
        let mut part = self.staging.part(&self.plan, &self.spill, &self.directory.path)?;
        part.file.first_row_at = first_row_at;
        part.file.bucket = self.directory.time.and_then(|time| {
            Some(Bucket { end: self.plan.router.bucket_end(time.at)?, is_arrival: time.is_arrival })
        });
        Ok(part)
    }

    /// Seals the open file, and gives up all files in order.
    pub fn close(&self) -> Result<Vec<OpenPart>> {
        let mut files = self.files.lock();
        if let Some(mut part) = files.open.take() {
            part.seal()?;
            files.sealed.push(part);
        }
        Ok(std::mem::take(&mut files.sealed))
    }
}
