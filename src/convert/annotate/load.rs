//! Reads annotation files, and gives each of their records to its sample.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use rayon::prelude::*;

use super::shape::{Class, Document, Format, Record};
use super::{AnnotationFile, Members, Polygons, coco, contours, labelme};
use crate::convert::table::{Fit, Found, Lookup, text_of};
use crate::convert::wording::{counted, listed};
use crate::{DType, Error, Result};

impl Polygons {
    /// Reads the files of one `--polygons` field. Regions that are not labelled get the value `ignore`.
    pub fn load(files: &[AnnotationFile], lookup: &Lookup, ignore: Option<i64>) -> Result<Self> {
        lookup.prepare();
        let documents: Vec<_> = files.par_iter().map(|file| read(file, lookup)).collect();
        let documents = documents.into_iter().collect::<Result<Vec<_>>>()?;
        let format = documents.first().map(|document| document.format);
        if let Some(other) = documents.iter().position(|document| Some(document.format) != format) {
            let problem =
                format!("it is not in the format of {}; narrow the pattern", files[0].path.display());
            return Err(Error::input(&files[other].path, problem));
        }
        let mut polygons = Self {
            paths: files.iter().map(|file| file.path.clone()).collect(),
            records: Vec::new(),
            record_of: vec![None; lookup.samples().len()],
            covered: Vec::new(),
            classes: classes(files, &documents)?,
            dtype: DType::U8,
            ignore,
            has_points: format == Some(Format::Contours),
            notes: Vec::new(),
        };
        let without_outline: usize = documents.iter().map(|document| document.without_outline).sum();
        if without_outline > 0 {
            polygons
                .notes
                .push(format!("{} with only a box left out", counted(without_outline, "annotation")));
        }
        polygons.pair(files, documents, lookup)?;
        polygons.settle_values()?;
        polygons.find_covered(lookup);
        Ok(polygons)
    }

    fn pair(&mut self, files: &[AnnotationFile], documents: Vec<Document>, lookup: &Lookup) -> Result<()> {
        let mut fits = vec![None; self.record_of.len()];
        let mut surplus = Vec::new();
        let name_of = |(file, record): &(usize, Record)| match &record.name {
            Some(name) => format!("{name:?}"),
            None => files[*file].path.display().to_string(),
        };
        for (number, (file, document)) in files.iter().zip(documents).enumerate() {
            let stem = file.path.file_stem().and_then(|stem| stem.to_str());
            // The name of a file for one image says nothing of splits, even if it is `test_1.json`.
            let is_single = |record: &Record| document.format == Format::LabelMe || record.name.is_none();
            let named = stem.and_then(|stem| lookup.split_in_name(stem));
            for record in document.records {
                let split = file.split.as_deref().or(named.filter(|_| !is_single(&record)));
                let found = find(file, &record, is_single(&record), split, lookup);
                let entry = (number, record);
                let (sample, fit) = match found {
                    Found::One(sample, fit) => (sample, fit),
                    Found::Nothing => {
                        surplus.push(name_of(&entry));
                        continue;
                    }
                    Found::Several(one, other) => {
                        let [one, other] = [one, other].map(|sample| lookup.sample(sample).label());
                        return Err(Error::input(
                            &file.path,
                            format!(
                                "{} fits both {one:?} and {other:?}; give its folder too, or name the file for its split",
                                name_of(&entry)
                            ),
                        ));
                    }
                };
                match (self.record_of[sample].map(|earlier| earlier as usize), Some(fit).cmp(&fits[sample])) {
                    (None, _) => {
                        self.record_of[sample] = Some(self.records.len() as u32);
                        self.records.push(entry);
                    }
                    (Some(earlier), std::cmp::Ordering::Equal) => {
                        let (name, first) =
                            (lookup.sample(sample).label(), &self.paths[self.records[earlier].0]);
                        let problem = format!("{name:?} is annotated twice, here and in {}", first.display());
                        return Err(Error::input(&file.path, problem));
                    }
                    (Some(earlier), std::cmp::Ordering::Greater) => {
                        surplus.push(name_of(&std::mem::replace(&mut self.records[earlier], entry)));
                    }
                    _ => surplus.push(name_of(&entry)),
                }
                fits[sample] = Option::<Fit>::max(fits[sample], Some(fit));
            }
        }
        let (paths, examples) =
            (listed(self.paths.iter().map(|path| path.display()), 3), listed(&surplus, 5));
        if self.records.is_empty() {
            let keys = listed(lookup.samples().map(|sample| format!("{:?}", sample.label())), 3);
            return Err(Error::Invalid(format!(
                "{paths}: no annotation names a sample: they name {examples}, and the samples are {keys}"
            )));
        }
        if !surplus.is_empty() {
            self.notes.push(format!(
                "{paths}: {} without a sample: {examples}",
                counted(surplus.len(), "surplus record")
            ));
        }
        Ok(())
    }

