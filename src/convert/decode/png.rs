//! PNG, whole or in bands.

use std::path::Path;

use png::{ColorType, DecodeOptions, Decoder, DecodingError, Reader};

use super::raster::{Colour, DEFLATE_RATIO, swap_bytes, unpack_bits, zeroed};
use super::{Codec, Decoded, Extras, Input, Opened, Orientation, Problem, Purpose, Raster, video};
use crate::DType;

struct Png {
    reader: Reader<Input>,
    raster: Raster,
    rows_given: usize,
}

fn problem(error: DecodingError) -> Problem {
    match error {
        DecodingError::IoError(error) => error.into(),
        _ => format!("the PNG is damaged: {error}").into(),
    }
}

pub(super) fn open(path: &Path, input: Input, purpose: Purpose) -> Decoded<Opened> {
    let (file_len, mut options) = (input.len(), DecodeOptions::default());
    options.set_ignore_iccp_chunk(true);
    let mut decoder = Decoder::new_with_options(input, options);

    // The size is checked before the decoder takes memory for a row.
    let header = decoder.read_header_info().map_err(problem)?;
    let (channels, bits) = (header.color_type.samples(), header.bit_depth as u8);
    let dtype = if bits == 16 { DType::U16 } else { DType::U8 };
    let (height, width) = (header.height as usize, header.width as usize);
    let density = DEFLATE_RATIO * 8.0 / header.bits_per_pixel() as f64;
    Raster::new(height, width, channels, dtype, Colour::Direct)?.fitting(file_len, density)?;

    let reader = decoder.read_info().map_err(problem)?;
    let info = reader.info();
    if info.animation_control.is_some_and(|animation| animation.num_frames > 1) {
        return open_animation(path, info, purpose);
    }
    let colour = match info.color_type {
        ColorType::Indexed => {
            let palette = info.palette.as_deref().ok_or("the PNG is damaged: it has no palette")?;
            Colour::palette(palette, info.trns.as_deref().unwrap_or_default())
        }
        _ if bits < 8 => Colour::Shallow { bits },
        _ => Colour::Direct,
    };
    let xmp = info.utf8_text.iter().find(|text| text.keyword == "XML:com.adobe.xmp");
    let xmp = xmp.and_then(|text| text.get_text().ok());
    let orientation =
        Orientation::from_metadata(info.exif_metadata.as_deref(), xmp.as_deref().map(str::as_bytes));
    let raster = Raster::new(height, width, channels, dtype, colour)?;
    Ok(Opened { orientation, ..Opened::still(Png { reader, raster: raster.clone(), rows_given: 0 }, raster) })
}

/// Reads an animated PNG as a video, but with the depth and alpha that a still would have.
fn open_animation(path: &Path, info: &png::Info, purpose: Purpose) -> Decoded<Opened> {
    let is_indexed = info.color_type == ColorType::Indexed;
    if is_indexed && purpose != Purpose::Image && !info.palette.as_deref().is_some_and(Colour::is_grey_ramp) {
        return Err("the palette indices of an animated PNG cannot be read; save each frame as a PNG".into());
    }
    let alpha = info.color_type.samples().is_multiple_of(2) || (is_indexed && info.trns.is_some());
    // ffmpeg gives every palette an alpha channel, which is no loss.
    Ok(Opened { dropped: Extras::default(), ..video::open(path, purpose, Extras { depth: true, alpha })? })
}

impl Png {
    /// The next `count` rows, with a byte or two for each sample.
    fn samples(&mut self, count: usize) -> Decoded<Vec<u8>> {
        let (info, width) = (self.reader.info(), self.raster.width);
        let (bits, row_len) = (info.bit_depth as u8, info.raw_row_length() - 1);
        let mut packed = zeroed(count * row_len)?;
        self.rows_given += count;
        if self.rows_given == count && count == self.raster.height {
            self.reader.next_frame(&mut packed).map_err(problem)?;
        } else {
            packed
                .chunks_exact_mut(row_len)
                .try_for_each(|row| self.reader.read_row(row).map(drop))
                .map_err(problem)?;
            if self.rows_given == self.raster.height {
                // Asking for one more row reads on to the last checksum.
                self.reader.read_row(&mut []).map_err(problem)?;
            }
        }
        if bits >= 8 {
            swap_bytes(&mut packed, self.raster.dtype.size());
            return Ok(packed);
        }
        let mut samples = zeroed(count * width)?;
        for (row, samples) in packed.chunks_exact(row_len).zip(samples.chunks_exact_mut(width)) {
            unpack_bits(row, bits, samples);
        }
        Ok(samples)
    }
}

impl Codec for Png {
    fn picture(&mut self) -> Decoded<Option<Vec<u8>>> {
        (self.rows_given == 0).then(|| self.samples(self.raster.height)).transpose()
    }

    fn band(&mut self, rows: usize, _threads: usize) -> Decoded<Option<Vec<u8>>> {
        (!self.reader.info().interlaced).then(|| self.samples(rows)).transpose()
    }
}
