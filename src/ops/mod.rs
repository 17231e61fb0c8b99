//! Operations on whole stores.

#[cfg(feature = "cli")]
pub(crate) mod bench;
#[cfg(feature = "cli")]
pub(crate) mod demo;
#[cfg(feature = "cli")]
pub(crate) mod export;
#[cfg(feature = "cli")]
pub(crate) mod info;
mod merge;
mod portions;
#[cfg(feature = "cli")]
pub(crate) mod preview;
#[cfg(feature = "cli")]
pub(crate) mod warm;

pub use merge::{MergeOptions, merge};
