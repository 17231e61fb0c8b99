//! Changing an image's channels as Pillow's `convert` does.

use crate::array::{Element, with_element};
use crate::error::require;
use crate::{Array, DType, Result};

/// Converts an array whose last axis is grey, grey and alpha, RGB or RGBA to 1, 2, 3 or 4 such channels.
///
/// Alpha is dropped without blending and added as opaque. Grey is the ITU-R 601 luma.
pub(crate) fn convert_channels(image: Array, channels: usize) -> Result<Array> {
    let mut shape = image.shape();
    let present = shape.last().copied().unwrap_or(0);
    if present == channels {
        return Ok(image);
    }
    require!(
        (1..=4).contains(&present) && (1..=4).contains(&channels),
        "an image of {present} channels cannot be converted to {channels}"
    );
    let mut bytes = vec![0; image.bytes().len() / present * channels];
    // Constant channel counts let the common cases be unrolled and vectorised.
    match (image.dtype(), present, channels) {
        (DType::U8, 1, 3) => convert::<u8>(image.bytes(), 1, &mut bytes, 3),
        (DType::U8, 3, 1) => convert::<u8>(image.bytes(), 3, &mut bytes, 1),
        (DType::U8, 4, 3) => convert::<u8>(image.bytes(), 4, &mut bytes, 3),
        (dtype, ..) => {
            with_element!(dtype, T => convert::<T>(image.bytes(), present, &mut bytes, channels))
        }
    }
    let last = shape.len() - 1;
    shape[last] = channels;
    Array::new(image.dtype(), &shape, bytes)
}

#[inline(always)]
fn convert<T: Element>(source: &[u8], present: usize, target: &mut [u8], wanted: usize) {
    let size = size_of::<T>();
    let opaque = T::from_f64(T::DTYPE.white());
    for (from, to) in source.chunks_exact(present * size).zip(target.chunks_exact_mut(wanted * size)) {
        let sample = |channel: usize| T::read(&from[channel * size..]);
        let alpha = if present.is_multiple_of(2) { sample(present - 1) } else { opaque };
        let pixel = match (present >= 3, wanted >= 3) {
            (true, true) => [sample(0), sample(1), sample(2), alpha],
            (true, false) => [luma([sample(0), sample(1), sample(2)]), alpha, alpha, alpha],
            (false, true) => [sample(0), sample(0), sample(0), alpha],
            (false, false) => [sample(0), alpha, alpha, alpha],
        };
        to.copy_from_slice(bytemuck::cast_slice(&pixel[..wanted]));
    }
}

#[inline(always)]
fn luma<T: Element>(rgb: [T; 3]) -> T {
    if T::DTYPE.is_float() || size_of::<T>() > 4 {
        let [red, green, blue] = rgb.map(T::to_f64);
        T::from_f64(0.299 * red + 0.587 * green + 0.114 * blue)
    } else {
        let [red, green, blue] = rgb.map(T::to_i64);
        T::from_i64((19595 * red + 38470 * green + 7471 * blue + 0x8000) >> 16)
    }
}
