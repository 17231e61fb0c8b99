//! What a worker thread does: decodes a job's inputs and encodes them as pieces for the writer.

use std::sync::{Mutex, PoisonError};

use rayon::prelude::*;

use super::columns::Values;
use super::decode::{Count, Purpose, Source};
use super::faults::require_same_size;
use super::inputs::Origin;
use super::losses::Losses;
use super::pipeline::Outlet;
use super::pixels::{conform, unlabelled};
use super::plan::Plan;
use super::schema::ArrayField;
use super::sizing::{geometry, place};
use super::steps::{JOB_LEN, Job, Reference, STEP_COST, Step, Unit, Units, blame};
use super::table::{Cell, Kind};
use crate::{Array, DType, Error, FieldSpec, Layout, Piece, Result, Role};

/// The most bytes of one stream that are encoded at once, on all threads.
const FAN_OUT_LEN: usize = 16 << 20;

/// What the writer is told, in the order of the store.
pub(super) enum Event {
    /// More of the field of this number.
    Piece(usize, Piece<'static>),
    /// The open sample cannot be used. More of its pieces may follow.
    Failed(Error),
    End,
}

/// Turns a plan's jobs into events.
pub(super) struct Worker<'a> {
    plan: &'a Plan,
    /// The store's fields: the plan's arrays, then its columns.
    pub specs: Vec<FieldSpec>,
    /// Those of the videos that the plan did not open.
    losses: Mutex<Losses>,
}

fn put(outlet: &mut Outlet<Event>, field: usize, piece: Result<Piece<'static>>) {
    match piece {
        Ok(piece) => {
            let len = piece.stored_len();
            outlet.push(Event::Piece(field, piece), len);
        }
        Err(error) => outlet.push(Event::Failed(error), 0),
    }
}

impl<'a> Worker<'a> {
    pub fn new(plan: &'a Plan) -> Self {
        let columns = plan.columns.fields.iter().map(|column| match column.kind() {
            Kind::Bool => FieldSpec::new(&column.name, DType::Bool, Role::Tensor, 0),
            Kind::Int => FieldSpec::new(&column.name, DType::I64, Role::Tensor, 0),
            Kind::Float => FieldSpec::new(&column.name, DType::F64, Role::Tensor, 0),
            Kind::Text => FieldSpec::text(&column.name),
            Kind::Category(names) => FieldSpec::category(&column.name, names.clone()),
        });
        let arrays = plan.arrays.iter().map(|field| FieldSpec {
            layout: if field.is_tiled { Layout::TILED } else { Layout::Plain },
            names: field.names.clone(),
            ignore: field.ignore,
            ..FieldSpec::new(&field.name, field.dtype, field.role(), field.shape.len())
        });
        Self { plan, specs: arrays.chain(columns).collect(), losses: Mutex::default() }
    }

    /// What the user should know, and the plan could not say.
    pub fn into_notes(self) -> Vec<String> {
        self.losses.into_inner().unwrap_or_else(PoisonError::into_inner).notes().collect()
    }

    pub fn work(&self, job: Job, outlet: &mut Outlet<Event>) {
        for (sample, step) in job {
            match step {
                Step::Unit(field, unit) => {
                    put(outlet, field, unit.and_then(|unit| self.encode(sample, field, unit)))
                }
                Step::Stream(fields) => {
                    if let Err(error) = self.stream(sample, &fields, outlet) {
                        outlet.push(Event::Failed(error), 0);
                    }
                }
                Step::End => {
                    for (column, field) in self.plan.columns.fields.iter().zip(self.plan.arrays.len()..) {
                        if let Some(cell) = column.get(&self.plan.inputs.samples, sample) {
                            put(outlet, field, self.encode_cell(field, cell));
                        }
                    }
                    outlet.push(Event::End, 0);
                }
            }
        }
    }

