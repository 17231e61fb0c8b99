//! What a field's elements mean.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{Grid, KEY, Parsed, SPLIT};
use crate::Error;
use crate::array::{DType, MAX_DIMS};

/// What a field holds, which decides how loaders treat it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// `[T]HWC`. Resampled and normalised.
    Image,
    /// `[T]HW`. Resized by nearest neighbour and never scaled.
    Mask,
    /// Any array or number. Left as it is.
    Tensor,
    /// UTF-8 bytes.
    Text,
    /// One integer id, which indexes the field's names.
    Category,
}

impl Role {
    pub(super) const ALL: [Self; 5] = [Self::Image, Self::Mask, Self::Tensor, Self::Text, Self::Category];

    /// The name in a store's field table.
    pub const fn name(self) -> &'static str {
        ["image", "mask", "tensor", "text", "category"][self as usize]
    }

    /// Whether this is an image or a mask: something that crops, flips and clips apply to.
    pub const fn is_picture(self) -> bool {
        matches!(self, Self::Image | Self::Mask)
    }

    /// Whether a field of this role with `ndim` dimensions is a sequence of pictures.
    pub const fn is_sequence(self, ndim: usize) -> bool {
        matches!((self, ndim), (Self::Image, 4) | (Self::Mask, 3))
    }

    /// How many leading axes of a sample are its frames, rows and columns; the rest make up a pixel.
    pub(crate) fn grid_axes(self, ndim: usize) -> usize {
        if self == Self::Image { ndim - 1 } else { ndim.min(3) }
    }

    /// A sample of this role as frames of pixels. Axes that it lacks, counted from the first, are 1.
    #[inline]
    pub(crate) fn grid(self, dtype: DType, dims: &[usize]) -> Grid {
        let (outer, pixel) = dims.split_at(self.grid_axes(dims.len()));
        let axis = |from_end| outer.len().checked_sub(from_end).map_or(1, |axis: usize| outer[axis]);
        let pixel_len = pixel.iter().product::<usize>() * dtype.size();
        Grid { frames: axis(3), height: axis(2), width: axis(1), pixel_len }
    }

    /// Checks that a field of this role may have this name, element type and number of dimensions.
    pub(crate) fn check(self, name: &str, dtype: DType, ndim: usize) -> Parsed<()> {
        let (fits, rule) = match self {
            _ if name == KEY && self != Self::Text => (false, "`key` must be text"),
            _ if name == SPLIT && self != Self::Category => (false, "`split` must be a category"),
            Self::Image => (matches!(ndim, 3 | 4), "an image has the axes HWC or THWC"),
            Self::Mask => (matches!(ndim, 2 | 3), "a mask has the axes HW or THW"),
            Self::Tensor => (ndim <= MAX_DIMS, "a tensor has at most 8 dimensions"),
            Self::Text => (ndim == 1 && dtype == DType::U8, "text is one dimension of u8"),
            Self::Category => (ndim == 0 && !dtype.is_float(), "a category is one integer"),
        };
        if fits {
            Ok(())
        } else {
            Err(format!("field {name:?} is a {ndim}-dimensional {dtype} {self}, but {rule}"))
        }
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Role {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::ALL.into_iter().find(|role| role.name() == text).ok_or_else(|| {
            Error::Invalid(format!(
                "{text:?} is not a role; use one of {}",
                Self::ALL.map(Self::name).join(", ")
            ))
        })
    }
}
