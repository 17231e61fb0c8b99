//! Finds the sample that a cell names: by key or file name, with or without folders and extension.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::path::Path;
use std::sync::OnceLock;

use rayon::prelude::*;

use super::split;
use crate::convert::decode::file_kind;

/// The names that a sample goes by.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SampleName<'a> {
    pub key: &'a str,
    /// The split that its folders give it.
    pub split: Option<&'a str>,
    /// Its file, or the folder of its frames.
    pub file: Option<&'a Path>,
}

impl SampleName<'_> {
    /// The key, after the split if there is one.
    pub fn label(&self) -> String {
        self.split.map_or_else(|| self.key.to_owned(), |split| format!("{split}/{}", self.key))
    }
}

/// Samples that can tell their names, so that no list of them has to be held.
pub(crate) trait Names: Sync {
    fn count(&self) -> usize;
    fn name(&self, sample: usize) -> SampleName<'_>;
}

/// How well a name fits a sample. Of two names that lead to one sample, the greater fit is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Fit {
    /// False if letter case or leading zeros differ.
    pub exact: bool,
    /// How many path parts agree, counted from the last; the maximum if all of the name's do.
    parts: u16,
    /// False if the name has an extension that the sample's file has not.
    extension: bool,
}

/// What a name leads to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Found {
    Nothing,
    One(usize, Fit),
    /// Two of the samples that fit equally well.
    Several(usize, usize),
}

/// A key, or a file's path without its extension.
struct Entry {
    /// Of the last part of its name, folded.
    hash: u64,
    sample: u32,
    /// How much of the file's path is the name, or 0 if the name is the key.
    stem_len: u32,
}

struct Index<'a> {
    /// Sorted by hash, split, and path parts from the last, so that each part of a name narrows a range.
    entries: Vec<Entry>,
    /// Where each of many equal stretches of hashes starts, which spares a search its cache misses.
    starts: Vec<u32>,
    /// Every folder above a sample, with its distance from the sample.
    folders: HashSet<(usize, &'a str)>,
}

/// Which of `count` equal stretches a hash lies in.
fn stretch_of(hash: u64, count: usize) -> usize {
    ((u128::from(hash) * count as u128) >> 64) as usize
}

/// The samples of a build, searchable by name. The index is made on first use.
pub(crate) struct Lookup<'a> {
    names: &'a dyn Names,
    /// The distinct splits, in order of appearance.
    splits: Vec<&'a str>,
    split_of: Vec<u32>,
    index: OnceLock<Index<'a>>,
}

const NO_SPLIT: u32 = u32::MAX;

impl<'a> Lookup<'a> {
    pub fn new(names: &'a dyn Names) -> Self {
        let (mut splits, mut numbers) = (Vec::new(), HashMap::new());
        let mut number = |name| {
            *numbers.entry(name).or_insert_with(|| {
                splits.push(name);
                splits.len() as u32 - 1
            })
        };
        let split_of = |sample| names.name(sample).split.map_or(NO_SPLIT, &mut number);
        let split_of = (0..names.count()).map(split_of).collect();
        Self { names, splits, split_of, index: OnceLock::new() }
    }

