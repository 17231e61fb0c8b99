//! Resizing into scratch memory: nearest for masks, antialiased bilinear for images.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, f32x4};

use super::cast::cast;
use super::lanes::{WIDEST, prefetch};
use super::resize_bytes::{ByteResizer, ROWS};
use super::scale::load_floats;
use super::taps::{Axis, Taps};
use crate::array::{DType, Geometry, Plane, Rect};

/// Tables and buffers that one thread keeps from picture to picture.
#[derive(Default)]
pub(super) struct Resizer {
    rows: Taps,
    columns: Taps,
    bytes: ByteResizer,

    widened: Vec<f32>,
    blended: Vec<f32>,
    output: Vec<f32>,
}

/// At least `len` elements of `buffer`, with whatever they held.
pub(super) fn room<T: Copy + Default>(buffer: &mut Vec<T>, len: usize) -> &mut [T] {
    if buffer.len() < len {
        buffer.resize(len, T::default());
    }
    &mut buffer[..len]
}

impl Resizer {
    /// The kept part of the resized picture. `plane` is what the geometry needs.
    ///
    /// Masks and u8 images keep their type; other images become f32, in the units of the source. Rows are blended
    /// first, unlike in Pillow: that pass is the cheaper one, and it sees all source pixels.
    pub fn resize(
        &mut self,
        level: Level,
        plane: &Plane<'_>,
        geometry: &Geometry,
        is_mask: bool,
    ) -> Plane<'_> {
        let [rows, columns] = Axis::both(geometry, is_mask);
        let (height, width, channels) = (rows.kept.len(), columns.kept.len(), plane.channels);
        if self.rows.update(rows) | self.columns.update(columns) {
            self.bytes.forget();
        }
        // Vector stores run past the end of a row.
        if ByteResizer::covers(plane, &self.rows, &self.columns) {
            let stride = (width * channels + WIDEST).next_multiple_of(WIDEST);
            let out = bytemuck::cast_slice_mut(room(&mut self.output, (height + 3) * stride / 4));
            self.bytes.run(level, plane, &self.rows, &self.columns, out, stride);
            return Plane { bytes: out, height, width, stride, ..*plane };
        }
        if is_mask {
            let (pixel_len, stride) = (plane.pixel_len(), width * plane.pixel_len());
            let out = bytemuck::cast_slice_mut(room(&mut self.output, (height * stride).div_ceil(4)));
            for (source, out) in self.rows.sources.iter().zip(out.chunks_exact_mut(stride)) {
                let row = plane.row(source.start);
                match pixel_len {
                    1 => pick(1, row, &self.columns, out),
                    2 => pick(2, row, &self.columns, out),
                    4 => pick(4, row, &self.columns, out),
                    _ => pick(pixel_len, row, &self.columns, out),
                }
            }
            return Plane { bytes: out, height, width, stride, ..*plane };
        }
        let (source_len, row_len) = (plane.width * channels, width * channels);
        let out = room(&mut self.output, height.next_multiple_of(ROWS) * row_len);
        let (widened, blended) =
            (room(&mut self.widened, source_len), room(&mut self.blended, 2 * ROWS * source_len));
        let (lines, columns) = blended.split_at_mut(ROWS * source_len);
        let mut taps = self.rows.iter();
        for out in out.chunks_exact_mut(ROWS * row_len) {
            for (line, (sources, weights)) in lines.chunks_exact_mut(source_len).zip(&mut taps) {
                let (rows, weights) = (
                    plane.crop(Rect { y: sources.start, ..Rect::whole(sources.len(), plane.width) }),
                    &weights[..sources.len()],
                );
                match plane.dtype {
                    _ if source_len < WIDEST => blend_widened(&rows, weights, widened, line),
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
            let columns = bytemuck::cast_slice_mut(columns);
            dispatch!(level, simd => blend_columns(simd, lines, columns, &self.columns, channels, out));
        }
        Plane {
            bytes: bytemuck::cast_slice(out),
            dtype: DType::F32,
            height,
            width,
            channels,
            stride: 4 * row_len,
        }
    }
}

#[inline(always)]
fn pick(pixel_len: usize, row: &[u8], columns: &Taps, out: &mut [u8]) {
    for (to, column) in out.chunks_exact_mut(pixel_len).zip(&columns.sources) {
        to.copy_from_slice(&row[column.start * pixel_len..][..pixel_len]);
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
            (0..source.len())
                .step_by(64)
                .for_each(|at| prefetch(source, (weights.len() * stride + at) as isize));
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

/// Blends the columns of four lines, which are first turned so that a vector holds one element of each.
#[inline(always)]
fn blend_columns<S: Simd>(
    simd: S,
    lines: &[f32],
    turned: &mut [[f32; ROWS]],
    taps: &Taps,
    channels: usize,
    out: &mut [f32],
) {
    let [a, b, c, d] = [0, 1, 2, 3].map(|line| &lines[line * turned.len()..][..turned.len()]);
    for (at, column) in turned.iter_mut().enumerate() {
        *column = [a[at], b[at], c[at], d[at]];
    }
    let row_len = out.len() / ROWS;
    for (x, (sources, weights)) in taps.iter().enumerate() {
        let window = &turned[sources.start * channels..sources.end * channels];
        for channel in 0..channels {
            let (mut sum, mut at) = (f32x4::splat(simd, 0.0), channel);
            for &weight in &weights[..sources.len()] {
                sum += f32x4::from_slice(simd, &window[at]) * weight;
                at += channels;
            }
            (0..ROWS).for_each(|line| out[line * row_len + x * channels + channel] = sum[line]);
        }
    }
}
