//! Reading with system calls instead of through the map: around the page cache, or to fill it.

use std::io;
use std::os::unix::fs::FileExt;

use super::file::{Fault, MappedFile, page_bytes, pages};
use crate::format::Region;
use crate::pool::Buffer;
use crate::sys;

/// Verified pages that were read into a buffer.
pub(crate) struct Fetched {
    buffer: Buffer,
    /// The file and offset of each read, in rising order, and where it lies in the buffer.
    parts: Vec<((usize, usize), Region)>,
}

fn place(file: &MappedFile, offset: usize) -> (usize, usize) {
    (std::ptr::from_ref(file).addr(), offset)
}

impl Fetched {
    /// `buffer` holds these ranges of files back to back.
    pub fn new<'a>(buffer: Buffer, reads: impl Iterator<Item = (&'a MappedFile, Region)>) -> Self {
        let mut end = 0;
        let part = |(file, range): (&MappedFile, Region)| {
            end += range.len();
            (place(file, range.start), end - range.len()..end)
        };
        let mut parts: Vec<_> = reads.map(part).collect();
        parts.sort_unstable_by_key(|(place, bytes)| (*place, bytes.len()));
        Self { buffer, parts }
    }

    /// `range` of `file`, if one read holds all of it.
    #[inline]
    pub fn get(&self, file: &MappedFile, range: &Region) -> Option<&[u8]> {
        let (wanted, buffer) = (place(file, range.start), &self.buffer);
        let earlier = self.parts[..self.parts.partition_point(|part| part.0 <= wanted)].iter().rev();
        let mut of_file = earlier.take_while(|((owner, _), _)| *owner == wanted.0);
        of_file
            .find_map(|((_, start), bytes)| buffer[bytes.clone()].get(range.start - start..range.end - start))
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
