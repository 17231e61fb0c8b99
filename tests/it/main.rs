//! Tests of the library through its public interface.

mod damage;
mod forgery;
mod frozen;
mod readings;
mod round_trip;
mod scale;
