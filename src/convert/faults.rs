//! Finds the samples that cannot be used, as far as names and headers tell.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use super::columns::Columns;
use super::decode::{Count, Header, Purpose};
use super::inputs::{Inputs, Origin};
use super::schema::stored_shape;
use crate::array::Shape;
use crate::{Error, Result};

/// Judges samples, knowing which fields each split has.
pub(super) struct Judge<'a> {
    inputs: &'a Inputs,
    columns: &'a Columns,
    /// For each split, whether any of its samples has each field of files.
    present: BTreeMap<Option<&'a str>, Vec<bool>>,
}

impl<'a> Judge<'a> {
    /// Fails where a pattern seems to be wrong, rather than a file missing.
    pub fn new(inputs: &'a Inputs, columns: &'a Columns, notes: &mut Vec<String>) -> Result<Self> {
        let fields = &inputs.samples.fields;
        let mut present: BTreeMap<_, Vec<bool>> = BTreeMap::new();
        for sample in 0..inputs.samples.len() {
            let split = present
                .entry(columns.split(&inputs.samples, sample))
                .or_insert_with(|| vec![false; fields.len()]);
            (0..fields.len()).for_each(|field| split[field] |= inputs.has(sample, Origin::Files(field)));
        }
        let judge = Self { inputs, columns, present };
        for (number, field) in fields.iter().enumerate() {
            judge.require_pairs(number)?;
            let lacking = judge.present.iter().filter(|split| !split.1[number]).filter_map(|split| *split.0);
            notes.extend(lacking.map(|split| format!("{} is absent from the split {split}", field.name)));
        }
        Ok(judge)
    }

    /// Fails if a field never meets the first in a sample, or if the two name a split differently.
    fn require_pairs(&self, field: usize) -> Result<()> {
        let samples = &self.inputs.samples;
        let has = |sample, field| self.inputs.has(sample, Origin::Files(field));
        // The samples whose whole split lacks a field.
        let without = |field: usize| {
            (0..samples.len()).filter(move |&sample| !has(sample, field) && !self.expected(sample)[field])
        };
        let unmet = if (0..samples.len()).any(|sample| has(sample, 0) && has(sample, field)) {
            let orphans: HashMap<_, _> = without(0)
                .filter(|&sample| has(sample, field))
                .map(|sample| (samples.key(sample), sample))
                .collect();
            let twin = |sample| Some([*orphans.get(&samples.key(sample))?, sample]);
            let pair = without(field).filter(|&sample| has(sample, 0)).find_map(twin);
            pair.map(|[orphan, twin]| [samples.files(orphan, field).start, samples.files(twin, 0).start])
        } else {
            Some([0, 0])
        };
        let Some([own, first]) = unmet else { return Ok(()) };
        let describe = |field: usize, file: usize| {
            let (field, found) = (&samples.fields[field], &samples.fields[field].files[file]);
            let name = [found.split(), found.key()].join("/");
            format!(
                "{} is the sample {:?} of {}",
                field.path(file).display(),
                name.trim_matches('/'),
                field.name
            )
        };
        Err(Error::Invalid(format!(
            "the files do not pair up: {}, but {}. The captures must take the same text in both patterns",
            describe(field, own),
            describe(0, first)
        )))
    }

    /// Which fields of files a sample's split has.
    fn expected(&self, sample: usize) -> &[bool] {
        &self.present[&self.columns.split(&self.inputs.samples, sample)]
    }

    /// Fails with the sample's first fault.
    pub fn check(&self, sample: usize) -> Result<()> {
        let inputs = self.inputs;
        let expected = self.expected(sample);
        for (number, field) in inputs.samples.fields.iter().enumerate() {
            if inputs.has(sample, Origin::Files(number)) {
                self.check_files(sample, number)?;
            } else if expected[number] {
                let path =
                    inputs.samples.origin(sample).map(|(field, file)| field.path(file)).unwrap_or_default();
                let problem =
                    format!("it is unpaired: {} has no file for it in {}", field.name, field.patterns[0]);
                return Err(Error::input(&path, problem));
            }
        }
        let mut masks = inputs
            .origins()
            .filter(|&origin| inputs.purpose(origin) == Purpose::Mask && inputs.has(sample, origin));
        masks.try_for_each(|mask| self.check_mask(sample, mask))
    }

