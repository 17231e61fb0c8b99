//! A fast decoder for the JPEGs that cameras and datasets are full of: baseline, 8 bits, grey or YCbCr.
//!
//! Its pixels equal libjpeg's. It never reports an error: for a file of any other kind, or one with the
//! least flaw, it gives `None` and leaves the judgement to the general decoder.

use std::io::{Read, Seek};

use fearless_simd::{Level, Simd, dispatch};

use super::colour::{Converter, Subsampling};
use super::huffman::{self, Bits, Scan, Tables};
use super::idct::{self, BlockRow, Quantiser};
use crate::convert::decode::input::read_vec;
use crate::convert::decode::raster::reserved;
use crate::convert::decode::{Input, Orientation};

/// What the segments before a file's one scan say.
pub(super) struct Baseline {
    pub height: usize,
    pub width: usize,
    pub orientation: Orientation,
    subsampling: Subsampling,
    components: Vec<Component>,
    /// Units between restart markers, or 0 without any. A unit is the blocks that cover one chroma block.
    restart_interval: usize,
    /// Where the scan's data starts in the file.
    data_offset: usize,
}

struct Component {
    /// In zigzag order.
    quantiser: [u8; 64],
    /// The definitions of its DC and AC codes.
    codes: [Vec<u8>; 2],
}

/// The segments read so far.
#[derive(Default)]
struct Segments {
    frame: Vec<u8>,
    quantisers: [Option<[u8; 64]>; 4],
    codes: [[Vec<u8>; 4]; 2],
    restart_interval: usize,
    exif: Option<Vec<u8>>,
    xmp: Option<Vec<u8>>,
}

impl Segments {
    fn add(&mut self, marker: u8, content: Vec<u8>) -> Option<()> {
        let mut rest = &content[..];
        match marker {
            0xc0 | 0xc1 => self.frame = content,
            0xc4 => {
                while let Some((&slot, table)) = rest.split_first() {
                    let len = 16 + table.get(..16)?.iter().map(|&count| usize::from(count)).sum::<usize>();
                    let class = self.codes.get_mut(usize::from(slot >> 4))?;
                    *class.get_mut(usize::from(slot & 15))? = table.get(..len)?.to_vec();
                    rest = &table[len..];
                }
            }
            0xdb => {
                while let Some((&slot, table)) = rest.split_first() {
                    *self.quantisers.get_mut(usize::from(slot))? = Some(*table.first_chunk()?);
                    rest = &table[64..];
                }
            }
            0xdd => self.restart_interval = u16::from_be_bytes(*content.first_chunk()?).into(),
            0xe1 if content.starts_with(b"Exif\0\0") => _ = self.exif.get_or_insert(content),
            0xe1 if content.starts_with(b"http://ns.adobe.com/xap/1.0/\0") => self.xmp = Some(content),
            0xe1 => {}
            // Adobe's segment can say that the components are not YCbCr.
            0xee if !content.starts_with(b"Adobe") || content.get(11) == Some(&1) => {}
            _ => return None,
        }
        Some(())
    }

    fn finish(self, scan: &[u8], data_offset: usize) -> Option<Baseline> {
        let &[8, h0, h1, w0, w1, count, ref specs @ ..] = &self.frame[..] else {
            return None;
        };
        let &[scanned, ref selectors @ .., 0, 63, 0] = scan else {
            return None;
        };
        let subsampling = match *specs {
            [_, _, _] => Subsampling::Grey,
            [b'R', ..] => return None,
            [_, 0x11, _, _, 0x11, _, _, 0x11, _] => Subsampling::None,
            [_, 0x21, _, _, 0x11, _, _, 0x11, _] => Subsampling::Across,
            [_, 0x22, _, _, 0x11, _, _, 0x11, _] => Subsampling::Both,
            _ => return None,
        };
        let [height, width] = [[h0, h1], [w0, w1]].map(|side| usize::from(u16::from_be_bytes(side)));
        let one_scan = scanned == count
            && (specs.len(), selectors.len()) == (3 * usize::from(count), 2 * usize::from(count));
        // libjpeg widens the chroma of a very narrow picture in another way.
        if !one_scan || height == 0 || width <= 4 {
            return None;
        }
        let components = specs.chunks_exact(3).zip(selectors.chunks_exact(2)).map(|(spec, selector)| {
            let code = |class: usize, slot: u8| self.codes[class].get(usize::from(slot)).cloned();
            let codes = [code(0, selector[1] >> 4)?, code(1, selector[1] & 15)?];
            let quantiser = (*self.quantisers.get(usize::from(spec[2]))?)?;
            (spec[0] == selector[0]).then_some(Component { quantiser, codes })
        });
        Some(Baseline {
            height,
            width,
            orientation: Orientation::from_metadata(self.exif.as_deref(), self.xmp.as_deref()),
            subsampling,
            components: components.collect::<Option<_>>()?,
            restart_interval: self.restart_interval,
            data_offset,
        })
    }
}