    /// Makes every shape's class the value that it is painted with, and picks a type that holds them all.
    fn settle_values(&mut self) -> Result<()> {
        let ids: BTreeMap<_, _> = self.classes.iter().map(|(id, name)| (name.as_str(), *id)).collect();
        let mut used = BTreeSet::new();
        for (file, record) in &mut self.records {
            let refuse = |problem: &str| Error::input(&self.paths[*file], problem);
            for shape in &mut record.shapes {
                let id = match (&shape.class, self.ignore) {
                    (Class::Crowd(_) | Class::Ignored, Some(ignore)) => {
                        shape.class = Class::Id(ignore);
                        continue;
                    }
                    (Class::Ignored, None) => {
                        return Err(refuse("an __ignore__ region needs a value; pass --ignore 255"));
                    }
                    (Class::Id(id) | Class::Crowd(id), _) => *id,
                    (Class::Named(name), _) => ids[name.as_str()],
                };
                if Some(id) == self.ignore {
                    return Err(refuse(&format!(
                        "class {id} is also the value for \"not labelled\"; pass another, such as --ignore 65535"
                    )));
                }
                used.insert(id);
                shape.class = Class::Id(id);
            }
        }
        if let Some((_, name)) = self.classes.iter().find(|(id, _)| *id == 0 && used.contains(id)) {
            self.notes
                .push(format!("class {name:?} has the id 0, which is also the value of the background"));
        }
        let values =
            || self.classes.iter().map(|class| class.0).chain(used.iter().copied()).chain(self.ignore);
        let mut types = [DType::U8, DType::U16, DType::I16, DType::I32].into_iter();
        self.dtype = types.find(|dtype| values().all(|value| dtype.holds(value))).unwrap_or(DType::I64);
        Ok(())
    }

    /// A split in which no sample is named has no masks, rather than masks that say "nothing here".
    fn find_covered(&mut self, lookup: &Lookup) {
        let samples = 0..self.record_of.len();
        let mut annotated = BTreeSet::new();
        annotated
            .extend(samples.clone().filter(|&i| self.record_of[i].is_some()).map(|i| lookup.split_of(i)));
        self.covered = samples.clone().map(|sample| annotated.contains(&lookup.split_of(sample))).collect();
        let bare: Vec<_> = samples.filter(|&i| self.covered[i] && self.record_of[i].is_none()).collect();
        if !bare.is_empty() {
            let names = listed(bare.iter().map(|&sample| format!("{:?}", lookup.sample(sample).label())), 5);
            self.notes.push(format!("{} without annotations: {names}", counted(bare.len(), "sample")));
        }
    }
}

fn read(file: &AnnotationFile, lookup: &Lookup) -> Result<Document> {
    let bytes = fs::read(&file.path).map_err(Error::io(&file.path))?;
    let text = text_of(&file.path, &bytes)?;
    let parse = || {
        if text.trim_start().starts_with('[') {
            return contours::read_one(&text);
        }
        let members: Members =
            serde_json::from_str(&text).map_err(|error| format!("it is not valid JSON: {error}"))?;
        let has = |wanted: &str| members.0.iter().any(|(name, _)| name == wanted);
        let has_frames = members
            .0
            .iter()
            .all(|(name, value)| name.parse::<usize>().is_ok() && !value.get().starts_with('{'));
        if has("images") {
            coco::read(&text)
        } else if has("shapes") {
            labelme::read(&text)
        } else if has_frames && find_own(file, None, lookup) != Found::Nothing {
            contours::read_one(&text)
        } else {
            contours::read_all(members)
        }
    };
    parse().map_err(|problem| Error::input(&file.path, problem))
}

/// The sample that a file is named for.
fn find_own(file: &AnnotationFile, split: Option<usize>, lookup: &Lookup) -> Found {
    let path = file.path.with_extension("");
    let mut found = file.key.as_deref().into_iter().chain(path.to_str()).map(|name| lookup.find(name, split));
    let first = found.next().unwrap_or(Found::Nothing);
    [first].into_iter().chain(found).find(|found| matches!(found, Found::One(..))).unwrap_or(first)
}

/// The sample of a record. A file for one image goes by its own name first, which outlives a stale `imagePath`.
fn find(
    file: &AnnotationFile,
    record: &Record,
    is_single: bool,
    split: Option<&str>,
    lookup: &Lookup,
) -> Found {
    let split = match split.filter(|_| !lookup.splits().is_empty()).map(|name| lookup.split_called(name)) {
        Some(None) => return Found::Nothing,
        split => split.flatten(),
    };
    let own = if is_single { find_own(file, split, lookup) } else { Found::Nothing };
    let Some(name) = record.name.as_deref().filter(|_| !matches!(own, Found::One(..))) else { return own };
    match lookup.find(name, split) {
        Found::Nothing => own,
        // `train/_annotations.json` speaks of the images beside it.
        several @ Found::Several(..) => {
            let beside = file.path.with_file_name(name);
            Some(lookup.find(&beside.to_string_lossy(), split))
                .filter(|found| *found != Found::Nothing)
                .unwrap_or(several)
        }
        one => one,
    }
}

/// The classes of all files, by id. LabelMe's names are numbered from 1 in sorted order.
fn classes(files: &[AnnotationFile], documents: &[Document]) -> Result<Vec<(i64, String)>> {
    let (mut classes, mut names) = (BTreeMap::new(), BTreeSet::new());
    for (file, document) in files.iter().zip(documents) {
        for (id, name) in &document.classes {
            let earlier = *classes.entry(*id).or_insert(name);
            if earlier != name {
                let problem = format!(
                    "class {id} is {name:?} here, but was {earlier:?} before; give each class one id"
                );
                return Err(Error::input(&file.path, problem));
            }
        }
        for shape in document.records.iter().flat_map(|record| &record.shapes) {
            if let Class::Named(name) = &shape.class {
                names.insert(name);
            }
        }
    }
    Ok(classes.into_iter().chain((1..).zip(names)).map(|(id, name)| (id, name.clone())).collect())
}
