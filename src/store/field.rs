//! One field of a store: its description, and its samples as copies and views.

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;

use super::file::{Fault, MappedFile};
use super::files::Column;
use super::{Store, Stored};
use crate::array::{Array, DType, Element, Rect, Shape, Window};
use crate::error::require;
use crate::format::{Entry, FieldAttributes, Layout, Role};
use crate::{Error, Result};

/// One sample of one field, in the form that suits its role and shape.
#[derive(Clone, Debug, PartialEq)]
pub enum Value<'a> {
    /// The sample lacks the field.
    Absent,
    /// A `bool` of shape `()`.
    Bool(bool),
    /// An integer of shape `()`, or a category's id.
    Integer(i64),
    /// A float of shape `()`.
    Float(f64),
    /// Text.
    Text(&'a str),
    /// Anything with dimensions.
    Array(Array),
}

/// One field of a [`Store`]. Indices are those of the store it came from, whose maps it keeps alive.
#[derive(Clone)]
pub struct Field {
    store: Store,
    column: usize,
}

impl Field {
    pub(super) fn new(store: Store, column: usize) -> Self {
        Self { store, column }
    }

    #[inline]
    fn column(&self) -> &Column {
        &self.store.files.columns[self.column]
    }

    /// The field in each file.
    pub(crate) fn entries(&self) -> impl Iterator<Item = (&MappedFile, &Entry)> {
        let files = self.store.files.files.iter();
        files.zip(&self.column().slots).map(|(file, &slot)| (file, &file.head.entries[slot]))
    }

    /// The store or subset that this field belongs to.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// The name.
    pub fn name(&self) -> &str {
        &self.column().name
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.column().dtype
    }

    /// The role.
    pub fn role(&self) -> Role {
        self.column().role
    }

    /// A sample's dimensions: `None` for those that vary within the files.
    pub fn shape(&self) -> &[Option<usize>] {
        &self.column().dims
    }

    /// Whether the samples are sequences of pictures.
    pub fn is_sequence(&self) -> bool {
        self.role().is_sequence(self.shape().len())
    }

    /// The layout; tiled if it is in any of the files.
    pub fn layout(&self) -> Layout {
        self.entries()
            .map(|(_, entry)| entry.layout)
            .find(|&layout| layout != Layout::Plain)
            .unwrap_or(Layout::Plain)
    }

    /// The bytes that the samples take in the files, whatever the subset.
    pub fn data_len(&self) -> u64 {
        self.entries().map(|(_, entry)| entry.data.len() as u64).sum()
    }

    /// The bytes that the samples' index rows take in the files.
    pub(crate) fn index_len(&self) -> u64 {
        self.entries().map(|(_, entry)| entry.index.len() as u64).sum()
    }

    pub(super) fn attributes_by_file(&self) -> impl Iterator<Item = Result<Option<&FieldAttributes>>> {
        self.store.attributes_by_file().map(|attributes| Ok(attributes?.fields.get(self.name())))
    }

    /// The name of each id of a category, or of each value of a mask that has names.
    pub fn names(&self) -> Result<&[String]> {
        Ok(self.store.attributes()?.fields.get(self.name()).map_or(&[], |field| &field.names))
    }

    /// The mask value that means "not labelled".
    pub fn ignore(&self) -> Result<Option<i64>> {
        Ok(self.store.attributes()?.fields.get(self.name()).and_then(|field| field.ignore))
    }

    /// How many samples of the store have this field.
    pub fn count(&self) -> Result<usize> {
        if self.entries().all(|(file, entry)| entry.present == file.head.samples) {
            return Ok(self.store.len());
        }
        let known = &self.store.counts[self.column];
        if known.load(Relaxed) == 0 {
            self.request_index();
            let present = (0..self.store.len()).map(|index| Ok(usize::from(self.locate(index)?.is_some())));
            known.store(present.sum::<Result<usize>>()? + 1, Relaxed);
        }
        Ok(known.load(Relaxed) - 1)
    }

    /// Starts reading the index, ahead of a pass over all samples' shapes.
    pub(crate) fn request_index(&self) {
        self.entries()
            .filter(|(file, entry)| !file.is_checked(&entry.index))
            .for_each(|(file, entry)| file.request(&entry.index));
    }

    /// Starts reading a small field whole, ahead of a pass over all samples.
    pub(crate) fn request_column(&self) {
        self.request_index();
        self.entries()
            .filter(|(file, entry)| !file.is_checked(&entry.data))
            .for_each(|(file, entry)| file.request(&entry.data));
    }

