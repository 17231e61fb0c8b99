//! Figures over a whole field: an image's mean and standard deviation, a mask's values.

use std::collections::{BTreeMap, BTreeSet};

use super::{Field, Stored};
use crate::array::Rect;
use crate::error::require;
use crate::format::{ChannelSums, Grid, Layout, Role, SPLIT};
use crate::{Result, kernels};

impl Field {
    /// The mean and standard deviation of each channel of an image field, over the store's samples.
    ///
    /// Integers count as 0 to 1, as they do in `normalize`; elements that are not finite are left out.
    /// Whole splits use the recorded sums. Any other subset is read.
    pub fn mean_and_std(&self) -> Result<(Vec<f64>, Vec<f64>)> {
        let name = self.name();
        require!(
            self.role() == Role::Image,
            "field {name:?} is a {}; only images have a mean and std",
            self.role()
        );
        require!(matches!(self.shape(), [.., Some(_)]), "the samples of {name:?} differ in their channels");
        let sums = self.recorded_sums()?.map_or_else(|| self.scanned_sums(), Ok)?;
        require!(!sums.is_empty(), "field {name:?} has no pixels in this store");
        let white = self.dtype().white();
        let moments = sums.iter().map(|sums| {
            let mean = sums.sum / sums.count as f64;
            (mean / white, (sums.sum_of_squares / sums.count as f64 - mean * mean).max(0.0).sqrt() / white)
        });
        Ok(moments.unzip())
    }

    /// The names of the splits whose samples are exactly this subset, if there are such.
    fn whole_splits(&self) -> Result<Option<BTreeSet<String>>> {
        let store = self.store();
        let Some(split) = store.whole().try_field(SPLIT)? else { return Ok(None) };
        split.request_column();
        let mut chosen = vec![false; split.store().len()];
        let mut names = BTreeSet::new();
        for index in 0..store.len() {
            let sample = store.sample_number(index)?;
            if std::mem::replace(&mut chosen[sample], true) {
                return Ok(None);
            }
            names.insert(split.category(sample)?.unwrap_or(""));
        }
        for sample in (0..chosen.len()).filter(|&sample| !chosen[sample]) {
            if names.contains(split.category(sample)?.unwrap_or("")) {
                return Ok(None);
            }
        }
        Ok(Some(names.into_iter().map(str::to_owned).collect()))
    }

    fn recorded_sums(&self) -> Result<Option<Vec<ChannelSums>>> {
        let whole = self.store().is_whole();
        let Some(splits) = (if whole { Some(BTreeSet::new()) } else { self.whole_splits()? }) else {
            return Ok(None);
        };
        let mut totals = Vec::new();
        for (attributes, (_, entry)) in self.attributes_by_file().zip(self.entries()) {
            match attributes?.map(|field| &field.stats).filter(|stats| !stats.is_empty()) {
                Some(stats) => (stats.iter().filter(|(split, _)| whole || splits.contains(*split)))
                    .for_each(|(_, sums)| ChannelSums::add_all(&mut totals, sums)),
                None if entry.data.is_empty() => {}
                None => return Ok(None),
            }
        }
        Ok(Some(totals))
    }

    fn scanned_sums(&self) -> Result<Vec<ChannelSums>> {
        // A fixed number of parts, so that the rounding does not depend on the machine.
        const PARTS: usize = 64;
        let len = self.store().len();
        let parts = crate::threads::map(PARTS, crate::threads::available(), |part| {
            let (mut totals, mut scratch) = (Vec::new(), Vec::new());
            for index in len * part / PARTS..len * (part + 1) / PARTS {
                if let Some(stored) = self.locate(index)? {
                    self.request(&stored, &stored.grid().window());
                    add_sums(&stored, &mut totals, &mut scratch)?;
                }
            }
            Ok(totals)
        })?;
        let mut totals = Vec::new();
        parts.iter().for_each(|part| ChannelSums::add_all(&mut totals, part));
        Ok(totals)
    }

    /// A mask's values in the files, whatever the subset, each with its number of pixels.
    ///
    /// `None` for a mask of fractions or of very many values, and for other roles.
    pub fn values(&self) -> Result<Option<Vec<(i64, u64)>>> {
        let mut totals = BTreeMap::new();
        for attributes in self.attributes_by_file() {
            let Some(values) = attributes?.and_then(|field| field.values.as_ref()) else { return Ok(None) };
            for &(value, pixels) in values {
                let total: &mut u64 = totals.entry(value).or_default();
                *total = total.saturating_add(pixels);
            }
        }
        Ok(Some(totals.into_iter().collect()))
    }
}

fn add_sums(stored: &Stored<'_>, totals: &mut Vec<ChannelSums>, scratch: &mut Vec<u8>) -> Result<()> {
    let grid = stored.grid();
    for frame in (0..grid.frames).take_while(|_| !grid.is_empty()) {
        for y in (0..grid.height).step_by(Layout::EDGE) {
            let rect = Rect { y, x: 0, height: Layout::EDGE.min(grid.height - y), width: grid.width };
            let plane = stored.plane(frame, rect, scratch)?;
            // Only a picture narrower than one tile has gaps between its rows.
            let rows = if plane.stride == grid.width * grid.pixel_len { rect.height } else { 1 };
            for first in (0..rect.height).step_by(rows) {
                let bytes = &plane.bytes[first * plane.stride..][..rows * grid.width * grid.pixel_len];
                let band = Grid { frames: 1, height: rows, ..grid };
                kernels::band_sums(plane.dtype, band, bytes, |sums| ChannelSums::add_all(totals, sums));
            }
        }
    }
    Ok(())
}
