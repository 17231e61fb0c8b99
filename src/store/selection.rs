//! Which samples of its files a store shows, and in what order.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

#[derive(Clone)]
pub(super) enum Selection {
    Range(Range<usize>),
    List(Arc<List>),
}

pub(super) struct List {
    samples: Vec<usize>,
    /// Positions sorted by their sample, made at the first look-up by key.
    by_sample: OnceLock<Vec<usize>>,
}

impl Selection {
    pub fn new(samples: Vec<usize>) -> Self {
        let first = samples.first().copied().unwrap_or(0);
        if samples.iter().copied().eq(first..first + samples.len()) {
            return Self::Range(first..first + samples.len());
        }
        Self::List(Arc::new(List { samples, by_sample: OnceLock::new() }))
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Range(range) => range.len(),
            Self::List(list) => list.samples.len(),
        }
    }

    #[inline]
    pub fn get(&self, position: usize) -> Option<usize> {
        match self {
            Self::Range(range) => range.clone().nth(position),
            Self::List(list) => list.samples.get(position).copied(),
        }
    }

    /// The first position that shows `sample`.
    pub fn position(&self, sample: usize) -> Option<usize> {
        match self {
            Self::Range(range) => range.contains(&sample).then(|| sample - range.start),
            Self::List(list) => {
                let sorted = list.by_sample.get().unwrap_or_else(|| {
                    let mut positions: Vec<usize> = (0..list.samples.len()).collect();
                    positions.sort_by_key(|&position| list.samples[position]);
                    list.by_sample.get_or_init(|| positions)
                });
                let found = sorted.get(sorted.partition_point(|&position| list.samples[position] < sample));
                found.copied().filter(|&position| list.samples[position] == sample)
            }
        }
    }
}
