//! Lines up a mask's frames with its image's.

use std::ops::Range;

use super::decode::Count;
use super::discover::natural;
use super::inputs::{Inputs, Origin};
use super::wording::counted;
use crate::{Error, Result};

impl Inputs {
    /// The image sequence whose frames a sample's mask has to follow, if there is one.
    pub(super) fn leader(&self, sample: usize, origin: Origin) -> Option<Origin> {
        let follows = self.purpose(origin) == super::decode::Purpose::Mask && self.is_sequence(origin);
        follows.then(|| self.reference(sample, origin)).flatten().filter(|&image| self.is_sequence(image))
    }

    /// For each kept frame of `image`, which of the mask's `files` labels it. `kept` is their true number.
    pub(super) fn align(
        &self,
        sample: usize,
        (field, files): (usize, Range<usize>),
        image: Origin,
        kept: usize,
    ) -> Result<Vec<Option<usize>>> {
        let (masks, step) = (&self.samples.fields[field], self.options.frame_step());
        let mask = Origin::Files(field);
        let image_files = self.frame_files(sample, image);
        let numbers: Vec<usize> = match (&image_files, self.stated_numbers(field, files.clone())) {
            (Some((images, frames)), _) => {
                let frames = &self.samples.fields[*images].files[frames.clone()];
                let number = |file: usize| {
                    frames.binary_search_by(|frame| natural(frame.frame(), masks.files[file].frame())).map_err(|_| {
                        let problem = format!(
                            "no frame beside {} has {:?} for its *; masks are paired with frames by that text",
                            self.path(sample, image).display(),
                            masks.files[file].frame()
                        );
                        Error::input(&masks.path(file), problem)
                    })
                };
                files.clone().map(number).collect::<Result<_>>()?
            }
            (None, Some(numbers)) => numbers,
            (None, None) => {
                self.require_equal_lengths(sample, mask, files.len().div_ceil(step), image, kept)?;
                (0..files.len()).collect()
            }
        };

        let frames = self.source_frames(sample, image, kept);
        let mut aligned = vec![None; kept];
        for (file, number) in files.zip(numbers) {
            if number >= frames {
                let image = self.path(sample, image);
                let problem = format!("{} has no frame {number}, counting from 0", image.display());
                return Err(Error::input(&masks.path(file), problem));
            } else if number % step == 0 {
                aligned[number / step] = Some(file);
            }
        }
        match (aligned.iter().position(Option::is_none), image_files) {
            (Some(bare), Some((images, frames))) if self.ignore(mask).is_none() => Err(Error::input(
                &self.samples.fields[images].path(frames.start + bare * step),
                format!(
                    "this frame has no {}; if only some frames are labelled, pass --ignore 255 to fill the others",
                    masks.name
                ),
            )),
            _ => Ok(aligned),
        }
    }

    /// The frames of a video that mask files name, where only some are labelled. A run from 1 is
    /// taken for a mask on every frame, as ffmpeg numbers the frames that it extracts.
    fn stated_numbers(&self, field: usize, files: Range<usize>) -> Option<Vec<usize>> {
        self.ignore(Origin::Files(field))?;
        let texts = self.samples.fields[field].files[files].iter().map(|file| file.frame().parse().ok());
        let numbers: Vec<usize> = texts.collect::<Option<_>>()?;
        let is_run = numbers.iter().copied().eq(1..=numbers.len());
        (!is_run && numbers.is_sorted_by(|a, b| a < b)).then_some(numbers)
    }

    /// How many frames the source of `kept` frames has. Of a thinned video, the most it can have.
    pub(super) fn source_frames(&self, sample: usize, image: Origin, kept: usize) -> usize {
        match self.header(sample, image).count {
            Count::Still => 1,
            Count::Exactly(frames) => frames,
            Count::About(_) => kept.saturating_mul(self.options.frame_step()),
        }
    }

    /// Fails unless a mask and its image keep the same number of frames.
    pub(super) fn require_equal_lengths(
        &self,
        sample: usize,
        mask: Origin,
        mask_frames: usize,
        image: Origin,
        image_frames: usize,
    ) -> Result<()> {
        if mask_frames == image_frames {
            return Ok(());
        }
        let problem = format!(
            "{} gives {}, but {} gives {image_frames}; a mask needs one for each frame of its image",
            self.name(mask),
            counted(mask_frames, "frame"),
            self.path(sample, image).display()
        );
        Err(Error::input(&self.path(sample, mask), problem))
    }
}
