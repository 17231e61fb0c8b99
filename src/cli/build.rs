//! `reelstore build`.

use super::{Failure, terminal};
use crate::Error;

/// Decode images, videos and tables into a store.
#[derive(clap::Args)]
pub(super) struct Args {}

pub(super) fn run(_: Args) -> Result<(), Failure> {
    terminal::progress_bar(0).finish_and_clear();
    Err(Failure::Usage(Error::Invalid("build is not written yet".into())))
}
