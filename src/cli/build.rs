//! `reelstore build`.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Instant;

use indicatif::ProgressBar;

use super::{Failure, terminal};
use crate::convert::{
    Channels, Each, Exif, Fit, Ignore, Named, OnError, Options, Part, Pattern, Plan, Progress, Resize, Stage,
    Tile,
};
use crate::{DType, Error, Writer};

const EXAMPLES: &str = "\
Patterns:
  {name} captures part of a path and becomes a column; fields are joined on their captures.
  Files that differ only in a * are one sequence. Quote a pattern, or the shell will expand it.

Examples:
  reelstore build data/ -o data.reel
  reelstore build imagenet/ -o imagenet.reel --each image --resize 256
  reelstore build -o davis.reel --image frames='JPEGImages/{video}/*.jpg' --mask mask='Annotations/{video}/*.png'
  reelstore build -o mnist.reel --rows image=t10k-images-idx3-ubyte.gz --rows label=labels.npy";

/// Decode images, videos and tables into a store
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// A folder of [split/][label/]samples; the pattern that it stands for is printed
    folder: Option<PathBuf>,
    /// The store to write
    #[arg(short, long, value_name = "FILE", required_unless_present = "dry_run")]
    output: Option<PathBuf>,
    /// What makes a sample: a folder of frames or a video file, or one image
    #[arg(long, value_name = "video|image", default_value = "video")]
    each: Each,

    /// An image field, from images, videos or .npy files
    #[arg(long, value_name = "NAME=PATTERN", help_heading = "Fields")]
    image: Vec<Named<Pattern>>,
    /// A field of labels or depths, whose values are never scaled or blended
    #[arg(long, value_name = "NAME=PATTERN", help_heading = "Fields")]
    mask: Vec<Named<Pattern>>,
    /// A field of arrays that are stored untouched
    #[arg(long, value_name = "NAME=PATTERN", help_heading = "Fields")]
    tensor: Vec<Named<Pattern>>,
    /// A field with one sample for each row of a .npy or MNIST idx file
    #[arg(long, value_name = "NAME=FILE", help_heading = "Fields")]
    rows: Vec<Named<PathBuf>>,
    /// A mask drawn from COCO, LabelMe or plain contours in JSON
    #[arg(long, value_name = "NAME=FILE|PATTERN", help_heading = "Fields")]
    polygons: Vec<Named<Pattern>>,
    /// A CSV, JSON Lines, xlsx or list file whose rows are joined to the samples; repeat it for each file
    #[arg(long, value_name = "FILE", help_heading = "Fields")]
    table: Vec<PathBuf>,
    /// The tables' column that names the samples [default: the one that fits]
    #[arg(long, value_name = "COLUMN", help_heading = "Fields")]
    on: Option<String>,
    /// The tables' column that gives the keys [default: the captures]
    #[arg(long, value_name = "COLUMN", help_heading = "Fields")]
    key: Option<String>,
    /// Store a text column as ids; split and a textual label always are
    #[arg(long, value_name = "COLUMN", help_heading = "Fields")]
    category: Vec<String>,
    /// The mask value that means "not labelled"; it fills frames without a mask [default: 255 with --polygons]
    #[arg(long, value_name = "N|none", allow_negative_numbers = true, help_heading = "Fields")]
    ignore: Option<Ignore>,

    /// The short side, or the exact size [default: sizes are kept]
    #[arg(long, value_name = "N|HxW", help_heading = "Pixels")]
    resize: Option<Resize>,
    /// How a picture of another shape is brought to HxW [default: crop]
    #[arg(long, value_name = "crop|pad|stretch", help_heading = "Pixels")]
    fit: Option<Fit>,
    /// The channels of image fields [default: the sources']
    #[arg(long, value_name = "gray|rgb|rgba", help_heading = "Pixels")]
    channels: Option<Channels>,
    /// The element type of image fields; floats made from integers hold 0..1 [default: the sources']
    #[arg(long, value_name = "u8|u16|f16|f32", help_heading = "Pixels")]
    dtype: Option<DType>,
    /// Keep every Nth frame
    #[arg(long, value_name = "N", help_heading = "Pixels")]
    every: Option<NonZeroUsize>,
    /// Whether EXIF orientation turns pictures upright
    #[arg(long, value_name = "apply|ignore", default_value = "apply", help_heading = "Pixels")]
    exif: Exif,
    /// Store pictures in tiles; auto does for fields with images over 4096 pixels a side
    #[arg(long, value_name = "auto|on|off", default_value = "auto", help_heading = "Pixels")]
    tile: Tile,

    /// Stop at an unreadable or unpaired sample, or drop it whole and record it
    #[arg(long, value_name = "stop|skip", default_value = "stop", help_heading = "Running")]
    on_error: OnError,
    /// Print the plan and the size; write nothing
    #[arg(long, help_heading = "Running")]
    dry_run: bool,
    /// Replace the store if it exists
    #[arg(long, help_heading = "Running")]
    force: bool,
    /// How many threads decode [default: one a core]
    #[arg(long, value_name = "N", help_heading = "Running")]
    threads: Option<NonZeroUsize>,
    /// Build only the Ith, from 0, of N contiguous ranges of the samples
    #[arg(long, value_name = "I/N", help_heading = "Running")]
    part: Option<Part>,
}

impl From<Args> for Options {
    fn from(args: Args) -> Self {
        Self {
            output: args.output.unwrap_or_else(|| "data.reel".into()),
            folder: args.folder,
            each: args.each,
            images: args.image,
            masks: args.mask,
            tensors: args.tensor,
            rows: args.rows,
            polygons: args.polygons,
            tables: args.table,
            on: args.on,
            key: args.key,
            categories: args.category,
            ignore: args.ignore.unwrap_or_default(),
            resize: args.resize,
            fit: args.fit,
            channels: args.channels,
            dtype: args.dtype,
            every: args.every,
            exif: args.exif,
            tile: args.tile,
            on_error: args.on_error,
            dry_run: args.dry_run,
            force: args.force,
            threads: args.threads,
            part: args.part,
        }
    }
}

pub(super) fn run(args: Args) -> Result<(), Failure> {
    let (options, started) = (Options::from(args), Instant::now());
    options.validate().map_err(Failure::Usage)?;
    let (dry_run, output) = (options.dry_run, options.output.clone());
    let plan = with_bar(|report| Plan::new(options, report))?;
    terminal::say(&plan);
    if !dry_run {
        let built =
            with_bar(|report| plan.run(report)).map_err(|error| match Writer::partial_folder(&output) {
                Ok(work) if work.exists() && matches!(error, Error::Io { .. }) => Error::Invalid(format!(
                    "{error}\nRun the same command again to go on from {}",
                    work.display()
                )),
                _ => error,
            })?;
        terminal::say(format_args!("{built} in {:.1} s", started.elapsed().as_secs_f64()));
    }
    Ok(())
}

/// Does one stage of the work under a progress bar.
fn with_bar<T>(work: impl FnOnce(&(dyn Fn(Progress) + Sync)) -> T) -> T {
    let bar: Mutex<Option<ProgressBar>> = Mutex::default();
    work(&|Progress { stage, done, total, .. }| {
        let Ok(mut bar) = bar.lock() else { return };
        let message = if stage == Stage::Headers { "reading headers" } else { "decoding" };
        // The bar clears itself when dropped. What was done before it began says nothing about the pace.
        let bar = bar.get_or_insert_with(|| {
            let bar = terminal::progress_bar(total).with_message(message).with_position(done);
            bar.reset_eta();
            bar
        });
        bar.set_position(done);
    })
}
