//! JPEG.

use zune_jpeg::JpegDecoder;
use zune_jpeg::errors::DecodeErrors;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

use super::raster::{Colour, zeroed};
use super::{Codec, Decoded, Input, Opened, Orientation, Problem, Raster, TRUNCATED};
use crate::DType;

/// The most pixels that a byte can stand for: a block of 64 takes at least a bit.
const DENSITY: f64 = 512.0;

struct Jpeg {
    input: Option<Input>,
    output: ColorSpace,
    len: usize,
}

fn options() -> DecoderOptions {
    DecoderOptions::default().set_max_width(u16::MAX.into()).set_max_height(u16::MAX.into())
}

fn problem(error: DecodeErrors) -> Problem {
    if error.is_recoverable_eof() { TRUNCATED.into() } else { format!("the JPEG is damaged: {error}").into() }
}

pub(super) fn open(mut input: Input) -> Decoded<Opened> {
    let file_len = input.len();
    let mut decoder = JpegDecoder::new_with_options(&mut input, options());
    decoder.decode_headers().map_err(problem)?;
    let info = decoder.info().ok_or("the JPEG has no frame")?;
    let output = if info.components == 1 { ColorSpace::Luma } else { ColorSpace::RGB };
    let raster = Raster::new(
        info.height.into(),
        info.width.into(),
        output.num_components(),
        DType::U8,
        Colour::Direct,
    )?
    .fitting(file_len, DENSITY)?;
    let orientation = Orientation::from_metadata(info.exif_data.as_deref(), info.xmp_data.as_deref());
    drop(decoder);
    Ok(Opened {
        orientation,
        ..Opened::still(Jpeg { input: Some(input), output, len: raster.len() }, raster)
    })
}

impl Codec for Jpeg {
    fn picture(&mut self) -> Decoded<Option<Vec<u8>>> {
        let Some(input) = self.input.take() else { return Ok(None) };
        let bytes = input.into_bytes()?;
        let options = options().jpeg_set_out_colorspace(self.output).set_strict_mode(true);
        let mut samples = zeroed(self.len)?;
        JpegDecoder::new_with_options(ZCursor::new(&bytes[..]), options)
            .decode_into(&mut samples)
            .map_err(problem)?;
        Ok(Some(samples))
    }
}
