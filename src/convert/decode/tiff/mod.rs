//! TIFF: which pages are frames, and assembling their rows from strips or tiles.
//!
//! The `tiff` crate reads the directories. The pixels are decoded here, because that crate
//! refuses palettes and can only decode a strip or tile whole, on one thread.

mod codecs;
mod page;

use std::collections::HashMap;
use std::io::Read;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;

use self::codecs::ChunkReader;
use self::page::Page;
use super::raster::zeroed;
use super::{Codec, Count, Decoded, Input, Opened, Purpose};

/// About how many bytes of a chunk are decompressed at a time.
const PIECE_LEN: usize = 256 << 10;

struct Tiff {
    file: Arc<Input>,
    pages: Vec<Page>,
    /// The page and the row that come next, and how many pages to advance after a picture.
    page: usize,
    row: usize,
    step: usize,
    /// By column, the chunks that the last band did not read to their end: a reader for each plane.
    unfinished: HashMap<usize, Vec<ChunkReader>>,
}

/// The part of a band that one strip or tile covers, in every plane.
struct Part<'a> {
    chunk_row: usize,
    column: usize,
    rows: Vec<&'a mut [u8]>,
    readers: Vec<ChunkReader>,
    /// Whether the chunk reaches into the next band.
    continues: bool,
}

pub(super) fn open(mut input: Input, purpose: Purpose) -> Decoded<Opened> {
    let pages = page::read_pages(&mut input, purpose)?;
    let (raster, orientation) = (pages[0].raster.clone(), pages[0].orientation);
    let count = if pages.len() > 1 { Count::Exactly(pages.len()) } else { Count::Still };
    let tiff = Tiff { file: Arc::new(input), pages, page: 0, row: 0, step: 1, unfinished: HashMap::new() };
    Ok(Opened { orientation, count, ..Opened::still(tiff, raster) })
}

impl Tiff {
    fn rows(&mut self, count: usize, threads: usize) -> Decoded<Vec<u8>> {
        let page = &self.pages[self.page];
        let (top, bottom, row_len) = (self.row, self.row + count, page.raster.row_len());
        let mut samples = zeroed(count * row_len)?;
        let (columns, chunk_len) = (page.columns(), page.chunk_width * row_len / page.raster.width);
        let mut parts: Vec<Part> = Vec::new();
        for (y, row) in (top..).zip(samples.chunks_exact_mut(row_len)) {
            if y == top || y % page.chunk_height == 0 {
                let chunk_row = y / page.chunk_height;
                let continues = ((chunk_row + 1) * page.chunk_height).min(page.raster.height) > bottom;
                parts.extend((0..columns).map(|column| {
                    let readers = self.unfinished.remove(&column).unwrap_or_default();
                    Part { chunk_row, column, rows: Vec::new(), readers, continues }
                }));
            }
            let current = parts.len() - columns;
            parts[current..]
                .iter_mut()
                .zip(row.chunks_mut(chunk_len))
                .for_each(|(part, row)| part.rows.push(row));
        }

        let helpers = threads.clamp(1, parts.len()) - 1;
        let queue = Mutex::new(parts.iter_mut());
        let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).next();
        let work = || std::iter::from_fn(next).try_for_each(|part| part.fill(&self.file, page));
        // Not rayon, which would run the caller's other jobs on this thread while it waits.
        thread::scope(|scope| {
            let helpers: Vec<_> = (0..helpers).map(|_| scope.spawn(work)).collect();
            let outcome = work();
            let outcomes = helpers
                .into_iter()
                .map(|helper| helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            outcomes.fold(outcome, Result::and)
        })?;
        self.unfinished =
            parts.into_iter().filter(|part| part.continues).map(|part| (part.column, part.readers)).collect();
        self.row = bottom;
        page.finish(&mut samples);
        Ok(samples)
    }
}

impl Part<'_> {
    fn fill(&mut self, file: &Arc<Input>, page: &Page) -> Decoded<()> {
        let stored_len = page.stored_row_len();
        let piece_rows = (PIECE_LEN / stored_len).clamp(1, self.rows.len());
        let (mut piece, mut scratch) = (zeroed(piece_rows * stored_len)?, Vec::new());
        for plane in 0..page.planes {
            if self.readers.len() == plane {
                self.readers.push(codecs::open(file, page, plane, self.chunk_row, self.column)?);
            }
            for rows in self.rows.chunks_mut(piece_rows) {
                let piece = &mut piece[..rows.len() * stored_len];
                self.readers[plane].read_exact(piece)?;
                for (stored, row) in piece.chunks_exact_mut(stored_len).zip(rows) {
                    page.place(page.restore(stored, &mut scratch)?, plane, row);
                }
            }
            if !self.continues {
                codecs::close(&mut self.readers[plane])?;
            }
        }
        if !self.continues {
            self.readers.clear();
        }
        Ok(())
    }
}

impl Codec for Tiff {
    fn picture(&mut self) -> Decoded<Option<Vec<u8>>> {
        let Some(page) = self.pages.get(self.page) else {
            return Ok(None);
        };
        let samples = self.rows(page.raster.height, 1)?;
        (self.page, self.row) = (self.page.saturating_add(self.step), 0);
        Ok(Some(samples))
    }

    fn keep_every(&mut self, step: usize) -> bool {
        self.step = step;
        true
    }

    fn band(&mut self, rows: usize, threads: usize) -> Decoded<Option<Vec<u8>>> {
        self.rows(rows, threads).map(Some)
    }
}
