//! The compressions that an input may have.

use std::io::{self, BufRead, BufReader, ErrorKind, Read};

use super::content::Reader;
use crate::Error;

/// The most memory that an xz file may ask for. `xz -9` needs 65 MiB.
const MAX_XZ_BYTES: u64 = 256 << 20;

#[derive(Clone, Copy)]
pub(super) enum Codec {
    Gzip,
    Zstd,
    Bzip2,
    Xz,
    Lz4,
}

/// A name without the suffix of a compression.
pub(super) fn uncompressed_name(name: &str) -> &str {
    let suffixes = [".gz", ".zst", ".zstd", ".bz2", ".xz", ".lz4"];
    suffixes.iter().find_map(|suffix| name.strip_suffix(suffix)).unwrap_or(name)
}

impl Codec {
    /// The compression whose signature these first bytes are.
    pub fn of(first: &[u8]) -> Option<Self> {
        match first {
            [0x1f, 0x8b, ..] => Some(Self::Gzip),
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Self::Zstd),
            [b'B', b'Z', b'h', b'1'..=b'9'] | [b'B', b'Z', b'h', b'1'..=b'9', b'1' | 0x17, ..] => {
                Some(Self::Bzip2)
            }
            [0xfd, b'7', b'z', b'X', ..] => Some(Self::Xz),
            [0x04, 0x22, 0x4d, 0x18, ..] => Some(Self::Lz4),
            _ => None,
        }
    }

    /// Reads all the streams that follow each other in a file.
    pub fn decompress(self, reader: Reader) -> io::Result<Reader> {
        let reader = BufReader::with_capacity(64 << 10, reader);
        Ok(match self {
            Self::Gzip => Box::new(Damage("gzip", flate2::bufread::MultiGzDecoder::new(reader))),
            Self::Zstd => Box::new(Damage("zstd", zstd::Decoder::with_buffer(reader)?)),
            Self::Bzip2 => Box::new(Damage("bzip2", bzip2::bufread::MultiBzDecoder::new(reader))),
            Self::Xz => {
                let stream = liblzma::stream::Stream::new_stream_decoder(
                    MAX_XZ_BYTES,
                    liblzma::stream::CONCATENATED,
                )?;
                Box::new(Damage("xz", liblzma::bufread::XzDecoder::new_stream(reader, stream)))
            }
            Self::Lz4 => {
                let decoder =
                    lz4_flex::frame::FrameDecoder::new(Watched { reader, has_run_out: false });
                Box::new(Damage("lz4", Lz4Frames { decoder, has_ended: false }))
            }
        })
    }
}

/// Tells a decompressor's complaints, which no retry fixes, from those of the disk.
pub(super) struct Damage<R>(pub &'static str, pub R);

impl<R: Read> Read for Damage<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.1.read(buffer).map_err(|error| {
            if error.raw_os_error().is_some() || error.get_ref().is_some_and(|e| e.is::<Error>()) {
                return error;
            }
            let is_short = error.kind() == ErrorKind::UnexpectedEof;
            let state = if is_short { "truncated" } else { "damaged" };
            let ours = Error::bad_input(format!("its {} data is {state}: {error}", self.0));
            io::Error::new(error.kind(), ours.with_help("copy or make the file again"))
        })
    }
}

/// The library's decoder gives no bytes both after each frame and in a file that is cut short.
struct Lz4Frames {
    decoder: lz4_flex::frame::FrameDecoder<Watched>,
    has_ended: bool,
}

/// Notes whether a decoder has asked for more than there is.
struct Watched {
    reader: BufReader<Reader>,
    has_run_out: bool,
}

impl Read for Watched {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.reader.read(buffer)?;
        self.has_run_out |= count == 0 && !buffer.is_empty();
        Ok(count)
    }
}

impl Read for Lz4Frames {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while !self.has_ended && !buffer.is_empty() {
            let count = self.decoder.read(buffer)?;
            if count > 0 {
                return Ok(count);
            }
            if self.decoder.get_ref().has_run_out {
                return Err(ErrorKind::UnexpectedEof.into());
            }
            self.has_ended = self.decoder.get_mut().reader.fill_buf()?.is_empty();
        }
        Ok(0)
    }
}
