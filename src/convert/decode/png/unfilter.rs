//! Undoing PNG's row filters, sixteen rows at a time.
//!
//! A filtered byte depends on its neighbours to the left, above and above left, so one row offers
//! almost no parallelism. But if each row lags one pixel behind the row above, then sixteen rows can
//! advance together, one in each lane of a vector. The rows are therefore copied into a skewed block,
//! which is transposed, unfiltered and transposed back in squares of 16 by 16 bytes.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, mask8x16, u8x16};

/// Rows a block, and lanes a vector.
pub(super) const ROWS: usize = 16;

const NONE: u8 = 0;
const SUB: u8 = 1;
const UP: u8 = 2;
const AVERAGE: u8 = 3;
const PAETH: u8 = 4;

/// Turns the inflated data of a non-interlaced PNG into rows.
pub(super) struct Unfilter {
    level: Level,
    row_len: usize,
    pixel_len: usize,
    rows_left: usize,
    /// Row `r` starts `r * pixel_len` bytes into line `r`, after zeros. Lines are `stride` bytes apart.
    block: Vec<u8>,
    stride: usize,
    filters: [u8; ROWS],
    /// The unfiltered row above the block, as long as a line.
    above: Vec<u8>,
    /// The row being filled, and how many of its bytes have come, counting its filter type.
    row: usize,
    filled: usize,
}

impl Unfilter {
    /// For `height` rows of `row_len` bytes, with pixels of `pixel_len` bytes: 1, 2, 3, 4, 6 or 8.
    pub(super) fn new(height: usize, row_len: usize, pixel_len: usize) -> Self {
        // An odd number of vectors keeps the lines from competing for the same cache sets.
        let stride = ((row_len + (ROWS - 1) * pixel_len).div_ceil(ROWS) | 1) * ROWS;
        let (block, above) = (vec![0; ROWS * stride], vec![0; stride]);
        let (level, filters) = (crate::kernels::level(), [NONE; ROWS]);
        Self {
            level,
            row_len,
            pixel_len,
            rows_left: height,
            block,
            stride,
            filters,
            above,
            row: 0,
            filled: 0,
        }
    }

    /// Takes any amount of data and appends finished rows to `rows`. Data after the last row is ignored.
    pub(super) fn push(&mut self, mut data: &[u8], rows: &mut Vec<u8>) -> Result<(), &'static str> {
        while self.rows_left > 0 && !data.is_empty() {
            if self.filled == 0 {
                if data[0] > PAETH {
                    return Err("a row has an unknown filter");
                }
                (self.filters[self.row], self.filled, data) = (data[0], 1, &data[1..]);
            }
            let (part, rest) = data.split_at(data.len().min(self.row_len + 1 - self.filled));
            let start = self.row * (self.stride + self.pixel_len) + self.filled - 1;
            self.block[start..][..part.len()].copy_from_slice(part);
            (self.filled, data) = (self.filled + part.len(), rest);
            if self.filled > self.row_len {
                (self.row, self.filled, self.rows_left) = (self.row + 1, 0, self.rows_left - 1);
                if self.row == ROWS || self.rows_left == 0 {
                    self.finish_block(rows);
                }
            }
        }
        Ok(())
    }

    fn finish_block(&mut self, rows: &mut Vec<u8>) {
        let count = std::mem::take(&mut self.row);
        if self.filters[..count].iter().any(|&filter| filter != NONE) {
            dispatch!(self.level, simd => match self.pixel_len {
                1 => self.unfilter_block::<_, 1>(simd),
                2 => self.unfilter_block::<_, 2>(simd),
                3 => self.unfilter_block::<_, 3>(simd),
                4 => self.unfilter_block::<_, 4>(simd),
                6 => self.unfilter_block::<_, 6>(simd),
                _ => self.unfilter_block::<_, 8>(simd),
            });
        }
        for line in self.block.chunks(self.stride + self.pixel_len).take(count) {
            rows.extend_from_slice(&line[..self.row_len]);
        }
        self.above[..self.row_len].copy_from_slice(&rows[rows.len() - self.row_len..]);
    }

    /// The zeros before a row come out as zeros, and stand for the pixels beyond the left edge.
    /// What lies after a row comes out as nonsense, on which nothing within a row depends.
    #[inline(always)]
    fn unfilter_block<S: Simd, const PIXEL: usize>(&mut self, simd: S) {
        let predictor = Predictor::new(simd, self.filters);
        let zero = u8x16::splat(simd, 0);
        // For each byte of the pixel before: its value, and that of the byte above it.
        let (mut left, mut above_left) = ([zero; PIXEL], [zero; PIXEL]);
        for (square, above) in self.above.as_chunks::<ROWS>().0.iter().enumerate() {
            let mut columns = [zero; ROWS];
            for (row, vector) in columns.iter_mut().enumerate() {
                *vector = u8x16::from_slice(simd, &self.block[row * self.stride + square * ROWS..][..ROWS]);
            }
            columns = transpose(columns);
            for (column, &top) in columns.iter_mut().zip(above) {
                let up = left[0].shift_elements_right::<1>(top);
                *column += predictor.predict(left[0], up, above_left[0]);
                for byte in 1..PIXEL {
                    (left[byte - 1], above_left[byte - 1]) = (left[byte], above_left[byte]);
                }
                (left[PIXEL - 1], above_left[PIXEL - 1]) = (*column, up);
            }
            for (row, vector) in transpose(columns).iter().enumerate() {
                vector.store_slice(&mut self.block[row * self.stride + square * ROWS..][..ROWS]);
            }
        }
    }
}

