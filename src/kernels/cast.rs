//! Runs of elements from any type to any other.

use fearless_simd::dispatch;

use super::lanes::level;
use super::scale::{Scaling, fits_f32};
use crate::array::{DType, Element, with_element};

/// The elements that are held in a wider type at a time.
const STEP: usize = 512;

#[inline(always)]
fn read_as<T: Element, U>(bytes: &[u8], out: &mut [U], convert: impl Fn(T) -> U) {
    out.iter_mut().zip(T::read_all(bytes)).for_each(|(to, value)| *to = convert(value));
}

#[inline(always)]
fn write_as<T: Copy, U: Element>(values: &[T], out: &mut [u8], convert: impl Fn(T) -> U) {
    for (to, &value) in out.chunks_exact_mut(size_of::<U>()).zip(values) {
        to.copy_from_slice(bytemuck::bytes_of(&convert(value)));
    }
}

/// Converts elements to another type without scaling them. `bool` is true for all but 0 and `ignore`.
pub(crate) fn cast(from: DType, bytes: &[u8], to: DType, out: &mut [u8], ignore: Option<i64>) {
    let (level, ignore) = (level(), ignore.filter(|&ignore| from.holds(ignore)).unwrap_or(0));
    match (from, to) {
        (DType::U8 | DType::Bool, DType::Bool | DType::I32 | DType::I64) => {
            dispatch!(level, _simd => match to {
                DType::Bool => write_as(bytes, out, |value| u8::from(value != 0 && value != ignore as u8)),
                DType::I32 => write_as(bytes, out, i32::from),
                _ => write_as(bytes, out, i64::from),
            })
        }
        (_, DType::Bool) => {
            with_element!(from, T => read_as(bytes, out, |value: T| u8::from(![0.0, ignore as f64].contains(&value.to_f64()))));
        }
        _ if from == to => out.copy_from_slice(bytes),
        _ if !from.is_float() && !to.is_float() => {
            for (bytes, out) in bytes.chunks(STEP * from.size()).zip(out.chunks_mut(STEP * to.size())) {
                let values = &mut [0; STEP][..bytes.len() / from.size()];
                with_element!(from, T => read_as(bytes, values, T::to_i64));
                with_element!(to, T => write_as(values, out, T::from_i64));
            }
        }
        _ if fits_f32(from) && fits_f32(to) => Scaling::plain(from, to).run(level, bytes, out),
        _ => scale_in_f64(from, bytes, to, out, &[]),
    }
}

/// Converts elements whose channels take turns, each with its scale and shift if there are any. Exact but slow.
pub(super) fn scale_in_f64(from: DType, bytes: &[u8], to: DType, out: &mut [u8], affine: &[(f64, f64)]) {
    let mut affine = affine.iter().cycle();
    for (bytes, out) in bytes.chunks(STEP * from.size()).zip(out.chunks_mut(STEP * to.size())) {
        let values = &mut [0.0; STEP][..bytes.len() / from.size()];
        with_element!(from, T => read_as(bytes, values, T::to_f64));
        values
            .iter_mut()
            .zip(&mut affine)
            .for_each(|(value, (scale, shift))| *value = *value * scale + shift);
        with_element!(to, T => write_as(values, out, T::from_f64));
    }
}
