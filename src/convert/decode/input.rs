//! The bytes of an input file: in memory if it is small, else read as they are needed.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::{Error, Result};

/// Files up to this long are read with one call.
const SMALL: u64 = 4 << 20;

/// An open file.
pub(super) enum Input {
    Memory(Cursor<Vec<u8>>),
    File { reader: BufReader<File>, len: u64 },
}

fn open(path: &Path) -> io::Result<(File, u64)> {
    let file = File::open(path)?;
    let len = file.metadata()?.len();
    Ok((file, len))
}

/// Reads the next `len` bytes without first clearing memory for them.
pub(super) fn read_vec(reader: impl Read, len: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(usize::try_from(len).unwrap_or(usize::MAX))?;
    reader.take(len).read_to_end(&mut bytes)?;
    if (bytes.len() as u64) < len { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(bytes) }
}

impl Input {
    /// Opens a file of which little will be read.
    pub(super) fn for_header(path: &Path) -> Result<Self> {
        let (file, len) = open(path).map_err(Error::io(path))?;
        Ok(Self::File { reader: BufReader::with_capacity(4096, file), len })
    }

    /// Opens a file that will be read to its end.
    pub(super) fn for_decoding(path: &Path) -> Result<Self> {
        let (mut file, len) = open(path).map_err(Error::io(path))?;
        if len > SMALL {
            return Ok(Self::File { reader: BufReader::with_capacity(64 << 10, file), len });
        }
        let mut bytes = vec![0; len as usize];
        file.read_exact(&mut bytes).map_err(Error::io(path))?;
        Ok(Self::Memory(Cursor::new(bytes)))
    }

    /// The length of the whole file.
    pub(super) fn len(&self) -> u64 {
        match self {
            Self::Memory(cursor) => cursor.get_ref().len() as u64,
            Self::File { len, .. } => *len,
        }
    }

    /// Reads at an offset without moving the position, so that threads can share the file.
    pub(super) fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        match self {
            Self::Memory(cursor) => {
                cursor.get_ref().get(offset as usize..).unwrap_or_default().read_exact(buffer)
            }
            Self::File { reader, .. } => reader.get_ref().read_exact_at(buffer, offset),
        }
    }

    /// The whole file.
    pub(super) fn into_bytes(self) -> io::Result<Vec<u8>> {
        match self {
            Self::Memory(cursor) => Ok(cursor.into_inner()),
            Self::File { mut reader, len } => reader.rewind().and_then(|()| read_vec(reader, len)),
        }
    }
}

/// Calls a method of whichever reader the input has.
macro_rules! forward {
    ($input:expr, $($call:tt)+) => {
        match $input {
            Input::Memory(cursor) => cursor.$($call)+,
            Input::File { reader, .. } => reader.$($call)+,
        }
    };
}

impl Read for Input {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        forward!(self, read(buffer))
    }

    fn read_exact(&mut self, buffer: &mut [u8]) -> io::Result<()> {
        forward!(self, read_exact(buffer))
    }
}

impl BufRead for Input {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        forward!(self, fill_buf())
    }

    fn consume(&mut self, len: usize) {
        forward!(self, consume(len))
    }
}

impl Seek for Input {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        match to {
            // A plain seek would throw the buffer away.
            SeekFrom::Current(by) => self.seek_relative(by).and_then(|()| self.stream_position()),
            _ => forward!(self, seek(to)),
        }
    }

    fn seek_relative(&mut self, by: i64) -> io::Result<()> {
        forward!(self, seek_relative(by))
    }

    fn stream_position(&mut self) -> io::Result<u64> {
        forward!(self, stream_position())
    }
}
