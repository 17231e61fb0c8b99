//! Scales one stored picture to a thumbnail, a block at a time, so that the largest needs little memory.

use crate::Result;
use crate::array::{DType, Element, Frames, Geometry, Rect, Size, Window};
use crate::kernels::{Canvas, Recipe, Scratch};
use crate::store::Stored;

/// About how many bytes of the picture are looked at at once.
const BLOCK: usize = 16 << 20;

/// The values of a thumbnail: those of a mask as stored, those of an image with white as 1.
pub(super) struct Thumbnail {
    pub size: Size,
    pub channels: usize,
    pub values: Vec<f64>,
}

/// The size with a longer side of `side` and the proportions of the picture.
pub(super) fn fitted(stored: &Stored, side: usize) -> Size {
    let grid = stored.grid();
    let scaled = |own: usize| (own * side / grid.height.max(grid.width)).max(1);
    (scaled(grid.height), scaled(grid.width))
}

impl Thumbnail {
    /// A frame of a sample that has pixels. Of many channels, the first three are kept.
    pub fn of(stored: &Stored, frame: usize, size: Size) -> Result<Self> {
        let (grid, dtype) = (stored.grid(), stored.entry.dtype);
        let is_image = stored.entry.role == crate::Role::Image;
        // Small images are enlarged as masks are, so that their pixels stay sharp.
        let (recipe, white) = match is_image && size.0 < grid.height.max(2) && size.1 < grid.width.max(2) {
            true => (Recipe::image(dtype, DType::F64, None)?, 1.0),
            false => (Recipe::mask(dtype, DType::F64, None)?, if is_image { dtype.white() } else { 1.0 }),
        };
        let stored_channels = grid.pixel_len / dtype.size();
        let channels = if stored_channels >= 3 { 3 } else { 1 };
        let mut values = vec![0.0; size.0 * size.1 * channels];

        let shrink = (grid.height / size.0).max(grid.width / size.1).max(1);
        let edge = ((BLOCK / (stored_channels * size_of::<f64>())).isqrt() / shrink).max(1);
        let (mut scratch, mut gathered, mut bytes) = (Scratch::default(), Vec::new(), Vec::new());
        for (y, x) in (0..size.0).step_by(edge).flat_map(|y| (0..size.1).step_by(edge).map(move |x| (y, x))) {
            let block = Rect { y, x, height: edge.min(size.0 - y), width: edge.min(size.1 - x) };
            let geometry = Geometry::resize(grid.rect(), size).crop(block);
            let pixel_len = stored_channels * size_of::<f64>();
            bytes.resize(block.height * block.width * pixel_len, 0);
            let canvas = Canvas {
                bytes: &mut bytes,
                row_stride: block.width * pixel_len,
                plane_stride: None,
                is_large: false,
            };
            let rect = geometry.needs();
            stored.request(&Window { frames: Frames::stepped(frame, 1, 1), rect }, false);
            recipe.paint(&stored.plane(frame, rect, &mut gathered)?, &geometry, canvas, &mut scratch)?;
            for (number, pixel) in bytes.chunks_exact(pixel_len).enumerate() {
                let at = ((y + number / block.width) * size.1 + x + number % block.width) * channels;
                values[at..at + channels]
                    .iter_mut()
                    .zip(f64::read_all(pixel))
                    .for_each(|(to, from)| *to = from / white);
            }
        }
        Ok(Self { size, channels, values })
    }
}
