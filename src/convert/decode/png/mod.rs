//! PNG: its chunks, and the rows of its image data, whole or in bands.
//!
//! Plain files are inflated and unfiltered here, which is much faster than the `png` crate.
//! That crate reads the interlaced ones.

mod unfilter;

use std::io::{self, BufRead, Read, Seek};

use sirocco::Format;
use sirocco::inflate::{self, MIN_BUFFER_LEN};

use self::unfilter::Unfilter;
use super::input::read_vec;
use super::raster::{Colour, DEFLATE_RATIO, reserved, swap_bytes, unpack_bits, zeroed};
use super::{Codec, Decoded, Input, Opened, Orientation, Raster, TRUNCATED};
use crate::DType;

const SIGNATURE: [u8; 8] = *b"\x89PNG\r\n\x1a\n";
/// The most bytes that are inflated at a time: enough for speed, and few enough to stay in the cache.
const WINDOW_LEN: usize = 256 << 10;
/// Longer chunks of metadata are not searched for an orientation.
const MAX_METADATA: u32 = 1 << 20;

/// The chunks before the image data that we need.
#[derive(Default)]
struct Preamble {
    header: Vec<u8>,
    palette: Vec<u8>,
    alphas: Vec<u8>,
    exif: Option<Vec<u8>>,
    xmp: Option<Vec<u8>>,
    animated: bool,
    /// The length of the first chunk of image data, at whose content the input stands.
    data_len: u32,
}

fn word(input: &mut Input) -> io::Result<[u8; 4]> {
    let mut word = [0; 4];
    input.read_exact(&mut word).map(|()| word)
}

fn checksum_for(kind: &[u8; 4]) -> crc32fast::Hasher {
    let mut checksum = crc32fast::Hasher::new();
    checksum.update(kind);
    checksum
}

/// Reads the checksum that ends a chunk.
fn verify(input: &mut Input, checksum: crc32fast::Hasher) -> Decoded<()> {
    if word(input)? == checksum.finalize().to_be_bytes() {
        Ok(())
    } else {
        Err(damaged("a checksum is wrong"))
    }
}

fn damaged(detail: impl std::fmt::Display) -> super::Problem {
    format!("the PNG is damaged: {detail}").into()
}

impl Preamble {
    fn read(input: &mut Input) -> Decoded<Self> {
        if [word(input)?, word(input)?].as_flattened() != SIGNATURE {
            return Err(damaged("its signature is wrong"));
        }
        let mut preamble = Self::default();
        loop {
            let (len, kind) = (u32::from_be_bytes(word(input)?), word(input)?);
            match &kind {
                b"IDAT" => {
                    return Ok(Self { data_len: len, ..preamble });
                }
                b"IEND" => return Err(damaged("it has no image data")),
                b"IHDR" | b"PLTE" | b"tRNS" | b"acTL" | b"eXIf" | b"iTXt" if len <= MAX_METADATA => {
                    let content = read_vec(&mut *input, len.into())?;
                    let mut checksum = checksum_for(&kind);
                    checksum.update(&content);
                    verify(input, checksum)?;
                    match &kind {
                        b"IHDR" => preamble.header = content,
                        b"PLTE" => preamble.palette = content,
                        b"tRNS" => preamble.alphas = content,
                        b"acTL" => preamble.animated = !content.starts_with(&1u32.to_be_bytes()),
                        b"eXIf" => preamble.exif = Some(content),
                        _ if content.starts_with(b"XML:com.adobe.xmp\0") => preamble.xmp = Some(content),
                        _ => {}
                    }
                }
                _ => input.seek_relative(i64::from(len) + 4)?,
            }
        }
    }
}

struct Png {
    input: Input,
    raster: Raster,
    bits: u8,
    interlaced: bool,
    /// What is left of the current chunk of image data, and the checksum of what has been read of it.
    chunk_left: usize,
    checksum: crc32fast::Hasher,
    rows_given: usize,
    /// Made when the first row is wanted, since a probe never wants one.
    stream: Option<Box<Stream>>,
}

/// The state of decompression.
struct Stream {
    inflater: inflate::Decoder,
    window: Vec<u8>,
    unfilter: Unfilter,
    /// Rows that were unfiltered beyond the last band.
    ahead: Vec<u8>,
    ended: bool,
}

/// Opens a PNG, or gives `None` for an animated one, which is read as a video.
pub(super) fn open(mut input: Input) -> Decoded<Option<Opened>> {
    let preamble = Preamble::read(&mut input)?;
    if preamble.animated {
        return Ok(None);
    }
    let [w0, w1, w2, w3, h0, h1, h2, h3, bits, colour_type, 0, 0, interlace @ (0 | 1)] = preamble.header[..]
    else {
        return Err(damaged("its header is invalid"));
    };
    let (channels, colour) = match (colour_type, bits) {
        (0, 1 | 2 | 4) => (1, Colour::Shallow { bits }),
        (0, 8 | 16) => (1, Colour::Direct),
        (2, 8 | 16) => (3, Colour::Direct),
        (3, 1 | 2 | 4 | 8) if !preamble.palette.is_empty() => {
            (1, Colour::palette(&preamble.palette, &preamble.alphas))
        }
        (4, 8 | 16) => (2, Colour::Direct),
        (6, 8 | 16) => (4, Colour::Direct),
        _ => return Err(damaged("its colour type, depth or palette is invalid")),
    };
    let [height, width] = [[h0, h1, h2, h3], [w0, w1, w2, w3]].map(|side| u32::from_be_bytes(side) as usize);
    let raster =
        Raster::new(height, width, channels, if bits == 16 { DType::U16 } else { DType::U8 }, colour)?
            .fitting(input.len(), DEFLATE_RATIO * 8.0 / (channels as f64 * f64::from(bits)))?;
    let png = Png {
        input,
        raster: raster.clone(),
        bits,
        interlaced: interlace == 1,
        chunk_left: preamble.data_len as usize,
        checksum: checksum_for(b"IDAT"),
        rows_given: 0,
        stream: None,
    };
    let orientation = Orientation::from_metadata(preamble.exif.as_deref(), preamble.xmp.as_deref());
    Ok(Some(Opened { orientation, ..Opened::still(png, raster) }))
}

