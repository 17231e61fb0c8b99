//! Shuffled, augmented batches: order, draw, prefetch, fill.

mod budget;
mod draw;
mod engine;
mod epoch;
mod options;
mod order;
mod prefetch;
mod queue;
mod stats;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub(crate) use budget::Budget;
use draw::Drawer;
pub use epoch::{Epoch, Receipt};
pub use options::{Clip, ClipMode, Crop, Foreground, LoaderOptions, Resize, Weights};
use order::{Items, Steps};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
pub use stats::Stats;

use crate::batch::{Batch, BatchPlan};
use crate::error::require;
use crate::format::Fingerprint;
use crate::pool::Pool;
use crate::random::Random;
use crate::{Error, Field, Result, Store};

/// The most items in a batch, ranks, and threads.
const MAX_BATCH: usize = 1 << 24;
const MAX_RANKS: usize = 1 << 20;
const MAX_THREADS: usize = 1024;

/// Where a loader stands. The same on every rank, and valid for any thread count and world size.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LoaderState {
    /// The epoch.
    pub epoch: u64,
    /// How many of its items have been delivered, to all ranks together.
    pub position: usize,
    /// The store's fingerprint.
    pub store: String,
    /// A digest of the selected samples.
    pub selection: String,
    /// The seed.
    pub seed: u64,
    /// The options that decide the order.
    pub order: String,
}

/// What never changes.
struct Shared {
    store: Store,
    selection: Fingerprint,
    plan: BatchPlan,
    drawer: Drawer,
    items: Arc<Items>,
    budget: Budget,
}

/// What does.
struct Progress {
    options: LoaderOptions,
    epoch: u64,
    position: usize,
    /// Whether the next iterator takes the epoch as it stands, instead of starting the next.
    is_set: bool,
    /// The epoch and position that were loaded, until a batch is asked for.
    loaded: Option<(u64, usize)>,
    /// Whether the epoch was named after loading, so that it stands even if nothing is left of it.
    keeps_end: bool,
    /// The number of the newest iterator, the only one that moves the position.
    iterator: u64,
    pool: Pool,
    cold: usize,
    stats: Stats,
}

/// Batches of a store, epoch after epoch, made on the loader's own threads.
///
/// Order and draws depend only on the store, the options, the epoch and the position: not on threads or caches.
/// The [crate's documentation](crate) has an example.
pub struct Loader {
    shared: Arc<Shared>,
    progress: Arc<Mutex<Progress>>,
}

impl Shared {
    /// Starts reading what every draw looks at, as far as it is small enough to read whole: indexes and columns.
    fn request_indexes(&self) {
        const SMALL: u64 = 32 << 20;
        self.plan.array_fields().filter(|field| field.index_len() < SMALL).for_each(Field::request_index);
        let columns = self.plan.small_fields().filter(|field| field.index_len() + field.data_len() < SMALL);
        columns.for_each(Field::request_column);
    }

    /// Fails if a file was truncated, before a read of its map could kill the process.
    fn check_files(&self) -> Result<()> {
        // With many files this would cost more than the work that it guards.
        match self.store.mapped_files() {
            files if files.len() <= 8 => files.iter().try_for_each(|file| file.check_length()),
            _ => Ok(()),
        }
    }
}

fn check_ranks(rank: usize, world_size: usize) -> Result<()> {
    require!(
        (1..=MAX_RANKS).contains(&world_size),
        "world_size must be from 1 to {MAX_RANKS}, not {world_size}"
    );
    require!(rank < world_size, "rank {rank} does not exist in a world of {world_size}");
    Ok(())
}

fn selection_digest(store: &Store) -> Result<Fingerprint> {
    let mut digest = Sha256::new();
    match store.sample_range() {
        Some(range) => digest.update(format!("{range:?}")),
        None => (0..store.len()).try_for_each(|index| {
            store.sample_number(index).map(|number| digest.update(number.to_le_bytes()))
        })?,
    }
    Ok(Fingerprint(digest.finalize().into()))
}

