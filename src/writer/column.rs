//! What the writer keeps about one field: its shapes, index, value index and statistics so far.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};

use super::streams::{Spool, Stream};
use super::{FieldSpec, Piece};
use crate::Result;
use crate::array::Shape;
use crate::error::require;
use crate::format::values::{Builder, TABLE_ROW_LEN, Tally};
use crate::format::{ChannelSums, FieldAttributes, MAX_EMPTY_DIM, Role, Row, push_words};

/// A mask with more values than this does not list them in its attributes.
const MAX_LISTED_VALUES: usize = 4096;

/// The part of the open sample that has been appended.
struct Open {
    shape: Shape,
    len: usize,
    sums: Vec<ChannelSums>,
    values: Option<Builder>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Column {
    pub spec: FieldSpec,
    /// The samples' bytes, unless this is the field that streams into the store.
    pub data: Stream,
    /// The stored bytes of the ended samples.
    pub len: usize,
    pub present: usize,
    pub dims: Vec<Option<usize>>,
    /// Started at the first sample that differs from those before it.
    pub index: Option<Stream>,
    pub value_table: Stream,
    pub value_data: Stream,
    /// The ids of a category's names; for learned names, in the order of their first use.
    pub ids: HashMap<String, usize>,
    pub names: Vec<String>,
    /// How many names the ended samples know.
    settled_names: usize,
    values: Option<BTreeMap<i64, u64>>,
    stats: BTreeMap<String, Vec<ChannelSums>>,
    #[serde(skip)]
    open: Option<Open>,
}

impl Column {
    pub fn new(spec: FieldSpec) -> Self {
        Self {
            data: Stream::default(),
            len: 0,
            present: 0,
            dims: vec![None; spec.ndim],
            index: None,
            value_table: Stream::default(),
            value_data: Stream::default(),
            ids: spec.names.iter().cloned().zip(0..).collect(),
            names: spec.names.clone(),
            settled_names: spec.names.len(),
            values: (spec.role == Role::Mask).then(BTreeMap::new),
            stats: BTreeMap::new(),
            open: None,
            spec,
        }
    }

    /// Whether every sample adds bytes to this field, so that those bear out the number of samples.
    pub fn grows_with_samples(&self) -> bool {
        self.len > 0 || self.index.is_some()
    }

    /// Whether a column that was loaded from a journal can have come from this many samples.
    pub fn is_sound(&self, samples: usize, streamed: bool, spool_len: usize) -> bool {
        let Self { spec, names, dims, .. } = self;
        let rows = |stream: &Stream, row_len| {
            samples.checked_mul(row_len).is_some_and(|len| stream.checked_len(spool_len) == Some(len))
        };
        let regular = || {
            self.present == samples
                && self.len.is_multiple_of(samples)
                && (samples == 0 || !dims.contains(&None))
        };
        (spec.check().is_ok() && dims.len() == spec.ndim && self.present <= samples)
            && self.data.checked_len(spool_len) == Some(if streamed { 0 } else { self.len })
            && self.index.as_ref().map_or_else(regular, |index| rows(index, Row::len(spec.ndim)))
            && rows(&self.value_table, if spec.role == Role::Mask { TABLE_ROW_LEN } else { 0 })
            && self.value_data.checked_len(spool_len).is_some()
            && (self.settled_names == names.len() && (spec.learns_names() || spec.names == *names))
            && (self.ids.len() <= names.len() && names.iter().all(|name| self.ids.contains_key(name)))
            && self.ids.iter().all(|(name, &id)| names.get(id) == Some(name))
    }

    pub fn is_open(&self) -> bool {
        self.open.is_some()
    }

    /// The id of a category's name, which is added if the field learns its names.
    pub fn id_of(&mut self, name: &str) -> Result<usize> {
        if let Some(&id) = self.ids.get(name) {
            return Ok(id);
        }
        require!(self.spec.learns_names(), "{name:?} is not among the names of field {:?}", self.spec.name);
        self.ids.insert(name.to_owned(), self.names.len());
        self.names.push(name.to_owned());
        Ok(self.names.len() - 1)
    }

