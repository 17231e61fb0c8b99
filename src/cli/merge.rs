//! `reelstore merge`: joins stores into one.

use std::path::PathBuf;

use super::terminal::{progress_bar, say};
use crate::convert::wording::{byte_size, counted};
use crate::ops::{self, MergeOptions};
use crate::{Result, Store};

/// Join stores into one: the parts of a build, or new data with old
#[derive(clap::Args)]
pub(super) struct Args {
    /// The stores, in the order that their samples are to have
    #[arg(required = true, value_name = "STORE")]
    stores: Vec<PathBuf>,
    /// The store to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Replace the output if it exists. It may be one of the stores
    #[arg(long)]
    force: bool,
    /// Accept fields that only some stores have; the other samples lack them
    #[arg(long)]
    allow_missing: bool,
}

pub(super) fn run(args: Args) -> Result<()> {
    let stores = args.stores.iter().map(Store::open).collect::<Result<Vec<_>>>()?;
    let bar = progress_bar(stores.iter().flat_map(Store::fields).map(|field| field.data_len()).sum());
    let options = MergeOptions { overwrite: args.force, allow_missing: args.allow_missing };
    let notes = ops::merge(&stores, &args.output, &options, |bytes| bar.inc(bytes));
    bar.finish_and_clear();
    notes?.into_iter().for_each(|note| say(format_args!("note: {note}")));
    let merged = Store::open(&args.output)?;
    let (samples, size) = (counted(merged.len(), "sample"), byte_size(merged.file_len()));
    say(format_args!("wrote {}: {samples}, {size}", args.output.display()));
    Ok(())
}
