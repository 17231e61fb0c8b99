//! Samples by key.

use std::borrow::Cow;

use super::Store;
use super::file::{Fault, MappedFile};
use crate::error::require;
use crate::format::{Entry, KEY, SPLIT, word};
use crate::{Error, Result};

impl Store {
    /// The key of a sample. In a store without keys it is the sample's number in the files.
    pub fn key(&self, index: usize) -> Result<Cow<'_, str>> {
        let sample = self.sample_number(index)?;
        let Some(&column) = self.files.by_name.get(KEY) else {
            self.refuse_unreadable(|name| name == KEY)?;
            return Ok(sample.to_string().into());
        };
        let (file, sample) = self.files.find(sample);
        let (slot, file) = (self.files.columns[column].slots[file], &self.files.files[file]);
        file.locate(&file.head.entries[slot], sample)?.map_or(Ok(""), |key| key.text()).map(Cow::from)
    }

    /// The keys of all samples, in order.
    pub fn keys(&self) -> impl ExactSizeIterator<Item = Result<Cow<'_, str>>> {
        if let Ok(Some(keys)) = self.try_field(KEY) {
            keys.request_column();
        }
        (0..self.len()).map(|index| self.key(index))
    }

    /// The index of the sample with this key, found by binary search.
    ///
    /// Fails if several samples have it, as those of different splits may.
    pub fn index_of(&self, key: &str) -> Result<usize> {
        let mut samples = Vec::new();
        match self.try_field(KEY)? {
            None => samples.extend(key.parse::<usize>().ok().filter(|number| number.to_string() == key)),
            Some(keys) => {
                for ((file, entry), start) in keys.entries().zip(&self.files.starts) {
                    samples.extend(
                        file.samples_with_key(entry, key.as_bytes())?.into_iter().map(|found| start + found),
                    );
                }
            }
        }
        let found: Vec<usize> =
            samples.into_iter().filter_map(|sample| self.selection.position(sample)).collect();
        if found.len() > 1 {
            let split = self.try_field(SPLIT)?;
            let mut splits = Vec::new();
            for &index in &found {
                splits.extend(split.as_ref().map(|split| split.category(index)).transpose()?.flatten());
            }
            splits.dedup();
            require!(
                splits.len() < 2,
                "the splits {splits:?} each have the key {key:?}; choose one with split()"
            );
            require!(false, "the samples {found:?} all have the key {key:?}; ask for one by its index");
        }
        found.first().copied().ok_or_else(|| Error::NotFound(format!("no sample has the key {key:?}")))
    }
}

impl MappedFile {
    /// The sample that is `rank`th in the order of keys, and its key.
    pub(super) fn ranked_key<'a>(&'a self, keys: &'a Entry, rank: usize) -> Result<(usize, &'a [u8])> {
        let start = self.head.key_order.start + rank * 8;
        let sample = self.read(start..start + 8).and_then(|bytes| match word(bytes, 0) {
            sample if sample < self.head.samples => Ok(sample),
            sample => Err(Fault::Malformed(format!("it names sample {sample}, which does not exist"))),
        });
        let sample = sample.map_err(|fault| self.explain(fault, "the key order".into()))?;
        Ok((sample, self.locate(keys, sample)?.map_or(Ok(&[][..]), |key| key.all())?))
    }

    fn samples_with_key(&self, keys: &Entry, key: &[u8]) -> Result<Vec<usize>> {
        let (mut low, mut high) = (0, self.head.samples);
        while low < high {
            let middle = low.midpoint(high);
            if self.ranked_key(keys, middle)?.1 < key { low = middle + 1 } else { high = middle }
        }
        let mut samples = Vec::new();
        for rank in low..self.head.samples {
            match self.ranked_key(keys, rank)? {
                (sample, found) if found == key => samples.push(sample),
                _ => break,
            }
        }
        Ok(samples)
    }
}
