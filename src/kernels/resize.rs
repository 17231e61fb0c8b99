//! Resizing into scratch memory: nearest for masks, antialiased bilinear for images.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, f32x4};

use super::convert::widen;
use super::lanes::WIDEST;
use super::resize_bytes::ByteResizer;
use super::taps::{Axis, Taps};
use crate::array::{DType, Geometry, Plane};

/// Tables and buffers that one thread keeps from picture to picture.
#[derive(Default)]
pub(super) struct Resizer {
    rows: Taps,
    columns: Taps,
    bytes: ByteResizer,
    nearest: Vec<usize>,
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
    /// The kept part of the resized picture, by nearest neighbour. `plane` is what the geometry needs.
    pub fn nearest(&mut self, plane: &Plane<'_>, geometry: &Geometry) -> Plane<'_> {
        let ([rows, columns], pixel_len) = (Axis::both(geometry), plane.pixel_len());
        self.nearest.clear();
        self.nearest.extend(columns.nearest());
        let (height, stride) = (rows.kept.len(), self.nearest.len() * pixel_len);
        let out: &mut [u8] = bytemuck::cast_slice_mut(room(&mut self.output, (height * stride).div_ceil(4)));
        let mut last = None;
        for (y, source) in rows.nearest().enumerate() {
            if last.replace(source) == Some(source) {
                out.copy_within((y - 1) * stride..y * stride, y * stride);
                continue;
            }
            let (row, out) = (plane.row(source), &mut out[y * stride..][..stride]);
            match pixel_len {
                1 => pick(1, row, &self.nearest, out),
                2 => pick(2, row, &self.nearest, out),
                4 => pick(4, row, &self.nearest, out),
                _ => pick(pixel_len, row, &self.nearest, out),
            }
        }
        Plane { bytes: out, height, width: self.nearest.len(), stride, ..*plane }
    }

    /// The same for images. The result is u8 or f32, in the units of the source.
    ///
    /// Rows are blended first, unlike in Pillow: that pass is the cheaper one, and it sees all source pixels.
    pub fn bilinear(&mut self, level: Level, plane: &Plane<'_>, geometry: &Geometry) -> Plane<'_> {
        let [rows, columns] = Axis::both(geometry);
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
        let (source_len, row_len) = (plane.width * channels, width * channels + 4);
        let out = room(&mut self.output, height * row_len);
        let (widened, blended) =
            (room(&mut self.widened, source_len), room(&mut self.blended, source_len + 4));
        for ((sources, weights), out) in self.rows.iter().zip(out.chunks_exact_mut(row_len)) {
            blended.fill(0.0);
            for (source, &weight) in sources.clone().zip(weights).filter(|(_, weight)| **weight > 0.0) {
                widen(level, plane.dtype, plane.row(source), widened);
                dispatch!(level, _simd => blended.iter_mut().zip(&*widened).for_each(|(sum, value)| *sum += value * weight));
            }
            dispatch!(level, simd => blend_columns(simd, blended, &self.columns, channels, out));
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
fn pick(pixel_len: usize, row: &[u8], columns: &[usize], out: &mut [u8]) {
    for (to, &column) in out.chunks_exact_mut(pixel_len).zip(columns) {
        to.copy_from_slice(&row[column * pixel_len..][..pixel_len]);
    }
}

/// Four channels at a time. Surplus lanes land on the next pixel, which then overwrites them.
#[inline(always)]
fn blend_columns<S: Simd>(simd: S, row: &[f32], taps: &Taps, channels: usize, out: &mut [f32]) {
    for (x, (sources, weights)) in taps.iter().enumerate() {
        for first in (0..channels).step_by(4) {
            let mut sum = f32x4::splat(simd, 0.0);
            for (source, &weight) in sources.clone().zip(weights) {
                sum += f32x4::from_slice(simd, &row[source * channels + first..][..4]) * weight;
            }
            sum.store_slice(&mut out[x * channels + first..][..4]);
        }
    }
}
