//! An array that owns its elements.

use super::{DType, Element, MAX_DIMS, Plane, Shape};
use crate::Result;
use crate::error::require;

/// An n-dimensional array in C order.
#[derive(Clone, Debug, PartialEq)]
pub struct Array {
    dtype: DType,
    shape: Shape,
    bytes: Vec<u8>,
}

/// The shape of an array with these dimensions, if `len` bytes are exactly its elements.
pub(crate) fn checked_shape(dtype: DType, dims: &[usize], len: usize) -> Result<Shape> {
    require!(dims.len() <= MAX_DIMS, "an array has {} dimensions; the limit is {MAX_DIMS}", dims.len());
    let shape = Shape::new(dims);
    require!(shape.byte_len(dtype.size()) == Some(len), "{len} bytes are not a {shape} array of {dtype}");
    Ok(shape)
}

impl Array {
    /// An array of little-endian elements.
    pub fn new(dtype: DType, dims: &[usize], bytes: Vec<u8>) -> Result<Self> {
        Ok(Self { dtype, shape: checked_shape(dtype, dims, bytes.len())?, bytes })
    }

    /// A copy of typed elements.
    pub fn from_slice<T: Element>(dims: &[usize], elements: &[T]) -> Result<Self> {
        Self::new(T::DTYPE, dims, bytemuck::cast_slice(elements).to_vec())
    }

    /// One number, of shape `()`.
    pub fn scalar<T: Element>(value: T) -> Self {
        Self { dtype: T::DTYPE, shape: Shape::default(), bytes: bytemuck::bytes_of(&value).to_vec() }
    }

    /// The same elements under other dimensions.
    pub fn reshape(self, dims: &[usize]) -> Result<Self> {
        Self::new(self.dtype, dims, self.bytes)
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The dimensions.
    pub fn shape(&self) -> Shape {
        self.shape
    }

    /// The elements as bytes.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The elements as bytes, to change them.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.bytes
    }

    /// Gives up the bytes.
    pub fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }

    /// A copy of the elements, which must be of type `T`.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        self.dtype.expect::<T>()?;
        Ok(T::read_all(&self.bytes).collect())
    }

    /// This `HW` or `HWC` array as a picture.
    pub fn plane(&self) -> Result<Plane<'_>> {
        require!(matches!(self.shape.len(), 2 | 3), "a {} array is not one picture", self.shape);
        let channels = self.shape.get(2).copied().unwrap_or(1);
        Ok(Plane::packed(&self.bytes, self.dtype, self.shape[0], self.shape[1], channels))
    }
}

impl DType {
    /// Fails unless elements of this type can be viewed as `T`.
    pub(crate) fn expect<T: Element>(self) -> Result<()> {
        let viewed = if self == Self::Bool { Self::U8 } else { self };
        require!(viewed == T::DTYPE, "the elements are {self}, not {}", T::DTYPE);
        Ok(())
    }
}
