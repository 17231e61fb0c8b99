//! The inverse cosine transform, with exactly the arithmetic of libjpeg's accurate integer method.
//!
//! Sixteen blocks are transformed at once, one in each lane, so nothing has to be transposed between the
//! two passes. A lane holds two 16-bit inputs, which one instruction multiplies by constants and adds.

use fearless_simd::prelude::*;
use fearless_simd::{i16x16, i16x32, i32x16, u8x64};

/// Blocks a group.
pub(super) const LANES: usize = 16;
/// Coefficients a group, and so how far apart those of one block can lie.
pub(super) const BLOCK_SPAN: usize = 64 * LANES;
/// Pixels across a group. Rows of samples are a multiple of this long.
pub(super) const GROUP_WIDTH: usize = 8 * LANES;

/// The frequencies that share a lane.
const PAIRS: [[usize; 2]; 4] = [[0, 4], [2, 6], [1, 3], [5, 7]];

/// The place in zigzag order of the coefficient in each row and column.
const ZIGZAG: [[usize; 8]; 8] = [
    [0, 1, 5, 6, 14, 15, 27, 28],
    [2, 4, 7, 13, 16, 26, 29, 42],
    [3, 8, 12, 17, 25, 30, 41, 43],
    [9, 11, 18, 24, 31, 40, 44, 53],
    [10, 19, 23, 32, 39, 45, 52, 54],
    [20, 22, 33, 38, 46, 51, 55, 60],
    [21, 34, 37, 47, 50, 56, 59, 61],
    [35, 36, 48, 49, 57, 58, 62, 63],
];

/// A quantisation table: for each column and pair of rows, the two factors of a lane.
pub(super) struct Quantiser([[i32; 4]; 8]);

impl Quantiser {
    pub(super) fn new(zigzag: &[u8; 64]) -> Self {
        let factor = |row: usize, column: usize| i32::from(zigzag[ZIGZAG[row][column]]);
        Self(std::array::from_fn(|column| {
            PAIRS.map(|[low, high]| factor(low, column) | factor(high, column) << 16)
        }))
    }
}

/// One coefficient of each block of a group.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(32))]
struct Line([i16; LANES]);

/// The coefficients of one row of blocks: by group, then in zigzag order, then by block.
#[derive(Clone)]
pub(super) struct BlockRow(Vec<Line>);

impl BlockRow {
    pub(super) fn new(blocks: usize) -> Self {
        // One more line lets the last block have its whole span.
        Self(vec![Line([0; LANES]); blocks.div_ceil(LANES) * 64 + 1])
    }

    /// The coefficients of which every [`LANES`]th belongs to this block.
    #[inline(always)]
    pub(super) fn block(&mut self, index: usize) -> &mut [i16; BLOCK_SPAN] {
        let coefficients: &mut [i16] = bytemuck::cast_slice_mut(&mut self.0);
        coefficients[index / LANES * BLOCK_SPAN + index % LANES..]
            .first_chunk_mut()
            .expect("the row is padded")
    }
}

/// Writes the eight rows of samples of a row of blocks, and leaves its coefficients zero.
#[inline(always)]
pub(super) fn transform<S: Simd>(simd: S, blocks: &mut BlockRow, quantiser: &Quantiser, samples: &mut [u8]) {
    let (stride, zero) = (samples.len() / 8, i32x16::splat(simd, 0));
    for (group, lines) in blocks.0.as_chunks_mut::<64>().0.iter_mut().enumerate() {
        // By row, then pair of columns.
        let mut halfway = [[zero; 4]; 8];
        for (pair, [left, right]) in PAIRS.into_iter().enumerate() {
            let (left, right) =
                (column_pass(simd, lines, quantiser, left), column_pass(simd, lines, quantiser, right));
            for row in 0..8 {
                halfway[row][pair] = join(left[row] >> 11, right[row] << 5);
            }
        }
        lines.fill(Line([0; LANES]));
        for (row, inputs) in halfway.into_iter().enumerate() {
            let sums = pass(simd, inputs, (1 << 17) + (128 << 18));
            let (left, right) = four_samples(&sums[..4]).interleave(four_samples(&sums[4..]));
            let target = &mut samples[row * stride + group * GROUP_WIDTH..][..GROUP_WIDTH];
            left.bitcast::<u8x64<S>>().store_slice(&mut target[..64]);
            right.bitcast::<u8x64<S>>().store_slice(&mut target[64..]);
        }
    }
}

#[inline(always)]
fn column_pass<S: Simd>(simd: S, lines: &[Line; 64], quantiser: &Quantiser, column: usize) -> [i32x16<S>; 8] {
    let mut inputs = [i32x16::splat(simd, 0); 4];
    for (pair, [low, high]) in PAIRS.into_iter().enumerate() {
        let (low, high) = (&lines[ZIGZAG[low][column]].0, &lines[ZIGZAG[high][column]].0);
        let (left, right) = i16x16::load_array_ref(simd, low).interleave(i16x16::load_array_ref(simd, high));
        let factors: i16x32<S> = i32x16::splat(simd, quantiser.0[column][pair]).bitcast();
        inputs[pair] = (simd.combine_i16x16(left, right) * factors).bitcast();
    }
    pass(simd, inputs, 1 << 10)
}

/// The low half of each lane of `low` with the high half of that of `high`.
#[inline(always)]
fn join<S: Simd>(low: i32x16<S>, high: i32x16<S>) -> i32x16<S> {
    (low & 0xffff) | (high & !0xffff)
}

/// Scales and clamps four results of the second pass to the four bytes of a lane.
#[inline(always)]
fn four_samples<S: Simd>(sums: &[i32x16<S>]) -> i32x16<S> {
    let even = join(sums[0] >> 16, sums[2]).bitcast::<i16x32<S>>() >> 2;
    let odd = join(sums[1] >> 16, sums[3]).bitcast::<i16x32<S>>() >> 2;
    (even.max(0).min(255) | (odd.max(0).min(255) << 8)).bitcast()
}

#[inline(always)]
fn dot<S: Simd>(simd: S, pair: i32x16<S>, [first, second]: [i32; 2]) -> i32x16<S> {
    let factors = i32x16::splat(simd, first & 0xffff | second << 16);
    simd.pairwise_dot_product_i16x32(pair.bitcast(), factors.bitcast())
}

/// The transform of eight inputs, given as [`PAIRS`], scaled by 2^13 and plus `bias`.
/// The factors are libjpeg's rounded constants, multiplied out.
#[inline(always)]
fn pass<S: Simd>(simd: S, [even_04, even_26, odd_13, odd_57]: [i32x16<S>; 4], bias: i32) -> [i32x16<S>; 8] {
    const ODD: [[[i32; 2]; 2]; 4] = [
        [[11363, 9633], [6437, 2260]],
        [[9633, -2259], [-11362, -6436]],
        [[6437, -11362], [2261, 9633]],
        [[2260, -6436], [9633, -11363]],
    ];
    let (sum, difference) =
        (dot(simd, even_04, [8192, 8192]) + bias, dot(simd, even_04, [8192, -8192]) + bias);
    let (outer, inner) = (dot(simd, even_26, [10703, 4433]), dot(simd, even_26, [4433, -10704]));
    let evens = [sum + outer, difference + inner, difference - inner, sum - outer];
    let mut outputs = [sum; 8];
    for index in 0..4 {
        let odd = dot(simd, odd_13, ODD[index][0]) + dot(simd, odd_57, ODD[index][1]);
        (outputs[index], outputs[7 - index]) = (evens[index] + odd, evens[index] - odd);
    }
    outputs
}
