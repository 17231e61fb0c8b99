//! The portable formats PBM, PGM, PPM and PFM, binary or plain.

use std::io::{BufRead, Read};
use std::str::FromStr;

use super::input::read_vec;
use super::raster::{Colour, reserved, swap_bytes, unpack_bits, zeroed};
use super::{Codec, Decoded, Input, Opened, Purpose, Raster, TRUNCATED};
use crate::DType;

struct Pnm {
    input: Input,
    raster: Raster,
    /// The character after the `P` that opens the file.
    kind: u8,
    /// The largest sample, where samples are to be stretched to their type's range.
    stretch: Option<u16>,
    big_endian: bool,
    rows_given: usize,
}

/// The next word of at most `max_len` characters. The space that ends it is consumed.
fn word<T: FromStr>(input: &mut Input, max_len: usize) -> Decoded<T> {
    let mut word = String::new();
    while word.len() < max_len {
        let Some(&byte) = input.fill_buf()?.first() else {
            break;
        };
        input.consume(1);
        if byte == b'#' {
            input.skip_until(b'\n')?;
        } else if !byte.is_ascii_whitespace() {
            word.push(byte.into());
            continue;
        }
        if !word.is_empty() {
            break;
        }
    }
    word.parse().map_err(|_| {
        if word.is_empty() { TRUNCATED.into() } else { format!("{word:?} is not a valid number").into() }
    })
}

fn number<T: FromStr>(input: &mut Input) -> Decoded<T> {
    word(input, 64)
}

pub(super) fn open(mut input: Input, purpose: Purpose) -> Decoded<Opened> {
    let mut magic = [0; 2];
    input.read_exact(&mut magic)?;
    let kind = magic[1];
    let (width, height) = (number(&mut input)?, number(&mut input)?);
    let (dtype, colour, stretch, big_endian) = match kind {
        b'1' | b'4' => (DType::U8, Colour::Shallow { bits: 1 }, None, false),
        b'f' | b'F' => (DType::F32, Colour::Direct, None, number::<f64>(&mut input)? > 0.0),
        _ => {
            let max = number::<std::num::NonZeroU16>(&mut input)?.get();
            let dtype = if max > 255 { DType::U16 } else { DType::U8 };
            let stretch = purpose == Purpose::Image && f64::from(max) != dtype.white();
            (dtype, Colour::Direct, stretch.then_some(max), matches!(kind, b'5' | b'6'))
        }
    };
    let channels = if matches!(kind, b'3' | b'6' | b'F') { 3 } else { 1 };
    let density = if kind == b'4' { 8.0 } else { 1.0 / channels as f64 };
    let raster = Raster::new(height, width, channels, dtype, colour)?.fitting(input.len(), density)?;
    Ok(Opened::still(Pnm { input, raster: raster.clone(), kind, stretch, big_endian, rows_given: 0 }, raster))
}

impl Pnm {
    fn samples(&mut self, rows: usize) -> Decoded<Vec<u8>> {
        let Raster { width, dtype, .. } = self.raster;
        let (len, size) = (rows * self.raster.row_len(), dtype.size());
        self.rows_given += rows;
        let mut samples = match self.kind {
            b'1' | b'2' | b'3' => {
                let mut samples = reserved(len)?;
                while samples.len() < len {
                    match (self.kind, size) {
                        (b'1', _) => samples.push(u8::from(word::<u8>(&mut self.input, 1)? == 0)),
                        (_, 1) => samples.push(number(&mut self.input)?),
                        _ => samples.extend(number::<u16>(&mut self.input)?.to_le_bytes()),
                    }
                }
                samples
            }
            b'4' => {
                let mut samples = zeroed(len)?;
                for row in samples.chunks_exact_mut(width) {
                    let mut packed = read_vec(&mut self.input, width.div_ceil(8) as u64)?;
                    packed.iter_mut().for_each(|black| *black = !*black);
                    unpack_bits(&packed, 1, row);
                }
                samples
            }
            _ => read_vec(&mut self.input, len as u64)?,
        };
        if self.big_endian {
            swap_bytes(&mut samples, size);
        }
        if let Some(max) = self.stretch {
            for sample in samples.chunks_exact_mut(size) {
                let level = (dtype.read_f64(sample) / f64::from(max)).min(1.0) * dtype.white();
                sample.copy_from_slice(&(level.round_ties_even() as u16).to_le_bytes()[..size]);
            }
        }
        if dtype.is_float() {
            samples = samples.chunks_exact(self.raster.row_len()).rev().collect::<Vec<_>>().concat();
        }
        Ok(samples)
    }
}

impl Codec for Pnm {
    fn picture(&mut self) -> Decoded<Option<Vec<u8>>> {
        (self.rows_given == 0).then(|| self.samples(self.raster.height)).transpose()
    }

    /// PFM stores its rows from the bottom up, so it is read whole.
    fn band(&mut self, rows: usize, _threads: usize) -> Decoded<Option<Vec<u8>>> {
        (!self.raster.dtype.is_float()).then(|| self.samples(rows)).transpose()
    }
}
