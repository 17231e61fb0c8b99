//! Growing sequences of bytes: the body of the store, and the many that wait in one spool file.

use serde::{Deserialize, Serialize};

use super::disk::DiskFile;
use crate::Result;
use crate::format::{PAGE, Region};

/// Bytes that a spooled stream gathers before they are written. There may be thousands of streams.
const SPOOL_BUFFER: usize = 32 << 10;
/// Bytes that the body gathers before they are written, and that are copied at a time.
const BODY_BUFFER: usize = 4 << 20;
/// This much of a store is written through the page cache, so that a small one is warm when it is done.
const CACHED: usize = 32 << 20;
/// Each time that the body has grown by this much, the disk is told to save it.
const SYNC_EVERY: usize = 32 << 20;

/// The file that holds the streams' bytes, interleaved.
pub(super) struct Spool {
    pub file: DiskFile,
    pub len: usize,
}

/// A sequence of bytes in the spool.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Stream {
    extents: Vec<Region>,
    written: usize,
    tail: Vec<u8>,
}

impl Stream {
    pub fn len(&self) -> usize {
        self.written + self.tail.len()
    }

    /// Its length, if it lies within a spool of `spool_len` bytes.
    pub fn checked_len(&self, spool_len: usize) -> Option<usize> {
        let end = self.extents.iter().try_fold(0, |end, extent| {
            (end <= extent.start && extent.start < extent.end).then_some(extent.end)
        })?;
        (end <= spool_len && self.extents.iter().map(Region::len).sum::<usize>() == self.written)
            .then(|| self.len())
    }

    pub fn append(&mut self, spool: &mut Spool, bytes: &[u8]) -> Result<()> {
        if self.tail.len() + bytes.len() < SPOOL_BUFFER {
            self.tail.extend_from_slice(bytes);
            return Ok(());
        }
        let start = spool.len;
        for part in [&self.tail, bytes] {
            spool.file.write(spool.len, part)?;
            spool.len += part.len();
        }
        self.written += spool.len - start;
        self.tail.clear();
        match self.extents.last_mut() {
            Some(last) if last.end == start => last.end = spool.len,
            _ => self.extents.push(start..spool.len),
        }
        Ok(())
    }

    /// Forgets all but the first `len` bytes.
    pub fn cut(&mut self, len: usize) {
        self.tail.truncate(len.saturating_sub(self.written));
        while self.written > len
            && let Some(last) = self.extents.last_mut()
        {
            let surplus = last.len().min(self.written - len);
            (last.end, self.written) = (last.end - surplus, self.written - surplus);
            self.extents.pop_if(|last| last.start == last.end);
        }
    }

    /// The stream as ranges of the spool, and the bytes that follow them.
    pub fn into_parts(self) -> (Vec<Region>, Vec<u8>) {
        (self.extents, self.tail)
    }
}

/// The ranges cut into pieces that are small enough to hold in memory.
pub(super) fn chunks(ranges: Vec<Region>) -> impl Iterator<Item = Region> {
    ranges.into_iter().flat_map(|range| {
        range.clone().step_by(BODY_BUFFER).map(move |start| start..range.end.min(start + BODY_BUFFER))
    })
}

/// The checksummed pages of the store. Only whole pages reach the file, so a committed one is never rewritten.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Body {
    pub start: usize,
    /// The offset up to which the file is written.
    pub written: usize,
    tail: Vec<u8>,
    pub checksums: Stream,
}

impl Body {
    pub fn new(start: usize) -> Self {
        Self { start, written: start, ..Self::default() }
    }

    /// Whether it is flushed, holds `len` bytes, and lies within files of these lengths.
    pub fn is_sound(&self, len: usize, file_len: usize, spool_len: usize) -> bool {
        (self.start <= self.written && self.written <= file_len && self.tail.len() < PAGE)
            && (self.start | self.written).is_multiple_of(PAGE)
            && self.end() - self.start == len
            && self.checksums.checked_len(spool_len) == Some(len / PAGE * 4)
    }

    /// The offset of the next byte.
    pub fn end(&self) -> usize {
        self.written + self.tail.len()
    }

    pub fn append(&mut self, file: &DiskFile, spool: &mut Spool, mut bytes: &[u8]) -> Result<()> {
        // Writes end at multiples of the buffer's size, which lets the page cache use large pages for them.
        while !bytes.is_empty() {
            let room = BODY_BUFFER - self.end() % BODY_BUFFER;
            let (part, rest) = bytes.split_at(room.min(bytes.len()));
            bytes = rest;
            if part.len() == room && self.tail.is_empty() {
                self.write_pages(file, spool, part)?;
                continue;
            }
            self.tail.extend_from_slice(part);
            if part.len() == room {
                self.flush(file, spool)?;
            }
        }
        Ok(())
    }

    /// Appends zeros up to a multiple of `align`.
    pub fn align(&mut self, file: &DiskFile, spool: &mut Spool, align: usize) -> Result<()> {
        self.append(file, spool, &[0; PAGE][..self.end().wrapping_neg() % align])
    }

    /// Writes the whole pages that have gathered.
    pub fn flush(&mut self, file: &DiskFile, spool: &mut Spool) -> Result<()> {
        let mut tail = std::mem::take(&mut self.tail);
        let whole = tail.len() / PAGE * PAGE;
        self.write_pages(file, spool, &tail[..whole])?;
        tail.drain(..whole);
        self.tail = tail;
        Ok(())
    }

    fn write_pages(&mut self, file: &DiskFile, spool: &mut Spool, pages: &[u8]) -> Result<()> {
        let checksums: Vec<u8> =
            pages.chunks(PAGE).flat_map(|page| crc32fast::hash(page).to_le_bytes()).collect();
        self.checksums.append(spool, &checksums)?;
        if self.written >= CACHED && pages.len() >= BODY_BUFFER / 4 {
            file.write_around_cache(self.written, pages)?;
        } else {
            file.write(self.written, pages)?;
        }
        self.written += pages.len();
        if self.written % SYNC_EVERY < pages.len() {
            file.sync_early()?;
        }
        Ok(())
    }

    /// The body as ranges of its file, and the bytes that follow them.
    pub fn into_parts(self) -> (Vec<Region>, Vec<u8>) {
        (std::iter::once(self.start..self.written).collect(), self.tail)
    }

    /// Forgets the bytes from offset `end` on.
    pub fn cut(&mut self, file: &DiskFile, end: usize) -> Result<()> {
        if end >= self.written {
            self.tail.truncate(end - self.written);
            return Ok(());
        }
        self.written = end / PAGE * PAGE;
        self.checksums.cut((self.written - self.start) / PAGE * 4);
        self.tail.resize(end - self.written, 0);
        file.read(self.written, &mut self.tail)
    }
}
