//! Describing a field, and turning arrays into its stored bytes. Any thread may do that.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use crate::array::{Array, DType, Shape, checked_shape};
use crate::error::require;
use crate::format::values::{MAX_BLOCK_VALUES, Tally};
use crate::format::{ChannelSums, Grid, Layout, MAX_NAME_LEN, Role, Run};
use crate::{Error, Field, Result, kernels};

/// What is fixed about a field before any sample is written. The writer works out which dimensions vary.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FieldSpec {
    /// The name. `key` must be text and `split` a category.
    pub name: String,
    /// The element type.
    pub dtype: DType,
    /// The role.
    pub role: Role,
    /// The number of dimensions of a sample.
    pub ndim: usize,
    /// Plain, or [`Layout::TILED`] for images and masks.
    pub layout: Layout,
    /// The names of a category's ids or a mask's values. A category without any learns them from the samples.
    pub names: Vec<String>,
    /// The mask value that means "not labelled".
    pub ignore: Option<i64>,
}

/// All or part of one sample of one field, ready for [`Writer::append`](super::Writer::append).
#[derive(Clone, Debug)]
pub struct Piece<'a> {
    pub(super) kind: (DType, Role, Layout),
    pub(super) shape: Shape,
    /// The row at which a band of a still picture starts.
    pub(super) first_row: usize,
    pub(super) bytes: Cow<'a, [u8]>,
    /// An image's sums: band after band, channel after channel.
    pub(super) sums: Vec<ChannelSums>,
    /// A mask's tallies, unless it has too many values.
    pub(super) tallies: Option<Vec<Tally>>,
}

impl Piece<'_> {
    /// The dimensions.
    pub fn shape(&self) -> Shape {
        self.shape
    }

    /// The bytes that it will take in the file.
    pub fn stored_len(&self) -> usize {
        self.bytes.len()
    }
}

impl FieldSpec {
    /// A plain field without names or an ignore value.
    pub fn new(name: impl Into<String>, dtype: DType, role: Role, ndim: usize) -> Self {
        Self { name: name.into(), dtype, role, ndim, layout: Layout::Plain, names: Vec::new(), ignore: None }
    }

    /// A text field.
    pub fn text(name: impl Into<String>) -> Self {
        Self::new(name, DType::U8, Role::Text, 1)
    }

    /// A category with these names. With none, it has those that the samples bring, sorted.
    pub fn category(name: impl Into<String>, names: Vec<String>) -> Self {
        Self { names, ..Self::new(name, DType::I64, Role::Category, 0) }
    }

    /// The description of a field that is already in a store.
    pub fn of(field: &Field) -> Result<Self> {
        let layout = if field.layout() == Layout::Plain { Layout::Plain } else { Layout::TILED };
        let plain = Self::new(field.name(), field.dtype(), field.role(), field.shape().len());
        Ok(Self { layout, names: field.names()?.to_vec(), ignore: field.ignore()?, ..plain })
    }

    /// Fails if no field can be like this.
    pub fn check(&self) -> Result<()> {
        let Self { name, dtype, role, .. } = self;
        require!(
            (1..=MAX_NAME_LEN).contains(&name.len()),
            "a field's name must have 1 to {MAX_NAME_LEN} bytes"
        );
        role.check(name, *dtype, self.ndim).map_err(Error::Invalid)?;
        require!(
            self.layout == Layout::Plain || (self.layout == Layout::TILED && role.is_picture()),
            "field {name:?}: only images and masks can be tiled, in tiles of {} pixels",
            Layout::EDGE
        );
        if let Some(ignore) = self.ignore {
            require!(*role == Role::Mask, "field {name:?} is a {role}; only masks have an ignore value");
            require!(
                dtype.holds(ignore),
                "mask {name:?} is {dtype}, which cannot hold the ignore value {ignore}"
            );
        }
        require!(
            !self.learns_names() || *dtype == DType::I64,
            "category {name:?} needs names, or the dtype i64"
        );
        Ok(())
    }

    pub(super) fn learns_names(&self) -> bool {
        self.role == Role::Category && self.names.is_empty()
    }

