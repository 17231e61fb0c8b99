//! Runs of elements through f32: widened, scaled, shifted and narrowed in one go.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch};

use super::lanes::{WIDEST, WRITE_AHEAD, load_f16, prefetch_all, store, to_f16};
use crate::array::{DType, Element};

/// The elements of one step: enough to hide the cost of the loop around it.
const STEP: usize = 32;
/// How far ahead of a load its cache line is asked for.
const READ_AHEAD: isize = 4096;

/// Whether this type can be scaled here: an f32 holds each of its values.
pub(super) fn fits_f32(dtype: DType) -> bool {
    dtype.size() <= 2 || dtype == DType::F32
}

/// The scales and shifts of elements whose channels take turns, from each channel on for a step.
pub(super) struct Factors(Vec<[[f32; STEP]; 2]>);

impl Factors {
    /// `affine` has a scale and a shift for each channel.
    pub fn new(affine: &[(f64, f64)]) -> Self {
        let pair = |first: usize, at: usize| affine[(first + at) % affine.len()];
        let step = |first| {
            [
                std::array::from_fn(|at| pair(first, at).0 as f32),
                std::array::from_fn(|at| pair(first, at).1 as f32),
            ]
        };
        Self((0..affine.len()).map(step).collect())
    }
}

/// One conversion between types that [`fits_f32`]. Integers are rounded to the nearest, and saturate.
#[derive(Clone, Copy)]
pub(super) struct Scaling<'a> {
    pub from: DType,
    pub to: DType,
    /// `None` leaves the values as they are.
    pub factors: Option<&'a Factors>,
    /// Whether the output is part of something that no cache holds. If so, `end_stream` must follow.
    pub is_large: bool,
}

impl Scaling<'_> {
    pub fn plain(from: DType, to: DType) -> Self {
        Self { from, to, factors: None, is_large: false }
    }

    /// Converts all of `bytes`, which start at a pixel, into all of `out`.
    pub fn run(self, level: Level, bytes: &[u8], out: &mut [u8]) {
        use DType::{BF16, F16, F32, U8, U16};
        let (from, to) = (self.from, self.to);
        if bytes.len() < STEP * from.size() {
            let (mut source, mut result) = ([0; 4 * STEP], [0; 4 * STEP]);
            source[..bytes.len()].copy_from_slice(bytes);
            let short = Self { is_large: false, ..self };
            short.run(level, &source[..STEP * from.size()], &mut result[..STEP * to.size()]);
            return out.copy_from_slice(&result[..out.len()]);
        }
        // The usual pairs are compiled without the choice of types in their loop.
        macro_rules! pairs {
            ($($from:ident $to:ident),+) => {
                match (from, to) {
                    $(($from, $to) => dispatch!(level, simd => self.steps(simd, $from, $to, bytes, out)),)+
                    _ => dispatch!(level, simd => self.steps(simd, from, to, bytes, out)),
                }
            };
        }
        pairs!(U8 F16, U8 BF16, U8 F32, U16 F16, U16 F32, F16 F16, F16 F32, F32 F16, F32 F32);
    }

    #[inline(always)]
    fn steps<S: Simd>(self, simd: S, from: DType, to: DType, bytes: &[u8], out: &mut [u8]) {
        // Adding -0 changes nothing, where adding 0 would change -0.
        let factors = self.factors.map_or(&[[[1.0; STEP], [-0.0; STEP]]][..], |factors| &factors.0);
        let (source_len, out_len, period) = (STEP * from.size(), STEP * to.size(), factors.len());
        // Streaming part of a cache line is far slower than storing it.
        let stream = self.is_large
            && out.as_ptr().addr().is_multiple_of(64)
            && out.len().is_multiple_of(out_len.max(64));
        let (mut channel, advance) = (0, if period == 1 { 0 } else { STEP % period });
        for (source, out) in bytes.chunks_exact(source_len).zip(out.chunks_exact_mut(out_len)) {
            prefetch_all(source, READ_AHEAD);
            if stream {
                step(simd, from, to, source, &factors[channel], out, true);
            } else {
                prefetch_all(out, WRITE_AHEAD);
                step(simd, from, to, source, &factors[channel], out, false);
            }
            channel += advance;
            channel -= if channel >= period { period } else { 0 };
        }
        // The last step overlaps the one before it.
        let last = bytes.len() / from.size() - STEP;
        if !last.is_multiple_of(STEP) {
            let (source, out) = (&bytes[last * from.size()..], &mut out[last * to.size()..]);
            step(simd, from, to, source, &factors[last % period], out, false);
        }
    }
}

