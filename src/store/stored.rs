//! One sample of one field, located in its file: the bytes behind any window of it.

use super::Fetched;
use super::file::{Fault, MappedFile};
use crate::array::{Array, Plane, Rect, Shape, Window};
use crate::format::{Entry, Grid, KEY, Layout, PAGE, Region, Row};
use crate::{Error, Result, kernels};

/// Ranges closer than this are read as one: a request costs more than the bytes between them.
const MERGE_GAP: usize = 2 * PAGE;

#[derive(Clone)]
pub(crate) struct Stored<'a> {
    pub file: &'a MappedFile,
    pub entry: &'a Entry,
    /// The sample's number within the file.
    pub sample: usize,
    pub bytes: Region,
    pub shape: Shape,
    /// Bytes that were read around the map, to be used in its place.
    pub fetched: Option<&'a Fetched>,
}

impl MappedFile {
    /// Locates a sample, or returns `None` if it lacks the field.
    #[inline]
    pub fn locate<'a>(&'a self, entry: &'a Entry, sample: usize) -> Result<Option<Stored<'a>>> {
        let row =
            entry.row(sample, |range| self.read(range)).map_err(|fault| self.blame(fault, entry, sample))?;
        Ok(row.map(|Row { bytes, shape }| Stored { file: self, entry, sample, bytes, shape, fetched: None }))
    }

    /// A sample as messages name it: its number, and its key if that can be read.
    #[cold]
    pub fn sample_name(&self, sample: usize) -> String {
        let key = self.head.entries.iter().find(|entry| entry.name == KEY).and_then(|keys| {
            let row = keys.row(sample, |range| self.read(range)).ok()??;
            self.read(row.bytes).ok()
        });
        match key {
            Some(key) => format!("sample {sample} ({:?})", String::from_utf8_lossy(key)),
            None => format!("sample {sample}"),
        }
    }

    #[cold]
    pub fn blame(&self, fault: Fault, entry: &Entry, sample: usize) -> Error {
        self.explain(fault, format!("field {:?} of {}", entry.name, self.sample_name(sample)))
    }
}

impl<'a> Stored<'a> {
    #[inline]
    pub fn grid(&self) -> Grid {
        self.entry.role.grid(self.entry.dtype, &self.shape)
    }

    #[cold]
    pub fn blame(&self, fault: Fault) -> Error {
        self.file.blame(fault, self.entry, self.sample)
    }

    /// Like [`Stored::blame`], for a read that began at this sample and ran on over those after it.
    #[cold]
    pub fn blame_neighbours(&self, fault: Fault) -> Error {
        let Fault::Damaged(page) = fault else { return self.blame(fault) };
        let later = (self.sample..self.file.head.samples)
            .map_while(|sample| self.file.locate(self.entry, sample).ok());
        later.flatten().find(|stored| stored.bytes.end > page).as_ref().unwrap_or(self).blame(fault)
    }

