//! From the bytes of a file or a pipe to its text: decompression and encodings.

use std::io::{self, BufRead, BufReader, Cursor, ErrorKind, Read};
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::time::Duration;

use encoding_rs::{DecoderResult, Encoding, UTF_8};

use super::compression::{Codec, uncompressed_name};
use crate::decode::{InputFormat, InputOptions};

pub(super) type Reader = Box<dyn Read + Send>;

const PIECE_BYTES: usize = 256 << 10;

/// What a file holds, ready to read.
pub(super) struct OpenedInput {
    pub reader: Reader,
    pub is_compressed: bool,
    /// Whether these are the file's own bytes.
    pub is_raw: bool,
    pub is_parquet: bool,
    /// The zero bytes before the text. A writer leaves them if it goes on at its old place in a log
    /// that was emptied, as by logrotate's `copytruncate`.
    pub hole: u64,
}

/// The format that the user gave, or that a name's suffix shows.
pub(super) fn format_of(name: &str, options: &InputOptions) -> Option<InputFormat> {
    let name = name.to_lowercase();
    let name = uncompressed_name(&name);
    let has_fields = options.delimiter.is_some()
        || options.schema.as_ref().is_some_and(|columns| columns.contains(','));
    options.input_format.or(match name.rsplit_once('.').map(|(_, suffix)| suffix) {
        Some("csv" | "tsv") => Some(InputFormat::Csv),
        Some("json" | "jsonl" | "ndjson") => Some(InputFormat::Json),
        Some("txt" | "text") if !has_fields => Some(InputFormat::Text),
        Some("parquet") => Some(InputFormat::Parquet),
        _ => None,
    })
}

/// The first bytes of a reader, and a reader of all of it.
fn peek(mut reader: Reader, count: u64) -> io::Result<(Vec<u8>, Reader)> {
    let mut first = vec![0; count as usize];
    let mut filled = 0;
    // No signature has a line end so early, and a pipe may have nothing more for a long time.
    while filled < 4 && !first[..filled].contains(&b'\n') {
        match reader.read(&mut first[filled..])? {
            0 => break,
            read => filled += read,
        }
    }
    first.truncate(filled);
    Ok((first.clone(), Box::new(Cursor::new(first).chain(reader))))
}

/// How many zero bytes a reader starts with, and a reader of what follows them.
fn skip_zeros(reader: Reader) -> io::Result<(u64, Reader)> {
    let (mut reader, mut count) = (BufReader::with_capacity(PIECE_BYTES, reader), 0);
    loop {
        let zeros = reader.fill_buf()?.iter().take_while(|&&byte| byte == 0).count();
        if zeros == 0 {
            return Ok((count, Box::new(reader)));
        }
        reader.consume(zeros);
        count += zeros as u64;
    }
}

impl OpenedInput {
    /// Looks at the first bytes for a compression's signature and a byte order mark.
    pub fn open(raw: Reader, encoding: Option<&'static Encoding>) -> io::Result<Self> {
        let (mut first, mut reader) = peek(raw, 8)?;
        let mut hole = 0;
        if first.starts_with(&[0; 4]) {
            (hole, reader) = skip_zeros(reader)?;
            (first, reader) = peek(reader, 8)?;
        }
        let compression = Codec::of(&first);
        if let Some(compression) = compression {
            (first, reader) = peek(compression.decompress(reader)?, 8)?;
        }
        let is_compressed = compression.is_some();
        let is_parquet = matches!(first[..], [b'P', b'A', b'R', b'1', 0x15, ..]);
        let encoding = Encoding::for_bom(&first).map(|(marked, _)| marked).or(encoding);
        let encoding = encoding.filter(|&encoding| encoding != UTF_8 && !is_parquet);
        if let Some(encoding) = encoding {
            let (decoder, input) = (encoding.new_decoder(), BufReader::new(reader));
            reader = Box::new(Transcoder { decoder, input, text: Cursor::default() });
        }
        let is_raw = !is_compressed && encoding.is_none() && hole == 0;
        Ok(Self { reader, is_compressed, is_raw, is_parquet, hole })
    }
}

/// Gives UTF-8. What cannot be decoded becomes a byte that UTF-8 never has, so that its row is
/// refused; the library's own reader would put a replacement character there without a word.
struct Transcoder {
    decoder: encoding_rs::Decoder,
    input: BufReader<Reader>,
    text: Cursor<Vec<u8>>,
}

impl Read for Transcoder {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.text.fill_buf()?.is_empty() {
            let input = self.input.fill_buf()?;
            let is_last = input.is_empty();
            let mut text = vec![0; input.len() * 3 + 32];
            let (result, read, written) =
                self.decoder.decode_to_utf8_without_replacement(input, &mut text, is_last);
            text.truncate(written);
            text.extend(matches!(result, DecoderResult::Malformed(..)).then_some(0xff));
            self.input.consume(read);
            self.text = Cursor::new(text);
            if is_last {
                // A finished decoder may not be used again.
                self.decoder = self.decoder.encoding().new_decoder_without_bom_handling();
                break;
            }
        }
        self.text.read(buffer)
    }
}

/// Reads on a thread of its own, a little ahead of its user.
pub(super) struct Ahead {
    pieces: Receiver<io::Result<Vec<u8>>>,
    piece: Cursor<Vec<u8>>,
    /// How long a read waits before it fails with [`ErrorKind::WouldBlock`].
    patience: Duration,
    has_ended: bool,
}

impl Ahead {
    pub fn new(
        open: impl FnOnce() -> io::Result<Reader> + Send + 'static,
        patience: Duration,
    ) -> Self {
        Self::spawn(patience, move |pump| pump(&mut open()?))
    }

    /// Runs `work`, which hands a reader to the function that it is given.
    pub fn spawn(
        patience: Duration,
        work: impl FnOnce(&dyn Fn(&mut dyn Read) -> io::Result<()>) -> io::Result<()> + Send + 'static,
    ) -> Self {
        let (sender, pieces) = sync_channel(8);
        std::thread::spawn(move || {
            let pump = |reader: &mut dyn Read| {
                let mut buffer = vec![0; PIECE_BYTES];
                loop {
                    let count = match reader.read(&mut buffer) {
                        Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                        read => read?,
                    };
                    // An empty piece marks the end, so that a thread that dies is not taken for it.
                    if sender.send(Ok(buffer[..count].to_vec())).is_err() || count == 0 {
                        return Ok(());
                    }
                }
            };
            // This fails only if nobody reads any more.
            let _ = work(&pump).map_err(|error| sender.send(Err(error)));
        });
        Self { pieces, piece: Cursor::default(), patience, has_ended: false }
    }
}

impl Read for Ahead {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.piece.fill_buf()?.is_empty() && !self.has_ended {
            let piece =
                self.pieces.recv_timeout(self.patience).map_err(|error| match error {
                    RecvTimeoutError::Timeout => ErrorKind::WouldBlock.into(),
                    RecvTimeoutError::Disconnected => io::Error::other("reading has failed"),
                })??;
            self.has_ended = piece.is_empty();
            self.piece = Cursor::new(piece);
        }
        self.piece.read(buffer)
    }
}
