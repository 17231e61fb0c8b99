//! How a file's samples are laid out, and what they mean as an image, a mask or a tensor.

use super::{Decoded, Purpose};
use crate::array::{Element, Shape, with_element};
use crate::{Array, DType};

/// The longest side of a picture.
const MAX_SIDE: usize = 1 << 20;
/// The most channels of a picture.
const MAX_CHANNELS: usize = 1 << 12;
/// The most bytes that are decoded in one piece.
const MAX_PIECE: u64 = 8 << 30;

/// The most bytes that one byte of a deflate stream can stand for.
pub(super) const DEFLATE_RATIO: f64 = 1032.0;

/// What a pixel's samples stand for.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Colour {
    /// Themselves.
    Direct,
    /// Grey of fewer than 8 bits, each in a byte of its own.
    Shallow { bits: u8 },
    /// An index into 256 RGBA colours, of which the first `channels` samples count.
    Palette { colours: Box<[[u8; 4]; 256]>, channels: usize },
    /// Cyan, magenta, yellow and black ink, and perhaps alpha.
    Cmyk,
    /// An array of this shape that is not a picture.
    Opaque(Shape),
}

impl Colour {
    /// Whether each of a palette's RGB triples is the grey of its own index, which makes the picture plain grey.
    pub(super) fn is_grey_ramp(triples: &[u8]) -> bool {
        triples.chunks_exact(3).enumerate().all(|(index, triple)| triple == [index as u8; 3])
    }

    /// A palette of RGB triples and the alphas of its first entries. Missing colours are black.
    pub(super) fn palette(triples: &[u8], alphas: &[u8]) -> Self {
        let mut colours = Box::new([[0, 0, 0, u8::MAX]; 256]);
        for (colour, triple) in colours.iter_mut().zip(triples.chunks_exact(3)) {
            colour[..3].copy_from_slice(triple);
        }
        for (colour, &alpha) in colours.iter_mut().zip(alphas) {
            colour[3] = alpha;
        }
        Self::Palette { colours, channels: if alphas.is_empty() { 3 } else { 4 } }
    }
}

/// Rows of interleaved little-endian samples, top to bottom and without padding.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Raster {
    pub height: usize,
    pub width: usize,
    pub channels: usize,
    pub dtype: DType,
    pub colour: Colour,
}

/// Allocates `len` bytes for decoded samples, unless that is absurd or impossible.
fn allocate(len: usize, attempt: impl FnOnce() -> Option<Vec<u8>>) -> Decoded<Vec<u8>> {
    let (gib, limit) = (len as f64 / f64::from(1 << 30), MAX_PIECE >> 30);
    if len as u64 > MAX_PIECE {
        return Err(format!(
            "its header claims {gib:.1} GiB of pixels; the limit for one piece is {limit} GiB"
        )
        .into());
    }
    Ok(attempt().ok_or_else(|| format!("there is not enough memory for its {gib:.1} GiB"))?)
}

/// A buffer of zeros. The system backs it with memory only as it is written.
pub(super) fn zeroed(len: usize) -> Decoded<Vec<u8>> {
    allocate(len, || bytemuck::try_zeroed_vec(len).ok())
}

/// An empty buffer with room for `len` bytes.
pub(super) fn reserved(len: usize) -> Decoded<Vec<u8>> {
    let mut buffer = Vec::new();
    allocate(len, || buffer.try_reserve_exact(len).ok().map(|()| buffer))
}

/// Spreads samples of `bits` bits, packed from the top of each byte, to a byte each.
pub(super) fn unpack_bits(packed: &[u8], bits: u8, samples: &mut [u8]) {
    let mask = u8::MAX >> (8 - bits);
    if bits == 1 {
        let (eights, rest) = samples.as_chunks_mut::<8>();
        let spread = |byte: u8| {
            (u64::from(byte).wrapping_mul(0x8040_2010_0804_0201) >> 7 & 0x0101_0101_0101_0101).to_le_bytes()
        };
        eights.iter_mut().zip(packed).for_each(|(eight, &byte)| *eight = spread(byte));
        if !rest.is_empty() {
            rest.copy_from_slice(&spread(packed[eights.len()])[..rest.len()]);
        }
        return;
    }
    for (index, sample) in samples.iter_mut().enumerate() {
        let bit = index * usize::from(bits);
        let pair = u16::from_be_bytes([packed[bit / 8], packed.get(bit / 8 + 1).copied().unwrap_or(0)]);
        *sample = (pair >> (16 - usize::from(bits) - bit % 8)) as u8 & mask;
    }
}

