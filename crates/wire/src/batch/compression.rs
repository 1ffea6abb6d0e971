//! The four ways in which a batch's records may be compressed.

use std::cell::RefCell;
use std::fmt;
use std::io::{self, BufRead, Read, Write};
use std::str::FromStr;

use zstd::zstd_safe::{DCtx, ResetDirective};

use super::Malformed;

/// How much of its scratch buffer a thread keeps between batches.
const SCRATCH_KEPT: usize = 4 << 20;

/// The start of Java's (xerial) snappy framing. Two version numbers follow, and then length-prefixed blocks.
const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
const XERIAL_HEADER_SIZE: usize = 16;

thread_local! {
    static SCRATCH: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
    static ZSTD: RefCell<DCtx<'static>> = RefCell::new(DCtx::create());
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Codec {
    #[default]
    None = 0,
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

/// Whether a compressed payload is framed in the usual way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Form {
    Usual,
    /// Java can read the payload, but other clients may not.
    Odd,
}

/// How hard to compress. The lz4 encoder has one level only, and snappy has none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Levels {
    /// -1 is the library's default.
    pub gzip: i32,
    pub zstd: i32,
}

impl Levels {
    pub const DEFAULT: Self = Self { gzip: -1, zstd: zstd::DEFAULT_COMPRESSION_LEVEL };
}

impl Codec {
    pub const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    pub(super) fn from_id(id: u16) -> Option<Self> {
        Self::ALL.get(usize::from(id)).copied()
    }

    /// As `compression.type` spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Gzip => "gzip",
            Self::Snappy => "snappy",
            Self::Lz4 => "lz4",
            Self::Zstd => "zstd",
        }
    }

    pub(super) fn compress(self, plain: &[u8], levels: Levels) -> Vec<u8> {
        self.try_compress(plain, levels).expect("compressing in memory succeeds")
    }

    fn try_compress(self, plain: &[u8], levels: Levels) -> io::Result<Vec<u8>> {
        match self {
            Self::None => Ok(plain.to_vec()),
            Self::Gzip => {
                let level = u32::try_from(levels.gzip).map(flate2::Compression::new).unwrap_or_default();
                let mut encoder = flate2::write::GzEncoder::new(Vec::new(), level);
                encoder.write_all(plain)?;
                encoder.finish()
            }
            Self::Snappy => Ok(snap::raw::Encoder::new().compress_vec(plain)?),
            Self::Lz4 => {
                let mut encoder = lz4_flex::frame::FrameEncoder::new(Vec::new());
                encoder.write_all(plain)?;
                Ok(encoder.finish()?)
            }
            Self::Zstd => zstd::bulk::compress(plain, levels.zstd),
        }
    }

    /// Appends the decompressed `payload` to `plain`, which may not grow past `limit`.
    pub(super) fn decompress(
        self,
        payload: &[u8],
        plain: &mut Vec<u8>,
        limit: usize,
    ) -> Result<Form, Malformed> {
        let outcome = match self {
            Self::None => drain(payload, plain, limit),
            Self::Gzip => return gzip_members(payload, plain, limit),
            Self::Snappy if payload.starts_with(XERIAL_MAGIC) => return xerial_blocks(payload, plain, limit),
            Self::Snappy => snappy_block(payload, plain, limit),
            Self::Lz4 => drain(lz4_flex::frame::FrameDecoder::new(payload), plain, limit),
            Self::Zstd => ZSTD.with_borrow_mut(|context| {
                // The previous batch may have left the context in the middle of a frame.
                context.reset(ResetDirective::SessionOnly).expect("a session can always be reset");
                read_all(zstd::Decoder::with_context(payload, context), plain, limit)
            }),
        };
        outcome.map(|()| Form::Usual)
    }

    /// Lends `look` the decompressed `payload`, in a buffer that the thread reuses.
    pub(super) fn inspect<T>(
        self,
        payload: &[u8],
        limit: usize,
        look: impl FnOnce(&[u8], Form) -> T,
    ) -> Result<T, Malformed> {
        if self == Self::None {
            return Ok(look(payload, Form::Usual));
        }
        SCRATCH.with_borrow_mut(|plain| {
            // Reserve it all at once. Untouched pages use no memory, and growing in steps would
            // copy the data.
            if limit > SCRATCH_KEPT {
                plain.reserve_exact(limit + 1024);
            }
            let seen = self.decompress(payload, plain, limit).map(|form| look(plain, form));
            plain.clear();
            plain.shrink_to(SCRATCH_KEPT);
            seen
        })
    }
}