    fn encode_cell(&self, field: usize, cell: Cell) -> Result<Piece<'static>> {
        self.specs[field].encode(match cell {
            Cell::Bool(value) => Array::new(DType::Bool, &[], vec![value.into()])?,
            Cell::Int(value) => Array::scalar(value),
            Cell::Float(value) => Array::scalar(value),
            Cell::Text(text) => Array::from_slice(&[text.len()], text.as_bytes())?,
            Cell::Category(id) => Array::scalar(i64::from(id)),
        })
    }

    fn encode(&self, sample: usize, number: usize, unit: Unit) -> Result<Piece<'static>> {
        let (inputs, field, spec) = (&self.plan.inputs, &self.plan.arrays[number], &self.specs[number]);
        let options = &inputs.options;
        let path = |file: Option<usize>| match (field.origin, file) {
            (Origin::Files(files), Some(file)) => inputs.samples.fields[files].path(file),
            _ => inputs.path(sample, field.origin),
        };
        let (mut file, mut top) = (None, None);
        let picture = match (unit, field.origin) {
            (Unit::File(number), _) => {
                file = Some(number);
                Source::open(&path(file), options.decoding(field.purpose))?.still()?
            }
            (Unit::Decoded(picture), _) => picture,
            (Unit::Band(band, first_row), _) => {
                top = Some(first_row);
                band
            }
            (Unit::Unlabelled(image), _) => return spec.encode_frame(unlabelled(field, options, &image)?),
            (Unit::Drawn(frame, image), Origin::Polygons(polygons)) => {
                inputs.polygons[polygons].1.mask(sample, frame, image[0], image[1])?
            }
            (Unit::Points(image), Origin::Points(polygons)) => {
                let geometry = geometry(options, &image);
                let step = inputs.is_sequence(Origin::Polygons(polygons)).then(|| options.frame_step());
                inputs.polygons[polygons].1.points(sample, step, |point| place(&geometry, point))
            }
            _ => unreachable!("only polygons are drawn"),
        };
        let encoded = conform(picture, field, options, top.is_none()).and_then(|picture| match top {
            Some(top) if field.purpose != Purpose::Tensor => spec.encode_band(picture, top),
            _ if field.is_sequence => spec.encode_frame(picture),
            _ => spec.encode(picture),
        });
        encoded.map_err(|error| blame(error, || path(file)))
    }

    /// Does some fields of a sample one after another, so that masks can follow what their videos turn out to be.
    fn stream(&self, sample: usize, fields: &[usize], outlet: &mut Outlet<Event>) -> Result<()> {
        let (plan, inputs) = (self.plan, &self.plan.inputs);
        let mut decoded: Vec<Reference> = Vec::new();
        for &number in fields {
            let field @ ArrayField { origin, .. } = &plan.arrays[number];
            let image = plan.planned_reference(sample, field);
            let image = image.map(|planned| {
                *decoded.iter().find(|seen| seen.origin == planned.origin).unwrap_or(&planned)
            });
            let (shape, units) = if plan.is_streamed(sample, field) {
                let source = self.open(sample, field, outlet)?;
                (source.header().shape, plan.streamed_units(field, source))
            } else {
                (inputs.header(sample, *origin).shape, plan.units(sample, field, image))
            };
            if let (Some(image), Origin::Files(_)) = (image, origin) {
                let path = |origin| move || inputs.path(sample, origin);
                require_same_size((shape, path(*origin)), (image.shape, path(image.origin)))?;
            }
            let Some(kept) = self.fan_out(sample, number, units, outlet)? else { return Ok(()) };
            if let Some(image) = image.filter(|_| inputs.leader(sample, *origin).is_some()) {
                inputs.require_equal_lengths(sample, *origin, kept, image.origin, image.kept)?;
            }
            decoded.push(Reference { origin: *origin, shape, kept });
        }
        Ok(())
    }

    /// Opens a streamed field's file, and puts out its frame rate if a column keeps it.
    fn open(&self, sample: usize, field: &ArrayField, outlet: &mut Outlet<Event>) -> Result<Source> {
        let (inputs, path) = (&self.plan.inputs, self.plan.inputs.path(sample, field.origin));
        let Origin::Files(files) = field.origin else { unreachable!("only files are streamed") };
        let kept_open = inputs.headers[files].kept_open().remove(&inputs.samples.files(sample, files).start);
        let source =
            kept_open.map_or_else(|| Source::open(&path, inputs.options.decoding(field.purpose)), Ok)?;
        let header = source.header();
        if header.dropped != inputs.header(sample, field.origin).dropped {
            let mut losses = self.losses.lock().unwrap_or_else(PoisonError::into_inner);
            losses.add(&inputs.options, &field.name, header.dropped, || path.clone());
        }
        let keeps_rate =
            |values: &Values| matches!(values, Values::FrameRate(origin) if *origin == field.origin);
        let column = self.plan.columns.fields.iter().position(|column| keeps_rate(&column.values));
        if let Some((column, rate)) = column.zip(header.frame_rate.filter(|_| header.count != Count::Still)) {
            let (number, rate) = (self.plan.arrays.len() + column, rate / inputs.options.frame_step() as f64);
            put(outlet, number, self.encode_cell(number, Cell::Float(rate)));
        }
        Ok(source)
    }

    /// Encodes units on the pool while this thread decodes the next ones, and returns their number.
    /// Returns `None` if the build has stopped.
    fn fan_out(
        &self,
        sample: usize,
        field: usize,
        mut units: Units,
        outlet: &mut Outlet<Event>,
    ) -> Result<Option<usize>> {
        let frame_len = self.plan.frame_len(sample, &self.plan.arrays[field]).max(STEP_COST);
        let mut take = |outlet: &Outlet<Event>| -> Result<Vec<Unit>> {
            // Only the stream that all others wait for is worth many threads, and the memory for them.
            let threads = if outlet.is_oldest() { self.plan.pool.current_num_threads() } else { 1 };
            units
                .by_ref()
                .take(threads.min(FAN_OUT_LEN / frame_len).max(JOB_LEN / frame_len).max(1))
                .collect()
        };
        let (mut chunk, mut count) = (take(outlet)?, 0);
        while !chunk.is_empty() {
            count += chunk.len();
            let mut pieces = Vec::new();
            let next = self.plan.pool.in_place_scope(|scope| {
                scope.spawn(|_| {
                    pieces = chunk.into_par_iter().map(|unit| self.encode(sample, field, unit)).collect()
                });
                take(outlet)
            });
            for piece in pieces {
                put(outlet, field, Ok(piece?));
            }
            if !outlet.flush() {
                return Ok(None);
            }
            chunk = next?;
        }
        Ok(Some(count))
    }
}
