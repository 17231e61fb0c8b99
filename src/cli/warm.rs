//! `reelstore warm`: loads a store into the page cache.

use std::path::PathBuf;
use std::time::Instant;

use super::terminal::{progress_bar, say};
use crate::convert::wording::{byte_size, counted};
use crate::ops::warm::Warming;
use crate::{Result, Store};

/// Load a store into the page cache, so that the first epoch is as fast as the later ones
#[derive(clap::Args)]
pub(super) struct Args {
    /// The store, or the parts of one
    #[arg(required = true, value_name = "STORE")]
    stores: Vec<PathBuf>,
    /// Load only this split
    #[arg(long, value_name = "NAME")]
    split: Option<String>,
    /// Load only this field; may be repeated
    #[arg(long = "field", value_name = "NAME")]
    fields: Vec<String>,
    /// Load what a loader with this cache_bytes keeps [default: what there is room for]
    #[arg(long, value_name = "N")]
    cache_bytes: Option<u64>,
}

pub(super) fn run(mut args: Args) -> Result<()> {
    let (store, started) = (Store::open_all(&args.stores)?, Instant::now());
    let store = args.split.map_or(Ok(store.clone()), |name| store.split(&name))?;
    args.fields.sort();
    args.fields.dedup();
    let fields = match args.fields.is_empty() {
        true => store.all_fields()?,
        false => args.fields.iter().map(|name| store.field(name)).collect::<Result<_>>()?,
    };
    let warming = Warming::new(&fields, args.cache_bytes)?;
    if warming.left_out > 0 {
        say(format_args!(
            "{} do not fit in {}: loading the part that a loader keeps. It will read the other {} from disk in every epoch",
            byte_size(warming.selected),
            if args.cache_bytes.is_some() { "--cache-bytes" } else { "the available memory" },
            byte_size(warming.left_out),
        ));
    }
    let bar = progress_bar(warming.bytes());
    let loaded = warming.run(|bytes| bar.inc(bytes));
    bar.finish_and_clear();
    loaded?;
    let (size, samples) = (byte_size(warming.bytes()), counted(store.len(), "sample"));
    say(format_args!("loaded and verified {size} of {samples} in {:.1} s", started.elapsed().as_secs_f64()));
    Ok(())
}
