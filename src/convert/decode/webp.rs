//! WebP, still or animated.

use std::io::BufRead;

use image_webp::WebPDecoder;

use super::raster::{Colour, zeroed};
use super::{Codec, Count, Decoded, Input, Opened, Orientation, Raster, TRUNCATED};
use crate::DType;

/// The most pixels that the format allows a frame. Only an animation's canvas can claim more.
const MAX_PIXELS: usize = 16384 * 16384;

struct WebP {
    decoder: WebPDecoder<Input>,
    len: usize,
    frames_left: usize,
}

pub(super) fn open(mut input: Input) -> Decoded<Opened> {
    let stated_len = input.fill_buf()?.get(4..8).ok_or(TRUNCATED)?.try_into().map(u32::from_le_bytes)?;
    if u64::from(stated_len) + 8 > input.len() {
        return Err(TRUNCATED.into());
    }
    let mut decoder = WebPDecoder::new(input)?;
    decoder.set_memory_limit(stated_len as usize);
    let (width, height) = decoder.dimensions();
    let channels = if decoder.has_alpha() { 4 } else { 3 };
    let raster = Raster::new(height as usize, width as usize, channels, DType::U8, Colour::Direct)?
        .at_most(MAX_PIXELS)?;
    let orientation =
        Orientation::from_metadata(decoder.exif_metadata()?.as_deref(), decoder.xmp_metadata()?.as_deref());
    let frames = if decoder.is_animated() { decoder.num_frames() as usize } else { 1 };
    let seconds = if decoder.is_animated() { decoder.loop_duration() as f64 / 1000.0 } else { 0.0 };
    let (count, frame_rate) = Count::of_animation(frames, seconds);
    let webp = WebP { decoder, len: raster.len(), frames_left: frames };
    Ok(Opened { orientation, count, frame_rate, ..Opened::still(webp, raster) })
}

impl Codec for WebP {
    fn picture(&mut self) -> Decoded<Option<Vec<u8>>> {
        let Some(frames_left) = self.frames_left.checked_sub(1) else {
            return Ok(None);
        };
        self.frames_left = frames_left;
        let mut samples = zeroed(self.len)?;
        if self.decoder.is_animated() {
            self.decoder.read_frame(&mut samples)?;
        } else {
            self.decoder.read_image(&mut samples)?;
        }
        Ok(Some(samples))
    }
}
