//! Rows of any element type: widening, narrowing, and reordering their pixels and channels.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch};
use half::f16;

use super::lanes::{level, load_f16, to_f16};
use crate::array::{DType, Element, with_element};

/// Whether an f32 holds every value of this type.
pub(super) fn fits_f32(dtype: DType) -> bool {
    dtype.size() <= 2 || dtype == DType::F32
}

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

/// Elements as floats.
pub(super) fn widen(level: Level, dtype: DType, bytes: &[u8], out: &mut [f32]) {
    dispatch!(level, simd => match dtype {
        DType::Bool | DType::U8 => read_as::<u8, _>(bytes, out, f32::from),
        DType::U16 => read_as::<u16, _>(bytes, out, f32::from),
        DType::I16 => read_as::<i16, _>(bytes, out, f32::from),
        DType::BF16 => read_as(bytes, out, |bits: u16| f32::from_bits(u32::from(bits) << 16)),
        DType::F32 => read_as(bytes, out, |value: f32| value),
        DType::F16 => widen_f16(simd, bytes, out),
        _ => with_element!(dtype, T => read_as(bytes, out, |value: T| value.to_f64() as f32)),
    });
}

#[inline(always)]
fn widen_f16<S: Simd>(simd: S, bytes: &[u8], out: &mut [f32]) {
    let lanes = S::f32s::LEN;
    let Some(last) = out.len().checked_sub(lanes) else { return read_as(bytes, out, f16::to_f32) };
    for at in (0..last).step_by(lanes).chain([last]) {
        load_f16(simd, &bytes[2 * at..]).store_slice(&mut out[at..at + lanes]);
    }
}

/// The bits of the nearest bf16, ties to even. The NaNs of arithmetic stay NaN.
#[inline(always)]
fn bf16_bits(value: f32) -> u16 {
    let bits = value.to_bits();
    let rounded = bits.wrapping_add(0x7fff + (bits >> 16 & 1));
    (if value.is_nan() { bits | 0x40_0000 } else { rounded } >> 16) as u16
}

/// The nearest whole number within `0..=top`, ties to even, in the low bits. NaN gives 0.
#[inline(always)]
fn rounded_bits(value: f32, top: f32) -> u32 {
    // Adding 2^23 pushes the fraction out of the mantissa; unlike a cast, that vectorises.
    (if value > 0.0 { value.min(top) } else { 0.0 } + 8_388_608.0).to_bits()
}

/// Floats as the nearest elements; integers saturate.
pub(super) fn narrow(level: Level, values: &[f32], dtype: DType, out: &mut [u8]) {
    dispatch!(level, simd => match dtype {
        DType::U8 => write_as(values, out, |value| rounded_bits(value, 255.0) as u8),
        DType::U16 => write_as(values, out, |value| rounded_bits(value, 65535.0) as u16),
        DType::BF16 => write_as(values, out, bf16_bits),
        DType::F32 => write_as(values, out, |value| value),
        DType::F16 => narrow_f16(simd, values, out),
        _ => with_element!(dtype, T => write_as(values, out, |value| T::from_f64(value.into()))),
    });
}

#[inline(always)]
fn narrow_f16<S: Simd>(simd: S, values: &[f32], out: &mut [u8]) {
    let lanes = S::f32s::LEN;
    let Some(last) = values.len().checked_sub(lanes) else { return write_as(values, out, f16::from_f32) };
    for at in (0..last).step_by(lanes).chain([last]) {
        let halves = to_f16(simd, S::f32s::from_slice(simd, &values[at..at + lanes]));
        out[2 * at..][..2 * lanes].copy_from_slice(&halves[..2 * lanes]);
    }
}

/// Converts elements to another type without scaling them. `bool` is true for all but 0 and `ignore`.
pub(crate) fn cast(from: DType, bytes: &[u8], to: DType, out: &mut [u8], ignore: Option<i64>) {
    const STEP: usize = 512;
    let (level, ignore) = (level(), ignore.filter(|&ignore| from.holds(ignore)).unwrap_or(0));
    let steps = bytes.chunks(STEP * from.size()).zip(out.chunks_mut(STEP * to.size()));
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
        _ if !from.is_float() && !to.is_float() => steps.for_each(|(bytes, out)| {
            let values = &mut [0; STEP][..bytes.len() / from.size()];
            with_element!(from, T => read_as(bytes, values, T::to_i64));
            with_element!(to, T => write_as(values, out, T::from_i64));
        }),
        _ if fits_f32(from) => steps.for_each(|(bytes, out)| {
            let values = &mut [0.0; STEP][..bytes.len() / from.size()];
            widen(level, from, bytes, values);
            narrow(level, values, to, out);
        }),
        _ => steps.for_each(|(bytes, out)| map_f64(from, bytes, to, out, |_, value| value)),
    }
}

/// Converts elements through `change`, which gets each one's position and value. Exact but slow.
pub(super) fn map_f64(
    from: DType,
    bytes: &[u8],
    to: DType,
    out: &mut [u8],
    change: impl Fn(usize, f64) -> f64,
) {
    let mut values = vec![0.0; bytes.len() / from.size()];
    with_element!(from, T => read_as(bytes, &mut values, T::to_f64));
    values.iter_mut().enumerate().for_each(|(position, value)| *value = change(position, *value));
    with_element!(to, T => write_as(&values, out, T::from_f64));
}

/// How the pixels of a row are reordered.
#[derive(Clone, Copy)]
pub(super) struct Order {
    pub element_len: usize,
    pub channels: usize,
    /// Take only this channel.
    pub only: Option<usize>,
    pub flip: bool,
}

/// Copies a row of pixels to `out` in another order.
pub(super) fn reorder(level: Level, order: Order, row: &[u8], out: &mut [u8]) {
    dispatch!(level, _simd => match (order.element_len, order.channels) {
        (2, 1) => reorder_as::<u16>(Order { channels: 1, ..order }, row, out),
        (2, 3) => reorder_as::<u16>(Order { channels: 3, ..order }, row, out),
        (4, 1) => reorder_as::<u32>(Order { channels: 1, ..order }, row, out),
        (4, 3) => reorder_as::<u32>(Order { channels: 3, ..order }, row, out),
        (1, _) => reorder_as::<u8>(order, row, out),
        (2, _) => reorder_as::<u16>(order, row, out),
        (4, _) => reorder_as::<u32>(order, row, out),
        _ => reorder_as::<i64>(order, row, out),
    });
}

/// Inlined with a constant number of channels, this compiles to vector shuffles.
#[inline(always)]
fn reorder_as<T: Element>(Order { channels, only, flip, .. }: Order, row: &[u8], out: &mut [u8]) {
    let size = size_of::<T>();
    let pixels = row.chunks_exact(channels * size);
    let take = |channel: usize, (to, pixel): (&mut [u8], &[u8])| {
        to.copy_from_slice(bytemuck::bytes_of(&T::read(&pixel[channel * size..])));
    };
    match only.map(|channel| channel.min(channels - 1)) {
        Some(channel) if flip => {
            out.chunks_exact_mut(size).zip(pixels.rev()).for_each(|pair| take(channel, pair))
        }
        Some(channel) => out.chunks_exact_mut(size).zip(pixels).for_each(|pair| take(channel, pair)),
        None if flip => {
            for (to, pixel) in out.chunks_exact_mut(channels * size).zip(pixels.rev()) {
                (0..channels).for_each(|channel| take(channel, (&mut to[channel * size..][..size], pixel)));
            }
        }
        None => out.copy_from_slice(row),
    }
}
