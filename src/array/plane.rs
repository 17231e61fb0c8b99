//! One picture as the kernels see it.

use super::{DType, Rect};

/// Rows of interleaved pixels, borrowed from a map, a scratch buffer or a decoder.
#[derive(Clone, Copy, Debug)]
pub struct Plane<'a> {
    /// From the first row's first byte to at least the last row's last.
    pub bytes: &'a [u8],
    /// The element type.
    pub dtype: DType,
    /// Rows.
    pub height: usize,
    /// Pixels a row.
    pub width: usize,
    /// Elements a pixel.
    pub channels: usize,
    /// Bytes from one row to the next.
    pub stride: usize,
}

impl<'a> Plane<'a> {
    /// A plane whose rows lie back to back.
    pub fn packed(bytes: &'a [u8], dtype: DType, height: usize, width: usize, channels: usize) -> Self {
        Self { bytes, dtype, height, width, channels, stride: width * channels * dtype.size() }
    }

    /// Bytes a pixel.
    pub fn pixel_len(&self) -> usize {
        self.channels * self.dtype.size()
    }

    /// The bytes of row `y`.
    #[inline]
    pub fn row(&self, y: usize) -> &'a [u8] {
        &self.bytes[y * self.stride..][..self.width * self.pixel_len()]
    }

    /// The part within `rect`, which must lie inside.
    pub fn crop(&self, rect: Rect) -> Self {
        assert!(rect.bottom() <= self.height && rect.right() <= self.width);
        let start = if rect.is_empty() { 0 } else { rect.y * self.stride + rect.x * self.pixel_len() };
        Self { bytes: &self.bytes[start..], height: rect.height, width: rect.width, ..*self }
    }
}
