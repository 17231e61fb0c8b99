//! The rows of a `.npy` or idx file, read in order in bounded memory.

use std::io::{BufRead, Read};
use std::path::{Path, PathBuf};

use flate2::bufread::MultiGzDecoder;
use npyz::{Endianness, NpyHeader, Order, TypeChar};

use super::input::read_vec;
use super::raster::{swap_bytes, zeroed};
use super::{Decoded, Input, TRUNCATED, guarded};
use crate::array::{MAX_DIMS, Shape};
use crate::{Array, DType, Result};

/// About how many bytes of a Fortran-ordered array are transposed at a time.
const BLOCK_LEN: usize = 64 << 20;
/// The most bytes in a header.
const HEADER_LIMIT: u64 = 1 << 20;

/// An array file, seen as a list of rows along its first axis.
pub(crate) struct Rows {
    path: PathBuf,
    file: ArrayFile,
}

impl Rows {
    /// Opens a `.npy`, idx or gzipped idx file and reads its header.
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let input = Input::for_header(path)?;
        let file = guarded(path, || {
            let file = ArrayFile::open(input)?;
            if file.shape.is_empty() { Err("it holds one number, not rows".into()) } else { Ok(file) }
        })?;
        Ok(Self { path: path.to_owned(), file })
    }

    /// The element type.
    pub(crate) fn dtype(&self) -> DType {
        self.file.dtype
    }

    /// The shape of the whole array. The first dimension counts the rows.
    pub(crate) fn shape(&self) -> Shape {
        self.file.shape
    }

    /// Reads `count` rows from row `start` on, as one C-ordered array. Reading in order is fastest.
    pub(crate) fn read(&mut self, start: usize, count: usize) -> Result<Array> {
        let mut shape = self.file.shape;
        shape[0] = count;
        Array::new(self.file.dtype, &shape, guarded(&self.path, || self.file.read(start, count))?)
    }
}

/// The elements of an array file, which may be compressed.
enum Elements {
    Plain(Input),
    Gzip(Box<MultiGzDecoder<Input>>),
    /// Only while a gzip stream is being started again.
    Closed,
}

/// The header of an array file, and its elements.
pub(super) struct ArrayFile {
    pub dtype: DType,
    pub shape: Shape,
    big_endian: bool,
    fortran: bool,
    /// Whether the file holds `u64`, which is read as `i64` where the values allow.
    unsigned_64: bool,
    elements: Elements,
    /// Where the first element lies, and where reading stands, in the uncompressed file.
    offset: u64,
    position: u64,
    /// The first row and the bytes of the transposed part of a Fortran-ordered array.
    block: (usize, Vec<u8>),
}

/// What a header says: element type, whether that is `u64`, big-endian, Fortran order, dimensions.
type Description = (DType, bool, bool, bool, Vec<u64>);

fn npy_header(mut reader: impl Read) -> Decoded<Description> {
    let mut bytes = read_vec(&mut reader, 8)?;
    let text_len = read_vec(&mut reader, if bytes[6] == 1 { 2 } else { 4 })?;
    bytes.extend(&text_len);
    let text_len = text_len.iter().rfold(0, |len, &byte| len << 8 | u64::from(byte));
    let text = read_vec(reader, text_len.min(HEADER_LIMIT))?;
    // The parser's time is exponential in the nesting. An array of plain numbers opens a dict and a tuple.
    if text.iter().filter(|byte| b"([{".contains(byte)).count() > 2 {
        return Err("structured arrays are not supported; save numbers or booleans".into());
    }
    let header = NpyHeader::from_reader(bytes.as_slice().chain(&text[..]))?;
    let unsupported =
        || format!("arrays of {} are not supported; save numbers or booleans", header.dtype().descr());
    let npyz::DType::Plain(element) = header.dtype() else {
        return Err(unsupported().into());
    };
    let dtype = match (element.type_char(), element.size_field()) {
        (TypeChar::Bool, 1) => DType::Bool,
        (TypeChar::Uint, 8) => DType::I64,
        (TypeChar::Uint, size @ 1..=8) => format!("u{}", size * 8).parse()?,
        (TypeChar::Int, size @ 1..=8) => format!("i{}", size * 8).parse()?,
        (TypeChar::Float, size @ 2..=8) => format!("f{}", size * 8).parse()?,
        _ => return Err(unsupported().into()),
    };
    let unsigned_64 = dtype == DType::I64 && element.type_char() == TypeChar::Uint;
    let big_endian = element.endianness() == Endianness::Big;
    Ok((dtype, unsigned_64, big_endian, header.order() == Order::Fortran, header.shape().to_vec()))
}

fn idx_header(mut reader: impl Read) -> Decoded<Description> {
    let mut word = || {
        let mut word = [0; 4];
        reader.read_exact(&mut word).map(|()| word)
    };
    let [_, _, code, ndim] = word()?;
    let dtype = idx_dtype(code).ok_or("it is not a .npy or idx file")?;
    let dims =
        (0..ndim).map(|_| word().map(|dim| u32::from_be_bytes(dim).into())).collect::<Result<_, _>>()?;
    Ok((dtype, false, true, false, dims))
}

/// The element type that the third byte of an idx file stands for.
pub(super) fn idx_dtype(code: u8) -> Option<DType> {
    use DType::*;
    [(8, U8), (9, I8), (11, I16), (12, I32), (13, F32), (14, F64)]
        .into_iter()
        .find(|known| known.0 == code)
        .map(|known| known.1)
}

