//! Works out the patterns that a folder argument stands for.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::decode::{FileKind, file_kind, is_foreign_picture};
use super::options::Each;
use super::pattern::{Pattern, escape};
use super::table::is_split_name;
use super::walk;
use crate::{Error, Result};

/// A folder's inputs, relative to it, and the patterns that describe them.
pub(super) struct Inferred {
    pub patterns: Vec<Pattern>,
    pub files: Vec<PathBuf>,
}

/// The samples of one kind that lie at one depth of one top-level folder.
#[derive(Default)]
struct Layer<'a> {
    /// The folders of frames.
    folders: BTreeSet<&'a Path>,
    files: usize,
    extensions: BTreeSet<String>,
}

/// How many names lead from the folder argument to a sample, and whether that is a folder of frames.
type Depth = (usize, bool);

pub(super) fn infer(folder: &Path, each: Each) -> Result<Inferred> {
    if !folder.exists() && folder.to_string_lossy().contains(['{', '*']) {
        let problem =
            format!("there is no such folder; give a pattern as --image NAME='{}'", folder.display());
        return Err(Error::input(folder, problem));
    }
    if !folder.metadata().map_err(Error::io(folder))?.is_dir() {
        let name = folder.file_name().unwrap_or_default();
        let pattern = Pattern::below(folder.parent().unwrap_or(folder), &escape(&name.to_string_lossy()))?;
        return Ok(Inferred { patterns: vec![pattern], files: vec![name.into()] });
    }
    let (mut files, mut strays) = (Vec::new(), Vec::new());
    for path in walk::files(folder, None) {
        match path? {
            path if file_kind(&path).is_some() => files.push(path),
            path if is_foreign_picture(&path) || walk::is_lost_folder(&folder.join(&path)) => {
                strays.push(path)
            }
            _ => {}
        }
    }
    // Arrays beside pictures are usually labels or features.
    if files.iter().any(|path| file_kind(path) != Some(FileKind::Array)) {
        files.retain(|path| file_kind(path) != Some(FileKind::Array));
    }
    if files.is_empty() {
        return Err(match strays.iter().filter(|path| is_foreign_picture(path)).min() {
            Some(path) => Error::input(
                &folder.join(path),
                "its format is not read; convert the pictures to PNG or JPEG",
            ),
            None => Error::input(folder, "there are no images or videos in this folder or below it"),
        });
    }

    let mut tops: BTreeMap<_, BTreeMap<Depth, Layer>> = BTreeMap::new();
    for path in &files {
        let is_frame = each == Each::Video && file_kind(path) != Some(FileKind::Video);
        let depth = path.iter().count() - usize::from(is_frame);
        let top = path.iter().next().filter(|_| depth > 1);
        let layer = tops.entry(top).or_default().entry((depth, is_frame)).or_default();
        layer.files += 1;
        layer.folders.extend(path.parent().filter(|_| is_frame));
        layer.extensions.insert(path.extension().unwrap_or_default().to_string_lossy().to_lowercase());
    }
    // A majority, because `train` is also a class of vehicles.
    let names = tops.keys().flatten();
    let has_splits =
        names.clone().filter(|top| is_split_name(&top.to_string_lossy())).count() * 2 > names.count();

    let mut patterns = Vec::new();
    for ((depth, is_frame), extensions) in chosen_layers(&tops, has_splits) {
        let extensions = Vec::from_iter(extensions);
        let extension = match extensions[..] {
            [one] => one.to_owned(),
            _ => format!("{{{}}}", extensions.join(",")),
        };
        let mut levels = levels(depth, has_splits, if each == Each::Image { "{name}" } else { "{video}" });
        levels.extend(is_frame.then(|| "*".to_owned()));
        patterns.push(Pattern::below(folder, &format!("{}.{extension}", levels.join("/")))?);
    }
    files.append(&mut strays);
    Ok(Inferred { patterns, files })
}

/// The depths at which samples lie, deepest first, with their extensions.
///
/// In each split that is the depth of most samples. Files that are samples by themselves also count
/// when they lie deeper. What remains, such as a cover picture or a folder of thumbnails, is left out.
fn chosen_layers<'a, Top>(
    tops: &'a BTreeMap<Option<Top>, BTreeMap<Depth, Layer>>,
    has_splits: bool,
) -> impl Iterator<Item = (Depth, BTreeSet<&'a str>)> {
    let mut splits: BTreeMap<usize, BTreeMap<Depth, (usize, usize)>> = BTreeMap::new();
    for (number, (_, layers)) in tops.iter().enumerate().filter(|(_, top)| !has_splits || top.0.is_some()) {
        for (&depth, layer) in layers {
            let (samples, files) =
                splits.entry(number * usize::from(has_splits)).or_default().entry(depth).or_default();
            *samples += if depth.1 { layer.folders.len() } else { layer.files };
            *files += layer.files;
        }
    }
    let usual = |layers: &BTreeMap<Depth, (usize, usize)>| {
        let weights = layers
            .iter()
            .map(|(&(depth, is_frame), &(samples, files))| (samples, !is_frame, files, Reverse(depth)));
        weights.max().map(|(.., Reverse(depth))| depth)
    };
    let usual: BTreeSet<usize> = splits.values().filter_map(usual).collect();

    let mut chosen: BTreeMap<Depth, BTreeSet<&str>> = BTreeMap::new();
    for (&(depth, is_frame), layer) in tops.values().flatten() {
        if usual.contains(&depth) || (!is_frame && usual.first().is_some_and(|&least| depth > least)) {
            chosen.entry((depth, is_frame)).or_default().extend(layer.extensions.iter().map(String::as_str));
        }
    }
    chosen.into_iter().rev()
}

/// The captures for the `depth` names that lead to a sample.
fn levels(depth: usize, has_splits: bool, sample: &str) -> Vec<String> {
    let named =
        ["{split}", "{label}", "{folder}"].into_iter().skip(usize::from(!has_splits)).map(String::from);
    let folders = named.chain((2..).map(|n| format!("{{folder{n}}}")));
    folders.take(depth.saturating_sub(1)).chain((depth > 0).then(|| sample.to_owned())).collect()
}

/// Fails unless the names of a folder's frames differ only in their digits.
pub(super) fn require_sequence<'a>(
    pattern: &Pattern,
    frames: impl Iterator<Item = &'a str>,
) -> Result<(), String> {
    let letters = |name: &'a str| name.chars().filter(|c| !c.is_ascii_digit());
    let mut frames = frames;
    let Some(first) = frames.next() else { return Ok(()) };
    let Some(other) = frames.find(|name| !letters(name).eq(letters(first))) else { return Ok(()) };
    let prefix = escape(&first[..first.find(|c: char| c.is_ascii_digit()).unwrap_or(0)]);
    let mut offer = pattern.to_string();
    offer.insert_str(offer.rfind('*').unwrap_or(0), &prefix);
    Err(format!(
        "the names {first} and {other} differ in more than their digits, so the folder is not taken for one \
         sequence of frames. Pass --each image to make each image a sample, or choose the frames with a \
         pattern in place of the folder: --image frames='{offer}'"
    ))
}
