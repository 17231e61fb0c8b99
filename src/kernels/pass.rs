//! The pass that flips, reorders, normalises and converts a picture.
//!
//! A few rows at a time are reordered into the nearest cache, and converted from there. So memory is read once,
//! and written once and in whole cache lines.

use fearless_simd::Level;

use super::Canvas;
use super::cast::{cast, scale_in_f64};
use super::lanes::end_stream;
use super::reorder::{Reorderer, Rows};
use super::resize::room;
use super::scale::{Factors, Scaling, fits_f32};
use crate::array::{DType, Plane};

/// About this many bytes are reordered at a time: a quarter of a small first-level cache.
const BAND: usize = 8192;

/// What is done to the values.
#[derive(Clone, Copy)]
pub(super) struct Values<'a> {
    pub to: DType,
    /// Scale and shift: one pair for all channels, or one for each. Empty if values stay as they are.
    pub affine: &'a [(f64, f64)],
    pub ignore: Option<i64>,
}

/// Tables and a buffer that one thread keeps from picture to picture.
#[derive(Default)]
pub(super) struct Pass {
    reorderer: Reorderer,
    band: Vec<u8>,
    /// The factors for each plane of the output, and the pairs and planes that they were made for.
    factors: Vec<Factors>,
    made_for: (Vec<(f64, f64)>, usize),
}

impl Pass {
    /// Writes `rows` to the top left of `canvas`.
    pub fn run(&mut self, level: Level, rows: &Rows<'_>, values: Values<'_>, canvas: &mut Canvas<'_>) {
        let (Rows { plane, hflip, vflip }, Values { to, affine, ignore }) = (*rows, values);
        let Plane { dtype: from, height, width, channels, .. } = plane;
        if from == to && affine.is_empty() {
            return self.reorderer.run(level, rows, canvas);
        }
        let (planes, pixel_len) = canvas.planes(channels, to);
        let pairs =
            |number: usize| if planes > 1 && affine.len() > 1 { &affine[number..=number] } else { affine };
        let scales =
            fits_f32(from) && fits_f32(to) && to != DType::Bool && (to.is_float() || !affine.is_empty());
        if scales && !affine.is_empty() && (self.made_for.0 != affine || self.made_for.1 != planes) {
            self.factors = (0..planes).map(|number| Factors::new(pairs(number))).collect();
            self.made_for = (affine.to_vec(), planes);
        }

        // Rows that lie back to back on both sides are converted as one run.
        let (row_len, out_len) = (width * plane.pixel_len(), width * pixel_len);
        let in_place = planes == 1 && !hflip && !vflip && plane.stride == row_len;
        let band_height = match canvas.row_stride == out_len {
            false => 1,
            true if in_place => height,
            // A power of two ends on a cache line, if any number of rows does.
            true => 1 << (BAND / row_len).max(1).ilog2(),
        };
        for y in (0..height).step_by(band_height) {
            let count = band_height.min(height - y);
            let part = Plane {
                bytes: &plane.bytes[if vflip { height - y - count } else { y } * plane.stride..],
                height: count,
                ..plane
            };
            let run_len = count * row_len / planes;
            let band = if in_place {
                &part.bytes[..run_len]
            } else {
                let bytes = room(&mut self.band, count * row_len);
                let plane_stride = canvas.plane_stride.map(|_| run_len);
                let mut band = Canvas { bytes, row_stride: row_len / planes, plane_stride, is_large: false };
                self.reorderer.run(level, &Rows { plane: part, hflip, vflip }, &mut band);
                &*band.bytes
            };
            for (number, run) in band.chunks_exact(run_len).enumerate() {
                let (is_large, out) = (canvas.is_large, canvas.row(number, y, count * out_len));
                if scales {
                    let factors = self.factors.get(number).filter(|_| !affine.is_empty());
                    Scaling { from, to, factors, is_large }.run(level, run, out);
                } else if affine.is_empty() {
                    cast(from, run, to, out, ignore);
                } else {
                    scale_in_f64(from, run, to, out, pairs(number));
                }
            }
        }
        end_stream();
    }
}
