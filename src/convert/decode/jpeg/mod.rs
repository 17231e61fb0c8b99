//! JPEG files, and the JPEG streams within a TIFF.
//!
//! The usual kind of file takes the fast path in `baseline`. All others go to `zune-jpeg`.

mod baseline;
mod colour;
mod huffman;
mod idct;

use std::io::{Cursor, Seek};

use zune_jpeg::JpegDecoder;
use zune_jpeg::errors::DecodeErrors;
use zune_jpeg::zune_core::bytestream::{ZByteReaderTrait, ZCursor};
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

use self::baseline::Baseline;
use super::raster::{Colour, zeroed};
use super::{Codec, Decoded, Input, Opened, Orientation, Problem, Raster, TRUNCATED};
use crate::{DType, kernels};

/// The most pixels that a byte can stand for: a block of 64 takes at least a bit.
pub(super) const DENSITY: f64 = 512.0;

fn problem(error: DecodeErrors) -> Problem {
    if error.is_recoverable_eof() {
        return TRUNCATED.into();
    }
    format!("the JPEG is damaged or of an unusual kind: {}", error.to_string().trim()).into()
}

/// A stream whose headers have been read.
struct Stream<R> {
    decoder: JpegDecoder<R>,
    colours: ColorSpace,
    height: usize,
    width: usize,
}

impl<R: ZByteReaderTrait> Stream<R> {
    fn new(reader: R) -> Decoded<Self> {
        // Strict mode would refuse harmless flaws that are common in photos from the web.
        let options = DecoderOptions::default().set_strict_mode(false);
        let options = options.set_max_width(u16::MAX.into()).set_max_height(u16::MAX.into());
        let mut decoder = JpegDecoder::new_with_options(reader, options);
        decoder.decode_headers().map_err(problem)?;
        let ((width, height), colours) =
            decoder.dimensions().zip(decoder.input_colorspace()).ok_or("the JPEG has no picture")?;
        Ok(Self { decoder, colours, height, width })
    }

    /// The components as they are stored.
    fn components(self) -> Decoded<Vec<u8>> {
        let colours = self.colours;
        self.decode(colours)
    }

    /// The pixels in these colours.
    fn decode(mut self, colours: ColorSpace) -> Decoded<Vec<u8>> {
        self.decoder.set_options(self.decoder.options().jpeg_set_out_colorspace(colours));
        // Otherwise the missing part of a truncated file is silently filled with grey.
        self.decoder.set_incremental_mode(true);
        let mut samples = zeroed(self.height * self.width * colours.num_components())?;
        self.decoder.decode_into(&mut samples).map_err(problem)?;
        Ok(samples)
    }

    fn orientation(&self) -> Orientation {
        Orientation::from_metadata(
            self.decoder.exif().map(Vec::as_slice),
            self.decoder.xmp().map(Vec::as_slice),
        )
    }

    fn pixels(self) -> Decoded<Vec<u8>> {
        match self.colours.num_components() {
            3 => self.decode(ColorSpace::RGB),
            4 => {
                // Adobe's programs store the absence of ink, and so everybody does.
                let mut inks = self.decode(ColorSpace::CMYK)?;
                inks.iter_mut().for_each(|ink| *ink = !*ink);
                Ok(inks)
            }
            _ => self.components(),
        }
    }
}

struct Jpeg {
    input: Option<Input>,
    baseline: Option<Baseline>,
}

impl Jpeg {
    /// Reads the headers, and gives the picture's height, width and channels, and its orientation.
    fn new(mut input: Input) -> Decoded<(Self, [usize; 3], Orientation)> {
        let baseline = Baseline::read(&mut input);
        let (shape, orientation) = match &baseline {
            Some(baseline) => ([baseline.height, baseline.width, baseline.channels()], baseline.orientation),
            None => {
                input.rewind()?;
                let stream = Stream::new(&mut input)?;
                ([stream.height, stream.width, stream.colours.num_components()], stream.orientation())
            }
        };
        Ok((Self { input: Some(input), baseline }, shape, orientation))
    }
}

pub(super) fn open(input: Input) -> Decoded<Opened> {
    let file_len = input.len();
    let (jpeg, [height, width, channels], orientation) = Jpeg::new(input)?;
    let colour = if channels == 4 { Colour::Cmyk } else { Colour::Direct };
    let raster = Raster::new(height, width, channels, DType::U8, colour)?.fitting(file_len, DENSITY)?;
    Ok(Opened { orientation, ..Opened::still(jpeg, raster) })
}

