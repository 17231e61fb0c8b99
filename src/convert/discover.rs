//! Finds each field's files, and puts them in order of split, key and frame.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::fmt::Write;
use std::hash::BuildHasher;
use std::ops::Range;
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::decode::{FileKind, Purpose, file_kind, is_foreign_picture};
use super::infer::{Inferred, infer, require_sequence};
use super::options::{Each, Options, by_name};
use super::pattern::{Match, Pattern};
use super::walk;
use super::wording::{Examples, counted};
use crate::error::require;
use crate::{Error, Result};

/// Compares texts so that `2` comes before `10`. Only equal texts are equal.
pub(super) fn natural(a: &str, b: &str) -> Ordering {
    if a == b { Ordering::Equal } else { alphanumeric_sort::compare_str(a, b).then_with(|| a.cmp(b)) }
}

/// A file that a pattern matched. Millions are held at once, so its texts share one allocation.
pub(super) struct File {
    /// The path, followed by those of split, key and frame that are not part of it.
    text: Box<str>,
    /// Where split, key and frame lie in the text. The system's limit on paths keeps the numbers small.
    spans: [[u16; 2]; 3],
    path_len: u16,
    pattern: u16,
    /// The path, where it is not valid UTF-8.
    exact: Option<Box<[PathBuf; 1]>>,
}

impl File {
    fn new(parts: [&str; 3], path: &Path, pattern: u16) -> Self {
        let mut text = path.to_string_lossy();
        let path_len = text.len() as u16;
        let spans = parts.map(|part| {
            let start = text.find(part).unwrap_or_else(|| {
                text.to_mut().push_str(part);
                text.len() - part.len()
            });
            [start as u16, (start + part.len()) as u16]
        });
        let exact = path.to_str().is_none().then(|| Box::new([path.to_owned()]));
        Self { text: text.into(), spans, path_len, pattern, exact }
    }

    fn part(&self, [start, end]: [u16; 2]) -> &str {
        &self.text[start.into()..end.into()]
    }

    /// What `{split}` captured, or nothing.
    pub fn split(&self) -> &str {
        self.part(self.spans[0])
    }

    /// The other captures, joined by `/`.
    pub fn key(&self) -> &str {
        self.part(self.spans[1])
    }

    /// What the stars stood for, joined by `/`.
    pub fn frame(&self) -> &str {
        self.part(self.spans[2])
    }

    /// The path below the pattern's base.
    pub fn relative(&self) -> &Path {
        self.exact.as_ref().map_or_else(|| Path::new(self.part([0, self.path_len])), |exact| &exact[0])
    }

    /// Orders the samples that two files belong to.
    pub fn cmp_sample(&self, other: &Self) -> Ordering {
        natural(self.split(), other.split()).then_with(|| natural(self.key(), other.key()))
    }

    pub fn is_same_sample(&self, other: &Self) -> bool {
        self.key() == other.key() && self.split() == other.split()
    }
}

/// One field's files.
pub(super) struct Found {
    pub name: String,
    pub purpose: Purpose,
    pub patterns: Vec<Pattern>,
    /// For each pattern, the captures that make up its keys.
    key_captures: Vec<Vec<String>>,
    pub files: Vec<File>,
}

impl Found {
    pub fn new(name: &str, purpose: Purpose, patterns: Vec<Pattern>) -> Self {
        Self { name: name.to_owned(), purpose, patterns, key_captures: Vec::new(), files: Vec::new() }
    }

    /// The captures of its pattern. Inferred patterns may lack some that the first has.
    pub fn captures(&self) -> Vec<&str> {
        let mut all = self.patterns[0].captures();
        all.extend(self.patterns.iter().flat_map(Pattern::captures));
        let mut seen = HashSet::new();
        all.retain(|name| seen.insert(*name));
        all
    }

    pub fn pattern(&self, file: usize) -> &Pattern {
        &self.patterns[self.files[file].pattern as usize]
    }

    /// A file's path, as the user would type it.
    pub fn path(&self, file: usize) -> PathBuf {
        self.pattern(file).base().join(self.files[file].relative())
    }

    /// What `{name}` captured in a file's path.
    pub fn capture(&self, file: usize, name: &str) -> Option<&str> {
        let file = &self.files[file];
        let place = self.key_captures[file.pattern as usize].iter().position(|capture| capture == name)?;
        file.key().split('/').nth(place)
    }

    /// The files of each sample in turn.
    pub fn groups(&self) -> impl Iterator<Item = Range<usize>> {
        self.files.chunk_by(File::is_same_sample).scan(0, |end, group| {
            *end += group.len();
            Some(*end - group.len()..*end)
        })
    }

    /// Says in which order captures make up keys, which must be the same in all fields.
    fn order_keys(&mut self, order: &[String]) {
        let of = |pattern: &Pattern| {
            let own = pattern.captures();
            let others = own.iter().copied().filter(|name| !order.iter().any(|known| known == name));
            let names = order.iter().map(String::as_str).filter(|name| own.contains(name)).chain(others);
            names.filter(|name| *name != "split").map(String::from).collect()
        };
        self.key_captures = self.patterns.iter().map(of).collect();
    }

