//! The one pixel pipeline, for the converter, the loader and previews.

use fearless_simd::Level;

use super::level;
use super::pass::{Pass, Values};
use super::reorder::Rows;
use super::resize::Resizer;
use crate::array::{Array, DType, Element, Geometry, Plane, Shape, Size, with_element};
use crate::error::require;
use crate::{Error, Result};

/// `(value - mean) / std` for each channel, with integer images counted as 0 to 1. One number serves all channels.
#[derive(Clone, Debug, PartialEq)]
pub struct Normalize {
    /// Subtracted first.
    pub mean: Vec<f64>,
    /// Then divided by.
    pub std: Vec<f64>,
}

/// Memory that one thread reuses from picture to picture.
#[derive(Default)]
pub struct Scratch {
    resizer: Resizer,
    pass: Pass,
}

/// Where one picture goes.
pub(crate) struct Canvas<'a> {
    pub bytes: &'a mut [u8],
    pub row_stride: usize,
    /// Bytes from one channel's plane to the next; `None` if the channels are interleaved.
    pub plane_stride: Option<usize>,
    /// Whether this is part of something that no cache holds, and so best written around the caches.
    pub is_large: bool,
}

/// What happens to the values of a field's pictures. A [`Geometry`] says what happens to their places.
#[derive(Clone, Debug)]
pub struct Recipe {
    from: DType,
    to: DType,
    is_mask: bool,
    /// Scale and shift: one pair for all channels, or one for each. Empty if values stay as they are.
    affine: Vec<(f64, f64)>,
    ignore: Option<i64>,
    level: Level,
}

impl Recipe {
    /// For images: resized by antialiased bilinear, and scaled so that white stays white in the new type.
    pub fn image(from: DType, to: DType, normalize: Option<&Normalize>) -> Result<Self> {
        require!(
            to == from || to.is_float() || matches!(to, DType::U8 | DType::U16),
            "images cannot become {}; use a float type, uint8 or uint16",
            to.long_name()
        );
        let scale = to.white() / from.white();
        let mut affine = if scale == 1.0 { Vec::new() } else { vec![(scale, 0.0)] };
        if let Some(Normalize { mean, std }) = normalize {
            require!(to.is_float(), "normalize needs a float dtype, not {}", to.long_name());
            let channels = mean.len().max(std.len());
            let fits = |values: &[f64]| channels > 0 && [1, channels].contains(&values.len());
            require!(fits(mean) && fits(std), "normalize has {} means but {} stds", mean.len(), std.len());
            let pairs = mean.iter().cycle().zip(std.iter().cycle()).take(channels);
            affine = pairs.map(|(mean, std)| (scale / std, -mean / std)).collect();
            require!(
                std.iter().all(|std| *std > 0.0 && std.is_finite())
                    && mean.iter().all(|mean| mean.is_finite()),
                "normalize needs finite means and positive stds, not {mean:?} and {std:?}"
            );
        }
        Ok(Self { from, to, is_mask: false, affine, ignore: None, level: level() })
    }

    /// For masks: resized by nearest neighbour, never scaled, and padded with the ignore value.
    ///
    /// As `bool`, a mask is true where it is neither 0 nor ignored.
    pub fn mask(from: DType, to: DType, ignore: Option<i64>) -> Result<Self> {
        if let Some(ignore) = ignore.filter(|_| to != DType::Bool) {
            require!(to.holds(ignore), "{} cannot hold the ignore value {ignore}", to.long_name());
        }
        Ok(Self { from, to, is_mask: true, affine: Vec::new(), ignore, level: level() })
    }

    #[cfg(test)]
    pub(super) fn with_level(self, level: Level) -> Self {
        Self { level, ..self }
    }

    /// The element type of the output.
    pub fn dtype(&self) -> DType {
        self.to
    }

    /// Whether values come out as they went in.
    pub fn keeps_values(&self) -> bool {
        self.from == self.to && self.affine.is_empty()
    }

    /// Fails unless the recipe suits pictures of this many channels.
    pub(crate) fn check_channels(&self, channels: usize) -> Result<()> {
        let given = self.affine.len();
        require!(
            given <= 1 || given == channels,
            "normalize has {given} values, but the images have {channels} channels"
        );
        Ok(())
    }

