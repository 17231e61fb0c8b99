//! Pixel routines. Each is written once, on portable SIMD; the instruction set is chosen at run time.

mod convert;
mod copy;
mod fused;
mod lanes;
mod recipe;
mod resize;
mod resize_bytes;
mod sums;
mod tally;
mod taps;
#[cfg(test)]
mod tests;

pub(crate) use convert::cast;
pub(crate) use copy::{copy_rows, copy_run, gather};
pub(crate) use lanes::{level, prefetch};
pub(crate) use recipe::Canvas;
pub use recipe::{Normalize, Recipe, Scratch};
pub(crate) use sums::band_sums;
pub(crate) use tally::*;
