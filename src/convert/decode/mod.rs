//! Turns image, video and array files into arrays.
//!
//! [`Source::open`] tells a file's format by its content and reads its header. The source is then
//! consumed as one [still](Source::still), as [frames](Source::frames) or as [bands](Source::bands).
//! A codec only delivers samples as they are stored; what they mean is settled once, in `raster`.

mod arrays;
mod bmp;
mod channels;
mod formats;
mod gif;
mod input;
mod jpeg;
mod orientation;
mod png;
mod pnm;
mod raster;
mod rows;
mod tiff;
mod video;
mod webp;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::{io, iter};

pub(crate) use channels::convert_channels;
pub(crate) use formats::{FileKind, file_kind, is_foreign_picture};
pub(crate) use rows::Rows;

use self::input::Input;
use self::orientation::Orientation;
use self::raster::Raster;
use crate::array::Shape;
use crate::{Array, DType, Error, Result};

/// Bands are a multiple of this many rows high, which is the edge of a store's tiles.
const BAND_STEP: usize = 64;
/// About how many bytes a band holds.
const BAND_LEN: usize = 16 << 20;

/// What the decoded values are for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// `HWC` colours: palettes are looked up, CMYK becomes RGB, and grey has one channel.
    Image,
    /// `HW` labels: palettes keep their indices, and one bit gives 0 and 1.
    Mask,
    /// An array as it is stored. A picture is `HW` if it has one channel, else `HWC`.
    Tensor,
}

/// How to decode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Options {
    /// What the values are for.
    pub purpose: Purpose,
    /// Whether to turn pictures upright by their EXIF orientation. A video's rotation always applies.
    pub exif: bool,
    /// What to keep of a video.
    pub extras: Extras,
}

/// What a video may have beyond 8-bit RGB.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Extras {
    /// Colour of more than 8 bits a sample. Grey always keeps its depth.
    pub depth: bool,
    /// An alpha channel.
    pub alpha: bool,
}

/// How many pictures a file holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Count {
    /// One, and it is not a sequence.
    Still,
    /// A sequence of exactly this many frames.
    Exactly(usize),
    /// A video, whose container suggests this many frames. Only decoding tells the true number.
    About(usize),
}

impl Count {
    /// The count and the frame rate of an animation. One frame alone is a still.
    fn of_animation(frames: usize, seconds: f64) -> (Self, Option<f64>) {
        if frames == 1 {
            (Self::Still, None)
        } else {
            (Self::Exactly(frames), (seconds > 0.0).then(|| frames as f64 / seconds))
        }
    }
}

/// What decoding a file will give.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Header {
    /// The shape of the still or of each frame, upright, as [`Purpose`] describes it.
    pub shape: Shape,
    /// The element type.
    pub dtype: DType,
    /// Whether the file is a still or a sequence.
    pub count: Count,
    /// The mean frames a second of a video or animation.
    pub frame_rate: Option<f64>,
    /// What a video has, but decoding will not give.
    pub dropped: Extras,
}

/// Why a file cannot be decoded. [`guarded`] adds the file's name.
type Problem = Box<dyn std::error::Error + Send + Sync>;
type Decoded<T> = std::result::Result<T, Problem>;

/// Reads one format's samples, laid out as its [`Opened::raster`] says.
trait Codec: Send {
    /// The next whole picture, or `None` after the last.
    fn picture(&mut self) -> Decoded<Option<Vec<u8>>>;

    /// Called before the first picture: from now on, give only the first of every `step` pictures.
    /// Returns false if the caller has to drop the others itself.
    fn keep_every(&mut self, _step: usize) -> bool {
        false
    }

    /// The next `rows` rows of the first picture, or `None` if it can only be decoded whole.
    fn band(&mut self, _rows: usize, _threads: usize) -> Decoded<Option<Vec<u8>>> {
        Ok(None)
    }
}

/// A file whose header a codec has read.
struct Opened {
    codec: Box<dyn Codec>,
    raster: Raster,
    orientation: Orientation,
    count: Count,
    frame_rate: Option<f64>,
    dropped: Extras,
}

impl Opened {
    /// One upright picture.
    fn still(codec: impl Codec + 'static, raster: Raster) -> Self {
        let (codec, orientation) = (Box::new(codec), Orientation::UPRIGHT);
        Self { codec, raster, orientation, count: Count::Still, frame_rate: None, dropped: Extras::default() }
    }
}

/// An open image, video or array file.
pub(crate) struct Source {
    path: PathBuf,
    purpose: Purpose,
    header: Header,
    opened: Opened,
}

/// Reads only a file's header, which for a video means starting ffmpeg. To decode the file too, use [`Source::open`].
pub(crate) fn probe(path: &Path, options: Options) -> Result<Header> {
    Ok(Source::new(path, Input::for_header(path)?, options)?.header)
}

impl Source {
    /// Opens a file in order to decode it.
    pub(crate) fn open(path: &Path, options: Options) -> Result<Self> {
        Self::new(path, Input::for_decoding(path)?, options)
    }

