//! Paints polygons, runs and strokes into a mask, by the rules of the tools that their formats come from.

use std::ops::Range;

use crate::{Array, DType, Result};

/// A position in pixels, as `[x, y]`.
pub(crate) type Point = [f64; 2];

/// A mask being painted.
pub(super) struct Canvas {
    pub height: usize,
    pub width: usize,
    dtype: DType,
    bytes: Vec<u8>,
    /// The value that is painted.
    ink: [u8; 8],
}

impl Canvas {
    /// A mask of zeros, of an integer type.
    pub fn new(dtype: DType, height: usize, width: usize) -> Self {
        Self { height, width, dtype, bytes: vec![0; height * width * dtype.size()], ink: [0; 8] }
    }

    pub fn into_array(self) -> Result<Array> {
        Array::new(self.dtype, &[self.height, self.width], self.bytes)
    }

    pub fn set_ink(&mut self, value: i64) {
        self.ink = value.to_le_bytes();
    }

    pub fn fill(&mut self) {
        (0..self.height).for_each(|y| self.row(y, 0..self.width));
    }

    pub fn row(&mut self, y: usize, columns: Range<usize>) {
        let size = self.dtype.size();
        let bytes = &mut self.bytes[y * self.width * size..][columns.start * size..columns.end * size];
        match size {
            1 => bytes.fill(self.ink[0]),
            _ => bytes.chunks_exact_mut(size).for_each(|pixel| pixel.copy_from_slice(&self.ink[..size])),
        }
    }

    /// Paints pixels that are numbered down the columns, as COCO numbers them.
    fn column_run(&mut self, run: Range<usize>) {
        let (mut x, mut y) = (run.start / self.height, run.start % self.height);
        for _ in run {
            self.row(y, x..x + 1);
            (x, y) = if y + 1 == self.height { (x + 1, 0) } else { (x, y + 1) };
        }
    }

    /// Paints every second of COCO's runs, whose lengths add up to at most the size of the mask.
    pub fn runs(&mut self, lengths: &[u32]) {
        let mut start = 0;
        for (number, &length) in lengths.iter().enumerate() {
            let end = start + length as usize;
            if number % 2 == 1 {
                self.column_run(start..end);
            }
            start = end;
        }
    }

    /// Paints the pixels whose coordinates lie inside a contour or on it, as `skimage.draw.polygon` does.
    pub fn contour(&mut self, points: &[Point]) {
        // Each edge meets the rows between its ends.
        let mut meetings: Vec<(usize, [Point; 2])> = Vec::new();
        for edge @ [a, b] in edges(points) {
            let rows = whole_between(a[1].min(b[1]), a[1].max(b[1]), self.height);
            meetings.extend(rows.filter(|_| a[1] != b[1]).map(|y| (y, edge)));
        }
        meetings.sort_unstable_by_key(|meeting| meeting.0);
        let columns = {
            let xs = || points.iter().map(|point| point[0]);
            let (left, right) = (xs().fold(f64::INFINITY, f64::min), xs().fold(f64::NEG_INFINITY, f64::max));
            whole_between(left.floor(), right.ceil(), self.width)
        };
        // A pixel counts if an odd number of edges pass to its right just below it, or to its left just
        // above it. Together the two rules take in the whole outline.
        let (mut right_of, mut left_of) = (Vec::new(), Vec::new());
        for row in meetings.chunk_by(|a, b| a.0 == b.0) {
            let y = row[0].0;
            for &(_, [a, b]) in row {
                let (ya, yb) = (a[1] - y as f64, b[1] - y as f64);
                let offset = |x: usize| ((b[0] - x as f64) * ya - (a[0] - x as f64) * yb) / (ya - yb);
                if (ya > 0.0) != (yb > 0.0) {
                    right_of.push(first_failing(columns.clone(), |x| offset(x) > 0.0));
                }
                if (ya < 0.0) != (yb < 0.0) {
                    left_of.push(first_failing(columns.clone(), |x| offset(x) >= 0.0));
                }
            }
            for crossings in [&mut right_of, &mut left_of] {
                crossings.sort_unstable();
                crossings.chunks_exact(2).for_each(|pair| self.row(y, pair[0]..pair[1]));
                crossings.clear();
            }
        }
        const ON_PIXEL: f64 = 1e-12;
        for &[x, y] in points {
            for y in whole_between(y - ON_PIXEL, y + ON_PIXEL, self.height) {
                self.row(y, whole_between(x - ON_PIXEL, x + ON_PIXEL, self.width));
            }
        }
    }

