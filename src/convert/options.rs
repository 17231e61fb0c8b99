//! What to build, and how. Each option is the flag of `reelstore build` with the same name.

use std::fmt;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::str::FromStr;

use serde_json::{Map, Value, json};

use super::decode::{self, Extras, Purpose};
use super::pattern::Pattern;
use crate::error::require;
use crate::{DType, Error, Result};

/// The longest side that [`Resize`] accepts.
const MAX_SIDE: usize = 1 << 16;

/// An enum that is parsed from, and printed as, one of a few words.
macro_rules! choice {
    ($(#[$about:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident = $word:literal),+ $(,)? }) => {
        $(#[$about])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name { $($(#[$doc])* $variant),+ }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                match text.to_lowercase().as_str() {
                    $($word => Ok(Self::$variant),)+
                    _ => Err(Error::Invalid(format!("{text:?} is not one of {}", [$($word),+].join(", ")))),
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self { $(Self::$variant => $word),+ })
            }
        }
    };
}

choice! {
    /// What makes one sample.
    #[derive(Default)]
    Each {
        /// A folder of frames, or a video file.
        #[default]
        Video = "video",
        /// One image.
        Image = "image",
    }
}

choice! {
    /// How a picture is brought to an exact size of another shape.
    #[derive(Default)]
    Fit {
        /// Scale it to cover the size, and keep the centre.
        #[default]
        Crop = "crop",
        /// Scale it to lie within the size, and fill both margins with zeros or a mask's ignore value.
        Pad = "pad",
        /// Scale each side by itself.
        Stretch = "stretch",
    }
}

choice! {
    /// The channels of an image field.
    Channels {
        /// One.
        Gray = "gray",
        /// Red, green and blue.
        Rgb = "rgb",
        /// Red, green, blue and alpha.
        Rgba = "rgba",
    }
}

choice! {
    /// What to do with a picture's EXIF orientation.
    #[derive(Default)]
    Exif {
        /// Turn the picture upright.
        #[default]
        Apply = "apply",
        /// Keep the pixels as they are stored.
        Ignore = "ignore",
    }
}

choice! {
    /// Which image and mask fields are stored in tiles.
    #[derive(Default)]
    Tile {
        /// Those with a picture over 4096 pixels a side.
        #[default]
        Auto = "auto",
        /// All.
        On = "on",
        /// None.
        Off = "off",
    }
}

choice! {
    /// What to do with a sample that is unreadable or unpaired.
    #[derive(Default)]
    OnError {
        /// Fail.
        #[default]
        Stop = "stop",
        /// Drop it whole, and record it in the store's attributes.
        Skip = "skip",
    }
}

/// The size of stored pictures. Parsed from `N` or `HxW`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resize {
    /// The short side, keeping the proportions.
    ShortSide(usize),
    /// Height and width.
    Exact(usize, usize),
}

impl FromStr for Resize {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let sides: Result<Vec<usize>, _> =
            text.split(['x', 'X', '×']).map(|side| side.trim().parse()).collect();
        match sides.as_deref() {
            Ok(&[side]) => Ok(Self::ShortSide(side)),
            Ok(&[height, width]) => Ok(Self::Exact(height, width)),
            _ => Err(Error::Invalid(
                "give the short side, as in 256, or height and width, as in 224x320".into(),
            )),
        }
    }
}

impl fmt::Display for Resize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ShortSide(side) => write!(f, "{side}"),
            Self::Exact(height, width) => write!(f, "{height}x{width}"),
        }
    }
}

/// The mask value that means "not labelled". Parsed from a number or `none`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Ignore {
    /// 255 for masks drawn from polygons. Of other masks the store says nothing.
    #[default]
    Unstated,
    /// Every value is a label.
    None,
    /// This value.
    Value(i64),
}

impl FromStr for Ignore {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.parse() {
            Ok(value) => Ok(Self::Value(value)),
            Err(_) if text.eq_ignore_ascii_case("none") => Ok(Self::None),
            Err(_) => Err(Error::Invalid("give a whole number, or none".into())),
        }
    }
}

/// One of several contiguous ranges of the samples. Parsed from `I/N`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Part {
    index: u32,
    count: u32,
}

