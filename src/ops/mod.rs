//! Operations on whole stores.

#[cfg(feature = "cli")]
pub(crate) mod export;
#[cfg(feature = "cli")]
pub(crate) mod info;
mod merge;
mod portions;

pub use merge::{MergeOptions, merge};