/// One component while it is being decoded.
struct Channel {
    tables: Tables,
    quantiser: Quantiser,
    /// Blocks across a unit.
    across: usize,
    /// The coefficients of the current row of units.
    block_rows: Vec<BlockRow>,
    last_dc: i16,
}

impl Baseline {
    /// Reads the segments up to the first scan.
    pub(super) fn read(input: &mut Input) -> Option<Self> {
        let (mut segments, mut offset) = (Segments::default(), 2);
        input.seek_relative(2).ok()?;
        loop {
            let mut head = [0; 4];
            input.read_exact(&mut head).ok()?;
            let [0xff, marker, high, low] = head else {
                return None;
            };
            let len = u16::from_be_bytes([high, low]).checked_sub(2)?;
            offset += 4 + usize::from(len);
            match marker {
                0xe0 | 0xe2..=0xed | 0xef | 0xfe => input.seek_relative(len.into()).ok()?,
                0xda => return segments.finish(&read_vec(input, len.into()).ok()?, offset),
                _ => segments.add(marker, read_vec(&mut *input, len.into()).ok()?)?,
            }
        }
    }

    /// One for grey, or three for RGB.
    pub(super) fn channels(&self) -> usize {
        self.components.len()
    }

    /// Decodes the whole `file` of which these are the segments.
    pub(super) fn decode(&self, file: &[u8], level: Level) -> Option<Vec<u8>> {
        let scan = Scan::new(file.get(self.data_offset..)?)?;
        let mut pixels = reserved(self.height * self.width * self.channels()).ok()?;
        dispatch!(level, simd => self.decode_scan(simd, &scan, &mut pixels))?;
        Some(pixels)
    }

    #[inline(always)]
    fn decode_scan<S: Simd>(&self, simd: S, scan: &Scan, pixels: &mut Vec<u8>) -> Option<()> {
        let (luma_down, luma_across) = self.subsampling.luma_blocks();
        let (unit_rows, unit_columns) =
            (self.height.div_ceil(8 * luma_down), self.width.div_ceil(8 * luma_across));
        let mut channels = Vec::new();
        for (index, component) in self.components.iter().enumerate() {
            let (down, across) = if index == 0 { (luma_down, luma_across) } else { (1, 1) };
            let (tables, quantiser) = (Tables::new(&component.codes)?, Quantiser::new(&component.quantiser));
            let block_rows = vec![BlockRow::new(unit_columns * across); down];
            channels.push(Channel { tables, quantiser, across, block_rows, last_dc: 0 });
        }
        let mut converter = Converter::new(self.height, self.width, self.subsampling);
        let interval = if self.restart_interval == 0 { usize::MAX } else { self.restart_interval };
        let mut intervals = scan.intervals();
        let (mut bits, mut units_left) = (intervals.next()?, interval);

        for unit_row in 0..unit_rows {
            let mut column = 0;
            while column < unit_columns {
                if units_left == 0 {
                    bits.is_finished().then_some(())?;
                    (bits, units_left) = (intervals.next()?, interval);
                    channels.iter_mut().for_each(|channel| channel.last_dc = 0);
                }
                let columns = column..column + units_left.min(unit_columns - column);
                (column, units_left) = (columns.end, units_left - columns.len());
                // A function of its own, so that its loop has all the registers.
                bits = simd.vectorize(
                    #[inline(always)]
                    || read_units(bits, &mut channels, columns),
                )?;
            }
            for (index, channel) in channels.iter_mut().enumerate() {
                let top = unit_row * channel.block_rows.len();
                for (row, blocks) in (top..).zip(&mut channel.block_rows) {
                    idct::transform(simd, blocks, &channel.quantiser, converter.block_row(index, row));
                }
            }
            converter.convert(simd, (unit_row + 1) * 8 * luma_down, pixels);
        }
        bits.is_finished().then_some(())
    }
}

#[inline(always)]
fn read_units<'a>(
    mut bits: Bits<'a>,
    channels: &mut [Channel],
    columns: std::ops::Range<usize>,
) -> Option<Bits<'a>> {
    for column in columns {
        for Channel { tables, across, block_rows, last_dc, .. } in &mut *channels {
            for blocks in block_rows {
                for block in column * *across..(column + 1) * *across {
                    huffman::read_block(&mut bits, tables, last_dc, blocks.block(block))?;
                }
            }
        }
    }
    Some(bits)
}
