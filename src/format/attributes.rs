//! The JSON attributes of a file.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// What a file records besides its samples.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Attributes {
    /// By field name.
    pub fields: BTreeMap<String, FieldAttributes>,
    /// The options that shaped the content.
    pub options: Map<String, Value>,
    /// Inputs that were left out.
    pub skipped: Vec<Skipped>,
    /// The user's own entries.
    pub user: Map<String, Value>,
}

/// What a file records about one field.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FieldAttributes {
    /// The name of each id of a category, or of each value of a mask. Unused values have empty names.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub names: Vec<String>,
    /// The mask value that means "not labelled".
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ignore: Option<i64>,
    /// A mask's values in rising order, each with its number of pixels. Missing where there are very many.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub values: Option<Vec<(i64, u64)>>,
    /// An image's sums for each channel, by split. Samples without a split count under the empty name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub stats: BTreeMap<String, Vec<ChannelSums>>,
}

/// An input that was left out of a store.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Skipped {
    /// The sample's key, or the file's name.
    pub input: String,
    /// Why.
    pub reason: String,
}

/// Sums over the finite elements of one channel, in stored units.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ChannelSums {
    /// How many elements.
    pub count: u64,
    /// Their sum.
    pub sum: f64,
    /// The sum of their squares.
    pub sum_of_squares: f64,
}

impl ChannelSums {
    /// Adds `part` to `totals` channel by channel, lengthening `totals` if it has fewer.
    pub(crate) fn add_all(totals: &mut Vec<Self>, part: &[Self]) {
        totals.resize(totals.len().max(part.len()), Self::default());
        totals.iter_mut().zip(part).for_each(|(total, part)| *total += *part);
    }
}

impl AddAssign for ChannelSums {
    fn add_assign(&mut self, other: Self) {
        // JSON has no way to write infinity or NaN.
        let add = |a: f64, b: f64| if (a + b).is_finite() { a + b } else { f64::MAX };
        self.count = self.count.saturating_add(other.count);
        self.sum = add(self.sum, other.sum);
        self.sum_of_squares = add(self.sum_of_squares, other.sum_of_squares);
    }
}
