//! What this machine gives when reading a store: the loader, beside the disk and a plain copy of memory.

use std::hint::black_box;
use std::time::{Duration, Instant};

use crate::error::require;
use crate::format::{Fingerprint, PAGE};
use crate::loader::Budget;
use crate::pool::Pool;
use crate::random::Random;
use crate::store::{Stored, whole_pages};
use crate::{
    BatchOptions, Clip, Crop, Error, Field, Layout, Loader, LoaderOptions, Result, Store, sys, threads,
};

/// What is taken of a sequence, and of a tiled picture.
pub(crate) const CLIP_FRAMES: usize = 16;
pub(crate) const CROP_SIDE: usize = 256;
const BATCH_BYTES: usize = 16 << 20;
const MAX_BATCH: usize = 256;
/// The cold and warm timings use this much of the store, and leave the rest of the cache alone.
const PART_BYTES: u64 = 1 << 30;
/// How many direct reads are under way at once, and at most how long each is.
const DISK_DEPTH: usize = 32;
const MAX_READ: usize = 4 << 20;
/// Larger than a core's share of any CPU cache.
const COPY_BYTES: usize = 32 << 20;

/// Timings of shuffled reads of one field. Each gives bytes a second, and takes about `time`.
pub(crate) struct Trial {
    /// Of the samples that have it.
    pub field: Field,
    pub options: LoaderOptions,
    /// The mean size of what is taken of a sample.
    pub item_bytes: usize,
    time: Duration,
}

impl Trial {
    /// For the named field, or else the largest.
    pub fn new(store: &Store, name: Option<&str>, time: Duration) -> Result<Self> {
        let field = match name {
            Some(name) => store.field(name)?,
            None => store
                .fields()
                .max_by_key(Field::data_len)
                .ok_or_else(|| Error::Invalid("the store has no fields".into()))?,
        };
        let field = if field.count()? == store.len() { field } else { where_present(&field)? };
        let (len, is_tiled) = (field.store().len(), field.layout() != Layout::Plain);
        let (mut bytes, mut looked_at) = (0, 0);
        for index in (0..len).step_by(len.div_ceil(1000).max(1)) {
            let grid = field.require(index)?.grid();
            let frames = if field.is_sequence() { grid.frames.min(CLIP_FRAMES) } else { grid.frames };
            let side = |side: usize| if is_tiled { side.min(CROP_SIDE) } else { side };
            bytes += frames * side(grid.height) * side(grid.width) * grid.pixel_len;
            looked_at += 1;
        }
        require!(bytes > 0, "field {:?} has no data to read", field.name());
        let item_bytes = bytes.div_ceil(looked_at);
        let options = LoaderOptions {
            batch_size: (BATCH_BYTES / item_bytes).clamp(1, MAX_BATCH),
            shuffle: true,
            clip: field.is_sequence().then(|| Clip::new(CLIP_FRAMES)),
            crop: is_tiled.then_some(Crop::Random((CROP_SIDE, CROP_SIDE))),
            batch: BatchOptions { fields: Some(vec![field.name().into()]), ..Default::default() },
            ..Default::default()
        };
        Ok(Self { field, options, item_bytes, time })
    }

    /// The share of the field that a loader would keep cached.
    pub fn cached_share(&self) -> Result<f64> {
        Ok(Budget::new([&self.field].into_iter(), Fingerprint::default(), None)?.kept().0)
    }

    /// The loader on the store's first samples: once after dropping them from the cache, then again and again.
    ///
    /// Mapped pages cannot be dropped, so this has to come before any other timing.
    pub fn cold_and_warm(&self) -> Result<(f64, f64)> {
        let most = PART_BYTES.min(sys::available_memory().unwrap_or(u64::MAX) / 2) as usize;
        let (mut count, mut bytes, store) = (0, 0, self.field.store());
        let mut spans: Vec<Stored<'_>> = Vec::new();
        while count < store.len() && (bytes < most || count == 0) {
            let stored = self.field.require(count)?;
            (count, bytes) = (count + 1, bytes + stored.bytes.len());
            match spans.last_mut() {
                Some(span) if std::ptr::eq(span.file, stored.file) => span.bytes.end = stored.bytes.end,
                _ => spans.push(stored),
            }
        }
        for span in spans {
            // Pages of a fresh copy that are still to be written would stay.
            let _ = span.file.file.sync_data();
            sys::evict(&span.file.file, whole_pages(&span.bytes));
        }
        // Several windows of each large sample, but few enough that they seldom overlap.
        let repeat = (bytes.min(most) / count / self.item_bytes / 4).max(1);
        let options = LoaderOptions { repeat, cache_bytes: Some(u64::MAX), ..self.options.clone() };
        let loader = Loader::new(&store.select(0..count)?, options)?;
        let cold = items_a_second(&loader, self.time, usize::MAX, false)?;
        let batches = loader.stats().batches as usize;
        let warm = items_a_second(&loader, self.time, batches, true)?;
        Ok((cold * self.item_bytes as f64, warm * self.item_bytes as f64))
    }

