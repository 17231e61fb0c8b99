//! The file format: bytes to structs and back, and the arithmetic of tiles and the value index.
//!
//! `format-spec/SPEC.md` is the specification. Nothing here does I/O.

#![forbid(unsafe_code)]
// The halves that produce bytes serve only the writer.
#![cfg_attr(not(feature = "write"), allow(dead_code))]

mod attributes;
mod entry;
mod head;
mod layout;
mod role;
pub(crate) mod values;

use std::ops::Range;

pub use attributes::{Attributes, ChannelSums, FieldAttributes, Skipped};
pub(crate) use entry::{Entry, Row};
pub use head::Fingerprint;
pub(crate) use head::{HEADER_LEN, Head};
pub use layout::Layout;
pub(crate) use layout::{Grid, Run};
pub use role::Role;

/// The format version that this library reads and writes.
pub const VERSION: u32 = 1;
/// Bytes covered by one checksum; also the alignment of a field's data.
pub const PAGE: usize = 4096;
/// The text field that holds the samples' keys.
pub const KEY: &str = "key";
/// The category field that holds the samples' splits.
pub const SPLIT: &str = "split";
/// The most fields in a store.
pub const MAX_FIELDS: usize = 65_536;
/// The most bytes in a field's name.
pub const MAX_NAME_LEN: usize = 4096;
/// The largest dimension of a sample without elements. Those of any other are bounded by its bytes.
pub const MAX_EMPTY_DIM: usize = 1 << 24;

/// A range of bytes in a file.
pub(crate) type Region = Range<usize>;

/// What is wrong with some bytes. The caller knows which file they came from.
pub(crate) type Parsed<T> = Result<T, String>;

/// The `i`th little-endian u64 of `bytes`.
#[inline]
pub(crate) fn word(bytes: &[u8], i: usize) -> usize {
    u64::from_le(bytemuck::pod_read_unaligned(&bytes[i * 8..][..8])) as usize
}

/// Appends little-endian u64s.
pub(crate) fn push_words(bytes: &mut Vec<u8>, words: impl IntoIterator<Item = usize>) {
    for word in words {
        bytes.extend((word as u64).to_le_bytes());
    }
}

/// A region as it is stored.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct RawRegion {
    offset: u64,
    len: u64,
}

impl RawRegion {
    fn new(region: &Region) -> Self {
        Self { offset: region.start as u64, len: region.len() as u64 }
    }

    /// The region, if it is aligned and lies within `bounds`. An empty one may be anywhere.
    fn check(self, what: &str, bounds: &Region, align: usize) -> Parsed<Region> {
        let (start, len) = (self.offset as usize, self.len as usize);
        match start.checked_add(len) {
            _ if len == 0 => Ok(0..0),
            Some(end) if start >= bounds.start && end <= bounds.end && start % align == 0 => Ok(start..end),
            _ => Err(format!("{what} is misplaced: {len} bytes at offset {start}")),
        }
    }
}
