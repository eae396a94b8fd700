//! Kafka's four compression formats.

use std::io::{self, Read, Write};

/// How Java frames snappy. Two version numbers follow, then blocks that each have a length.
const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
const XERIAL_HEADER_BYTES: usize = 16;
const LZ4_MAGIC: &[u8] = b"\x04\x22\x4D\x18";
const LZ4_INDEPENDENT_BLOCKS: u8 = 0x20;
/// An inflater keeps no more than this between batches.
const RETAINED_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    None = 0,
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

/// As `compression.gzip.level` and `compression.zstd.level`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CompressionLevels {
    /// -1 is zlib's default.
    pub gzip: i32,
    pub zstd: i32,
}

impl Default for CompressionLevels {
    fn default() -> CompressionLevels {
        CompressionLevels { gzip: -1, zstd: 3 }
    }
}

impl Codec {
    pub const ALL: [Codec; 5] = [Codec::None, Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd];

    pub(super) fn from_id(id: u8) -> Option<Codec> {
        Codec::ALL.get(usize::from(id)).copied()
    }

    /// The value of `compression.type`.
    pub fn name(self) -> &'static str {
        ["none", "gzip", "snappy", "lz4", "zstd"][self as usize]
    }

    pub(super) fn compress(
        self,
        records: &[u8],
        levels: CompressionLevels,
        out: &mut Vec<u8>,
    ) -> io::Result<()> {
        match self {
            Codec::None => out.write_all(records),
            Codec::Gzip => {
                let level = u32::try_from(levels.gzip).map(flate2::Compression::new);
                let mut encoder = flate2::write::GzEncoder::new(out, level.unwrap_or_default());
                encoder.write_all(records)?;
                encoder.try_finish()
            }
            Codec::Snappy => out.write_all(&snap::raw::Encoder::new().compress_vec(records)?),
            Codec::Lz4 => {
                let frame = lz4_flex::frame::FrameInfo::new()
                    .block_size(lz4_flex::frame::BlockSize::Max64KB);
                let mut encoder = lz4_flex::frame::FrameEncoder::with_frame_info(frame, out);
                encoder.write_all(records)?;
                Ok(encoder.try_finish()?)
            }
            Codec::Zstd => out.write_all(&zstd::bulk::compress(records, levels.zstd)?),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum InflateError {
    #[error("the batch names an unknown compression codec")]
    UnknownCodec,
    #[error("the batch decompresses to more than {0} bytes")]
    TooLarge(usize),
    #[error("the batch does not decompress: {0}")]
    Corrupt(#[from] io::Error),
}

/// Decompresses batches, one at a time, into a buffer that it reuses.
pub struct Inflater {
    max_bytes: usize,
    inflated: Vec<u8>,
    zstd: Option<zstd::zstd_safe::DCtx<'static>>,
}

impl Inflater {
    /// Work on a batch stops as soon as it exceeds `max_bytes`.
    pub fn new(max_bytes: usize) -> Inflater {
        Inflater { max_bytes, inflated: Vec::new(), zstd: None }
    }

    /// Gives back the memory that an unusually large batch took.
    pub fn trim(&mut self) {
        if self.inflated.capacity() > RETAINED_BYTES {
            *self = Inflater::new(self.max_bytes);
        }
    }

    pub(super) fn last(&self) -> &[u8] {
        &self.inflated
    }

    pub(super) fn inflate<'a>(
        &'a mut self,
        codec: Codec,
        compressed: &'a [u8],
    ) -> Result<&'a [u8], InflateError> {
        let (out, max_bytes) = (&mut self.inflated, self.max_bytes);
        out.clear();
        match codec {
            Codec::None => return Ok(compressed),
            Codec::Gzip => drain(flate2::bufread::MultiGzDecoder::new(compressed), out, max_bytes)?,
            Codec::Snappy => inflate_snappy(compressed, out, max_bytes)?,
            Codec::Lz4 => inflate_lz4(compressed, out, max_bytes)?,
            Codec::Zstd => {
                // A context that failed is dropped, as it would stay in the middle of its frame.
                let mut context = self.zstd.take().unwrap_or_default();
                drain(zstd::Decoder::with_context(compressed, &mut context), out, max_bytes)?;
                self.zstd = Some(context);
            }
        }
        Ok(out)
    }
}

/// Unlike `read_to_end`, never grows `out` far beyond `max_bytes`.
fn drain(mut decoder: impl Read, out: &mut Vec<u8>, max_bytes: usize) -> Result<(), InflateError> {
    loop {
        let step = out.len().max(64 << 10).min(max_bytes.saturating_add(1) - out.len());
        out.reserve_exact(step);
        let count = decoder.by_ref().take(step as u64).read_to_end(out)?;
        if out.len() > max_bytes {
            return Err(InflateError::TooLarge(max_bytes));
        }
        if count < step {
            return Ok(());
        }
    }
}

fn inflate_lz4(frame: &[u8], out: &mut Vec<u8>, max_bytes: usize) -> Result<(), InflateError> {
    // Java reads one frame of independent blocks, and nothing else.
    let flags = frame.strip_prefix(LZ4_MAGIC).and_then(|rest| rest.first());
    if flags.is_none_or(|flags| flags & LZ4_INDEPENDENT_BLOCKS == 0) {
        return Err(io::Error::other("not an LZ4 frame of independent blocks").into());
    }
    drain(lz4_flex::frame::FrameDecoder::new(frame.chain(PastTheEnd)), out, max_bytes)
}

/// lz4_flex takes the end of its input for the end of the frame. Consumers do not.
struct PastTheEnd;

impl Read for PastTheEnd {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        Err(io::Error::other("the LZ4 frame has no end mark"))
    }
}

fn inflate_snappy(bytes: &[u8], out: &mut Vec<u8>, max_bytes: usize) -> Result<(), InflateError> {
    let mut inflate_block = |block: &[u8]| {
        let start = out.len();
        let end = start + snap::raw::decompress_len(block).map_err(io::Error::from)?;
        if end > max_bytes {
            return Err(InflateError::TooLarge(max_bytes));
        }
        out.resize(end, 0);
        snap::raw::Decoder::new().decompress(block, &mut out[start..]).map_err(io::Error::from)?;
        Ok(())
    };
    if !bytes.starts_with(XERIAL_MAGIC) {
        return inflate_block(bytes);
    }
    let cut_short = || io::Error::from(io::ErrorKind::UnexpectedEof);
    let mut rest = bytes.get(XERIAL_HEADER_BYTES..).ok_or_else(cut_short)?;
    while !rest.is_empty() {
        let (length, blocks) = rest.split_first_chunk().ok_or_else(cut_short)?;
        rest = blocks;
        let length = u32::from_be_bytes(*length) as usize;
        inflate_block(rest.split_off(..length).ok_or_else(cut_short)?)?;
    }
    Ok(())
}
