//! From rows of luma and chroma samples to RGB, with libjpeg's smooth widening of chroma and its rounding.

use fearless_simd::prelude::*;
use fearless_simd::{i16x32, i32x16, u8x32, u8x64, u16x32};

use super::idct::GROUP_WIDTH;

/// Pixels converted at a time.
const STEP: usize = 64;

/// In which directions the chroma has half the samples.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Subsampling {
    /// There is no chroma.
    Grey,
    None,
    Across,
    Both,
}

impl Subsampling {
    /// Luma blocks down and across for each chroma block.
    pub(super) fn luma_blocks(self) -> (usize, usize) {
        match self {
            Self::Grey | Self::None => (1, 1),
            Self::Across => (1, 2),
            Self::Both => (2, 2),
        }
    }
}

/// The latest rows of one component.
struct Ring {
    samples: Vec<u8>,
    stride: usize,
}

impl Ring {
    /// Enough for the tallest row of units and the row above it.
    const ROWS: usize = 24;

    #[inline(always)]
    fn row(&self, y: usize) -> &[u8] {
        &self.samples[y % Self::ROWS * self.stride..][..self.stride]
    }
}

/// Takes rows of blocks and gives rows of pixels.
pub(super) struct Converter {
    height: usize,
    width: usize,
    subsampling: Subsampling,
    rings: [Ring; 3],
    /// Each chroma row blended with its neighbour, times four, between copies of its first and last sample.
    blended: [Vec<i16>; 2],
    rgb: Vec<u8>,
    next_row: usize,
}

impl Converter {
    pub(super) fn new(height: usize, width: usize, subsampling: Subsampling) -> Self {
        let chroma_width =
            if subsampling == Subsampling::Grey { 0 } else { width.div_ceil(subsampling.luma_blocks().1) };
        let strides = [width, chroma_width, chroma_width].map(|width| width.next_multiple_of(GROUP_WIDTH));
        let rings = strides.map(|stride| Ring { samples: vec![0; Ring::ROWS * stride], stride });
        let (blended, rgb) = ([0, 1].map(|_| vec![0; strides[1] + 2]), vec![0; 3 * strides[0]]);
        Self { height, width, subsampling, rings, blended, rgb, next_row: 0 }
    }

    /// Where the eight rows of samples of a component's row of blocks go.
    #[inline(always)]
    pub(super) fn block_row(&mut self, component: usize, row: usize) -> &mut [u8] {
        let Ring { samples, stride } = &mut self.rings[component];
        &mut samples[8 * row % Ring::ROWS * *stride..][..8 * *stride]
    }

    /// Appends the rows of pixels that can be made once `decoded` rows of luma are there.
    #[inline(always)]
    pub(super) fn convert<S: Simd>(&mut self, simd: S, decoded: usize, pixels: &mut Vec<u8>) {
        let waiting = usize::from(self.subsampling == Subsampling::Both);
        let end = if decoded >= self.height { self.height } else { decoded - waiting };
        for y in std::mem::replace(&mut self.next_row, end)..end {
            if self.subsampling == Subsampling::Grey {
                pixels.extend_from_slice(&self.rings[0].row(y)[..self.width]);
            } else {
                self.convert_row(simd, y);
                pixels.extend_from_slice(&self.rgb[..3 * self.width]);
            }
        }
    }

    #[inline(always)]
    fn convert_row<S: Simd>(&mut self, simd: S, y: usize) {
        let [luma, blue, red] = &self.rings;
        let steps = luma
            .row(y)
            .as_chunks::<STEP>()
            .0
            .iter()
            .zip(self.rgb.as_chunks_mut().0)
            .take(self.width.div_ceil(STEP));
        if self.subsampling == Subsampling::None {
            for ((luma, rgb), (blue, red)) in
                steps.zip(blue.row(y).as_chunks().0.iter().zip(red.row(y).as_chunks().0))
            {
                write_rgb(simd, luma, even_and_odd(simd, blue), even_and_odd(simd, red), rgb);
            }
            return;
        }
        let (near, far, rounding) = match self.subsampling {
            Subsampling::Both if y.is_multiple_of(2) => (y / 2, (y / 2).saturating_sub(1), [8, 7]),
            Subsampling::Both => (y / 2, (y / 2 + 1).min((self.height - 1) / 2), [8, 7]),
            _ => (y, y, [4, 8]),
        };
        let last = self.width.div_ceil(2);
        for (ring, blended) in [blue, red].into_iter().zip(&mut self.blended) {
            let rows = ring.row(near).chunks_exact(32).zip(ring.row(far).chunks_exact(32));
            for (sums, (near, far)) in blended[1..].chunks_exact_mut(32).zip(rows) {
                (widen(simd, near) * 3 + widen(simd, far)).store_slice(sums);
            }
            (blended[0], blended[last + 1]) = (blended[1], blended[last]);
        }
        for (step, (luma, rgb)) in steps.enumerate() {
            let [blue, red] = &self.blended;
            let (blue, red) = (&blue[step * STEP / 2..], &red[step * STEP / 2..]);
            write_rgb(simd, luma, interpolate(simd, blue, rounding), interpolate(simd, red, rounding), rgb);
        }
    }
}

