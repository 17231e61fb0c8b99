//! Masks drawn from COCO, LabelMe and plain contour files.

mod canvas;
mod coco;
mod contours;
mod labelme;
mod load;
mod shape;

use std::fmt;
use std::path::PathBuf;

use canvas::{Canvas, Point};
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use shape::{Class, Outline, Record, Shape};

use crate::{Array, DType, Error, Result};

/// One annotation file, with what its pattern captured.
pub(crate) struct AnnotationFile {
    pub path: PathBuf,
    pub split: Option<String>,
    pub key: Option<String>,
}

/// The shapes of every sample, ready to be drawn from any thread.
pub(crate) struct Polygons {
    paths: Vec<PathBuf>,
    /// Each with the number of its file. Shapes are in order of frame, and all have a [`Class::Id`].
    records: Vec<(usize, Record)>,
    record_of: Vec<Option<u32>>,
    covered: Vec<bool>,
    classes: Vec<(i64, String)>,
    dtype: DType,
    ignore: Option<i64>,
    has_points: bool,
    notes: Vec<String>,
}

impl Polygons {
    /// The type of the masks.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The mask values that have names, in order.
    pub fn classes(&self) -> &[(i64, String)] {
        &self.classes
    }

    /// Lines for the summary.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// Whether a sample has a mask. It has none if no sample of its split is annotated.
    pub fn covers(&self, sample: usize) -> bool {
        self.covered[sample]
    }

    /// Whether the shapes are plain contours, which are kept as points too.
    pub fn has_points(&self) -> bool {
        self.has_points
    }

    /// Draws the mask of a still image, or of the frame with this number in its source.
    pub fn mask(&self, sample: usize, frame: Option<usize>, height: usize, width: usize) -> Result<Array> {
        if frame.is_none() {
            self.check_frames(sample, 1)?;
        }
        let size = self.record(sample).and_then(|(_, record)| record.size);
        if let Some([h, w]) = size.filter(|&size| size != [height, width]) {
            let hint = if [w, h] == [height, width] { "; try the other setting of --exif" } else { "" };
            return Err(
                self.error(sample, format!("was annotated at {h}x{w}, but is {height}x{width}{hint}"))
            );
        }
        let mut canvas = Canvas::new(self.dtype, height, width);
        let shapes = self.shapes_in(sample, frame.unwrap_or(0));
        if let (Some(frame), []) = (frame, shapes) {
            let problem =
                || format!("has no contour in frame {frame}; pass --ignore 255 to fill such frames");
            canvas.set_ink(self.ignore.ok_or_else(|| self.error(sample, problem()))?);
            canvas.fill();
        }
        for shape in shapes {
            let Class::Id(value) = shape.class else { unreachable!("loading settles every class") };
            canvas.set_ink(value);
            shape.outline.paint(&mut canvas);
        }
        canvas.into_array()
    }

    /// Fails if a contour belongs to a frame beyond the `count` that the sample's source has.
    pub fn check_frames(&self, sample: usize, count: usize) -> Result<()> {
        match self.shapes(sample).last().and_then(|shape| shape.frame) {
            Some(last) if last >= count => Err(self.error(
                sample,
                format!(
                    "has a contour in frame {last}, but its last frame is {}; frames count from 0",
                    count.max(1) - 1
                ),
            )),
            _ => Ok(()),
        }
    }

    /// A sample's contours as rows of `x, y`, or of `frame, x, y` for a sequence that keeps `every` Nth frame.
    ///
    /// `place` maps a point of the source to the stored picture. A row of NaN parts contours of one frame.
    pub fn points(&self, sample: usize, every: Option<usize>, place: impl Fn(Point) -> Point) -> Array {
        let mut values = Vec::new();
        let mut previous = None;
        for shape in self.shapes(sample) {
            let frame = shape.frame.unwrap_or(0);
            let Outline::Contour(points) = &shape.outline else { continue };
            if frame % every.unwrap_or(1) != 0 {
                continue;
            }
            let gap = (previous.replace(frame) == Some(frame)).then_some([f64::NAN; 2]);
            for point in gap.into_iter().chain(points.iter().map(|&point| place(point))) {
                values.extend(every.map(|every| (frame / every) as f64));
                values.extend(point);
            }
        }
        let columns = if every.is_some() { 3 } else { 2 };
        Array::from_slice(&[values.len() / columns, columns], &values).expect("the rows are whole")
    }

    fn record(&self, sample: usize) -> Option<&(usize, Record)> {
        self.record_of[sample].map(|record| &self.records[record as usize])
    }

    fn shapes(&self, sample: usize) -> &[Shape] {
        self.record(sample).map_or(&[], |(_, record)| &record.shapes)
    }

    /// The shapes of one frame. Those given without a frame number hold for all.
    fn shapes_in(&self, sample: usize, frame: usize) -> &[Shape] {
        let shapes = self.shapes(sample);
        let end = shapes.partition_point(|shape| shape.frame <= Some(frame));
        &shapes[shapes.partition_point(|shape| shape.frame.is_some_and(|own| own < frame))..end]
    }

    fn error(&self, sample: usize, problem: String) -> Error {
        let (file, name) =
            self.record(sample).map_or((0, None), |(file, record)| (*file, record.name.as_ref()));
        let subject = name.map_or_else(|| "the sample".to_owned(), |name| format!("{name:?}"));
        Error::input(&self.paths[file], format!("{subject} {problem}"))
    }
}

/// The members of a JSON object, unparsed. Unlike a map, it keeps a name that is repeated.
struct Members<'a>(Vec<(String, &'a RawValue)>);

impl<'a> Deserialize<'a> for Members<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Members(Vec::new()))
    }
}

impl<'a> Visitor<'a> for Members<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}
