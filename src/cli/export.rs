//! `reelstore export`: writes a store out as ordinary files.

use std::path::PathBuf;

use super::terminal::{progress_bar, say};
use crate::convert::wording::counted;
use crate::ops::export::Export;
use crate::{Result, Store};

/// Write a store out as PNG or npy files and a JSON Lines table
#[derive(clap::Args)]
pub(super) struct Args {
    /// The store, or the parts of one
    #[arg(required = true, value_name = "STORE")]
    stores: Vec<PathBuf>,
    /// The folder to write, which must be new or empty
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// Export only this split
    #[arg(long, value_name = "NAME")]
    split: Option<String>,
}

pub(super) fn run(args: Args) -> Result<()> {
    let store = Store::open_all(&args.stores)?;
    let store = args.split.map_or(Ok(store.clone()), |name| store.split(&name))?;
    let export = Export::new(&store, &args.output)?;
    let bar = progress_bar(store.len() as u64);
    let written = export.write(|| bar.inc(1));
    bar.finish_and_clear();
    written?;
    say(format_args!("wrote {} to {}", counted(store.len(), "sample"), args.output.display()));
    export.losses()?.into_iter().for_each(|loss| say(format_args!("note: {loss}")));
    if let Some(command) = export.command()? {
        say(format_args!("to build a store from it:\n{command}"));
    }
    Ok(())
}
