//! Many strings in one allocation.

/// A list of texts, kept back to back, since a million of them apart would take several times the memory.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Texts {
    joined: String,
    ends: Offsets,
}

impl Texts {
    pub(crate) fn push(&mut self, text: &str) {
        self.joined.push_str(text);
        self.ends.push(self.joined.len());
    }

    pub(crate) fn len(&self) -> usize {
        self.ends.low.len()
    }

    pub(crate) fn get(&self, index: usize) -> &str {
        &self.joined[index.checked_sub(1).map_or(0, |before| self.ends.get(before))..self.ends.get(index)]
    }

    /// The texts in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &str> {
        (0..self.len()).map(|index| self.get(index))
    }
}

/// Rising offsets of any size, in four bytes each. Eight would be more than most cells of a table have.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Offsets {
    low: Vec<u32>,
    /// The first offset to reach each multiple of 2³².
    carries: Vec<usize>,
}

impl Offsets {
    fn push(&mut self, offset: usize) {
        self.carries.resize(offset >> u32::BITS, self.low.len());
        self.low.push(offset as u32);
    }

    fn get(&self, index: usize) -> usize {
        self.carries.partition_point(|&first| first <= index) << u32::BITS | self.low[index] as usize
    }
}

#[test]
fn offsets_beyond_four_gigabytes_are_kept() {
    let all = [0, 7, (1 << 32) - 1, 1 << 32, 1 << 32, (3 << 32) + 5, (3 << 32) + 6];
    let mut offsets = Offsets::default();
    all.into_iter().for_each(|offset| offsets.push(offset));
    assert_eq!(std::array::from_fn(|index| offsets.get(index)), all);
}
