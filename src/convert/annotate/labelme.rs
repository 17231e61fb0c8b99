//! Reads the JSON file that LabelMe saves for one image.

use std::io::Cursor;

use base64::Engine;
use serde::Deserialize;

use super::canvas::Point;
use super::shape::{Class, Document, Format, Outline, Record, Shape, checked};

/// The sizes, in pixels, that LabelMe's own export gives to lines and points.
const LINE_WIDTH: f64 = 10.0;
const POINT_RADIUS: f64 = 5.0;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct File {
    shapes: Vec<Drawn>,
    image_path: Option<String>,
    image_height: Option<usize>,
    image_width: Option<usize>,
}

#[derive(Deserialize)]
struct Drawn {
    label: String,
    points: Vec<Point>,
    shape_type: Option<String>,
    /// A PNG in base64.
    mask: Option<String>,
}

pub(super) fn read(text: &str) -> Result<Document, String> {
    let file: File =
        serde_json::from_str(text).map_err(|error| format!("it is not valid LabelMe: {error}"))?;
    let shape = |drawn: Drawn| {
        let outline = outline(&drawn).map_err(|problem| format!("shape {:?}: {problem}", drawn.label))?;
        let class = match drawn.label.as_str() {
            "__ignore__" => Class::Ignored,
            "_background_" => Class::Id(0),
            _ => Class::Named(drawn.label),
        };
        Ok(Shape { outline, class, frame: None })
    };
    let record = Record {
        name: file.image_path,
        size: file.image_height.zip(file.image_width).map(Into::into),
        shapes: file.shapes.into_iter().map(shape).collect::<Result<_, String>>()?,
    };
    Ok(Document { format: Format::LabelMe, records: vec![record], classes: Vec::new(), without_outline: 0 })
}

fn outline(drawn: &Drawn) -> Result<Outline, String> {
    let points = checked(drawn.points.clone())?;
    Ok(match (drawn.shape_type.as_deref().unwrap_or("polygon"), &points[..]) {
        ("polygon" | "oriented_rectangle" | "rotation", _) | ("rectangle", [_, _, _, _]) => {
            Outline::Contour(points)
        }
        ("rectangle", &[[x0, y0], [x1, y1]]) => {
            Outline::Contour(vec![[x0, y0], [x1, y0], [x1, y1], [x0, y1]])
        }
        ("circle", &[[x, y], rim]) => Outline::Disc([x, y], (rim[0] - x).hypot(rim[1] - y)),
        ("point", &[point]) => Outline::Disc(point, POINT_RADIUS),
        ("line" | "linestrip", _) => Outline::Stroke(points, LINE_WIDTH),
        ("mask", &[corner, _]) => {
            let (width, pixels) =
                drawn.mask.as_deref().and_then(patch).ok_or("its mask is not a grey PNG in base64")?;
            Outline::Patch(corner.map(|value| value as i64), width, pixels)
        }
        (kind, _) => return Err(format!("a {kind:?} of {} points cannot be drawn", points.len())),
    })
}

/// The width and pixels of a mask shape.
fn patch(text: &str) -> Option<(usize, Vec<u8>)> {
    let bytes = base64::prelude::BASE64_STANDARD.decode(text).ok()?;
    let mut decoder = png::Decoder::new(Cursor::new(&bytes));
    decoder.set_transformations(png::Transformations::normalize_to_color8());
    let mut reader = decoder.read_info().ok()?;
    // Deflate packs at most 1032 bytes into one, and a byte holds at most eight pixels.
    let size = reader.output_buffer_size().filter(|&size| size <= bytes.len() * 1032 * 8)?;
    let mut pixels = vec![0; size];
    let frame = reader.next_frame(&mut pixels).ok()?;
    (frame.color_type == png::ColorType::Grayscale).then_some((frame.width as usize, pixels))
}
