//! Pixel routines.

mod sums;
mod tally;

use fearless_simd::Level;
use half::slice::HalfFloatSliceExt;
pub(crate) use sums::band_sums;
pub(crate) use tally::*;

use crate::array::{DType, Element, with_element};

fn level() -> Level {
    Level::new()
}

#[inline(always)]
fn widen_f32(dtype: DType, bytes: &[u8], out: &mut [f32]) {
    match (dtype, bytemuck::try_cast_slice::<u8, half::f16>(bytes)) {
        (DType::F16, Ok(halves)) => halves.convert_to_f32_slice(out),
        _ => {
            with_element!(dtype, T => out.iter_mut().zip(T::read_all(bytes)).for_each(|(to, v)| *to = v.to_f64() as f32))
        }
    }
}

/// Copies `rows` rows of `len` bytes between buffers of any strides.
#[inline]
pub(crate) fn copy_rows(
    from: &[u8],
    from_stride: usize,
    to: &mut [u8],
    to_stride: usize,
    rows: usize,
    len: usize,
) {
    if from_stride == len && to_stride == len {
        return to[..rows * len].copy_from_slice(&from[..rows * len]);
    }
    for row in 0..rows {
        to[row * to_stride..][..len].copy_from_slice(&from[row * from_stride..][..len]);
    }
}
