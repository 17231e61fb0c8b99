//! Tests of the library through its public interface.

mod damage;
mod edges;
mod forgery;
mod frozen;
mod loader;
#[cfg(feature = "convert")]
mod merge;
mod readings;
mod round_trip;
mod scale;