impl Png {
    fn packed_row_len(&self) -> usize {
        (self.raster.width * self.raster.channels * usize::from(self.bits)).div_ceil(8)
    }

    fn start(&self) -> Box<Stream> {
        let (height, row_len) = (self.raster.height, self.packed_row_len());
        let pixel_len = self.raster.channels * self.raster.dtype.size();
        Box::new(Stream {
            inflater: inflate::Decoder::new(Format::Zlib),
            window: vec![0; (height * (row_len + 1) + 1024).clamp(MIN_BUFFER_LEN, WINDOW_LEN)],
            unfilter: Unfilter::new(height, row_len, pixel_len),
            ahead: Vec::new(),
            ended: false,
        })
    }

    /// Inflates some more image data, and appends the rows that it completes.
    fn advance(&mut self, stream: &mut Stream, rows: &mut Vec<u8>) -> Decoded<()> {
        while self.chunk_left == 0 {
            verify(&mut self.input, std::mem::replace(&mut self.checksum, checksum_for(b"IDAT")))?;
            self.chunk_left = u32::from_be_bytes(word(&mut self.input)?) as usize;
            if &word(&mut self.input)? != b"IDAT" {
                // Some programs never end the stream, which does no harm if all rows are there.
                stream.ended = true;
                return Ok(());
            }
        }
        let buffered = self.input.fill_buf()?;
        if buffered.is_empty() {
            return Err(TRUNCATED.into());
        }
        let compressed = &buffered[..buffered.len().min(self.chunk_left)];
        let progress = stream.inflater.decompress(compressed, &mut stream.window, false).map_err(damaged)?;
        let (consumed, full) = (progress.consumed, progress.full);
        stream.ended = progress.done;
        stream.unfilter.push(progress.output, rows).map_err(damaged)?;
        if full {
            stream.inflater.make_room(&mut stream.window);
        }
        self.checksum.update(&compressed[..consumed]);
        self.input.consume(consumed);
        self.chunk_left -= consumed;
        Ok(())
    }

    fn plain_rows(&mut self, count: usize) -> Decoded<Vec<u8>> {
        let mut stream = self.stream.take().unwrap_or_else(|| self.start());
        let len = count * self.packed_row_len();
        let last = self.rows_given + count == self.raster.height;
        let overshoot = if last { 0 } else { WINDOW_LEN + unfilter::ROWS * self.packed_row_len() };
        let mut rows = reserved(len + overshoot)?;
        rows.append(&mut stream.ahead);
        // The last band reads on to the stream's checksum.
        while !stream.ended && (last || rows.len() < len) {
            self.advance(&mut stream, &mut rows)?;
        }
        if rows.len() < len {
            return Err(damaged("its image data ends too soon"));
        }
        stream.ahead = rows.split_off(len);
        self.stream = Some(stream);
        Ok(rows)
    }

    fn interlaced_rows(&mut self) -> Decoded<Vec<u8>> {
        let mut rows = zeroed(self.raster.height * self.packed_row_len())?;
        self.input.rewind()?;
        let mut decoder = png::Decoder::new(&mut self.input);
        decoder.set_ignore_iccp_chunk(true);
        decoder.set_ignore_text_chunk(true);
        decoder.ignore_checksums(false);
        decoder.read_info()?.next_frame(&mut rows)?;
        Ok(rows)
    }

    fn samples(&mut self, count: usize) -> Decoded<Vec<u8>> {
        let mut packed = if self.interlaced { self.interlaced_rows() } else { self.plain_rows(count) }?;
        self.rows_given += count;
        if self.bits >= 8 {
            swap_bytes(&mut packed, self.raster.dtype.size());
            return Ok(packed);
        }
        let mut samples = zeroed(count * self.raster.width)?;
        for (row, samples) in
            packed.chunks_exact(self.packed_row_len()).zip(samples.chunks_exact_mut(self.raster.width))
        {
            unpack_bits(row, self.bits, samples);
        }
        Ok(samples)
    }
}

impl Codec for Png {
    fn picture(&mut self) -> Decoded<Option<Vec<u8>>> {
        (self.rows_given == 0).then(|| self.samples(self.raster.height)).transpose()
    }

    fn band(&mut self, rows: usize, _threads: usize) -> Decoded<Option<Vec<u8>>> {
        (!self.interlaced).then(|| self.samples(rows)).transpose()
    }
}
