//! The compression schemes of TIFF, each as a reader that can pause between bands.

use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::sync::Arc;

use fax::decoder::{DecodeStatus, Group3Decoder, Group4Decoder};
use tiff::decoder::IfdDecoder;
use tiff::tags::Tag;
use weezl::{BitOrder, LzwStatus};

use super::page::{Page, unusual};
use crate::convert::decode::raster::DEFLATE_RATIO;
use crate::convert::decode::{Decoded, Input, jpeg};

/// The decompressed rows of a strip or tile.
pub(super) type ChunkReader = Box<dyn Read + Send>;

/// The offset and length of a chunk that a sparse file leaves out because it is all zero.
pub(super) const SPARSE: (u64, u64) = (0, 0);

#[derive(PartialEq)]
pub(super) enum Compression {
    None,
    Fax3,
    Fax4,
    Lzw,
    /// With the tables that all chunks share, as a JPEG stream without a picture.
    Jpeg {
        tables: Vec<u8>,
    },
    Deflate,
    PackBits,
    Zstd,
}

impl Compression {
    pub(super) fn new(code: usize, tags: &mut IfdDecoder) -> Decoded<Self> {
        Ok(match code {
            1 => Self::None,
            // Bit 0 of the options asks for two-dimensional coding.
            3 if tags.find_tag_unsigned::<u32>(Tag::from_u16_exhaustive(292))?.unwrap_or(0) & 1 == 0 => {
                Self::Fax3
            }
            4 => Self::Fax4,
            5 => Self::Lzw,
            7 => Self::Jpeg {
                tables: tags
                    .find_tag(Tag::JPEGTables)?
                    .map_or(Ok(Vec::new()), |tables| tables.into_u8_vec())?,
            },
            8 | 32946 => Self::Deflate,
            32773 => Self::PackBits,
            50000 => Self::Zstd,
            _ => return Err(unusual(format!("the codec with number {code}"))),
        })
    }

    /// The most bytes that one compressed byte can stand for.
    pub(super) fn max_ratio(&self) -> f64 {
        match self {
            Self::None => 1.0,
            Self::PackBits => 64.0,
            Self::Deflate => DEFLATE_RATIO,
            Self::Lzw => 4096.0,
            Self::Jpeg { .. } => 4.0 * jpeg::DENSITY,
            Self::Fax3 | Self::Fax4 | Self::Zstd => 65536.0,
        }
    }
}

/// The compressed bytes of a chunk.
struct Stored {
    file: Arc<Input>,
    offset: u64,
    left: u64,
    reversed_bits: bool,
}

impl Read for Stored {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.left.min(buffer.len() as u64);
        let buffer = &mut buffer[..len as usize];
        self.file.read_exact_at(buffer, self.offset)?;
        if self.reversed_bits {
            buffer.iter_mut().for_each(|byte| *byte = byte.reverse_bits());
        }
        (self.offset, self.left) = (self.offset + len, self.left - len);
        Ok(buffer.len())
    }
}

/// Starts reading one chunk.
pub(super) fn open(
    file: &Arc<Input>,
    page: &Page,
    plane: usize,
    row: usize,
    column: usize,
) -> Decoded<ChunkReader> {
    let (offset, len) = page.chunks[plane * page.chunks.len() / page.planes + row * page.columns() + column];
    if (offset, len) == SPARSE {
        return Ok(Box::new(io::repeat(0)));
    }
    let stored = Stored { file: Arc::clone(file), offset, left: len, reversed_bits: page.reversed_bits };
    let mut stored = BufReader::with_capacity(len.min(64 << 10) as usize, stored);
    Ok(match &page.compression {
        Compression::None => Box::new(stored.into_inner()),
        Compression::Deflate => Box::new(flate2::bufread::ZlibDecoder::new(stored)),
        Compression::Zstd => Box::new(ruzstd::decoding::StreamingDecoder::new(stored)?),
        Compression::Lzw => {
            // The first programs to write LZW packed its codes from the other end, which shows in the first.
            let configuration = match stored.fill_buf()? {
                [0, second, ..] if second & 1 == 1 => weezl::decode::Configuration::new(BitOrder::Lsb, 8),
                _ => weezl::decode::Configuration::with_tiff_size_switch(BitOrder::Msb, 8),
            };
            Box::new(Lzw { stored, decoder: configuration.with_yield_on_full_buffer(true).build() })
        }
        Compression::PackBits => Box::new(Pieces::new(move |run| packbits_run(&mut stored, run))),
        Compression::Fax3 | Compression::Fax4 => fax_rows(stored, page)?,
        Compression::Jpeg { tables } => Box::new(Cursor::new(jpeg_rows(stored, tables, page)?)),
    })
}