impl fmt::Display for Codec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Codec {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let codec = Self::ALL.into_iter().find(|codec| codec.name() == text);
        codec.ok_or_else(|| format!("'{text}' is not one of none, gzip, snappy, lz4 and zstd"))
    }
}

fn failure(error: impl fmt::Display) -> Malformed {
    Malformed::Compression(error.to_string())
}

fn read_all(decoder: impl Read, plain: &mut Vec<u8>, limit: usize) -> Result<(), Malformed> {
    decoder.take(limit as u64 + 1).read_to_end(plain).map_err(failure)?;
    if plain.len() > limit { Err(Malformed::TooLarge) } else { Ok(()) }
}

/// Like [`read_all`], for a decoder with a buffer of its own: nothing needs zeroing first.
fn drain(mut decoder: impl BufRead, plain: &mut Vec<u8>, limit: usize) -> Result<(), Malformed> {
    loop {
        let block = decoder.fill_buf().map_err(failure)?;
        let size = block.len();
        if size == 0 {
            return Ok(());
        }
        if plain.len() + size > limit {
            return Err(Malformed::TooLarge);
        }
        plain.extend_from_slice(block);
        decoder.consume(size);
    }
}

fn gzip_members(mut rest: &[u8], plain: &mut Vec<u8>, limit: usize) -> Result<Form, Malformed> {
    loop {
        read_all(flate2::bufread::GzDecoder::new(&mut rest), plain, limit)?;
        // Some producers send their whole buffer, including the unused zeros at its end.
        if rest.iter().all(|&byte| byte == 0) {
            return Ok(if rest.is_empty() { Form::Usual } else { Form::Odd });
        }
    }
}

fn xerial_blocks(payload: &[u8], plain: &mut Vec<u8>, limit: usize) -> Result<Form, Malformed> {
    let mut form = Form::Usual;
    let cut_short = || failure("a snappy block is cut short");
    let mut rest = payload.get(XERIAL_HEADER_SIZE..).ok_or_else(cut_short)?;
    while !rest.is_empty() {
        if rest.starts_with(XERIAL_MAGIC) {
            (rest, form) = (rest.get(XERIAL_HEADER_SIZE..).ok_or_else(cut_short)?, Form::Odd);
            continue;
        }
        let (length, blocks) = rest.split_first_chunk().ok_or_else(cut_short)?;
        let block;
        (block, rest) =
            blocks.split_at_checked(u32::from_be_bytes(*length) as usize).ok_or_else(cut_short)?;
        snappy_block(block, plain, limit)?;
    }
    Ok(form)
}

fn snappy_block(block: &[u8], plain: &mut Vec<u8>, limit: usize) -> Result<(), Malformed> {
    let (start, size) = (plain.len(), snap::raw::decompress_len(block).map_err(failure)?);
    // Snappy expands 3 bytes to at most 64, so refuse a larger claim before allocating.
    if size / 22 > block.len() {
        return Err(failure("a snappy block claims an impossible size"));
    }
    if start + size > limit {
        return Err(Malformed::TooLarge);
    }
    plain.resize(start + size, 0);
    snap::raw::Decoder::new().decompress(block, &mut plain[start..]).map(drop).map_err(failure)
}