    #[inline]
    pub(crate) fn locate(&self, index: usize) -> Result<Option<Stored<'_>>> {
        let (file, sample) = self.store.files.find(self.store.sample_number(index)?);
        let (slot, file) = (self.column().slots[file], &self.store.files.files[file]);
        file.locate(&file.head.entries[slot], sample)
    }

    /// Like [`Field::locate`], but fails if the sample lacks the field.
    #[inline]
    pub(crate) fn require(&self, index: usize) -> Result<Stored<'_>> {
        self.locate(index)?.ok_or_else(|| {
            Error::Invalid(format!(
                "{} has no {:?}; select the samples that have it, or leave the field out",
                self.store.sample_name(index),
                self.name()
            ))
        })
    }

    /// Starts reading whatever part of `window` may not be in memory.
    #[inline]
    pub(crate) fn request(&self, stored: &Stored<'_>, window: &Window) {
        stored.request(window, self.store.files.exceeds_memory());
    }

    /// Prepares for reading a whole sample, and for those after it if they are being read in order.
    #[inline]
    fn request_whole(&self, stored: &Stored<'_>) {
        if !stored.file.is_checked(&stored.bytes) {
            stored.file.follow(&stored.bytes, stored.entry.data.end, &self.column().cursor);
        } else if self.store.files.exceeds_memory() {
            stored.file.request(&stored.bytes);
        }
    }

    /// A sample's dimensions, or `None` if it lacks the field.
    pub fn shape_of(&self, index: usize) -> Result<Option<Shape>> {
        Ok(self.locate(index)?.map(|stored| stored.shape))
    }

    /// The window that covers all of a sample, to be narrowed for [`Field::read_window`].
    ///
    /// A tensor's first three axes count as frames, rows and columns; one with fewer lacks the first ones.
    pub fn window(&self, index: usize) -> Result<Option<Window>> {
        Ok(self.locate(index)?.map(|stored| stored.grid().window()))
    }

    /// A sample in the form that suits the field.
    pub fn get(&self, index: usize) -> Result<Value<'_>> {
        let Some(stored) = self.locate(index)? else { return Ok(Value::Absent) };
        if self.role() != Role::Text && !stored.shape.is_empty() {
            return self.read_window(index, &stored.grid().window()).map(Value::Array);
        }
        self.request_whole(&stored);
        Ok(match self.dtype() {
            _ if self.role() == Role::Text => Value::Text(stored.text()?),

            DType::Bool => Value::Bool(stored.all()? != [0]),
            dtype if dtype.is_float() => Value::Float(dtype.read_f64(stored.all()?)),
            dtype => Value::Integer(dtype.read_i64(stored.all()?)),
        })
    }

    /// A copy of a sample, or `None` if it lacks the field.
    pub fn read(&self, index: usize) -> Result<Option<Array>> {
        self.window(index)?.map(|window| self.read_window(index, &window)).transpose()
    }

    /// A copy of part of a sample. Only that part is read.
    pub fn read_window(&self, index: usize, window: &Window) -> Result<Array> {
        self.requested(index, window)?.0.to_array(window)
    }

    /// The dimensions of part of a sample. Fails if the window reaches outside it.
    pub fn shape_of_window(&self, index: usize, window: &Window) -> Result<Shape> {
        let stored = self.require(index)?;
        let (grid, Window { frames, rect }) = (stored.grid(), window);
        let fits = |start: usize, len, limit| start.checked_add(len).is_some_and(|end| end <= limit);
        let shape = stored.window_shape(window);
        // An axis that the sample lacks has one position, which the window must hold.
        let whole_pixels =
            self.role().grid(self.dtype(), &shape).window().rect == Rect::whole(rect.height, rect.width);
        if fits(rect.y, rect.height, grid.height)
            && fits(rect.x, rect.width, grid.width)
            && (frames.is_empty() || frames.get(frames.len() - 1) < grid.frames)
            && shape.byte_len(self.dtype().size()).is_some()
            && whole_pixels
            && (frames.len() == 1 || self.role().grid_axes(shape.len()) == 3)
        {
            return Ok(shape);
        }
        let sample = self.store.sample_name(index);
        Err(Error::OutOfRange(format!("{window:?} is outside {sample}, which is {}", stored.shape)))
    }

    /// Copies part of a sample to `out`, which must be exactly as long.
    pub fn read_into(&self, index: usize, window: &Window, out: &mut [u8]) -> Result<()> {
        let (stored, shape) = self.requested(index, window)?;
        require!(
            shape.byte_len(self.dtype().size()) == Some(out.len()),
            "{} bytes cannot hold {shape}",
            out.len()
        );
        stored.copy_window(window, out)
    }

    /// A sample and the shape of a window of it, whose bytes are on their way.
    fn requested(&self, index: usize, window: &Window) -> Result<(Stored<'_>, Shape)> {
        let (stored, shape) = (self.require(index)?, self.shape_of_window(index, window)?);
        if *window == stored.grid().window() {
            self.request_whole(&stored);
            // One check of all tiles reads them in a few large requests.
            stored.all()?;
        } else {
            self.request(&stored, window);
        }
        Ok((stored, shape))
    }

    /// A sample's bytes in the map, with its shape. Fails for a tiled field.
    #[inline]
    pub fn view_bytes(&self, index: usize) -> Result<Option<(&[u8], Shape)>> {
        let Some(stored) = self.locate(index)? else { return Ok(None) };
        require!(
            !stored.is_tiled(),
            "field {:?} is tiled and cannot be viewed; index it to get a copy",
            self.name()
        );
        self.request_whole(&stored);
        Ok(Some((stored.all()?, stored.shape)))
    }

    /// A sample's elements in the map, in C order, without copying. Fails for a tiled field.
    pub fn view<T: Element>(&self, index: usize) -> Result<Option<&[T]>> {
        self.dtype().expect::<T>()?;
        Ok(self.view_bytes(index)?.map(|(bytes, _)| bytemuck::try_cast_slice(bytes).unwrap_or(&[])))
    }

    /// A sample of a text field.
    pub fn text(&self, index: usize) -> Result<Option<&str>> {
        require!(self.role() == Role::Text, "field {:?} is not text", self.name());
        self.locate(index)?.map(|stored| stored.text()).transpose()
    }

    /// A sample of an integer column, or a category's id.
    #[inline]
    pub fn integer(&self, index: usize) -> Result<Option<i64>> {
        let dtype = self.dtype();
        require!(
            self.shape().is_empty() && !dtype.is_float(),
            "field {:?} is not one integer a sample",
            self.name()
        );
        self.locate(index)?.map(|stored| Ok(dtype.read_i64(stored.all()?))).transpose()
    }

    /// The name of a sample's category.
    pub fn category(&self, index: usize) -> Result<Option<&str>> {
        require!(self.role() == Role::Category, "field {:?} is not a category", self.name());
        let Some(id) = self.integer(index)? else { return Ok(None) };
        match self.names()?.get(id as usize) {
            Some(name) => Ok(Some(name)),
            None => Err(self.require(index)?.blame(Fault::Malformed(format!("the id {id} has no name")))),
        }
    }

    /// The offset and dimensions under which the field is one C-order array in its file.
    ///
    /// The first axis counts samples; where their lengths vary, it counts all their frames or rows instead.
    /// Fails for subsets, several files, tiles, and samples that vary in another axis.
    pub fn array_in_file(&self) -> Result<(u64, Vec<usize>)> {
        let name = self.name();
        let (Some((_, entry)), 1, true) =
            (self.entries().next(), self.store.files.files.len(), self.store.is_whole())
        else {
            return Err(Error::Invalid(format!(
                "{name:?} is one array only in a whole file, not in a subset or list"
            )));
        };
        require!(entry.layout == Layout::Plain, "field {name:?} is tiled, so it is not one array");
        let complete = entry.present == self.store.len();
        let (first, rest) = match entry.dims.split_first() {
            Some((None, rest)) => (None, rest),
            _ if complete => (Some(entry.present), &entry.dims[..]),
            _ => return Err(Error::Invalid(format!("some samples lack {name:?}, so it is not one array"))),
        };
        let rest: Option<Vec<usize>> = rest.iter().copied().collect();
        let rest = rest.ok_or_else(|| {
            Error::Invalid(format!("samples of {name:?} differ in size, so it is not one array"))
        })?;
        let step = rest.iter().product::<usize>() * entry.dtype.size();
        let first = first.unwrap_or(entry.data.len().checked_div(step).unwrap_or(0));
        Ok((entry.data.start as u64, [vec![first], rest].concat()))
    }

    /// The array of [`Field::array_in_file`] in the map, with its dimensions. Its checksums are not verified.
    pub fn memmap(&self) -> Result<(&[u8], Vec<usize>)> {
        let (offset, dims) = self.array_in_file()?;
        let len = dims.iter().product::<usize>() * self.dtype().size();
        Ok((&self.store.files.files[0].raw()[offset as usize..][..len], dims))
    }
}

impl fmt::Debug for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dims: Vec<_> =
            self.shape().iter().map(|dim| dim.map_or("?".into(), |dim| dim.to_string())).collect();
        write!(f, "{}: {} {} [{}]", self.name().escape_debug(), self.role(), self.dtype(), dims.join(", "))
    }
}
