//! The converter's own parsers as functions of bytes, for the fuzzer in `fuzz/`. None may panic or hang.

use std::fs;
use std::path::{Path, PathBuf};

use super::Pattern;
use super::annotate::{AnnotationFile, Polygons};
use super::decode::Rows;
use super::table::{self, Lookup, Names, Request, SampleName};

/// A parser, given a folder for scratch files and its input.
pub type Target = fn(&Path, &[u8]);

/// The parsers by name.
pub const TARGETS: [(&str, Target); 4] =
    [("pattern", pattern), ("table", table), ("annotations", annotations), ("idx", idx)];

fn saved(folder: &Path, name: &str, bytes: &[u8]) -> PathBuf {
    let path = folder.join(name);
    fs::write(&path, bytes).expect("the scratch folder is writable");
    path
}

impl<const N: usize> Names for [SampleName<'_>; N] {
    fn count(&self) -> usize {
        N
    }

    fn name(&self, sample: usize) -> SampleName<'_> {
        self[sample]
    }
}

fn samples() -> [SampleName<'static>; 4] {
    [
        ("a", "train", "train/a.png"),
        ("b", "train", "train/b.png"),
        ("cat/1", "train", "train/cat/1.jpg"),
        ("a", "val", "val/a.png"),
    ]
    .map(|(key, split, file)| SampleName { key, split: Some(split), file: Some(Path::new(file)) })
}

/// A pattern on the first line, and paths to match on the others.
fn pattern(_: &Path, input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let mut lines = text.lines();
    let Some(Ok(pattern)) = lines.next().map(|line| Pattern::below(Path::new(""), line)) else { return };
    let _ = (pattern.to_string(), pattern.without_sequences().to_string());
    for found in lines.filter_map(|path| pattern.matches(path)) {
        assert!(pattern.captures().iter().all(|name| found.capture(name).is_some()));
    }
}

fn table(folder: &Path, input: &[u8]) {
    let (samples, tables) = (samples(), [saved(folder, "table.csv", input)]);
    let (on, key) = [(None, None), (Some("1"), Some("label"))][input.len() % 2];
    let request =
        Request { tables: &tables, on, key, categories: &["kind".into()], taken: &["image".into()] };
    let Ok(joined) = table::join(Lookup::new(&samples), &request) else { return };
    for column in joined.columns.iter().chain(&joined.split) {
        (0..samples.len()).for_each(|sample| _ = column.get(sample));
    }
}

fn annotations(folder: &Path, input: &[u8]) {
    let samples = samples();
    let file =
        AnnotationFile { path: saved(folder, "a.json", input), split: Some("train".into()), key: None };
    let Ok(polygons) = Polygons::load(&[file], &Lookup::new(&samples), Some(255)) else { return };
    for sample in (0..samples.len()).filter(|&sample| polygons.covers(sample)) {
        for frame in [None, Some(1)] {
            if let Ok(mask) = polygons.mask(sample, frame, 9, 12) {
                assert_eq!(*mask.shape(), [9, 12]);
            }
            polygons.points(sample, frame, |point| point);
        }
    }
}

/// An idx or `.npy` file.
fn idx(folder: &Path, input: &[u8]) {
    let Ok(mut rows) = Rows::open(&saved(folder, "rows", input)) else { return };
    let count = rows.shape()[0];
    for start in [count.min(1), 0] {
        let _ = rows.read(start, (count - start).min(2));
    }
}

#[test]
fn seeds_and_inputs_that_the_fuzzer_found_do_no_harm() {
    let folder = tempfile::tempdir().unwrap();
    for (name, target) in TARGETS {
        for input in Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz/inputs").join(name).read_dir().unwrap()
        {
            target(folder.path(), &fs::read(input.unwrap().path()).unwrap());
        }
    }
}
