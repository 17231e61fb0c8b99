//! The short way to samples of one size in one file, for when there are millions a second.

use super::file::MappedFile;
use super::selection::Selection;
use super::{Field, Store};
use crate::format::Region;

#[derive(Clone, Copy)]
pub(crate) struct Strided<'a> {
    pub file: &'a MappedFile,
    selection: &'a Selection,
    start: usize,
    /// Stored bytes a sample.
    pub len: usize,
}

impl Field {
    /// The short way, if the field is in one file and has no index.
    pub(crate) fn strided(&self) -> Option<Strided<'_>> {
        let (Store { files, selection, .. }, (file, entry)) = (self.store(), self.entries().next()?);
        let (_, len) = entry.stride.filter(|_| files.files.len() == 1)?;
        Some(Strided { file, selection, start: entry.data.start, len })
    }
}

impl<'a> Strided<'a> {
    /// A sample's stored bytes, provided that they have been verified. Otherwise the long way has to be taken.
    #[inline(always)]
    pub fn get(&self, index: usize) -> Option<&'a [u8]> {
        let start = self.start + self.selection.get(index)? * self.len;
        let range = start..start + self.len;
        self.file.is_checked(&range).then(|| &self.file.raw()[range])
    }

    /// The bytes of all selected samples, if they lie back to back.
    pub fn region(&self) -> Option<Region> {
        let Selection::Range(samples) = self.selection else { return None };
        Some(self.start + samples.start * self.len..self.start + samples.end * self.len)
    }
}