    /// Takes note of a piece of the open sample, or fails without changing anything.
    pub fn accept(&mut self, piece: &Piece<'_>) -> Result<()> {
        let FieldSpec { name, dtype, role, layout, ndim, .. } = &self.spec;
        let shape = piece.shape;
        require!(
            piece.kind == (*dtype, *role, *layout) && shape.len() == *ndim,
            "the piece was encoded for another field than {name:?}"
        );
        if *role == Role::Category {
            let id = dtype.read_i64(&piece.bytes);
            require!((id as usize) < self.names.len(), "field {name:?} has no name for the id {id}");
        }
        if let Some(open) = &self.open {
            require!(*ndim > 0, "field {name:?} was given twice for one sample");
            require!(open.shape[1..] == shape[1..], "field {name:?}: {shape} cannot follow {}", open.shape);
        }
        let before = self.open.as_ref().map_or(0, |open| open.shape[0]);
        let mut joined = shape;
        if let Some(first) = joined.first_mut() {
            *first += before;
        }
        require!(
            !joined.contains(&0) || Row::may_be_empty(&joined),
            "field {name:?}: this sample is {joined}, but an empty one can have no dimension over {MAX_EMPTY_DIM}"
        );
        let still = role.is_picture() && !role.is_sequence(*ndim);
        require!(
            !still || piece.first_row == before,
            "field {name:?}: the next band must start at row {before}"
        );

        let open = self.open.get_or_insert_with(|| Open {
            shape,
            len: 0,
            sums: Vec::new(),
            values: Some(Builder::default()),
        });
        open.shape = joined;
        open.len += piece.bytes.len();
        for band in piece.sums.chunks(shape.last().map_or(1, |&channels| channels.max(1))) {
            ChannelSums::add_all(&mut open.sums, band);
        }
        let first_block = match &piece.tallies {
            Some(_) if !still => before * layout.blocks_per_frame(role.grid(*dtype, &shape)),
            _ => 0,
        };
        open.values.take_if(|values| {
            let add = |tally: &Tally| values.add(Tally { block: first_block + tally.block, ..*tally });
            !piece.tallies.as_ref().is_some_and(|tallies| tallies.iter().all(add))
        });
        Ok(())
    }

    /// Forgets the open sample, apart from its bytes in the store's body.
    pub fn roll_back(&mut self) {
        self.open = None;
        self.data.cut(self.len);
        for name in self.names.drain(self.settled_names..) {
            self.ids.remove(&name);
        }
    }

    /// Ends sample number `sample`, which lacks this field if nothing was appended.
    pub fn end_sample(&mut self, spool: &mut Spool, sample: usize, split: &str) -> Result<()> {
        let open = self.open.take();
        self.settled_names = self.names.len();
        let row = open.as_ref().map(|open| Row { bytes: self.len..self.len + open.len, shape: open.shape });
        self.index_row(spool, sample, row.as_ref())?;
        if self.spec.role == Role::Mask {
            self.index_values(spool, open.as_ref())?;
        }
        let Some(open) = open else { return Ok(()) };
        for (fixed, &dim) in self.dims.iter_mut().zip(&*open.shape) {
            *fixed = (self.present == 0 || *fixed == Some(dim)).then_some(dim);
        }
        (self.len, self.present) = (self.len + open.len, self.present + 1);
        if !open.sums.is_empty() {
            ChannelSums::add_all(self.stats.entry(split.to_owned()).or_default(), &open.sums);
        }
        Ok(())
    }

    fn index_row(&mut self, spool: &mut Spool, sample: usize, row: Option<&Row>) -> Result<()> {
        let like_the_rest =
            |row: &Row| sample == 0 || row.shape.iter().map(|&dim| Some(dim)).eq(self.dims.iter().copied());
        if self.index.is_none() && row.is_some_and(like_the_rest) {
            return Ok(());
        }
        let earlier = if self.index.is_none() { sample } else { 0 };
        let (index, mut bytes) = (self.index.get_or_insert_default(), Vec::new());
        let mut push = |row: Option<&Row>| {
            bytes.clear();
            Row::push(row, self.spec.ndim, &mut bytes);
            index.append(spool, &bytes)
        };
        for number in 0..earlier {
            let (len, shape) = (self.len / earlier, self.dims.iter().flatten().copied().collect());
            push(Some(&Row { bytes: number * len..(number + 1) * len, shape }))?;
        }
        push(row)
    }

    fn index_values(&mut self, spool: &mut Spool, open: Option<&Open>) -> Result<()> {
        let builder = open.and_then(|open| open.values.as_ref());
        if let (Some(values), Some(builder)) = (&mut self.values, builder) {
            for (value, pixels) in builder.totals() {
                let total = values.entry(value).or_default();
                *total = total.saturating_add(pixels as u64);
            }
        }
        self.values
            .take_if(|values| values.len() > MAX_LISTED_VALUES || (open.is_some() && builder.is_none()));
        let (bytes, mut place) = (builder.map(Builder::to_bytes).unwrap_or_default(), Vec::new());
        push_words(&mut place, [self.value_data.len(), bytes.len()]);
        self.value_table.append(spool, &place)?;
        self.value_data.append(spool, &bytes)
    }

    /// Sorts learned names, and returns the new id for each old one.
    pub fn sort_names(&mut self) -> Option<Vec<usize>> {
        self.spec.learns_names().then(|| {
            self.names.sort_unstable();
            let mut new_ids = vec![0; self.names.len()];
            self.names.iter().enumerate().for_each(|(new, name)| new_ids[self.ids[name]] = new);
            new_ids
        })
    }

    pub fn attributes(&self) -> FieldAttributes {
        FieldAttributes {
            names: self.names.clone(),
            ignore: self.spec.ignore,
            values: self
                .values
                .as_ref()
                .map(|values| values.iter().map(|(&value, &total)| (value, total)).collect()),
            stats: self.stats.clone(),
        }
    }
}
