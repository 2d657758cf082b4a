//! Standard input, and other pipes.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::datatypes::SchemaRef;

use super::content::{Ahead, OpenedInput, Reader, format_of};
use super::framer::Framer;
use super::raw_chunk::{InputColumns, Part, RawChunk};
use super::sniffer::Sniffer;
use super::{InputFormat, InputOptions, Next, Progress, Source};
use crate::checkpoint::State;
use crate::decode::{BLOCK_BYTES, Block, Buffer};
use crate::{Error, Result};

/// A pause of this length sends on the rows that have come.
const PAUSE: Duration = Duration::from_millis(20);
/// A pipe cannot be read twice, so its types come from this much of it, if that comes at once.
const SAMPLE_BYTES: u64 = 32 << 20;
const SAMPLE_TIME: Duration = Duration::from_millis(500);

/// Standard input, as a stream that cannot be replayed.
pub struct StdinSource {
    name: Arc<str>,
    /// Until the first read.
    unopened: Option<Reader>,
    framer: Option<Framer>,
    sniffer: Sniffer,
    columns: Option<InputColumns>,
    /// Read, but not handed out.
    waiting: VecDeque<RawChunk>,
    has_started: bool,
    bytes_read: u64,
}

impl StdinSource {
    /// Reads nothing until it is opened.
    pub fn new(options: InputOptions) -> Self {
        Self::with_reader("stdin", io::stdin(), options)
    }

    /// Reads something else as if it were standard input. A suffix of `name` shows the format.
    pub(super) fn with_reader(
        name: &str,
        reader: impl Read + Send + 'static,
        options: InputOptions,
    ) -> Self {
        Self {
            name: name.into(),
            unopened: Some(Box::new(reader)),
            framer: None,
            sniffer: Sniffer::new(options.into(), Arc::default()),
            columns: None,
            waiting: VecDeque::new(),
            has_started: false,
            bytes_read: 0,
        }
    }

    fn start_reading(&mut self, raw: Reader) -> Result<()> {
        let options = &self.sniffer.options;
        let (format, encoding) = (format_of(&self.name, options), options.encoding);
        let no_parquet = Error::bad_input("Parquet cannot be read from a pipe")
            .with_help("save it to a file, and give that as the input");
        if format == Some(InputFormat::Parquet) {
            return Err(no_parquet);
        }
        let open = move || match OpenedInput::open(raw, encoding)? {
            content if content.is_parquet => Err(io::Error::other(no_parquet)),
            content => Ok(content.reader),
        };
        self.framer =
            Some(Framer::new(Box::new(Ahead::new(open, PAUSE)), self.name.clone(), format));
        Ok(())
    }

    /// Reads one block. Returns whether more may be there at once.
    fn read(&mut self) -> Result<bool> {
        let Some(framer) = &mut self.framer else { return Ok(false) };
        let mut block = Block { buffer: Buffer::recycled(), spans: Vec::new() };
        let cut = framer.cut(&mut block, None, BLOCK_BYTES, &mut self.sniffer)?;
        self.bytes_read += block.buffer.len() as u64;
        if let Some(layout) = framer.layout.clone().filter(|_| block.buffer.len() > 0) {
            self.waiting.push_back(RawChunk::Text(vec![Part { block, layout }]));
        }
        if framer.has_ended {
            self.framer = None;
        }
        Ok(cut.is_some_and(|cut| !cut.is_drained))
    }

    /// Learns the columns from the first rows, if they come by `deadline`.
    fn sample(&mut self, deadline: Instant) -> Result<()> {
        while self.waiting.is_empty() && self.framer.is_some() && Instant::now() < deadline {
            self.read()?;
        }
        let started = Instant::now();
        while !self.waiting.is_empty()
            && self.bytes_read < SAMPLE_BYTES
            && started.elapsed() < SAMPLE_TIME
            && self.read()?
        {}
        if let Some(columns) = &mut self.columns {
            columns.study(self.waiting.make_contiguous())?;
            columns.conclude()?;
            columns.edit().fix();
        }
        Ok(())
    }

    fn columns(&mut self) -> Result<&mut InputColumns> {
        self.columns.as_mut().ok_or_else(|| Error::bad_config("the source has not been opened"))
    }
}

impl Source for StdinSource {
    fn open(&mut self, saved: &State) -> Result<SchemaRef> {
        if let Some(raw) = self.unopened.take() {
            self.start_reading(raw)?;
        }
        if !self.has_started {
            let saved = saved.get(InputColumns::KEY).map(|bytes| &bytes[..]);
            let Sniffer { options, notices, .. } = &self.sniffer;
            self.columns = Some(InputColumns::new(options, saved, notices.clone())?);
            self.sample(Instant::now() + 5 * PAUSE)?;
        }
        Ok(self.columns()?.schema())
    }

    fn poll(&mut self, wait: Duration) -> Result<Next> {
        let deadline = Instant::now() + wait;
        if self.columns()?.table.len() == 0 {
            self.sample(deadline + PAUSE)?;
            if self.columns()?.table.len() > 0 {
                return Ok(Next::Schema(self.columns()?.schema()));
            }
        }
        while self.waiting.is_empty() {
            if self.framer.is_none() {
                return Ok(Next::End);
            }
            self.read()?;
            if self.waiting.is_empty() && self.framer.is_some() && Instant::now() >= deadline {
                return Ok(Next::CaughtUp);
            }
        }
        let Some(mut raw_chunk) = self.waiting.pop_front() else { return Ok(Next::Pending) };
        if self.columns()?.admit(&raw_chunk)? {
            self.waiting.push_front(raw_chunk);
            return Ok(Next::Schema(self.columns()?.schema()));
        }
        self.has_started = true;
        self.sniffer.shape = self.columns()?.shape();
        // It may have been cut before the table was this wide.
        if let Some(rest) = raw_chunk.split_off_excess(self.sniffer.shape) {
            self.waiting.push_front(rest);
        }
        Ok(self.columns()?.shaped_chunk(raw_chunk)?.map_or(Next::Pending, Next::Chunk))
    }

    fn position(&mut self) -> Result<State> {
        Ok(State::from([(InputColumns::KEY.into(), self.columns()?.table.save())]))
    }

    fn is_replayable(&self) -> bool {
        false
    }

    fn metadata_columns(&self) -> Vec<String> {
        self.columns.iter().flat_map(InputColumns::metadata).collect()
    }

    fn describe(&self) -> Vec<String> {
        self.columns.iter().flat_map(InputColumns::describe).collect()
    }

    fn progress(&self) -> Progress {
        let inputs = vec![self.name.to_string()];
        Progress { bytes_read: self.bytes_read, inputs, ..Progress::default() }
    }
}
