//! Reads plain contours: `{key: [[x, y], ...]}` and `{key: {frame: [[x, y], ...]}}`.

use std::collections::HashSet;

use serde_json::value::RawValue;

use super::Members;
use super::canvas::Point;
use super::shape::{Class, Document, Format, Outline, Record, Shape, checked};

/// Reads a file that has contours by key.
pub(super) fn read_all(members: Members) -> Result<Document, String> {
    let record = |(name, value): (String, &RawValue)| match read_record(value.get()) {
        Ok(record) => Ok(Record { name: Some(name), ..record }),
        Err(problem) => {
            Err(format!("it is neither COCO nor LabelMe, and the contours of {name:?} {problem}"))
        }
    };
    Ok(document(members.0.into_iter().map(record).collect::<Result<_, _>>()?))
}

/// Reads a file that has the contours of one sample.
pub(super) fn read_one(text: &str) -> Result<Document, String> {
    Ok(document(vec![read_record(text.trim_start()).map_err(|problem| {
        format!("its contours {problem}; a file of several samples has the form {{KEY: {{FRAME: POINTS}}}}")
    })?]))
}

fn document(records: Vec<Record>) -> Document {
    Document { format: Format::Contours, records, classes: Vec::new(), without_outline: 0 }
}

fn read_record(text: &str) -> Result<Record, String> {
    let mut record = Record { name: None, size: None, shapes: Vec::new() };
    if !text.starts_with('{') {
        record.shapes = shapes(text, None)?;
        return Ok(record);
    }
    let frames: Members =
        serde_json::from_str(text).map_err(|error| format!("are not valid JSON: {error}"))?;
    let mut seen = HashSet::new();
    for (name, value) in frames.0 {
        let frame =
            name.trim().parse().map_err(|_| format!("have {name:?} where a frame number from 0 is due"))?;
        if !seen.insert(frame) {
            return Err(format!("have frame {frame} twice"));
        }
        record.shapes.extend(shapes(value.get(), Some(frame))?);
    }
    record.shapes.sort_by_key(|shape| shape.frame);
    Ok(record)
}

/// Reads one contour, or a list of them.
fn shapes(text: &str, frame: Option<usize>) -> Result<Vec<Shape>, String> {
    let contours: Vec<Vec<Point>> = serde_json::from_str::<Option<_>>(text)
        .map(Vec::from_iter)
        .or_else(|_| serde_json::from_str(text))
        .map_err(|_| "are not lists of points such as [[x, y], [x, y], [x, y]]")?;
    // OpenCV wraps each point of a contour in a list of its own.
    let is_wrapped = contours.iter().all(|contour| contour.len() == 1);
    let contours = if is_wrapped { vec![contours.concat()] } else { contours };
    let shape = |points| {
        let points = checked(points).map_err(|problem| format!("cannot be used: {problem}"))?;
        Ok(Shape { outline: Outline::Contour(points), class: Class::Id(1), frame })
    };
    contours.into_iter().filter(|points| !points.is_empty()).map(shape).collect()
}
