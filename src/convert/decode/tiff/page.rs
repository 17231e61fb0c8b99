//! The tags of a TIFF page, and how its stored rows become samples.

use std::io::Seek;

use tiff::decoder::{Decoder, IfdDecoder, Limits};
use tiff::tags::{ByteOrder, Tag};

use super::codecs::{Compression, SPARSE};
use crate::DType;
use crate::convert::decode::raster::{Colour, swap_bytes, unpack_bits};
use crate::convert::decode::{Decoded, Input, Orientation, Problem, Purpose, Raster, TRUNCATED};

const WHITE_IS_ZERO: usize = 0;
const BLACK_IS_ZERO: usize = 1;
const RGB: usize = 2;
const PALETTE: usize = 3;
const CMYK: usize = 5;
const YCBCR: usize = 6;

const UNSPECIFIED_SAMPLE: u16 = 0;
const PREMULTIPLIED_ALPHA: u16 = 1;

/// The most pages in a file, which also ends a loop of them.
const MAX_PAGES: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
enum Predictor {
    None,
    Horizontal,
    Float,
}

/// One picture of a TIFF. A chunk is a strip or a tile.
pub(super) struct Page {
    pub raster: Raster,
    pub orientation: Orientation,
    pub compression: Compression,
    pub chunk_height: usize,
    pub chunk_width: usize,
    /// The offset and length of each chunk, by plane, row and column.
    pub chunks: Vec<(u64, u64)>,
    /// One, or one for each stored channel.
    pub planes: usize,
    /// Whether the bits of each byte are in reverse order.
    pub reversed_bits: bool,
    pub ycbcr: bool,
    /// Channels in the file, which may include padding that the raster lacks.
    stored_channels: usize,
    bits: usize,
    big_endian: bool,
    predictor: Predictor,
    unsigned_64: bool,
    inverted: bool,
    premultiplied: bool,
}

pub(super) fn unusual(what: impl std::fmt::Display) -> Problem {
    format!("this TIFF has {what}, which is not supported; save it as a PNG or a plainer TIFF").into()
}

/// Reads the pages that are frames: at least one, and all alike. Pyramid levels and thumbnails are not frames.
pub(super) fn read_pages(input: &mut Input, purpose: Purpose) -> Decoded<Vec<Page>> {
    input.rewind()?;
    let file_len = input.len();
    let mut limits = Limits::default();
    // A tag's value takes 32 bytes in memory for each number in the file.
    limits.decoding_buffer_size = usize::try_from(file_len)?.saturating_mul(32);
    let mut decoder = Decoder::new(input)?.with_limits(limits);
    let big_endian = decoder.byte_order() == ByteOrder::BigEndian;
    let description = decoder.get_tag_ascii_string(Tag::ImageDescription).unwrap_or_default();
    let (mut next, mut seen, mut pages) =
        (decoder.ifd_pointer(), std::collections::HashSet::new(), Vec::<Page>::new());
    while let Some(pointer) = next.filter(|pointer| seen.insert(pointer.0)) {
        if seen.len() > MAX_PAGES {
            return Err(unusual(format!("more than {MAX_PAGES} pages")));
        }
        let directory = decoder.read_directory(pointer)?;
        // A slide scanner's pyramid levels and labels are not marked as such.
        next = directory.next().filter(|_| !description.starts_with("Aperio"));
        let mut tags = Tags(decoder.read_directory_tags(&directory));
        // Bit 0 marks a reduced copy of another page, and bit 2 its transparency.
        let secondary =
            tags.number(Tag::NewSubfileType, 0)? & 0b101 != 0 || tags.number(Tag::SubfileType, 1)? == 2;
        if secondary && !(pages.is_empty() && next.is_none()) {
            continue;
        }
        let page = Page::read(&mut tags, big_endian, file_len, purpose)?;
        if let Some(first) = pages.first().filter(|first| !first.resembles(&page, purpose)) {
            let [first, page] =
                [first, &page].map(|page| format!("{} {}", page.raster.shape(purpose), page.raster.dtype));
            let advice = "so they are not frames; save each page as a file";
            return Err(
                format!("its pages differ in size or colours ({first}, then {page}), {advice}").into()
            );
        }
        pages.push(page);
    }
    // ImageJ gives a stack of over 4 GB only one directory.
    let stated = description
        .strip_prefix("ImageJ=")
        .and_then(|text| text.lines().find_map(|line| line.strip_prefix("images=")));
    if pages.len() == 1 && pages[0].planes == 1 && stated.is_some_and(|images| images != "1") {
        return Err(unusual("a stack of images under one directory"));
    }
    Ok(pages)
}

