//! Copies that tell the processor what comes next.

use fearless_simd::dispatch;
use fearless_simd::prelude::*;

use super::lanes::{end_stream, level, prefetch, rows_ahead, store};
use crate::format::Run;

/// How many bytes ahead of a copy its source is asked for.
const AHEAD: usize = 4096;
/// From this length on, the system's own copy is the quickest into memory that stays cached.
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
        store(simd, &from[at..at + lanes], &mut to[at..at + lanes], false);
    }
    prefetch(from, ahead + from.len() as isize - 1);
}

/// Copies the whole cache lines of `to` around the caches.
#[inline(always)]
fn stream<S: Simd>(simd: S, from: &[u8], to: &mut [u8]) {
    let head = (to.as_ptr().addr().wrapping_neg() % 64).min(to.len());
    let end = head + (to.len() - head) / 64 * 64;
    to[..head].copy_from_slice(&from[..head]);
    let steps = from[head..end].chunks_exact(S::u8s::LEN).zip(to[head..end].chunks_exact_mut(S::u8s::LEN));
    for (from, to) in steps {
        prefetch(from, AHEAD as isize);
        store(simd, from, to, true);
    }
    to[end..].copy_from_slice(&from[end..]);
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

/// Copies sources of one length back to back. `is_large` says that `out` is part of something that no cache holds.
pub(crate) fn gather(sources: &[&[u8]], out: &mut [u8], is_large: bool) {
    let len = sources.first().map_or(0, |source| source.len());
    let later = AHEAD.div_ceil(len.max(256)) + 1;
    dispatch!(level(), simd => for (item, source) in sources.iter().enumerate() {
        let to = &mut out[item * len..][..len];
        if is_large && len >= LONG {
            stream(simd, source, to);
        } else {
            let next = sources.get(item + later).unwrap_or(source);
            copy(simd, source, to, next.as_ptr().addr().wrapping_sub(source.as_ptr().addr()) as isize);
        }
    });
    end_stream();
}
