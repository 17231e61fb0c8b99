//! Bilinear resizing of pictures of any type, in f32.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, f32x8};

use super::cast::cast;
use super::lanes::{WIDEST, prefetch_all};
use super::resize::room;
use super::scale::load_floats;
use super::taps::Taps;
use crate::array::{DType, Plane, Rect};

/// Lines whose columns are blended together. They are turned, so that a vector holds one element of each.
pub(super) const LINES: usize = 8;

#[derive(Default)]
pub(super) struct FloatResizer {
    widened: Vec<f32>,
    lines: Vec<f32>,
    /// The lines turned, before and after their columns are blended.
    turned: [Vec<[f32; LINES]>; 2],
}

impl FloatResizer {
    /// Writes the result to `out`, whose rows and whose `stride` are both multiples of [`LINES`].
    pub fn run(
        &mut self,
        level: Level,
        plane: &Plane<'_>,
        rows: &Taps,
        columns: &Taps,
        out: &mut [f32],
        stride: usize,
    ) {
        let len = plane.width * plane.channels;
        let line_stride = len.next_multiple_of(LINES);
        let (widened, lines) = (room(&mut self.widened, len), room(&mut self.lines, LINES * line_stride));
        let [turned, blended] = &mut self.turned;
        let (turned, blended, mut taps) = (room(turned, line_stride), room(blended, stride), rows.iter());
        for out in out.chunks_exact_mut(LINES * stride) {
            for (line, (sources, weights)) in lines.chunks_exact_mut(line_stride).zip(&mut taps) {
                let rows = plane.crop(Rect { y: sources.start, ..Rect::whole(sources.len(), plane.width) });
                let (weights, line) = (&weights[..sources.len()], &mut line[..len]);
                match plane.dtype {
                    _ if len < WIDEST => blend_widened(&rows, weights, widened, line),
                    DType::U8 => dispatch!(level, simd => blend_rows(simd, DType::U8, &rows, weights, line)),
                    DType::U16 => {
                        dispatch!(level, simd => blend_rows(simd, DType::U16, &rows, weights, line))
                    }
                    DType::F16 => {
                        dispatch!(level, simd => blend_rows(simd, DType::F16, &rows, weights, line))
                    }
                    DType::F32 => {
                        dispatch!(level, simd => blend_rows(simd, DType::F32, &rows, weights, line))
                    }
                    _ => blend_widened(&rows, weights, widened, line),
                }
            }
            dispatch!(level, simd => {
                for (square, turned) in turned.chunks_exact_mut(LINES).enumerate() {
                    turn(simd, &lines[square * LINES..], line_stride, turned.as_flattened_mut(), LINES);
                }
                match plane.channels {
                    1 => blend_columns(simd, turned, columns, 1, blended),
                    3 => blend_columns(simd, turned, columns, 3, blended),
                    channels => blend_columns(simd, turned, columns, channels, blended),
                }
                for (square, blended) in blended.chunks_exact(LINES).enumerate() {
                    turn(simd, blended.as_flattened(), LINES, &mut out[square * LINES..], stride);
                }
            });
        }
    }
}

/// The weighted sum of `rows`, four vectors at a time. A weight of 0 must not let an infinity in.
#[inline(always)]
fn blend_rows<S: Simd>(simd: S, dtype: DType, rows: &Plane<'_>, weights: &[f32], line: &mut [f32]) {
    let (lanes, size, Plane { bytes, stride, .. }) = (S::f32s::LEN, dtype.size(), *rows);
    let last = line.len() - 4 * lanes;
    for step in 0..line.len().div_ceil(4 * lanes) {
        let (at, mut sums) = (last.min(step * 4 * lanes), [S::f32s::splat(simd, 0.0); 4]);
        for (y, &weight) in weights.iter().enumerate().filter(|(_, weight)| **weight > 0.0) {
            let source = &bytes[y * stride + at * size..][..4 * lanes * size];
            prefetch_all(source, (weights.len() * stride) as isize);
            for (sum, source) in sums.iter_mut().zip(source.chunks_exact(lanes * size)) {
                *sum = load_floats(simd, dtype, source).mul_add(weight, *sum);
            }
        }
        for (sum, out) in sums.iter().zip(line[at..][..4 * lanes].chunks_exact_mut(lanes)) {
            sum.store_slice(out);
        }
    }
}

/// The same for short rows and unusual types.
fn blend_widened(rows: &Plane<'_>, weights: &[f32], widened: &mut [f32], line: &mut [f32]) {
    line.fill(0.0);
    for (y, &weight) in weights.iter().enumerate().filter(|(_, weight)| **weight > 0.0) {
        cast(rows.dtype, rows.row(y), DType::F32, bytemuck::cast_slice_mut(widened), None);
        line.iter_mut().zip(&*widened).for_each(|(sum, value)| *sum += value * weight);
    }
}

/// Copies a square of [`LINES`] elements a side with its rows as columns.
#[inline(always)]
fn turn<S: Simd>(simd: S, from: &[f32], from_stride: usize, to: &mut [f32], to_stride: usize) {
    let mut rows = [f32x8::splat(simd, 0.0); LINES];
    for (y, row) in rows.iter_mut().enumerate() {
        *row = f32x8::from_slice(simd, &from[y * from_stride..][..LINES]);
    }
    for _ in 0..LINES.ilog2() {
        let before = rows;
        for y in 0..LINES / 2 {
            (rows[2 * y], rows[2 * y + 1]) = before[y].interleave(before[y + LINES / 2]);
        }
    }
    for (y, row) in rows.iter().enumerate() {
        row.store_slice(&mut to[y * to_stride..][..LINES]);
    }
}

#[inline(always)]
fn blend_columns<S: Simd>(
    simd: S,
    turned: &[[f32; LINES]],
    taps: &Taps,
    channels: usize,
    out: &mut [[f32; LINES]],
) {
    /// Channels that share the loop over the taps.
    const TOGETHER: usize = 4;
    for ((sources, weights), out) in taps.iter().zip(out.chunks_exact_mut(channels)) {
        let window = &turned[sources.start * channels..sources.end * channels];
        for (group, out) in out.chunks_mut(TOGETHER).enumerate() {
            let mut sums = [f32x8::splat(simd, 0.0); TOGETHER];
            for (pixel, &weight) in window.chunks_exact(channels).zip(weights) {
                for (sum, element) in sums.iter_mut().zip(&pixel[group * TOGETHER..]) {
                    *sum = f32x8::from_slice(simd, element).mul_add(weight, *sum);
                }
            }
            for (sum, out) in sums.iter().zip(out) {
                sum.store_slice(out);
            }
        }
    }
}
