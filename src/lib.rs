//! Decode images and video once into one memory-mapped file, and train from it.

pub mod array;
#[cfg(feature = "convert")]
pub mod convert;
#[cfg(feature = "cli")]
pub mod cli;
mod error;

pub use array::{Array, DType};
pub use error::{Error, Result};
