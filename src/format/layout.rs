//! Where a sample's pixels lie among its stored bytes. The only code that knows plain from tiled.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::PAGE;
use crate::array::{Rect, Window};

/// Pixels in one block of a plain mask's value index.
const PLAIN_BLOCK: usize = 4096;
/// Skipping fewer bytes than this between two rows costs more than reading them.
const WORTH_SKIPPING: usize = 2 * PAGE;

/// A sample seen as frames of pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Grid {
    pub frames: usize,
    pub height: usize,
    pub width: usize,
    pub pixel_len: usize,
}

impl Grid {
    pub fn rect(&self) -> Rect {
        Rect::whole(self.height, self.width)
    }

    pub fn window(&self) -> Window {
        Window { frames: crate::array::Frames::all(self.frames), rect: self.rect() }
    }

    pub fn is_empty(&self) -> bool {
        self.frames == 0 || self.pixel_len == 0 || self.rect().is_empty()
    }
}

/// Evenly spaced rows of stored bytes, and the pixel at which they start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Run {
    /// Counted from the sample's first stored byte.
    pub start: usize,
    pub rows: usize,
    pub row_len: usize,
    pub stride: usize,
    pub y: usize,
    pub x: usize,
}

impl Run {
    /// From the first row's first byte to the last row's last.
    #[inline]
    pub fn span(&self) -> Range<usize> {
        self.start..self.start + (self.rows - 1) * self.stride + self.row_len
    }

    /// The rows within the bytes of [`Run::span`].
    #[inline]
    pub fn rows<'a>(&self, span: &'a [u8]) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let row_len = self.row_len;
        span.chunks(self.stride).map(move |row| &row[..row_len])
    }
}

/// How a sample's elements are arranged in the file. Readers see the same arrays either way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Layout {
    /// C order.
    Plain,
    /// `[T][tile y][tile x][edge][edge][C]`, padded with zeros at the right and bottom.
    Tiled {
        /// Pixels along a tile's side.
        edge: usize,
    },
}

impl Layout {
    /// The side of the tiles that the writer makes, and the unit in which bands of rows are written.
    pub const EDGE: usize = 64;
    /// The tiled layout that the writer makes.
    pub const TILED: Self = Self::Tiled { edge: Self::EDGE };

    /// Tiled for pictures over 4096 pixels a side, else plain.
    pub fn auto(height: usize, width: usize) -> Self {
        if height.max(width) > 4096 { Self::TILED } else { Self::Plain }
    }

    /// The stored length of a sample, unless it overflows.
    pub(crate) fn stored_len(self, grid: Grid) -> Option<usize> {
        let edge = match self {
            Self::Plain => 1,
            Self::Tiled { edge } => edge,
        };
        let (height, width) =
            (grid.height.checked_next_multiple_of(edge)?, grid.width.checked_next_multiple_of(edge)?);
        [grid.frames, height, width].into_iter().try_fold(grid.pixel_len, usize::checked_mul)
    }

    /// The stored bytes of `rect` in one frame, in file order.
    #[inline]
    pub(crate) fn runs(self, grid: Grid, frame: usize, rect: Rect) -> impl Iterator<Item = Run> {
        // A plain frame is one tile, or a tile a row where the gaps between the wanted rows are wide.
        let (tile_height, tile_width) = match self {
            Self::Tiled { edge } => (edge, edge),
            Self::Plain if (grid.width - rect.width) * grid.pixel_len > WORTH_SKIPPING => (1, grid.width),
            Self::Plain => (grid.height.max(1), grid.width.max(1)),
        };
        let (down, across) = (grid.height.div_ceil(tile_height), grid.width.div_ceil(tile_width));
        let stride = tile_width * grid.pixel_len;
        let nothing = rect.is_empty() || grid.pixel_len == 0;
        let tile_rows =
            if nothing { 0..0 } else { rect.y / tile_height..rect.bottom().div_ceil(tile_height) };
        let tile_columns = rect.x / tile_width..rect.right().div_ceil(tile_width);
        tile_rows.flat_map(move |row| {
            tile_columns.clone().map(move |column| {
                let tile = Rect {
                    y: row * tile_height,
                    x: column * tile_width,
                    height: tile_height,
                    width: tile_width,
                };
                let part = tile.intersect(&rect);
                let tile_start = ((frame * down + row) * across + column) * tile_height * stride;
                let start = tile_start + (part.y - tile.y) * stride + (part.x - tile.x) * grid.pixel_len;
                Run {
                    start,
                    rows: part.height,
                    row_len: part.width * grid.pixel_len,
                    stride,
                    y: part.y,
                    x: part.x,
                }
            })
        })
    }

    /// The one range that holds exactly the pixels of `window` in C order, if there is one.
    #[inline]
    pub(crate) fn contiguous(self, grid: Grid, window: &Window) -> Option<Range<usize>> {
        (self == Self::Plain && window.rect == grid.rect() && window.frames.is_consecutive()).then(|| {
            let frame_len = grid.height * grid.width * grid.pixel_len;
            let first = if window.frames.is_empty() { 0 } else { window.frames.get(0) };
            first * frame_len..(first + window.frames.len()) * frame_len
        })
    }

    /// Blocks of the value index in each frame.
    pub(crate) fn blocks_per_frame(self, grid: Grid) -> usize {
        match self {
            Self::Plain => (grid.height * grid.width).div_ceil(PLAIN_BLOCK),
            Self::Tiled { edge } => grid.height.div_ceil(edge) * grid.width.div_ceil(edge),
        }
    }

    /// The frame and the pixels of a block. A plain block is one long row, which wraps at the frame's width.
    pub(crate) fn block(self, grid: Grid, block: usize) -> (usize, Run) {
        let per_frame = self.blocks_per_frame(grid);
        let (frame, block) = (block / per_frame, block % per_frame);
        let run = match self {
            Self::Plain => {
                let (first, pixels) = (block * PLAIN_BLOCK, grid.height * grid.width);
                let row_len = (pixels - first).min(PLAIN_BLOCK) * grid.pixel_len;
                let start = (frame * pixels + first) * grid.pixel_len;
                Run { start, rows: 1, row_len, stride: row_len, y: first / grid.width, x: first % grid.width }
            }
            Self::Tiled { edge } => {
                let across = grid.width.div_ceil(edge);
                let tile =
                    Rect { y: block / across * edge, x: block % across * edge, height: edge, width: edge };
                self.runs(grid, frame, tile.intersect(&grid.rect())).next().expect("a block has pixels")
            }
        };
        (frame, run)
    }

    /// The blocks in `band`, which is whole frames or a still's rows from `first_row` on: each block's number,
    /// counted from the band's first frame, and those of its pixels that lie in the band.
    pub(crate) fn band_blocks(self, band: Grid, first_row: usize) -> impl Iterator<Item = (usize, Run)> {
        let above = Grid { height: first_row, ..band };
        let grid = Grid { height: first_row + band.height, ..band };
        let skipped = self.stored_len(above).unwrap_or(0);
        // The last block above the band may reach into it.
        let blocks =
            self.blocks_per_frame(above).saturating_sub(1)..self.blocks_per_frame(grid) * grid.frames;
        blocks.filter_map(move |block| {
            let (_, run) = self.block(grid, block);
            let cut = skipped.saturating_sub(run.start);
            (run.span().end > skipped)
                .then(|| (block, Run { start: run.start + cut - skipped, row_len: run.row_len - cut, ..run }))
        })
    }
}
