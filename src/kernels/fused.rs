//! The one pass that flips, reorders, normalises and converts pictures of the usual types and channel counts.
//!
//! A step takes as many pixels as a vector has floats. One shuffle for each channel spreads their bytes over
//! the lanes in whatever order the output wants, so flips and both channel orders cost the same.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch};

use super::Canvas;
use super::lanes::{WIDEST, end_stream, load, load_f16, prefetch, rows_ahead, store, to_f16};
use crate::array::{DType, Plane};

/// How far ahead of a store its cache line is asked for.
const WRITE_AHEAD: isize = 1024;

/// What is done to the pixels: flips, and `value * scale + shift` for each channel.
#[derive(Clone, Copy)]
pub(super) struct Pass<'a> {
    pub hflip: bool,
    pub vflip: bool,
    pub to: DType,
    pub affine: Option<&'a [(f64, f64)]>,
}

/// Runs the pass, or returns false if this kernel does not cover the case. `tables` are without and with `hflip`.
pub(super) fn run(
    level: Level,
    plane: &Plane<'_>,
    pass: &Pass<'_>,
    canvas: &mut Canvas<'_>,
    tables: &mut [Tables; 2],
) -> bool {
    let tables = &mut tables[usize::from(pass.hflip)];
    let converts = matches!(plane.dtype, DType::U8 | DType::U16 | DType::F16 | DType::F32)
        && matches!(pass.to, DType::F16 | DType::BF16 | DType::F32);
    if !converts && (plane.dtype != pass.to || pass.affine.is_some()) {
        return false;
    }
    match (plane.channels, plane.dtype.size()) {
        (1, 1) => dispatch!(level, simd => rows::<_, 1, 1>(simd, plane, pass, canvas, tables)),
        (3, 1) => dispatch!(level, simd => rows::<_, 3, 1>(simd, plane, pass, canvas, tables)),
        (4, 1) => dispatch!(level, simd => rows::<_, 4, 1>(simd, plane, pass, canvas, tables)),
        (1, 2) => dispatch!(level, simd => rows::<_, 1, 2>(simd, plane, pass, canvas, tables)),
        (3, 2) => dispatch!(level, simd => rows::<_, 3, 2>(simd, plane, pass, canvas, tables)),
        (4, 2) => dispatch!(level, simd => rows::<_, 4, 2>(simd, plane, pass, canvas, tables)),
        (1, 4) => dispatch!(level, simd => rows::<_, 1, 4>(simd, plane, pass, canvas, tables)),
        (3, 4) => dispatch!(level, simd => rows::<_, 3, 4>(simd, plane, pass, canvas, tables)),
        _ => false,
    }
}

/// How a step's bytes are spread over its output vectors.
#[derive(Clone, Copy, Default, PartialEq)]
struct Spread {
    lanes: usize,
    channels: usize,
    element_len: usize,
    lane_len: usize,
    planar: bool,
}

/// For each of a step's output vectors: the bytes that it takes, and the scale and shift of its lanes.
///
/// They are kept from picture to picture, since making them costs as much as a small picture.
#[derive(Default)]
pub(super) struct Tables {
    made_for: (Spread, Vec<(f64, f64)>),
    vectors: Vec<([u8; WIDEST], [f32; WIDEST / 4], [f32; WIDEST / 4])>,
}

impl Tables {
    #[cold]
    fn make(&mut self, spread: Spread, hflip: bool, affine: &[(f64, f64)]) {
        let Spread { lanes, channels, element_len, lane_len, planar } = spread;
        self.made_for = (spread, affine.to_vec());
        self.vectors = vec![([0; WIDEST], [1.0; WIDEST / 4], [0.0; WIDEST / 4]); channels];
        for element in 0..channels * lanes {
            let (vector, lane) = (element / lanes, element % lanes);
            let (pick, scale, shift) = &mut self.vectors[vector];
            let (pixel, channel) =
                if planar { (lane, vector) } else { (element / channels, element % channels) };
            let first = (if hflip { lanes - 1 - pixel } else { pixel } * channels + channel) * element_len;
            (0..element_len).for_each(|byte| pick[lane * lane_len + byte] = (first + byte) as u8);
            if let Some(pair) = affine.get(channel) {
                (scale[lane], shift[lane]) = (pair.0 as f32, pair.1 as f32);
            }
        }
    }
}

