//! Turning a picture upright by its EXIF orientation.

use std::sync::LazyLock;

use regex::bytes::Regex;

use super::Decoded;
use super::raster::zeroed;
use crate::Array;
use crate::array::Shape;

/// One of the eight EXIF orientations, numbered from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Orientation(u8);

impl Orientation {
    pub(super) const UPRIGHT: Self = Self(1);

    /// The orientation with this number. Like viewers, we take an invalid one for upright.
    pub(super) fn new(number: u64) -> Self {
        if (1..=8).contains(&number) { Self(number as u8) } else { Self::UPRIGHT }
    }

    /// The orientation in an EXIF block or, failing that and as Pillow does, in an XMP packet.
    pub(super) fn from_metadata(exif: Option<&[u8]>, xmp: Option<&[u8]>) -> Self {
        static XMP: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r#"tiff:Orientation(?:="|>)([0-9])"#).expect("the pattern is valid"));
        let exif = exif.map(|exif| exif.strip_prefix(b"Exif\0\0").unwrap_or(exif));
        let number =
            (exif.and_then(image::metadata::Orientation::from_exif_chunk).map(|found| found.to_exif()))
                .or_else(|| Some(XMP.captures(xmp?)?[1][0] - b'0'));
        number.map_or(Self::UPRIGHT, |number| Self::new(number.into()))
    }

    fn transposes(self) -> bool {
        self.0 >= 5
    }

    /// The shape of a picture after [`Self::turn`].
    pub(super) fn turn_shape(self, mut shape: Shape) -> Shape {
        if self.transposes() {
            shape.swap(0, 1);
        }
        shape
    }

    /// Turns an `HW` or `HWC` array upright.
    pub(super) fn turn(self, picture: Array) -> Decoded<Array> {
        if self == Self::UPRIGHT {
            return Ok(picture);
        }
        let plane = picture.plane()?;
        let (height, width, pixel_len) = (plane.height, plane.width, plane.pixel_len());
        let mut turned = zeroed(plane.bytes.len())?;
        // Constant pixel lengths let the common cases copy without calling memcpy.
        match pixel_len {
            1 => self.move_pixels(plane.bytes, &mut turned, height, width, 1),
            3 => self.move_pixels(plane.bytes, &mut turned, height, width, 3),
            _ => self.move_pixels(plane.bytes, &mut turned, height, width, pixel_len),
        }
        Ok(Array::new(picture.dtype(), &self.turn_shape(picture.shape()), turned)?)
    }

    /// Works in strips of source columns, so that a transposed write stays within a few cache lines.
    #[inline(always)]
    fn move_pixels(self, from: &[u8], to: &mut [u8], height: usize, width: usize, pixel_len: usize) {
        let (flip_y, flip_x) = (matches!(self.0, 3 | 4 | 6 | 7), matches!(self.0, 2 | 3 | 7 | 8));
        let (y_step, x_step, strip) = if self.transposes() { (1, height, 32) } else { (width, 1, width) };
        for left in (0..width).step_by(strip) {
            for y in 0..height {
                let row_start = y_step * if flip_y { height - 1 - y } else { y };
                for x in left..width.min(left + strip) {
                    let target = row_start + x_step * if flip_x { width - 1 - x } else { x };
                    to[target * pixel_len..][..pixel_len]
                        .copy_from_slice(&from[(y * width + x) * pixel_len..][..pixel_len]);
                }
            }
        }
    }
}
