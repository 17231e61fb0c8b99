//! Which files are inputs, by name, and which codec reads one, by content.

use std::io::BufRead;
use std::path::Path;

use super::{Decoded, Input, Opened, Purpose, jpeg, png};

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
    "pgm", "ppm", "pnm", "pam", "pfm",
];
const VIDEOS: &[&str] = &[
    "mp4", "avi", "mov", "mkv", "webm", "m4v", "mpg", "mpeg", "wmv", "flv", "ogv", "3gp", "mts", "m2ts",
    "ts", "mxf", "y4m", "mjpeg", "h264", "h265",
];

/// The kind that a path's extension stands for, in any letter case.
pub(crate) fn file_kind(path: &Path) -> Option<FileKind> {
    let extension = path.extension()?;
    let kinds = [(IMAGES, FileKind::Image), (VIDEOS, FileKind::Video), (&["npy"], FileKind::Array)];
    let listed = |names: &[&str]| names.iter().any(|name| extension.eq_ignore_ascii_case(name));
    kinds.into_iter().find_map(|(names, kind)| listed(names).then_some(kind))
}

/// Reads a file's header with the codec that its first bytes call for.
pub(super) fn open(_path: &Path, mut input: Input, _purpose: Purpose) -> Decoded<Opened> {
    match input.fill_buf()? {
        [] => Err("the file is empty".into()),
        [0x89, b'P', b'N', b'G', ..] => png::open(input),
        [0xff, 0xd8, 0xff, ..] => jpeg::open(input),
        _ => Err("it is not an image, a video or an array".into()),
    }
}