    /// The loader, reading as it does what has no room in the cache.
    pub fn around_cache(&self) -> Result<f64> {
        let repeat = (64 * self.options.batch_size).div_ceil(self.field.store().len());
        let options = LoaderOptions { repeat, cache_bytes: Some(0), ..self.options.clone() };
        let loader = Loader::new(self.field.store(), options)?;
        Ok(items_a_second(&loader, self.time, usize::MAX, true)? * self.item_bytes as f64)
    }

    /// Many direct reads of an item's size at once, with nothing done to the bytes.
    pub fn disk(&self) -> Result<f64> {
        let len = self.item_bytes.min(MAX_READ);
        self.on_threads(DISK_DEPTH, len + 2 * PAGE, |random, buffer| {
            let stored = self.field.require(random.below(self.field.store().len()))?;
            let len = len.min(stored.bytes.len());
            let start = stored.bytes.start + random.below(stored.bytes.len() - len + 1);
            let pages = whole_pages(&(start..start + len));
            let read = stored.file.read_around_cache(pages.start, &mut buffer[..pages.len()]);
            read.map(|()| len).map_err(|fault| stored.blame(fault))
        })
    }

    /// Copying memory on the cores that a loader uses.
    pub fn memcpy(&self) -> Result<f64> {
        self.on_threads(threads::available().min(16), 2 * COPY_BYTES, |_, buffer| {
            black_box(buffer).copy_within(..COPY_BYTES, COPY_BYTES);
            Ok(COPY_BYTES)
        })
    }

    /// Repeats `work`, which gives the bytes it moved, on threads that each have a buffer of `len`.
    fn on_threads(
        &self,
        count: usize,
        len: usize,
        work: impl Fn(&mut Random, &mut [u8]) -> Result<usize> + Sync,
    ) -> Result<f64> {
        let pool = Pool::new();
        let timed = threads::map(count, count, |thread| {
            let (mut buffer, mut random, mut bytes) = (pool.take(len)?, Random::new(thread as u64), 0);
            buffer.fill(1);
            let start = Instant::now();
            while start.elapsed() < self.time {
                bytes += work(&mut random, &mut buffer)?;
            }
            Ok((bytes, start, Instant::now()))
        })?;
        let (start, end) = (timed.iter().map(|one| one.1).min(), timed.iter().map(|one| one.2).max());
        let elapsed = start.zip(end).map_or(self.time, |(start, end)| end - start);
        Ok(timed.iter().map(|one| one.0).sum::<usize>() as f64 / elapsed.as_secs_f64())
    }
}

/// The field, in the subset of the samples that have it.
fn where_present(field: &Field) -> Result<Field> {
    let present = |index| field.locate(index).map(|found| found.map(|_| index)).transpose();
    let indices: Vec<_> = (0..field.store().len()).filter_map(present).collect::<Result<_>>()?;
    field.store().select(indices)?.field(field.name())
}

/// Takes the first `batches` of the first epoch, once or `again` and again, for at most about `time`.
pub(crate) fn items_a_second(loader: &Loader, time: Duration, batches: usize, again: bool) -> Result<f64> {
    let (start, mut items) = (Instant::now(), 0);
    loop {
        loader.set_epoch(0);
        for batch in loader.iter().take(batches) {
            items += batch?.len();
            if start.elapsed() >= time {
                return Ok(items as f64 / start.elapsed().as_secs_f64());
            }
        }
        if !again {
            return Ok(items as f64 / start.elapsed().as_secs_f64());
        }
    }
}
