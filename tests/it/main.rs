//! Tests of the library through its public interface.

mod damage;
mod edges;
mod forgery;
mod frozen;
#[cfg(feature = "convert")]
mod merge;
mod readings;
mod loader;
mod round_trip;
mod scale;
