//! Counts, sizes and examples, as messages give them.

use std::fmt::{self, Display};

/// A number and its noun: `1 sample`, `12,000 samples`.
pub(crate) fn counted(count: usize, noun: &str) -> String {
    let digits = count.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    format!("{} {noun}{}", groups.join(","), if count == 1 { "" } else { "s" })
}

/// A number of bytes in decimal units: `1.5 GB`.
pub(crate) fn byte_size(bytes: u64) -> String {
    let units = ["kB", "MB", "GB", "TB", "PB"].into_iter().zip(1..).map(|(name, n)| (name, 1000_f64.powi(n)));
    match units.take_while(|unit| bytes as f64 >= unit.1).last() {
        Some((name, unit)) => format!("{:.1} {name}", bytes as f64 / unit),
        None => format!("{bytes} B"),
    }
}

/// Lists the first `most` items, each cut to a readable length, and counts the rest.
pub(crate) fn listed(items: impl IntoIterator<Item = impl Display>, most: usize) -> String {
    let mut items = items.into_iter();
    let shown: Vec<_> = items.by_ref().take(most).map(|item| format!("{:.300}", item.to_string())).collect();
    match items.count() {
        0 if shown.is_empty() => "nothing".into(),
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// How many there are of something, and the alphabetically first few. Prints as `a, b, c and 9 more`.
#[derive(Default)]
pub(crate) struct Examples {
    count: usize,
    first: Vec<String>,
}

impl Examples {
    const SHOWN: usize = 3;

    pub fn push(&mut self, example: impl Display) {
        self.count += 1;
        let example = example.to_string();
        self.first.insert(self.first.partition_point(|shown| *shown < example), example);
        self.first.truncate(Self::SHOWN);
    }

    pub fn count(&self) -> usize {
        self.count
    }
}

impl<T: Display> FromIterator<T> for Examples {
    fn from_iter<I: IntoIterator<Item = T>>(all: I) -> Self {
        let mut examples = Self::default();
        all.into_iter().for_each(|example| examples.push(example));
        examples
    }
}

impl Display for Examples {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.first.join(", "))?;
        match self.count - self.first.len() {
            0 => Ok(()),
            more => write!(f, " and {more} more"),
        }
    }
}
