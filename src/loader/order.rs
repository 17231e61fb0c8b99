//! Which item comes at each position of an epoch, and which positions each rank takes at each step.
//!
//! Both are pure functions of the seed, the epoch and the position, so ranks need no talk and resuming is a seek.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use sha2::{Digest, Sha256};

use super::draw::Drawer;
use super::{LoaderOptions, Weights};
use crate::error::require;
use crate::format::{Fingerprint, Role};
use crate::random::{Permutation, Random};
use crate::{Field, Result, Store};

/// The most items in an epoch.
const MAX_ITEMS: usize = 1 << 56;
/// With `bucket`, this many steps' items are sorted by length together. More would pad less and mix less.
const BUCKET_STEPS: usize = 64;

/// A sample and one of its windows.
type Item = (usize, usize);

/// What the generators of an epoch are for.
enum Purpose {
    Order,
    Draws,
    Buckets,
}

/// The items of every epoch.
pub(super) struct Items {
    samples: usize,
    /// The items of each sample and of all before it, if a sample can have several.
    reach: Option<Vec<usize>>,
    /// The weights of each sample and of all before it.
    weights: Option<Vec<f64>>,
    /// The field by whose size items are bucketed.
    bucket: Option<Field>,
    /// Items in an epoch.
    pub len: usize,
    shuffle: bool,
    seed: u64,
}

impl Items {
    pub fn new(store: &Store, options: &LoaderOptions, drawer: &Drawer, fields: &[&Field]) -> Result<Self> {
        require!(options.repeat > 0, "repeat must be at least 1");
        let mut total = 0usize;
        let mut count = |index| {
            total = total.saturating_add(drawer.items(index)?);
            Ok(total)
        };
        let reach = drawer
            .has_windows()
            .then(|| (0..store.len()).map(&mut count).collect::<Result<Vec<_>>>())
            .transpose()?;
        let len = if reach.is_some() { total } else { store.len() }.saturating_mul(options.repeat);
        require!(len <= MAX_ITEMS, "an epoch would have more than {MAX_ITEMS} items");

        let varying = fields.iter().filter(|field| options.bucket && field.shape().contains(&None));
        let bucket = varying.min_by_key(|field| {
            (!field.is_sequence(), field.role() == Role::Text, field.name() == crate::format::KEY)
        });
        Ok(Self {
            samples: store.len(),
            reach,
            weights: options.weights.as_ref().map(|weights| running_weights(store, weights)).transpose()?,
            bucket: bucket.filter(|field| field.name() != crate::format::KEY).map(|&field| field.clone()),
            len,
            shuffle: options.is_shuffled(),
            seed: options.seed,
        })
    }

    /// Tells this order from any other of the same store and seed.
    pub fn describe(&self, global_batch: usize) -> String {
        let digest = |bytes: &[u8]| Fingerprint(Sha256::digest(bytes).into()).to_string()[..16].to_owned();
        let mut parts = vec![format!("items={}", self.len), format!("shuffle={}", self.shuffle)];
        parts.extend(
            self.reach.as_ref().map(|reach| format!("windows={}", digest(bytemuck::cast_slice(reach)))),
        );
        parts.extend(
            self.weights.as_ref().map(|weights| format!("weights={}", digest(bytemuck::cast_slice(weights)))),
        );
        parts
            .extend(self.bucket.as_ref().map(|field| format!("bucket={:?} by {global_batch}", field.name())));
        parts.join(", ")
    }

    fn windows(&self, index: usize) -> Range<usize> {
        match &self.reach {
            Some(reach) => index.checked_sub(1).map_or(0, |before| reach[before])..reach[index],
            None => index..index + 1,
        }
    }

    /// The sample and window of an item, counted in stored order, pass after pass.
    #[inline]
    pub fn get(&self, item: usize) -> Item {
        let Some(reach) = &self.reach else {
            return (if item < self.samples { item } else { item % self.samples }, 0);
        };
        let item = item % reach[self.samples - 1];
        let index = reach.partition_point(|&reach| reach <= item);
        (index, item - self.windows(index).start)
    }
}

