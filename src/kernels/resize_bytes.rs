//! Bilinear resizing of u8 pictures in fixed point, two taps to an instruction.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch};

use super::lanes::{WIDEST, load, prefetch, rows_ahead};
use super::resize::room;
use super::taps::Taps;
use crate::array::{DType, Plane};

/// Weights have this many bits after the point.
const PRECISION: u32 = 14;
const HALF: i32 = 1 << (PRECISION - 1);
/// With more taps than this, the weights are too small for that precision.
const MAX_TAPS: usize = 128;
/// Rows whose columns are blended together, sharing the loads of the tables.
pub(super) const ROWS: usize = 4;

/// A run of output bytes whose taps lie within one vector's reach.
struct Group {
    source: usize,
    target: usize,
}

#[derive(Default)]
pub(super) struct ByteResizer {
    /// The channels and vector length for which the tables were made, if they are current.
    made_for: Option<(usize, usize)>,
    /// Pairs of weights, packed as the dot product wants them.
    row_pairs: Vec<i32>,
    column_pairs: Vec<i32>,
    groups: Vec<Group>,
    /// For each group a vector of byte positions, and then a vector of weights for each pair of taps.
    tables: Vec<i32>,
    blended: Vec<u8>,
}

/// Rounds the running total rather than each weight, so that they add up to exactly 1.
fn pack_pairs(taps: &Taps, pairs: &mut Vec<i32>) {
    pairs.clear();
    for (_, weights) in taps.iter() {
        let (mut exact, mut rounded) = (0.5, 0);
        let mut next = |weight: f32| {
            exact += weight * (1 << PRECISION) as f32;
            let before = std::mem::replace(&mut rounded, exact as i32);
            rounded - before
        };
        pairs.extend(weights.chunks_exact(2).map(|pair| next(pair[0]) | next(pair[1]) << 16));
    }
}

impl ByteResizer {
    pub fn covers(plane: &Plane<'_>, rows: &Taps, columns: &Taps) -> bool {
        plane.dtype == DType::U8 && plane.channels <= 4 && rows.most.max(columns.most) <= MAX_TAPS
    }

    /// Marks the tables as stale.
    pub fn forget(&mut self) {
        self.made_for = None;
    }

    fn prepare(&mut self, rows: &Taps, columns: &Taps, channels: usize, vector_len: usize) {
        if self.made_for.replace((channels, vector_len)) == Some((channels, vector_len)) {
            return;
        }
        pack_pairs(rows, &mut self.row_pairs);
        pack_pairs(columns, &mut self.column_pairs);
        let (lanes, pairs) = (vector_len / 4, columns.most / 2);
        self.groups.clear();
        self.tables.clear();
        let (mut lane, mut source, mut table) = (lanes, 0, 0);
        for (x, (sources, weights)) in
            columns.sources.iter().zip(self.column_pairs.chunks_exact(pairs)).enumerate()
        {
            for channel in 0..channels {
                let first = sources.start * channels + channel;
                if lane == lanes || first + channels >= source + vector_len {
                    (lane, source, table) = (0, first - channel, self.tables.len());
                    self.groups.push(Group { source, target: x * channels + channel });
                    self.tables.resize(table + (1 + pairs) * lanes, 0);
                }
                self.tables[table + lane] = ((first - source) | (first - source + channels) << 16) as i32;
                for (pair, &weights) in weights.iter().enumerate() {
                    self.tables[table + (1 + pair) * lanes + lane] = weights;
                }
                lane += 1;
            }
        }
    }

    /// Writes the result to `out`, which has room for three more rows and for a vector after each row.
    pub fn run(
        &mut self,
        level: Level,
        plane: &Plane<'_>,
        rows: &Taps,
        columns: &Taps,
        out: &mut [u8],
        stride: usize,
    ) {
        dispatch!(level, simd => self.run_with(simd, plane, rows, columns, out, stride));
    }

