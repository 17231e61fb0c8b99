//! Where `--resize` and `--fit` put a picture.

use super::options::{Fit, Options, Resize};

/// One axis of a picture: it is scaled, and then its centre is cut out or margins are added.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Axis {
    pub source: usize,
    pub scaled: usize,
    pub stored: usize,
}

impl Axis {
    /// How many scaled pixels are cut off before the first that is kept.
    pub fn cut(self) -> usize {
        self.scaled.saturating_sub(self.stored) / 2
    }

    /// How many pixels of margin come first.
    pub fn margin(self) -> usize {
        self.stored.saturating_sub(self.scaled) / 2
    }

    /// Where a source coordinate lands. Whole numbers are the centres of pixels.
    pub fn place(self, at: f64) -> f64 {
        let scale = self.scaled as f64 / self.source as f64;
        let scaled = if self.scaled == self.source { at } else { (at + 0.5) * scale - 0.5 };
        scaled + (self.margin() as f64 - self.cut() as f64)
    }
}

/// The vertical and the horizontal axis of a picture of this size.
pub(super) fn axes(options: &Options, height: usize, width: usize) -> [Axis; 2] {
    let source = [height, width];
    // Both sides at the scale that takes `from` pixels to `to`. `bias` halves are added before rounding down.
    let scale = |from: usize, to: usize, bias: usize| {
        source.map(|side| ((2 * side * to + bias * from) / (2 * from.max(1))).max(1))
    };
    let (scaled, stored) = match options.resize {
        _ if height == 0 || width == 0 => (source, source),
        None => (source, source),
        // Rounds down, as torchvision does.
        Some(Resize::ShortSide(side)) => [scale(height.min(width), side, 0); 2].into(),
        Some(Resize::Exact(to_height, to_width)) => {
            let is_wider = width * to_height > to_width * height;
            let scaled = match (options.fit.unwrap_or_default(), is_wider) {
                (Fit::Stretch, _) => [to_height, to_width],
                (Fit::Crop, true) | (Fit::Pad, false) => scale(height, to_height, 1),
                (Fit::Crop, false) | (Fit::Pad, true) => scale(width, to_width, 1),
            };
            (scaled, [to_height, to_width])
        }
    };
    [0, 1].map(|axis| Axis { source: source[axis], scaled: scaled[axis], stored: stored[axis] })
}
