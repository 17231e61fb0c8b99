//! Parts of a sample: which frames, and which rectangle of each.

/// A rectangle of pixels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rect {
    /// The first row.
    pub y: usize,
    /// The first column.
    pub x: usize,
    /// Rows.
    pub height: usize,
    /// Columns.
    pub width: usize,
}

impl Rect {
    /// All of a picture of this size.
    pub fn whole(height: usize, width: usize) -> Self {
        Self { y: 0, x: 0, height, width }
    }

    /// The row below the last.
    pub fn bottom(&self) -> usize {
        self.y + self.height
    }

    /// The column right of the last.
    pub fn right(&self) -> usize {
        self.x + self.width
    }

    /// Whether it holds no pixel.
    pub fn is_empty(&self) -> bool {
        self.height == 0 || self.width == 0
    }

    /// The pixels in both rectangles.
    pub fn intersect(&self, other: &Self) -> Self {
        let (y, x) = (self.y.max(other.y), self.x.max(other.x));
        let height = self.bottom().min(other.bottom()).saturating_sub(y);
        Self { y, x, height, width: self.right().min(other.right()).saturating_sub(x) }
    }
}

/// Evenly spaced frame numbers. The spacing may be a fraction, and numbers stop rising at a last frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frames {
    start: usize,
    count: usize,
    /// Frame `i` is `start + round(i * span / steps)`.
    span: usize,
    steps: usize,
    last: usize,
}

impl Frames {
    /// Frames `0..count`.
    pub fn all(count: usize) -> Self {
        Self::stepped(0, 1, count)
    }

    /// `count` frames, `step` apart.
    pub fn stepped(start: usize, step: usize, count: usize) -> Self {
        Self { start, count, span: step, steps: 1, last: usize::MAX }
    }

    /// `count` frames from the first to the last of `length`; a single one is the middle frame.
    pub fn spread(length: usize, count: usize) -> Self {
        let span = length.saturating_sub(1);
        match count {
            0 | 1 => Self::stepped(span / 2, 1, count),
            _ => Self { start: 0, count, span, steps: count - 1, last: span },
        }
    }

    /// The same, but `last` stands in for any later frame.
    pub fn repeating(self, last: usize) -> Self {
        Self { last, ..self }
    }

    /// How many frames.
    pub fn len(&self) -> usize {
        self.count
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// The number of the `i`th frame.
    #[inline]
    pub fn get(&self, i: usize) -> usize {
        let reach = i.saturating_mul(self.span);
        let offset = if self.steps == 1 { reach } else { reach.saturating_add(self.steps / 2) / self.steps };
        self.start.saturating_add(offset).min(self.last)
    }

    /// The frame numbers, never falling.
    pub fn iter(self) -> impl ExactSizeIterator<Item = usize> {
        (0..self.count).map(move |i| self.get(i))
    }

    /// Whether each frame directly follows the one before.
    pub fn is_consecutive(&self) -> bool {
        self.count <= 1 || (self.span == self.steps && self.start + (self.count - 1) <= self.last)
    }
}

/// The same rectangle of several frames. A still picture is frame 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    /// Which frames.
    pub frames: Frames,
    /// Which pixels of each.
    pub rect: Rect,
}
