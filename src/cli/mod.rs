//! The command line. It is library code, because the Python package offers the same command.

mod bench;
mod build;
mod demo;
mod export;
mod info;
mod merge;
mod preview;
mod terminal;
mod verify;
mod warm;

use std::ffi::OsString;

use clap::{Parser, Subcommand};

use crate::{Error, Result};

/// Decode images and video once into one memory-mapped file, and train from it.
#[derive(Parser)]
#[command(name = "reelstore", bin_name = "reelstore", version, arg_required_else_help = true)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Build(Box<build::Args>),
    Info(info::Args),
    Verify(verify::Args),
    Preview(preview::Args),
    Export(export::Args),
    Merge(merge::Args),
    Warm(warm::Args),
    Bench(bench::Args),
    Demo(demo::Args),
}

impl Command {
    fn run(self) -> Result<(), Failure> {
        match self {
            Self::Build(args) => build::run(*args)?,
            Self::Info(args) => info::run(args)?,
            Self::Verify(args) => verify::run(args)?,
            Self::Preview(args) => preview::run(args)?,
            Self::Export(args) => export::run(args)?,
            Self::Merge(args) => merge::run(args)?,
            Self::Warm(args) => warm::run(args)?,
            Self::Bench(args) => bench::run(args)?,
            Self::Demo(args) => demo::run(args)?,
        }
        Ok(())
    }
}

/// Why a subcommand stopped. `?` makes an [`Error`] a `Failed`.
enum Failure {
    /// The arguments make no sense, whatever the files hold.
    Usage(Error),
    /// The work could not be done.
    Failed(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// Runs the command and returns its exit status: 0 done, 1 failed, 2 bad usage.
///
/// The first of `args` is the program's name, as in [`std::env::args_os`].
pub fn run(args: impl IntoIterator<Item = OsString>) -> i32 {
    crate::sys::keep_freed_memory();
    let (status, error) = match Cli::try_parse_from(args).map(|cli| cli.command.run()) {
        Ok(Ok(())) => return 0,
        Ok(Err(Failure::Failed(error))) => (1, error),
        Ok(Err(Failure::Usage(error))) => (2, error),
        Err(usage) if usage.use_stderr() => {
            terminal::warn(usage.to_string().trim_end());
            return 2;
        }
        Err(help) => {
            terminal::say(help.to_string().trim_end());
            return 0;
        }
    };
    terminal::warn(format_args!("error: {error}"));
    status
}
