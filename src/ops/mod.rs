//! Operations on whole stores.

#[cfg(feature = "cli")]
pub(crate) mod export;
#[cfg(feature = "cli")]
pub(crate) mod info;
mod merge;
mod portions;
#[cfg(feature = "cli")]
pub(crate) mod preview;

pub use merge::{MergeOptions, merge};
