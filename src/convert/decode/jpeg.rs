//! JPEG files, and the JPEG streams within a TIFF.

use std::io::Seek;

use zune_jpeg::JpegDecoder;
use zune_jpeg::errors::DecodeErrors;
use zune_jpeg::zune_core::bytestream::{ZByteReaderTrait, ZCursor};
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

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

struct Jpeg(Option<Input>);

pub(super) fn open(mut input: Input) -> Decoded<Opened> {
    let file_len = input.len();
    input.rewind()?;
    let stream = Stream::new(&mut input)?;
    let (channels, orientation) = (stream.colours.num_components(), stream.orientation());
    let colour = if channels == 4 { Colour::Cmyk } else { Colour::Direct };
    let raster =
        Raster::new(stream.height, stream.width, channels, DType::U8, colour)?.fitting(file_len, DENSITY)?;
    Ok(Opened { orientation, ..Opened::still(Jpeg(Some(input)), raster) })
}

/// The samples of a TIFF's strip or tile and their number of channels, unless it is not of the size expected.
/// The TIFF, not the stream, says whether the components are YCbCr.
pub(super) fn chunk(
    stream: Vec<u8>,
    max_height: usize,
    width: usize,
    ycbcr: bool,
) -> Decoded<Option<(Vec<u8>, usize)>> {
    let stream = Stream::new(ZCursor::new(stream))?;
    if stream.height > max_height || stream.width != width {
        return Ok(None);
    }
    let channels = stream.colours.num_components();
    Ok(Some((if ycbcr { stream.pixels() } else { stream.components() }?, channels)))
}

impl Codec for Jpeg {
    fn picture(&mut self) -> Decoded<Option<Vec<u8>>> {
        self.0.take().map(|input| Stream::new(ZCursor::new(input.into_bytes()?))?.pixels()).transpose()
    }
}
