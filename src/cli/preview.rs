//! `reelstore preview`: draws a contact sheet.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::value_parser;

use super::terminal::say;
use crate::convert::wording::counted;
use crate::ops::preview::{Style, spread, write_sheet};
use crate::{Result, Store};

/// Draw a contact sheet, with masks overlaid and clips as strips
#[derive(clap::Args)]
pub(super) struct Args {
    /// The store, or the parts of one
    #[arg(required = true, value_name = "STORE")]
    stores: Vec<PathBuf>,
    /// The PNG file to write. An earlier sheet is replaced
    #[arg(short, long, value_name = "FILE", default_value = "preview.png")]
    output: PathBuf,
    /// How many samples, spread evenly [default: 32, or 8 sequences]
    #[arg(short = 'n', long, value_name = "N")]
    samples: Option<NonZeroUsize>,
    /// Draw the sample with this key; may be repeated
    #[arg(long = "key", value_name = "KEY", conflicts_with = "samples")]
    keys: Vec<String>,
    /// Draw only from this split
    #[arg(long, value_name = "NAME")]
    split: Option<String>,
    /// The longer side of each picture, in pixels
    #[arg(long, value_name = "N", default_value_t = 160, value_parser = value_parser!(u16).range(16..=4096))]
    size: u16,
    /// How many frames of a sequence
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = value_parser!(u16).range(1..=1000))]
    frames: u16,
    /// Replace the output even if it is not a sheet
    #[arg(long)]
    force: bool,
}

pub(super) fn run(args: Args) -> Result<()> {
    let store = Store::open_all(&args.stores)?;
    let store = args.split.map_or(Ok(store.clone()), |name| store.split(&name))?;
    let chosen = match args.keys.is_empty() {
        true => spread(&store, args.samples.map(usize::from))?,
        false => {
            store.select(args.keys.iter().map(|key| store.index_of(key)).collect::<Result<Vec<_>>>()?)?
        }
    };
    let style = Style { size: args.size.into(), frames: args.frames.into() };
    write_sheet(&chosen, &style, &args.output, args.force)?;
    say(format_args!(
        "wrote {}: {} of {}",
        args.output.display(),
        chosen.len(),
        counted(store.len(), "sample")
    ));
    Ok(())
}
