//! `reelstore verify`: checks every byte of stores.

use std::path::{Path, PathBuf};

use super::terminal::{progress_bar, say, warn};
use crate::convert::wording::{byte_size, counted};
use crate::{Error, Result, Store};

/// The most damaged parts that are named for one store.
const SHOWN: usize = 100;

/// Check every byte of a store, and name the samples that are damaged
#[derive(clap::Args)]
pub(super) struct Args {
    /// The stores, each checked on its own
    #[arg(required = true, value_name = "STORE")]
    stores: Vec<PathBuf>,
}

pub(super) fn run(args: Args) -> Result<()> {
    if let [only] = &args.stores[..] {
        return verify(only);
    }
    let failures = args.stores.iter().filter_map(|path| verify(path).err());
    match failures.inspect(|error| warn(error)).count() {
        0 => Ok(()),
        failed => Err(Error::Invalid(format!("{failed} of {} failed", counted(args.stores.len(), "store")))),
    }
}

fn verify(path: &Path) -> Result<()> {
    let store = Store::open(path)?;
    let bar = progress_bar(store.file_len());
    let damage = store.verify(|bytes| bar.inc(bytes));
    bar.finish_and_clear();
    let damage = damage?;
    if damage.is_empty() {
        say(format_args!(
            "{}: ok, {}, {}",
            path.display(),
            counted(store.len(), "sample"),
            byte_size(store.file_len())
        ));
        return Ok(());
    }
    damage.iter().take(SHOWN).for_each(warn);
    let parts = counted(damage.len(), "part");
    Err(Error::format(path, format!("checksums do not match in {parts}; copy or build the store again")))
}