    /// Verified bytes, counted from the sample's first.
    #[inline]
    pub fn read(&self, range: Region) -> Result<&'a [u8]> {
        let range = self.bytes.start + range.start..self.bytes.start + range.end;
        debug_assert!(range.end <= self.bytes.end);
        match self.fetched.and_then(|fetched| fetched.get(self.file, &range)) {
            Some(bytes) => Ok(bytes),
            None => self.file.read(range).map_err(|fault| self.blame(fault)),
        }
    }

    /// All stored bytes.
    #[inline]
    pub fn all(&self) -> Result<&'a [u8]> {
        self.read(0..self.bytes.len())
    }

    /// The sample as text.
    pub fn text(&self) -> Result<&'a str> {
        str::from_utf8(self.all()?).map_err(|_| self.blame(Fault::Malformed("it is not UTF-8".into())))
    }

    /// Calls `each` with the ranges of the file that hold `window`, in order, with near ones merged.
    pub fn ranges(&self, window: &Window, mut each: impl FnMut(Region)) {
        let (grid, layout, start) = (self.grid(), self.entry.layout, self.bytes.start);
        let mut open = layout.contiguous(grid, window).unwrap_or_default();
        if open.is_empty() && !grid.is_empty() {
            for run in window.frames.iter().flat_map(|frame| layout.runs(grid, frame, window.rect)) {
                let span = run.span();
                if open.is_empty() {
                    open = span;
                } else if span.start <= open.end + MERGE_GAP {
                    // A repeated frame comes back to bytes that are already covered.
                    open.end = open.end.max(span.end);
                } else {
                    each(start + open.start..start + open.end);
                    open = span;
                }
            }
        }
        if !open.is_empty() {
            each(start + open.start..start + open.end);
        }
    }

    /// Starts reading those parts of `window` that may not be in memory; with `always`, all of them.
    #[inline]
    pub fn request(&self, window: &Window, always: bool) {
        // Looking at a small sample's bits is quicker than working out its ranges.
        if !always && self.bytes.len() < 256 * PAGE && self.file.is_checked(&self.bytes) {
            return;
        }
        self.ranges(window, |range| {
            if always || !self.file.is_checked(&range) {
                self.file.request(&range);
            }
        });
    }

    /// The bytes of `window` in C order, if they lie in the file that way.
    #[inline]
    pub fn contiguous(&self, window: &Window) -> Result<Option<&'a [u8]>> {
        self.entry.layout.contiguous(self.grid(), window).map(|range| self.read(range)).transpose()
    }

    /// Copies `rect` of a frame to `out`, whose rows are `stride` bytes apart.
    pub fn copy(&self, frame: usize, rect: Rect, out: &mut [u8], stride: usize) -> Result<()> {
        let runs =
            self.entry.layout.runs(self.grid(), frame, rect).map(|run| Ok((run, self.read(run.span())?)));
        kernels::assemble(&runs.collect::<Result<Vec<_>>>()?, out, stride);
        Ok(())
    }

    /// `rect` of a frame: borrowed where it is one run, else gathered into `scratch`.
    pub fn plane<'s>(&self, frame: usize, rect: Rect, scratch: &'s mut Vec<u8>) -> Result<Plane<'s>>
    where
        'a: 's,
    {
        let (grid, dtype) = (self.grid(), self.entry.dtype);
        let packed = Plane::packed(&[], dtype, rect.height, rect.width, grid.pixel_len / dtype.size());
        match self.entry.layout.runs(grid, frame, rect).next() {
            Some(run) if run.rows == rect.height && run.row_len == packed.stride => {
                Ok(Plane { bytes: self.read(run.span())?, stride: run.stride, ..packed })
            }
            _ => {
                scratch.resize(scratch.len().max(rect.height * packed.stride), 0);
                self.copy(frame, rect, scratch, packed.stride)?;
                Ok(Plane { bytes: scratch, ..packed })
            }
        }
    }

    /// The shape of `window` as an array.
    #[inline]
    pub fn window_shape(&self, window: &Window) -> Shape {
        let (mut shape, axes) = (self.shape, self.entry.role.grid_axes(self.shape.len()));
        shape[..axes]
            .copy_from_slice(&[window.frames.len(), window.rect.height, window.rect.width][3 - axes..]);
        shape
    }

    /// Copies `window`, which must lie within the sample, to `out` in C order.
    pub fn copy_window(&self, window: &Window, out: &mut [u8]) -> Result<()> {
        if let Some(bytes) = self.contiguous(window)? {
            out.copy_from_slice(bytes);
            return Ok(());
        }
        let stride = window.rect.width * self.grid().pixel_len;
        let frames = out.chunks_mut((window.rect.height * stride).max(1)).zip(window.frames.iter());
        frames.into_iter().try_for_each(|(out, frame)| self.copy(frame, window.rect, out, stride))
    }

    /// A copy of `window`, which must lie within the sample.
    pub fn to_array(&self, window: &Window) -> Result<Array> {
        let shape = self.window_shape(window);
        let mut bytes = vec![0; shape.iter().product::<usize>() * self.entry.dtype.size()];
        self.copy_window(window, &mut bytes)?;
        Array::new(self.entry.dtype, &shape, bytes)
    }

    pub fn is_tiled(&self) -> bool {
        self.entry.layout != Layout::Plain
    }
}