/// Each lane's filter. None, Sub and Up are Paeth with some neighbours taken as zero.
struct Predictor<S: Simd> {
    uses_left: u8x16<S>,
    uses_up: u8x16<S>,
    uses_corner: u8x16<S>,
    averages: mask8x16<S>,
}

impl<S: Simd> Predictor<S> {
    #[inline(always)]
    fn new(simd: S, filters: [u8; ROWS]) -> Self {
        let lanes =
            |user: u8| filters.map(|filter| if filter == user || filter == PAETH { u8::MAX } else { 0 });
        Self {
            uses_left: u8x16::load_array(simd, lanes(SUB)),
            uses_up: u8x16::load_array(simd, lanes(UP)),
            uses_corner: u8x16::load_array(simd, lanes(PAETH)),
            averages: u8x16::load_array(simd, filters).simd_eq(AVERAGE),
        }
    }

    #[inline(always)]
    fn predict(&self, left: u8x16<S>, up: u8x16<S>, corner: u8x16<S>) -> u8x16<S> {
        let average = (left & up) + ((left ^ up) >> 1);
        let (left, up, corner) = (left & self.uses_left, up & self.uses_up, corner & self.uses_corner);
        // Paeth picks the higher of left and up if the corner lies in or below the lowest third of the
        // range between them, the lower if it lies in or above the highest third, and else the corner.
        let (low, high) = (left.min(up), left.max(up));
        let (over_low, under_high) = (corner.saturating_sub(low), high.saturating_sub(corner));
        let otherwise = under_high.simd_le(over_low.saturating_sub(under_high)).select(low, corner);
        let paeth = over_low.simd_le(under_high.saturating_sub(over_low)).select(high, otherwise);
        self.averages.select(average, paeth)
    }
}

/// Four perfect shuffles of the rows transpose a square of sixteen.
#[inline(always)]
fn transpose<S: Simd>(square: [u8x16<S>; ROWS]) -> [u8x16<S>; ROWS] {
    #[inline(always)]
    fn shuffle<S: Simd>(square: [u8x16<S>; ROWS]) -> [u8x16<S>; ROWS] {
        let mut shuffled = square;
        for row in 0..ROWS / 2 {
            (shuffled[2 * row], shuffled[2 * row + 1]) = square[row].interleave(square[row + ROWS / 2]);
        }
        shuffled
    }
    shuffle(shuffle(shuffle(shuffle(square))))
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// The predictor in the words of the PNG specification.
    fn naive_prediction(filter: u8, left: u8, up: u8, corner: u8) -> u8 {
        let estimate = i32::from(left) + i32::from(up) - i32::from(corner);
        let nearest = [left, up, corner].into_iter().min_by_key(|&value| (estimate - i32::from(value)).abs());
        [0, left, up, left.midpoint(up), nearest.unwrap()][usize::from(filter)]
    }

    #[test]
    fn paeth_equals_the_specification_for_all_neighbours() {
        dispatch!(Level::new(), simd => {
            let predictor = Predictor::new(simd, [PAETH; ROWS]);
            for neighbours in (0..1u32 << 24).step_by(ROWS) {
                let [first, up, corner, _] = neighbours.to_le_bytes();
                let left = u8x16::from_fn(simd, |lane| first + lane as u8);
                let predicted = predictor.predict(left, u8x16::splat(simd, up), u8x16::splat(simd, corner));
                assert_eq!(predicted.to_array(), left.to_array().map(|left| naive_prediction(PAETH, left, up, corner)));
            }
        });
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn filtered_rows_come_back_however_the_data_is_cut(
            pixel_len in prop::sample::select(vec![1, 2, 3, 4, 6, 8]),
            width in 1..30usize,
            filters in vec(0..=PAETH, 1..40),
            noise in vec(any::<u8>(), 997),
            cut in 1..300usize,
        ) {
            let row_len = width * pixel_len;
            let image: Vec<u8> = noise.iter().copied().cycle().take(filters.len() * row_len).collect();
            let at = |y: Option<usize>, x: Option<usize>| y.zip(x).map_or(0, |(y, x)| image[y * row_len + x]);
            let mut data = Vec::new();
            for (y, &filter) in filters.iter().enumerate() {
                data.push(filter);
                data.extend((0..row_len).map(|x| {
                    let (up, left) = (y.checked_sub(1), x.checked_sub(pixel_len));
                    let predicted = naive_prediction(filter, at(Some(y), left), at(up, Some(x)), at(up, left));
                    image[y * row_len + x].wrapping_sub(predicted)
                }));
            }
            for level in [Level::new(), Level::baseline()] {
                let (mut unfilter, mut rows) = (Unfilter { level, ..Unfilter::new(filters.len(), row_len, pixel_len) }, Vec::new());
                data.chunks(cut).for_each(|piece| unfilter.push(piece, &mut rows).unwrap());
                prop_assert_eq!(&rows, &image);
            }
        }
    }
}