    /// Paints a polygon as pycocotools does: it traces the outline on a grid five times as fine, and a
    /// column of pixels changes sides wherever the trace crosses its middle.
    pub fn coco_polygon(&mut self, points: &[Point]) {
        let fine: Vec<_> =
            points.iter().map(|point| point.map(|value| (5.0 * value + 0.5).trunc())).collect();
        let mut switches = Vec::new();
        for [a, b] in edges(&fine) {
            // The trace takes unit steps up the axis on which the edge is longer.
            let major = usize::from((b[1] - a[1]).abs() > (b[0] - a[0]).abs());
            let (from, to) = if a[major] > b[major] { (b, a) } else { (a, b) };
            let steps = to[major] - from[major];
            let slope = (to[1 - major] - from[1 - major]) / steps;
            let minor = |step: f64| (from[1 - major] + slope * step + 0.5).trunc();
            let (x_first, x_last) = if major == 0 { (from[0], to[0]) } else { (minor(0.0), minor(steps)) };
            // The middle of pixel x lies between the fine columns 5x + 2 and 5x + 3.
            for x in whole_between(
                (x_first.min(x_last) - 2.0) / 5.0,
                (x_first.max(x_last) - 3.0) / 5.0,
                self.width,
            ) {
                let before_middle = (5 * x + 2) as f64;
                let fine_y = if major == 0 {
                    minor(before_middle - from[0]).min(minor(before_middle + 1.0 - from[0]))
                } else {
                    let not_crossed =
                        |step| (minor(step as f64) <= before_middle) == (x_first <= before_middle);
                    from[1] + first_failing(0..steps as usize, not_crossed) as f64 - 1.0
                };
                let y = ((fine_y + 0.5) / 5.0 - 0.5).clamp(0.0, self.height as f64).ceil();
                switches.push(x * self.height + y as usize);
            }
        }
        switches.sort_unstable();
        switches.chunks_exact(2).for_each(|pair| self.column_run(pair[0]..pair[1]));
    }

    /// Paints the pixels no further than `radius` from a point.
    pub fn disc(&mut self, [x, y]: Point, radius: f64) {
        for row in whole_between(y - radius, y + radius, self.height) {
            let reach = (radius * radius - (row as f64 - y).powi(2)).max(0.0).sqrt();
            self.row(row, whole_between(x - reach, x + reach, self.width));
        }
    }

    /// Paints a band of this width along each segment of a line.
    pub fn stroke(&mut self, points: &[Point], width: f64) {
        for segment in points.windows(2).filter(|segment| segment[0] != segment[1]) {
            let [[ax, ay], [bx, by]] = [segment[0], segment[1]];
            let scale = width / 2.0 / (bx - ax).hypot(by - ay);
            let (dx, dy) = ((ay - by) * scale, (bx - ax) * scale);
            self.contour(&[[ax + dx, ay + dy], [bx + dx, by + dy], [bx - dx, by - dy], [ax - dx, ay - dy]]);
        }
    }
}

/// The edges of a closed outline.
fn edges(points: &[Point]) -> impl Iterator<Item = [Point; 2]> {
    points.iter().zip(points.iter().cycle().skip(1)).map(|(&from, &to)| [from, to])
}

/// The whole numbers from `low` to `high` that are below `limit` and not negative.
fn whole_between(low: f64, high: f64, limit: usize) -> Range<usize> {
    let end = ((high.floor() + 1.0) as usize).min(limit);
    (low.ceil() as usize).min(end)..end
}

/// The first number of a range for which `holds` is false, given that it is false from there on.
fn first_failing(mut range: Range<usize>, holds: impl Fn(usize) -> bool) -> usize {
    while !range.is_empty() {
        let middle = range.start.midpoint(range.end);
        range = if holds(middle) { middle + 1..range.end } else { range.start..middle };
    }
    range.start
}
