//! The one pass that flips, reorders, normalises and converts u8 pictures of up to four channels.
//!
//! A step takes as many pixels as a vector has floats. One shuffle for each channel spreads their bytes over
//! the lanes in whatever order the output wants, so flips and both channel orders cost the same.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch};

use super::Canvas;
use super::lanes::{WIDEST, end_stream, load, prefetch, rows_ahead, store, to_f16};
use crate::array::{DType, Plane};

/// How far ahead of a store its cache line is asked for.
const WRITE_AHEAD: isize = 1024;

/// What is done to the pixels: flips, and `value * scale + shift` for each channel.
pub(super) struct Pass<'a> {
    pub hflip: bool,
    pub vflip: bool,
    pub to: DType,
    pub affine: Option<&'a [(f64, f64)]>,
}

/// Runs the pass, or returns false if this kernel does not cover the case.
pub(super) fn run(level: Level, plane: &Plane<'_>, pass: &Pass<'_>, canvas: &mut Canvas<'_>) -> bool {
    let converts = matches!(pass.to, DType::F16 | DType::BF16 | DType::F32);
    if plane.dtype != DType::U8 || !(converts || (pass.to == DType::U8 && pass.affine.is_none())) {
        return false;
    }
    macro_rules! with_output {
        ($channels:literal) => {
            match pass.to {
                DType::U8 => dispatch!(level, simd => rows::<_, $channels, { DType::U8 as u8 }>(simd, plane, pass, canvas)),
                DType::F16 => dispatch!(level, simd => rows::<_, $channels, { DType::F16 as u8 }>(simd, plane, pass, canvas)),
                DType::BF16 => dispatch!(level, simd => rows::<_, $channels, { DType::BF16 as u8 }>(simd, plane, pass, canvas)),
                _ => dispatch!(level, simd => rows::<_, $channels, { DType::F32 as u8 }>(simd, plane, pass, canvas)),
            }
        };
    }
    match plane.channels {
        1 => with_output!(1),
        3 => with_output!(3),
        4 => with_output!(4),
        _ => false,
    }
}

#[inline(always)]
fn rows<S: Simd, const C: usize, const TO: u8>(
    simd: S,
    plane: &Plane<'_>,
    pass: &Pass<'_>,
    canvas: &mut Canvas<'_>,
) -> bool {
    let (lanes, to) = (S::f32s::LEN, DType::ALL[usize::from(TO)]);
    let Some(last) = plane.width.checked_sub(lanes) else { return false };

    let (mut picks, mut scales, mut shifts) =
        ([[0; WIDEST]; C], [[1.0; WIDEST / 4]; C], [[0.0; WIDEST / 4]; C]);
    for (vector, lane) in (0..C).flat_map(|vector| (0..lanes).map(move |lane| (vector, lane))) {
        let element = vector * lanes + lane;
        let (pixel, channel) =
            if canvas.plane_stride.is_some() { (lane, vector) } else { (element / C, element % C) };
        let pixel = if pass.hflip { lanes - 1 - pixel } else { pixel };
        picks[vector][if to == DType::U8 { lane } else { 4 * lane }] = (pixel * C + channel) as u8;
        if let Some(affine) = pass.affine {
            (scales[vector][lane], shifts[vector][lane]) =
                (affine[channel].0 as f32, affine[channel].1 as f32);
        }
    }
    let mut vectors = [(S::u8s::splat(simd, 0), S::f32s::splat(simd, 0.0), S::f32s::splat(simd, 0.0)); C];
    for (number, (pick, scale, shift)) in vectors.iter_mut().enumerate() {
        *pick = load(simd, &picks[number], 0);
        *scale = S::f32s::from_slice(simd, &scales[number][..lanes]);
        *shift = S::f32s::from_slice(simd, &shifts[number][..lanes]);
    }
    let upper_halves = S::u8s::from_fn(simd, |byte| ((byte / 2 * 4 + 2 + byte % 2) % S::u8s::LEN) as u8);
    let (pixel_step, vector_step) = match canvas.plane_stride {
        Some(plane_stride) => (to.size(), plane_stride),
        None => (C * to.size(), lanes * to.size()),
    };

    let (hflip, row_stride, bytes) = (pass.hflip, canvas.row_stride, &mut *canvas.bytes);
    let offsets = bytes.as_ptr().addr() | row_stride | vector_step | (last * pixel_step);
    let stream = canvas.is_large && lanes * to.size() >= 16 && offsets.is_multiple_of(lanes * to.size());
    let ahead = rows_ahead(plane.width * C) * plane.stride as isize * if pass.vflip { -1 } else { 1 };
    for y in 0..plane.height {
        let row = &plane.bytes[if pass.vflip { plane.height - 1 - y } else { y } * plane.stride..];
        for step in 0..plane.width.div_ceil(lanes) {
            // The last step overlaps the one before it rather than run past the row.
            let x = (step * lanes).min(last);
            prefetch(row, ahead + (x * C) as isize);
            let pixels = load(simd, row, if hflip { last - x } else { x } * C);
            for (vector, &(pick, scale, shift)) in vectors.iter().enumerate() {
                let at = y * row_stride + x * pixel_step + vector * vector_step;
                let out = &mut bytes[at..at + lanes * to.size()];
                if !stream {
                    prefetch(out, WRITE_AHEAD);
                }
                let picked = pixels.swizzle_dyn(pick);
                if to == DType::U8 {
                    store(simd, &picked.as_slice()[..lanes], out, stream);
                    continue;
                }
                let values: S::f32s = (S::i32s::from_bytes(picked) & 0xff).to_float();
                let values = values.mul_add(scale, shift);
                match to {
                    DType::F16 => store(simd, &to_f16(simd, values)[..2 * lanes], out, stream),
                    DType::F32 => store(simd, values.to_bytes().as_slice(), out, stream),
                    _ => {
                        let bits = S::u32s::from_bytes(values.to_bytes());
                        let rounded = (bits + 0x7fff + ((bits >> 16) & 1)).to_bytes();
                        store(simd, &rounded.swizzle_dyn(upper_halves).as_slice()[..2 * lanes], out, stream);
                    }
                }
            }
        }
    }
    end_stream();
    true
}
