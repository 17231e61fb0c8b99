//! The choice of instruction set, and the few vector operations that are not portable.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;
use std::sync::OnceLock;

use fearless_simd::Level;
use fearless_simd::prelude::*;
use half::f16;
use half::slice::HalfFloatSliceExt;

/// The most bytes in a vector.
pub(super) const WIDEST: usize = 64;

/// The instruction sets of this processor by name, the best first.
pub(super) fn levels() -> Vec<(&'static str, Level)> {
    let best = Level::new();
    #[cfg(target_arch = "x86_64")]
    let named = [
        ("avx512", best.as_avx512().map(Level::Avx512)),
        ("avx2", best.as_avx2().map(Level::Avx2)),
        ("sse4.2", best.as_sse4_2().map(Level::Sse4_2)),
        ("sse2", best.as_sse2().map(Level::Sse2)),
    ];
    #[cfg(not(target_arch = "x86_64"))]
    let named = [("native", Some(best))];
    named.into_iter().filter_map(|(name, level)| Some((name, level?))).collect()
}

/// The best instruction set, or the one that `REELSTORE_SIMD` names if this processor has it.
#[inline]
pub(crate) fn level() -> Level {
    static LEVEL: OnceLock<Level> = OnceLock::new();
    LEVEL.get().copied().unwrap_or_else(|| {
        let wanted = std::env::var("REELSTORE_SIMD").unwrap_or_default();
        let chosen =
            levels().into_iter().find(|(name, _)| *name == wanted).map_or_else(Level::new, |found| found.1);
        *LEVEL.get_or_init(|| chosen)
    })
}

/// Asks the processor to start loading `bytes`.
#[inline(always)]
pub(crate) fn prefetch(bytes: &[u8]) {
    #[cfg(target_arch = "x86_64")]
    for line in bytes.chunks(64) {
        // SAFETY: a prefetch reads nothing and cannot fault.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(line.as_ptr().cast()) };
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = bytes;
}

/// The vector at `bytes[at..]`, with zeros for whatever lies past the end.
#[inline(always)]
pub(super) fn load<S: Simd>(simd: S, bytes: &[u8], at: usize) -> S::u8s {
    match bytes.get(at..at + S::u8s::LEN) {
        Some(whole) => S::u8s::from_slice(simd, whole),
        None => S::u8s::from_slice(simd, &padded(&bytes[at..])[..S::u8s::LEN]),
    }
}

#[cold]
fn padded(bytes: &[u8]) -> [u8; WIDEST] {
    let mut padded = [0; WIDEST];
    padded[..bytes.len()].copy_from_slice(bytes);
    padded
}

/// Rounds floats to f16 and stores them at the start of `out`.
#[inline(always)]
pub(super) fn store_f16<S: Simd>(simd: S, floats: S::f32s, out: &mut [u8]) {
    let (floats, out) = (floats.as_slice(), &mut out[..2 * S::f32s::LEN]);
    match simd.level() {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: the token proves AVX-512, whose vectors are 16 floats; `out` has their 32 bytes.
        Level::Avx512(_) => unsafe {
            let halves = _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(_mm512_loadu_ps(floats.as_ptr()));
            _mm256_storeu_si256(out.as_mut_ptr().cast(), halves);
        },
        #[cfg(target_arch = "x86_64")]
        // SAFETY: the token proves AVX2 and F16C, whose vectors are 8 floats; `out` has their 16 bytes.
        Level::Avx2(_) => unsafe {
            let halves = _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(_mm256_loadu_ps(floats.as_ptr()));
            _mm_storeu_si128(out.as_mut_ptr().cast(), halves);
        },
        _ => {
            let halves = &mut [f16::ZERO; WIDEST / 4][..floats.len()];
            halves.convert_from_f32_slice(floats);
            out.copy_from_slice(bytemuck::cast_slice(halves));
        }
    }
}

/// The f16 values at the start of `bytes`, as floats.
#[inline(always)]
pub(super) fn load_f16<S: Simd>(simd: S, bytes: &[u8]) -> S::f32s {
    let (mut vector, bytes) = (S::f32s::splat(simd, 0.0), &bytes[..2 * S::f32s::LEN]);
    let floats = vector.as_mut_slice();
    match simd.level() {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: the token proves AVX-512, whose vectors are 16 floats; `bytes` has their 32 bytes.
        Level::Avx512(_) => unsafe {
            _mm512_storeu_ps(floats.as_mut_ptr(), _mm512_cvtph_ps(_mm256_loadu_si256(bytes.as_ptr().cast())));
        },
        #[cfg(target_arch = "x86_64")]
        // SAFETY: the token proves AVX2 and F16C, whose vectors are 8 floats; `bytes` has their 16 bytes.
        Level::Avx2(_) => unsafe {
            _mm256_storeu_ps(floats.as_mut_ptr(), _mm256_cvtph_ps(_mm_loadu_si128(bytes.as_ptr().cast())));
        },
        _ => {
            let halves = &mut [f16::ZERO; WIDEST / 4][..floats.len()];
            bytemuck::cast_slice_mut(halves).copy_from_slice(bytes);
            halves.convert_to_f32_slice(floats);
        }
    }
    vector
}
