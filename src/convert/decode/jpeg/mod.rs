//! JPEG files, and the JPEG streams within a TIFF.
//!
//! The usual kind of file takes the fast path in `baseline`. All others go to `zune-jpeg`.

mod baseline;
mod colour;
mod huffman;
mod idct;

use std::io::Seek;

use fearless_simd::Level;
use zune_jpeg::JpegDecoder;
use zune_jpeg::errors::DecodeErrors;
use zune_jpeg::zune_core::bytestream::{ZByteReaderTrait, ZCursor};
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

use self::baseline::Baseline;
use super::raster::{Colour, zeroed};
use super::{Codec, Decoded, Input, Opened, Orientation, Problem, Raster, TRUNCATED};
use crate::DType;

/// The most pixels that a byte can stand for: a block of 64 takes at least a bit.
pub(super) const DENSITY: f64 = 512.0;

fn problem(error: DecodeErrors) -> Problem {
    if error.is_recoverable_eof() {
        return TRUNCATED.into();
    }
    format!("the JPEG is damaged or of an unusual kind: {}", error.to_string().trim()).into()
}

/// A stream whose headers have been read.
pub(super) struct Stream<R> {
    decoder: JpegDecoder<R>,
    colours: ColorSpace,
    pub height: usize,
    pub width: usize,
}

impl<R: ZByteReaderTrait> Stream<R> {
    pub(super) fn new(reader: R) -> Decoded<Self> {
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
    pub(super) fn components(self) -> Decoded<Vec<u8>> {
        let colours = self.colours;
        self.decode(colours)
    }

    /// The pixels in these colours.
    pub(super) fn decode(mut self, colours: ColorSpace) -> Decoded<Vec<u8>> {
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

pub(super) fn open(mut input: Input) -> Decoded<Opened> {
    let baseline = Baseline::read(&mut input);
    let (height, width, channels, orientation) = match &baseline {
        Some(baseline) => (baseline.height, baseline.width, baseline.channels(), baseline.orientation),
        None => {
            input.rewind()?;
            let stream = Stream::new(&mut input)?;
            (stream.height, stream.width, stream.colours.num_components(), stream.orientation())
        }
    };
    let colour = if channels == 4 { Colour::Cmyk } else { Colour::Direct };
    let raster = Raster::new(height, width, channels, DType::U8, colour)?.fitting(input.len(), DENSITY)?;
    Ok(Opened { orientation, ..Opened::still(Jpeg { input: Some(input), baseline }, raster) })
}

impl Codec for Jpeg {
    fn picture(&mut self) -> Decoded<Option<Vec<u8>>> {
        let Some(input) = self.input.take() else {
            return Ok(None);
        };
        let file = input.into_bytes()?;
        match self.baseline.as_ref().and_then(|baseline| baseline.decode(&file, Level::new())) {
            Some(pixels) => Ok(Some(pixels)),
            None => Stream::new(ZCursor::new(file))?.pixels().map(Some),
        }
    }
}
