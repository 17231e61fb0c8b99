//! Flipping pictures and parting their channels, whatever their elements are.
//!
//! As many pixels as a 16-byte block has elements fill one block for each channel. Each block of the output is put
//! together from shuffles within those, which every instruction set does quickly. A step does two such sets.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x16, u8x32};

use super::lanes::{BLOCK, WRITE_AHEAD, prefetch, prefetch_all, rows_ahead};
use super::{Canvas, assemble};
use crate::array::Plane;
use crate::format::Run;

/// For each block of the output, the places of its bytes among those of the pixels.
type Shuffles = [[u8; BLOCK]; BLOCK];

/// How the elements of a row are rearranged.
#[derive(Clone, Copy, Default, PartialEq)]
struct Order {
    element_len: usize,
    channels: usize,
    planar: bool,
    hflip: bool,
}

/// The shuffles without and with a flip. They are kept, since making them costs as much as a small picture.
#[derive(Default)]
pub(super) struct Reorderer([(Order, Shuffles); 2]);

impl Order {
    #[cold]
    fn shuffles(self) -> Shuffles {
        let Self { element_len, channels, planar, hflip } = self;
        let (pixels, mut shuffles) = (BLOCK / element_len, Shuffles::default());
        for to in 0..channels * BLOCK {
            let element = to / element_len;
            let (pixel, channel) = if planar {
                (element % pixels, element / pixels)
            } else {
                (element / channels, element % channels)
            };
            let pixel = if hflip { pixels - 1 - pixel } else { pixel };
            let from = (pixel * channels + channel) * element_len + to % element_len;
            shuffles[to / BLOCK][to % BLOCK] = from as u8;
        }
        shuffles
    }
}

/// Rows of a picture, from the top or from the bottom.
#[derive(Clone, Copy)]
pub(super) struct Rows<'a> {
    pub plane: Plane<'a>,
    pub hflip: bool,
    pub vflip: bool,
}

impl<'a> Rows<'a> {
    /// Row `y` of the output, as it is stored.
    #[inline(always)]
    fn get(&self, y: usize) -> &'a [u8] {
        self.plane.row(if self.vflip { self.plane.height - 1 - y } else { y })
    }

    /// Bytes from a row to the one that is prefetched meanwhile.
    #[inline(always)]
    fn ahead(&self) -> isize {
        let distance = rows_ahead(self.plane.width * self.plane.pixel_len()) * self.plane.stride as isize;
        if self.vflip { -distance } else { distance }
    }
}

impl Reorderer {
    /// Writes `rows` to the top of `canvas`, with their elements as they are.
    pub fn run(&mut self, level: Level, rows: &Rows<'_>, canvas: &mut Canvas<'_>) {
        let (Plane { dtype, channels, width, .. }, hflip) = (rows.plane, rows.hflip);
        let order =
            Order { element_len: dtype.size(), channels, planar: canvas.plane_stride.is_some(), hflip };
        if !order.planar && !hflip {
            return whole_rows(rows, canvas);
        } else if rows.plane.pixel_len() > BLOCK || width * dtype.size() < BLOCK {
            return match dtype.size() {
                1 => by_element::<1>(rows, canvas),
                2 => by_element::<2>(rows, canvas),
                4 => by_element::<4>(rows, canvas),
                _ => by_element::<8>(rows, canvas),
            };
        }
        let (made_for, shuffles) = &mut self.0[usize::from(hflip)];
        if *made_for != order {
            (*made_for, *shuffles) = (order, order.shuffles());
        }
        // With a constant number of channels the shuffles stay in registers.
        match channels {
            1 => dispatch!(level, simd => by_block(simd, 1, shuffles, rows, canvas)),
            3 => dispatch!(level, simd => by_block(simd, 3, shuffles, rows, canvas)),
            4 => dispatch!(level, simd => by_block(simd, 4, shuffles, rows, canvas)),
            _ => dispatch!(level, simd => by_block(simd, channels, shuffles, rows, canvas)),
        }
    }
}

