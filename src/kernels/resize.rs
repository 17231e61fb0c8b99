//! Resizing into scratch memory: nearest for masks, antialiased bilinear for images.

use fearless_simd::Level;

use super::lanes::WIDEST;
use super::resize_bytes::ByteResizer;
use super::resize_floats::{FloatResizer, LINES};
use super::taps::{Axis, Taps};
use crate::array::{DType, Geometry, Plane};

/// Tables and buffers that one thread keeps from picture to picture.
#[derive(Default)]
pub(super) struct Resizer {
    rows: Taps,
    columns: Taps,
    bytes: ByteResizer,
    floats: FloatResizer,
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
        let stride = (width * channels).next_multiple_of(LINES);
        let out = room(&mut self.output, height.next_multiple_of(LINES) * stride);
        self.floats.run(level, plane, &self.rows, &self.columns, out, stride);
        Plane {
            bytes: bytemuck::cast_slice(out),
            dtype: DType::F32,
            height,
            width,
            channels,
            stride: 4 * stride,
        }
    }
}

#[inline(always)]
fn pick(pixel_len: usize, row: &[u8], columns: &Taps, out: &mut [u8]) {
    for (to, column) in out.chunks_exact_mut(pixel_len).zip(&columns.sources) {
        to.copy_from_slice(&row[column.start * pixel_len..][..pixel_len]);
    }
}
