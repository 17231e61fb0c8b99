//! Notes on videos that have more than is stored of them.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::decode::Extras;
use super::options::Options;
use super::wording::{Examples, counted};

const DEPTH: (&str, &str) = ("is reduced to 8 bits", "--dtype u16");
const ALPHA: (&str, &str) = ("loses its alpha channel", "--channels rgba");

/// By field, loss and remedy, the videos concerned.
#[derive(Default)]
pub(super) struct Losses(BTreeMap<(String, (&'static str, &'static str)), Examples>);

impl Losses {
    /// Takes note of what is dropped from a field's video, unless an option asks for that.
    pub fn add(&mut self, options: &Options, field: &str, dropped: Extras, path: impl Fn() -> PathBuf) {
        let depth = (dropped.depth && options.dtype.is_none()).then_some(DEPTH);
        let alpha = (dropped.alpha && options.channels.is_none()).then_some(ALPHA);
        for loss in depth.into_iter().chain(alpha) {
            self.0.entry((field.to_owned(), loss)).or_default().push(path().display());
        }
    }

    pub fn notes(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|((field, (loss, remedy)), videos)| {
            format!("{field} {loss} in {}: {videos}; {remedy} avoids that", counted(videos.count(), "video"))
        })
    }
}
