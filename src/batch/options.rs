//! What a batch holds, and in which form.

use std::fmt;
use std::str::FromStr;

use crate::Error;
use crate::array::DType;
use crate::kernels::Normalize;

/// The order of an image field's axes in a batch, after the axis of items.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Axes {
    /// Stills as stored.
    Hwc,
    /// Stills with channels first.
    Chw,
    /// Sequences as stored.
    Thwc,
    /// Sequences with each frame's channels first.
    Tchw,
    /// Sequences with channels before time.
    Cthw,
}

impl Axes {
    const ALL: [Self; 5] = [Self::Hwc, Self::Chw, Self::Thwc, Self::Tchw, Self::Cthw];

    /// The letters, such as `CTHW`.
    pub const fn name(self) -> &'static str {
        ["HWC", "CHW", "THWC", "TCHW", "CTHW"][self as usize]
    }

    pub(super) fn is_planar(self) -> bool {
        !matches!(self, Self::Hwc | Self::Thwc)
    }
}

impl fmt::Display for Axes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Axes {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::ALL.into_iter().find(|axes| axes.name().eq_ignore_ascii_case(text)).ok_or_else(|| {
            Error::Invalid(format!(
                "axes must be one of {}, not {text:?}",
                Self::ALL.map(Self::name).join(", ")
            ))
        })
    }
}

/// A setting for all image fields, or for fields by name.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum PerField<T> {
    /// For no field.
    #[default]
    None,
    /// For every image field.
    Images(T),
    /// For these fields only.
    Named(Vec<(String, T)>),
}

impl<T> PerField<T> {
    pub(super) fn get(&self, name: &str, is_image: bool) -> Option<&T> {
        match self {
            Self::Images(value) if is_image => Some(value),
            Self::Named(values) => values.iter().find(|(named, _)| named == name).map(|(_, value)| value),
            _ => None,
        }
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        let named = if let Self::Named(values) = self { &values[..] } else { &[] };
        named.iter().map(|(name, _)| name.as_str())
    }
}

impl<T> From<T> for PerField<T> {
    fn from(value: T) -> Self {
        Self::Images(value)
    }
}

/// Which fields a batch has, and how their values are converted. The default is everything, as stored.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct BatchOptions {
    /// Only these fields; `key` too only if it is named.
    pub fields: Option<Vec<String>>,
    /// The element type. A float type scales integer images to 0..1; other fields are never scaled.
    pub dtype: PerField<DType>,
    /// For images. Without a `dtype`, integers become `f32`.
    pub normalize: PerField<Normalize>,
    /// For images.
    pub axes: Option<Axes>,
    /// Overrides the masks' own ignore values.
    pub ignore: Option<i64>,
}
