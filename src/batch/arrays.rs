//! The array fields of a batch: what shape each item has, and how it is written into its padded slot.

use std::sync::Arc;

use super::columns::check_cast;
use super::{Axes, BatchOptions, Cut, Cuts, Draw, Workbench};
use crate::array::{DType, Frames, Geometry, Plane, Shape, Window};
use crate::error::require;
use crate::format::{Layout, PAGE, Role};
use crate::kernels::{self, Canvas, Recipe};
use crate::store::Stored;
use crate::{Error, Field, Result};

pub(super) struct ArrayField {
    pub name: Arc<str>,
    pub field: Field,
    recipe: Recipe,
    axes: Axes,
    /// The names of the columns with the true length and shape, if items can be padded.
    pub padding: Option<[Arc<str>; 2]>,
    /// Every item's shape, if all are whole samples of one size.
    pub uniform: Option<Shape>,
}

/// Bytes from one frame, row and channel plane of an item to the next.
#[derive(Clone, Copy)]
struct Strides {
    frame: usize,
    row: usize,
    plane: Option<usize>,
}

impl Strides {
    fn canvas(self, item: &mut [u8], frame: usize, is_large: bool) -> Canvas<'_> {
        Canvas {
            bytes: &mut item[frame * self.frame..],
            row_stride: self.row,
            plane_stride: self.plane,
            is_large,
        }
    }
}

/// What one item takes of one field.
pub(super) struct Part {
    frames: Frames,
    geometry: Geometry,
}

impl Part {
    pub fn window(&self) -> Window {
        Window { frames: self.frames, rect: self.geometry.needs() }
    }
}

impl ArrayField {
    pub fn new(field: Field, options: &BatchOptions, cuts: Cuts) -> Result<Self> {
        let (name, stored, role, dims) = (field.name(), field.dtype(), field.role(), field.shape());
        let is_image = role == Role::Image;
        let (dtype, normalize) =
            (options.dtype.get(name, is_image).copied(), options.normalize.get(name, is_image));
        let named = |error| Error::Invalid(format!("field {name:?}: {error}"));
        let recipe = if is_image {
            let default = if normalize.is_some() && !stored.is_float() { DType::F32 } else { stored };
            let recipe = Recipe::image(stored, dtype.unwrap_or(default), normalize).map_err(named)?;
            dims[dims.len() - 1].map_or(Ok(()), |channels| recipe.check_channels(channels)).map_err(named)?;
            recipe
        } else {
            let ignore = if role == Role::Mask { options.ignore.or(field.ignore()?) } else { None };
            check_cast(&field, stored, dtype.unwrap_or(stored))?;
            Recipe::mask(stored, dtype.unwrap_or(stored), ignore).map_err(named)?
        };

        let cut = role.is_picture() && (cuts.resizes_or_crops || (cuts.clips && field.is_sequence()));
        let time = usize::from(field.is_sequence());
        let varies = |axis: usize| match axis.checked_sub(time) {
            // Whole sequences report their length even where a store happens to have only one.
            None => !cuts.clips,
            Some(side @ (0 | 1)) if role.is_picture() && cuts.resizes_or_crops => cuts.may_pad[side],
            Some(_) => dims[axis].is_none(),
        };
        Ok(Self {
            name: name.into(),
            recipe,
            axes: options.axes.filter(|_| is_image).unwrap_or(Axes::Thwc),
            padding: (0..dims.len())
                .any(varies)
                .then(|| ["length", "shape"].map(|what| format!("{name}_{what}").into())),
            uniform: dims.iter().copied().collect::<Option<Shape>>().filter(|_| !cut),
            field,
        })
    }

    pub fn dtype(&self) -> DType {
        self.recipe.dtype()
    }

