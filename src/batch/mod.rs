//! Batches: their columns' shapes, padding and filling.

mod arrays;
mod columns;
mod options;
mod plan;

use std::fmt;
use std::sync::Arc;

pub use options::{Axes, BatchOptions, PerField};
pub(crate) use plan::{BatchPlan, Cuts, Pending, Workbench};

use crate::array::{DType, Element, Frames, Geometry, Rect};
pub use crate::pool::Buffer;
pub use crate::texts::Texts;
use crate::{Error, Result, Store, threads};

/// One item of a batch: a sample, and what is taken of its images and masks.
#[derive(Clone, Debug)]
pub(crate) struct Draw {
    pub index: usize,
    /// `None` takes the sample whole. Boxed, since batches of small samples hold many draws.
    pub cut: Option<Box<Cut>>,
}

/// What is taken of all images and masks of a sample. Parts that are `None` are not in use.
#[derive(Clone, Debug, Default)]
pub(crate) struct Cut {
    pub frames: Option<Frames>,
    /// With the box that the batch reports.
    pub geometry: Option<(Geometry, Rect)>,
    /// Horizontal and vertical.
    pub flip: Option<[bool; 2]>,
}

/// An array whose first axis counts the items of a batch.
pub struct BatchArray {
    /// The element type.
    pub dtype: DType,
    /// The dimensions, in C order.
    pub shape: Vec<usize>,
    /// The elements. They are not reused while this exists.
    pub buffer: Buffer,
}

impl BatchArray {
    /// The elements, which must be of type `T`.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        self.dtype.expect::<T>()?;
        Ok(bytemuck::cast_slice(&self.buffer))
    }
}

/// The names under which a batch reports its own draw.
pub(crate) const REPORT_NAMES: [&str; 4] = ["_index", "_frames", "_box", "_flip"];

/// One entry of a [`Batch`].
pub enum Column {
    /// Numbers, or arrays stacked and padded.
    Array(BatchArray),
    /// One text for each item.
    Text(Texts),
}

/// Named columns with one row for each item.
///
/// Besides the fields there are `_index`; `_frames`, `_box` and `_flip` where those are drawn; and
/// `<field>_length` and `<field>_shape` where a field may be padded.
pub struct Batch {
    len: usize,
    columns: Vec<(Arc<str>, Column)>,
}

impl Batch {
    /// The number of items.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no items.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The columns with their names.
    pub fn columns(&self) -> impl Iterator<Item = (&str, &Column)> {
        self.columns.iter().map(|(name, column)| (&**name, column))
    }

    /// Gives up the columns.
    pub fn into_columns(self) -> Vec<(Arc<str>, Column)> {
        self.columns
    }

    fn column(&self, name: &str) -> Option<&Column> {
        self.columns().find(|(named, _)| *named == name).map(|(_, column)| column)
    }

    /// The array of this name.
    pub fn array(&self, name: &str) -> Result<&BatchArray> {
        match self.column(name) {
            Some(Column::Array(array)) => Ok(array),
            _ => Err(Error::NotFound(format!("the batch has no array {name:?}: {self:?}"))),
        }
    }

    /// The texts of this name.
    pub fn texts(&self, name: &str) -> Result<&Texts> {
        match self.column(name) {
            Some(Column::Text(texts)) => Ok(texts),
            _ => Err(Error::NotFound(format!("the batch has no text {name:?}: {self:?}"))),
        }
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let describe = |column: &Column| match column {
            Column::Array(array) => format!("{} {:?}", array.dtype, array.shape),
            Column::Text(_) => "text".into(),
        };
        f.debug_map().entries(self.columns().map(|(name, column)| (name, describe(column)))).finish()
    }
}

impl Store {
    /// These samples as one batch, padded as a [`Loader`](crate::Loader) pads.
    pub fn batch(&self, indices: &[usize], options: &BatchOptions) -> Result<Batch> {
        let draws = indices.iter().map(|&index| Draw { index, cut: None }).collect();
        BatchPlan::new(self, options, Cuts::default())?.run(draws, threads::available())
    }
}