    /// A sample's files in one field must be readable, and stack if there are several.
    fn check_files(&self, sample: usize, number: usize) -> Result<()> {
        let inputs = self.inputs;
        let (field, headers) = (&inputs.samples.fields[number], &inputs.headers[number]);
        let files = inputs.samples.files(sample, number);
        // A picture's channels can be converted, so only its size counts.
        let size = |header: &Header| match field.purpose {
            Purpose::Tensor => header.shape,
            _ => Shape::new(&header.shape[..2]),
        };
        let stored = |header| stored_shape(&inputs.options, field.purpose, size(header));
        for file in files.clone() {
            let refuse = |problem: &str| Err(Error::input(&field.path(file), problem));
            if let Some(fault) = headers.fault(file) {
                return refuse(fault);
            }
            let (first, header) = (headers.get(files.start), headers.get(file));
            if files.len() > 1 && header.count != Count::Still {
                return refuse(
                    "it holds several frames, so it cannot be one frame of a sequence; to make each file \
                     a sample, pass --each image or write {name} in place of the *",
                );
            } else if header.count != Count::Still && !inputs.is_sequence(Origin::Files(number)) {
                return refuse(
                    "it holds several frames, but the files beside it are stills; save the frame that you \
                     want as an image, or keep all frames with a pattern in place of --each image, as in \
                     --image frames='folder/{name}.*'",
                );
            } else if header.shape != first.shape && stored(header) != stored(first) {
                let resize = if field.purpose == Purpose::Tensor { "" } else { " or pass --resize HxW" };
                return refuse(&format!(
                    "it is {}, but the frames before it are {}; fix the file{resize}. If each file is a \
                     sample of its own, pass --each image or write {{name}} in place of the *",
                    size(header),
                    size(first)
                ));
            }
        }
        Ok(())
    }

    /// A mask must have the size of its image, and line up with its frames.
    fn check_mask(&self, sample: usize, mask: Origin) -> Result<()> {
        let inputs = self.inputs;
        let Some(image) = inputs.reference(sample, mask) else { return Ok(()) };
        let (own, its) = (inputs.header(sample, mask), inputs.header(sample, image));
        let kept = inputs.kept(its.count);
        if [own, its].iter().any(|header| matches!(header.count, Count::About(_))) {
            // Only decoding tells a video's size and length.
            return Ok(());
        }
        let led = inputs.leader(sample, mask).is_some();
        match (mask, inputs.frame_files(sample, mask), inputs.frame_files(sample, image)) {
            (_, Some(files @ (masks, _)), Some((images, frames))) => {
                let frames = frames.step_by(inputs.options.frame_step());
                let mut pairs = inputs.align(sample, files, image, kept)?.into_iter().zip(frames);
                let side = |field: usize, file| {
                    (inputs.headers[field].get(file).shape, move || inputs.samples.fields[field].path(file))
                };
                return pairs.try_for_each(|(file, frame)| {
                    file.map_or(Ok(()), |file| require_same_size(side(masks, file), side(images, frame)))
                });
            }
            _ if !led => {}
            (Origin::Polygons(field), ..) => {
                inputs.polygons[field].1.check_frames(sample, inputs.source_frames(sample, image, kept))?;
            }
            (_, Some(files), None) => drop(inputs.align(sample, files, image, kept)?),
            _ => inputs.require_equal_lengths(sample, mask, inputs.kept(own.count), image, kept)?,
        }
        require_same_size(
            (own.shape, || inputs.path(sample, mask)),
            (its.shape, || inputs.path(sample, image)),
        )
    }
}

/// Fails unless a mask and its image, each given as its shape and its file, are of one size.
pub(super) fn require_same_size(
    (mask, mask_path): (Shape, impl Fn() -> PathBuf),
    (image, image_path): (Shape, impl Fn() -> PathBuf),
) -> Result<()> {
    if mask[..2] == image[..2] {
        return Ok(());
    }
    let turned = if [mask[1], mask[0]] == image[..2] {
        ". If EXIF orientation turned one, pass --exif ignore"
    } else {
        ""
    };
    let problem = format!(
        "this mask is {mask}, but its image {} is {}; they must be of one size{turned}",
        image_path().display(),
        Shape::new(&image[..2])
    );
    Err(Error::input(&mask_path(), problem))
}
