//! Checking that the indexes of a file agree with each other and with its field table.

use std::ops::Range;

use super::Stored;
use super::file::{Fault, MappedFile};
use crate::format::{Entry, KEY, Region, Role, values};
use crate::{Error, Result, threads};

/// Samples that one thread checks at a time.
const STRETCH: usize = 1 << 16;
const GAP: &str = "its samples do not lie back to back";

impl MappedFile {
    pub(super) fn check_structure(&self) -> Result<()> {
        self.attributes()?;
        self.head.entries.iter().try_for_each(|entry| self.check_field(entry))
    }

    fn contradiction(&self, entry: &Entry, problem: &str) -> Error {
        Error::format(&self.path, format!("field {:?}: {problem}", entry.name))
    }

    /// `check` of each stretch of the samples, on all cores.
    fn by_stretch<T: Send>(&self, check: impl Fn(Range<usize>) -> Result<T> + Sync) -> Result<Vec<T>> {
        let samples = self.head.samples;
        threads::map(samples.div_ceil(STRETCH), threads::available(), |number| {
            check(number * STRETCH..samples.min((number + 1) * STRETCH))
        })
    }

    fn check_field(&self, entry: &Entry) -> Result<()> {
        if entry.stride.is_some() && matches!(entry.role, Role::Image | Role::Tensor) {
            return Ok(());
        }
        let (mut present, mut end) = (0, entry.data.start);
        for (count, bytes) in self.by_stretch(|samples| self.check_samples(entry, samples))? {
            let bytes = bytes.unwrap_or(end..end);
            if bytes.start != end {
                return Err(self.contradiction(entry, GAP));
            }
            (present, end) = (present + count, bytes.end);
        }
        if (present, end) != (entry.present, entry.data.end) {
            return Err(self.contradiction(entry, "its index disagrees with the field table"));
        }
        if entry.name == KEY {
            self.by_stretch(|ranks| self.check_key_order(entry, ranks))?;
        }
        Ok(())
    }

    /// How many of these samples have the field, and the bytes that those fill.
    fn check_samples(&self, entry: &Entry, samples: Range<usize>) -> Result<(usize, Option<Region>)> {
        let names = self.attributes()?.fields.get(&entry.name).map_or(0, |field| field.names.len());
        let (mut present, mut filled) = (0, None);
        for sample in samples {
            let Some(stored) = self.locate(entry, sample)? else { continue };
            let filled = filled.get_or_insert(stored.bytes.start..stored.bytes.start);
            if stored.bytes.start != filled.end {
                return Err(self.contradiction(entry, GAP));
            }
            (present, filled.end) = (present + 1, stored.bytes.end);
            match entry.role {
                Role::Text => drop(stored.text()?),
                Role::Category if entry.dtype.read_i64(stored.all()?) as usize >= names => {
                    return Err(self.contradiction(entry, "an id has no name"));
                }
                Role::Mask => check_value_totals(&stored).map_err(|fault| stored.blame(fault))?,
                _ => {}
            }
        }
        Ok((present, filled))
    }

    /// Checks that each of these ranks follows the one before it.
    fn check_key_order(&self, keys: &Entry, ranks: Range<usize>) -> Result<()> {
        // Finding all the keys before comparing any lets their cache misses overlap.
        let found = (ranks.start.saturating_sub(1)..ranks.end).map(|rank| self.ranked_key(keys, rank));
        let found = found.collect::<Result<Vec<_>>>()?;
        if found
            .is_sorted_by(|(sample, key), (next_sample, next_key)| (key, sample) < (next_key, next_sample))
        {
            Ok(())
        } else {
            Err(self.contradiction(keys, "the key order is not sorted"))
        }
    }
}

fn check_value_totals(mask: &Stored<'_>) -> Result<(), Fault> {
    let directory = values::directory(mask.entry, mask.sample, |range| mask.file.read(range))?;
    let total = directory.map(|listed| listed.iter().map(|value| value.total).fold(0, usize::saturating_add));
    if total.is_some_and(|total| total != mask.shape.iter().product::<usize>()) {
        return Err(Fault::Malformed("its value index does not count every pixel".into()));
    }
    Ok(())
}
