//! Drawing pixels of chosen values from a mask, exactly uniformly.

use std::collections::BTreeMap;

use super::file::Fault;
use super::{Field, Stored};
use crate::error::require;
use crate::format::values::{self, Listed};
use crate::format::{Role, Run};
use crate::random::Random;
use crate::{Result, kernels};

/// A pixel of a sample. A still mask has only frame 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Point {
    /// The frame.
    pub frame: usize,
    /// The row.
    pub y: usize,
    /// The column.
    pub x: usize,
}

/// Which values of a mask count as foreground.
#[derive(Clone, Debug)]
pub(crate) enum Wanted {
    /// All but 0 and the ignore value.
    Labelled {
        ignore: Option<i64>,
    },
    Only(Vec<i64>),
}

impl Wanted {
    /// `values` if given; otherwise the labelled values, provided that it is clear which those are.
    pub fn new(mask: &Field, values: Option<&[i64]>, ignore: Option<i64>) -> Result<Self> {
        let name = mask.name();
        require!(mask.role() == Role::Mask, "field {name:?} is a {}, not a mask", mask.role());
        if let Some(values) = values {
            return Ok(Self::Only(values.to_vec()));
        }
        // `build --ignore none` says that every value is a label.
        let settled = ignore.is_some()
            || mask.store().attributes()?.options.get("ignore").is_some_and(|given| given == "none");
        let known = mask.values()?.filter(|_| !settled).unwrap_or_default();
        let labels: Vec<i64> = known.iter().map(|&(value, _)| value).filter(|&value| value != 0).collect();
        require!(
            labels.len() < 2 || labels.last() != Some(&255),
            "mask {name:?} holds 255 beside other labels, and the store does not say whether 255 is an object or \
             \"not labelled\"; pass Loader(ignore=255), name the foreground with values=, or build with --ignore"
        );
        Ok(Self::Labelled { ignore })
    }

    pub fn holds(&self, value: f64) -> bool {
        match self {
            Self::Labelled { ignore } => {
                value.abs() > 0.0 && ignore.is_none_or(|ignore| ignore as f64 != value)
            }
            Self::Only(values) => values.iter().any(|&wanted| wanted as f64 == value),
        }
    }
}

/// The wanted pixels of one sample, in classes that each know where theirs lie.
pub(crate) struct Candidates<'a> {
    stored: Stored<'a>,
    wanted: &'a Wanted,
    classes: Vec<Class>,
    /// The pixels in each class and all before it.
    reach: Vec<usize>,
}

enum Class {
    Indexed(Listed),
    /// For a sample without an index: a value, or all wanted ones, and the pixels before each block with any.
    Scanned(Option<f64>, Vec<(usize, usize)>),
}

impl<'a> Candidates<'a> {
    /// Finds the wanted pixels. Unless `by_value`, a sample without an index puts them all in one class.
    pub fn new(stored: Stored<'a>, wanted: &'a Wanted, by_value: bool) -> Result<Self> {
        let mut found = Self { stored, wanted, classes: Vec::new(), reach: Vec::new() };
        let stored = &found.stored;
        let directory = values::directory(stored.entry, stored.sample, |range| stored.file.read(range));
        let classes = match directory.map_err(|fault| stored.blame(fault))? {
            Some(directory) => (directory.into_iter().filter(|listed| wanted.holds(listed.value as f64)))
                .map(|listed| (listed.total, Class::Indexed(listed)))
                .collect(),
            None => found.scan(by_value)?,
        };
        for (total, class) in classes {
            found.reach.push(found.total().saturating_add(total));
            found.classes.push(class);
        }
        Ok(found)
    }

    fn blocks(&self) -> usize {
        let grid = self.stored.grid();
        self.stored.entry.layout.blocks_per_frame(grid) * grid.frames
    }

    /// A block's frame, place and bytes.
    fn block(&self, block: usize) -> Result<(usize, Run, &'a [u8])> {
        if block >= self.blocks() {
            return Err(self.stored.blame(values::malformed()));
        }
        let (frame, run) = self.stored.entry.layout.block(self.stored.grid(), block);
        Ok((frame, run, self.stored.read(run.span())?))
    }

