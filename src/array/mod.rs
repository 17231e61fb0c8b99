//! The vocabulary shared by everything else: element types, shapes, pictures and parts of them.

mod dtype;
mod geometry;
mod owned;
mod plane;
mod shape;
mod window;

pub(crate) use dtype::with_element;
pub use dtype::{DType, Element};
pub use geometry::{Geometry, Size, centered, scale_short_side};
pub use owned::Array;
#[cfg(feature = "write")]
pub(crate) use owned::checked_shape;
pub use plane::Plane;
pub use shape::{MAX_DIMS, Shape};
pub use window::{Frames, Rect, Window};