    /// Keeps the file if one of the `candidates` among the patterns matches it.
    fn offer(&mut self, path: &Path, candidates: Range<usize>) -> bool {
        let text = path.to_string_lossy();
        let matched = |number: usize| Some((number, self.patterns[number].matches(&text)?));
        let Some((number, found)): Option<(_, Match)> = candidates.into_iter().find_map(matched) else {
            return false;
        };
        let key: Vec<_> = self.key_captures[number].iter().filter_map(|name| found.capture(name)).collect();
        let parts = [found.capture("split").unwrap_or(""), &key.join("/"), &found.stars.join("/")];
        self.files.push(File::new(parts, path, number as u16));
        true
    }

    /// Walks the folders of each pattern. `passed` gets the files that the pattern does not match.
    pub fn search(&mut self, order: &[String], mut passed: impl FnMut(&Pattern, PathBuf)) -> Result<()> {
        self.order_keys(order);
        let patterns = self.patterns.clone();
        for (number, pattern) in patterns.iter().enumerate() {
            let base = pattern.base();
            let mut matched_any = false;
            let listed = base.as_os_str().is_empty() || base.is_dir();
            for path in listed.then(|| walk::files(base, Some(pattern))).into_iter().flatten() {
                let path = path?;
                if number > 0 && patterns[..number].iter().any(|earlier| earlier.covers(&base.join(&path))) {
                    matched_any |= pattern.covers(&base.join(&path));
                } else if self.offer(&path, number..number + 1) {
                    matched_any = true;
                } else {
                    passed(pattern, base.join(path));
                }
            }
            if !matched_any {
                return Err(no_match(pattern));
            }
        }
        self.sort()
    }

    /// A note if frames are named by decimals, such as times, that natural order does not sort by value.
    fn doubt_order(&self) -> Option<String> {
        let decimal = |file: &File| {
            let number = file.frame().trim_matches(|c: char| !c.is_ascii_digit());
            number.contains('.').then(|| number.parse::<f64>().ok()).flatten()
        };
        let first = self.files.windows(2).position(|pair| {
            decimal(&pair[0]).is_some_and(|earlier| decimal(&pair[1]).is_some_and(|later| later < earlier))
                && pair[0].is_same_sample(&pair[1])
        })?;
        Some(format!(
            "{} comes before {}; if the names are decimal numbers, give them equally many decimals",
            self.path(first).display(),
            self.path(first + 1).display()
        ))
    }

    /// Orders the files, and makes sure that no two stand for the same picture.
    fn sort(&mut self) -> Result<()> {
        let order = |a: &File, b: &File| {
            a.cmp_sample(b).then_with(|| natural(a.frame(), b.frame())).then_with(|| a.text.cmp(&b.text))
        };
        self.files.par_sort_unstable_by(order);
        // Keys keep their extensions where that is all that tells them apart.
        let shared = self.groups().filter(|group| group.len() > 1).flatten();
        let colliding: Vec<_> = shared.filter(|&file| !self.pattern(file).has_star()).collect();
        for &number in &colliding {
            let file = &self.files[number];
            let key = format!("{}.{}", file.key(), file.relative().extension().unwrap_or_default().display());
            self.files[number] = File::new([file.split(), &key, ""], file.relative(), file.pattern);
        }
        if !colliding.is_empty() {
            self.files.par_sort_unstable_by(order);
        }
        self.files.shrink_to_fit();
        let twins = |pair: &[File]| pair[0].frame() == pair[1].frame() && pair[0].is_same_sample(&pair[1]);
        match self.files.windows(2).position(twins) {
            None => Ok(()),
            Some(first) => {
                let other = self.path(first + 1);
                let problem = format!(
                    "{} stands for the same picture of {}; remove one, or use a pattern that tells them apart",
                    other.display(),
                    self.name
                );
                Err(Error::input(&self.path(first), problem))
            }
        }
    }
}

fn no_match(pattern: &Pattern) -> Error {
    let mut message = format!("no file matches {pattern}");
    let base = pattern.base();
    if !base.as_os_str().is_empty() && !base.is_dir() {
        let _ = write!(message, ": there is no folder {}", base.display());
    } else if pattern.is_literal() && Path::new(&pattern.to_string()).is_dir() {
        let files = Path::new(&pattern.to_string()).join("{id}.*");
        let _ = write!(message, ", which is a folder; name its files, as in '{}'", files.display());
    }
    let nearest = walk::nearest(pattern);
    if !nearest.is_empty() {
        message += ". The nearest files are:";
        message.extend(nearest.iter().map(|path| format!("\n  {}", path.display())));
    }
    Error::Invalid(message)
}

