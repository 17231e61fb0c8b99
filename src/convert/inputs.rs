//! What is known of every sample's arrays before they are decoded: where they come from, and their headers.

use std::ops::Range;
use std::path::PathBuf;

use sha2::{Digest, Sha256};

use super::annotate::{AnnotationFile, Polygons};
use super::decode::{Count, Header, Purpose, Rows};
use super::discover::{Found, discover};
use super::join::Samples;
use super::options::{Each, Ignore, Options, by_name};
use super::pattern::Pattern;
use super::progress::{Progress, Stage};
use super::survey::{Headers, stamp};
use super::table::Lookup;
use super::wording::{Examples, counted};
use crate::array::Shape;
use crate::{DType, Error, Result};

/// Where an array field's content comes from. Each number counts within its kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Origin {
    Files(usize),
    Rows(usize),
    Polygons(usize),
    /// The contours of a `Polygons` field.
    Points(usize),
}

/// A `--rows` file.
pub(super) struct RowFile {
    pub name: String,
    pub path: PathBuf,
    pub purpose: Purpose,
    /// Describes each row.
    pub header: Header,
    rows: usize,
}

impl RowFile {
    fn open(name: &str, path: &std::path::Path) -> Result<Self> {
        let file = Rows::open(path)?;
        let (all, dtype) = (file.shape(), file.dtype());
        let row = &all[1..];
        let (purpose, dims, count) = match *row {
            _ if dtype != DType::U8 || row.contains(&0) => (Purpose::Tensor, row, Count::Still),
            [height, width] if height > 1 && width > 1 => {
                (Purpose::Image, &[height, width, 1][..], Count::Still)
            }
            [_, _, 1 | 3 | 4] => (Purpose::Image, row, Count::Still),
            [frames, _, _, 1 | 3 | 4] => (Purpose::Image, &row[1..], Count::Exactly(frames)),
            _ => (Purpose::Tensor, row, Count::Still),
        };
        let header =
            Header { shape: Shape::new(dims), dtype, count, frame_rate: None, dropped: Default::default() };
        Ok(Self { name: name.to_owned(), path: path.to_owned(), purpose, header, rows: all[0] })
    }
}

/// The samples, and the sources of their arrays.
pub(super) struct Inputs {
    pub options: Options,
    pub samples: Samples,
    /// For each of the samples' fields.
    pub headers: Vec<Headers>,
    /// For each of the samples' fields, whether it has a frame axis.
    sequences: Vec<bool>,
    pub rows: Vec<RowFile>,
    pub polygons: Vec<(String, Polygons)>,
    /// Changes whenever an input file does.
    pub digest: Sha256,
}

impl Inputs {
    /// Finds the files and reads their headers. The polygons are still to be loaded.
    pub fn gather(
        options: Options,
        notes: &mut Vec<String>,
        report: &(dyn Fn(Progress) + Sync),
    ) -> Result<Self> {
        let open = |field: &super::Named<PathBuf>| RowFile::open(&field.name, &field.source);
        let rows: Vec<_> = options.rows.iter().map(open).collect::<Result<_>>()?;
        let (fields, captures) = discover(&options, notes)?;
        let samples = if fields.is_empty() {
            Samples::numbered(rows[0].rows)
        } else {
            Samples::join(fields, captures, notes)?
        };
        check_row_counts(&rows, &samples, notes)?;

        let mut digest = Sha256::new();
        options
            .tables
            .iter()
            .chain(rows.iter().map(|file| &file.path))
            .for_each(|path| digest.update(stamp(path).bytes()));
        let total = samples.fields.iter().map(|field| field.files.len() as u64).sum();
        let mut progress = Progress { stage: Stage::Headers, done: 0, total };
        let read = |field: &Found| {
            Headers::read(field, &options, &mut digest, |files| {
                progress.done += files as u64;
                report(progress);
            })
        };
        let headers: Vec<_> = samples.fields.iter().map(read).collect();
        for (field, headers) in samples.fields.iter().zip(&headers).filter(|(_, headers)| headers.guessed > 0)
        {
            let guessed = counted(headers.guessed, "video");
            notes
                .push(format!("{}: the size and shape of {guessed} are guessed from the others", field.name));
        }
        let sequences = samples
            .fields
            .iter()
            .zip(&headers)
            .map(|(field, headers)| has_frames(field, headers, options.each, notes))
            .collect();
        Ok(Self { options, samples, headers, sequences, rows, polygons: Vec::new(), digest })
    }

