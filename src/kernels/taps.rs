//! Which source pixels make each resized one, and with what weights, as in Pillow.

use std::ops::Range;

use crate::array::Geometry;

/// One axis of a resize.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Axis {
    from: usize,
    to: usize,
    /// The resized positions that are wanted.
    pub kept: Range<usize>,
    /// The source position at which the given pixels start.
    given: usize,
    /// Whether each position takes only the nearest pixel.
    is_nearest: bool,
}

impl Axis {
    /// The vertical and the horizontal axis, for a plane that holds [`Geometry::needs`].
    pub fn both(geometry: &Geometry, is_nearest: bool) -> [Self; 2] {
        let (Geometry { source, resized, keep, .. }, needs) = (geometry, geometry.needs());
        [
            Self {
                from: source.height,
                to: resized.0,
                kept: keep.y..keep.bottom(),
                given: needs.y - source.y,
                is_nearest,
            },
            Self {
                from: source.width,
                to: resized.1,
                kept: keep.x..keep.right(),
                given: needs.x - source.x,
                is_nearest,
            },
        ]
    }

    fn scale(&self) -> f64 {
        self.from as f64 / self.to as f64
    }

    /// The nearest source position for each kept one.
    fn nearest(&self) -> impl Iterator<Item = usize> {
        // Pillow adds up the steps instead of multiplying, which decides ties.
        let scale = self.scale();
        let centers = std::iter::successors(Some(scale * 0.5), move |center| Some(center + scale));
        centers
            .take(self.kept.end)
            .skip(self.kept.start)
            .map(|center| (center as usize).min(self.from - 1) - self.given)
    }
}

/// The weights of one axis.
#[derive(Default)]
pub(super) struct Taps {
    axis: Axis,
    /// The most taps of any position, rounded up to an even number.
    pub most: usize,
    /// For each kept position, its source positions.
    pub sources: Vec<Range<usize>>,
    /// For each kept position, `most` weights that add up to 1.
    pub weights: Vec<f32>,
}

impl Taps {
    /// Computes the taps, unless they are those of the last call, as for the frames of a clip. Tells which.
    pub fn update(&mut self, axis: Axis) -> bool {
        if self.axis == axis {
            return false;
        }
        self.sources.clear();
        self.weights.clear();
        if axis.is_nearest {
            self.most = 2;
            self.sources.extend(axis.nearest().map(|source| source..source + 1));
            self.weights.extend([1.0, 0.0].iter().cycle().take(2 * axis.kept.len()));
        } else {
            self.bilinear(&axis);
        }
        self.axis = axis;
        true
    }

    fn bilinear(&mut self, axis: &Axis) {
        let scale = axis.scale();
        let (support, slope) = (scale.max(1.0), (1.0 / scale.max(1.0)) as f32);
        let center = |position: usize| (position as i64 as f64 + 0.5) * scale;
        self.sources.extend(axis.kept.clone().map(|position| {
            let bound =
                |offset: f64| ((center(position) + offset + 0.5) as i64).clamp(0, axis.from as i64) as usize;
            if axis.from == axis.to { position..position + 1 } else { bound(-support)..bound(support) }
        }));
        self.most = self.sources.iter().map(Range::len).max().unwrap_or(1).next_multiple_of(2);
        self.weights.resize(self.most * axis.kept.len(), 0.0);
        let rows = self.sources.iter_mut().zip(self.weights.chunks_exact_mut(self.most));
        for (position, (sources, weights)) in axis.kept.clone().zip(rows) {
            let (mut distance, mut total) =
                ((sources.start as i64 as f64 + 0.5 - center(position)) as f32, 0.0);
            for weight in &mut weights[..sources.len()] {
                *weight = (1.0 - distance.abs() * slope).max(0.0);
                (distance, total) = (distance + 1.0, total + *weight);
            }
            let share = 1.0 / total;
            weights.iter_mut().for_each(|weight| *weight *= share);
            *sources = sources.start - axis.given..sources.end - axis.given;
        }
    }

    /// Each kept position's source positions and weights.
    pub fn iter(&self) -> impl Iterator<Item = (&Range<usize>, &[f32])> {
        self.sources.iter().zip(self.weights.chunks_exact(self.most))
    }
}