    /// The wanted elements of a block, each with its row and column in it.
    fn wanted_in(&self, run: &Run, bytes: &'a [u8]) -> impl Iterator<Item = (f64, (usize, usize))> {
        let dtype = self.stored.entry.dtype;
        let row = move |(y, row): (usize, &'a [u8])| {
            row.chunks_exact(dtype.size())
                .enumerate()
                .map(move |(x, element)| (dtype.read_f64(element), (y, x)))
        };
        run.rows(bytes).enumerate().flat_map(row).filter(|(value, _)| self.wanted.holds(*value))
    }

    fn scan(&self, by_value: bool) -> Result<Vec<(usize, Class)>> {
        self.stored.all()?;
        let mut classes = BTreeMap::<Option<u64>, (usize, Vec<(usize, usize)>)>::new();
        for block in 0..self.blocks() {
            let (_, run, bytes) = self.block(block)?;
            for (value, _) in self.wanted_in(&run, bytes) {
                let (total, rows) = classes.entry(by_value.then_some(value.to_bits())).or_default();
                if rows.last().is_none_or(|row| row.1 != block) {
                    rows.push((*total, block));
                }
                *total += 1;
            }
        }
        Ok(classes
            .into_iter()
            .map(|(bits, (total, rows))| (total, Class::Scanned(bits.map(f64::from_bits), rows)))
            .collect())
    }

    /// How many pixels are wanted.
    pub fn total(&self) -> usize {
        self.reach.last().copied().unwrap_or(0)
    }

    /// One wanted pixel, or `None` if there is none. With `balance`, every class is as likely as any other.
    pub fn draw(&self, balance: bool, random: &mut Random) -> Result<Option<Point>> {
        if self.classes.is_empty() {
            return Ok(None);
        }
        let before = |class: usize| class.checked_sub(1).map_or(0, |last| self.reach[last]);
        let class = if balance {
            random.below(self.classes.len())
        } else {
            let pixel = random.below(self.total());
            self.reach.partition_point(|&reach| reach <= pixel)
        };
        let nth = random.below((self.reach[class] - before(class)).max(1));
        let stored = &self.stored;
        let (frame, run, found) = match &self.classes[class] {
            Class::Indexed(listed) => {
                let found = listed.find::<Fault>(nth, |range| stored.file.read(range));
                let (block, nth) = found.map_err(|fault| stored.blame(fault))?;
                let (frame, run, bytes) = self.block(block)?;
                (frame, run, kernels::find_nth(stored.entry.dtype, run.rows(bytes), listed.value, nth))
            }
            Class::Scanned(only, rows) => {
                let (before, block) = rows[rows.partition_point(|row| row.0 <= nth) - 1];
                let (frame, run, bytes) = self.block(block)?;
                let mut matching =
                    self.wanted_in(&run, bytes).filter(|(value, _)| only.is_none_or(|only| only == *value));
                (frame, run, matching.nth(nth - before).map(|(_, place)| place))
            }
        };
        let (row, column) = found.ok_or_else(|| stored.blame(values::malformed()))?;
        let width = stored.grid().width;
        Ok(Some(Point { frame, y: run.y + row + (run.x + column) / width, x: (run.x + column) % width }))
    }
}

impl Field {
    /// `count` pixels of a mask, drawn with replacement and exactly uniformly from those with one of `values`.
    ///
    /// Without `values`, any pixel that is neither 0 nor the ignore value will do. A draw reads one block
    /// of the mask. Fails if the sample has no such pixel.
    pub fn sample_points(
        &self,
        index: usize,
        count: usize,
        seed: u64,
        values: Option<&[i64]>,
    ) -> Result<Vec<Point>> {
        let wanted = Wanted::new(self, values, self.ignore()?)?;
        let candidates = Candidates::new(self.require(index)?, &wanted, false)?;
        require!(
            candidates.total() > 0 || count == 0,
            "mask {:?} of {} has no pixel to draw",
            self.name(),
            self.store().sample_name(index)
        );
        let mut random = Random::new(seed).derive(self.store().sample_number(index)? as u64);
        (0..count).filter_map(|_| candidates.draw(false, &mut random).transpose()).collect()
    }
}
