//! The dimensions of one array.

use std::fmt;
use std::ops::{Deref, DerefMut};

use serde::{Deserialize, Serialize};

/// The most dimensions that a field can have.
pub const MAX_DIMS: usize = 8;

/// Up to [`MAX_DIMS`] dimensions, held inline. Dereferences to a slice.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Shape {
    dims: [usize; MAX_DIMS],
    ndim: u8,
}

impl Shape {
    /// The shape with these dimensions.
    ///
    /// # Panics
    /// If there are more than [`MAX_DIMS`].
    pub fn new(dims: &[usize]) -> Self {
        dims.iter().copied().collect()
    }

    /// The number of elements times `element_size`, unless that overflows.
    ///
    /// Zero dimensions do not excuse the others from the limit, so any product of dimensions is safe.
    pub fn byte_len(&self, element_size: usize) -> Option<usize> {
        let bound = self.iter().try_fold(element_size, |len, &dim| len.checked_mul(dim.max(1)))?;
        (bound <= isize::MAX as usize).then(|| if self.contains(&0) { 0 } else { bound })
    }
}

impl FromIterator<usize> for Shape {
    fn from_iter<I: IntoIterator<Item = usize>>(dims: I) -> Self {
        let mut shape = Self::default();
        for dim in dims {
            shape.dims[usize::from(shape.ndim)] = dim;
            shape.ndim += 1;
        }
        shape
    }
}

impl Deref for Shape {
    type Target = [usize];

    fn deref(&self) -> &[usize] {
        &self.dims[..usize::from(self.ndim)]
    }
}

impl DerefMut for Shape {
    fn deref_mut(&mut self) -> &mut [usize] {
        &mut self.dims[..usize::from(self.ndim)]
    }
}

impl fmt::Debug for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}

/// Prints as `16x227x227x3`, or `()` without dimensions.
impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dims: Vec<_> = self.iter().map(usize::to_string).collect();
        f.pad(&if dims.is_empty() { "()".into() } else { dims.join("x") })
    }
}
