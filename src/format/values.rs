//! The value index of a mask: which blocks hold each value, and how often.
//!
//! One sample's index is a count, a directory sorted by value, and each value's rows. A row packs the
//! number of that value's pixels in earlier blocks above the number of a block that holds some.

use std::collections::BTreeMap;

use super::{Region, push_words, word};

/// Bytes a sample in the value table: the offset and length of its index.
pub(crate) const TABLE_ROW_LEN: usize = 16;
/// A sample with more values than this in one block, such as a depth map, goes without an index.
pub(crate) const MAX_BLOCK_VALUES: usize = 128;
const DIRECTORY_ROW_LEN: usize = 32;
const BLOCK_BITS: u32 = 26;
/// The most pixels in a sample that has an index.
const MAX_PIXELS: usize = 1 << (64 - BLOCK_BITS);

/// How many pixels of a block, or of a part of it, have one value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Tally {
    pub block: usize,
    pub value: i64,
    pub count: usize,
}

/// Collects one sample's index from tallies in block order.
#[derive(Clone, Debug, Default)]
pub(crate) struct Builder {
    values: BTreeMap<i64, (usize, Vec<usize>)>,
    block: usize,
    values_in_block: usize,
}

impl Builder {
    /// Adds a tally. Returns false once the sample has to go without an index.
    pub fn add(&mut self, Tally { block, value, count }: Tally) -> bool {
        if block != self.block {
            (self.block, self.values_in_block) = (block, 0);
        }
        let (total, rows) = self.values.entry(value).or_default();
        if rows.last().is_none_or(|&row| split_row(row).1 != block) {
            rows.push(*total << BLOCK_BITS | block);
            self.values_in_block += 1;
        }
        *total += count;
        self.values_in_block <= MAX_BLOCK_VALUES && block >> BLOCK_BITS == 0
    }

    /// Each value with its number of pixels.
    pub fn totals(&self) -> impl Iterator<Item = (i64, usize)> {
        self.values.iter().map(|(&value, &(total, _))| (value, total))
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        push_words(&mut bytes, [self.values.len()]);
        let mut offset = 8 + self.values.len() * DIRECTORY_ROW_LEN;
        for (&value, (total, rows)) in &self.values {
            push_words(&mut bytes, [value as usize, *total, offset, rows.len()]);
            offset += 8 * rows.len();
        }
        push_words(&mut bytes, self.values.values().flat_map(|(_, rows)| rows.iter().copied()));
        bytes
    }
}

/// One value of a sample's directory.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Listed {
    pub value: i64,
    pub total: usize,
    /// Where its rows lie in the file.
    pub rows: Region,
}

/// A row's pixels in earlier blocks, and its block.
fn split_row(row: usize) -> (usize, usize) {
    (row >> BLOCK_BITS, row & ((1 << BLOCK_BITS) - 1))
}

/// `count` items of `item_len` bytes, `offset` bytes into `whole`.
fn part<E: From<String>>(whole: &Region, offset: usize, count: usize, item_len: usize) -> Result<Region, E> {
    match count.checked_mul(item_len).and_then(|len| len.checked_add(offset)) {
        Some(end) if end <= whole.len() => Ok(whole.start + offset..whole.start + end),
        _ => Err(malformed()),
    }
}

pub(crate) fn malformed<E: From<String>>() -> E {
    "its value index is malformed".to_owned().into()
}

/// A sample's directory, or `None` if it has no index. `read` gives bytes of the file.
pub(crate) fn directory<'a, E: From<String>>(
    entry: &super::Entry,
    sample: usize,
    read: impl Fn(Region) -> Result<&'a [u8], E>,
) -> Result<Option<Vec<Listed>>, E> {
    if entry.value_table.is_empty() {
        return Ok(None);
    }
    let place = read(part(&entry.value_table, sample * TABLE_ROW_LEN, 1, TABLE_ROW_LEN)?)?;
    let index = part(&entry.value_data, word(place, 0), word(place, 1), 1)?;
    if index.is_empty() {
        return Ok(None);
    }
    let count = word(read(part(&index, 0, 1, 8)?)?, 0);
    let rows = read(part(&index, 8, count, DIRECTORY_ROW_LEN)?)?.chunks_exact(DIRECTORY_ROW_LEN);
    let mut last = None;
    rows.map(|row| {
        let rows = part(&index, word(row, 2), word(row, 3), 8)?;
        let (value, total) = (word(row, 0) as i64, word(row, 1));
        let rises = last.replace(value) < Some(value);
        if rows.is_empty() || !(1..=MAX_PIXELS).contains(&total) || !rises || !entry.dtype.holds(value) {
            return Err(malformed());
        }
        Ok(Some(Listed { value, total, rows }))
    })
    .collect()
}

impl Listed {
    /// The block that holds the value's `nth` pixel, and how many of them precede it within that block.
    pub fn find<'a, E: From<String>>(
        &self,
        nth: usize,
        read: impl Fn(Region) -> Result<&'a [u8], E>,
    ) -> Result<(usize, usize), E> {
        let row = |i: usize| Ok::<_, E>(split_row(word(read(part(&self.rows, i * 8, 1, 8)?)?, 0)));
        let (mut low, mut high) = (0, self.rows.len() / 8);
        while high - low > 1 {
            let middle = low.midpoint(high);
            *(if row(middle)?.0 <= nth { &mut low } else { &mut high }) = middle;
        }
        let (before, block) = row(low)?;
        Ok((block, nth.checked_sub(before).ok_or_else(malformed)?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_stay_right_past_four_billion_pixels() {
        let (blocks, count) = (1_100_000, 4095);
        let mut builder = Builder::default();
        assert!((0..blocks).all(|block| builder.add(Tally { block, value: 1, count })));
        let (bytes, total) = (builder.to_bytes(), blocks * count);
        assert!(total > 1 << 32);
        assert_eq!(word(&bytes, 2), total);

        let listed = Listed { value: 1, total, rows: word(&bytes, 3)..bytes.len() };
        for nth in [0, (1 << 32) - 1, 1 << 32, total - 1] {
            assert_eq!(listed.find::<String>(nth, |range| Ok(&bytes[range])), Ok((nth / count, nth % count)));
        }
    }
}
