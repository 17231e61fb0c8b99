//! Tests of the library through its public interface.

mod round_trip;
