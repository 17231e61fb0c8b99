//! How much of the data stays in the page cache, and which part.
//!
//! An epoch reads everything once, so a cache that evicts the least recently used pages has just dropped
//! whatever is wanted next. Keeping a fixed part and reading the rest around the cache hits that part always.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use crate::format::{Fingerprint, PAGE, Region};
use crate::{Field, Result, sys};

/// Data within this share of the available memory is cached whole; of more, the second share is.
const FITS: f64 = 0.9;
const KEPT: f64 = 0.88;
/// Less data than this is taken to fit without asking the system.
const SURELY_FITS: u64 = 64 << 20;
/// A field is cut into this many stretches, each kept or not as a whole.
const STRETCHES: usize = 512;

/// What one loader reads of one field.
struct Demand {
    /// The files and the field.
    field: (Fingerprint, String),
    selection: Fingerprint,
    bytes: u64,
    /// The bytes of the field in its files, and of the indexes and checksums that are always cached.
    whole: u64,
    fixed: u64,
}

/// The demands of this process's loaders, such as those for training and for validation.
static LIVE: Mutex<Vec<Weak<[Demand]>>> = Mutex::new(Vec::new());

/// A loader's claim on the page cache, for as long as it exists.
pub(crate) struct Budget {
    demands: Arc<[Demand]>,
    cache_bytes: Option<u64>,
}

impl Budget {
    pub fn new<'a>(
        fields: impl Iterator<Item = &'a Field>,
        selection: Fingerprint,
        cache_bytes: Option<u64>,
    ) -> Result<Self> {
        let demand = |field: &Field| {
            let (whole, store) = (field.data_len(), field.store());
            let mut bytes = 0;
            for index in (0..store.len()).take_while(|_| !store.is_whole()) {
                bytes += field.locate(index)?.map_or(0, |stored| stored.bytes.len() as u64);
            }
            let bytes = if store.is_whole() { whole } else { bytes.min(whole) };
            let indexes: usize =
                field.entries().map(|(_, entry)| entry.index.len() + entry.value_data.len()).sum();
            let fixed = indexes as u64 + bytes * 4 / PAGE as u64;
            Ok(Demand {
                field: (store.fingerprint(), field.name().to_owned()),
                selection,
                bytes,
                whole,
                fixed,
            })
        };
        let demands: Arc<[Demand]> = fields.map(demand).collect::<Result<_>>()?;
        with_live(|live| live.push(Arc::downgrade(&demands)));
        Ok(Self { demands, cache_bytes })
    }

    /// The part of the data to keep cached, given the memory that is available now.
    pub fn kept(&self) -> Kept {
        if let Some(cache_bytes) = self.cache_bytes {
            let (bytes, fixed) = total(self.demands.iter());
            return Kept::within(cache_bytes as f64, 1.0, 1.0, bytes, fixed);
        }
        let live =
            with_live(|live| live.iter().filter_map(Weak::upgrade).collect::<Vec<_>>()).unwrap_or_default();
        let (bytes, fixed) = total(live.iter().chain([&self.demands]).flat_map(|demands| demands.iter()));
        let room = if bytes < SURELY_FITS { None } else { sys::available_memory() };
        room.map_or(Kept(1.0), |room| Kept::within(room as f64, FITS, KEPT, bytes, fixed))
    }
}

/// Never waits: after a `fork` the lock may be held by a thread that does not exist, and a miss costs only speed.
fn with_live<T>(act: impl FnOnce(&mut Vec<Weak<[Demand]>>) -> T) -> Option<T> {
    let mut live = LIVE.try_lock().ok()?;
    live.retain(|demands| demands.strong_count() > 0);
    Some(act(&mut live))
}

/// The data and the fixed bytes of all demands, counting nothing twice that is known to be the same.
fn total<'a>(demands: impl Iterator<Item = &'a Demand>) -> (u64, u64) {
    let mut fields = HashMap::<_, HashMap<_, &Demand>>::new();
    for demand in demands {
        fields.entry(&demand.field).or_default().insert(demand.selection, demand);
    }
    fields.values().fold((0, 0), |(bytes, fixed), selections| {
        let most = |of: fn(&Demand) -> u64| selections.values().map(|demand| of(demand)).max().unwrap_or(0);
        let selected: u64 = selections.values().map(|demand| demand.bytes).sum();
        (bytes + selected.min(most(|demand| demand.whole)), fixed + most(|demand| demand.fixed))
    })
}

/// The share of the data that stays cached.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Kept(pub f64);

impl Kept {
    fn within(room: f64, fits: f64, kept: f64, bytes: u64, fixed: u64) -> Self {
        let (bytes, fixed) = (bytes as f64, fixed as f64);
        Self(if bytes + fixed <= room * fits || bytes == 0.0 {
            1.0
        } else {
            ((room * kept - fixed) / bytes).clamp(0.0, 1.0)
        })
    }

    pub fn is_all(self) -> bool {
        self.0 >= 1.0
    }

    /// Whether the bytes at `offset` of a field's `data` stay cached.
    ///
    /// This depends on the file alone, and a smaller share is part of any larger one, so ranks on one machine
    /// keep the same bytes. Steps of the golden ratio spread the kept stretches evenly over any subset.
    pub fn holds(self, data: &Region, offset: usize) -> bool {
        let stretch = (offset - data.start) / data.len().div_ceil(STRETCHES);
        ((stretch as f64 + 0.5) * 0.618_033_988_749_895).fract() < self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_tenth_of_a_field_keeps_about_the_share_asked_for() {
        let data = 4096..4096 + 1_000_000;
        for tenth in 0..10 {
            let offsets = (0..1000).map(|i| data.start + tenth * 100_000 + i * 100);
            let kept = offsets.filter(|&offset| Kept(0.57).holds(&data, offset)).count();
            assert!((530..=610).contains(&kept), "{kept} of 1000");
        }
    }

    #[test]
    fn loaders_share_the_budget_and_count_the_same_samples_once() {
        let demand = |name: &str, selection, bytes| Demand {
            field: (Fingerprint::default(), name.into()),
            selection: Fingerprint([selection; 32]),
            bytes,
            whole: 100,
            fixed: 1,
        };
        let (train, val) = (demand("image", 1, 70), demand("image", 2, 20));
        assert_eq!(total([&train, &train, &val].into_iter()), (90, 1));
        assert_eq!(total([&train, &demand("image", 3, 100), &demand("mask", 1, 30)].into_iter()), (130, 2));
        assert_eq!(Kept::within(1000.0, FITS, KEPT, 800, 1), Kept(1.0));
        assert_eq!(Kept::within(1000.0, FITS, KEPT, 1600, 80), Kept(0.5));
    }
}
