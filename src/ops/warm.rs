//! Loading a store, or the part of it that a loader would keep, into the page cache.

use crate::format::{Entry, Fingerprint, Region};
use crate::loader::Budget;
use crate::store::MappedFile;
use crate::{Field, Result, threads};

/// Bytes read at a time, and how many such reads are under way at once.
const PIECE: usize = 1 << 20;
const READERS: usize = 16;

/// What to load.
pub(crate) struct Warming<'a> {
    pieces: Vec<(&'a MappedFile, &'a Entry, Region)>,
    /// The bytes of the selected samples, and how many of them there is no room for.
    pub selected: u64,
    pub left_out: u64,
}

impl<'a> Warming<'a> {
    /// Plans to load these fields of one store or subset, within `cache_bytes` or the memory that is available.
    pub fn new(fields: &'a [Field], cache_bytes: Option<u64>) -> Result<Self> {
        // A loader reads columns through the cache, whatever its budget.
        let is_budgeted = |field: &Field| field.role() != crate::Role::Text && !field.shape().is_empty();
        let budgeted = fields.iter().filter(|field| is_budgeted(field));
        let kept = Budget::new(budgeted, Fingerprint::default(), cache_bytes)?.kept();
        let mut plan = Self { pieces: Vec::new(), selected: 0, left_out: 0 };
        for field in fields {
            field.request_index();
            for (file, entry) in field.entries() {
                for region in [&entry.index, &entry.value_table, &entry.value_data] {
                    pieces(region).for_each(|piece| plan.push(file, entry, piece));
                }
            }
            for index in 0..field.store().len() {
                let Some(stored) = field.locate(index)? else { continue };
                plan.selected += stored.bytes.len() as u64;
                for piece in pieces(&stored.bytes) {
                    if !is_budgeted(field) || kept.holds(&stored.entry.data, piece.start) {
                        plan.push(stored.file, stored.entry, piece);
                    } else {
                        plan.left_out += piece.len() as u64;
                    }
                }
            }
        }
        Ok(plan)
    }

    fn push(&mut self, file: &'a MappedFile, entry: &'a Entry, piece: Region) {
        match self.pieces.last_mut() {
            Some((_, last, open))
                if std::ptr::eq(*last, entry) && open.end == piece.start && open.len() < PIECE =>
            {
                open.end = piece.end;
            }
            _ => self.pieces.push((file, entry, piece)),
        }
    }

    /// The bytes to load, with indexes.
    pub fn bytes(&self) -> u64 {
        self.pieces.iter().map(|(_, _, piece)| piece.len() as u64).sum()
    }

    /// Loads and verifies them. `progress` is given each further count of bytes.
    pub fn run(&self, progress: impl Fn(u64) + Sync) -> Result<()> {
        let load = |number: usize| {
            let (file, entry, piece) = &self.pieces[number];
            file.request(piece);
            file.make_resident(piece)
                .map_err(|fault| file.explain(fault, format!("field {:?}", entry.name)))?;
            progress(piece.len() as u64);
            Ok(())
        };
        threads::map(self.pieces.len(), READERS, load).map(drop)
    }
}

fn pieces(region: &Region) -> impl Iterator<Item = Region> {
    region.clone().step_by(PIECE).map(|start| start..region.end.min(start + PIECE))
}
