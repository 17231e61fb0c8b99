//! Reading with system calls instead of through the map: around the page cache, or to fill it.

use std::io;
use std::os::unix::fs::FileExt;

use super::file::{Fault, MappedFile, page_bytes, pages};
use crate::format::Region;
use crate::pool::Buffer;
use crate::sys;

/// Verified pages that were read into buffers.
#[derive(Default)]
pub(crate) struct Fetched {
    /// Sorted by file, then by offset.
    parts: Vec<((usize, usize), Buffer)>,
}

fn place(file: &MappedFile, offset: usize) -> (usize, usize) {
    (std::ptr::from_ref(file).addr(), offset)
}

impl Fetched {
    /// Keeps the bytes that were read from `offset` of `file`.
    pub fn insert(&mut self, file: &MappedFile, offset: usize, bytes: Buffer) {
        let place = place(file, offset);
        let position = self.parts.partition_point(|part| (part.0, part.1.len()) <= (place, bytes.len()));
        self.parts.insert(position, (place, bytes));
    }

    /// `range` of `file`, if one buffer holds all of it.
    #[inline]
    pub fn get(&self, file: &MappedFile, range: &Region) -> Option<&[u8]> {
        let wanted = place(file, range.start);
        let ((owner, start), bytes) =
            self.parts[..self.parts.partition_point(|part| part.0 <= wanted)].last()?;
        if *owner == wanted.0 { bytes.get(range.start - start..range.end - start) } else { None }
    }
}

/// `range` widened to whole pages.
pub(crate) fn whole_pages(range: &Region) -> Region {
    page_bytes(&pages(range))
}

impl MappedFile {
    /// Reads whole pages at `offset` into page-aligned `out`, leaving them in the page cache. Not verified.
    pub fn read_through_cache(&self, offset: usize, out: &mut [u8]) -> Result<(), Fault> {
        self.file.read_exact_at(out, offset as u64).map_err(Fault::Io)
    }

    /// The same, but without displacing anything from the page cache.
    pub fn read_around_cache(&self, offset: usize, out: &mut [u8]) -> Result<(), Fault> {
        let direct = self.direct.get().unwrap_or_else(|| {
            let opened = sys::reopen(&self.file, true).ok();
            self.direct.get_or_init(|| opened)
        });
        match direct.as_ref().map(|file| file.read_exact_at(out, offset as u64)) {
            // A file system may refuse direct reads when the file is opened or only when it is read.
            Some(Err(error)) if error.kind() == io::ErrorKind::InvalidInput => {}
            None => {}
            Some(done) => return done.map_err(Fault::Io),
        }
        self.read_through_cache(offset, out)?;
        sys::evict(&self.file, offset..offset + out.len());
        Ok(())
    }
}