/// The captures of the field that has the most. Fields are joined on them, so no field may have others.
fn joined_captures(fields: &[Found]) -> Result<Vec<String>> {
    let Some(widest) = fields.iter().rev().max_by_key(|field| field.captures().len()) else {
        return Ok(Vec::new());
    };
    let all = widest.captures();
    for field in fields {
        if let Some(stray) = field.captures().into_iter().find(|name| !all.contains(name)) {
            return Err(Error::Invalid(format!(
                "fields are joined on their captures, but {} has {{{stray}}}, which {} lacks; use the same \
                 names in {} and {}",
                field.name, widest.name, field.patterns[0], widest.patterns[0]
            )));
        }
    }
    Ok(all.into_iter().map(String::from).collect())
}

/// The files of all fields, images first, and the captures that they are joined on.
pub(super) fn discover(options: &Options, notes: &mut Vec<String>) -> Result<(Vec<Found>, Vec<String>)> {
    let mut fields = Vec::new();
    let mut listing = None;
    if let Some(folder) = &options.folder {
        let Inferred { patterns, files } = infer(folder, options.each)?;
        fields.push(Found::new(options.folder_field(), Purpose::Image, patterns));
        listing = Some(files);
    }
    let given = [
        (&options.images, Purpose::Image),
        (&options.masks, Purpose::Mask),
        (&options.tensors, Purpose::Tensor),
    ];
    for (named, purpose) in given {
        for (name, mut patterns) in by_name(named) {
            if options.each == Each::Image {
                patterns = patterns.iter().map(Pattern::without_sequences).collect();
            }
            require!(u16::try_from(patterns.len()).is_ok(), "{name} has more than {} patterns", u16::MAX);
            let field = Found::new(name, purpose, patterns);
            let complete = |pattern: &Pattern| pattern.captures().len() == field.captures().len();
            require!(
                field.patterns.iter().all(complete),
                "the patterns of {name} must have the same captures"
            );
            fields.push(field);
        }
    }
    let captures = joined_captures(&fields)?;

    let patterns = fields.iter().flat_map(|field| field.patterns.clone()).collect();
    let mut strays = Strays { patterns, ..Strays::default() };
    for field in &mut fields {
        let passed = |pattern: &Pattern, path| strays.consider(pattern, path);
        match listing.take() {
            Some(files) => take_listing(field, files, &captures, passed)?,
            None => field.search(&captures, passed)?,
        }
    }
    if captures.is_empty() && fields.iter().any(|field| field.files.len() > 1) {
        notes.push("the files are the frames of one sample; to make each a sample, pass --each image".into());
    }
    notes.extend(fields.iter().filter_map(Found::doubt_order));
    if strays.pictures.count() > 0 {
        let count = counted(strays.pictures.count(), "image or video file");
        notes.push(format!("no pattern matches {count}, left out: {}", strays.pictures));
    }
    if strays.foreign.count() > 0 {
        let count = counted(strays.foreign.count(), "picture");
        notes.push(format!("{count} in a format that is not read, left out: {}", strays.foreign));
    }
    if strays.links.count() > 0 {
        notes.push(format!("{}, left out: {}", counted(strays.links.count(), "broken link"), strays.links));
    }
    Ok((fields, captures))
}

/// What lies among the inputs, may have been meant as one, and belongs to no field.
#[derive(Default)]
struct Strays {
    /// Of all fields.
    patterns: Vec<Pattern>,
    pictures: Examples,
    /// Pictures in formats that are not read.
    foreign: Examples,
    links: Examples,
    /// Hashes of their paths, since several fields may search one folder.
    seen: HashSet<u64>,
}

impl Strays {
    /// Takes note of a file that `pattern` did not match.
    fn consider(&mut self, pattern: &Pattern, path: PathBuf) {
        let examples = match file_kind(&path) {
            _ if pattern.is_literal() => return,
            Some(FileKind::Image | FileKind::Video) => &mut self.pictures,
            None if is_foreign_picture(&path) => &mut self.foreign,
            None if walk::is_lost_folder(&path) => &mut self.links,
            _ => return,
        };
        let hash = self.seen.hasher().hash_one(&path);
        if !self.patterns.iter().any(|other| other.covers(&path)) && self.seen.insert(hash) {
            examples.push(path.display());
        }
    }
}

/// Fills the field of a folder argument from the files that were listed to infer its patterns.
fn take_listing(
    field: &mut Found,
    files: Vec<PathBuf>,
    order: &[String],
    mut passed: impl FnMut(&Pattern, PathBuf),
) -> Result<()> {
    field.order_keys(order);
    field.files.reserve_exact(files.len());
    for path in files {
        if !field.offer(&path, 0..field.patterns.len()) {
            passed(&field.patterns[0], field.patterns[0].base().join(path));
        }
    }
    field.sort()?;
    field.groups().try_for_each(|group| {
        let frames = field.files[group.clone()].iter().map(File::frame);
        require_sequence(field.pattern(group.start), frames).map_err(|problem| {
            Error::input(field.path(group.start).parent().unwrap_or(Path::new(".")), problem)
        })
    })
}
