//! Per-channel sums of an image, from which mean and standard deviation follow.

use fearless_simd::dispatch;

use super::level;
use super::scale::{Scaling, fits_f32};
use crate::array::{DType, Element, with_element};
use crate::format::{ChannelSums, Grid, Layout};

/// Elements summed side by side. The count is fixed, so that floats round alike on every machine.
const LANES: usize = 192;
/// Squares of bytes that a u32 can take.
const BYTE_STEPS: usize = 1 << 16;

/// Calls `each` with the sums of every band of [`Layout::EDGE`] rows of C-order pixels.
///
/// Adding those in order gives the same totals however the image was cut into bands.
pub(crate) fn band_sums(dtype: DType, grid: Grid, bytes: &[u8], mut each: impl FnMut(&[ChannelSums])) {
    if grid.is_empty() {
        return;
    }
    let (row_len, channels) = (grid.width * grid.pixel_len, grid.pixel_len / dtype.size());
    let lanes = LANES.next_multiple_of(channels);
    let mut sums = vec![ChannelSums::default(); channels];
    for band in bytes.chunks(grid.height * row_len).flat_map(|frame| frame.chunks(Layout::EDGE * row_len)) {
        sums.fill(ChannelSums::default());
        dispatch!(level(), _simd => match dtype {
            DType::U8 => band.chunks(lanes * BYTE_STEPS).for_each(#[inline(always)] |part| add_bytes(part, lanes, &mut sums)),
            _ => add_numbers(dtype, band, lanes, &mut sums),
        });
        each(&sums);
    }
}

#[inline(always)]
fn add_bytes(bytes: &[u8], lanes: usize, sums: &mut [ChannelSums]) {
    let mut totals = vec![0u32; 2 * lanes];
    let (plain, squared) = totals.split_at_mut(lanes);
    for step in bytes.chunks(lanes) {
        for ((plain, squared), &byte) in plain.iter_mut().zip(squared.iter_mut()).zip(step) {
            *plain = plain.wrapping_add(u32::from(byte));
            *squared = squared.wrapping_add(u32::from(u16::from(byte) * u16::from(byte)));
        }
    }
    let channels = sums.len();
    for (channel, sums) in sums.iter_mut().enumerate() {
        let total = |lanes: &[u32]| {
            lanes[channel..].iter().step_by(channels).map(|&v| u64::from(v)).sum::<u64>() as f64
        };
        *sums += ChannelSums {
            count: (bytes.len() / channels) as u64,
            sum: total(plain),
            sum_of_squares: total(squared),
        };
    }
}

#[inline(always)]
fn add_numbers(dtype: DType, bytes: &[u8], lanes: usize, sums: &mut [ChannelSums]) {
    let (mut count, mut plain, mut squared) = (vec![0u64; lanes], vec![0f64; lanes], vec![0f64; lanes]);
    let (mut singles, mut doubles) = (vec![0f32; lanes], vec![0f64; lanes]);
    for step in bytes.chunks(lanes * dtype.size()) {
        let len = step.len() / dtype.size();
        if fits_f32(dtype) {
            Scaling::plain(dtype, DType::F32).run(
                level(),
                step,
                bytemuck::cast_slice_mut(&mut singles[..len]),
            );
            doubles.iter_mut().zip(&singles).for_each(|(double, &single)| *double = single.into());
        } else {
            with_element!(dtype, T => doubles.iter_mut().zip(T::read_all(step)).for_each(|(to, v)| *to = v.to_f64()));
        }
        for (((count, plain), squared), &value) in
            count.iter_mut().zip(&mut plain).zip(&mut squared).zip(&doubles[..len])
        {
            let finite = if value.is_finite() { value } else { 0.0 };
            *count += u64::from(value.is_finite());
            *plain += finite;
            *squared += finite * finite;
        }
    }
    for lane in 0..lanes {
        sums[lane % sums.len()] +=
            ChannelSums { count: count[lane], sum: plain[lane], sum_of_squares: squared[lane] };
    }
}