    #[inline]
    pub fn part(&self, stored: &Stored<'_>, cut: Option<&Cut>) -> Part {
        let (whole, cut) = (stored.grid().window(), cut.filter(|_| self.field.role().is_picture()));
        let [hflip, vflip] = cut.and_then(|cut| cut.flip).unwrap_or_default();
        let geometry =
            cut.and_then(|cut| cut.geometry).map_or_else(|| Geometry::new(whole.rect), |drawn| drawn.0);
        let frames =
            cut.and_then(|cut| cut.frames).filter(|_| self.field.is_sequence()).unwrap_or(whole.frames);
        Part { frames, geometry: Geometry { hflip, vflip, ..geometry } }
    }

    /// An item's true shape, and its shape with the padding that its own crop asks for; both in stored order.
    pub fn shapes(&self, stored: &Stored<'_>, part: &Part) -> [Shape; 2] {
        let Geometry { keep, canvas, .. } = part.geometry;
        let padded = crate::array::Rect::whole(canvas.0, canvas.1);
        [keep, padded].map(|rect| stored.window_shape(&Window { frames: part.frames, rect }))
    }

    /// The dimensions of a batch whose items are padded to `slot`, in the order of the axes asked for.
    pub fn batch_shape(&self, items: usize, slot: &[usize]) -> Vec<usize> {
        let mut shape = [&[items], slot].concat();
        if self.axes.is_planar() {
            let first = if self.axes == Axes::Cthw { 1 } else { shape.len() - 3 };
            shape[first..].rotate_right(1);
        }
        shape
    }

    /// Whether items are whole samples of one size, so that [`ArrayField::fill_whole`] serves.
    pub fn takes_whole_samples(&self) -> bool {
        self.uniform.is_some() && self.field.layout() == Layout::Plain
    }

    /// Writes items to `out` from their samples' bytes, with little work for each: they may be tiny.
    pub fn fill_whole(
        &self,
        sources: &[&[u8]],
        draws: &[Draw],
        slot: &Shape,
        out: &mut [u8],
        bench: &mut Workbench,
    ) -> Result<()> {
        let (role, stored, item_len) =
            (self.field.role(), self.field.dtype(), out.len() / draws.len().max(1));
        let flip = |draw: &Draw| {
            draw.cut.as_ref().and_then(|cut| cut.flip).filter(|_| role.is_picture()).unwrap_or_default()
        };
        let (grid, strides) = (role.grid(stored, slot), self.strides(slot));
        if item_len == 0
            || (self.recipe.keeps_values()
                && strides.plane.is_none()
                && draws.iter().all(|draw| flip(draw) == [false; 2]))
        {
            kernels::gather(sources, out, bench.is_large);
            return Ok(());
        }
        let picture = Plane::packed(&[], stored, grid.height, grid.width, grid.pixel_len / stored.size());
        for (item, (draw, out)) in draws.iter().zip(out.chunks_exact_mut(item_len)).enumerate() {
            if let Some(later) = sources.get(item + 2) {
                kernels::prefetch_all(&later[..later.len().min(PAGE)], 0);
            }
            let [hflip, vflip] = flip(draw);
            let geometry = Geometry { hflip, vflip, ..Geometry::new(grid.rect()) };
            for frame in 0..grid.frames {
                let plane =
                    Plane { bytes: &sources[item][frame * grid.height * picture.stride..], ..picture };
                self.recipe.paint(
                    &plane,
                    &geometry,
                    strides.canvas(out, frame, bench.is_large),
                    &mut bench.scratch,
                )?;
            }
        }
        Ok(())
    }

    fn strides(&self, slot: &Shape) -> Strides {
        let (grid, size) = (self.field.role().grid(self.dtype(), slot), self.dtype().size());
        let (plane, frame) = (grid.height * grid.width * size, grid.height * grid.width * grid.pixel_len);
        match self.axes {
            _ if !self.axes.is_planar() || grid.pixel_len == size => {
                Strides { frame, row: grid.width * grid.pixel_len, plane: None }
            }
            Axes::Cthw => Strides { frame: plane, row: grid.width * size, plane: Some(grid.frames * plane) },
            _ => Strides { frame, row: grid.width * size, plane: Some(plane) },
        }
    }