#[inline(always)]
fn widen<S: Simd>(simd: S, samples: &[u8]) -> i16x32<S> {
    let (low, high) = simd.widen_u8x32(u8x32::from_slice(simd, samples));
    simd.combine_u16x16(low, high).bitcast()
}

/// The samples of the even and of the odd pixels.
#[inline(always)]
fn even_and_odd<S: Simd>(simd: S, samples: &[u8; STEP]) -> [i16x32<S>; 2] {
    let pairs: u16x32<S> = u8x64::load_array_ref(simd, samples).bitcast();
    [(pairs & 0xff).bitcast(), (pairs >> 8).bitcast()]
}

/// The chroma of the even and of the odd pixels: three parts of the nearest sample to one of the next.
#[inline(always)]
fn interpolate<S: Simd>(simd: S, blended: &[i16], [even, odd]: [i16; 2]) -> [i16x32<S>; 2] {
    let (before, after) =
        (i16x32::from_slice(simd, &blended[..32]), i16x32::from_slice(simd, &blended[2..34]));
    let nearest = i16x32::from_slice(simd, &blended[1..33]) * 3;
    [(nearest + before + even) >> 4, (nearest + after + odd) >> 4]
}

/// `blue * factors[0] + red * factors[1]`, divided by 2^16 and rounded.
#[inline(always)]
fn weigh<S: Simd>(simd: S, pairs: [i16x32<S>; 2], [blue, red]: [i32; 2]) -> i16x32<S> {
    let factors = i32x16::splat(simd, blue & 0xffff | red << 16).bitcast();
    let low = simd.pairwise_dot_product_i16x32(pairs[0], factors) + 0x8000;
    let high = simd.pairwise_dot_product_i16x32(pairs[1], factors) + 0x8000;
    ((low >> 16) & 0xffff | high & !0xffff).bitcast()
}

/// The clamped red, green and blue of 32 pixels.
#[inline(always)]
fn colours<S: Simd>(simd: S, luma: i16x32<S>, blue: i16x32<S>, red: i16x32<S>) -> [i16x32<S>; 3] {
    let (blue, red) = (blue - 128, red - 128);
    let (blues, reds): (i32x16<S>, i32x16<S>) = (blue.bitcast(), red.bitcast());
    let pairs =
        [(blues & 0xffff | reds << 16).bitcast(), ((blues >> 16) & 0xffff | reds & !0xffff).bitcast()];
    // The factors are 1.402; -0.34414 and -0.71414; and 1.772, less the whole parts that do not fit.
    [
        (luma + red + weigh(simd, pairs, [0, 26345])).max(0).min(255),
        (luma - red + weigh(simd, pairs, [-22554, 18734])).max(0).min(255),
        (luma + blue + blue + weigh(simd, pairs, [-14942, 0])).max(0).min(255),
    ]
}

#[inline(always)]
fn write_rgb<S: Simd>(
    simd: S,
    luma: &[u8; STEP],
    blue: [i16x32<S>; 2],
    red: [i16x32<S>; 2],
    rgb: &mut [u8; 3 * STEP],
) {
    let luma = even_and_odd(simd, luma);
    let (even, odd) = (colours(simd, luma[0], blue[0], red[0]), colours(simd, luma[1], blue[1], red[1]));
    let mut planes = [[0; STEP]; 3];
    for channel in 0..3 {
        planes[channel] = (even[channel] | odd[channel] << 8).bitcast::<u8x64<S>>().to_array();
    }
    for (pixel, rgb) in rgb.as_chunks_mut().0.iter_mut().enumerate() {
        *rgb = [planes[0][pixel], planes[1][pixel], planes[2][pixel]];
    }
}
