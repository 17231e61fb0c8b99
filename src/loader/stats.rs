//! Whether training waits for data, and on what.

use serde::Serialize;

/// A loader's figures since it was made.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Stats {
    /// Batches delivered.
    pub batches: u64,
    /// Items in them.
    pub items: u64,
    /// Time that the caller spent waiting for batches.
    pub wait_seconds: f64,
    /// The part of that in which the loader was itself waiting for the disk.
    pub disk_wait_seconds: f64,
    /// Time that the caller spent between batches.
    pub away_seconds: f64,
    /// Time spent filling batches, over all threads.
    pub fill_seconds: f64,
    /// Bytes read around the page cache.
    pub direct_bytes: u64,
    /// The share of the data that the latest epoch keeps in the page cache.
    pub cached_fraction: f64,
    /// Foreground crops that were drawn from samples without foreground, and so placed anywhere.
    pub without_foreground: u64,
}

impl Stats {
    /// The share of the caller's time that went to waiting for batches.
    pub fn wait_fraction(&self) -> f64 {
        self.wait_seconds / (self.wait_seconds + self.away_seconds).max(f64::MIN_POSITIVE)
    }

    /// What the caller mostly waits for: `disk`, `cpu`, or `none` if it waits less than 5% of its time.
    pub fn bottleneck(&self) -> &'static str {
        match self.wait_fraction() {
            ..0.05 => "none",
            _ if 2.0 * self.disk_wait_seconds > self.wait_seconds => "disk",
            _ => "cpu",
        }
    }

    /// Adds the counts, times and bytes of a later stretch.
    pub(super) fn add(&mut self, more: &Self) {
        self.batches += more.batches;
        self.items += more.items;
        self.wait_seconds += more.wait_seconds;
        self.disk_wait_seconds += more.disk_wait_seconds;
        self.away_seconds += more.away_seconds;
        self.fill_seconds += more.fill_seconds;
        self.direct_bytes += more.direct_bytes;
    }
}