    /// Reads the annotations of one `--polygons` field after another.
    pub fn load_polygons(&self, lookup: &Lookup, digest: &mut Sha256) -> Result<Vec<(String, Polygons)>> {
        let load = |(name, patterns): (&str, Vec<Pattern>)| {
            let mut found = Found::new(name, Purpose::Mask, patterns);
            found.search(&self.samples.captures, |_, _| {})?;
            let some = |text: &str| (!text.is_empty()).then(|| text.to_owned());
            let describe = |(number, file): (usize, &super::discover::File)| AnnotationFile {
                path: found.path(number),
                split: some(file.split()),
                key: some(file.key()),
            };
            let files: Vec<_> = found.files.iter().enumerate().map(describe).collect();
            for file in &files {
                digest.update(file.path.as_os_str().as_encoded_bytes());
                digest.update(stamp(&file.path).bytes());
            }
            Ok((name.to_owned(), Polygons::load(&files, lookup, self.ignore(Origin::Polygons(0)))?))
        };
        by_name(&self.options.polygons).into_iter().map(load).collect()
    }

    /// The array fields that come from files or rows, images first.
    pub fn sources(&self) -> impl Iterator<Item = Origin> + Clone {
        let all =
            (0..self.samples.fields.len()).map(Origin::Files).chain((0..self.rows.len()).map(Origin::Rows));
        let is_image = |origin: &Origin| self.purpose(*origin) == Purpose::Image;
        all.clone().filter(is_image).chain(all.filter(move |origin| !is_image(origin)))
    }

    /// All array fields, in the order of the store.
    pub fn origins(&self) -> impl Iterator<Item = Origin> {
        let drawn = self.polygons.iter().enumerate().flat_map(|(number, (_, polygons))| {
            [Origin::Polygons(number)]
                .into_iter()
                .chain(polygons.has_points().then_some(Origin::Points(number)))
        });
        self.sources().chain(drawn)
    }

    pub fn name(&self, origin: Origin) -> String {
        match origin {
            Origin::Files(field) => self.samples.fields[field].name.clone(),
            Origin::Rows(field) => self.rows[field].name.clone(),
            Origin::Polygons(field) => self.polygons[field].0.clone(),
            Origin::Points(field) => format!("{}_points", self.polygons[field].0),
        }
    }

    pub fn purpose(&self, origin: Origin) -> Purpose {
        match origin {
            Origin::Files(field) => self.samples.fields[field].purpose,
            Origin::Rows(field) => self.rows[field].purpose,
            Origin::Polygons(_) => Purpose::Mask,
            Origin::Points(_) => Purpose::Tensor,
        }
    }

    /// The value that stands for "not labelled" in a field.
    pub fn ignore(&self, origin: Origin) -> Option<i64> {
        match self.options.ignore {
            Ignore::Value(value) if self.purpose(origin) == Purpose::Mask => Some(value),
            Ignore::Unstated if matches!(origin, Origin::Polygons(_)) => Some(255),
            _ => None,
        }
    }

    /// Whether a field has a frame axis.
    pub fn is_sequence(&self, origin: Origin) -> bool {
        match origin {
            Origin::Files(field) => self.sequences[field],
            Origin::Rows(field) => self.rows[field].header.count != Count::Still,
            Origin::Polygons(_) => self.sources().next().is_some_and(|image| self.is_sequence(image)),
            Origin::Points(_) => false,
        }
    }

    /// Whether a sample has a field.
    pub fn has(&self, sample: usize, origin: Origin) -> bool {
        match origin {
            Origin::Files(field) => !self.samples.files(sample, field).is_empty(),
            Origin::Rows(_) => true,
            Origin::Polygons(field) | Origin::Points(field) => {
                self.polygons[field].1.covers(sample) && self.reference(sample, origin).is_some()
            }
        }
    }

