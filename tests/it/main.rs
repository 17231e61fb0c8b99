//! Tests of the library through its public interface.

mod frozen;
mod round_trip;