    /// Encodes a whole sample, or a stretch of its first axis: some frames of a sequence, some rows of a tensor.
    pub fn encode(&self, array: Array) -> Result<Piece<'static>> {
        self.encode_band(array, 0)
    }

    /// Encodes one frame of a sequence, given without the time axis.
    pub fn encode_frame(&self, frame: Array) -> Result<Piece<'static>> {
        let dims = [&[1], &*frame.shape()].concat();
        self.encode(frame.reshape(&dims)?)
    }

    /// Encodes the rows of a still picture from `first_row` on, which must be a multiple of [`Layout::EDGE`].
    pub fn encode_band(&self, band: Array, first_row: usize) -> Result<Piece<'static>> {
        require!(
            band.dtype() == self.dtype,
            "field {:?} holds {}, not {}",
            self.name,
            self.dtype,
            band.dtype()
        );
        self.piece(band.shape(), band.into_bytes().into(), first_row)
    }

    /// Like [`FieldSpec::encode_band`] for borrowed C-order bytes, which a plain field does not copy.
    ///
    /// `first_row` is 0 for anything but the later bands of a still picture.
    pub fn encode_bytes<'a>(&self, dims: &[usize], bytes: &'a [u8], first_row: usize) -> Result<Piece<'a>> {
        self.piece(checked_shape(self.dtype, dims, bytes.len())?, bytes.into(), first_row)
    }

    fn piece<'a>(&self, shape: Shape, mut bytes: Cow<'a, [u8]>, first_row: usize) -> Result<Piece<'a>> {
        let Self { name, dtype, role, layout, .. } = self;
        role.check(name, *dtype, shape.len()).map_err(Error::Invalid)?;
        require!(
            shape.len() == self.ndim,
            "field {name:?} has {} dimensions, but this sample is {shape}",
            self.ndim
        );
        let still = role.is_picture() && !role.is_sequence(self.ndim);
        require!(
            first_row == 0 || (still && first_row.is_multiple_of(Layout::EDGE)),
            "field {name:?}: a band cannot start at row {first_row}"
        );
        require!(*role != Role::Text || str::from_utf8(&bytes).is_ok(), "field {name:?}: text must be UTF-8");
        require!(
            *dtype != DType::Bool || bytes.iter().fold(0, |seen, byte| seen | byte) <= 1,
            "field {name:?}: a bool must be 0 or 1"
        );

        let grid = role.grid(*dtype, &shape);
        let mut sums = Vec::new();
        if *role == Role::Image {
            kernels::band_sums(*dtype, grid, &bytes, |band| sums.extend(band));
        }
        if *layout != Layout::Plain {
            bytes = rearrange(*layout, grid, &bytes)?.into();
        }
        let tallies = (*role == Role::Mask).then(|| self.tally(grid, first_row, &bytes)).flatten();
        Ok(Piece { kind: (*dtype, *role, *layout), shape, first_row, bytes, sums, tallies })
    }

    fn tally(&self, grid: Grid, first_row: usize, stored: &[u8]) -> Option<Vec<Tally>> {
        let (mut tallies, mut counts) = (Vec::new(), Vec::new());
        for (block, run) in self.layout.band_blocks(grid, first_row) {
            if !kernels::tally(self.dtype, run.rows(&stored[run.span()]), MAX_BLOCK_VALUES, &mut counts) {
                return None;
            }
            tallies.extend(counts.iter().map(|&(value, count)| Tally { block, value, count }));
        }
        Some(tallies)
    }
}

/// C-order pixels in the order of `layout`.
fn rearrange(layout: Layout, grid: Grid, pixels: &[u8]) -> Result<Vec<u8>> {
    let len = layout.stored_len(grid).ok_or_else(|| Error::Invalid("the sample is too large".into()))?;
    let (mut stored, stride) = (vec![0; len], grid.width * grid.pixel_len);
    for (frame, pixels) in pixels.chunks((grid.height * stride).max(1)).enumerate() {
        for run in layout.runs(grid, frame, grid.rect()) {
            let from = &pixels[run.y * stride + run.x * grid.pixel_len..];
            kernels::assemble(&[(Run { stride, ..run }, from)], &mut stored[run.span()], run.stride);
        }
    }
    Ok(stored)
}