/// The samples of a TIFF's strip or tile and their number of channels, unless it is not of the size expected.
/// The TIFF, not the stream, says whether the components are YCbCr.
pub(super) fn chunk(
    stream: Vec<u8>,
    max_height: usize,
    width: usize,
    ycbcr: bool,
) -> Decoded<Option<(Vec<u8>, usize)>> {
    let (mut jpeg, [rows, columns, channels], _) = Jpeg::new(Input::Memory(Cursor::new(stream)))?;
    if rows > max_height || columns != width {
        return Ok(None);
    }
    let samples = match jpeg.input.take_if(|_| !ycbcr) {
        Some(input) => Some(Stream::new(ZCursor::new(input.into_bytes()?))?.components()?),
        None => jpeg.picture()?,
    };
    Ok(samples.map(|samples| (samples, channels)))
}

impl Codec for Jpeg {
    fn picture(&mut self) -> Decoded<Option<Vec<u8>>> {
        let Some(input) = self.input.take() else {
            return Ok(None);
        };
        let file = input.into_bytes()?;
        match self.baseline.as_ref().and_then(|baseline| baseline.decode(&file, kernels::level())) {
            Some(pixels) => Ok(Some(pixels)),
            None => Stream::new(ZCursor::new(file))?.pixels().map(Some),
        }
    }
}

#[cfg(test)]
mod tests {
    use fearless_simd::Level;
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Writes a baseline JPEG whose symbols and values are picked by `noise`, with codes of 3 to 16 bits.
    fn random_jpeg(height: u8, width: u8, sampling: u8, restart: u8, noise: &[u8]) -> Vec<u8> {
        const SYMBOLS: [u8; 14] =
            [0x01, 0x02, 0x11, 0x03, 0x21, 0x04, 0x00, 0x12, 0xf0, 0x31, 0x05, 0x71, 0x22, 0xa3];
        let mut file = vec![0xff, 0xd8];
        let mut segment = |marker: u8, content: &[u8]| {
            file.extend([&[0xff, marker, 0, content.len() as u8 + 2], content].concat())
        };
        segment(0xdb, &Vec::from_iter((0..=64).map(|place| if place == 0 { 0 } else { 1 + place % 7 })));
        segment(0xc0, &[8, 0, height, 0, width, 3, 1, sampling, 0, 2, 0x11, 0, 3, 0x11, 0]);
        // The nth code is two zeros, n ones and a zero. The DC code has just its first.
        segment(0xc4, &[&[0x00, 0, 0, 1][..], &[0; 13], &[3]].concat());
        segment(0xc4, &[&[0x10, 0, 0][..], &[1; 14], &SYMBOLS].concat());
        segment(0xdd, &[0, restart]);
        segment(0xda, &[3, 1, 0, 2, 0, 3, 0, 0, 63, 0]);

        let (across, down) = (usize::from(sampling >> 4), usize::from(sampling & 15));
        let units = usize::from(height).div_ceil(8 * down) * usize::from(width).div_ceil(8 * across);
        let interval = if restart == 0 { units } else { restart.into() };
        let mut noise = noise.iter().cycle().map(|&byte| usize::from(byte));
        for (number, start) in (0..units).step_by(interval).enumerate() {
            let mut bits = String::new();
            for _ in 0..interval.min(units - start) * (across * down + 2) {
                bits += &format!("000{:03b}", noise.next().unwrap() % 8);
                let mut position = 0;
                while position < 63 {
                    let code = noise.next().unwrap() % 14 / [1, 2, 5][position % 3];
                    let (run, size) = (usize::from(SYMBOLS[code] >> 4), usize::from(SYMBOLS[code] & 15));
                    if position + run + usize::from(size == 0) < 63 {
                        bits += &format!(
                            "00{}0{}",
                            "1".repeat(code),
                            &format!("{:08b}", noise.next().unwrap())[8 - size..]
                        );
                        position = if SYMBOLS[code] == 0 { 63 } else { position + run + 1 };
                    }
                }
            }
            for digits in bits.as_bytes().chunks(8) {
                let byte =
                    (0..8).fold(0, |byte, place| byte << 1 | digits.get(place).map_or(1, |digit| digit & 1));
                file.extend(&[byte, 0][..1 + usize::from(byte == 0xff)]);
            }
            file.extend([0xff, if start + interval >= units { 0xd9 } else { 0xd0 + number as u8 % 8 }]);
        }
        file
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 64,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn the_fast_path_equals_the_general_decoder(
            height in 1..60u8,
            width in 5..=255u8,
            sampling in prop::sample::select(vec![0x11, 0x21, 0x22]),
            restart in 0..9u8,
            noise in vec(any::<u8>(), 1999),
        ) {
            let file = random_jpeg(height, width, sampling, restart, &noise);
            let expected = Stream::new(ZCursor::new(&file[..])).and_then(Stream::pixels).unwrap();
            let baseline = Baseline::read(&mut Input::Memory(Cursor::new(file.clone()))).unwrap();
            for level in [Level::new(), Level::baseline()] {
                prop_assert!(baseline.decode(&file, level).unwrap() == expected);
            }
        }
    }
}