    /// The image field that a sample's mask belongs to: the first of the same size, or else the first.
    pub fn reference(&self, sample: usize, mask: Origin) -> Option<Origin> {
        let images = self.sources().take_while(|&origin| self.purpose(origin) == Purpose::Image);
        if !matches!(mask, Origin::Files(_)) {
            return images.take(1).find(|&image| self.has(sample, image));
        }
        let size = |origin| self.header(sample, origin).shape;
        images
            .filter(|&image| self.has(sample, image))
            .min_by_key(|&image| size(image)[..2] != size(mask)[..2])
    }

    /// A sample's files, if they are the frames of a sequence.
    pub fn frame_files(&self, sample: usize, origin: Origin) -> Option<(usize, Range<usize>)> {
        let Origin::Files(field) = origin else { return None };
        let files = self.samples.files(sample, field);
        let is_whole = files.len() == 1 && self.headers[field].get(files.start).count != Count::Still;
        (self.samples.fields[field].pattern(files.start).has_star() && !is_whole).then_some((field, files))
    }

    /// A sample's first picture in a field, and how many its source has. Its files must be readable.
    pub fn header(&self, sample: usize, origin: Origin) -> Header {
        let made = |dims: &[usize], dtype, count| Header {
            shape: Shape::new(dims),
            dtype,
            count,
            frame_rate: None,
            dropped: Default::default(),
        };
        match origin {
            Origin::Files(field) => {
                let first = *self.headers[field].get(self.samples.files(sample, field).start);
                match self.frame_files(sample, origin) {
                    Some((_, files)) => Header { count: Count::Exactly(files.len()), ..first },
                    None => first,
                }
            }
            Origin::Rows(field) => self.rows[field].header,
            Origin::Polygons(field) => {
                let image =
                    self.header(sample, self.reference(sample, origin).expect("the sample has the field"));
                made(&image.shape[..2], self.polygons[field].1.dtype(), image.count)
            }
            Origin::Points(_) => made(&[0, 2], DType::F64, Count::Still),
        }
    }

    /// How many frames of a source are kept. For a video that is an estimate.
    pub fn kept(&self, count: Count) -> usize {
        match count {
            Count::Still => 1,
            Count::Exactly(frames) | Count::About(frames) => frames.div_ceil(self.options.frame_step()),
        }
    }

    /// The file to name in a message about a sample's field.
    pub fn path(&self, sample: usize, origin: Origin) -> PathBuf {
        match origin {
            Origin::Files(field) => self.samples.fields[field].path(self.samples.files(sample, field).start),
            Origin::Rows(field) => self.rows[field].path.clone(),
            _ => self.reference(sample, origin).map(|image| self.path(sample, image)).unwrap_or_default(),
        }
    }
}

fn check_row_counts(rows: &[RowFile], samples: &Samples, notes: &mut Vec<String>) -> Result<()> {
    for file in rows {
        let expected = match samples.fields[..] {
            [] => format!("{} has {}", rows[0].path.display(), samples.len()),
            _ => format!("the files make {}", counted(samples.len(), "sample")),
        };
        if file.rows == 0 {
            return Err(Error::input(&file.path, "it has no rows"));
        } else if file.rows != samples.len() || u32::try_from(file.rows).is_err() {
            let problem =
                format!("it has {}, but {expected}; each sample takes one row", counted(file.rows, "row"));
            return Err(Error::input(&file.path, problem));
        } else if !samples.fields.is_empty() {
            notes.push(format!(
                "the rows of {} go to the samples in natural order of their keys",
                file.path.display()
            ));
        }
    }
    Ok(())
}

/// Whether a field gets a frame axis. Under `--each image`, files of several frames among stills are faults.
fn has_frames(field: &Found, headers: &Headers, each: Each, notes: &mut Vec<String>) -> bool {
    if field.patterns.iter().any(Pattern::has_star) {
        return true;
    }
    let readable = (0..field.files.len()).filter(|&file| headers.fault(file).is_none());
    let moving = readable.clone().filter(|&file| headers.get(file).count != Count::Still);
    let count = moving.clone().count();
    if count == 0 || count == readable.count() {
        return count > 0;
    }
    if each == Each::Video {
        let moving: Examples = moving.map(|file| field.path(file).display().to_string()).collect();
        notes.push(format!(
            "{}: among the stills are files of several frames ({moving}), so each still is stored as one frame",
            field.name
        ));
    }
    each == Each::Video
}