    /// Writes every byte of `out`, which is one item of the shape `slot`.
    pub fn fill(
        &self,
        stored: &Stored<'_>,
        cut: Option<&Cut>,
        slot: &Shape,
        out: &mut [u8],
        bench: &mut Workbench,
    ) -> Result<()> {
        if out.is_empty() {
            return Ok(());
        } else if self.field.role().is_picture() {
            return self.fill_pictures(stored, &self.part(stored, cut), slot, out, bench);
        }
        let (bytes, dtype) = (stored.all()?, self.field.dtype());
        if stored.shape[1..] != slot[1..] {
            out.fill(0);
            copy_padded(bytes, &stored.shape, out, slot, &|from, to| {
                kernels::cast(dtype, from, self.dtype(), to, None)
            });
        } else {
            let (filled, rest) = out.split_at_mut(bytes.len() / dtype.size() * self.dtype().size());
            kernels::cast(dtype, bytes, self.dtype(), filled, None);
            rest.fill(0);
        }
        Ok(())
    }

    fn fill_pictures(
        &self,
        stored: &Stored<'_>,
        part: &Part,
        slot: &Shape,
        out: &mut [u8],
        bench: &mut Workbench,
    ) -> Result<()> {
        let (grid, size) = (self.field.role().grid(self.dtype(), slot), self.dtype().size());
        let channels = grid.pixel_len / size;
        require!(
            stored.grid().pixel_len == channels * self.field.dtype().size(),
            "field {:?} of {} is {}, but other samples of its batch have {channels} channels",
            self.name,
            stored.file.sample_name(stored.sample),
            stored.shape
        );
        let strides = self.strides(slot);
        let (geometry, window) = (part.geometry.pad((grid.height, grid.width), (0, 0)), part.window());
        let (rect, Geometry { hflip, vflip, canvas: whole, .. }) = (window.rect, geometry);
        let copies =
            self.recipe.keeps_values() && strides.plane.is_none() && !(hflip || vflip || geometry.resizes());

        let mut written = 0;
        if copies
            && (rect.height, rect.width) == whole
            && let Some(bytes) = stored.contiguous(&window)?
        {
            kernels::gather(&[bytes], out, bench.is_large);
            written = window.frames.len();
        }
        for (position, frame) in window.frames.iter().enumerate().skip(written) {
            let mut canvas = strides.canvas(out, position, bench.is_large);
            if copies {
                // Straight from the tiles or rows, without gathering them first.
                stored.copy(frame, rect, canvas.bytes, strides.row)?;
                self.recipe.pad_around(&mut canvas, channels, whole, (0, 0), (rect.height, rect.width));
            } else {
                let plane = stored.plane(frame, rect, &mut bench.gathered)?;
                self.recipe.paint(&plane, &geometry, canvas, &mut bench.scratch)?;
            }
        }
        let stretch = if self.axes == Axes::Cthw { grid.frames * strides.frame } else { out.len() };
        out.chunks_mut(stretch)
            .for_each(|frames| self.recipe.pad(&mut frames[window.frames.len() * strides.frame..]));
        Ok(())
    }
}

/// Copies an array of `dims` into the start of each axis of one of `slot`, a last axis at a time.
fn copy_padded(
    bytes: &[u8],
    dims: &[usize],
    out: &mut [u8],
    slot: &[usize],
    copy: &impl Fn(&[u8], &mut [u8]),
) {
    if bytes.is_empty() {
        return;
    }
    let out_step = out.len() / slot[0];
    if dims.len() == 1 {
        return copy(bytes, &mut out[..dims[0] * out_step]);
    }
    for (bytes, out) in bytes.chunks(bytes.len() / dims[0]).zip(out.chunks_mut(out_step)) {
        copy_padded(bytes, &dims[1..], out, &slot[1..], copy);
    }
}