/// Reverses the bytes of each element of `size` bytes.
pub(super) fn swap_bytes(bytes: &mut [u8], size: usize) {
    fn swap<const N: usize>(bytes: &mut [u8]) {
        bytes.as_chunks_mut::<N>().0.iter_mut().for_each(|element| element.reverse());
    }
    match size {
        2 => swap::<2>(bytes),
        4 => swap::<4>(bytes),
        8 => swap::<8>(bytes),
        _ => {}
    }
}

impl Raster {
    /// A picture of this size, unless that is absurd.
    pub(super) fn new(
        height: usize,
        width: usize,
        channels: usize,
        dtype: DType,
        colour: Colour,
    ) -> Decoded<Self> {
        if !(1..=MAX_SIDE).contains(&height) || !(1..=MAX_SIDE).contains(&width) {
            return Err(format!(
                "its header claims {height}x{width} pixels; a side may have 1 to {MAX_SIDE}"
            )
            .into());
        }
        if !(1..=MAX_CHANNELS).contains(&channels) {
            return Err(format!(
                "its header claims {channels} channels; a picture may have 1 to {MAX_CHANNELS}"
            )
            .into());
        }
        Ok(Self { height, width, channels, dtype, colour })
    }

    /// Refuses a size that a file of `file_len` bytes cannot hold, if each byte encodes at most `density` pixels.
    pub(super) fn fitting(self, file_len: u64, density: f64) -> Decoded<Self> {
        let Self { height, width, .. } = self;
        if height as f64 * width as f64 > file_len as f64 * density {
            let claim =
                format!("its header claims {height}x{width} pixels, more than its {file_len} bytes can hold");
            return Err(format!("{claim}; the file is truncated or damaged").into());
        }
        Ok(self)
    }

    /// Refuses more pixels than the file's format allows.
    pub(super) fn at_most(self, pixels: usize) -> Decoded<Self> {
        let Self { height, width, .. } = self;
        if height * width > pixels {
            return Err(
                format!("its header claims {height}x{width} pixels, more than its format allows").into()
            );
        }
        Ok(self)
    }

    /// Bytes a row.
    pub(super) fn row_len(&self) -> usize {
        self.width * self.channels * self.dtype.size()
    }

    /// Bytes a picture.
    pub(super) fn len(&self) -> usize {
        self.height * self.row_len()
    }

    /// The shape that [`Self::interpret`] gives a whole picture.
    pub(super) fn shape(&self, purpose: Purpose) -> Shape {
        let channels = match (&self.colour, purpose) {
            (Colour::Opaque(shape), _) => return *shape,
            (_, Purpose::Mask) => 1,
            (Colour::Palette { channels, .. }, Purpose::Image) => *channels,
            (Colour::Cmyk, Purpose::Image) => self.channels - 1,
            _ => self.channels,
        };
        let ndim = if channels == 1 && purpose != Purpose::Image { 2 } else { 3 };
        Shape::new(&[self.height, self.width, channels][..ndim])
    }

    /// The element type that [`Self::interpret`] gives. A picture's booleans are one-bit grey.
    pub(super) fn dtype_for(&self, purpose: Purpose) -> DType {
        if self.dtype == DType::Bool && purpose != Purpose::Tensor { DType::U8 } else { self.dtype }
    }