impl Part {
    /// Part `index` of `count`, from 0.
    pub fn new(index: u32, count: u32) -> Result<Self> {
        require!(
            index < count,
            "there is no part {index}/{count}: parts count from 0, so the last of 4 is 3/4"
        );
        Ok(Self { index, count })
    }

    /// The part's share of `samples` samples.
    pub(super) fn range(self, samples: usize) -> std::ops::Range<usize> {
        let start = |index: u32| (samples as u128 * u128::from(index) / u128::from(self.count)) as usize;
        start(self.index)..start(self.index + 1)
    }
}

impl FromStr for Part {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.split_once('/').map(|(index, count)| (index.parse(), count.parse())) {
            Some((Ok(index), Ok(count))) => Self::new(index, count),
            _ => Err(Error::Invalid("give the part and the number of parts, as in 0/4".into())),
        }
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.index, self.count)
    }
}

/// A field's name and where its content comes from. Parsed from `NAME=SOURCE`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Named<T> {
    /// The field's name.
    pub name: String,
    /// A pattern or a file.
    pub source: T,
}

impl<T: FromStr<Err: fmt::Display>> FromStr for Named<T> {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let named =
            text.split_once('=').filter(|(name, _)| !name.is_empty() && !name.contains(['/', '{', '*']));
        let (name, source) = named
            .ok_or_else(|| Error::Invalid(format!("put the field's name first, as in NAME='{text}'")))?;
        let source = source.parse().map_err(|problem| Error::Invalid(format!("{problem}")))?;
        Ok(Self { name: name.to_owned(), source })
    }
}

/// Everything that `reelstore build` can be told. [`Plan::new`](super::Plan::new) checks it.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The store to write.
    pub output: PathBuf,
    /// A folder whose layout is worked out, giving the field `frames` or `image`.
    pub folder: Option<PathBuf>,
    /// What makes one sample.
    pub each: Each,
    /// Image fields. A name may be given again with another pattern, here and for masks and tensors.
    pub images: Vec<Named<Pattern>>,
    /// Mask fields.
    pub masks: Vec<Named<Pattern>>,
    /// Tensor fields.
    pub tensors: Vec<Named<Pattern>>,
    /// Fields with one row of a `.npy` or idx file for each sample.
    pub rows: Vec<Named<PathBuf>>,
    /// Mask fields drawn from COCO, LabelMe or contour files.
    pub polygons: Vec<Named<Pattern>>,
    /// Tables whose rows are joined to the samples.
    pub tables: Vec<PathBuf>,
    /// The tables' column that names the samples.
    pub on: Option<String>,
    /// The tables' column that gives the samples their keys, in place of the captures.
    pub key: Option<String>,
    /// Text columns to store as ids.
    pub categories: Vec<String>,
    /// The mask value that means "not labelled".
    pub ignore: Ignore,
    /// The size of stored pictures. By default they keep theirs.
    pub resize: Option<Resize>,
    /// How pictures are brought to a [`Resize::Exact`].
    pub fit: Option<Fit>,
    /// The channels of image fields. By default the sources'.
    pub channels: Option<Channels>,
    /// The element type of image fields. By default the sources'.
    pub dtype: Option<DType>,
    /// Keep only the first of every so many frames.
    pub every: Option<NonZeroUsize>,
    /// What to do with EXIF orientation.
    pub exif: Exif,
    /// Which fields are tiled.
    pub tile: Tile,
    /// What to do with a sample that is unreadable or unpaired.
    pub on_error: OnError,
    /// Plan only. More videos are opened, for a better estimate, and the plan cannot be run.
    pub dry_run: bool,
    /// Whether an existing `output` is replaced.
    pub force: bool,
    /// How many threads decode. By default one a core.
    pub threads: Option<NonZeroUsize>,
    /// Build only this range of the samples.
    pub part: Option<Part>,
}