struct Tags<'a>(IfdDecoder<'a>);

impl Tags<'_> {
    fn list<T: TryFrom<u64>>(&mut self, tag: Tag) -> Decoded<Vec<T>> {
        Ok(self.0.find_tag_unsigned_vec(tag)?.unwrap_or_default())
    }

    /// The value of a tag that has one, or the same one for every channel.
    fn number(&mut self, tag: Tag, default: usize) -> Decoded<usize> {
        match self.list::<u32>(tag)?[..] {
            [] => Ok(default),
            [first, ref rest @ ..] if rest.iter().all(|&value| value == first) => Ok(first as usize),
            _ => Err(unusual("channels of differing depths")),
        }
    }

    fn dtype(&mut self, bits: usize) -> Decoded<DType> {
        Ok(match (self.number(Tag::SampleFormat, 1)?, bits) {
            (1 | 4, 1 | 2 | 4 | 8) => DType::U8,
            (1 | 4, 9..=16) => DType::U16,
            (1 | 4, 32) => DType::U32,
            (1 | 2, 64) => DType::I64,
            (2, 8 | 16 | 32) => format!("i{bits}").parse()?,
            (3, 16 | 32 | 64) => format!("f{bits}").parse()?,
            (..=4, _) => return Err(unusual(format!("a sample depth of {bits} bits"))),
            _ => return Err(unusual("complex samples")),
        })
    }

    fn palette(&mut self) -> Decoded<Colour> {
        let map = self.list::<u16>(Tag::ColorMap)?;
        let entries = map.len() / 3;
        if entries == 0 {
            return Err("its palette is missing".into());
        }
        let triples =
            (0..entries).flat_map(|entry| [0, 1, 2].map(|colour| (map[colour * entries + entry] >> 8) as u8));
        Ok(Colour::palette(&triples.collect::<Vec<_>>(), &[]))
    }
}

impl Page {
    fn read(tags: &mut Tags, big_endian: bool, file_len: u64, purpose: Purpose) -> Decoded<Self> {
        let (height, width) = (tags.number(Tag::ImageLength, 0)?, tags.number(Tag::ImageWidth, 0)?);
        let (stored_channels, bits) =
            (tags.number(Tag::SamplesPerPixel, 1)?, tags.number(Tag::BitsPerSample, 1)?);
        let (dtype, extras) = (tags.dtype(bits)?, tags.list::<u16>(Tag::ExtraSamples)?);
        let photometric = tags.number(Tag::PhotometricInterpretation, BLACK_IS_ZERO)?;
        let planes = if tags.number(Tag::PlanarConfiguration, 1)? == 2 { stored_channels } else { 1 };
        let compression = Compression::new(tags.number(Tag::Compression, 1)?, &mut tags.0)?;
        let jpeg = matches!(compression, Compression::Jpeg { .. });
        if tags.number(Tag::Unknown(32997), 1)? > 1 {
            return Err(unusual("a volume in one page"));
        }

        let whole_bytes = bits == 8 * dtype.size();
        let colour = match (photometric, stored_channels) {
            (WHITE_IS_ZERO | BLACK_IS_ZERO, _) | (RGB, 3..) if bits < 8 => {
                Colour::Shallow { bits: bits as u8 }
            }
            (WHITE_IS_ZERO, _) if whole_bytes => Colour::Direct,
            (BLACK_IS_ZERO, _) | (RGB, 3..) => Colour::Direct,
            (PALETTE, 1) if dtype == DType::U8 => tags.palette()?,
            (CMYK, 4..) if whole_bytes && matches!(dtype, DType::U8 | DType::U16 | DType::F32) => {
                Colour::Cmyk
            }
            (YCBCR, 3) if jpeg && planes == 1 => Colour::Direct,
            _ => {
                return Err(unusual(format!(
                    "colour space {photometric} with {stored_channels} channels of {bits}-bit {dtype}"
                )));
            }
        };
        let predictor = match tags.number(Tag::Predictor, 1)? {
            1 => Predictor::None,
            _ if !whole_bytes => {
                return Err(unusual(format!("a predictor at a sample depth of {bits} bits")));
            }
            // Some programs leave the tag behind when they remove a file's compression.
            _ if jpeg || compression == Compression::None => Predictor::None,
            2 => Predictor::Horizontal,
            3 => Predictor::Float,
            other => return Err(unusual(format!("predictor {other}"))),
        };
        // Like Pillow, we take an 8-bit picture's one unspecified extra channel for padding.
        let padded = purpose == Purpose::Image && dtype == DType::U8 && extras == [UNSPECIFIED_SAMPLE];
        let channels = stored_channels
            - usize::from(padded && stored_channels == if photometric == RGB { 4 } else { 2 });
        let raster = Raster::new(height, width, channels, dtype, colour)?;

        let tiled = tags.0.find_entry(Tag::TileOffsets).is_some();
        let (chunk_height, chunk_width, [offsets, lens]) = if tiled {
            (
                tags.number(Tag::TileLength, 0)?,
                tags.number(Tag::TileWidth, 0)?,
                [Tag::TileOffsets, Tag::TileByteCounts],
            )
        } else {
            (
                tags.number(Tag::RowsPerStrip, height)?.min(height),
                width,
                [Tag::StripOffsets, Tag::StripByteCounts],
            )
        };
        Raster::new(chunk_height, chunk_width, stored_channels, dtype, Colour::Direct)?;
        let page = Self {
            orientation: Orientation::new(tags.number(Tag::Orientation, 1)? as u64),
            chunks: tags.list::<u64>(offsets)?.into_iter().zip(tags.list::<u64>(lens)?).collect(),
            reversed_bits: tags.number(Tag::FillOrder, 1)? == 2,
            ycbcr: photometric == YCBCR,
            unsigned_64: dtype == DType::I64 && tags.number(Tag::SampleFormat, 1)? == 1,
            // Pillow and tifffile both leave deeper samples as they are.
            inverted: photometric == WHITE_IS_ZERO && dtype == DType::U8,
            premultiplied: (photometric, bits, dtype, channels) == (RGB, 8, DType::U8, 4)
                && extras == [PREMULTIPLIED_ALPHA],
            raster,
            compression,
            chunk_height,
            chunk_width,
            planes,
            stored_channels,
            bits,
            big_endian,
            predictor,
        };
        page.check_chunks(file_len).map(|()| page)
    }

