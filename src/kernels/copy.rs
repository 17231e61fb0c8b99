//! Copies that tell the processor what comes next.

use fearless_simd::dispatch;
use fearless_simd::prelude::*;

use super::lanes::{level, prefetch, rows_ahead};
use crate::format::Run;

/// How many bytes ahead of a copy its source is asked for.
const AHEAD: usize = 4096;
/// From this length on, the system's own copy is the quickest.
const LONG: usize = 16 << 10;

/// Copies `from` to `to` while prefetching as much from `ahead` bytes further on.
#[inline(always)]
fn copy<S: Simd>(simd: S, from: &[u8], to: &mut [u8], ahead: isize) {
    let lanes = S::u8s::LEN;
    let Some(last) = from.len().checked_sub(lanes).filter(|_| from.len() < LONG) else {
        prefetch(from, ahead);
        return to.copy_from_slice(from);
    };
    // The last step overlaps the one before it. Were the steps plain, they would be compiled into a call.
    for step in 0..from.len().div_ceil(lanes) {
        let at = (step * lanes).min(last);
        prefetch(from, ahead + at as isize);
        S::u8s::from_slice(simd, &from[at..at + lanes]).store_slice(&mut to[at..at + lanes]);
    }
    prefetch(from, ahead + from.len() as isize - 1);
}

/// Copies `rows` rows of `len` bytes between buffers of any strides.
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
    let ahead = rows_ahead(len) * from_stride as isize;
    dispatch!(level(), simd => for row in 0..rows {
        copy(simd, &from[row * from_stride..][..len], &mut to[row * to_stride..][..len], ahead);
    });
}

/// Copies the rows of a run to `to`, and meanwhile prefetches those of the run that comes `next`.
pub(crate) fn copy_run(run: &Run, from: &[u8], to: &mut [u8], to_stride: usize, next: &Run) {
    let distance = next.start.wrapping_sub(run.start) as isize;
    dispatch!(level(), simd => for row in 0..run.rows.max(next.rows) {
        if row < next.rows {
            (0..next.row_len).step_by(64).for_each(|at| prefetch(from, distance + (row * next.stride + at) as isize));
        }
        if row < run.rows {
            copy(simd, &from[row * run.stride..][..run.row_len], &mut to[row * to_stride..][..run.row_len], 0);
        }
    });
}

/// Copies sources of one length back to back.
pub(crate) fn gather(sources: &[&[u8]], out: &mut [u8]) {
    let len = sources.first().map_or(0, |source| source.len());
    let later = AHEAD.div_ceil(len.max(256)) + 1;
    dispatch!(level(), simd => for (item, source) in sources.iter().enumerate() {
        let next = sources.get(item + later).unwrap_or(source);
        let ahead = next.as_ptr().addr().wrapping_sub(source.as_ptr().addr()) as isize;
        copy(simd, source, &mut out[item * len..][..len], ahead);
    });
}
