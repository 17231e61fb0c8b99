//! `reelstore bench`: how fast this machine reads a store, and what limits it.

use std::path::PathBuf;
use std::time::Duration;

use super::terminal::say;
use crate::convert::wording::{byte_size, counted};
use crate::ops::bench::{CLIP_FRAMES, CROP_SIDE, Trial};
use crate::{Result, Store, sys};

/// A rate within this share of a yardstick is taken to be limited by it.
const NEAR: f64 = 0.7;

/// Measure how fast this machine reads a store, cold and warm, and say what limits it
#[derive(clap::Args)]
pub(super) struct Args {
    /// The store, or the parts of one. Up to 1 GiB of it is dropped from the page cache
    #[arg(required = true, value_name = "STORE")]
    stores: Vec<PathBuf>,
    /// The field to read [default: the largest]
    #[arg(long, value_name = "NAME")]
    field: Option<String>,
    /// The most time for each of the five timings
    #[arg(long, value_name = "N", default_value = "1", value_parser = seconds)]
    seconds: Duration,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.01..=3600.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected a number from 0.01 to 3600")
}

pub(super) fn run(args: Args) -> Result<()> {
    let trial = Trial::new(&Store::open_all(&args.stores)?, args.field.as_deref(), args.seconds)?;
    let (field, options) = (&trial.field, &trial.options);
    let (noun, detail) = match (options.clip, &options.crop) {
        (_, Some(_)) => ("crop", format!(" of {CROP_SIDE}x{CROP_SIDE}")),
        (Some(_), None) => ("clip", format!(" of {CLIP_FRAMES} frames")),
        (None, None) => ("sample", String::new()),
    };
    let (batch, size) = (counted(options.batch_size, noun), byte_size(trial.item_bytes as u64));
    say(format_args!(
        "field {:?} as stored, shuffled, in batches of up to {batch}{detail}, {size} each\n",
        field.name()
    ));

    let (cold, warm) = trial.cold_and_warm()?;
    let (around, disk, memcpy) = (trial.around_cache()?, trial.disk()?, trial.memcpy()?);
    let from_disk = |rate: f64| match rate {
        _ if rate >= NEAR * warm => "the same as when warm",
        _ if rate >= NEAR * disk => "the disk",
        _ => "the work on each read: system calls, checksums and new pages",
    };
    let from_memory =
        if warm >= NEAR * memcpy { "memory bandwidth" } else { "the work on each sample and batch" };
    let rate = |bytes: f64| format!("{:>9}/s", byte_size(bytes as u64));
    for (name, bytes, limit) in [
        ("warm", warm, from_memory),
        ("cold", cold, from_disk(cold)),
        ("around the cache", around, from_disk(around)),
    ] {
        let items = counted((bytes / trial.item_bytes as f64) as usize, noun);
        say(format_args!("{name:18}{} {items:>18}/s   limit: {limit}", rate(bytes)));
    }
    say(format_args!("{:18}{}\n{:18}{}\n", "disk, direct reads", rate(disk), "memcpy", rate(memcpy)));

    let room = sys::available_memory().map_or("the".into(), |bytes| format!("{} of", byte_size(bytes)));
    let (data, share) = (byte_size(field.data_len()), trial.cached_share()?);
    if share >= 1.0 {
        say(format_args!(
            "{data} fit in {room} available memory: the first epoch is cold, and the later ones warm"
        ));
    } else {
        let kept = format!(
            "after the first epoch {:.0}% is warm, and the rest is read around the cache",
            100.0 * share
        );
        say(format_args!("{data} do not fit in {room} available memory: {kept}"));
    }
    Ok(())
}