    /// Refuses chunks that lie outside the file, or are too short for the pixels claimed of them.
    fn check_chunks(&self, file_len: u64) -> Decoded<()> {
        let Raster { height, width, .. } = self.raster;
        if self.chunks.iter().any(|&(offset, len)| offset.saturating_add(len) > file_len) {
            return Err(TRUNCATED.into());
        }
        let needed = self.chunk_height.min(height) as f64 * self.stored_row_len() as f64
            / self.compression.max_ratio();
        let complete = self.chunks.len() == self.planes * height.div_ceil(self.chunk_height) * self.columns();
        if !complete || (self.chunks[0] != SPARSE && (self.chunks[0].1 as f64) < needed) {
            return Err(format!(
                "its header claims {height}x{width} pixels, more than it holds; the file is damaged"
            )
            .into());
        }
        Ok(())
    }

    /// Whether two pages can be frames of one sequence. Palettes may differ where only indices count.
    fn resembles(&self, other: &Self, purpose: Purpose) -> bool {
        let (mine, theirs) = (&self.raster, &other.raster);
        let indexed =
            |raster: &Raster| purpose != Purpose::Image && matches!(raster.colour, Colour::Palette { .. });
        mine == theirs || (indexed(mine) && indexed(theirs) && mine.shape(purpose) == theirs.shape(purpose))
    }

    /// Chunks across the picture.
    pub(super) fn columns(&self) -> usize {
        self.raster.width.div_ceil(self.chunk_width)
    }

    /// Samples a pixel within a chunk.
    pub(super) fn chunk_channels(&self) -> usize {
        self.stored_channels / self.planes
    }

    /// Bytes in a decompressed row of a chunk.
    pub(super) fn stored_row_len(&self) -> usize {
        (self.chunk_width * self.chunk_channels() * self.bits).div_ceil(8)
    }

