//! Feeds libFuzzer's inputs to the parser named in `FUZZ_TARGET`. `fuzz/run` builds and starts it.

#![no_main]

#[path = "../tests/it/forgery.rs"]
mod forgery;
#[allow(dead_code)]
#[path = "../tests/it/readings.rs"]
mod readings;

use std::env;
use std::path::PathBuf;
use std::sync::LazyLock;

use reelstore::convert::fuzz::{TARGETS, Target};

static CHOSEN: LazyLock<(Target, PathBuf)> = LazyLock::new(|| {
    let name = env::var("FUZZ_TARGET").unwrap_or_default();
    let forged: [(&str, Target); 2] =
        [("store", forgery::read_forged_store), ("journal", forgery::resume_forged_journal)];
    let (_, target) =
        forged.into_iter().chain(TARGETS).find(|target| target.0 == name).expect("no such target");
    (target, env::temp_dir())
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| CHOSEN.0(&CHOSEN.1, input));
