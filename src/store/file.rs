//! One mapped file, and the one way its bytes are read: checked on first touch.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use memmap2::Mmap;

use crate::format::{Attributes, HEADER_LEN, Head, PAGE, Region};
use crate::sys::{self, SharedWords};
use crate::{Error, Result};

/// Pages checked at a time, and how far reading runs ahead of that within one long range.
const CHECK_PAGES: usize = 64;
const AHEAD_PAGES: usize = 2048;

/// Why a read failed. [`MappedFile::explain`] adds where.
#[derive(Debug)]
pub(crate) enum Fault {
    /// The page at this offset does not match its checksum.
    Damaged(usize),
    Malformed(String),
    Io(io::Error),
}

impl From<String> for Fault {
    fn from(problem: String) -> Self {
        Self::Malformed(problem)
    }
}

/// The numbers of the pages that `range` touches.
#[inline]
pub(crate) fn pages(range: &Region) -> Range<usize> {
    if range.is_empty() { 0..0 } else { range.start / PAGE..range.end.div_ceil(PAGE) }
}

/// The bytes of these pages.
pub(crate) fn page_bytes(pages: &Range<usize>) -> Region {
    pages.start * PAGE..pages.end * PAGE
}

/// A bit a page, shared with forked workers so that they do not repeat each other's checks.
struct PageBits(SharedWords);

impl PageBits {
    /// The words that cover `pages`, each with the mask of its bits among them.
    #[inline]
    fn masks(pages: Range<usize>) -> impl Iterator<Item = (usize, u64)> {
        (pages.start / 64..pages.end.div_ceil(64)).map(move |word| {
            let (low, high) =
                (pages.start.saturating_sub(word * 64), ((word + 1) * 64).saturating_sub(pages.end));
            (word, (u64::MAX << low) & (u64::MAX >> high))
        })
    }

    #[inline(always)]
    fn all(&self, pages: Range<usize>) -> bool {
        let has = |page: usize| self.0[page / 64].load(Relaxed) >> (page % 64) & 1 != 0;
        if (1..=2).contains(&pages.len()) {
            has(pages.start) & has(pages.end - 1)
        } else {
            self.all_words(pages)
        }
    }

    fn all_words(&self, pages: Range<usize>) -> bool {
        Self::masks(pages).all(|(word, mask)| self.0[word].load(Relaxed) & mask == mask)
    }

    fn set(&self, pages: Range<usize>) {
        for (word, mask) in Self::masks(pages) {
            self.0[word].fetch_or(mask, Relaxed);
        }
    }
}

pub(crate) struct MappedFile {
    /// Absolute, so that it still names the file after a change of directory.
    pub path: PathBuf,
    pub file: File,
    pub head: Head,
    /// Whether the file is on a network file system.
    pub is_remote: bool,
    map: Mmap,
    /// Set for pages of the body once verified, and for pages of checksums once mapped in.
    checked: PageBits,
    attributes: OnceLock<Attributes>,
    /// The file opened for reading around the page cache, if its file system allows that.
    pub direct: OnceLock<Option<File>>,
}

impl MappedFile {
    pub fn open(path: &Path) -> Result<Self> {
        let metadata = path.metadata().map_err(Error::io(path))?;
        if metadata.is_dir() {
            return Err(Error::format(
                path,
                "is a folder, not a store; `reelstore build` makes a store of it",
            ));
        } else if !metadata.is_file() {
            return Err(Error::format(path, "is not a regular file"));
        }
        let file = File::open(path).map_err(Error::io(path))?;
        let map = sys::map(&file).map_err(Error::io(path))?;
        sys::read_exactly(&file);
        sys::will_need(&file, 0..HEADER_LEN);
        let head = Head::parse(&map).map_err(|problem| Error::format(path, problem))?;
        let checked = PageBits(SharedWords::new(map.len().div_ceil(PAGE * 64)).map_err(Error::io(path))?);
        let path = std::path::absolute(path).map_err(Error::io(path))?;
        Ok(Self {
            is_remote: sys::is_remote(&file),
            path,
            file,
            head,
            map,
            checked,
            attributes: OnceLock::new(),
            direct: OnceLock::new(),
        })
    }

    /// The whole file, unchecked.
    #[inline]
    pub fn raw(&self) -> &[u8] {
        &self.map
    }

    /// Whether every page of `range` has been verified.
    #[inline(always)]
    pub fn is_checked(&self, range: &Region) -> bool {
        self.checked.all(pages(range))
    }

    /// Bytes of the body, verified against their checksums the first time.
    #[inline]
    pub fn read(&self, range: Region) -> Result<&[u8], Fault> {
        if !self.is_checked(&range) {
            self.check(pages(&range), false)?;
        }
        Ok(&self.map[range])
    }