    /// Turns a decompressed row into little-endian samples of whole bytes.
    pub(super) fn restore<'a>(&self, row: &'a mut [u8], scratch: &'a mut Vec<u8>) -> Decoded<&'a [u8]> {
        let (size, channels) = (self.raster.dtype.size(), self.chunk_channels());
        let count = self.chunk_width * channels;
        if self.bits == 8 * size && self.predictor != Predictor::Float {
            if self.big_endian {
                swap_bytes(row, size);
            }
            if self.predictor == Predictor::Horizontal {
                accumulate(row, size, channels);
            }
            if self.unsigned_64 && row.chunks_exact(8).any(|sample| sample[7] >= 0x80) {
                return Err(unusual("a sample depth of 64 bits, with values too large for int64"));
            }
            return Ok(row);
        }
        scratch.resize(count * size, 0);
        if self.predictor == Predictor::Float {
            // The row holds the most significant bytes of all its samples, then the next, and so on.
            accumulate(row, 1, channels);
            for (place, bytes) in row.chunks_exact(count).rev().enumerate() {
                scratch[place..]
                    .iter_mut()
                    .step_by(size)
                    .zip(bytes)
                    .for_each(|(target, &byte)| *target = byte);
            }
        } else if size == 1 {
            unpack_bits(row, self.bits as u8, scratch);
        } else {
            for (index, sample) in scratch.as_chunks_mut().0.iter_mut().enumerate() {
                let bit = index * self.bits;
                let word =
                    u32::from_be_bytes([0, 1, 2, 3].map(|at| row.get(bit / 8 + at).copied().unwrap_or(0)));
                *sample = ((word << (bit % 8) >> (32 - self.bits)) as u16).to_le_bytes();
            }
        }
        Ok(scratch)
    }

    /// Copies one plane's restored row into the raster's pixels, of which there may be fewer.
    pub(super) fn place(&self, samples: &[u8], plane: usize, pixels: &mut [u8]) {
        let (size, channels, stored) =
            (self.raster.dtype.size(), self.raster.channels, self.chunk_channels());
        if stored == channels && plane == 0 {
            return pixels.copy_from_slice(&samples[..pixels.len()]);
        }
        let pairs = pixels.chunks_exact_mut(channels * size).zip(samples.chunks_exact(stored * size));
        match stored.min(channels.saturating_sub(plane)) * size {
            0 => {}
            1 => pairs.for_each(|(pixel, samples)| pixel[plane] = samples[0]),
            len => pairs
                .for_each(|(pixel, samples)| pixel[plane * size..][..len].copy_from_slice(&samples[..len])),
        }
    }

    /// Applies what needs whole pixels: white as zero, and premultiplied alpha.
    pub(super) fn finish(&self, samples: &mut [u8]) {
        if self.inverted {
            let white = u8::MAX >> (8 - self.bits);
            samples.iter_mut().step_by(self.raster.channels).for_each(|grey| *grey ^= white);
        }
        if self.premultiplied {
            for [colours @ .., alpha] in samples.as_chunks_mut::<4>().0 {
                let divide =
                    |colour: u8| (u32::from(colour) * 255).checked_div((*alpha).into()).unwrap_or(0).min(255);
                *colours = colours.map(|colour| divide(colour) as u8);
            }
        }
    }
}

/// Undoes the differencing of each sample, of `size` bytes, with the same channel of the pixel before.
fn accumulate(row: &mut [u8], size: usize, channels: usize) {
    /// Keeps the pixel before in registers.
    fn bytes<const CHANNELS: usize>(row: &mut [u8]) {
        let mut sums = [0u8; CHANNELS];
        for pixel in row.as_chunks_mut::<CHANNELS>().0 {
            sums = std::array::from_fn(|channel| sums[channel].wrapping_add(pixel[channel]));
            *pixel = sums;
        }
    }
    fn any<const SIZE: usize>(row: &mut [u8], channels: usize) {
        let widen = |sample: [u8; SIZE]| sample.iter().rfold(0, |sum, &byte| sum << 8 | u64::from(byte));
        let samples = row.as_chunks_mut::<SIZE>().0;
        for at in channels..samples.len() {
            let sum = widen(samples[at]).wrapping_add(widen(samples[at - channels]));
            samples[at].copy_from_slice(&sum.to_le_bytes()[..SIZE]);
        }
    }
    match (size, channels) {
        (1, 1) => bytes::<1>(row),
        (1, 3) => bytes::<3>(row),
        (1, 4) => bytes::<4>(row),
        (1, _) => any::<1>(row, channels),
        (2, _) => any::<2>(row, channels),
        (4, _) => any::<4>(row, channels),
        _ => any::<8>(row, channels),
    }
}
