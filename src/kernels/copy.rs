//! Copies that tell the processor what comes next.

use fearless_simd::prelude::*;
use fearless_simd::{dispatch, u8x16, u8x64};

use super::lanes::{BLOCK, end_stream, level, prefetch, rows_ahead, store};
use crate::format::Run;

/// How many bytes ahead of a copy its source is asked for.
const AHEAD: usize = 4096;
/// The pages of this many sources are asked for together, so that the processor looks up their addresses at once.
const BURST: usize = 16;
/// From this length on, the processor's own prefetching is the quickest.
const LONG: usize = 16 << 10;

/// Copies `from` to `to` while prefetching as much from `ahead` bytes further on.
#[inline(always)]
fn copy<S: Simd>(simd: S, from: &[u8], to: &mut [u8], ahead: isize) {
    let (len, to) = (from.len(), &mut to[..from.len()]);
    prefetch(from, ahead + len as isize - 1);
    if !(BLOCK..LONG).contains(&len) {
        return to.copy_from_slice(from);
    } else if len < 64 {
        prefetch(from, ahead);
        for at in [0, BLOCK, 2 * BLOCK, 3 * BLOCK] {
            let at = at.min(len - BLOCK);
            u8x16::from_slice(simd, &from[at..at + BLOCK]).store_slice(&mut to[at..at + BLOCK]);
        }
        return;
    }
    // Were the steps plain, they would be compiled into a call. The last overlaps the one before it.
    for (from, to) in from.chunks_exact(64).zip(to.chunks_exact_mut(64)) {
        prefetch(from, ahead);
        u8x64::from_slice(simd, from).store_slice(to);
    }
    if !len.is_multiple_of(64) {
        u8x64::from_slice(simd, &from[len - 64..]).store_slice(&mut to[len - 64..]);
    }
}

/// Copies the whole cache lines of `to` around the caches. Prefetching would only take up what the stores need.
#[inline(always)]
fn stream<S: Simd>(simd: S, from: &[u8], to: &mut [u8]) {
    let head = (to.as_ptr().addr().wrapping_neg() % 64).min(to.len());
    let end = head + (to.len() - head) / 64 * 64;
    for (from, to) in
        from[head..end].chunks_exact(S::u8s::LEN).zip(to[head..end].chunks_exact_mut(S::u8s::LEN))
    {
        store(simd, from, to, true);
    }
    if end - head < to.len() {
        to[..head].copy_from_slice(&from[..head]);
        to[end..].copy_from_slice(&from[end..]);
    }
}

/// Copies the runs that make up a rectangle, each with its bytes, to `out`, whose rows are `stride` bytes apart.
///
/// Tiles that lie side by side take turns row by row, so that the output is written in order.
pub(crate) fn assemble(runs: &[(Run, &[u8])], out: &mut [u8], stride: usize) {
    let first = match runs {
        [] => return,
        [(run, bytes)] if [run.stride, stride] == [run.row_len; 2] => {
            let len = run.rows * run.row_len;
            return out[..len].copy_from_slice(&bytes[..len]);
        }
        [(first, _), ..] => first,
    };
    let across = runs.iter().take_while(|(run, _)| run.y == first.y).count();
    let ahead = rows_ahead(runs[..across].iter().map(|(run, _)| run.row_len).sum()) as usize;
    let (bands, below) = (runs.chunks(across), runs.chunks(across).skip(1).map(Some).chain([None]));
    dispatch!(level(), simd => for (band, below) in bands.zip(below) {
        let top = &band[0].0;
        for row in 0..top.rows {
            // Runs that lie above each other are equally far apart, so one distance serves the whole row.
            let distance = match ((row + ahead).checked_sub(top.rows), below) {
                (Some(past), Some([(next, bytes), ..])) => {
                    let start = bytes.as_ptr().addr().wrapping_sub(band[0].1.as_ptr().addr());
                    start.wrapping_add(past.min(next.rows - 1) * next.stride).wrapping_sub(row * top.stride)
                }
                (Some(_), _) => 0,
                (None, _) => ahead * top.stride,
            };
            let (start, mut to) = (row * top.stride, &mut out[(top.y + row - first.y) * stride..]);
            for (run, bytes) in band {
                let (piece, rest) = to.split_at_mut(run.row_len);
                copy(simd, &bytes[start..start + run.row_len], piece, distance as isize);
                to = rest;
            }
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
            if item % BURST == 0 {
                for later in sources.iter().skip(item + later).take(BURST) {
                    prefetch(later, 0);
                    prefetch(later, len as isize - 1);
                }
            }
            let next = sources.get(item + later).unwrap_or(source);
            copy(simd, source, to, next.as_ptr().addr().wrapping_sub(source.as_ptr().addr()) as isize);
        }
    });
    end_stream();
}
