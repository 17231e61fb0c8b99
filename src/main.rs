//! The `reelstore` command.

use std::process::ExitCode;

fn main() -> ExitCode {
    ExitCode::from(reelstore::cli::run(std::env::args_os()) as u8)
}
