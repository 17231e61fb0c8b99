//! Cuts a plan's samples into jobs of about equal size, whatever the shape of the data.

use std::iter;

use super::decode::{Count, Purpose, Rows, Source};
use super::inputs::Origin;
use super::plan::Plan;
use super::schema::ArrayField;
use super::sizing::{geometry, is_identity};
use crate::array::Shape;
use crate::{Array, Error, Result};

/// Bytes of pixels in a job: enough to make handing it over cheap, and few enough to stay in the cache.
pub(super) const JOB_LEN: usize = 1 << 20;
/// What a step costs however small it is, counted in bytes of pixels.
pub(super) const STEP_COST: usize = 4096;
/// A larger still is decoded and encoded band by band.
const BANDS_ABOVE: usize = 48 << 20;

/// What becomes one piece of a field.
pub(super) enum Unit {
    /// The picture in the field's file of this number.
    File(usize),
    /// A picture that is already decoded.
    Decoded(Array),
    /// The rows of a still from this one on.
    Band(Array, usize),
    /// A frame without a mask, whose image has this shape.
    Unlabelled(Shape),
    /// The polygons of a still or of a source frame, whose image has this shape.
    Drawn(Option<usize>, Shape),
    /// The contours on an image of this shape.
    Points(Shape),
}

pub(super) type Units<'a> = Box<dyn Iterator<Item = Result<Unit>> + Send + 'a>;

/// Part of the work on one sample. Fields are numbered as in [`Plan::arrays`].
pub(super) enum Step {
    Unit(usize, Result<Unit>),
    /// Fields that have to be decoded from front to back, one after another.
    Stream(Vec<usize>),
    /// Encode the columns, and end the sample.
    End,
}

/// Steps in the order of the store, each with the number of its sample.
pub(super) type Job = Vec<(usize, Step)>;

/// The image that a mask belongs to, as it turned out to be.
#[derive(Clone, Copy)]
pub(super) struct Reference {
    pub origin: Origin,
    /// Of one source frame.
    pub shape: Shape,
    /// How many frames are kept.
    pub kept: usize,
}

impl Plan {
    /// The jobs for the samples from place `start` of the order on.
    pub(super) fn jobs(&self, start: usize) -> Result<impl Iterator<Item = Job> + Send> {
        let mut rows: Vec<_> =
            self.inputs.rows.iter().map(|file| Rows::open(&file.path)).collect::<Result<_>>()?;
        let samples = self.order[start..].iter().map(|&sample| sample as usize);
        let mut steps =
            samples.flat_map(move |sample| self.steps(sample, &mut rows).map(move |step| (sample, step)));
        Ok(iter::from_fn(move || {
            let (mut job, mut len) = (Job::new(), 0);
            while len < JOB_LEN
                && let Some((sample, (step, cost))) = steps.next()
            {
                job.push((sample, step));
                len += cost;
            }
            (!job.is_empty()).then_some(job)
        }))
    }

