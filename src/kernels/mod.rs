//! Pixel routines. Each is written once, on portable SIMD; the instruction set is chosen at run time.

mod cast;
mod copy;
mod lanes;
mod pass;
mod recipe;
mod reorder;
mod resize;
mod resize_bytes;
mod resize_floats;
mod scale;
mod sums;
mod tally;
mod taps;
#[cfg(test)]
mod tests;

pub(crate) use cast::cast;
pub(crate) use copy::{assemble, gather};
pub(crate) use lanes::{level, prefetch_all};
pub(crate) use recipe::Canvas;
pub use recipe::{Normalize, Recipe, Scratch};
pub(crate) use sums::band_sums;
pub(crate) use tally::*;