    #[inline(always)]
    fn run_with<S: Simd>(
        &mut self,
        simd: S,
        plane: &Plane<'_>,
        rows: &Taps,
        columns: &Taps,
        out: &mut [u8],
        stride: usize,
    ) {
        let (channels, lanes) = (plane.channels, S::i32s::LEN);
        self.prepare(rows, columns, channels, S::u8s::LEN);
        let blended_stride = ((plane.width + columns.most) * channels + WIDEST).next_multiple_of(WIDEST);
        let blended = room(&mut self.blended, ROWS * blended_stride);
        let by_row = S::u8s::from_fn(simd, |byte| (byte % lanes * ROWS + byte / lanes) as u8);

        let bands = rows.sources.chunks(ROWS).zip(self.row_pairs.chunks(ROWS * rows.most / 2));
        for ((sources, pairs), out) in bands.zip(out.chunks_mut(ROWS * stride)) {
            let lines = blended.chunks_exact_mut(blended_stride);
            for ((sources, pairs), line) in sources.iter().zip(pairs.chunks_exact(rows.most / 2)).zip(lines) {
                blend_rows(simd, plane, sources.start, &pairs[..sources.len().div_ceil(2)], line);
            }
            for (group, table) in
                self.groups.iter().zip(self.tables.chunks_exact((1 + columns.most / 2) * lanes))
            {
                let picks = S::i32s::from_slice(simd, &table[..lanes]).to_bytes();
                let mut sums = [S::i32s::splat(simd, HALF); ROWS];
                for (pair, weights) in table[lanes..].chunks_exact(lanes).enumerate() {
                    let weights = S::i16s::from_bytes(S::i32s::from_slice(simd, weights).to_bytes());
                    for (row, sum) in sums.iter_mut().enumerate() {
                        let at = row * blended_stride + group.source + 2 * pair * channels;
                        let bytes =
                            S::u8s::from_slice(simd, &blended[at..at + S::u8s::LEN]).swizzle_dyn(picks);
                        *sum += (S::i16s::from_bytes(bytes) & 0xff).pairwise_dot_product(weights);
                    }
                }
                let bytes = pack::<S>(sums).swizzle_dyn(by_row);
                for (row, bytes) in bytes.as_slice().chunks_exact(lanes).enumerate() {
                    out[row * stride + group.target..][..lanes].copy_from_slice(bytes);
                }
            }
        }
    }
}

/// Four vectors of sums as the four bytes of each lane.
#[inline(always)]
fn pack<S: Simd>([a, b, c, d]: [S::i32s; 4]) -> S::u8s {
    ((a >> PRECISION) | (b >> PRECISION) << 8 | (c >> PRECISION) << 16 | (d >> PRECISION) << 24).to_bytes()
}

/// Blends source rows from `first` on into `out`. Shifts pair up the rows' bytes, so none changes its lane.
#[inline(always)]
fn blend_rows<S: Simd>(simd: S, plane: &Plane<'_>, first: usize, pairs: &[i32], out: &mut [u8]) {
    let row_start = |row: usize| row.min(plane.height - 1) * plane.stride;
    let ahead = (rows_ahead(plane.width * plane.channels) + pairs.len() as isize) * plane.stride as isize;
    for at in (0..plane.width * plane.channels).step_by(S::u8s::LEN) {
        let mut sums = [S::i32s::splat(simd, HALF); 4];
        for (pair, &weights) in pairs.iter().enumerate() {
            let weights = S::i16s::from_bytes(S::i32s::splat(simd, weights).to_bytes());
            let starts = [row_start(first + 2 * pair) + at, row_start(first + 2 * pair + 1) + at];
            starts.iter().for_each(|&start| prefetch(plane.bytes, start as isize + ahead));
            let upper = S::u32s::from_bytes(load(simd, plane.bytes, starts[0]));
            let lower = S::u32s::from_bytes(load(simd, plane.bytes, starts[1]));
            let halves = [(upper & 0xffff) | lower << 16, upper >> 16 | (lower & 0xffff_0000)];
            for (byte, sum) in sums.iter_mut().enumerate() {
                let half = S::u16s::from_bytes(halves[byte / 2].to_bytes());
                let values = if byte % 2 == 0 { half & 0xff } else { half >> 8 };
                *sum += S::i16s::from_bytes(values.to_bytes()).pairwise_dot_product(weights);
            }
        }
        pack::<S>(sums).store_slice(&mut out[at..at + S::u8s::LEN]);
    }
}