    pub fn sample(&self, sample: usize) -> SampleName<'a> {
        self.names.name(sample)
    }

    pub fn samples(&self) -> impl ExactSizeIterator<Item = SampleName<'a>> {
        (0..self.names.count()).map(|sample| self.sample(sample))
    }

    /// The splits that folders give the samples. Other methods know them by position.
    pub fn splits(&self) -> &[&'a str] {
        &self.splits
    }

    /// The split that a sample's folders give it.
    pub fn split_of(&self, sample: usize) -> Option<usize> {
        Some(self.split_of[sample]).filter(|&split| split != NO_SPLIT).map(|split| split as usize)
    }

    /// The split that `name` stands for, such as `val2017` for `Validation`.
    pub fn split_called(&self, name: &str) -> Option<usize> {
        split::position(&self.splits, name)
    }

    /// The split that a file is named for, spelled as the folders spell it if they have it.
    pub fn split_in_name(&self, stem: &str) -> Option<&'a str> {
        let word = split::word_in(stem);
        let known = self.split_called(stem).or_else(|| self.split_called(word?));
        known.map(|split| self.splits[split]).or(word)
    }

    /// Makes the index now. Call it before [`Self::find`] is used from rayon's threads.
    pub fn prepare(&self) {
        self.index();
    }

    /// Runs `search` on every `step`th of the rows, on all threads, holding only a few results at a time.
    pub fn search_rows<T: Send>(
        &self,
        rows: Range<usize>,
        step: usize,
        search: impl Fn(usize) -> T + Sync,
    ) -> impl Iterator<Item = T> {
        const CHUNK: usize = 16_384;
        self.prepare();
        rows.clone().step_by(CHUNK * step).flat_map(move |start| {
            (start..rows.end).into_par_iter().step_by(step).take(CHUNK).map(&search).collect::<Vec<_>>()
        })
    }

    /// Frees the memory that searching takes.
    pub fn drop_index(&mut self) {
        self.index.take();
    }

    /// The sample that `name` stands for, among those of `split` or among all.
    pub fn find(&self, name: &str, split: Option<usize>) -> Found {
        // A sequence is often given as `video/*.png`.
        let name = match name.rsplit_once(SLASHES) {
            Some((folder, last)) if last.contains('*') => folder,
            _ => name,
        };
        match (self.find_path(name, split), split_extension(name)) {
            (Found::Nothing, Some((stem, extension))) => match self.find_path(stem, split) {
                Found::One(sample, fit) => {
                    let own = self.sample(sample).file.and_then(Path::extension);
                    let extension = own.is_some_and(|own| own.eq_ignore_ascii_case(extension));
                    Found::One(sample, Fit { extension, ..fit })
                }
                other => other,
            },
            (found, _) => found,
        }
    }

    fn find_path(&self, name: &str, split: Option<usize>) -> Found {
        let (hash, Index { entries, starts, .. }) = (hash_of(name), self.index());
        let stretch = stretch_of(hash, starts.len() - 1);
        let near = &entries[starts[stretch] as usize..starts[stretch + 1] as usize];
        let mut rest = equal_range(near, |entry| entry.hash, hash);
        if let Some(split) = split {
            let entries = equal_range(rest, |entry| self.split_of_entry(entry), split as u32);
            return self.narrow(entries, name).map_or(Found::Nothing, |(_, found)| found);
        }
        let mut best = (None, Found::Nothing);
        while let Some(first) = rest.first() {
            let split = self.split_of_entry(first);
            let (entries, later) =
                rest.split_at(rest.partition_point(|entry| self.split_of_entry(entry) == split));
            rest = later;
            let Some((fit, found)) = self.narrow(entries, name) else { continue };
            if Some(fit) > best.0 {
                best = (Some(fit), found);
            } else if let (true, Found::One(one, _), Found::One(other, _) | Found::Several(other, _)) =
                (Some(fit) == best.0, best.1, found)
            {
                best.1 = Found::Several(one, other);
            }
        }
        best.1
    }

    /// Narrows entries of one hash and split to those that share the most path parts with `name`.
    fn narrow(&self, mut entries: &[Entry], name: &str) -> Option<(Fit, Found)> {
        let (last, similar) = (parts(name).next()?, self.parts_of(entries.first()?).next()?);
        let same = equal_range(entries, |entry| self.parts_of(entry).next(), Some(last));
        let exact = !same.is_empty();
        if exact {
            entries = same;
        } else if fold(similar) != fold(last) {
            return None;
        } else if self.parts_of(entries.last()?).next() != Some(similar) {
            // Samples that differ only in case or zeros must be named exactly.
            return None;
        }
        let (mut depth, mut whole) = (1, true);
        for part in parts(name).skip(1) {
            let deeper = equal_range(entries, |entry| self.parts_of(entry).nth(depth), Some(part));
            if deeper.is_empty() {
                // `old_root/1.jpg` may be `cat/1.jpg`, but `dog/1.jpg` is not when there are dogs.
                if self.index().folders.contains(&(depth, part)) {
                    return None;
                }
                whole = false;
                break;
            }
            (entries, depth) = (deeper, depth + 1);
        }
        let complete = equal_range(entries, |entry| self.parts_of(entry).nth(depth), None);
        if whole && !complete.is_empty() {
            entries = complete;
        }
        let fit = Fit { exact, parts: if whole { u16::MAX } else { depth as u16 }, extension: true };
        let sample = entries[0].sample;
        Some(match entries.iter().find(|entry| entry.sample != sample) {
            None => (fit, Found::One(sample as usize, fit)),
            Some(other) => (fit, Found::Several(sample as usize, other.sample as usize)),
        })
    }

    fn split_of_entry(&self, entry: &Entry) -> u32 {
        self.split_of[entry.sample as usize]
    }

    /// The parts of an entry's name, last first.
    fn parts_of(&self, entry: &Entry) -> impl Iterator<Item = &'a str> + use<'a> {
        let sample = self.sample(entry.sample as usize);
        let path = sample.file.filter(|_| entry.stem_len > 0).and_then(Path::to_str);
        parts(path.map_or(sample.key, |path| &path[..entry.stem_len as usize]))
    }

    fn index(&self) -> &Index<'a> {
        self.index.get_or_init(|| {
            let mut entries = Vec::with_capacity(2 * self.names.count());
            let (mut folders, mut last_folder) = (HashSet::new(), None);
            for (sample, number) in self.samples().zip(0..) {
                let stem = sample.file.and_then(without_extension).filter(|stem| *stem != sample.key);
                let entry = |name, stem_len| Entry { hash: hash_of(name), sample: number, stem_len };
                entries.push(entry(sample.key, 0));
                entries
                    .extend(stem.filter(|stem| !stem.is_empty()).map(|stem| entry(stem, stem.len() as u32)));
                let folder = stem.unwrap_or(sample.key).rsplit_once(SLASHES).map(|(folder, _)| folder);
                if folder != last_folder {
                    folders.extend((1..).zip(parts(folder.unwrap_or(""))));
                    last_folder = folder;
                }
            }
            entries.par_sort_unstable_by(|a, b| {
                a.hash
                    .cmp(&b.hash)
                    .then_with(|| self.split_of_entry(a).cmp(&self.split_of_entry(b)))
                    .then_with(|| self.parts_of(a).cmp(self.parts_of(b)))
                    .then(a.sample.cmp(&b.sample))
            });
            let count = entries.len() / 2 + 1;
            let mut starts = vec![0; count + 1];
            entries.iter().for_each(|entry| starts[stretch_of(entry.hash, count) + 1] += 1);
            (1..=count).for_each(|stretch| starts[stretch] += starts[stretch - 1]);
            Index { entries, starts, folders }
        })
    }
}

