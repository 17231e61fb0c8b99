//! Random numbers and permutations that are pure functions of their keys, and never change between versions.

/// A bijection of u64 that spreads every input bit over the output: the finaliser of SplitMix64.
#[inline]
fn mix(mut bits: u64) -> u64 {
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

/// `bits` scaled from all of u64 down to `0..limit`.
#[inline]
fn scale(bits: u64, limit: usize) -> usize {
    ((u128::from(bits) * limit as u128) >> 64) as usize
}

/// A counter-based generator.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Random(u64);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(0).derive(seed)
    }

    /// An unrelated generator for each `key`. Hashing keeps (seed 1, epoch 0) apart from (seed 0, epoch 1).
    #[inline]
    pub fn derive(mut self, key: u64) -> Self {
        Self(mix(self.bits() ^ mix(key)))
    }

    #[inline]
    pub fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        mix(self.0)
    }

    /// Uniform in `0..limit`, exactly so.
    #[inline]
    pub fn below(&mut self, limit: usize) -> usize {
        loop {
            let bits = self.bits();
            let remainder = bits.wrapping_mul(limit as u64);
            if remainder >= limit as u64 || remainder >= (limit as u64).wrapping_neg() % limit as u64 {
                return scale(bits, limit);
            }
        }
    }

    /// Uniform in `low..high`.
    pub fn between(&mut self, low: f64, high: f64) -> f64 {
        low + (high - low) * ((self.bits() >> 11) as f64 / (1u64 << 53) as f64)
    }

    /// True with this probability.
    pub fn chance(&mut self, probability: f64) -> bool {
        self.between(0.0, 1.0) < probability
    }
}

/// A shuffle of `0..len` that takes no memory: a Feistel network over a grid just large enough.
#[derive(Clone, Debug)]
pub(crate) struct Permutation {
    len: usize,
    side: usize,
    keys: [u64; 8],
}

impl Permutation {
    pub fn new(len: usize, mut random: Random) -> Self {
        // Very small grids mix poorly in a few rounds, so short shuffles walk a larger one.
        Self { len, side: (len.isqrt() + 1).max(16), keys: std::array::from_fn(|_| random.bits()) }
    }

    /// Replaces each position, which must be below the length, by the number that the shuffle has there.
    pub fn apply(&self, positions: &mut [usize]) {
        // Several at a time, since each one's rounds wait for one another.
        for positions in positions.chunks_mut(8) {
            let mut cells = [(0, 0); 8];
            cells.iter_mut().zip(&*positions).for_each(|(cell, at)| *cell = (at / self.side, at % self.side));
            for key in self.keys {
                for cell in &mut cells {
                    *cell = self.round(*cell, key);
                }
            }
            for (position, mut cell) in positions.iter_mut().zip(cells) {
                while cell.0 * self.side + cell.1 >= self.len {
                    cell = self.keys.iter().fold(cell, |cell, &key| self.round(cell, key));
                }
                *position = cell.0 * self.side + cell.1;
            }
        }
    }

    #[inline(always)]
    fn round(&self, (row, column): (usize, usize), key: u64) -> (usize, usize) {
        let moved = row + scale(mix(column as u64 ^ key), self.side);
        (column, moved.min(moved.wrapping_sub(self.side)))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    fn shuffled(len: usize, seed: u64) -> Vec<usize> {
        let mut numbers: Vec<usize> = (0..len).collect();
        Permutation::new(len, Random::new(seed)).apply(&mut numbers);
        numbers
    }

    #[test]
    fn a_shuffle_holds_each_number_once() {
        for len in [0, 1, 2, 255, 256, 257, 10_007] {
            let mut numbers = shuffled(len, 7);
            numbers.sort_unstable();
            assert!(numbers.into_iter().eq(0..len));
        }
    }

    #[test]
    fn all_orders_of_four_are_equally_likely() {
        let mut counts = HashMap::new();
        (0..12_000).for_each(|seed| *counts.entry(shuffled(4, seed)).or_insert(0.0) += 1.0);
        let chi_square: f64 = counts.values().map(|count: &f64| (count - 500.0).powi(2) / 500.0).sum();
        assert_eq!(counts.len(), 24);
        assert!(chi_square < 49.7, "{chi_square} exceeds the 99.9th percentile for 23 degrees of freedom");
    }
}