#[inline(always)]
fn by_block<S: Simd>(
    simd: S,
    channels: usize,
    shuffles: &Shuffles,
    rows: &Rows<'_>,
    canvas: &mut Canvas<'_>,
) {
    let (rows, ahead, row_stride) = (*rows, rows.ahead(), canvas.row_stride);
    let (spread, block_stride) = canvas.plane_stride.map_or((channels, BLOCK), |stride| (1, stride));
    let shuffles = *shuffles;
    // Positions count the bytes of one channel. In a narrow picture the halves of a step overlap.
    let len = rows.plane.width * rows.plane.dtype.size();
    let half = BLOCK.min(len - BLOCK);
    let last = len - half - BLOCK;
    let (low, high) = if rows.hflip { (half * channels, 0) } else { (0, half * channels) };
    let bytes = &mut *canvas.bytes;
    for y in 0..rows.plane.height {
        let (row, out) = (rows.get(y), &mut bytes[y * row_stride..]);
        for step in 0..len.div_ceil(2 * BLOCK) {
            // The last step overlaps the one before it rather than run past the row.
            let x = last.min(2 * BLOCK * step);
            let source =
                &row[if rows.hflip { last - x } else { x } * channels..][..(half + BLOCK) * channels];
            (0..channels.div_ceil(2))
                .for_each(|line| prefetch(row, ahead + (x * channels + 64 * line) as isize));
            let (low, high) = (&source[low..][..channels * BLOCK], &source[high..][..channels * BLOCK]);
            let mut blocks = [u8x32::splat(simd, 0); BLOCK];
            for (at, block) in (0..).step_by(BLOCK).zip(&mut blocks[..channels]) {
                let [low, high] = [low, high].map(|half| u8x16::from_slice(simd, &half[at..at + BLOCK]));
                *block = low.combine(high);
            }
            for (number, shuffle) in shuffles[..channels].iter().enumerate() {
                let shuffle = u8x32::block_splat(u8x16::from_slice(simd, shuffle));
                let mut picked = blocks[0].swizzle_dyn_within_blocks(shuffle & 15);
                for (block, from) in blocks[1..channels].iter().zip(1..) {
                    picked = (shuffle >> 4)
                        .simd_eq(from)
                        .select(block.swizzle_dyn_within_blocks(shuffle & 15), picked);
                }
                let to = &mut out[x * spread + number * block_stride..][..half * spread + BLOCK];
                prefetch(to, WRITE_AHEAD);
                let (low, high) = picked.split();
                low.store_slice(&mut to[..BLOCK]);
                high.store_slice(&mut to[half * spread..]);
            }
        }
    }
}

fn whole_rows(rows: &Rows<'_>, canvas: &mut Canvas<'_>) {
    let Plane { bytes, height, width, stride, .. } = rows.plane;
    let row_len = width * rows.plane.pixel_len();
    // Other rows may be a band of a picture, and prefetching has to run on into the next.
    if !rows.vflip && stride == row_len {
        let run = Run { start: 0, rows: height, row_len, stride, y: 0, x: 0 };
        return assemble(&[(run, bytes)], canvas.bytes, canvas.row_stride);
    }
    let ahead = rows.ahead();
    for y in 0..height {
        let row = rows.get(y);
        prefetch_all(row, ahead);
        canvas.row(0, y, row.len()).copy_from_slice(row);
    }
}

/// For pictures narrower than a step, and pixels longer than a block.
fn by_element<const SIZE: usize>(rows: &Rows<'_>, canvas: &mut Canvas<'_>) {
    let Plane { dtype, height, width, channels, .. } = rows.plane;
    let (planes, pixel_len) = canvas.planes(channels, dtype);
    for (y, number) in (0..height).flat_map(|y| (0..planes).map(move |number| (y, number))) {
        let (row, out) = (rows.get(y), canvas.row(number, y, width * pixel_len));
        for (x, to) in out.chunks_exact_mut(pixel_len).enumerate() {
            let from = &row[(if rows.hflip { width - 1 - x } else { x } * channels + number) * SIZE..];
            if planes > 1 {
                to[..SIZE].copy_from_slice(&from[..SIZE]);
            } else {
                to.copy_from_slice(&from[..pixel_len]);
            }
        }
    }
}