/// For pixels of `C` elements of `SIZE` bytes.
#[inline(always)]
fn rows<S: Simd, const C: usize, const SIZE: usize>(
    simd: S,
    plane: &Plane<'_>,
    pass: &Pass<'_>,
    canvas: &mut Canvas<'_>,
    tables: &mut Tables,
) -> bool {
    let (lanes, Pass { hflip, vflip, to, .. }) = (S::f32s::LEN, *pass);
    let Some(last) = plane.width.checked_sub(lanes) else { return false };
    let (verbatim, from_f16) =
        (plane.dtype == to && pass.affine.is_none(), SIZE == 2 && plane.dtype == DType::F16);
    // Integers are spread over 32-bit lanes as they are picked; anything else stays packed.
    let lane_len = if verbatim || from_f16 { SIZE } else { 4 };
    let mut vectors = [(S::u8s::splat(simd, 0), S::f32s::splat(simd, 0.0), S::f32s::splat(simd, 0.0)); C];
    let spread =
        Spread { lanes, channels: C, element_len: SIZE, lane_len, planar: canvas.plane_stride.is_some() };
    let affine = pass.affine.unwrap_or_default();
    if tables.made_for.0 != spread || tables.made_for.1 != affine {
        tables.make(spread, hflip, affine);
    }
    for (vector, (pick, scale, shift)) in vectors.iter_mut().zip(&tables.vectors) {
        *vector = (
            load(simd, pick, 0),
            S::f32s::from_slice(simd, &scale[..lanes]),
            S::f32s::from_slice(simd, &shift[..lanes]),
        );
    }
    let upper_halves = S::u8s::from_fn(simd, |byte| ((byte / 2 * 4 + 2 + byte % 2) % S::u8s::LEN) as u8);

    let (row_stride, out_len) = (canvas.row_stride, lanes * to.size());
    let (pixel_step, vector_step) = match canvas.plane_stride {
        Some(plane_stride) => (to.size(), plane_stride),
        None => (C * to.size(), out_len),
    };
    let offsets = canvas.bytes.as_ptr().addr() | row_stride | vector_step | (last * pixel_step);
    let (stream, bytes) =
        (canvas.is_large && out_len >= 16 && offsets.is_multiple_of(out_len), &mut *canvas.bytes);
    let ahead = match plane.height {
        1 => 4 * WRITE_AHEAD,
        _ => rows_ahead(plane.width * C * SIZE) * plane.stride as isize * if vflip { -1 } else { 1 },
    };
    // How many vectors the pixels of a step fill.
    let spans = (C * SIZE).div_ceil(4);
    for y in 0..plane.height {
        let row = &plane.bytes[if vflip { plane.height - 1 - y } else { y } * plane.stride..];
        for step in 0..plane.width.div_ceil(lanes) {
            // The last step overlaps the one before it rather than run past the row.
            let x = (step * lanes).min(last);
            let first = if hflip { last - x } else { x } * C * SIZE;
            let mut pixels = [S::u8s::splat(simd, 0); 3];
            for (number, pixels) in pixels.iter_mut().enumerate().take(spans) {
                *pixels = load(simd, row, first + number * S::u8s::LEN);
                prefetch(row, ahead + (x * C * SIZE + 64 * number) as isize);
            }
            for (number, &(pick, scale, shift)) in vectors.iter().enumerate() {
                let out = &mut bytes[y * row_stride + x * pixel_step + number * vector_step..];
                if !stream {
                    prefetch(out, WRITE_AHEAD);
                }
                let mut picked = match spans {
                    1 => pixels[0].swizzle_dyn(pick),
                    _ => pixels[0].concat_swizzle_dyn(pixels[1], pick),
                };
                if spans == 3 {
                    let third = (2 * S::u8s::LEN) as u8;
                    picked = pick.simd_lt(third).select(picked, pixels[2].swizzle_dyn(pick - third));
                }
                if verbatim {
                    store(simd, &picked.as_slice()[..SIZE * lanes], out, stream);
                    continue;
                }
                let values: S::f32s = match SIZE {
                    4 => S::f32s::from_bytes(picked),
                    2 if from_f16 => load_f16(simd, picked.as_slice()),
                    2 => (S::i32s::from_bytes(picked) & 0xffff).to_float(),
                    _ => (S::i32s::from_bytes(picked) & 0xff).to_float(),
                };
                let values = values.mul_add(scale, shift);
                if to == DType::F16 {
                    store(simd, &to_f16(simd, values)[..2 * lanes], out, stream);
                } else if to == DType::F32 {
                    store(simd, values.to_bytes().as_slice(), out, stream);
                } else {
                    // Rounding could carry a NaN over into a number.
                    let values = values.simd_eq(values).select(values, S::f32s::splat(simd, f32::NAN));
                    let bits = S::u32s::from_bytes(values.to_bytes());
                    let rounded = (bits + 0x7fff + ((bits >> 16) & 1)).to_bytes();
                    store(simd, &rounded.swizzle_dyn(upper_halves).as_slice()[..2 * lanes], out, stream);
                }
            }
        }
    }
    end_stream();
    true
}