    #[cold]
    fn check(&self, pages: Range<usize>, requested: bool) -> Result<(), Fault> {
        let mut requested = if requested { pages.end } else { pages.start };
        for start in pages.clone().step_by(CHECK_PAGES) {
            let part = start..pages.end.min(start + CHECK_PAGES);
            if self.checked.all(part.clone()) {
                continue;
            }
            // Touching a page that was not requested would make the kernel read its neighbours as well.
            let ahead = requested.max(start)..pages.end.min(start + AHEAD_PAGES).max(requested);
            self.request(&page_bytes(&ahead));
            requested = ahead.end;
            self.populate(&page_bytes(&part))?;
            let mut unchecked = part.clone().filter(|&page| !self.checked.all(page..page + 1));
            let first = unchecked.next().unwrap_or(start);
            let bytes = page_bytes(&(first..unchecked.next_back().unwrap_or(first) + 1));
            self.verify(bytes.start, &self.map[bytes])?;
            self.checked.set(part);
        }
        Ok(())
    }

    /// Compares whole pages, read from `offset`, with their checksums.
    pub fn verify(&self, offset: usize, bytes: &[u8]) -> Result<(), Fault> {
        self.damaged_pages(offset, bytes)?.next().map_or(Ok(()), |page| Err(Fault::Damaged(page)))
    }

    /// The offsets of those whole pages, read from `offset`, that do not match their checksums.
    pub fn damaged_pages<'a>(
        &'a self,
        offset: usize,
        bytes: &'a [u8],
    ) -> Result<impl Iterator<Item = usize>, Fault> {
        let checksums = self.head.checksums(&(offset..offset + bytes.len()));
        if !self.is_checked(&checksums) {
            sys::will_need(&self.file, checksums.clone());
            self.populate(&checksums)?;
            self.checked.set(pages(&checksums));
        }
        let fresh = crc32fast::Hasher::new();
        let pages = bytes.chunks_exact(PAGE).zip(self.map[checksums].chunks_exact(4)).enumerate();
        Ok(pages.filter_map(move |(number, (page, stored))| {
            let mut crc = fresh.clone();
            crc.update(page);
            (crc.finalize().to_le_bytes() != stored).then_some(offset + number * PAGE)
        }))
    }

    /// Waits until `range`, which has been requested, is in memory, mapped and verified.
    pub fn make_resident(&self, range: &Region) -> Result<(), Fault> {
        if self.is_checked(range) { self.populate(range) } else { self.check(pages(range), true) }
    }

    /// Waits until `range` is in memory and mapped.
    pub fn populate(&self, range: &Region) -> Result<(), Fault> {
        sys::populate(&self.map, range.clone()).map_err(Fault::Io)
    }

    /// Starts reading exactly the pages of `range`, and their checksums if those will be needed.
    pub fn request(&self, range: &Region) {
        if range.is_empty() {
            return;
        }
        let whole = page_bytes(&pages(range));
        sys::will_need(&self.file, whole.clone());
        if !self.is_checked(range) {
            self.request_checksums(&whole);
        }
    }

    /// Starts reading the checksums of whole pages.
    pub fn request_checksums(&self, whole: &Region) {
        let checksums = self.head.checksums(whole);
        if !self.is_checked(&checksums) {
            sys::will_need(&self.file, checksums);
        }
    }

    /// Reads ahead within `limit` if `range`, which is new to this process, follows the last one at `cursor`.
    pub fn follow(&self, range: &Region, limit: usize, cursor: &AtomicUsize) {
        let pages = pages(range);
        let in_order = (pages.start..=pages.start + 1).contains(&cursor.swap(pages.end, Relaxed));
        if in_order && pages.start / CHECK_PAGES != pages.end / CHECK_PAGES {
            self.request(&(range.end..limit.min(range.end + AHEAD_PAGES / 4 * PAGE)));
        }
    }

    /// Fails if the file has shrunk since it was opened, when touching its map could kill the process.
    pub fn check_length(&self) -> Result<()> {
        let len = self.file.metadata().map_err(Error::io(&self.path))?.len();
        if len < self.map.len() as u64 {
            return Err(Error::format(&self.path, format!("was truncated to {len} bytes while it was open")));
        }
        Ok(())
    }

    pub fn attributes(&self) -> Result<&Attributes> {
        if let Some(attributes) = self.attributes.get() {
            return Ok(attributes);
        }
        let parsed = self.read(self.head.attributes.clone()).and_then(|bytes| {
            serde_json::from_slice(bytes)
                .map_err(|error| Fault::Malformed(format!("its JSON is malformed: {error}")))
        });
        // Parsed outside the cell, so that a `fork` meanwhile cannot leave it locked.
        let parsed = parsed.map_err(|fault| self.explain(fault, "the attribute region".into()))?;
        Ok(self.attributes.get_or_init(|| parsed))
    }

    /// The error for a fault met while reading `place`.
    #[cold]
    pub fn explain(&self, fault: Fault, place: String) -> Error {
        match fault {
            Fault::Damaged(offset) => {
                Error::Corrupt { path: self.path.clone(), place, offset: offset as u64 }
            }
            Fault::Malformed(problem) => Error::format(&self.path, format!("{place}: {problem}")),
            Fault::Io(error) => self.check_length().err().unwrap_or_else(|| Error::Io {
                path: self.path.clone(),
                source: io::Error::new(error.kind(), format!("{place}: {error}")),
            }),
        }
    }
}
