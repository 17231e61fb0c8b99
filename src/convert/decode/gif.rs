//! GIF, still or animated. Frames are composed on a canvas as Pillow composes them.

use std::io::Seek;

use gif::{DecodeOptions, Decoder, DisposalMethod, Frame, MemoryLimit};

use super::raster::{Colour, zeroed};
use super::{Codec, Count, Decoded, Input, Opened, Purpose, Raster};
use crate::DType;

/// The most pixels that a byte can stand for: a 12-bit code for a string of 4096.
const DENSITY: f64 = 2731.0;

struct Gif {
    decoder: Decoder<Input>,
    raster: Raster,
    /// For a canvas of indices: the palette of the first frame, to which they refer.
    labels: Option<Vec<u8>>,
    /// The first frame's transparent index.
    transparent: Option<u8>,
    /// What the next frame is drawn on. Empty before the first.
    canvas: Vec<u8>,
}

fn decoder<R: std::io::Read>(reader: R, skip_pixels: bool) -> Decoded<Decoder<R>> {
    let mut options = DecodeOptions::new();
    options.set_memory_limit(MemoryLimit::Unlimited);
    options.skip_frame_decoding(skip_pixels);
    Ok(options.read_info(reader)?)
}

pub(super) fn open(mut input: Input, purpose: Purpose) -> Decoded<Opened> {
    let file_len = input.len();
    let mut scan = decoder(&mut input, true)?;
    let (mut height, mut width) = (usize::from(scan.height()), usize::from(scan.width()));
    let (mut frames, mut hundredths, mut grey, mut first) = (0, 0.0, true, None);
    while let Some(&Frame { top, left, height: rows, width: columns, delay, transparent, .. }) =
        scan.next_frame_info()?
    {
        height = height.max(usize::from(top) + usize::from(rows));
        width = width.max(usize::from(left) + usize::from(columns));
        (frames, hundredths) = (frames + 1, hundredths + f64::from(delay));
        let palette = scan.palette()?;
        grey &= Colour::is_grey_ramp(palette);
        first.get_or_insert_with(|| (palette.to_vec(), transparent));
    }
    let (palette, transparent) = first.ok_or("the GIF holds no picture")?;
    let indexed = grey || purpose != Purpose::Image;
    let channels = if indexed { 1 } else { 3 + usize::from(transparent.is_some()) };
    let raster = Raster::new(height, width, channels, DType::U8, Colour::Direct)?;
    // A small picture may lie on a larger canvas.
    let raster = raster.fitting(file_len.max(1 << 13), DENSITY)?;
    input.rewind()?;
    let (decoder, labels) = (decoder(input, false)?, indexed.then_some(palette));
    let gif = Gif { decoder, raster: raster.clone(), labels, transparent, canvas: Vec::new() };
    let (count, frame_rate) = Count::of_animation(frames, hundredths / 100.0);
    Ok(Opened { count, frame_rate, ..Opened::still(gif, raster) })
}

impl Gif {
    /// The canvas pixel for each index of a frame's palette, or `None` for a colour without a label.
    fn pixels_for(&self, palette: &[u8]) -> [Option<[u8; 4]>; 256] {
        std::array::from_fn(|index| {
            let colour = palette.get(3 * index..3 * index + 3);
            match (&self.labels, colour) {
                (None, Some(&[red, green, blue])) => Some([red, green, blue, u8::MAX]),
                (None, _) => Some([0, 0, 0, u8::MAX]),
                (Some(labels), Some(colour)) if labels.get(3 * index..3 * index + 3) != Some(colour) => {
                    let label = labels.chunks_exact(3).position(|known| known == colour);
                    label.or((colour == [index as u8; 3]).then_some(index)).map(|label| [label as u8; 4])
                }
                (Some(_), _) => Some([index as u8; 4]),
            }
        })
    }

    /// The canvas pixels that a frame covers, row by row.
    fn area<'a>(
        raster: &Raster,
        canvas: &'a mut [u8],
        frame: &Frame,
    ) -> impl Iterator<Item = &'a mut [u8]> + use<'a> {
        let channels = raster.channels;
        let (left, width) = (usize::from(frame.left) * channels, usize::from(frame.width) * channels);
        let rows = canvas.chunks_exact_mut(raster.row_len()).skip(frame.top.into()).take(frame.height.into());
        rows.flat_map(move |row| row[left..][..width].chunks_exact_mut(channels))
    }
}

impl Codec for Gif {
    fn picture(&mut self) -> Decoded<Option<Vec<u8>>> {
        let Some(frame) = self.decoder.next_frame_info()?.cloned() else {
            return Ok(None);
        };
        let pixels = self.pixels_for(self.decoder.palette()?);
        let mut indices = zeroed(self.decoder.buffer_size())?;
        self.decoder.read_into_buffer(&mut indices)?;

        let channels = self.raster.channels;
        let pixel = |index: u8, clear: bool| {
            let [red, green, blue, alpha] = pixels[usize::from(index)].unwrap_or_default();
            [red, green, blue, if clear { 0 } else { alpha }]
        };
        let first = self.canvas.is_empty();
        if first {
            let blank = pixel(self.transparent.unwrap_or(0), self.transparent.is_some());
            self.canvas = blank[..channels].repeat(self.raster.height * self.raster.width);
        }
        let mut picture = self.canvas.clone();
        for (target, &index) in Self::area(&self.raster, &mut picture, &frame).zip(&indices) {
            if Some(index) != frame.transparent {
                let drawn = pixels[usize::from(index)].ok_or(
                    "its frames have different palettes, so their indices are not labels; save the mask as PNG frames",
                )?;
                target.copy_from_slice(&drawn[..channels]);
            }
        }
        if frame.dispose != DisposalMethod::Previous || (first && frame.transparent.is_none()) {
            self.canvas.copy_from_slice(&picture);
        }
        if frame.dispose == DisposalMethod::Background {
            let clear = self.transparent.filter(|_| first || self.labels.is_some()).or(frame.transparent);
            let blank = pixel(clear.unwrap_or(self.decoder.bg_color().unwrap_or(0) as u8), clear.is_some());
            Self::area(&self.raster, &mut self.canvas, &frame)
                .for_each(|target| target.copy_from_slice(&blank[..channels]));
        }
        Ok(Some(picture))
    }
}
