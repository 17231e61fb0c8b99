//! Checking every byte of a store, and naming what is damaged.

use std::fmt;
use std::path::PathBuf;

use sha2::Digest;

use super::Store;
use super::file::{Fault, MappedFile};
use crate::format::{PAGE, Region};
use crate::pool::Pool;
use crate::{Result, threads};

/// Bytes read at a time, and how many such reads are under way at once.
const CHUNK: usize = 2 << 20;
const READERS: usize = 8;
/// Damaged samples named in one file. A half-copied store has as many as samples times fields.
const MAX_NAMED: usize = 100_000;

/// One damaged part of a store.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Damage {
    /// The file.
    pub path: PathBuf,
    /// The sample's number in that file, unless the part belongs to no sample.
    pub sample: Option<usize>,
    /// The part, such as `field "frames" of sample 3 ("v7")`.
    pub place: String,
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {} is damaged", self.path.display(), self.place)
    }
}

impl Store {
    /// Reads the files whole, whatever the subset, and returns their damaged parts: none for a sound store.
    ///
    /// Past 100,000 damaged samples of one file, the rest are given as one part a field.
    ///
    /// `progress` is given each further count of bytes read. A file whose checksums match but whose
    /// indexes contradict each other is an [`Error::Format`](crate::Error::Format).
    pub fn verify(&self, progress: impl Fn(u64) + Sync) -> Result<Vec<Damage>> {
        let mut found = Vec::new();
        for file in &self.files.files {
            let pages = file.scan(self.files.exceeds_memory(), &progress)?;
            let mut places = file.places(&pages);
            if pages.is_empty() {
                places.extend(file.check_outside_body());
                file.check_structure()?;
            }
            found.extend(places.into_iter().map(|(sample, place)| Damage {
                path: file.path.clone(),
                sample,
                place,
            }));
        }
        Ok(found)
    }
}

impl MappedFile {
    /// The offsets of the damaged pages, in order.
    fn scan(&self, around_cache: bool, progress: &(impl Fn(u64) + Sync)) -> Result<Vec<usize>> {
        let (body, pool) = (&self.head.body, Pool::new());
        progress((self.raw().len() - body.len()) as u64);
        let chunks = threads::map(body.len().div_ceil(CHUNK), READERS.max(threads::available()), |chunk| {
            let start = body.start + chunk * CHUNK;
            let mut bytes = pool.take(CHUNK.min(body.end - start))?;
            let read = if around_cache { Self::read_around_cache } else { Self::read_through_cache };
            let damaged =
                read(self, start, &mut bytes).and_then(|()| Ok(self.damaged_pages(start, &bytes)?.collect()));
            progress(bytes.len() as u64);
            damaged.map_err(|fault| self.explain(fault, format!("the part from byte {start}")))
        })?;
        Ok(<[Vec<usize>]>::concat(&chunks))
    }

    /// The samples and other parts that lie on the pages at these offsets.
    fn places(&self, pages: &[usize]) -> Vec<(Option<usize>, String)> {
        let hit = |range: &Region| {
            let next = pages.get(pages.partition_point(|page| page + PAGE <= range.start));
            !range.is_empty() && next.is_some_and(|&page| page < range.end)
        };
        let mut places = Vec::new();
        for entry in &self.head.entries {
            let name = &entry.name;
            let samples = if hit(&entry.data) || hit(&entry.index) { self.head.samples } else { 0 };
            let is_damaged = |&sample: &usize| {
                let row = entry.row::<Fault>(sample, |range| self.read(range));
                row.map_or(true, |row| row.is_some_and(|row| hit(&row.bytes)))
            };
            for sample in (0..samples).filter(is_damaged) {
                if places.len() >= MAX_NAMED {
                    places.push((None, format!("more of field {name:?}, from sample {sample} on,")));
                    break;
                }
                places.push((Some(sample), format!("field {name:?} of {}", self.sample_name(sample))));
            }
            if hit(&entry.value_table) || hit(&entry.value_data) {
                places.push((None, format!("the value index of field {name:?}")));
            }
        }
        let others =
            [(&self.head.key_order, "the key order"), (&self.head.attributes, "the attribute region")];
        places.extend(
            others.into_iter().filter(|(region, _)| hit(region)).map(|(_, name)| (None, name.into())),
        );
        if let Some(page) = pages.first().filter(|_| places.is_empty()) {
            places.push((None, format!("the page at byte {page}")));
        }
        places
    }

    /// The parts that have no page checksum: the fingerprint's inputs, and the zeros before the body.
    fn check_outside_body(&self) -> Option<(Option<usize>, String)> {
        let (head, raw) = (&self.head, self.raw());
        let digest = head.digest(&raw[head.table.clone()]).chain_update(&raw[head.body.end..]).finalize();
        if digest[..] != head.fingerprint.0 {
            return Some((None, "the fingerprint".into()));
        }
        let padding = &raw[head.table.end..head.body.start];
        padding.iter().any(|&byte| byte != 0).then(|| (None, "the padding after the field names".into()))
    }
}
