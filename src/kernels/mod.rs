//! Pixel routines. Each is written once, on portable SIMD; the instruction set is chosen at run time.

mod convert;
mod fused;
mod lanes;
mod recipe;
mod resize;
mod resize_bytes;
mod sums;
mod tally;
mod taps;
#[cfg(test)]
mod tests;

pub(crate) use convert::cast;
use fearless_simd::dispatch;
pub(crate) use lanes::{level, prefetch};
pub(crate) use recipe::Canvas;
pub use recipe::{Normalize, Recipe, Scratch};
pub(crate) use sums::band_sums;
pub(crate) use tally::*;

/// Rows up to this long are copied in line: calling `memcpy` would cost as much as the copy.
const SHORT_ROW: usize = 1024;

/// Copies `rows` rows of `len` bytes between buffers of any strides.
#[inline]
pub(crate) fn copy_rows(
    from: &[u8],
    from_stride: usize,
    to: &mut [u8],
    to_stride: usize,
    rows: usize,
    len: usize,
) {
    if from_stride == len && to_stride == len {
        return to[..rows * len].copy_from_slice(&from[..rows * len]);
    }
    dispatch!(level(), _simd => for row in 0..rows {
        let (from, to) = (&from[row * from_stride..][..len], &mut to[row * to_stride..][..len]);
        match len {
            64..=SHORT_ROW => copy_in_steps::<64>(from, to),
            16..64 => copy_in_steps::<16>(from, to),
            _ => to.copy_from_slice(from),
        }
    });
}

/// Copies at least `N` bytes, `N` at a time; the last step overlaps the one before.
#[inline(always)]
fn copy_in_steps<const N: usize>(from: &[u8], to: &mut [u8]) {
    let last = from.len() - N;
    for step in 0..from.len().div_ceil(N) {
        let at = (step * N).min(last);
        to[at..at + N].copy_from_slice(&from[at..at + N]);
    }
}