    fn new(path: &Path, input: Input, options: Options) -> Result<Self> {
        let mut opened = guarded(path, || formats::open(path, input, options))?;
        if !options.exif {
            opened.orientation = Orientation::UPRIGHT;
        }
        let Opened { raster, orientation, count, frame_rate, dropped, .. } = &opened;
        let shape = orientation.turn_shape(raster.shape(options.purpose));
        let header = Header {
            shape,
            dtype: raster.dtype_for(options.purpose),
            count: *count,
            frame_rate: *frame_rate,
            dropped: *dropped,
        };
        Ok(Self { path: path.to_owned(), purpose: options.purpose, header, opened })
    }

    /// What decoding will give.
    pub(crate) fn header(&self) -> Header {
        self.header
    }

    /// Decodes a still, or the first frame of a sequence.
    pub(crate) fn still(mut self) -> Result<Array> {
        self.first_picture()
    }

    /// Decodes frames 0, `every`, `2 * every` and so on, one at a time. A still is one frame.
    /// Nothing follows an error, and dropping the iterator stops a video's decoder.
    pub(crate) fn frames(mut self, every: usize) -> impl Iterator<Item = Result<Array>> + Send + use<> {
        let unwanted = if self.opened.codec.keep_every(every.max(1)) { 0 } else { every.saturating_sub(1) };
        let mut skip = 0;
        until_error(move || {
            for _ in 0..std::mem::replace(&mut skip, unwanted) {
                if guarded(&self.path, || self.opened.codec.picture())?.is_none() {
                    return Ok(None);
                }
            }
            self.next_picture()
        })
    }

    /// Decodes a still from top to bottom, in bands of about 16 MB. Every band but the last is a
    /// multiple of 64 rows high. Formats that cannot be read in parts are decoded whole, then cut.
    /// The strips or tiles of a TIFF are shared among `threads` threads.
    pub(crate) fn bands(mut self, threads: usize) -> impl Iterator<Item = Result<Array>> + Send + use<> {
        let Header { shape, dtype, .. } = self.header;
        let height = shape.first().copied().unwrap_or(1);
        let row_len = shape.iter().skip(1).product::<usize>() * dtype.size();
        let widest = row_len.max(self.opened.raster.row_len()).max(1);
        let band_height = (BAND_LEN / widest / BAND_STEP).max(1) * BAND_STEP;
        let mut tops = (0..height).step_by(band_height);
        let mut whole: Option<Array> = None;
        until_error(move || {
            let Some(top) = tops.next() else {
                return Ok(None);
            };
            let rows = band_height.min(height - top);
            if rows == height {
                return self.first_picture().map(Some);
            }
            let whole = match &whole {
                Some(whole) => whole,
                None => match self.next_band(rows, threads)? {
                    Some(band) => return Ok(Some(band)),
                    None => whole.insert(self.first_picture()?),
                },
            };
            let mut shape = shape;
            shape[0] = rows;
            Array::new(dtype, &shape, whole.bytes()[top * row_len..][..rows * row_len].to_vec()).map(Some)
        })
    }

    fn first_picture(&mut self) -> Result<Array> {
        self.next_picture()?.ok_or_else(|| Error::input(&self.path, "it holds no frames"))
    }

    fn next_picture(&mut self) -> Result<Option<Array>> {
        let Opened { codec, raster, orientation, .. } = &mut self.opened;
        guarded(&self.path, || {
            let Some(samples) = codec.picture()? else {
                return Ok(None);
            };
            Ok(Some(orientation.turn(raster.interpret(samples, None, self.purpose)?)?))
        })
    }

    fn next_band(&mut self, rows: usize, threads: usize) -> Result<Option<Array>> {
        let Opened { codec, raster, orientation, .. } = &mut self.opened;
        if *orientation != Orientation::UPRIGHT {
            return Ok(None);
        }
        guarded(&self.path, || {
            codec
                .band(rows, threads)?
                .map(|samples| raster.interpret(samples, Some(rows), self.purpose))
                .transpose()
        })
    }
}

/// The items that `next` gives, up to and including its first error.
fn until_error<T>(next: impl FnMut() -> Result<Option<T>>) -> impl Iterator<Item = Result<T>> {
    let mut next = Some(next);
    iter::from_fn(move || {
        let item = next.as_mut()?().transpose();
        if !matches!(item, Some(Ok(_))) {
            next = None;
        }
        item
    })
}

/// What is said of a file that ends too soon.
const TRUNCATED: &str = "the file is truncated; copy or download it again";

/// Runs a codec, and turns its failure, even a panic, into an error that names the file.
fn guarded<T>(path: &Path, decode: impl FnOnce() -> Decoded<T>) -> Result<T> {
    let outcome = catch_unwind(AssertUnwindSafe(decode))
        .unwrap_or_else(|_| Err("the decoder failed on it; the file is probably damaged".into()));
    outcome.map_err(|problem| {
        let mut causes = iter::successors(Some(&*problem as &dyn std::error::Error), |cause| cause.source());
        if causes.any(is_early_end) { Error::input(path, TRUNCATED) } else { Error::input(path, problem) }
    })
}

/// Whether an error is one of the libraries' ways to say that a file ended too soon.
fn is_early_end(cause: &(dyn std::error::Error + 'static)) -> bool {
    let read_error = match cause.downcast_ref() {
        Some(image::ImageError::IoError(error)) => Some(error),
        _ => cause.downcast_ref::<io::Error>(),
    };
    read_error.is_some_and(|error| error.kind() == io::ErrorKind::UnexpectedEof)
        || matches!(cause.downcast_ref(), Some(::gif::DecodingError::UnexpectedEof))
}