/// Reads just past a chunk's last row, where a stream's checksum is compared if it has one.
pub(super) fn close(reader: &mut ChunkReader) -> io::Result<()> {
    match reader.read(&mut [0]) {
        // This is how flate2 reports a wrong checksum; any other codec may just have run out.
        Err(error) if error.kind() == io::ErrorKind::InvalidInput => Err(error),
        _ => Ok(()),
    }
}

struct Lzw {
    stored: BufReader<Stored>,
    decoder: weezl::decode::Decoder,
}

impl Read for Lzw {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let progress = self.decoder.decode_bytes(self.stored.fill_buf()?, buffer);
            self.stored.consume(progress.consumed_in);
            let status = progress.status.map_err(io::Error::other)?;
            if progress.consumed_out > 0 || progress.consumed_in == 0 || matches!(status, LzwStatus::Done) {
                return Ok(progress.consumed_out);
            }
        }
    }
}

/// Reads the pieces that a function puts into an empty vector, one after another.
struct Pieces<F> {
    next: F,
    piece: Cursor<Vec<u8>>,
}

impl<F: FnMut(&mut Vec<u8>) -> io::Result<()>> Pieces<F> {
    fn new(next: F) -> Self {
        Self { next, piece: Cursor::default() }
    }
}

impl<F: FnMut(&mut Vec<u8>) -> io::Result<()>> Read for Pieces<F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.piece.fill_buf()?.is_empty() {
            self.piece.set_position(0);
            self.piece.get_mut().clear();
            (self.next)(self.piece.get_mut())?;
        }
        self.piece.read(buffer)
    }
}

fn packbits_run(stored: &mut impl Read, run: &mut Vec<u8>) -> io::Result<()> {
    let mut byte = [0];
    stored.read_exact(&mut byte)?;
    match usize::from(byte[0]) {
        code @ ..128 => {
            run.resize(code + 1, 0);
            stored.read_exact(run)
        }
        128 => Ok(()),
        code => stored.read_exact(&mut byte).map(|()| run.resize(257 - code, byte[0])),
    }
}

/// Rows of one bit a pixel, from the places at which a fax's lines change colour.
fn fax_rows(stored: BufReader<Stored>, page: &Page) -> Decoded<ChunkReader> {
    fn draw(changes: &[u16], width: u16, row: &mut Vec<u8>) {
        row.resize(usize::from(width).div_ceil(8), 0);
        for run in changes.chunks(2) {
            for x in run[0]..run.get(1).map_or(width, |&end| end.min(width)) {
                row[usize::from(x / 8)] |= 0x80 >> (x % 8);
            }
        }
    }
    let damaged = || io::Error::other("its fax codes are damaged");
    let width = u16::try_from(page.chunk_width).map_err(|_| unusual("fax lines of over 65535 pixels"))?;
    if page.stored_row_len() != page.chunk_width.div_ceil(8) {
        return Err(unusual("fax codes for more than one bit a pixel"));
    }
    if page.compression == Compression::Fax4 {
        let mut decoder = Group4Decoder::new(stored.bytes().chain([Ok(0), Ok(0)]), width)?;
        return Ok(Box::new(Pieces::new(move |row| {
            let complete = matches!(decoder.advance(), Ok(DecodeStatus::Incomplete));
            complete.then(|| draw(decoder.transition(), width, row)).ok_or_else(damaged)
        })));
    }
    // The decoder expects an end-of-line code after the last line, which TIFF leaves out.
    let mut decoder =
        Group3Decoder::new(stored.bytes().chain([0, 0, 1, 0xff, 0xff].map(Ok))).map_err(|_| damaged())?;
    Ok(Box::new(Pieces::new(move |row| {
        let complete = decoder.advance().is_ok() && decoder.transitions().last() == Some(&width);
        complete.then(|| draw(decoder.transitions(), width, row)).ok_or_else(damaged)
    })))
}

fn jpeg_rows(mut stored: BufReader<Stored>, tables: &[u8], page: &Page) -> Decoded<Vec<u8>> {
    // The tables lose their end marker, and the picture its start marker.
    let mut bytes = tables[..tables.len().saturating_sub(2)].to_vec();
    if !bytes.is_empty() {
        stored.read_exact(&mut [0; 2])?;
    }
    stored.read_to_end(&mut bytes)?;
    let rows = jpeg::chunk(bytes, page.chunk_height.next_multiple_of(16), page.chunk_width, page.ycbcr)?;
    if let Some((rows, _)) =
        rows.filter(|&(_, channels)| channels * page.chunk_width == page.stored_row_len())
    {
        return Ok(rows);
    }
    Err(unusual("JPEG data of another size or depth than its tags say"))
}
