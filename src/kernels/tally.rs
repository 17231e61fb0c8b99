//! Counting and finding values in a block of a mask.

use crate::array::{DType, Element, with_element};

/// Elements compared at a time. Most such stretches of a mask hold one value.
const STRETCH: usize = 64;

#[inline(always)]
fn count<T: Element>(stretch: &[u8], wanted: impl Fn(T) -> bool) -> usize {
    T::read_all(stretch).map(|value| u8::from(wanted(value))).fold(0, u8::wrapping_add).into()
}

/// Replaces `counts` with how often each value occurs in `rows`.
///
/// Returns false past `limit` values, or at one that is not a whole number.
#[cfg(feature = "write")]
pub(crate) fn tally<'a>(
    dtype: DType,
    rows: impl Iterator<Item = &'a [u8]>,
    limit: usize,
    counts: &mut Vec<(i64, usize)>,
) -> bool {
    counts.clear();
    with_element!(dtype, T => for stretch in rows.flat_map(|row| row.chunks(STRETCH * dtype.size())) {
        let mut left = stretch.len() / dtype.size();
        let mut elements = T::read_all(stretch);
        for slot in 0.. {
            if slot == counts.len() {
                let fresh = elements.find(|&value| counts.iter().all(|&(known, _)| T::from_i64(known) != value));
                // An infinite f16 survives the round trip through the largest i64, and so does 2^63.
                let fits = |value: T| !dtype.is_float() || value.to_f64().abs() < i64::MAX as f64;
                let fresh = fresh.filter(|&value| slot < limit && fits(value) && T::from_i64(value.to_i64()) == value);
                let Some(fresh) = fresh else { return false };
                counts.push((fresh.to_i64(), 0));
            }
            let value = T::from_i64(counts[slot].0);
            let found = count(stretch, |element: T| element == value);
            counts[slot].1 += found;
            left -= found;
            if left == 0 {
                break;
            }
        }
    });
    true
}

/// The row and column of the `nth` element of `rows` that equals `value`.
pub(crate) fn find_nth<'a>(
    dtype: DType,
    rows: impl Iterator<Item = &'a [u8]>,
    value: i64,
    mut nth: usize,
) -> Option<(usize, usize)> {
    with_element!(dtype, T => {
        let value = T::from_i64(value);
        for (y, row) in rows.enumerate() {
            for (number, stretch) in row.chunks(STRETCH * dtype.size()).enumerate() {
                match nth.checked_sub(count(stretch, |element: T| element == value)) {
                    Some(rest) => nth = rest,
                    None => {
                        let (x, _) = T::read_all(stretch).enumerate().filter(|(_, element)| *element == value).nth(nth)?;
                        return Some((y, number * STRETCH + x));
                    }
                }
            }
        }
        None
    })
}