impl Options {
    /// Fails if the options make no sense whatever the files hold.
    pub fn validate(&self) -> Result<()> {
        let has_images = self.folder.is_some() || !self.images.is_empty() || !self.rows.is_empty();
        require!(
            has_images || !self.masks.is_empty() || !self.tensors.is_empty(),
            "there is nothing to build from; give a folder, or --image, --mask, --tensor or --rows"
        );
        require!(self.output.file_name().is_some(), "the output must name a file, as in -o data.reel");
        require!(
            has_images || self.polygons.is_empty(),
            "--polygons needs images, for the size of its masks"
        );
        for (flag, column) in [("--on", &self.on), ("--key", &self.key)] {
            require!(
                column.is_none() || !self.tables.is_empty(),
                "{flag} names a column of a --table, but none is given"
            );
        }
        require!(self.threads.is_none_or(|threads| threads.get() <= 1024), "--threads can be at most 1024");
        let sides = match self.resize {
            Some(Resize::Exact(height, width)) => [height, width],
            _ if self.fit.is_some() => return Err(Error::Invalid("--fit needs --resize HxW".into())),
            Some(Resize::ShortSide(side)) => [side; 2],
            None => [1; 2],
        };
        require!(
            sides.iter().all(|side| (1..=MAX_SIDE).contains(side)),
            "--resize takes 1 to {MAX_SIDE} pixels a side"
        );
        require!(
            matches!(self.dtype, None | Some(DType::U8 | DType::U16 | DType::F16 | DType::F32)),
            "--dtype is one of u8, u16, f16, f32"
        );
        self.validate_names()
    }

    fn validate_names(&self) -> Result<()> {
        let mut names: Vec<&str> = self.folder.iter().map(|_| self.folder_field()).collect();
        names.extend(self.rows.iter().map(|field| field.name.as_str()));
        for fields in [&self.images, &self.masks, &self.tensors, &self.polygons] {
            names.extend(by_name(fields).into_iter().map(|(name, _)| name));
        }
        for (number, name) in names.iter().enumerate() {
            require!(
                !["", "key", "split"].contains(name),
                "a field cannot be named {name:?}; choose another name"
            );
            require!(!names[..number].contains(name), "two fields are named {name}; rename one");
        }
        Ok(())
    }

    /// The name of the field that [`folder`](Self::folder) gives.
    pub(super) fn folder_field(&self) -> &'static str {
        if self.each == Each::Image { "image" } else { "frames" }
    }

    /// How to decode a field's files.
    pub(super) fn decoding(&self, purpose: Purpose) -> decode::Options {
        let is_exact = purpose != Purpose::Image;
        let extras = Extras {
            depth: is_exact || self.dtype.is_some_and(|dtype| dtype != DType::U8),
            alpha: is_exact || self.channels == Some(Channels::Rgba),
        };
        decode::Options { purpose, exif: self.exif == Exif::Apply, extras }
    }

    pub(super) fn thread_count(&self) -> usize {
        self.threads.map_or_else(crate::threads::available, NonZeroUsize::get)
    }

    pub(super) fn frame_step(&self) -> usize {
        self.every.map_or(1, NonZeroUsize::get)
    }

    /// The options that shaped the content, for the store's attributes. They are the same in every
    /// part, at any thread count, and wherever the data lies.
    pub(super) fn recorded(&self) -> Map<String, Value> {
        let exact = matches!(self.resize, Some(Resize::Exact(..)));
        let entries = [
            ("resize", json!(self.resize.map(|size| size.to_string()))),
            ("fit", json!(exact.then(|| self.fit.unwrap_or_default().to_string()))),
            ("channels", json!(self.channels.map(|channels| channels.to_string()))),
            ("dtype", json!(self.dtype)),
            ("every", json!(self.frame_step())),
            // A value is kept with each mask field; that there is none is said only here.
            ("ignore", json!((self.ignore == Ignore::None).then_some("none"))),
            ("exif", json!(self.exif.to_string())),
        ];
        entries
            .into_iter()
            .filter(|entry| !entry.1.is_null())
            .map(|(name, value)| (name.into(), value))
            .collect()
    }
}

/// Each name once, in the order given, with all its patterns.
pub(super) fn by_name(fields: &[Named<Pattern>]) -> Vec<(&str, Vec<Pattern>)> {
    let mut grouped: Vec<(&str, Vec<Pattern>)> = Vec::new();
    for Named { name, source } in fields {
        match grouped.iter_mut().find(|group| group.0 == name) {
            Some(group) => group.1.push(source.clone()),
            None => grouped.push((name, vec![source.clone()])),
        }
    }
    grouped
}