    /// Makes an array of a whole picture's samples, or those of a band of `rows` rows.
    pub(super) fn interpret(
        &self,
        mut samples: Vec<u8>,
        rows: Option<usize>,
        purpose: Purpose,
    ) -> Decoded<Array> {
        let (mut channels, dtype) = (self.channels, self.dtype_for(purpose));
        match (&self.colour, purpose) {
            (Colour::Shallow { bits: 1 }, Purpose::Mask | Purpose::Tensor) => {}
            (Colour::Shallow { bits: 1 }, _) => samples.iter_mut().for_each(|bit| *bit = bit.wrapping_neg()),
            (Colour::Shallow { bits }, _) => {
                let white = (1 << bits) - 1;
                let levels: [u8; 256] =
                    std::array::from_fn(|level| ((level * 255 + white / 2) / white) as u8);
                samples.iter_mut().for_each(|sample| *sample = levels[usize::from(*sample)]);
            }
            (Colour::Palette { colours, channels }, Purpose::Image) => {
                samples = if *channels == 3 {
                    look_up::<3>(&samples, colours)
                } else {
                    look_up::<4>(&samples, colours)
                }?;
            }
            (Colour::Cmyk, Purpose::Image | Purpose::Mask) => {
                samples = with_element!(dtype, T => remove_ink::<T>(&samples, channels))?;
                channels -= 1;
            }
            _ => {}
        }
        if purpose == Purpose::Mask && channels > 1 {
            samples = labels(&samples, channels, dtype.size())?;
        }
        let mut shape = self.shape(purpose);
        if let Some(rows) = rows {
            shape[0] = rows;
        }
        Ok(Array::new(dtype, &shape, samples)?)
    }
}

fn look_up<const CHANNELS: usize>(indices: &[u8], colours: &[[u8; 4]; 256]) -> Decoded<Vec<u8>> {
    let mut pixels = zeroed(indices.len() * CHANNELS)?;
    for (pixel, &index) in pixels.as_chunks_mut::<CHANNELS>().0.iter_mut().zip(indices) {
        pixel.copy_from_slice(&colours[usize::from(index)][..CHANNELS]);
    }
    Ok(pixels)
}

/// CMYK to RGB without a colour profile, as Pillow does it. Further channels are kept.
fn remove_ink<T: Element>(inks: &[u8], channels: usize) -> Decoded<Vec<u8>> {
    let (size, white) = (size_of::<T>(), T::DTYPE.white());
    let mut pixels = zeroed(inks.len() / channels * (channels - 1))?;
    for (pixel, ink) in pixels.chunks_exact_mut((channels - 1) * size).zip(inks.chunks_exact(channels * size))
    {
        let light = 1.0 - T::read(&ink[3 * size..]).to_f64() / white;
        for (sample, ink) in pixel.chunks_exact_mut(size).zip(T::read_all(&ink[..3 * size])) {
            sample.copy_from_slice(bytemuck::bytes_of(&T::from_f64((white - ink.to_f64()) * light)));
        }
        pixel[3 * size..].copy_from_slice(&ink[4 * size..]);
    }
    Ok(pixels)
}

/// The one channel of a mask that was saved with several equal ones, and perhaps alpha.
fn labels(samples: &[u8], channels: usize, size: usize) -> Decoded<Vec<u8>> {
    #[inline(always)]
    fn first_channel(
        samples: &[u8],
        labels: &mut [u8],
        channels: usize,
        colours: usize,
        size: usize,
    ) -> bool {
        let mut grey = true;
        for (label, pixel) in labels.chunks_exact_mut(size).zip(samples.chunks_exact(channels * size)) {
            label.copy_from_slice(&pixel[..size]);
            grey &= pixel[size..colours * size] == pixel[..(colours - 1) * size];
        }
        grey
    }
    let colours = if matches!(channels, 2 | 4) { channels - 1 } else { channels };
    let mut labels = zeroed(samples.len() / channels)?;
    let grey = match (channels, size) {
        (3, 1) => first_channel(samples, &mut labels, 3, 3, 1),
        _ => first_channel(samples, &mut labels, channels, colours, size),
    };
    if !grey {
        return Err("it is a coloured picture, but a mask needs one label a pixel; \
                    save it as a grey or palette PNG, or read it with --image"
            .into());
    }
    let varies = |channel: usize| {
        let mut values = samples.chunks_exact(channels * size).map(|pixel| &pixel[channel * size..][..size]);
        values.next().is_some_and(|first| values.any(|value| value != first))
    };
    if colours < channels && !varies(0) && varies(colours) {
        return Err("this mask is drawn only in its alpha channel; save that channel as a grey PNG".into());
    }
    Ok(labels)
}
