//! Bringing exactly the bytes of a group of items into memory, through the page cache or around it.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::budget::Kept;
use crate::batch::{BatchPlan, Pending};
use crate::format::Region;
use crate::pool::Pool;
use crate::store::{Fetched, Stored, whole_pages};
use crate::{Field, Result};

/// How the bytes of one range are read.
#[derive(Clone, Copy, PartialEq)]
enum Route {
    /// Requested without waiting, and then used through the map.
    Mapped,
    /// Read into a buffer, and left in the page cache: where page faults are slow or can fail.
    Buffered,
    /// Read into a buffer, around the page cache.
    Direct,
}

/// The bytes of one group, ready for filling.
#[derive(Default)]
pub(super) struct Prefetched {
    /// Those that are not to be read through the map.
    pub fetched: Option<Fetched>,
    /// How many were read around the page cache.
    pub direct_bytes: usize,
}

/// Reads fields of small samples from start to end, beside the exact reads.
///
/// A disk gives many times more in order than in scattered pages, and an epoch will want all of them. Giving the
/// sweep a fixed share of the disk's time slows the start a little, and ends the scattered reads far sooner.
#[derive(Default)]
pub(super) struct Sweep(AtomicUsize);

impl Sweep {
    /// What a disk reads in order in a fraction of the time of one scattered read. Samples up to this are small.
    const STEP: usize = 16 << 10;

    fn advance(&self, plan: &BatchPlan, reads: usize) {
        let start = self.0.fetch_add(reads * Self::STEP, Relaxed);
        for strided in
            plan.array_fields().filter_map(Field::strided).filter(|strided| strided.len <= Self::STEP)
        {
            let Some(all) = strided.region() else { continue };
            let next = all.end.min(all.start + start)..all.end.min(all.start + start + reads * Self::STEP);
            strided.file.request(&next);
        }
    }
}

/// Reads and verifies what a group needs, so that filling it never waits for the disk.
pub(super) fn prefetch(
    plan: &BatchPlan,
    pending: &Pending,
    group: usize,
    kept: Kept,
    sweep: &Sweep,
    pool: &Pool,
) -> Result<Prefetched> {
    let mut reads: Vec<(Stored<'_>, Region, Route)> = Vec::new();
    plan.reads(pending, group, |_, stored, window| {
        stored.ranges(&window, |range| {
            let route = match kept.holds(&stored.entry.data, range.start) {
                false => Route::Direct,
                true if stored.file.is_remote => Route::Buffered,
                true => Route::Mapped,
            };
            let pages = whole_pages(&range);
            match reads.last_mut() {
                // Samples that are read in order make one large request.
                Some((last, open, same))
                    if *same == route
                        && std::ptr::eq(last.entry, stored.entry)
                        && (open.start..=open.end).contains(&pages.start) =>
                {
                    open.end = open.end.max(pages.end);
                }
                _ => reads.push((stored.clone(), pages, route)),
            }
        });
    })?;
    for (stored, pages, route) in &reads {
        if *route == Route::Mapped {
            stored.file.request(pages)
        } else {
            stored.file.request_checksums(pages)
        }
    }

    if kept.is_all() {
        sweep.advance(plan, reads.len());
    }

    let mut done = Prefetched::default();
    let buffered = |route: &Route| *route != Route::Mapped;
    let len = reads.iter().filter(|read| buffered(&read.2)).map(|read| read.1.len()).sum();
    let mut buffer = pool.take(len)?;
    let mut free = &mut buffer[..];
    for (stored, pages, route) in reads.iter().filter(|read| buffered(&read.2)) {
        let (file, out) = (stored.file, free.split_off_mut(..pages.len()).unwrap_or_default());
        let read = if *route == Route::Direct {
            file.read_around_cache(pages.start, out)
        } else {
            file.read_through_cache(pages.start, out)
        };
        read.and_then(|()| file.verify(pages.start, out)).map_err(|fault| stored.blame_neighbours(fault))?;
        done.direct_bytes += if *route == Route::Direct { pages.len() } else { 0 };
    }
    for (stored, pages, _) in reads.iter().filter(|read| !buffered(&read.2)) {
        stored.file.make_resident(pages).map_err(|fault| stored.blame_neighbours(fault))?;
    }
    let places =
        reads.iter().filter(|read| buffered(&read.2)).map(|(stored, pages, _)| (stored.file, pages.clone()));
    done.fetched = (len > 0).then(|| Fetched::new(buffer, places));
    Ok(done)
}
