//! Everything that a journal has to hold for a build to go on, and whether a loaded one makes sense.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::column::Column;
use super::streams::Body;
use crate::format::Skipped;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct State {
    pub samples: usize,
    pub columns: Vec<Column>,
    /// The field whose bytes go straight into the store: the first to bring a sizeable piece.
    pub streamed: Option<usize>,
    pub body: Body,
    pub skipped: Vec<Skipped>,
    pub note: Vec<u8>,
}

impl State {
    /// Whether its parts agree with each other, and with a store and a spool of these lengths.
    pub fn is_sound(&self, store_len: usize, spool_len: usize) -> bool {
        let (mut names, mut columns) = (HashSet::new(), self.columns.iter().enumerate());
        let streamed_len = self.streamed.map_or(Some(0), |field| Some(self.columns.get(field)?.len));
        streamed_len.is_some_and(|len| self.body.is_sound(len, store_len, spool_len))
            && (self.body.start > 0) == self.streamed.is_some()
            && (self.samples == 0 || self.columns.iter().any(Column::grows_with_samples))
            && columns.all(|(field, column)| {
                names.insert(&column.spec.name)
                    && column.is_sound(self.samples, self.streamed == Some(field), spool_len)
            })
    }
}
