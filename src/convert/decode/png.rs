//! PNG, whole or in bands.

use png::{ColorType, Decoder, Limits, Reader};

use super::raster::{Colour, swap_bytes, unpack_bits, zeroed};
use super::{Codec, Decoded, Input, Opened, Orientation, Raster};
use crate::DType;

/// The most bytes that one byte of a deflate stream can stand for.
const DEFLATE_RATIO: f64 = 1032.0;

struct Png {
    reader: Reader<Input>,
    raster: Raster,
    done: bool,
}

pub(super) fn open(input: Input) -> Decoded<Opened> {
    let file_len = input.len();
    let mut decoder = Decoder::new_with_limits(input, Limits { bytes: 256 << 20 });
    decoder.set_ignore_iccp_chunk(true);
    decoder.set_ignore_text_chunk(true);
    let reader = decoder.read_info()?;
    let info = reader.info();
    let bits = info.bit_depth as u8;
    let colour = match (info.color_type, &info.palette) {
        (ColorType::Indexed, Some(palette)) => {
            Colour::palette(palette, info.trns.as_deref().unwrap_or_default())
        }
        (ColorType::Indexed, None) => return Err("its palette is missing".into()),
        _ if bits < 8 => Colour::Shallow { bits },
        _ => Colour::Direct,
    };
    let dtype = if bits == 16 { DType::U16 } else { DType::U8 };
    let raster =
        Raster::new(info.height as usize, info.width as usize, info.color_type.samples(), dtype, colour)?
            .fitting(file_len, DEFLATE_RATIO * 8.0 / info.bits_per_pixel() as f64)?;
    let orientation = Orientation::from_metadata(info.exif_metadata.as_deref(), None);
    Ok(Opened { orientation, ..Opened::still(Png { reader, raster: raster.clone(), done: false }, raster) })
}

impl Png {
    fn packed_row_len(&self) -> usize {
        self.reader.info().raw_row_length() - 1
    }

    fn unpack(&self, mut packed: Vec<u8>) -> Decoded<Vec<u8>> {
        let bits = self.reader.info().bit_depth as u8;
        if bits >= 8 {
            swap_bytes(&mut packed, self.raster.dtype.size());
            return Ok(packed);
        }
        let rows = packed.chunks_exact(self.packed_row_len());
        let mut samples = zeroed(rows.len() * self.raster.width)?;
        rows.zip(samples.chunks_exact_mut(self.raster.width))
            .for_each(|(row, out)| unpack_bits(row, bits, out));
        Ok(samples)
    }
}

impl Codec for Png {
    fn picture(&mut self) -> Decoded<Option<Vec<u8>>> {
        if std::mem::replace(&mut self.done, true) {
            return Ok(None);
        }
        let mut packed = zeroed(self.raster.height * self.packed_row_len())?;
        self.reader.next_frame(&mut packed)?;
        self.unpack(packed).map(Some)
    }

    fn band(&mut self, rows: usize) -> Decoded<Option<Vec<u8>>> {
        if self.reader.info().interlaced {
            return Ok(None);
        }
        let mut packed = zeroed(rows * self.packed_row_len())?;
        for row in packed.chunks_exact_mut(self.packed_row_len()) {
            self.reader.read_row(row)?;
        }
        self.unpack(packed).map(Some)
    }
}
