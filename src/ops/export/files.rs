//! Writes one sample of an array field as PNG or npy files.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;

use npyz::WriterBuilder;

use crate::array::Element;
use crate::ops::portions::{Portion, portion, portions};
use crate::store::Stored;
use crate::{DType, Error, Field, Result};

/// How a field's pictures or arrays are saved.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Format {
    Png,
    Npy,
}

impl Format {
    /// PNG where it holds every sample exactly.
    pub fn of(field: &Field) -> Result<Self> {
        if !field.role().is_picture() || !matches!(field.dtype(), DType::U8 | DType::U16) {
            return Ok(Self::Npy);
        }
        for index in 0..field.store().len() {
            let Some(stored) = field.locate(index)? else { continue };
            let grid = stored.grid();
            if grid.height == 0
                || grid.width == 0
                || !(1..=4).contains(&(grid.pixel_len / field.dtype().size()))
            {
                return Ok(Self::Npy);
            }
        }
        Ok(Self::Png)
    }

    pub fn extension(self) -> &'static str {
        if self == Self::Png { "png" } else { "npy" }
    }

    /// Saves a sample as `name` in `folder`: one file, or a folder of frames.
    pub fn save(self, stored: &Stored, folder: &Path, name: &str) -> Result<()> {
        let extension = self.extension();
        if !stored.entry.role.is_sequence(stored.shape.len()) {
            return self.save_file(
                &folder.join(format!("{name}.{extension}")),
                stored,
                &stored.shape,
                portions(stored),
            );
        }
        let folder = folder.join(name);
        fs::create_dir(&folder).map_err(Error::io(&folder))?;
        (0..stored.shape[0]).try_for_each(|frame| {
            let path = folder.join(format!("{frame:06}.{extension}"));
            self.save_file(&path, stored, &stored.shape[1..], [portion(stored, frame..frame + 1)].into_iter())
        })
    }

    fn save_file<'a>(
        self,
        path: &Path,
        stored: &Stored,
        dims: &[usize],
        portions: impl Iterator<Item = Result<Portion<'a>>>,
    ) -> Result<()> {
        let dtype = stored.entry.dtype;
        let mut file = BufWriter::with_capacity(1 << 16, File::create_new(path).map_err(Error::io(path))?);
        let mut failure = None;
        let portions = portions.map_while(|portion| portion.map_err(|error| failure = Some(error)).ok());
        let written = match self {
            Self::Png => write_png(&mut file, dtype, dims, portions),
            Self::Npy => write_npy(&mut file, dtype, dims, portions),
        };
        failure.map_or_else(|| written.and_then(|()| file.flush()).map_err(Error::io(path)), Err)
    }
}

fn write_png<'a>(
    file: impl Write,
    dtype: DType,
    dims: &[usize],
    portions: impl Iterator<Item = Portion<'a>>,
) -> io::Result<()> {
    use png::ColorType::{Grayscale, GrayscaleAlpha, Rgb, Rgba};
    let side = |axis: usize| u32::try_from(dims[axis]).map_err(io::Error::other);
    let mut encoder = png::Encoder::new(file, side(1)?, side(0)?);
    encoder.set_color([Grayscale, GrayscaleAlpha, Rgb, Rgba][dims.get(2).map_or(0, |channels| channels - 1)]);
    encoder.set_depth(if dtype == DType::U8 { png::BitDepth::Eight } else { png::BitDepth::Sixteen });
    // The fastest setting suits photos; masks are runs, which the next one packs far better.
    encoder.set_compression(if dims.len() == 3 {
        png::Compression::Fast
    } else {
        png::Compression::Balanced
    });
    let mut writer = encoder.write_header()?;
    let mut rows = writer.stream_writer_with_size(1 << 16)?;
    for mut portion in portions {
        if dtype == DType::U16 {
            portion.bytes.to_mut().chunks_exact_mut(2).for_each(<[u8]>::reverse);
        }
        rows.write_all(&portion.bytes)?;
    }
    rows.finish()?;
    Ok(writer.finish()?)
}

fn write_npy<'a>(
    mut file: impl Write,
    dtype: DType,
    dims: &[usize],
    portions: impl Iterator<Item = Portion<'a>>,
) -> io::Result<()> {
    let (kind, size) = match dtype {
        DType::Bool => ('b', 1),
        DType::BF16 => ('f', 4),
        _ if dtype.is_float() => ('f', dtype.size()),
        _ => (if dtype.holds(-1) { 'i' } else { 'u' }, dtype.size()),
    };
    let element = npyz::DType::Plain(format!("<{kind}{size}").parse().map_err(io::Error::other)?);
    let shape: Vec<_> = dims.iter().map(|&dim| dim as u64).collect();
    npyz::WriteOptions::new_header_only()
        .dtype(element)
        .shape(&shape)
        .writer(&mut file)
        .write_header_only()?;
    for Portion { bytes, .. } in portions {
        match dtype {
            DType::BF16 => half::bf16::read_all(&bytes)
                .try_for_each(|value| file.write_all(&value.to_f32().to_le_bytes()))?,
            _ => file.write_all(&bytes)?,
        }
    }
    Ok(())
}
