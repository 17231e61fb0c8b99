//! Brings a decoded picture to its field's channels, size and element type.

use super::decode::{Purpose, convert_channels};
use super::options::Options;
use super::schema::ArrayField;
use super::sizing::axes;
use crate::array::{Element, with_element};
use crate::error::require;
use crate::{Array, DType, Result};

/// An array that holds one value.
pub(super) fn filled(dtype: DType, dims: &[usize], value: i64) -> Result<Array> {
    let element = with_element!(dtype, T => bytemuck::bytes_of(&T::from_i64(value)).to_vec());
    Array::new(dtype, dims, element.repeat(dims.iter().product()))
}

/// The picture as its field stores it. Only one that `is_whole` can be resized.
pub(super) fn conform(
    mut picture: Array,
    field: &ArrayField,
    options: &Options,
    is_whole: bool,
) -> Result<Array> {
    if field.purpose == Purpose::Tensor {
        return Ok(picture);
    }
    if field.purpose == Purpose::Image {
        picture = convert_channels(picture, field.channels)?;
    }
    let shape = picture.shape();
    let axes = axes(options, shape[0], shape[1]);
    let keeps_size =
        !is_whole || axes.iter().all(|axis| axis.source == axis.scaled && axis.source == axis.stored);
    require!(keeps_size && picture.dtype() == field.dtype, "resizing and converting are not wired yet");
    Ok(picture)
}