fn running_weights(store: &Store, weights: &Weights) -> Result<Vec<f64>> {
    let mut weights = match weights {
        Weights::PerSample(weights) => weights.clone(),
        Weights::Balance(name) => {
            let field = store.field(name)?;
            require!(
                field.role() == Role::Text || (field.shape().is_empty() && !field.dtype().is_float()),
                "weights={name:?} balances the classes of a column of ids, integers or text; to weigh samples by \
                 numbers, pass the numbers"
            );
            field.request_column();
            let class = |index| field.locate(index)?.map(|stored| stored.all()).transpose();
            let mut counts = HashMap::new();
            for index in 0..store.len() {
                *counts.entry(class(index)?).or_insert(0.0) += 1.0;
            }
            let weight = |index| Ok(class(index)?.map_or(0.0, |class| 1.0 / counts[&Some(class)]));
            (0..store.len()).map(weight).collect::<Result<_>>()?
        }
    };
    require!(weights.len() == store.len(), "there are {} weights for {} samples", weights.len(), store.len());
    let mut total = 0.0;
    for (index, weight) in weights.iter_mut().enumerate() {
        require!(
            *weight >= 0.0 && weight.is_finite(),
            "weight {index} is {weight}; weights must be finite and not negative"
        );
        total += *weight;
        *weight = total;
    }
    require!(total > 0.0 && total.is_finite(), "the weights must have a positive, finite sum");
    Ok(weights)
}

/// The order of one epoch.
pub(super) struct Order {
    items: Arc<Items>,
    random: Random,
    permutation: Permutation,
    global_batch: usize,
    /// The last stretch that was sorted by length: its number and its items.
    sorted: Mutex<Option<(usize, Arc<[Item]>)>>,
}

impl Order {
    pub fn new(items: Arc<Items>, epoch: u64, global_batch: usize) -> Self {
        let random = Random::new(items.seed).derive(epoch);
        let permutation = Permutation::new(items.len, random.derive(Purpose::Order as u64));
        Self { items, random, permutation, global_batch, sorted: Mutex::default() }
    }

    /// The generator from which those of the positions' draws are derived.
    pub fn draws(&self) -> Random {
        self.random.derive(Purpose::Draws as u64)
    }

    fn unbucketed(&self, positions: Range<usize>) -> Vec<Item> {
        let items = &*self.items;
        let Some(weights) = &items.weights else {
            let mut numbers: Vec<usize> = positions.collect();
            if items.shuffle {
                self.permutation.apply(&mut numbers);
            }
            return numbers.into_iter().map(|item| items.get(item)).collect();
        };
        let (total, random) = (weights[weights.len() - 1], self.random.derive(Purpose::Order as u64));
        let weighted = |position| {
            let mut random = random.derive(position as u64);
            let at = random.between(0.0, total);
            let index = weights.partition_point(|&reach| reach <= at && reach < total);
            (index, random.below(items.windows(index).len()))
        };
        positions.map(weighted).collect()
    }

    /// The sample and window at each of these positions.
    pub fn at(&self, positions: Range<usize>) -> Result<Vec<Item>> {
        let Some(field) = &self.items.bucket else { return Ok(self.unbucketed(positions)) };
        // A last, short step is left unsorted: else whatever is dropped from it would always be the longest.
        let (full, stretch) =
            (self.items.len / self.global_batch * self.global_batch, BUCKET_STEPS * self.global_batch);
        let mut found = Vec::with_capacity(positions.len());
        while let Some(position) =
            Some(positions.start + found.len()).filter(|&next| next < positions.end.min(full))
        {
            let number = position / stretch;
            let sorted = self.sorted(field, number, number * stretch..full.min((number + 1) * stretch))?;
            found.extend(sorted[position % stretch..].iter().take(positions.end - position));
        }
        found.extend(self.unbucketed(positions.start + found.len()..positions.end));
        Ok(found)
    }

