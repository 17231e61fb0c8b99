//! Which pixels of a picture end up where: a box, a resize, a crop, flips and a canvas.

use super::Rect;

/// A height and a width.
pub type Size = (usize, usize);

/// The steps from a picture to its output, in the order of the fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    /// The part of the picture that is used. Resizing sees nothing outside it.
    pub source: Rect,
    /// The size to which that part is resized.
    pub resized: Size,
    /// The part of the result that is kept.
    pub keep: Rect,
    /// Mirror left and right.
    pub hflip: bool,
    /// Mirror top and bottom.
    pub vflip: bool,
    /// The size of the output. What the kept part does not cover is padding.
    pub canvas: Size,
    /// Where the kept part starts on the canvas.
    pub origin: (usize, usize),
}

impl Geometry {
    /// `source` as it is.
    pub fn new(source: Rect) -> Self {
        Self::resize(source, (source.height, source.width))
    }

    /// `source` resized to `size`.
    pub fn resize(source: Rect, size: Size) -> Self {
        let keep = Rect::whole(size.0, size.1);
        Self { source, resized: size, keep, hflip: false, vflip: false, canvas: size, origin: (0, 0) }
    }

    /// Keeps only `rect` of the resized picture, on a canvas of its size. What lies outside is padding.
    pub fn crop(self, rect: Rect) -> Self {
        let keep = rect.intersect(&Rect::whole(self.resized.0, self.resized.1));
        Self { keep, canvas: (rect.height, rect.width), ..self }
    }

    /// Puts the result on a larger canvas.
    pub fn pad(self, canvas: Size, origin: (usize, usize)) -> Self {
        Self { canvas, origin, ..self }
    }

    /// Whether the source changes size.
    pub fn resizes(&self) -> bool {
        self.resized != (self.source.height, self.source.width)
    }

    /// The pixels of the picture that the output depends on.
    pub fn needs(&self) -> Rect {
        let reach = |start: usize, len: usize, from: usize, to: usize| {
            if from == to || len == 0 {
                return (start.min(from), len);
            }
            let scale = from as f64 / to as f64;
            let first = (start as f64 * scale - scale.max(1.0)).max(0.0) as usize;
            let end = (((start + len) as f64 * scale + scale.max(1.0)).ceil() as usize).min(from);
            (first, end - first)
        };
        let (y, height) = reach(self.keep.y, self.keep.height, self.source.height, self.resized.0);
        let (x, width) = reach(self.keep.x, self.keep.width, self.source.width, self.resized.1);
        Rect { y: self.source.y + y, x: self.source.x + x, height, width }
    }
}

/// The size with a shorter side of `short` and the same proportions, rounded down as torchvision does.
pub fn scale_short_side((height, width): Size, short: usize) -> Size {
    let scaled = |side: usize| (side as u128 * short as u128 / height.min(width).max(1) as u128) as usize;
    (scaled(height), scaled(width))
}

/// The rectangle of `size` in the middle of `whole`, placed as torchvision's `center_crop` places it.
pub fn centered(whole: Size, size: Size) -> Rect {
    let offset =
        |whole: usize, part: usize| (whole.saturating_sub(part) as f64 / 2.0).round_ties_even() as usize;
    Rect { y: offset(whole.0, size.0), x: offset(whole.1, size.1), height: size.0, width: size.1 }
}
