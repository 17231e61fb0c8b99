//! The iterator over one epoch's batches.

use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::Duration;

use super::engine::{Engine, Work};
use super::order::{Order, Steps};
use super::{LoaderOptions, Progress, Shared, Stats, lock};
use crate::batch::Batch;
use crate::pool::Pool;
use crate::{Result, threads};

/// One epoch of a [`Loader`](super::Loader). It ends after an error. Dropping it stops its threads.
pub struct Epoch {
    shared: Arc<Shared>,
    progress: Arc<Mutex<Progress>>,
    number: u64,
    /// Where it stands. Before the first batch, the loader can still be told otherwise.
    epoch: u64,
    position: usize,
    run: Option<Run>,
    ended: bool,
    /// The position after all ranks' last batches, once this rank has fetched its own.
    end: Option<usize>,
    /// What the next receipt reports.
    stats: Stats,
    cold: Option<usize>,
}

struct Run {
    engine: Engine,
    steps: Steps,
    delivered: usize,
}

/// This rank's share of the cores. A launcher that binds ranks to cores has already done the sharing.
fn default_threads(options: &LoaderOptions) -> usize {
    let local_ranks =
        std::env::var("LOCAL_WORLD_SIZE").ok().and_then(|ranks| ranks.parse().ok()).unwrap_or(1);
    // Past this, memory is the limit, and each further thread only adds a batch in flight.
    const MOST: usize = 16;
    (threads::available() / options.world_size.min(local_ranks).max(1)).clamp(1, MOST)
}

impl Epoch {
    pub(super) fn new(
        shared: Arc<Shared>,
        progress: Arc<Mutex<Progress>>,
        number: u64,
        (epoch, position): (u64, usize),
    ) -> Self {
        let (run, end, cold, stats) = (None, None, None, Stats::default());
        Self { shared, progress, number, epoch, position, run, ended: false, end, stats, cold }
    }

    fn start(&mut self) -> Result<Run> {
        let kept = self.shared.budget.kept();
        let mut progress = lock(&self.progress);
        if self.run.take().is_none() && progress.iterator == self.number {
            (self.epoch, self.position) = (progress.epoch, progress.position);
            (progress.is_set, progress.loaded) = (false, None);
        }
        if progress.pool.is_inherited() {
            progress.pool = Pool::new();
        }
        progress.stats.cached_fraction = kept.0;
        let Progress { options, pool, cold, .. } = &*progress;
        let steps = Steps::new(self.shared.items.len, self.position, options);
        let order =
            Order::new(self.shared.items.clone(), self.epoch, options.batch_size * options.world_size);
        let work = Work {
            shared: self.shared.clone(),
            order,
            steps: steps.clone(),
            kept,
            pool: pool.clone(),
            swept: Default::default(),
        };
        let (threads, cold) = (options.threads.unwrap_or_else(|| default_threads(options)), *cold);
        drop(progress);
        if cold > 0 {
            self.shared.request_indexes();
        }
        Ok(Run { engine: Engine::start(work, threads, cold)?, steps, delivered: 0 })
    }

    /// Like [`Iterator::next`], but gives up after about `limit`, so that the caller can look for a signal.
    pub fn next_within(&mut self, limit: Duration) -> Poll<Option<Result<Batch>>> {
        self.fetch_within(limit).map(|fetched| {
            let confirmed = fetched.map(|(batch, receipt)| {
                receipt.confirm();
                batch
            });
            confirmed.transpose()
        })
    }

    /// The next batch, or `None` at the end, for a caller that works ahead of the one who uses the batches.
    ///
    /// The loader's state and figures count a batch only once its receipt is confirmed.
    pub fn fetch_within(&mut self, limit: Duration) -> Poll<Result<(Option<Batch>, Receipt)>> {
        let fetched = std::task::ready!(self.advance(limit));
        // The threads end with the last batch: some callers count batches and never ask for another.
        if fetched.is_err() || self.run.as_ref().is_some_and(|run| run.delivered == run.steps.len()) {
            self.end = self.run.take().filter(|_| fetched.is_ok()).map(|run| run.steps.end());
            self.ended = true;
        }
        Poll::Ready(fetched.map(|batch| {
            let (progress, stats) = (self.progress.clone(), std::mem::take(&mut self.stats));
            // A rank that has no item in the last step still ends where the others do.
            let position = if batch.is_some() { Some(self.position) } else { self.end };
            (batch, Receipt { progress, iterator: self.number, position, cold: self.cold, stats })
        }))
    }

    fn advance(&mut self, limit: Duration) -> Poll<Result<Option<Batch>>> {
        // After a `fork` the threads are gone, and new ones go on from the same position.
        if !self.ended && self.run.as_ref().is_none_or(|run| run.engine.is_inherited()) {
            self.run = Some(self.start()?);
        }
        let Some(run) = self.run.as_mut().filter(|run| run.delivered < run.steps.len()) else {
            return Poll::Ready(Ok(None));
        };
        let (batch, stats, cold) = run.engine.next(limit);
        self.stats.add(&stats);
        self.cold = Some(cold);
        let Some(batch) = batch.transpose()? else { return Poll::Pending };
        run.delivered += 1;
        (self.stats.batches, self.stats.items) = (1, batch.len() as u64);
        self.position = run.steps.all_ranks(run.delivered).start;
        Poll::Ready(Ok(Some(batch)))
    }
}

/// Stands for a batch that was fetched but has not reached its user. See [`Epoch::fetch_within`].
#[must_use]
pub struct Receipt {
    progress: Arc<Mutex<Progress>>,
    iterator: u64,
    position: Option<usize>,
    cold: Option<usize>,
    stats: Stats,
}

impl Receipt {
    /// Reports the user's seconds of waiting for this batch and of other work, in place of the fetcher's.
    pub fn set_times(&mut self, wait_seconds: f64, away_seconds: f64) {
        let stats = &mut self.stats;
        (stats.wait_seconds, stats.away_seconds) = (wait_seconds, away_seconds);
        stats.disk_wait_seconds = stats.disk_wait_seconds.min(wait_seconds);
    }

    /// Counts the batch as delivered. An epoch's receipts are to be confirmed in order.
    pub fn confirm(self) {
        let mut progress = lock(&self.progress);
        progress.stats.add(&self.stats);
        progress.cold = self.cold.unwrap_or(progress.cold);
        if progress.iterator == self.iterator && !progress.is_set {
            progress.position = self.position.unwrap_or(progress.position);
        }
    }
}

impl Iterator for Epoch {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Result<Batch>> {
        loop {
            if let Poll::Ready(next) = self.next_within(Duration::from_secs(1)) {
                return next;
            }
        }
    }
}
