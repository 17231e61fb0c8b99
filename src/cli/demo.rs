//! `reelstore demo`: the whole path from frames to batches, on data that it makes itself.

use std::time::{Duration, Instant};

use super::terminal::say;
use crate::convert::wording::{byte_size, counted};
use crate::convert::{Options, Plan};
use crate::error::require;
use crate::ops::bench::items_a_second;
use crate::ops::demo::{SIDE, VIDEOS, check_clips, draw_videos, frames_of};
use crate::{Axes, BatchOptions, Clip, Crop, DType, Error, Loader, LoaderOptions, Normalize, Result, Store};

const CLIP: usize = 8;
const CROP: usize = 112;

/// Draw a few videos in a temporary folder, build a store of them, and read and check batches
#[derive(clap::Args)]
pub(super) struct Args {}

pub(super) fn run(_: Args) -> Result<()> {
    let temporary = tempfile::tempdir().map_err(Error::io(&std::env::temp_dir()))?;
    let (folder, output) = (temporary.path().join("data"), temporary.path().join("data.reel"));
    let frames: usize = (0..VIDEOS).map(frames_of).sum();
    draw_videos(&folder)?;
    say(format_args!(
        "Drew {VIDEOS} videos, {} of {SIDE}x{SIDE} in all, as PNG files.",
        counted(frames, "frame")
    ));

    say("\n$ reelstore build data/ -o data.reel");
    let started = Instant::now();
    let plan =
        Plan::new(Options { folder: Some(folder), output: output.clone(), ..Default::default() }, |_| {})?;
    say(&plan);
    plan.run(|_| {})?;
    let rate = frames as f64 / started.elapsed().as_secs_f64();
    say(format_args!("\nBuilt     {} a second", counted(rate as usize, "frame")));

    let store = Store::open(&output)?;
    require!(store.verify(|_| {})?.is_empty(), "the store that was just built is damaged");
    say(format_args!("Verified  {} against their checksums", byte_size(store.file_len())));

    let train = store.split("train")?;
    let options = LoaderOptions {
        batch_size: 8,
        shuffle: true,
        clip: Some(Clip::new(CLIP)),
        crop: Some(Crop::Random((CROP, CROP))),
        hflip: 0.5,
        ..Default::default()
    };
    let loader = Loader::new(&train, options.clone())?;
    loader.iter().try_for_each(|batch| check_clips(&batch?))?;
    let clips = counted(loader.stats().items as usize, "shuffled, cropped and flipped clip");
    say(format_args!("Checked   {clips}: every pixel is as it was drawn"));

    let (mean, std) = train.field("frames")?.mean_and_std()?;
    let normalize = Normalize { mean, std }.into();
    let batch =
        BatchOptions { dtype: DType::F16.into(), normalize, axes: Some(Axes::Cthw), ..Default::default() };
    let loader = Loader::new(&train, LoaderOptions { batch, repeat: 100, ..options })?;
    let rate = items_a_second(&loader, Duration::from_millis(500), usize::MAX, true)? * CLIP as f64;
    let shape = format!("[8, 3, {CLIP}, {CROP}, {CROP}]");
    say(format_args!(
        "Loaded    {} a second, as normalised float16 {shape}",
        counted(rate as usize, "frame")
    ));
    say("\nFor your own data: reelstore build FOLDER -o data.reel");
    Ok(())
}
