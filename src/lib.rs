//! Decode images and video once into one memory-mapped file, and train from it.
//!
#![doc = include_str!("../docs/rust.md")]

#[cfg(not(all(unix, target_endian = "little", target_pointer_width = "64")))]
compile_error!("reelstore needs a 64-bit little-endian Unix system");

pub mod array;
pub mod batch;
#[cfg(feature = "cli")]
pub mod cli;
#[cfg(feature = "convert")]
pub mod convert;
mod error;
pub mod format;
pub mod kernels;
pub mod loader;
#[cfg(feature = "convert")]
pub mod ops;
mod pool;
mod random;
mod store;
pub mod sys;
mod texts;
mod threads;
#[cfg(feature = "write")]
mod writer;

pub use array::{Array, DType};
pub use batch::{Axes, Batch, BatchOptions};
pub use error::{Error, Result};
pub use format::{Layout, Role};
pub use kernels::Normalize;
pub use loader::{Clip, ClipMode, Crop, Foreground, Loader, LoaderOptions, Resize, Weights};
pub use store::{Damage, Field, Point, Store, Value};
#[cfg(feature = "write")]
pub use writer::{FieldSpec, Piece, Writer, WriterOptions};
