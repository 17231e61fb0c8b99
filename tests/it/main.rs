//! Tests of the library through its public interface.

mod damage;
mod forgery;
mod frozen;
mod readings;
#[cfg(feature = "convert")]
mod merge;
mod round_trip;
mod scale;