    /// Runs the pipeline on a whole picture. The result is `HWC` for an image and `HW` for a mask.
    pub fn apply(&self, picture: &Plane<'_>, geometry: &Geometry, scratch: &mut Scratch) -> Result<Array> {
        let Geometry { source, canvas, .. } = geometry;
        require!(
            source.bottom() <= picture.height && source.right() <= picture.width,
            "{source:?} is outside the picture"
        );
        let shape = Shape::new(&[canvas.0, canvas.1, picture.channels][..if self.is_mask { 2 } else { 3 }]);
        let len =
            shape.byte_len(self.to.size()).ok_or_else(|| Error::Invalid(format!("{shape} is too large")))?;
        let mut bytes = vec![0; len];
        let canvas = Canvas {
            bytes: &mut bytes,
            row_stride: len / canvas.0.max(1),
            plane_stride: None,
            is_large: false,
        };
        self.paint(&picture.crop(geometry.needs()), geometry, canvas, scratch)?;
        Array::new(self.to, &shape, bytes)
    }

    /// Fills `bytes` with padding.
    pub(crate) fn pad(&self, bytes: &mut [u8]) {
        match self.ignore.filter(|&ignore| ignore != 0 && self.to != DType::Bool) {
            None => bytes.fill(0),
            Some(ignore) => {
                with_element!(self.to, T => for element in bytes.chunks_exact_mut(size_of::<T>()) {
                    element.copy_from_slice(bytemuck::bytes_of(&T::from_i64(ignore)));
                })
            }
        }
    }

    /// Fills with padding whatever lies outside the `size` pixels at `origin` of a canvas of `whole` pixels.
    pub(crate) fn pad_around(
        &self,
        canvas: &mut Canvas<'_>,
        channels: usize,
        whole: Size,
        origin: Size,
        size: Size,
    ) {
        if size == whole {
            return;
        }
        let (planes, pixel_len) = canvas.planes(channels, self.to);
        for (plane, y) in (0..planes).flat_map(|plane| (0..whole.0).map(move |y| (plane, y))) {
            let row = canvas.row(plane, y, whole.1 * pixel_len);
            let covered =
                if (origin.0..origin.0 + size.0).contains(&y) { origin.1..origin.1 + size.1 } else { 0..0 };
            self.pad(&mut row[..covered.start * pixel_len]);
            self.pad(&mut row[covered.end * pixel_len..]);
        }
    }

    /// Runs the pipeline on `plane`, which holds what [`Geometry::needs`], and writes every pixel of the canvas.
    pub(crate) fn paint(
        &self,
        plane: &Plane<'_>,
        geometry: &Geometry,
        mut canvas: Canvas<'_>,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let (Geometry { keep, origin, hflip, vflip, .. }, channels) = (*geometry, plane.channels);
        require!(plane.dtype == self.from, "the picture is {}, not {}", plane.dtype, self.from);
        self.check_channels(channels)?;
        self.pad_around(&mut canvas, channels, geometry.canvas, origin, (keep.height, keep.width));
        if keep.is_empty() || channels == 0 {
            return Ok(());
        }
        require!(!geometry.source.is_empty(), "a picture without pixels cannot be resized");
        let plane = match geometry.resizes() {
            false => *plane,
            true => scratch.resizer.resize(self.level, plane, geometry, self.is_mask),
        };

        let start = origin.0 * canvas.row_stride + origin.1 * canvas.planes(channels, self.to).1;
        let plane_stride = canvas.plane_stride.filter(|_| channels > 1);
        let mut canvas = Canvas { bytes: &mut canvas.bytes[start..], plane_stride, ..canvas };
        let values = Values { to: self.to, affine: &self.affine, ignore: self.ignore };
        scratch.pass.run(self.level, &Rows { plane, hflip, vflip }, values, &mut canvas);
        Ok(())
    }
}

impl Canvas<'_> {
    /// How many planes a picture takes, and the bytes of a pixel in each.
    pub(super) fn planes(&self, channels: usize, dtype: DType) -> (usize, usize) {
        if self.plane_stride.is_some() { (channels, dtype.size()) } else { (1, channels * dtype.size()) }
    }

    #[inline]
    pub(super) fn row(&mut self, plane: usize, y: usize, len: usize) -> &mut [u8] {
        &mut self.bytes[plane * self.plane_stride.unwrap_or(0) + y * self.row_stride..][..len]
    }
}