#[inline(always)]
fn step<S: Simd>(
    simd: S,
    from: DType,
    to: DType,
    source: &[u8],
    [scales, shifts]: &[[f32; STEP]; 2],
    out: &mut [u8],
    stream: bool,
) {
    let lanes = S::f32s::LEN;
    for number in 0..STEP / lanes {
        let at = number * lanes;
        let values = load_floats(simd, from, &source[at * from.size()..]).mul_add(
            S::f32s::from_slice(simd, &scales[at..at + lanes]),
            S::f32s::from_slice(simd, &shifts[at..at + lanes]),
        );
        store_floats(simd, values, to, &mut out[at * to.size()..], stream);
    }
}

/// The elements at the start of `bytes`, of a type that [`fits_f32`].
#[inline(always)]
pub(super) fn load_floats<S: Simd>(simd: S, dtype: DType, bytes: &[u8]) -> S::f32s {
    #[inline(always)]
    fn whole<S: Simd, T: Element + Into<i32>>(simd: S, bytes: &[u8]) -> S::i32s {
        let bytes = &bytes[..S::f32s::LEN * size_of::<T>()];
        S::i32s::from_fn(simd, |lane| T::read(&bytes[lane * size_of::<T>()..]).into())
    }
    match dtype {
        DType::Bool | DType::U8 => whole::<S, u8>(simd, bytes).to_float(),
        DType::I8 => whole::<S, i8>(simd, bytes).to_float(),
        DType::U16 => whole::<S, u16>(simd, bytes).to_float(),
        DType::I16 => whole::<S, i16>(simd, bytes).to_float(),
        DType::F16 => load_f16(simd, bytes),
        DType::BF16 => S::f32s::from_bytes((whole::<S, u16>(simd, bytes) << 16).to_bytes()),
        _ => S::f32s::from_bytes(S::u8s::from_slice(simd, &bytes[..S::u8s::LEN])),
    }
}

#[inline(always)]
fn store_floats<S: Simd>(simd: S, values: S::f32s, dtype: DType, out: &mut [u8], stream: bool) {
    let lanes = S::f32s::LEN;
    let (low, high) = match dtype {
        DType::F32 => return store(simd, values.to_bytes().as_slice(), out, stream),
        DType::F16 => return store(simd, &to_f16(simd, values)[..2 * lanes], out, stream),
        DType::BF16 => {
            // Ties go to even. Rounding could carry a NaN over into a number.
            let values = values.simd_eq(values).select(values, S::f32s::splat(simd, f32::NAN));
            let bits = S::u32s::from_bytes(values.to_bytes());
            let rounded = (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
            return store(simd, &low_bytes::<S, 2>(rounded)[..2 * lanes], out, stream);
        }
        DType::Bool => (0.0, 1.0),
        DType::U8 => (0.0, 255.0),
        DType::I8 => (-128.0, 127.0),
        DType::U16 => (0.0, 65535.0),
        _ => (-32768.0, 32767.0),
    };
    // NaN gives 0. Adding 1.5 * 2^23 pushes the fraction out of the mantissa, and leaves the integer in its low bits.
    let values = values.simd_eq(values).select(values, S::f32s::splat(simd, 0.0));
    let rounded = S::u32s::from_bytes((values.max(low).min(high) + 12_582_912.0).to_bytes());
    match dtype.size() {
        1 => store(simd, &low_bytes::<S, 1>(rounded)[..lanes], out, false),
        _ => store(simd, &low_bytes::<S, 2>(rounded)[..2 * lanes], out, stream),
    }
}

/// The lowest `SIZE` bytes of each lane, back to back.
#[inline(always)]
fn low_bytes<S: Simd, const SIZE: usize>(lanes: S::u32s) -> [u8; WIDEST] {
    let picks = S::u8s::from_fn(lanes.token(), |byte| ((byte / SIZE * 4 + byte % SIZE) % S::u8s::LEN) as u8);
    let mut bytes = [0; WIDEST];
    lanes.to_bytes().swizzle_dyn(picks).store_slice(&mut bytes[..S::u8s::LEN]);
    bytes
}
