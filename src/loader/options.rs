//! What a loader is asked to do.

use std::str::FromStr;

use crate::array::Size;
use crate::batch::BatchOptions;
use crate::{Error, Result};

/// Where in a sequence a clip lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClipMode {
    /// Anywhere, uniformly.
    Random,
    /// In the middle.
    Center,
    /// From the first frame to the last, evenly spaced.
    Spread,
    /// Every window is an item, and the last one ends at the last frame.
    All,
}

impl FromStr for ClipMode {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "random" => Ok(Self::Random),
            "center" => Ok(Self::Center),
            "spread" => Ok(Self::Spread),
            "all" => Ok(Self::All),
            _ => Err(Error::Invalid(format!("a clip's mode is random, center, spread or all, not {text:?}"))),
        }
    }
}

/// A fixed number of frames of each sequence. A short one repeats its last frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Clip {
    /// Frames in the clip.
    pub frames: usize,
    /// From one of them to the next.
    pub step: usize,
    /// By default random when shuffling, else centred.
    pub mode: Option<ClipMode>,
    /// From one window's start to the next, for [`ClipMode::All`]. By default `frames * step`.
    pub hop: Option<usize>,
}

impl Clip {
    /// Consecutive frames.
    pub fn new(frames: usize) -> Self {
        Self { frames, step: 1, mode: None, hop: None }
    }
}

/// A resize of the whole picture, before any crop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resize {
    /// The shorter side becomes this, and the proportions stay.
    ShortSide(usize),
    /// To this height and width.
    Exact(Size),
}

/// Which part of each picture is taken. A picture smaller than the crop is padded at its right and bottom.
#[derive(Clone, Debug, PartialEq)]
pub enum Crop {
    /// Anywhere, uniformly.
    Random(Size),
    /// In the middle.
    Center(Size),
    /// A box of random area and proportions, resized; drawn as torchvision's `RandomResizedCrop` draws it.
    RandomResized {
        /// The output's height and width.
        size: Size,
        /// The least and most of the picture's area.
        scale: (f64, f64),
        /// The least and most width by height.
        ratio: (f64, f64),
    },
    /// Every window of a grid is an item, and the last ones end at the edges.
    Grid {
        /// A window's height and width.
        size: Size,
        /// From one window to the next. By default `size`.
        hop: Option<Size>,
    },
    /// A crop that holds a foreground pixel.
    Foreground(Foreground),
}

impl Crop {
    /// [`Crop::RandomResized`] with torchvision's defaults.
    pub fn random_resized(size: Size) -> Self {
        Self::RandomResized { size, scale: (0.08, 1.0), ratio: (3.0 / 4.0, 4.0 / 3.0) }
    }

    pub(super) fn size(&self) -> Option<Size> {
        match self {
            Self::Random(size)
            | Self::Center(size)
            | Self::RandomResized { size, .. }
            | Self::Grid { size, .. } => Some(*size),
            Self::Foreground(foreground) => foreground.size,
        }
    }
}

/// A crop, and a clip, around a pixel drawn uniformly from a mask's foreground.
#[derive(Clone, Debug, PartialEq)]
pub struct Foreground {
    /// Height and width; `None` keeps the whole frame.
    pub size: Option<Size>,
    /// The mask field.
    pub mask: String,
    /// How often a crop is placed this way rather than anywhere.
    pub probability: f64,
    /// The values that count. By default all but 0 and the ignore value.
    pub values: Option<Vec<i64>>,
    /// Choose among the sample's classes first, each as likely as any other.
    pub balance: bool,
}

impl Foreground {
    /// Always around any labelled pixel of the field `mask`.
    pub fn new(size: Size) -> Self {
        Self { size: Some(size), mask: "mask".into(), probability: 1.0, values: None, balance: false }
    }
}

/// How often each sample is drawn, with replacement.
#[derive(Clone, Debug, PartialEq)]
pub enum Weights {
    /// In proportion to one weight for each sample.
    PerSample(Vec<f64>),
    /// So that each value of this column comes equally often. Samples that lack it never do.
    Balance(String),
}

/// Everything that a [`Loader`](super::Loader) can be told. The default gives whole samples in order, one a batch.
#[derive(Clone, Debug, PartialEq)]
pub struct LoaderOptions {
    /// Items in a batch, on each rank.
    pub batch_size: usize,
    /// A new exact shuffle for each epoch.
    pub shuffle: bool,
    /// Decides the order and every random draw.
    pub seed: u64,
    /// Leave out an epoch's last step unless it is full.
    pub drop_last: bool,
    /// How many times each sample comes in an epoch.
    pub repeat: usize,
    /// Draw samples with replacement.
    pub weights: Option<Weights>,
    /// Put samples of similar length into a batch.
    pub bucket: bool,
    /// Take part of each sequence.
    pub clip: Option<Clip>,
    /// Resize each picture.
    pub resize: Option<Resize>,
    /// Take part of each picture.
    pub crop: Option<Crop>,
    /// How often left and right are mirrored.
    pub hflip: f64,
    /// How often top and bottom are mirrored.
    pub vflip: f64,
    /// The fields and their form.
    pub batch: BatchOptions,
    /// Threads that fill batches. By default this rank's share of the cores.
    pub threads: Option<usize>,
    /// How much of the data stays in the page cache. By default what the machine has room for.
    pub cache_bytes: Option<u64>,
    /// This process's number among `world_size`.
    pub rank: usize,
    /// How many processes share each step.
    pub world_size: usize,
}

impl Default for LoaderOptions {
    fn default() -> Self {
        Self {
            batch_size: 1,
            shuffle: false,
            seed: 0,
            drop_last: false,
            repeat: 1,
            weights: None,
            bucket: false,
            clip: None,
            resize: None,
            crop: None,
            hflip: 0.0,
            vflip: 0.0,
            batch: BatchOptions::default(),
            threads: None,
            cache_bytes: None,
            rank: 0,
            world_size: 1,
        }
    }
}

impl LoaderOptions {
    /// Whether the order is random, as it also is with weights.
    pub(super) fn is_shuffled(&self) -> bool {
        self.shuffle || self.weights.is_some()
    }
}