    fn sorted(&self, field: &Field, number: usize, positions: Range<usize>) -> Result<Arc<[Item]>> {
        let mut last = self.sorted.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, sorted)) = last.as_ref().filter(|(known, _)| *known == number) {
            return Ok(sorted.clone());
        }
        let sized = self
            .unbucketed(positions)
            .into_iter()
            .map(|item| Ok((field.shape_of(item.0)?.unwrap_or_default(), item)));
        let mut sized = sized.collect::<Result<Vec<_>>>()?;
        sized.sort_by(|a, b| a.0[..].cmp(&b.0[..]));
        let mut steps: Vec<usize> = (0..sized.len() / self.global_batch).collect();
        if self.items.shuffle {
            Permutation::new(steps.len(), self.random.derive(Purpose::Buckets as u64).derive(number as u64))
                .apply(&mut steps);
        }
        let sorted =
            steps.into_iter().flat_map(|step| &sized[step * self.global_batch..][..self.global_batch]);
        Ok(last.insert((number, sorted.map(|(_, item)| *item).collect())).1.clone())
    }
}

/// How the positions of an epoch, from some start on, are dealt to steps and ranks.
#[derive(Clone, Debug)]
pub(super) struct Steps {
    positions: Range<usize>,
    global_batch: usize,
    rank: usize,
    world_size: usize,
    /// Where the last step starts. It may have borrowed from the one before, so that every rank gets an item.
    last: usize,
}

impl Steps {
    pub fn new(items: usize, start: usize, options: &LoaderOptions) -> Self {
        let LoaderOptions { rank, world_size, batch_size, .. } = *options;
        let (global_batch, start) = (batch_size * world_size, start.min(items));
        let rest = (items - start) % global_batch;
        let too_few = (1..world_size).contains(&rest);
        let end = if options.drop_last || (too_few && options.is_shuffled()) { items - rest } else { items };
        let mut last = start + (end - start).saturating_sub(1) / global_batch * global_batch;
        if too_few && end == items && last > start && batch_size > 1 {
            last = end - world_size;
        }
        Self { positions: start..end, global_batch, rank, world_size, last }
    }

    /// The positions of a step, for all ranks.
    pub fn all_ranks(&self, step: usize) -> Range<usize> {
        let count = self.positions.len().div_ceil(self.global_batch);
        let start = |step: usize| match step + 1 {
            next if next < count => self.positions.start + step * self.global_batch,
            next if next == count => self.last,
            _ => self.positions.end,
        };
        start(step)..start(step + 1)
    }

    /// This rank's positions in a step.
    pub fn get(&self, step: usize) -> Range<usize> {
        let all = self.all_ranks(step);
        let (each, extra) = (all.len() / self.world_size, all.len() % self.world_size);
        let start = |rank: usize| all.start + rank * each + rank.min(extra);
        start(self.rank)..start(self.rank + 1)
    }

    /// The position after the last step.
    pub fn end(&self) -> usize {
        self.positions.end
    }

    /// This rank's number of batches.
    pub fn len(&self) -> usize {
        let count = self.positions.len().div_ceil(self.global_batch);
        count - usize::from(count > 0 && self.get(count - 1).is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_share_every_item_once_in_equal_numbers_of_batches() {
        for (items, batch_size, world_size, shuffle) in (1..40).flat_map(|n| {
            (1..4).flat_map(move |b| (1..5).flat_map(move |w| [(n, b, w, false), (n, b, w, true)]))
        }) {
            let options = LoaderOptions { batch_size, world_size, shuffle, ..LoaderOptions::default() };
            let ranks: Vec<_> = (0..world_size)
                .map(|rank| Steps::new(items, 0, &LoaderOptions { rank, ..options.clone() }))
                .collect();
            let batches: Vec<_> =
                ranks.iter().flat_map(|steps| (0..steps.len()).map(|step| steps.get(step))).collect();
            assert!(batches.iter().all(|batch| (1..=batch_size).contains(&batch.len())));
            let mut seen: Vec<usize> = batches.into_iter().flatten().collect();
            seen.sort_unstable();
            assert!(seen.iter().copied().eq(0..seen.len()));
            assert!(items - seen.len() < if shuffle { world_size } else { 1 });
            if shuffle || (batch_size > 1 && items >= world_size) {
                assert!(ranks.iter().all(|steps| steps.len() == ranks[0].len()));
            }
            for step in 0..ranks[0].len() {
                let resumed = Steps::new(items, ranks[0].all_ranks(step).start, &options);
                assert!(
                    (0..resumed.len())
                        .map(|i| resumed.get(i))
                        .eq((step..ranks[0].len()).map(|i| ranks[0].get(i)))
                );
            }
        }
    }
}
