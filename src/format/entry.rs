//! One entry of the field table, and the rows of a field's index.

use bytemuck::{Pod, Zeroable};

use super::{KEY, Layout, MAX_EMPTY_DIM, PAGE, Parsed, RawRegion, Region, Role, push_words, values, word};
use crate::array::{DType, MAX_DIMS, Shape};

/// Stands for a dimension that varies, and for the offset of an absent sample.
const NONE: usize = usize::MAX;
const MAX_EDGE: usize = 4096;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct RawEntry {
    dtype: [u8; 8],
    role: [u8; 8],
    layout: [u8; 8],
    encoding: [u8; 8],
    pub name_offset: u32,
    pub name_len: u32,
    ndim: u32,
    tile_edge: u32,
    row_len: u64,
    present: u64,
    dims: [u64; MAX_DIMS],
    data: RawRegion,
    index: RawRegion,
    value_table: RawRegion,
    value_data: RawRegion,
    reserved: [u8; 64],
}

/// A field of one file.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Entry {
    pub name: String,
    pub dtype: DType,
    pub role: Role,
    pub layout: Layout,
    pub dims: Vec<Option<usize>>,
    /// How many samples have the field.
    pub present: usize,
    pub row_len: usize,
    /// Every sample's shape and stored length, where there is no index.
    pub stride: Option<(Shape, usize)>,
    pub data: Region,
    pub index: Region,
    pub value_table: Region,
    pub value_data: Region,
}

/// Where one sample of a field lies in the file.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Row {
    pub bytes: Region,
    pub shape: Shape,
}

impl Row {
    /// The length of the index rows that this version writes.
    pub const fn len(ndim: usize) -> usize {
        8 * (2 + ndim)
    }

    /// Whether a sample without elements may have these dimensions.
    pub fn may_be_empty(dims: &[usize]) -> bool {
        dims.iter().all(|&dim| dim <= MAX_EMPTY_DIM)
    }

    /// Appends the index row of a sample, whose bytes count from the start of the field's data.
    pub fn push(row: Option<&Self>, ndim: usize, index: &mut Vec<u8>) {
        match row {
            Some(row) => {
                push_words(index, [row.bytes.start, row.bytes.len()].iter().chain(&*row.shape).copied())
            }
            None => push_words(index, std::iter::once(NONE).chain(std::iter::repeat_n(0, 1 + ndim))),
        }
    }
}

fn tag(text: &str) -> [u8; 8] {
    let mut tag = [0; 8];
    tag[..text.len()].copy_from_slice(text.as_bytes());
    tag
}

impl Entry {
    pub(super) fn to_raw(&self, name_offset: usize) -> RawEntry {
        let (layout, tile_edge) = match self.layout {
            Layout::Plain => ("plain", 0),
            Layout::Tiled { edge } => ("tiled", edge as u32),
        };
        RawEntry {
            dtype: tag(self.dtype.name()),
            role: tag(self.role.name()),
            layout: tag(layout),
            encoding: tag("raw"),
            name_offset: name_offset as u32,
            name_len: self.name.len() as u32,
            ndim: self.dims.len() as u32,
            tile_edge,
            row_len: self.row_len as u64,
            present: self.present as u64,
            dims: std::array::from_fn(|axis| self.dims.get(axis).map_or(0, |dim| dim.unwrap_or(NONE) as u64)),
            data: RawRegion::new(&self.data),
            index: RawRegion::new(&self.index),
            value_table: RawRegion::new(&self.value_table),
            value_data: RawRegion::new(&self.value_data),
            reserved: [0; 64],
        }
    }

