//! Where `--resize` and `--fit` put a picture.

use super::options::{Fit, Options, Resize};
use crate::array::{Geometry, Rect, centered, scale_short_side};

/// The way from a picture of this height and width, with which `shape` starts, to the stored one.
pub(super) fn geometry(options: &Options, shape: &[usize]) -> Geometry {
    let (height, width) = (shape[0], shape[1]);
    let source = Rect::whole(height, width);
    let size = match options.resize.filter(|_| !source.is_empty()) {
        None => return Geometry::new(source),
        Some(Resize::ShortSide(side)) => {
            return Geometry::resize(source, scale_short_side((height, width), side));
        }
        Some(Resize::Exact(height, width)) => (height, width),
    };
    // The picture at the scale that takes `from` pixels to `to`, rounded to the nearest.
    let scaled = |from: usize, to: usize| {
        let sides = [height, width].map(|side| ((2 * side * to + from) / (2 * from)).max(1));
        Geometry::resize(source, sides.into())
    };
    let (by_height, by_width) = (scaled(height, size.0), scaled(width, size.1));
    let is_wider = width * size.0 > size.1 * height;
    let (covering, within) = if is_wider { (by_height, by_width) } else { (by_width, by_height) };
    match options.fit.unwrap_or_default() {
        Fit::Stretch => Geometry::resize(source, size),
        Fit::Crop => covering.crop(centered(covering.resized, size)),
        Fit::Pad => {
            let place = centered(size, within.resized);
            within.pad(size, (place.y, place.x))
        }
    }
}

/// Whether a geometry leaves every pixel where it is.
pub(super) fn is_identity(geometry: &Geometry) -> bool {
    *geometry == Geometry::new(geometry.source)
}

/// Where a source point lands. Whole numbers are the centres of pixels.
pub(super) fn place(geometry: &Geometry, [x, y]: [f64; 2]) -> [f64; 2] {
    let Geometry { source, resized, keep, origin, .. } = *geometry;
    let along = |at: f64, from: usize, to: usize, cut: usize, margin: usize| {
        let scaled = if from == to { at } else { (at + 0.5) * to as f64 / from as f64 - 0.5 };
        scaled + (margin as f64 - cut as f64)
    };
    [
        along(x, source.width, resized.1, keep.x, origin.1),
        along(y, source.height, resized.0, keep.y, origin.0),
    ]
}
