//! Decode images and video once into one memory-mapped file, and train from it.

pub mod array;
#[cfg(feature = "cli")]
pub mod cli;
#[cfg(feature = "convert")]
pub mod convert;
mod error;

pub use array::{Array, DType};
pub use error::{Error, Result};
