//! BMP.

use std::io::{Cursor, Read, Seek};

use image::ImageDecoder;
use image::codecs::bmp::BmpDecoder;

use super::raster::{Colour, zeroed};
use super::{Codec, Decoded, Input, Opened, Raster, TRUNCATED};
use crate::DType;

/// The most pixels that a byte can stand for: four bytes of run-length code skip up to 255 rows.
const DENSITY: f64 = 65536.0;

struct Bmp {
    input: Option<Input>,
    pixels: Pixels,
}

enum Pixels {
    Plain,
    /// Indices into a palette of `colours` entries, each `entry_len` bytes, at `offset` in the file.
    Indexed {
        offset: usize,
        entry_len: usize,
        colours: usize,
    },
    /// Sixteen bits, in which red, green and blue have these largest values.
    HighColour([u32; 3]),
}

pub(super) fn open(mut input: Input) -> Decoded<Opened> {
    let mut head = Vec::new();
    (&mut input).take(66).read_to_end(&mut head)?;
    head.resize(66, 0);
    let number =
        |at: usize, len: usize| head[at..][..len].iter().rfold(0, |sum, &byte| sum << 8 | usize::from(byte));
    let (data_offset, header_len) = (number(10, 4), number(14, 4));
    let (bits, entry_len, compression) =
        if header_len == 12 { (number(24, 2), 3, 0) } else { (number(28, 2), 4, number(30, 4)) };

    input.rewind()?;
    let file_len = input.len();
    let decoder = BmpDecoder::new(&mut input)?;
    let (pixels, channels, colour) = match (bits, decoder.get_palette()) {
        (..=8, Some(palette)) => {
            let offset = 14 + header_len;
            let colours = (data_offset.saturating_sub(offset) / entry_len).min(1 << bits);
            let colour = match palette[..colours].as_flattened() {
                [0, 0, 0, 255, 255, 255] => Colour::Shallow { bits: 1 },
                triples if Colour::is_grey_ramp(triples) => Colour::Direct,
                triples => Colour::palette(triples, &[]),
            };
            (Pixels::Indexed { offset, entry_len, colours }, 1, colour)
        }
        (16, _) if compression == 0 => (Pixels::HighColour([31; 3]), 3, Colour::Direct),
        (16, _) if !decoder.color_type().has_alpha() => {
            let maxima = [54, 58, 62].map(|at| (1 << number(at, 4).count_ones().clamp(1, 8)) - 1);
            (Pixels::HighColour(maxima), 3, Colour::Direct)
        }
        _ => (Pixels::Plain, decoder.color_type().channel_count().into(), Colour::Direct),
    };
    let (width, height) = decoder.dimensions();
    let density = if matches!(compression, 1 | 2) { DENSITY } else { 8.0 / bits as f64 };
    let raster = Raster::new(height as usize, width as usize, channels, DType::U8, colour)?
        .fitting(file_len, density)?;
    Ok(Opened::still(Bmp { input: Some(input), pixels }, raster))
}

impl Codec for Bmp {
    fn picture(&mut self) -> Decoded<Option<Vec<u8>>> {
        let Some(input) = self.input.take() else {
            return Ok(None);
        };
        let mut file = input.into_bytes()?;
        if let Pixels::Indexed { offset, entry_len, colours } = self.pixels {
            // The decoder gives only colours, so we make each index its own colour.
            let palette = file.get_mut(offset..offset + colours * entry_len).ok_or(TRUNCATED)?;
            palette.chunks_exact_mut(entry_len).zip(0..=u8::MAX).for_each(|(entry, index)| entry.fill(index));
        }
        let decoder = BmpDecoder::new(Cursor::new(file))?;
        let channels = decoder.color_type().channel_count().into();
        let mut samples = zeroed(decoder.total_bytes().try_into()?)?;
        decoder.read_image(&mut samples)?;
        match self.pixels {
            Pixels::Plain => {}
            Pixels::Indexed { .. } => samples = samples.into_iter().step_by(channels).collect(),
            // The decoder rounds as it widens a sample to 8 bits, and Pillow rounds down.
            Pixels::HighColour(maxima) => {
                (samples.iter_mut().zip(maxima.iter().cycle())).for_each(|(sample, max)| {
                    *sample = ((u32::from(*sample) * max + 127) / 255 * 255 / max) as u8
                })
            }
        }
        Ok(Some(samples))
    }
}
