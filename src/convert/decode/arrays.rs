//! A `.npy` or idx file as a picture, a sequence of pictures or a tensor.

use super::raster::Colour;
use super::rows::ArrayFile;
use super::{Codec, Count, Decoded, Input, Opened, Purpose, Raster};
use crate::DType;

struct Pictures {
    file: ArrayFile,
    /// How many rows of the file's first axis make a picture, and which comes next.
    rows: usize,
    next: usize,
    /// Whether the file is one picture with its channels on the first axis.
    channels_first: bool,
    done: bool,
}

pub(super) fn open(input: Input, purpose: Purpose) -> Decoded<Opened> {
    let file = ArrayFile::open(input)?;
    let (shape, dtype) = (file.shape, file.dtype);
    // Multispectral pictures have more than four channels, but far fewer than rows or columns.
    let is_hwc =
        |height: usize, width: usize, channels: usize| channels <= (height.min(width) / 4).clamp(4, 16);
    let (frames, [height, width, channels], channels_first) = match (purpose, &shape[..]) {
        (Purpose::Tensor, _) => (None, [1; 3], false),
        (_, &[height, width]) => (None, [height, width, 1], false),
        (Purpose::Mask, &[height, width, channels @ (1 | 3)]) => (None, [height, width, channels], false),
        (Purpose::Image, &[height, width, channels]) if is_hwc(height, width, channels) => {
            (None, [height, width, channels], false)
        }
        (Purpose::Image, &[3, height, width]) => (None, [height, width, 3], true),
        (_, &[frames, height, width]) => (Some(frames), [height, width, 1], false),
        (_, &[frames, height, width, channels]) if is_hwc(height, width, channels) => {
            (Some(frames), [height, width, channels], false)
        }
        _ => {
            let wanted = if purpose == Purpose::Mask {
                "a mask is HW or THW"
            } else {
                "an image is HW, HWC, THW or THWC"
            };
            return Err(
                format!("it holds a {shape} array, but {wanted}; transpose it, or use --tensor").into()
            );
        }
    };
    let colour = match purpose {
        Purpose::Tensor => Colour::Opaque(shape),
        _ if dtype == DType::Bool => Colour::Shallow { bits: 1 },
        _ => Colour::Direct,
    };
    let raster = Raster::new(height, width, channels, dtype, colour)?;
    let rows = if frames.is_some() { 1 } else { file.rows() };
    let pictures = Pictures { file, rows, next: 0, channels_first, done: frames == Some(0) };
    Ok(Opened { count: frames.map_or(Count::Still, Count::Exactly), ..Opened::still(pictures, raster) })
}

impl Pictures {
    fn read(&mut self, rows: usize) -> Decoded<Vec<u8>> {
        let samples = self.file.read(self.next, rows)?;
        self.next += rows;
        self.done = self.next == self.file.rows();
        Ok(samples)
    }
}

impl Codec for Pictures {
    fn picture(&mut self) -> Decoded<Option<Vec<u8>>> {
        if self.done {
            return Ok(None);
        }
        let samples = self.read(self.rows)?;
        if !self.channels_first {
            return Ok(Some(samples));
        }
        let (size, plane_len) = (self.file.dtype.size(), samples.len() / self.rows);
        let places = (0..plane_len).step_by(size).flat_map(|pixel| (pixel..samples.len()).step_by(plane_len));
        Ok(Some(places.flat_map(|place| &samples[place..][..size]).copied().collect()))
    }

    fn band(&mut self, rows: usize, _threads: usize) -> Decoded<Option<Vec<u8>>> {
        (self.rows == self.file.rows() && self.rows > 1 && !self.channels_first)
            .then(|| self.read(rows))
            .transpose()
    }
}