    /// A sample's steps, each with its cost.
    fn steps<'a>(
        &'a self,
        sample: usize,
        rows: &mut [Rows],
    ) -> impl Iterator<Item = (Step, usize)> + Send + use<'a> {
        let inputs = &self.inputs;
        let is_usable = !self.faults.contains_key(&sample);
        let present =
            self.arrays.iter().enumerate().filter(|(_, field)| is_usable && inputs.has(sample, field.origin));
        // What goes with a video has to wait for its size and length.
        let is_video =
            |field: &ArrayField| matches!(inputs.header(sample, field.origin).count, Count::About(_));
        let has_video = present.clone().any(|(_, field)| is_video(field));

        let (mut loose, mut streams) = (Vec::new(), Vec::<Vec<usize>>::new());
        for (number, field) in present {
            let units = match (field.origin, streams.last_mut()) {
                (Origin::Rows(file), _) => self.row(sample, file, &mut rows[file]),
                (_, Some(stream)) if has_video => {
                    stream.push(number);
                    continue;
                }
                _ if has_video || self.is_streamed(sample, field) => {
                    streams.push(vec![number]);
                    continue;
                }
                _ => self.units(sample, field, self.planned_reference(sample, field)),
            };
            loose.push((number, self.frame_len(sample, field).max(STEP_COST), units));
        }
        let loose = loose
            .into_iter()
            .flat_map(|(field, cost, units)| units.map(move |unit| (Step::Unit(field, unit), cost)));
        let streams = streams.into_iter().map(|fields| (Step::Stream(fields), JOB_LEN));
        // The first field to bring bytes goes straight into the store, so the streams, which are larger, lead.
        streams.chain(loose).chain([(Step::End, if is_usable { 0 } else { STEP_COST })])
    }

    /// The bytes of one picture as decoded or as stored, whichever are more.
    pub(super) fn frame_len(&self, sample: usize, field: &ArrayField) -> usize {
        let header = self.inputs.header(sample, field.origin);
        let stored = field.frame_shape(&self.inputs.options, header.shape).byte_len(field.dtype.size());
        stored.max(header.shape.byte_len(header.dtype.size())).unwrap_or(JOB_LEN)
    }

    /// Whether a sample's field is one file that is decoded bit by bit: a sequence, or a large still.
    pub(super) fn is_streamed(&self, sample: usize, field: &ArrayField) -> bool {
        let inputs = &self.inputs;
        if !matches!(field.origin, Origin::Files(_)) || inputs.frame_files(sample, field.origin).is_some() {
            return false;
        }
        let header = inputs.header(sample, field.origin);
        let keeps_size =
            || field.purpose == Purpose::Tensor || is_identity(&geometry(&inputs.options, &header.shape));
        header.count != Count::Still
            || (!field.is_sequence && self.frame_len(sample, field) > BANDS_ABOVE && keeps_size())
    }

    /// The image that a mask belongs to, as its header describes it.
    pub(super) fn planned_reference(&self, sample: usize, field: &ArrayField) -> Option<Reference> {
        let belongs = field.purpose == Purpose::Mask || matches!(field.origin, Origin::Points(_));
        let origin = belongs.then(|| self.inputs.reference(sample, field.origin))??;
        let header = self.inputs.header(sample, origin);
        Some(Reference { origin, shape: header.shape, kept: self.inputs.kept(header.count) })
    }

    /// The units of a field that is not [streamed](Self::is_streamed). They can be encoded in any order.
    pub(super) fn units(
        &self,
        sample: usize,
        field: &ArrayField,
        image: Option<Reference>,
    ) -> Units<'static> {
        let (inputs, step) = (&self.inputs, self.inputs.options.frame_step());
        let one = |unit| Box::new(iter::once(unit));
        let leader = image.filter(|_| inputs.leader(sample, field.origin).is_some());
        match (field.origin, inputs.frame_files(sample, field.origin), leader, image) {
            (_, Some(files), Some(Reference { origin, shape, kept }), _) => match inputs
                .align(sample, files, origin, kept)
            {
                Ok(files) => Box::new(
                    files.into_iter().map(move |file| Ok(file.map_or(Unit::Unlabelled(shape), Unit::File))),
                ),
                Err(error) => one(Err(error)),
            },
            (_, Some((_, files)), ..) => Box::new(files.step_by(step).map(|file| Ok(Unit::File(file)))),
            (Origin::Files(field), ..) => one(Ok(Unit::File(inputs.samples.files(sample, field).start))),
            (Origin::Polygons(field), _, Some(Reference { origin, shape, kept }), _) => {
                match inputs.polygons[field]
                    .1
                    .check_frames(sample, inputs.source_frames(sample, origin, kept))
                {
                    Ok(()) => {
                        Box::new((0..kept).map(move |frame| Ok(Unit::Drawn(Some(frame * step), shape))))
                    }
                    Err(error) => one(Err(error)),
                }
            }
            (Origin::Polygons(_), .., Some(image)) => one(Ok(Unit::Drawn(None, image.shape))),
            (Origin::Points(_), .., Some(image)) => one(Ok(Unit::Points(image.shape))),
            _ => unreachable!("rows are read elsewhere, and polygons have an image"),
        }
    }

    /// The units of a streamed field, in order.
    pub(super) fn streamed_units(&self, field: &ArrayField, source: Source) -> Units<'static> {
        if field.is_sequence {
            return Box::new(
                source.frames(self.inputs.options.frame_step()).map(|frame| frame.map(Unit::Decoded)),
            );
        }
        let mut end = 0;
        Box::new(source.bands(self.pool.current_num_threads()).map(move |band| {
            let (band, top) = (band?, end);
            end += band.shape()[0];
            Ok(Unit::Band(band, top))
        }))
    }

    /// A sample's row, as its pictures.
    fn row(&self, sample: usize, file: usize, rows: &mut Rows) -> Units<'static> {
        let (header, step) = (self.inputs.rows[file].header, self.inputs.options.frame_step());
        let row = rows.read(sample, 1);
        match (header.count, row) {
            (Count::Exactly(frames), Ok(row)) => Box::new((0..frames).step_by(step).map(move |frame| {
                let len = row.bytes().len() / frames;
                Array::new(header.dtype, &header.shape, row.bytes()[frame * len..][..len].to_vec())
                    .map(Unit::Decoded)
            })),
            (_, row) => {
                Box::new(iter::once(row.and_then(|row| row.reshape(&header.shape)).map(Unit::Decoded)))
            }
        }
    }
}

/// Gives an error that does not say where the name of a file.
pub(super) fn blame(error: Error, path: impl FnOnce() -> std::path::PathBuf) -> Error {
    match error {
        Error::Invalid(problem) => Error::Input { path: path(), problem },
        other => other,
    }
}
