//! Bilinear resizing of u8 pictures in fixed point, two taps to an instruction.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x16};

use super::lanes::{BLOCK, WIDEST, load, prefetch, rows_ahead};
use super::resize::room;
use super::taps::Taps;
use crate::array::{DType, Plane};

/// Weights have this many bits after the point.
const PRECISION: u32 = 14;
const HALF: i32 = 1 << (PRECISION - 1);
/// With more taps than this, the weights are too small for that precision.
const MAX_TAPS: usize = 128;
/// Rows whose columns are blended together, sharing the loads of the tables.
const ROWS: usize = 4;

/// A run of output bytes whose taps lie within one shuffle's reach.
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
    /// Whether the taps of each group lie within one block.
    in_block: bool,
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
        let advance = columns.sources.last().map_or(0, |last| last.start - columns.sources[0].start);
        self.in_block = lanes * advance / columns.sources.len() + 2 * channels <= BLOCK;
        let reach = if self.in_block { BLOCK } else { vector_len };
        self.groups.clear();
        self.tables.clear();
        let (mut lane, mut source, mut table) = (lanes, 0, 0);
        for (x, (sources, weights)) in
            columns.sources.iter().zip(self.column_pairs.chunks_exact(pairs)).enumerate()
        {
            for channel in 0..channels {
                let first = sources.start * channels + channel;
                if lane == lanes || first + channels >= source + reach {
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
        let channels = plane.channels;
        self.prepare(rows, columns, channels, S::u8s::LEN);
        let blended_stride = ((plane.width + columns.most) * channels + WIDEST).next_multiple_of(WIDEST);
        room(&mut self.blended, ROWS * blended_stride);

        let bands = rows.sources.chunks(ROWS).zip(self.row_pairs.chunks(ROWS * rows.most / 2));
        for ((sources, pairs), out) in bands.zip(out.chunks_mut(ROWS * stride)) {
            let lines = self.blended.chunks_exact_mut(blended_stride);
            // The usual numbers of taps are compiled without a loop over them.
            for ((sources, pairs), line) in sources.iter().zip(pairs.chunks_exact(rows.most / 2)).zip(lines) {
                match sources.len().div_ceil(2) {
                    1 => blend_rows(simd, plane, sources.start, &pairs[..1], line),
                    2 => blend_rows(simd, plane, sources.start, &pairs[..2], line),
                    count => blend_rows(simd, plane, sources.start, &pairs[..count], line),
                }
            }
            let (lines, out) = (&self.blended[..ROWS * blended_stride], &mut out[..ROWS * stride]);
            match (columns.most / 2, self.in_block) {
                (1, true) => self.blend_columns(simd, lines, (1, true), channels, out),
                (2, true) => self.blend_columns(simd, lines, (2, true), channels, out),
                (1, _) => self.blend_columns(simd, lines, (1, false), channels, out),
                (2, _) => self.blend_columns(simd, lines, (2, false), channels, out),
                (pairs, _) => self.blend_columns(simd, lines, (pairs, false), channels, out),
            }
        }
    }

    /// Blends the columns of [`ROWS`] lines into as many of `out`.
    #[inline(always)]
    fn blend_columns<S: Simd>(
        &self,
        simd: S,
        lines: &[u8],
        (pairs, in_block): (usize, bool),
        channels: usize,
        out: &mut [u8],
    ) {
        let (lanes, line_len, out_len) = (S::i32s::LEN, lines.len() / ROWS, out.len() / ROWS);
        let lines: [_; ROWS] = std::array::from_fn(|row| &lines[row * line_len..][..line_len]);
        let mut outs = out.chunks_exact_mut(out_len);
        let mut outs: [_; ROWS] = std::array::from_fn(|_| &mut outs.next().unwrap_or_default()[..out_len]);
        let by_row = S::u8s::from_fn(simd, |byte| (byte % lanes * ROWS + byte / lanes) as u8);
        for (&Group { source, target }, table) in
            self.groups.iter().zip(self.tables.chunks_exact((1 + pairs) * lanes))
        {
            let picks = S::i32s::from_slice(simd, &table[..lanes]).to_bytes();
            let mut sums = [S::i32s::splat(simd, HALF); ROWS];
            for pair in 0..pairs {
                let weights = S::i32s::from_slice(simd, &table[(1 + pair) * lanes..][..lanes]);
                let at = source + 2 * pair * channels;
                for (sum, line) in sums.iter_mut().zip(lines) {
                    let bytes = if in_block {
                        S::u8s::block_splat(u8x16::from_slice(simd, &line[at..at + BLOCK]))
                            .swizzle_dyn_within_blocks(picks)
                    } else {
                        S::u8s::from_slice(simd, &line[at..at + S::u8s::LEN]).swizzle_dyn(picks)
                    };
                    *sum += (S::i16s::from_bytes(bytes) & 0xff)
                        .pairwise_dot_product(S::i16s::from_bytes(weights.to_bytes()));
                }
            }
            let bytes = pack::<S>(sums).swizzle_dyn(by_row);
            for (out, bytes) in outs.iter_mut().zip(bytes.as_slice().chunks_exact(lanes)) {
                out[target..target + lanes].copy_from_slice(bytes);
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
    let (Plane { bytes, height, stride, .. }, len) = (*plane, plane.width * plane.channels);
    let row_start = |row: usize| row.min(height - 1) * stride;
    let ahead = (rows_ahead(len) + pairs.len() as isize) * stride as isize;
    for (step, out) in out[..len.next_multiple_of(S::u8s::LEN)].chunks_exact_mut(S::u8s::LEN).enumerate() {
        let (at, mut sums) = (step * S::u8s::LEN, [S::i32s::splat(simd, HALF); 4]);
        for (pair, &weights) in pairs.iter().enumerate() {
            let weights = S::i16s::from_bytes(S::i32s::splat(simd, weights).to_bytes());
            let starts = [row_start(first + 2 * pair) + at, row_start(first + 2 * pair + 1) + at];
            starts.iter().for_each(|&start| prefetch(bytes, start as isize + ahead));
            let upper = S::u32s::from_bytes(load(simd, bytes, starts[0]));
            let lower = S::u32s::from_bytes(load(simd, bytes, starts[1]));
            let halves = [(upper & 0xffff) | lower << 16, upper >> 16 | (lower & 0xffff_0000)];
            for (byte, sum) in sums.iter_mut().enumerate() {
                let half = S::u16s::from_bytes(halves[byte / 2].to_bytes());
                let values = if byte % 2 == 0 { half & 0xff } else { half >> 8 };
                *sum += S::i16s::from_bytes(values.to_bytes()).pairwise_dot_product(weights);
            }
        }
        pack::<S>(sums).store_slice(out);
    }
}
