//! Joins the fields' files on their captures, which gives the samples.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::OnceLock;

use rayon::prelude::*;

use super::discover::{File, Found};
use super::table::{Names, SampleName};
use super::wording::{Examples, counted};
use crate::Result;
use crate::error::require;
use crate::texts::Texts;

/// Every sample that some file stands for, numbered in natural order of `{split}`, then key.
pub(super) struct Samples {
    pub fields: Vec<Found>,
    /// The captures other than `split`, in the order of the keys.
    pub captures: Vec<String>,
    len: usize,
    /// For each field, each sample's files. The range is empty where the sample has none.
    files: Vec<Vec<Range<u32>>>,
    /// The fields that have every capture. A file of any other may serve several samples.
    naming: Vec<usize>,
    /// What tables call the samples if there are no captures.
    numbers: OnceLock<Texts>,
}

impl Samples {
    /// Samples that only have numbers.
    pub fn numbered(len: usize) -> Self {
        Self {
            fields: Vec::new(),
            captures: Vec::new(),
            len,
            files: Vec::new(),
            naming: Vec::new(),
            numbers: OnceLock::new(),
        }
    }

    pub fn join(fields: Vec<Found>, mut captures: Vec<String>, notes: &mut Vec<String>) -> Result<Self> {
        let total: usize = fields.iter().map(|field| field.files.len()).sum();
        require!(u32::try_from(total).is_ok(), "{total} files are more than one build can take");
        let (naming, sharing): (Vec<_>, Vec<_>) =
            (0..fields.len()).partition(|&field| fields[field].captures().len() == captures.len());
        captures.retain(|name| name != "split");

        let groups_of =
            |&field: &usize| fields[field].groups().map(move |files| (field as u32, narrow(files)));
        let mut groups: Vec<_> = naming.iter().flat_map(groups_of).collect();
        let first = |(field, files): &(u32, Range<u32>)| &fields[*field as usize].files[files.start as usize];
        if naming.len() > 1 {
            groups.par_sort_by(|a, b| first(a).cmp_sample(first(b)));
        }
        let mut files = vec![Vec::new(); fields.len()];
        for sample in groups.chunk_by(|a, b| first(a).is_same_sample(first(b))) {
            for (field, files) in files.iter_mut().enumerate() {
                files.push(
                    sample
                        .iter()
                        .find(|group| group.0 as usize == field)
                        .map_or(0..0, |group| group.1.clone()),
                );
            }
        }

        let mut samples =
            Self { len: files[0].len(), fields, captures, files, naming, numbers: OnceLock::new() };
        for field in sharing {
            samples.share(field, notes);
        }
        Ok(samples)
    }

    /// Gives each sample the files of `field` that agree with it in the captures that the field has.
    fn share(&mut self, field: usize, notes: &mut Vec<String>) {
        let found = &self.fields[field];
        let own = found.captures();
        let named = |files: Range<usize>| {
            let file = &found.files[files.start];
            ((file.split().to_owned(), file.key().to_owned()), (files, false))
        };
        let mut groups: HashMap<_, _> = found.groups().map(named).collect();
        let mut files_of = |sample: usize| {
            let shared = self.captures.iter().filter(|name| own.contains(&name.as_str()));
            let key: Vec<_> = shared.filter_map(|name| self.capture(sample, name)).collect();
            let split = self.split(sample).filter(|_| own.contains(&"split")).unwrap_or("");
            groups.get_mut(&(split.to_owned(), key.join("/"))).map_or(0..0, |(files, used)| {
                *used = true;
                narrow(files.clone())
            })
        };
        let files = (0..self.len).map(&mut files_of).collect();
        let unused = groups.values().filter(|group| !group.1).flat_map(|group| group.0.clone());
        let unused: Examples = unused.map(|file| found.path(file).display().to_string()).collect();
        if unused.count() > 0 {
            notes.push(format!(
                "no sample pairs with {} of {}, left out: {unused}",
                counted(unused.count(), "file"),
                found.name
            ));
        }
        self.files[field] = files;
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// The numbers of a sample's files among those of `field`.
    pub fn files(&self, sample: usize, field: usize) -> Range<usize> {
        let files = &self.files[field][sample];
        files.start as usize..files.end as usize
    }

    /// The field and the number of the file that a sample is named after.
    pub fn origin(&self, sample: usize) -> Option<(&Found, usize)> {
        self.naming.iter().find_map(|&field| Some((&self.fields[field], self.files(sample, field).next()?)))
    }

    fn origin_file(&self, sample: usize) -> Option<&File> {
        self.origin(sample).map(|(field, file)| &field.files[file])
    }

    /// A sample's key. Without captures it has none.
    pub fn key(&self, sample: usize) -> Option<&str> {
        self.origin_file(sample).map(File::key).filter(|key| !key.is_empty())
    }

    /// What `{split}` captured.
    pub fn split(&self, sample: usize) -> Option<&str> {
        self.origin_file(sample).map(File::split).filter(|split| !split.is_empty())
    }

    /// What `{name}` captured.
    pub fn capture(&self, sample: usize, name: &str) -> Option<&str> {
        self.origin(sample).and_then(|(field, file)| field.capture(file, name))
    }

    fn number(&self, sample: usize) -> &str {
        let all = || {
            let mut numbers = Texts::default();
            (0..self.len).for_each(|sample| numbers.push(&sample.to_string()));
            numbers
        };
        self.numbers.get_or_init(all).get(sample)
    }
}

impl Names for Samples {
    fn count(&self) -> usize {
        self.len
    }

    fn name(&self, sample: usize) -> SampleName<'_> {
        SampleName {
            key: if self.captures.is_empty() { self.number(sample) } else { self.key(sample).unwrap_or("") },
            split: self.split(sample),
            file: self.origin(sample).and_then(|(field, file)| {
                let path = field.files[file].relative();
                if field.pattern(file).has_star() { path.parent() } else { Some(path) }
            }),
        }
    }
}

fn narrow(range: Range<usize>) -> Range<u32> {
    range.start as u32..range.end as u32
}
