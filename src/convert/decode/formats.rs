//! Which files are inputs, by name, and which codec reads one, by content.

use std::io::BufRead;
use std::path::Path;

use super::rows::idx_dtype;
use super::{Decoded, Input, Opened, Options, arrays, bmp, gif, jpeg, png, pnm, tiff, video, webp};

/// What a file's extension suggests. It guides the search for inputs, never decoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FileKind {
    /// A picture. GIF, WebP, PNG and TIFF files may still turn out to hold several frames.
    Image,
    /// A video.
    Video,
    /// A numpy array.
    Array,
}

const IMAGES: &[&str] = &[
    "png", "jpg", "jpeg", "jpe", "jfif", "mpo", "apng", "tif", "tiff", "btf", "bmp", "webp", "gif", "pbm",
    "pgm", "ppm", "pnm", "pfm",
];
const VIDEOS: &[&str] = &[
    "mp4", "avi", "mov", "mkv", "webm", "m4v", "mpg", "mpeg", "wmv", "flv", "ogv", "3gp", "mts", "m2ts",
    "ts", "mxf", "y4m", "mjpeg", "h264", "h265",
];
/// Pictures that no codec reads.
const FOREIGN: &[&str] = &["heic", "heif", "avif", "jp2", "j2k", "jxl", "dcm", "exr", "tga"];

fn has_extension(path: &Path, names: &[&str]) -> bool {
    path.extension().is_some_and(|extension| names.iter().any(|name| extension.eq_ignore_ascii_case(name)))
}

/// Whether a path's extension is that of a picture in a format that is not read.
pub(crate) fn is_foreign_picture(path: &Path) -> bool {
    has_extension(path, FOREIGN)
}

/// The kind that a path's extension stands for, in any letter case.
pub(crate) fn file_kind(path: &Path) -> Option<FileKind> {
    let kinds = [(IMAGES, FileKind::Image), (VIDEOS, FileKind::Video), (&["npy"], FileKind::Array)];
    kinds.into_iter().find_map(|(names, kind)| has_extension(path, names).then_some(kind))
}

/// Reads a file's header with the codec that its first bytes call for.
pub(super) fn open(path: &Path, mut input: Input, options: Options) -> Decoded<Opened> {
    let Options { purpose, extras, .. } = options;
    let named_video = file_kind(path) == Some(FileKind::Video);
    match input.fill_buf()? {
        [] => Err("the file is empty".into()),
        [0x89, b'P', b'N', b'G', ..] => png::open(path, input, purpose),
        // A Motion JPEG video is nothing but JPEG files in a row.
        [0xff, 0xd8, 0xff, ..] if !named_video => jpeg::open(input),
        [b'I', b'I', 42 | 43, 0, ..] | [b'M', b'M', 0, 42 | 43, ..] => tiff::open(input, purpose),
        [b'G', b'I', b'F', b'8', ..] => gif::open(input, purpose),
        [b'B', b'M', ..] => bmp::open(input),
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => webp::open(input),
        [b'P', b'1'..=b'6' | b'f' | b'F', b' ' | b'\t' | b'\r' | b'\n' | b'#', ..] => {
            pnm::open(input, purpose)
        }
        [0x93, b'N', b'U', b'M', b'P', b'Y', ..] | [0x1f, 0x8b, ..] | [b'P', b'K', 3, 4, ..] => {
            arrays::open(input, purpose)
        }
        start if is_unsupported_picture(start) => {
            Err("HEIC, AVIF and JPEG 2000 pictures are not supported; convert it to PNG or JPEG".into())
        }
        start if named_video || is_video(start) => video::open(path, purpose, extras),
        &[0, 0, code, ..] if idx_dtype(code).is_some() => arrays::open(input, purpose),
        _ => Err("it is not a PNG, JPEG, TIFF, BMP, WebP, GIF, PNM, .npy or idx file, nor a video".into()),
    }
}

/// Whether a file is a still picture in the container of MP4, from which ffmpeg might take one tile.
fn is_unsupported_picture(start: &[u8]) -> bool {
    matches!(
        start.get(4..12),
        Some(b"ftypheic" | b"ftypheix" | b"ftypmif1" | b"ftypavif" | b"jP  \r\n\x87\n")
    )
}

/// Whether a file starts as one of the usual video containers does.
fn is_video(start: &[u8]) -> bool {
    const MARKS: [(usize, &[u8]); 11] = [
        (4, b"ftyp"),
        (4, b"moov"),
        (4, b"mdat"),
        (4, b"wide"),
        (8, b"AVI "),
        (0, b"\x1a\x45\xdf\xa3"),
        (0, b"\0\0\x01\xba"),
        (0, b"\x30\x26\xb2\x75"),
        (0, b"FLV"),
        (0, b"OggS"),
        (0, b"YUV4MPEG2"),
    ];
    MARKS.iter().any(|&(offset, mark)| start.get(offset..).is_some_and(|rest| rest.starts_with(mark)))
}