fn lock(progress: &Mutex<Progress>) -> MutexGuard<'_, Progress> {
    progress.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Loader {
    /// Checks the options against the store. No thread starts before the first batch is asked for.
    pub fn new(store: &Store, mut options: LoaderOptions) -> Result<Self> {
        let LoaderOptions { batch_size, threads, .. } = options;
        require!(
            (1..=MAX_BATCH).contains(&batch_size),
            "batch_size must be from 1 to {MAX_BATCH}, not {batch_size}"
        );
        require!(
            threads.is_none_or(|threads| (1..=MAX_THREADS).contains(&threads)),
            "threads must be from 1 to {MAX_THREADS}"
        );
        require!(!store.is_empty(), "the store has no samples to load");
        check_ranks(options.rank, options.world_size)?;
        let drawer = Drawer::new(store, &options)?;
        let plan = BatchPlan::new(store, &options.batch, drawer.cuts())?;
        for field in plan.array_fields() {
            if field.count()? < store.len() {
                (0..store.len()).try_for_each(|index| field.require(index).map(drop))?;
            }
        }
        let fields: Vec<_> = plan.array_fields().chain(plan.small_fields()).collect();
        let items = Arc::new(Items::new(store, &options, &drawer, &fields)?);
        let selection = selection_digest(store)?;
        let budget = Budget::new(plan.array_fields(), selection, options.cache_bytes)?;
        options.shuffle = options.is_shuffled();
        options.weights = None;
        let progress = Progress {
            options,
            epoch: 0,
            position: 0,
            is_set: true,
            loaded: None,
            keeps_end: false,
            iterator: 0,
            pool: Pool::new(),
            cold: queue::Queue::UNKNOWN,
            stats: Stats { cached_fraction: budget.kept().0, ..Stats::default() },
        };
        let shared = Shared { store: store.clone(), selection, plan, drawer, items, budget };
        Ok(Self { shared: Arc::new(shared), progress: Arc::new(Mutex::new(progress)) })
    }

    /// This rank's batches in a whole epoch.
    pub fn len(&self) -> usize {
        Steps::new(self.items(), 0, &lock(&self.progress).options).len()
    }

    /// Whether an epoch has no batch for this rank.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The items in an epoch, for all ranks together.
    pub fn items(&self) -> usize {
        self.shared.items.len
    }

    /// Starts the next epoch; or, after [`Loader::set_epoch`] or [`Loader::load_state`], that one.
    pub fn iter(&self) -> Epoch {
        let mut progress = lock(&self.progress);
        let at_end = Steps::new(self.items(), progress.position, &progress.options).all_ranks(0).is_empty();
        // A state that was saved after an epoch's last batch goes on with the next epoch.
        if !std::mem::take(&mut progress.is_set)
            || (at_end && progress.loaded.is_some() && !progress.keeps_end)
        {
            (progress.epoch, progress.position) = (progress.epoch.wrapping_add(1), 0);
        }
        progress.iterator += 1;
        Epoch::new(
            self.shared.clone(),
            self.progress.clone(),
            progress.iterator,
            (progress.epoch, progress.position),
        )
    }

    /// Chooses the epoch of the next iterator, or of one that has not given a batch yet.
    ///
    /// The epoch that was just loaded keeps its position.
    pub fn set_epoch(&self, epoch: u64) {
        let mut progress = lock(&self.progress);
        progress.position = progress.loaded.filter(|loaded| loaded.0 == epoch).map_or(0, |loaded| loaded.1);
        (progress.epoch, progress.is_set, progress.keeps_end) = (epoch, true, true);
    }

    /// Changes this process's place among the ranks, from the next iterator on.
    pub fn set_ranks(&self, rank: usize, world_size: usize) -> Result<()> {
        check_ranks(rank, world_size)?;
        let options = &mut lock(&self.progress).options;
        (options.rank, options.world_size) = (rank, world_size);
        Ok(())
    }

    /// Where the loader stands, counting the batches that were delivered.
    pub fn state(&self) -> LoaderState {
        let Progress { options, epoch, position, .. } = &*lock(&self.progress);
        let order = self.shared.items.describe(options.batch_size * options.world_size);
        LoaderState {
            epoch: *epoch,
            position: *position,
            store: self.shared.store.fingerprint().to_string(),
            selection: self.shared.selection.to_string(),
            seed: options.seed,
            order: format!("{order}, drop_last={}", options.drop_last),
        }
    }

    /// Makes the next iterator go on where `state` was saved. Fails if its batches would be other ones.
    pub fn load_state(&self, state: &LoaderState) -> Result<()> {
        let own = self.state();
        require!(state.store == own.store, "the state was saved for another store");
        require!(state.selection == own.selection, "the state was saved for another selection of samples");
        require!(
            state.seed == own.seed,
            "the state was saved with the seed {}, not {}",
            state.seed,
            own.seed
        );
        require!(
            state.order == own.order,
            "the state was saved with another order: {}, not {}",
            state.order,
            own.order
        );
        require!(
            state.position <= self.items(),
            "the state's position {} is past the end of an epoch",
            state.position
        );
        let mut progress = lock(&self.progress);
        (progress.epoch, progress.position) = (state.epoch, state.position);
        (progress.loaded, progress.is_set, progress.keeps_end) =
            (Some((state.epoch, state.position)), true, false);
        Ok(())
    }

    /// The figures so far.
    pub fn stats(&self) -> Stats {
        Stats {
            without_foreground: self.shared.drawer.without_foreground.load(Relaxed),
            ..lock(&self.progress).stats.clone()
        }
    }

    /// These items of the unshuffled epoch as one batch, made on the calling thread with draws that follow from `key`.
    ///
    /// This is what a map-style dataset needs. It leaves the loader's position alone.
    pub fn take(&self, items: &[usize], key: u64) -> Result<Batch> {
        let (Shared { drawer, plan, .. }, len) = (&*self.shared, self.items());
        let draw = |(place, &item): (usize, &usize)| {
            if item >= len {
                return Err(Error::OutOfRange(format!("index {item} is out of range for {len} items")));
            }
            let (index, window) = self.shared.items.get(item);
            drawer.draw(index, window, || Random::new(key).derive(place as u64))
        };
        plan.run(items.iter().enumerate().map(draw).collect::<Result<_>>()?, 1)
    }
}

impl IntoIterator for &Loader {
    type Item = Result<Batch>;
    type IntoIter = Epoch;

    fn into_iter(self) -> Epoch {
        self.iter()
    }
}