const SLASHES: [char; 2] = ['/', '\\'];

/// The parts of a path, last first.
fn parts(path: &str) -> impl Iterator<Item = &str> {
    path.rsplit(SLASHES).filter(|part| !matches!(*part, "" | "."))
}

/// A name without what spreadsheets and other file systems change: letter case, and the zeros of a number.
fn fold(name: &str) -> Cow<'_, str> {
    let number = name.strip_suffix(".0").unwrap_or(name);
    if number.bytes().all(|byte| byte.is_ascii_digit()) {
        number.trim_start_matches('0').into()
    } else if name.bytes().any(|byte| byte.is_ascii_uppercase() || !byte.is_ascii()) {
        name.to_lowercase().into()
    } else {
        name.into()
    }
}

/// What to add to a message about names that were not found, since equal-looking ones may differ.
pub(super) fn accent_hint<'n>(names: impl IntoIterator<Item = &'n str>) -> &'static str {
    match names.into_iter().all(str::is_ascii) {
        true => "",
        false => {
            ". Names that look the same may spell their accents differently: macOS often saves files with \
             separate accents (Unicode NFD), and tables have joined ones (NFC). Give both one form"
        }
    }
}

fn hash_of(path: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    parts(path).next().map(fold).hash(&mut hasher);
    hasher.finish()
}

/// Splits off what looks like an extension. The `5` of `take 1.5` does not.
pub(super) fn split_extension(name: &str) -> Option<(&str, &str)> {
    name.rsplit_once('.').filter(|(_, extension)| {
        let bytes = || extension.bytes();
        extension.len() <= 5
            && bytes().all(|byte| byte.is_ascii_alphanumeric())
            && bytes().any(|byte| byte.is_ascii_alphabetic())
    })
}

fn without_extension(file: &Path) -> Option<&str> {
    let path = file.to_str()?;
    Some(file_kind(file).and_then(|_| split_extension(path)).map_or(path, |(stem, _)| stem))
}

/// The entries whose key is `wanted`, of a slice sorted by that key.
fn equal_range<K: Ord>(entries: &[Entry], key: impl Fn(&Entry) -> K, wanted: K) -> &[Entry] {
    let rest = &entries[entries.partition_point(|entry| key(entry) < wanted)..];
    &rest[..rest.partition_point(|entry| key(entry) == wanted)]
}
