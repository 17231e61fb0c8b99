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
/// The bytes within which every instruction set shuffles in one instruction.
pub(super) const BLOCK: usize = 16;
/// How far ahead of a store its cache line is asked for.
pub(super) const WRITE_AHEAD: isize = 1024;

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

/// Asks the processor to start loading the cache line `offset` bytes from the start of `bytes`, wherever that is.
///
/// By itself it foresees neither flipped rows, nor the next page, nor the next shuffled sample.
#[inline(always)]
pub(super) fn prefetch(bytes: &[u8], offset: isize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch reads nothing and cannot fault.
    unsafe {
        _mm_prefetch::<_MM_HINT_T0>(bytes.as_ptr().wrapping_offset(offset).cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = (bytes, offset);
}

/// Prefetches as many bytes as `bytes` has, from `offset` bytes further on.
#[inline(always)]
pub(crate) fn prefetch_all(bytes: &[u8], offset: isize) {
    for line in 0..bytes.len().div_ceil(64) {
        prefetch(bytes, offset + 64 * line as isize);
    }
}

/// How many rows of `len` bytes prefetching runs ahead.
#[inline(always)]
pub(super) fn rows_ahead(len: usize) -> isize {
    (4096 / len.max(1)).clamp(1, 16) as isize
}

/// Copies up to a vector of bytes to the start of `out`. With `stream`, aligned ones go around the caches, which spares reading
/// the lines that they replace; [`end_stream`] must follow before anything reads them.
#[inline(always)]
pub(super) fn store<S: Simd>(simd: S, bytes: &[u8], out: &mut [u8], stream: bool) {
    let out = &mut out[..bytes.len()];
    #[cfg(target_arch = "x86_64")]
    if stream && out.as_ptr().addr().is_multiple_of(out.len()) {
        let (from, to) = (bytes.as_ptr(), out.as_mut_ptr());
        // SAFETY: both sides have the length of the vector, `to` is aligned to it, and the token proves the
        // instruction set.
        unsafe {
            match (bytes.len(), simd.level()) {
                (64, Level::Avx512(_)) => {
                    return _mm512_stream_si512(to.cast(), _mm512_loadu_si512(from.cast()));
                }
                (32, Level::Avx512(_) | Level::Avx2(_)) => {
                    return _mm256_stream_si256(to.cast(), _mm256_loadu_si256(from.cast()));
                }
                (16, _) => return _mm_stream_si128(to.cast(), _mm_loadu_si128(from.cast())),
                _ => {}
            }
        }
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = (simd, stream);
    out.copy_from_slice(bytes);
}

/// Orders streamed stores before whatever follows.
#[inline(always)]
pub(super) fn end_stream() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has the instruction.
    unsafe {
        _mm_sfence();
    }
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

/// Floats rounded to f16, in the first half of a vector's bytes.
#[inline(always)]
pub(super) fn to_f16<S: Simd>(simd: S, floats: S::f32s) -> [u8; WIDEST / 2] {
    let (floats, mut halves) = (floats.as_slice(), [f16::ZERO; WIDEST / 4]);
    match simd.level() {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: the token proves AVX-512, whose vectors are 16 floats; `halves` has room for them.
        Level::Avx512(_) => unsafe {
            let rounded = _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(_mm512_loadu_ps(floats.as_ptr()));
            _mm256_storeu_si256(halves.as_mut_ptr().cast(), rounded);
        },
        #[cfg(target_arch = "x86_64")]
        // SAFETY: the token proves AVX2 and F16C, whose vectors are 8 floats; `halves` has room for them.
        Level::Avx2(_) => unsafe {
            let rounded = _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(_mm256_loadu_ps(floats.as_ptr()));
            _mm_storeu_si128(halves.as_mut_ptr().cast(), rounded);
        },
        _ => halves[..floats.len()].convert_from_f32_slice(floats),
    }
    bytemuck::cast(halves)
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
