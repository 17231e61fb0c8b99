//! Brings a decoded picture to its field's channels, size and element type.

use std::cell::RefCell;

use super::decode::{Purpose, convert_channels};
use super::options::Options;
use super::schema::{ArrayField, holds_all};
use super::sizing::{geometry, is_identity};
use crate::array::{Element, Geometry, Rect, with_element};
use crate::error::require;
use crate::kernels::{Recipe, Scratch};
use crate::{Array, DType, Result};

thread_local! {
    static SCRATCH: RefCell<Scratch> = RefCell::default();
}

/// A mask's frame that is all "not labelled", for an image of this shape.
pub(super) fn unlabelled(field: &ArrayField, options: &Options, image: &[usize]) -> Result<Array> {
    let (height, width) = geometry(options, image).canvas;
    let mut bytes = vec![0; height * width * field.dtype.size()];
    Recipe::mask(field.dtype, field.dtype, field.ignore)?.pad(&mut bytes);
    Array::new(field.dtype, &[height, width], bytes)
}

/// The picture as its field stores it. Only one that `is_whole` is resized.
pub(super) fn conform(
    mut picture: Array,
    field: &ArrayField,
    options: &Options,
    is_whole: bool,
) -> Result<Array> {
    let (name, from, to) = (&field.name, picture.dtype(), field.dtype);
    // Most videos, and any file that has changed since, are first seen here.
    let recipe = match field.purpose {
        Purpose::Tensor => return Ok(picture),
        Purpose::Mask => {
            require!(holds_all(to, from), "it is {from}, but the other files of {name} are {to}");
            Recipe::mask(from, to, field.ignore)?
        }
        Purpose::Image => {
            require!(
                from == to || options.dtype.is_some(),
                "it is {from}, but the other files of {name} are {to}; pass --dtype to choose one"
            );
            require_in_range(&picture, to)?;
            picture = convert_channels(picture, field.channels)?;
            Recipe::image(from, to, None)?
        }
    };
    let shape = picture.shape();
    let geometry =
        if is_whole { geometry(options, &shape) } else { Geometry::new(Rect::whole(shape[0], shape[1])) };
    if recipe.keeps_values() && is_identity(&geometry) {
        return Ok(picture);
    }
    SCRATCH.with_borrow_mut(|scratch| recipe.apply(&picture.plane()?, &geometry, scratch))
}

/// Fails if converting an image would clip a value.
fn require_in_range(image: &Array, to: DType) -> Result<()> {
    let from = image.dtype();
    let is_safe = if to.is_float() { !from.is_float() || holds_all(to, from) } else { !from.holds(-1) };
    if from == to || is_safe {
        return Ok(());
    }
    let (limit, slack) =
        (if to == DType::F16 { half::f16::MAX.into() } else { f64::from(f32::MAX) }, 0.5 / to.white());
    let fits = |value: f64| match to.is_float() {
        true => !value.is_finite() || value.abs() <= limit,
        false => (-slack..=1.0 + slack).contains(&(value / from.white())),
    };
    let stray =
        with_element!(from, T => T::read_all(image.bytes()).map(T::to_f64).find(|&value| !fits(value)));
    let range = if to.is_float() {
        String::new()
    } else {
        format!(" (it takes 0 to {} as black to white)", from.white())
    };
    require!(
        stray.is_none(),
        "it holds the value {}, which --dtype {to} cannot{range}; leave --dtype out, or choose a wider one",
        stray.unwrap_or_default()
    );
    Ok(())
}