impl Read for Elements {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        match self {
            Self::Plain(input) => input.read(buffer),
            Self::Gzip(stream) => stream.read(buffer),
            Self::Closed => Ok(0),
        }
    }
}

impl ArrayFile {
    pub(super) fn open(mut input: Input) -> Decoded<Self> {
        let gzip = input.fill_buf()?.starts_with(&[0x1f, 0x8b]);
        let capacity = if gzip { input.len().saturating_mul(1032) } else { input.len() };
        let mut elements =
            if gzip { Elements::Gzip(Box::new(MultiGzDecoder::new(input))) } else { Elements::Plain(input) };

        let mut head = (&mut elements).take(HEADER_LIMIT);
        let mut magic = Vec::new();
        (&mut head).take(2).read_to_end(&mut magic)?;
        let (dtype, unsigned_64, big_endian, fortran, dims) = match magic[..] {
            [0x93, b'N'] => npy_header(magic.chain(&mut head))?,
            [0, 0] => idx_header(magic.chain(&mut head))?,
            [b'P', b'K'] => {
                return Err("it is a zip or .npz archive; unzip it and name a .npy file inside".into());
            }
            _ => return Err("it is not a .npy or idx file".into()),
        };
        let offset = HEADER_LIMIT - head.limit();
        if dims.len() > MAX_DIMS {
            return Err(format!("it has {} dimensions; the limit is {MAX_DIMS}", dims.len()).into());
        }
        let shape: Shape = dims.iter().map(|&dim| usize::try_from(dim).unwrap_or(usize::MAX)).collect();
        if shape.byte_len(dtype.size()).is_none_or(|len| len as u64 + offset > capacity) {
            let claim = format!("its header claims a {shape} array of {dtype}, more than the file can hold");
            return Err(format!("{claim}; it is truncated or damaged").into());
        }
        let fortran = fortran && shape.len() > 1;
        let block = (0, Vec::new());
        Ok(Self { dtype, shape, big_endian, fortran, unsigned_64, elements, offset, position: offset, block })
    }

    /// Rows along the first axis. An array without dimensions is one row.
    pub(super) fn rows(&self) -> usize {
        self.shape.first().copied().unwrap_or(1)
    }

    fn row_len(&self) -> usize {
        self.shape.iter().skip(1).product::<usize>() * self.dtype.size()
    }

    /// The little-endian, C-ordered elements of `count` rows from row `start` on.
    pub(super) fn read(&mut self, start: usize, count: usize) -> Decoded<Vec<u8>> {
        if start + count > self.rows() {
            return Err(format!("it has only {} rows", self.rows()).into());
        }
        let row_len = self.row_len();
        let mut bytes = if self.fortran && count * row_len > 0 {
            let (first, block) = &self.block;
            if start < *first || (start + count - first) * row_len > block.len() {
                self.block = (start, Vec::new());
                self.block.1 =
                    self.transpose(start, (BLOCK_LEN / row_len).clamp(count, self.rows() - start))?;
            }
            self.block.1[(start - self.block.0) * row_len..][..count * row_len].to_vec()
        } else {
            self.read_at(start * row_len, count * row_len)?
        };
        if self.big_endian {
            swap_bytes(&mut bytes, self.dtype.size());
        }
        if self.unsigned_64 && bytes.chunks_exact(8).any(|value| value[7] >= 0x80) {
            return Err("it holds uint64 values that are too large for int64".into());
        }
        Ok(bytes)
    }

    /// Gathers rows of a Fortran-ordered array, in which each element's values over all rows lie together.
    fn transpose(&mut self, start: usize, count: usize) -> Decoded<Vec<u8>> {
        let (size, rows, row_len) = (self.dtype.size(), self.rows(), self.row_len());
        let dims = Shape::new(&self.shape[1..]);
        let mut bytes = zeroed(count * row_len)?;
        for column in 0..row_len / size {
            let values = self.read_at((column * rows + start) * size, count * size)?;
            let (place, _) =
                dims.iter().fold((0, column), |(place, rest), dim| (place * dim + rest % dim, rest / dim));
            for (row, value) in bytes.chunks_exact_mut(row_len).zip(values.chunks_exact(size)) {
                row[place * size..][..size].copy_from_slice(value);
            }
        }
        Ok(bytes)
    }

    /// Reads `len` bytes that lie `at` bytes after the first element.
    fn read_at(&mut self, at: usize, len: usize) -> Decoded<Vec<u8>> {
        use std::io::{Seek, copy, sink};
        let target = self.offset + at as u64;
        if let Elements::Plain(input) = &mut self.elements {
            input.seek_relative(target as i64 - self.position as i64)?;
        } else {
            if target < self.position
                && let Elements::Gzip(stream) = std::mem::replace(&mut self.elements, Elements::Closed)
            {
                let mut input = stream.into_inner();
                input.rewind()?;
                (self.elements, self.position) = (Elements::Gzip(Box::new(MultiGzDecoder::new(input))), 0);
            }
            let gap = target - self.position;
            if copy(&mut (&mut self.elements).take(gap), &mut sink())? < gap {
                return Err(TRUNCATED.into());
            }
        }
        let bytes = read_vec(&mut self.elements, len as u64)?;
        self.position = target + len as u64;
        if matches!(self.elements, Elements::Gzip(_)) && at + len == self.rows() * self.row_len() {
            // The stream's checksum is compared only when its end is read.
            self.position += self.elements.read(&mut [0])? as u64;
        }
        Ok(bytes)
    }
}
