//! The iterator over one epoch's batches.

use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::Duration;

use super::engine::{Engine, Work};
use super::order::{Order, Steps};
use super::{LoaderOptions, Progress, Shared, lock};
use crate::batch::Batch;
use crate::pool::Pool;
use crate::{Result, threads};

/// One epoch of a [`Loader`](super::Loader). It ends after an error. Dropping it stops its threads.
pub struct Epoch {
    shared: Arc<Shared>,
    progress: Arc<Mutex<Progress>>,
    number: u64,
    /// The epoch and position to start from, unless the loader is told otherwise before the first batch.
    start: (u64, usize),
    run: Option<Run>,
    ended: bool,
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
        start: (u64, usize),
    ) -> Self {
        Self { shared, progress, number, start, run: None, ended: false }
    }

    fn start(&mut self) -> Result<Run> {
        let kept = self.shared.budget.kept();
        let mut progress = lock(&self.progress);
        match self.run.take() {
            Some(run) => self.start.1 = run.steps.all_ranks(run.delivered).start,
            None if progress.iterator == self.number => {
                self.start = (progress.epoch, progress.position);
                (progress.is_set, progress.loaded) = (false, None);
            }
            None => {}
        }
        if progress.pool.is_inherited() {
            progress.pool = Pool::new();
        }
        progress.stats.cached_fraction = kept.0;
        let Progress { options, pool, cold, .. } = &*progress;
        let steps = Steps::new(self.shared.items.len, self.start.1, options);
        let order =
            Order::new(self.shared.items.clone(), self.start.0, options.batch_size * options.world_size);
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
        if self.ended {
            return Poll::Ready(None);
        }
        // After a `fork` the threads are gone, and new ones go on from the same position.
        if self.run.as_ref().is_none_or(|run| run.engine.is_inherited()) {
            match self.start() {
                Ok(run) => self.run = Some(run),
                Err(error) => return self.end(Some(Err(error))),
            }
        }
        let Some(run) = self.run.as_mut().filter(|run| run.delivered < run.steps.len()) else {
            return self.end(None);
        };
        let (batch, stats, cold) = run.engine.next(limit);
        let mut progress = lock(&self.progress);
        progress.stats.add(&stats);
        progress.cold = cold;
        let Some(batch) = batch else { return Poll::Pending };
        if let Ok(batch) = &batch {
            run.delivered += 1;
            progress.stats.batches += 1;
            progress.stats.items += batch.len() as u64;
            if progress.iterator == self.number && !progress.is_set {
                progress.position = run.steps.all_ranks(run.delivered).start;
            }
        }
        drop(progress);
        // The threads end with the last batch: some callers count batches and never ask for another.
        if batch.is_err() || run.delivered == run.steps.len() {
            self.end(Some(batch))
        } else {
            Poll::Ready(Some(batch))
        }
    }

    fn end(&mut self, last: Option<Result<Batch>>) -> Poll<Option<Result<Batch>>> {
        (self.run, self.ended) = (None, true);
        Poll::Ready(last)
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