    /// Validates an entry. The inner error names the part of it that only a later version knows.
    pub(super) fn parse(raw: &RawEntry, name: &str, samples: usize, body: &Region) -> Parsed<Parsed<Self>> {
        let unknown = |what: &str, tag: &[u8; 8]| {
            Ok(Err(format!("{what} {:?}", String::from_utf8_lossy(tag).trim_end_matches('\0'))))
        };
        let Some(dtype) = DType::ALL.into_iter().find(|dtype| tag(dtype.name()) == raw.dtype) else {
            return unknown("dtype", &raw.dtype);
        };
        let Some(role) = Role::ALL.into_iter().find(|role| tag(role.name()) == raw.role) else {
            return unknown("role", &raw.role);
        };
        if raw.encoding != tag("raw") {
            return unknown("encoding", &raw.encoding);
        }
        let layout = match raw.tile_edge as usize {
            _ if raw.layout == tag("plain") => Layout::Plain,
            _ if raw.layout != tag("tiled") => return unknown("layout", &raw.layout),
            edge @ 1..=MAX_EDGE if role.is_picture() => Layout::Tiled { edge },
            edge => return Err(format!("field {name:?} is a {role} with tiles of {edge} pixels")),
        };
        role.check(name, dtype, raw.ndim as usize)?;
        let dims =
            raw.dims[..raw.ndim as usize].iter().map(|&dim| Some(dim as usize).filter(|&dim| dim != NONE));
        let region = |raw: RawRegion, what, align| {
            raw.check(what, body, align).map_err(|problem| format!("field {name:?}: {problem}"))
        };
        let mut entry = Self {
            name: name.to_owned(),
            dtype,
            role,
            layout,
            dims: dims.collect(),
            present: raw.present as usize,
            row_len: raw.row_len as usize,
            stride: None,
            data: region(raw.data, "the data", PAGE)?,
            index: region(raw.index, "the index", 8)?,
            value_table: region(raw.value_table, "the value table", 8)?,
            value_data: region(raw.value_data, "the value index", 8)?,
        };
        entry.check_sizes(samples).map_err(|problem| format!("field {name:?}: {problem}"))?;
        Ok(Ok(entry))
    }

    /// Checks the regions' lengths against the number of samples, and works out the stride.
    pub fn check_sizes(&mut self, samples: usize) -> Parsed<()> {
        let holds = |region: &Region, row_len: usize| row_len.checked_mul(samples) == Some(region.len());
        if self.present > samples || (self.name == KEY && self.present != samples) {
            return Err(format!("{} of {samples} samples are said to have it", self.present));
        }
        if !self.value_table.is_empty() && !holds(&self.value_table, values::TABLE_ROW_LEN) {
            return Err(format!(
                "a value table of {} bytes does not fit {samples} samples",
                self.value_table.len()
            ));
        }
        let known: Shape = self.dims.iter().map(|dim| dim.unwrap_or(1)).collect();
        let len = self.stored_len(known).ok_or("the dimensions are too large")?;
        let (fixed, indexed) = (!self.dims.contains(&None), self.row_len != 0);
        if !holds(&self.index, self.row_len) || (indexed && self.row_len < Row::len(self.dims.len())) {
            return Err(format!("an index of {} bytes does not fit {samples} samples", self.index.len()));
        }
        if !(indexed || (fixed && self.present == samples)) {
            return Err("the samples differ, but there is no index".into());
        }
        // Readers size their buffers by the fixed dimensions, so those must be borne out by the data.
        let backed = match self.data.len() {
            0 => Row::may_be_empty(&known),
            data_len => (1..=data_len).contains(&len) && self.present > 0,
        };
        if !backed || (fixed && len.checked_mul(self.present) != Some(self.data.len())) {
            let (data_len, present) = (self.data.len(), self.present);
            return Err(format!("{data_len} bytes of data are not {present} samples of {known}"));
        }
        self.stride = (!indexed).then_some((known, len));
        Ok(())
    }

    #[inline]
    fn stored_len(&self, shape: Shape) -> Option<usize> {
        let len = shape.byte_len(self.dtype.size())?;
        if self.layout == Layout::Plain {
            Some(len)
        } else {
            self.layout.stored_len(self.role.grid(self.dtype, &shape))
        }
    }

    /// Finds a sample, or `None` if it lacks the field. `read` gives bytes of the file.
    #[inline]
    pub fn row<'a, E: From<String>>(
        &self,
        sample: usize,
        read: impl FnOnce(Region) -> Result<&'a [u8], E>,
    ) -> Result<Option<Row>, E> {
        if let Some((shape, len)) = self.stride {
            let start = self.data.start + sample * len;
            return Ok(Some(Row { bytes: start..start + len, shape }));
        }
        let start = self.index.start + sample * self.row_len;
        let row = read(start..start + Row::len(self.dims.len()))?;
        let (offset, len) = (word(row, 0), word(row, 1));
        if offset == NONE {
            return Ok(None);
        }
        let shape: Shape = (0..self.dims.len()).map(|axis| word(row, 2 + axis)).collect();
        let agrees =
            self.dims.iter().zip(&*shape).all(|(fixed, dim)| fixed.is_none_or(|fixed| fixed == *dim));
        let inside = offset.checked_add(len).is_some_and(|end| end <= self.data.len());
        let sized = self.stored_len(shape) == Some(len) && (len > 0 || Row::may_be_empty(&shape));
        if !(agrees && inside && sized && offset % self.dtype.size() == 0) {
            return Err(
                format!("its index row is malformed: {shape} in {len} bytes at offset {offset}").into()
            );
        }
        Ok(Some(Row { bytes: self.data.start + offset..self.data.start + offset + len, shape }))
    }
}
